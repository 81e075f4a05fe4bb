"""Labelled centroids with orthonormal tangents, as the arrays that distances read."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, inner, matmul
from jaxmargin.errors import InputError

UNUSED = -1


class Subspaces:
    """The arrays of a `TangentModel`, and the views and sizes that follow from them."""

    vectors: Array
    labels: Array

    @property
    def centroids(self) -> Array:
        """Each model's centroid, (models, features)."""
        return self.vectors[..., 0, :]

    @property
    def tangents(self) -> Array:
        """Each model's tangents, (models, k, features)."""
        return self.vectors[..., 1:, :]

    @property
    def n_features(self) -> int:
        """The length of a row that the models can classify."""
        return self.vectors.shape[-1]

    @property
    def n_vectors(self) -> Array:
        """How many centroids and tangents are in use."""
        per_model = 1 + (self.tangents != 0).any(-1).sum(-1)
        return (per_model * (self.labels != UNUSED)).sum(-1)

    @property
    def n_classes(self) -> int:
        """One more than the highest class number."""
        try:
            return int(np.asarray(self.labels).max()) + 1
        except jax.errors.TracerArrayConversionError:
            raise InputError(
                "under jit, the model needs n_columns, the number of classes"
            ) from None

    @property
    def dtype(self) -> np.dtype:
        """The type that the models compute in."""
        return self.vectors.dtype


def orthonormalize(tangents: ArrayLike) -> Array:
    """Makes the rows of a matrix orthonormal, in order, by Gram-Schmidt.

    Args:
      tangents: One direction in each row, (k, features).

    Returns:
      Orthonormal rows with the same span, (k, features). A row that is zero, or that
      depends on the rows before it, comes back as zero. QR would give it an arbitrary
      direction.
    """
    rows = as_float(tangents)
    chex.assert_rank(rows, 2)
    if len(rows) == 0:
        return rows
    tolerance = (100 * jnp.finfo(rows.dtype).eps) ** 2

    def add(j: Array, basis: Array) -> Array:
        rest = rows[j]
        for _ in range(2):  # The second pass removes the rounding error of the first.
            rest -= matmul(matmul(basis, rest), basis)
        squared = jnp.sum(rest * rest)
        spent = squared <= tolerance * jnp.sum(rows[j] ** 2)
        unit = rest * lax.rsqrt(jnp.where(spent, 1, squared))
        return basis.at[j].set(jnp.where(spent, 0, unit))

    return lax.fori_loop(0, len(rows), add, jnp.zeros_like(rows))


def is_centroid(vectors: Array) -> Array:
    """A (1 + k, 1) mask that picks the centroids out of stacked vectors."""
    return (jnp.arange(vectors.shape[-2]) == 0)[:, None]


def retract(vectors: Array) -> Array:
    """`orthonormalize` for stacked vectors whose tangents have moved by one step.

    With L Lᵀ = T Tᵀ, the rows of L⁻¹ T are those of Gram-Schmidt, at the cost of two
    small products. Centroids and zero tangents get a row of the identity in L, and
    so pass through. Dependent tangents give NaN.
    """
    size = vectors.shape[-2]
    if size == 1:
        return vectors
    eye = jnp.eye(size, dtype=vectors.dtype)
    gram = inner(vectors, vectors)
    untouched = is_centroid(vectors) | is_centroid(vectors).T | (eye > 0) & (gram == 0)
    return matmul(_inverse_factor(jnp.where(untouched, eye, gram)), vectors)


def _inverse_factor(gram: Array) -> Array:
    """L⁻¹, where L Lᵀ = gram, by Gaussian elimination in place.

    With the stack along the last axis, that is quicker than LAPACK for small matrices.
    """
    size = gram.shape[-1]
    i, k = jnp.indices((size, size, 1))[:2]

    def eliminate(j: Array, a: Array) -> Array:
        row, column = (lax.dynamic_index_in_dim(a, j, axis) for axis in (0, 1))
        factor = jnp.where(i > j, column / lax.dynamic_index_in_dim(row, j, 1), 0)
        return jnp.where((i > j) & (k == j), -factor, a - factor * row)

    stack = gram.reshape(-1, size, size).transpose(1, 2, 0)
    a = lax.fori_loop(0, size - 1, eliminate, stack)
    pivots = jnp.where(i == k, a, 0).sum(1, keepdims=True)
    inverse = jnp.where(i > k, a, i == k) * lax.rsqrt(pivots)
    return inverse.transpose(2, 0, 1).reshape(gram.shape)
