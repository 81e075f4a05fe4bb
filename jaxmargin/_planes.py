"""The distances from rows to planes, as certificates."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._moves import Moves
from jaxmargin._polytopes import enter


def clearance(w: Array, b: Array, x: Array, gain: ArrayLike) -> Array:
    """How far x / gain can move before w·x + b changes sign, less rounding."""
    terms = w * x
    size = jnp.abs(terms).sum(-1) + jnp.abs(b)
    rounding = (w.shape[-1] + 4) * jnp.finfo(terms.dtype).eps * size
    room = jnp.maximum(jnp.abs(terms.sum(-1) + b) - rounding, 0)
    normal = jnp.abs(w * gain)
    largest = normal.max(-1)  # Dividing by it keeps the squares in range.
    length = largest * jnp.sqrt(jnp.sum((normal / largest[..., None]) ** 2, axis=-1))
    return jnp.where(largest > 0, room / length, jnp.inf)


class Sides:
    """Where a block of rows lies among some planes. This is host code.

    Attributes:
      sign: -1 where w·x + b < 0, and otherwise 1: (rows, planes).
      distance: How far each plane is, less rounding, if there were no bounds.
    """

    def __init__(self, w: Any, b: Any, moves: Moves) -> None:
        eps, w, b = np.finfo(w.dtype).eps, np.asarray(w, float), np.asarray(b, float)
        self.moves, self.slope, self.value = moves, w * moves.gain, moves.x @ w.T + b
        size = np.abs(moves.x) @ np.abs(w).T + np.abs(b)
        self.rounding = (w.shape[1] + 4) * eps * size
        self.sign = np.where(self.value < 0, -1, 1).astype(np.int8)
        room, steep = np.abs(self.value) - self.rounding, moves.steepness(self.slope)
        self.distance = np.where(steep > 0, np.maximum(room, 0) / steep, np.inf)

    def facing(
        self, rows: Any, planes: Any, signs: Any, doubt: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The value and slope of sign · (w·x + b), plus `doubt` times its rounding."""
        value = signs * self.value[rows, planes] + doubt * self.rounding[rows, planes]
        return np.where(signs, value, -1), signs[..., None] * self.slope[planes]

    def bound(self, rows: Any, planes: Any, signs: Any, cap: np.ndarray) -> np.ndarray:
        """A lower bound on the distance to where no sign · (w·x + b) is positive."""
        value, slope = self.facing(rows[:, None], planes, signs, -1)
        return enter(value, slope, self.moves[rows], cap)[0]

    def reach(self, rows: Any, planes: Any, signs: Any, cap: np.ndarray) -> np.ndarray:
        """The shortest moves to there that survive a stretch; NaN past the cap."""
        value, slope = self.facing(rows[:, None], planes, signs, 4)
        value = np.where(value < 0, 0.998 * value, value) + 1e-12 * np.abs(slope).max(2)
        length, v, _ = enter(value, slope, self.moves[rows], cap)
        return np.where((length < cap)[:, None], v, np.nan)
