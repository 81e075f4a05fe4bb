"""The record of the prototypes that predict a quantity."""

import dataclasses
from typing import Any

from jaxmargin import regression
from jaxmargin.errors import check_count
from jaxmargin.fitting.driver import Fitted, default_deliver
from jaxmargin.fitting.plans import Plan
from jaxmargin.fitting.progress import Progress
from jaxmargin.fitting.record import Learner, Needs, Teams
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.fitting.together import once
from jaxmargin.learners import _teams
from jaxmargin.learners.prototypes import SharedSettings, plan, summarised
from jaxmargin.prototypes import Config, Hyper
from jaxmargin.regression import presets
from jaxmargin.training import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class RegressionSettings(SharedSettings):
    """The settings of prototypes for a quantity. Those left as None fit the data."""

    prototypes: int = setting(presets.PROTOTYPES, "In each member.")
    dimensions: int = setting(
        presets.DIMENSIONS, "Of the space in which the prototypes lie."
    )
    epochs: int | None = setting(
        None, "By default 30, or enough for 800 steps; fewer on a large table."
    )
    penalty: float = setting(
        presets.PENALTY,
        "How strongly the metric is kept small and sparse.",
        hyper=True,
        grid=(2.0, 8.0, 30.0),
    )


def needs(settings: RegressionSettings) -> Needs:
    """A gap is evidence, and a column of categories has one relevance."""
    return Needs(columns=True, quantity=True)


def configure(train: Batch, **settings: Any) -> tuple[Config, Hyper]:
    """`regression.configure`, with the record's defaults."""
    given = dict(vars(resolve(RegressionSettings, settings)))
    check_count("examples", given.pop("examples"), 0)
    measures = once(presets.measure, train, given["ramps"])
    return regression.configure(train, **given, measures=measures)


def deliver(progress: Progress, plan: Plan) -> Fitted:
    """Measures the errors' spreads, and adds the summary that the explanations read."""
    fitted = default_deliver(progress, plan)
    if plan.wanted != "everything":
        return fitted
    model = regression.calibrate(fitted.predictor.model, plan.data.train)
    model = summarised(model, plan.data, plan.settings.examples)
    return dataclasses.replace(fitted, predictor=plan.data.regressor(model))


LEARNER = Learner(
    name="regression",
    settings=RegressionSettings,
    needs=needs,
    configure=configure,
    init=regression.init,
    step=regression.step,
    plan=plan,
    deliver=deliver,
    padded=True,
    teams=Teams(step=regression.step, split=_teams.split, join=_teams.join),
)
