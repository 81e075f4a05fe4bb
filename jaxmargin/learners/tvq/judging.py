"""Judging tangent models by held-out rows, to calibrate and to compare them."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin._base.buckets import on_padded
from jaxmargin.margins import margin_between
from jaxmargin.predictors import twins
from jaxmargin.tangent import calibration
from jaxmargin.tangent.calibration import Calibration
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import Batch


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
        z = on_padded(lambda x: twins.class_distances(model, x, n_classes), rows.x)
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
        return margin_between(z_p, z_n)

    @property
    def error(self) -> float | None:
        """The share of the weight that is not `correct`; None if there are no rows."""
        if not len(self.y):
            return None
        return float(np.average(~self.correct(), weights=self.weight))

    def calibrate(self, biased: bool) -> Calibration:
        """`calibration.fit` on these rows, which must be held out."""
        return calibration.fit(self.z, self.y, self.weight, biased)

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

    def brier_score(self) -> float:
        """The mean squared error of probabilities that are calibrated on these rows."""
        if not len(self.y):
            return 0
        truth = self.y[:, None] == np.arange(self.z.shape[1])
        squares = np.sum((self.probabilities(self.calibrate(True)) - truth) ** 2, 1)
        return float(
            np.nan_to_num(np.average(squares, weights=self.weight), nan=np.inf)
        )
