"""Certified radii in the user's units, for any model.

A model sees only numbers that can move freely. Here a missing value stays missing, and
a category can only be exchanged for another.
"""

import dataclasses
import inspect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import on_padded
from jaxmargin._rivals import Searchable
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.predictors.inference import dtype_of, map_blocks_of_rows
from jaxmargin.predictors.possible import Domain
from jaxmargin.predictors.threats import Threat
from jaxmargin.tangent.models import TangentModel

_ROUNDING = 1e-9
_NOT_WORTH_COMPILING = 2**15  # The numbers in a model.
_A_LITTLE_PAST = 1.001


def radii(
    classifier: Any, rows: Rows, schema: Schema, threat: Threat, up_to: float = math.inf
) -> np.ndarray:
    """`Classifier.certified_radius`, with messages that point into the rows' file."""
    each = blocks_of(classifier, rows, schema, threat)
    return np.concatenate(
        [radii_of_block(classifier, raw, x, threat, up_to) for raw, x, _ in each]
    )


def radii_of_block(
    classifier: Any, raw: np.ndarray, x: np.ndarray, threat: Threat, up_to: float
) -> np.ndarray:
    """`radii`, for some rows as they were given and as the model sees them."""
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


def needs_search(classifier: Any, threat: Threat) -> bool:
    """Whether `radii` must search, which takes far longer than to label a row."""
    return _searches(classifier, threat) or _searches(classifier, _numbers_only(threat))


def _searches(classifier: Any, threat: Threat) -> bool:
    gain = _through_preprocessing(classifier, classifier.scaling.gain * threat.scale)
    if not isinstance(classifier.model, Searchable) or np.isnan(gain).any():
        return False
    free = threat.norm == 2 and np.isinf([threat.low, threat.high]).all()
    ignores_terms = not keeps_features(classifier)
    return not ((free or ignores_terms) and _is_exact(classifier.model, gain))


def _is_exact(model: Any, gain: np.ndarray) -> bool:
    """Whether the quick radius is the distance to a boundary between two classes."""
    return isinstance(model, TangentModel) and bool(np.ptp(gain) == 0)


def blocks_of(
    classifier: Any, rows: Rows, schema: Schema, threat: Threat
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of rows as given and as the model sees them, and their classes."""
    start = 0
    for own, x in map_blocks_of_rows(classifier, rows, schema, lambda x: x):
        if threat.refuses and not start:  # By now they have the model's features.
            threat.check(rows, schema)
        yield rows.x[start : (start := start + len(x))], x, own


def _numbers_only(threat: Threat) -> Threat:
    return dataclasses.replace(threat, scale=threat.scale * ~threat.is_category)


def keeps_features(classifier: Any) -> bool:
    """Whether the model sees each of the user's features, only shifted and scaled."""
    return classifier.preprocessing is None or classifier.preprocessing.only_shifts


def _through_preprocessing(classifier: Any, gain: np.ndarray) -> np.ndarray:
    """A gain for the model's own features that overstates no Euclidean distance."""
    if keeps_features(classifier):
        return gain
    preprocessing = classifier.preprocessing
    size = math.prod(preprocessing.output_shape)
    return np.full(size, gain.max() * preprocessing.stretch)


def scaled_bounds(
    classifier: Any, raw: np.ndarray, x: np.ndarray, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each row's bounds in the units of `x`. They leave a missing value no room."""
    with np.errstate(invalid="ignore"):
        rooms = [(end - raw) * classifier.scaling.gain for end in (low, high)]
    return tuple(x + np.where(np.isnan(room), 0, room) for room in rooms)


def _less_rounding(
    classifier: Any, raw: np.ndarray, x: np.ndarray, threat: Threat, up_to: float
) -> np.ndarray:
    """A radius that still holds once a moved row is rounded to the user's types."""

    def within(radius: np.ndarray, raw: np.ndarray) -> np.ndarray:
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
        exact = isinstance(model, Searchable) and not _searches(classifier, threat)
        if keeps_features(classifier) and {"norm", "bounds"} <= {*takes} and not exact:
            bounds = scaled_bounds(classifier, raw, x, threat.low, threat.high)
            more = {"up_to": up_to} if "up_to" in takes else {}
            found = model.certified_radius(
                x, gain, norm=threat.norm, bounds=bounds, **more
            )
        else:  # The Euclidean ball must hold the corners of the maximum norm's cube.
            moving = 1 if threat.norm == 2 else np.count_nonzero(threat.scale)
            found = _euclidean(model, x, gain) / math.sqrt(moving)
    return np.minimum(np.asarray(found, float), up_to)


def _euclidean(model: Any, x: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The two ways differ a little, so the number of rows must not pick one."""
    compiled = _is_exact(model, gain) and model.vectors.size > _NOT_WORTH_COMPILING
    if isinstance(model, Searchable) and not compiled:
        return model.certified_radius(x, gain, bounds=(-math.inf, math.inf))
    return on_padded(lambda x: model.certified_radius(x, gain), x)
