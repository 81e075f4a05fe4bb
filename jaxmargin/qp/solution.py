"""What a solver returns, in the units of the given rows."""

import contextlib
import enum
import warnings

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import matmul
from jaxmargin._base.containers import container
from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import InputError, TrainingWarning, worst_lane
from jaxmargin.qp.problem import Iterate, Problem, gap, resolution, street


class Status(enum.IntEnum):
    """How a solver ended. `check` turns it into a warning or an error.

    Attributes:
      SOLVED: The duality gap is within the tolerance.
      NOT_SEPARABLE: A hard margin was asked for, but no plane separates the classes.
      STEP_LIMIT: The solver ran out of steps.
      PRECISION_LIMIT: Rounding stopped progress before the tolerance was met.
      INVALID: A value is not finite, a weight is negative, C is not positive, or the
        labels are not -1 and +1 with both present.
    """

    SOLVED = 0
    NOT_SEPARABLE = 1
    STEP_LIMIT = 2
    PRECISION_LIMIT = 3
    INVALID = 4


@container
class Solution:
    """The plane w·x + b = 0, with the positive class on its positive side.

    Attributes:
      w: The normal, of unit length: (features,).
      b: The offset.
      margin: A distance in the units of the rows. For the hard margin, it is the least
        y (w·x + b), which is not positive if the plane does not separate. For the soft
        margin, it is the distance from the plane at which the hinge loss ends.
      gap: The relative duality gap, which bounds how far the plane is from the best.
        For the hard margin, it is 1 - margin / (|Σ αᵢ yᵢ xᵢ| / 2). It measures
        the solver and not the data, so it has no derivative, and `grad` gives 0.
      status: A `Status` code.
      alpha: The dual variables α, (rows,). For the hard margin, those of each class sum
        to 1.
      steps: The steps taken.
    """

    w: Array
    b: Array
    margin: Array
    gap: Array
    status: Array
    alpha: Array
    steps: Array

    def _shown(self) -> dict[str, object]:
        with contextlib.suppress(TypeError, ValueError):  # A stack, or under jit.
            return {"status": Status(int(self.status)).name}
        return {}

    @property
    def support(self) -> Array:
        """A mask of the support vectors, (rows,)."""
        return self.alpha > 0


def conclude(problem: Problem, found: Iterate, tolerance: ArrayLike) -> Solution:
    """Measures an iterate's margin and gap, and goes back to the given units."""
    length = jnp.linalg.norm(found.w)
    first_axis = (jnp.arange(len(found.w)) == 0).astype(length.dtype)
    w = jnp.where(problem.valid & (length > 0), found.w / length, first_axis)
    relative = gap(problem, found.beta, found.w, found.b)
    alpha, meet = jnp.abs(found.beta), jnp.bool(False)
    if problem.cost is None:
        low, high = street(problem, w)
        b, margin = -(low + high) / 2, (high - low) / 2
        meet = (length <= resolution(problem)) & (margin <= 0)
    else:
        margin = 1 / jnp.maximum(length, jnp.finfo(length.dtype).tiny ** 0.25)
        b, alpha = found.b * margin, alpha / problem.unit**2
    status = jnp.select(
        [~problem.valid, meet, relative <= tolerance, found.cut_short],
        [Status.INVALID, Status.NOT_SEPARABLE, Status.SOLVED, Status.STEP_LIMIT],
        Status.PRECISION_LIMIT,
    )
    return Solution(
        w=w,
        b=jnp.where(problem.valid, b * problem.unit - matmul(problem.centre, w), 0),
        margin=jnp.where(problem.valid, margin * problem.unit, 0),
        gap=jnp.where(problem.valid & ~meet, relative, jnp.inf),
        status=status.astype(jnp.int32),
        alpha=jnp.where(problem.valid, alpha, 0),
        steps=found.steps,
    )


@untraced
def check(solution: Solution, subject: str = "the classes") -> None:
    """Turns a solver's status into an error or a warning. Call it outside `jit`.

    Args:
      solution: The result of one problem; or a stack of them from `vmap`, of which the
        worst is reported, with its place.
      subject: What to call the two classes in the message.

    Raises:
      InputError: There is no plane, since the input is invalid or not separable.

    Warns:
      TrainingWarning: The solver stopped early, so the plane may not be the best.
    """
    statuses = np.asarray(solution.status)
    lane, where = worst_lane(
        statuses + len(Status) * (statuses == Status.NOT_SEPARABLE)
    )
    status, subject = Status(int(statuses[lane])), subject + where
    if status == Status.INVALID:
        raise InputError(
            "a plane needs finite rows, labels of both -1 and +1 and no other, weights "
            "that are not negative, and a positive C; and a Gram matrix must be "
            f"symmetric, with no negative eigenvalue. One of those fails{where}"
        )
    if status == Status.NOT_SEPARABLE:
        raise InputError(
            f"{subject} are not separable by a plane; give a finite C for a soft margin"
        )
    if status != Status.SOLVED:
        advice = "raise max_steps"
        if status == Status.PRECISION_LIMIT:
            advice = "use float64, standardise the features or lower C"
        warnings.warn(
            f"the plane between {subject} reached its "
            f"{status.name.lower().replace('_', ' ')} at a gap of "
            f"{np.asarray(solution.gap)[lane]:.2g}; {advice}",
            TrainingWarning,
            stacklevel=3,
        )
