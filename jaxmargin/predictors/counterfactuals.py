"""The nearest possible row that gets another label, for any model.

A model's own search moves every feature by any fraction. Here its result only points
the way. Rows along that way are rounded to possible ones, and kept if their label
differs. The feature that rounding moves most is then settled one way or the other, and
the model searches again, as in branch and bound. Categories are also switched one by
one, and some random rows are tried. If only a few columns may change, a beam search
picks them first. A row is returned only with its label checked.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Self

import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin.certify.moves import Floats, Ints
from jaxmargin.certify.search import counterfactual, kind_of
from jaxmargin.data.dataset import Rows, Schema, blocks
from jaxmargin.errors import check_count
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.predictors import attacks, robustness, twins
from jaxmargin.predictors.costs import class_number, folded
from jaxmargin.predictors.few_changes import best_of, finds_by_round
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
_TINY = 1e-30
_BRANCHES = 2  # That a row follows at once.
_DEPTH = 6
_DEPTH_WITHOUT_A_FIND = 30
_NEAR_ENOUGH = 1.02  # A branch must promise this much better to be followed.
_MOST_UNDONE = 32
_DRAWS = 256
_HALVINGS = 12
_FEW_FEATURES = 128
_CLEAR = 0.003
_WIDEST = 10  # How far a beam search goes with no bound, in the model's units.


@dataclasses.dataclass(frozen=True)
class Wish:
    """What a counterfactual must be, besides near.

    Attributes:
      target: Its class number; or None, for any other than the row's own.
      most_changes: How many columns may differ from the row's; or None for all.
    """

    target: int | None = None
    most_changes: int | None = None

    @classmethod
    def of(cls, classes: np.ndarray, target: object, most_changes: int | None) -> Self:
        """Checks the arguments of `Classifier.counterfactual`."""
        return cls(
            None if target is None else class_number("target", target, classes),
            None if most_changes is None else check_count("most_changes", most_changes),
        )


_ANY = Wish()


def has_counterfactuals(classifier: Pipeline) -> bool:
    """Whether the model has a search of its own that applies, or else gradients."""
    return bool(_own_search(classifier)) or attacks.can_attack(classifier)


def counterfactuals(
    classifier: Pipeline, rows: Rows, schema: Schema, threat: Threat, wish: Wish = _ANY
) -> np.ndarray:
    """`Classifier.counterfactual`, as features: (rows, features)."""
    own = classifier.schema, classifier.training_range
    threat = dataclasses.replace(threat.held_in(rows.x.dtype), refuses=False)
    domain = Domain.of_real_rows(threat, *own)
    return _search(classifier, rows, schema, domain, math.inf, wish)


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
    found = _search(classifier, rows, schema, domain, np.nextafter(radius, math.inf))
    found[threat.outside(rows.x).any(1)] = np.nan
    return found


def _search(
    classifier: Pipeline,
    rows: Rows,
    schema: Schema,
    domain: Domain,
    limit: float,
    wish: Wish = _ANY,
) -> np.ndarray:
    each = robustness.blocks_of(classifier, rows, schema, domain.threat)
    searches = (
        _Search(classifier, domain, raw, own, limit, wish) for raw, _, own in each
    )
    return np.concatenate([search.run() for search in searches])


def _own_search(
    classifier: Pipeline, target: int | None = None
) -> Callable[..., np.ndarray] | None:
    """The model's `counterfactual`, or else that of `certify`, if either applies."""
    model = (classifier := folded(classifier)).model
    if not robustness.keeps_features(classifier) or classifier.costs is not None:
        return None
    if hasattr(model, "counterfactual") or kind_of(model) is None:
        return getattr(model, "counterfactual", None)
    checker = twins.of(model).predict
    return functools.partial(counterfactual, model, predict=checker, target=target)


class _Search:
    """The search for a block of rows. No row's result depends on the others.

    Its methods take `rows`, numbers in the block that may repeat, and one point or one
    box for each.

    Attributes:
      start: The nearest point to each row that lies within the bounds.
      best: The nearest row so far that has a wanted label; NaN while there is none.
      least: Its distance; or else the limit, from which on nothing is of interest.
    """

    def __init__(
        self,
        classifier: Pipeline,
        domain: Domain,
        raw: Floats,
        own: Ints,
        limit: float,
        wish: Wish,
    ) -> None:
        self.classifier, self.domain, self.threat = classifier, domain, domain.threat
        self.raw, self.own, self.wish = np.array(raw, float), own, wish
        self.low, self.high = domain.box(self.raw)
        self.start = np.clip(self.raw, self.low, self.high)
        self.best, self.least = np.full(raw.shape, np.nan), np.full(len(raw), limit)
        self.is_switch = domain.switches.set_of >= 0

    def run(self) -> np.ndarray:
        """Returns `best`."""
        rows, most = np.arange(len(self.raw)), self.wish.most_changes
        rows = rows[self._offer(rows, self.start)]
        rows = rows[~self.threat.outside(self.start[rows]).any(1)]  # A column is fixed.
        if most is not None:
            self._by_few_changes(rows, most)
            return self.best
        self._by_any_changes(rows)
        # A model's own search aims past the winner, and a third class may be between.
        is_unsure = self.wish.target is not None and len(self.classifier.classes) > 2
        if is_unsure or folded(self.classifier).costs is not None:
            missed = np.isnan(self.best[rows]).all(1)
            self._by_few_changes(rows[missed], _MOST_SWITCHES)
            if self.raw.shape[1] <= _FEW_FEATURES:
                self._by_few_changes(rows[~missed], 2)
        return self.best

    def _by_any_changes(self, rows: Ints) -> None:
        """Moves numbers alone, then after switches, and then both together."""
        lengths = self.domain.switches.lengths(self.start, self.low, self.high)
        self._branch(rows, self.start[rows], self.is_switch)
        self._switch(rows, lengths)
        near = lengths[rows].min(1, initial=np.inf) * _NEAR_ENOUGH < self.least[rows]
        if has_counterfactuals(self.classifier):
            self._branch(
                rows[near], self.start[rows[near]], np.zeros_like(self.is_switch)
            )
        if self.domain.is_discrete.any():
            self._scatter(rows)
            self._tidy()

    def _by_few_changes(self, rows: Ints, most: int) -> None:
        """A beam search picks the columns, and then their numbers move no further than
        they must."""
        gain = self.classifier.scaling.gain
        reach = _WIDEST / np.where(gain > 0, gain, np.inf)
        box = np.array([self.low, self.high])
        box = np.where(np.isinf(box), [self.start - reach, self.start + reach], box)
        rounds = finds_by_round(self.domain, rows, self.start, box, self._shortfall)
        for own, x in itertools.islice(rounds, most):
            held = self.is_switch | ~(np.abs(x - self.raw[own]) > 0)
            near, far = np.where(held, x, self.start[own]), x
            self._offer(own, x)
            for _ in range(_HALVINGS):
                x = self.domain.nearest((near + far) / 2, near, *box[:, own])
                hit = np.isinf(self._shortfall(own, x))[:, None]
                near, far = np.where(hit, near, x), np.where(hit, x, far)
            # A little further, it keeps its label however it is rounded.
            x = np.where(held, far, far + _CLEAR * (far - self.start[own]))
            self._offer(own, self.domain.nearest(x, far, *box[:, own]))
            if has_counterfactuals(self.classifier):
                self._branch(own, far, held)

    def _is_wanted(self, rows: Ints, labels: Ints) -> np.ndarray:
        target = self.wish.target
        return labels != self.own[rows] if target is None else labels == target

    def _shortfall(self, rows: Ints, x: Floats) -> Floats:
        """The log odds, by any costs, against a wanted label; -inf if a point has one.

        It is 0 for a model without probabilities.
        """
        if not len(rows):
            return np.zeros(0)
        classifier = self.classifier
        labels, stakes = self._labels(x, functools.partial(probabilities, classifier))
        stakes = np.nan_to_num(stakes) * (
            1 if classifier.costs is None else classifier.costs
        )
        wanted = self._is_wanted(rows[:, None], np.arange(stakes.shape[1]))
        odds = (stakes.max(1) + _TINY) / ((stakes * wanted).max(1) + _TINY)
        return np.where(
            self._is_wanted(rows, labels), -np.inf, np.log(odds, dtype=float)
        )

    def _labels(self, x: Floats, *functions: Function) -> list[np.ndarray]:
        return map_rows(self.classifier, Rows(x=x), self.classifier.schema, *functions)

    def _offer(self, rows: Ints, x: Floats, ties: bool = False) -> np.ndarray:
        """Keeps the points that are nearer than the best, and have a wanted label.

        Returns:
          Whether each is near enough, but will not do.
        """
        length = self.threat.distance(self.raw[rows], x)
        near = length <= self.least[rows] if ties else length < self.least[rows]
        labels = self.own[rows]
        if (moved := near & (length > 0)).any():
            labels[moved] = self._labels(x[moved])[0]
        stays = ~self._is_wanted(rows, labels) | self.threat.outside(x).any(1)
        if self.wish.most_changes is not None:
            stays |= (
                self.domain.changes(self.raw[rows], x).sum(1) > self.wish.most_changes
            )
        stays &= near
        won = np.flatnonzero(near & ~stays)
        won = won[best_of(rows[won], length[won], 1)]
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
        target, x = self.wish.target, scaling.apply(start, dtype_of(model))
        direct = _own_search(classifier, target)
        if direct and isinstance(classifier.preprocessing, Preprocessing):
            x = x - np.asarray(classifier.preprocessing.blank)
        search = direct or functools.partial(
            attacks.by_gradient, classifier, target=target
        )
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
        """Branch and bound from these points, in which `held` features stay.

        Those are the same for all, (features,), or each point's own.
        """
        low, high = (np.where(held, start, end[rows]) for end in (self.low, self.high))
        held = held if held.ndim == 1 else self.is_switch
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
            going = going[best_of(rows[going], length[going], _BRANCHES)]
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
        return self.domain.columns == self.domain.columns[features, None]

    def _switch(self, live: Ints, lengths: Floats) -> None:
        """Switches one set after another, and moves the numbers after each.

        Each switch is the one that changes the label, or else comes nearest to
        that. `lengths` are those of `Switches.lengths`.
        """
        switches, lengths = self.domain.switches, lengths.copy()
        join = np.hypot if self.threat.norm == 2 else np.maximum
        now = self.start.copy()
        for _ in range(_MOST_SWITCHES):
            so_far = self.threat.distance(self.raw[live], now[live])
            total = join(so_far[:, None], lengths[live])
            rank = np.full(total.shape, np.inf)
            pairs = np.argwhere(total < self.least[live, None])
            if not len(pairs):
                break
            for block in blocks(pairs, now.shape[1]):
                i, k = pairs[block].T
                short = self._shortfall(live[i], switches.apply(now[live[i]], k))
                rank[i, k] = np.where(np.isinf(short), -1 / total[i, k], short)
            some = np.isfinite(rank).any(1)
            live, pick = live[some], rank[some].argmin(1)
            now[live] = switches.apply(now[live], pick)
            used = switches.changes == switches.changes[pick, None]
            lengths[live] = np.where(used, np.inf, lengths[live])
            self._branch(live, now[live], self.is_switch)

    def _scatter(self, due: Ints) -> None:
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
        pairs = np.argwhere(np.ones((len(due), _DRAWS), bool))
        for block in blocks(pairs, 4 * d) if len(due) else ():
            rows, draws = due[pairs[block, 0]], pairs[block, 1]
            raw, box = self.start[rows], (self.low[rows], self.high[rows])
            x = raw + widths[rows] * places[draws]
            self._offer(rows, self.domain.nearest(x, raw, *box))

    def _tidy(self) -> None:
        """Takes back whole steps that are not needed, and then moves the rest anew."""
        discrete, domain = self.domain.is_discrete, self.domain
        rows = np.flatnonzero(
            (self.threat.steps(self.best - self.start) * discrete).any(1)
        )
        for share in (0.5, 0.7, 0.85):
            raw, box = self.start[rows], (self.low[rows], self.high[rows])
            x = raw + share * (self.best[rows] - raw)
            self._offer(rows, domain.nearest(x, raw, *box))
        sizes = self.threat.steps(self.best - self.start) * discrete
        order = np.argsort(-sizes, axis=1, kind="stable")[:, :_MOST_UNDONE]
        for features in order.T:
            if not len(rows := np.flatnonzero(sizes[range(len(sizes)), features])):
                break
            unit, raw = self._together(features[rows]), self.start[rows]
            self._offer(rows, np.where(unit, raw, self.best[rows]), ties=True)
            best = self.best[rows]
            back = unit & domain.is_whole & (np.abs(best - raw) > 1)
            self._offer(rows, best - np.where(back, np.sign(best - raw), 0), ties=True)
        rows = np.flatnonzero(sizes.any(1))
        self._branch(rows, self.best[rows], discrete)
