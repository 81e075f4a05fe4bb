"""The max-margin plane as a scikit-learn classifier."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin.data.frames import rows_like
from jaxmargin.estimators._base import MarginClassifier
from jaxmargin.fitting.driver import Fitted
from jaxmargin.predictors import twins
from jaxmargin.predictors.inference import map_rows


@dataclasses.dataclass(eq=False, repr=False)
class MaxMarginClassifier(MarginClassifier):
    """A linear support vector machine, solved exactly, one class against another.

    Args:
      C: The price of a unit of hinge loss. Infinity asks for the hard margin, and is
        an error if two classes are not separable.
      scaling: The space in which margins are measured: "per_feature" (standardised),
        "shared" or "none".
      class_weight: "balanced", or a factor on C for each of some labels.
      costs: What it costs to miss each of some labels, such as {"bad": 5}. A row then
        gets the label of least expected cost. The probabilities do not change.
      target_error: Makes `rejected` mark enough rows to bring the error down to this.
      guarantee: The probability with which `target_error` is met; without it, that is
        an estimate. It sets rows aside, which `predict_set` and `typicality` need too.
      calibration_fraction: The share of rows to set aside. By default a guarantee takes
        a quarter, or about 5,000 of many.
      random_state: Picks the rows that are set aside.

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

    _learner = "qp"

    C: float = 1.0
    _: dataclasses.KW_ONLY
    scaling: str = "per_feature"
    random_state: int | np.random.RandomState | None = 0

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores behind `predict`.

        Args:
          X: As for `predict`.

        Returns:
          For two classes, the signed distance from the plane in the scaled space,
          (rows,). For more, (rows, classes): each class's votes, give or take up to a
          third for how far the row is from its planes. The largest is the prediction.
          With `costs`, it is the log of each probability times its cost; or for two
          classes, the second's less the first's.
        """
        if getattr(getattr(self, "classifier_", None), "costs", None) is not None:
            return self._log_stakes(X)
        X = self._checked(X)
        classifier, planes = self.classifier_, self.classifier_.model
        rows, n_classes = rows_like(X, classifier.schema), len(self.classes_)
        if n_classes == 2:
            w, b = planes.w[0], planes.b[0]
            return map_rows(classifier, *rows, lambda x: x @ w + b)[1]
        scores = map_rows(classifier, *rows, twins.of(planes).scores)[1]
        return np.pad(scores, ((0, 0), (0, n_classes - scores.shape[1])))

    def _describe(self, fitted: Fitted) -> None:
        planes, scaling = fitted.predictor.model, fitted.predictor.scaling
        self.coef_ = np.asarray(planes.w) * scaling.gain
        self.intercept_ = np.asarray(planes.b) - self.coef_ @ scaling.offset
        self.margin_, self.gap_ = np.asarray(planes.margin), np.asarray(planes.gap)
