"""Training: `init` and `step`, with the ensemble's members under one `vmap`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxmargin._base.arrays import divide, weighted_mean
from jaxmargin._base.containers import container
from jaxmargin._base.derivatives import root
from jaxmargin._base.optimisers import update
from jaxmargin.prototypes.encoding import Encoding
from jaxmargin.prototypes.model import Members, Model, closeness, points
from jaxmargin.tangent.outcome import Outcome
from jaxmargin.training import Batch, cosine_decay, run

ADAM = optax.scale_by_adam(b2=0.99)
_WARM_UP = 0.05  # The share of the steps in which the rate rises.
# Many units move a row at once, so each takes shorter steps than a prototype does.
_RATES = {"ranks": 0.25, "units": 0.35, "scales": 1.5, "prototypes": 1.0}
_RATES |= {"values": 0.5, "tangents": 0.3}
ROWS_A_START = 3
_PENALTY_SPREAD = 4.0  # The members' penalties lie within this factor of the given one.
# While the penalty is above so many times the members' overfit, it is eased: at this
# pace over the whole run, and by at most this in its log.
_OVERFITS, _EASING_PACE, _MOST_EASE = 1.5, 10.0, 3.0
PERIOD = 17  # A prime, so that a pattern in the rows' order seldom shares it.
_ABSENT = -1e4  # A log weight that gives a probability of exactly 0.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The sizes, which fix the compiled program.

    Attributes:
      n_classes: How many classes there are.
      n_columns: How many columns the features come from.
      members: The models in the ensemble.
      prototypes_per_class: In each member.
      dimensions: Of the space in which a member's prototypes lie.
      epochs: Passes over the rows.
      batch_size: Rows a step.
    """

    n_classes: int
    n_columns: int
    members: int
    prototypes_per_class: int
    dimensions: int
    epochs: int
    batch_size: int


@container
class Hyper:
    """The traced settings, and what `configure` measured of the training rows.

    Attributes:
      encoding: How rows become units.
      learning_rate: Adam's highest rate. It rises to this, then falls to 0 by a cosine.
      penalty: The weight of the penalty on the parameters, counted in rows of loss.
      locality: From 0, which suits noisy classes, to 1, which suits fine detail. It
        sets how many prototypes a step drops, and the model's `sharpness`.
      noise: The standard deviation of what a step adds to each coordinate of z.
      steps: How many steps the run has.
      step_weight: The mean total weight of a batch.
      n_rows: How many rows of equal weight the training rows are worth.
      variance: The sum of the variances of the features' ranks.
      easing: 1 to ease the penalty, the noise and the dropping while the members do
        nearly as well on rows that they leave out as on the others; 0 to keep them.
      smoothing: The share of each label that is spread over the classes, by frequency.
    """

    encoding: Encoding
    learning_rate: float
    penalty: float
    locality: float
    noise: float
    steps: float
    step_weight: float
    n_rows: float
    variance: float
    easing: float = 0.0
    smoothing: float = 0.0


@container
class State:
    """All that changes in training.

    Attributes:
      model: The ensemble so far.
      opt_state: Adam's moments of `model.members`.
      key: The source of the shuffles, the noise and the dropped prototypes.
      step: How many steps are done.
      ease: The penalty is `Hyper.penalty` times the exponential of minus this.
    """

    model: Model
    opt_state: optax.OptState
    key: Array
    step: Array
    ease: Array


@container
class Info:
    """What a step saw.

    Attributes:
      loss: The members' mean loss on the batch, without the penalty.
    """

    loss: Array


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Starts each member with a random map of the ranks, and prototypes among the rows.

    Args:
      key: A random key.
      data: The training rows, scaled, with class numbers. NaN is a missing value.
      config: From `configure`.
      hyper: The same.

    Returns:
      The state before any step. Each prototype is the mean of three rows of its class.
    """
    key, for_map, for_rows = jax.random.split(key, 3)
    encoding, dtype = hyper.encoding, data.x.dtype
    members = first_map(for_map, data, config, hyper)
    shape = config.members, config.prototypes_per_class, ROWS_A_START

    def start(label: Array) -> tuple[Array, Array]:
        weight = jnp.where(data.y == label, data.weight, 0)
        own_key = jax.random.fold_in(for_rows, label)
        rows = jax.random.choice(own_key, len(weight), shape, p=weight)
        return at_rows(members, encoding, data.x[rows]), weight.sum()

    prototypes, totals = lax.map(start, jnp.arange(config.n_classes))
    members = dataclasses.replace(members, prototypes=prototypes)
    shares = jnp.where(totals > 0, totals / totals.sum(), 1)
    model = Model(
        encoding=encoding,
        members=members,
        log_prior=jnp.where(totals > 0, jnp.log(shares), _ABSENT),
        sharpness=jnp.asarray(0.9 - 0.25 * hyper.locality, dtype),
        steepness=jnp.ones((), dtype),
    )
    return State(
        model=model,
        opt_state=ADAM.init(members),
        key=key,
        step=jnp.zeros((), "int32"),
        ease=jnp.zeros((), dtype),
    )


def first_map(key: Array, data: Batch, config: Config, hyper: Hyper) -> Members:
    """Members that map the ranks at random, and have no prototypes yet."""
    chex.assert_rank(data.x, 2)
    space, dtype = (config.members, config.dimensions), data.x.dtype
    ranks = jax.random.normal(key, (data.x.shape[1], *space), dtype)
    return Members(
        ranks=divide(ranks, root(hyper.variance)).astype(dtype),
        units=jnp.zeros((len(hyper.encoding.feature), *space), dtype),
        scales=jnp.ones((config.n_columns, config.members), dtype),
        prototypes=jnp.zeros(()),
    )


def at_rows(members: Members, encoding: Encoding, x: Array) -> Array:
    """The mean points of rows that are (members, prototypes, rows each, features)."""
    units = encoding.apply(x.reshape(-1, x.shape[-1])).reshape(-1, *x.shape[:-1])
    return jnp.einsum("umk,umz->mkz", units.mean(-1), members.projection(encoding))


def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """One step of Adam for every member, on its own cross-entropy and penalty.

    The members differ in their start and in their penalty. Each also leaves out a few
    rows of its own. They show whether it overfits, and `calibrate` judges it on them.

    Args:
      state: From `init`, or the last step.
      batch: Some training rows, scaled, with class numbers.
      config: From `configure`.
      hyper: The same.

    Returns:
      The next state, and the batch's loss before the step.
    """
    model, dtype = state.model, batch.x.dtype
    units = model.encoding.apply(batch.x)
    noise, dropped = disturbances(
        state.key, state.step, batch, config, hyper, state.ease
    )
    targets = jax.nn.one_hot(batch.y, config.n_classes, axis=0, dtype=dtype)
    targets += hyper.smoothing * (jnp.exp(model.log_prior)[:, None] - targets)

    unseen = left_out(lots_of(batch), config.members)
    penalty = hyper.penalty * jnp.exp(-state.ease) / hyper.n_rows

    def cross_entropy(prototypes: Array, z: Array) -> Array:
        near = closeness(prototypes, z + noise) + dropped[..., None]
        logits = model.log_prior[:, None] + jax.nn.logsumexp(near, axis=1)
        return -jnp.sum(targets * jax.nn.log_softmax(logits, axis=0), axis=0)

    def objective(members: Members) -> tuple[Array, Array]:
        z = points(members.projection(model.encoding), units)
        losses = jax.vmap(cross_entropy, (1, 0))(members.prototypes, z)
        total = jnp.sum(losses * batch.weight * ~unseen) / hyper.step_weight
        return total + penalty * size(members), losses

    gradient, losses = jax.grad(objective, has_aux=True)(model.members)
    price = penalty * size(model.members) / config.members
    members, opt_state = descend(
        model.members, gradient, state.opt_state, state.step, hyper
    )
    state = State(
        model=dataclasses.replace(model, members=members),
        opt_state=opt_state,
        key=state.key,
        step=state.step + 1,
        ease=_eased(state, losses, unseen, batch.weight, price, hyper),
    )
    return state, Info(loss=weighted_mean(losses.mean(0), batch.weight))


def descend(
    members: Members,
    gradient: Members,
    moments: optax.OptState,
    step: Array,
    hyper: Hyper,
) -> tuple[Members, optax.OptState]:
    """One step of Adam, at a rate that rises and then falls along a cosine."""
    direction, moments = update(lambda _: ADAM, None, gradient, moments)
    warm = jnp.minimum((step + 0.5) / (_WARM_UP * hyper.steps), 1)
    shape = warm * cosine_decay(step + 0.5, hyper.steps)
    rate = (hyper.learning_rate * shape).astype(members.ranks.dtype)
    moved = {
        name: array - _RATES[name] * rate * getattr(direction, name)
        for name, array in vars(members).items()
        if array is not None
    }
    return Members(**moved), moments


def _eased(
    state: State,
    losses: Array,
    unseen: Array,
    weight: Array,
    price: Array,
    hyper: Hyper,
) -> Array:
    """The next `ease`, which brings the penalty's `price` down towards the overfit.

    The overfit is how much more a row costs the member that leaves it out than it costs
    the others. It is near 0 on a table of exact rules, which needs little penalty.
    """
    overfit = losses - divide(jnp.sum(losses * ~unseen, 0), jnp.sum(~unseen, 0))
    shares = unseen * weight * PERIOD / (hyper.step_weight * len(losses))
    slack = divide(jnp.sum(shares * (price - _OVERFITS * overfit)), price)
    pace = hyper.easing * _EASING_PACE / hyper.steps * (state.step > hyper.steps / 10)
    ease = jnp.clip(state.ease + pace * jnp.clip(slack, -4, 4), 0, _MOST_EASE)
    return ease.astype(state.ease.dtype)


@jax.jit
def fit(key: Array, data: Batch, config: Config, hyper: Hyper) -> Outcome:
    """Trains the ensemble from a fresh start. It works under `jit`, `vmap` and `grad`.

    Args:
      key: A random key.
      data: The training rows, scaled, with class numbers. NaN is a missing value.
      config: From `configure`.
      hyper: The same.

    Returns:
      The model, before `calibrate` and `summarise`, with each epoch's `Info`.
      Divergence raises nothing here, and shows in `diverged`.
    """
    return trained(step, init(key, data, config, hyper), data, config, hyper)


def trained(
    step: Callable[..., tuple[Any, Info]],
    state: Any,
    data: Batch,
    config: Config,
    hyper: Hyper,
) -> Outcome:
    """Runs every epoch from a first state, and looks for divergence."""
    state, history = run(step, state, data, config, hyper, config.epochs)
    finite = [jnp.isfinite(a).all() for a in jax.tree.leaves(state.model.members)]
    return Outcome(state=state, history=history, diverged=~jnp.stack(finite).all())


def lots_of(batch: Batch) -> Array:
    """Each row's lot. Without lots, a row is its own."""
    return batch.index if batch.lot is None else batch.lot


def left_out(lots: Any, members: int) -> Any:
    """Marks the rows that each member does not train on, (members, rows)."""
    own = lots % PERIOD == np.arange(members)[:, None] % PERIOD
    return own & (lots >= 0) & (members > 1)


def disturbances(
    key: Array,
    step: Array,
    batch: Batch,
    config: Config,
    hyper: Hyper,
    ease: Array | float = 0.0,
) -> tuple[Array, Array]:
    """Uniform noise for z, and a log weight that leaves some prototypes out."""
    shape = config.n_classes, config.prototypes_per_class
    count = shape[0] * shape[1]
    # Rows come last, so that padding them for a mesh changes no other row's noise.
    total = count + len(batch.x) * config.dimensions
    draws = _uniform(key, step, total).astype(batch.x.dtype)
    noise = hyper.noise * jnp.exp(-0.3 * ease) * 12**0.5 * (draws[count:] - 0.5)
    lots = draws[:count].reshape(shape)
    out = lots < (0.3 - 0.25 * hyper.locality) * jnp.exp(-ease / 2)
    out &= ~out.all(1, keepdims=True)
    return noise.reshape(-1, config.dimensions).T, _ABSENT * out.astype(draws.dtype)


def _uniform(key: Array, step: Array, size: int) -> Array:
    """Draws from 0 to 1, by a hash. On a CPU, JAX's own take a sixth of the step."""

    def mixed(bits: Array) -> Array:  # MurmurHash3's last stage.
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
            bits = (bits ^ bits >> shift) * np.uint32(factor)
        return bits

    first = mixed(jax.random.key_data(key)[-1] + step.astype(jnp.uint32))
    return (mixed(first + jnp.arange(size, dtype=jnp.uint32)) >> 8) / 2**24


def size(members: Members, of_units: float = 0.5) -> Array:
    """The sum of the members' penalties. The first has the middle weight."""
    n = members.scales.shape[1]
    places = (2 * ((jnp.arange(n) + n // 2) % n) + 1) / n - 1
    squares = jnp.sum(members.ranks**2, (0, 2))
    squares += of_units * jnp.sum(members.units**2, (0, 2))
    reach = jnp.sum(members.prototypes**2, 3).mean((0, 2))
    sizes = squares + jnp.abs(members.scales).sum(0) / 4 + reach / 8
    return jnp.sum(_PENALTY_SPREAD**places * sizes)
