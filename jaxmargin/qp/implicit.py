"""Derivatives of the plane, from its optimality conditions rather than the solver."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxmargin._base.arrays import divide, matmul, weighted_mean
from jaxmargin.qp.solution import Solution, Status


def _plane(x: Array, cost: Array, y: Array, free: Array, bound: Array) -> tuple:
    """The plane as a smooth function of the data, while each row keeps its role.

    `free` rows have y (w·x + b) = 1, and `bound` rows have α at their cost. So w is the
    bound rows' pull, plus the shortest mix of free rows that meets their equations.
    """
    weight = free.astype(x.dtype)
    centre, mean_label = weighted_mean(x, weight), weighted_mean(y, weight)
    pull = matmul(jnp.where(bound, cost * y, 0), x - centre)
    spread = jnp.where(free[:, None], x - centre, 0)
    missing = weight * (y - mean_label) - matmul(spread, pull)
    w = pull + matmul(jnp.linalg.pinv(spread), missing)

    # With no free row, the offset is the middle of the interval that the others leave.
    kinks, above = y - matmul(x, w), (y > 0) == bound
    most = jnp.where((y != 0) & above, kinks, jnp.inf).min()
    least = jnp.where((y != 0) & ~above, kinks, -jnp.inf).max()
    b = jnp.where(free.any(), mean_label - matmul(centre, w), (least + most) / 2)
    squared = jnp.sum(w * w)
    margin = divide(1, jnp.sqrt(jnp.where(squared > 0, squared, 1)))
    return w * margin, b * margin, margin


@jax.custom_jvp
def differentiable(solution: Solution, x: Array, cost: Array, y: Array) -> Solution:
    """The same solution, with derivatives for `w`, `b` and `margin` if it is solved."""
    return solution


@differentiable.defjvp
def _jvp(primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    solution, x, cost, y = primals
    used = (cost > 0) & (solution.status == Status.SOLVED)
    bound = used & (solution.alpha >= cost * (1 - 8 * jnp.finfo(x.dtype).eps))
    free = used & solution.support & ~bound

    def plane(x: Array, cost: Array) -> tuple:
        x, y_used = jnp.where(used[:, None], x, 0), jnp.where(used, y, 0)
        return _plane(x, jnp.where(bound, cost, 0), y_used, free, bound)

    w, b, margin = jax.jvp(plane, (x, cost), tangents[1:3])[1]
    return solution, dataclasses.replace(tangents[0], w=w, b=b, margin=margin)
