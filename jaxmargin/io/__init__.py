"""Data files, named data sets and model files. This is host code."""

from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.data.quantities import Target
from jaxmargin.data.scaling import Scaling
from jaxmargin.fitting.folds import make_folds
from jaxmargin.fitting.prepare import Prepared, prepare
from jaxmargin.fitting.preprocess import preprocess
from jaxmargin.io import moved  # noqa: F401 (It lets old pickles open.)
from jaxmargin.io.checkpoints import Checkpoint
from jaxmargin.io.dt_files import read_dt, write_dt
from jaxmargin.io.loading import load_data
from jaxmargin.io.onnx.export import export_onnx
from jaxmargin.predictors.effects import Effects
from jaxmargin.predictors.explanations import (
    Contributions,
    Explanation,
    Paths,
    Prototypes,
    Sums,
)
from jaxmargin.predictors.foreign_trees import fatten, from_sklearn
from jaxmargin.predictors.rules import to_graphviz, to_rules

__all__ = [
    "Checkpoint",
    "Contributions",
    "Dataset",
    "Effects",
    "Explanation",
    "Paths",
    "Prepared",
    "Prototypes",
    "Rows",
    "Scaling",
    "Schema",
    "Sums",
    "Target",
    "export_onnx",
    "fatten",
    "from_sklearn",
    "load_data",
    "make_folds",
    "prepare",
    "preprocess",
    "read_dt",
    "to_graphviz",
    "to_rules",
    "write_dt",
]
