"""The target detector: tanh units trained by back-propagation on targets of ±1.

It follows the learner protocol of `jaxmargin.training`. A row's `y` is 1 if a target
is present, and 0 or -1 if not. The loss is the cross-entropy of the last tanh, whose
gradient is the delta rule's output - target. With squared error, a unit that saturates
on the wrong side stops learning.
"""

import dataclasses
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, matmul, weighted_mean
from jaxmargin._base.containers import container, stored
from jaxmargin._base.derivatives import root
from jaxmargin._base.optimisers import Optimizer, optimizer_for, update
from jaxmargin.errors import InputError, check_single
from jaxmargin.training import Batch, run

__all__ = [
    "Config",
    "Detector",
    "Hyper",
    "Info",
    "Result",
    "State",
    "evaluate",
    "fit",
    "init",
    "step",
]

# An input that varies this much less than another holds only rounding error.
_CONSTANT = 1e-4


@stored("Detector")
@container
class Detector:
    """A small tanh network that says whether a display holds a target.

    Attributes:
      offset: The training mean of each input, (inputs,).
      gain: One over each input's standard deviation, or 0 if it was constant.
      layers: For each layer, (units, inputs + 1): the weights, then a bias.
    """

    offset: Array
    gain: Array
    layers: tuple[Array, ...]

    @property
    def n_features(self) -> int:
        """The number of inputs."""
        return len(self.offset)

    @property
    def n_classes(self) -> int:
        """Absent and present."""
        return 2

    @property
    def dtype(self) -> np.dtype:
        """The type that the detector computes in."""
        return self.offset.dtype

    @jax.jit
    def predict(self, x: ArrayLike) -> Array:
        """Says whether each row holds a target.

        Args:
          x: (rows, inputs). They are standardised here.

        Returns:
          1 for a target, 0 for none, and -1 for a row that is not finite, as (rows,).
        """
        return jnp.where(jnp.isfinite(x).all(1), self.drive(x) > 0, -1)

    def output(self, x: ArrayLike) -> Array:
        """Computes the value of the network's last unit.

        Args:
          x: (rows, inputs). They are standardised here.

        Returns:
          Values from -1 to 1, (rows,). A positive one means that it sees a target.
        """
        return jnp.tanh(self.drive(x))

    def drive(self, x: ArrayLike) -> Array:
        """Computes the summed input of the last unit, before its tanh.

        Args:
          x: (rows, inputs). They are standardised here.

        Returns:
          Half the log odds that there is a target, (rows,).
        """
        check_single("model", self.layers[0].ndim - 2)
        # With rows along the last axis, the small layers fill whole SIMD vectors.
        h = ((as_float(x) - self.offset) * self.gain).T
        for layer in self.layers:
            drive = matmul(layer[:, :-1], h) + layer[:, -1:]
            h = jnp.tanh(drive)
        return drive[0]

    def validate(self) -> None:
        """Raises unless the layers lead from the inputs to one unit, and are finite."""
        widths = [len(self.offset), *map(len, self.layers)]
        wanted = [(b, a + 1) for a, b in itertools.pairwise(widths)]
        found = [layer.shape for layer in self.layers]
        if found != wanted or widths[-1] != 1 or self.gain.shape != self.offset.shape:
            raise InputError("the detector's layers do not fit together")
        if not all(np.isfinite(np.asarray(a)).all() for a in jax.tree.leaves(self)):
            raise InputError("the detector is not finite")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that fix the compiled program.

    Attributes:
      n_hidden: Hidden units; 0 gives the simple perceptron.
      epochs: How long `fit` trains.
      batch_size: Rows a step, or None for all of them.
      optimizer: Makes an optax optimiser from a learning rate.
    """

    n_hidden: int = 12
    epochs: int = 2000
    batch_size: int | None = None
    optimizer: Optimizer = optax.adam

    def __post_init__(self) -> None:
        object.__setattr__(self, "optimizer", optimizer_for(self.optimizer))


@container
class Hyper:
    """The settings that are traced, so that one `vmap` sweeps them.

    Attributes:
      learning_rate: The optimiser's rate, which stays constant.
    """

    learning_rate: ArrayLike = 0.01


@container
class State:
    """All that training needs to go on.

    Attributes:
      model: The detector.
      opt_state: The optimiser's state.
      key: The source of the shuffles.
      step: How many steps have been taken.
    """

    model: Detector
    opt_state: optax.OptState
    key: Array
    step: Array


@container
class Info:
    """Weighted means over some rows.

    Attributes:
      loss: The cross-entropy, in nats.
      error: The share of rows that are judged wrongly.
    """

    loss: Array
    error: Array


@container
class Result:
    """What training gave.

    Attributes:
      model: The detector.
      state: The last state.
      history: The `Info` of each epoch.
      diverged: Whether the training loss ended as NaN, or well above that of
        always answering 0.
    """

    model: Detector
    state: State
    history: Info
    diverged: Array


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Measures each input's mean and deviation, and draws small random weights.

    Args:
      key: A random key, for the weights and the shuffles.
      data: The training set, whose `x` is (rows, inputs).
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The state before any step.
    """
    chex.assert_rank(data.x, 2)
    offset = weighted_mean(data.x, data.weight)
    deviation = root(weighted_mean((data.x - offset) ** 2, data.weight))
    gain = divide(1, deviation) * (deviation > _CONSTANT * deviation.max())
    widths = [len(offset), *filter(None, [config.n_hidden]), 1]
    shapes = [(units, inputs + 1) for inputs, units in itertools.pairwise(widths)]
    key, weight_key = jax.random.split(key)
    # One draw for all the layers compiles sooner than one for each.
    size = len(shapes), max(widths[1:]), max(widths) + 1
    draws = jax.random.uniform(weight_key, size, offset.dtype, -1, 1)
    layers = tuple(draws[i, :m, :n] / n**0.5 for i, (m, n) in enumerate(shapes))
    rate = jnp.asarray(hyper.learning_rate, offset.dtype)
    return State(
        model=Detector(offset=offset, gain=gain, layers=layers),
        opt_state=config.optimizer(rate).init(layers),
        key=key,
        step=jnp.int32(0),
    )


@jax.jit
def evaluate(model: Detector, rows: Batch) -> Info:
    """Scores a detector on any rows.

    Args:
      model: The detector.
      rows: `x` is (rows, inputs). `y` is 1 if a target is present, and 0 or -1 if not.

    Returns:
      The loss and the error. An output that is NaN counts as wrong.
    """
    margin = jnp.where(rows.y > 0, 1, -1) * model.drive(rows.x)
    return Info(
        loss=weighted_mean(jax.nn.softplus(-2 * margin), rows.weight),
        error=weighted_mean(~(margin > 0), rows.weight),
    )


@jax.jit
def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """Takes one optimiser step on the cross-entropy of a batch.

    Args:
      state: From `init` or an earlier step.
      batch: Some of the training rows.
      config: The settings that `init` was given.
      hyper: The traced settings.

    Returns:
      The next state, and the `Info` of the batch before the update.
    """

    def loss(layers: tuple[Array, ...]) -> tuple[Array, Info]:
        info = evaluate(dataclasses.replace(state.model, layers=layers), batch)
        return info.loss, info

    layers = state.model.layers
    gradient, info = jax.grad(loss, has_aux=True)(layers)
    rate = jnp.asarray(hyper.learning_rate, layers[0].dtype)
    updates, opt_state = update(
        config.optimizer, rate, gradient, state.opt_state, layers
    )
    model = dataclasses.replace(
        state.model, layers=optax.apply_updates(layers, updates)
    )
    state = State(model=model, opt_state=opt_state, key=state.key, step=state.step + 1)
    return state, info


@jax.jit
def fit(key: Array, data: Batch, config: Config, hyper: Hyper) -> Result:
    """Trains a detector from a fresh start. It works under `jit` and `vmap`.

    Args:
      key: A random key, for the weights and the shuffles.
      data: `x` is (rows, inputs). `y` is 1 if a target is present, and 0 or -1 if not.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The detector, the last state and each epoch's `Info`. Divergence raises nothing
      here, and shows in `diverged`.
    """
    state = init(key, data, config, hyper)
    state, history = run(step, state, data, config, hyper, config.epochs)
    diverged = has_diverged(state.model, data)
    return Result(model=state.model, state=state, history=history, diverged=diverged)


def has_diverged(model: Detector, data: Batch) -> Array:
    """Whether the loss is NaN, or well above the ln 2 that an output of 0 scores."""
    return ~(evaluate(model, data).loss < 2)
