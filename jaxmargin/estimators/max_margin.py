"""The max-margin plane as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np

from jaxmargin import qp
from jaxmargin.data.frames import rows_like
from jaxmargin.estimators._base import MarginClassifier
from jaxmargin.fitting.prepare import ClassWeight
from jaxmargin.predictors.classifier import map_rows


class MaxMarginClassifier(MarginClassifier):
    """A linear support vector machine, solved exactly, one class against another.

    Args:
      C: The price of a unit of hinge loss. Infinity asks for the hard margin, and is
        an error if two classes are not separable.
      scaling: The space in which margins are measured: "per_feature" (standardised),
        "shared" or "none".
      class_weight: "balanced", or a factor on C for each of some labels.

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.
      coef_: A normal for each pair of classes, for rows in the units of `X`. The pairs
        are (0, 1), (0, 2), ..., (1, 2), ..., and the second is on the positive side.
      intercept_: The offsets.
      margin_: Each plane's margin, in the scaled space.
      gap_: Each plane's relative duality gap.

    >>> x, y = [[0], [1], [3], [4]], ["low", "low", "high", "high"]
    >>> plane = MaxMarginClassifier(C=float("inf"), scaling="none").fit(x, y)
    >>> plane.predict([[1.9], [2.1]]).tolist(), plane.margin_.tolist()
    (['low', 'high'], [1.0])
    """

    def __init__(
        self,
        C: float = 1.0,
        *,
        scaling: str = "per_feature",
        class_weight: ClassWeight = None,
    ) -> None:
        self.C = C
        self.scaling = scaling
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Solves for the planes. Missing values get their feature's mean."""
        data = self._in_float64(X, y, sample_weight)
        planes = qp.one_against_one(data.train, self.C, data.classes.tolist())
        self.classifier_ = data.classifier(planes)
        self.classes_ = data.classes
        self.coef_ = np.asarray(planes.w) * data.scaling.gain
        self.intercept_ = np.asarray(planes.b) - self.coef_ @ data.scaling.offset
        self.margin_, self.gap_ = np.asarray(planes.margin), np.asarray(planes.gap)
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Two classes: the signed distance in the scaled space. More: their votes."""
        X = self._checked(X)
        classifier, planes = self.classifier_, self.classifier_.model
        rows, n_classes = rows_like(X, classifier.schema), len(self.classes_)
        if n_classes == 2:
            w, b = planes.w[0], planes.b[0]
            return map_rows(classifier, *rows, lambda x: x @ w + b)[1]
        votes = map_rows(classifier, *rows, planes.votes)[1]
        return np.pad(votes, ((0, 0), (0, n_classes - votes.shape[1]))).astype(float)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, from a sigmoid on each plane."""
        X = self._checked(X)
        return self.classifier_.predict_proba(X)
