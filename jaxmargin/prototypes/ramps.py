"""Placing an encoding's ramps on the training rows. This is host code."""

import itertools
from typing import Any

import numpy as np

from jaxmargin._base.buckets import close_bucket
from jaxmargin.prototypes.encoding import _TINY, Encoding

_MOST_CUTS = 4
_CUT_CANDIDATES = 512


def fit_encoding(
    x: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    n_ramps: int,
    *,
    whole: np.ndarray | None = None,
) -> Encoding:
    """Places each feature's ramps between its quantiles, and where the classes change.

    Args:
      x: Scaled training rows, (rows, features). NaN is a missing value.
      y: Their class numbers, (rows,).
      groups: The number of each feature's column, (features,).
      n_ramps: The most ramps between the quantiles of a number.
      whole: All the training rows, if `x` is a sample. They give each feature's range
        and gaps, so that a rare category is not lost.

    Returns:
      The encoding, in NumPy arrays.
    """
    whole = x if whole is None else whole
    ends = np.stack([np.fmin.reduce(whole), np.fmax.reduce(whole)], axis=1)
    has_gaps = np.isnan(whole.min(0)) & (np.diff(groups, prepend=-1) != 0)
    units: list[tuple[Any, ...]] = []
    for j, values in enumerate(np.ascontiguousarray(x.T)):
        missing = np.isnan(values)
        if has_gaps[j]:
            units.append((j, 0, 0, True, missing.mean(), 0))
        if ends[j, 1] - ends[j, 0] > _TINY and not missing.all():
            found = _ramps(values[~missing], y[~missing], ends[j], n_ramps)
            units += [(j, a, b, False, mean, rank) for a, b, mean, rank in found]
    units += [(0, 0, 0, False, 0, 0)] * (close_bucket(len(units) or 1) - len(units))
    names = "feature", "low", "high", "marks_gap", "mean", "rank"
    kinds: Any = np.int32, x.dtype, x.dtype, bool, x.dtype, x.dtype
    arrays = map(np.array, zip(*units, strict=True), kinds)
    fields: dict[str, Any] = dict(zip(names, arrays, strict=True))
    return Encoding(**fields, column=groups[fields["feature"]].astype(np.int32))


def _ramps(
    values: np.ndarray, y: np.ndarray, ends: np.ndarray, n_ramps: int
) -> np.ndarray:
    """One feature's ramps: a row of low, high, mean and rank for each."""
    if ((values == ends[0]) | (values == ends[1])).all():
        return np.array([[*ends, np.mean(values == ends[1]), 1]])
    order = np.argsort(values, kind="stable")
    values, y = values[order].astype(float), y[order]
    places = np.linspace(0, len(values) - 1, n_ramps + 1).round().astype(int)
    knots = np.unique(values[places])
    if len(knots) < 2:  # Only rows outside the sample differ.
        knots = ends.astype(float)
    ranks = sum(np.searchsorted(values, knots, side) for side in ("left", "right"))
    slopes = np.diff(ranks) / (np.interp(values, knots, ranks).std() or len(values))
    cuts = _entropy_cuts(values, y)
    low = np.concatenate([knots[:-1], values[cuts - 1]])
    high = np.concatenate([knots[1:], values[cuts]])
    rise = np.clip(values, low[:, None], high[:, None]) - low[:, None]
    mean = rise.mean(1) / np.maximum(high - low, _TINY)
    return np.stack([low, high, mean, np.pad(slopes, (0, len(cuts)))], axis=1)


def _entropy_cuts(values: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Places in sorted `values` where a split of the classes pays its BIC price."""
    n, n_classes = len(y), int(y.max()) + 1
    places = np.flatnonzero(np.diff(values)) + 1
    # The best cut lies beside a change of class, or beside a run of equal values.
    tied = np.diff(places, prepend=0, append=n) > 1
    places = places[(y[places] != y[places - 1]) | tied[:-1] | tied[1:]]
    places = np.r_[0, places[:: 1 + len(places) // _CUT_CANDIDATES], n]
    stretch = np.repeat(np.arange(len(places) - 1), np.diff(places))
    counts = np.bincount(
        (1 + stretch) * n_classes + y, minlength=len(places) * n_classes
    )
    below = counts.reshape(-1, n_classes).cumsum(0)
    price, chosen = (n_classes + 1) * np.log(n) / 2, [0, len(places) - 1]
    for _ in range(_MOST_CUTS):
        gain = np.zeros(len(places))
        for first, last in itertools.pairwise(sorted(chosen)):
            left, both = below[first:last] - below[first], below[last] - below[first]
            gain[first:last] = _nats(both) - _nats(left) - _nats(both - left)
        if gain.max() <= price:
            break
        chosen.append(int(gain.argmax()))
    return places[sorted(chosen[2:])]


def _nats(counts: np.ndarray) -> np.ndarray:
    """The entropy of class counts, times their total."""
    total = counts.sum(-1)
    own = counts * np.log(np.maximum(counts, 1))
    return total * np.log(np.maximum(total, 1)) - own.sum(-1)
