"""The forms in which `fit` takes rows that are already in memory."""

import dataclasses
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.data.dataset import Dataset, array_schema, make_rows
from jaxmargin.data.frames import has_words, is_frame, read_frame
from jaxmargin.data.series import is_ragged, read_series
from jaxmargin.errors import InputError
from jaxmargin.training import Batch

Data = Dataset | Batch | tuple[Any, ...] | ArrayLike


def as_dataset(data: Data, labelled: bool) -> Dataset:
    """Wraps `x`, `(x, y)`, `(x, y, weight)` or a `Batch`. `x` may be a data frame."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, Batch):
        real = np.asarray(data.weight) != 0  # Padding may have any label.
        data = data if real.all() else jax.tree.map(lambda a: np.asarray(a)[real], data)
        found = as_dataset((data.x, data.y, data.weight), labelled)
        lots = None if data.lot is None else np.asarray(data.lot)
        rows = dataclasses.replace(found.train, groups=lots)
        return dataclasses.replace(found, train=rows)
    x, *rest = data if isinstance(data, tuple) and data else (data,)
    if rest and isinstance(x, Batch | Dataset | tuple):
        raise InputError(f"a {type(x).__name__} holds its own labels, so give no y")
    if x is None or len(rest) > 2 or not (hasattr(x, "shape") or isinstance(x, list)):
        raise InputError(
            "the data must be (x, y), a Batch, or a Dataset as from io.load_data; "
            f"got a {type(x).__name__}"
        )
    if labelled and (not rest or rest[0] is None):
        raise InputError("this learner needs labels, so give the data as (x, y)")
    if rest and isinstance(rest[0], str):
        raise InputError(f"y must hold the labels, as frame[{rest[0]!r}] does")
    if is_frame(x) or has_words(x):
        found = read_frame(x, "x")
    elif is_ragged(x):
        found = read_series(x, "x")
    else:
        rows = make_rows(x, *rest, source="x")
        return Dataset(train=rows, schema=array_schema(np.shape(x)))
    given = make_rows(found.train.x, *rest, source="x")
    rows = dataclasses.replace(found.train, y=given.y, weight=given.weight)
    return dataclasses.replace(found, train=rows)
