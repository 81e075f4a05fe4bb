"""θ-margin re-weighting around any scikit-learn classifier."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.pipeline import Pipeline
from sklearn.utils import assert_all_finite, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_is_fitted,
    column_or_1d,
    has_fit_parameter,
    validate_data,
)

from jaxmargin import reweighting
from jaxmargin._base.buckets import bucket
from jaxmargin.data.dataset import make_rows, per_row
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.estimators._base import Column
from jaxmargin.fitting.labels import sample_weights
from jaxmargin.learners.tvq.settings import schedule_for
from jaxmargin.training import make_batch

_LEAST_THETA = 0.02


def _inner_has(method: str) -> Callable[[Any], bool]:
    return lambda self: hasattr(getattr(self, "estimator_", self.estimator), method)


@dataclasses.dataclass(eq=False, repr=False)
class ReweightedClassifier(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Fits a classifier again and again, with more weight on rows of low margin.

    A row's margin is its own class's probability less the likeliest other's. Without
    `predict_proba` it is the tanh of that lead in `decision_function`, and without
    either it is 1 for a right label and -1 for a wrong one.

    The result is one classifier, and no ensemble: that of the round with the least
    θ-loss on the training rows. The first round is the plain fit.

    Args:
      estimator: A classifier whose `fit` takes `sample_weight`, or a `Pipeline` that
        ends in one. It is cloned.
      theta: The margin that every row should reach; by default half the median size of
        the plain fit's margins.
      rounds: How many fits to make.
      schedule: The replicas added in each round: "constant", "sqrt", "harmonic", or a
        function of the round.
      forget: Whether old replicas fade; see `reweighting.add_replicas`.
      max_replicas: A cap on each row's replicas, of 1 or more. Use one where classes
        overlap, or the weight gathers on rows that cannot be right.

    Attributes:
      classes_: The labels, sorted.
      estimator_: The fitted classifier that was kept.
      sample_weight_: The weights that it was given, which add up as the user's do.
      theta_: The θ that was used.
      loss_: The mean θ-loss of each round, (rounds,).

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> model = ReweightedClassifier(GaussianNB()).fit(*load_iris(return_X_y=True))
    >>> bool(model.loss_.min() < model.loss_[0])
    True
    """

    estimator: Any
    _: dataclasses.KW_ONLY
    theta: float | None = None
    rounds: int = 20
    schedule: str | Callable[..., Any] = "constant"
    forget: bool = False
    max_replicas: float | None = None

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Column = None
    ) -> Self:
        """Runs the rounds, and keeps the best.

        Args:
          X: Anything that the inner classifier takes.
          y: Labels of any kind, (rows,).
          sample_weight: A weight of 0 or more for each row, (rows,), or one for all.
          groups: Whose each row is, (rows,). It is passed to the inner classifier, if
            its `fit` takes groups. Re-weighting itself holds no rows out.

        Returns:
          This estimator.
        """
        rounds = check_count("rounds", self.rounds)
        schedule = schedule_for(self.schedule)
        if self.theta is not None:
            check_number("theta", self.theta, 0, 1)
        if self.max_replicas not in (None, np.inf):
            check_number("max_replicas", self.max_replicas, 1)
        if (keyword := _keyword(self.estimator, "sample_weight")) is None:
            raise InputError(
                "re-weighting needs a classifier whose fit takes sample_weight, and "
                f"{type(self.estimator).__name__} is not one"
            )
        for_groups = groups is not None and _keyword(self.estimator, "groups")
        more = {for_groups: groups} if for_groups else {}
        validate_data(self, X, y, skip_check_array=True)
        y = column_or_1d(per_row(y, "label", "y"), warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        given = sample_weights(
            make_rows(np.ones((len(y), 1)), None, sample_weight, source="X")
        )
        if not given.any():
            raise InputError("every training row has a weight of zero")

        def fitted(weight: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
            model = clone(self.estimator).fit(X, y, **{keyword: weight}, **more)
            return model, weight, _margins(model, X, y)

        best = fitted(given)
        usual = np.quantile(np.abs(best[2]), 0.5, weights=given, method="inverted_cdf")
        theta = max(usual / 2, _LEAST_THETA) if self.theta is None else self.theta

        def loss(found: tuple[Any, np.ndarray, np.ndarray]) -> float:
            return float(given @ np.maximum(theta - found[2], 0))

        def improve(last: Any, rows: Any) -> Any:
            nonlocal best
            if last is None or not loss(best):
                return best
            # A penalty such as an SVM's C depends on the weights' sum.
            found = fitted(np.asarray(rows.weight, float)[: len(y)] * given.sum())
            best = min(best, found, key=loss)
            return found

        spare = 0, bucket(len(y), least=1024) - len(y)  # Each size is compiled anew.
        shares = np.pad(given / given.sum(), spare)
        result = reweighting.reweight(
            improve,
            lambda found, _: np.pad(found[2], spare),
            None,
            make_batch(np.zeros((len(shares), 0)), weight=shares),
            theta=theta,
            rounds=rounds,
            schedule=schedule,
            forget=self.forget,
            max_replicas=self.max_replicas,
            traced=False,
        )
        self.estimator_, self.sample_weight_, _ = best
        self.classes_ = self.estimator_.classes_
        self.theta_, self.loss_ = float(theta), np.asarray(result.loss)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The kept classifier's labels for some rows."""
        check_is_fitted(self, "estimator_")
        return self.estimator_.predict(X)

    @available_if(_inner_has("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Its probabilities, which are those of the re-weighted rows."""
        check_is_fitted(self, "estimator_")
        return self.estimator_.predict_proba(X)

    @available_if(_inner_has("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Its scores."""
        check_is_fitted(self, "estimator_")
        return self.estimator_.decision_function(X)

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        tags.classifier_tags = inner.classifier_tags or tags.classifier_tags
        return tags


def _keyword(estimator: Any, name: str) -> str | None:
    """What a classifier's `fit` calls "sample_weight" or "groups", if it takes that."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        keyword, routed = _keyword(last, name), get_config()["enable_metadata_routing"]
        return keyword if routed or keyword is None else f"{step}__{keyword}"
    if hasattr(estimator, "fit") and get_tags(estimator).estimator_type == "classifier":
        if has_fit_parameter(estimator, name):
            return name
        # A wrapper such as GridSearchCV passes on whatever it is given, but for groups.
        if inspect.getfullargspec(inspect.unwrap(estimator.fit)).varkw:
            inner = getattr(estimator, "estimator", None)
            if name == "groups" and hasattr(estimator, "refit"):
                return name
            if inner is not None:
                return _keyword(inner, name)
            return name if name == "sample_weight" else None
    return None


def _margins(model: Any, X: Any, y: np.ndarray) -> np.ndarray:
    """Each row's margin in [-1, 1]; -1 if the model lacks its class."""
    own = y[:, None] == model.classes_
    if hasattr(model, "predict_proba"):
        return _lead(model.predict_proba(X), own).clip(-1)
    # One score for each pair of classes says nothing of a class's lead.
    pairwise = getattr(model, "decision_function_shape", None) == "ovo"
    if not hasattr(model, "decision_function") or (pairwise and own.shape[1] > 2):
        return np.where(model.predict(X) == y, 1.0, -1.0)
    scores = model.decision_function(X)
    return np.tanh(
        _lead(np.c_[0 * scores, scores] if scores.ndim == 1 else scores, own)
    )


def _lead(scores: np.ndarray, own: np.ndarray) -> np.ndarray:
    right, wrong = (np.where(mask, scores, -np.inf).max(1) for mask in (own, ~own))
    return np.minimum(right - wrong, np.finfo(float).max)
