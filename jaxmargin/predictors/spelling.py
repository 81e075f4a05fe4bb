"""Rows of features, written back as the cells of the user's columns."""

import collections
import contextlib
import datetime
import numbers
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmargin.data.dataset import Schema
from jaxmargin.data.domains import TRUTH
from jaxmargin.data.readings import DURATION, is_time_format
from jaxmargin.data.scaling import Scaling
from jaxmargin.data.values import whole_number

_EPOCH = datetime.datetime(1970, 1, 1)
_UNSEEN = "(other)"


def column_names(schema: Schema) -> tuple[str, ...]:
    """What explanations call the table's own columns. Twins get their numbers."""
    names = schema.columns().feature_names
    counts = collections.Counter(names)
    return tuple(n if counts[n] == 1 else f"{n} [{j}]" for j, n in enumerate(names))


def sum_by_column(values: np.ndarray, schema: Schema) -> np.ndarray:
    """Adds up the last axis, which has the features, within each column."""
    firsts = np.flatnonzero(np.diff(schema.groups, prepend=-1))
    return np.add.reduceat(values, firsts, axis=-1)


def undo_tidily(scaled: np.ndarray, scaling: Scaling) -> np.ndarray:
    """`Scaling.undo`, without the digits that are only the rounding of scaled rows."""
    values = scaling.undo(scaled)
    blur = np.finfo(scaled.dtype).eps * np.abs(values - scaling.offset)
    blur += 4 * np.finfo(float).eps * (np.abs(values) + np.abs(scaling.offset))
    with np.errstate(all="ignore"):
        unit = 10 ** -np.ceil(np.log10(blur))
        rounded = np.round(values * unit) / unit + 0
    return np.where(np.isfinite(rounded), rounded, values)


def spell_row(row: np.ndarray, schema: Schema, digits: int = 15) -> list[str]:
    """A row's text in each column: a category, a truth value, a date, or a number.

    A number has its unit, and a missing value is empty.
    """
    firsts = np.flatnonzero(np.diff(schema.groups, prepend=-1)).tolist()
    cells = []
    for first, end in zip(firsts, [*firsts[1:], len(row)], strict=True):
        own, form = row[first:end], schema.formats and schema.formats[first]
        if np.isnan(own).any():
            cells.append("")
        elif schema.levels and schema.levels[first] is not None:
            level = str(schema.levels[first + int(own.argmax())])
            # Shares between 0 and 1 are the means that stand for a missing category.
            cells.append(
                level if own.max() > 0.999 else _UNSEEN * bool(own.max() < 0.001)
            )
        elif schema.kinds and schema.kinds[first] == TRUTH and _is_0_or_1(own[0]):
            cells.append(str(bool(own[0] > 0.5)))
        else:
            cells.append(spell_number(float(own[0]), form or None, digits))
    return cells


def _is_0_or_1(value: float) -> bool:
    """Within the rounding of a scaled row. A mean of truth values is neither."""
    return min(abs(value), abs(value - 1)) < 1e-5


def describe_row(row: np.ndarray, schema: Schema) -> list[str]:
    """Each column's name and short value, such as "age = 41"."""
    pairs = zip(column_names(schema), spell_row(row, schema, 6), strict=True)
    return [
        f"{name} = {cell}" if cell else f"{name} is missing" for name, cell in pairs
    ]


def spell_number(value: float, form: str | None, digits: int) -> str:
    """A number with its unit; or a date or a duration, to the second."""
    if is_time_format(form):
        with contextlib.suppress(OverflowError):
            span = datetime.timedelta(seconds=round(86400 * value))
            if form == DURATION:
                return "-" * (value < 0) + str(abs(span))
            return (_EPOCH + span).isoformat(" ").removesuffix(" 00:00:00")
        form = "days" if form == DURATION else "days since 1970"
    return f"{value:.{digits}g} {form or ''}".rstrip()


def like_frame(
    frame: Any, old: np.ndarray, new: np.ndarray, schema: Schema, is_truth: np.ndarray
) -> Any:
    """A copy of a frame whose features were `old`, in which they are `new`.

    A column keeps its type if that can hold its new values. Integers and truth values
    that gain gaps take pandas' nullable types, and integers with fractions are floats.
    """
    frame, columns = frame.copy(), schema.columns()
    firsts = np.flatnonzero(np.diff(schema.groups, prepend=-1))
    changed = sum_by_column((old != new) & ~(np.isnan(old) & np.isnan(new)), schema) > 0
    categories = schema.categories()
    for j in np.flatnonzero(changed.any(0)).tolist():
        position, rows = (columns.positions or ())[j], changed[:, j]
        cells, values = frame.iloc[:, position], new[:, firsts[j]]
        form = columns.formats[j] if columns.formats else None
        if levels := categories.get(j):
            picks = new[:, firsts[j] : firsts[j] + len(levels)].argmax(1)
            known = {_level(c): c for c in getattr(cells.dtype, "categories", ())}
            own = [
                _category(levels[k], c, known)
                for k, c in zip(picks, cells, strict=True)
            ]
        elif is_time_format(form):
            own = _times(values, form == DURATION, getattr(cells.dtype, "tz", None))
            cells = cells if cells.dtype.kind in "mM" else own.to_series(cells.index)
        elif is_truth[firsts[j]]:
            own = (values > 0).tolist()
        else:
            own = [int(v) if v.is_integer() else v for v in values.tolist()]
            if any(isinstance(cell, str) for cell in cells):
                # Text may have units or decimal commas, so all of it becomes numbers.
                cells, rows = cells.isna().astype(int), np.ones_like(rows)
        found = np.array(own, object)
        found[np.isnan(values)] = None
        found = np.where(rows, found, cells.to_numpy(object))
        frame.isetitem(position, _column(found, cells))
    return frame


def _level(category: object) -> str:
    """What the schema calls it."""
    text = unicodedata.normalize("NFC", str(category).strip())
    return text if (number := whole_number(text)) is None else str(number)


def _category(level: str, cell: object, known: Mapping[str, object]) -> object:
    """A category as the column would hold it, which the row's own `cell` shows."""
    if level in known:
        return known[level]
    if isinstance(cell, bool | np.bool_) and level in ("True", "False"):
        return level == "True"
    if isinstance(cell, numbers.Real) and cell == cell:
        with contextlib.suppress(ValueError):
            return float(level) if (n := whole_number(level)) is None else n
    return level


def _times(days: np.ndarray, are_durations: bool, zone: object) -> Any:
    import pandas as pd

    spans = np.round(days * 864e8).astype("m8[us]")
    if are_durations:
        return pd.TimedeltaIndex(spans)
    dates = pd.DatetimeIndex(np.datetime64(_EPOCH, "us") + spans)
    return dates.tz_localize("UTC").tz_convert(zone) if zone else dates


def _column(values: np.ndarray, like: Any) -> Any:
    """Objects as a column, in the first of some types like `like`'s that holds them."""
    import pandas as pd

    found, dtype = pd.Series(values, like.index, object), like.dtype
    given = found.dropna()
    if dtype == "category":
        lacking = given[~given.isin(dtype.categories)].unique()
        return found.astype(like.cat.add_categories(lacking).dtype)
    wider = {"b": ["boolean"], "f": ["float64"]}.get(dtype.kind, [])
    if dtype.kind in "iu":
        nullable = f"{'U' * (dtype.kind == 'u')}Int{8 * dtype.itemsize}"
        wider = [nullable, "int64", "Int64", "float64"]
    for kind in (dtype, *wider):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            typed = found.astype(kind)
            same = typed.dropna().to_numpy(object).tolist() == given.tolist()
            if same or (dtype.kind == "O" and typed.count() == len(given)):
                return typed
    return found.infer_objects()
