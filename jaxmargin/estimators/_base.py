"""What the classifiers share: scikit-learn's checks on the way to a `Classifier`."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from jaxmargin.data.dataset import Dataset, Schema, make_rows
from jaxmargin.data.frames import has_categories, read_frame
from jaxmargin.errors import InputError
from jaxmargin.fitting.prepare import Prepared, prepare
from jaxmargin.predictors.classifier import Classifier


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    """A whole number as it is; otherwise a draw from scikit-learn's generator."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


class MarginClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier whose `fit` makes a `jaxmargin.Classifier`."""

    classifier_: Classifier

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row."""
        X = self._checked(X)
        return self.classifier_.predict(X)

    def certified_radius(self, X: Any) -> np.ndarray:
        """How far each row can move, in the units of `X`, and keep its label.

        It is NaN where images have been deskewed, or turned into edges.
        """
        X = self._checked(X)
        return self.classifier_.certified_radius(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any, least_rows: int = 1, **fields: Any
    ) -> Dataset:
        checks = {"ensure_all_finite": False, "ensure_min_samples": least_rows}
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
        return Dataset(
            train=make_rows(X, y, sample_weight, source="X"),
            schema=dataclasses.replace(schema, **fields),
        )

    def _in_float64(self, X: Any, y: Any, sample_weight: Any) -> Prepared:
        """The rows for trees and planes, which have `class_weight` and `scaling`."""
        return prepare(
            self._dataset(X, y, sample_weight),
            class_weight=self.class_weight,
            scaling=self.scaling,
            dtype=np.float64,
            allow_constant=True,
        )

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "classifier_")
        if self.classifier_.schema.levels and not hasattr(X, "iloc"):
            raise InputError("it was fitted on categories, so X must be a data frame")
        skip = bool(self.classifier_.schema.levels)
        return validate_data(
            self, X, reset=False, skip_check_array=skip, ensure_all_finite=False
        )
