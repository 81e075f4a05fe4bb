"""What the estimators share: scikit-learn's checks on the way to `jaxmargin.fit`."""

import dataclasses
import inspect
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from jaxmargin._containers import is_ours
from jaxmargin.data.dataset import Dataset, Schema, make_rows
from jaxmargin.data.frames import has_categories, read_frame
from jaxmargin.errors import InputError
from jaxmargin.fitting.driver import Fitted, fit
from jaxmargin.fitting.splits import split_for
from jaxmargin.predictors.classifier import Classifier

# These parameters describe the rows. The others, but for the seed, are the learner's.
_OF_THE_SPLIT = "class_weight", "scaling", "validation_fraction"


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    """A whole number as it is; otherwise a draw from scikit-learn's generator."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


class Estimator(BaseEstimator):
    """An estimator whose parameters are a learner's settings."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the newer parameters."""
        parameters = inspect.signature(type(self).__init__).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        super().__setstate__(defaults | state)

    def _parameters(self) -> dict[str, Any]:
        """Those of this class of the library's, whatever a subclass has added."""
        own: Any = next(kind for kind in type(self).__mro__ if is_ours(kind))
        return {name: getattr(self, name) for name in own._get_param_names()}


class MarginClassifier(ClassifierMixin, Estimator):
    """A scikit-learn classifier whose `fit` makes a `jaxmargin.Classifier`."""

    classifier_: Classifier
    _learner: Any  # A record, or its name.
    _least_rows = 1

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains afresh. Missing values get their feature's mean.

        Args:
          X: (rows, features), or a data frame, whose columns may hold categories.
          y: Labels of any kind, (rows,).
          sample_weight: A weight of 0 or more for each row, (rows,).

        Returns:
          This estimator.
        """
        settings = self._parameters()
        seed = seed_from(settings.pop("random_state", 0))
        shape = settings.pop("image_shape", None)
        options = {name: settings.pop(name) for name in _OF_THE_SPLIT & settings.keys()}
        dataset = self._dataset(X, y, sample_weight, shape)
        data = split_for(
            self._learner, dataset, settings, seed=seed, stream=False, **options
        )
        fitted = fit(self._learner, data, seed=seed, **settings)
        self.classifier_, self.classes_ = fitted.predictor, data.classes
        self._describe(fitted)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Classifies rows.

        Args:
          X: (rows, features), or a data frame, in the units of the training rows.

        Returns:
          One of `classes_` for each row, (rows,).
        """
        X = self._checked(X)
        return self.classifier_.predict(X)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any) -> np.ndarray:
        """How probable each class is.

        Args:
          X: As for `predict`.

        Returns:
          (rows, classes), with the columns in the order of `classes_`.
        """
        X = self._checked(X)
        return self.classifier_.predict_proba(X)

    def certified_radius(self, X: Any) -> np.ndarray:
        """How far each row can move and keep its label.

        Args:
          X: As for `predict`.

        Returns:
          Euclidean distances in the units of `X`, (rows,). They are NaN if the model
          has no certificate, or if images have been deskewed or turned into edges.
        """
        X = self._checked(X)
        return self.classifier_.certified_radius(X)

    def _describe(self, fitted: Fitted) -> None:
        """Sets any further fitted attributes."""

    def _has_probabilities(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _dataset(self, X: Any, y: Any, sample_weight: Any, image_shape: Any) -> Dataset:
        checks = {"ensure_all_finite": False, "ensure_min_samples": self._least_rows}
        if has_categories(X):
            validate_data(self, X, y, skip_check_array=True)
            X, schema = read_frame(X)
            X, y = check_X_y(X, y, **checks)
        else:
            X, y = validate_data(self, X, y, **checks)
            names = getattr(self, "feature_names_in_", None)
            names = None if names is None else tuple(names)
            schema = Schema(n_features=X.shape[1], names=names)
        check_classification_targets(y)
        shape = None if image_shape is None else tuple(image_shape)
        return Dataset(
            train=make_rows(X, y, sample_weight, source="X"),
            schema=dataclasses.replace(schema, image_shape=shape),
        )

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "classifier_")
        if self.classifier_.schema.levels and not hasattr(X, "iloc"):
            raise InputError("it was fitted on categories, so X must be a data frame")
        skip = bool(self.classifier_.schema.levels)
        return validate_data(
            self, X, reset=False, skip_check_array=skip, ensure_all_finite=False
        )
