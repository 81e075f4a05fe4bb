"""One-sided tangent distance, and classification by the nearest model."""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, inner, map_blocks, matmul, weighted_mean
from jaxmargin._base.containers import container
from jaxmargin.errors import check_single
from jaxmargin.margins import relative_margin, split_by_class
from jaxmargin.tangent.subspaces import UNUSED, Subspaces, is_centroid


def tangent_distance(x: ArrayLike, centroid: ArrayLike, tangents: ArrayLike) -> Array:
    """The squared distance from one point to one model with orthonormal tangents.

    With δ = x - C and αⱼ = δ·Tⱼ, this is z = |δ|² - Σ αⱼ². It is computed as |δ - Σ αⱼ
    Tⱼ|², which does not cancel. `distances` is the fast, batched form.

    Args:
      x: The point, (features,).
      centroid: The model's centroid C, (features,).
      tangents: Its tangents T, (k, features). They must be orthonormal, or zero.

    Returns:
      z, a scalar in the squared units of `x`.

    >>> x, tangents = jnp.array([3.0, 4.0]), jnp.array([[1.0, 0.0]])
    >>> float(tangent_distance(x, jnp.zeros(2), tangents))
    16.0
    """
    x, centroid, tangents = as_float(x), as_float(centroid), as_float(tangents)
    chex.assert_rank(x, 1)
    chex.assert_equal_shape([x, centroid])
    chex.assert_shape(tangents, (None, len(x)))
    return jnp.sum(residual(x, jnp.concatenate([centroid[None], tangents])) ** 2)


def residual(x: Array, vectors: Array) -> Array:
    """δ - Σ αⱼ Tⱼ: a point less its reconstruction by one model's stacked vectors."""
    delta, tangents = x - vectors[0], vectors[1:]
    return delta - matmul(matmul(tangents, delta), tangents)


# A point's residuals from several models, (models, features).
residuals = jax.vmap(residual, (None, 0))


@container
class Projection:
    """A block of rows projected on every model.

    Rows lie along the last axis of the results. Sums over tangents and models then
    run on whole SIMD vectors, and the gradient's product needs no transpose.

    Attributes:
      x: The rows, less the mean centroid: (rows, features).
      vectors: The models, less the same point: (models, 1 + k, features).
      coordinates: (1, α₁, ..., αₖ), the nearest point of each model as a combination
        of its vectors: (models, 1 + k, rows).
      z: Squared distances, (models, rows).
    """

    x: Array
    vectors: Array
    coordinates: Array
    z: Array


def project(model: Subspaces, x: Array) -> Projection:
    """Finds every distance from one product of the rows with the stacked vectors."""
    check_single("model", model.vectors.ndim - 3)
    chex.assert_shape(x, (None, model.n_features))
    first = is_centroid(model.vectors)
    # |x|² - 2 x·C + |C|² cancels far from the origin, so move the origin to the models.
    used = (model.labels != UNUSED).astype(model.vectors.dtype)
    anchor = model.centroids[used.argmax()]  # A constant column then becomes exactly 0.
    origin = anchor + weighted_mean(model.centroids - anchor, used)
    origin = jax.lax.stop_gradient(origin)
    x = x - origin
    vectors = model.vectors - jnp.where(first, origin, 0)

    products = inner(vectors.reshape(-1, model.n_features), x)
    offsets = inner(vectors[:, :1], vectors).mT
    along = products.reshape(*vectors.shape[:2], len(x)) - offsets  # δ·C, then the αⱼ
    explained = jnp.where(first, 2 * along, along * along).sum(1)
    z = jnp.sum(x * x, axis=-1) - offsets[:, 0] - explained
    return Projection(
        x=x,
        vectors=vectors,
        coordinates=jnp.where(first, 1, along),
        z=jnp.where(z < 0, 0, z),  # On many rows, XLA's `maximum` would lose a NaN.
    )


@jax.jit
def distances(model: Subspaces, x: ArrayLike) -> Array:
    """The squared distance from every row to every model, by one matrix product.

    The rounding error is a few machine epsilons of the row's squared distance to the
    mean centroid. Use `tangent_distance` where that is too much.

    Args:
      model: A `TangentModel`.
      x: Rows in the units of the model, (rows, features).

    Returns:
      Squared distances, (rows, models). The column of an unused model means nothing.
    """
    return map_blocks(lambda block: project(model, block).z.T, as_float(x))


@jax.jit
def margins(model: Subspaces, x: ArrayLike, y: ArrayLike) -> Array:
    """Measures how safely each row is classified.

    The margin is (zₙ - zₚ) / (zₙ + zₚ), where zₚ is the squared distance to the nearest
    model of the row's class, and zₙ that to the nearest model of any other.

    Args:
      model: A `TangentModel`.
      x: Rows in the units of the model, (rows, features).
      y: Their true class numbers, (rows,).

    Returns:
      Margins in [-1, 1], (rows,). A positive one means that the row is classified
      correctly.
    """

    def one_block(block: tuple[Array, Array]) -> Array:
        x, y = block
        right, wrong = split_by_class(project(model, x).z, model.labels[:, None], y)
        return relative_margin(right.min(0), wrong.min(0))

    x, y = as_float(x), jnp.asarray(y)
    chex.assert_shape(y, (len(x),))
    return map_blocks(one_block, (x, y))


@container
class Prediction:
    """The nearest model to each row, and its nearest rival. Each field is (rows,).

    Attributes:
      label: The class number; -1 for a row whose distances are not finite.
      winner: The number of the nearest model.
      rival: The number of the nearest model of another class.
      gap: The rival's squared distance less the winner's. The paper rejects the rows
        for which this is smallest.
    """

    label: Array
    winner: Array
    rival: Array
    gap: Array


@jax.jit
def classify(model: Subspaces, x: ArrayLike) -> Prediction:
    """Classifies rows, and says which models decided each label.

    It takes the rows in blocks, so working memory does not grow with their number.

    Args:
      model: A `TangentModel`.
      x: Rows in the units of the model, (rows, features).

    Returns:
      Each row's label, its nearest model, that model's rival, and the gap between them.
    """
    check_single("model", model.vectors.ndim - 3)
    labels = model.labels[:, None]

    def one_block(block: Array) -> Prediction:
        z = jnp.where(labels == UNUSED, jnp.inf, project(model, block).z)
        winner, nearest = z.argmin(0), z.min(0)
        label = model.labels[winner]
        _, others = split_by_class(z, labels, label)
        sound = jnp.all(jnp.isfinite(z) | (labels == UNUSED), axis=0)
        return Prediction(
            label=jnp.where(sound, label, -1),
            winner=winner,
            rival=others.argmin(0),
            gap=others.min(0) - nearest,
        )

    return map_blocks(one_block, as_float(x))


@jax.jit
def predict(model: Subspaces, x: ArrayLike) -> Array:
    """Gives each row the class of its nearest model.

    Args:
      model: A `TangentModel`.
      x: Rows in the units of the model, (rows, features).

    Returns:
      Class numbers, (rows,). A row that is not finite gets -1.

    >>> from jaxmargin.tangent import make_model
    >>> model = make_model(jnp.array([[0.0], [10.0]]), None, jnp.array([0, 1]))
    >>> predict(model, jnp.array([[2.0], [7.0], [jnp.nan]])).tolist()
    [0, 1, -1]
    """
    return classify(model, x).label
