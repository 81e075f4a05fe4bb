"""Padding to a few sizes, since each new shape costs a compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

_CHEAP_CELLS = 2**16
_MOST_PADDED_CELLS = 2**23


def bucket(n: int, *, least: int = 64, factor: int = 2) -> int:
    """The first of least, least * factor, least * factor², ... that holds `n`."""
    size = least
    while size < n:
        size *= factor
    return size


def close_bucket(n: int) -> int:
    """A size that holds `n` with under a quarter to spare, unless `n` is small."""
    unit = max(16, 2 ** (n.bit_length() - 3))
    return -(-n // unit) * unit


def row_bucket(n: int, width: int) -> int:
    """How many rows to pad `n` rows of `width` numbers to.

    A small table goes to the next power of 2. No table gains more than 65,536 numbers
    or an eighth of its rows, whichever is more, so a bucket makes no cliff in time. A
    large table stays as it is, since its copy would cost more than compiling does.
    """
    if n * width > _MOST_PADDED_CELLS:
        return n
    half = bucket(n) // 2
    cheap = 2 ** (max(1, _CHEAP_CELLS // width).bit_length() - 1)
    unit = max(min(half, cheap), half // 8)
    return max(-(-n // unit) * unit, min(cheap, bucket(1)))


def pad_rows(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers repeated until there are `size`, and a mask of the real ones."""
    return np.resize(rows, size), np.arange(size) < len(rows)


def on_padded(f: Callable[[Any], Any], x: Any) -> Any:
    """`f(x)` in NumPy arrays, for an `f` that treats each row alone.

    It is given the rows' whole bucket, so that nearby sizes share its program.
    """
    n, spare = len(x), row_bucket(*x.shape) - len(x)
    found = f(np.pad(np.asarray(x), ((0, spare), (0, 0))) if spare else x)
    return jax.tree.map(lambda a: np.asarray(a)[:n], found)
