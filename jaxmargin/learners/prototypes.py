"""The record of the prototypes behind a learned metric."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmargin import prototypes, regression
from jaxmargin._base.arrays import weighted_mean
from jaxmargin._base.programs import random_key
from jaxmargin.data.domains import dummy_sets
from jaxmargin.errors import check_count
from jaxmargin.fitting.driver import Fitted, finished
from jaxmargin.fitting.plans import Plan, default_plan
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.progress import Progress
from jaxmargin.fitting.record import Learner, Needs, Teams
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.fitting.together import once
from jaxmargin.learners import _teams
from jaxmargin.prototypes import presets
from jaxmargin.prototypes.model import S, with_summary
from jaxmargin.training import Batch

_LEAST_LOG = -36.0  # So that a class without training rows does not swamp the score.
_STARTS: dict[object, Callable[..., object]] = {
    prototypes.init: prototypes.learner.start,
    regression.init: regression.learner.start,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SharedSettings:
    """What the prototypes take, whether for classes or for a quantity."""

    members: int = setting(presets.MEMBERS, "The models in the ensemble.")
    ramps: int | None = setting(
        None, "The straight pieces of a number's curve; by default up to 16."
    )
    batch_size: int | None = setting(None, "By default 128 to 512, by the rows.")
    learning_rate: float | None = setting(
        None,
        "Adam's highest rate; by default 0.04, and more for larger batches.",
        hyper=True,
    )
    examples: int = setting(
        0,
        "How many whole training rows to keep for each prototype. They go in the model "
        "file and in prototypes.csv, for anyone who has those to read.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrototypeSettings(SharedSettings):
    """The prototype learner's settings. Those left as None are fitted to the data."""

    prototypes_per_class: int | None = setting(
        None, "In each member; by default 2 to 64, by the rows and the classes."
    )
    dimensions: int | None = setting(
        None, "Of the space in which the prototypes lie; by default 16 or 32."
    )
    epochs: int | None = setting(
        None, "By default 30 to 100, by the locality; fewer on a large table."
    )
    penalty: float | None = setting(
        None,
        "How strongly the metric is kept small and sparse; by default 12 down to 3, by "
        "the locality, and less once training shows little overfit.",
        hyper=True,
        grid=(1.0, 3.0, 10.0, 30.0),
    )
    locality: float | None = setting(
        None,
        "From 0, for classes that overlap, to 1, for fine detail or repeated rows. By "
        "default it is measured on the training rows.",
        hyper=True,
        grid=(0.0, 0.5, 1.0),
    )
    smoothing: float = setting(
        0.0,
        "The share of each label that is spread over the classes, such as 0.03 where "
        "some labels are wrong.",
        hyper=True,
    )


def needs(settings: PrototypeSettings) -> Needs:
    """A gap is evidence, and a column of categories has one relevance."""
    return Needs(columns=True)


def configure(
    train: Batch, **settings: Any
) -> tuple[prototypes.Config, prototypes.Hyper]:
    """`prototypes.configure`, with the record's defaults."""
    given = dict(vars(resolve(PrototypeSettings, settings)))
    check_count("examples", given.pop("examples"), 0)
    measures = once(presets.measure, train, given["ramps"], given["locality"] is None)
    return prototypes.configure(train, **given, measures=measures)


def plan(learner: Learner, data: Prepared, settings: object, seed: int) -> Plan:
    """The default plan, with a first state from NumPy, for which nothing compiles."""
    found = default_plan(learner, data, settings, seed)
    if (start := _STARTS.get(learner.init)) is None:
        return found
    rows, key = jax.device_get(data.train), random_key(seed)
    return found.starting_from(start(key, rows, found.config, found.hyper, np))


def score(state: prototypes.State, rows: Batch, *_: Any) -> dict[str, Any]:
    """The error, and the log loss to break ties."""
    logits = state.model.logits(rows.x)
    own = jnp.take_along_axis(
        jax.nn.log_softmax(logits),
        rows.y[:, None],
        1,
        mode="fill",
        fill_value=_LEAST_LOG,
    )
    return {
        "error": weighted_mean(logits.argmax(1) != rows.y, rows.weight),
        "log_loss": weighted_mean(-jnp.maximum(own[:, 0], _LEAST_LOG), rows.weight),
    }


def deliver(progress: Progress, plan: Plan) -> Fitted:
    """Calibrates the model, and adds the summary that the explanations read."""
    model = prototypes.calibrate(finished(progress, plan), plan.data.train)
    if plan.wanted == "everything":
        model = summarised(model, plan.data, plan.settings.examples)
    details = {"locality": plan.hyper.locality}
    return Fitted.of(progress, plan, plan.data.classifier(model), details=details)


def summarised(model: S, data: Prepared, examples: int) -> S:
    """`summarise` in the table's terms: its digits, whole numbers and row numbers."""
    if data.source is None or data.train_numbers is None or data.preprocessing:
        return prototypes.summarise(model, data.train, examples)
    some, scaling = presets.sample_rows(data.train), data.scaling
    sample = jax.tree.map(lambda a: np.asarray(a)[some], data.train)
    places = data.train_numbers[some]
    rows = data.source.take(places)
    whole = ~(np.floor(rows.x) < rows.x).any(0)

    def rounding(scaled: np.ndarray) -> np.ndarray:
        rounded = (np.rint(scaling.undo(scaled)) - scaling.offset) * scaling.gain
        return np.where(whole, rounded, scaled)

    model = prototypes.summarise(
        model,
        dataclasses.replace(sample, x=scaling.apply(rows.x, float)),
        examples,
        owners=rows.groups,
        dummies=[features for features, _ in dummy_sets(data.schema)],
        rounding=rounding,
    )
    summary: Any = model.summary
    numbers = (places if rows.numbers is None else rows.numbers)[summary.numbers]
    summary = dataclasses.replace(summary, numbers=numbers.astype("int32"))
    return with_summary(model, summary)


LEARNER = Learner(
    name="prototypes",
    settings=PrototypeSettings,
    needs=needs,
    configure=configure,
    init=prototypes.init,
    step=prototypes.step,
    score=score,
    plan=plan,
    deliver=deliver,
    padded=True,
    teams=Teams(step=prototypes.step, split=_teams.split, join=_teams.join),
)
