"""Margin-based learners as pure JAX functions."""

from jaxmargin import (
    certify,
    fitting,
    gha,
    io,
    learners,
    margins,
    parallel,
    prototypes,
    qp,
    regression,
    reweighting,
    sweep,
    tangent,
    trees,
    visual_search,
)
from jaxmargin._base.containers import container, stored
from jaxmargin.errors import DivergedError, InputError, TrainingWarning
from jaxmargin.fitting.driver import Fitted, fit
from jaxmargin.fitting.histories import to_frame
from jaxmargin.fitting.record import Learner, Needs
from jaxmargin.fitting.settings import setting
from jaxmargin.io.model_files import load, save
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.projector import Projector
from jaxmargin.predictors.regressor import Regressor
from jaxmargin.training import Batch, State, make_batch, run

__version__ = "0.2.0"

__all__ = [
    "Batch",
    "Classifier",
    "DivergedError",
    "Fitted",
    "InputError",
    "Learner",
    "Needs",
    "Projector",
    "Regressor",
    "State",
    "TrainingWarning",
    "certify",
    "container",
    "fit",
    "fitting",
    "gha",
    "io",
    "learners",
    "load",
    "make_batch",
    "margins",
    "parallel",
    "prototypes",
    "qp",
    "regression",
    "reweighting",
    "run",
    "save",
    "setting",
    "stored",
    "sweep",
    "tangent",
    "to_frame",
    "trees",
    "visual_search",
]
