"""The record of Tangent Vector Quantization."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmargin import reweighting
from jaxmargin._base.containers import container
from jaxmargin._base.programs import program
from jaxmargin.errors import check_choice
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.invariances import invariance_setting, scaling_for
from jaxmargin.fitting.record import DIVERGED, TIE_BREAK, Learner, Needs
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.learners._shared import optimizer_for
from jaxmargin.learners.tvq.recipe import recipe
from jaxmargin.predictors.terms import BOUNDS_HELP, NORM_HELP, SCALE_HELP
from jaxmargin.tangent import presets, tvq
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import Batch


def inverse_sqrt(t: Array) -> Array:
    """f(t) = 1/√t, for epochs that count from 1."""
    return 1 / jnp.sqrt(t + 1)


def harmonic(t: Array) -> Array:
    """f(t) = 1/t, for epochs that count from 1."""
    return 1 / (t + 1)


SCHEDULES: dict[str, reweighting.Schedule] = {
    "constant": reweighting.constant,
    "sqrt": inverse_sqrt,
    "harmonic": harmonic,
}


def schedule_for(name: Any) -> reweighting.Schedule:
    """The schedule of that name. A function is returned as it is."""
    if callable(name):
        return name
    check_choice("schedule", name, SCHEDULES)
    return SCHEDULES[name]


_OF_THE_RECIPE = {"warps", "target_error", "calibrate", "class_biases", "full_search"}
_OF_THE_RECIPE |= {"norm", "bounds", "scale", "invariance"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TVQSettings:
    """TVQ's settings. Those left as None are fitted to the data.

    From Python, `optimizer`, `schedule` and `loss` may also be functions, as in
    `tvq.Config`; `invariance` may be a function or a `tangent.Invariance`; and `bounds`
    and `scale` may be anything that `Classifier.certified_radius` takes.
    """

    theta: float | None = setting(
        None,
        "The margin to reach; by default half the median initial |margin|.",
        hyper=True,
        grid=(0.05, 0.1, 0.2, 0.4),
    )
    learning_rate: float | None = setting(
        None, "By default it suits the optimiser and data.", hyper=True
    )
    epochs: int | None = setting(
        None, "By default 12 to 300, by the preset and the rows."
    )
    batch_size: int | None = setting(
        None, "By default 16 to 512, or all rows for the paper's."
    )
    models_per_class: int | None = setting(
        None, "By default 1 to 32, by the preset and the classes' size.", grid=(1, 2)
    )
    n_tangents: int | None = setting(
        None, "Tangents a model; 0 gives plain prototypes. By default up to 15."
    )
    preset: str = setting(
        "default",
        "default (minibatches, Adam, a k-means start); paper (the whole set, plain "
        "gradient ascent, an HSS start); accurate (preprocesses and warps images, or "
        "picks a table's sizes on held-out rows); or robust (trains for the radius).",
        recipe=("accurate", "robust"),
    )
    start: str | None = setting(None, "The first models: kmeans, hss, mean or random.")
    loss: str | None = setting(
        None,
        "margin (the paper's), theta (the θ-loss itself), sigmoid (GTLVQ's, with a "
        "steepness of 1/θ), or MODULE:OBJECT for a function (margins, theta) that "
        "gives each row's loss. By default it goes by the preset.",
    )
    reweighting: str | None = setting(
        None,
        "counts, forget (old mistakes fade), or off (weights stay as given). By "
        "default counts for the margin loss, and otherwise off.",
    )
    optimizer: str | None = setting(
        None, "The name of any optax optimiser, such as adamw."
    )
    schedule: str = setting(
        "constant",
        "Replicas added in epoch t: constant (1), sqrt (1/√t), harmonic (1/t).",
    )
    warps: float | None = setting(
        None,
        "The strength of random warps. With an invariance, held-out rows choose it by "
        "default. For other images it is 0.6 if accurate, 0.4 if robust, or else 0.",
        recipe=True,
    )
    radius: float | None = setting(
        None,
        "The radius that the robust preset trains for, and at which scripts report the "
        "certified and attacked accuracy. It is in the data's units: with pixels from "
        "0 to 255, what papers call 1.58 is 403, or 1.58 with a scale of 255.",
        recipe=True,
    )
    target_error: float | None = setting(
        None,
        "Reject doubtful rows, so that the error of the rest is about this.",
        recipe=True,
    )
    calibrate: bool = setting(
        True, "Fit probabilities, which takes held-out rows or further runs."
    )
    max_replicas: float | None = setting(
        None,
        "A cap on a row's replicas: 1 or more, or inf for none. Where classes overlap, "
        "the default preset picks the cap, the loss and the sizes on held-out rows, "
        "unless this, the loss or the reweighting is given.",
        hyper=True,
    )
    class_biases: bool = setting(
        True,
        "Let calibration make the mean probabilities match the classes' frequencies.",
    )
    full_search: bool = setting(
        False,
        "Train the trials that compare settings or calibrate as long as the final run, "
        "and on every fold. It takes several times as long.",
        recipe=True,
    )
    norm: float = setting(2.0, NORM_HELP, recipe=True)
    bounds: str | None = setting(None, BOUNDS_HELP, recipe=True)
    scale: str | None = setting(None, SCALE_HELP, recipe=True)
    invariance: str | None = invariance_setting()


_evaluate = program(tvq.evaluate)


@container
class State(tvq.State):
    """With the first model's score, which divergence is judged against."""

    first: tvq.Score

    def result(self, rows: Batch) -> tvq.Result:
        """How this state does on some rows, beside the first."""
        fields = {name: value for name, value in vars(self).items() if name != "first"}
        plain = tvq.State(**fields)
        last, epoch = _evaluate(plain, rows), self.replicas.round
        return tvq.Result(
            model=self.model, epoch=epoch, state=plain, first=self.first, last=last
        )


def needs(settings: TVQSettings) -> Needs:
    """A radius is in the user's units, so `robust` keeps their proportions."""
    minibatches = settings.preset != "paper" or settings.batch_size is not None
    in_own_units = settings.preset == "robust" and settings.scale is None
    scaling = scaling_for(settings.invariance)
    return Needs(
        scaling="shared" if in_own_units and scaling == "auto" else scaling,
        limit_wild=settings.preset != "paper",
        stream=stream if minibatches else None,
    )


def configure(
    train: Batch,
    *,
    class_names: Sequence[object] | None = None,
    replicas: float | None = None,
    forget: bool = False,
    in_model_space: Invariance | None = None,
    **settings: Any,
) -> tuple[tvq.Config, tvq.Hyper]:
    """`tangent.configure`, which here also takes names for its functions.

    The recipe turns the setting `invariance` into `in_model_space`.
    """
    given = dict(vars(resolve(TVQSettings, settings)))
    for name in _OF_THE_RECIPE:
        del given[name]
    if (kind := given.pop("reweighting")) is not None:
        check_choice("reweighting", kind, ("counts", "forget", "off"))
        replicas, forget = float(kind != "off"), kind == "forget"
    if given["schedule"] is not None:
        given["schedule"] = schedule_for(given["schedule"])
    given["optimizer"] = optimizer_for(given["optimizer"])
    given["invariance"] = in_model_space
    return presets.configure(
        train, class_names=class_names, replicas=replicas, forget=forget, **given
    )


def init(key: Array, train: Batch, config: tvq.Config, hyper: tvq.Hyper) -> State:
    """`tvq.init`, and its score."""
    state = tvq.init(key, train, config, hyper)
    return State(**vars(state), first=tvq.evaluate(state, train))


def stream(state: State, feed: Feed, config: tvq.Config) -> tuple[State, tvq.Config]:
    """Every row of the file gets a replica count."""
    assert feed.file is not None and feed.file.rows.weight is not None
    return (
        dataclasses.replace(state, replicas=reweighting.init(feed.file.rows.weight)),
        dataclasses.replace(config, n_rows=feed.padded_rows(config.batch_size)),
    )


def score(state: State, rows: Batch, *_: Any) -> dict[str, Any]:
    """The θ-loss cannot break ties between settings, since each θ has its own."""
    result = state.result(rows)
    return {
        "error": result.last.error,
        TIE_BREAK: result.last.loss,
        DIVERGED: result.status == tvq.Status.DIVERGED,
    }


def finish(state: State, *_: Any) -> TangentModel:
    """The recipe judges the final run. Its trials are judged by their held-out rows."""
    return state.model


LEARNER = Learner(
    name="tvq",
    settings=TVQSettings,
    needs=needs,
    configure=configure,
    init=init,
    step=tvq.step,
    score=score,
    finish=finish,
    recipe=recipe,
)
