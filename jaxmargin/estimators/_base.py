"""What the estimators share: scikit-learn's checks on the way to `jaxmargin.fit`."""

import dataclasses
import inspect
import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from jaxmargin._containers import is_ours
from jaxmargin.data import domains
from jaxmargin.data.dataset import (
    Dataset,
    Rows,
    Schema,
    array_schema,
    densely,
    make_rows,
    per_row,
    with_groups,
)
from jaxmargin.data.frames import is_frame, is_plain, may_have_identifiers, read_frame
from jaxmargin.data.tables import NO_GROUPS, TableOptions
from jaxmargin.errors import InputError
from jaxmargin.fitting.driver import Fitted, fit
from jaxmargin.fitting.record import find
from jaxmargin.fitting.remembering import terms_and_settings
from jaxmargin.fitting.splits import split_for
from jaxmargin.predictors.classifier import Classifier

Column = ArrayLike | None  # A value for each row, or the name of a frame's column.

# These parameters describe the rows. The others, but for the seed, are the learner's.
_OF_THE_SPLIT = "class_weight", "scaling", "validation_fraction", "calibration_fraction"


def seed_from(random_state: int | np.random.RandomState | None) -> int:
    """A whole number as it is; otherwise a draw from scikit-learn's generator."""
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def column_names(X: Any) -> tuple[str, ...] | None:
    """A frame's names. scikit-learn notes only those that are text."""
    return tuple(map(str, X.columns)) if hasattr(X, "columns") else None


def _is_stack(X: Any) -> bool:
    try:
        return np.ndim(X) > 2
    except ValueError:
        raise InputError(
            "the rows of X must all have one shape; cut or resample them"
        ) from None


def _flat(X: Any) -> Any:
    return np.reshape(X, (len(X), -1))


class Estimator(BaseEstimator):
    """An estimator whose parameters are a learner's settings."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks the newer parameters."""
        parameters = inspect.signature(type(self).__init__).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        super().__setstate__(defaults | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_rows(
        self, X: Any, groups: Column = None, time: Column = None
    ) -> Dataset:
        """`X` as rows without labels, and what its features are."""
        alone = isinstance(groups, str) and groups == NO_GROUPS
        group_name, time_name = (
            c if isinstance(c, str) else None for c in (groups, time)
        )
        by_name = time_name is not None or (group_name is not None and not alone)
        if by_name and not is_frame(X):
            raise InputError("groups and time can name a column only of a data frame")
        read = None if by_name else self._plain_rows(X)
        if read is None:
            validate_data(self, X, skip_check_array=True)
            # Groups or times that are given outrank any identifier.
            other = None if groups is None and time is None else NO_GROUPS
            options = TableOptions(group=group_name or other, time=time_name)
            read = read_frame(X, "X", options=options)
        groups = np.arange(len(read.train.x)) if alone else groups
        rows = with_groups(
            read.train,
            read.train.groups if isinstance(groups, str) else groups,
            read.train.time if isinstance(time, str) else time,
        )
        return dataclasses.replace(read, train=rows)

    def _plain_rows(self, X: Any) -> Dataset | None:
        """None for a frame in which the column rules have something to decide."""
        if is_frame(X) and not is_plain(X):
            return None
        names, shape = column_names(X), None
        if self._takes_stacks() and _is_stack(X):
            shape, X = array_schema(np.shape(X)).image_shape, _flat(X)
        x = validate_data(self, densely(X, "X"), ensure_all_finite=False)
        schema = Schema(n_features=x.shape[1], names=names, image_shape=shape)
        if names and is_frame(X):
            if may_have_identifiers(names, x):
                return None
            kinds = [domains.kind_of_type(dtype.kind) for dtype in X.dtypes]
            schema = domains.described(schema, x, kinds)
        return Dataset(train=Rows(x=x, source="X"), schema=schema)

    def _takes_stacks(self) -> bool:
        """Whether a row of `X` may have several axes."""
        return False

    def _new_rows(self, X: Any, schema: Schema) -> Any:
        """`X` as an array of the model's features, or as a frame that has them."""
        if not is_frame(X) and (schema.levels or schema.formats):
            raise InputError(
                "it was fitted on categories, units or dates, so X must be a data frame"
            )
        if self._takes_stacks() and _is_stack(X):
            own = schema.signal_shape or schema.image_shape or (schema.n_features,)
            if array_schema(np.shape(X)) != array_schema((0, *own)):
                raise InputError(f"X has rows of {np.shape(X)[1:]}, and not of {own}")
            X = _flat(X)
        if not is_frame(X) or (schema.positions is None and is_plain(X)):
            X = densely(self._in_order(X, schema), "X")
            X = validate_data(self, X, reset=False, ensure_all_finite=False)
            return X if schema.positions is None else X[:, schema.positions]
        # It need not have the columns that training left out.
        if not {*X.columns} < {*getattr(self, "feature_names_in_", ())}:
            validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def _in_order(self, X: Any, schema: Schema) -> Any:
        """scikit-learn does not look at the names of columns if they are numbers."""
        names = column_names(X)
        if not is_frame(X) or not names or hasattr(self, "feature_names_in_"):
            return X
        wanted = schema.names or tuple(map(str, range(len(names))))
        same = sorted(names) == sorted(wanted)
        if names != wanted and same and schema.names:
            place = {name: j for j, name in enumerate(names)}
            return X.iloc[:, [place[name] for name in wanted]]
        if names != wanted and len(names) == len(wanted) and (same or schema.names):
            message = "X's columns are not named as in training, and are taken in order"
            warnings.warn(message, stacklevel=2)
        return X

    def _parameters(self) -> dict[str, Any]:
        """Those of this class of the library's, whatever a subclass has added."""
        own: Any = next(kind for kind in type(self).__mro__ if is_ours(kind))
        return {name: getattr(self, name) for name in own._get_param_names()}


class MarginClassifier(ClassifierMixin, Estimator):
    """A scikit-learn classifier whose `fit` makes a `jaxmargin.Classifier`."""

    classifier_: Classifier
    _learner: Any  # A record, or its name.
    _least_rows = 1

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
            columns may also hold categories and dates.
          y: Labels of any kind, (rows,).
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
        promise = {name: settings.pop(name) for name in ("target_error", "guarantee")}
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
        self.classifier_ = dataclasses.replace(fitted.predictor, scaling=scaling)
        self.classes_ = data.classes
        self._describe(fitted)
        return fitted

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
        X = self._typed(X)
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
    ) -> Any:
        """Finds a possible row near each row that really gets another label.

        Args:
          X: As for `predict`.
          norm: As for `certified_radius`.
          bounds: Likewise. The new rows lie within them, or else the training range.
          scale: Likewise.
          fixed: Likewise. These columns keep their values.

        Returns:
          An array or a data frame like `X`. Where no such row was found, every feature
          of the row is missing.
        """
        rows = self._typed(X)
        found = self.classifier_.counterfactual(rows, norm, bounds, scale, fixed=fixed)
        if is_frame(X):
            return found.set_axis(X.columns, axis=1)
        if (used := self.classifier_.schema.positions) is not None:
            whole = np.array(densely(X, "X"), found.dtype).reshape(len(found), -1)
            whole[:, used], found = found, whole  # It has the columns left out too.
        return found.reshape(np.shape(X)) if np.ndim(X) > 2 else found

    def rejected(self, X: Any) -> np.ndarray:
        """Marks the rows that are too doubtful to meet `target_error`.

        Args:
          X: As for `predict`.

        Returns:
          True for each such row, (rows,).
        """
        X = self._checked(X)
        return self.classifier_.rejected(X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Gives each row a set of labels. It needs a `guarantee`, to set rows aside.

        Args:
          X: As for `predict`.
          coverage: The least share of rows whose set holds their true label.

        Returns:
          Whether each of `classes_` is in each row's set, (rows, classes).
        """
        X = self._checked(X)
        return self.classifier_.predict_set(X, coverage)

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

    def _describe(self, fitted: Fitted) -> None:
        """Sets any further fitted attributes."""

    def _has_probabilities(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _dataset(
        self, X: Any, y: Any, sample_weight: Any, least_rows: int = 0, **parting: Column
    ) -> Dataset:
        read = self._training_rows(X, **parting)
        X, schema = read.train.x, read.schema
        checks = {
            "ensure_all_finite": False,
            "ensure_min_samples": least_rows or self._least_rows,
        }
        X, y = check_X_y(X, per_row(y, "label", "y"), estimator=self, **checks)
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
        )

    def _typed(self, X: Any) -> Any:
        """`_checked`, but a frame stays one, since its types say how it can change."""
        checked, names = self._checked(X), self.classifier_.schema.names
        if is_frame(checked) or not is_frame(X):
            return checked
        by_name = sorted(column_names(X) or ()) == sorted(names or ())
        if not names or (by_name and not hasattr(self, "feature_names_in_")):
            return X
        return X.set_axis(names, axis=1)  # `predict` takes these columns in order.

    def _checked(self, X: Any) -> Any:
        check_is_fitted(self, "classifier_")
        return self._new_rows(X, self.classifier_.schema)
