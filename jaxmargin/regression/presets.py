"""The work before and after training: default settings, and the errors' spreads.

This is host code.
"""

import dataclasses
import math
from typing import cast

import jax
import numpy as np

from jaxmargin._base.derivatives import untraced
from jaxmargin._base.draws import strata
from jaxmargin.errors import InputError, check_count
from jaxmargin.prototypes import presets
from jaxmargin.prototypes.learner import Config, Hyper
from jaxmargin.prototypes.model import points
from jaxmargin.regression.model import Regression, blend
from jaxmargin.training import Batch, steps_per_epoch

PROTOTYPES, DIMENSIONS, PENALTY = 32, 16, 8.0

_LOCALITY = 0.8  # A step then drops a tenth of the prototypes.
_NOISE = 0.2
_EPOCHS, _LEAST_STEPS = 30, 800
_PRIOR_ROWS = 3  # Of the overall error, in each prototype's.
_LEAST_SPREAD = 1e-6


def measure(data: Batch, ramps: int | None) -> presets.Measures:
    """Fits the encoding, with steep ramps where the labels' quartile changes."""
    return presets.measure(_by_quartile(data), ramps, False)


def _by_quartile(data: Batch) -> Batch:
    y, used = np.asarray(data.y, float), np.asarray(data.weight) > 0
    if not np.isfinite(y[used]).all() or not (used.any() and np.ptp(y[used])):
        raise InputError("the labels must be finite, and not all the same")
    quartiles = np.zeros(len(y), np.int32)
    quartiles[used] = strata(y[used], 4)
    return dataclasses.replace(data, y=cast(jax.Array, quartiles))


@untraced
def configure(
    data: Batch,
    *,
    members: int = presets.MEMBERS,
    prototypes: int = PROTOTYPES,
    dimensions: int = DIMENSIONS,
    ramps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    penalty: float = PENALTY,
    measures: presets.Measures | None = None,
) -> tuple[Config, Hyper]:
    """Fits the encoding, and picks each setting that is None. It runs on the host.

    Args:
      data: The training rows, scaled, with standardised labels.
      members: The models in the ensemble.
      prototypes: In each member.
      dimensions: Of a member's space.
      ramps: As for `prototypes.configure`.
      epochs: By default 30, or enough for 800 steps; fewer on a large table.
      batch_size: As for `prototypes.configure`.
      learning_rate: Likewise.
      penalty: How strongly the metric is kept small and sparse.
      measures: What has been measured of these rows already. A sweep passes it.

    Returns:
      The arguments of `init` and `step`. To them, all the prototypes are of one class.
    """
    config, hyper = presets.configure(
        _by_quartile(data),
        members=members,
        prototypes_per_class=check_count("prototypes", prototypes),
        dimensions=dimensions,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        penalty=penalty,
        locality=_LOCALITY,
        measures=measures or measure(data, ramps),
    )
    steps = steps_per_epoch(data.n_rows, config.batch_size)
    if epochs is None:
        passes = _EPOCHS / presets.largeness(data.n_rows)
        epochs = math.ceil(max(passes, _LEAST_STEPS / steps))
    config = dataclasses.replace(config, n_classes=1, epochs=epochs)
    return config, dataclasses.replace(
        hyper, noise=_NOISE, steps=float(steps * epochs or 1)
    )


@untraced
def calibrate(model: Regression, data: Batch) -> Regression:
    """Sets the model's `spreads`, which change no prediction. It runs on the host.

    A prototype's spread is the mean absolute error of the rows near it. Intervals are
    wider in proportion.

    Args:
      model: A trained model.
      data: Its training rows. Of many, it looks at a sample.

    Returns:
      The model, with the new spreads.
    """
    own, rows = jax.device_get(model), presets.sample_rows(data)
    x, y, weight = (np.asarray(a)[rows] for a in (data.x, data.y, data.weight))
    z = points(own.members.projection(own.encoding), own.encoding.apply(x, np))
    found, near, _ = blend(own.members, z, xp=np)
    weight = (
        weight * weight.sum() / (weight @ weight)
    )  # It counts rows of equal weight.
    errors = np.abs(found - y)
    overall = errors @ weight / weight.sum()
    totals = (near @ (errors * weight)[..., None])[..., 0]
    spreads = (totals + _PRIOR_ROWS * overall[:, None]) / (near @ weight + _PRIOR_ROWS)
    spreads = np.maximum(spreads, _LEAST_SPREAD).astype(model.dtype)
    return dataclasses.replace(model, spreads=jax.device_put(spreads))
