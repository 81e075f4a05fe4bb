"""The ways in which a vote of planes can give a row another label.

A rival class must draw level with the winner. Crossing their own plane gains it two
votes on the winner, and crossing any other that is against it, or for the winner, gains
one. So it is no nearer than the last of the nearest planes that make up its deficit.
"""

import numpy as np

from jaxmargin.certify.moves import Floats, Ints, Moves, cross
from jaxmargin.certify.polytopes import Sides
from jaxmargin.qp.planes import Planes


class VoteRivals:
    """The `Rivals` of a block of rows: every other class."""

    def __init__(self, model: Planes, moves: Moves) -> None:
        self.moves, self.sides = moves, Sides(model.w, model.b, moves)
        self.pairs, classes = np.asarray(model.pairs), np.arange(model.n_classes)
        self.classes = classes
        self.cells = (2 * len(classes) + 8) * len(moves.gain)
        # Each class's planes, with the side that votes for it; 0 pads.
        member = (self.pairs == classes[:, None, None]).any(2)
        self.own = np.argsort(~member, axis=1, kind="stable")[:, : member.sum(1).max()]
        self.toward = np.where(self.pairs[self.own, 0] == classes[:, None], -1, 1)
        self.toward *= np.take_along_axis(member, self.own, axis=1)

        self.wins = self.sides.sign[:, self.own] == self.toward
        votes = self.wins.sum(2)
        self.winner = winner = votes.argmax(1)
        self.deficit = votes.max(1)[:, None] - votes + (classes > winner[:, None])
        rows, rivals = np.indices(votes.shape).reshape(2, -1)
        planes, _, gains = self._contest(rows, rivals)
        distance = self.sides.distance[rows[:, None], planes]
        screen = self._last(rows, rivals, distance, gains).reshape(votes.shape)
        screen[(classes == winner[:, None]) | ~member.any(1)] = np.inf
        self.screen = np.where(np.isfinite(moves.x).all(1)[:, None], screen, np.nan)

    def bound(self, rows: Ints, rivals: Ints, cap: Floats) -> Floats:
        planes, signs, gains = self._contest(rows, rivals)
        distance = self._distances(rows, planes, signs, gains, cap)
        last = self._last(rows, rivals, distance, gains)
        # Those planes without which it cannot draw level must all be crossed at once.
        gains = gains * (distance < cap[:, None])
        spare = gains.sum(1) - self.deficit[rows, rivals]
        needed = signs * (gains > spare[:, None]) * (gains > 0)
        return np.maximum(last, self.sides.bound(rows, planes, needed, cap))

    def attack(self, rows: Ints, rivals: Ints, cap: Floats) -> list[Floats]:
        """If the nearest planes do not serve, it wins all of its own."""
        planes, signs, gains = self._contest(rows, rivals)
        distance = self._distances(rows, planes, signs, gains, cap)
        last = self._last(rows, rivals, distance, gains)
        crossed = (gains > 0) & (distance <= last[:, None])
        holds = self.sides.sign[rows[:, None], planes] != signs
        whole = np.arange(planes.shape[1]) < self.own.shape[1]
        cap = np.where(last < cap, cap, 0)
        return [
            self.sides.reach(rows, planes, signs * wanted, cap)
            for wanted in (crossed, crossed | holds, whole)
        ]

    def _contest(self, rows: Ints, rivals: Ints) -> tuple[Ints, Ints, Ints]:
        """The rival's planes and the winner's; the side of each that the rival does not
        want; and the votes that it gains on the winner by crossing to the other."""
        winner = self.winner[rows]
        planes = np.c_[self.own[rivals], self.own[winner]]
        shared = (self.pairs[self.own[rivals]] == winner[:, None, None]).any(2)
        again = (self.pairs[self.own[winner]] == rivals[:, None, None]).any(2)
        signs = np.c_[-self.toward[rivals], self.toward[winner] * ~again]
        against = self.sides.sign[rows[:, None], planes] == signs
        return planes, signs, against * np.c_[1 + shared, np.ones_like(again)]

    def _distances(
        self, rows: Ints, planes: Ints, signs: Ints, gains: Ints, cap: Floats
    ) -> Floats:
        """The distance to each of those planes, within the bounds."""
        distance = self.sides.distance[rows[:, None], planes]
        pair, _ = near = np.nonzero((gains > 0) & (distance < cap[:, None]))
        value, slope = self.sides.facing(rows[pair], planes[near], signs[near], -1)
        found = cross(value, slope, 0, self.moves[rows[pair]], cap[pair])[0]
        distance[near] = np.maximum(distance[near], found)
        return distance

    def _last(self, rows: Ints, rivals: Ints, distance: Floats, gains: Ints) -> Floats:
        """The distance at which enough votes come within reach."""
        order = np.argsort(distance, axis=1)
        gained = np.take_along_axis(gains, order, axis=1).cumsum(1)
        enough = gained >= self.deficit[rows, rivals, None]
        return np.where(enough, np.take_along_axis(distance, order, 1), np.inf).min(1)
