"""Bounds on a classifier's true error, each true with probability 1 - δ.

docs/bounds.md derives them. Logarithms in the paper's bounds are base 2.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.trees.widening import FatResult


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bound:
    """An upper bound on the error rate, or the reason why there is none.

    Attributes:
      value: The bound; None if it does not apply.
      reason: Why it does not apply.
    """

    value: float | None = None
    reason: str = ""

    @property
    def status(self) -> str:
        """One of "holds", "vacuous" (1 or more) and "does not apply"."""
        if self.value is None:
            return "does not apply"
        return "holds" if self.value < 1 else "vacuous"

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.status}: {self.reason}"
        return f"{self.value:.2%}" if self.value < 1 else f"{self.value:.3g} (vacuous)"


def fat_shattering(margin: float, radius: float, n_features: int) -> int:
    """Bounds the fat-shattering dimension of planes, on rows that lie in a ball.

    That dimension is the most rows that planes can label in every way while keeping a
    margin of γ. It is at most min(⌊9R²/γ²⌋, n + 1) + 1.

    Args:
      margin: γ, in the units of the rows.
      radius: R, the radius of a ball around the origin that holds every row.
      n_features: n.

    Returns:
      The bound on the dimension.

    >>> fat_shattering(1.0, 1.0, 100), fat_shattering(0.1, 1.0, 100)
    (10, 102)
    """
    if 3 * radius >= margin * math.sqrt(n_features + 1):
        return n_features + 2
    return math.floor(9 * (radius / margin) ** 2) + 1


def plane_bound(
    margin: float, n_rows: int, n_features: int, radius: float, delta: float = 0.05
) -> Bound:
    """Bounds the true error of one plane that makes no training error on two classes.

    This is Theorem 3.3 of Shawe-Taylor and Cristianini (NIPS 1997), where k is the
    fat-shattering dimension at γ/8:

        (2/m)(k log(8em/k) log(32m) + log(8m/δ))

    The factor 2/m is our reading of the paper, and is unverified.

    Args:
      margin: γ, the distance from the plane to the nearest training row.
      n_rows: m, the number of training rows.
      n_features: The length of a row.
      radius: The radius of a ball around the origin that holds every row, in the units
        of `margin`.
      delta: δ, the chance that the bound fails.

    Returns:
      The bound. It does not apply if the margin is not positive, or if k exceeds m.

    Raises:
      InputError: A count or the radius is out of range, or δ is not between 0 and 1.
    """
    m, dimensions = _dimensions([margin], n_rows, n_features, radius, delta)
    if isinstance(dimensions, Bound):
        return dimensions
    (k,) = dimensions
    cover = k * math.log2(8 * math.e * m / k) * math.log2(32 * m)
    return Bound(value=2 / m * (cover + math.log2(8 * m / delta)))


def tree_bound(
    margins: Sequence[float],
    n_rows: int,
    n_features: int,
    radius: float,
    delta: float = 0.05,
) -> Bound:
    """Bounds the true error of a tree that makes no training error on two classes.

    This is Theorem 4.5 of Shawe-Taylor and Cristianini (NIPS 1997). For K planes, with
    kᵢ the fat-shattering dimension at γᵢ/8 and D = Σ kᵢ log(4em/kᵢ), it is

        (1/m)(D log(4m) + log((8m)ᴷ C(2K, K) / ((K + 1) δ)))

    That is the theorem as stated; the counting in its proof has 8m in place of 4m.

    Args:
      margins: γᵢ, the distance from each plane to the nearest training row that reaches
        it.
      n_rows: m, the number of training rows.
      n_features: The length of a row.
      radius: The radius of a ball around the origin that holds every row, in the units
        of `margins`.
      delta: δ, the chance that the bound fails.

    Returns:
      The bound. It does not apply if a margin is not positive, or if a kᵢ exceeds m.

    Raises:
      InputError: A count or the radius is out of range, or δ is not between 0 and 1.

    >>> print(tree_bound([0.5, 0.25], n_rows=100_000, n_features=4, radius=1))
    3.95%
    """
    m, dimensions = _dimensions(margins, n_rows, n_features, radius, delta)
    if isinstance(dimensions, Bound):
        return dimensions
    cover = sum(k * math.log2(4 * math.e * m / k) for k in dimensions) * math.log2(
        4 * m
    )
    shapes = len(margins) * math.log2(8 * m) + _log_catalan(len(margins)) / math.log(2)
    return Bound(value=(cover + shapes - math.log2(delta)) / m)


def _dimensions(
    margins: Sequence[float], n_rows: int, n_features: int, radius: float, delta: float
) -> tuple[int, list[int] | Bound]:
    m, n = check_count("n_rows", n_rows), check_count("n_features", n_features)
    _check_delta(delta)
    check_number("radius", radius)
    if not all(margin > 0 for margin in margins):
        return m, Bound(reason="a margin is not positive")
    dimensions = [fat_shattering(margin / 8, radius, n) for margin in margins]
    if max(dimensions, default=0) > m:
        return m, Bound(reason="the fat-shattering dimension exceeds the rows")
    return m, dimensions


def holdout_bound(errors: int, n_rows: int, delta: float = 0.05) -> Bound:
    """Bounds any classifier's true error, from rows that had no part in making it.

    This is Clopper and Pearson's one-sided bound.

    Args:
      errors: How many of those rows it misclassifies.
      n_rows: How many there are. They must have been drawn independently.
      delta: The chance that the bound fails.

    Returns:
      The bound, which always applies.

    Raises:
      InputError: A count is negative, there are more errors than rows, or `delta` is
        not between 0 and 1.

    >>> print(holdout_bound(0, 100))
    2.95%
    """
    return Bound(value=_highest_rate(errors, n_rows, math.log(_check_delta(delta))))


def compression_bound(
    result: FatResult, wrong: np.ndarray, delta: float = 0.05
) -> Bound:
    """Bounds a FAT tree's true error, from how few rows are needed to rebuild it.

    It allows training errors and any number of classes. It holds only if the rows that
    FAT saw were drawn independently, and were scaled and imputed by a rule that did not
    depend on them. A shift and one shared factor are harmless, since the widest plane
    moves with them.

    Args:
      result: From `fat`.
      wrong: For each row that FAT saw, whether the tree misclassifies it: (rows,).
      delta: The chance that the bound fails.

    Returns:
      The bound. It does not apply unless every plane is the max-margin plane of its
      rows.

    Raises:
      InputError: `delta` is not between 0 and 1.
    """
    tree, wrong = result.tree, np.asarray(wrong, bool)
    inner = ~np.isnan(result.gap)
    if not (result.gap[inner] <= 1e-6).all():
        return Bound(reason="not every plane is the max-margin plane of its rows")
    sizes = (result.support[inner] >= 0).sum(1).tolist()
    kept = np.unique(result.support[result.support >= 0])
    m, k, n_planes = len(wrong), len(kept), len(sizes)
    length = (  # Of the message that rebuilds the tree, in nats.
        math.log((n_planes + 1) * (n_planes + 2))
        + _log_catalan(n_planes)
        + (n_planes + 1) * math.log(tree.n_classes)
        + math.log((k + 1) * (k + 2))
        + _log_choose(m, k)
        + sum(math.log(k) + _log_choose(k, s) + s * math.log(2) for s in sizes)
    )
    errors = int(wrong.sum() - wrong[kept].sum())
    return Bound(
        value=_highest_rate(errors, m - k, math.log(_check_delta(delta)) - length)
    )


def _highest_rate(errors: int, n: int, log_chance: float) -> float:
    """The error rate at which so few errors in n trials have the given chance."""
    if check_count("errors", errors, 0) > check_count("n_rows", n, 0):
        raise InputError(f"there cannot be {errors} errors in {n} rows")
    if errors == n:
        return 1.0
    j = np.arange(errors + 1)
    ways = np.cumulative_sum(np.log((n - j[:-1]) / j[1:]), include_initial=True)
    low, high = 0.0, 1.0
    for _ in range(50):
        p = (low + high) / 2
        tail = np.logaddexp.reduce(ways + j * math.log(p) + (n - j) * math.log1p(-p))
        low, high = (p, high) if tail > log_chance else (low, p)
    return high


def _check_delta(delta: float) -> float:
    if not 0 < delta < 1:
        raise InputError(f"delta must be between 0 and 1; got {delta!r}")
    return delta


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _log_catalan(n: int) -> float:
    """The number of shapes that a tree of n planes can have."""
    return _log_choose(2 * n, n) - math.log(n + 1)
