"""Class probabilities from distances, with two numbers fitted on held-out rows.

With z the distance to a class's nearest model and z₀ the winner's, the class has a
probability in proportion to

    exp(-sharpness · (z - z₀) / (z + z₀ + floor))

A floor of 0 gives the relative margin, which suits rows of varied quality such as
handwriting. A large one gives the posterior of Gaussian noise around the models. Either
way, the order of the classes is that of their distances.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, divide, map_blocks, weighted_mean
from jaxmargin.tangent.distance import project
from jaxmargin.tangent.subspaces import UNUSED, Subspaces

_FLOORS = 0.0, 0.5, 1.5, 5.0, 15.0, 100.0  # In units of the winners' mean distance.
_LOG_SHARPNESS = -2.0, 14.0
_BISECTIONS = 24


@functools.partial(jax.jit, static_argnames="n_classes")
def class_distances(model: Subspaces, x: ArrayLike, n_classes: int) -> Array:
    """(rows, classes): least for the predicted class alone; inf without a model."""

    def one_block(block: Array) -> Array:
        z = jnp.where(model.labels[:, None] == UNUSED, jnp.inf, project(model, block).z)
        nearest, info = (
            jax.ops.segment_min(z, model.labels, n_classes),
            jnp.finfo(z.dtype),
        )
        further = jnp.maximum(nearest, z.min(0) * (1 + 2 * info.eps) + info.tiny)
        predicted = jnp.arange(n_classes)[:, None] == model.labels[z.argmin(0)]
        return jnp.where(predicted, nearest, further).T

    return map_blocks(one_block, as_float(x))


@jax.jit
def probabilities(z: Array, sharpness: ArrayLike, floor: ArrayLike) -> Array:
    """From `class_distances`. Rounding never ties a class with the predicted one."""
    odds = jnp.exp(-_gaps(z, floor) * sharpness)
    odds = jnp.minimum(odds, 1 - 4 * jnp.finfo(z.dtype).eps) * ~jnp.isinf(z)
    odds = jnp.where(z == z.min(1, keepdims=True), 1, odds)
    return odds / odds.sum(1, keepdims=True)


@jax.jit
def calibrate(z: Array, y: Array, weight: Array) -> tuple[Array, Array]:
    """The sharpness and floor of least log loss, on rows that were not trained on.

    As in Platt scaling, the targets are softened by one row in n + 2, so that a few
    rows without an error do not promise certainty. Here that doubt goes to the rival.
    """
    rows, least = jnp.arange(len(y)), z.min(1, keepdims=True)
    rival = jnp.where(z > least, z, jnp.inf).argmin(1)
    weight = jnp.where(jnp.isfinite(z[rows, y]), weight, 0)
    doubt = 1 / (jnp.count_nonzero(weight) + 2)

    def fit(floor: Array) -> tuple[Array, Array]:
        gaps = _gaps(z, floor)
        observed = (1 - doubt) * gaps[rows, y] + doubt * gaps[rows, rival]

        def loss(log_sharpness: Array) -> Array:
            s = jnp.exp(log_sharpness)
            total = jax.nn.logsumexp(-s * gaps, axis=1, where=jnp.isfinite(z))
            return weighted_mean(s * observed + total, weight)

        def bisect(_: Array, span: Array) -> Array:  # The loss has one minimum.
            middle = span.mean()
            return span.at[(jax.grad(loss)(middle) >= 0).astype(int)].set(middle)

        span = jnp.array(_LOG_SHARPNESS, z.dtype)
        best = lax.fori_loop(0, _BISECTIONS, bisect, span).mean()
        return jnp.exp(best), loss(best)

    floors = weighted_mean(least[:, 0], weight) * jnp.array(_FLOORS, z.dtype)
    sharpness, losses = lax.map(fit, floors)
    return sharpness[losses.argmin()], floors[losses.argmin()]


def _gaps(z: Array, floor: ArrayLike) -> Array:
    least = z.min(1, keepdims=True)
    return jnp.where(jnp.isinf(z), 0, divide(z - least, z + least + floor))
