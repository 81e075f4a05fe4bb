"""How far a run has come: its state, its history and its best epoch."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Protocol, Self

import jax
import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.containers import container, static
from jaxmargin.errors import DivergedError, InputError, check_count
from jaxmargin.fitting import record
from jaxmargin.fitting.histories import to_frame
from jaxmargin.fitting.plans import Plan, begin
from jaxmargin.fitting.record import DIVERGED, TIE_BREAK, Learner
from jaxmargin.fitting.splits import Split
from jaxmargin.training import is_as_good

if TYPE_CHECKING:
    import pandas as pd

History = dict[str, np.ndarray]
Scores = Mapping[str, Mapping[str, float]]


class Store(Protocol):
    """What a run asks of an `io.Checkpoint`, which describes each method."""

    def own_split(
        self, split: Split, learner: Learner, settings: Mapping[str, Any]
    ) -> Split: ...
    def expect(self, **inputs: Any) -> None: ...
    def choices(self) -> dict[str, Any]: ...
    def settle(self, choices: Mapping[str, Any]) -> None: ...
    def restore(self, state: Any, /, **inputs: Any) -> Any: ...
    def restore_arrays(self, field: str) -> dict[str, np.ndarray]: ...
    def save(self, state: Any) -> None: ...
    def flush(self) -> None: ...


@container
class Progress:
    """How far a run has come. A checkpoint holds it by these names.

    Attributes:
      state: The learner's latest state.
      epoch: How many epochs are done.
      best: The state that did best on the validation rows; None without such rows.
      best_epoch: The epoch of that state.
      history: Curves with an entry for the start and for each epoch, NaN where there is
        none yet. "validation.error" is a score on a part, and "info.loss" is from the
        steps' info. Later progress fills in the same arrays.
      epochs: How many epochs the whole run has.
    """

    state: Any
    epoch: int = 0
    best: Any = None
    best_epoch: int = 0
    history: History = dataclasses.field(default_factory=dict)
    epochs: int = static(0)

    @property
    def kept(self) -> Any:
        """The state to take the model from: the best, or else the latest."""
        return self.state if self.best is None else self.best

    @property
    def kept_epoch(self) -> int:
        """The epoch of `kept`."""
        return self.epoch if self.best is None else self.best_epoch

    def to_frame(self) -> "pd.DataFrame":
        """The history so far as a pandas data frame, with a row for each epoch."""
        curves = {name: curve[: self.epoch + 1] for name, curve in self.history.items()}
        table = to_frame(curves | {"epoch": np.arange(self.epoch + 1)})
        return table.set_index("epoch")

    def after(self, state: Any, info: Any, scores: Scores | None = None) -> Self:
        """Adds an epoch to the history, and keeps its state if that is the best so far.

        Args:
          state: From `fitting.epoch`.
          info: Likewise.
          scores: The state's scores by part, as from `Plan.scores`. Those on the
            validation rows, if there are any, are needed to pick the best epoch.

        Returns:
          The progress after that epoch.

        Raises:
          DivergedError: The info and the model are no longer finite.
        """
        by_epoch = jax.tree.map(lambda mean: np.asarray(mean)[None], info)
        return self._after(state, by_epoch, 1, scores or {})

    def _after(self, state: Any, info: Any, epochs: int, scores: Scores) -> Self:
        if self.epoch >= self.epochs:
            advice = "; fitting.resume makes a run's first Progress" * (not self.epochs)
            raise InputError(f"this run's {self.epochs} epochs are all done{advice}")
        if self.best is not None and "validation" not in scores:
            raise InputError(
                "validation rows pick this run's best epoch, so `after` needs their "
                "scores; give it plan.scores(state)"
            )
        history, last = dict(self.history), self.epoch + epochs
        for path, means in jax.tree.leaves_with_path(info):
            faulty = ~np.isfinite(means).reshape(epochs, -1).all(1)
            if faulty.any() and not record.is_finite(record.model_of(state)):
                raise diverged(self.epoch + 1 + int(faulty.argmax()))
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            curve = self._curve(history, "info", name, means[0])
            curve[self.epoch + 1 : last + 1] = means
        later = dataclasses.replace(self, state=state, epoch=last, history=history)
        return later._noted(scores)

    def check(self) -> None:
        """Raises `DivergedError` if the latest model is not finite."""
        if self.epochs and not record.is_finite(record.model_of(self.state)):
            raise diverged(self.epoch)

    def _curve(self, history: History, group: str, name: str, like: Any) -> np.ndarray:
        key = f"{group}.{name}".removesuffix(".")
        if key not in history:
            history[key] = np.full((1 + self.epochs, *np.shape(like)), np.nan)
        return history[key]

    def _noted(self, scores: Scores) -> Self:
        history = dict(self.history)
        for group, values in scores.items():
            for name, value in values.items():
                if name != DIVERGED:
                    self._curve(history, group, name, value)[self.epoch] = value
        changes: dict[str, Any] = {"history": history}
        if held := scores.get("validation"):
            names = record.score_names(held) + [TIE_BREAK] * (TIE_BREAK in held)
            curves = np.array([history[f"validation.{name}"] for name in names]).T
            with np.errstate(invalid="ignore"):
                if is_as_good(list(curves[self.epoch]), list(curves[self.best_epoch])):
                    changes |= {"best": self.state, "best_epoch": self.epoch}
        return dataclasses.replace(self, **changes)


def resume(
    state: Any,
    plan: Plan,
    checkpoint: Store | None = None,
    watch: Collection[str] | None = None,
) -> Progress:
    """Finds where a run stands: at its first state, or where its checkpoint left it.

    Args:
      state: From `fitting.begin`.
      plan: The run's plan.
      checkpoint: The `io.Checkpoint` that `fitting.plan` was given, if any.
      watch: The parts to score now, for the history; by default all.

    Returns:
      The progress so far.

    Raises:
      InputError: The checkpoint is of another run.
    """
    if plan.learner.step is None:
        return Progress(state=state)
    best = state if plan.data.validation is not None else None
    progress = Progress(state=state, best=best, epochs=plan.epochs)
    if checkpoint is not None:
        with precision_of(plan.data.train.x.dtype):
            hyper = jax.tree.map(_roughly, plan.hyper)
            progress = checkpoint.restore(progress, config=plan.config, hyper=hyper)
        history = checkpoint.restore_arrays("history")
        progress = dataclasses.replace(progress, history=history)
    return progress if progress.epoch else progress._noted(plan.scores(state, watch))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Training(Plan):
    """What `fit` gives its `loop`: the plan, with the checkpoint to save to.

    Attributes:
      checkpoint: An `io.Checkpoint`, if `fit` was given one.
    """

    checkpoint: Store | None = None

    def save(self, progress: Progress) -> None:
        """Hands the progress to the checkpoint, if there is one.

        Args:
          progress: From `advance`.
        """
        if self.checkpoint is not None:
            self.checkpoint.save(progress)


def training_of(plan: Plan, checkpoint: Store | None = None) -> Training:
    """Joins a plan and the checkpoint that `fitting.plan` was given."""
    fields = {f.name: getattr(plan, f.name) for f in dataclasses.fields(Plan) if f.init}
    return Training(**fields, checkpoint=checkpoint).starting_from(plan.start)


def start(training: Training, watch: Collection[str] = ()) -> Progress:
    """Begins a run by the learner's `init`, or takes it up from its checkpoint.

    A learner that has no steps does all its work here, by its `fit`.

    Args:
      training: The run.
      watch: Parts to score after every epoch, for the history. Validation rows always
        are, since they pick the best epoch.

    Returns:
      The progress so far: epoch 0, unless the run is resumed.
    """
    state = begin(training.learner.init, training)
    watch = watch if record.can_score(training.learner, state) else ()
    return resume(state, training, training.checkpoint, {"validation", *watch})


def advance(training: Plan, progress: Progress, most: int = 1) -> Progress:
    """Trains for one epoch by the learner's `step`, and scores the watched parts.

    Args:
      training: The run.
      progress: From `start`, or from the last call.
      most: Lets it train for up to so many epochs, if no part is scored between them.
        That saves time where an epoch is short, and changes no result.

    Returns:
      The progress after the last of them.

    Raises:
      DivergedError: The info and the model are no longer finite.
    """
    step, left = training.learner.step, training.epochs - progress.epoch
    if step is None or left <= 0:
        raise InputError(f"this run's {training.epochs} epochs are all done")
    watched = {name.partition(".")[0] for name in progress.history} - {"info"}
    most = 1 if watched else min(check_count("most", most), left)
    settings = training.config, training.hyper
    state, info, epochs = training.feed._epochs(step, progress.state, *settings, most)
    return progress._after(state, info, epochs, training.scores(state, watched))


def train(plan: Plan) -> Progress:
    """Carries out a plan from its first epoch to its last. A trial is such a call.

    Args:
      plan: Any plan. A `Training` is also saved to its checkpoint.

    Returns:
      The progress at the end, whose `kept` is the state to take the model from.

    Raises:
      DivergedError: Training blew up.
    """
    training = plan if isinstance(plan, Training) else training_of(plan)
    progress = start(training)
    while progress.epoch < training.epochs:
        most = training.epochs if training.checkpoint is None else 1
        progress = advance(training, progress, most)
        training.save(progress)
    progress.check()
    return progress


def diverged(epoch: int) -> DivergedError:
    """The error for a run that has blown up."""
    return DivergedError(
        f"training had diverged by epoch {epoch}; lower the learning rate"
    )


def _roughly(leaf: Any) -> Any:
    """What a checkpoint knows `hyper` by, since another machine may round otherwise."""
    if np.asarray(leaf).dtype.kind != "f":
        return leaf
    return str(np.shape(leaf)) if np.ndim(leaf) else float(f"{float(leaf):.4g}")
