"""Certified radii and counterfactuals in the user's units, for any model.

A model sees only numbers that can move freely. Here a missing value stays missing, and
a category can only be exchanged for another.
"""

import dataclasses
import inspect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxmargin._arrays import precision_of
from jaxmargin._buckets import on_padded
from jaxmargin._rivals import Searchable
from jaxmargin.data.dataset import Rows, Schema, blocks
from jaxmargin.predictors import attacks
from jaxmargin.predictors.inference import (
    dtype_of,
    map_blocks_of_rows,
    map_rows,
    probabilities,
)
from jaxmargin.predictors.threats import Threat
from jaxmargin.tangent.models import TangentModel

_MOST_SWITCHES = 12
_ROUNDING = 1e-9
_NOT_WORTH_COMPILING = 2**17


def radii(
    classifier: Any, rows: Rows, schema: Schema, threat: Threat, up_to: float = math.inf
) -> np.ndarray:
    """`Classifier.certified_radius`, with messages that point into the rows' file."""
    found = []
    for raw, x, _ in _blocks(classifier, rows, schema, threat):
        radius = _certify(classifier, raw, x, _numbers_only(threat), up_to)
        # A change of category is at least as long as one switch, and as the radius
        # would be if categories could change by degrees.
        switch = _switch_costs(raw, threat, classifier.schema).min(1, initial=np.inf)
        switch *= 1 - _ROUNDING  # A move as long as the radius must be safe too.
        if (far := radius > switch).any():
            by_degrees = _certify(classifier, raw[far], x[far], threat, up_to)
            radius[far] = np.minimum(radius[far], np.maximum(switch[far], by_degrees))
        found.append(radius)
    return np.concatenate(found)


def counterfactuals(
    classifier: Any, rows: Rows, schema: Schema, threat: Threat
) -> np.ndarray:
    """`Classifier.counterfactual`, as features: (rows, features)."""
    found = []
    for raw, _, own in _blocks(classifier, rows, schema, threat):
        best = _move_numbers(classifier, raw, own, threat)
        found.append(_switch_categories(classifier, raw, own, threat, best))
    return np.concatenate(found)


def has_counterfactuals(classifier: Any) -> bool:
    """Whether the model has a search of its own that applies, or else gradients."""
    return _has_own_search(classifier) or attacks.can_attack(classifier)


def quick_radii(classifier: Any, x: Any) -> Any:
    """A Euclidean radius with no search, for rows that are scaled and preprocessed."""
    gain = _through_preprocessing(classifier, classifier.scaling.gain)
    return _quick(classifier.model, x, gain)


def needs_search(classifier: Any, threat: Threat) -> bool:
    """Whether `radii` would add to `quick_radii`."""
    gain = _through_preprocessing(classifier, classifier.scaling.gain * threat.scale)
    if not isinstance(classifier.model, Searchable) or np.isnan(gain).any():
        return False
    free = threat.norm == 2 and np.isinf([threat.low, threat.high]).all()
    return not (free and _is_exact(classifier.model, gain))


def _is_exact(model: Any, gain: np.ndarray) -> bool:
    """Whether the quick radius is the distance to a boundary between two classes."""
    return isinstance(model, TangentModel) and bool(np.ptp(gain) == 0)


def _quick(model: Any, x: np.ndarray, gain: np.ndarray) -> Any:
    name = "_quick_radius" if isinstance(model, Searchable) else "certified_radius"
    found = None
    if _is_exact(model, gain) and x.size <= _NOT_WORTH_COMPILING:
        found = model.certified_radius(x, gain, bounds=(-math.inf, math.inf))
    elif hasattr(model, name) and not np.isnan(gain).any():
        found = on_padded(lambda x: getattr(model, name)(x, gain), x)
    return np.full(len(x), np.nan) if found is None else found


def _has_own_search(classifier: Any) -> bool:
    return hasattr(classifier.model, "counterfactual") and _keeps_features(classifier)


def _blocks(
    classifier: Any, rows: Rows, schema: Schema, threat: Threat
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of rows as given and as the model sees them, and their classes."""
    start = 0
    for own, x in map_blocks_of_rows(classifier, rows, schema, lambda x: x):
        if not start:  # By now the rows are known to have the model's features.
            threat.check(rows, schema)
        yield np.array(rows.x[start : (start := start + len(x))], float), x, own


def _numbers_only(threat: Threat) -> Threat:
    return dataclasses.replace(threat, scale=threat.scale * ~threat.is_category)


def _keeps_features(classifier: Any) -> bool:
    """Whether the model sees each of the user's features, only shifted and scaled."""
    return classifier.preprocessing is None or classifier.preprocessing.only_shifts


def _through_preprocessing(classifier: Any, gain: np.ndarray) -> np.ndarray:
    """A gain for the model's own features that overstates no Euclidean distance."""
    if _keeps_features(classifier):
        return gain
    preprocessing = classifier.preprocessing
    size = math.prod(preprocessing.output_shape)
    return np.full(size, gain.max() * preprocessing.stretch)


def _bounds(classifier: Any, raw: np.ndarray, x: np.ndarray, threat: Threat) -> Any:
    """Each row's bounds in the units of `x`. They leave a missing value no room."""
    gain = classifier.scaling.gain
    with np.errstate(invalid="ignore"):
        rooms = [(end - raw) * gain for end in (threat.low, threat.high)]
    return tuple(x + np.where(np.isnan(room), 0, room) for room in rooms)


def _certify(
    classifier: Any, raw: np.ndarray, x: np.ndarray, threat: Threat, up_to: float
) -> np.ndarray:
    model = classifier.model
    gain = _through_preprocessing(classifier, classifier.scaling.gain * threat.scale)
    if not hasattr(model, "certified_radius") or np.isnan(gain).any():
        return np.full(len(x), np.nan)
    takes = inspect.signature(model.certified_radius).parameters
    if not gain.any():
        return np.full(len(x), up_to)
    with precision_of(dtype_of(model)):
        quick = isinstance(model, Searchable) and not needs_search(classifier, threat)
        if (
            _keeps_features(classifier)
            and {"norm", "bounds"} <= takes.keys()
            and not quick
        ):
            bounds = _bounds(classifier, raw, x, threat)
            more = {"up_to": up_to} if "up_to" in takes else {}
            found = model.certified_radius(
                x, gain, norm=threat.norm, bounds=bounds, **more
            )
        else:  # The Euclidean ball must hold the corners of the maximum norm's cube.
            if isinstance(model, Searchable) and not _is_exact(model, gain):
                found = model.certified_radius(x, gain, bounds=(-math.inf, math.inf))
            else:
                found = _quick(model, x, gain)
            moving = 1 if threat.norm == 2 else np.count_nonzero(threat.scale)
            found = found / math.sqrt(moving)
    return np.minimum(np.asarray(found, float), up_to)


def _move_numbers(
    classifier: Any, raw: np.ndarray, own: np.ndarray, threat: Threat
) -> np.ndarray:
    """Counterfactuals that keep every category; NaN where none is found."""
    model, scaling = classifier.model, classifier.scaling
    best = np.full(raw.shape, np.nan)
    gain = scaling.gain * _numbers_only(threat).scale
    if not (gain.any() and len(raw)):
        return best
    direct = _has_own_search(classifier)
    x = scaling.apply(raw, dtype_of(model))
    if direct and classifier.preprocessing is not None:
        x = x - np.asarray(classifier.preprocessing.blank)
    search = model.counterfactual if direct else attacks.by_gradient(classifier)
    with precision_of(dtype_of(model)):
        bounds = _bounds(classifier, raw, x, threat)
        moved = np.asarray(search(x, gain, norm=threat.norm, bounds=bounds), float)
    rows = np.flatnonzero(~np.isnan(moved).all(1))
    change = np.nan_to_num(moved - x)[rows] / np.where(gain > 0, scaling.gain, np.inf)
    moved, slack = raw[rows] + change, _ROUNDING * np.abs(change)
    moved = np.where(moved - slack < threat.low, threat.low, moved)
    moved = np.where(moved + slack > threat.high, threat.high, moved)
    if len(rows):
        flips = _labels(classifier, moved)[0] != own[rows]
        best[rows[flips]] = moved[flips]
    return best


def _labels(classifier: Any, raw: np.ndarray, *functions: Any) -> list[np.ndarray]:
    return map_rows(classifier, Rows(x=raw), classifier.schema, *functions)


def _switch_costs(raw: np.ndarray, threat: Threat, schema: Schema) -> np.ndarray:
    """The length of a switch to each category; inf if there is no such switch."""
    own = np.flatnonzero(threat.is_category & (threat.scale > 0))
    groups = np.array(schema.groups)[own]
    firsts = np.flatnonzero(np.diff(groups, prepend=-1))
    if not len(own):
        return np.zeros((len(raw), 0))
    # A category that training did not see has no feature to turn off.
    marks = np.add.reduceat(raw[:, own], firsts, axis=1)
    marks = np.repeat(marks, np.diff(firsts, append=len(own)), axis=1)
    marks *= ~threat.is_truth[own]
    largest = np.maximum.reduceat(threat.scale[own], firsts)
    length = np.sqrt(1 + marks) if threat.norm == 2 else np.ones(marks.shape)
    length /= np.repeat(largest, np.diff(firsts, append=len(own)))
    possible = (raw[:, own] == 0) | (threat.is_truth[own] & (raw[:, own] == 1))
    return np.where(possible, length, np.inf)


def _switch_categories(
    classifier: Any, raw: np.ndarray, own: np.ndarray, threat: Threat, best: np.ndarray
) -> np.ndarray:
    """Improves on `best` by switching one category after another.

    Each switch is the one that changes the label, or else lowers its probability most.
    """
    features = np.flatnonzero(threat.is_category & (threat.scale > 0))
    groups = np.array(classifier.schema.groups)
    together = groups[features, None] == groups
    marks = features[:, None] == np.arange(len(groups))
    now, live = raw.copy(), np.arange(len(raw) * bool(len(features)))
    unused = np.isfinite(_switch_costs(raw, threat, classifier.schema))

    def keep_nearer(rows: np.ndarray, moved: np.ndarray) -> None:
        old, new = (threat.distance(raw[rows], each) for each in (best[rows], moved))
        best[rows[new < old]] = moved[new < old]

    for _ in range(_MOST_SWITCHES):
        due, live = live, live[:0]
        for block in blocks(raw[due], together.size):
            rows = due[block]
            tried = np.where(together, marks * (1 - raw[rows, None]), now[rows, None])
            length = threat.distance(raw[rows, None], tried)
            worth = unused[rows] & (length < threat.distance(raw, best)[rows, None])
            if not worth.any():
                continue
            owner = own[rows[np.nonzero(worth)[0]]]
            label, chances = _labels(
                classifier, tried[worth], lambda x: probabilities(classifier, x)
            )
            rank = np.full(worth.shape, np.inf)
            sure = np.nan_to_num(chances[np.arange(len(owner)), owner])
            rank[worth] = np.where(label == owner, sure, -1 / length[worth])
            some = np.flatnonzero(worth.any(1))
            rows, pick = rows[some], rank[some].argmin(1)
            now[rows], flipped = tried[some, pick], rank[some, pick] < 0
            unused[rows] &= ~together[pick][:, features]
            keep_nearer(rows[flipped], now[rows[flipped]])
            live = np.r_[live, rows[~flipped]]
        if not len(live):
            break
        keep_nearer(live, _move_numbers(classifier, now[live], own[live], threat))
    return best
