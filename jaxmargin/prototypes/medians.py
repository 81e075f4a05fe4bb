"""One made-up row that stands for several real ones. This is host code."""

from collections.abc import Callable, Sequence

import numpy as np

Rounding = Callable[[np.ndarray], np.ndarray]

_FEW_VALUES = 20
_QUARTILES = np.array([[0.25], [0.5], [0.75]])


class Medians:
    """Describes any subset of some rows, and recognises those rows.

    Args:
      x: The rows, (rows, features). NaN is a missing value.
      categories: The features that together mark one category, for each such column.
        Any other feature of just two values is a category by itself.
      rounding: Moves rows to the nearest that the table could hold.

    Attributes:
      is_fine: Whether some column has many values. If none has, rows are equal by
        chance, and a made-up one may well be real too.
      is_category: Marks the features of categories, (features,).
      dtype: The rows' type.
      first_copies: For each row, the position of the first that equals it.
    """

    def __init__(
        self,
        x: np.ndarray,
        categories: Sequence[Sequence[int]],
        rounding: Rounding | None = None,
    ) -> None:
        self._x, self._rounding, self.dtype = x, rounding, x.dtype
        values = [np.unique(own[~np.isnan(own)]) for own in x.T]
        # Cells count as equal within a small part of the usual gap between values.
        self._step = np.array(
            [np.median(np.diff(v)) / 997 if len(v) > 1 else 1 for v in values], float
        )
        self._real: dict[bytes, int] = {}
        self.first_copies = np.array(
            [self._real.setdefault(key, i) for i, key in enumerate(self._keys(x))]
        )
        self.is_fine = max(map(len, values)) > min(_FEW_VALUES, len(self._real) // 2)

        marked = {j for own in categories for j in own}
        pairs = [[j] for j, v in enumerate(values) if len(v) == 2 and j not in marked]
        columns = [*map(list, categories), *pairs]
        self._marks = np.array([j for own in columns for j in own], int)
        self._column = np.repeat(np.arange(len(columns)), [*map(len, columns)] or 0)
        self.is_category = np.isin(np.arange(x.shape[1]), self._marks)
        self._numbers = np.flatnonzero(~self.is_category)
        self._codes = np.zeros((len(x), len(columns)), np.int32)
        for i, own in enumerate(columns):
            self._codes[:, i] = _number_patterns(x[:, own])

    def of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The typical row of those at these positions, and each feature's spread.

        A number gets its median, or a gap if most rows have one; its spread is the
        distance between its quartiles. A category gets its commonest value; its spread
        is the share of the rows that have another.
        """
        typical, spread = np.empty((2, self._x.shape[1]))
        low, typical[self._numbers], high = _quartiles(self._x[rows][:, self._numbers])
        spread[self._numbers] = high - low
        codes = self._codes[rows]
        codes = codes + (codes.max(initial=0) + 1) * np.arange(codes.shape[1])
        alike = np.bincount(codes.ravel())[codes]
        typical[self._marks] = self._x[rows[alike.argmax(0)][self._column], self._marks]
        spread[self._marks] = 1 - alike.max(0)[self._column] / len(rows)
        return typical if self._rounding is None else self._rounding(typical), spread

    def are_real(self, x: np.ndarray) -> np.ndarray:
        """Marks those of `x`, (rows, features), that are among the rows."""
        return np.array([key in self._real for key in self._keys(x)])

    def _keys(self, x: np.ndarray) -> list[bytes]:
        return [
            row.tobytes() for row in np.nan_to_num(np.rint(x / self._step) + 0, nan=0.5)
        ]


def _number_patterns(x: np.ndarray) -> np.ndarray:
    """Gives equal rows of marks the same number."""
    return np.where(
        np.isnan(x).any(1), 0, 1 + (x > np.fmin.reduce(x)) @ (1 + np.arange(x.shape[1]))
    )


def _quartiles(x: np.ndarray) -> np.ndarray:
    """(3, features). Each lies midway between two cells, so that it is no row's own."""
    ordered, present = np.sort(x, axis=0), np.count_nonzero(~np.isnan(x), axis=0)
    below = (_QUARTILES * (present - 1)).astype(int)
    found = sum(
        np.take_along_axis(ordered, np.minimum(below + i, present - 1), 0)
        for i in (0, 1)
    )
    return np.where(2 * present > len(x), found / 2, np.nan)
