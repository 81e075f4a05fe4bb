"""Tangent models, their distances, and the learners that fit them."""

from jaxmargin.tangent import tvq
from jaxmargin.tangent.distance import (
    Prediction,
    classify,
    distances,
    margins,
    predict,
    tangent_distance,
)
from jaxmargin.tangent.gradients import ascend, margin_gradient
from jaxmargin.tangent.models import TangentModel, make_model, orthonormalize
from jaxmargin.tangent.presets import configure

__all__ = [
    "Prediction",
    "TangentModel",
    "ascend",
    "classify",
    "configure",
    "distances",
    "make_model",
    "margin_gradient",
    "margins",
    "orthonormalize",
    "predict",
    "tangent_distance",
    "tvq",
]
