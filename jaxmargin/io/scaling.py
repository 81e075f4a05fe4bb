"""Estimators that were pickled by the first release name this module."""

from jaxmargin.data.scaling import Scaling  # noqa: F401
