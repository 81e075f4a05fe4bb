"""TVQ's trials: short runs without some of the rows, which are then judged on those."""

import contextlib
import dataclasses
import functools
import logging
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np

from jaxmargin._base.cores import spread
from jaxmargin._base.draws import deal
from jaxmargin.errors import DivergedError
from jaxmargin.fitting.plans import Plan, begin
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.progress import train
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.together import Shared, once
from jaxmargin.learners.tvq.judging import Judged
from jaxmargin.learners.tvq.settings import TVQSettings, size_of
from jaxmargin.learners.tvq.space import Space
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import steps_per_epoch

_log = logging.getLogger(__name__)

T = TypeVar("T")
Fold = np.ndarray | None  # A mask of training rows, or None for the validation rows.

_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_ENOUGH_TO_DROP = 300
_SPARE_ROWS = 2000
_ROWS_TO_SPARE_THEM = 40_000
_LOTS_TO_SPARE_THEM = 200


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Trials:
    """How runs on some rows are planned and judged.

    Attributes:
      learner: TVQ's record, or a copy of it.
      space: Where the runs take place.
      seed: The seed of every run.
      folds: The rows that trials hold out in turn.
      has_spare: Whether the rows are so many that a final run can do without the fold.
      draws: A random number from 0 to 1 for each training row, to take a sample by.
      held: How the winner of a race did on the folds, if there was a race.
    """

    learner: Learner
    space: Space
    seed: int
    folds: Sequence[Fold]
    has_spare: bool
    draws: np.ndarray
    held: Judged | None = None

    @classmethod
    def of(
        cls, learner: Learner, space: Space, seed: int, rng: np.random.Generator
    ) -> Self:
        """Draws the folds."""
        folds, has_spare = folds_of(space.data, rng)
        return cls(
            learner=learner,
            space=space,
            seed=seed,
            folds=folds,
            has_spare=has_spare,
            draws=rng.random(space.data.train.n_rows),
        )

    def leaves_rows_out(self, settings: TVQSettings) -> bool:
        """Whether the final run holds out the fold, and so can itself be judged."""
        spares = self.has_spare and settings.calibrate and settings.trial_epochs is None
        return spares or self.folds[0] is None

    def plan(self, settings: TVQSettings) -> Plan:
        """The plan of the final run with these settings."""
        plan = self.space.plan(self.learner, settings, self.seed)
        fold = self.folds[0] if self.leaves_rows_out(settings) else None
        data = once(_without, plan.data, fold)
        return dataclasses.replace(plan, data=data, notes=self)

    def trial(self, settings: TVQSettings, fold: Fold) -> Plan:
        """The plan of a run without a fold, which lasts for `trial_epochs`.

        Its rows gain replicas faster, by as much as it is shorter than the final run.
        Otherwise its margins would be wider, and could not calibrate the final model.
        """
        plan = self.space.plan(self.learner, settings, self.seed)
        config, hyper, epochs = plan.config, plan.hyper, settings.trial_epochs
        if epochs and epochs != config.epochs:
            replicas = hyper.replicas * config.epochs / epochs
            hyper = dataclasses.replace(hyper, replicas=replicas)
        config = dataclasses.replace(config, epochs=epochs)
        data = once(_without, plan.data, fold)
        return dataclasses.replace(plan, data=data, config=config, hyper=hyper)

    def race(self, rivals: Sequence[TVQSettings]) -> tuple[TVQSettings, Judged]:
        """Trains trials of some settings, and finds the best by `race`."""
        starts = Shared()
        for rival in rivals if _log.isEnabledFor(logging.INFO) else ():
            told = describe(self.trial(rival, self.folds[0]))
            _log.info(f"Training {told} without some rows, to judge it on them.")

        def judge(settings: TVQSettings, fold: Fold) -> Judged:
            plan = self.trial(settings, fold)
            # Neither the loss nor the cap changes a start.
            own = id(fold), size_of(plan.config, plan.hyper), settings.warps
            start = starts.get(None, own, lambda: begin(self.learner.init, plan))
            return self.judged(train(plan.starting_from(start)).kept.model, fold)

        return race(rivals, self.folds, judge)

    def judged(self, model: TangentModel, fold: Fold) -> Judged:
        """How a run's model does on a fold."""
        data = self.space.data
        rows = data.validation if fold is None else data.train
        assert rows is not None
        pick = np.asarray(rows.weight) > 0 if fold is None else fold
        return Judged.of(self.space.lift(model), rows, pick, len(data.classes))


def brief(plan: Plan, share: float, least_steps: int) -> int:
    """How many epochs a plan's trials last: `trial_epochs`, if that is given.

    Otherwise it is a share of the plan's epochs, but at least so many steps. A run ends
    early in about the same place only if it has the usual optimiser, with a decay.
    """
    config, settings = plan.config, plan.settings
    if settings.trial_epochs is not None:
        return int(settings.trial_epochs)
    if not config.decay or settings.optimizer:
        return plan.epochs
    steps = steps_per_epoch(config.n_rows, config.batch_size)
    return min(plan.epochs, math.ceil(max(share * plan.epochs, least_steps / steps)))


def race(
    rivals: Sequence[T], folds: Sequence[Fold], judge: Callable[[T, Fold], Judged]
) -> tuple[T, Judged]:
    """Finds the rival whose error and Brier score have the lowest sum.

    Once enough rows have been judged, only the better half goes on to each next fold.
    A rival that diverges is out of the running. The trials share the cores.

    Args:
      rivals: One or more. Of equals, the first wins.
      folds: The rows to hold out in turn.
      judge: Trains a rival without a fold, and measures that fold.

    Returns:
      The winner, and its measures of all the folds.
    """

    def cost(held: Judged) -> float:
        return (held.error or 0) + held.brier_score()

    def tried(job: tuple[T, Fold]) -> Judged | DivergedError:
        try:
            return judge(*job)
        except DivergedError as error:
            return error

    running: list[tuple[T, Any]] = [(each, None) for each in rivals]
    left = [*folds]
    while left:
        # Folds need not wait for each other, until some rival may be dropped.
        sizes = np.cumsum([0 if fold is None else fold.sum() for fold in folds])[
            -len(left) :
        ]
        n = 1 + np.count_nonzero((sizes < _ENOUGH_TO_DROP) | (len(running) <= 2))
        due, running, now, left = running, [], left[:n], left[n:]
        jobs, costs = [(rival, fold) for rival, _ in due for fold in now], []
        with contextlib.closing(spread(tried, jobs)) as found:
            for rival, before in due:  # Each is measured while the next ones train.
                own = [before] * (before is not None) + [next(found) for _ in now]
                if errors := [e for e in own if isinstance(e, DivergedError)]:
                    continue
                running.append((rival, held := functools.reduce(operator.add, own)))
                costs.append(cost(held) if len(due) > 1 else 0)
        if not running:
            raise errors[0]
        keep = max(2, -(-len(running) // 2)) if left else 1
        if len(running) > keep:
            running = [running[i] for i in np.argsort(costs, kind="stable")[:keep]]
    return running[0]


def chosen(plan: Plan) -> dict[str, Any]:
    """A plan's loss, any cap on its replicas, and the strength of any invariance."""
    hyper = plan.hyper
    capped = hyper.replicas and hyper.max_replicas != math.inf
    loss = "sigmoid" if hyper.focus else plan.config.loss
    name = loss if isinstance(loss, str) else getattr(loss, "__name__", "given")
    found = {"loss": name, "max_replicas": hyper.max_replicas if capped else None}
    if hyper.invariance is not None:
        found["warps"] = 0.0 if hyper.warps is None else hyper.warps.strength
    return found


def describe(plan: Plan) -> str:
    """A plan's size and what is `chosen`, in words."""
    found = chosen(plan)
    cap, warps = found["max_replicas"], found.get("warps")
    words = "{} x {} by the {loss} loss".format(
        *size_of(plan.config, plan.hyper), **found
    )
    words += f" with a cap of {cap:g}" if cap else ""
    return words + (f" with warps of {warps:g}" if warps else "")


def folds_of(data: Prepared, rng: np.random.Generator) -> tuple[list[Fold], bool]:
    """Draws the folds, and says whether the final run can spare the first of them."""
    if data.validation is not None:
        return [None], False
    y, used = np.asarray(data.train.y), np.asarray(data.train.weight) > 0
    n = int(used.sum())
    whole: Any = data.file.rows if data.file else data.train
    spare = bool(np.count_nonzero(whole.weight) >= _ROWS_TO_SPARE_THEM)
    lots = None if data.train.lot is None else np.asarray(data.train.lot)
    spare &= lots is None or len(np.unique(lots)) >= _LOTS_TO_SPARE_THEM
    parts = max(n // _SPARE_ROWS, 3) if spare else _FOLDS
    part = deal(y, parts, rng, used, lots)
    part[np.bincount(y, used)[y] < 2] = -1  # A class's only row must stay.
    needed = min(parts, n, -(-_ENOUGH_HELD_OUT * parts // n))
    if lots is not None:  # Few lots leave some folds empty.
        needed = min(needed, max(part.max() + 1, 1))
    return [part == i for i in range(1 if spare else needed)], spare


def _without(data: Prepared, held: Fold) -> Prepared:
    if held is None:
        return data
    weight = jax.device_put(np.asarray(data.train.weight) * ~held)
    train = dataclasses.replace(data.train, weight=weight)
    return dataclasses.replace(data, train=train)
