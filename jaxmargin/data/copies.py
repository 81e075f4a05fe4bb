"""Telling copies of a row from rows that are equal by chance.

A copy in the test rows flatters any model that can learn rows by heart. But in a table
of categories or small numbers, different cases often have equal rows, and new cases
will too.
"""

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._base.draws import stratified_order
from jaxmargin.data.dataset import blocks, copy_rows, gather_rows

_LEAST_REPEATS = 10
_LEAST_MEASURED_REPEATS = 2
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
    if _repeats(keys) < _LEAST_MEASURED_REPEATS:
        return None
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    original = first[kind]
    if groups is not None:
        rows = np.sort(np.unique(original * len(x) + groups, return_index=True)[1])
    again = np.ones(len(rows), bool)  # Whether an earlier row has its values and label.
    again[np.unique(original[rows] * len(x) + y[rows], return_index=True)[1]] = False

    def are_many(repeats: np.ndarray) -> bool:
        shares = np.bincount(y[repeats], minlength=y.max() + 1) / np.bincount(y).clip(1)
        return len(repeats) >= _LEAST_MEASURED_REPEATS and shares.max() >= _LEAST_SHARE

    repeats = rows[again]
    if not are_many(repeats):
        return None
    distinct = np.sort(first)[:: -(-len(first) // _PROBES)]
    ordered = np.sort(gather_rows(x, distinct).astype(float), axis=0)
    if (
        len(repeats) >= max(_LEAST_REPEATS, _LEAST_AGREEING * _repeats(keys[rows]))
        and len(np.unique(original[repeats])) >= _LEAST_ORIGINALS
        and len(repeats) >= _OVER_CHANCE * _repeats_by_chance(x, y, rows, ordered)
    ):
        copied = np.bincount(original)[original] <= _LARGEST_SET * len(x)
    else:
        copied = _are_measured(x, ordered)
        copied[np.isin(original, original[y != y[original]])] = False
    if not are_many(repeats[copied[repeats]]):
        return None
    return np.where(copied, original, np.arange(len(x)))


def _repeats(keys: np.ndarray) -> int:
    ordered = np.sort(keys)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _middle(ordered: np.ndarray) -> int:
    """Finds where to cut these sorted columns into two equally informative halves."""
    gaps = np.isnan(ordered)
    same = (ordered[1:] == ordered[:-1]) | gaps[:-1]
    sizes = (np.diff(np.flatnonzero(np.r_[True, ~own, True])) for own in same.T)
    told = np.cumsum([np.log(len(ordered) ** 2 / (n @ n)) for n in sizes])
    return 1 + int(np.abs(told - told[-1] / 2).argmin())


def _repeats_by_chance(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, ordered: np.ndarray
) -> int:
    """Estimates how many rows would repeat by chance alone.

    It joins each row's left half to a random row's right half, and counts the repeats.
    Shuffling each column by itself would also undo what relates the columns, and so
    would take the repeats of related columns for copies. The right half is taken from
    any row, or from one of the same class, whichever leaves fewer.
    """
    if (middle := _middle(ordered)) >= x.shape[1]:
        return len(rows)
    rng, y = np.random.default_rng(0), y[rows]
    left, right = (row_keys(x, h)[rows] for h in (slice(middle), slice(middle, None)))
    one, other = (stratified_order(y, rng) for _ in range(2))
    return min(
        _repeats(3 * left + rng.permutation(right)),
        _repeats(3 * left[one] + right[other] + y[one]),
    )


def _are_measured(x: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Marks the rows that have a value which could hardly come twice by chance.

    Its column tells nearly all the distinct rows apart, with digits to spare. The value
    is not 0 or missing, nor is it in two of those rows, whose columns are `ordered`.
    """
    for j, gaps in enumerate(np.diff(ordered, axis=0).T):
        steps = gaps[gaps > 0]
        if len(steps) > 0.9 * len(gaps) and np.median(steps) > _FINE * steps.min():
            values = np.concatenate([copy_rows(x[:, j], block) for block in blocks(x)])
            usual = np.r_[0, ordered[1:, j][gaps == 0]]
            return ~np.isin(values, usual) & ~np.isnan(values)
    return np.zeros(len(x), bool)
