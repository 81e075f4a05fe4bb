"""Margins, the θ-loss, and the curves that describe a set of margins.

A margin lies in [-1, 1], and is positive when its example is classified correctly.
Aiolli and Sperduti, "A Simple Additive Re-weighting Strategy for Improving Margins",
IJCAI 2001.
"""

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, divide, matmul
from jaxmargin._containers import container

__all__ = [
    "RejectionCurve",
    "cumulative_margins",
    "linear_margin",
    "nearest_model_margin",
    "rejection_curve",
    "rejection_threshold",
    "relative_margin",
    "theta_loss",
]


def relative_margin(positive: ArrayLike, negative: ArrayLike) -> Array:
    """μ = (zₙ - zₚ) / (zₙ + zₚ), from the distances to a right and a wrong model.

    0/0 is 0. An infinite distance stands for a model that does not exist.

    >>> float(relative_margin(1.0, 3.0))
    0.5
    """
    positive, negative = as_float(positive), as_float(negative)
    no_right, no_wrong = jnp.isinf(positive), jnp.isinf(negative)
    z_p = jnp.where(no_right | no_wrong, no_right, positive)
    z_n = jnp.where(no_right | no_wrong, no_wrong, negative)
    return divide(z_n - z_p, z_n + z_p)


def split_by_class(distances: Array, labels: Array, y: Array) -> tuple[Array, Array]:
    """The distances to the models of class `y`, and to the others; the rest is inf."""
    used = labels >= 0
    return (
        jnp.where(used & (labels == y), distances, jnp.inf),
        jnp.where(used & (labels != y), distances, jnp.inf),
    )


def nearest_model_margin(
    distances: ArrayLike, labels: ArrayLike, y: ArrayLike
) -> Array:
    """The relative margin between the nearest model of class `y` and of any other.

    Args:
      distances: Squared distances to every model, (..., models).
      labels: Each model's class, (models,). A model labelled -1 is ignored.
      y: The true classes, (...).

    >>> z, labels = jnp.array([9.0, 1.0, 3.0]), jnp.array([0, 0, 1])
    >>> float(nearest_model_margin(z, labels, 0))
    0.5
    """
    distances, labels, y = as_float(distances), jnp.asarray(labels), jnp.asarray(y)
    chex.assert_shape(distances, (*y.shape, len(labels)))
    right, wrong = split_by_class(distances, labels, y[..., None])
    return relative_margin(right.min(-1), wrong.min(-1))


def linear_margin(w: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike) -> Array:
    """μ = tanh(y (w·x + b) / |w|), for y in {-1, +1}.

    Dividing by |w| keeps a learner from raising its margins by scaling the plane.

    >>> w, x = jnp.array([3.0, 4.0]), jnp.array([1.0, 1.0])
    >>> round(float(linear_margin(w, -2.0, x, -1)), 4)  # -tanh(1)
    -0.7616
    """
    w = as_float(w)
    squared = jnp.sum(w * w)
    norm = jnp.sqrt(jnp.where(squared > 0, squared, 1))
    return jnp.tanh(y * (matmul(as_float(x), w) + b) / norm)


def theta_loss(margins: ArrayLike, theta: ArrayLike, weight: ArrayLike = 1.0) -> Array:
    """Σ sᵢ max(0, θ - μᵢ): how far the margins fall short of θ.

    >>> float(theta_loss(jnp.array([-0.25, 0.25, 0.75]), 0.5))
    1.0
    """
    return jnp.sum(weight * jnp.maximum(theta - as_float(margins), 0))


def cumulative_margins(
    margins: ArrayLike, levels: ArrayLike, weight: ArrayLike = 1.0
) -> Array:
    """The share of the weight whose margin is at most each level.

    >>> margins = jnp.array([-0.5, 0.1, 0.2, 0.9])
    >>> cumulative_margins(margins, jnp.array([0.0, 0.2, 1.0])).tolist()
    [0.25, 0.75, 1.0]
    """
    margins = as_float(margins)
    chex.assert_rank(margins, 1)
    order = jnp.argsort(margins)
    below = _running_total(jnp.broadcast_to(as_float(weight), margins.shape)[order])
    reached = jnp.searchsorted(margins[order], as_float(levels), side="right")
    return divide(below[reached], below[-1])


@container
class RejectionCurve:
    """Error against rejection, with one point for each example.

    Attributes:
      threshold: Rising confidence levels. Examples below a level are rejected.
      rejected: The share of the weight that is rejected.
      error: The error rate of the accepted examples.
    """

    threshold: Array
    rejected: Array
    error: Array


def rejection_curve(
    confidence: ArrayLike, correct: ArrayLike, weight: ArrayLike = 1.0
) -> RejectionCurve:
    """Rejects ever more examples, the least confident first and ties together.

    >>> correct = jnp.array([True, False, True, True])
    >>> curve = rejection_curve(jnp.array([4.0, 1.0, 3.0, 2.0]), correct)
    >>> curve.rejected.tolist(), curve.error.tolist()
    ([0.0, 0.25, 0.5, 0.75], [0.25, 0.0, 0.0, 0.0])
    """
    confidence, correct = as_float(confidence), jnp.asarray(correct, bool)
    chex.assert_rank(confidence, 1)
    chex.assert_equal_shape([confidence, correct])
    order = jnp.argsort(confidence)
    threshold = confidence[order]
    n_accepted = len(order) - jnp.searchsorted(threshold, threshold, side="left")
    # Summing from the confident end keeps the smallest totals accurate.
    weight = jnp.broadcast_to(as_float(weight), confidence.shape)[order[::-1]]
    accepted = _running_total(weight)
    mistaken = _running_total(weight * ~correct[order[::-1]])
    return RejectionCurve(
        threshold=threshold,
        rejected=divide(accepted[-1] - accepted[n_accepted], accepted[-1]),
        error=divide(mistaken[n_accepted], accepted[n_accepted]),
    )


@jax.jit
def rejection_threshold(
    confidence: ArrayLike, correct: ArrayLike, error: ArrayLike, weight: ArrayLike = 1.0
) -> Array:
    """The lowest confidence to accept, so that the accepted have at most this error.

    It is -inf if nothing need be rejected, and inf if rejecting cannot get there.

    >>> correct = jnp.array([True, False, True, True])
    >>> float(rejection_threshold(jnp.array([4.0, 2.0, 3.0, 1.0]), correct, 0.1))
    3.0
    """
    curve = rejection_curve(confidence, correct, weight)
    met = (curve.error <= error) & (curve.rejected < 1)
    lowest = jnp.where(met, curve.threshold, jnp.inf).min()
    return jnp.where(met[0], -jnp.inf, lowest)


def _running_total(values: Array) -> Array:
    return jnp.cumulative_sum(values, include_initial=True)
