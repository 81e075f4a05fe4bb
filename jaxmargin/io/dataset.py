"""Estimators that were pickled by the first release name this module."""

from jaxmargin.data.dataset import Dataset, Rows, Schema  # noqa: F401
