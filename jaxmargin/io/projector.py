"""Estimators that were pickled by the first release name this module."""

from jaxmargin.predictors.projector import Projector  # noqa: F401
