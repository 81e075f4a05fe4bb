"""Thin scikit-learn wrappers around the library's learners."""

from jaxmargin.estimators.gha import HebbianPCA
from jaxmargin.estimators.tvq import TVQClassifier

__all__ = ["HebbianPCA", "TVQClassifier"]
