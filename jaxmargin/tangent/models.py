"""A set of tangent models: labelled centroids, each with orthonormal tangents."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float
from jaxmargin._containers import container, stored
from jaxmargin.errors import InputError, check_number
from jaxmargin.tangent import calibration, certificates, distance
from jaxmargin.tangent.subspaces import Subspaces, orthonormalize


@stored("TangentModel")
@container
class TangentModel(Subspaces):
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

    def predict(self, x: ArrayLike) -> Array:
        """The class number of each row; -1 for a row that is not finite."""
        return distance.predict(self, x)

    def probabilities(self, x: ArrayLike) -> Array:
        """The probability of each class, (rows, classes); NaN without a `sharpness`."""
        if self.sharpness is None:
            return jnp.full((np.shape(x)[0], self.n_classes), jnp.nan)
        z = calibration.class_distances(self, x, self.n_classes)
        return calibration.probabilities(
            z, self.sharpness, 0.0 if self.floor is None else self.floor
        )

    def certified_radius(self, x: ArrayLike, gain: ArrayLike = 1.0) -> np.ndarray:
        """`tangent.certified_radius` on the host, where any float64 gain fits."""
        largest = np.abs(gain).max()
        return (
            np.asarray(certificates.certified_radius(self, x, gain / largest), float)
            / largest
        )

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
