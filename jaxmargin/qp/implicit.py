"""Derivatives of a solution, from its optimality conditions rather than the solver.

While each row keeps its role, the solution is a smooth function of the data. A *free*
row has y (w·x + b) = 1, a *bound* row has α at its cost, and any other has α = 0.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmargin._base.arrays import divide, matmul, weighted_mean
from jaxmargin._base.derivatives import root
from jaxmargin.errors import InputError
from jaxmargin.qp.problem import middle_offset
from jaxmargin.qp.solution import Solution, Status

# From the data, y, the free rows and some first β: w, β, each row's w·x, and |w|².
Form = Callable[[Array, Array, Array, Array], tuple[Array, ...]]

_WITHOUT_A_PLANE = Status.NOT_SEPARABLE, Status.INVALID
_MOST_MENDED = 4


def by_rows(x: Array, y: Array, free: Array, beta: Array) -> tuple[Array, ...]:
    """Adds to `beta` the shortest mix of free rows that meets their equations."""
    weight = free.astype(x.dtype)
    x = jnp.where(y[:, None] != 0, x, 0)
    centred = x - weighted_mean(x, weight)
    pull, spread = matmul(beta, centred), jnp.where(free[:, None], centred, 0)
    missing = weight * (y - weighted_mean(y, weight)) - matmul(spread, pull)
    inverse = jnp.linalg.pinv(spread)
    more = matmul(inverse, missing)
    w = pull + more
    return w, beta + matmul(more, inverse), matmul(x, w), jnp.sum(w * w)


def by_gram(gram: Array, y: Array, free: Array, beta: Array) -> tuple[Array, ...]:
    """The same, from the rows' inner products. The normal is given by its β."""
    if gram.dtype != jnp.float64:
        raise InputError(
            "the derivatives of kernel_margin are lost in float32's rounding; give it "
            "float64, inside `with jax.enable_x64(True):`"
        )
    weight = free.astype(gram.dtype)
    gram = jnp.where((y != 0) & (y[:, None] != 0), gram + gram.T, 0) / 2
    centring = jnp.diag(weight) - divide(jnp.outer(weight, weight), weight.sum())
    inverse = jnp.linalg.pinv(matmul(matmul(centring, gram), centring), hermitian=True)
    missing = matmul(centring, y - matmul(gram, beta))
    beta += matmul(centring, matmul(inverse, missing))
    scores = matmul(gram, beta)
    return beta, beta, scores, matmul(beta, scores)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(
    form: Form, solution: Solution, data: Array, cost: Array, y: Array
) -> Solution:
    """The same solution, with derivatives for `w`, `b`, `margin` and `alpha`."""
    return solution


@differentiable.defjvp
def _jvp(form: Form, primals: tuple, tangents: tuple) -> tuple[Solution, Solution]:
    solution, data, cost, y = primals
    has_plane = ~jnp.isin(solution.status, jnp.array(_WITHOUT_A_PLANE))
    used = (cost > 0) & has_plane
    bound = used & (solution.alpha >= cost * (1 - 8 * jnp.finfo(y.dtype).eps))
    roles = used & solution.support & ~bound, bound
    y, hard = jnp.where(used, y, 0), jnp.isinf(cost).any()

    def solved(
        data: Array, cost: Array, free: Array, bound: Array
    ) -> tuple[Array, ...]:
        pinned = jnp.where(bound, cost, 0) * y
        share = divide(free, free.sum(dtype=y.dtype))
        w, beta, scores, squared = form(data, y, free, pinned - share * pinned.sum())
        middle = middle_offset(y - scores, y, used, bound)
        b = jnp.where(free.any(), matmul(share, y - scores), middle)
        return w, b, y * beta, squared, 1 - y * (scores + b)

    def mend(_: int, roles: tuple[Array, Array]) -> tuple[Array, Array]:
        """Frees the row that is furthest on the wrong side of the margin, if any is."""
        (free, bound), hinge = roles, solved(data, cost, *roles)[-1]
        fault = jnp.where(used & ~free, jnp.where(bound, -hinge, hinge), 0)
        noise = 4 * jnp.abs(hinge * free).max() + 64 * jnp.finfo(y.dtype).eps
        worst = (fault > noise) & (jnp.arange(len(y)) == fault.argmax())
        return free | worst, bound & ~worst

    if y.dtype != jnp.float64:  # The solver may round a small α away.
        roles = lax.stop_gradient(lax.fori_loop(0, _MOST_MENDED, mend, roles))

    def smooth(data: Array, cost: Array) -> dict[str, Array]:
        w, b, alpha, squared, _ = solved(data, cost, *roles)
        margin = divide(1, root(squared))
        alpha *= jnp.where(hard, divide(2, squared), 1)
        return {"w": w * margin, "b": b * margin, "margin": margin, "alpha": alpha}

    slopes = jax.jvp(smooth, (data, cost), tangents[1:3])[1]
    same = differentiable(form, *primals)
    return same, dataclasses.replace(tangents[0], **slopes)
