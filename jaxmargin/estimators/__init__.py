"""Thin scikit-learn wrappers around the library's learners."""

from jaxmargin.estimators.gha import HebbianPCA
from jaxmargin.estimators.learner import LearnerClassifier, LearnerRegressor
from jaxmargin.estimators.max_margin import MaxMarginClassifier
from jaxmargin.estimators.prototypes import PrototypeClassifier, PrototypeRegressor
from jaxmargin.estimators.reweighted import ReweightedClassifier
from jaxmargin.estimators.tree import MarginTreeClassifier
from jaxmargin.estimators.tvq import TVQClassifier

__all__ = [
    "HebbianPCA",
    "LearnerClassifier",
    "LearnerRegressor",
    "MarginTreeClassifier",
    "MaxMarginClassifier",
    "PrototypeClassifier",
    "PrototypeRegressor",
    "ReweightedClassifier",
    "TVQClassifier",
]
