"""The QP in the form that the solvers see, and its duality gap.

The dual variables are signed, βᵢ = yᵢ αᵢ, so that the normal is Σ βᵢ xᵢ.

Hard margin: minimise |Σ βᵢ xᵢ|², where each class's α lies on a simplex. That is the
shortest segment between the classes' convex hulls, and the plane bisects it.

Soft margin: maximise Σ αᵢ - ½ |Σ βᵢ xᵢ|², where 0 ≤ αᵢ ≤ C sᵢ and Σ βᵢ = 0.
"""

import jax.numpy as jnp
from jax import Array
from jax.numpy.linalg import norm

from jaxmargin._base.arrays import divide, matmul
from jaxmargin._base.containers import container


@container
class Problem:
    """Rows that have been centred, and scaled into the unit cube.

    Attributes:
      x: (given rows - centre) / unit; zero for padding.
      y: -1 or +1; 0 for padding.
      cost: C sᵢ in these units, or None for the hard margin.
      centre: The middle of the given rows' range.
      unit: A power of 2, so that dividing by it is exact.
      valid: Whether the input was finite and had both classes.
    """

    x: Array
    y: Array
    cost: Array | None
    centre: Array
    unit: Array
    valid: Array


@container
class Iterate:
    """What a solver hands back, in the problem's units.

    Attributes:
      beta: Feasible dual variables.
      w: A normal. For the hard margin its length is of no account.
      b: The soft margin's offset.
      steps: The steps taken.
      cut_short: Whether the solver ran out of steps.
    """

    beta: Array
    w: Array
    b: Array
    steps: Array
    cut_short: Array


def make_problem(x: Array, y: Array, weights: Array, C: Array | None) -> Problem:
    """Centres and scales the rows. Those of weight 0 may hold anything."""
    used = weights > 0
    sound = jnp.isfinite(x).all(1) & (jnp.abs(y) == 1)
    valid = jnp.all(sound | ~used) & jnp.all(jnp.isfinite(weights) & (weights >= 0))
    valid &= jnp.any(used & (y > 0)) & jnp.any(used & (y < 0))
    if C is not None:
        valid &= C > 0
    used = (used & valid)[:, None]
    low = x.min(0, initial=jnp.inf, where=used)
    high = x.max(0, initial=-jnp.inf, where=used)
    centre = jnp.where(valid, low / 2 + high / 2, 0)
    x = jnp.where(used, x - centre, 0)
    unit = jnp.ldexp(jnp.ones((), x.dtype), jnp.frexp(jnp.abs(x).max())[1] - 1)
    return Problem(
        x=x / unit,
        y=jnp.where(used[:, 0], y, 0),
        cost=None if C is None else jnp.where(used[:, 0], C * weights * unit**2, 0),
        centre=centre,
        unit=unit,
        valid=valid,
    )


def factor(gram: Array, used: Array) -> Array:
    """Rows whose inner products are `gram`; NaN if no rows have those."""
    gram = jnp.where(used & used[:, None], gram, 0)
    values, vectors = jnp.linalg.eigh(gram)
    # A kernel's own rounding may have been that of float32.
    slack = 1e-5 * values[-1]
    sound = (values[0] >= -slack) & (jnp.abs(gram - gram.T).max() <= slack)
    return jnp.where(sound, vectors * jnp.sqrt(jnp.maximum(values, 0)), jnp.nan)


def resolution(problem: Problem) -> float:
    """Hulls that are closer than this meet, as far as rounding can tell."""
    return 16 * float(jnp.finfo(problem.x.dtype).eps)


def street(problem: Problem, w: Array) -> tuple[Array, Array]:
    """The highest w·x of the negative rows, and the lowest of the positive."""
    scores = matmul(problem.x, w)
    return (
        jnp.where(problem.y < 0, scores, -jnp.inf).max(),
        jnp.where(problem.y > 0, scores, jnp.inf).min(),
    )


def middle_offset(kinks: Array, y: Array, used: Array, bound: Array) -> Array:
    """The middle of the best offsets, if each α is 0 or `bound`. A kink is y - w·x."""
    above = (y > 0) == bound
    most = jnp.where(used & above, kinks, jnp.inf).min()
    return (jnp.where(used & ~above, kinks, -jnp.inf).max() + most) / 2


def gap(problem: Problem, beta: Array, w: Array, b: Array) -> Array:
    """How far the plane can be from the best, relative to it.

    Hard margin: |Σ βᵢ xᵢ| is at least the widest street, and w has a street of its own.
    Soft margin: the primal objective of (w, b) is at least the dual objective of β.
    """
    length = norm(matmul(beta, problem.x))
    if problem.cost is None:
        low, high = street(problem, divide(w, norm(w)))
        upper, lower = length, high - low
    else:
        hinge = jnp.maximum(1 - problem.y * (matmul(problem.x, w) + b), 0)
        upper = jnp.sum(w * w) / 2 + jnp.sum(problem.cost * hinge)
        lower = jnp.sum(problem.y * beta) - length**2 / 2
    return jnp.where(upper > 0, jnp.maximum(1 - lower / upper, 0), jnp.inf)
