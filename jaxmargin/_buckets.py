"""Padding to a few sizes, since each new shape costs a compilation."""

import numpy as np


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


def pad_rows(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers repeated until there are `size`, and a mask of the real ones."""
    return np.resize(rows, size), np.arange(size) < len(rows)
