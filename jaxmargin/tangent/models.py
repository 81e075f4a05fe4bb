"""A set of tangent models: labelled centroids, each with orthonormal tangents."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, matmul
from jaxmargin._containers import container, stored
from jaxmargin.errors import InputError, check_number

UNUSED = -1


@stored("TangentModel")
@container
class TangentModel:
    """Labelled affine subspaces. A point takes the label of the nearest one.

    Attributes:
      vectors: Each model's centroid, then its tangents: (models, 1 + k, features).
        They are stacked so that one matrix product gives every distance. A model's
        tangents are orthonormal, except that those it does not need are zero.
      labels: Each model's class number, (models,); -1 marks an unused model.
      sharpness: Turns distances into probabilities, once it has been calibrated.
      floor: The same; see `tangent.calibration`.
    """

    vectors: Array
    labels: Array
    sharpness: Array | None = None
    floor: Array | None = None

    @property
    def centroids(self) -> Array:
        """(models, features)."""
        return self.vectors[..., 0, :]

    @property
    def tangents(self) -> Array:
        """(models, k, features)."""
        return self.vectors[..., 1:, :]

    @property
    def n_features(self) -> int:
        """The length of a row that the models can classify."""
        return self.vectors.shape[-1]

    @property
    def n_vectors(self) -> Array:
        """How many centroids and tangents are in use."""
        per_model = 1 + jnp.any(self.tangents != 0, axis=-1).sum(-1)
        return jnp.sum(per_model * (self.labels != UNUSED), axis=-1)

    @property
    def n_classes(self) -> int:
        """One more than the highest class number."""
        return int(np.max(self.labels)) + 1

    @property
    def dtype(self) -> np.dtype:
        """The type that the models compute in."""
        return self.vectors.dtype

    def predict(self, x: ArrayLike) -> Array:
        """The class number of each row; -1 for a row that is not finite."""
        from jaxmargin.tangent.distance import predict

        return predict(self, x)

    def probabilities(self, x: ArrayLike) -> Array:
        """The probability of each class, (rows, classes); NaN without a `sharpness`."""
        from jaxmargin.tangent.calibration import class_distances, probabilities

        if self.sharpness is None:
            return jnp.full((np.shape(x)[0], self.n_classes), jnp.nan)
        z = class_distances(self, x, self.n_classes)
        return probabilities(
            z, self.sharpness, 0.0 if self.floor is None else self.floor
        )

    def certified_radius(self, x: ArrayLike, gain: ArrayLike = 1.0) -> np.ndarray:
        """`tangent.certified_radius` on the host, where any float64 gain fits."""
        from jaxmargin.tangent.certificates import certified_radius

        largest = np.abs(gain).max()
        return np.asarray(certified_radius(self, x, gain / largest), float) / largest

    def validate(self) -> None:
        """Raises `InputError` unless the arrays are one set of finite models."""
        vectors, labels = np.asarray(self.vectors), np.asarray(self.labels)
        if vectors.ndim != 3 or vectors.size == 0 or labels.shape != vectors.shape[:1]:
            raise InputError(
                f"vectors of shape {vectors.shape} and labels of shape {labels.shape} "
                "are not one set of tangent models"
            )
        if labels.dtype.kind != "i" or labels.min() < -1 or labels.max() < 0:
            raise InputError("the models' labels are not class numbers")
        if vectors.dtype.kind != "f" or not np.isfinite(vectors).all():
            raise InputError(
                "the models' vectors are not finite; did training diverge?"
            )
        for name, value in (("sharpness", self.sharpness), ("floor", self.floor)):
            if value is not None:
                check_number(name, np.asarray(value).tolist())


class OnSubspaces:
    """The sizes of a model that classifies in its own way by tangent models."""

    subspaces: TangentModel

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self.subspaces.n_features

    @property
    def n_vectors(self) -> Array:
        """How many centroids and tangents are in use."""
        return self.subspaces.n_vectors

    @property
    def n_classes(self) -> int:
        """One more than the highest class number."""
        return self.subspaces.n_classes

    @property
    def dtype(self) -> np.dtype:
        """The type that the model computes in."""
        return self.subspaces.dtype


def make_model(
    centroids: ArrayLike, tangents: ArrayLike | None, labels: ArrayLike
) -> TangentModel:
    """Builds models from any tangents, or from None for plain prototypes.

    >>> model = make_model(jnp.zeros((1, 2)), jnp.array([[[0, 5]]]), jnp.array([0]))
    >>> model.tangents.tolist()
    [[[0.0, 1.0]]]
    """
    centroids, labels = as_float(centroids), jnp.asarray(labels, jnp.int32)
    chex.assert_rank(labels, 1)
    chex.assert_shape(centroids, (len(labels), None))
    vectors = centroids[:, None]
    if tangents is not None:
        tangents = as_float(tangents)
        chex.assert_shape(tangents, (len(labels), None, centroids.shape[1]))
        vectors = jnp.concatenate([vectors, jax.vmap(orthonormalize)(tangents)], axis=1)
    return TangentModel(vectors=vectors, labels=labels)


def orthonormalize(tangents: ArrayLike) -> Array:
    """Gram-Schmidt on the rows of a (k, features) matrix.

    A row that is zero, or that depends on the rows before it, comes back as zero.
    QR would give it an arbitrary direction.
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
    gram = matmul(vectors, vectors.mT)
    untouched = is_centroid(vectors) | is_centroid(vectors).T | (gram == 0)
    lower = lax.linalg.cholesky(jnp.where(untouched, eye, gram), symmetrize_input=False)
    # Solving for the small inverse and multiplying is faster than solving for T.
    inverse = lax.linalg.triangular_solve(
        lower, jnp.broadcast_to(eye, lower.shape), left_side=True, lower=True
    )
    return matmul(inverse, vectors)
