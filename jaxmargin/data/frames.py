"""pandas data frames, whose columns may hold categories."""

import warnings
from typing import Any

import numpy as np

from jaxmargin.data.categories import as_categories, one_hot
from jaxmargin.data.dataset import Rows, Schema, make_rows
from jaxmargin.errors import InputError

_SOURCE = "the data"


def has_categories(x: Any) -> bool:
    """Whether `x` is a data frame with a column of text or of categories."""
    return hasattr(x, "iloc") and x.ndim == 2 and any(_kinds(x))


def read_frame(frame: Any, like: Schema | None = None) -> tuple[np.ndarray, Schema]:
    """A frame's features; with `like`, those that it has, found by name."""
    names = tuple(map(str, frame.columns))
    wanted = like and like.columns()
    if wanted and wanted.names and names != wanted.names:
        if absent := [name for name in wanted.names if name not in names]:
            raise InputError(f"{_SOURCE} lacks the columns {', '.join(absent)}")
        frame = frame.iloc[:, [names.index(name) for name in wanted.names]]
        names = wanted.names
    if wanted and len(names) != wanted.n_features:
        raise InputError(
            f"{_SOURCE} has {len(names)} features, but the model takes "
            f"{wanted.n_features}"
        )
    columns = Schema(
        n_features=len(names), names=names, positions=tuple(range(len(names)))
    )
    values, texts = np.zeros(frame.shape), {}
    categorical = like.categories() if like else np.flatnonzero(_kinds(frame))
    for j, (_, column) in enumerate(frame.items()):
        if j in categorical:
            texts[j] = as_categories(
                np.where(column.isna(), "", column.map(str)).tolist()
            )
        elif (numbers := _numbers(column)) is None:
            raise InputError(f"{_SOURCE}, {columns.column(j)}: it must hold numbers")
        else:
            values[:, j] = numbers
    x, schema, surprises = one_hot(values, texts, columns, _SOURCE, like)
    for message in surprises:
        warnings.warn(message, stacklevel=2)
    return x, schema


def rows_like(x: Any, schema: Schema) -> tuple[Rows, Schema]:
    """New rows for a fitted model, and the schema by which messages refer to them."""
    if hasattr(x, "iloc") and x.ndim == 2:
        x, own = read_frame(x, schema)
    else:
        own = Schema(n_features=schema.n_features, names=schema.names)
    return make_rows(x, source=_SOURCE), own


def _kinds(frame: Any) -> list[bool]:
    """Whether each column holds categories. Dates do not, and are refused later."""
    return [
        column.dtype.name == "category"
        or (column.dtype.kind in "OSU" and _numbers(column) is None)
        for _, column in frame.items()
    ]


def _numbers(column: Any) -> np.ndarray | None:
    if column.dtype.kind in "mMc":
        return None
    try:
        return column.to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        return None
