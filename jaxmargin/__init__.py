"""Margin-based learners as pure JAX functions."""

from jaxmargin import margins, reweighting, tangent
from jaxmargin.errors import DivergedError, InputError, TrainingWarning
from jaxmargin.io.classifier import Classifier
from jaxmargin.io.model_files import load, save
from jaxmargin.training import Batch, make_batch, run

__version__ = "0.1.0"

__all__ = [
    "Batch",
    "Classifier",
    "DivergedError",
    "InputError",
    "TrainingWarning",
    "load",
    "make_batch",
    "margins",
    "reweighting",
    "run",
    "save",
    "tangent",
]
