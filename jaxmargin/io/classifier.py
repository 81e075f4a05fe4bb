"""Estimators that were pickled by the first release name this module."""

from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.explanations import Explanation

__all__ = ["Classifier", "Explanation"]
