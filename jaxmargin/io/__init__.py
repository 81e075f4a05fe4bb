"""Data files, named data sets and model files. This is host code."""

from jaxmargin.io.dataset import Dataset, Rows, Schema
from jaxmargin.io.dt_files import read_dt, write_dt
from jaxmargin.io.foreign_trees import fatten, from_sklearn
from jaxmargin.io.loading import load_data
from jaxmargin.io.prepare import Prepared, prepare
from jaxmargin.io.rules import to_graphviz, to_rules
from jaxmargin.io.scaling import Scaling

__all__ = [
    "Dataset",
    "Prepared",
    "Rows",
    "Scaling",
    "Schema",
    "fatten",
    "from_sklearn",
    "load_data",
    "prepare",
    "read_dt",
    "to_graphviz",
    "to_rules",
    "write_dt",
]
