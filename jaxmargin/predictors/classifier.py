"""A trained model together with what it takes to use it on raw data."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, Self

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.data.frames import as_frame, frame_table, is_frame, is_table, rows_like
from jaxmargin.data.scaling import check_width
from jaxmargin.data.series import fitted_to
from jaxmargin.data.values import spell_out
from jaxmargin.errors import InputError, check_number
from jaxmargin.predictors import robustness
from jaxmargin.predictors.conformal import SetAside, label_sets
from jaxmargin.predictors.costs import Costs, read_costs
from jaxmargin.predictors.counterfactuals import Wish, counterfactuals
from jaxmargin.predictors.effects import Effects, effects_of
from jaxmargin.predictors.explaining import explain_rows
from jaxmargin.predictors.inference import (
    Pipeline,
    confidence_in,
    gives_probabilities,
    map_blocks_of_rows,
    map_rows,
    with_chances,
)
from jaxmargin.predictors.predictor import Predictor
from jaxmargin.predictors.terms import Terms
from jaxmargin.predictors.threats import Threat, threat_for


class Model(Protocol):
    """A core model, which works on scaled rows and class numbers.

    `Classifier` lists the further methods that it may have.
    """

    def predict(self, x: Any) -> Array:
        """The class number of each row, or -1 for a row that is too far out."""


@stored("Classifier")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier(Pipeline, Predictor):
    """A model with its labels and scaling. A script saves one as `model.npz`.

    Its methods take an array, a stack of images or a data frame, in the user's units.
    They raise `InputError` if the features do not match or a value is not finite. They
    handle rows in blocks, so working memory does not grow with their number.

    The model needs only `predict(x)`, which gives class numbers for scaled rows. The
    other abilities are found by the names of the model's methods:

    | The model's method | It returns | It serves |
    |---|---|---|
    | `probabilities(x)` | (rows, classes) | `predict_proba`, `rejected`, sets |
    | `certified_radius(x, gain)` | (rows,), in units before `gain` | the same name |
    | `counterfactual(x, gain, norm, bounds)` | Rows like `x` | the same name |
    | `remoteness(x)` | (rows,), larger for stranger rows | the same; `typicality` |
    | `nearest_points(x)` | As `TangentModel`'s does | `explain` |
    | `contributions(x)` | As `prototypes.Model`'s does | `explain` |

    Attributes:
      model: The core model, which works on scaled rows and class numbers.
      classes: The user's label for each class number.
      scaling: The map from the user's units to the model's.
      schema: The features' names and shape.
      preprocessing: What is done to scaled rows before the model sees them: a
        `tangent.Preprocessing` for images, or `tangent.SignalFeatures`.
      min_confidence: A row whose confidence is below this is rejected.
      set_aside: The model's scores on rows that training set aside, if it did.
      terms: The `norm`, `bounds`, `scale` and `fixed` that training was given, if any.
        They are the defaults of `certified_radius` and `counterfactual`.
      training_range: Each feature's least and greatest training value, (2, features).
        Without bounds, counterfactuals stay within it.
      costs: What it costs to miss each of `classes`, if that was given. A row's label
        is then the one of least expected cost.
    """

    min_confidence: float = 0.0
    set_aside: SetAside | None = None
    terms: Terms | None = None

    def __post_init__(self) -> None:
        check_number("min_confidence", self.min_confidence)
        self._check_model("classifier")
        terms, d = self.terms or Terms(), self.schema.n_features
        arrays = terms.bounds, self.training_range, terms.scale, terms.fixed
        shapes = zip(arrays, [(2, d), (2, d), (d,), (d,)], strict=True)
        if any(own is not None and np.shape(own) != shape for own, shape in shapes):
            raise InputError(f"the terms and the training range must have {d} features")
        n_classes = getattr(self.model, "n_classes", 0)
        if self.classes.ndim != 1 or n_classes > len(self.classes):
            raise InputError("the model has classes that have no label")
        if self.costs is not None and not (
            np.shape(self.costs) == self.classes.shape and np.all(self.costs > 0)
        ):
            raise InputError("there must be a cost above 0 for each class")

    def predict(self, x: Any) -> np.ndarray:
        """Classifies rows.

        Args:
          x: (rows, features), a stack of images, or a data frame.

        Returns:
          One of `classes` for each row, (rows,).
        """
        return spell_out(self.classes, map_rows(self, *rows_like(x, self.schema))[0])

    def with_costs(self, costs: Costs) -> Self:
        """Gives the same model other costs, and so other labels. It needs no training.

        Args:
          costs: What it costs to miss some classes, such as {"bad": 5}. Any other
            costs 1. None takes the costs away.

        Returns:
          A classifier with the same probabilities.

        Raises:
          InputError: The model has no probabilities; or it has a level of rejection,
            which was chosen for its present labels.
        """
        found = read_costs(costs, self.classes)
        if found is not None and not gives_probabilities(self):
            kind = type(self.model).__name__
            raise InputError(f"`costs` need probabilities, and this {kind} gives none")
        if self.min_confidence and np.any(found != self.costs):
            raise InputError(
                "this model rejects rows by a level that was chosen for its labels; "
                "train it again with these `costs`"
            )
        return dataclasses.replace(self, costs=found)

    def predict_proba(self, x: Any) -> np.ndarray:
        """How probable each class is. It raises if the model has no probabilities.

        Args:
          x: As for `predict`.

        Returns:
          (rows, classes), with the columns in the order of `classes`.
        """
        return self._probable(x)[1]

    def certified_radius(
        self,
        x: Any,
        norm: float | None = None,
        bounds: Any = None,
        scale: Any = None,
        *,
        fixed: Any = None,
        up_to: float | None = None,
    ) -> np.ndarray:
        """How far each row can move and keep its label.

        A missing value stays missing. A change of category is a move of √2, or of 1 in
        the maximum norm. A change of a truth value is a move of 1. Any number may move
        by a fraction, even in a column of whole numbers.

        Each of `norm`, `bounds`, `scale` and `fixed` that is None is what the model was
        trained with. To do without one of the last three, give "none".

        Args:
          x: As for `predict`.
          norm: 2 for Euclidean distance, or `inf` for the largest single change.
          bounds: (low, high), which no value may pass. Each is a number, or one for
            each column. A dict gives some columns their own, as in {"age": (0, 120)}.
          scale: The change that counts as a move of 1: a number, one for each column,
            or a dict for some columns. By default it is 1, in the units of `x`.
          fixed: The names or positions of columns that cannot change.
          up_to: The largest radius of interest. No result is larger, and a check at
            that one radius takes much less time.

        Returns:
          The distances, (rows,). They are NaN if the model has no certificate, or if
          its preprocessing is not linear; and infinite if no move changes the label.
          A row outside the model's own bounds gets NaN, with a warning. With `costs`,
          a tangent model or a vote of planes certifies only the dearest class.

        Raises:
          InputError: A row lies outside the `bounds` that were given here.
        """
        limit = math.inf if up_to in (None, math.inf) else check_number("up_to", up_to)
        rows, schema, threat = self._under(x, norm, bounds, scale, fixed)
        if strays := threat.strays(rows, schema):
            warnings.warn(strays, stacklevel=2)
        return robustness.radii(self, rows, schema, threat, limit)

    def counterfactual(
        self,
        x: Any,
        norm: float | None = None,
        bounds: Any = None,
        scale: Any = None,
        *,
        fixed: Any = None,
        target: object = None,
        most_changes: int | None = None,
    ) -> Any:
        """Finds a possible row near each row that really gets another label.

        Where a training table had whole numbers, whole days, truth values or sets of
        dummies, so do the new rows.

        Args:
          x: As for `predict`.
          norm: As for `certified_radius`.
          bounds: Likewise. The new rows lie within them, even if the old ones do not.
            A column that has none stays within its training range, or between that
            and the row's own value.
          scale: Likewise.
          fixed: Likewise. These columns keep their values.
          target: The label to reach; by default any other. A row that has it already
            comes back as it is.
          most_changes: How many columns may change; by default all.

        Returns:
          The new rows: an array in the shape of `x`, or a data frame like `x`. Where
          none was found, every feature of the row is missing. Series that are resampled
          come back at the model's length.
        """
        has_columns = is_frame(x) or is_table(x, self.schema)
        x = x if has_columns else fitted_to(x, self.schema)
        rows, schema, threat = self._under(x, norm, bounds, scale, fixed)
        wish = Wish.of(self.classes, target, most_changes)
        found = counterfactuals(self, rows, schema, threat, wish)
        if has_columns:
            from jaxmargin.predictors.rewriting import like_frame

            new = like_frame(as_frame(x), rows.x, found, schema, threat.is_truth)
            return new if is_frame(x) else np.asarray(new)
        dtype = rows.x.dtype if rows.x.dtype.kind == "f" else float
        return found.astype(dtype, copy=False).reshape(np.shape(x))

    def predict_set(
        self,
        x: Any,
        coverage: float = 0.9,
        *,
        by_class: bool = False,
        allow_empty: bool = False,
    ) -> np.ndarray:
        """Gives each row a set of labels, which holds the true one often enough.

        It needs rows that training set aside, as it does when given a `guarantee`.

        Args:
          x: As for `predict`.
          coverage: The least share of rows whose set holds their true label.
          by_class: Whether that share must hold among the rows of each class. If not,
            the sets may all lack a rare class.
          allow_empty: Whether a set may lack the predicted class, and so be empty.

        Returns:
          Whether each of `classes` is in each row's set, (rows, classes).
        """
        aside = scores_for(self, "predict_set", "truth")
        least = aside.least_probability(coverage, self.classes if by_class else None)
        numbers, chances = self._probable(x)
        return label_sets(chances, least, numbers, allow_empty)

    def typicality(self, x: Any) -> np.ndarray:
        """How like the training data each row is, as a p-value.

        It needs a model with distances, and rows that training set aside.

        Args:
          x: As for `predict`.

        Returns:
          (rows,). Of rows like the training data, at most a share p get p or less.
        """
        aside = scores_for(self, "typicality", "remoteness")
        return aside.p_values(self.remoteness(x))

    def rejected(self, x: Any) -> np.ndarray:
        """Marks the rows that the model is too unsure of.

        Args:
          x: As for `predict`.

        Returns:
          Whether each label's probability is below `min_confidence`, (rows,).
        """
        each = self._probable_blocks(x)
        confidence = np.concatenate([confidence_in(*block) for block in each])
        return confidence.astype(float) < self.min_confidence

    def explain(self, x: Any) -> Any:
        """Shows why rows got their labels. It raises if the model cannot say.

        Args:
          x: As for `predict`.

        Returns:
          For a prototype model, `io.Contributions`: what each column adds. For a tree,
          `io.Paths`. For a tangent model, an `io.Explanation`: each row beside what its
          nearest model and its rival make of it.
        """
        return explain_rows(self, *rows_like(x, self.schema))

    def effects(
        self, x: ArrayLike, columns: Sequence[str] | None = None, least_rows: int = 10
    ) -> Effects:
        """How the probabilities vary with each column. It raises if there are none.

        Args:
          x: As for `predict`. These rows give the values to try, and are averaged over.
          columns: The names of those to measure; by default the 20 that matter most.
          least_rows: A value that fewer rows have is left out, or rounded.

        Returns:
          The mean probabilities when every row is given one value in one column.
        """
        return effects_of(self, *rows_like(x, self.schema), columns, least_rows)

    def _under(
        self, x: Any, norm: float | None, bounds: Any, scale: Any, fixed: Any
    ) -> tuple[Rows, Schema, Threat]:
        """The rows, their own schema, and the changes that the arguments allow."""
        rows, schema = rows_like(x, self.schema)
        check_width(rows, self.scaling)
        fields = []
        if schema.positions:  # They were found among the columns of a table.
            table = frame_table(x, "the data")
            fields = [table.fields[j] for j in schema.positions]
        given = norm, bounds, scale, fixed
        threat = threat_for(self.schema, *given, usual=self.terms, fields=fields)
        return rows, schema, threat

    def _probable(self, x: Any) -> list[np.ndarray]:
        """The rows' class numbers, and their probabilities."""
        return [*map(np.concatenate, zip(*self._probable_blocks(x), strict=True))]

    def _probable_blocks(self, x: Any) -> Iterator[list[np.ndarray]]:
        both = functools.partial(with_chances, self)
        for block in map_blocks_of_rows(self, *rows_like(x, self.schema), answer=both):
            if np.isnan(block[1]).any():
                kind = type(self.model).__name__
                raise InputError(f"this {kind} gives no probabilities")
            yield block


def scores_for(classifier: Classifier, method: str, kind: str) -> SetAside:
    """Its scores on the rows set aside; or an error that says what `method` lacks."""
    needed = {"truth": "probabilities", "remoteness": "remoteness"}[kind]
    if classifier.set_aside is None and hasattr(classifier.model, needed):
        raise InputError(
            f"{method} needs rows that training set aside; train with "
            "`guarantee=0.9`, or a `calibration_fraction`"
        )
    if classifier.set_aside is None or getattr(classifier.set_aside, kind) is None:
        lacks = "probabilities" if kind == "truth" else "distances"
        name = type(classifier.model).__name__
        raise InputError(f"{method} needs {lacks}, and this {name} has none")
    return classifier.set_aside
