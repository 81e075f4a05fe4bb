"""Wild cells: the few values that lie far beyond all the others, as a stray 9999 does.

One of them would set its column's scale, and so hide what the other rows say. A long
tail is not wild, since each of its values lies near the one before.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jaxmargin.data.dataset import Rows, Schema, blocks, copy_rows, gather_rows

_MOST_WILD = 0.05  # The share of a column's values, at each end.
_GAP = 3  # Between a wild value and the tame ones, in units of their span.
_ROOM = 0.25  # What is left of that gap, so that the value still stands out.
_SAMPLE_CELLS = 2**18
_LEAST_ROWS = 20
_LEAST_OF_A_CLASS = 3
_NAMED = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    """What training clips each feature to, and a sentence that tells the user so."""

    low: np.ndarray
    high: np.ndarray
    note: str


def limited(x: np.ndarray, limits: Limits | None) -> np.ndarray:
    """The rows within the limits, if there are any."""
    return x if limits is None else np.clip(x, limits.low, limits.high)


def find_limits(rows: Rows, used: np.ndarray, schema: Schema) -> Limits | None:
    """Limits for the features that have wild cells in the `used` rows, if any do.

    The pixels of images are judged together, and so are the steps of a channel.

    Args:
      rows: With class numbers. Values that mark most rows of a class are not wild.
      used: A mask of the training rows.
      schema: What the features are.
    """
    numbers, d = np.flatnonzero(used), schema.n_features
    if len(numbers) < _LEAST_ROWS:
        return None
    pools = 1 if schema.image_shape else (schema.signal_shape or (d,))[0]
    every = -(-len(numbers) // max(10 * _LEAST_ROWS, _SAMPLE_CELLS // d))
    sample = gather_rows(rows.x, numbers[::every]).reshape(-1, pools, d // pools)
    low, high = _middle(sample.swapaxes(0, 1).reshape(pools, -1).astype(float))

    def cells(wanted: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        for block in blocks(rows.x):
            own = copy_rows(rows.x, block)[used[block]].reshape(-1, pools, d // pools)
            yield block, own if wanted.all() else own[:, wanted]

    wild = np.zeros(pools, bool)
    growing = low < high
    while growing.any():
        ends = np.array([low, high])[:, growing]
        with np.errstate(over="ignore"):
            reach = (ends + [[-_GAP], [_GAP]] * (ends[1] - ends[0]))[..., None]
        wider, beyond = ends.copy(), np.zeros(ends.shape[1], bool)
        for _, x in cells(growing):
            far = (x < reach[0]) | (x > reach[1])
            beyond |= far.any((0, 2))
            if x.size:
                tame = np.where(far, ends[0, :, None], x) if far.any() else x
                wider[0] = np.fmin(wider[0], np.fmin.reduce(tame, (0, 2)))
                wider[1] = np.fmax(wider[1], np.fmax.reduce(tame, (0, 2)))
        (low[growing], high[growing]), wild[growing] = wider, beyond
        growing[growing] = beyond & (wider != ends).any(0)
    if not wild.any():
        return None

    y = np.zeros(len(used), int) if rows.y is None else rows.y
    sizes, room = np.bincount(y[used]), _ROOM * (high - low)
    marked = np.zeros((len(sizes), wild.sum()))
    found: dict[int, str] = {}
    for block, x in cells(wild):
        far = (x < low[wild, None]) | (x > high[wild, None])
        np.add.at(marked, y[block][used[block]], far.any(2))
        for pool in np.flatnonzero(far.any((0, 2))).tolist():
            row, step = np.argwhere(far[:, pool])[0]
            feature = np.flatnonzero(wild)[pool] * (d // pools) + step
            place = rows.place(block.start + np.flatnonzero(used[block])[row])
            told = f"{place}, {schema.column(feature)} has {x[row, pool, step]:g}"
            found.setdefault(pool, told)
    usual = (2 * marked > sizes[:, None]) & (marked >= _LEAST_OF_A_CLASS)
    slips = np.count_nonzero(usual, axis=0) == 0
    if not slips.any():
        return None
    wild[wild] = slips
    examples = "; ".join(
        [found[pool] for pool in sorted(found) if slips[pool]][:_NAMED]
    )
    return Limits(
        low=np.where(wild, low - room, -np.inf).repeat(d // pools),
        high=np.where(wild, high + room, np.inf).repeat(d // pools),
        note=f"training limits {marked[:, slips].sum():.0f} wild value(s), which lie "
        f"far beyond the rest of their column: {examples}. New rows are taken as they "
        "are, so mend such values, or mark them as missing",
    )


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
