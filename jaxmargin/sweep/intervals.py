"""95% intervals for means over folds, which share their training rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike


def _quantile(freedom: float, comparisons: float = 1) -> float:
    """Student's, for so many two-sided intervals that all hold with 95%."""
    from scipy.special import stdtrit

    return float(-stdtrit(freedom, 0.025 / comparisons))


def half_width(values: ArrayLike, overlap: float = 0.0) -> float:
    """Half the width of Student's interval for the mean; NaN for one value.

    `overlap` is held-out rows / training rows, if the values are from splits of one
    set. The variance then gets the correction of Nadeau and Bengio (2003).
    """
    if (n := np.size(values)) < 2:
        return math.nan
    variance = np.asarray(values, float).var(ddof=1) * (1 / n + overlap)
    return _quantile(n - 1) * math.sqrt(variance)


def joint_half_width(*samples: np.ndarray) -> float:
    """For a mean that varies in several ways, with a sample of each. It is Welch's."""
    parts = [(s.var(ddof=1) / len(s), len(s) - 1) for s in samples if len(s) > 1]
    if not (variance := sum(own for own, _ in parts)):
        return 0.0
    freedom = variance**2 / sum(own**2 / n for own, n in parts)
    return _quantile(freedom) * math.sqrt(variance)


def wilson_interval(share: float, n_rows: float) -> tuple[float, float]:
    """The interval of a share of so many independent rows."""
    room = _quantile(math.inf) ** 2 / n_rows
    half = math.sqrt(room * share * (1 - share) + room**2 / 4)
    low, high = ((share + room / 2 + side) / (1 + room) for side in (-half, half))
    return max(low, 0.0), min(high, 1.0)


def half_widths_from_best(
    scores: np.ndarray, best: int, overlap: float, n_tried: int, n_rows: float
) -> np.ndarray:
    """Half the width of the interval for each setting's difference from the best.

    The best was picked by these same scores, so it may be any setting. The intervals
    are therefore made to hold for all pairs of settings at once, by Bonferroni's rule.

    A few folds say little about the variance of one difference, and it may well come
    out as 0. So none is taken to vary less than the differences do on average.

    Args:
      scores: (settings, folds).
      best: The place of the setting that was picked.
      overlap: As for `half_width`.
      n_tried: How many settings it was picked from, with any that were stopped early.
      n_rows: If the scores are shares of rows, how many were held out in all; or else
        infinity. A difference that a few rows make is then never clear.

    Returns:
      (settings,). They are NaN if there is only one fold.
    """
    n_folds, distinct = scores.shape[1], np.unique(scores, axis=0)
    if n_folds < 2:
        return np.full(len(scores), np.nan)
    if len(distinct) < 2:
        return np.zeros(len(scores))
    differences, pairs = scores - scores[best], n_tried * (n_tried - 1) / 2
    own = differences.var(1, ddof=1)
    residuals = (distinct - distinct.mean(0)).var(1, ddof=1)
    usual, factor = 2 * residuals.sum() / (len(distinct) - 1), 1 / n_folds + overlap
    freedom = (len(distinct) - 1) * (n_folds - 1)
    halves = (
        _quantile(freedom, pairs) * np.sqrt(np.maximum(own, usual) * factor),
        _quantile(n_folds - 1) * np.sqrt(own * factor),
        _quantile(math.inf, pairs) * np.sqrt(np.abs(differences.mean(1)) / n_rows),
    )
    return np.where(np.arange(len(scores)) == best, 0, np.max(halves, 0))


class Estimate(NamedTuple):
    """A mean over splits, and half the width of two intervals for it.

    Attributes:
      mean: Over the splits.
      half_width: For the mean over all splits of these same rows.
      corrected_half_width: For new rows from the same source. More splits hardly
        narrow it.
    """

    mean: float
    half_width: float
    corrected_half_width: float

    @classmethod
    def of(cls, values: ArrayLike, overlap: float) -> Self:
        """Estimates from each split's value. `overlap` is as for `half_width`."""
        mean = float(np.asarray(values, float).mean())
        return cls(mean, half_width(values), half_width(values, overlap))

    @classmethod
    def average(cls, estimates: Sequence["Estimate"]) -> Self:
        """The mean over several sets, which share no rows."""
        means, plain, corrected = np.array(estimates).T / len(estimates)
        return cls(float(means.sum()), math.hypot(*plain), math.hypot(*corrected))

    def __str__(self) -> str:
        return "{:+z.2f} ± {:.2f} [{:.1f}]".format(*self)
