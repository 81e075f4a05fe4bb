"""Judging a run: its scores, its best epoch, and whether it went wrong."""

import dataclasses
import enum
import warnings

import jax
import jax.numpy as jnp
from jax import Array

from jaxmargin._base.arrays import divide, select, weighted_mean, where_to_compute
from jaxmargin._base.containers import container
from jaxmargin.errors import DivergedError, TrainingWarning
from jaxmargin.margins import theta_loss
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.objectives import measure
from jaxmargin.tangent.state import State
from jaxmargin.training import Batch

# Margins are ratios, so models that fly off together can keep a modest loss.
FAR_FROM_DATA = 1e3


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


def summarize(margins: Array, theta: Array, weight: Array) -> Info:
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
    mu, z_p, _ = measure(state.model, data, state.margin, state.radius)
    info = summarize(mu, state.theta, data.weight)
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
    def status(self) -> Array:
        """A `Status` code; an array of them if the result came from `vmap`."""
        seen = self.first, self.last, self.state.model.vectors, self.state.theta
        xp, (first, last, vectors, theta) = where_to_compute(seen)
        finite = xp.isfinite(vectors).all((-3, -2, -1)) & xp.isfinite(last.loss)
        lost_margins = last.loss > xp.maximum(4 * first.loss, theta / 2)
        flew_off = last.distance > FAR_FROM_DATA
        worse = (last.loss > first.loss) & (last.error > first.error)
        status = xp.where(worse, Status.WORSE, Status.OK)
        diverged = ~finite | lost_margins | flew_off
        return jax.device_put(xp.where(diverged, Status.DIVERGED, status))


@jax.jit
def begin(state: State, data: Batch, validation: Batch | None = None) -> Result:
    """Starts the record of a run, for a training loop of your own.

    `fit` does this for itself. In your own loop, pass each later state to `record`.

    Args:
      state: The state before training, from `init`.
      data: The training rows.
      validation: Held-out rows, if the best epoch is to be kept.

    Returns:
      A result whose first and last scores are both those of `state`.
    """
    score = evaluate(state, data)
    return Result(
        model=state.model,
        epoch=state.replicas.round,
        state=state,
        first=score,
        last=score,
        validation=None if validation is None else evaluate(state, validation),
    )


@jax.jit
def record(
    result: Result, state: State, data: Batch | None, validation: Batch | None = None
) -> Result:
    """Updates the record of a run with a later state.

    Args:
      result: From `begin` or `record`.
      state: The later state.
      data: The training rows, or None to save a pass and leave `last` as it is.
      validation: The held-out rows that `begin` was given. With these, the state's
        model is kept only if it has fewer errors on them than the best so far, or as
        many and no higher loss.

    Returns:
      The new result. Its `state` is always the later one, whichever model it keeps.
    """
    last = result.last if data is None else evaluate(state, data)
    old = dataclasses.replace(result, state=state, last=last)
    new = dataclasses.replace(old, model=state.model, epoch=state.replicas.round)
    best = result.validation
    if validation is None or best is None:
        return new
    score = evaluate(state, validation)
    # Sums of equal weights in another order differ by rounding.
    tied = jnp.isclose(score.error, best.error, rtol=1e-5, atol=0)
    better = jnp.where(tied, score.loss <= best.loss, score.error < best.error)
    model, epoch, score = select(
        better, (new.model, new.epoch, score), (old.model, old.epoch, best)
    )
    return dataclasses.replace(old, model=model, epoch=epoch, validation=score)


def check(result: Result) -> None:
    """Turns the status of a run into an error or a warning. Call it outside `jit`.

    Args:
      result: The result of one run, and not a stack of them from `vmap`.

    Raises:
      DivergedError: Training diverged.

    Warns:
      TrainingWarning: Training ended worse than it began.
    """
    status = int(result.status)
    first, last = jax.device_get((result.first, result.last))
    if status == Status.OK:
        return
    change = (
        f"the θ-loss went from {first.loss:.3g} to {last.loss:.3g} and the training "
        f"error from {first.error:.2%} to {last.error:.2%}"
    )
    if status == Status.DIVERGED:
        if last.distance > FAR_FROM_DATA:
            change = "the models moved far away from the data"
        raise DivergedError(f"training diverged: {change}; lower the learning rate")
    warnings.warn(
        f"training ended worse than it began: {change}; try a lower learning rate or "
        "θ, keep re-weighting on, or hold out validation rows to keep the best epoch",
        TrainingWarning,
        stacklevel=2,
    )
