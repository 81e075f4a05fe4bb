"""The TD-Neuron, which has one tangent model for each class.

The TVQ paper cites it from Sona, Sperduti and Starita (Neural Computation, 2000), and
does not give its formula. A neuron's output falls with the tangent distance z, by a
learned steepness a. Both forms here are our own, and were not checked against theirs:
"rational" is 1 / (1 + a z), and "sigmoid" is sigmoid(b - a z), with a learned bias b.
Only the second is stable: with the first, the error rate rises as the loss falls.

Training lowers the squared error against 1 for the neuron's class and 0 for the others.
It is constructive: the centroid is trained and frozen, and then each tangent in turn.

>>> import jax, jaxmargin
>>> from sklearn.datasets import load_iris
>>> data = jaxmargin.make_batch(*load_iris(return_X_y=True))
>>> config = Config(n_rows=150, n_classes=3, n_tangents=1, epochs=40, batch_size=16)
>>> model = fit(jax.random.key(0), data, config, Hyper()).model
>>> bool((model.predict(data.x) == data.y).mean() > 0.95)
True
"""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, select, weighted_mean
from jaxmargin._base.containers import container, stored
from jaxmargin._base.optimisers import update
from jaxmargin.errors import InputError, check_choice
from jaxmargin.tangent.distance import distances
from jaxmargin.tangent.models import OnSubspaces, TangentModel
from jaxmargin.tangent.outcome import Outcome, check_sizes, has_diverged
from jaxmargin.tangent.starts import centre_and_radius, initial_model
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.training import Batch, cosine_decay, fixed_padding, run, steps_per_epoch

__all__ = ["Config", "Hyper", "Info", "Neurons", "State", "fit", "init", "step"]

OUTPUTS = ("rational", "sigmoid")
_FIRST_BIAS = 4.0


@stored("Neurons")
@container
class Neurons(OnSubspaces):
    """A classifier with one neuron for each class. The largest output gives the label.

    Attributes:
      subspaces: Each neuron's tangent model.
      steepness: Each neuron's a, (neurons,), in one over the squared units of a row.
      bias: Each neuron's b, (neurons,), for the sigmoid output; None for the rational.
    """

    subspaces: TangentModel
    steepness: Array
    bias: Array | None = None

    def log_odds(self, x: Array) -> Array:
        """The logit of each neuron's output, which ranks them without rounding to 0.

        Args:
          x: Rows in the units that the neurons were trained in, (rows, features).

        Returns:
          (rows, neurons). An unused neuron gives -inf.
        """
        far = self.steepness * distances(self.subspaces, x)
        found = -jnp.log(far) if self.bias is None else self.bias - far
        return jnp.where(self.subspaces.labels == UNUSED, -jnp.inf, found)

    def outputs(self, x: Array) -> Array:
        """Computes each neuron's output, from the squared distance z.

        Args:
          x: Rows in the units that the neurons were trained in, (rows, features).

        Returns:
          Outputs from 0 to 1, (rows, neurons). An unused neuron gives 0.
        """
        far = self.steepness * distances(self.subspaces, x)
        used = self.subspaces.labels != UNUSED
        if self.bias is None:
            return used / (1 + far)
        return used * jax.nn.sigmoid(self.bias - far)

    @jax.jit
    def predict(self, x: ArrayLike) -> Array:
        """Gives each row the class of the neuron with the largest output.

        Args:
          x: Rows in the units that the neurons were trained in, (rows, features).

        Returns:
          Class numbers, (rows,). A row that is not finite gets -1.
        """
        odds = self.log_odds(as_float(x))
        return jnp.where(
            odds.max(1) > -jnp.inf, self.subspaces.labels[odds.argmax(1)], -1
        )

    def remoteness(self, x: ArrayLike) -> Array:
        """How unlike the training data each row is.

        Args:
          x: As for `predict`.

        Returns:
          The squared distance to the nearest neuron's model, (rows,).
        """
        return self.subspaces.remoteness(x)

    def validate(self) -> None:
        """Raises `InputError` unless each neuron has a positive steepness."""
        steepness = np.asarray(self.steepness)
        sound = np.isfinite(steepness) & (steepness > 0)
        if steepness.shape != self.subspaces.labels.shape or not sound.all():
            raise InputError("each neuron needs a finite, positive steepness")
        bias = steepness if self.bias is None else np.asarray(self.bias)
        if bias.shape != steepness.shape or not np.isfinite(bias).all():
            raise InputError("each neuron needs a finite bias, or none must have one")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that fix the compiled program.

    Attributes:
      n_rows: Rows in the training set, padding included.
      n_classes: Labels run from 0 to one less than this.
      n_tangents: How many tangents each neuron has.
      epochs: How long `fit` trains. The centroid and each tangent get an equal part.
      batch_size: Rows in a step, or None for all of them.
      output: "rational" or "sigmoid".
    """

    n_rows: int
    n_classes: int
    n_tangents: int = 15
    epochs: int = 48
    batch_size: int | None = 128
    output: str = "rational"


@container
class Hyper:
    """The settings that are traced, so that one `vmap` sweeps them.

    Attributes:
      learning_rate: Adam's first rate. It falls to 0 along a cosine while a vector
        trains, and starts again for the next.
    """

    learning_rate: ArrayLike = 0.01


@container
class State:
    """All that training needs to go on.

    Attributes:
      model: The neurons. Tangents whose turn has not come are zero.
      guesses: Where each vector starts: the class's mean and principal axes.
      opt_state: Adam's state, for the vector in training, the steepness and any bias.
      radius: The root mean squared distance of the rows from their mean.
      key: The source of the shuffles.
      step: How many steps have been taken.
    """

    model: Neurons
    guesses: Array
    opt_state: optax.OptState
    radius: Array
    key: Array
    step: Array


@container
class Info:
    """Weighted means over a batch, before the update.

    Attributes:
      loss: A row's squared error, summed over the neurons.
      error: The share of rows that are misclassified.
    """

    loss: Array
    error: Array


def check_length(config: Config) -> None:
    """Raises `InputError` unless each vector gets a step, or none does."""
    steps = config.epochs * steps_per_epoch(config.n_rows, config.batch_size)
    if 0 < steps <= config.n_tangents:
        raise InputError(
            f"{steps} steps do not give one for each of the {1 + config.n_tangents} "
            "vectors; raise epochs"
        )


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Puts each neuron at its class's mean, with no tangents yet.

    Args:
      key: A random key, for the first guesses at the tangents and for the shuffles.
      data: The whole training set. `x` is (config.n_rows, features), and `y` holds
        class numbers from 0.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The state before any step.

    Raises:
      InputError: A count is out of range, or there are no more features than tangents.
    """
    data = fixed_padding(data)
    chex.assert_shape(data.x, (config.n_rows, None))
    check_sizes(config, data.x.shape[1])
    check_choice("output", config.output, OUTPUTS)
    key, model_key = jax.random.split(key)
    start = initial_model(
        model_key, data, config.n_classes, 1, config.n_tangents, "hss"
    )
    radius = centre_and_radius(data)[1]
    radius = jnp.where(radius > 0, radius, 1)
    model = Neurons(
        subspaces=dataclasses.replace(start, vectors=start.vectors.at[:, 1:].set(0)),
        steepness=jnp.full(config.n_classes, config.n_classes / radius**2),
    )
    if config.output == "sigmoid":
        ones = jnp.ones_like(model.steepness)
        steepness = 2 * _FIRST_BIAS / radius**2 * ones
        model = dataclasses.replace(model, steepness=steepness, bias=_FIRST_BIAS * ones)
    return State(
        model=model,
        guesses=start.vectors,
        opt_state=optax.adam(0.0).init(_no_change(model)),
        radius=radius,
        key=key,
        step=jnp.zeros((), jnp.int32),
    )


@jax.jit
def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """Trains each neuron's steepness, and the one vector whose turn it is.

    Args:
      state: From `init` or an earlier step.
      batch: Some of the training rows.
      config: The settings that `init` was given.
      hyper: The traced settings.

    Returns:
      The next state, and the `Info` of the batch before the update.
    """
    batch = fixed_padding(batch)
    steps = config.epochs * steps_per_epoch(config.n_rows, config.batch_size)
    turn = jnp.maximum(steps // (1 + config.n_tangents), 1)
    j = jnp.minimum(state.step // turn, config.n_tangents)
    taken = state.step - j * turn
    old, bias = state.model.subspaces, state.model.bias
    vector = jnp.where(taken == 0, state.guesses[:, j], old.vectors[:, j])
    frozen = old.vectors.at[:, j].set(0)[:, 1:]

    def moved(change: tuple[Array, ...]) -> Neurons:
        tangent = _unit_across(vector + change[0], frozen)
        tangent *= jnp.any(state.guesses[:, j] != 0, axis=1, keepdims=True)
        new = jnp.where(j == 0, vector + state.radius * change[0], tangent)
        return Neurons(
            subspaces=dataclasses.replace(old, vectors=old.vectors.at[:, j].set(new)),
            steepness=state.model.steepness * jnp.exp(change[1]),
            bias=None if bias is None else bias + _FIRST_BIAS * change[2],
        )

    def objective(change: tuple[Array, ...]) -> tuple[Array, Info]:
        outputs = moved(change).outputs(batch.x)
        squared = jnp.sum((outputs - (old.labels == batch.y[:, None])) ** 2, axis=1)
        loss = weighted_mean(squared, batch.weight)
        wrong = old.labels[outputs.argmax(1)] != batch.y
        return loss, Info(loss=loss, error=weighted_mean(wrong, batch.weight))

    still = _no_change(state.model)
    gradient, info = jax.grad(objective, has_aux=True)(still)
    rate = jnp.asarray(hyper.learning_rate * cosine_decay(taken, turn), vector.dtype)
    opt_state = select(taken == 0, optax.adam(rate).init(still), state.opt_state)
    change, opt_state = update(optax.adam, rate, gradient, opt_state)
    return dataclasses.replace(
        state, model=moved(change), opt_state=opt_state, step=state.step + 1
    ), info


@jax.jit
def fit(key: Array, data: Batch, config: Config, hyper: Hyper) -> Outcome:
    """Trains TD-Neurons from a fresh start. It works under `jit` and `vmap`.

    Args:
      key: A random key, for the first guesses at the tangents and for the shuffles.
      data: The whole training set. `x` is (config.n_rows, features), and `y` holds
        class numbers from 0.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The `Neurons`, with each epoch's `Info`. Divergence raises nothing here, and shows
      in `diverged`.

    Raises:
      InputError: `config` does not suit the data, or has too few steps to give one to
        the centroid and to each tangent.
    """
    check_length(config)
    state = init(key, data, config, hyper)
    state, history = run(step, state, data, config, hyper, config.epochs)
    diverged = has_diverged(state.model.subspaces, data)
    diverged |= ~jnp.isfinite(jnp.log(state.model.steepness)).all()
    return Outcome(state=state, history=history, diverged=diverged)


def _no_change(model: Neurons) -> tuple[Array, ...]:
    """Zeros for what a step moves: a vector, the steepness and any bias."""
    moved = model.subspaces.centroids, model.steepness, model.bias
    return tuple(jnp.zeros_like(each) for each in moved if each is not None)


def _unit_across(vectors: Array, tangents: Array) -> Array:
    """Each vector at unit length, after its parts along its model's tangents go."""
    along = jnp.sum(tangents * vectors[:, None], axis=2, keepdims=True)
    rest = vectors - jnp.sum(along * tangents, axis=1)
    squared = jnp.sum(rest * rest, axis=1, keepdims=True)
    return divide(rest, jnp.sqrt(jnp.where(squared > 0, squared, 1)))
