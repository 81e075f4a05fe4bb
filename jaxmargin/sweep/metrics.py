"""The scores that a sweep is asked for, and ranks by."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxmargin._base.imports import choice_or_function
from jaxmargin.data.dataset import Rows
from jaxmargin.errors import InputError, check_number
from jaxmargin.fitting.plans import Wanted
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.predictor import Predictor
from jaxmargin.predictors.projector import Projector

Scores = dict[str, float]
Function = Callable[[Any, np.ndarray, Any], float | Mapping[str, float]]
Metric = str | Function

OF_LABELS = "error", "balanced_error"
OF_PROBABILITIES = "log_loss", "brier", "auc"
OF_QUANTITIES = "mse", "mae", "r2"
NAMES = *OF_LABELS, *OF_PROBABILITIES, "certified", *OF_QUANTITIES
HIGHER_IS_BETTER = "auc", "certified", "r2"
SHARES_OF_ROWS = *OF_LABELS, "certified"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Metrics:
    """The scores that were asked for. Any that cost nothing more are measured too.

    Attributes:
      names: Of those that were asked for. The first ranks.
      functions: Those that are the user's own, by name.
      radius: At which "certified" is measured, if it was asked for.
      compares: Whether the sweep has several learners.
    """

    names: tuple[str, ...]
    functions: Mapping[str, Function]
    radius: float | None
    compares: bool

    @classmethod
    def of(
        cls, given: Metric | Sequence[Metric] | None, radii: set[Any], compares: bool
    ) -> Self:
        """Checks what `sweep.run` was given. `radii` are those of its settings."""
        if isinstance(given, str) or not isinstance(given, Sequence):
            given = [] if given is None else [given]
        names, functions, radius = [], {}, None
        for metric in given or ["error"] * compares:
            if isinstance(metric, str) and metric.partition(":")[0] == "certified":
                metric, radius = "certified", _radius(metric, radii - {None})
            found = choice_or_function("metric", metric, NAMES)
            names.append(_name_of(found) if callable(found) else found)
            if callable(found):
                functions[names[-1]] = found
        if len({*names}) < len(names):
            raise InputError(f"two metrics have the same name: {', '.join(names)}")
        return cls(
            names=tuple(names), functions=functions, radius=radius, compares=compares
        )

    def wanted(self, finished: bool) -> Wanted:
        """What these ask of a model, at the end of its run or before."""
        if self.functions or self.radius is not None:
            return "everything"
        if self.compares or {*self.names} & {*OF_PROBABILITIES}:
            return "probabilities" if finished else "rough probabilities"
        return "labels"

    @property
    def higher_is_better(self) -> bool:
        """Of the score that ranks. For a learner's own, lower is always better."""
        return bool({*self.names[:1]} & {*HIGHER_IS_BETTER} - self.functions.keys())

    def asked_for(
        self, predictor: Predictor | Projector | None, rows: Rows, known: Scores
    ) -> Scores:
        """The scores of some rows, in the order asked for. Some are `known` already."""
        found = dict[str, Any]()
        for name in self.names:
            value: Any = known.get(name, math.nan)
            if name in self.functions:
                value = self.functions[name](predictor, rows.x, rows.y)
            elif name == "certified" and isinstance(predictor, Classifier):
                value = _certified(predictor, rows.x, rows.y, self.radius or 0.0)
            if not isinstance(value, Mapping):
                value = {name: value}
            elif taken := value.keys() & (
                {*NAMES} - {*OF_QUANTITIES} | {*self.names, *found}
            ) - {name}:
                raise InputError(
                    f"{name} gives a score whose name is taken: {min(taken)}"
                )
            found |= value
        for name, value in found.items():
            if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
                raise InputError(f"the metric {name} must give a number, not {value!r}")
        return {name: float(value) for name, value in found.items()}


def _certified(classifier: Classifier, x: np.ndarray, y: Any, radius: float) -> float:
    if not len(right := x[classifier.predict(x) == y]):
        return 0.0
    radii = classifier.certified_radius(right, up_to=radius)
    return (
        math.nan if np.isnan(radii).all() else float(np.sum(radii >= radius) / len(x))
    )


def _radius(metric: str, radii: set[Any]) -> float:
    try:
        [radius] = [float(metric.partition(":")[2])] if ":" in metric else radii
    except ValueError:
        raise InputError(
            "the metric certified needs one `radius`, in the data's units; or name its "
            "own, as in certified:0.5"
        ) from None
    return check_number("the radius to certify", radius)


def _name_of(function: Callable[..., object]) -> str:
    name = getattr(getattr(function, "func", function), "__name__", "metric")
    try:
        inspect.signature(function).bind(None, None, None)
    except TypeError:
        raise InputError(
            f"a metric is a function (predictor, x, y); {name} takes other arguments"
        ) from None
    if name in NAMES and name not in ("mse", "mae"):  # Lower is better for those too.
        raise InputError(f"{name} is one of the library's metrics; rename yours")
    return str(name).strip("<>")
