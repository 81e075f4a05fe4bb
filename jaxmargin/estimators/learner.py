"""Any learner's record as a scikit-learn estimator."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor

from jaxmargin.errors import InputError, check_choice
from jaxmargin.estimators._base import MarginClassifier, Supervised
from jaxmargin.estimators._regressor import MarginRegressor
from jaxmargin.fitting.labels import ClassWeight
from jaxmargin.fitting.record import Learner, find, needs_of
from jaxmargin.fitting.remembering import KEPT, terms_and_settings
from jaxmargin.fitting.settings import fields_of
from jaxmargin.io.migrations import DROPPED_INPUTS, with_todays_names
from jaxmargin.predictors.inference import gives_probabilities


class _OfAnyLearner(Supervised):
    """An estimator whose further parameters are its `learner`'s settings."""

    learner: str | Learner

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.keys() & DROPPED_INPUTS and (own := self._declared(state["learner"])):
            state = with_todays_names(state, own)
        super().__setstate__(state)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, with the learner's settings among them.

        Args:
          deep: Whether to include the settings that were left at their defaults.

        Returns:
          Their values, by name.
        """
        defaults = {
            name: field.default
            for name, field in (self._declared(self.learner) if deep else {}).items()
            if field.default is not dataclasses.MISSING
        }
        return defaults | super().get_params(deep=False) | self._settings

    def _takes_stacks(self) -> bool:
        return self._settings.get("invariance") not in (None, "none")

    def set_params(self, **params: Any) -> Self:
        """Changes parameters, or the learner's settings.

        Args:
          **params: New values, by name.

        Returns:
          This estimator.
        """
        own = self._get_param_names()
        if declared := self._declared(params.get("learner", self.learner)):
            for name in params:
                check_choice("each parameter", name, [*own, *declared, *KEPT])
        self.__dict__.update(params)
        return self

    @property
    def _learner(self) -> Learner:
        return find(self.learner)

    @property
    def _settings(self) -> dict[str, Any]:
        """Those that were given: the public attributes that `fit` did not set."""
        own = self._get_param_names()
        return {
            name: value
            for name, value in vars(self).items()
            if name == name.strip("_") and name not in own
        }

    @staticmethod
    def _declared(learner: str | Learner) -> dict[str, dataclasses.Field[Any]]:
        try:
            return fields_of(find(learner).settings)
        except InputError:  # scikit-learn leaves it to `fit` to refuse a parameter.
            return {}

    def _parameters(self) -> dict[str, Any]:
        learner, own = self._learner, super()._parameters()
        for name in own.keys() & fields_of(learner.settings).keys() - {"target_error"}:
            raise InputError(
                f"{name} is a parameter of {type(self).__name__}, so rename that "
                f"setting of {learner}"
            )
        needs = needs_of(learner, terms_and_settings(learner, self._settings)[1])
        kind = "regressor" if is_regressor(self) else "classifier"
        if not needs.labelled:
            raise InputError(f"{learner} takes no labels, so it is no {kind}")
        if needs.quantity != is_regressor(self):
            what = "a quantity" if needs.quantity else "classes"
            raise InputError(f"{learner} predicts {what}, so it is no {kind}")
        del own["learner"]
        return own | self._settings


class LearnerClassifier(MarginClassifier, _OfAnyLearner):
    """Makes a scikit-learn classifier of any learner that takes labels.

    The learner's settings are parameters like the others, so `set_params` and
    `GridSearchCV` reach them by name. It has `predict_proba`, unless fitting shows that
    the model has no probabilities.

    Args:
      learner: A record; a name in `jaxmargin.learners.LEARNERS`; or "module:OBJECT".
      random_state: Seeds the training, and the validation split.
      class_weight: "balanced", or a factor for each of some labels.
      validation_fraction: The share of rows held out to pick the best epoch.
      image_shape: (height, width), if rows are images.
      scaling: "per_feature", "shared", "none", or "auto" to leave it to the learner.
      target_error: Makes `rejected` mark enough rows to bring the error down to this.
      guarantee: The probability with which `target_error` is met; without it, that is
        an estimate. It sets rows aside, which `predict_set` and `typicality` need too.
      calibration_fraction: The share of rows to set aside. By default a guarantee takes
        a quarter, or about 5,000 of many.
      **settings: The learner's settings. Those left out keep their defaults. It also
        takes `costs`, `norm`, `bounds`, `scale` and `fixed`, as `jaxmargin.fit` does.

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> LearnerClassifier("lvq", models_per_class=2).fit(x, y).score(x, y) > 0.9
    True
    """

    _least_rows = 2

    def __init__(
        self,
        learner: str | Learner,
        *,
        random_state: int | np.random.RandomState | None = 0,
        class_weight: ClassWeight = None,
        validation_fraction: float = 0.0,
        image_shape: tuple[int, ...] | None = None,
        scaling: str = "auto",
        target_error: float | None = None,
        guarantee: float | None = None,
        calibration_fraction: float = 0.0,
        **settings: Any,
    ) -> None:
        self.learner = learner
        self.random_state = random_state
        self.class_weight = class_weight
        self.validation_fraction = validation_fraction
        self.image_shape = image_shape
        self.scaling = scaling
        self.target_error = target_error
        self.guarantee = guarantee
        self.calibration_fraction = calibration_fraction
        self.__dict__.update(settings)

    def _has_probabilities(self) -> bool:
        # Meta-estimators ask before fitting, and would quietly go on with bare labels.
        return not hasattr(self, "classifier_") or gives_probabilities(self.classifier_)


class LearnerRegressor(MarginRegressor, _OfAnyLearner):
    """Makes a scikit-learn regressor of any learner whose labels are a quantity.

    Args:
      learner: A record; a name in `jaxmargin.learners.LEARNERS`; or "module:OBJECT".
      random_state: Seeds the training, and the splits.
      validation_fraction: The share of rows held out to pick the best epoch.
      scaling: "per_feature", "shared", "none", or "auto" to leave it to the learner.
      calibration_fraction: The share of rows to set aside for `predict_interval`.
      **settings: The learner's settings, which are parameters like the others.

    Attributes:
      regressor_: The fitted `jaxmargin.Regressor`, which `jaxmargin.save` takes.
    """

    def __init__(
        self,
        learner: str | Learner,
        *,
        random_state: int | np.random.RandomState | None = 0,
        validation_fraction: float = 0.0,
        scaling: str = "auto",
        calibration_fraction: float = 0.0,
        **settings: Any,
    ) -> None:
        self.learner = learner
        self.random_state = random_state
        self.validation_fraction = validation_fraction
        self.scaling = scaling
        self.calibration_fraction = calibration_fraction
        self.__dict__.update(settings)
