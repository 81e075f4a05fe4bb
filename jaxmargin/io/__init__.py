"""Data files, named data sets and model files. This is host code."""

from jaxmargin.io.checkpoints import Checkpoint
from jaxmargin.io.classifier import Explanation
from jaxmargin.io.dataset import Dataset, Rows, Schema
from jaxmargin.io.dt_files import read_dt, write_dt
from jaxmargin.io.folds import make_folds
from jaxmargin.io.foreign_trees import fatten, from_sklearn
from jaxmargin.io.loading import load_data
from jaxmargin.io.prepare import Prepared, prepare
from jaxmargin.io.preprocess import preprocess
from jaxmargin.io.rules import to_graphviz, to_rules
from jaxmargin.io.scaling import Scaling

__all__ = [
    "Checkpoint",
    "Dataset",
    "Explanation",
    "Prepared",
    "Rows",
    "Scaling",
    "Schema",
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
