"""Estimators that were pickled by the first release name this module."""

from jaxmargin.fitting.streaming import Stream  # noqa: F401
