"""Wild cells: the few values that lie far beyond all the others, as a stray 9999 does.

One of them would set its column's scale, and so hide what the other rows say. A long
tail is not wild, since each of its values lies near the one before.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxmargin.data.dataset import Rows, Schema, blocks, copy_rows, gather_rows

_MOST_WILD = 0.1  # The share of a column's values, at each end.
_GAP = 3  # Between a wild value and the tame ones, in units of their span.
_ROOM = 0.25  # What is left of that gap, so that the value still stands out.
_SAMPLE_CELLS = 2**18
_LEAST_ROWS = 12
_LEAST_SAMPLED = 200
_NAMED = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """Where each feature's tame values end, and a sentence that tells the user so.

    The ends of a feature that has no wild cell are infinite.
    """

    low: np.ndarray
    high: np.ndarray
    note: str


def limited(x: np.ndarray, limits: Limits | None) -> np.ndarray:
    """The rows, with any wild cells moved to just beyond the tame ones."""
    if limits is None:
        return x
    room = _ROOM * (limits.high - limits.low)
    return np.clip(x, limits.low - room, limits.high + room)


def find_limits(
    rows: Rows,
    used: np.ndarray,
    schema: Schema,
    earlier: tuple[np.ndarray, np.ndarray] | None = None,
) -> Limits | None:
    """Limits for the features that have wild cells in the `used` rows, if any do.

    The pixels of images are judged together, and so are the steps of a channel.

    Args:
      rows: With class numbers. Values that mark most rows of a class are not wild.
      used: A mask of the training rows.
      schema: What the features are.
      earlier: Of rows that are gone: a range that is tame for each feature, as (2,
        features), and how many rows each class had.
    """
    numbers, d = np.flatnonzero(used), schema.n_features
    pools = 1 if schema.image_shape else (schema.signal_shape or (d,))[0]
    y = np.zeros(len(used), int) if rows.y is None else rows.y
    if earlier is not None:
        ends = earlier[0].reshape(2, pools, -1)
        middle = np.array([ends[0].min(1), ends[1].max(1)])
        sizes = earlier[1] + np.bincount(y[used], minlength=len(earlier[1]))
    elif len(numbers) >= _LEAST_ROWS:
        every = -(-len(numbers) // max(_LEAST_SAMPLED, _SAMPLE_CELLS // d))
        sample = gather_rows(rows.x, numbers[::every]).reshape(-1, pools, d // pools)
        middle = _middle(sample.swapaxes(0, 1).reshape(pools, -1).astype(float))
        sizes = np.bincount(y[used])
    else:
        return None
    low, high, wild = _widened(rows.x, used, middle)
    if not wild.any():
        return None

    marked = np.zeros((len(sizes), wild.sum()))
    found: dict[int, str] = {}
    for block, x in _cells(rows.x, used, wild):
        far = (x < low[wild, None]) | (x > high[wild, None])
        np.add.at(marked, y[block][used[block]], far.any(2))
        for pool in np.flatnonzero(far.any((0, 2))).tolist():
            row, step = np.argwhere(far[:, pool])[0]
            feature = np.flatnonzero(wild)[pool] * (d // pools) + step
            place = rows.place(block.start + np.flatnonzero(used[block])[row])
            told = f"{place}, {schema.column(feature)} has {x[row, pool, step]:g}"
            found.setdefault(pool, told)
    slips = np.count_nonzero(2 * marked > sizes[:, None], axis=0) == 0
    if not slips.any():
        return None
    wild[wild] = slips
    named = [found[pool] for pool in sorted(found) if slips[pool]][:_NAMED]
    return Limits(
        low=np.where(wild, low, -np.inf).repeat(d // pools),
        high=np.where(wild, high, np.inf).repeat(d // pools),
        note=f"training limits {marked[:, slips].sum():.0f} wild value(s), which lie "
        f"far beyond the rest of their column: {'; '.join(named)}. New rows are taken "
        "as they are, so mend such values, or mark them as missing",
    )


def _cells(
    x: np.ndarray, used: np.ndarray, wanted: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of the used rows, as (rows, wanted pools, features of a pool)."""
    for block in blocks(x):
        if len(own := copy_rows(x, block)[used[block]]):
            own = own.reshape(len(own), len(wanted), -1)
            yield block, own if wanted.all() else own[:, wanted]


def _widened(
    x: np.ndarray, used: np.ndarray, tame: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Lets each pool's range take in the values near it, until no more are.

    Returns:
      The low ends, the high ends, and whether any values are left outside.
    """
    wild, growing = np.zeros(tame.shape[1], bool), tame[0] < tame[1]
    while growing.any():
        ends = tame[:, growing]
        with np.errstate(over="ignore"):
            reach = (ends + [[-_GAP], [_GAP]] * (ends[1] - ends[0]))[..., None]
        wider, beyond = ends.copy(), np.zeros(ends.shape[1], bool)
        for _, values in _cells(x, used, growing):
            far = (values < reach[0]) | (values > reach[1])
            beyond |= far.any((0, 2))
            near = np.where(far, np.nan, values) if far.any() else values
            wider[0] = np.fmin(wider[0], np.fmin.reduce(near, (0, 2)))
            wider[1] = np.fmax(wider[1], np.fmax.reduce(near, (0, 2)))
        tame[:, growing], wild[growing] = wider, beyond
        growing[growing] = beyond & (wider != ends).any(0)
    return tame[0], tame[1], wild


def _middle(values: np.ndarray) -> np.ndarray:
    """The range of all but the ends of each row of `values`, as (2, rows).

    Where that is one value, as in a column of mostly 0, it takes in half the others.
    """
    ordered, rows = np.sort(values, axis=1), np.arange(len(values))  # NaN goes last.
    present = np.count_nonzero(~np.isnan(ordered), axis=1)
    cut = (_MOST_WILD * present).astype(int)
    ends = ordered[rows, np.array([cut, present - 1 - cut])]
    for j in np.flatnonzero(ends[0] == ends[1]):
        others = np.abs(ordered[j, : present[j]] - ends[0, j])
        if len(others := np.sort(others[others > 0])):
            ends[:, j] += others[(len(others) - 1) // 2] * np.array([-1, 1])
    return ends
