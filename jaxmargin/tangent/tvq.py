"""Tangent Vector Quantization: tangent models trained by θ-margin re-weighting.

A step ascends Σ γᵢ μᵢ, orthonormalises the tangents, and adds a replica of each row
whose margin is below θ. With the whole set as the batch and plain gradient ascent,
that is one iteration of Aiolli and Sperduti's algorithm (IJCAI 2001, section 4).

>>> import jax, jaxmargin
>>> from sklearn.datasets import load_iris
>>> data = jaxmargin.make_batch(*load_iris(return_X_y=True))
>>> config, hyper = jaxmargin.tangent.configure(data)
>>> result = fit(jax.random.key(0), data, config, hyper)
>>> bool(result.last.error < 0.03)
True
"""

import dataclasses
import enum
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxmargin import reweighting
from jaxmargin._base.arrays import divide, select, weighted_mean, weighted_median
from jaxmargin._base.containers import container, static
from jaxmargin._base.derivatives import untraced
from jaxmargin._base.optimisers import Optimizer, optimizer_for, update
from jaxmargin._base.printing import brief
from jaxmargin.errors import DivergedError, TrainingWarning, check_choice, worst_lane
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.invariances.warps import Warps
from jaxmargin.margins import theta_loss
from jaxmargin.tangent import objectives
from jaxmargin.tangent.attacker import Attacker
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.outcome import FAR_FROM_DATA
from jaxmargin.tangent.starts import STARTS, centre_and_radius, initial_model
from jaxmargin.tangent.subspaces import is_centroid, retract
from jaxmargin.training import (
    Batch,
    cosine_decay,
    fixed_padding,
    is_as_good,
    run,
    scan,
    steps_per_epoch,
)

__all__ = [
    "Config",
    "Hyper",
    "Info",
    "Result",
    "Score",
    "State",
    "Status",
    "check",
    "evaluate",
    "fit",
    "init",
    "step",
]

_WIDEST_SIGMOID = 0.1  # A wider one is nearly the plain margin, which gives up on rows.


@jax.tree_util.register_static
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that fix the compiled program. `configure` picks them from data.

    Attributes:
      n_rows: Rows in the training set, padding included.
      n_classes: Labels run from 0 to one less than this.
      models_per_class: How many tangent models each class has, Q.
      n_tangents: How many tangents each model has, k. With 0, models are plain points.
      epochs: How long `fit` trains, and the length of the decay.
      batch_size: Rows in a step, or None for all of them.
      start: How the first models are made: "kmeans", "hss", "mean" or "random".
      optimizer: Makes an optax optimiser from a learning rate, as `optax.adam` does.
        The name of such a function of optax's will also do.
      decay: Whether the learning rate falls to 0 along a cosine.
      schedule: f(t), the replicas added in epoch t for a row whose margin is below θ.
      forget: See `reweighting.add_replicas`.
      loss: "margin" ascends Σ γᵢ μᵢ, "theta" descends the θ-loss itself, and "sigmoid"
        ascends Σ γᵢ sigmoid(μᵢ / θ), as GTLVQ does. A function `(margins, theta)` gives
        each row's loss, and training descends Σ γᵢ lossᵢ.
      margin: "relative", the paper's; or "radius", the tanh of the distance to the
        boundary over the data's radius.
    """

    n_rows: int
    n_classes: int
    models_per_class: int
    n_tangents: int
    epochs: int
    batch_size: int | None
    start: str = "kmeans"
    optimizer: Optimizer = optax.adam
    decay: bool = True
    schedule: reweighting.Schedule = reweighting.constant
    forget: bool = False
    loss: objectives.Loss = "margin"
    margin: str = "relative"

    def __post_init__(self) -> None:
        if not callable(self.loss):
            check_choice("loss", self.loss, objectives.LOSSES)
        check_choice("margin", self.margin, objectives.MARGINS)
        check_choice("start", self.start, STARTS)
        object.__setattr__(self, "optimizer", optimizer_for(self.optimizer))


@container
class Hyper:
    """The settings that are traced, so that one `vmap` sweeps them.

    Attributes:
      learning_rate: The optimiser's first rate. Centroids are measured in units of the
        data's radius, so one rate serves data of any scale.
      theta: θ, the margin that every row should reach; or None to take it from the
        initial margins.
      replicas: A factor on f(t). It is 0 if re-weighting is off.
      least_theta: A floor for a θ that is taken from the initial margins.
      warps: Distorts each row afresh whenever it is visited.
      max_replicas: A cap on each row's replicas; see `reweighting.add_replicas`.
      focus: Above 0, it turns the "margin" loss into sigmoid(focus · μ / θ), which lets
        go of rows far from the boundary. One program can thus train by either loss.
      models_in_use: Leaves all but so many of each class's models unused. With the
        next, it lets one program train any size up to the `Config`'s.
      tangents_in_use: Leaves all but so many of each model's tangents zero.
      attacker: The norm and the bounds of the "radius" margin.
      invariance: The first models take in the rows' own tangents under it.
      pace: A factor on each model's moves, (models,). With 0, it stays where it is.
      settled: Each row's squared distances to further models that do not move: to the
        nearest of its own class, and of another, (rows, 2). Only the gradient of the
        "relative" margin counts them, and only a row without warps keeps them.
    """

    learning_rate: ArrayLike
    theta: ArrayLike | None = None
    replicas: ArrayLike = 1.0
    least_theta: ArrayLike = 0.02
    warps: Warps | None = None
    max_replicas: ArrayLike | None = None
    focus: ArrayLike | None = None
    models_in_use: ArrayLike | None = None
    tangents_in_use: ArrayLike | None = None
    attacker: Attacker | None = None
    invariance: Invariance | None = None
    pace: Array | None = None
    settled: Array | None = None


@container
class Info:
    """Weighted means over some rows.

    Attributes:
      loss: The θ-loss of a row.
      error: The share of rows whose margin is not positive.
      below_theta: The share of rows whose margin is below θ.
    """

    loss: Array
    error: Array
    below_theta: Array


@container
class Score(Info):
    """How well models fit a whole data set, as weighted means over its rows.

    Attributes:
      loss: The θ-loss of a row.
      error: The share of rows whose margin is not positive.
      below_theta: The share of rows whose margin is below θ.
      distance: The mean squared distance to the nearest model of the right class, over
        the squared radius of the training set.
    """

    distance: Array


@container
class State:
    """All that training needs to go on.

    Attributes:
      model: The tangent models.
      opt_state: The optimiser's state.
      replicas: The re-weighting's counts.
      theta: The θ of the last step.
      radius: The root mean squared distance of the rows from their mean.
      key: The source of the shuffles and the warps.
      step: How many steps have been taken.
      first: The score of the first models, against which divergence is judged.
      margin: The kind of margin that θ applies to.
    """

    model: TangentModel
    opt_state: optax.OptState
    replicas: reweighting.Replicas
    theta: Array
    radius: Array
    key: Array
    step: Array
    first: Score | None = None
    margin: str = static("relative")


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Builds the first models, and settles θ if it was not given.

    If `hyper.theta` is None, θ is half the median size of the first margins, and at
    least `hyper.least_theta`. With the sigmoid loss, that half is capped at 0.1.

    Args:
      key: A random key, for the first models, the shuffles and the warps.
      data: The whole training set. `x` is (config.n_rows, features), and `y` holds
        class numbers from 0.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The state before any step, for `jaxmargin.run` or `step`.
    """
    data = fixed_padding(data)
    chex.assert_shape(data.x, (config.n_rows, None))
    key, model_key = jax.random.split(key)
    sizes = config.n_classes, config.models_per_class, config.n_tangents
    extras = hyper.models_in_use, hyper.tangents_in_use, hyper.invariance
    model = initial_model(model_key, data, *sizes, config.start, *extras)
    theta, radius = hyper.theta, centre_and_radius(data)[1]
    if theta is None:
        # Random tangents say nothing of the margins within reach; fitted ones do.
        guide = model
        if config.start in ("mean", "random"):
            guide = initial_model(model_key, data, *sizes, "kmeans", *extras)
        seen = data
        if hyper.invariance is not None and hyper.warps is not None:
            # A few rows lie on their models, and only their warps have margins to gain.
            seen = dataclasses.replace(data, x=hyper.warps.apply(model_key, data.x))
        mu = objectives.measure(guide, seen, config.margin, radius, hyper.attacker)[0]
        typical = weighted_median(jnp.abs(mu), data.weight)
        most = _WIDEST_SIGMOID if config.loss == "sigmoid" else 1
        theta = jnp.maximum(jnp.minimum(typical / 2, most), hyper.least_theta)
    rate = jnp.asarray(hyper.learning_rate, data.x.dtype)
    state = State(
        model=model,
        opt_state=config.optimizer(rate).init(model.vectors),
        replicas=reweighting.init(data.weight),
        theta=jnp.asarray(theta, data.x.dtype),
        radius=radius,
        key=key,
        step=jnp.zeros((), jnp.int32),
        margin=config.margin,
    )
    return dataclasses.replace(state, first=evaluate(state, data))


@jax.jit
def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """Moves the models by one optimiser step, and re-weights the rows of the batch.

    Args:
      state: From `init` or an earlier step.
      batch: Some of the training rows. `batch.index` must hold their places in the
        training set, as it does in the batches that `jaxmargin.run` makes.
      config: The settings that `init` was given.
      hyper: The traced settings.

    Returns:
      The next state, and the `Info` of the batch before the update.
    """
    batch = fixed_padding(batch)
    dtype = state.theta.dtype
    theta = state.theta if hyper.theta is None else jnp.asarray(hyper.theta, dtype)
    n_steps = steps_per_epoch(config.n_rows, config.batch_size)

    # Scaled so that each batch estimates Σ γᵢ μᵢ over the whole set.
    gamma = n_steps * reweighting.distribution(state.replicas, batch)
    weighted = dataclasses.replace(batch, weight=gamma)
    if hyper.warps is not None:
        x = hyper.warps.apply(jax.random.fold_in(state.key, state.step), batch.x)
        weighted = dataclasses.replace(weighted, x=x)
    rate = jnp.asarray(hyper.learning_rate, dtype)
    if config.decay:
        rate *= cosine_decay(state.step, config.epochs * n_steps).astype(dtype)
    model, opt_state, mu = _ascend(state, weighted, config, theta, rate, hyper)

    amount = hyper.replicas * jnp.asarray(config.schedule(state.replicas.round))
    replicas = reweighting.add_replicas(
        state.replicas,
        batch,
        mu,
        theta,
        amount,
        forget=config.forget,
        max_replicas=hyper.max_replicas,
    )
    state = dataclasses.replace(
        state,
        model=model,
        opt_state=opt_state,
        replicas=reweighting.end_round(replicas, (state.step + 1) % n_steps == 0),
        theta=theta,
        step=state.step + 1,
    )
    return state, _summarize(mu, theta, batch.weight)


def _ascend(
    state: State,
    batch: Batch,
    config: Config,
    theta: Array,
    rate: Array,
    hyper: Hyper,
) -> tuple[TangentModel, optax.OptState, Array]:
    """One optimiser step on Σ weightᵢ (1 - h(μᵢ)), over parameters with no units."""
    vectors, focus, attacker = state.model.vectors, hyper.focus, hyper.attacker
    unit = jnp.where(is_centroid(vectors) & (state.radius > 0), state.radius, 1)
    gradient, mu = objectives.gradient(
        state.model,
        batch,
        config.loss,
        config.margin,
        theta,
        state.radius,
        focus,
        attacker,
        None if hyper.settled is None else jnp.asarray(hyper.settled)[batch.index],
    )
    objective = jax.tree_util.Partial(  # Only a line search calls it.
        _objective, config, state, batch, theta, hyper, unit
    )
    value = _loss(config, mu, batch, theta, hyper)
    downhill, params = -gradient * unit, vectors / unit
    updates, opt_state = update(
        config.optimizer, rate, downhill, state.opt_state, params, objective, value
    )
    if hyper.pace is not None:
        updates *= hyper.pace[:, None, None].astype(updates.dtype)
    return _with_vectors(state.model, vectors + updates * unit), opt_state, mu


def _with_vectors(model: TangentModel, vectors: Array) -> TangentModel:
    return dataclasses.replace(model, vectors=retract(vectors))


def _loss(config: Config, mu: Array, batch: Batch, theta: Array, hyper: Hyper) -> Array:
    gain = objectives.gain(config.loss, mu, theta, hyper.focus)
    return jnp.sum(batch.weight * (1 - gain))


def _objective(
    config: Config,
    state: State,
    batch: Batch,
    theta: Array,
    hyper: Hyper,
    unit: Array,
    params: Array,
) -> Array:
    model = _with_vectors(state.model, params * unit)
    mu = objectives.measure(model, batch, config.margin, state.radius, hyper.attacker)
    return _loss(config, mu[0], batch, theta, hyper)


def _summarize(margins: Array, theta: Array, weight: Array) -> Info:
    """Reduces the margins of some rows to their means."""
    share = divide(weight, weight.sum())
    return Info(
        loss=theta_loss(margins, theta, share),
        error=jnp.sum(share * ~(margins > 0)),
        below_theta=jnp.sum(share * (margins < theta)),
    )


@jax.jit
def evaluate(state: State, data: Batch) -> Score:
    """Scores the models of a training state on any rows.

    Args:
      state: Supplies the models, θ and the kind of margin.
      data: Rows in the units of the training set. `x` is (rows, features), and `y`
        holds class numbers from 0.

    Returns:
      The weighted means over those rows, each a scalar.
    """
    mu, z_p, _ = objectives.measure(state.model, data, state.margin, state.radius)
    info = _summarize(mu, state.theta, data.weight)
    has_model = jnp.isin(data.y, state.model.labels)
    distance = weighted_mean(jnp.where(has_model, z_p, 0), data.weight)
    return Score(**vars(info), distance=divide(distance, state.radius**2))


class Status(enum.IntEnum):
    """How a run ended, judged on the training rows.

    Attributes:
      OK: Nothing went wrong.
      WORSE: The θ-loss and the error both ended above their start.
      DIVERGED: A value is not finite; or the θ-loss is over 4 times its start and over
        θ/2; or the models have moved far away from the data.
    """

    OK = 0
    WORSE = 1
    DIVERGED = 2


@container
class Result:
    """What training has given so far.

    Attributes:
      model: The last model, or the best one if there are validation rows.
      epoch: How many epochs that model was trained for.
      state: The last state, from which `run` can go on.
      first: The score of the initial model on the training rows.
      last: The score of the last model on them.
      validation: The score of `model` on the validation rows, if there are any.
      history: `step`'s info for each epoch, if `fit` made this result.
    """

    model: TangentModel
    epoch: Array
    state: State
    first: Score
    last: Score
    validation: Score | None = None
    history: Info | None = None

    @property
    @jax.jit
    def status(self) -> Array:
        """A `Status` code; an array of them if the result came from `vmap`."""
        first, last, vectors = self.first, self.last, self.state.model.vectors
        finite = jnp.isfinite(vectors).all((-3, -2, -1)) & jnp.isfinite(last.loss)
        lost_margins = last.loss > jnp.maximum(4 * first.loss, self.state.theta / 2)
        diverged = ~finite | lost_margins | (last.distance > FAR_FROM_DATA)
        worse = (last.loss > first.loss) & (last.error > first.error)
        return jnp.where(diverged, Status.DIVERGED, Status.WORSE * worse)


def result_of(state: State, data: Batch) -> Result:
    """Scores a state on the training rows, beside the first models' score."""
    last = evaluate(state, data)
    return Result(
        model=state.model,
        epoch=state.replicas.round,
        state=state,
        first=state.first or last,
        last=last,
    )


@jax.jit
def fit(
    key: Array,
    data: Batch,
    config: Config,
    hyper: Hyper,
    validation: Batch | None = None,
) -> Result:
    """Trains TVQ from a fresh start. It works under `jit` and `vmap`.

    Args:
      key: A random key, for the first models, the shuffles and the warps.
      data: The whole training set. `x` is (config.n_rows, features), and `y` holds
        class numbers from 0. The features are not scaled here.
      config: The static settings, usually from `tangent.configure`.
      hyper: The traced settings, likewise.
      validation: Held-out rows, in the units of `data`. If they are given, the result
        holds the model of the epoch that did best on them, which may be epoch 0.

    Returns:
      The model, the last state, the scores and each epoch's `Info`. Divergence raises
      nothing here. It shows in `result.status`, which `check` turns into an error.
    """
    state = init(key, data, config, hyper)
    if validation is None:
        state, history = run(step, state, data, config, hyper, config.epochs)
        return dataclasses.replace(result_of(state, data), history=history)

    Kept = tuple[TangentModel, Array, Score]

    def judged(state: State) -> Kept:
        return state.model, state.replicas.round, evaluate(state, validation)

    def epoch(carry: tuple[State, Kept], _: Array) -> tuple[tuple[State, Kept], Info]:
        state, info = run(step, carry[0], data, config, hyper, 1)
        latest, best = judged(state), carry[1]
        scores = [(each[2].error, each[2].loss) for each in (latest, best)]
        best = select(is_as_good(*scores), latest, best)
        return (state, best), jax.tree.map(lambda mean: mean[0], info)

    carry, history = scan(epoch, (state, judged(state)), config.epochs)
    state, (model, kept_epoch, score) = carry
    return dataclasses.replace(
        result_of(state, data),
        model=model,
        epoch=kept_epoch,
        validation=score,
        history=history,
    )


@untraced
def check(result: Result) -> None:
    """Turns the status of a run into an error or a warning. Call it outside `jit`.

    Args:
      result: The result of one run; or a stack of them from `vmap`, of which the worst
        is reported, with its place.

    Raises:
      DivergedError: Training diverged.

    Warns:
      TrainingWarning: Training ended worse than it began.
    """
    statuses = np.asarray(result.status)
    lane, where = worst_lane(statuses)
    status = statuses[lane]
    first, last = jax.tree.map(
        lambda a: np.asarray(a)[lane], (result.first, result.last)
    )
    if status == Status.OK:
        return
    change = (
        f"the θ-loss went from {first.loss:.3g} to {last.loss:.3g} and the training "
        f"error from {first.error:.2%} to {last.error:.2%}"
    )
    if status == Status.DIVERGED:
        if last.distance > FAR_FROM_DATA:
            change = "the models moved far away from the data"
        raise DivergedError(
            f"training diverged{where}: {change}; lower the learning rate"
        )
    warnings.warn(
        f"training ended worse than it began{where}: {change}; try a lower learning "
        "rate or θ, keep re-weighting on, or hold out validation rows to keep the best "
        "epoch",
        TrainingWarning,
        stacklevel=3,
    )
