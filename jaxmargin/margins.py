"""Margins, the θ-loss, and the curves that describe a set of margins.

A margin lies in [-1, 1], and is positive when its example is classified correctly.
Aiolli and Sperduti, "A Simple Additive Re-weighting Strategy for Improving Margins",
IJCAI 2001.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import A, as_float, divide, matmul, namespace
from jaxmargin._base.containers import container
from jaxmargin._base.derivatives import root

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
    """Compares a row's distances to a model of the right class and of a wrong one.

    The margin is μ = (zₙ - zₚ) / (zₙ + zₚ), where 0/0 counts as 0. An infinite distance
    stands for a model that does not exist.

    Args:
      positive: zₚ, the squared distance to the right model. It may have any shape.
      negative: zₙ, the squared distance to the wrong model, in the same units.

    Returns:
      Margins in [-1, 1], in the shape that the two arguments broadcast to.

    >>> float(relative_margin(1.0, 3.0))
    0.5
    """
    return margin_between(as_float(positive), as_float(negative))


def margin_between(positive: A, negative: A, floor: Any = 0.0) -> A:
    """`relative_margin` for JAX or NumPy arrays, with `floor` added to zₙ + zₚ."""
    xp = namespace(positive)
    no_right, no_wrong = xp.isinf(positive), xp.isinf(negative)
    absent = no_right | no_wrong
    z_p = xp.where(absent, no_right, positive)
    z_n = xp.where(absent, no_wrong, negative)
    total = xp.where(absent, 1, z_n + z_p + floor)
    return xp.where(zero := total == 0, 0, (z_n - z_p) / xp.where(zero, 1, total))


def split_by_class(distances: Array, labels: Array, y: Array) -> tuple[Array, Array]:
    """The distances to the models of class `y`, and to the others; the rest is inf."""
    used = labels >= 0
    return (
        jnp.where(used & (labels == y), distances, jnp.inf),
        jnp.where(used & (labels != y), distances, jnp.inf),
    )


def class_margins(distances: A, floor: Any = 0.0) -> A:
    """The relative margin of each class against the nearest other, in JAX or NumPy.

    `distances` is (..., classes), and infinite for a class without a model. `floor` is
    added to the denominator.
    """
    xp, z = namespace(distances), distances
    first = xp.arange(z.shape[-1]) == z.argmin(-1)[..., None]
    second = xp.where(first, xp.inf, z).min(-1, keepdims=True)
    other = xp.where(first, second, z.min(-1, keepdims=True))
    return margin_between(z, other, floor)


def nearest_model_margin(
    distances: ArrayLike, labels: ArrayLike, y: ArrayLike
) -> Array:
    """The relative margin between the nearest model of class `y` and of any other.

    Args:
      distances: Squared distances to every model, (..., models).
      labels: Each model's class, (models,). A model labelled -1 is ignored.
      y: The true classes, (...).

    Returns:
      Margins in [-1, 1], in the shape of `y`.

    >>> z, labels = jnp.array([9.0, 1.0, 3.0]), jnp.array([0, 0, 1])
    >>> float(nearest_model_margin(z, labels, 0))
    0.5
    """
    distances, labels, y = as_float(distances), jnp.asarray(labels), jnp.asarray(y)
    chex.assert_shape(distances, (*y.shape, len(labels)))
    right, wrong = split_by_class(distances, labels, y[..., None])
    return relative_margin(right.min(-1), wrong.min(-1))


def linear_margin(w: ArrayLike, b: ArrayLike, x: ArrayLike, y: ArrayLike) -> Array:
    """The margin of rows under a linear classifier, μ = tanh(y (w·x + b) / |w|).

    Dividing by |w| keeps a learner from raising its margins by scaling the plane. The
    argument of tanh is a distance in the units of `x`, so the rows' scale matters.

    Args:
      w: The plane's normal, (features,).
      b: The plane's offset, a number.
      x: Rows, (..., features).
      y: Their labels, each -1 or +1, (...).

    Returns:
      Margins in [-1, 1], (...).

    >>> w, x = jnp.array([3.0, 4.0]), jnp.array([1.0, 1.0])
    >>> round(float(linear_margin(w, -2.0, x, -1)), 4)  # -tanh(1)
    -0.7616
    """
    w = as_float(w)
    squared = jnp.sum(w * w)
    norm = jnp.sqrt(jnp.where(squared > 0, squared, 1))
    return jnp.tanh(y * (matmul(as_float(x), w) + b) / norm)


def clearance(w: Array, b: Array, x: Array, gain: ArrayLike) -> Array:
    """How far x / gain can move before w·x + b changes sign, less rounding."""
    terms = w * x
    size = jnp.abs(terms).sum(-1) + jnp.abs(b)
    rounding = (w.shape[-1] + 4) * jnp.finfo(terms.dtype).eps * size
    room = jnp.maximum(jnp.abs(terms.sum(-1) + b) - rounding, 0)
    normal = jnp.abs(w * gain)
    largest = normal.max(-1)  # Dividing by it keeps the squares in range.
    length = largest * root(jnp.sum(divide(normal, largest[..., None]) ** 2, axis=-1))
    return jnp.where(largest > 0, divide(room, length), jnp.inf)


def theta_loss(margins: ArrayLike, theta: ArrayLike, weight: ArrayLike = 1.0) -> Array:
    """Adds up how far margins fall short of a target θ: Σ sᵢ max(0, θ - μᵢ).

    Args:
      margins: μ, (rows,).
      theta: θ, the margin that every row should reach.
      weight: The sample weights s: a number, or (rows,).

    Returns:
      The loss, a scalar. It is a sum, so it is a mean only if the weights sum to 1.

    >>> float(theta_loss(jnp.array([-0.25, 0.25, 0.75]), 0.5))
    1.0
    """
    return jnp.sum(weight * jnp.maximum(theta - as_float(margins), 0))


def cumulative_margins(
    margins: ArrayLike, levels: ArrayLike, weight: ArrayLike = 1.0
) -> Array:
    """Evaluates the cumulative distribution of some margins at given levels.

    Args:
      margins: (rows,).
      levels: The margins at which to evaluate it, in any shape.
      weight: Sample weights: a number, or (rows,).

    Returns:
      For each level, the share of the weight whose margin is at most that level.

    >>> margins = jnp.array([-0.5, 0.1, 0.2, 0.9])
    >>> cumulative_margins(margins, jnp.array([0.0, 0.2, 1.0])).tolist()
    [0.25, 0.75, 1.0]
    """
    margins = as_float(margins)
    chex.assert_rank(margins, 1)
    order = jnp.argsort(margins)
    weight = jnp.broadcast_to(as_float(weight), margins.shape)[order]
    below = jnp.cumulative_sum(weight, include_initial=True)
    reached = jnp.searchsorted(margins[order], as_float(levels), side="right")
    return divide(below[reached], below[-1])


@container
class RejectionCurve:
    """How the error falls as more rows are rejected. Each field is (rows,).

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
    """Measures how the error falls when the least confident rows are rejected.

    Rows of equal confidence are rejected together.

    Args:
      confidence: Any score that is higher for a surer prediction, (rows,).
      correct: Whether each prediction is right, (rows,).
      weight: Sample weights: a number, or (rows,).

    Returns:
      A curve with one point for each row, starting with nothing rejected.

    >>> correct = jnp.array([True, False, True, True])
    >>> curve = rejection_curve(jnp.array([4.0, 1.0, 3.0, 2.0]), correct)
    >>> curve.rejected.tolist(), curve.error.tolist()
    ([0.0, 0.25, 0.5, 0.75], [0.25, 0.0, 0.0, 0.0])
    """
    return jax.jit(sort_rejections)(*map(jnp.asarray, (confidence, correct, weight)))


def sort_rejections(confidence: A, correct: A, weight: Any = 1.0) -> RejectionCurve:
    """`rejection_curve` for JAX or NumPy arrays. NumPy sorts far faster than XLA."""
    xp, dtype = namespace(confidence), jnp.result_type(confidence, jnp.float32)
    chex.assert_rank(confidence, 1)
    chex.assert_equal_shape([confidence, correct])
    order = xp.argsort(confidence.astype(dtype), stable=True)
    threshold = confidence[order].astype(dtype)
    n_accepted = len(order) - xp.searchsorted(threshold, threshold, side="left")
    # Summing from the confident end keeps the smallest totals accurate.
    weight = xp.asarray(weight, float)  # NumPy's running sum drifts in float32.
    weight = xp.broadcast_to(weight, confidence.shape)[order[::-1]]
    accepted, mistaken = (
        xp.cumulative_sum(each, include_initial=True)
        for each in (weight, weight * (correct == 0)[order[::-1]])
    )
    total, kept = accepted[-1], accepted[n_accepted]
    return RejectionCurve(
        threshold=threshold,
        rejected=((total - kept) / xp.where(total == 0, 1, total)).astype(dtype),
        error=(mistaken[n_accepted] / xp.where(kept == 0, 1, kept)).astype(dtype),
    )


def rejection_threshold(
    confidence: ArrayLike, correct: ArrayLike, error: ArrayLike, weight: ArrayLike = 1.0
) -> Array:
    """Finds the lowest confidence threshold that brings the error down to a target.

    Args:
      confidence: Any score that is higher for a surer prediction, (rows,).
      correct: Whether each prediction is right, (rows,).
      error: The largest share of the accepted rows that may be wrong, from 0 to 1.
      weight: Sample weights: a number, or (rows,).

    Returns:
      A scalar. Accept the rows whose confidence is at least this. It is -inf if no row
      need be rejected, and inf if no threshold meets the target.

    >>> correct = jnp.array([True, False, True, True])
    >>> float(rejection_threshold(jnp.array([4.0, 2.0, 3.0, 1.0]), correct, 0.1))
    3.0
    """
    return jax.jit(lowest_threshold)(
        rejection_curve(confidence, correct, weight), error
    )


def lowest_threshold(curve: RejectionCurve, error: ArrayLike) -> Array:
    """`rejection_threshold`, from a curve of JAX or NumPy arrays."""
    xp = namespace(curve.error)
    met = (curve.error <= xp.asarray(error, curve.error.dtype)) & (curve.rejected < 1)
    return xp.where(met[0], -xp.inf, xp.where(met, curve.threshold, xp.inf).min())
