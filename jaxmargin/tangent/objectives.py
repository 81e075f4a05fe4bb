"""What TVQ can raise: Σ weightᵢ h(μᵢ), for a choice of margin μ and of gain h.

| Loss | h(μ) |
|---|---|
| margin | μ. Re-weighting turns this into the θ-loss, as in the paper. |
| margin, with a focus f | tanh(k μ) / k, where k = f / 2θ. A sigmoid of slope 1. |
| theta | -max(0, θ - μ), the θ-loss itself. |
| sigmoid | 1 / (1 + exp(-μ/θ)), as in GTLVQ with a steepness of 1/θ. |
| a function | -loss(μ, θ) |

The margin is "relative", (zₙ - zₚ) / (zₙ + zₚ); or "radius", the tanh of an estimate
of the signed distance to the boundary, in units of the data's radius. An `Attacker`
gives that distance another norm, and bounds.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import divide, map_blocks, matmul, scan_blocks
from jaxmargin._base.derivatives import differentiated_as
from jaxmargin.margins import relative_margin, split_by_class
from jaxmargin.tangent.attacker import Attacker
from jaxmargin.tangent.certificates import quadratic_bound
from jaxmargin.tangent.distance import project, residuals
from jaxmargin.tangent.gradients import gain_gradient
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import is_centroid
from jaxmargin.training import Batch

Loss = str | Callable[[Array, Array], Array]
_Rows = tuple[Array, Array, Array]  # Each row, its models p and n, and its weight.
_Shared = tuple[Array, Array, Attacker | None]  # The vectors, and the radius.

LOSSES = ("margin", "theta", "sigmoid")
MARGINS = ("relative", "radius")

# The certificate's λ is a worst case. The way to a boundary usually bends this much.
_TYPICAL_CURVATURE = 0.3
_TILE_ROWS = 32
_WIDEST = 1 - 1e-6  # A loss such as log(1 + μ) has no slope at the very end.


def gain(loss: Loss, mu: Array, theta: Array, focus: ArrayLike | None = None) -> Array:
    """h(μ)."""
    if callable(loss):
        return -jnp.asarray(loss(jnp.clip(mu, -_WIDEST, _WIDEST), theta), mu.dtype)
    if loss == "theta":
        return jnp.where(mu < theta, mu - theta, 0)
    if loss == "sigmoid":
        return jax.nn.sigmoid(mu / jnp.maximum(theta, 1e-6))
    if focus is None:
        return mu
    k = jnp.asarray(focus, mu.dtype) / jnp.maximum(2 * theta, 1e-6)
    return jnp.where(k > 0, divide(jnp.tanh(k * mu), k), mu)


@functools.partial(jax.jit, static_argnames="margin")
def measure(
    model: TangentModel,
    rows: Batch,
    margin: str,
    unit: Array,
    attacker: Attacker | None = None,
) -> tuple[Array, Array, Array]:
    """Each row's margin, its zₚ, and its models p and n as (rows, 2)."""

    def one_block(block: Batch) -> tuple[Array, Array, Array]:
        z = project(model, block.x).z
        right, wrong = split_by_class(z, model.labels[:, None], block.y)
        pair = jnp.stack([right.argmin(0), wrong.argmin(0)], axis=1)
        z_p, z_n = right.min(0), wrong.min(0)
        mu = relative_margin(z_p, z_n)
        if margin == "radius":
            r = jax.vmap(residuals)(block.x, model.vectors[pair])
            each = jax.vmap(_from_residuals, (0, 0, 0, None, None, None))
            by_radius = each(r, r, block.x, margin, unit, attacker)
            mu = jnp.where(jnp.isinf(z_p + z_n), mu, by_radius)
        return mu, z_p, pair

    return map_blocks(one_block, rows)


def gradient(
    model: TangentModel,
    batch: Batch,
    loss: Loss,
    margin: str,
    theta: Array,
    unit: Array,
    focus: ArrayLike | None = None,
    attacker: Attacker | None = None,
    settled: Array | None = None,
) -> tuple[Array, Array]:
    """The gradient of Σ weightᵢ h(μᵢ), shaped like `model.vectors`, and the margins."""
    slope = jax.grad(lambda mu: gain(loss, mu, theta, focus).sum())
    if margin == "relative" and (loss != "theta" or settled is not None):
        return gain_gradient(model, batch, slope, settled)

    def add_block(total: Array, block: Batch, fresh: Array) -> tuple[Array, Array]:
        mu, _, pair = measure(model, block, margin, unit, attacker)
        rows = block.x, pair, block.weight * fresh * slope(mu)
        plain = functools.partial(_add_rows, margin)
        add = differentiated_as(plain, functools.partial(_in_tiles, plain))
        return add(total, rows, (model.vectors, unit, attacker)), mu

    return scan_blocks(add_block, jnp.zeros_like(model.vectors), batch)


def _add_rows(margin: str, total: Array, rows: _Rows, shared: _Shared) -> Array:
    """Adds each row's weight times the gradient of its margin."""
    (x, pair, weight), (vectors, unit, attacker) = rows, shared

    def one_row(x: Array, vectors: Array, weight: Array) -> Array:
        r = residuals(x, vectors)
        pull = -weight * jax.grad(_from_residuals)(r, r, x, margin, unit, attacker)
        return jax.vmap(_to_vectors, (None, 0, 0, 0, None))(x, vectors, r, pull, margin)

    terms = jax.vmap(one_row)(x, vectors[pair], weight)
    return total.at[pair].add(terms.astype(total.dtype))


def _in_tiles(
    add: Callable[..., Array], total: Array, rows: _Rows, shared: _Shared
) -> Array:
    """`add`, for just the rows that have weight. Most are past θ, and have none."""
    x, pair, weight = rows
    size = -(-len(x) // _TILE_ROWS) * _TILE_ROWS
    active, count = jnp.flatnonzero(weight, size=size), jnp.count_nonzero(weight)

    def add_tile(i: Array, total: Array) -> Array:
        place = i * _TILE_ROWS + jnp.arange(_TILE_ROWS)
        # Past the last active row, the first is visited again with no weight.
        own = active[jnp.where(place < count, place, 0)]
        share = jnp.where(place < count, weight[own], 0)
        return add(total, (x[own], pair[own], share), shared)

    return lax.fori_loop(0, -(-count // _TILE_ROWS), add_tile, total)


def _from_residuals(
    r: Array, aim: Array, x: Array, margin: str, unit: Array, attacker: Attacker | None
) -> Array:
    """A row's margin from rₚ and rₙ.

    An attacker aims at the residuals `aim`, which equal `r`. Its move is the best one,
    so the margin's gradient need not follow it, and is taken by `r` alone.
    """
    r, aim = (own / jnp.where(unit > 0, unit, 1) for own in (r, aim))
    z_p, z_n = jnp.sum(r * r, axis=1)
    if margin == "relative":
        return relative_margin(z_p, z_n)
    g, tiny = r[1] - r[0], jnp.finfo(r.dtype).eps
    if attacker is None:
        slope, length = jnp.sqrt(jnp.sum(g * g) + tiny**2), jnp.ones((), r.dtype)
    else:
        move, length = attacker.worst_move(x, aim[1] - aim[0])
        slope = tiny - jnp.sum(g * move)
    return jnp.tanh(quadratic_bound(z_n - z_p, slope, _TYPICAL_CURVATURE * length))


def _to_vectors(x: Array, vectors: Array, r: Array, c: Array, margin: str) -> Array:
    """∂μ/∂vectors for one row and one model, projected off the model's subspace.

    With c = -∂μ/∂r, and c⊥ its part off the subspace, ∂μ/∂C = c⊥, and
    ∂μ/∂Tⱼ = αⱼ c⊥ + (Tⱼ·c) r.
    """
    first = is_centroid(vectors)[:, 0]
    coordinates = jnp.where(first, 1, matmul(vectors, x - vectors[0]))
    if margin == "relative":  # Here c lies along r, which is off the subspace.
        return jnp.outer(coordinates, c)
    inside = jnp.where(first, 0, matmul(vectors, c))
    return jnp.outer(coordinates, c - matmul(inside, vectors)) + jnp.outer(inside, r)
