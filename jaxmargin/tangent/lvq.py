"""Kohonen's LVQ 2.1 ("The Self-Organizing Map", Proceedings of the IEEE, 1990).

Take a row's two nearest codebook vectors. If just one has the row's class, and the row
lies in a window around their midplane, min(d₁/d₂, d₂/d₁) > (1 - w) / (1 + w), then

    right += rate (x - right),    wrong -= rate (x - wrong)

The moves of a batch are added up, so a `batch_size` of 1 is Kohonen's own rule.

>>> import jax, jaxmargin
>>> from sklearn.datasets import load_iris
>>> data = jaxmargin.make_batch(*load_iris(return_X_y=True))
>>> config = Config(n_rows=150, n_classes=3, models_per_class=1)
>>> model = fit(jax.random.key(0), data, config, Hyper()).model
>>> bool((model.predict(data.x) == data.y).mean() > 0.9)
True
"""

import dataclasses

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import divide, matmul, weighted_mean
from jaxmargin._base.containers import container
from jaxmargin.tangent.distance import project
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.outcome import Outcome, check_sizes, has_diverged
from jaxmargin.tangent.starts import initial_model
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.training import Batch, fixed_padding, run, steps_per_epoch

__all__ = ["Config", "Hyper", "Info", "State", "fit", "init", "step"]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that fix the compiled program.

    Attributes:
      n_rows: Rows in the training set, padding included.
      n_classes: Labels run from 0 to one less than this.
      models_per_class: How many codebook vectors, or labelled points, each class has.
        They start at k-means centres.
      epochs: How long `fit` trains; the rate falls to 0 along a line over this time.
      batch_size: Rows in a step, or None for all of them.
    """

    n_rows: int
    n_classes: int
    models_per_class: int = 16
    epochs: int = 30
    batch_size: int | None = 32


@container
class Hyper:
    """The settings that are traced, so that one `vmap` sweeps them.

    Attributes:
      learning_rate: The first rate: the share of the way to a row that a vector moves.
      window: w, the relative width of the window in which a row moves the codebook.
    """

    learning_rate: ArrayLike = 0.03
    window: ArrayLike = 0.2


@container
class State:
    """All that training needs to go on.

    Attributes:
      model: The codebook, as tangent models that have no tangents.
      mean_weight: The mean sample weight. A row's move is scaled by its own over this.
      key: The source of the shuffles.
      step: How many steps have been taken.
    """

    model: TangentModel
    mean_weight: Array
    key: Array
    step: Array


@container
class Info:
    """Weighted means over a batch, before the update.

    Attributes:
      error: The share of rows that are misclassified.
      in_window: The share of rows that move the codebook.
    """

    error: Array
    in_window: Array


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Starts the codebook at the k-means centres of each class.

    Args:
      key: A random key, for the clusters and the shuffles.
      data: The whole training set. `x` is (config.n_rows, features), and `y` holds
        class numbers from 0.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The state before any step.

    Raises:
      InputError: A count in `config` is out of range.
    """
    data = fixed_padding(data)
    chex.assert_shape(data.x, (config.n_rows, None))
    check_sizes(config, data.x.shape[1])
    key, model_key = jax.random.split(key)
    sizes = config.n_classes, config.models_per_class, 0
    return State(
        model=initial_model(model_key, data, *sizes, "kmeans"),
        mean_weight=divide(data.weight.sum(), jnp.count_nonzero(data.weight)),
        key=key,
        step=jnp.zeros((), jnp.int32),
    )


@jax.jit
def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """Applies the LVQ 2.1 rule to each row of a batch, and adds up the moves.

    Args:
      state: From `init` or an earlier step.
      batch: Some of the training rows.
      config: The settings that `init` was given.
      hyper: The traced settings.

    Returns:
      The next state, and the `Info` of the batch before the update.
    """
    batch = fixed_padding(batch)
    model, dtype = state.model, state.model.dtype
    seen = project(model, batch.x)
    z = jnp.where(model.labels[:, None] == UNUSED, jnp.inf, seen.z)
    models = jnp.arange(len(z))[:, None]
    first = z.argmin(0)
    others = jnp.where(models == first, jnp.inf, z)
    second = others.argmin(0)

    first_right, second_right = (model.labels[m] == batch.y for m in (first, second))
    edge = (1 - hyper.window) / (1 + hyper.window)
    moves = (first_right != second_right) & (z.min(0) > edge**2 * others.min(0))
    steps = config.epochs * steps_per_epoch(config.n_rows, config.batch_size)
    rate = hyper.learning_rate * jnp.maximum(1 - state.step / jnp.maximum(steps, 1), 0)
    amount = (rate * moves * divide(batch.weight, state.mean_weight)).astype(dtype)
    pull = jnp.where(model.labels[:, None] == batch.y, amount, -amount)
    pull = jnp.where((models == first) | (models == second), pull, 0)
    change = matmul(pull, seen.x) - pull.sum(1, keepdims=True) * seen.vectors[:, 0]

    model = dataclasses.replace(model, vectors=model.vectors + change[:, None])
    return dataclasses.replace(state, model=model, step=state.step + 1), Info(
        error=weighted_mean(~first_right, batch.weight),
        in_window=weighted_mean(moves, batch.weight),
    )


@jax.jit
def fit(key: Array, data: Batch, config: Config, hyper: Hyper) -> Outcome:
    """Trains LVQ 2.1 from a fresh start. It works under `jit` and `vmap`.

    Args:
      key: A random key, for the clusters and the shuffles.
      data: The whole training set. `x` is (config.n_rows, features), and `y` holds
        class numbers from 0.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The codebook as a `TangentModel`, with each epoch's `Info`. Divergence raises
      nothing here, and shows in `diverged`.

    Raises:
      InputError: A count in `config` is out of range.
    """
    state = init(key, data, config, hyper)
    state, history = run(step, state, data, config, hyper, config.epochs)
    return Outcome(
        state=state, history=history, diverged=has_diverged(state.model, data)
    )
