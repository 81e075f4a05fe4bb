"""Rows of features, written back as the cells of the user's columns."""

import collections
import contextlib
import datetime

import numpy as np

from jaxmargin.data.dataset import Schema
from jaxmargin.data.domains import TRUTH
from jaxmargin.data.readings import DURATION, is_time_format
from jaxmargin.data.scaling import Scaling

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
