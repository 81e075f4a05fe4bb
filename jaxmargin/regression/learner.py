"""Training: `init` and `step`, on the squared error in units of the labels' noise."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxmargin._base.arrays import weighted_mean
from jaxmargin._base.containers import container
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
      variance: A running mean of the squared error on rows that members leave out.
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
    key, for_map, for_rows = jax.random.split(key, 3)
    members, dtype = shared.first_map(for_map, data, config, hyper), data.x.dtype
    shape = config.members, config.prototypes_per_class, shared.ROWS_A_START
    places = jnp.arange(shape[1])[:, None] + jax.random.uniform(for_rows, shape)
    order = jnp.argsort(data.y)
    below = jnp.cumsum(data.weight[order])
    # No place is 0 or past the last row that has weight.
    places = below[-1] * jnp.clip(places / shape[1], 1e-6, 1)
    rows = order[jnp.searchsorted(below, places)]
    prototypes = shared.at_rows(members, hyper.encoding, data.x[rows])
    members = dataclasses.replace(
        members,
        prototypes=prototypes[None],
        values=data.y[rows].astype(dtype).mean(2),
        tangents=jnp.zeros_like(prototypes),
    )
    spreads = jnp.ones(shape[:2], dtype)
    return State(
        model=Regression(encoding=hyper.encoding, members=members, spreads=spreads),
        opt_state=shared.ADAM.init(members),
        key=key,
        step=jnp.zeros((), "int32"),
        variance=jnp.ones((), dtype),
    )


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
    noise, dropped = shared.disturbances(state.key, state.step, batch, config, hyper)
    unseen = shared.left_out(shared.lots_of(batch), config.members)

    def objective(members: Members) -> tuple[Array, Array]:
        z = points(members.projection(model.encoding), units)
        squares = (blend(members, z + noise, dropped.T)[0] - batch.y) ** 2
        errors = jnp.sum(squares * batch.weight * ~unseen) / (2 * hyper.step_weight)
        slopes = (
            jnp.sum(jnp.asarray(members.tangents) ** 2) / config.prototypes_per_class
        )
        size = hyper.penalty / hyper.n_rows * shared.size(members, _UNIT_PENALTY)
        return (errors + _TANGENT_PENALTY * slopes) / state.variance + size, squares

    gradient, squares = jax.grad(objective, has_aux=True)(model.members)
    members, opt_state = shared.descend(
        model.members, gradient, state.opt_state, state.step, hyper
    )
    # A lone member leaves no row out, so it goes by those that it trains on.
    judges = unseen * shared.PERIOD if config.members > 1 else 1
    change = jnp.sum((squares - state.variance) * judges * batch.weight)
    pace = _FOLLOWING / jnp.maximum(
        config.members * hyper.step_weight, 0.1 * jnp.sum(judges * batch.weight)
    )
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
