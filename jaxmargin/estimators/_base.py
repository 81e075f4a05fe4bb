"""What the classifiers share: scikit-learn's checks on the way to a `Classifier`."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxmargin.io.classifier import Classifier
from jaxmargin.io.dataset import Dataset, Schema, make_rows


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
        self, X: Any, y: Any, sample_weight: Any, least_rows: int = 1, **schema: Any
    ) -> Dataset:
        X, y = validate_data(
            self, X, y, ensure_all_finite=False, ensure_min_samples=least_rows
        )
        check_classification_targets(y)
        names = getattr(self, "feature_names_in_", None)
        names = None if names is None else tuple(names)
        return Dataset(
            train=make_rows(X, y, sample_weight, source="X"),
            schema=Schema(n_features=X.shape[1], names=names, **schema),
        )

    def _checked(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "classifier_")
        return validate_data(self, X, ensure_all_finite=False, reset=False)
