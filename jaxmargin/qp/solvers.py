"""The QP solvers. Checking their arguments and compiling them is host code."""

import dataclasses
import functools
import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide
from jaxmargin._base.programs import program
from jaxmargin.errors import InputError, TrainingWarning
from jaxmargin.qp.accelerated import STEPS_BETWEEN_CHECKS, descend
from jaxmargin.qp.active_set import finish
from jaxmargin.qp.implicit import by_gram, by_rows, differentiable
from jaxmargin.qp.interior import solve_soft
from jaxmargin.qp.problem import Iterate, Problem, factor, make_problem
from jaxmargin.qp.solution import Solution, conclude

Method = Callable[[Problem, ArrayLike, ArrayLike], Iterate]


def max_margin(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    C: ArrayLike = math.inf,
    tolerance: float | None = None,
    max_steps: int = 100_000,
) -> Solution:
    """Finds the plane that separates two classes by the widest margin.

    For the hard margin, accelerated projected gradient finds the likely support, and an
    active-set method finishes exactly. The soft margin uses an interior-point method.
    It works under `jit` and `vmap`, and `w`, `b`, `margin` and `alpha` have derivatives
    with respect to `x`, `weights` and `C`.

    Args:
      x: (rows, features). The solver works in its type.
      y: -1 or +1, (rows,).
      weights: Factors on C, (rows,). A row of weight 0 is padding.
      C: The price of a unit of hinge loss; infinity gives the hard margin.
      tolerance: The relative duality gap that counts as solved; by default 1e-6 in
        float64, and 1e-3 in float32.
      max_steps: A cap on the steps of all phases together.

    Returns:
      The plane, in the units of `x`. Classes that cannot be separated, and invalid
      rows, raise nothing here. They show in its `status`, which `check` reads.

    Raises:
      InputError: `C` is a plain number that is not positive.

    Warns:
      TrainingWarning: `x` is float64, but JAX is set to cut it to float32.

    >>> x, y = jnp.array([[0.0], [1.0], [3.0], [4.0]]), jnp.array([-1, -1, 1, 1])
    >>> plane = max_margin(x, y)
    >>> float(-plane.b), float(plane.margin), plane.support.tolist()
    (2.0, 1.0, [False, True, True, False])
    """
    return _solve(_exact, False, *_checked(x, y, weights, C), tolerance, max_steps)


def kernel_margin(
    gram: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    C: ArrayLike = math.inf,
    tolerance: float | None = None,
    max_steps: int = 100_000,
) -> Solution:
    """`max_margin` in a kernel's feature space, which gives a kernel SVM.

    Time grows as the cube of the rows, so it suits up to a few thousand.

    Args:
      gram: The kernel's value for every two rows, (rows, rows). It must be symmetric,
        with no negative eigenvalue, or the status is `INVALID`.
      y: -1 or +1, (rows,).
      weights: As for `max_margin`.
      C: Likewise.
      tolerance: Likewise.
      max_steps: Likewise.

    Returns:
      The plane, whose `w` has a factor for each row, (rows,). If `k` holds the kernel's
      values for a new row and each of these, `k @ w + b` is that row's signed distance
      from the plane. It has derivatives with respect to `gram`, `weights` and `C`.

    >>> x, y = jnp.array([[0.0], [1.0], [3.0], [4.0]]), jnp.array([1, -1, -1, 1])
    >>> gram = jnp.exp(-((x - x.T) ** 2))
    >>> plane = kernel_margin(gram, y)
    >>> jnp.sign(gram @ plane.w + plane.b).tolist()
    [1.0, -1.0, -1.0, 1.0]
    """
    if (shape := np.shape(gram)) != 2 * np.shape(y):
        raise InputError(
            f"a Gram matrix has a row and a column for each label, but its shape is "
            f"{shape} and that of the labels is {np.shape(y)}"
        )
    return _solve(_exact, True, *_checked(gram, y, weights, C), tolerance, max_steps)


def projected_gradient(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    C: ArrayLike = math.inf,
    tolerance: float | None = None,
    max_steps: int = 100_000,
) -> Solution:
    """Solves the problem of `max_margin` by accelerated projected gradient alone.

    A step costs two matrix-vector products and no factorisation. The number of steps
    grows with the data's radius over its margin.

    Args:
      x: (rows, features). The solver works in its type.
      y: -1 or +1, (rows,).
      weights: Factors on C, (rows,). A row of weight 0 is padding.
      C: The price of a unit of hinge loss; infinity gives the hard margin.
      tolerance: The relative duality gap at which to stop; by default 1e-6 in float64,
        and 1e-3 in float32.
      max_steps: A cap on the steps.

    Returns:
      The plane, in the units of `x`. Failures show in its `status`, as in `max_margin`.

    Raises:
      InputError: `C` is a plain number that is not positive.

    Warns:
      TrainingWarning: `x` is float64, but JAX is set to cut it to float32.
    """
    return _solve(descend, False, *_checked(x, y, weights, C), tolerance, max_steps)


def _exact(problem: Problem, max_steps: ArrayLike, tolerance: ArrayLike) -> Iterate:
    if problem.cost is not None:
        return solve_soft(problem, max_steps)
    start = descend(problem, jnp.minimum(STEPS_BETWEEN_CHECKS, max_steps), tolerance)
    return finish(problem, start, max_steps)


def _checked(x: Any, y: Any, weights: Any, C: ArrayLike) -> tuple[Any, ...]:
    """The kind of margin, if C is a plain number, and then the arguments for `jit`."""
    x, y, weights = (
        np.asarray(a) if isinstance(a, list | tuple) else a for a in (x, y, weights)
    )
    if (
        getattr(x, "dtype", None) == np.float64
        and not jax.config.values["jax_enable_x64"]
    ):
        warnings.warn(
            "x is float64 but will be cut to float32, which loses thin margins; call "
            "this inside `with jax.enable_x64(True):`, or pass float32",
            TrainingWarning,
            stacklevel=3,
        )
    kind = "either"
    if isinstance(C, numbers.Real):
        if not float(C) > 0:
            raise InputError(f"C must be positive, or inf for a hard margin; got {C}")
        C, kind = float(C), "hard" if math.isinf(C) else "soft"
    return kind, x, y, weights, C


@functools.partial(program, static=(0, 1, 2), hot=True)
def _solve(
    method: Method,
    is_gram: bool,
    kind: str,
    x: Array,
    y: Array,
    weights: Array | None,
    C: Array,
    tolerance: ArrayLike | None,
    max_steps: ArrayLike,
) -> Solution:
    x = as_float(x)
    chex.assert_rank(x, 2)
    chex.assert_axis_dimension_gt(x, 0, 1)
    y, C = jnp.asarray(y, x.dtype), jnp.asarray(C, x.dtype)
    weights = jnp.ones_like(y) if weights is None else jnp.asarray(weights, x.dtype)
    chex.assert_shape([y, weights], (len(x),))
    if tolerance is None:
        tolerance = 1e-6 if x.dtype == jnp.float64 else 1e-3
    max_steps = jnp.maximum(jnp.asarray(max_steps, jnp.int32), 1)
    rows = factor(lax.stop_gradient(x), weights > 0) if is_gram else x

    def solve(C: Array | None) -> Solution:
        problem = make_problem(*lax.stop_gradient((rows, y, weights, C)))
        return conclude(problem, method(problem, max_steps, tolerance), tolerance)

    hard = jnp.inf == C
    finite_C = jnp.where(hard, 1, C)
    if kind == "either":
        solution = lax.cond(hard, lambda: solve(None), lambda: solve(finite_C))
    else:
        solution = solve(None if kind == "hard" else C)
    cost = jnp.where(hard & (weights > 0), jnp.inf, finite_C * weights)
    if is_gram:
        beta = jnp.where(weights > 0, y, 0) * solution.alpha
        # The hard margin's Σ βᵢ xᵢ spans the street, and the soft one's is 1 / margin.
        length = jnp.where(hard, 2 * solution.margin, divide(1, solution.margin))
        solution = dataclasses.replace(solution, w=divide(beta, length))
    return differentiable(by_gram if is_gram else by_rows, solution, x, cost, y)
