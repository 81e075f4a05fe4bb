"""The nearest possible row that gets another label, for any model.

A model's own search moves every feature by any fraction. Here its result only points
the way. Rows along that way are rounded to possible ones, and kept if their label
differs. The feature that rounding moves most is then settled one way or the other, and
the model searches again, as in branch and bound. Categories are also switched one by
one, and some random rows are tried. A row is returned only with its label checked.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin.certify.moves import Floats, Ints
from jaxmargin.certify.search import counterfactual, kind_of
from jaxmargin.data.dataset import Rows, Schema, blocks
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.predictors import attacks, robustness, twins
from jaxmargin.predictors.inference import (
    Function,
    Pipeline,
    dtype_of,
    map_rows,
    probabilities,
)
from jaxmargin.predictors.possible import Domain
from jaxmargin.predictors.threats import Threat

_MOST_SWITCHES = 12
_ROUNDING = 1e-9
# A move is rounded at these multiples of its length, until the label changes.
_STRETCHES = [1, 1.003, 1.02, 1.05, 1.1, 1.2, 1.35, 1.5, 1.75]
_STRETCHES += [2, 2.5, 3.5, 5, 10, 30, 1e3]
_FAR = 1e9
_BRANCHES = 2  # That a row follows at once.
_DEPTH = 6
_DEPTH_WITHOUT_A_FIND = 30
_NEAR_ENOUGH = 1.02  # A branch must promise this much better to be followed.
_MOST_UNDONE = 32
_DRAWS = 256


def has_counterfactuals(classifier: Pipeline) -> bool:
    """Whether the model has a search of its own that applies, or else gradients."""
    return bool(_own_search(classifier)) or attacks.can_attack(classifier)


def counterfactuals(
    classifier: Pipeline, rows: Rows, schema: Schema, threat: Threat
) -> np.ndarray:
    """`Classifier.counterfactual`, as features: (rows, features)."""
    own = classifier.schema, classifier.training_range
    domain = Domain.of_real_rows(threat.held_in(rows.x.dtype), *own)
    return _search(classifier, rows, schema, domain, math.inf)


def attack(
    classifier: Pipeline,
    rows: Rows,
    schema: Schema,
    threat: Threat,
    radius: float = math.inf,
) -> np.ndarray:
    """Rows within `radius` that get another label, or NaN, to check a certificate.

    They may make any move that it covers: by fractions, and past the training range.
    """
    domain = Domain.of_a_radius(threat, classifier.schema)
    return _search(classifier, rows, schema, domain, np.nextafter(radius, math.inf))


def _search(
    classifier: Pipeline, rows: Rows, schema: Schema, domain: Domain, limit: float
) -> np.ndarray:
    found = []
    for raw, _, own in robustness.blocks_of(classifier, rows, schema, domain.threat):
        inside = ~domain.threat.outside(raw).any(1)
        found.append(np.full(raw.shape, np.nan))
        search = _Search(classifier, domain, raw[inside], own[inside], limit)
        found[-1][inside] = search.run()
    return np.concatenate(found)


def _own_search(classifier: Pipeline) -> Callable[..., np.ndarray] | None:
    """The model's `counterfactual`, or else that of `certify`, if either applies."""
    model = classifier.model
    if not robustness.keeps_features(classifier):
        return None
    if hasattr(model, "counterfactual") or kind_of(model) is None:
        return getattr(model, "counterfactual", None)
    return functools.partial(counterfactual, model, predict=twins.of(model).predict)


class _Search:
    """The search for a block of rows. No row's result depends on the others.

    Its methods take `rows`, numbers in the block that may repeat, and one point or one
    box for each.

    Attributes:
      best: The nearest row so far that has another label; NaN while there is none.
      least: Its distance; or else the limit, from which on nothing is of interest.
    """

    def __init__(
        self, classifier: Pipeline, domain: Domain, raw: Floats, own: Ints, limit: float
    ) -> None:
        self.classifier, self.domain, self.threat = classifier, domain, domain.threat
        self.raw, self.own = np.array(raw, float), own
        self.low, self.high = domain.box(self.raw)
        self.best, self.least = np.full(raw.shape, np.nan), np.full(len(raw), limit)
        self.is_switch = domain.switches.set_of >= 0

    def run(self) -> np.ndarray:
        """Moves numbers alone, then after switches, and then both together."""
        rows = np.arange(len(self.raw))
        lengths = self.domain.switches.lengths(self.raw, self.low, self.high)
        self._branch(rows, self.raw, self.is_switch)
        self._switch(lengths)
        rows = rows[lengths.min(1, initial=np.inf) * _NEAR_ENOUGH < self.least]
        if has_counterfactuals(self.classifier):
            self._branch(rows, self.raw[rows], np.zeros_like(self.is_switch))
        if self.domain.is_discrete.any():
            self._scatter()
            self._tidy()
        return self.best

    def _labels(self, x: Floats, *functions: Function) -> list[np.ndarray]:
        return map_rows(self.classifier, Rows(x=x), self.classifier.schema, *functions)

    def _offer(self, rows: Ints, x: Floats, ties: bool = False) -> np.ndarray:
        """Keeps the points that are nearer than the best, and have another label.

        Returns:
          Whether each is near enough, but still has the row's own label.
        """
        length = self.threat.distance(self.raw[rows], x)
        near = length <= self.least[rows] if ties else length < self.least[rows]
        stays = near.copy()
        if (moved := near & (length > 0)).any():
            stays[moved] = self._labels(x[moved])[0] == self.own[rows[moved]]
        won = np.flatnonzero(near & ~stays)
        won = won[_shortest(rows[won], length[won], 1)]
        self.best[rows[won]], self.least[rows[won]] = x[won], length[won]
        return stays

    def _relax(
        self, start: Floats, low: Floats, high: Floats, held: np.ndarray
    ) -> np.ndarray:
        """The model's own search, which moves by fractions; NaN if it finds nothing."""
        classifier, moved = self.classifier, np.full(start.shape, np.nan)
        model, scaling = classifier.model, classifier.scaling
        gain = scaling.gain * self.threat.scale * ~held
        if not (due := ((high > low) & (gain > 0)).any(1)).any():
            return moved
        start, low, high = start[due], low[due], high[due]
        direct, x = _own_search(classifier), scaling.apply(start, dtype_of(model))
        if direct and isinstance(classifier.preprocessing, Preprocessing):
            x = x - np.asarray(classifier.preprocessing.blank)
        search = direct or functools.partial(attacks.by_gradient, classifier)
        with precision_of(dtype_of(model)):
            bounds = robustness.scaled_bounds(classifier, start, x, low, high)
            found = search(x, gain, norm=self.threat.norm, bounds=bounds)
        found = np.asarray(found, float)
        change = np.nan_to_num(found - x) / np.where(gain > 0, scaling.gain, np.inf)
        ends, slack = start + change, _ROUNDING * np.abs(change)
        ends = np.where(ends - slack < low, low, ends)
        ends = np.where(ends + slack > high, high, ends)
        moved[due] = np.where(np.isnan(found).all(1, keepdims=True), np.nan, ends)
        return moved

    def _branch(self, rows: Ints, start: Floats, held: np.ndarray) -> None:
        """Branch and bound from these points, in which `held` features stay."""
        low, high = (np.where(held, start, end[rows]) for end in (self.low, self.high))
        for depth in range(1, _DEPTH_WITHOUT_A_FIND):
            start = np.clip(self.raw[rows], low, high)
            stays = self._offer(rows, start)
            rows, start, low, high = (a[stays] for a in (rows, start, low, high))
            moved = self._relax(start, low, high, held)
            length = self.threat.distance(self.raw[rows], moved)
            self._round(np.flatnonzero(length < self.least[rows]), rows, start, moved)
            going = length * _NEAR_ENOUGH < self.least[rows]
            going &= (depth < _DEPTH) | np.isnan(self.best[rows]).all(1)
            going = np.flatnonzero(going)
            going = going[_shortest(rows[going], length[going], _BRANCHES)]
            nodes = (a[going] for a in (rows, start, moved, low, high))
            rows, low, high = self._divide(*nodes)
            if not len(rows):
                break

    def _round(self, due: Ints, rows: Ints, start: Floats, moved: Floats) -> None:
        """Offers the possible rows along each `due` move, until one of them serves."""
        for factor in _STRETCHES:
            if not len(due):
                break
            own, x = rows[due], moved[due] + (factor - 1) * (moved[due] - start[due])
            x = self.domain.nearest(x, start[due], self.low[own], self.high[own])
            due = due[self._offer(own, x)]

    def _divide(
        self, rows: Ints, start: Floats, moved: Floats, low: Floats, high: Floats
    ) -> tuple[Ints, Floats, Floats]:
        """Two boxes for each move: one stops short in a feature, and one goes past.

        That is the whole number, or the set, which is furthest from a possible value.
        """
        domain = self.domain
        errors = self.threat.steps(moved - domain.nearest(moved, start, low, high))
        errors *= domain.is_discrete
        unit = self._together(errors.argmax(1))
        up, down = unit & (moved > start), unit & (moved < start)
        past = np.where(up, np.ceil(moved), np.floor(moved)) + 0.0
        switched = domain.nearest(start + _FAR * (moved - start), start, low, high)
        past = np.where(self.is_switch, switched, past)
        short = np.where(up, np.floor(moved), np.ceil(moved)) + 0.0
        short_low = np.where(down, np.minimum(short, start), low)
        short_high = np.where(up, np.maximum(short, start), high)
        stay, some = unit & self.is_switch, np.tile(errors.any(1), 2)
        lows, highs = (
            np.r_[np.where(stay, start, near), np.where(unit, past, end)][some]
            for near, end in ((short_low, low), (short_high, high))
        )
        return np.tile(rows, 2)[some], lows, highs

    def _together(self, features: Ints) -> np.ndarray:
        """Marks one feature in each row, with the rest of its set if it has one."""
        sets = self.domain.switches.set_of
        units = np.where(self.is_switch, -1 - sets, np.arange(len(sets)))
        return units == units[features, None]

    def _switch(self, lengths: Floats) -> None:
        """Switches one set after another, and moves the numbers after each.

        Each switch is the one that changes the label, or else lowers its probability
        most. `lengths` are those of `Switches.lengths`.
        """
        switches, lengths = self.domain.switches, lengths.copy()
        join = np.hypot if self.threat.norm == 2 else np.maximum
        now, live = self.raw.copy(), np.arange(len(self.raw))
        for _ in range(_MOST_SWITCHES):
            so_far = self.threat.distance(self.raw[live], now[live])
            total = join(so_far[:, None], lengths[live])
            rank = np.full(total.shape, np.inf)
            pairs = np.argwhere(total < self.least[live, None])
            if not len(pairs):
                break
            for block in blocks(pairs, now.shape[1]):
                i, k = pairs[block].T
                label, chances = self._labels(
                    switches.apply(now[live[i]], k),
                    lambda x: probabilities(self.classifier, x),
                )
                own = self.own[live[i]]
                sure = np.nan_to_num(chances[np.arange(len(own)), own])
                rank[i, k] = np.where(label == own, sure, -1 / total[i, k])
            some = np.isfinite(rank).any(1)
            live, pick = live[some], rank[some].argmin(1)
            now[live] = switches.apply(now[live], pick)
            used = switches.changes == switches.changes[pick, None]
            lengths[live] = np.where(used, np.inf, lengths[live])
            self._branch(live, now[live], self.is_switch)

    def _scatter(self) -> None:
        """Tries random rows ever further off, where rounding missed a thin region.

        Every row takes the same draws.
        """
        rng, d = np.random.default_rng(0), self.raw.shape[1]
        shares = np.geomspace(0.05, 1, _DRAWS)[:, None]
        places = rng.uniform(-1, 1, (_DRAWS, d)) * (
            rng.random((_DRAWS, d)) < 3 * shares
        )
        # A switch takes a long step, whatever the numbers take.
        places *= np.where(self.is_switch, 1, 1.2 * shares)
        widths = np.nan_to_num(self.high - self.low, posinf=0)
        pairs = np.argwhere(np.ones((len(self.raw), _DRAWS), bool))
        for block in blocks(pairs, 4 * d):
            rows, draws = pairs[block].T
            raw, box = self.raw[rows], (self.low[rows], self.high[rows])
            x = raw + widths[rows] * places[draws]
            self._offer(rows, self.domain.nearest(x, raw, *box))

    def _tidy(self) -> None:
        """Takes back whole steps that are not needed, and then moves the rest anew."""
        discrete, domain = self.domain.is_discrete, self.domain
        rows = np.flatnonzero(
            (self.threat.steps(self.best - self.raw) * discrete).any(1)
        )
        for share in (0.5, 0.7, 0.85):
            raw, box = self.raw[rows], (self.low[rows], self.high[rows])
            x = raw + share * (self.best[rows] - raw)
            self._offer(rows, domain.nearest(x, raw, *box))
        sizes = self.threat.steps(self.best - self.raw) * discrete
        order = np.argsort(-sizes, axis=1, kind="stable")[:, :_MOST_UNDONE]
        for features in order.T:
            if not len(rows := np.flatnonzero(sizes[range(len(sizes)), features])):
                break
            unit, raw = self._together(features[rows]), self.raw[rows]
            self._offer(rows, np.where(unit, raw, self.best[rows]), ties=True)
            best = self.best[rows]
            back = unit & domain.is_whole & (np.abs(best - raw) > 1)
            self._offer(rows, best - np.where(back, np.sign(best - raw), 0), ties=True)
        rows = np.flatnonzero(sizes.any(1))
        self._branch(rows, self.best[rows], discrete)


def _shortest(rows: Ints, lengths: Floats, most: int) -> np.ndarray:
    """The places of each row's `most` shortest lengths."""
    order = np.lexsort((lengths, rows))
    rank = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return order[rank < most]
