"""The gradient of the weighted margin, written out by hand.

With the residual r = δ - Σ αⱼ Tⱼ, the distance to a model has

    ∂z/∂C = -2 r,    ∂z/∂Tⱼ = -2 αⱼ r

The second is the paper's -2 αⱼ δ projected off the subspace: the part inside it only
turns or stretches the basis, which orthonormalising undoes. Both are -2 a r for the
coordinates a = (1, α₁, ..., αₖ), so one product gives all of them.

A row moves only two models, so with many models that product is mostly zeros. The
(row, model) pairs are then gathered into tiles, each of which moves one model.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import BLOCK_ROWS, divide, inner, matmul, scan_blocks
from jaxmargin.margins import relative_margin, split_by_class
from jaxmargin.tangent.distance import Projection, project
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import retract
from jaxmargin.training import Batch


@jax.jit
def margin_gradient(model: TangentModel, batch: Batch) -> tuple[Array, Array]:
    """The gradient of the weighted sum of margins, Σ weightᵢ μᵢ, for tangent models.

    A tangent's gradient leaves out the part that lies inside its own model, since
    orthonormalising would undo a move in that direction.

    Args:
      model: The models to differentiate.
      batch: Weighted rows. `x` is (rows, features), and `y` holds class numbers from 0.

    Returns:
      The gradient, in the shape of `model.vectors`; and the margins μ, (rows,).
    """
    return gain_gradient(model, batch, jnp.ones_like)


def gain_gradient(
    model: TangentModel,
    batch: Batch,
    slope: Callable[[Array], Array],
    settled: Array | None = None,
) -> tuple[Array, Array]:
    """`margin_gradient` for Σ weightᵢ h(μᵢ), where `slope` is the derivative of h.

    `settled` has each row's zₚ and zₙ among further models, which do not move.
    """

    def add_block(
        total: Array, rows: tuple[Batch, Array | None], fresh: Array
    ) -> tuple[Array, Array]:
        block, settled = rows
        projection = project(model, block.x)
        right, wrong = split_by_class(projection.z, model.labels[:, None], block.y)
        z_p, z_n = z = right.min(0), wrong.min(0)
        if settled is not None:
            z_p, z_n = jnp.minimum(jnp.stack(z), settled.T)
        mu = relative_margin(z_p, z_n)
        # ∂μ/∂zₚ = -(1 + μ) / (zₚ + zₙ) and ∂μ/∂zₙ = (1 - μ) / (zₚ + zₙ).
        scale = divide(block.weight * fresh * slope(mu), z_p + z_n)
        slopes = jnp.stack([-(1 + mu) * scale, (1 - mu) * scale])
        if settled is not None:
            slopes = jnp.where(jnp.stack(z) < settled.T, slopes, 0)
        nearest = jnp.stack([right.argmin(0), wrong.argmin(0)])
        return total + pull_back(projection, nearest, slopes).astype(total.dtype), mu

    return scan_blocks(add_block, jnp.zeros_like(model.vectors), (batch, settled))


def pull_back(projection: Projection, nearest: Array, slopes: Array) -> Array:
    """Σ slope · ∂z/∂vectors, over each row's two `nearest`; both are (2, rows)."""
    if tile := tile_size(len(projection.x), *projection.vectors.shape):
        return _in_tiles(projection, nearest, -2 * slopes, tile)
    return _at_once(projection, nearest, -2 * slopes)


def tile_size(n_rows: int, n_models: int, size: int, d: int) -> int:
    """The pairs in a tile that make `pull_back` fastest; 0 for the dense product.

    The costs were measured on one core, in multiply-adds of a large product.
    """
    # Only rows that are spread over a mesh come in larger blocks.
    if jax.default_backend() != "cpu" or n_rows > BLOCK_ROWS:
        return 0
    costs = {0: n_rows * n_models * size * (d + 40), 1: n_rows * 32 * size * (d + 10)}
    # Larger tiles would gather their rows from other devices.
    if not jax.sharding.get_abstract_mesh().auto_axes:
        for tile in (8, 16, 32):
            each = 100_000 + (size + 2) * d * (16 + 2 * tile)
            costs[tile] = each * _most_tiles(2 * n_rows, n_models, tile)
    return min(costs, key=costs.__getitem__)


def _at_once(projection: Projection, nearest: Array, slopes: Array) -> Array:
    """Σ slope · a r, by one product of all the rows with all the models."""
    x, vectors, coordinates = projection.x, projection.vectors, projection.coordinates
    chosen = nearest[:, None] == jnp.arange(len(vectors))[:, None]
    per_model = sum(jnp.where(c, s, 0) for c, s in zip(chosen, slopes, strict=True))
    pulls = jnp.expand_dims(per_model, 1) * coordinates
    to_rows = matmul(pulls.reshape(-1, len(x)), x).reshape(vectors.shape)
    return to_rows - matmul(inner(pulls, coordinates), vectors)


def _in_tiles(
    projection: Projection, nearest: Array, slopes: Array, tile: int
) -> Array:
    """Σ slope · a r, by one small product for each tile of a model's own rows."""
    x, vectors, coordinates = projection.x, projection.vectors, projection.coordinates
    n_models, size, n_rows = coordinates.shape
    a = coordinates[nearest, :, jnp.arange(n_rows)]
    pulls = slopes[..., None] * a
    moments = jnp.zeros((n_models, size, size), pulls.dtype)
    moments = moments.at[nearest].add(pulls[..., None] * a[..., None, :])
    total = matmul(-moments, vectors)
    if tile == 1:
        return total.at[nearest].add(pulls[..., None] * x[:, None])

    def add(total: Array, own: tuple[Array, Array, Array]) -> tuple[Array, None]:
        model, rows, pulls = own
        return total.at[model].add(matmul(pulls, x[rows])), None

    pairs = _tiles(nearest.ravel(), n_models, tile)
    models = jnp.take(nearest, pairs[:, 0], mode="clip")
    pulls = jnp.take(pulls.reshape(-1, size), pairs, axis=0, fill_value=0)
    return lax.scan(add, total, (models, pairs % n_rows, pulls.mT))[0]


def _tiles(models: Array, n_models: int, tile: int) -> Array:
    """The places in `models`, as (tiles, tile), such that each tile has one model.

    A place past the end is padding. This is a counting sort, since XLA's own is slow.
    """
    counts, rank = lax.scan(
        lambda counts, model: (counts.at[model].add(1), counts[model]),
        jnp.zeros(n_models, int),
        models,
    )
    room = -(-counts // tile) * tile
    first = jnp.cumsum(room) - room
    places = jnp.full(_most_tiles(len(models), n_models, tile) * tile, len(models))
    places = places.at[first[models] + rank].set(jnp.arange(len(models)))
    return places.reshape(-1, tile)


def _most_tiles(n_pairs: int, n_models: int, tile: int) -> int:
    """At worst, the last tile of every model holds a single pair."""
    return (n_pairs + min(n_models, n_pairs) * (tile - 1)) // tile


@jax.jit
def ascend(model: TangentModel, batch: Batch, learning_rate: ArrayLike) -> TangentModel:
    """Takes one plain gradient step that raises Σ weightᵢ μᵢ.

    This is the weighted learner that the paper's TVQ wraps in `reweighting.reweight`.

    Args:
      model: The models to move.
      batch: Weighted rows. `x` is (rows, features), and `y` holds class numbers from 0.
      learning_rate: The factor on the gradient. Unlike the rate of `tvq.step`, it is
        not adjusted for the scale of the data.

    Returns:
      The moved models, with their tangents orthonormal again.
    """
    gradient, _ = margin_gradient(model, batch)
    vectors = retract(model.vectors + learning_rate * gradient)
    return dataclasses.replace(model, vectors=vectors)
