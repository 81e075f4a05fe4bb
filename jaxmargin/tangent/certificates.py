"""How far a row can move and keep its label.

Let r be a row's residual from a model, p the nearest model and n one of another class.
With f = zₙ - zₚ, g = rₙ - rₚ, and P the projection on a model's tangents, a move u
leaves

    zₙ - zₚ = f + 2 g·u + uᵀ(Pₚ - Pₙ)u ≥ f - 2 |g| |u| - λ |u|²,

where λ is the sine of the largest principal angle between the two sets of tangents.
The label holds for as long as this stays positive for every n.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, divide, matmul, weighted_mean
from jaxmargin.tangent.distance import residual
from jaxmargin.tangent.models import UNUSED, TangentModel

_BLOCK_ROWS = 32
_BISECTIONS = 24
_ROUNDING = 64  # In machine epsilons: what a computed distance may be off by.


def quadratic_bound(f: Array, g: Array, curvature: ArrayLike) -> Array:
    """The ε at which f - 2 g ε - curvature ε² reaches 0, with the sign of f."""
    return divide(f, g + jnp.sqrt(g * g + curvature * jnp.abs(f)))


@jax.jit
def certified_radius(model: TangentModel, x: ArrayLike, gain: ArrayLike = 1.0) -> Array:
    """A Euclidean distance within which each row keeps its label, (rows,).

    It is the distance to the nearest boundary between the row's nearest model and a
    model of another class, less an allowance for rounding.

    Args:
      model: The models.
      x: The rows.
      gain: If x was multiplied by this, in all features or feature by feature, the
        radius is in the units that it had before. Unequal gains make it a lower bound.

    >>> from jaxmargin.tangent import make_model
    >>> model = make_model(jnp.array([[0.0], [10.0]]), None, jnp.array([0, 1]))
    >>> round(float(certified_radius(model, jnp.array([[2.0]]))[0]), 3)
    3.0
    """
    x = as_float(x)
    chex.assert_shape(x, (None, model.n_features))
    gain = jnp.abs(jnp.asarray(gain, x.dtype))
    relative = divide(gain, gain.max())
    size = min(len(x), _BLOCK_ROWS)
    radii = lax.map(lambda row: _radius(model, row, relative), x, batch_size=size)
    return radii / gain.max()


def _radius(model: TangentModel, x: Array, gain: Array) -> Array:
    """`certified_radius` for one row, and gains of at most 1."""
    used = model.labels != UNUSED
    r = jax.vmap(residual, (None, 0))(x, model.vectors)
    z = jnp.sum(r * r, axis=1)
    p = jnp.where(used, z, jnp.inf).argmin()
    rivals = used & (model.labels != model.labels[p])

    origin = weighted_mean(model.centroids, used.astype(x.dtype))
    reach = jnp.sum((x - origin) ** 2) + jnp.sum(
        (model.centroids - origin) ** 2, axis=1
    )
    rounding = _ROUNDING * jnp.finfo(x.dtype).eps * reach
    f = jnp.maximum(z - z[p] - rounding - rounding[p], 0)
    slope = jnp.linalg.norm((r - r[p]) * gain, axis=1)

    curved = model.tangents.shape[1] > 0
    usual = divide(f, 2 * (jnp.sqrt(z) + jnp.sqrt(z[p])))  # (√zₙ - √zₚ) / 2
    bounds = jnp.maximum(usual, quadratic_bound(f, slope, float(curved)))
    bounds = jnp.where(rivals, bounds, jnp.inf)

    # Principal angles are dear, so only a rival that sets the radius gets them.
    def loose(carry: tuple[Array, Array]) -> Array:
        bounds, pending = carry
        return pending[bounds.argmin()]

    def tighten(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        bounds, pending = carry
        n = bounds.argmin()
        exact, sine = _boundary(f[n], r[n] - r[p], model.tangents[p], model.tangents[n])
        best = jnp.maximum(exact, quadratic_bound(f[n], slope[n], sine))
        return bounds.at[n].max(best), pending.at[n].set(False)

    if curved:
        bounds, _ = lax.while_loop(loose, tighten, (bounds, rivals))
    return jnp.where(jnp.isfinite(z[p]), bounds.min(), jnp.nan)


def _boundary(f: Array, g: Array, own: Array, other: Array) -> tuple[Array, Array]:
    """The distance to the boundary between two models, and their λ.

    This is a trust-region problem. For any 0 ≤ t < 1/λ, the squared distance is at
    least its dual, t f - t² gᵀ(I + t (Pₚ - Pₙ))⁻¹ g, which is concave and meets it at
    its peak. The inverse splits into one 2 x 2 block for each principal angle.
    """
    left, cosine, right = jnp.linalg.svd(matmul(own, other.T))
    a, b = matmul(matmul(own, g), left), matmul(right, matmul(other, g))
    eps = jnp.finfo(g.dtype).eps
    sine_squared = jnp.maximum(1 - cosine**2, 0)
    sine = jnp.sqrt(sine_squared.max() + _ROUNDING * eps)

    def dual(t: Array) -> Array:
        blocks = (1 - t) * a * a + 2 * t * cosine * a * b - (1 + t) * b * b
        bent = t * jnp.sum(blocks / (1 - t * t * sine_squared))
        return t * f - t * t * (jnp.sum(g * g) - bent)

    def bisect(_: Array, span: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = span
        middle = (low + high) / 2
        rising = jax.grad(dual)(middle) > 0
        return jnp.where(rising, middle, low), jnp.where(rising, high, middle)

    # Close to the pole at 1/λ, rounding would swamp the dual.
    limit = 1 / (sine + jnp.sqrt(_ROUNDING * eps))
    t, _ = lax.fori_loop(0, _BISECTIONS, bisect, (jnp.zeros_like(limit), limit))
    return jnp.sqrt(jnp.maximum(dual(t), 0)), sine
