"""Training: `init` and `step`, on the squared error in units of the labels' noise."""

import dataclasses
from types import ModuleType

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmargin._base.arrays import take_rows, weighted_mean
from jaxmargin._base.containers import container
from jaxmargin._base.hashes import draws, scrambled
from jaxmargin.prototypes import learner as shared
from jaxmargin.prototypes.learner import Config, Hyper, Info
from jaxmargin.prototypes.model import Members, points
from jaxmargin.regression.model import Regression, blend
from jaxmargin.tangent.outcome import Outcome
from jaxmargin.training import Batch

_UNIT_PENALTY, _TANGENT_PENALTY = 2.0, 0.03
_FOLLOWING = 0.03  # The share of the way to a batch's error that `variance` goes.
_LEAST_VARIANCE = 1e-4


@container
class State:
    """All that changes in training.

    Attributes:
      model: The ensemble so far.
      opt_state: Adam's moments of `model.members`.
      key: The source of the shuffles, the noise and the dropped prototypes.
      step: How many steps are done.
      variance: For each team of members, a running mean of the squared error on rows
        that they leave out: (teams,).
    """

    model: Regression
    opt_state: optax.OptState
    key: Array
    step: Array
    variance: Array


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Starts each member with a random map, and prototypes all along the labels' range.

    Args:
      key: A random key.
      data: The training rows, scaled, with standardised labels. NaN in a feature is a
        missing value.
      config: From `configure`.
      hyper: The same.

    Returns:
      The state before any step. Each prototype is the mean of three rows from its own
      slice of the labels' order. It has their mean label, and no slope.
    """
    return start(key, data, config, hyper, jnp)


def start(
    key: Array, data: Batch, config: Config, hyper: Hyper, xp: ModuleType
) -> State:
    """`init`, in either kind of array."""
    key = scrambled(key, xp)
    shape = config.members, config.prototypes_per_class, shared.ROWS_A_START
    places = xp.arange(shape[1], dtype="float32")[:, None] + draws(
        key, shared.FOR_ROWS, shape, xp
    )
    order, dtype = xp.argsort(data.y, stable=True), data.x.dtype
    below = xp.cumsum(data.weight[order])
    # No place is 0 or past the last row that has weight.
    places = below[-1] * xp.clip(places / shape[1], 1e-6, 1)
    rows = order[xp.searchsorted(below, places)]
    members = shared.first_members(key, data, config, hyper, rows[None], xp)
    members = dataclasses.replace(
        members,
        values=data.y[rows].astype(dtype).mean(2),
        tangents=xp.zeros_like(members.prototypes[0]),
    )
    spreads = xp.ones(shape[:2], dtype)
    return State(
        model=Regression(encoding=hyper.encoding, members=members, spreads=spreads),
        opt_state=shared.first_moments(members, xp),
        key=key,
        step=xp.zeros((), "int32"),
        variance=xp.ones(shared.n_teams(config), dtype),
    )


@jax.default_matmul_precision("highest")
def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """One step of Adam for every member, on r² / 2s² and its penalty.

    Here r is a row's error, and s² is the state's `variance`. So the noisier the labels
    are, the more the penalty counts.

    Args:
      state: From `init`, or the last step.
      batch: Some training rows, scaled, with standardised labels.
      config: From `configure`.
      hyper: The same.

    Returns:
      The next state, and the members' mean squared error before the step.
    """
    model, units = state.model, state.model.encoding.apply(batch.x)
    still = jnp.zeros(1, batch.x.dtype)
    noise, dropped = shared.disturbances(
        state.key, state.step, batch, config, hyper, still
    )
    numbers = shared.numbers_of(config, hyper)
    unseen = shared.left_out(shared.lots_of(batch), config.members, numbers)
    variances = shared.by_member(state.variance, config)

    def objective(members: Members) -> tuple[Array, Array]:
        z = points(members.projection(model.encoding, take_rows), units)
        squares = (blend(members, z + noise, dropped.mT)[0] - batch.y) ** 2
        errors = jnp.sum(squares * batch.weight * ~unseen, 1) / (2 * hyper.step_weight)
        slopes = jnp.sum(jnp.asarray(members.tangents) ** 2, 2).mean(1)
        sizes = shared.sizes(members, config, hyper, _UNIT_PENALTY)
        fits = (errors + _TANGENT_PENALTY * slopes) / variances
        return jnp.sum(fits + hyper.penalty / hyper.n_rows * sizes), squares

    gradient, squares = jax.grad(objective, has_aux=True)(model.members)
    members, opt_state = shared.descend(
        model.members, gradient, state.opt_state, state.step, hyper
    )
    # A lone member leaves no row out, so it goes by those that it trains on.
    judges = (unseen * shared.PERIOD if config.members > 1 else ~unseen) * batch.weight
    judges, own = (shared.by_team(a, config) for a in (judges, squares))
    change = jnp.sum((own - state.variance[:, None]) * judges, (0, 2))
    least = len(own) * hyper.step_weight
    pace = _FOLLOWING / jnp.maximum(least, 0.1 * judges.sum((0, 2)))
    variance = jnp.maximum(state.variance + pace * change, _LEAST_VARIANCE)
    state = State(
        model=dataclasses.replace(model, members=members),
        opt_state=opt_state,
        key=state.key,
        step=state.step + 1,
        variance=variance.astype(state.variance.dtype),
    )
    return state, Info(loss=weighted_mean(squares.mean(0), batch.weight))


@jax.jit
def fit(key: Array, data: Batch, config: Config, hyper: Hyper) -> Outcome:
    """Trains the ensemble from a fresh start. It works under `jit`, `vmap` and `grad`.

    Args:
      key: A random key.
      data: As for `init`.
      config: From `configure`.
      hyper: The same.

    Returns:
      The model, before `calibrate`, with each epoch's `Info`. Divergence raises nothing
      here, and shows in `diverged`.
    """
    return shared.trained(step, init(key, data, config, hyper), data, config, hyper)
