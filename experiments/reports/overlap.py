"""Intervals for a mean over random splits of one set, which share their rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.experiments.reports import summaries


class Estimate(NamedTuple):
    """A mean over splits, and half the width of two 95% intervals for it.

    Attributes:
      mean: Over the splits.
      half_width: Student's, for the mean over all splits of these same rows.
      corrected_half_width: For new rows from the same source, by the correction of
        Nadeau and Bengio (2003). More splits hardly narrow it.
    """

    mean: float
    half_width: float
    corrected_half_width: float

    @classmethod
    def of(cls, values: ArrayLike, overlap: float) -> "Estimate":
        """Estimates from each split's value. `overlap` is test rows / training rows."""
        values = np.asarray(values, float)
        half = summaries.half_width(values)
        return cls(
            float(values.mean()), half, half * math.sqrt(1 + values.size * overlap)
        )

    @classmethod
    def average(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """The mean over several sets, which share no rows."""
        means, plain, corrected = np.array(estimates).T / len(estimates)
        return cls(float(means.sum()), math.hypot(*plain), math.hypot(*corrected))

    def __str__(self) -> str:
        return "{:+z.2f} ± {:.2f} [{:.1f}]".format(*self)
