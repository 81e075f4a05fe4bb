"""The nearest neighbour, by Euclidean or two-sided tangent distance.

>>> import jaxmargin
>>> from sklearn.datasets import load_digits
>>> x, y = load_digits(return_X_y=True)
>>> model = fit(jaxmargin.make_batch(x[64:], y[64:]), image_shape=(8, 8), candidates=8)
>>> model.predict(x[:4]).tolist()
[0, 1, 2, 3]
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import (
    as_array,
    as_float,
    map_blocks,
    matmul,
    namespace,
    weighted_mean,
)
from jaxmargin._base.containers import container, static, stored
from jaxmargin.errors import check_count, check_single
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.tangent.two_sided import between_planes, check_images, plane_of
from jaxmargin.training import Batch

__all__ = ["Neighbours", "fit"]

_BLOCK_ROWS = 256


@stored("Neighbours")
@container
class Neighbours:
    """Labelled rows. A new row takes the label of the nearest one.

    Attributes:
      x: The rows, (rows, features).
      labels: Their class numbers, (rows,); -1 marks a row that is not used.
      shape: The shape of the images for two-sided distance, or None for Euclidean
        distance. The images' background must be 0.
      blur: The standard deviation, in pixels, with which those images are smoothed.
      candidates: How many rows are measured exactly for each new row. They are those
        nearest to it by Euclidean distance.
      invariance: What gives any rows their tangents, for two-sided distance.
    """

    x: Array
    labels: Array
    shape: tuple[int, ...] | None = static(None)
    blur: float = static(0.75)
    candidates: int = static(200)
    invariance: Invariance | None = None

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self.x.shape[1]

    @property
    def n_vectors(self) -> Array:
        """How many rows are in use. Their tangents are not stored."""
        return jnp.sum(self.labels != UNUSED)

    @property
    def n_classes(self) -> int:
        """One more than the highest class number."""
        return int(np.asarray(self.labels).max()) + 1

    @property
    def dtype(self) -> np.dtype:
        """The type that distances are computed in."""
        return self.x.dtype

    def predict(self, x: ArrayLike) -> Array:
        """Gives each row the class of its nearest neighbour.

        Args:
          x: Rows in the units of the stored ones, (rows, features).

        Returns:
          Class numbers, (rows,). A row that is not finite gets -1.
        """
        return self._nearest(x)[0]

    def remoteness(self, x: ArrayLike) -> Array:
        """How unlike the training data each row is.

        Args:
          x: As for `predict`.

        Returns:
          The squared distance to the nearest stored row, (rows,).
        """
        return self._nearest(x)[1]

    @jax.jit
    def _nearest(self, x: ArrayLike) -> tuple[Array, Array]:
        check_single("model", self.labels.ndim - 1)
        used = self.labels != UNUSED
        planes = self._planes(self.x)
        origin = weighted_mean(planes[:, 0], used.astype(self.dtype))
        points = planes[:, 0] - origin
        half_norms = jnp.where(used, jnp.sum(points * points, axis=1) / 2, jnp.inf)

        def shortlist(plane: Array) -> Array:
            closeness = matmul(points, plane[0] - origin) - half_norms
            return lax.top_k(closeness, min(self.candidates, len(points)))[1]

        def nearest(query: tuple[Array, Array]) -> tuple[Array, Array]:
            plane, rows = query
            if len(plane) == 1:  # Subtracting settles what the product rounded.
                z = jnp.sum((planes[rows, 0] - plane[0]) ** 2, axis=1)
            else:
                z = jax.vmap(between_planes, (None, 0))(plane, planes[rows])
            z = jnp.where(used[rows], z, jnp.inf)
            label = self.labels[rows[z.argmin()]]
            return jnp.where(jnp.isfinite(z.min()), label, -1), z.min()

        queries = self._planes(as_float(x))
        rows = lax.map(shortlist, queries, batch_size=min(len(queries), _BLOCK_ROWS))
        return lax.map(nearest, (queries, rows))

    def validate(self) -> None:
        """Raises `InputError` unless the arrays are finite, labelled rows."""
        TangentModel(vectors=self.x[:, None], labels=self.labels).validate()
        check_count("candidates", self.candidates)
        if self.shape is not None:
            check_images(self.shape, self.blur, self.n_features, self.invariance)

    def _planes(self, x: Array) -> Array:
        if self.shape is None and self.invariance is None:
            return x[:, None]
        how = self.shape or (), self.blur, self.invariance
        return map_blocks(jax.vmap(lambda row: plane_of(row, *how)), x)


def fit(
    data: Batch,
    image_shape: tuple[int, ...] | None = None,
    *,
    blur: float = 0.75,
    candidates: int | None = None,
    invariance: Invariance | None = None,
) -> Neighbours:
    """Makes a nearest-neighbour classifier, by storing the training rows.

    Args:
      data: The training set. `x` is (rows, features), and `y` holds class numbers from
        0. Rows of weight 0 are never neighbours; other weights make no difference.
      image_shape: (height, width) or (height, width, channels), for two-sided tangent
        distance between images whose background is 0. None gives Euclidean distance.
      blur: The standard deviation, in pixels, with which those images are smoothed.
      candidates: How many of the rows nearest by Euclidean distance are measured
        exactly; by default 200 for two-sided distance, and otherwise 4.
      invariance: Asks for two-sided distance by its tangents, for rows of any kind.

    Returns:
      The classifier.

    Raises:
      InputError: The rows are not images of that shape, or a setting is out of range.
    """
    if candidates is None:
        candidates = 4 if image_shape is None and invariance is None else 200
    if image_shape is not None:
        image_shape = tuple(image_shape)
        check_images(image_shape, blur, data.x.shape[1], invariance)
    labels = namespace(data.weight).where(data.weight > 0, data.y, UNUSED)
    return Neighbours(
        x=data.x,
        labels=as_array(labels, jnp.int32),
        shape=image_shape,
        blur=blur,
        candidates=check_count("candidates", candidates),
        invariance=invariance,
    )
