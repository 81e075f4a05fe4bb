"""The space that TVQ trains in: its preprocessing, basis, warps and attacker."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin.data.dataset import Schema
from jaxmargin.data.scaling import Scaling
from jaxmargin.errors import InputError
from jaxmargin.fitting.invariances import check_suits, with_invariance
from jaxmargin.fitting.plans import Plan, default_plan
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import (
    has_images,
    map_features,
    preprocess,
    preprocess_best,
    preprocess_signals,
    principal_basis,
)
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.together import once
from jaxmargin.invariances.invariance import Coordinates, Invariance, within
from jaxmargin.invariances.warps import Warps
from jaxmargin.learners.tvq.settings import TVQSettings
from jaxmargin.predictors.threats import threat_for
from jaxmargin.tangent.attacker import Attacker, usual_length
from jaxmargin.tangent.models import TangentModel

_log = logging.getLogger(__name__)

_COMPONENTS = 128
_IMAGE_WARPS = {"accurate": 0.6, "robust": 0.4}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Space:
    """Where a run takes place.

    Attributes:
      data: The rows as the final model sees them.
      rows: The rows as training sees them: their coordinates, if there is a basis.
      basis: Orthonormal rows that span a subspace of the model's input.
      invariance: The user's, for `rows`.
      warps: The random changes to train on.
    """

    data: Prepared
    rows: Prepared
    basis: Array | None
    invariance: Invariance | None
    warps: Warps | None

    def plan(self, learner: Learner, settings: TVQSettings, seed: int) -> Plan:
        """The plan of a run on all the rows of this space."""
        radius, attacker = _threat(self.data, settings, self.basis)
        more = {"radius": radius, "in_model_space": self.invariance}
        plan = default_plan(learner, self.rows, settings, seed, **more)
        warps = self.warps
        if warps is not None and settings.warps is not None:
            warps = dataclasses.replace(warps, strength=settings.warps)
        hyper = dataclasses.replace(plan.hyper, warps=warps, attacker=attacker)
        return dataclasses.replace(plan, hyper=hyper)

    def lift(self, model: TangentModel) -> TangentModel:
        """A model of `rows` as one of `data`."""
        if self.basis is None:
            return model
        vectors = np.asarray(model.vectors) @ np.asarray(self.basis)
        return dataclasses.replace(model, vectors=jax.device_put(vectors))


def preprocessed(
    data: Prepared, settings: TVQSettings, rng: np.random.Generator
) -> Prepared:
    """The rows after the preprocessing that the preset and the invariance ask for."""
    preset, invariance = settings.preset, check_suits(data, settings.invariance)
    if data.preprocessing is not None:
        return data
    if invariance == "signal" and preset in ("default", "accurate"):
        data = preprocess_signals(data, rng)
    elif invariance in (None, "image") and preset == "accurate" and has_images(data):
        data = preprocess_best(data, rng)
    if data.preprocessing is not None:
        _log.info(f"Preprocessing: {data.preprocessing}.")
    return data


def space_for(
    data: Prepared, settings: TVQSettings, rng: np.random.Generator | None = None
) -> Space:
    """The space for these settings. Without `rng` to draw rows, it has no basis."""
    data, invariance = with_invariance(data, settings.invariance)
    images, preset, strength = has_images(data), settings.preset, settings.warps
    if strength is None and settings.invariance in (None, "image"):
        usual = _IMAGE_WARPS["accurate"] * (invariance is not None)
        strength = _IMAGE_WARPS.get(preset, usual) * images
    elif strength is None:
        strength = 1.0
    if strength and invariance is None and data.preprocessing is None:
        data = once(preprocess, data)
    # Models inside a subspace label and certify a row as they do its projection.
    wide = images and preset in _IMAGE_WARPS and data.train.x.shape[1] > _COMPONENTS
    basis = principal_basis(data, _COMPONENTS, rng) if wide and rng else None
    warps = None
    # Runs in one room share a program, so they all have warps, if only of strength 0.
    if strength or (invariance is not None and settings.max_models is not None):
        shape = () if invariance else data.image_shape or ()
        warps = Warps(
            strength=strength, basis=basis, shape=shape, invariance=invariance
        )
    if basis is not None and invariance is not None:
        invariance = within(invariance, Coordinates(basis=basis))
    rows = data if basis is None else _in_basis(data, basis)
    return Space(data=data, rows=rows, basis=basis, invariance=invariance, warps=warps)


def _threat(
    data: Prepared, settings: TVQSettings, basis: Array | None
) -> tuple[float | None, Attacker | None]:
    """The radius to train for, in the model's units; and its norm and bounds."""
    if settings.preset != "robust":
        return None, None
    schema = dataclasses.replace(data.schema, kinds=None)  # Training moves any number.
    threat = threat_for(schema, settings.norm, settings.bounds, settings.scale)
    plain = threat.norm == 2 and settings.bounds is None and settings.scale is None
    if plain and settings.radius is None:
        return None, None
    if plain:
        return settings.radius * data.scaling.gain.max(), None
    gain = data.scaling.gain * threat.scale
    steps: Any = data.preprocessing
    lacks = {
        "a `radius` above 0": not settings.radius,
        "a `scale` above 0 for a feature that varies": not gain.any(),
        "images that are not preprocessed": steps and not steps.only_shifts,
    }
    for need in filter(lacks.get, lacks):
        raise InputError(
            f"to train for a norm, bounds or a scale, `robust` needs {need}"
        )
    if data.source is not None:
        threat.check(data.source, data.schema)
    with np.errstate(invalid="ignore"):  # A constant feature has no gain.
        ends = (
            np.array([threat.low, threat.high]) - data.scaling.offset
        ) * data.scaling.gain
    low, high = np.where(gain > 0, ends - (steps.blank if steps else 0), 0)
    unit = usual_length(gain, threat.norm)
    arrays = {"gain": gain / unit, "low": low, "high": high}
    arrays = jax.device_put(
        {n: a.astype(data.train.x.dtype) for n, a in arrays.items()}
    )
    radius = (settings.radius or 0) * unit
    return radius, Attacker(reach=radius, basis=basis, norm=threat.norm, **arrays)


def _in_basis(data: Prepared, basis: Array) -> Prepared:
    """The rows' coordinates, as a data set of their own."""
    return dataclasses.replace(
        map_features(data, lambda x: np.asarray(x) @ np.asarray(basis).T),
        scaling=Scaling(offset=np.zeros(len(basis)), gain=np.ones(len(basis))),
        schema=Schema(n_features=len(basis)),
        preprocessing=None,
    )
