"""TVQ's settings, and the `Config` and `Hyper` that they stand for."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmargin import reweighting
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.fitting.invariances import invariance_setting
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.predictors.terms import BOUNDS_HELP, NORM_HELP, SCALE_HELP
from jaxmargin.tangent import presets, tvq
from jaxmargin.training import Batch

SIZES = "models_per_class", "n_tangents", "max_models", "max_tangents"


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


def schedule_for(name: str | reweighting.Schedule) -> reweighting.Schedule:
    """The schedule of that name. A function is returned as it is."""
    if callable(name):
        return name
    check_choice("schedule", name, SCHEDULES)
    return SCHEDULES[name]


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
    )
    radius: float | None = setting(
        None,
        "The radius that the robust preset trains for, and at which scripts report the "
        "certified and attacked accuracy. It is in the data's units: with pixels from "
        "0 to 255, what papers call 1.58 is 403, or 1.58 with a scale of 255.",
        shared=True,
    )
    target_error: float | None = setting(
        None,
        "Reject doubtful rows, so that the error of the rest is about this.",
        shared=True,
    )
    calibrate: bool = setting(
        True, "Fit probabilities, which takes held-out rows or further runs."
    )
    max_replicas: float | None = setting(
        None,
        "A cap on a row's replicas: 1 or more, or inf for none. Where classes overlap, "
        "the default preset picks the cap, the loss and the sizes on held-out rows, "
        "unless this, the loss, the focus or the re-weighting is given.",
        hyper=True,
    )
    replicas: float | None = setting(
        None,
        "A factor on the replicas that re-weighting adds; by default 1.",
        hyper=True,
    )
    focus: float | None = setting(
        None,
        "Above 0, it turns the margin loss into sigmoid(focus · margin / θ), which "
        "lets go of rows that lie deep in another class.",
        hyper=True,
    )
    max_models: int | None = setting(
        None,
        "Makes room for at least so many models a class, of which models_per_class are "
        "used; a class with too few rows uses fewer. Sizes that have the same room "
        "share one compiled program.",
    )
    max_tangents: int | None = setting(
        None, "Likewise for tangents, of which n_tangents are used."
    )
    trial_epochs: int | None = setting(
        None,
        "The length of each extra run that compares settings or calibrates. By default "
        "it is a quarter of the final run to compare, and a tenth to calibrate. If "
        "it is given, the final run leaves no rows out, however many there are.",
    )
    norm: float = setting(2.0, NORM_HELP, shared=True)
    bounds: str | None = setting(None, BOUNDS_HELP, shared=True)
    scale: str | None = setting(None, SCALE_HELP, shared=True)
    invariance: str | None = invariance_setting()


def configure(
    train: Batch,
    *,
    class_names: Sequence[object] | None = None,
    in_model_space: Invariance | None = None,
    **settings: Any,
) -> tuple[tvq.Config, tvq.Hyper]:
    """Calls `tangent.configure` with `TVQSettings`, which may name their functions.

    TVQ's `plan` turns the setting `invariance` into `in_model_space`.
    """
    given = resolve(TVQSettings, settings)
    has_room = (given.max_models, given.max_tangents) != (None, None)
    config, hyper = presets.configure(
        train,
        preset=given.preset,
        # In a room, a class that has too few rows for its size simply uses less.
        models_per_class=None if has_room else given.models_per_class,
        n_tangents=None if has_room else given.n_tangents,
        theta=given.theta,
        learning_rate=given.learning_rate,
        epochs=given.epochs,
        batch_size=given.batch_size,
        start=given.start,
        optimizer=given.optimizer,
        loss=given.loss,
        radius=given.radius,
        reweighting=given.reweighting,
        replicas=given.replicas,
        schedule=schedule_for(given.schedule),
        max_replicas=given.max_replicas,
        class_names=class_names,
        invariance=in_model_space,
    )
    if given.focus is not None:
        if check_number("focus", given.focus) and config.loss != "margin":
            raise InputError("`focus` changes the margin loss, and no other")
        hyper = dataclasses.replace(hyper, focus=float(given.focus))
    if not has_room:
        return config, hyper
    q, most_q = _within_room(given, config, "models_per_class", "max_models", 1)
    k, most_k = _within_room(given, config, "n_tangents", "max_tangents", 0)
    check_number("the models of a class", most_q, 1, train.n_rows)
    check_number("the tangents of a model", most_k, 0, train.x.shape[1] - 1)
    return (
        dataclasses.replace(config, models_per_class=most_q, n_tangents=most_k),
        dataclasses.replace(hyper, models_in_use=q, tangents_in_use=k),
    )


def _within_room(
    given: TVQSettings, usual: tvq.Config, size: str, room: str, least: int
) -> tuple[int, int]:
    """A size and its room. One that is not given follows the other, or the default."""
    used, most = (
        None if (n := getattr(given, name)) is None else check_count(name, n, least)
        for name in (size, room)
    )
    if used is None:
        used = getattr(usual, size) if most is None else min(getattr(usual, size), most)
    return used, max(used, most or 0)


def size_of(config: tvq.Config, hyper: tvq.Hyper) -> tuple[int, int]:
    """How many models of a class are in use, and how many tangents of each."""
    q: Any = hyper.models_in_use
    k: Any = hyper.tangents_in_use
    return (config.models_per_class, config.n_tangents) if q is None else (q, k)
