"""Class probabilities from distances, with one sharpness fitted on held-out rows.

A class's gap is (z - z₀) / (z + z₀), for its nearest model's distance z and the
winner's z₀. Its probability is in proportion to exp(-sharpness · gap). The order of
the classes is that of their distances, whatever the sharpness.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, divide, map_blocks
from jaxmargin.margins import relative_margin
from jaxmargin.tangent.distance import project
from jaxmargin.tangent.models import UNUSED, TangentModel

_LOG_SHARPNESS = -2.0, 12.0
_BISECTIONS = 24


@functools.partial(jax.jit, static_argnames="n_classes")
def class_gaps(model: TangentModel, x: ArrayLike, n_classes: int) -> Array:
    """(rows, classes): 0 for the predicted class alone; inf for one with no model."""

    def one_block(block: Array) -> Array:
        z = jnp.where(model.labels[:, None] == UNUSED, jnp.inf, project(model, block).z)
        nearest = jax.ops.segment_min(z, model.labels, n_classes)
        gaps = relative_margin(z.min(0), nearest)
        gaps = jnp.where(jnp.isinf(nearest), jnp.inf, gaps)
        predicted = jnp.arange(n_classes)[:, None] == model.labels[z.argmin(0)]
        return jnp.where(predicted, 0, jnp.maximum(gaps, jnp.finfo(z.dtype).eps)).T

    return map_blocks(one_block, as_float(x))


@jax.jit
def probabilities(gaps: Array, sharpness: ArrayLike) -> Array:
    """The softmax of the gaps. Rounding never ties a class with the predicted one."""
    below_one = 1 - 4 * jnp.finfo(gaps.dtype).eps
    odds = jnp.where(gaps == 0, 1, jnp.minimum(jnp.exp(-gaps * sharpness), below_one))
    return odds / odds.sum(-1, keepdims=True)


@jax.jit
def fit_sharpness(gaps: Array, y: Array, weight: Array) -> Array:
    """The sharpness of least log loss on rows that the models were not trained on.

    As in Platt scaling, the targets are softened by one row in n + 2, so that a few
    rows without an error do not promise certainty. Here that doubt goes to the rival.
    """
    own = jnp.take_along_axis(gaps, y[:, None], axis=1)[:, 0]
    rival = jnp.where(gaps > 0, gaps, jnp.inf).min(1)
    weight = jnp.where(jnp.isfinite(own) & jnp.isfinite(rival), weight, 0)
    doubt = 1 / (jnp.count_nonzero(weight) + 2)
    target = jnp.where(weight > 0, (1 - doubt) * own + doubt * rival, 0)
    share, finite = divide(weight, weight.sum()), jnp.where(gaps < jnp.inf, gaps, 0)

    # The loss is convex, and is least where the expected gap is the observed one.
    def bisect(_: Array, span: Array) -> Array:
        middle = span.mean()
        expected = jnp.sum(probabilities(gaps, jnp.exp(middle)) * finite, axis=1)
        too_soft = jnp.sum(share * (expected - target)) > 0
        return jnp.where(too_soft, span.at[0].set(middle), span.at[1].set(middle))

    span = jnp.array(_LOG_SHARPNESS, gaps.dtype)
    return jnp.exp(lax.fori_loop(0, _BISECTIONS, bisect, span).mean())
