"""Settings for TVQ that fit a data set's shape and size. This is host code."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxmargin._base.derivatives import untraced
from jaxmargin._base.imports import choice_or_function
from jaxmargin._base.optimisers import Optimizer, optimizer_for
from jaxmargin._base.programs import forget_if_changed, program
from jaxmargin.errors import (
    InputError,
    TrainingWarning,
    check_choice,
    check_count,
    check_number,
)
from jaxmargin.invariances.checks import make_invariance
from jaxmargin.invariances.invariance import Invariance, Transform
from jaxmargin.invariances.warps import Warps
from jaxmargin.reweighting import Schedule, constant
from jaxmargin.tangent.objectives import LOSSES, Loss, gain
from jaxmargin.tangent.starts import STARTS
from jaxmargin.tangent.tvq import Config, Hyper
from jaxmargin.training import Batch, class_sizes, steps_per_epoch

PRESETS = ("default", "paper", "accurate", "robust")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Budget:
    """How much a preset spends."""

    tangents: int = 15
    models: int = 8
    rows_a_vector: int = 16
    batch_size: int = 512
    steps: int = 1000
    epochs: int = 30
    rate: float = 0.05


_BUDGETS = {
    "default": _Budget(),
    "paper": _Budget(models=1, epochs=300),
    "accurate": _Budget(
        tangents=12,
        models=16,
        rows_a_vector=10,
        batch_size=256,
        steps=2000,
        epochs=12,
        rate=0.025,
    ),
    "robust": _Budget(tangents=12, models=24, rows_a_vector=10, epochs=20),
}

# Held-out rows fall short of what training rows reach, so aim past the radius.
_PAST_THE_RADIUS = 1.35
_TYPICAL_THETA = 0.2


@untraced
def configure(
    data: Batch,
    *,
    preset: str = "default",
    models_per_class: int | None = None,
    n_tangents: int | None = None,
    theta: float | None = None,
    learning_rate: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    start: str | None = None,
    optimizer: str | Optimizer | None = None,
    loss: Loss | None = None,
    radius: float | None = None,
    reweighting: str | None = None,
    replicas: float | None = None,
    schedule: Schedule = constant,
    max_replicas: float | None = None,
    class_names: Sequence[object] | None = None,
    invariance: Invariance | Transform | None = None,
) -> tuple[Config, Hyper]:
    """Picks TVQ's settings to suit a data set, and checks those that are given.

    It reads the labels on the host, so call it outside `jit`. A setting that is left as
    None follows from the preset and the size of the data.

    Args:
      data: The training set. `x` is (rows, features), and `y` holds class numbers from
        0.
      preset: "default" uses minibatches, Adam and a k-means start. "paper" uses the
        whole set in each step, plain gradient ascent and an HSS start. "accurate" has
        more models, and minimises the θ-loss itself. "robust" trains to certify
        `radius`.
      models_per_class: How many tangent models each class has.
      n_tangents: How many tangents each model has. With 0, models are plain points.
      theta: The margin that every row should reach, from 0 to 1. If it is None,
        `tvq.init` takes it from the first margins.
      learning_rate: The optimiser's first rate, which has no unit.
      epochs: Passes over the data. With 0, the first models are the result.
      batch_size: Rows in a step.
      start: How the first models are made: "kmeans", "hss", "mean" or "random".
      optimizer: The name of an optax optimiser, such as "adamw"; or a function that
        makes one from a learning rate, as `optax.adam` does.
      loss: "margin", "theta" or "sigmoid"; or a function `(margins, theta)` that gives
        each row's loss. See `tvq.Config`.
      radius: The Euclidean distance that the robust preset trains to certify, in the
        units of `data`. It sets a floor for θ, and cannot be given with `theta`.
      reweighting: "counts"; "forget", in which old replicas fade; or "off". By default
        it is "counts" for the "margin" loss, and "off" for the others.
      replicas: A factor on the replicas that re-weighting adds; by default 1. Giving it
        turns re-weighting on, unless that is said to be "off".
      schedule: f(t), the replicas added in epoch t for a row whose margin is below θ.
      max_replicas: A cap on each row's replicas, of 1 or more. None and inf are no cap.
      class_names: What to call each class in error messages.
      invariance: An `Invariance`, or a `transform(row, amounts)` for rows like those of
        `data`. It gives the first models tangents, and the training rows random warps.

    Returns:
      The static and the traced settings, for `tvq.fit` or `tvq.init`.

    Raises:
      InputError: A setting is out of range, or too large for this data; or the labels
        are not class numbers of at least two classes.

    Warns:
      TrainingWarning: `n_tangents` is more than half the number of features.
    """
    check_choice("preset", preset, PRESETS)
    paper, budget = preset == "paper", _BUDGETS[preset]
    n_rows, d = data.x.shape
    sizes = class_sizes(data)
    typical = int(np.median(sizes[sizes > 0]))
    smallest = int(np.where(sizes > 0, sizes, n_rows + 1).argmin())
    rows = int(sizes[smallest])
    name = smallest if class_names is None else class_names[smallest]
    scarce = f"class '{name}' has {rows} training row{'s' * (rows != 1)}"

    if invariance is not None and not isinstance(invariance, Invariance):
        invariance = make_invariance(invariance, data.x)
    n_amounts = 0 if invariance is None else invariance.n_amounts
    if n_tangents is None:
        n_tangents = min(budget.tangents, d // 4, typical // 8 + n_amounts)
    else:
        n_tangents = check_count("n_tangents", n_tangents, 0)
        _check_tangents(n_tangents, d, rows * (1 + n_amounts), scarce)
    if models_per_class is None:
        supported = typical // (budget.rows_a_vector * (1 + n_tangents))
        models_per_class = int(np.clip(supported, 1, budget.models))
    elif check_count("models_per_class", models_per_class) > rows:
        raise InputError(
            f"models_per_class is {models_per_class}, but {scarce}: the limit is {rows}"
        )

    if batch_size is not None:
        batch_size = check_count("batch_size", batch_size)
    elif not paper:
        by_rows = 2 ** round(math.log2(2 * n_rows**0.5))
        batch_size = int(np.clip(by_rows, 16, budget.batch_size))
    if epochs is None:
        for_small_data = math.ceil(budget.steps / steps_per_epoch(n_rows, batch_size))
        epochs = int(np.clip(for_small_data, budget.epochs, 300))
    if start is None:
        start = "hss" if paper else "kmeans"
    check_choice("start", start, STARTS)
    if optimizer is None:
        optimizer = optax.sgd if paper else optax.adam
    optimizer = optimizer_for(optimizer)
    if learning_rate is None and optimizer is optax.sgd:
        # In few dimensions rows lie close to the models, where the margin is steep.
        learning_rate = min(1.0, math.sqrt(d) / 16)
    elif learning_rate is None:
        # Adam and its kin move each of the d coordinates by about the rate.
        learning_rate = budget.rate / math.sqrt(d)
    if loss is None:
        loss = "theta" if preset in ("accurate", "robust") else "margin"
    if theta is not None:
        theta = check_number("theta", theta, 0, 1)
    loss = checked_loss(loss, _TYPICAL_THETA if theta is None else theta)
    if reweighting is None:
        reweighting = "counts" if loss == "margin" or replicas is not None else "off"
    check_choice("reweighting", reweighting, ("counts", "forget", "off"))
    replicas = 1.0 if replicas is None else check_number("replicas", replicas)

    config = Config(
        n_rows=n_rows,
        n_classes=len(sizes),
        models_per_class=int(models_per_class),
        n_tangents=n_tangents,
        epochs=check_count("epochs", epochs, 0),
        batch_size=batch_size,
        start=start,
        optimizer=optimizer,
        decay=not paper,
        schedule=schedule,
        forget=reweighting == "forget",
        loss=loss,
        margin="radius" if preset == "robust" else "relative",
    )
    hyper = Hyper(
        learning_rate=check_number("learning_rate", learning_rate),
        theta=theta,
        replicas=replicas * (reweighting != "off"),
        invariance=invariance,
        warps=None if invariance is None else Warps(invariance=invariance),
    )
    if max_replicas is not None:
        if max_replicas != math.inf:
            check_number("max_replicas", max_replicas, 1)
        hyper = dataclasses.replace(hyper, max_replicas=float(max_replicas))
    if radius is not None:
        if preset != "robust" or theta is not None:
            raise InputError(
                "a radius sets θ of the robust preset; give one or the other"
            )
        hyper = dataclasses.replace(hyper, least_theta=_theta_for(radius, data))
    return config, hyper


def _theta_for(radius: float, data: Batch) -> float:
    """The radius margin that certifies `radius` on new rows."""
    x, share = np.asarray(data.x), np.asarray(data.weight, float)
    share = share / share.sum()
    centre = np.einsum("i,ij->j", share, x)
    variance = np.einsum("i,ij,ij->", share, x, x) - centre @ centre
    spread = math.sqrt(max(variance, 0)) or 1
    theta = math.tanh(_PAST_THE_RADIUS * check_number("radius", radius) / spread)
    return max(theta, 1e-3)


def _check_tangents(n_tangents: int, d: int, rows: int, scarce: str) -> None:
    if n_tangents >= min(d, rows):
        cause = f"the data has {d} feature{'s' * (d != 1)}" if d <= rows else scarce
        raise InputError(
            f"n_tangents is {n_tangents}, but {cause}: the limit is "
            f"{min(d, rows) - 1}; left unset, it is fitted to the data"
        )
    if n_tangents > d / 2:
        warnings.warn(
            f"{n_tangents} tangents span most of the {d} features, so every model lies "
            f"close to every row; {d // 2} or fewer usually do better",
            TrainingWarning,
            stacklevel=4,
        )


def checked_loss(loss: Any, theta: float) -> Loss:
    """Returns one of `LOSSES`, or a function that can be descended; or it raises."""
    loss = choice_or_function("loss", loss, LOSSES)
    if isinstance(loss, str):
        return loss
    if not isinstance(loss, Hashable):
        loss = functools.partial(loss)
    mu = np.linspace(-1, 1, 200, dtype=np.float32)
    try:
        found = jax.eval_shape(loss, mu, np.float32(theta))
    except (TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"loss must be a function (margins, theta) in jax.numpy: {reason}"
        ) from error
    if (shape := getattr(found, "shape", None)) != mu.shape:
        raise InputError(
            f"loss must give one number for each row, and not their sum or mean; for "
            f"{len(mu)} margins it gave the shape {shape}"
        )
    forget_if_changed(loss, mu, np.float32(theta))
    values, slopes = jax.device_get(_values_and_slopes(loss, mu, np.float32(theta)))
    if not (finite := np.isfinite(values + slopes)).all():
        raise InputError(
            f"the loss or its slope is not finite at a margin of {mu[~finite][0]:.2g}; "
            "margins run from -1 to 1"
        )
    if not (slopes > 0).any():
        raise InputError(
            "the loss never slopes down as the margin grows, so it cannot train a model"
        )
    return loss


@functools.partial(program, static=(0,))
def _values_and_slopes(loss: Loss, mu: Array, theta: Array) -> tuple[Array, Array]:
    return gain(loss, mu, theta), jax.grad(lambda m: gain(loss, m, theta).sum())(mu)
