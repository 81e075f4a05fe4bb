"""The subspace models of Hastie, Simard and Säckinger (NIPS 1994), fitted by class.

A step gives each row to the nearest model of its class, and refits each model as the
mean and principal axes of its rows. In the two-sided form, each image first slides
along its own tangents to the point nearest that model. Neither part can raise the
residual. With one model a class, the one-sided form is done at `init`.

>>> import jax, jaxmargin
>>> from sklearn.datasets import load_iris
>>> data = jaxmargin.make_batch(*load_iris(return_X_y=True))
>>> config = Config(n_classes=3, n_tangents=1, epochs=0)
>>> model = fit(jax.random.key(0), data, config, Hyper()).model
>>> bool((model.predict(data.x) == data.y).mean() > 0.95)
True
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import map_blocks, matmul, weighted_mean
from jaxmargin._base.containers import container
from jaxmargin.invariances.images import as_image, smooth
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.tangent.distance import project
from jaxmargin.tangent.local_pca import local_pca
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.outcome import Outcome, check_sizes, has_diverged
from jaxmargin.tangent.starts import initial_model
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.tangent.two_sided import (
    STIFFNESS,
    TwoSidedModel,
    check_images,
    plane_of,
    slide,
)
from jaxmargin.training import Batch, fixed_padding, run

__all__ = ["Config", "Hyper", "Info", "State", "fit", "init", "step"]

_BLOCK_ROWS = 64


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that fix the compiled program.

    Attributes:
      n_classes: Labels run from 0 to one less than this.
      models_per_class: How many models each class has. If there are several, they start
        from k-means clusters.
      n_tangents: How many principal axes each model has.
      epochs: Rounds of refitting.
      image_shape: The shape of the images, whose background must be 0. Giving it
        selects the two-sided form.
      blur: The standard deviation, in pixels, with which that form smooths the images.
      two_sided: Selects that form for other rows, which need `Hyper.invariance`.
    """

    n_classes: int
    models_per_class: int = 1
    n_tangents: int = 12
    epochs: int = 12
    image_shape: tuple[int, ...] | None = None
    blur: float = 0.75
    two_sided: bool = False

    @property
    def batch_size(self) -> None:
        """A step takes the whole set."""


@container
class Hyper:
    """The settings that are traced, so that one `vmap` sweeps them.

    Attributes:
      stiffness: In the two-sided form, the penalty on the squared distance that an
        image slides along its own tangents.
      invariance: What gives a row its tangents. In the two-sided form it slides along
        them; in the one-sided form, the principal axes take them in.
    """

    stiffness: ArrayLike = STIFFNESS
    invariance: Invariance | None = None


@container
class State:
    """All that training needs to go on.

    Attributes:
      model: A `TangentModel`, or in the two-sided form a `TwoSidedModel`.
      key: The source of the first guesses at the principal axes.
      step: How many rounds have been made.
    """

    model: TangentModel | TwoSidedModel
    key: Array
    step: Array


@container
class Info:
    """How well the models fitted before a round.

    Attributes:
      loss: The weighted mean squared distance to the nearest model of a row's class.
    """

    loss: Array


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Takes the mean and principal axes of each class, or of each of its clusters.

    Args:
      key: A random key, for the clusters and the first guesses at the axes.
      data: The training set. `x` is (rows, features), and `y` holds class numbers from
        0.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The state before any round.

    Raises:
      InputError: A count is out of range, there are not more features than tangents, or
        the rows are not images of `config.image_shape`.
    """
    data = fixed_padding(data)
    check_sizes(config, data.x.shape[1])
    key, model_key = jax.random.split(key)
    shape = config.image_shape or ()
    if _slides(config):
        check_images(shape, config.blur, data.x.shape[1], hyper.invariance)
    if shape:
        smoothed = jax.vmap(
            lambda row: smooth(as_image(row, shape), config.blur).ravel()
        )
        data = dataclasses.replace(data, x=map_blocks(smoothed, data.x))
    sizes = config.n_classes, config.models_per_class, config.n_tangents
    invariance = None if _slides(config) else hyper.invariance
    subspaces = initial_model(model_key, data, *sizes, "kmeans", invariance=invariance)
    return State(
        model=_model(subspaces, config, hyper), key=key, step=jnp.zeros((), jnp.int32)
    )


@jax.jit
def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """Gives each row to the nearest model of its class, then refits every model.

    Args:
      state: From `init` or an earlier step.
      batch: The whole training set, since each model is refitted from these rows alone.
      config: The settings that `init` was given.
      hyper: The traced settings.

    Returns:
      The next state, and the `Info` of the batch before the update.
    """
    batch = fixed_padding(batch)
    old = _subspaces(state.model)
    invariance = None if _slides(config) else hyper.invariance
    if not _slides(config):
        x = batch.x
        z, owner = map_blocks(functools.partial(_nearest, old), batch)
    else:
        one_row = functools.partial(_slide_to_nearest, old, config, hyper)
        size = min(len(batch.x), _BLOCK_ROWS)
        z, owner, x = lax.map(one_row, batch, batch_size=size)
    key, axes_key = jax.random.split(state.key)

    def refit(m: Array) -> Array:
        weight = jnp.where(owner == m, batch.weight, 0)
        vectors = local_pca(axes_key, x, weight, config.n_tangents, invariance)
        return jnp.where(jnp.any(weight > 0), vectors, old.vectors[m])

    vectors = lax.map(refit, jnp.arange(len(old.labels)))
    model = _model(dataclasses.replace(old, vectors=vectors), config, hyper)
    loss = weighted_mean(jnp.where(batch.weight > 0, z, 0), batch.weight)
    return State(model=model, key=key, step=state.step + 1), Info(loss=loss)


@jax.jit
def fit(key: Array, data: Batch, config: Config, hyper: Hyper) -> Outcome:
    """Fits the subspace models from a fresh start. It works under `jit` and `vmap`.

    Args:
      key: A random key, for the clusters and the first guesses at the axes.
      data: The training set. `x` is (rows, features), and `y` holds class numbers from
        0.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The models after `config.epochs` rounds, with each round's `Info`. Divergence
      raises nothing here, and shows in `diverged`.

    Raises:
      InputError: `config` does not suit the data; see `init`.
    """
    state = init(key, data, config, hyper)
    state, history = run(step, state, data, config, hyper, config.epochs)
    diverged = has_diverged(_subspaces(state.model), data)
    return Outcome(state=state, history=history, diverged=diverged)


def _slides(config: Config) -> bool:
    return config.two_sided or config.image_shape is not None


def _nearest(model: TangentModel, rows: Batch) -> tuple[Array, Array]:
    z = jnp.where(model.labels[:, None] == rows.y, project(model, rows.x).z, jnp.inf)
    return z.min(0), z.argmin(0)


def _slide_to_nearest(
    model: TangentModel, config: Config, hyper: Hyper, row: Batch
) -> tuple[Array, Array, Array]:
    own = row.y * config.models_per_class + jnp.arange(config.models_per_class)
    plane = plane_of(row.x, config.image_shape or (), config.blur, hyper.invariance)
    z, a = jax.vmap(slide, (None, 0, None))(plane, model.vectors[own], hyper.stiffness)
    best = jnp.where(model.labels[own] == UNUSED, jnp.inf, z).argmin()
    return z[best], own[best], plane[0] + matmul(a[best], plane[1:])


def _model(
    subspaces: TangentModel, config: Config, hyper: Hyper
) -> TangentModel | TwoSidedModel:
    if not _slides(config):
        return subspaces
    return TwoSidedModel(
        subspaces=subspaces,
        stiffness=jnp.asarray(hyper.stiffness, subspaces.dtype),
        shape=config.image_shape or (),
        blur=config.blur,
        invariance=hyper.invariance,
    )


def _subspaces(model: TangentModel | TwoSidedModel) -> TangentModel:
    return model.subspaces if isinstance(model, TwoSidedModel) else model
