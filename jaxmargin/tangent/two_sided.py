"""Two-sided tangent distance: the row slides along its own tangents, too.

    z = min over a, b of |x + Σ aᵢ Uᵢ - C - Σ bⱼ Tⱼ|² + stiffness · |a|²

The Uᵢ are the row's tangents at unit length: those of an `Invariance`, or else Simard's
seven for an image. A little stiffness keeps the minimum unique where they are
dependent, or lie in the model.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, matmul
from jaxmargin._base.containers import container, static, stored
from jaxmargin._base.derivatives import root
from jaxmargin.errors import InputError, check_number, check_single
from jaxmargin.invariances.images import as_image, smooth
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.invariances.warps import image_tangents
from jaxmargin.tangent.distance import residual
from jaxmargin.tangent.models import OnSubspaces, TangentModel
from jaxmargin.tangent.subspaces import UNUSED

STIFFNESS = 1e-4

_BLOCK_ROWS = 64


def plane_of(
    row: Array, shape: tuple[int, ...], blur: float, invariance: Invariance | None
) -> Array:
    """A row, smoothed if it has an image's shape, and then its tangents at length 1."""
    point = smooth(as_image(row, shape), blur).ravel() if shape else row
    if invariance is None:
        tangents = image_tangents(row, shape, blur)
    else:
        tangents = invariance.tangents(point)
    # The squares of a thickening would overflow long before the image's own.
    tangents = divide(tangents, jnp.abs(tangents).max(1, keepdims=True))
    tangents = divide(tangents, root(jnp.sum(tangents**2, axis=1, keepdims=True)))
    return jnp.vstack([point, tangents])


def slide(plane: Array, vectors: Array, stiffness: ArrayLike) -> tuple[Array, Array]:
    """z and the best a, between a row's plane and one model's stacked vectors."""
    own, r = plane[1:], residual(plane[0], vectors)
    shared = matmul(own, vectors[1:].T)
    gram = matmul(own, own.T) - matmul(shared, shared.T)
    pull = matmul(own, r)
    a = -jnp.linalg.solve(gram + stiffness * jnp.eye(len(own), dtype=r.dtype), pull)
    return jnp.maximum(jnp.sum(r * r) + jnp.sum(a * pull), 0), a


def two_sided_distance(
    first: ArrayLike,
    second: ArrayLike,
    shape: tuple[int, ...] = (),
    blur: float = 0.75,
    *,
    invariance: Invariance | None = None,
) -> Array:
    """Compares two rows in a way that forgives small distortions of either.

    Each image is smoothed, and stands for the plane that its `image_tangents` span
    through it. The distance is that between the two planes. Other rows need an
    `invariance`, and no `shape`.

    Args:
      first: A flattened image whose background is 0, (pixels,).
      second: Another one, (pixels,).
      shape: Their (height, width) or (height, width, channels).
      blur: The standard deviation of the smoothing, in pixels.
      invariance: Its tangents replace `image_tangents`.

    Returns:
      The squared distance, a scalar. It is symmetric in the two rows.

    >>> stroke = jnp.zeros((8, 8)).at[2:6, 3].set(1)
    >>> rows = stroke.ravel(), jnp.roll(stroke, 1, axis=1).ravel()
    >>> bool(two_sided_distance(*rows, (8, 8)) < 0.08)  # The Euclidean one is 8.
    True
    """
    rows = as_float(first), as_float(second)
    check_images(shape, blur, rows[0].size, invariance)
    return between_planes(*(plane_of(row, shape, blur, invariance) for row in rows))


def between_planes(first: Array, second: Array) -> Array:
    """z between two results of `plane_of`. Both are stiff, so it is symmetric."""
    tangents, delta = jnp.vstack([first[1:], second[1:]]), first[0] - second[0]
    gram = matmul(tangents, tangents.T)
    gram += STIFFNESS * jnp.eye(len(gram), dtype=gram.dtype)
    half = jax.scipy.linalg.solve_triangular(
        jnp.linalg.cholesky(gram), matmul(tangents, delta), lower=True
    )
    return jnp.maximum(jnp.sum(delta * delta) - jnp.sum(half * half), 0)


@stored("TwoSidedModel")
@container
class TwoSidedModel(OnSubspaces):
    """Tangent models that classify rows by two-sided distance.

    A row may slide along its own tangents to get nearer to a model. This model has
    no certified radius.

    Attributes:
      subspaces: The models, of smoothed images.
      stiffness: The penalty on the squared distance that a row slides.
      shape: The images' shape. Their background must be 0. Empty for other rows.
      blur: The standard deviation of the smoothing, in pixels.
      invariance: What gives a row its tangents, in place of `image_tangents`.
    """

    subspaces: TangentModel
    stiffness: ArrayLike = STIFFNESS
    shape: tuple[int, ...] = static(())
    blur: float = static(0.75)
    invariance: Invariance | None = None

    @jax.jit
    def distances(self, x: ArrayLike) -> Array:
        """Measures the two-sided distance from every image to every model.

        Args:
          x: Flattened images, (rows, pixels). They are smoothed here.

        Returns:
          Squared distances, (rows, models). Those to an unused model are infinite.
        """
        check_single("model", self.subspaces.vectors.ndim - 3)

        def one_row(row: Array) -> Array:
            plane = plane_of(row, self.shape, self.blur, self.invariance)
            to_each = jax.vmap(slide, (None, 0, None))
            z, _ = to_each(plane, self.subspaces.vectors, self.stiffness)
            return jnp.where(self.subspaces.labels == UNUSED, jnp.inf, z)

        x = as_float(x)
        return lax.map(one_row, x, batch_size=min(len(x), _BLOCK_ROWS))

    @jax.jit
    def predict(self, x: ArrayLike) -> Array:
        """Gives each image the class of its nearest model.

        Args:
          x: Flattened images, (rows, pixels). They are smoothed here.

        Returns:
          Class numbers, (rows,). A row that is not finite gets -1.
        """
        z = self.distances(x)
        return jnp.where(jnp.isfinite(z.min(1)), self.subspaces.labels[z.argmin(1)], -1)

    def remoteness(self, x: ArrayLike) -> Array:
        """How unlike the training data each row is.

        Args:
          x: As for `predict`.

        Returns:
          The squared distance to the nearest model, (rows,).
        """
        return self.distances(x).min(1)

    def validate(self) -> None:
        """Raises `InputError` unless the models are of images of this shape."""
        check_number("stiffness", np.asarray(self.stiffness).tolist())
        check_images(self.shape, self.blur, self.n_features, self.invariance)


def check_images(
    shape: tuple[int, ...], blur: float, n_features: int, invariance: Invariance | None
) -> None:
    """Raises `InputError` unless rows can be smoothed as images of this shape."""
    if not shape and invariance is not None:
        return
    check_number("blur", blur)
    if len(shape) not in (2, 3) or min(shape) < 1 or math.prod(shape) != n_features:
        raise InputError(f"rows of {n_features} features are not images of {shape}")
