"""Tangent models as the last layer of a network.

The parameters are plain floats with no constraint, so any optimiser may move them.
`apply` makes the tangents orthonormal each time, and gradients flow through that.

>>> import jax
>>> params = init(jax.random.key(0), n_features=8, n_classes=3, n_tangents=2)
>>> jax.jit(apply)(params, jnp.ones((5, 8))).logits.shape
(5, 3)
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmargin._base.arrays import as_float
from jaxmargin._base.containers import container, stored
from jaxmargin.errors import InputError, check_count
from jaxmargin.margins import class_margins, relative_margin
from jaxmargin.tangent.distance import project
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import orthonormalize

__all__ = ["Output", "Params", "apply", "init", "to_model"]

_FIRST_SHARPNESS = 10.0


@stored("HeadParams")
@container
class Params:
    """What an optimiser trains. Any finite values are a valid head.

    Attributes:
      centroids: (classes, models a class, features).
      tangents: Directions that span each model, (classes, models a class, k, features).
      sharpness: A number that sets the scale of the logits; at 0, that is 10.
    """

    centroids: Array
    tangents: Array
    sharpness: Array


@container
class Output:
    """What the head makes of some features. Each field is (..., classes).

    Attributes:
      logits: For a cross-entropy. Their softmax is `to_model`'s `probabilities`.
      margins: The margin in [-1, 1] that a row has if that class is its true one.
      distances: The squared distance to the class's nearest model.
    """

    logits: Array
    margins: Array
    distances: Array


def init(
    key: Array,
    n_features: int,
    n_classes: int,
    models_per_class: int = 1,
    n_tangents: int | None = None,
    dtype: DTypeLike = jnp.float32,
) -> Params:
    """Makes a head with random models, which suit features of about unit size.

    Args:
      key: A random key.
      n_features: The width of the layer below.
      n_classes: Labels run from 0 to one less than this.
      models_per_class: How many tangent models each class has.
      n_tangents: Tangents a model; by default an eighth of the features, up to 15.
      dtype: The parameters' type.

    Returns:
      The parameters, a pytree of floats.

    Raises:
      InputError: A size is out of range.
    """
    d = check_count("n_features", n_features)
    sizes = (
        check_count("n_classes", n_classes, 2),
        check_count("models_per_class", models_per_class),
    )
    k = min(15, d // 8) if n_tangents is None else n_tangents
    if check_count("n_tangents", k, 0) >= d:
        raise InputError(
            f"n_tangents is {k}, but there are {d} features: the limit is {d - 1}"
        )
    noise = jax.random.normal(key, (*sizes, 1 + k, d), dtype) / d**0.5
    return Params(
        centroids=noise[:, :, 0],
        tangents=noise[:, :, 1:],
        sharpness=jnp.zeros((), dtype),
    )


def apply(params: Params, features: ArrayLike) -> Output:
    """Classifies features by their nearest model. It works under `jit` and `grad`.

    Args:
      params: From `init`, after any updates.
      features: The output of the layer below, (..., features).

    Returns:
      Each class's logit, margin and distance.
    """
    x, (n_classes, n_each, d) = as_float(features), params.centroids.shape
    if x.shape[-1:] != (d,):
        raise InputError(f"the head takes {d} features; got the shape {x.shape}")
    model = to_model(params)
    z = project(model, x.reshape(-1, d)).z.reshape(n_classes, n_each, -1).min(1)
    z = z.T.reshape(*x.shape[:-1], n_classes)
    logits = model.sharpness * relative_margin(z, z.min(-1, keepdims=True))
    return Output(logits=logits, margins=class_margins(z), distances=z)


@jax.jit
def to_model(params: Params) -> TangentModel:
    """The head as a classifier of features, which certifies, explains and saves.

    Args:
      params: From `init`, after any updates.

    Returns:
      A model with the head's labels and probabilities.
    """
    n_classes, n_each, d = params.centroids.shape
    size = n_classes * n_each
    tangents = as_float(params.tangents).reshape(size, params.tangents.shape[2], d)
    centroids = as_float(params.centroids).reshape(size, 1, d)
    sharpness = _FIRST_SHARPNESS * jnp.exp(jnp.arcsinh(as_float(params.sharpness)))
    return TangentModel(
        vectors=jnp.hstack([centroids, jax.vmap(orthonormalize)(tangents)]),
        labels=jnp.arange(size, dtype=jnp.int32) // n_each,
        sharpness=sharpness,
        floor=jnp.zeros_like(sharpness),
        n_columns=n_classes,
    )
