"""What `fit` is asked for besides a model: its terms, and guarantees on rows aside."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmargin.data.dataset import Rows
from jaxmargin.errors import InputError, check_number
from jaxmargin.fitting.feeds import gather
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.remembering import remembering
from jaxmargin.fitting.settings import fields_of
from jaxmargin.fitting.splits import Split, split_for
from jaxmargin.predictors import conformal, twins
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.costs import Costs
from jaxmargin.predictors.inference import confidence_in, map_rows, probabilities
from jaxmargin.predictors.predictor import Predictor
from jaxmargin.predictors.projector import Projector
from jaxmargin.predictors.regressor import Regressor
from jaxmargin.predictors.terms import Terms

_USUAL_SHARE = 0.25
_ENOUGH_ROWS = 5000
_ENOUGH_ERRORS = 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class Promise:
    """What a classifier gets once its learner has delivered it.

    Attributes:
      terms: The defaults of its radii and counterfactuals.
      costs: As given to `fit`.
      data: Its rows before any planning, whose range it keeps.
      split: The split of those rows, if it set any aside.
      target_error: As given to `fit`.
      guarantee: Likewise.
    """

    terms: Terms
    costs: Costs
    data: Prepared
    split: Split | None
    target_error: float | None
    guarantee: float | None

    def kept_by(self, predictor: Predictor | Projector) -> Predictor | Projector:
        """The predictor with these terms, and with its scores on any rows aside."""
        if isinstance(predictor, Regressor) and self.split is not None:
            return _with_errors(predictor, self.split)
        if not isinstance(predictor, Classifier):
            return predictor
        predictor = remembering(predictor, self.terms, self.data)
        if self.costs is not None:
            predictor = predictor.with_costs(self.costs)
        if self.split is None:
            return predictor
        return _scored(predictor, self.split, self.target_error, self.guarantee)


def estimates_itself(learner: Learner) -> bool:
    """Whether its `deliver` meets a `target_error` with no rows set aside."""
    return "target_error" in fields_of(learner.settings)


def with_rows_aside(
    data: Any,
    learner: Learner,
    settings: Mapping[str, Any],
    target_error: float | None,
    guarantee: float | None,
    costs: Costs = None,
) -> Any:
    """The data, split again if these need rows set aside and it has none."""
    if getattr(data, "target", None) and (target_error, guarantee) != (None, None):
        raise InputError(
            "`target_error` and `guarantee` are for classes; for a quantity's "
            "intervals, set rows aside with `calibration_fraction`"
        )
    if target_error is not None:
        check_number("target_error", target_error, 0, 1)
    if guarantee is not None:
        conformal.check_chance("guarantee", guarantee)
        if target_error is not None:
            conformal.check_chance("target_error with a guarantee", target_error)
    elif target_error is None or (estimates_itself(learner) and not costs):
        return data
    if not isinstance(data, Split) or not data.request:
        raise InputError(
            "target_error and guarantee need rows that the scaling has not seen; give "
            "fit a Dataset, or the result of fitting.split_for"
        )
    if data.aside is not None:
        return data
    enough = max(_ENOUGH_ROWS, _ENOUGH_ERRORS / (target_error or 1))
    free = np.any([m for name, (_, m) in data.parts.items() if name != "test"], axis=0)
    n_rows = data.holdout.count(free) if data.holdout else len(free)
    request = dict(data.request)
    request["calibration_fraction"] = min(_USUAL_SHARE, enough / n_rows)
    return split_for(learner, data.dataset, settings, **request)


def _rows_aside(split: Split) -> tuple[Rows, np.ndarray, bool]:
    """Those rows; a mask of the ones that count; and whether they are in groups.

    The rows of a group are not independent, so a guarantee counts one of each.
    """
    assert split.aside is not None and split.holdout is not None
    numbers = np.flatnonzero(split.aside)
    rng = np.random.default_rng([split.request.get("seed", 0), 2])
    counted = split.holdout.one_of_each(numbers, rng)
    return gather(split.parts["train"][0], numbers), counted, split.holdout.named


def _with_errors(regressor: Regressor, split: Split) -> Regressor:
    """The regressor, with its errors on the rows aside."""
    rows, counted, grouped = _rows_aside(split)
    found, spread = map_rows(regressor, rows, split.schema, regressor._spread)
    errors = np.abs(split.labels(np.asarray(rows.y)) - found) / spread
    errors = np.sort(errors[counted])
    aside = conformal.SetAside(n_rows=len(errors), grouped=grouped, errors=errors)
    return dataclasses.replace(regressor, set_aside=aside)


def _scored(
    classifier: Classifier,
    split: Split,
    target_error: float | None,
    guarantee: float | None,
) -> Classifier:
    """The classifier, with its scores on the rows aside and its level of rejection."""
    rows, counted, grouped = _rows_aside(split)
    model = classifier.model
    functions = [functools.partial(probabilities, classifier)]
    functions += [twins.of(model).remoteness] if hasattr(model, "remoteness") else []
    label, chances, *remote = map_rows(classifier, rows, split.schema, *functions)
    graded, level = not np.isnan(chances).any(), classifier.min_confidence
    if not graded and (target_error is not None or not remote):
        raise InputError(
            f"target_error and guarantee need probabilities, and this "
            f"{type(model).__name__} gives none"
        )
    confidence, correct = confidence_in(label, chances), label == rows.y
    if target_error is not None and guarantee is None:
        level = conformal.estimated_level(
            confidence, correct, target_error, rows.weight
        )
    elif target_error is not None and guarantee is not None:
        own = confidence[counted].astype(float), correct[counted]
        unit = "groups" if grouped else "rows"
        level = conformal.guaranteed_level(*own, target_error, guarantee, unit)
    y = np.asarray(rows.y)[counted]
    truth = confidence_in(y, chances[counted])
    aside = conformal.SetAside(
        n_rows=int(counted.sum()),
        grouped=grouped,
        truth=np.sort(truth) if graded else None,
        labels=y[np.argsort(truth)] if graded else None,
        remoteness=np.sort(remote[0][counted]) if remote else None,
        target_error=target_error,
        guarantee=guarantee,
    )
    return dataclasses.replace(classifier, min_confidence=level, set_aside=aside)
