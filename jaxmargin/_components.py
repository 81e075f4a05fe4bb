"""Principal axes as a model. `jaxmargin.gha.Components` is its public name."""

import dataclasses

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, matmul, where_to_compute
from jaxmargin._base.containers import container, stored
from jaxmargin.errors import InputError


@stored("Components")
@container
class Components:
    """Principal axes, which compress a row to k coordinates and rebuild it from them.

    Attributes:
      mean: The centre of the data, (features,).
      vectors: The axes, one in each row: (k, features).
      eigenvalues: The variance along each axis, (k,). It divides by n, not n - 1.
      total_variance: The variance summed over all features.
    """

    mean: Array
    vectors: Array
    eigenvalues: Array
    total_variance: Array

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return len(self.mean)

    def project(self, x: ArrayLike) -> Array:
        """Finds the coordinates of rows on the axes.

        Args:
          x: Rows in the units that the axes were fitted in, (..., features). The mean
            is subtracted here.

        Returns:
          The coordinates, (..., k).
        """
        return matmul(as_float(x) - self.mean, self.vectors.T)

    def reconstruct(self, y: ArrayLike) -> Array:
        """Rebuilds rows from their coordinates.

        Args:
          y: Coordinates, as `project` gives them: (..., k).

        Returns:
          The rows, with the mean added back: (..., features).
        """
        return self.mean + matmul(as_float(y), self.vectors)

    # A `Projector` uses these NumPy forms, which keep float64 and compile nothing.

    def _project_on_host(self, x: np.ndarray) -> np.ndarray:
        axes = np.asarray(self.vectors).T
        return x @ axes - np.asarray(self.mean) @ axes

    def _reconstruct_on_host(self, y: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean) + y @ np.asarray(self.vectors)

    def validate(self) -> None:
        """Raises unless the arrays fit together and are finite."""
        shapes = np.shape(self.eigenvalues) + np.shape(self.mean)
        if np.ndim(self.mean) != 1 or len(shapes) != 2 or self.vectors.shape != shapes:
            raise InputError("the components' shapes do not match")
        if not all(np.isfinite(np.asarray(a)).all() for a in jax.tree.leaves(self)):
            raise InputError("the components are not finite")


def ordered(model: Components) -> Components:
    """Sorts the axes by falling variance, each with its largest entry positive."""
    xp, model = where_to_compute(model)
    order = xp.argsort(-model.eigenvalues, stable=True)
    vectors = model.vectors[order]
    flip = vectors.max(1, keepdims=True) < -vectors.min(1, keepdims=True)
    vectors = xp.where(flip, -vectors, vectors)
    return dataclasses.replace(
        model, vectors=vectors, eigenvalues=model.eigenvalues[order]
    )
