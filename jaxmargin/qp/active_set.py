"""The exact finish for the hard margin: Wolfe's minimum-norm point, for two hulls.

The state is a few rows with positive α. A step finds the shortest segment between the
affine hulls of its two classes. If that has positive α too, the row that most violates
its plane joins. If not, α moves toward it until one entry is 0, and that row leaves.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax
from jax.numpy.linalg import norm
from jax.typing import ArrayLike

from jaxmargin._base.arrays import divide, matmul, select
from jaxmargin._base.containers import container
from jaxmargin.qp.problem import Iterate, Problem, resolution


@container
class _Support:
    """Slots for rows. The first `size` are in use, and affinely independent."""

    rows: Array
    alpha: Array
    size: Array

    @property
    def used(self) -> Array:
        return jnp.arange(len(self.rows)) < self.size

    def keep(self, wanted: Array) -> "_Support":
        wanted &= self.used
        slot = jnp.arange(len(wanted))
        earlier = jnp.sum(wanted & (slot < slot[:, None]), axis=1)
        source = jnp.argmax(wanted & (earlier == slot[:, None]), axis=1)
        size = wanted.sum(dtype=jnp.int32)
        alpha = jnp.where(slot < size, self.alpha[source], 0)
        return _Support(rows=self.rows[source], alpha=alpha, size=size)


def _segment(problem: Problem, support: _Support) -> tuple[Array, Array, Array]:
    """The shortest segment between the affine hulls, its α, and the dependent slots.

    With the first row of each class as its anchor, this is a least-squares problem in
    the other rows' edges from their anchors. The segment is what QR leaves of the
    anchors' difference: summing α y x would lose the square of the condition number.
    """
    x, y = problem.x[support.rows], problem.y[support.rows] * support.used
    slot = jnp.arange(len(y))
    plus, minus = jnp.argmax(y > 0), jnp.argmax(y < 0)
    others = slot[:-2] + (slot[:-2] >= jnp.minimum(plus, minus))
    others += others >= jnp.maximum(plus, minus)
    sign = y[others]
    edges = sign[:, None] * (x[others] - x[jnp.where(sign > 0, plus, minus)])

    q, r = jnp.linalg.qr(edges.T)
    lengths = norm(edges, axis=1)
    noise = resolution(problem) + jnp.finfo(x.dtype).eps ** 0.75 * lengths
    real = jnp.abs(r.diagonal()) > noise
    q, r = q * real, jnp.where(real & real[:, None], r, jnp.eye(len(r), dtype=r.dtype))
    along = matmul(x[plus] - x[minus], q)
    segment = x[plus] - x[minus] - matmul(q, along)
    segment -= matmul(q, matmul(segment, q))
    share = -lax.linalg.triangular_solve(r, along[:, None], left_side=True)[:, 0]

    placed = slot[:, None] == others
    alpha = jnp.sum(placed * share, axis=1)
    alpha += (slot == plus) * (1 - jnp.sum(share * (sign > 0)))
    alpha += (slot == minus) * (1 - jnp.sum(share * (sign < 0)))
    return segment, alpha, jnp.any(placed & (sign != 0) & ~real, axis=1)


def _normalised(alpha: Array, y: Array) -> Array:
    plus, minus = jnp.sum(alpha * (y > 0)), jnp.sum(alpha * (y < 0))
    return divide(alpha, jnp.where(y > 0, plus, minus))


def finish(problem: Problem, start: Iterate, max_steps: ArrayLike) -> Iterate:
    """Solves the hard margin exactly, from the rows on which `start` puts most."""
    x, y = problem.x, problem.y
    n_slots = min(len(x), x.shape[1] + 2)
    slot, eps = jnp.arange(n_slots), jnp.finfo(x.dtype).eps

    alpha = y * start.beta
    leaders = jnp.stack([jnp.argmax(start.beta), jnp.argmin(start.beta)])
    rows = lax.top_k(alpha.astype(jnp.float32).at[leaders].set(2), n_slots)[1]
    support = _Support(rows=rows, alpha=alpha[rows], size=jnp.int32(n_slots))
    support = support.keep(support.alpha > 0)

    def step(carry: tuple[_Support, _Support, Iterate]) -> tuple:
        support, best, found = carry
        sign = y[support.rows] * support.used
        alpha = _normalised(support.alpha, sign)
        segment, target, dependent = _segment(problem, support)

        blocked = support.used & (target <= 0)
        reach = jnp.where(blocked, divide(alpha, alpha - target), jnp.inf)
        inside = ~(blocked | dependent).any()
        moved = alpha + jnp.where(dependent.any(), 0, reach.min(initial=1)) * (
            target - alpha
        )
        leaving = jnp.where(dependent.any(), dependent.argmax(), reach.argmin())
        smaller = dataclasses.replace(support, alpha=jnp.maximum(moved, 0))

        scores = y * matmul(x, segment)
        plus, minus = (scores[support.rows[jnp.argmax(sign == s)]] for s in (1, -1))
        violation = jnp.where(y > 0, plus, minus) - scores
        members = jnp.where(support.used, support.rows, len(y))
        violation = jnp.where(y == 0, 0, violation).at[members].set(0, mode="drop")
        worst = violation.argmax().astype(rows.dtype)
        solved = dataclasses.replace(support, alpha=target)
        larger = _Support(
            rows=jnp.where(slot == support.size, worst, support.rows),
            alpha=target,
            size=support.size + 1,
        )

        # In exact arithmetic each such segment is shorter than the one before.
        length = norm(segment)
        shorter = inside & (length < norm(found.w))
        done = (violation[worst] <= 4 * eps * length) | (support.size == n_slots)
        done = inside & (done | ~shorter | (length <= resolution(problem)))
        found = dataclasses.replace(
            found,
            w=jnp.where(shorter, segment, found.w),
            steps=found.steps + 1,
            cut_short=~done,
        )
        support = select(inside, larger, smaller.keep(slot != leaving))
        return support, select(shorter, solved, best), found

    first = dataclasses.replace(start, w=start.w + jnp.inf, cut_short=problem.valid)
    _, best, found = lax.while_loop(
        lambda carry: carry[2].cut_short & (carry[2].steps < max_steps),
        step,
        (support, support, first),
    )
    sign = y[best.rows] * best.used
    beta = jnp.zeros_like(y).at[best.rows].add(sign * _normalised(best.alpha, sign))
    w = jnp.where(jnp.isfinite(found.w), found.w, matmul(beta, x))
    return dataclasses.replace(found, beta=beta, w=w)
