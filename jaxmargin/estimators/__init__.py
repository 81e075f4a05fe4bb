"""Thin scikit-learn wrappers around the library's learners."""

from jaxmargin.estimators.gha import HebbianPCA
from jaxmargin.estimators.max_margin import MaxMarginClassifier
from jaxmargin.estimators.tree import MarginTreeClassifier
from jaxmargin.estimators.tvq import TVQClassifier

__all__ = ["HebbianPCA", "MarginTreeClassifier", "MaxMarginClassifier", "TVQClassifier"]
