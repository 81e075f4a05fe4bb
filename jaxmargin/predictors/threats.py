"""Which changes to a row a certificate covers, feature by feature."""

import contextlib
import dataclasses
import datetime
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmargin.data.dataset import Rows, Schema, blocks
from jaxmargin.data.domains import TRUTH, has_kind
from jaxmargin.data.readings import is_time_format
from jaxmargin.errors import InputError
from jaxmargin.predictors.terms import Terms, read_terms

if TYPE_CHECKING:
    from jaxmargin.data.fields import Field

_TICKS_A_DAY = {"D": 1.0, "s": 864e2, "ms": 864e5, "us": 864e8}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Threat:
    """The allowed changes, in the user's units. The arrays are (features,).

    Attributes:
      norm: 2 or infinity.
      low: No change takes a feature below this. It is 0 for a category.
      high: Nor above this. It is 1 for a category.
      is_bounded: Whether those two come from the user's `bounds`.
      refuses: Whether a row outside them is an error. If not, it has no answer.
      scale: The change that counts as a move of 1. It is 0 for a fixed feature.
      is_category: Whether the feature is 0 or 1, and changes only by a switch.
      is_truth: Whether such a feature is a column of truth values, and not one of the
        several that mark a column's categories.
      bits: The size of the floats in which the user holds the feature.
      ticks: For a date or a duration, the steps in a day that its type has; else 0.
      zones: The time zone of each feature that has one, in which its days begin.
    """

    norm: float
    low: np.ndarray
    high: np.ndarray
    is_bounded: np.ndarray
    refuses: bool
    scale: np.ndarray
    is_category: np.ndarray
    is_truth: np.ndarray
    bits: np.ndarray
    ticks: np.ndarray
    zones: dict[int, datetime.tzinfo]

    def distance(self, x: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """How far rows have moved; infinite where `moved` is all NaN."""
        length = np.linalg.norm(self.steps(moved - x), self.norm, axis=-1)
        return np.where(np.isnan(moved).all(-1), np.inf, length)

    def steps(self, change: np.ndarray) -> np.ndarray:
        """The size of each feature's change, in units of its scale; 0 for NaN."""
        return np.fmax(np.abs(change), 0) / np.where(self.scale > 0, self.scale, np.inf)

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Marks the values that lie outside the user's bounds."""
        low, high = self.held_in(x.dtype).rounded(np.array([self.low, self.high]))
        # A bound such as 0.1 must hold the float32 that is nearest to it.
        low, high = np.fmin(low, self.low), np.fmax(high, self.high)
        return ((x < low) | (x > high)) & self.is_bounded

    def check(self, rows: Rows, schema: Schema) -> None:
        """Raises if any row lies outside the bounds."""
        for block in blocks(rows.x):
            if (outside := self.outside(x := rows.x[block])).any():
                row, j = np.argwhere(outside)[0]
                raise InputError(
                    f"{rows.place(block.start + row)}, {schema.column(j)}: "
                    f"{x[row, j]:g} is outside the `bounds`, {self.low[j]:g} to "
                    f"{self.high[j]:g}; that column runs from {np.nanmin(x[:, j]):g} "
                    f"to {np.nanmax(x[:, j]):g}"
                )

    def strays(self, rows: Rows, schema: Schema) -> str | None:
        """A warning of the rows that lie outside the model's own bounds, if any do."""
        if self.refuses or not self.is_bounded.any():
            return None
        masks = [self.outside(rows.x[block]).any(1) for block in blocks(rows.x)]
        if not len(found := np.flatnonzero(np.concatenate(masks))):
            return None
        j = int(self.outside(rows.x[found[0]]).argmax())
        return (
            f"{len(found)} row(s) lie outside the bounds that the model was trained "
            f"with, and so have no radius. The first is "
            f"{rows.place(found[0])}, {schema.column(j)}: {rows.x[found[0], j]:g} is "
            f"not from {self.low[j]:g} to {self.high[j]:g}. Give other `bounds`, or "
            "`bounds='none'`"
        )

    def held_in(self, dtype: np.dtype) -> "Threat":
        """The same, for rows in an array of this type."""
        return dataclasses.replace(self, bits=np.minimum(self.bits, _bits(dtype)))

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """The nearest values that the user's types can hold, in float64."""
        x = np.array(x, float)
        with np.errstate(over="ignore"):
            for bits in (16, 32):
                x[..., self.bits == bits] = x[..., self.bits == bits].astype(
                    f"float{bits}"
                )
        ticks = self.ticks[timed := self.ticks > 0]
        days = {j: x[:, j].copy() for j in self.zones if self.ticks[j] == 1}
        x[..., timed] = np.round(x[..., timed] * ticks) / ticks
        for j, own in days.items():
            x[:, j] = _local_midnights(own, self.zones[j])
        return x

    def rounding(self, x: np.ndarray) -> np.ndarray:
        """The most that `rounded` changes values of this size."""
        share = np.select([self.bits == 16, self.bits == 32], [2**-11, 2**-24], 2**-53)
        return share * np.abs(x) + 0.5 / np.where(self.ticks > 0, self.ticks, np.inf)


def threat_for(
    schema: Schema,
    norm: Any = None,
    bounds: Any = None,
    scale: Any = None,
    fixed: Any = None,
    *,
    usual: Terms | None = None,
    fields: Sequence["Field"] = (),
) -> Threat:
    """Checks the arguments of `Classifier.certified_radius`, or the flags' texts.

    Args:
      schema: The model's.
      norm: As for `Classifier.certified_radius`.
      bounds: Likewise.
      scale: Likewise.
      fixed: Likewise.
      usual: The model's own terms, which stand for any of those four that is None.
      fields: Each feature's column, if the rows are a data frame.
    """
    terms = read_terms(
        schema, usual, norm=norm, bounds=bounds, scale=scale, fixed=fixed
    )
    d, gaps = schema.n_features, [None] * schema.n_features
    types = [field.dtype for field in fields] or [np.dtype(float)] * d
    has_level = np.array([level is not None for level in schema.levels or gaps])
    # An old model's schema does not say which columns hold truth values.
    is_truth = has_kind(schema, TRUTH) | [dtype.kind == "b" for dtype in types]
    is_category = has_level | is_truth
    ends = np.full((2, d), np.nan) if terms.bounds is None else terms.bounds
    is_bounded = ~np.isnan(ends[0]) & ~is_category
    others = np.where(is_category, [[0], [1]], [[-math.inf], [math.inf]])
    low, high = np.where(is_bounded, ends, others)
    sizes = np.ones(d) if terms.scale is None else terms.scale
    forms = zip(types, schema.formats or gaps, strict=True)
    return Threat(
        norm=terms.norm,
        low=low,
        high=high,
        is_bounded=is_bounded,
        refuses=bounds is not None,
        scale=sizes if terms.fixed is None else sizes * ~terms.fixed,
        is_category=is_category,
        is_truth=is_truth & ~has_level,
        bits=np.array([_bits(dtype) for dtype in types]),
        ticks=np.array([_ticks(t) if is_time_format(f) else 0.0 for t, f in forms]),
        zones={j: zone for j, field in enumerate(fields) if (zone := zone_of(field))},
    )


def zone_of(field: "Field") -> datetime.tzinfo | None:
    """The time zone of a column's dates."""
    if field.kind != "M" or getattr(field.series.dtype, "time_zone", None) is None:
        return None
    return next((v.tzinfo for v in field.series.drop_nulls()[:1].to_list()), None)


def _local_midnights(days: np.ndarray, zone: datetime.tzinfo) -> np.ndarray:
    """The nearest ones, in days since 1970 in UTC."""

    def nearest(day: float) -> float:
        with contextlib.suppress(ValueError, OverflowError, OSError):  # As for NaN.
            date = datetime.datetime.fromtimestamp(86400 * (day + 0.5), zone)
            return (
                date.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
                / 86400
            )
        return day

    return np.array([*map(nearest, days.tolist())])


def _bits(dtype: np.dtype) -> int:
    return min(64, 8 * dtype.itemsize) if dtype.kind == "f" else 64


def _ticks(dtype: np.dtype) -> float:
    """Dates are read to the microsecond, even from a finer type."""
    unit = np.datetime_data(dtype)[0] if dtype.kind in "mM" else "us"
    return _TICKS_A_DAY.get(unit, _TICKS_A_DAY["us"])
