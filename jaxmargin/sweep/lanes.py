"""Training lanes. A lane is `fit` on a fold: `plan`, the epochs, and `deliver`."""

import contextlib
import dataclasses
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxmargin import fitting
from jaxmargin._base.arrays import precision_of
from jaxmargin.errors import DivergedError, InputError
from jaxmargin.fitting import Plan, Progress
from jaxmargin.fitting.folds import Loaded
from jaxmargin.fitting.progress import training_of
from jaxmargin.fitting.record import needs_of
from jaxmargin.fitting.together import Company, Stopped, side_by_side
from jaxmargin.io.checkpoints import filled, name_leaves
from jaxmargin.sweep import scoring
from jaxmargin.sweep.design import Design, Lane
from jaxmargin.sweep.metrics import Scores

Saved = Mapping[str, np.ndarray]  # A `Progress` as a checkpoint holds it.

_current = threading.local()
_show_warning = warnings.showwarning


@dataclasses.dataclass(frozen=True, kw_only=True)
class Outcome:
    """What has become of a lane.

    Attributes:
      status: "training" until it is scored; then "ok", "diverged" or "failed".
      epochs: How many it has done.
      choices: What its plan chose, so that the trials need not run again.
      validation: Its scores on the held-out rows.
      train: Those on the training rows, at the end of its run.
      notes: Any warnings, and the error that ended it.
    """

    status: str = "training"
    epochs: int = 0
    choices: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    validation: Scores = dataclasses.field(default_factory=dict)
    train: Scores = dataclasses.field(default_factory=dict)
    notes: Sequence[str] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stage:
    """A lane as it stands, on its way to the end of a round.

    Attributes:
      lane: Which it is.
      share: Of its epochs, at which this round ends.
      outcome: So far.
      progress: Its run, unless that has to begin again.
    """

    lane: Lane
    share: float = 1.0
    outcome: Outcome = Outcome()
    progress: Progress | Saved | None = None


def note(message: Warning | str, *more: Any, **named: Any) -> None:
    """Takes the place of `warnings.showwarning`, to keep a warning with its lane."""
    if (run := getattr(_current, "run", None)) is None:
        _show_warning(message, *more, **named)
    else:
        run.change(notes=[*dict.fromkeys([*run.outcome.notes, str(message)])])


def on(device: jax.Device | None) -> contextlib.AbstractContextManager[object]:
    """Makes a device this thread's own. Naming the default one would compile anew."""
    usual = device in (None, jax.local_devices()[0])
    return contextlib.nullcontext() if usual else jax.default_device(device)


class _Run:
    """One lane's work in a round."""

    fold: Loaded
    plan: Plan

    def __init__(self, design: Design, stage: Stage, company: Company) -> None:
        self.design, self.company, self.before = design, company, stage
        self.outcome = dataclasses.replace(stage.outcome, status="training")
        self.progress = Progress(state=None)

    def change(self, **changes: Any) -> None:
        self.outcome = dataclasses.replace(self.outcome, **changes)

    def do(self, task: Callable[["_Run"], None], device: jax.Device | None) -> None:
        """A lane that goes wrong is marked, and harms no other."""
        _current.run = self
        try:
            with on(device):
                task(self)
        except InputError as error:
            status = "diverged" if isinstance(error, DivergedError) else "failed"
            notes = [*self.outcome.notes, str(error)]
            self.change(status=status, notes=notes, validation={}, train={})

    def make_plan(self) -> None:
        design, lane, choices = self.design, self.before.lane, self.outcome.choices
        entry, seed = design.entries[lane.setting], design.seeds[lane.seed]
        self.fold = self.company.shared.get(
            Loaded,
            needs_of(entry.learner, entry.settings),
            lambda: design.fold(lane).load(entry.learner, entry.settings),
        )
        settings = {**entry.settings, **choices}
        plan = fitting.plan(entry.learner, self.fold.data, seed=seed, **settings)
        self.change(choices={**choices, **plan.choices})
        wanted = design.metrics.wanted(finished=self.before.share == 1)
        self.plan = dataclasses.replace(plan, wanted=wanted).starting_from(plan.start)

    def begin(self) -> None:
        self.make_plan()
        if isinstance(saved := self.before.progress, Progress):
            self.progress = saved
            return
        self.progress = fitting.start(training_of(self.plan))
        if saved is not None:
            with precision_of(self.plan.data.train.x.dtype):
                self.progress = _revived(self.progress, saved)

    @property
    def epochs_left(self) -> int:
        if self.outcome.status != "training":
            return 0
        return max(0, round(self.plan.epochs * self.before.share) - self.progress.epoch)

    def advance(self) -> None:
        self.progress = fitting.advance(self.plan, self.progress, self.epochs_left)
        self.change(epochs=self.progress.epoch)

    def score(self) -> None:
        with precision_of(self.plan.data.train.x.dtype):
            state, scores = scoring.score(
                self.progress, self.plan, self.fold, self.design.metrics
            )
        if self.plan.learner.step is None:
            self.progress = Progress(state=state)
        self.change(status="ok", epochs=self.progress.epoch, **scores)

    def stage(self) -> Stage:
        progress = None if self.progress.state is None else self.progress
        return dataclasses.replace(self.before, outcome=self.outcome, progress=progress)


def _revived(fresh: Progress, saved: Saved) -> Progress:
    prefix = "history."
    history = {
        n.removeprefix(prefix): a for n, a in saved.items() if n.startswith(prefix)
    }
    like = dataclasses.replace(fresh, history=history)
    leaves = [
        filled(leaf, saved[name.removeprefix("state.")])
        for name, leaf in name_leaves(like).items()
    ]
    revived: Progress = jax.tree.unflatten(jax.tree.structure(like), leaves)
    return revived


def advance(
    design: Design,
    stages: Sequence[Stage],
    company: Company,
    device: jax.Device | None = None,
) -> Iterator[list[Stage]]:
    """Takes lanes through a round side by side, and yields them after each call.

    Their states stay on the device. The last that it yields are scored.
    """
    runs = [_Run(design, stage, company) for stage in stages]

    def each(task: Callable[[_Run], None], runs: Sequence[_Run]) -> None:
        with on(device):
            side_by_side([functools.partial(r.do, task, device) for r in runs], company)

    each(_Run.begin, runs)
    while going := [run for run in runs if run.epochs_left]:
        each(_Run.advance, going)
        if any(run.epochs_left for run in going):
            yield [run.stage() for run in runs if run.outcome.status == "training"]
    each(_Run.score, [run for run in runs if run.outcome.status == "training"])
    yield [run.stage() for run in runs]


def rehearse(
    design: Design, lane: Lane, company: Company
) -> tuple[Plan, Sequence[str]]:
    """Plans a lane as far as it can go without training, which checks its settings.

    Returns the plan of its first run, which may be a trial, and any warnings.
    """
    run = _Run(design, Stage(lane=lane), dataclasses.replace(company, rehearses=True))

    def job() -> Plan:
        _current.run = run
        try:
            run.make_plan()
        except Stopped as stopped:
            run.plan = stopped.args[0]
        # Its padded rows are then the ones that the lanes share.
        _ = run.plan.feed._whole
        return run.plan

    return side_by_side([job], run.company)[0], run.outcome.notes
