"""Exact splits: along every axis, along a given normal, or by a given plane."""

from typing import NamedTuple

import numpy as np

from jaxmargin.trees.impurities import Impurity
from jaxmargin.trees.structure import Rows, Sample, Sparse

_BLOCK_CELLS = 2**20

Cut = tuple[float, float, int, float]


class Split(NamedTuple):
    """A plane with a unit normal that divides a node's rows, and its impurity."""

    w: np.ndarray
    b: float
    impurity: float


def _best_cut(
    values: np.ndarray,
    sample: Sample,
    impurity: Impurity,
    least_gap: float,
    widest: bool = True,
) -> Cut | None:
    """The best threshold on any row of `values`, halfway between two neighbours.

    Returns its impurity, its gap over the row's range negated, the row and the
    threshold. Of equal impurities the widest gap wins if `widest`, then the first.
    """
    order, ranked = values.argsort(1), np.sort(values, 1)
    last = np.ones(values.shape, bool)
    last[:, :-1] = ranked[:, 1:] > ranked[:, :-1] + least_gap
    # Equal values share a cell, which saves most of the work on whole numbers.
    cell = np.cumsum(last, axis=1) - last
    k, width, c = len(values), int(cell[:, -1].max()) + 1, sample.n_classes
    if width == 1:
        return None
    place = (sample.y[order] * k + np.arange(k)[:, None]) * width + cell
    table = np.bincount(place.ravel(), sample.weight[order].ravel(), c * k * width)
    left = table.reshape(c, k, width).cumsum(2)
    scores = impurity(left, left[..., -1:] - left)
    scores[np.arange(width) >= cell[:, -1:]] = np.inf

    lowest = scores.min()
    tied = scores <= lowest + 1e-12 * abs(lowest)
    # Numbered on from row to row, the cells are sorted, so a search finds their ends.
    through = (cell + width * np.arange(k)[:, None]).ravel()
    row, at = np.divmod(
        through.searchsorted(tied.ravel().nonzero()[0], "right") - 1, len(sample)
    )
    below, above = ranked[row, at], ranked[row, at + 1]
    gaps = (above / 2 - below / 2) / (ranked[row, -1] / 2 - ranked[row, 0] / 2)
    gaps = gaps if widest else np.zeros_like(gaps)
    i = gaps.argmax()
    middle = below[i] / 2 + above[i] / 2
    return lowest, -gaps[i], row[i], middle if middle > below[i] else above[i]


def _best_rare_cut(sample: Sample, impurity: Impurity) -> Cut | None:
    """`_best_cut` for the rare features of sparse rows. Each has one threshold."""
    x, c = sample.x, sample.n_classes
    row, slot = np.nonzero(x.values[:, x.n_dense :])
    entries = row, x.n_dense + slot
    features, first, cell, counts = np.unique_all(x.columns[entries])
    k = len(features)
    if not (counts < len(x)).any():
        return None
    right = np.bincount(sample.y[row] * k + cell, sample.weight[row], c * k).reshape(
        c, k
    )
    left = np.bincount(sample.y, sample.weight, c)[:, None] - right
    scores = np.where(counts < len(x), impurity(np.maximum(left, 0), right), np.inf)
    i = scores.argmin()
    return scores[i], -1.0, features[i], x.values[entries][first[i]] / 2


def axis_split(sample: Sample, impurity: Impurity, widest: bool = True) -> Split | None:
    """The best split on one feature; None if all rows are the same.

    Of equal impurities the widest gap wins if `widest`, and otherwise the first.
    """
    x, d = sample.x, sample.x.shape[1]
    cuts, features = [], np.arange(d)
    if isinstance(x, Sparse):
        features, x = x.columns[0, : x.n_dense], x.dense
        if cut := _best_rare_cut(sample, impurity):
            cuts.append(cut)
    size = max(1, _BLOCK_CELLS // (len(sample) * sample.n_classes))
    for first in range(0, len(features), size):
        values = np.ascontiguousarray(x[:, first : first + size].T)
        if cut := _best_cut(values, sample, impurity, 0.0, widest):
            cuts.append((*cut[:2], features[first + cut[2]], cut[3]))
    if not cuts:
        return None
    score, _, feature, threshold = min(cuts)
    return Split(np.eye(1, d, feature)[0], -threshold, score)


def rounding_band(x: Rows, w: np.ndarray) -> float:
    """A bound, with room to spare, on how far w·x depends on the order of its sum."""
    if isinstance(x, Sparse):
        reach = np.abs(x.values * w[x.columns]).max(0).sum()
    else:
        reach = np.abs(x).max(0) @ np.abs(w)
    return 8 * len(w) * float(np.finfo(float).eps * reach)


def split_along(sample: Sample, w: np.ndarray, impurity: Impurity) -> Split | None:
    """The best split with this normal that leaves no row within rounding of it."""
    if not 0 < (length := abs(np.hypot.reduce(w))) < np.inf:
        return None
    w = w / length
    cut = _best_cut((sample.x @ w)[None], sample, impurity, rounding_band(sample.x, w))
    return cut and Split(w, -cut[3], cut[0])


def split_at(
    sample: Sample, w: np.ndarray, b: float, impurity: Impurity
) -> Split | None:
    """The split by this very plane, unless a row lies within rounding of it."""
    if not 0 < (length := abs(np.hypot.reduce(w))) < np.inf:
        return None
    w, b = w / length, b / length
    value, c = sample.x @ w + b, sample.n_classes
    sides = np.bincount(c * (value >= 0) + sample.y, sample.weight, 2 * c).reshape(2, c)
    if np.abs(value).min() <= rounding_band(sample.x, w) or not sides.any(1).all():
        return None
    return Split(w, b, float(impurity(*sides)))
