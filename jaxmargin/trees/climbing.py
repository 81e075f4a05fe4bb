"""OC1's hill climbing at one node, as one compiled program."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxmargin._base.arrays import matmul
from jaxmargin._base.programs import program
from jaxmargin.trees.impurities import Impurity
from jaxmargin.trees.line_search import exact_search, histogram_search

_MOST_SWEEPS = 50


@functools.partial(program, static=(8, 9, 10), hot=True)
def climb(
    x: Array,
    y: Array,
    weight: Array,
    starts: Array,
    jumps: Array,
    chance: Array,
    n_jumps: Array,
    cross: Array,
    n_classes: int,
    impurity: Impurity,
    exact: bool,
) -> tuple[Array, Array]:
    """Climbs from each start, and returns the planes reached and their impurities.

    Each coefficient in turn moves to its best value. When none can improve, up to
    `n_jumps` random directions are tried, and any gain resumes the coefficients. The
    exact search also takes moves of equal impurity, ever less often until it gains.

    Args:
      x: Rows as columns, with a last feature of 1 for the offset: (features, rows).
      y: Class numbers, (rows,).
      weight: (rows,); 0 is padding.
      starts: Planes, (restarts, features).
      jumps: A stock of random directions, (any, features).
      chance: A stock of uniform numbers in [0, 1).
      n_jumps: The directions to try at a local minimum.
      cross: Whether a move of equal impurity must take the plane across a row.
      n_classes: One more than the highest class number.
      impurity: The measure to lower.
      exact: Whether to use the exact line search.
    """
    d = len(x)
    directions = jnp.concatenate([jnp.eye(d, dtype=x.dtype), jumps])
    slopes = jnp.concatenate([x, matmul(jumps, x)])
    search = functools.partial(exact_search, cross=cross) if exact else histogram_search
    noise = 16 * jnp.finfo(x.dtype).eps

    def step(state: tuple) -> tuple:
        plane, value, lowest, failures, ties, count, clock = state
        luck = chance[clock % len(chance)]
        which = jnp.where(failures < d, count % d, d + clock % len(jumps))
        scale = jnp.sqrt(jnp.sum(plane * plane)) * (1 + luck)
        steps, left, right = search(value, slopes[which], y, weight, n_classes, scale)
        splits = (left.sum(0) > 0) & (right.sum(0) > 0) & ~jnp.isnan(steps)
        scores = jnp.where(splits, impurity(left, right), jnp.inf)
        best = 1 + scores[1:].argmin()
        gains = scores[best] + noise * jnp.abs(scores[best]) < jnp.minimum(
            lowest, scores[0]
        )
        level = exact & (failures < d) & splits[best] & (luck < 1 - ties / 10)
        level &= scores[best] <= scores[0] + noise * jnp.abs(scores[0])
        t = jnp.where(gains | level, steps[best], 0)
        return (
            plane + t * directions[which],
            value + t * slopes[which],
            jnp.where(gains | level, scores[best], jnp.minimum(lowest, scores[0])),
            jnp.where(gains, 0, failures + 1),
            jnp.where(gains, 0, ties + level),
            count + 1,
            clock + 1,
        )

    def restart(clock: Array, start: tuple[Array, Array]) -> tuple[Array, tuple]:
        zero = jnp.int32(0)
        plane, _, lowest, *_, clock = lax.while_loop(
            lambda s: (s[3] < d + n_jumps) & (s[5] < _MOST_SWEEPS * (d + n_jumps)),
            step,
            (*start, jnp.full((), jnp.inf, x.dtype), zero, zero, zero, clock),
        )
        return clock, (plane, lowest)

    return lax.scan(restart, jnp.int32(0), (starts, matmul(starts, x)))[1]
