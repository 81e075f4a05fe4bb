"""The best step along one direction in the space of planes.

A row's value V becomes V + t u, so it changes side at t = -V/u; V < 0 is the left.
Both searches return candidate steps, with the class weights on each side after each.
The first candidate is the step 0.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmargin._base.arrays import matmul

LEVELS = 16
_ONE = np.float32(1).view(np.int32)
_STRIDE = 2**22 + 2**20  # In the bits of a float32: 5/8 of a doubling.
_SMALLEST = 2.0**-8


def _left_after_each_step() -> np.ndarray:
    """Which bins are on the left, by (side, direction, level), after each candidate."""
    side, forward, level = np.indices((2, 2, LEVELS + 1)).reshape(3, 1, -1)
    step_forward, step_level = np.indices((2, LEVELS)).reshape(2, -1, 1)
    crossed = (forward == step_forward) & (level <= step_level)
    return np.concatenate([side, side ^ crossed]).astype(np.float32)


def histogram_search(
    value: Array, u: Array, y: Array, weight: Array, n_classes: int, scale: Array
) -> tuple[Array, Array, Array]:
    """Tries 16 steps each way, rising about geometrically from `scale` / 256.

    A float32's bits are nearly its logarithm, so they bin the crossings. One
    scatter-add then does the work of a sort, which XLA is slow at.
    """
    crossing = -value / u
    first = lax.bitcast_convert_type(_SMALLEST * scale, jnp.int32)
    bits = lax.bitcast_convert_type(jnp.abs(crossing), jnp.int32)
    level = jnp.clip(lax.div(bits - first + _STRIDE, jnp.int32(_STRIDE)), 0, LEVELS)
    left = value < 0
    place = (2 * left + (left == (u > 0))).astype(jnp.int32) * (LEVELS + 1) + level
    bins = jnp.zeros(n_classes * 4 * (LEVELS + 1), jnp.float32)
    bins = bins.at[y * 4 * (LEVELS + 1) + place].add(
        weight, mode="promise_in_bounds", wrap_negative_indices=False
    )

    on_left = _left_after_each_step().T
    sides = matmul(
        bins.reshape(n_classes, -1), jnp.concatenate([on_left, 1 - on_left], 1)
    )
    sizes = first + _STRIDE * jnp.arange(LEVELS, dtype=jnp.int32)
    sizes = lax.bitcast_convert_type(sizes, jnp.float32)
    steps = jnp.concatenate([jnp.zeros(1, jnp.float32), -sizes, sizes])
    return steps, sides[:, : len(steps)], sides[:, len(steps) :]


def exact_search(
    value: Array,
    u: Array,
    y: Array,
    weight: Array,
    n_classes: int,
    scale: Array,
    cross: Array | bool = True,
) -> tuple[Array, Array, Array]:
    """Tries the middle of each interval between crossings. Unused places are NaN.

    With `cross`, it leaves out the interval that holds the step 0.
    """
    moves = (u != 0) & (weight > 0)
    crossing = jnp.where(moves, -value / u, jnp.inf)
    member = weight * (y == jnp.arange(n_classes)[:, None])
    order = jnp.argsort(crossing)
    at_start = jnp.where(moves, u > 0, value < 0)
    change = (member * moves * -jnp.sign(u))[:, order]
    left = matmul(member, at_start.astype(member.dtype))[:, None]
    left += jnp.cumulative_sum(change, axis=1, include_initial=True)
    end = scale + 2 * jnp.abs(crossing).max(initial=0, where=moves)
    ends = jnp.hstack([-end, jnp.minimum(crossing[order], end), end])
    before, after = ends[:-1], ends[1:]
    apart = after - before > 64 * jnp.finfo(value.dtype).eps * (scale + jnp.abs(before))
    allowed = jnp.logical_not(cross) | (before > 0) | (after < 0)
    steps = jnp.where(apart & allowed, (before + after) / 2, jnp.nan)

    now = matmul(member, (value < 0).astype(member.dtype))
    left = jnp.maximum(jnp.concatenate([now[:, None], left], axis=1), 0)
    right = jnp.maximum(member.sum(1, keepdims=True) - left, 0)
    return jnp.concatenate([jnp.zeros(1, steps.dtype), steps]), left, right
