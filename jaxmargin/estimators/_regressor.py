"""What the regressors share."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from jaxmargin.estimators._base import Supervised
from jaxmargin.fitting.driver import Fitted
from jaxmargin.predictors.effects import Effects
from jaxmargin.predictors.regressor import Regressor


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MarginRegressor(RegressorMixin, Supervised):
    """A scikit-learn regressor whose `fit` makes a `jaxmargin.Regressor`."""

    regressor_: Regressor = dataclasses.field(init=False)
    _least_rows = 2

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Predicts the quantity.

        Args:
          X: (rows, features), or a data frame, in the units of the training rows.

        Returns:
          (rows,).
        """
        X = self._checked(X)
        return self.regressor_.predict(X)

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Gives each row an interval. It needs a `calibration_fraction`.

        Args:
          X: As for `predict`.
          coverage: The least share of rows whose interval holds their label.

        Returns:
          The low and the high end of each, (rows, 2).
        """
        X = self._checked(X)
        return self.regressor_.predict_interval(X, coverage)

    def effects(
        self, X: ArrayLike, columns: Sequence[str] | None = None, least_rows: int = 10
    ) -> Effects:
        """How the prediction varies with each column.

        Args:
          X: As for `predict`. These rows give the values to try, and are averaged over.
          columns: The names of those to measure; by default the 20 that matter most.
          least_rows: A value that fewer rows have is left out, or rounded.

        Returns:
          The mean prediction when every row is given one value in one column.
        """
        X = self._checked(X)
        return self.regressor_.effects(X, columns, least_rows)

    @property
    def _predictor(self) -> Regressor:
        check_is_fitted(self, "regressor_")
        return self.regressor_

    def _adopt(self, predictor: Any, fitted: Fitted) -> None:
        self.regressor_ = predictor
