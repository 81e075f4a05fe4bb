"""What the estimators share, on the way to `jaxmargin.fit` and back."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y

from jaxmargin.data.dataset import (
    Dataset,
    densely,
    make_rows,
    per_row,
)
from jaxmargin.data.frames import has_words, is_frame
from jaxmargin.data.series import fitted_to
from jaxmargin.estimators._inputs import Column, Estimator
from jaxmargin.fitting.driver import Fitted, fit
from jaxmargin.fitting.labels import ClassWeight
from jaxmargin.fitting.record import find
from jaxmargin.fitting.remembering import terms_and_settings
from jaxmargin.fitting.splits import split_for
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.costs import Costs
from jaxmargin.predictors.effects import Effects
from jaxmargin.predictors.explanations import Contributions, Explanation, Paths
from jaxmargin.predictors.predictor import Predictor

# These parameters describe the rows. The others, but for the seed, are the learner's.
_OF_THE_SPLIT = "class_weight", "scaling", "validation_fraction", "calibration_fraction"


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    """A whole number as it is; otherwise a draw from scikit-learn's generator."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class Supervised(Estimator):
    """A scikit-learn estimator whose `fit` calls `jaxmargin.fit` on labelled rows."""

    calibration_fraction: float = 0.0

    _learner: ClassVar[Any]  # A record, or its name.
    _least_rows = 1
    # With metadata routing, they come unasked, as they do to a splitter.
    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Column = None,
        time: Column = None,
    ) -> Self:
        """Trains afresh. Missing values, now or later, get their feature's mean.

        Args:
          X: (rows, features), which may be sparse or masked; or a data frame, whose
            columns may also hold categories and dates; or a list of series.
          y: (rows,). A classifier's labels may be of any kind.
          sample_weight: A weight of 0 or more for each row, (rows,), or one for all.
          groups: Whose each row is, such as a patient's number: (rows,), or the name of
            a column of `X`, which is then no feature. Wherever training holds rows out,
            it keeps each group whole. By default the groups are a frame's identifier,
            if its values repeat. With "none", each row stands alone.
          time: Likewise, dates or numbers. Training then holds out the latest rows.

        Returns:
          This estimator.
        """
        self._fit(self._dataset(X, y, sample_weight, groups=groups, time=time))
        return self

    def _settings_and_options(self) -> tuple[dict[str, Any], dict[str, Any], int]:
        """The parameters that are for `fit`, those for `split_for`, and the seed."""
        settings = self._parameters()
        seed = seed_from(settings.pop("random_state", 0))
        settings.pop("image_shape", None)
        options = {name: settings.pop(name) for name in _OF_THE_SPLIT & settings.keys()}
        return settings, options, seed

    def _fit(self, dataset: Dataset, **changes: Any) -> Fitted:
        settings, options, seed = self._settings_and_options()
        promise = {
            name: settings.pop(name, None) for name in ("target_error", "guarantee")
        }
        data = split_for(
            self._learner,
            dataset,
            terms_and_settings(find(self._learner), settings)[1],
            seed=seed,
            stream=False,
            **options | changes,
        )
        fitted = fit(self._learner, data, seed=seed, **promise, **settings)
        # A missing value may first turn up in a test fold.
        scaling = dataclasses.replace(fitted.predictor.scaling, impute=True)
        self._adopt(dataclasses.replace(fitted.predictor, scaling=scaling), fitted)
        self._describe(fitted)
        return fitted

    def remoteness(self, X: Any) -> np.ndarray:
        """How far each row is from the model, which ranks rows by how strange they are.

        It needs a model with distances, but no rows set aside.

        Args:
          X: As for `predict`.

        Returns:
          (rows,), as from `Classifier.remoteness`.
        """
        X = self._checked(X)
        return self._predictor.remoteness(X)

    @property
    def _predictor(self) -> Predictor:
        """What `fit` made. It raises if there has been none."""
        raise NotImplementedError

    def _adopt(self, predictor: Any, fitted: Fitted) -> None:
        """Keeps that, under its public name."""
        raise NotImplementedError

    def _describe(self, fitted: Fitted) -> None:
        """Sets any further fitted attributes."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any, least_rows: int = 0, **parting: Column
    ) -> Dataset:
        read = self._training_rows(X, **parting, is_part=least_rows > 0)
        X, schema = read.train.x, read.schema
        checks = {
            "ensure_all_finite": False,
            "ensure_min_samples": least_rows or self._least_rows,
        }
        X, y = check_X_y(X, per_row(y, "label", "y"), estimator=self, **checks)
        if is_classifier(self):
            check_classification_targets(y)
        image_shape = self._parameters().get("image_shape")
        shape = schema.image_shape if image_shape is None else tuple(image_shape)
        rows = make_rows(X, y, sample_weight, source="X")
        return dataclasses.replace(
            read,
            train=dataclasses.replace(
                read.train, x=rows.x, y=rows.y, weight=rows.weight
            ),
            schema=dataclasses.replace(schema, image_shape=shape),
            declares_classes=y.dtype.kind in "OSU",
            declares_shape=image_shape is not None,
        )

    def _checked(self, X: Any) -> Any:
        return self._new_rows(X, self._predictor.schema)


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MarginClassifier(ClassifierMixin, Supervised):
    """A scikit-learn classifier whose `fit` makes a `jaxmargin.Classifier`."""

    class_weight: ClassWeight = None
    costs: Costs = None
    target_error: float | None = None
    guarantee: float | None = None

    classifier_: Classifier = dataclasses.field(init=False)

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

    def certified_radius(
        self,
        X: Any,
        norm: float | None = None,
        bounds: Any = None,
        scale: Any = None,
        *,
        fixed: Any = None,
        up_to: float | None = None,
    ) -> np.ndarray:
        """How far each row can move and keep its label.

        Each of `norm`, `bounds`, `scale` and `fixed` that is None is what the model was
        fitted with. To do without one of the last three, give "none".

        Args:
          X: As for `predict`.
          norm: 2 for Euclidean distance, or `inf` for the largest single change.
          bounds: (low, high), which no value may pass: numbers, or one for each column.
          scale: The change that counts as a move of 1, in all columns or in each.
          fixed: The names or positions of columns that cannot change.
          up_to: The largest radius of interest, which makes a check at it cheap.

        Returns:
          Distances in the units of `X`, (rows,), as from `Classifier.certified_radius`.
          They are NaN if the model has no certificate.
        """
        X = self._checked(X)
        return self.classifier_.certified_radius(
            X, norm, bounds, scale, fixed=fixed, up_to=up_to
        )

    def counterfactual(
        self,
        X: Any,
        norm: float | None = None,
        bounds: Any = None,
        scale: Any = None,
        *,
        fixed: Any = None,
        target: object = None,
        most_changes: int | None = None,
    ) -> Any:
        """Finds a possible row near each row that really gets another label.

        Args:
          X: As for `predict`.
          norm: As for `certified_radius`.
          bounds: Likewise. The new rows lie within them, or else the training range.
          scale: Likewise.
          fixed: Likewise. These columns keep their values.
          target: The label to reach; by default any other.
          most_changes: How many columns may change; by default all.

        Returns:
          An array or a data frame like `X`. Where no such row was found, every feature
          of the row is missing.
        """
        check_is_fitted(self, "classifier_")
        X = X if is_frame(X) else fitted_to(X, self.classifier_.schema)
        rows = self._checked(X)
        found = self.classifier_.counterfactual(
            rows,
            norm,
            bounds,
            scale,
            fixed=fixed,
            target=target,
            most_changes=most_changes,
        )
        if is_frame(rows) or has_words(rows):
            return found if is_frame(X) else np.asarray(found)
        if (used := self.classifier_.schema.positions) is not None:
            whole = np.array(densely(X, "X"), found.dtype).reshape(len(found), -1)
            whole[:, used], found = found, whole  # It has the columns left out too.
        return found.reshape(np.shape(X)) if np.ndim(X) > 2 else found

    @available_if(lambda self: self._has_probabilities())
    def effects(
        self, X: ArrayLike, columns: Sequence[str] | None = None, least_rows: int = 10
    ) -> Effects:
        """How the probabilities vary with each column.

        Args:
          X: As for `predict`. These rows give the values to try, and are averaged over.
          columns: The names of those to measure; by default the 20 that matter most.
          least_rows: A value that fewer rows have is left out, or rounded.

        Returns:
          The mean probabilities when every row is given one value in one column.
        """
        X = self._checked(X)
        return self.classifier_.effects(X, columns, least_rows)

    def rejected(self, X: Any) -> np.ndarray:
        """Marks the rows that are too doubtful to meet `target_error`.

        Args:
          X: As for `predict`.

        Returns:
          True for each such row, (rows,).
        """
        X = self._checked(X)
        return self.classifier_.rejected(X)

    def predict_set(
        self,
        X: Any,
        coverage: float = 0.9,
        *,
        by_class: bool = False,
        allow_empty: bool = False,
    ) -> np.ndarray:
        """Gives each row a set of labels. It needs a `guarantee`, to set rows aside.

        Args:
          X: As for `predict`.
          coverage: The least share of rows whose set holds their true label.
          by_class: Whether that share must hold among the rows of each class. If not,
            the sets may all lack a rare class.
          allow_empty: Whether a set may lack the predicted class, and so be empty.

        Returns:
          Whether each of `classes_` is in each row's set, (rows, classes).
        """
        X = self._checked(X)
        return self.classifier_.predict_set(
            X, coverage, by_class=by_class, allow_empty=allow_empty
        )

    def typicality(self, X: Any) -> np.ndarray:
        """A p-value that is small for rows unlike the training data.

        It needs a model with distances, and a `guarantee`, to set rows aside.

        Args:
          X: As for `predict`.

        Returns:
          (rows,). Of rows like the training data, at most a share p get p or less.
        """
        X = self._checked(X)
        return self.classifier_.typicality(X)

    def _log_stakes(self, X: Any) -> np.ndarray:
        """A `decision_function` that agrees with labels that follow `costs`."""
        stakes = self.predict_proba(X) * self.classifier_.costs
        logs = np.log(np.maximum(stakes, np.finfo(float).tiny))
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    @property
    def _predictor(self) -> Classifier:
        check_is_fitted(self, "classifier_")
        return self.classifier_

    def _adopt(self, predictor: Any, fitted: Fitted) -> None:
        self.classifier_, self.classes_ = predictor, fitted.data.classes

    def _has_probabilities(self) -> bool:
        return True


class ExplainingClassifier(MarginClassifier):
    """One whose model can say why a row got its label."""

    def explain(self, X: Any) -> Contributions | Explanation | Paths:
        """Shows why rows got their labels.

        Args:
          X: As for `predict`.

        Returns:
          For prototypes, what each column adds for a row's class against its rival. For
          a tree, each row's path. For TVQ, each row beside its reconstructions by the
          winning model and its rival.
        """
        X = self._checked(X)
        return self.classifier_.explain(X)
