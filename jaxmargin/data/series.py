"""Series of different lengths, resampled to rows of one length."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.data import limits
from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.errors import InputError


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


def is_ragged(x: object, lists_too: bool = False) -> bool:
    """Whether `x` lists arrays that differ in shape. A short list may be a slip."""
    is_boxed = isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1
    rows = x if isinstance(x, list | tuple) else [*np.asarray(x)] if is_boxed else []
    if not (rows and (lists_too or getattr(rows[0], "shape", ()))):
        return False
    try:
        return (is_boxed and np.ndim(rows[0]) > 0) or len({*map(np.shape, rows)}) > 1
    except ValueError:  # Even the channels of one row differ.
        return True


def read_series(x: ArrayLike, source: str, like: Schema | None = None) -> Dataset:
    """`of_one_length` for arrays of (steps,) or (channels, steps), with a warning."""
    try:
        rows = [np.atleast_2d(np.asarray(row, float)) for row in x]  # type: ignore
    except (TypeError, ValueError) as error:
        raise InputError(f"{source}: a series must hold numbers; {error}") from None
    for i, row in enumerate(rows):
        if row.ndim != 2 or len(row) != len(rows[0]):
            raise InputError(
                f"{source}: row 0 has the shape {rows[0].shape}, and row {i} has "
                f"{row.shape}; series are (channels, steps), and may differ only in "
                "their steps, so transpose any that are (steps, channels)"
            )
    found = of_one_length([*map(list, rows)], source, like)
    for message in found.warnings if like else found.notes:
        warnings.warn(message, stacklevel=3)
    return found


def fitted_to(x: ArrayLike, schema: Schema) -> ArrayLike:
    """New series at a model's length, as a stack. Other rows stay as they are."""
    if (shape := schema.signal_shape) is None:
        return x
    if not is_ragged(x, lists_too=True) and (
        not schema.resamples or np.shape(x)[1:] in ((), shape, (schema.n_features,))
    ):
        return x
    found = read_series(x, "the data", schema).train.x
    return found.reshape(-1, *shape[-np.ndim(x[0]) :])  # type: ignore
