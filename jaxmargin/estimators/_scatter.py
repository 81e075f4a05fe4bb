"""What a stream's rows leave behind: their mean, and their scatter along a few axes."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxmargin.gha import Components

_SPARE_AXES = 10  # They keep what may become a principal axis later.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scatter:
    """A summary of rows, in float64, whose size does not grow with them.

    Attributes:
      weight: The number of rows, less what has been forgotten.
      mean: Their mean, (features,).
      axes: Orthonormal rows, by falling scatter: (axes, features).
      squares: The sum of the rows' squared coordinates on each, (axes,).
      total: The sum of their squared distances from the mean, which is exact.
    """

    weight: float
    mean: np.ndarray
    axes: np.ndarray
    squares: np.ndarray
    total: float

    @classmethod
    def of(cls, model: Components, n_rows: int) -> Self:
        """The summary of so many rows that have these principal axes."""
        return cls(
            weight=n_rows,
            mean=np.asarray(model.mean, float),
            axes=np.asarray(model.vectors, float),
            squares=np.asarray(model.eigenvalues, float) * n_rows,
            total=float(model.total_variance) * n_rows,
        )

    def faded(self, share: float) -> Self:
        """The same rows, with a share of their weight."""
        return dataclasses.replace(
            self,
            weight=self.weight * share,
            squares=self.squares * share,
            total=self.total * share,
        )

    def with_rows(self, x: np.ndarray, learned: np.ndarray) -> Self:
        """Adds rows, whose principal axes are roughly `learned`, (k, features).

        One step of subspace iteration from those and the old axes condenses the rows to
        a few that have nearly their scatter. No variance is ever overstated.
        """
        n, size = len(x), len(learned) + _SPARE_AXES
        mean = x.mean(0, dtype=float)
        x, weight = x - mean, self.weight + n
        shift = (mean - self.mean) * np.sqrt(self.weight * n / weight)
        total = self.total + float(np.vdot(x, x) + shift @ shift)
        if n > len(learned) + size:
            spare = x[:: n // size][: size - len(self.axes)]
            probes = np.vstack([learned, self.axes, spare])
            for _ in range(2):
                probes = np.linalg.qr(x @ probes.T)[0].T @ x
            x = probes
        stack = np.vstack([self._factor(), x, shift])
        axes, lengths, _ = np.linalg.svd(stack.T, full_matrices=False)
        return type(self)(
            weight=weight,
            mean=self.mean + (mean - self.mean) * (n / weight),
            axes=axes.T[:size].copy(),
            squares=lengths[:size] ** 2,
            total=total,
        )

    def along(self, vectors: np.ndarray) -> Components:
        """These axes, (k, features), with the rows' mean and variances."""
        fields: dict[str, Any] = {
            "mean": self.mean,
            "vectors": vectors,
            "eigenvalues": ((self._factor() @ vectors.T) ** 2).sum(0) / self.weight,
            "total_variance": np.asarray(self.total / self.weight),
        }
        return Components(**fields)

    def _factor(self) -> np.ndarray:
        return np.sqrt(self.squares)[:, None] * self.axes
