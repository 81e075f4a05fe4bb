"""A row's distance to each class of tangent models, and the class's probability.

With z the distance to a class's nearest model and z₀ the winner's, the class has a
probability in proportion to

    exp(bias - sharpness · (z - z₀) / (z + z₀ + floor))

A floor of 0 gives the relative margin, which suits rows of varied quality such as
handwriting. A large one gives the posterior of Gaussian noise around the models. Each
class's bias makes up for how common it is, but never lifts it past the winner.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import A, as_float, map_blocks, namespace
from jaxmargin.errors import check_single
from jaxmargin.margins import margin_between
from jaxmargin.tangent.distance import project
from jaxmargin.tangent.subspaces import UNUSED, Subspaces


@functools.partial(jax.jit, static_argnums=3)
def distances(vectors: Array, labels: Array, x: ArrayLike, n_classes: int) -> Array:
    """The squared distance to each class's nearest model, or inf: (rows, classes)."""
    model = Subspaces()
    model.vectors, model.labels = vectors, labels
    check_single("model", vectors.ndim - 3)

    def one_block(block: Array) -> Array:
        z = jnp.where(labels[:, None] == UNUSED, jnp.inf, project(model, block).z)
        return untie(z, jax.ops.segment_min(z, labels, n_classes), labels)

    return map_blocks(one_block, as_float(x))


def untie(z: A, nearest: A, labels: A) -> A:
    """Leaves the predicted class alone at the least of the `nearest` distances.

    A row gets NaN if a distance in `z`, (models, rows), is not finite, or if its class
    has no place in `nearest`, (classes, rows). The result is (rows, classes).
    """
    xp = namespace(z)
    info = xp.finfo(z.dtype)
    further = xp.maximum(nearest, z.min(0) * (1 + 2 * info.eps) + info.tiny)
    predicted = xp.arange(len(nearest))[:, None] == labels[z.argmin(0)]
    sound = xp.all(xp.isfinite(z) | (labels[:, None] == UNUSED), 0) & predicted.any(0)
    return xp.where(sound, xp.where(predicted, nearest, further), xp.nan).T


def probabilities(z: A, sharpness: Any, floor: Any, bias: Any = None) -> A:
    """Turns `distances` into probabilities. No class ties with the predicted one."""
    xp, least = namespace(z), z.min(1, keepdims=True)
    logits = -margin_between(least, z, 0.0 if floor is None else floor) * sharpness
    if bias is not None:  # A column past the last class has no model.
        bias = xp.pad(bias, (0, z.shape[1]))[: z.shape[1]]
        logits = xp.minimum(logits + bias - bias[z.argmin(1), None], 0)
    odds = xp.minimum(xp.exp(logits), 1 - 4 * xp.finfo(z.dtype).eps) * ~xp.isinf(z)
    odds = xp.where(z == least, 1, odds)
    return odds / odds.sum(1, keepdims=True)
