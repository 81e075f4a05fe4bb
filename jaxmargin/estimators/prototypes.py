"""Prototypes behind a learned metric, as scikit-learn estimators."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin.estimators._base import ExplainingClassifier, Supervised
from jaxmargin.estimators._regressor import MarginRegressor
from jaxmargin.fitting.driver import Fitted
from jaxmargin.predictors.explanations import Sums
from jaxmargin.prototypes.presets import MEMBERS
from jaxmargin.regression.presets import DIMENSIONS, PENALTY, PROTOTYPES


class _Described(Supervised):
    """What a model of prototypes tells of itself."""

    def map(self, X: Any, member: int = 0) -> np.ndarray:
        """Places rows on the plane in which `prototypes_.places` lie.

        Args:
          X: As for `predict`.
          member: Whose space to show.

        Returns:
          Coordinates along the training rows' two principal axes there, (rows, 2).
        """
        X = self._checked(X)
        return self._predictor.map(X, member)

    @property
    def prototypes_(self) -> Any:
        """Each prototype as the medians and commonest categories of its rows."""
        return self._predictor.prototypes()

    def _describe(self, fitted: Fitted) -> None:
        columns = self._predictor.schema.columns()
        self.feature_importances_ = np.zeros(self.n_features_in_)
        places = columns.positions or range(columns.n_features)
        self.feature_importances_[list(places)] = [
            *self._predictor.relevance().values()
        ]


@dataclasses.dataclass(eq=False, repr=False)
class PrototypeClassifier(ExplainingClassifier, _Described):
    """A small ensemble of prototype models for tables, which explains itself.

    It takes categories, dates and missing values as they are: that a value is missing
    is evidence of its own. Settings left as None fit the data.

    Args:
      random_state: Seeds the start, the shuffles and the validation split.
      members: The models in the ensemble.
      prototypes_per_class: In each member.
      dimensions: Of the space in which a member's prototypes lie.
      ramps: The straight pieces of a number's curve.
      epochs: Passes over the data.
      batch_size: Rows a step.
      learning_rate: Adam's highest rate.
      penalty: How strongly the metric is kept small and sparse.
      locality: From 0, for classes that overlap, to 1, for fine detail or repeats.
      smoothing: The share of each label that is spread over the classes.
      examples: How many whole training rows the model keeps for each prototype.
      class_weight: "balanced", or a factor for each of some labels.
      validation_fraction: The share of rows held out to pick the best epoch.
      costs: What it costs to miss each of some labels, such as {"bad": 5}. A row then
        gets the label of least expected cost. The probabilities do not change.
      target_error: Makes `rejected` mark enough rows to bring the error down to this.
      guarantee: The probability with which `target_error` is met; without it, that is
        an estimate. It sets rows aside, which `predict_set` and `typicality` need too.
      calibration_fraction: The share of rows to set aside. By default a guarantee takes
        a quarter, or about 5,000 of many.

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.
      feature_importances_: Each column's relevance, (columns of X,). They add up to 1.
        A column that was left out, such as an ID, has 0.
      prototypes_: An `io.Prototypes`: each prototype as what is typical of its rows.
      locality_: The locality that was used.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> model = PrototypeClassifier(random_state=0).fit(x, y)
    >>> model.score(x, y) > 0.95, bool(model.feature_importances_[2:].sum() > 0.7)
    (True, True)
    """

    _learner = "prototypes"
    _least_rows = 2

    _: dataclasses.KW_ONLY
    random_state: int | np.random.RandomState | None = 0
    members: int = MEMBERS
    prototypes_per_class: int | None = None
    dimensions: int | None = None
    ramps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    penalty: float | None = None
    locality: float | None = None
    smoothing: float = 0.0
    examples: int = 0
    validation_fraction: float = 0.0

    def _describe(self, fitted: Fitted) -> None:
        super()._describe(fitted)
        self.locality_ = fitted.details["locality"]


@dataclasses.dataclass(eq=False, repr=False)
class PrototypeRegressor(MarginRegressor, _Described):
    """A small ensemble of prototype models that predicts a quantity, and explains it.

    It takes categories, dates and missing values as they are, and labels of any size.
    Settings left as None fit the data.

    Args:
      random_state: Seeds the start, the shuffles and the splits.
      members: The models in the ensemble.
      prototypes: In each member.
      dimensions: Of the space in which a member's prototypes lie.
      ramps: The straight pieces of a number's curve.
      epochs: Passes over the data.
      batch_size: Rows a step.
      learning_rate: Adam's highest rate.
      penalty: How strongly the metric is kept small and sparse.
      examples: How many whole training rows the model keeps for each prototype.
      validation_fraction: The share of rows held out to pick the best epoch.
      calibration_fraction: The share of rows to set aside for `predict_interval`.

    Attributes:
      regressor_: The fitted `jaxmargin.Regressor`, which `jaxmargin.save` takes.
      feature_importances_: Each column's relevance, (columns of X,). They add up to 1.
      prototypes_: An `io.Prototypes`: each prototype as what is typical of its rows,
        with the prediction for that.

    >>> from sklearn.datasets import load_diabetes
    >>> x, y = load_diabetes(return_X_y=True)
    >>> PrototypeRegressor(random_state=0).fit(x[::2], y[::2]).score(x, y) > 0.45
    True
    """

    _learner = "regression"

    _: dataclasses.KW_ONLY
    random_state: int | np.random.RandomState | None = 0
    members: int = MEMBERS
    prototypes: int = PROTOTYPES
    dimensions: int = DIMENSIONS
    ramps: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    penalty: float = PENALTY
    examples: int = 0
    validation_fraction: float = 0.0

    def explain(self, X: Any) -> Sums:
        """Splits predictions among the columns.

        Args:
          X: As for `predict`.

        Returns:
          What each column adds to each row's prediction, in the units of the labels.
        """
        X = self._checked(X)
        return self.regressor_.explain(X)
