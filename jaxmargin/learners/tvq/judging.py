"""Judging tangent models by held-out rows, to calibrate and to compare them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxmargin._base.buckets import on_padded
from jaxmargin.errors import DivergedError
from jaxmargin.learners.tvq.candidates import Candidate
from jaxmargin.margins import relative_margin_on_host
from jaxmargin.tangent import calibration
from jaxmargin.tangent.calibration import Calibration
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import Batch

_ENOUGH_TO_DROP = 300


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judged:
    """Rows' distances to each class, with their true classes and their weights."""

    z: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    @classmethod
    def of(
        cls, model: TangentModel, rows: Batch, pick: Any, n_classes: int
    ) -> "Judged":
        """The rows that an index picks. All are measured, to share one program."""
        z = on_padded(
            lambda x: calibration.class_distances(model, x, n_classes), rows.x
        )
        z, y, weight = (np.asarray(a)[pick] for a in (z, rows.y, rows.weight))
        return cls(z=z, y=y, weight=weight)

    def __add__(self, other: "Judged") -> "Judged":
        pairs = ((name, (a, vars(other)[name])) for name, a in vars(self).items())
        return Judged(**{name: np.concatenate(pair) for name, pair in pairs})

    def correct(self) -> np.ndarray:
        """A mask of the rows whose nearest class is their own."""
        return self.z.argmin(1) == self.y

    def gaps(self) -> np.ndarray:
        """How much further each row's second class is than its first."""
        two = np.partition(self.z, 1, axis=1)
        return two[:, 1] - two[:, 0]

    def margins(self) -> np.ndarray:
        """Each row's relative margin; -1 if its class has no model."""
        own = self.y[:, None] == np.arange(self.z.shape[1])
        z_p, z_n = (np.where(mask, self.z, np.inf).min(1) for mask in (own, ~own))
        return relative_margin_on_host(z_p, z_n)

    @property
    def error(self) -> float | None:
        """The share of the weight that is not `correct`; None if there are no rows."""
        if not len(self.y):
            return None
        return float(np.average(~self.correct(), weights=self.weight))

    def calibrate(self, biased: bool) -> Calibration:
        """`calibration.calibrate` on these rows, which must be held out."""
        return calibration.calibrate(self.z, self.y, self.weight, biased)

    def probabilities(self, found: Calibration) -> np.ndarray:
        """The rows' probabilities, (rows, classes)."""
        return calibration.probabilities(self.z, *found)

    def match(self, found: Calibration, trained_on: "Judged") -> Calibration:
        """`calibration.match`, on these held-out rows and those of the final model.

        Its own rows are more, and are measured by the very model that will be used.
        They count for less only as it learns them by heart.
        """
        own, new = trained_on.error or 0, self.error or 0
        trust = 1 if 2 * own >= new else 2 * own / new
        shares = [
            share * rows.weight / rows.weight.sum()
            for share, rows in ((1 - trust, self), (trust, trained_on))
        ]
        both = self + trained_on
        return calibration.match(found, both.z, both.y, np.concatenate(shares))

    def brier_score(self, biased: bool) -> float:
        """The mean squared error of probabilities that are calibrated on these rows."""
        if not len(self.y):
            return 0
        truth = self.y[:, None] == np.arange(self.z.shape[1])
        squares = np.sum((self.probabilities(self.calibrate(biased)) - truth) ** 2, 1)
        return float(
            np.nan_to_num(np.average(squares, weights=self.weight), nan=np.inf)
        )


def race(
    candidates: list[Candidate],
    folds: list[np.ndarray | None],
    judge: Callable[[Candidate, np.ndarray | None], Judged],
    settings: Any,
) -> tuple[Candidate, Judged]:
    """Finds the candidate whose error and Brier score have the lowest sum.

    Once enough rows have been judged, only the better half goes on to each next fold.
    A `full_search` drops none, and goes by the Brier score alone. A candidate that
    diverges is out of the running.

    Args:
      candidates: One or more. Of equals, the first wins.
      folds: What `judge` takes to know the rows to hold out.
      judge: Trains a candidate without a fold, and measures that fold.
      settings: TVQ's.

    Returns:
      The winner, and its measures of all the folds.
    """

    def cost(entry: tuple[Candidate, Judged]) -> float:
        error = 0 if settings.full_search else entry[1].error or 0
        return error + entry[1].brier_score(settings.class_biases)

    running: list[tuple[Candidate, Any]] = [(each, None) for each in candidates]
    for fold in folds:
        due, running = running, []
        for candidate, before in due:
            try:
                held = judge(candidate, fold)
            except DivergedError:
                if not running and candidate is due[-1][0]:
                    raise
                continue
            running.append((candidate, held if before is None else before + held))
        enough = len(running[0][1].y) >= _ENOUGH_TO_DROP and not settings.full_search
        keep = 1 if fold is folds[-1] else max(2, -(-len(running) // 2))
        if len(running) > keep and (enough or keep == 1):
            running = sorted(running, key=cost)[:keep]
    return running[0]
