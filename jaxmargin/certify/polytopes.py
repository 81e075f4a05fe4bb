"""The shortest allowed move into a region that several planes enclose.

Any mixture of the planes is one plane that the move must cross, so its distance is a
lower bound. An interior-point method finds the best mixture, with the move itself.
Whether that method converges decides how tight the bound is, but not whether it holds.
"""

import numpy as np
from jax import Array

from jaxmargin.certify.moves import Floats, Ints, Moves, cross, dot

_SIZES = 6, 12, 24  # How many planes a problem may have.
_MOST_STEPS = 40
_FAR = 1e8  # In units of the distance to the furthest plane. It stands for no bound.
_CLOSE = 1e-6


class Sides:
    """Where a block of rows lies among some planes.

    Attributes:
      sign: -1 where w·x + b < 0, and otherwise 1: (rows, planes).
      distance: How far each plane is, less rounding, if there were no bounds.
    """

    def __init__(self, normals: Array, offsets: Array, moves: Moves) -> None:
        w, b = np.asarray(normals, float), np.asarray(offsets, float)
        self.moves, self.slope, self.value = moves, w * moves.gain, moves.x @ w.T + b
        size = np.abs(moves.x) @ np.abs(w).T + np.abs(b)
        self.rounding = (w.shape[1] + 4) * np.finfo(normals.dtype).eps * size
        self.sign = np.where(self.value < 0, -1, 1).astype(np.int8)
        room, steep = np.abs(self.value) - self.rounding, moves.steepness(self.slope)
        self.distance = np.where(steep > 0, np.maximum(room, 0) / steep, np.inf)

    def facing(
        self, rows: Ints, planes: Ints, signs: Ints, doubt: float
    ) -> tuple[Floats, Floats]:
        """The value and slope of sign · (w·x + b), plus `doubt` times its rounding."""
        value = signs * self.value[rows, planes] + doubt * self.rounding[rows, planes]
        return np.where(signs, value, -1), signs[..., None] * self.slope[planes]

    def bound(self, rows: Ints, planes: Ints, signs: Ints, cap: Floats) -> Floats:
        """A lower bound on the distance to where no sign · (w·x + b) is positive."""
        value, slope = self.facing(rows[:, None], planes, signs, -1)
        return enter(value, slope, self.moves[rows], cap)[0]

    def reach(self, rows: Ints, planes: Ints, signs: Ints, cap: Floats) -> Floats:
        """The shortest moves to there that survive a stretch; NaN past the cap."""
        value, slope = self.facing(rows[:, None], planes, signs, 4)
        value = np.where(value < 0, 0.998 * value, value) + 1e-12 * np.abs(slope).max(2)
        length, v, _ = enter(value, slope, self.moves[rows], cap)
        return np.where((length < cap)[:, None], v, np.nan)


def enter(
    value: Floats, slope: Floats, moves: Moves, cap: Floats
) -> tuple[Floats, Floats, Floats]:
    """Finds the shortest move at which no value + slope·v is positive.

    Args:
      value: (problems, planes). A plane of value -1 and slope 0 is padding.
      slope: (problems, planes, features).
      moves: What is allowed.
      cap: As for `cross`.

    Returns:
      What `cross` does, and each plane's weight in the mixture.
    """
    slope = slope * (moves.up + moves.down > 0)[:, None]
    steep = moves.steepness(slope)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.where(value == 0, 0, value / steep)
    order, each = np.argsort(-distance, axis=1), np.arange(len(value))
    first, weights = order[:, 0], np.zeros(value.shape)
    weights[each, first] = 1
    length, v = cross(value[each, first], slope[each, first], 0, moves, cap)
    outside = value + dot(slope, v[:, None]) > _CLOSE * steep * length[:, None]
    outside[each, first] = False
    if not (due := outside.any(1) & (length < cap) & (length > 0)).any():
        return length, v, weights

    # Problems are solved together only if each alone would have that size.
    in_reach = np.count_nonzero(distance > -cap[:, None], axis=1)
    sizes = np.select([in_reach <= size for size in _SIZES], _SIZES, _SIZES[-1])
    sizes = np.minimum(sizes, value.shape[1])
    unit = np.where(due, length, 1)[:, None]
    room = np.stack([moves.up, moves.down], axis=1) / unit[..., None]
    room = np.where(room.sum(1, keepdims=True) > 0, np.minimum(room, _FAR), _FAR)
    walled = np.count_nonzero(room < _FAR, axis=(1, 2)) > 0
    for size, walls in {*zip(sizes[due].tolist(), walled[due].tolist(), strict=True)}:
        rows = np.flatnonzero(due & (sizes == size) & (walled == walls))
        near, own = (rows[:, None], order[rows, :size]), moves[rows]
        scale = np.where(steep[near] > 0, steep[near], 1)
        found, mixture = _interior_point(
            np.maximum(distance[near] / unit[rows], -_FAR),
            slope[near] / scale[..., None],
            room[rows, : 2 * walls],
            own,
            cap[rows] / length[rows],
        )
        v[rows], weights[near] = own.clip(found * unit[rows]), mixture / scale
        mix = weights[rows] = weights[rows] / weights[rows].sum(1, keepdims=True)
        mixed = dot(mix, value[rows]), (mix[:, None] @ slope[rows])[:, 0]
        length[rows] = np.fmax(length[rows], cross(*mixed, 0, own, cap[rows])[0])
    return length, v, weights


def _interior_point(
    c: Floats, a: Floats, b: Floats, moves: Moves, cap: Floats
) -> tuple[Floats, Floats]:
    """Minimises |v|²/2, or a bound ε on each |vᵢ|, where c + a v ≤ 0 within the bounds.

    Besides the planes there are walls, side·vᵢ - grows·ε ≤ b. Each touches one feature,
    so a Newton step solves a system only as large as the number of planes. `b` is the
    room up and down, (problems, 2, features); without bounds, its second axis is empty.

    Returns:
      The moves, and the planes' multipliers.
    """
    square, linear = float(moves.norm == 2), float(moves.norm != 2)
    grows = np.repeat([0.0, 1.0], [b.shape[1], 2 * int(linear)])[:, None]
    b = np.pad(b, ((0, 0), (0, len(grows) - b.shape[1]), (0, 0)))
    side = np.resize([1.0, -1.0], grows.shape)

    v, eps = np.zeros_like(moves.x), np.full((len(c), 1, 1), 2.0)
    slack, gap = np.maximum(-c, 1), np.maximum(b + grows * eps, 1)
    alpha, y = 1 / slack, 1 / gap / v.shape[1]
    best_v, best_alpha, live = v.copy(), alpha.copy(), np.arange(len(c))
    for _ in range(_MOST_STEPS):
        total = dot(alpha, slack) + (y * gap).sum((1, 2))
        mu = 0.1 * total[:, None] / (c.shape[1] + b[0].size)
        pull, height = (alpha[:, None] @ a)[:, 0], c + dot(a, v[:, None])
        over, ratio = side * v[:, None] - grows * eps - b + gap, y / gap
        push = mu[..., None] / gap + ratio * over
        stiff = square + ratio.sum(1)
        force = -square * v - pull - (side * push).sum(1)
        both = np.concatenate([a, -(side * grows * ratio).sum(1)[:, None]], axis=1)
        system = (both / stiff[:, None]) @ both.mT
        diagonal = np.einsum("pii->pi", system)
        diagonal += np.c_[slack / alpha, -square - (grows * ratio).sum((1, 2))]
        diagonal *= 1 + 1e-13
        wanted = np.c_[height + mu / alpha, linear - (grows * push).sum((1, 2))]
        wanted += dot(both, (force / stiff)[:, None])
        found = np.linalg.solve(system, wanted[..., None])
        d_alpha, d_eps = found[:, :-1, 0], found[:, -1:]
        d_v = (force - (found.mT @ both)[:, 0]) / stiff
        d_slack = (mu - slack * d_alpha) / alpha - slack
        d_gap = grows * d_eps - side * d_v[:, None] - over
        d_y = (mu[..., None] - y * d_gap) / gap - y

        shrink = np.minimum(d_alpha / alpha, d_slack / slack).min(1)
        shrink = np.minimum(
            shrink, np.minimum(d_y / y, d_gap / gap).min((1, 2), initial=0)
        )
        t = 0.99 / np.maximum(-shrink, 0.99)[:, None]
        v, alpha, slack = v + t * d_v, alpha + t * d_alpha, slack + t * d_slack
        t = t[..., None]
        eps, y, gap = eps + t * d_eps, y + t * d_y, gap + t * d_gap

        sound = np.isfinite(v).all(1) & (alpha > 0).all(1) & (alpha.max(1) < _FAR**3)
        best_v[live[sound]], best_alpha[live[sound]] = v[sound], alpha[sound]
        size = dot(v, v) * square + eps[:, 0, 0] * linear
        done = (total < 10 * _CLOSE * size) & (height.max(1) < _CLOSE)
        least = moves.steepness((alpha[:, None] @ a)[:, 0])
        done |= dot(alpha, c) > np.minimum(cap, _FAR) * least
        if not (going := sound & ~done).any():
            break
        live, c, a, b, cap, v, eps, alpha, slack, y, gap = (
            each[going] for each in (live, c, a, b, cap, v, eps, alpha, slack, y, gap)
        )
    return best_v, best_alpha
