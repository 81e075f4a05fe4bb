"""Centring and scaling, done on the host in float64 and stored with the model."""

import dataclasses

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Rows, Schema, blocks, copy_rows, refuse_values
from jaxmargin.data.wild import Limits, limited
from jaxmargin.errors import InputError, check_choice

SCALINGS = ("auto", "per_feature", "shared", "none", "per_channel")

_MEDIAN_CELLS = 2**20
_SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_LEFT_OVER = 2.0**-21
_DOUBLE_ROUNDING = 16 * float(np.finfo(float).eps)


@stored("Scaling")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Scaling:
    """The map x -> (x - offset) * gain.

    Attributes:
      offset: The training mean of each feature; with `keeps_gaps`, its median.
      gain: One over a standard deviation. When features are scaled one by one, it is 0
        for those that were constant, which gave no unit to measure them in.
      impute: Whether a missing value stands for the mean. If not, it is an error.
      keeps_gaps: Whether a missing value stays NaN, for a model that reads gaps itself.
        It is still an error without `impute`.
    """

    offset: np.ndarray
    gain: np.ndarray
    impute: bool = False
    keeps_gaps: bool = False

    def __post_init__(self) -> None:
        if self.offset.ndim != 1 or self.offset.shape != self.gain.shape:
            raise InputError("a scaling needs one offset and one gain for each feature")
        if not (np.isfinite(self.offset).all() and np.isfinite(self.gain).all()):
            raise InputError("a scaling's offsets and gains must be finite")

    def apply(self, x: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
        """Scales rows, with only a block of them in float64 at a time.

        Args:
          x: (rows, features), in the user's units.
          dtype: The type of the result.

        Returns:
          The scaled rows, (rows, features).
        """
        out = np.empty(x.shape, dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for block in blocks(x):
                np.multiply(x[block] - self.offset, self.gain, out=out[block])
                if self.impute and not self.keeps_gaps:
                    out[block][np.isnan(x[block])] = 0
        return out

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        """Maps scaled rows, such as centroids, back.

        Args:
          scaled: (..., features).

        Returns:
          The same points in the user's units.
        """
        return self.offset + scaled / np.where(self.gain > 0, self.gain, np.inf)


def in_unit(scaling: Scaling, unit: float) -> Scaling:
    """The same map, and then a division by `unit`."""
    return dataclasses.replace(scaling, gain=scaling.gain / unit)


def check_width(rows: Rows, scaling: Scaling) -> None:
    """Raises unless new rows have as many features as the training rows had."""
    if rows.x.shape[1] != len(scaling.gain):
        raise InputError(
            f"{rows.source} has {rows.x.shape[1]} features, but the model takes "
            f"{len(scaling.gain)}"
        )


def choose_scaling(
    x: np.ndarray,
    weight: np.ndarray,
    schema: Schema,
    kind: str,
    *,
    impute: bool,
    keep_gaps: bool = False,
    limits: Limits | None = None,
    literal: bool = False,
) -> Scaling:
    """The scaling of that `kind`, one of `SCALINGS`, for the rows that have weight."""
    check_choice("scaling", kind, SCALINGS)
    shared = kind == "shared" or (kind == "auto" and schema.image_shape is not None)
    scaling = fit_scaling(
        x, weight, per_feature=not shared, impute=impute, limits=limits, literal=literal
    )
    if kind == "per_channel" and schema.signal_shape is not None:
        scaling = _by_channel(scaling, schema.signal_shape)
    gain = scaling.gain
    if kind == "none":
        gain = np.ones_like(gain)
    elif schema.levels and not shared:
        # Standardised, a rare category would lie far from all the other rows.
        gain = np.where([c is None for c in schema.levels], gain, gain > 0)
    offset = _medians(x, weight > 0, scaling.offset) if keep_gaps else scaling.offset
    return Scaling(offset=offset, gain=gain, impute=impute, keeps_gaps=keep_gaps)


def _by_channel(each: Scaling, shape: tuple[int, ...]) -> Scaling:
    """One mean and deviation for each channel, from those of each of its steps."""
    means = each.offset.reshape(shape)
    deviations = 1 / np.where(each.gain > 0, each.gain, np.inf).reshape(shape)
    mean = means[:, :1] + (means - means[:, :1]).mean(1, keepdims=True)
    deviation = np.hypot.reduce(np.hypot(deviations, means - mean), 1) / shape[1] ** 0.5
    gain = 1 / np.where(deviation > np.finfo(float).tiny, deviation, np.inf)
    return dataclasses.replace(
        each, offset=np.repeat(mean, shape[1]), gain=np.repeat(gain, shape[1])
    )


def _medians(x: np.ndarray, used: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """A middle value of each feature, among evenly spaced rows.

    One huge value moves the mean so far that float32 could not tell the rest apart.
    """
    rows = np.flatnonzero(used)
    rows = rows[:: -(-len(rows) // max(1, _MEDIAN_CELLS // x.shape[1]))]
    ordered = np.sort(x[rows].astype(float), axis=0)  # NaN goes last.
    present = np.count_nonzero(~np.isnan(ordered), axis=0)
    return np.where(present, ordered[present // 2, np.arange(x.shape[1])], otherwise)


def fit_scaling(
    x: np.ndarray,
    weight: np.ndarray,
    *,
    per_feature: bool,
    impute: bool,
    limits: Limits | None = None,
    literal: bool = False,
) -> Scaling:
    """Standardises each feature, or all by one factor. NaN and weight 0 are ignored.

    Unless it is `literal`, a feature that varies only by rounding is constant.
    """
    d, (low, high) = x.shape[1], range_of(x, weight > 0)
    low, high = np.where(low <= high, limited(np.array([low, high]), limits), 0)

    # Moments of values mapped into [-1, 1] neither overflow nor cancel.
    middle, reach = low / 2 + high / 2, high / 2 - low / 2
    moments = np.zeros((3, d))
    for block in blocks(x):
        used = weight[block] > 0
        values = limited(copy_rows(x, block)[used], limits)
        unit = (values - middle) / np.where(reach > 0, reach, 1)
        present = ~np.isnan(unit)
        unit[~present] = 0
        moments += [weight[block][used] @ term for term in (present, unit, unit * unit)]
    mean, mean_square = moments[1:] / np.where(moments[0] > 0, moments[0], 1)
    deviation = reach * np.sqrt(np.maximum(mean_square - mean * mean, 0))
    deviation[is_rounding(low, high) & (not literal)] = 0

    largest = deviation.max()
    if not per_feature and largest > 0:
        deviation[:] = largest * np.sqrt(np.mean((deviation / largest) ** 2))
    gain = 1 / np.where(deviation > np.finfo(float).tiny, deviation, np.inf)
    return Scaling(offset=middle + reach * mean, gain=gain, impute=impute)


def range_of(
    x: np.ndarray, used: np.ndarray, earlier: np.ndarray | None = None
) -> np.ndarray:
    """Each feature's least and greatest value in the `used` rows, (2, features).

    It also covers an `earlier` range. A feature with no values has NaN.
    """
    low, high = np.full((2, x.shape[1]), np.nan) if earlier is None else earlier
    for block in blocks(x):
        if len(values := copy_rows(x, block)[used[block]]):
            low = np.fmin(low, np.fmin.reduce(values))
            high = np.fmax(high, np.fmax.reduce(values))
    return np.array([low, high])


def is_rounding(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether values from `low` to `high` differ only as 0.1 + 0.2 does from 0.3.

    Values that float32 holds exactly were probably computed in it. Whole numbers that
    their type can count up to are exact. What is left of a difference, such as 0.1 +
    0.2 - 0.3, is a small multiple of a tiny power of 2.
    """
    ends = np.array([low, high], float)
    size = np.abs(ends).max(0)
    with np.errstate(over="ignore", invalid="ignore"):
        single = (ends.astype(np.float32) == ends).all(0)
        exact = (ends % 1 == 0).all(0) & (size <= 2**53)
        rounding = np.where(single, _SINGLE_ROUNDING, _DOUBLE_ROUNDING) * size
        left_over = (np.frexp(ends)[0] * 64 % 1 == 0).all(0)
        left_over &= (size > _DOUBLE_ROUNDING / 2**12) & (size <= _LEFT_OVER)
        return ((high - low <= rounding) & ~exact) | left_over


def fit_in_one_pass(
    rows: Rows,
    schema: Schema,
    *,
    per_feature: bool,
    impute: bool,
    literal: bool = False,
) -> tuple[Scaling, float]:
    """Checks the values of rows without labels, and finds their centre and scale.

    Returns the scaling, whose gain is 1 unless it is `per_feature`; and the largest
    deviation that it leaves. Rows that are measured in that unit suit float32.
    """
    mean, variance, has_missing = _moments(rows, schema, impute)
    gain = np.ones_like(mean)
    if per_feature:
        tiny = np.sqrt(variance) <= _SINGLE_ROUNDING * np.abs(mean) + _LEFT_OVER
        if (variance[tiny] > 0).any() and not literal:  # Only then is it read again.
            weight = np.ones(len(rows.x)) if rows.weight is None else rows.weight
            variance[is_rounding(*range_of(rows.x, weight > 0))] = 0
        gain /= np.where(variance > 0, np.sqrt(variance), np.inf)
    unit = np.max(gain * np.sqrt(variance)) or np.abs(mean).max() or 1
    return Scaling(offset=mean, gain=gain, impute=has_missing), float(unit)


def _moments(
    rows: Rows, schema: Schema, impute: bool
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each feature's mean and variance, and whether any value is missing."""
    d, has_missing = rows.x.shape[1], False
    # Sums about one of a feature's own values do not cancel, and are 0 for a constant.
    origin, sums = np.full(d, np.nan), np.zeros((3, d))
    for block in blocks(rows.x):
        x = copy_rows(rows.x, block).astype(float, copy=False)
        finite = bool(np.isfinite(x).all())
        if not finite:
            refuse_values(x, rows, block.start, schema, allow_missing=impute)
            has_missing = True
        weight = np.ones(len(x))
        if rows.weight is not None:
            weight = rows.weight[block]
            x, weight = x[weight > 0], weight[weight > 0]
        if np.isnan(origin).any():
            own = np.fmax.reduce(x, initial=np.nan)
            origin = np.where(np.isnan(origin), own, origin)
        sums[0] += weight.sum() if finite else weight @ ~np.isnan(x)
        with np.errstate(over="ignore", invalid="ignore"):
            x -= origin
            if not finite:
                x[np.isnan(x)] = 0
            sums[1] += weight @ x
            sums[2] += weight @ np.square(x, out=x)
    if not np.isfinite(sums).all():
        feature = schema.column(int(np.isfinite(sums).all(0).argmin()))
        raise InputError(f"{rows.source}, {feature}: the variance overflows float64")
    shift, square = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    return np.nan_to_num(origin) + shift, np.maximum(square - shift**2, 0), has_missing
