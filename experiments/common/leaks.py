"""Signs that a run's scores will flatter its model, which no split can remove."""

from collections.abc import Iterator

import numpy as np

from jaxmargin.data.copies import row_keys
from jaxmargin.data.dataset import gather_rows
from jaxmargin.fitting import Split

_SAMPLE_CELLS = 2**20
_LEAST_ROWS, _MOST_ROWS = 500, 5000
_LEAST_CHANGES = 15
_GIVEAWAY = 0.06  # A column's errors, as a share of a blind guess's.
_NAMED = 5


def find_leaks(data: Split) -> Iterator[str]:
    """What to warn of, for rows that have labels."""
    train, test = data.dataset.train, data.dataset.test
    if test is not None:
        kind = np.result_type(train.x.dtype, test.x.dtype)
        seen = np.isin(row_keys(test.x, dtype=kind), row_keys(train.x, dtype=kind))
        if seen.any():
            yield (
                f"{seen.sum()} of the {len(seen)} test rows are also training rows; if "
                "they are copies, the test scores are too good"
            )
    if test is not None and test.groups is not None and train.groups is not None:
        theirs = test.groups.astype(str)
        known = np.isin(theirs, train.groups.astype(str)) & (theirs != "")
        if known.any():
            yield (
                f"{known.sum()} of the {len(known)} test rows share their "
                f"'{data.dataset.grouped_by}' with a training row, so the test scores "
                "are not those of new groups"
            )
    if not (data.schema.image_shape or data.schema.signal_shape):
        columns = data.schema.columns()
        for j in _giveaways(data)[:_NAMED]:
            yield (
                f"{columns.column(j)} predicts the label by itself; if it is not known "
                "before the label is, leave it out with `ignore`"
            )


def _giveaways(data: Split) -> list[int]:
    """The columns in whose order a row's neighbour nearly always has its class."""
    (rows, used), rng = data.parts["train"], np.random.default_rng(0)
    assert data.holdout is not None
    numbers = np.flatnonzero(used)
    size = np.clip(_SAMPLE_CELLS // rows.x.shape[1], _LEAST_ROWS, _MOST_ROWS)
    numbers = numbers[:: -(-len(numbers) // size)]
    numbers = numbers[data.holdout.one_of_each(numbers, rng)]
    order = rng.permutation(len(numbers))  # The file may be sorted by its labels.
    x, y = gather_rows(rows.x, numbers)[order], data.holdout.y[numbers][order]
    shares = np.bincount(y) / len(y)
    firsts = np.flatnonzero(np.diff(data.schema.groups, prepend=-1))
    found, words = [], data.schema.categories()
    for j, own in enumerate(np.split(x, firsts[1:], axis=1)):
        values = np.nan_to_num(own, nan=-1) @ np.arange(1, 1 + own.shape[1])
        values = values if j in words else own[:, 0]
        order = np.argsort(values, kind="stable")
        changes = np.diff(y[order]) != 0
        if j in words:  # Their order means nothing.
            changes = changes[np.diff(values[order]) == 0]
        blind = len(changes) * (1 - shares @ shares)
        borders = 0 if j in words else np.count_nonzero(shares) - 1
        if blind >= _LEAST_CHANGES and changes.sum() <= borders + _GIVEAWAY * blind:
            found.append(j)
    return found
