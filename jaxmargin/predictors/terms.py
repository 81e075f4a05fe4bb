"""The terms in which a user measures a change: `norm`, `bounds`, `scale`, `fixed`."""

import dataclasses
import datetime
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.certify.moves import check_norm
from jaxmargin.data import times
from jaxmargin.data.dataset import Schema
from jaxmargin.data.frames import frame_table, is_frame
from jaxmargin.data.readings import is_time_format
from jaxmargin.errors import InputError
from jaxmargin.predictors.spelling import column_names

TERMS = "norm", "bounds", "scale", "fixed"

NORM_HELP = "What measures a move: 2 (Euclidean), or inf (the largest single change)."
BOUNDS_HELP = (
    "What no move may pass: 0,255 for all columns, or age:0:120,income:0: for some."
)
SCALE_HELP = (
    "The change that counts as a move of 1: 255 for all columns, or age:5,income:1000 "
    "for some. By default it is 1, in the data's units."
)

_BOUNDS = "(low, high), or those of some columns by name"
_NONE = "none"


@stored("Terms")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Terms:
    """How a change to a row is measured, and what is allowed. None is "not given".

    Attributes:
      norm: 2 or infinity.
      bounds: The low and the high end of each feature, (2, features). Both are NaN for
        a column that was given none.
      scale: The change that counts as a move of 1, (features,).
      fixed: Whether each feature cannot change, (features,).
    """

    norm: float = 2.0
    bounds: np.ndarray | None = None
    scale: np.ndarray | None = None
    fixed: np.ndarray | None = None

    @property
    def are_plain(self) -> bool:
        """Whether they say nothing: any Euclidean move, in the data's units."""
        arrays = self.bounds, self.scale, self.fixed
        return self.norm == 2 and all(array is None for array in arrays)


def read_terms(schema: Schema, usual: Terms | None = None, **given: Any) -> Terms:
    """The `usual` terms, with each that is given as a value or a flag's text replaced.

    None leaves a term as it was, and "none" takes it away.
    """
    readers = {"bounds": _bounds, "scale": _scale, "fixed": _fixed}
    found: dict[str, Any] = {}
    for name, value in given.items():
        if value is None:
            continue
        if name == "norm":
            found[name] = check_norm(value)
            continue
        is_column = name == "fixed" and _NONE in (schema.names or ())
        gone = isinstance(value, str) and value.strip() in ("", _NONE * (not is_column))
        found[name] = None if gone else readers[name](value, schema)
    return dataclasses.replace(usual or Terms(), **found)


def _bounds(bounds: Any, schema: Schema) -> np.ndarray:
    bounds = _bounds_from_text(bounds) if isinstance(bounds, str) else bounds
    low, high = _ends(bounds)
    low = _per_feature("bounds", low, -math.inf, schema)
    high = _per_feature("bounds", high, math.inf, schema)
    named = np.array([c is None for c in schema.levels or [None] * len(low)])
    if _by_name(bounds):
        marks = {name: 1 for name, _ in bounds.items()}
        named &= _per_feature("bounds", marks, 0, schema) > 0
    for j in np.flatnonzero(named & ~(low <= high))[:1]:
        raise InputError(
            f"`bounds` of {schema.column(j)} must be a low and a high number; got "
            f"{low[j]:g} and {high[j]:g}"
        )
    return np.where(named, [low, high], np.nan)


def _scale(scale: Any, schema: Schema) -> np.ndarray:
    scale = _scale_from_text(scale) if isinstance(scale, str) else scale
    scale = _per_feature("scale", scale, 1.0, schema)
    for j in np.flatnonzero(~(np.isfinite(scale) & (scale >= 0)))[:1]:
        raise InputError(
            f"`scale` of {schema.column(j)} must be finite, and 0 or more; got "
            f"{scale[j]:g}"
        )
    return np.array(scale)


def _fixed(fixed: Any, schema: Schema) -> np.ndarray:
    return _per_feature("fixed", _as_mask(fixed), 0, schema) > 0


def _by_name(value: Any) -> bool:
    return isinstance(value, Mapping) or (hasattr(value, "iloc") and value.ndim == 1)


def _ends(bounds: Any) -> tuple[Any, Any]:
    try:
        if _by_name(bounds):
            pairs = {name: (low, high) for name, (low, high) in bounds.items()}
            bounds = [{name: pair[i] for name, pair in pairs.items()} for i in (0, 1)]
        low, high = bounds
    except (TypeError, ValueError):
        raise InputError(f"`bounds` must be {_BOUNDS}; got {bounds!r:.80}") from None
    return low, high


def _as_mask(fixed: Any) -> Any:
    if isinstance(fixed, str):
        fixed = fixed.split(",")
    if _by_name(fixed) and np.asarray(fixed).dtype == bool:
        return fixed
    items = [fixed] if np.isscalar(fixed) else list(fixed)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return items
    return dict.fromkeys(map(str, items), 1)


def _per_feature(name: str, value: Any, default: float, schema: Schema) -> np.ndarray:
    """From one number; one for each feature or column; or some columns' by name."""
    columns, groups = schema.columns(), list(schema.groups)
    is_summary = is_frame(value) and len(value) == 1  # As polars gives its `min()`.
    if is_summary or _by_name(value):
        given, value = value, [None] * columns.n_features
        fields = frame_table(given, name).fields if is_summary else ()
        items = {f.name: f.cells()[0] for f in fields} or dict(given.items())
        summed_up = () if isinstance(given, Mapping) else items
        for key, own in items.items():
            if (j := _column(name, key, schema, summed_up)) is not None:
                value[j] = own
    # A cast of NumPy's dates to objects would lose their unit.
    listed: Any = np.ravel(
        value if hasattr(value, "dtype") else np.array(value, object)
    )
    forms = columns.formats if len(listed) == columns.n_features else None
    timed = [is_time_format(form) for form in forms or [None] * len(listed)]
    if len(listed) == columns.n_features and name == "bounds":
        # A frame's least and greatest words are of no use.
        words = schema.categories()
        listed = [None if j in words else item for j, item in enumerate(listed)]
    found = np.array(
        [
            default if item is None else _as_number(name, item, is_time)
            for item, is_time in zip(listed, timed, strict=True)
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


def _column(
    argument: str, key: Any, schema: Schema, summed_up: Collection[object]
) -> int | None:
    """The number of the column with this name, or else at this position."""
    columns, text = schema.columns(), str(key).strip()
    for names in (columns.names or (), column_names(schema)):
        if text in names:
            return names.index(text)
    positions = columns.positions or range(columns.n_features)
    if text.isdecimal() and int(text) in positions:
        return positions.index(int(text))
    known = column_names(schema)
    if summed_up and schema.positions:
        # A whole frame's summary also has the columns that training left out.
        forms, words = columns.formats or [None] * len(known), schema.categories()
        plain = {n for j, n in enumerate(known) if not forms[j] and j not in words}
        if plain <= {str(name).strip() for name in summed_up}:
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
