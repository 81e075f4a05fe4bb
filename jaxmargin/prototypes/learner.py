"""Training: `init` and `step`, with the ensemble's members under one `vmap`.

The members form teams of four, and no team's training depends on another's. What takes
`xp` works in `jax.numpy` or in `numpy`, so that a fit need not compile its start.
"""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import divide, take_rows, weighted_mean
from jaxmargin._base.containers import container
from jaxmargin._base.hashes import draws, scrambled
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
_TEAM = 4
FOR_ROWS, _FOR_THE_MAP = 2**29, 2**30  # Streams of draws that no step's number reaches.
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
      numbers: If the state holds only one team, the numbers of its members.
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
    numbers: ArrayLike | None = None


@container
class State:
    """All that changes in training.

    Attributes:
      model: The ensemble so far.
      opt_state: Adam's moments of `model.members`.
      key: The source of the shuffles, the noise and the dropped prototypes.
      step: How many steps are done.
      ease: A team's penalty is `Hyper.penalty` times the exponential of minus this,
        (teams,).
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
    return start(key, data, config, hyper, jnp)


def start(
    key: Array, data: Batch, config: Config, hyper: Hyper, xp: ModuleType
) -> State:
    """`init`, in either kind of array."""
    key, dtype, classes = scrambled(key, xp), data.x.dtype, xp.arange(config.n_classes)
    # Rows of no weight come last, and each class has its own stretch of the others.
    labels = xp.where(data.weight > 0, data.y, config.n_classes)
    order = xp.argsort(labels, stable=True)
    first, end = (xp.searchsorted(labels[order], classes, s) for s in ("left", "right"))
    ends = -0.5, config.n_classes - 0.5
    totals = xp.histogram(labels, config.n_classes, ends, weights=data.weight)[0]
    shape = config.members, config.prototypes_per_class, ROWS_A_START, config.n_classes
    shares = (
        data.weight / xp.where(totals > 0, totals, 1)[xp.minimum(labels, classes[-1])]
    )
    below = xp.cumsum(xp.concatenate([xp.zeros(1, dtype), shares[order]]), dtype=float)
    places = xp.searchsorted(below[1:], below[first] + draws(key, FOR_ROWS, shape, xp))
    rows = order[xp.clip(places, first, end - 1)].transpose(3, 0, 1, 2)
    members = first_members(key, data, config, hyper, rows, xp)
    prior = xp.where(totals > 0, totals / totals.sum(), 1)
    model = Model(
        encoding=hyper.encoding,
        members=members,
        log_prior=xp.where(totals > 0, xp.log(prior), _ABSENT),
        sharpness=xp.asarray(0.9 - 0.25 * hyper.locality, dtype),
        steepness=xp.ones((), dtype),
    )
    return State(
        model=model,
        opt_state=first_moments(members, xp),
        key=key,
        step=xp.zeros((), "int32"),
        ease=xp.zeros(n_teams(config), dtype),
    )


def first_members(
    key: Array, data: Batch, config: Config, hyper: Hyper, rows: Array, xp: ModuleType
) -> Members:
    """Members that map the ranks at random, with each prototype amid some rows.

    `rows` has their numbers, as (classes, members, prototypes a class, rows each).
    """
    chex.assert_rank(data.x, 2)
    space, dtype = (config.members, config.dimensions), data.x.dtype
    encoding, d = hyper.encoding, data.x.shape[1]
    unit = xp.sqrt(12 / xp.where(hyper.variance > 0, hyper.variance, 1))
    members = Members(
        ranks=((draws(key, _FOR_THE_MAP, (d, *space), xp) - 0.5) * unit).astype(dtype),
        units=xp.zeros((len(encoding.feature), *space), dtype),
        scales=xp.ones((config.n_columns, config.members), dtype),
        prototypes=xp.zeros(()),
    )

    def of_member(own: Array, projection: Array) -> Array:
        units = encoding.apply(data.x[own.ravel()], xp).reshape(-1, *own.shape)
        return xp.tensordot(units.mean(-1), projection, (0, 0))

    each = zip(
        rows.swapaxes(0, 1), members.projection(encoding).swapaxes(0, 1), strict=True
    )
    with jax.default_matmul_precision("highest"):
        prototypes = xp.stack([of_member(*own) for own in each], 1)
    return dataclasses.replace(members, prototypes=prototypes)


def first_moments(members: Members, xp: ModuleType) -> optax.OptState:
    """`ADAM.init`, in either kind of array."""
    zeros = jax.tree.map(xp.zeros_like, members)
    return optax.ScaleByAdamState(xp.zeros((), "int32"), zeros, zeros)


def n_teams(config: Config) -> int:
    """Member m is in team m % n_teams. Members that four does not divide form one."""
    return 1 if config.members % _TEAM else config.members // _TEAM


def by_team(values: Array, config: Config) -> Array:
    """Parts a leading axis of members into (members of a team, teams)."""
    return values.reshape(config.members // n_teams(config), -1, *values.shape[1:])


def by_member(values: Array, config: Config) -> Array:
    """Gives each member its team's value."""
    return jnp.tile(values, config.members // n_teams(config))


def numbers_of(config: Config, hyper: Hyper) -> Array:
    """The numbers of the members that the state holds."""
    return jnp.asarray(
        np.arange(config.members) if hyper.numbers is None else hyper.numbers
    )


@jax.default_matmul_precision("highest")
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
    ease = by_member(state.ease, config)
    noise, dropped = disturbances(state.key, state.step, batch, config, hyper, ease)
    targets = jax.nn.one_hot(batch.y, config.n_classes, axis=0, dtype=dtype)
    targets += hyper.smoothing * (jnp.exp(model.log_prior)[:, None] - targets)

    unseen = left_out(lots_of(batch), config.members, numbers_of(config, hyper))
    penalty = hyper.penalty * jnp.exp(-ease) / hyper.n_rows

    def cross_entropy(prototypes: Array, z: Array, dropped: Array) -> Array:
        near = closeness(prototypes, z, _product) + dropped[..., None]
        logits = model.log_prior[:, None] + jax.nn.logsumexp(near, axis=1)
        return -jnp.sum(targets * jax.nn.log_softmax(logits, axis=0), axis=0)

    def objective(members: Members) -> tuple[Array, tuple[Array, Array]]:
        z = points(members.projection(model.encoding, take_rows), units) + noise
        losses = jax.vmap(cross_entropy, (1, 0, 0))(members.prototypes, z, dropped)
        total = jnp.sum(losses * batch.weight * ~unseen) / hyper.step_weight
        prices = penalty * sizes(members, config, hyper)
        return total + prices.sum(), (losses, prices)

    gradient, (losses, prices) = jax.grad(objective, has_aux=True)(model.members)
    members, opt_state = descend(
        model.members, gradient, state.opt_state, state.step, hyper
    )
    teams = (by_team(own, config) for own in (losses, unseen, prices))
    state = State(
        model=dataclasses.replace(model, members=members),
        opt_state=opt_state,
        key=state.key,
        step=state.step + 1,
        ease=_eased(state, batch.weight, hyper, *teams),
    )
    return state, Info(loss=weighted_mean(losses.mean(0), batch.weight))


def _product(a: Array, b: Array) -> Array:
    """`a @ b`, in a form whose gradient XLA rounds alike on any number of cores."""
    return jnp.einsum("dk,dn->kn", a.T, b)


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
    weight: Array,
    hyper: Hyper,
    losses: Array,
    unseen: Array,
    prices: Array,
) -> Array:
    """The next `ease`, which brings the price of a team's penalty towards its overfit.

    The overfit is how much more a row costs the member that leaves it out than it costs
    the rest of the team. It is near 0 on a table of exact rules, which needs little
    penalty.
    """
    overfit = losses - divide(jnp.sum(losses * ~unseen, 0), jnp.sum(~unseen, 0))
    shares = unseen * weight * PERIOD / (hyper.step_weight * len(losses))
    price = prices.mean(0)
    slack = jnp.sum(shares * (price[:, None] - _OVERFITS * overfit), (0, 2))
    slack = divide(slack, price)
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


def left_out(lots: Any, members: int, numbers: Any = None) -> Any:
    """Marks the rows that each member, or each of some, leaves out: (members, rows)."""
    numbers = np.arange(members) if numbers is None else numbers
    return (lots % PERIOD == numbers[:, None] % PERIOD) & (lots >= 0) & (members > 1)


def disturbances(
    key: Array, step: Array, batch: Batch, config: Config, hyper: Hyper, ease: Array
) -> tuple[Array, Array]:
    """Uniform noise for z, and a log weight that leaves some prototypes out.

    Each has a leading axis like that of `ease`.
    """
    shape, ease = (config.n_classes, config.prototypes_per_class), ease[:, None, None]
    count = shape[0] * shape[1]
    # Rows come last, so that padding them for a mesh changes no other row's noise.
    total = count + len(batch.x) * config.dimensions
    drawn = draws(key, step, (total,), jnp).astype(batch.x.dtype)
    noise = 12**0.5 * (drawn[count:].reshape(-1, config.dimensions).T - 0.5)
    out = drawn[:count].reshape(shape) < (0.3 - 0.25 * hyper.locality) * jnp.exp(
        -ease / 2
    )
    out &= ~out.all(2, keepdims=True)
    return hyper.noise * jnp.exp(-0.3 * ease) * noise, _ABSENT * out.astype(drawn.dtype)


def sizes(
    members: Members, config: Config, hyper: Hyper, of_units: float = 0.5
) -> Array:
    """Each member's penalty, (members,). The first has the middle weight."""
    n = config.members
    places = (2 * ((numbers_of(config, hyper) + n // 2) % n) + 1) / n - 1

    def total(a: Array) -> Array:
        """Each member's squares. XLA would merge the two sums but for the 1e-30, and
        then round otherwise for each number of cores."""
        return (jnp.sum(a * a, -1) + 1e-30).sum((0, *range(2, a.ndim - 1)))

    squares = total(members.ranks) + of_units * total(members.units)
    reach = total(members.prototypes) / (config.n_classes * config.prototypes_per_class)
    # Unlike `abs`, this has no slope at 0, where a column that only pads must stay.
    scales = jnp.sum(members.scales * jnp.sign(members.scales), 0)
    return (_PENALTY_SPREAD**places).astype(reach.dtype) * (
        squares + scales / 4 + reach / 8
    )
