"""The worst small move against a row, for training in a norm and within bounds."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import divide, matmul
from jaxmargin._base.containers import container, static
from jaxmargin._base.derivatives import root

_ROUNDS = 3
# A move of 1 in the maximum norm harms about as much as a Euclidean one of this share
# of the way to the cube's corner.
_SHARE_OF_THE_CORNER = 0.5


@container
class Attacker:
    """Which moves the "radius" margin measures. Without one they are Euclidean.

    A move v takes a row to x + gain * v. The arrays are (features,).

    Attributes:
      reach: The length of v at which the bounds are judged.
      gain: How far each feature goes in a move of 1.
      low: No move takes a feature below this.
      high: Nor above this.
      basis: Orthonormal rows, (components, features), if rows are coordinates in them.
      norm: What measures v: 2 or infinity.
    """

    reach: ArrayLike
    gain: Array
    low: Array
    high: Array
    basis: Array | None = None
    norm: float = static(2.0)

    def worst_move(self, x: Array, slope: Array) -> tuple[Array, Array]:
        """The allowed move of one row that lowers slope·move most.

        Returns:
          The move in the space of `x`, over `reach`; and its squared length there.
        """
        if self.basis is not None:
            x, slope = matmul(x, self.basis), matmul(slope, self.basis)
        room = jnp.maximum(jnp.where(slope < 0, self.high - x, x - self.low), 0)
        step = self.gain * self.reach  # Infinite room would have no derivative.
        room = divide(jnp.minimum(room, 2 * step), step)
        if self.norm == 2:
            size = jnp.abs(slope) * self.gain
            pace = divide(1, root(jnp.sum(size**2)))
            for _ in range(_ROUNDS):  # What the full features leave, the others share.
                free = pace * size < room
                left = 1 - jnp.sum(jnp.where(free, 0, room**2))
                squares = jnp.sum(jnp.where(free, size**2, 0))
                pace = jnp.maximum(pace, root(divide(jnp.maximum(left, 0), squares)))
            v = jnp.minimum(pace * size, room)
        else:
            v = jnp.minimum(1, room)
        move = -jnp.sign(slope) * self.gain * v
        seen = move if self.basis is None else matmul(self.basis, move)
        return seen, jnp.sum(seen * seen)


def usual_length(gain: np.ndarray, norm: float) -> float:
    """The Euclidean length that a move of 1 is worth, so that margins suit any norm."""
    corner = float(np.linalg.norm(gain))
    if norm == 2:
        return corner / math.sqrt(np.count_nonzero(gain))
    return max(_SHARE_OF_THE_CORNER * corner, float(gain.max()))
