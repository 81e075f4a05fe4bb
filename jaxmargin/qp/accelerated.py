"""Accelerated projected gradient on the dual (FISTA, restarted when it overshoots)."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.numpy.linalg import norm
from jax.typing import ArrayLike

from jaxmargin._base.arrays import divide, matmul
from jaxmargin.qp.problem import Iterate, Problem, gap, resolution

STEPS_BETWEEN_CHECKS = 25


def project(v: Array, low: Array, high: Array, total: ArrayLike) -> Array:
    """The nearest point to v in the box [low, high] whose entries sum to `total`.

    It is clip(v - τ) for the right τ. The sum is piecewise linear in τ, so Newton's
    method finds τ in a few steps, with no sort. Bisection keeps it in its bracket.
    """
    eps = jnp.finfo(v.dtype).eps
    roomy = low < high

    def refine(state: tuple) -> tuple:
        tau, least, most, _, count = state
        point = jnp.clip(v - tau, low, high)
        excess = point.sum() - total
        least = jnp.where(excess > 0, tau, least)
        most = jnp.where(excess > 0, most, tau)
        newton = tau + excess / jnp.sum((low < point) & (point < high), dtype=v.dtype)
        found = (jnp.abs(excess) <= 4 * eps * jnp.abs(point).sum()) | (newton == tau)
        guess = jnp.where(
            (least < newton) & (newton < most), newton, (least + most) / 2
        )
        return jnp.where(found, tau, guess), least, most, found, count + 1

    least = jnp.min(v - high, initial=jnp.inf, where=roomy)
    most = jnp.max(v - low, initial=-jnp.inf, where=roomy)
    start = jnp.clip(0, least, most), least, most, ~roomy.any(), jnp.int32(0)
    tau = lax.while_loop(lambda s: ~s[3] & (s[4] < 100), refine, start)[0]
    return jnp.clip(v - tau, low, high)


def feasible(problem: Problem, beta: Array) -> Array:
    """The nearest dual variables that meet the constraints."""
    if problem.cost is not None:
        bound = problem.y * problem.cost
        return project(beta, jnp.minimum(bound, 0), jnp.maximum(bound, 0), 0)

    def one_class(sign: Array) -> Array:
        member = (problem.y == sign).astype(beta.dtype)
        return sign * project(sign * beta, 0 * member, 2 * member, 1)

    return jax.vmap(one_class)(jnp.array([-1, 1], beta.dtype)).sum(0)


def best_offset(problem: Problem, w: Array) -> Array:
    """The middle of the offsets that minimise the hinge loss along w."""
    assert problem.cost is not None
    cost, kinks = problem.cost, problem.y - matmul(problem.x, w)
    # The loss has the slope Σ costᵢ [kinkᵢ ≤ b] - pull, which is 0 on an interval.
    pull = jnp.sum(cost * (problem.y > 0))
    slack = 8 * jnp.finfo(w.dtype).eps * pull * jnp.array([-1, 1], w.dtype)

    def halve(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bracket[0] + bracket[1]) / 2
        early = jnp.sum(cost * (kinks <= middle[:, None]), axis=1) < pull + slack
        return jnp.where(early, middle, bracket[0]), jnp.where(
            early, bracket[1], middle
        )

    ends = jnp.full(2, kinks.min()), jnp.full(2, kinks.max())
    return lax.fori_loop(0, jnp.finfo(w.dtype).nmant + 8, halve, ends)[1].mean()


def descend(problem: Problem, max_steps: ArrayLike, tolerance: ArrayLike) -> Iterate:
    """Steps until the gap is within tolerance, or the hulls meet."""
    x, hard = problem.x, problem.cost is None
    # The Gram matrix's Frobenius norm is at least the gradient's Lipschitz constant.
    rate = divide(1, norm(matmul(x.T, x) if len(x) > x.shape[1] else matmul(x, x.T)))
    one = jnp.ones((), x.dtype)

    def step(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        beta, ahead, t = state
        gradient = matmul(x, matmul(ahead, x)) - (0 if hard else problem.y)
        new = feasible(problem, ahead - jnp.where(rate > 0, rate, 1) * gradient)
        t = jnp.where(jnp.sum((ahead - new) * (new - beta)) > 0, one, t)
        next_t = (1 + jnp.sqrt(1 + 4 * t * t)) / 2
        return new, new + (t - 1) / next_t * (new - beta), next_t

    def burst(carry: tuple[tuple[Array, ...], Iterate]) -> tuple[tuple, Iterate]:
        state, steps = carry[0], carry[1].steps
        count = jnp.minimum(STEPS_BETWEEN_CHECKS, max_steps - steps)
        state = lax.fori_loop(0, count, step, state)
        beta, w = state[0], matmul(state[0], x)
        b = 0 * one if hard else best_offset(problem, w)
        done = (gap(problem, beta, w, b) <= tolerance) | ~problem.valid
        done |= hard & (norm(w) <= resolution(problem))
        return state, Iterate(beta=beta, w=w, b=b, steps=steps + count, cut_short=~done)

    zero = jnp.zeros_like(problem.y)
    first = Iterate(
        beta=zero, w=x[0], b=0 * one, steps=jnp.int32(0), cut_short=jnp.bool(True)
    )
    return lax.while_loop(
        lambda carry: carry[1].cut_short & (carry[1].steps < max_steps),
        burst,
        ((zero, zero, one), first),
    )[1]
