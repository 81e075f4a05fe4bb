"""Telling copies of a row from rows that are equal by chance.

A copy in the test rows flatters any model that can learn rows by heart. But in a table
of categories or small numbers, different cases often have equal rows, and new cases
will too.
"""

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._holdout import stratified_order
from jaxmargin.data.dataset import blocks, copy_rows, gather_rows

_LEAST_REPEATS = 10
_LEAST_ORIGINALS = 5
_LEAST_SHARE = 0.01  # Of some class's rows.
_OVER_CHANCE = 3
_LEAST_AGREEING = 0.85  # Copies have one label; rows that are equal by chance may not.
_LARGEST_SET = 0.2  # More equal rows than this share are a usual case, such as all 0.
_PROBES = 2048
_FINE = 10  # Measured values lie at gaps of very different sizes; counts do not.


def row_keys(
    x: np.ndarray, columns: slice = slice(None), dtype: DTypeLike | None = None
) -> np.ndarray:
    """An integer for each row that is equal for equal rows, within this process."""
    keys = np.empty(len(x), np.int64)
    for block in blocks(x):
        values = np.asarray(copy_rows(x, block)[:, columns], dtype)
        if values.dtype.kind == "f":  # Gives 0 and NaN one spelling each.
            values = np.where(np.isnan(values), np.nan, values + 0)
        cells = np.ascontiguousarray(values).view(f"V{values[0].nbytes}")
        keys[block] = [*map(hash, cells.ravel().tolist())]
    return keys


def find_copies(
    x: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray | None:
    """For each row, the number of the first that it is a copy of, or else its own.

    Args:
      x: (rows, features).
      y: Class numbers. Equal rows of different classes are no sign of copying.
      groups: Numbers from 0. Nor are equal rows within one of these.

    Returns:
      (rows,); or None if the repeats are few, or are what chance would give.
    """
    keys, rows = row_keys(x), np.arange(len(x))
    if _repeats(keys) < _LEAST_REPEATS:
        return None
    _, first, kind, sizes = np.unique(keys, True, True, True)
    if groups is not None:
        rows = np.unique(kind * len(x) + groups, return_index=True)[1]
    _, own, counts = np.unique(kind[rows] * len(x) + y[rows], True, False, True)
    repeats = np.bincount(y[rows[own]], counts - 1)
    if (
        repeats.sum() < _LEAST_REPEATS
        or np.count_nonzero(counts > 1) < _LEAST_ORIGINALS
        or (repeats < _LEAST_SHARE * np.bincount(y[rows]).clip(1)).all()
    ):
        return None
    distinct = np.sort(first)[:: -(-len(first) // _PROBES)]
    some = np.sort(gather_rows(x, distinct).astype(float), axis=0)
    chance = _repeats_by_chance(x, y, rows, _middle(some))
    agree = repeats.sum() >= _LEAST_AGREEING * _repeats(keys[rows])
    if not (
        (agree and repeats.sum() >= _OVER_CHANCE * chance) or _has_fine_column(some)
    ):
        return None
    return np.where(sizes[kind] > _LARGEST_SET * len(x), np.arange(len(x)), first[kind])


def _repeats(keys: np.ndarray) -> int:
    ordered = np.sort(keys)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _middle(ordered: np.ndarray) -> int:
    """How many of these sorted columns hold half of what tells their rows apart."""
    gaps = np.isnan(ordered)
    same = (ordered[1:] == ordered[:-1]) | gaps[:-1]
    sizes = (np.diff(np.flatnonzero(np.r_[True, ~own, True])) for own in same.T)
    told = np.cumsum([np.log(len(ordered) ** 2 / (n @ n)) for n in sizes])
    return 1 + int(np.abs(told - told[-1] / 2).argmin())


def _repeats_by_chance(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, middle: int
) -> int:
    """Those left once each row's left half is joined to a random row's right half.

    Shuffling each column by itself would also undo what relates the columns, and so
    would take the repeats of related columns for copies. The right half is taken from
    any row, or from one of the same class, whichever leaves fewer.
    """
    if middle >= x.shape[1]:
        return len(rows)
    rng, y = np.random.default_rng(0), y[rows]
    left, right = (row_keys(x, h)[rows] for h in (slice(middle), slice(middle, None)))
    one, other = (stratified_order(y, rng) for _ in range(2))
    return min(
        _repeats(3 * left + rng.permutation(right)),
        _repeats(3 * left[one] + right[other] + y[one]),
    )


def _has_fine_column(ordered: np.ndarray) -> bool:
    """Whether one sorted column tells distinct rows apart, with digits to spare."""
    for gaps in np.diff(ordered, axis=0).T:
        steps = gaps[gaps > 0]
        if len(steps) > 0.9 * len(gaps) and np.median(steps) > _FINE * steps.min():
            return True
    return False
