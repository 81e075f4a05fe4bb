"""Certified radii in the user's units, for any model.

A model sees only numbers that can move freely. Here a missing value stays missing, and
a category can only be exchanged for another.
"""

import dataclasses
import functools
import inspect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import on_padded
from jaxmargin.certify.moves import Bounds, Floats, Ints
from jaxmargin.certify.search import certified_radius, kind_of
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.predictors import twins
from jaxmargin.predictors.costs import folded
from jaxmargin.predictors.inference import (
    Pipeline,
    class_numbers,
    dtype_of,
    map_blocks_of_rows,
)
from jaxmargin.predictors.possible import Domain
from jaxmargin.predictors.threats import Threat
from jaxmargin.tangent.models import TangentModel

_ROUNDING = 1e-9
_NOT_WORTH_COMPILING = 2**15  # The numbers in a model.
_A_LITTLE_PAST = 1.001


def radii(
    classifier: Pipeline,
    rows: Rows,
    schema: Schema,
    threat: Threat,
    up_to: float = math.inf,
) -> Floats:
    """`Classifier.certified_radius`, with messages that point into the rows' file."""
    each = blocks_of(classifier, rows, schema, threat)
    return np.concatenate(
        [radii_of_block(classifier, raw, x, threat, up_to) for raw, x, _ in each]
    )


def radii_of_block(
    classifier: Pipeline, raw: Floats, x: Floats, threat: Threat, up_to: float
) -> Floats:
    """`radii`, for some rows as they were given and as the model sees them."""
    classifier = folded(classifier)
    if (costs := classifier.costs) is not None:
        # While the dearest class is also the most probable, it stays the label.
        plain = dataclasses.replace(classifier, costs=None)
        own = on_padded(functools.partial(class_numbers, plain), x)
        sound = (costs[own] == costs.max()) & _is_searched(plain.model)
        found = np.full(len(raw), np.nan)
        found[sound] = radii_of_block(plain, raw[sound], x[sound], threat, up_to)
        return found
    found, inside = np.full(len(raw), np.nan), ~threat.outside(raw).any(1)
    threat, raw, x = threat.held_in(raw.dtype), raw[inside].astype(float), x[inside]
    radius = _less_rounding(classifier, raw, x, _numbers_only(threat), up_to)
    if threat.is_category.any():
        # A change of category is at least as long as one switch, and as the radius
        # would be if categories could change by degrees.
        domain = Domain.of_a_radius(threat, classifier.schema)
        switch = domain.switches.lengths(raw, *domain.box(raw)).min(1)
        switch *= 1 - _ROUNDING  # A move as long as the radius must be safe too.
        far = radius > switch
        by_degrees = _less_rounding(classifier, raw[far], x[far], threat, up_to)
        radius[far] = np.minimum(radius[far], np.maximum(switch[far], by_degrees))
    found[inside] = radius
    return found


def needs_search(classifier: Pipeline, threat: Threat) -> bool:
    """Whether `radii` must search, which takes far longer than to label a row."""
    return _searches(classifier, threat) or _searches(classifier, _numbers_only(threat))


def _searches(classifier: Pipeline, threat: Threat) -> bool:
    gain = _through_preprocessing(classifier, classifier.scaling.gain * threat.scale)
    if not _is_searched(classifier.model) or np.isnan(gain).any():
        return False
    free = threat.norm == 2 and np.isinf([threat.low, threat.high]).all()
    ignores_terms = not keeps_features(classifier)
    return not ((free or ignores_terms) and _is_exact(classifier.model, gain))


def _is_searched(model: object) -> bool:
    """Whether `certify` knows the model, and no subclass has a radius of its own."""
    kinds = kind_of(model), type(model)
    usual, own = (getattr(kind, "certified_radius", None) for kind in kinds)
    return kinds[0] is not None and own is usual


def _is_exact(model: object, gain: Floats) -> bool:
    """Whether the quick radius is the distance to a boundary between two classes."""
    return isinstance(model, TangentModel) and bool(np.ptp(gain) == 0)


def blocks_of(
    classifier: Pipeline, rows: Rows, schema: Schema, threat: Threat
) -> Iterator[tuple[Floats, Floats, Ints]]:
    """Blocks of rows as given and as the model sees them, and their classes."""
    start = 0
    for own, x in map_blocks_of_rows(classifier, rows, schema, lambda x: x):
        if threat.refuses and not start:  # By now they have the model's features.
            threat.check(rows, schema)
        yield rows.x[start : (start := start + len(x))], x, own


def _numbers_only(threat: Threat) -> Threat:
    return dataclasses.replace(threat, scale=threat.scale * ~threat.is_category)


def keeps_features(classifier: Pipeline) -> bool:
    """Whether the model sees each of the user's features, only shifted and scaled."""
    return classifier.preprocessing is None or classifier.preprocessing.only_shifts


def _through_preprocessing(classifier: Pipeline, gain: Floats) -> Floats:
    """A gain for the model's own features that overstates no Euclidean distance."""
    preprocessing = classifier.preprocessing
    if preprocessing is None or preprocessing.only_shifts:
        return gain
    size = math.prod(preprocessing.output_shape)
    return np.full(size, gain.max() * preprocessing.stretch)


def scaled_bounds(
    classifier: Pipeline, raw: Floats, x: Floats, low: Floats, high: Floats
) -> Bounds:
    """Each row's bounds in the units of `x`. They leave a missing value no room."""
    with np.errstate(invalid="ignore"):
        rooms = [(end - raw) * classifier.scaling.gain for end in (low, high)]
    low, high = (x + np.where(np.isnan(room), 0, room) for room in rooms)
    return low, high


def _less_rounding(
    classifier: Pipeline, raw: Floats, x: Floats, threat: Threat, up_to: float
) -> Floats:
    """A radius that still holds once a moved row is rounded to the user's types."""

    def within(radius: Floats, raw: Floats) -> Floats:
        reach = np.where(np.isfinite(radius), radius, 0)[:, None]
        errors = threat.steps(threat.rounding(np.abs(raw) + reach * threat.scale))
        # A value cannot move at all by far less than its last digit, and rounding at
        # most doubles a move.
        errors *= (errors < 4 * reach) & ~threat.is_category
        return np.maximum(radius - np.linalg.norm(errors, threat.norm, 1), radius / 2)

    found, cap = np.full(len(x), np.nan), up_to * _A_LITTLE_PAST
    coarse = np.zeros(len(x), bool)
    if up_to < math.inf:
        coarse = within(np.full(len(x), cap), raw) < up_to
    for rows, limit in ((~coarse, cap), (coarse, 2 * up_to)):
        if rows.any():
            found[rows] = _certify(classifier, raw[rows], x[rows], threat, limit)
    return np.minimum(within(found, raw), up_to)


def _certify(
    classifier: Pipeline, raw: Floats, x: Floats, threat: Threat, up_to: float
) -> Floats:
    model, searched = classifier.model, _is_searched(classifier.model)
    gain = _through_preprocessing(classifier, classifier.scaling.gain * threat.scale)
    radius = getattr(model, "certified_radius", None)
    radius = functools.partial(certified_radius, model) if searched else radius
    if radius is None or np.isnan(gain).any():
        return np.full(len(x), np.nan)
    if not gain.any():
        return np.full(len(x), up_to)
    takes = inspect.signature(radius).parameters
    exact = searched and not _searches(classifier, threat)
    with precision_of(dtype_of(model)):
        if keeps_features(classifier) and {"norm", "bounds"} <= {*takes} and not exact:
            bounds = scaled_bounds(classifier, raw, x, threat.low, threat.high)
            more = {"up_to": up_to} if "up_to" in takes else {}
            found = radius(x, gain, norm=threat.norm, bounds=bounds, **more)
        else:  # The Euclidean ball must hold the corners of the maximum norm's cube.
            moving = 1 if threat.norm == 2 else np.count_nonzero(threat.scale)
            found = _euclidean(model, x, gain) / math.sqrt(moving)
    return np.minimum(np.asarray(found, float), up_to)


def _euclidean(model: Any, x: Floats, gain: Floats) -> Floats:
    """The two ways differ a little, so the number of rows must not pick one."""
    compiled = _is_exact(model, gain) and model.vectors.size > _NOT_WORTH_COMPILING
    if _is_searched(model) and not compiled:
        return certified_radius(model, x, gain)
    return on_padded(lambda x: twins.of(model).certified_radius(x, gain), x)
