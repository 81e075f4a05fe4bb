"""One training run, an epoch at a time: `start` it, then `advance` it."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.containers import container
from jaxmargin.errors import DivergedError, InputError, check_count
from jaxmargin.fitting import programs, record
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.record import DIVERGED, TIE_BREAK, Learner
from jaxmargin.training import Batch

History = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Training:
    """All that stays the same during one run. `fit` gives one to its `loop`.

    Attributes:
      learner: The record.
      key: The random key for `init`.
      feed: The training rows.
      config: From the learner's `configure`.
      hyper: The same.
      parts: Rows that can be scored, by name: "train", "validation" and "test".
      checkpoint: An `io.Checkpoint` to resume from and to save to.
      given_state: A state to begin from, in place of calling `init`.
    """

    learner: Learner
    key: Array
    feed: Feed
    config: Any
    hyper: Any
    parts: Mapping[str, Batch] = dataclasses.field(default_factory=dict)
    checkpoint: Any = None
    given_state: Any = None

    @property
    def epochs(self) -> int:
        """How often to call `advance`; 0 for a learner that has no steps."""
        return 0 if self.learner.step is None else int(self.config.epochs)

    @functools.cached_property
    def first_state(self) -> Any:
        """The state before any step, whether or not the run is resumed."""
        state, rows = self.given_state, self.feed.rows
        with precision_of(rows.x.dtype):
            if state is None:
                rows = self.feed._in_memory(rows)
                state = programs.begin(
                    self.learner, self.key, rows, self.config, self.hyper
                )
            return state if self.learner.step is None else jax.device_put(state)

    @functools.cached_property
    def _padded_parts(self) -> dict[str, Batch]:
        return {name: self.feed._in_memory(rows) for name, rows in self.parts.items()}

    def rows_of(self, part: str) -> Batch:
        """A part's rows as the learner gets them.

        Args:
          part: A name in `parts`.

        Returns:
          The rows. For the library's own learners, padding of weight 0 may follow.
        """
        return self._padded_parts[part]

    def save(self, progress: "Progress") -> None:
        """Hands the progress to the checkpoint, if there is one.

        Args:
          progress: From `advance`.
        """
        if self.checkpoint is not None:
            self.checkpoint.save(progress)

    def score(self, state: Any, part: str) -> dict[str, float]:
        """Scores a state by the learner's `score`.

        Args:
          state: Any state of this run.
          part: A name in `parts`.

        Returns:
          The scores by name, in the learner's order.
        """
        rows = self.rows_of(part)
        with precision_of(rows.x.dtype):
            found = programs.score(self.learner, state, rows, self.config, self.hyper)
            return {name: float(value) for name, value in found.items()}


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
    """

    state: Any
    epoch: int = 0
    best: Any = None
    best_epoch: int = 0
    history: History = dataclasses.field(default_factory=dict)

    @property
    def kept(self) -> Any:
        """The state to take the model from: the best, or else the latest."""
        return self.state if self.best is None else self.best

    @property
    def kept_epoch(self) -> int:
        """The epoch of `kept`."""
        return self.epoch if self.best is None else self.best_epoch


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
    state, history = training.first_state, History()
    if training.learner.step is None:
        return Progress(state=state)
    best = state if "validation" in training.parts else None
    progress = Progress(state=state, best=best)
    if (checkpoint := training.checkpoint) is not None:
        with precision_of(training.feed.rows.x.dtype):
            hyper = roughly(training.hyper)
            progress = checkpoint.restore(progress, config=training.config, hyper=hyper)
        history = checkpoint.restore_arrays("history")
    if not progress.epoch:
        watch = watch if record.can_score(training.learner, state) else ()
        for part in training.parts:
            if part in watch or part == "validation":
                _note(history, training, 0, part, training.score(state, part))
    return dataclasses.replace(progress, history=history)


def advance(training: Training, progress: Progress, most: int = 1) -> Progress:
    """Trains for one epoch: a `step` on each batch, in a new random order.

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
    epoch, history = progress.epoch, dict(progress.history)
    if epoch >= training.epochs:
        raise InputError(f"this run's {training.epochs} epochs are all done")
    watched = {name.partition(".")[0] for name in history} & training.parts.keys()
    most = 1 if watched else min(check_count("most", most), training.epochs - epoch)
    with precision_of(training.feed.rows.x.dtype):
        state, infos = training.feed._epochs(
            training.learner, progress.state, training.config, training.hyper, most
        )
    names = [
        jax.tree_util.keystr(path, simple=True, separator=".")
        for path, _ in jax.tree.leaves_with_path(infos[0])
    ]
    for info in infos:
        means, epoch = jax.tree.leaves(info), epoch + 1
        finite = all(np.isfinite(mean).all() for mean in means)
        if not (finite or record.is_finite(record.model_of(state))):
            raise diverged(epoch)
        _note(history, training, epoch, "info", dict(zip(names, means, strict=True)))

    best, best_epoch = progress.best, progress.best_epoch
    for part in filter(watched.__contains__, training.parts):
        scores = training.score(state, part)
        _note(history, training, epoch, part, scores)
        if part == "validation" and _is_as_good(scores, history, best_epoch):
            best, best_epoch = state, epoch
    return Progress(
        state=state, epoch=epoch, best=best, best_epoch=best_epoch, history=history
    )


def diverged(epoch: int) -> DivergedError:
    """The error for a run that has blown up."""
    return DivergedError(
        f"training had diverged by epoch {epoch}; lower the learning rate"
    )


def _note(
    history: History,
    training: Training,
    epoch: int,
    group: str,
    values: Mapping[str, Any],
) -> None:
    for name, value in values.items():
        if name != DIVERGED:
            key = f"{group}.{name}".removesuffix(".")
            if key not in history:
                history[key] = np.full((1 + training.epochs, *np.shape(value)), np.nan)
            history[key][epoch] = value


def _is_as_good(scores: Mapping[str, float], history: History, epoch: int) -> bool:
    """Whether validation scores match or beat those of an earlier epoch."""
    if not np.isfinite([scores[name] for name in record.score_names(scores)]).all():
        return False
    for name in record.score_names(scores):
        best = history[f"validation.{name}"][epoch]
        # Sums of equal weights in another order differ by rounding.
        if not abs(scores[name] - best) <= 1e-5 * abs(scores[name]):
            return not scores[name] > best
    if TIE_BREAK not in scores:
        return True
    return scores[TIE_BREAK] <= history[f"validation.{TIE_BREAK}"][epoch]


def roughly(hyper: Any) -> Any:
    """What a checkpoint knows `hyper` by, since another machine may round otherwise."""
    return jax.tree.map(_roughly, hyper)


def _roughly(leaf: Any) -> Any:
    if np.asarray(leaf).dtype.kind != "f":
        return leaf
    return str(np.shape(leaf)) if np.ndim(leaf) else float(f"{float(leaf):.4g}")
