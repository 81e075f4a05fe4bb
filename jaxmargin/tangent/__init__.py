"""Tangent models, their distances, and the learners that fit them."""

from jaxmargin.invariances.checks import make_invariance
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.invariances.signals import SignalFeatures, signal_invariance
from jaxmargin.invariances.warps import Warps, image_invariance, image_tangents
from jaxmargin.tangent import head, hss, lvq, neighbours, td_neuron, tvq
from jaxmargin.tangent.calibration import calibrate
from jaxmargin.tangent.certificates import certified_radius
from jaxmargin.tangent.distance import (
    Prediction,
    classify,
    distances,
    margins,
    predict,
    tangent_distance,
)
from jaxmargin.tangent.gradients import ascend, margin_gradient
from jaxmargin.tangent.models import TangentModel, make_model
from jaxmargin.tangent.outcome import Outcome
from jaxmargin.tangent.presets import configure
from jaxmargin.tangent.subspaces import orthonormalize
from jaxmargin.tangent.two_sided import TwoSidedModel, two_sided_distance

__all__ = [
    "Invariance",
    "Outcome",
    "Prediction",
    "Preprocessing",
    "SignalFeatures",
    "TangentModel",
    "TwoSidedModel",
    "Warps",
    "ascend",
    "calibrate",
    "certified_radius",
    "classify",
    "configure",
    "distances",
    "head",
    "hss",
    "image_invariance",
    "image_tangents",
    "lvq",
    "make_invariance",
    "make_model",
    "margin_gradient",
    "margins",
    "neighbours",
    "orthonormalize",
    "predict",
    "signal_invariance",
    "tangent_distance",
    "td_neuron",
    "tvq",
    "two_sided_distance",
]
