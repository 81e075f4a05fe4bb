"""The shortest allowed move that brings a function of the move down to 0.

It is NumPy in float64, since each row takes its own number of steps, and the features'
units may differ by many powers of ten. Every array has one problem in each row.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.errors import InputError

Floats = np.ndarray
Ints = np.ndarray
Bounds = tuple[ArrayLike, ArrayLike]

_MOST_STEPS = 40
_CLOSE = 1e-5


def check_norm(norm: float | str) -> float:
    """Returns 2.0 or infinity. It also takes them as text."""
    if str(norm).lower() not in ("2", "2.0", "inf"):
        raise InputError(f"norm must be 2 or inf; got {norm!r}")
    return float(norm)


@dataclasses.dataclass(frozen=True)
class Moves:
    """The moves v that rows may make. A move takes a row to x + gain * v.

    Attributes:
      x: The rows, in the model's units: (rows, features). NaN is a missing value.
      gain: (features,).
      down: How far v may go below 0, (rows, features).
      up: How far it may go above 0.
      norm: What measures v: 2 or infinity.
    """

    x: Floats
    gain: Floats
    down: Floats
    up: Floats
    norm: float

    @classmethod
    def of(cls, x: Floats, gain: Floats, norm: float, bounds: Bounds) -> "Moves":
        """The moves that keep rows between `bounds`, which are in the units of `x`."""
        (low, high), free = bounds, (gain > 0) & np.isfinite(x)
        down, up = (
            np.where(free, np.maximum(room, 0) / np.where(free, gain, 1), 0)
            for room in (x - np.asarray(low, float), np.asarray(high, float) - x)
        )
        return cls(x, gain, down, up, norm)

    def __getitem__(self, rows: Ints) -> "Moves":
        return Moves(self.x[rows], self.gain, self.down[rows], self.up[rows], self.norm)

    def clip(self, v: Floats) -> Floats:
        """The nearest allowed moves."""
        return np.minimum(np.maximum(v, -self.down), self.up)

    def points(self, v: Floats) -> Floats:
        """Where these moves end."""
        return self.x + self.gain * v

    def length(self, v: Floats) -> Floats:
        """The norm of each move."""
        return np.linalg.norm(v, self.norm, axis=-1)

    def steepness(self, slope: Floats) -> Floats:
        """The most that a move of length 1 changes slope·v, bounds apart."""
        return np.linalg.norm(slope, 2 if self.norm == 2 else 1, axis=-1)


def dot(a: Floats, b: Floats) -> Floats:
    """The inner products along the last axis."""
    return np.einsum("...i,...i->...", a, b)


def root(value: Floats, rate: Floats, curve: Floats | float) -> Floats:
    """The t ≥ 0 at which value - rate t - curve t² reaches 0; inf if it never does."""
    value = np.maximum(value, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        found = 2 * value / (rate + np.sqrt(rate * rate + 4 * curve * value))
    return np.where(value > 0, found, 0)


def cross(
    value: Floats, slope: Floats, bend: Floats | float, moves: Moves, cap: Floats
) -> tuple[Floats, Floats]:
    """Finds the shortest move at which value + slope·v - Σ bend v² is not positive.

    It comes up from below, so that no step overstates the length.

    Args:
      value: (problems,).
      slope: (problems, features).
      bend: Not negative. It is a number or (problems, 1); in the maximum norm it may
        also differ by feature.
      moves: What is allowed.
      cap: A length past which a problem is of no more interest, (problems,).

    Returns:
      A length that no such move is shorter than, which is infinite if there is none;
      and the move at which the search stopped.
    """
    euclidean, size, falls = moves.norm == 2, np.abs(slope), slope < 0
    room = np.where(falls, moves.up, moves.down)
    bend = np.broadcast_to(bend, (len(value), 1) if euclidean else slope.shape)
    own = [value, size, room, bend]
    if not euclidean:
        own.append(np.where(falls, moves.down, moves.up))
    advance: Callable[..., tuple[Floats, Floats]] = (
        _in_a_ball if euclidean else _in_a_cube
    )
    t, length, live = np.zeros(len(value)), np.zeros(len(value)), np.arange(len(value))
    for _ in range(_MOST_STEPS):
        before = length[live]
        t[live], length[live] = advance(t[live], *own)
        going = length[live] > before * (1 + _CLOSE)
        going &= length[live] < cap[live]
        if not going.any():
            break
        if not going.all():
            live, own = live[going], [each[going] for each in own]
    reach = t[:, None] * size if euclidean else t[:, None]
    return length, -np.sign(slope) * np.minimum(reach, room)


def _in_a_ball(
    t: Floats, value: Floats, size: Floats, room: Floats, bend: Floats
) -> tuple[Floats, Floats]:
    """The best move of any length goes t times the slope, as far as there is room."""
    step, bend = np.minimum(t[:, None] * size, room), bend[:, 0]
    value = value - dot(size, step) - bend * dot(step, step)
    free = dot(size * (step < room), size)
    more = root(value, free * (1 + 2 * bend * t), free * bend)
    stuck = np.isinf(more)
    t = t + np.where(stuck, 0, more)
    step = np.minimum(t[:, None] * size, room)
    # With no room downhill, only the bend can bring the function further down.
    return t, np.sqrt(dot(step, step) + root(value * stuck, bend, 0))


def _in_a_cube(
    t: Floats, value: Floats, size: Floats, room: Floats, bend: Floats, back: Floats
) -> tuple[Floats, Floats]:
    """Each feature goes to one end of its range, which is at most t away."""
    side = t[:, None]
    ahead, behind = np.minimum(side, room), np.minimum(side, back)
    fall = np.maximum((size + bend * ahead) * ahead, (bend * behind - size) * behind)
    onward, backward, turn = side < room, side < back, 2 * side * bend
    rate = np.maximum((turn + size) * onward, (turn - size) * backward)
    curve = bend * (onward | backward)
    more = root(value - fall.sum(1), rate.sum(1), curve.sum(1))
    return t + np.where(np.isinf(more), 0, more), t + more
