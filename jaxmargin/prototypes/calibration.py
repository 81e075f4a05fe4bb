"""Calibrating the ensemble on rows that its members left out. This is host code."""

import dataclasses

import jax
import numpy as np

from jaxmargin._base.derivatives import untraced
from jaxmargin.prototypes.learner import left_out, lots_of
from jaxmargin.prototypes.model import Model, closeness, points
from jaxmargin.prototypes.summary import weighted_sample
from jaxmargin.training import Batch

_CANDIDATES = np.exp(np.r_[np.linspace(-4, -1.6, 13), np.linspace(-1.5, 1.5, 61)])
_SPREAD = 0.3  # Of the log of the steepness, before any row is seen.
_OF_AN_ENSEMBLE = 1.1  # It errs less than its members do, and so may be surer.


@untraced
def calibrate(model: Model, data: Batch) -> Model:
    """Sets the model's `steepness`, which changes its probabilities but no label.

    Each member leaves out one row in 17, or one lot in 17. The steepness is the factor
    on a member's logits that gives those rows the least log loss. It runs on the host.

    Args:
      model: A trained model. If it has only one member, the steepness stays at 1.
      data: Its training rows, with the `index` and any `lot` that they had in training.

    Returns:
      The model, with the new steepness.
    """
    own = jax.device_get(model)
    rows, x, y, weight = weighted_sample(own, data)
    projection = own.members.projection(own.encoding)
    unseen = left_out(np.asarray(lots_of(data))[rows], projection.shape[1])
    if not unseen.any():
        return model
    # A model that has learnt only noise may need any factor, however small.
    logs = np.log(_CANDIDATES * _OF_AN_ENSEMBLE)
    cost = np.maximum(logs, -1) ** 2 / (2 * _SPREAD**2) + 2 * np.maximum(-1 - logs, 0)
    weight *= weight.sum() / (weight @ weight)  # Now it counts rows of equal weight.
    for member in np.flatnonzero(unseen.any(1)):
        held = unseen[member]
        [z] = points(projection[:, [member]], own.encoding.apply(x[held], np))
        near = closeness(own.members.prototypes[:, member], z)
        logits = own.log_prior[:, None] + own.sharpness * _log_sum_exp(near, 1)
        logits -= logits[y[held], np.arange(held.sum())]
        cost += [_log_sum_exp(each * logits, 0) @ weight[held] for each in _CANDIDATES]
    best = np.asarray(_OF_AN_ENSEMBLE * _CANDIDATES[cost.argmin()], model.dtype)
    return dataclasses.replace(model, steepness=jax.device_put(best))


def _log_sum_exp(values: np.ndarray, axis: int) -> np.ndarray:
    top = values.max(axis, keepdims=True)
    return top.squeeze(axis) + np.log(np.exp(values - top).sum(axis))
