"""Changed rows, written back into a copy of the user's data frame."""

import contextlib
import datetime
import numbers
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import narwhals as nw
import numpy as np
import pandas as pd

from jaxmargin.data.categories import codes_of, tidied
from jaxmargin.data.dataset import Schema
from jaxmargin.data.fields import Field, fields_of, opened, renamed
from jaxmargin.data.readings import DURATION, is_time_format
from jaxmargin.data.series import channels_of, is_nested
from jaxmargin.data.values import to_number
from jaxmargin.predictors.spelling import sum_by_column
from jaxmargin.predictors.threats import zone_of

_EPOCH = np.datetime64(0, "us")


def like_frame(
    x: object, old: np.ndarray, new: np.ndarray, schema: Schema, is_truth: np.ndarray
) -> nw.typing.IntoDataFrame:
    """A copy of a frame whose features were `old`, in which they are `new`.

    A column keeps its type if that can hold its new values.
    """
    if schema.positions is None and is_nested(x):  # Its series were resampled.
        channels, copy = channels_of(x, schema), x.copy()
        for name, steps in zip(channels, np.hsplit(new, len(channels)), strict=True):
            copy[name] = np.fromiter(map(pd.Series, steps), object)
        return copy
    (frame, names), columns = opened(x), schema.columns()
    fields, keys = [*fields_of(frame, names)], frame.columns
    firsts = np.flatnonzero(np.diff(schema.groups, prepend=-1))
    changed = sum_by_column((old != new) & ~(np.isnan(old) & np.isnan(new)), schema) > 0
    categories, rewritten = schema.categories(), dict[int, list[object]]()
    for j in np.flatnonzero(changed.any(0)).tolist():
        field, rows = fields[(columns.positions or ())[j]], changed[:, j]
        cells, values = field.cells(), new[:, firsts[j]]
        form = columns.formats[j] if columns.formats else None
        if levels := categories.get(j):
            picks = new[:, firsts[j] : firsts[j] + len(levels)].argmax(1)
            own = _categories(levels, picks, cells, field)
        elif is_time_format(form):
            own = _times(values, form == DURATION, field)
        elif is_truth[firsts[j]]:
            own = (values > 0).tolist()
        else:
            own = [int(v) if v.is_integer() else v for v in values.tolist()]
        # Text may have units or decimal commas, so all of it becomes numbers.
        rows = rows | (not levels and any(isinstance(cell, str) for cell in cells))
        key = keys[owner := int(field.path[0])]
        whole = Field(key, frame, key, (owner,))
        found = rewritten[owner] = rewritten.get(owner) or whole.cells()
        for i in np.flatnonzero(rows).tolist():
            value = None if np.isnan(values[i]) else own[i]
            found[i] = _with_part(found[i], field.path[1:], value)
    written = (_column(own, frame.get_column(keys[j])) for j, own in rewritten.items())
    native = frame.clone().with_columns(*written).to_native()
    return native if keys == names else renamed(native, names)


def _with_part(cell: object, path: Sequence[object], value: object) -> object:
    """A copy of a list or a struct, with the part at the end of a path replaced."""
    if not path or cell is None:
        return None if path else value
    if isinstance(cell, Mapping):
        return {**cell, path[0]: _with_part(cell.get(path[0]), path[1:], value)}
    return [
        _with_part(part, path[1:], value) if i == path[0] else part
        for i, part in enumerate(cast("Iterable[object]", cell))
    ]


def _categories(
    levels: list[str], picks: np.ndarray, cells: list[object], field: Field
) -> list[object]:
    """The picked levels, as the column spells them, or else in its cells' type."""
    declared = getattr(getattr(field.series.to_native(), "dtype", 0), "categories", ())
    given = [cell for cell in [*cells, *declared] if cell is not None]
    words = [unicodedata.normalize("NFC", str(cell).strip()) for cell in given]
    # Text keeps the model's spelling, and other values their own type.
    spelt = {*levels}
    pairs = zip(codes_of([*map(tidied, words)], levels), given, words, strict=True)
    known = {k: c for k, c, w in pairs if not isinstance(c, str) or w in spelt}
    for k in {*picks.tolist()} - known.keys():
        number = to_number(levels[k], ".")
        if number is None or not all(isinstance(c, numbers.Real) for c in given):
            known[k] = levels[k]
        elif all(isinstance(cell, bool) for cell in given):
            known[k] = bool(number)
        else:
            known[k] = int(number) if number.is_integer() else number
    return [known[k] for k in picks.tolist()]


def _times(days: np.ndarray, are_durations: bool, field: Field) -> list[object]:
    spans = np.round(np.nan_to_num(days) * 864e8).astype("m8[us]")
    if are_durations and not isinstance(field.series.dtype, nw.Time):
        return spans.tolist()
    moments = (_EPOCH + spans).tolist()
    if are_durations:
        return [moment.time() for moment in moments]
    if {*map(type, field.cells())} - {type(None)} == {datetime.date}:
        return [m if m.time() != datetime.time() else m.date() for m in moments]
    if zone := zone_of(field):
        return [m.replace(tzinfo=datetime.UTC).astimezone(zone) for m in moments]
    return moments


def _column(values: list[object], like: nw.Series) -> nw.Series:
    """Objects as a column, in the first of some types like `like`'s that holds them."""
    given = [value for value in values if value is not None]
    library, native = nw.get_native_namespace(like), like.to_native()

    def typed(own: object) -> nw.Series:
        if like.implementation.is_pyarrow():
            found = library.chunked_array([values], own)
        elif like.implementation.is_polars():
            found = library.Series(values, dtype=own, strict=False)
        else:
            found = library.Series(np.fromiter(values, object), native.index, object)
            found = found.infer_objects() if own is None else found.astype(own)
        return nw.from_native(found, series_only=True).alias(like.name)

    # A list or a struct keeps its type, even if that rounds its parts.
    has_parts = any(np.iterable(own) and not isinstance(own, str) for own in given)
    for own in _types(like, given):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            held = (found := typed(own)).drop_nulls().to_list()
            if len(held) == len(given) and (has_parts or held == given):
                return found
    return typed(None)


def _types(like: nw.Series, given: list[object]) -> list[object]:
    """Its own type, and in pandas those that can also hold gaps or more categories."""
    native = like.to_native()
    if not like.implementation.is_pandas_like():
        return [native.type if like.implementation.is_pyarrow() else native.dtype]
    if (dtype := native.dtype) == "category":
        lacking = [own for own in dict.fromkeys(given) if own not in dtype.categories]
        return [native.cat.add_categories(lacking).dtype]
    if like.dtype.is_integer():  # Narwhals' name is that of pandas' nullable type.
        return [dtype, str(like.dtype), "int64", "Int64", "float64"]
    return [dtype, *{"b": ["boolean"], "f": ["float64"]}.get(dtype.kind, [])]
