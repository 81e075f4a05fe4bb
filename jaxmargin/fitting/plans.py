"""A plan, and the two calls that carry it out: `begin` and `epoch`."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, Self

import jax
from jax import Array
from jax.sharding import Mesh

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.programs import random_key
from jaxmargin.errors import InputError
from jaxmargin.fitting import programs, record, together
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.guarantees import Promise
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.settings import as_dict
from jaxmargin.training import Batch

Wanted = Literal["labels", "rough probabilities", "probabilities", "everything"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Plan:
    """All that is decided before a run. `fitting.plan` makes one.

    Attributes:
      learner: The record.
      data: The rows to train on.
      settings: An instance of the learner's `settings`, with whatever its trials chose.
        Given back to `fitting.plan`, they make this plan again without any trial.
      seed: Seeds `init`, and so the shuffles.
      config: The settings that fix the compiled program.
      hyper: The settings that are traced.
      start: The first state, if `starting_from` gave one. `dataclasses.replace` drops
        it, since it may not suit the changed plan.
      notes: Anything else that the learner's `plan` leaves for its `deliver`.
      choices: Those of `settings` that planning changed, by name.
      mesh: The devices that share each batch.
      streams: Whether the run reads the whole of a streamed file. A trial does not,
        and sees only the sample that `data` holds.
      room: The fewest rows to pad to, so that later runs on more share the programs.
      promise: What `fit` was asked for besides a model, such as a guarantee.
      wanted: What the model will be asked for. It is "everything", except in a sweep,
        where it may be just "labels", "probabilities", or "rough probabilities" part
        of the way through a run. `deliver` may leave out work that is not wanted.
    """

    learner: Learner
    data: Prepared
    settings: Any
    seed: int
    config: Any
    hyper: Any
    start: Any = dataclasses.field(default=None, init=False)
    notes: Any = None
    choices: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    mesh: Mesh | None = None
    streams: bool = False
    room: int = 0
    promise: Promise | None = None
    wanted: Wanted = "everything"

    def __repr__(self) -> str:
        rows = "{} rows of {} features".format(*self.feed.shape)
        lines = [f"Plan for {self.learner} on {rows}, with seed {self.seed}"]
        lines += [f"{n}: {getattr(self, n)}" for n in ("choices", "config", "hyper")]
        return "\n".join(lines).replace("\n", "\n  ")

    def starting_from(self, state: Any) -> Self:
        """Gives a copy of the plan its first state, so that `init` need not be called.

        Args:
          state: As from `begin`; or None.

        Returns:
          The copy.
        """
        copy = dataclasses.replace(self)
        object.__setattr__(copy, "start", state)
        return copy

    @property
    def epochs(self) -> int:
        """How long the run is; 0 for a learner that has no steps."""
        return 0 if self.learner.step is None else int(self.config.epochs)

    @functools.cached_property
    def feed(self) -> Feed:
        """The source of the training rows."""
        rows, file = self.data.train, self.data.file if self.streams else None
        file = file and file.less_the_weightless(rows)
        return Feed(
            rows=rows,
            file=file,
            mesh=self.mesh,
            padded=self.learner.padded,
            room=self.room,
            teams=self.learner.teams,
        )

    @functools.cached_property
    def parts(self) -> dict[str, Batch]:
        """The rows that can be scored: "train", and any "validation" and "test".

        If the learner is padded, rows of weight 0 may follow the real ones.
        """
        # The few rows that stand for a file without labels are too few to score.
        if self.data.file is not None and not len(self.data.classes):
            return {}
        return {n: self.feed._in_memory(rows) for n, rows in self.data.parts.items()}

    def score(self, state: Any, part: str) -> dict[str, float]:
        """Scores a state by the learner's `score`.

        Args:
          state: Any state of this run.
          part: A name in `parts`.

        Returns:
          The scores by name, in the learner's order.
        """
        rows = self.parts[part]
        with precision_of(rows.x.dtype):
            found = programs.score(self.learner, state, rows, self.config, self.hyper)
            return {name: float(value) for name, value in found.items()}

    def scores(
        self, state: Any, parts: Collection[str] | None = None
    ) -> dict[str, dict[str, float]]:
        """Scores a state on several parts.

        Args:
          state: Any state of this run.
          parts: Their names; by default all. Any that the plan lacks is left out.

        Returns:
          What `score` gives, by part.
        """
        if parts is not None and not any(part in parts for part in self.data.parts):
            return {}  # No rows need be padded.
        wanted = [part for part in self.parts if parts is None or part in parts]
        return {part: self.score(state, part) for part in wanted}


def default_plan(
    learner: Learner, data: Prepared, settings: Any, seed: int, **more: Any
) -> Plan:
    """Makes the plan of a learner that has nothing to decide, by its `configure`.

    A `plan` of your own calls this for each trial, and for the plan that it returns.

    Args:
      learner: The record.
      data: The rows to train on.
      settings: An instance of the learner's `settings`.
      seed: Seeds the run.
      **more: Further arguments for `configure`.

    Returns:
      A plan to train on the rows in memory, on one device.
    """
    if "class_names" in record.named_arguments(learner)[0]:
        more["class_names"] = data.classes.tolist()
    config, hyper = record.configure(learner, data.train, settings, **more)
    return Plan(
        learner=learner,
        data=data,
        settings=settings,
        seed=seed,
        config=config,
        hyper=hyper,
    )


def begin(init: Callable[[Array, Batch, Any, Any], Any] | None, plan: Plan) -> Any:
    """Makes a run's first state: `init(key, rows, config, hyper)`, by the plan.

    Args:
      init: The learner's `init`, or one in its place. None, for a learner that has no
        steps, calls its `fit`.
      plan: Gives the seed, the rows and the settings. If it already holds the state
        that this `init` makes, that is returned.

    Returns:
      The state.
    """
    learner, state, feed = plan.learner, plan.start, plan.feed
    if (company := together.company()) and company.rehearses:
        raise together.Stopped(plan)
    if init is not learner.init:
        learner, state = dataclasses.replace(learner, init=init), None
    with precision_of(feed.rows.x.dtype):
        if state is None:
            rows, key = feed._in_memory(feed.rows), random_key(plan.seed)
            state = programs.begin(learner, key, rows, plan.config, plan.hyper)
            if plan.streams:
                state = streamed(state, plan)[0]
        return state if learner.step is None else jax.device_put(state)


def streamed(state: Any, plan: Plan) -> tuple[Any, Any]:
    """A state and a config that were made from a sample, adapted to the whole file."""
    needs = record.needs_of(plan.learner, as_dict(plan.settings))
    if needs.stream is None:
        raise InputError(f"these rows are streamed, and {plan.learner} cannot be")
    return needs.stream(state, plan.feed, plan.config)


def epoch(step: programs.Step, state: Any, plan: Plan) -> tuple[Any, Any]:
    """Trains for one epoch: `step(state, batch, config, hyper)` on each batch.

    The batches come in a new random order, from memory or from a streamed file. The
    loop over them is compiled.

    Args:
      step: The learner's `step`, or one in its place.
      state: From `begin`, or from the last epoch.
      plan: Gives the rows and the settings.

    Returns:
      The next state, and the weighted mean of the steps' info.
    """
    state, info, _ = plan.feed._epochs(step, state, plan.config, plan.hyper, 1)
    return state, jax.tree.map(lambda by_epoch: by_epoch[0], info)
