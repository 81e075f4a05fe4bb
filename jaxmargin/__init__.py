"""Margin-based learners as pure JAX functions."""

from jaxmargin import (
    gha,
    io,
    margins,
    parallel,
    qp,
    reweighting,
    sweep,
    tangent,
    trees,
    visual_search,
)
from jaxmargin.errors import DivergedError, InputError, TrainingWarning
from jaxmargin.io.model_files import load, save
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.projector import Projector
from jaxmargin.training import Batch, make_batch, run

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Classifier",
    "DivergedError",
    "InputError",
    "Projector",
    "TrainingWarning",
    "gha",
    "io",
    "load",
    "make_batch",
    "margins",
    "parallel",
    "qp",
    "reweighting",
    "run",
    "save",
    "sweep",
    "tangent",
    "trees",
    "visual_search",
]
