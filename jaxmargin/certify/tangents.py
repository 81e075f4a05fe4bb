"""The ways in which a row's nearest tangent model can lose to one of another class.

A rival n wins only where it is nearer than every model p of the row's class. So for any
weights on those that add up to 1, it needs h = zₙ - Σ weightₚ zₚ ≤ 0. That is a
quadratic in the move. We replace it by a simpler function that is never larger: its
tangent plane at some point, the *anchor*, less a bound on its curvature. `cross` finds
the shortest move that brings that to 0. Better anchors and weights raise the bound.
"""

import dataclasses

import numpy as np

from jaxmargin.certify.moves import Floats, Ints, Moves, cross, dot, root
from jaxmargin.certify.polytopes import enter
from jaxmargin.tangent.subspaces import UNUSED, Subspaces

_ROUNDING = 48  # In the model's machine epsilons: what its distances may be off by.
_MOST_BEND = 1 + 1e-5  # Tangents are orthonormal only to within rounding.
_MANY_FEATURES = 128
_ANCHORS = 8
_MOST_DEFENDERS = 4
_PACES = 1.0, 1.0, 0.7, 0.7, 0.5
_WORTH_MIXING = 1.04


@dataclasses.dataclass(frozen=True)
class _Quadratic:
    """h(v) = value + 2 half_slope·v + Σ curvatures (axes v)², for each of some pairs.

    Its curvature lies between -Σ bend v² and Σ stiffness v².
    """

    value: Floats
    half_slope: Floats
    axes: Floats
    curvatures: Floats
    bend: Floats
    stiffness: Floats

    def __getitem__(self, rows: Ints) -> "_Quadratic":
        return _Quadratic(*(each[rows] for each in vars(self).values()))

    def bent(self, v: Floats) -> Floats:
        """What the curvature adds to the half slope at v."""
        along = self.curvatures[..., None] * (self.axes @ v[..., None])
        return (along.mT @ self.axes)[:, 0]


class Centred:
    """Tangent models in NumPy's float64, with the origin at their mean centroid."""

    def __init__(self, model: Subspaces) -> None:
        self.vectors = np.array(model.vectors, float)
        self.labels = np.asarray(model.labels)
        self.origin = self.vectors[self.labels != UNUSED, 0].mean(0)
        self.vectors[:, 0] -= self.origin

    def _products(self, x: Floats) -> Floats:
        flat = self.vectors.reshape(-1, self.vectors.shape[2])
        return (flat @ x.T).T.reshape(len(x), *self.vectors.shape[:2])

    def project(self, x: Floats) -> tuple[Floats, Floats]:
        """Centred rows' squared distances to all models, and places along tangents."""
        products, offsets = self._products(x), dot(self.vectors, self.vectors[:, :1])
        along = products[..., 1:] - offsets[:, 1:]
        z = dot(x, x)[:, None] - 2 * products[..., 0] + offsets[:, 0]
        z -= dot(along, along)
        return np.where(self.labels == UNUSED, np.inf, z), along


class TangentRivals(Centred):
    """The `Rivals` of a block of rows: every model of another class."""

    def __init__(self, model: Subspaces, moves: Moves) -> None:
        super().__init__(model)
        self.moves, self.classes, used = moves, self.labels, self.labels != UNUSED
        # In such a ball, the winner alone gives nearly the whole radius.
        free = np.isinf(moves.down).all(1) & np.isinf(moves.up).all(1)
        self.plain = free & (moves.norm == 2 and moves.gain.min() == 1)
        self.cells = 4 * self.vectors.shape[2] + self.vectors[0].size // 4

        x, rows = moves.x - self.origin, np.arange(len(moves.x))
        self.z, self.along = self.project(x)
        self.winner = self.z.argmin(1)
        reach = dot(self.vectors[:, 0], self.vectors[:, 0]) + dot(x, x)[:, None]
        reach += reach[rows, self.winner, None]
        self.rounding = _ROUNDING * np.finfo(model.dtype).eps * reach

        # |rₙ - rₚ|² follows for every n from one more product.
        r = self.residual = self._residuals(rows, self.winner)
        products, z_p = self._products(r), self.z[rows, self.winner, None]
        shared = dot(x, r)[:, None] - products[..., 0]
        shared -= dot(self.along, products[..., 1:])
        self.lead = self.z - z_p - self.rounding
        slope = 2 * np.sqrt(np.abs(self.z + z_p - 2 * shared) + self.rounding)
        self.bends = _MOST_BEND * (self.vectors.shape[1] > 1)
        longest = 1 if moves.norm == 2 else np.linalg.norm(moves.gain) or 1
        rivals = used & (self.labels != self.labels[self.winner, None])
        screen = np.where(rivals, root(self.lead, slope, self.bends) / longest, np.inf)
        self.screen = np.where(np.isfinite(z_p), screen, np.nan)

    def bound(self, rows: Ints, rivals: Ints, cap: Floats) -> Floats:
        length, v = self._past_the_winner(rows, rivals, cap)
        if self.plain[rows].all():
            return length
        # Another model of the row's class may take over before the rival does.
        near = np.flatnonzero((length < cap) & ~self.plain[rows])
        own = self._own_distances(rows[near], self.moves[rows[near]], v[near])
        further = self.moves[rows[near]].points(_WORTH_MIXING * v[near]) - self.origin
        z_n = self._at(further, rivals[near, None])[0][:, 0]
        near = near[(own.argmin(1) != self.winner[rows[near]]) & (own.min(1) < z_n)]
        if len(near):
            rows, rivals, cap = rows[near], rivals[near], cap[near]
            _, defenders, weights = self._meet(rows, rivals, v[near], cap, 0)
            models = np.c_[rivals, defenders]
            signs = np.c_[np.ones(len(rows)), -weights]
            mixed = self._tighten(rows, models, signs, cap)[0]
            length[near] = np.fmax(length[near], mixed)
        return length

    def attack(self, rows: Ints, rivals: Ints, cap: Floats) -> list[Floats]:
        """If all else fails, a row can go to the rival's centroid."""
        length, v = self._past_the_winner(rows, rivals, cap)
        near, moves = length < cap, self.moves[rows]
        home = self.vectors[rivals, 0] + self.origin - moves.x
        home = moves.clip(home / np.where(moves.gain > 0, moves.gain, 1))
        if near.any():
            margin = self.rounding[rows, rivals][near, None]
            some = rows[near], rivals[near], v[near], cap[near]
            v[near] = self._meet(*some, margin)[0]
        v[~near] = home[~near] = np.nan
        return [v, home]

    def _own_distances(self, rows: Ints, moves: Moves, v: Floats) -> Floats:
        """From the ends of moves to the models of each row's class; inf to the rest."""
        z = self.project(moves.points(v) - self.origin)[0]
        return np.where(self.labels == self.labels[self.winner[rows], None], z, np.inf)

    def _residuals(self, rows: Ints, models: Ints) -> Floats:
        """The rows' residuals from one model each, by one product for each model."""
        found = self.moves.x[rows] - self.origin
        for model in np.unique(models):
            own, vectors = np.flatnonzero(models == model), self.vectors[model]
            found[own] -= vectors[0] + self.along[rows[own], model] @ vectors[1:]
        return found

    def _at(self, x: Floats, models: Ints) -> tuple[Floats, Floats]:
        """Centred points' squared distances to a few models each, and the residuals."""
        delta, tangents = x[:, None] - self.vectors[models, 0], self.vectors[models, 1:]
        along = tangents @ delta[..., None]
        z = dot(delta, delta) - dot(along[..., 0], along[..., 0])
        return z, delta - (along.mT @ tangents)[..., 0, :]

    def _past_the_winner(
        self, rows: Ints, rivals: Ints, cap: Floats
    ) -> tuple[Floats, Floats]:
        """`cross` for zₙ - zₚ. Most rivals are ruled out with the anchor at 0."""
        moves = self.moves[rows]
        slope = 2 * (self._residuals(rows, rivals) - self.residual[rows]) * moves.gain
        bend = self.bends * (1 if moves.norm == 2 else moves.gain**2)
        length, v = cross(self.lead[rows, rivals], slope, bend, moves, cap)
        if self.bends and (near := length < cap).any():
            models = np.c_[rivals, self.winner[rows]][near]
            signs = np.broadcast_to([1.0, -1.0], models.shape)
            tight, v[near] = self._tighten(rows[near], models, signs, cap[near])
            length[near] = np.fmax(length[near], tight)
        return length, v

    def _quadratic(self, rows: Ints, models: Ints, signs: Floats) -> _Quadratic:
        """Σ signs · z over some models of each row. The signs add up to 0."""
        gain, euclidean = self.moves.gain, self.moves.norm == 2
        z, r = self._at(self.moves.x[rows] - self.origin, models)
        value = dot(signs, z) - self.rounding[rows[:, None], models].max(1)
        half_slope = (signs[:, None] @ r)[:, 0] * gain

        _, first, same = np.unique(np.c_[models, signs], True, True, axis=0)
        axes = self.vectors[models[first], 1:].reshape(len(first), -1, len(gain))
        curvatures = np.repeat(-signs[first], self.vectors.shape[1] - 1, axis=1)
        # Among many features, some two tangents are at almost a right angle anyway.
        plain = len(gain) > _MANY_FEATURES and gain.min() == 1 and not euclidean
        if plain or not self.bends:
            bend = stiffness = np.full((len(first), 1), self.bends)
            axes = axes * gain
        else:
            # In the maximum norm, a feature of small gain should pay less for the bend.
            share = np.ones_like(gain) if euclidean else gain
            q, r = np.linalg.qr((axes * (gain if euclidean else np.sqrt(gain))).mT)
            curvatures, turn = np.linalg.eigh((r * curvatures[:, None]) @ r.mT)
            axes = (q @ turn).mT * np.sqrt(share)
            doubt = 1e-14 * dot(r, r).sum(1, keepdims=True)
            bend = np.maximum(-curvatures[:, :1], 0) + doubt
            bend = bend if euclidean else bend * gain
            stiffness = np.minimum(np.abs(curvatures[:, -1:]) * share, gain**2)
        own = (each[same.ravel()] for each in (axes, curvatures, bend, stiffness))
        return _Quadratic(value, half_slope, *own)

    def _tighten(
        self, rows: Ints, models: Ints, signs: Floats, cap: Floats
    ) -> tuple[Floats, Floats]:
        """`cross` for `_quadratic`, from the best of several anchors."""
        h, moves = self._quadratic(rows, models, signs), self.moves[rows]
        if not self.bends:
            return cross(h.value, 2 * h.half_slope, 0, moves, cap)
        length, v, live = np.zeros(len(rows)), np.zeros(moves.x.shape), None
        if moves.norm == 2:
            length, v = _without_bounds(h)
            live = (moves.clip(v) != v).any(1) & (length < cap)
            v = moves.clip(v)
        live = np.arange(len(rows)) if live is None else np.flatnonzero(live)
        h, moves, anchor = h[live], moves[live], v[live]
        bent = h.bent(anchor)
        for _ in range(_ANCHORS if len(live) else 0):
            value = h.value - dot(bent + h.bend * anchor, anchor)
            slope = 2 * (h.half_slope + bent + h.bend * anchor)
            found, move = cross(value, slope, h.bend, moves, cap[live])
            going = (found < cap[live]) & (np.abs(found - length[live]) > 1e-3 * found)
            better = found > length[live]
            length[live[better]], v[live[better]] = found[better], move[better]
            if not going.any():
                break
            if not going.all():
                live, h, moves = live[going], h[going], moves[going]
                anchor, bent, slope, move = (
                    each[going] for each in (anchor, bent, slope, move)
                )
            anchor, bent = _next_anchor(
                h, moves, anchor, bent, length[live], slope, move
            )
        return length, v

    def _meet(
        self, rows: Ints, rivals: Ints, v: Floats, cap: Floats, margin: Floats | float
    ) -> tuple[Floats, Floats, Floats]:
        """Looks for the nearest point at which a rival beats all of a row's class.

        Each round puts a plane in place of the boundary with each of the nearest models
        of that class, the *defenders*. It returns the move, them, and their weights.
        """
        most = np.bincount(self.labels[self.labels != UNUSED]).max()
        v, live, most = v.copy(), np.arange(len(rows)), min(most, _MOST_DEFENDERS)
        chosen, weights = np.zeros((len(v), most), int), np.zeros((len(v), most))
        margin = np.broadcast_to(margin, (len(v), 1))
        for pace in _PACES:
            moves, now = self.moves[rows[live]], v[live]
            own = self._own_distances(rows[live], moves, now)
            defenders = np.argsort(own, axis=1)[:, :most]
            absent = np.isinf(np.take_along_axis(own, defenders, axis=1))
            chosen[live] = defenders = np.where(absent, defenders[:, :1], defenders)
            models = np.c_[rivals[live], defenders]
            z, r = self._at(moves.points(now) - self.origin, models)
            slope = 2 * (r[:, :1] - r[:, 1:]) * moves.gain
            value = z[:, :1] - z[:, 1:] + margin[live] - dot(slope, now[:, None])
            value = np.where(value < 0, 0.998 * value, value)  # It survives a stretch.
            _, target, weights[live] = enter(value, slope, moves, 2 * cap[live])
            v[live] = now + pace * (target - now)
            settled = moves.length(target - now) <= 1e-3 * moves.length(v[live])
            if not len(live := live[~settled]):
                break
        return v, chosen, weights


def _without_bounds(h: _Quadratic) -> tuple[Floats, Floats]:
    """The exact Euclidean distance to h = 0, and the move, by the trust-region dual.

    For any 0 ≤ t < 1/bend, the squared distance is at least t f - t² gᵀ(I + t M)⁻¹ g.
    """
    g, e, f = h.half_slope, h.curvatures, np.maximum(h.value, 0)
    inside = (h.axes @ g[..., None])[..., 0]
    outside = g - (inside[:, None] @ h.axes)[:, 0]
    squares, rest = inside**2, dot(outside, outside)
    low = np.log(np.maximum(f / (4 * dot(g, g) + 4 * f * h.bend[:, 0]), 1e-300))
    high = np.log(np.minimum((1 - 1e-9) / h.bend[:, 0], 1e100))
    for _ in range(32):
        t = np.exp(middle := (low + high) / 2)
        soft = 1 / (1 + t[:, None] * e)
        rising = f > t * (2 * rest + dot(squares, soft * (1 + soft)))
        low, high = np.where(rising, middle, low), np.where(rising, high, middle)
    t = np.exp(low)
    soft = 1 / (1 + t[:, None] * e)
    v = -t[:, None] * (outside + ((inside * soft)[:, None] @ h.axes)[:, 0])
    length = np.sqrt(np.fmax(t * f - t * t * (rest + dot(squares, soft)), 0))
    # With no slope along the axis that bends most, the move falls short along it.
    short = np.sqrt(np.fmax(length**2 - dot(v, v), 0)) * (t * h.bend[:, 0] > 0.999)
    return length, np.nan_to_num(v + short[:, None] * h.axes[:, 0])


def _next_anchor(
    h: _Quadratic,
    moves: Moves,
    anchor: Floats,
    bent: Floats,
    length: Floats,
    slope: Floats,
    move: Floats,
) -> tuple[Floats, Floats]:
    """Gradient steps on a convex function that is below h on moves of this length."""
    low, high, middle, hold = -moves.down, moves.up, 0, h.bend
    if moves.norm == 2:
        pace = np.nan_to_num(np.abs(move / slope)).max(1, keepdims=True)
        hold = hold + 1 / np.maximum(2 * pace, 1e-300)
    else:
        low, high = np.maximum(low, -length[:, None]), np.minimum(high, length[:, None])
        middle = (low + high) / 2
    rate = np.nan_to_num(1 / (hold + h.stiffness / 2), posinf=0)
    for _ in range(2):
        pull = h.half_slope + bent + hold * (anchor - middle)
        anchor = np.minimum(np.maximum(anchor - rate * pull, low), high)
        bent = h.bent(anchor)
    return anchor, bent
