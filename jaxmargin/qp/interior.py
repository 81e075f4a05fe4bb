"""The soft margin, by Mehrotra's predictor-corrector interior-point method.

Most of a soft margin's rows end at a bound, so an active set would take a step for
each. This takes a few dozen steps, each a Cholesky factorisation of size features + 1.

With α = cost · a, the optimum has aᵢ sᵢ = 0 and (1 - aᵢ) ξᵢ = 0, where ξ is the hinge
loss and s = y (w·x + b) + ξ - 1. The method keeps both products near a falling μ.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_factor, cho_solve
from jax.typing import ArrayLike

from jaxmargin._base.arrays import matmul, select
from jaxmargin.qp.accelerated import project
from jaxmargin.qp.problem import Iterate, Problem, gap, middle_offset

_MOST_STEPS = 100


def solve_soft(problem: Problem, max_steps: ArrayLike) -> Iterate:
    """Solves to the limit of the precision, and rounds α onto its bounds."""
    n, d = problem.x.shape
    if d > n:  # The normal lies in the span of the rows.
        basis, coordinates = jnp.linalg.qr(problem.x.T)
        found = solve_soft(dataclasses.replace(problem, x=coordinates.T), max_steps)
        return dataclasses.replace(found, w=matmul(basis, found.w))
    cost, y, dtype = problem.cost, problem.y, problem.x.dtype
    assert cost is not None
    eps = jnp.finfo(dtype).eps
    signed = y[:, None] * jnp.pad(problem.x, ((0, 0), (0, 1)), constant_values=1)
    penalised = (jnp.arange(d + 1) < d).astype(dtype)

    def complementarity(point: Array) -> Array:
        return jnp.sum(cost * point[:2] * point[2:]) / (2 * cost.sum())

    def step(carry: tuple[Array, Array, Array, Array]) -> tuple:
        plane, point, steps, _ = carry
        a, c, s, xi = point  # c is 1 - a, kept apart so that it does not cancel.
        stiffness = 1 / (xi / c + s / a)
        hessian = matmul(signed.T * (cost * stiffness), signed) + jnp.diag(penalised)
        factor = cho_factor(hessian + jnp.diag(4 * eps * hessian.diagonal()))
        dual_residual = matmul(cost * a, signed) - penalised * plane
        residual = 1 + s - xi - matmul(signed, plane)

        def newton(change: Array) -> tuple[Array, Array, Array]:
            pull = residual + change[0] / a - change[1] / c
            rhs = dual_residual + matmul(cost * stiffness * pull, signed)
            d_plane = cho_solve(factor, rhs)
            d_a = stiffness * (pull - matmul(signed, d_plane))
            d_s, d_xi = (change[0] - s * d_a) / a, (change[1] + xi * d_a) / c
            move = jnp.stack([d_a, -d_a, d_s, d_xi]) * (cost > 0)
            return d_plane, move, 1 / jnp.max(-move / point, initial=0.99)

        mu, products = complementarity(point), point[:2] * point[2:]
        _, move, reach = newton(-products)
        target = mu * (complementarity(point + jnp.minimum(reach, 1) * move) / mu) ** 3
        d_plane, move, reach = newton(target - products - move[:2] * move[2:])
        new = plane + 0.99 * reach * d_plane, point + 0.99 * reach * move

        sound = jnp.isfinite(new[0]).all() & jnp.isfinite(new[1]).all()
        plane, point = select(sound, new, (plane, point))
        objective = jnp.sum(penalised * plane**2) / 2 + jnp.sum(cost * point[3])
        unsolved = complementarity(point) * cost.sum() > 8 * eps * objective
        return plane, point, steps + 1, sound & unsolved

    limit = jnp.minimum(max_steps, _MOST_STEPS)
    start = jnp.full((4, n), 0.5, dtype)
    plane, (a, c, s, xi), steps, cut_short = lax.while_loop(
        lambda carry: carry[3] & (carry[2] < limit),
        step,
        (jnp.zeros(d + 1, dtype), start, jnp.int32(0), problem.valid),
    )
    w, b = plane[:d], plane[d]

    def feasible(least: Array, most: Array) -> Array:
        ends = y * cost * least, y * cost * most
        return project(y * cost * a, jnp.minimum(*ends), jnp.maximum(*ends), 0)

    # Of each complementary pair, the smaller one stands for 0.
    most = (a > s * jnp.max(a, initial=0, where=cost > 0)).astype(dtype)
    rounded = feasible(most * (c < xi), most)
    unrounded = feasible(jnp.zeros_like(a), jnp.ones_like(a))
    balanced = jnp.abs(rounded.sum()) <= 64 * eps * jnp.abs(rounded).sum()
    harmless = gap(problem, rounded, w, b) <= gap(problem, unrounded, w, b) + eps**0.5
    beta = jnp.where(balanced & harmless, rounded, unrounded)
    # With no row on the margin, a whole interval of offsets is best. Take its middle.
    used, bound = cost > 0, y * beta >= cost * (1 - 8 * eps)
    middle = middle_offset(y - matmul(problem.x, w), y, used, bound)
    b = jnp.where((used & (beta != 0) & ~bound).any(), b, middle)
    return Iterate(beta=beta, w=w, b=b, steps=steps, cut_short=cut_short)
