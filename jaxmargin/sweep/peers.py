"""A scikit-learn estimator as a learner, so that a sweep can set it beside ours."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmargin._base.imports import is_path, module_of
from jaxmargin.errors import InputError
from jaxmargin.fitting import record
from jaxmargin.fitting.record import Learner, Needs
from jaxmargin.fitting.settings import setting
from jaxmargin.training import Batch, class_sizes

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

# The default of every setting. It leaves the classifier's parameter as it is.
_AS_IT_IS = ...


def find(learner: object) -> Learner:
    """`fitting.find`, or a record for a scikit-learn classifier, class or name."""
    found = learner
    if (
        isinstance(learner, str)
        and is_path(path := ":".join(learner.rsplit(".", 1)))
        and ":" not in learner
    ):
        raise InputError(f"there is no learner {learner}; try {path}")
    if isinstance(learner, str) and is_path(learner):
        found = getattr(module_of(learner), learner.partition(":")[2], learner)
    if hasattr(found, "get_params"):
        return _record(found)
    return record.find(learner)  # type: ignore[arg-type]


def is_peer(learner: Learner) -> bool:
    """Whether a record stands for a scikit-learn classifier."""
    return learner.fit is _fit


def _record(estimator: Any) -> Learner:
    from sklearn.base import is_classifier, is_regressor

    name = getattr(estimator, "__name__", type(estimator).__name__)
    try:
        estimator = estimator() if isinstance(estimator, type) else estimator
    except TypeError as error:
        raise InputError(
            f"{name} has no defaults to use ({error}); make one in a module of your "
            "own, and name that"
        ) from None
    if not (is_classifier(estimator) or is_regressor(estimator)):
        raise InputError(f"{name} is not a classifier or a regressor")
    fields = [
        (own, object, setting(_AS_IT_IS, f"By default {value!r}."))
        for own, value in estimator.get_params().items()
        if own.isidentifier() and own not in record.ARGUMENTS_OF_FIT
    ]
    return Learner(
        name=name,
        settings=dataclasses.make_dataclass("Settings", fields, frozen=True),
        needs=_needs_a_quantity if is_regressor(estimator) else _needs,
        configure=functools.partial(_configure, estimator=estimator),
        fit=_fit,
        traced=False,
    )


def _needs(settings: object) -> Needs:
    return Needs(dtype=np.float64)


def _needs_a_quantity(settings: object) -> Needs:
    return Needs(dtype=np.float64, quantity=True)


def _configure(train: Batch, /, **settings: Any) -> tuple["BaseEstimator", None]:
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    if train.y.dtype.kind != "f":
        class_sizes(train)
    estimator = clone(settings.pop("estimator"))
    given = {name: value for name, value in settings.items() if value is not _AS_IT_IS}
    try:
        estimator.set_params(**given)
        if hasattr(estimator, "_parameter_constraints"):
            estimator._validate_params()
    except ValueError as error:
        raise InputError(str(error)) from error
    weight = np.asarray(train.weight)
    if np.ptp(weight[weight > 0]) and not has_fit_parameter(estimator, "sample_weight"):
        raise InputError(
            f"{type(estimator).__name__} takes no weights, so it cannot be compared "
            "with a `weight` or a `class_weight`"
        )
    return estimator, None


@contextlib.contextmanager
def _failing_the_lane(estimator: "BaseEstimator") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f"{type(estimator).__name__}: {error}") from error


def _fit(key: jax.Array, train: Batch, config: "BaseEstimator", _: None) -> "Labeller":
    from sklearn.base import clone

    seed, estimator = int(np.asarray(jax.random.key_data(key))[-1]), clone(config)
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: seed})
    used = np.asarray(train.weight) > 0
    x, y, weight = (np.asarray(a)[used] for a in (train.x, train.y, train.weight))
    weights = {"sample_weight": weight / weight.mean()} if np.ptp(weight) else {}
    with _failing_the_lane(estimator):
        estimator.fit(x, y, **weights)
    return (Grader if hasattr(estimator, "predict_proba") else Labeller)(estimator)


@dataclasses.dataclass(frozen=True)
class Labeller:
    """A fitted estimator, as a model of scaled rows."""

    estimator: "BaseEstimator"
    dtype = np.dtype(np.float64)

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The class number of each row, or its standardised label."""
        with _failing_the_lane(self.estimator):
            return np.ravel(self.estimator.predict(np.asarray(x)))


class Grader(Labeller):
    """One that also has probabilities."""

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """(rows, classes). A class that had no training rows gets 0."""
        classes = self.estimator.classes_
        found = np.zeros((len(x), classes.max() + 1))
        with _failing_the_lane(self.estimator):
            found[:, classes] = self.estimator.predict_proba(np.asarray(x))
        return found
