"""Data files, named data sets and model files. This is host code."""

from jaxmargin.io.dataset import Dataset, Rows, Schema
from jaxmargin.io.loading import load_data
from jaxmargin.io.prepare import Prepared, prepare
from jaxmargin.io.scaling import Scaling

__all__ = ["Dataset", "Prepared", "Rows", "Scaling", "Schema", "load_data", "prepare"]
