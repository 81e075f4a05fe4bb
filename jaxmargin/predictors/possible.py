"""The rows that a search may visit, and the nearest of those to any point."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from jaxmargin.data.categories import OTHERS
from jaxmargin.data.dataset import Schema
from jaxmargin.data.domains import WHOLE, dummy_sets, has_kind
from jaxmargin.predictors.threats import Threat


class Switches:
    """The features of 0 and 1 that change only by a switch, in their sets.

    A set is a column's categories, some dummies, or one truth value. A switch turns one
    feature of a set on and the others off; or, where that is allowed, all of them off.
    Each array has one entry for a feature or a switch, and never one for each pair.

    Attributes:
      features: The features, with those of each set together.
      set_of: The set of each of the model's features; -1 for a number.
      turns_on: The feature that each switch turns on; -1 for none.
      changes: The set that each switch changes.
    """

    def __init__(self, threat: Threat, schema: Schema, *, dummies: bool) -> None:
        sets = dummy_sets(schema) if dummies else []
        taken = {j for own, _ in sets for j in own}
        rest = [
            j for j in np.flatnonzero(threat.is_category).tolist() if j not in taken
        ]
        for _, column in itertools.groupby(rest, schema.groups.__getitem__):
            own = list(column)
            sets.append((own, not threat.is_truth[own[0]]))
        sizes = np.array([len(own) for own, _ in sets], int)
        self.features = np.array([j for own, _ in sets for j in own], int)
        self._threat, self._firsts = threat, np.cumsum(sizes) - sizes
        self._owner = np.repeat(np.arange(len(sets)), sizes)
        self._optional = np.array([not complete for _, complete in sets], bool)
        self.set_of = np.full(schema.n_features, -1)
        self.set_of[self.features] = self._owner
        self.changes = np.r_[self._owner, np.flatnonzero(self._optional)]
        self.turns_on = np.r_[self.features, np.full(self._optional.sum(), -1)]

    def _each(self, combine: np.ufunc, values: np.ndarray) -> np.ndarray:
        """One value for each set, from one for each of `features`."""
        if not len(self.features):
            return values
        return combine.reduceat(values, self._firsts, axis=1)

    def stuck(self, low: np.ndarray) -> np.ndarray:
        """Marks the features of each set in which one is missing, or must stay on."""
        found = np.zeros(low.shape, bool)
        held = self._each(np.logical_or, ~(low[:, self.features] <= 0))
        found[:, self.features] = held[:, self._owner]
        return found

    def lengths(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """How long each switch is, (rows, switches); inf if the box rules it out."""
        join = np.hypot if self._threat.norm == 2 else np.maximum
        on, off = (self._threat.steps(a)[:, self.features] for a in (1 - x, x))
        emptying = self._each(join, off)
        to_one = join(on, np.where(off > 0, 0, emptying[:, self._owner]))
        to_one *= high[:, self.features] >= 1
        lengths = np.c_[to_one, emptying[:, self._optional]]
        free = self._each(np.logical_and, low[:, self.features] <= 0)
        return np.where((lengths > 0) & free[:, self.changes], lengths, np.inf)

    def apply(self, x: np.ndarray, switches: np.ndarray) -> np.ndarray:
        """The rows after one switch each."""
        on = self.turns_on[switches, None] == np.arange(x.shape[1])
        return np.where(self.set_of == self.changes[switches, None], on, x)

    def nearest(self, x: np.ndarray, start: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Turns on the largest feature of each set that differs from `start`.

        Returns:
          The values of `features`, (rows, features).
        """
        x, start = x[:, self.features], start[:, self.features]
        score = np.where(high[:, self.features] >= 1, x, -np.inf)
        top = self._each(np.maximum, score)
        places = np.arange(x.shape[1])
        first = self._each(
            np.minimum, np.where(score == top[:, self._owner], places, len(places))
        )
        may_be_empty = self._optional | (self._each(np.add, start) == 0)
        first[may_be_empty & (top <= 0.5)] = -1
        moved = self._each(np.logical_or, np.abs(x - start) > 0)
        moved &= may_be_empty | np.isfinite(top)
        return np.where(moved[:, self._owner], places == first[:, self._owner], start)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Domain:
    """The rows that a search may return. The arrays are (features,).

    Attributes:
      threat: What measures a move, and the types that hold its result.
      switches: The features that are no numbers.
      is_whole: Whether a number that changes must be whole.
      low: The least value that a feature may be given.
      high: The greatest.
    """

    threat: Threat
    switches: Switches
    is_whole: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of_a_radius(cls, threat: Threat, schema: Schema) -> "Domain":
        """All that a radius covers, in which any number moves by fractions."""
        return cls(
            threat=threat,
            switches=Switches(threat, schema, dummies=False),
            is_whole=np.zeros(schema.n_features, bool),
            low=threat.low,
            high=threat.high,
        )

    @classmethod
    def of_real_rows(
        cls, threat: Threat, schema: Schema, training_range: np.ndarray | None
    ) -> "Domain":
        """Rows of the kind that training saw. Its range stands in for absent bounds."""
        switches = Switches(threat, schema, dummies=True)
        ends = np.array([threat.low, threat.high])
        if training_range is not None:
            given = threat.is_bounded | np.isnan(training_range[0])
            ends = np.where(given, ends, training_range)
        is_whole = has_kind(schema, WHOLE) & (switches.set_of < 0)
        # A day in a time zone is no whole number, so it is rounded as a type would be.
        zoned = is_whole & np.isin(np.arange(len(is_whole)), [*threat.zones])
        threat = dataclasses.replace(threat, ticks=np.where(zoned, 1, threat.ticks))
        is_whole &= ~zoned
        low, high = _inward(threat, ends, is_whole)
        is_number = switches.set_of < 0
        # No real row has the rare categories' shared feature as its value.
        most = [level != OTHERS for level in schema.levels or [None] * len(high)]
        return cls(
            threat=threat,
            switches=switches,
            is_whole=is_whole,
            low=np.where(is_number, low, np.maximum(low, 0)),
            high=np.where(is_number, high, np.minimum(high, most)),
        )

    @property
    def is_discrete(self) -> np.ndarray:
        """Whether a feature moves only in whole steps."""
        return self.is_whole | (self.switches.set_of >= 0)

    @functools.cached_property
    def columns(self) -> np.ndarray:
        """A number for each feature, which those of one set share. Sets come first."""
        sets = self.switches.set_of
        return np.where(sets < 0, sets.max() + np.cumsum(sets < 0), sets)

    def changes(self, x: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """Marks the `columns` in which rows have moved, (rows, columns)."""
        found = np.zeros((len(x), self.columns.max() + 1), bool)
        rows, features = np.nonzero(np.abs(moved - x) > 0)
        found[rows, self.columns[features]] = True
        return found

    def box(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's low and high ends. They are NaN at its gaps.

        They hold the row, unless it must move to come within the user's bounds.
        """
        held = (self.threat.scale == 0) | (self.low > self.high)
        held = held | self.switches.stuck(np.where(held, x, np.minimum(self.low, x)))
        inside = np.where(self.threat.outside(x), np.clip(x, self.low, self.high), x)
        low, high = np.minimum(self.low, inside), np.maximum(self.high, inside)
        return np.where(held, x, low), np.where(held, x, high)

    def nearest(
        self, x: np.ndarray, start: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """The possible rows in a box that are nearest to points. A value that is still
        that of `start` stays as it is."""
        found = self.threat.rounded(np.where(self.is_whole, np.round(x), x) + 0.0)
        found = np.where(x == start, start, np.clip(found, low, high))
        found[:, self.switches.features] = self.switches.nearest(x, start, high)
        return found


def _inward(
    threat: Threat, ends: np.ndarray, is_whole: np.ndarray
) -> Sequence[np.ndarray]:
    """The least and the greatest possible value between two ends."""
    ends = np.where(is_whole, [np.ceil(ends[0]), np.floor(ends[1])], ends) + 0.0
    near, inward = threat.rounded(ends), np.array([[1], [-1]])
    with np.errstate(invalid="ignore"):
        further = threat.rounded(near + inward * 1.999 * threat.rounding(near))
        return list(np.where(inward * (ends - near) > 0, further, near))
