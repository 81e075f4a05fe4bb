"""Which changes to a row a certificate covers, read from a user's arguments."""

import dataclasses
import datetime
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmargin._moves import check_norm
from jaxmargin.data import times
from jaxmargin.data.dataset import Rows, Schema, blocks
from jaxmargin.data.readings import is_time_format
from jaxmargin.errors import InputError
from jaxmargin.predictors.spelling import column_names

NORM_HELP = "What measures a move: 2 (Euclidean), or inf (the largest single change)."
BOUNDS_HELP = (
    "What no move may pass: 0,255 for all columns, or age:0:120,income:0: for some."
)
SCALE_HELP = (
    "The change that counts as a move of 1: 255 for all columns, or age:5,income:1000 "
    "for some. By default it is 1, in the data's units."
)

_BOUNDS = "(low, high), or those of some columns by name"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Threat:
    """The allowed changes, in the user's units. The arrays are (features,).

    Attributes:
      norm: 2 or infinity.
      low: No change takes a feature below this. It is 0 for a category.
      high: Nor above this. It is 1 for a category.
      scale: The change that counts as a move of 1. It is 0 for a fixed feature.
      is_category: Whether the feature is 0 or 1, and changes only by a switch.
      is_truth: Whether such a feature is a column of truth values, and not one of the
        several that mark a column's categories.
    """

    norm: float
    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray
    is_category: np.ndarray
    is_truth: np.ndarray

    def distance(self, x: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """How far rows have moved; infinite where `moved` is all NaN."""
        change = np.nan_to_num(moved - x) / np.where(self.scale > 0, self.scale, 1)
        length = np.linalg.norm(change, self.norm, axis=-1)
        return np.where(np.isnan(moved).all(-1), np.inf, length)

    def check(self, rows: Rows, schema: Schema) -> None:
        """Raises if any row lies outside the bounds."""
        for block in blocks(rows.x):
            x = rows.x[block]
            # A bound such as 0.1 must hold the float32 that is nearest to it.
            own = x.dtype if x.dtype.kind == "f" else float
            with np.errstate(over="ignore"):
                outside = (x < self.low.astype(own)) | (x > self.high.astype(own))
            if outside.any():
                row, j = np.argwhere(outside)[0]
                raise InputError(
                    f"{rows.place(block.start + row)}, {schema.column(j)}: "
                    f"{x[row, j]:g} is outside the `bounds`, {self.low[j]:g} to "
                    f"{self.high[j]:g}; that column runs from {np.nanmin(x[:, j]):g} "
                    f"to {np.nanmax(x[:, j]):g}"
                )


def threat_for(
    schema: Schema,
    norm: Any = 2,
    bounds: Any = None,
    scale: Any = None,
    fixed: Any = None,
    truths: Any = False,
) -> Threat:
    """Checks the arguments of `Classifier.certified_radius`, or the flags' texts.

    `truths` marks the features that came from columns of truth values.
    """
    low, high = _ends(_bounds_from_text(bounds) if isinstance(bounds, str) else bounds)
    low = _per_feature("bounds", low, -math.inf, schema)
    high = _per_feature("bounds", high, math.inf, schema)
    scale = _scale_from_text(scale) if isinstance(scale, str) else scale
    scale = _per_feature("scale", scale, 1.0, schema)
    is_category = np.array([c is not None for c in schema.levels or [None] * len(low)])
    is_truth = truths & ~is_category
    is_category |= is_truth
    low, high = np.where(is_category, 0, low), np.where(is_category, 1, high)
    for j in np.flatnonzero(~(low <= high))[:1]:
        raise InputError(
            f"`bounds` of {schema.column(j)} must be a low and a high number; got "
            f"{low[j]:g} and {high[j]:g}"
        )
    for j in np.flatnonzero(~(np.isfinite(scale) & (scale >= 0)))[:1]:
        raise InputError(
            f"`scale` of {schema.column(j)} must be finite, and 0 or more; got "
            f"{scale[j]:g}"
        )
    scale = scale * (1 - _per_feature("fixed", _as_mask(fixed), 0, schema))
    return Threat(
        norm=check_norm(norm),
        low=low,
        high=high,
        scale=scale,
        is_category=is_category,
        is_truth=is_truth,
    )


def _by_name(value: Any) -> bool:
    return isinstance(value, Mapping) or (hasattr(value, "iloc") and value.ndim == 1)


def _ends(bounds: Any) -> tuple[Any, Any]:
    try:
        if _by_name(bounds):
            pairs = {name: (low, high) for name, (low, high) in bounds.items()}
            bounds = [{name: pair[i] for name, pair in pairs.items()} for i in (0, 1)]
        low, high = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise InputError(f"`bounds` must be {_BOUNDS}; got {bounds!r:.80}") from None
    return low, high


def _as_mask(fixed: Any) -> Any:
    if isinstance(fixed, str):
        fixed = fixed.split(",")
    if fixed is None or (_by_name(fixed) and np.asarray(fixed).dtype == bool):
        return fixed
    items = [fixed] if np.isscalar(fixed) else list(fixed)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return items
    return dict.fromkeys(map(str, items), 1)


def _per_feature(name: str, value: Any, default: float, schema: Schema) -> np.ndarray:
    """From one number; one for each feature or column; or some columns' by name."""
    columns, groups = schema.columns(), list(schema.groups)
    if _by_name(value):
        given, value = value, [None] * columns.n_features
        for key, own in given.items():
            if (j := _column(name, key, schema, given)) is not None:
                value[j] = own
    # A cast of NumPy's dates to objects would lose their unit.
    items: Any = np.ravel(value if hasattr(value, "dtype") else np.array(value, object))
    forms = columns.formats if len(items) == columns.n_features else None
    timed = [is_time_format(form) for form in forms or [None] * len(items)]
    if len(items) == columns.n_features and name == "bounds":
        # A frame's least and greatest words are of no use.
        words = schema.categories()
        items = [None if j in words else item for j, item in enumerate(items)]
    found = np.array(
        [
            default if item is None else _as_number(name, item, is_time)
            for item, is_time in zip(items, timed, strict=True)
        ]
    )
    if len(found) in (1, schema.n_features):
        return np.broadcast_to(found, schema.n_features)
    if len(found) == columns.n_features:
        return found[groups]
    if schema.label_position is None and len(found) == schema.n_columns:
        return found[list(schema.positions or ())]
    raise InputError(
        f"`{name}` has {len(found)} numbers; give one, or one for each of the "
        f"{columns.n_features} columns"
    )


def _as_number(name: str, value: Any, is_time: bool) -> float:
    """A date becomes days since 1970, and a duration days."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]").item()
    if is_time and isinstance(value, datetime.timedelta):
        return value / datetime.timedelta(days=1)
    try:
        return float(value)
    except (TypeError, ValueError):
        if is_time and (days := times.to_date(str(value), False)) is not None:
            return days
    raise InputError(
        f"`{name}` must hold numbers, or dates and durations for columns of those; got "
        f"{value!r:.80}"
    )


def _column(argument: str, key: Any, schema: Schema, given: Any) -> int | None:
    """The number of the column with this name, or else at this position."""
    columns, text = schema.columns(), str(key).strip()
    for names in (columns.names or (), column_names(schema)):
        if text in names:
            return names.index(text)
    positions = columns.positions or range(columns.n_features)
    if text.isdecimal() and int(text) in positions:
        return positions.index(int(text))
    known = column_names(schema)
    if not isinstance(given, Mapping) and schema.positions:
        # A whole frame's summary also has the columns that training left out.
        forms, words = columns.formats or [None] * len(known), schema.categories()
        plain = {n for j, n in enumerate(known) if not forms[j] and j not in words}
        if plain <= {str(name).strip() for name in given.index}:
            return None
    raise InputError(
        f"`{argument}` names '{key}', which is none of the model's columns: "
        f"{', '.join(known[:12])}{', ...' * (len(known) > 12)}"
    )


def _end(text: str) -> float | str | None:
    """An empty end is no bound, and a date waits until its column is known."""
    if times.to_date(text := text.strip(), False) is not None and "-" in text[4:5]:
        return text
    return float(text) if text else None


def _bounds_from_text(text: str) -> Any:
    items = [item.rsplit(":", 2) for item in text.split(",")]
    sizes = [len(item) for item in items]
    try:
        if sizes == [1, 1]:
            return [_end(end) for [end] in items]
        if set(sizes) == {2}:
            return [[_end(item[i]) for item in items] for i in (0, 1)]
        return {name: (_end(low), _end(high)) for name, low, high in items}
    except ValueError:
        raise InputError(
            "`bounds` looks like 0,255 for all columns, or age:0:120,income:0: for "
            f"some; got '{text}'"
        ) from None


def _scale_from_text(text: str) -> Any:
    try:
        if ":" not in text:
            return [float(item) for item in text.split(",")]
        items = (item.rsplit(":", 1) for item in text.split(","))
        return {name: float(size) for name, size in items}
    except ValueError:
        raise InputError(
            "`scale` looks like 255 for all columns, or age:5,income:1000 for some; "
            f"got '{text}'"
        ) from None
