"""A set of tangent models: labelled centroids, each with orthonormal tangents."""

import contextlib
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, map_blocks
from jaxmargin._base.containers import container, static, stored
from jaxmargin._base.derivatives import differentiated_as, refuse
from jaxmargin.errors import InputError, check_number, check_single
from jaxmargin.margins import class_margins
from jaxmargin.tangent import certificates, classes, distance
from jaxmargin.tangent.subspaces import Subspaces, orthonormalize

_UNCALIBRATED = (
    "this model has no probabilities to differentiate; give it some by "
    "tangent.calibrate, or use its margins"
)


@stored("TangentModel")
@container
class TangentModel(Subspaces):
    """A classifier made of tangent models. A row takes the label of the nearest one.

    A tangent model is an affine subspace: a point, called the centroid, and k
    orthonormal directions through it, called the tangents.

    Attributes:
      vectors: Each model's centroid, then its tangents: (models, 1 + k, features). They
        are stacked so that one matrix product gives every distance. A model's tangents
        are orthonormal, except that those it does not need are zero.
      labels: Each model's class number, (models,); -1 marks an unused model.
      sharpness: How fast a class's probability falls as its distance grows. It is None
        until the model has been calibrated.
      floor: The other calibrated number, a squared distance. Classes whose squared
        distances differ by much less than it get more nearly equal probabilities.
      bias: A term in each class's log odds, (classes,), by which the mean probabilities
        match the classes' frequencies. It is None where they do so without.
      n_columns: How many classes `probabilities` and `decision_function` cover. `jit`
        cannot read the labels, so a model that gets its `sharpness` there must be given
        this. Any other calibrated model fills it in for itself.
    """

    vectors: Array
    labels: Array
    sharpness: Array | None = None
    floor: Array | None = None
    bias: Array | None = None
    n_columns: int | None = static(None, derived=True)

    def __post_init__(self) -> None:
        if self.sharpness is None:
            return
        # JAX also builds a model around tracers, gradients and placeholders.
        unreadable = () if self.n_columns is None else (TypeError, ValueError)
        with contextlib.suppress(*unreadable):
            n_columns = max(self.n_columns or 0, self.n_classes)
            object.__setattr__(self, "n_columns", n_columns)

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self.__post_init__()  # The first release's pickles have no n_columns.

    def predict(self, x: ArrayLike) -> Array:
        """Gives each row the class of its nearest model.

        Args:
          x: Rows in the units that the models were trained in, (rows, features).

        Returns:
          Class numbers, (rows,). A row that is not finite gets -1.
        """
        return distance.predict(self, as_float(x))

    def probabilities(self, x: ArrayLike) -> Array:
        """The probability of each class, from the distances to its nearest model.

        It works under `jit`, also with the model as an argument.

        Args:
          x: Rows in the units that the models were trained in, (rows, features).

        Returns:
          Probabilities, (rows, classes). All are NaN until the model has a
          `sharpness`, which `tangent.calibrate` gives it.
        """
        check_single("model", self.vectors.ndim - 3)
        if self.sharpness is None:
            shape = len(as_float(x)), self.n_columns or len(self.labels)
            blank = differentiated_as(
                refuse(_UNCALIBRATED), lambda *_: jnp.full(shape, jnp.nan)
            )
            return blank(self.vectors, as_float(x))
        z = classes.distances(self.vectors, self.labels, as_float(x), self.n_columns)
        return jax.jit(classes.probabilities)(z, self.sharpness, self.floor, self.bias)

    def decision_function(self, x: ArrayLike) -> Array:
        """The margin that each row has if each class is its true one.

        It is (zₙ - zₚ) / (zₙ + zₚ + floor), so that it ranks rows as `probabilities`
        does. Under `jit`, a model that is an argument needs `n_columns`.

        Args:
          x: Rows in the units that the models were trained in, (rows, features).

        Returns:
          Margins in [-1, 1], (rows, classes). Only the predicted class's is positive.
        """
        n_classes = self.n_columns or self.n_classes
        z = classes.distances(self.vectors, self.labels, as_float(x), n_classes)
        return class_margins(z, 0.0 if self.floor is None else self.floor)

    def remoteness(self, x: ArrayLike) -> Array:
        """How unlike the training data each row is.

        Args:
          x: (rows, features).

        Returns:
          The squared distance to the nearest model, (rows,).
        """
        as_one_class = jnp.minimum(self.labels, 0)
        return classes.distances(self.vectors, as_one_class, as_float(x), 1)[:, 0]

    certified_radius = certificates.certified_radius

    @jax.jit
    def nearest_points(self, x: ArrayLike) -> tuple[Array, Array, Array]:
        """What explains each row's label: its nearest model, and that model's rival.

        Args:
          x: (rows, features).

        Returns:
          The two models' numbers, (rows, 2); their classes, (rows, 2); and the point of
          each that is nearest the row, (rows, 2, features).
        """

        def one_row(row: tuple[Array, Array]) -> Array:
            x, pair = row
            return x - distance.residuals(x, self.vectors[pair])

        x = as_float(x)
        found = distance.classify(self, x)
        pair = jnp.stack([found.winner, found.rival], axis=1)
        return pair, self.labels[pair], map_blocks(jax.vmap(one_row), (x, pair))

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
        if self.bias is not None:
            shape, finite = np.shape(self.bias), np.isfinite(self.bias).all()
            if len(shape) != 1 or shape[0] <= labels.max() or not finite:
                raise InputError("the bias is not one finite number for each class")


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
    """Builds a `TangentModel` from centroids and tangents of your own.

    Args:
      centroids: One point for each model, (models, features).
      tangents: Each model's directions, (models, k, features), which are
        orthonormalised here. None gives models that are plain points.
      labels: Each model's class number, (models,); -1 marks an unused model.

    Returns:
      The models. They are not calibrated, so they have no probabilities yet.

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
