"""Thin scikit-learn wrappers around the library's learners."""

from jaxmargin.estimators.gha import HebbianPCA
from jaxmargin.estimators.learner import LearnerClassifier
from jaxmargin.estimators.max_margin import MaxMarginClassifier
from jaxmargin.estimators.prototypes import PrototypeClassifier
from jaxmargin.estimators.reweighted import ReweightedClassifier
from jaxmargin.estimators.tree import MarginTreeClassifier
from jaxmargin.estimators.tvq import TVQClassifier

__all__ = [
    "HebbianPCA",
    "LearnerClassifier",
    "MarginTreeClassifier",
    "MaxMarginClassifier",
    "PrototypeClassifier",
    "ReweightedClassifier",
    "TVQClassifier",
]
