"""k-means and PCA on the rows of non-zero weight, such as one class.

Which rows those are is not known at compile time. They are gathered in blocks by a
loop of traced length, so a class costs time in proportion to its own size. A
derivative takes in all the rows at once, since such a loop has no reverse mode.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import divide, inner, map_blocks, matmul
from jaxmargin._base.derivatives import differentiated_as, eigh, root, span
from jaxmargin.invariances.invariance import Invariance

_GATHER_ROWS = 256
_POWER_ITERATIONS = 10
_SPARE_DIRECTIONS = 8
_LLOYD_ITERATIONS = 15
_SAMPLE_ROWS_PER_CLUSTER = 128
_ROWS_WITH_TANGENTS = 16


def _support(weight: Array) -> tuple[Array, Array]:
    """The rows of non-zero weight, padded to whole blocks, and their number."""
    size = -(-len(weight) // _GATHER_ROWS) * _GATHER_ROWS
    return jnp.flatnonzero(weight, size=size), jnp.count_nonzero(weight)


def local_pca(
    key: Array, x: Array, weight: Array, k: int, invariance: Invariance | None = None
) -> Array:
    """The weighted mean and top `k` principal axes, stacked as (1 + k, features).

    Subspace iteration finds the axes without a features x features matrix. Axes past
    the rank of the rows are zero. With an invariance, they are the axes of rows that
    have been moved along their own tangents by standard normal amounts.
    """
    d = x.shape[1]
    rows, count = _support(weight)
    share = divide(weight, weight.sum())
    total = functools.partial(_total, x, share, rows, count)
    anchor = x[rows[0]]  # Averaging differences makes the mean of equal rows exact.
    mean = anchor + total(_offset, anchor)
    if k == 0:
        return mean[None]

    spread = jnp.zeros((0, d), x.dtype)
    if invariance is not None:
        place = jnp.arange(_ROWS_WITH_TANGENTS)
        some = rows[place * jnp.maximum(count, len(place)) // len(place)]
        own = jnp.where(place < count, weight[some], 0)
        tangents = lax.map(functools.partial(_tangents, invariance), (x[some], own > 0))
        spread = root(divide(own, own.sum()))[:, None, None] * tangents
        spread = spread.reshape(-1, d)

    def times_covariance(axes: Array) -> Array:
        return total(_scatter, axes, mean) + matmul(inner(axes, spread), spread)

    def iterate(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        axes = span(pair[1])
        return axes, times_covariance(axes)

    guess = jax.random.normal(key, (min(d, k + _SPARE_DIRECTIONS), d), x.dtype)
    axes, image = lax.fori_loop(0, _POWER_ITERATIONS, iterate, (guess, guess))
    variance, rotation = eigh(matmul(image, axes.T))
    variance, axes = variance[::-1][:k], matmul(rotation.T[::-1][:k], axes)
    real = variance > 100 * jnp.finfo(x.dtype).eps * variance[0]
    # Rounding leaves a trace in a constant column, which Adam would blow up.
    axes -= lax.stop_gradient(jnp.where((image == 0).all(0), axes, 0))
    # The signs that QR and eigh happen to give would jump as the rows move.
    axes *= jnp.where(matmul(axes, guess[0]) < 0, -1, 1)[:, None]
    return jnp.concatenate([mean[None], jnp.where(real[:, None], axes, 0)])


def _tangents(invariance: Invariance, row: tuple[Array, Array]) -> Array:
    """A row's tangents if it is wanted; a small class leaves places empty."""
    none = jnp.zeros((invariance.n_amounts, len(row[0])), row[0].dtype)
    return lax.cond(row[1], invariance.tangents, lambda _: none, row[0])


def _offset(block: Array, share: Array, anchor: Array) -> Array:
    return matmul(share, block - anchor)


def _scatter(block: Array, share: Array, axes: Array, mean: Array) -> Array:
    return matmul(share * inner(axes, block - mean), block - mean)


def _total(
    x: Array,
    share: Array,
    rows: Array,
    count: Array,
    term: Callable[..., Array],
    *more: Array,
) -> Array:
    """`term(x, share, *more)`: a sum over the rows, in the shape of `more[0]`."""

    def at_once(x: Array, share: Array, rows: Array, _: Array, *more: Array) -> Array:
        return term(jnp.where(share[:, None] != 0, x, 0), share, *more)

    def gathered(x: Array, share: Array, rows: Array, n: Array, *more: Array) -> Array:
        def add(i: Array, so_far: Array) -> Array:
            place = i * _GATHER_ROWS + jnp.arange(_GATHER_ROWS)
            own = rows[place]
            return so_far + term(x[own], jnp.where(place < n, share[own], 0), *more)

        return lax.fori_loop(0, -(-n // _GATHER_ROWS), add, jnp.zeros_like(more[0]))

    plain = jax.checkpoint(at_once, prevent_cse=False)
    return differentiated_as(plain, gathered)(x, share, rows, count, *more)


def cluster(
    key: Array, x: Array, weight: Array, n_clusters: int, in_use: ArrayLike
) -> Array:
    """Each row's cluster, from k-means++ on a sample drawn in proportion to weight.

    Clusters past the first `in_use` stay empty.
    """
    x, weight = lax.stop_gradient((x, weight))
    sample_key, seed_key = jax.random.split(key)
    rows, count = _support(weight)
    chance = jnp.where(jnp.arange(len(rows)) < count, weight[rows], 0)
    size = _SAMPLE_ROWS_PER_CLUSTER * max(n_clusters, 8)
    drawn = jax.random.choice(sample_key, len(rows), (size,), p=chance)
    sample = x[rows[jnp.minimum(drawn, count - 1)]]
    origin = sample.mean(0)
    sample -= origin

    def seed(nearest: Array, key: Array) -> tuple[Array, Array]:
        centre = sample[jax.random.choice(key, size, p=nearest)]
        return jnp.minimum(nearest, jnp.sum((sample - centre) ** 2, axis=1)), centre

    def assign(points: Array, centres: Array) -> Array:
        half_norms = jnp.sum(centres * centres, axis=1, keepdims=True) / 2
        idle = jnp.arange(n_clusters)[:, None] >= in_use
        half_norms = jnp.where(idle, jnp.inf, half_norms)
        return jnp.argmin(half_norms - inner(centres, points), axis=0)

    def lloyd(_: Array, centres: Array) -> Array:
        member = jnp.arange(n_clusters)[:, None] == assign(sample, centres)
        sizes = member.sum(1, keepdims=True).astype(x.dtype)
        means = divide(matmul(member.astype(x.dtype), sample), sizes)
        return jnp.where(sizes > 0, means, centres)

    # No two sampled rows are further apart than this, so the first seed is uniform.
    far = jnp.full(size, 4 * jnp.sum(sample * sample, axis=1).max())
    _, centres = lax.scan(seed, far, jax.random.split(seed_key, n_clusters))
    centres = lax.fori_loop(0, _LLOYD_ITERATIONS, lloyd, centres)
    return map_blocks(lambda block: assign(block - origin, centres), x)
