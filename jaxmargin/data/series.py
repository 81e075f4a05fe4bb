"""Series of different lengths, resampled to rows of one length."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeGuard, cast

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.data import limits
from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame


def of_one_length(
    rows: Sequence[Sequence[np.ndarray]], source: str, like: Schema | None = None
) -> Dataset:
    """Series with the same channels as rows, interpolated if their lengths differ.

    The length is `like`'s, or else the longest, up to twice the median.
    """
    lengths = [len(channel) for row in rows for channel in row]
    if not min(lengths, default=0):
        raise InputError(f"{source} has a series with no values")
    own = len(rows[0]), min(max(lengths), int(2 * np.median(lengths)))
    channels, steps = (like and like.signal_shape) or own
    if channels != own[0]:
        raise InputError(
            f"{source} has series of {own[0]} channel(s), but the model takes "
            f"{channels}, as (channels, steps)"
        )
    limits.check_cells(len(rows), channels * steps, source)
    x = np.empty((len(lengths), steps))
    for i, values in enumerate(channel for row in rows for channel in row):
        if len(values) != steps:
            places = np.arange(steps) * (len(values) - 1) / max(1, steps - 1)
            values = np.interp(places, np.arange(len(values)), values)
        x[i] = values
    span = " to ".join(map(str, sorted({min(lengths), max(lengths)})))
    told = (f"resampled series of {span} steps to {steps}",) * (span != str(steps))
    is_expected, shape = like is None or like.resamples, (channels, steps)
    return Dataset(
        train=Rows(x=x.reshape(len(rows), -1), source=source),
        schema=Schema(
            n_features=channels * steps, signal_shape=shape, resamples=bool(told)
        ),
        notes=told if is_expected else (),
        warnings=() if is_expected else told,
    )


def is_nested(x: object) -> TypeGuard["DataFrame"]:
    """Whether `x` is sktime's kind of frame, with a pandas series in each cell."""
    if not (hasattr(x, "iat") and hasattr(x, "columns")) or cast("DataFrame", x).empty:
        return False
    return all(hasattr(x.iat[0, j], "iat") for j in range(len(x.columns)))


def channels_of(x: "DataFrame", like: Schema | None) -> list[object]:
    """A nested frame's columns, in a model's order if it has their names."""
    firsts = [n[:-3] for n in (like and like.names) or () if n.endswith("[0]")]
    own = {str(key): key for key in x.columns}
    if absent := [name for name in firsts if name not in own]:
        raise InputError(f"the data lacks the columns {', '.join(absent)}")
    return [own[name] for name in firsts or own]


def is_ragged(x: object, lists_too: bool = False) -> bool:
    """Whether `x` lists arrays that differ in shape. A short list may be a slip."""
    is_boxed = isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1
    rows = x if isinstance(x, list | tuple) else [*np.asarray(x)] if is_boxed else []
    if not (rows and (lists_too or getattr(rows[0], "shape", ()))):
        return is_nested(x)
    try:
        return (is_boxed and np.ndim(rows[0]) > 0) or len({*map(np.shape, rows)}) > 1
    except ValueError:  # Even the channels of one row differ.
        return True


def read_series(x: ArrayLike, source: str, like: Schema | None = None) -> Dataset:
    """`of_one_length` for arrays of (steps,) or (channels, steps), with a warning."""
    keys = channels_of(x, like) if is_nested(x) else []
    try:
        given = x[keys].to_numpy() if keys else map(np.atleast_2d, x)  # type: ignore
        rows = [[np.array(own, float, ndmin=1) for own in row] for row in given]
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: a series must hold numbers; {error}") from None
    for i, row in enumerate(rows):
        if len(row) != len(rows[0]) or any(own.ndim > 1 for own in row):
            raise InputError(
                f"{source}: row 0 has the shape {np.shape(rows[0])}, and row {i} has "
                f"{np.shape(row)}; series are (channels, steps), and may differ only "
                "in their steps, so transpose any that are (steps, channels)"
            )
    found = of_one_length(rows, source, like)
    for message in found.warnings if like else found.notes:
        warnings.warn(message, stacklevel=3)
    steps = range(found.schema.n_features // len(rows[0]))
    names = tuple(f"{key}[{step}]" for key in keys for step in steps) or None
    return replace(found, schema=replace(found.schema, names=names))


def fitted_to(x: ArrayLike, schema: Schema) -> ArrayLike:
    """New series at a model's length, as a stack. Other rows stay as they are."""
    if (shape := schema.signal_shape) is None:
        return x
    if not is_ragged(x, lists_too=True) and (
        not schema.resamples or np.shape(x)[1:] in ((), shape, (schema.n_features,))
    ):
        return x
    found = read_series(x, "the data", schema).train.x
    axes = 2 if is_nested(x) else np.ndim(x[0])  # type: ignore
    return found.reshape(-1, *shape[-axes:])
