"""The scaling of rows that come in parts, of which the first may be very few."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np

from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.data.scaling import Scaling, choose_scaling, fit_scaling, is_rounding
from jaxmargin.data.wild import find_limits, limited
from jaxmargin.errors import TrainingWarning
from jaxmargin.learners.tvq.rehearsal import Cloud, totals
from jaxmargin.predictors.classifier import Classifier

_ROWS_A_FEATURE = 5
_TAME = 3  # Values within so many deviations of the earlier rows' means are not wild.
_LEAST_ROWS = 6  # Fewer say too little of any feature's spread.
_ALIKE = 4  # The most that a deviation may be over the median one, in one unit.
_OUTGROWN = 3  # The deviation at which a standardised feature would drown the others.


def kind_for(x: np.ndarray, given: str) -> str:
    """The kind of scaling for rows that may be too few to measure each feature.

    Such rows share one factor, unless their features seem to be in different units.
    """
    if given != "auto" or len(x) > max(_LEAST_ROWS, _ROWS_A_FEATURE * x.shape[1]):
        return given
    gain = fit_scaling(x, np.ones(len(x)), per_feature=True, impute=True).gain
    if not len(gain := gain[gain > 0]):
        return "none"
    alike = len(x) < _LEAST_ROWS or np.median(gain) < _ALIKE * gain.min()
    return "shared" if alike else given


def measured(x: np.ndarray, weight: np.ndarray, schema: Schema, given: str) -> Scaling:
    """A scaling that ignores no feature, since later rows may vary in any."""
    found = choose_scaling(x, weight, schema, kind_for(x, given), impute=True)
    gain = np.where(found.gain > 0, found.gain, found.gain.max() or 1)
    return dataclasses.replace(found, gain=gain)


def tamed(
    classifier: Classifier, clouds: Sequence[Cloud], rows: Rows, used: np.ndarray
) -> Rows:
    """New rows with their wild cells limited. Any clouds say what is usual."""
    earlier = None
    if clouds:
        ends = [np.outer([-1, 1], np.full(rows.x.shape[1], _TAME))]
        for cloud in clouds if classifier.preprocessing is None else ():
            spread = np.sqrt(np.sum(cloud.axes**2, axis=0) + cloud.noise**2)
            ends.append(cloud.mean + np.outer([-1, 1], _TAME * spread))
        tame = classifier.scaling.undo(
            np.array([np.min(ends, 0)[0], np.max(ends, 0)[1]])
        )
        earlier = tame, totals(clouds, len(classifier.classes))[0]
    if (limits := find_limits(rows, used, classifier.schema, earlier)) is not None:
        warnings.warn(limits.note, TrainingWarning, stacklevel=4)
    return dataclasses.replace(rows, x=limited(rows.x, limits))


def awakened(classifier: Classifier, x: np.ndarray, n_rows: float) -> Classifier:
    """Stops ignoring the features that were constant, if these new rows vary in them.

    The old rows and models lie at 0 in such a feature, so they stay as they are.
    """
    scaling, schema = classifier.scaling, classifier.schema
    asleep = scaling.gain == 0
    if not asleep.any() or schema.signal_shape or classifier.preprocessing is not None:
        return classifier
    offsets = np.nan_to_num(x[:, asleep] - scaling.offset[asleep], posinf=0, neginf=0)
    deviation = np.sqrt(np.sum(offsets**2, axis=0) / (n_rows + len(x)))
    values = np.vstack([x[:, asleep], scaling.offset[asleep]])
    deviation[is_rounding(np.nanmin(values, 0), np.nanmax(values, 0))] = 0
    gain = scaling.gain.copy()
    gain[asleep] = 1 / np.where(deviation > 0, deviation, np.inf)
    return dataclasses.replace(
        classifier, scaling=dataclasses.replace(scaling, gain=gain)
    )


def growth(
    classifier: Classifier, x: np.ndarray, weight: np.ndarray
) -> np.ndarray | None:
    """A divisor for each feature of these scaled rows; None while the scaling serves.

    A feature that the first classes hardly use gets a huge gain. If later classes do
    use it, their distances would depend on little else.
    """
    gain = classifier.scaling.gain
    shared = len(np.unique(gain[gain > 0])) < 2 or classifier.schema.signal_shape
    if shared or classifier.preprocessing is not None:
        return None
    found = fit_scaling(x, weight, per_feature=True, impute=True).gain
    deviation = np.maximum(1 / np.where(found > 0, found, 1), 1)
    return deviation if deviation.max() > _OUTGROWN else None
