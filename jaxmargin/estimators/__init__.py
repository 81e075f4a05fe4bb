"""Thin scikit-learn wrappers around the library's learners."""

from jaxmargin.estimators.tvq import TVQClassifier

__all__ = ["TVQClassifier"]
