"""The ways in which a prototype model can give a row another label.

A prototype's closeness is a sum of one piecewise-linear curve for each feature, so the
most that a move can add to it is found one feature at a time. A member's evidence for
a class is a logsumexp of such sums. For the winner that is convex, and so at least its
tangent plane. For the rival it is at most the logsumexp of each prototype's own most.
"""

from collections.abc import Callable

import jax
import numpy as np

from jaxmargin.certify.moves import Floats, Ints, Moves
from jaxmargin.prototypes.model import Model, bare

Map = Callable[[Floats], Floats]

_ROUNDING = 64  # In float32's machine epsilons, of the size of a closeness's terms.
_HALVINGS = 13
_SHORTEST = 1e-4  # Of the move to a feature's furthest knot.
_RUNGS = 14
_PRICES = 5


class Curves:
    """Each prototype's closeness, as a curve for each feature that has any ramps.

    Attributes:
      features: Those features.
      knots: Where their curves bend, (features, knots); the last is repeated to pad.
      heights: (classes, features, knots, members, prototypes a class).
    """

    def __init__(self, model: Model) -> None:
        self.model = model = jax.device_get(bare(model))
        units = model.encoding
        self.projection = np.asarray(model.members.projection(units), float)
        self.prototypes = np.asarray(model.members.prototypes, float)
        low, high = np.asarray(units.low, float), np.asarray(units.high, float)
        ramps = np.where((high > low) & ~units.marks_gap, units.feature, -1)
        self.features = np.union1d(ramps[ramps >= 0], [0])
        owned = [np.flatnonzero(ramps == j) for j in self.features]
        knots = [np.union1d(low[own], high[own]) if len(own) else [0] for own in owned]
        self.knots = np.zeros((len(knots), max(2, *map(len, knots))))
        places = np.zeros((*self.knots.shape, *self.projection.shape[1:]))
        for j, own in enumerate(owned):
            self.knots[j] = np.pad(
                knots[j], (0, len(places[j]) - len(knots[j])), "edge"
            )
            risen = (self.knots[j, :, None] - low[own]) / (high - low)[own]
            places[j] = np.tensordot(risen.clip(0, 1), self.projection[own], 1)
        heights = np.einsum("fkmd,cmpd->cfkmp", places, self.prototypes, optimize=True)
        self.heights = np.ascontiguousarray(heights, np.float32)

    def at(self, heights: Floats, x: Floats) -> Floats:
        """Each pair's own `heights` at its own point, (pairs, features, ...)."""
        left = np.count_nonzero(self.knots[:, 1:-1] < x[..., None], axis=2)
        pairs, features = np.ogrid[: len(x), : x.shape[1]]
        low, high = self.knots[features, left], self.knots[features, left + 1]
        share = np.where(high > low, (x - low) / (high - low), 0).clip(0, 1)
        first, second = (heights[pairs, features, left + i] for i in (0, 1))
        return first + share[..., None, None].astype(np.float32) * (second - first)


class PrototypeRivals:
    """The `Rivals` of a block of rows: every other class."""

    def __init__(self, curves: Curves, moves: Moves) -> None:
        self.curves, self.moves, model = curves, moves, curves.model
        self.cells = curves.heights[0].size // 2
        z = np.tensordot(curves.projection, model.encoding.apply(moves.x, np), (0, 0))
        halves = np.square(curves.prototypes).sum(-1, keepdims=True) / 2
        self.near = np.moveaxis(curves.prototypes @ z - halves, -1, 0)
        self.classes = np.arange(len(halves))
        logits = self._logits(self.classes, self.near)
        self.winner = logits.argmax(1)
        size = np.abs(curves.heights).max((0, 2, 3, 4)).sum() + halves.max()
        self.rounding = (
            _ROUNDING * np.finfo(np.float32).eps * (1 + model.sharpness * size)
        )
        # No distance is negative, so this only puts the closest rivals first.
        lead = logits.max(1, keepdims=True) - logits
        self.screen = np.where(np.isinf(lead), np.inf, -1 / (1 + lead))
        self.screen[np.arange(len(logits)), self.winner] = np.inf

    def bound(self, rows: Ints, rivals: Ints, cap: Floats) -> Floats:
        own, curves = self.winner[rows], self.curves
        moves, to_knots = self._along_curves(rows)
        weights = _softmax(self.near[rows, own]).astype(np.float32)
        rise = curves.heights[rivals]
        rise -= np.einsum("nfkmp,nmp->nfkm", curves.heights[own], weights)[..., None]
        rise -= curves.at(rise, moves.x)[:, :, None]
        to_beat = self._logits(own, self.near[rows, own]) - self.rounding
        near, distance = self.near[rows, rivals], np.abs(to_knots)
        down, up = moves.down[..., None], moves.up[..., None]
        distance[(to_knots <= -down) | (to_knots >= up)] = np.inf  # The ends come next.
        pairs, features = np.ogrid[: len(rows), : len(moves.gain)]
        peaks = rise[
            pairs[..., None], features[..., None], np.argsort(distance, axis=2)
        ]
        for k in range(1, peaks.shape[2]):
            np.maximum(peaks[:, :, k - 1], peaks[:, :, k], out=peaks[:, :, k])

        def most(side: Floats) -> Floats:
            """What each feature can add to each prototype, by moving at most so far."""
            passed = np.count_nonzero(distance <= side[:, None, None], axis=2)
            found = peaks[pairs, features, passed - 1] * (passed > 0)[..., None, None]
            for v in (-side[:, None], side[:, None]):
                np.maximum(
                    found, curves.at(rise, moves.points(moves.clip(v))), out=found
                )
            return np.maximum(found, 0)

        def holds(gains: Floats) -> Floats:
            return self._logits(rivals, near + gains) < to_beat

        least, furthest = _span(to_knots)
        top = np.minimum(cap, furthest)
        if (safe := holds(most(top).sum(1))).all():
            return cap
        side = _bisect(lambda side: holds(most(side).sum(1)), least, top)
        side = np.where(holds(most(side).sum(1)), side, 0)
        if moves.norm == 2:
            side = np.fmax(side, _in_a_ball(most, holds, side, len(moves.gain)))
        return np.where(safe, cap, side)

    def attack(self, rows: Ints, rivals: Ints, cap: Floats) -> list[Floats]:
        """It weighs a class's prototypes as at the last point tried."""
        curves, both = self.curves, np.stack([rivals, self.winner[rows]])
        moves, to_knots = self._along_curves(rows)
        heights, start = curves.heights[both], self.near[rows, both]
        before = np.stack([curves.at(own, moves.x).sum(1) for own in heights])
        near, lead = start.copy(), np.diff(self._logits(both, start), axis=0)[0]
        best = np.full(moves.x.shape, np.nan)

        def fails(length: Floats) -> Floats:
            weights = _softmax(near).astype(np.float32)
            flat = heights.reshape(2, len(rows), -1, weights[0, 0].size)
            curve = -np.diff(flat @ weights.reshape(2, len(rows), -1, 1), axis=0)
            curve = curve.reshape(to_knots.shape) * curves.model.sharpness
            v = _climb(curve / near.shape[2], to_knots, moves, length, lead)
            after = [curves.at(own, moves.points(v)).sum(1) for own in heights]
            near[:] = start + after - before
            won = np.diff(self._logits(both, near), axis=0)[0] < -self.rounding
            shorter = won & ~(moves.length(best) <= moves.length(v))
            best[shorter] = v[shorter]
            return ~won

        least, furthest = _span(to_knots)
        top = np.minimum(2 * cap, furthest * (30 if moves.norm == 2 else 1))
        for _ in range(3):
            fails(top)
        near[:] = start
        _bisect(fails, least, top)
        v = np.zeros((len(rows), len(self.moves.gain)))
        v[:, curves.features] = best
        return [v]

    def _logits(self, classes: Ints, near: Floats) -> Floats:
        """Without the steepness, which changes no label."""
        model, top = self.curves.model, near.max(-1)
        evidence = top + np.log(np.exp(near - top[..., None]).sum(-1))
        return model.log_prior[classes] + model.sharpness * evidence.mean(-1)

    def _along_curves(self, rows: Ints) -> tuple[Moves, Floats]:
        """The moves of the features that have curves, and those to each knot."""
        all_, own = self.moves[rows], self.curves.features
        x, gain = np.nan_to_num(all_.x[:, own]), all_.gain[own]
        moves = Moves(x, gain, all_.down[:, own], all_.up[:, own], all_.norm)
        to_knots = (self.curves.knots - x[..., None]) / gain[:, None]
        return moves, np.where((moves.down + moves.up > 0)[..., None], to_knots, 0)


def _softmax(near: Floats) -> Floats:
    odds = np.exp(near - near.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def _span(to_knots: Floats) -> tuple[Floats, Floats]:
    """A move too short to matter, and one past which every curve is level."""
    ends = np.abs(to_knots).max(2)
    furthest = np.maximum(ends.max(1), 1e-300)
    return _SHORTEST * np.where(ends > 0, ends, furthest[:, None]).min(1), furthest


def _bisect(holds: Map, low: Floats, high: Floats) -> Floats:
    """The last length that was seen to hold, on a log scale; or else `low`."""
    low = np.minimum(low, high)
    for _ in range(_HALVINGS):
        middle = np.sqrt(low) * np.sqrt(high)
        held = holds(middle)
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    return low


def _in_a_ball(most: Map, holds: Map, side: Floats, d: int) -> Floats:
    """A Euclidean bound, between the cube's `side` and the length of its diagonal.

    For any price μ, a move of length R adds at most μ R², plus the most that each
    feature adds less μ times the square of its own move.
    """
    rungs = np.geomspace(0.5 / d**0.25, d**0.5, _RUNGS)
    usual = most(side).sum(1) / 1.5
    prices = np.stack([usual / np.float32(r) for r in np.geomspace(1, d / 2, _PRICES)])
    profits = np.zeros((_PRICES, len(side), d, *usual.shape[1:]), np.float32)
    for below, rung in zip([0, *rungs], rungs, strict=False):
        gains = most(side * rung)
        for profit, price in zip(profits, prices, strict=True):
            np.maximum(
                profit, gains - price[:, None] * np.float32(below**2), out=profit
            )
    totals = profits.sum(2)

    def within(ratio: Floats) -> Floats:
        return holds((totals + prices * ratio[:, None, None] ** 2).min(0))

    return side * _bisect(within, np.ones(len(side)), np.full(len(side), rungs[-1]))


def _climb(
    curve: Floats, to_knots: Floats, moves: Moves, length: Floats, lead: Floats
) -> Floats:
    """Moves each feature to the top of its curve, in a move of about `length`."""
    low, high = -moves.down[..., None], moves.up[..., None]
    length = length[:, None, None]
    price = np.maximum(lead[:, None, None], 1e-6) / length**2
    if moves.norm != 2:
        low, high = np.maximum(low, -length), np.minimum(high, length)
        price = price * 1e-6  # It only keeps a feature from moving for nothing.
    # A level piece at each end covers the rows that lie outside the knots.
    left = np.concatenate([np.minimum(to_knots[..., :1], 0), to_knots], axis=2)
    right = np.concatenate([to_knots, np.maximum(to_knots[..., -1:], 0)], axis=2)
    heights = np.pad(curve, ((0, 0), (0, 0), (1, 1)), "edge")
    slope = np.where(right > left, np.diff(heights) / (right - left), 0)
    first, last = np.maximum(left, low), np.minimum(right, high)
    v = np.minimum(np.maximum(slope / (2 * price), first), last)
    profit = heights[..., :-1] + slope * (v - left) - price * v * v
    piece = np.where(first <= last, profit, -np.inf).argmax(2)
    return np.take_along_axis(v, piece[..., None], axis=2)[..., 0]
