"""A trained model of a quantity, with what it takes to use it on raw data."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import on_padded
from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.data.frames import rows_like
from jaxmargin.data.quantities import Target
from jaxmargin.errors import InputError
from jaxmargin.predictors import twins
from jaxmargin.predictors.conformal import SetAside
from jaxmargin.predictors.effects import Effects, effects_of
from jaxmargin.predictors.explanations import Sums, plain_schema
from jaxmargin.predictors.inference import dtype_of, map_rows
from jaxmargin.predictors.predictor import Predictor
from jaxmargin.predictors.spelling import sum_by_column


@stored("Regressor")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Regressor(Predictor):
    """A model of a quantity, with its scaling. A script saves one as `model.npz`.

    Its methods take an array or a data frame, as a `Classifier`'s do, and answer in the
    units of the labels.

    The model needs only `predict(x)`, which gives standardised labels for scaled rows.
    The other abilities are found by the names of the model's methods:

    | The model's method | It returns | It serves |
    |---|---|---|
    | `spread(x)` | (rows,), above 0, larger where it errs more | Intervals' widths |
    | `contributions(x)` | (rows, features), standardised | `explain` |
    | `remoteness(x)` | (rows,), larger for stranger rows | The same name |

    Attributes:
      model: The core model, which works on scaled rows and standardised labels.
      scaling: The map from the user's units to the model's.
      schema: The features' names and shape.
      preprocessing: What is done to scaled rows before the model sees them.
      target: The map from the user's labels to the model's.
      set_aside: The model's errors on rows that training set aside, if it did.
    """

    target: Target
    set_aside: SetAside | None = None

    def __post_init__(self) -> None:
        self._check_model("regressor")

    def predict(self, x: ArrayLike) -> np.ndarray:
        """Predicts the quantity.

        Args:
          x: (rows, features), or a data frame.

        Returns:
          (rows,), in float64.
        """
        return map_rows(self, *rows_like(x, self.schema))[0]

    def predict_interval(self, x: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Gives each row an interval, which holds its true label often enough.

        It needs rows that training set aside, by a `calibration_fraction`. An interval
        is wider where the model is less sure.

        Args:
          x: As for `predict`.
          coverage: The least share of rows whose interval holds their label.

        Returns:
          The low and the high end of each, (rows, 2).
        """
        reach = self._reach(coverage)
        found, spread = map_rows(self, *rows_like(x, self.schema), self._spread)
        return intervals(found, spread, reach)

    def explain(self, x: ArrayLike) -> Sums:
        """Splits predictions among the columns. It raises if the model cannot.

        Args:
          x: As for `predict`.

        Returns:
          What each column adds to each row's prediction, in the units of the labels.
        """
        return explain_sums(self, *rows_like(x, self.schema))

    def effects(
        self, x: ArrayLike, columns: Sequence[str] | None = None, least_rows: int = 10
    ) -> Effects:
        """How the prediction varies with each column.

        Args:
          x: As for `predict`. These rows give the values to try, and are averaged over.
          columns: The names of those to measure; by default the 20 that matter most.
          least_rows: A value that fewer rows have is left out, or rounded.

        Returns:
          The mean prediction when every row is given one value in one column.
        """
        return effects_of(self, *rows_like(x, self.schema), columns, least_rows)

    def _answers(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with precision_of(dtype_of(self.model)):
            found = np.asarray(twins.of(self.model).predict(x))
        if found.shape != (len(x),):
            raise InputError(
                f"{type(self.model).__name__}.predict must give a number for each row, "
                f"but it gave the shape {found.shape} for {len(x)} rows"
            )
        return self.target.undo(found), ~np.isfinite(found)

    def _outputs(self, rows: Rows) -> np.ndarray:
        return map_rows(self, rows, self.schema)[0][:, None]

    def _output_names(self) -> np.ndarray:
        return np.array([self.schema.label_name or "prediction"])

    def _labels_of(self, classes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        found = on_padded(
            lambda x: self._answers(x)[0], typical.astype(self.model.dtype)
        )
        return np.where(np.isnan(typical).all(1), np.nan, found)

    def _spread(self, x: np.ndarray) -> np.ndarray:
        """The size of error to expect, in the labels' units; or one for all rows."""
        own = getattr(twins.of(self.model), "spread", lambda x: np.ones(len(x)))
        if not ((found := np.asarray(own(x), float)) > 0).all():
            raise InputError(f"{type(self.model).__name__}.spread must be above 0")
        return self.target.unit * found

    def _reach(self, coverage: float) -> float:
        if self.set_aside is None:
            raise InputError(
                "intervals need rows that training set aside; train with a "
                "`calibration_fraction`, such as 0.2"
            )
        return self.set_aside.most_error(coverage)


def intervals(found: np.ndarray, spread: np.ndarray, reach: float) -> np.ndarray:
    """So many spreads to each side of the predictions, (rows, 2)."""
    return found[:, None] + np.outer(spread, [-reach, reach])


def explain_sums(regressor: Regressor, rows: Rows, schema: Schema) -> Sums:
    """`Regressor.explain`, with messages that point into the rows' own file."""
    own, model = plain_schema(regressor), twins.of(regressor.model)
    if not hasattr(model, "contributions"):
        kind = type(regressor.model).__name__
        raise InputError(f"explain needs contributions, and this {kind} has none")

    def by_column(x: np.ndarray) -> np.ndarray:
        return sum_by_column(np.asarray(model.contributions(x), float), own)

    found, parts = map_rows(regressor, rows, schema, by_column)
    parts *= regressor.target.unit
    return Sums(
        input=np.array(rows.x, float),
        predictions=found,
        contributions=parts,
        baselines=found - parts.sum(1),
        schema=own,
    )
