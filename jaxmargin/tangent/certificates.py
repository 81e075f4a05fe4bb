"""How far a row can move and keep its label.

Let r be a row's residual from a model, p the nearest model and n one of another class.
With f = zₙ - zₚ, g = rₙ - rₚ, and P the projection on a model's tangents, a move u
leaves

    zₙ - zₚ = f + 2 g·u + uᵀ(Pₚ - Pₙ)u ≥ f - 2 |g| |u| - λ |u|²,

where λ is the sine of the largest principal angle between the two sets of tangents.
The label holds for as long as this stays positive for every n.
"""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, map_blocks, matmul
from jaxmargin._base.derivatives import differentiated_as, root
from jaxmargin.tangent.distance import Projection, project, residual
from jaxmargin.tangent.subspaces import UNUSED, Subspaces

_TILE_ROWS = 32
_ROUNDING = 64  # In machine epsilons: what a computed distance may be off by.


def quadratic_bound(f: Array, g: Array, curvature: ArrayLike) -> Array:
    """The ε at which f - 2 g ε - curvature ε² reaches 0, with the sign of f."""
    return divide(f, g + root(g * g + curvature * jnp.abs(f)))


@jax.jit
def certified_radius(model: Subspaces, x: ArrayLike, gain: ArrayLike = 1.0) -> Array:
    """Finds how far each row can move, in any direction, and keep its label.

    It is the distance to the nearest boundary between the row's nearest model and a
    model of another class, less an allowance for rounding.

    Args:
      model: A `TangentModel`.
      x: Rows in the units of the model, (rows, features).
      gain: What the rows were multiplied by to get those units: a number, or
        (features,). Unequal gains make the radius a lower bound on that distance.

    Returns:
      Euclidean distances in the units before `gain`, (rows,). A row that is not finite
      gets NaN.

    >>> from jaxmargin.tangent import make_model
    >>> model = make_model(jnp.array([[0.0], [10.0]]), None, jnp.array([0, 1]))
    >>> round(float(certified_radius(model, jnp.array([[2.0]]))[0]), 3)
    3.0
    """
    x = as_float(x)
    chex.assert_shape(x, (None, model.n_features))
    gain = jnp.abs(jnp.asarray(gain, x.dtype))
    relative = divide(gain, gain.max())
    radii = differentiated_as(_smooth_radii, lambda *given: _search(*given)[0])
    return map_blocks(lambda block: radii(model, block, relative), x) / gain.max()


def _smooth_radii(model: Subspaces, x: Array, gain: Array) -> Array:
    """Measures again the one boundary that the search finds nearest each row."""
    radii, winner, rival, rounding = _search(*lax.stop_gradient((model, x, gain)))
    x = jnp.where(jnp.isnan(radii)[:, None], 0, x)
    each = jax.vmap(functools.partial(_to_boundary, smooth=True), (0, 0, 0, 0, None))
    found = each(x, model.vectors[winner], model.vectors[rival], rounding, gain)
    return jnp.where(jnp.isfinite(radii), found, radii)


def _search(model: Subspaces, x: Array, gain: Array) -> tuple[Array, ...]:
    """`certified_radius` for a block of rows, and gains of at most 1.

    It also gives the two models whose boundary that is, and the rounding allowed for.

    Every rival gets a cheap lower bound. The least of a row's bounds is then replaced
    by the true distance, again and again, until the least is a true one.
    """
    seen, labels = project(model, x), model.labels[:, None]
    z = jnp.where(labels == UNUSED, jnp.inf, seen.z)
    winner, sound = z.argmin(0), jnp.isfinite(z.min(0))
    rivals = (labels != UNUSED) & (labels != model.labels[winner]) & sound
    reach = jnp.sum(seen.x**2, axis=1) + jnp.sum(seen.vectors[:, :1] ** 2, axis=2)
    reach += reach[winner, jnp.arange(len(x))]
    rounding = _ROUNDING * jnp.finfo(z.dtype).eps * reach

    def loose(bounds: Array, pending: Array) -> Array:
        return jnp.take_along_axis(pending, bounds.argmin(1)[:, None], axis=1)[:, 0]

    def tighten(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        bounds, pending, waiting = carry
        size = min(len(x), _TILE_ROWS)
        rows = jnp.flatnonzero(waiting, size=size, fill_value=waiting.argmax())
        n = bounds[rows].argmin(1)
        pairs = model.vectors[winner[rows]], model.vectors[n]
        each = jax.vmap(_to_boundary, (0, 0, 0, 0, None))
        bounds = bounds.at[rows, n].set(each(x[rows], *pairs, rounding[n, rows], gain))
        pending = pending.at[rows, n].set(False)
        return bounds, pending, waiting.at[rows].set(loose(bounds[rows], pending[rows]))

    bounds = jnp.where(rivals, _screen(seen, winner, rounding), jnp.inf).T
    start = bounds, rivals.T, loose(bounds, rivals.T)
    bounds, *_ = lax.while_loop(lambda carry: carry[2].any(), tighten, start)
    radii, rival = jnp.where(sound, bounds.min(1), jnp.nan), bounds.argmin(1)
    return radii, winner, rival, rounding[rival, jnp.arange(len(x))]


def _screen(seen: Projection, winner: Array, rounding: Array) -> Array:
    """Lower bounds for all models and rows, from one more product.

    They are `_to_boundary`'s dual with Pₚ left out, which can only bring it nearer.
    """
    rows = jnp.arange(len(winner))
    own = seen.coordinates[winner, :, rows]
    r = seen.x - jnp.sum(own[..., None] * seen.vectors[winner], axis=1)
    along = matmul(seen.vectors.reshape(-1, r.shape[1]), r.T)
    along = along.reshape(seen.coordinates.shape)
    shared = jnp.sum(seen.x * r, axis=1) - jnp.sum(seen.coordinates * along, axis=1)
    z_p = seen.z[winner, rows]
    f = jnp.maximum(seen.z - z_p - 2 * rounding, 0)
    g_squared = jnp.maximum(seen.z + z_p - 2 * shared, 0) + 2 * rounding
    if along.shape[1] == 1:
        return quadratic_bound(f, jnp.sqrt(g_squared), 0)
    inside = jnp.sum(along[:, 1:] ** 2, axis=1) + rounding  # |Pₙ g|²

    def dual(t: Array) -> Array:
        return t * f - t * t * (g_squared + inside * t / (1 - t))

    return _root_of_peak(dual, jnp.ones_like(f), 6)


def _to_boundary(
    x: Array,
    own: Array,
    other: Array,
    rounding: Array,
    gain: Array,
    smooth: bool = False,
) -> Array:
    """The distance from one row to the boundary between two models.

    This is a trust-region problem. For any 0 ≤ t < 1/λ, the squared distance is at
    least its dual, t f - t² gᵀ(I + t (Pₚ - Pₙ))⁻¹ g, which is concave and meets it at
    its peak. The inverse splits into one 2 x 2 block for each principal angle. Equal
    angles have no derivative, so the `smooth` form solves the whole system instead.
    """
    r_p, r_n = residual(x, own), residual(x, other)
    z_p, z_n, g = jnp.sum(r_p * r_p), jnp.sum(r_n * r_n), r_n - r_p
    f, slope = jnp.maximum(z_n - z_p - rounding, 0), root(jnp.sum((g * gain) ** 2))
    if len(own) == 1:
        return quadratic_bound(f, slope, 0)

    overlap = matmul(own[1:], other[1:].T)
    left, cosine, right = jnp.linalg.svd(overlap)
    a, b = matmul(own[1:], g), matmul(other[1:], g)
    doubt = _ROUNDING * jnp.finfo(g.dtype).eps
    sine_squared = jnp.maximum(1 - cosine**2, 0)
    # Not `max`, whose slope is NaN if XLA works its input out twice and rounds apart.
    sine = jnp.sqrt(sine_squared[-1] + doubt)
    if not smooth:
        a, b = matmul(a, left), matmul(right, b)

    def bent(t: Array) -> Array:
        if smooth:
            eye, cross = jnp.eye(len(a), dtype=t.dtype), t * overlap
            system = jnp.block([[(t + 1) * eye, cross], [cross.T, (t - 1) * eye]])
            return matmul(jnp.append(a, b), jnp.linalg.solve(system, jnp.append(a, b)))
        blocks = (1 - t) * a * a + 2 * t * cosine * a * b - (1 + t) * b * b
        return jnp.sum(blocks / (1 - t * t * sine_squared))

    def dual(t: Array) -> Array:
        return t * f - t * t * (jnp.sum(g * g) - t * bent(t))

    # Close to the pole at 1/λ, rounding would swamp the dual.
    exact = _root_of_peak(dual, 1 / (sine + jnp.sqrt(doubt)), 24, smooth)
    usual = divide(f, 2 * (root(z_n) + root(z_p)))  # (√zₙ - √zₚ) / 2
    return jnp.maximum(jnp.maximum(exact, usual), quadratic_bound(f, slope, sine))


def _root_of_peak(
    dual: Callable[[Array], Array], limit: Array, steps: int, smooth: bool = False
) -> Array:
    """√ of the peak of concave functions on [0, limit), by bisection from below."""

    def bisect(i: Array, low: Array) -> Array:
        middle = low + limit / (2 << i).astype(limit.dtype)
        rising = jax.jvp(dual, (middle,), (jnp.ones_like(middle),))[1] > 0
        return jnp.where(rising, middle, low)

    t = lax.fori_loop(0, steps, bisect, jnp.zeros_like(limit))
    if smooth:  # A Newton step of length 0 tells second derivatives how the peak moves.
        slope, curve = jax.value_and_grad(jax.grad(dual))(t)
        curve = jnp.where(t < 0.999 * limit, lax.stop_gradient(curve), 0)
        t -= divide(slope - lax.stop_gradient(slope), curve)
    return root(jnp.maximum(dual(t), 0))
