"""Margins, the θ-loss, and the curves that describe a set of margins.

A margin lies in [-1, 1], and is positive when its example is classified correctly.
Aiolli and Sperduti, "A Simple Additive Re-weighting Strategy for Improving Margins",
IJCAI 2001.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, is_traced, matmul, where_to_compute
from jaxmargin._base.containers import container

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
    positive, negative = as_float(positive), as_float(negative)
    no_right, no_wrong = jnp.isinf(positive), jnp.isinf(negative)
    z_p = jnp.where(no_right | no_wrong, no_right, positive)
    z_n = jnp.where(no_right | no_wrong, no_wrong, negative)
    return divide(z_n - z_p, z_n + z_p)


def relative_margin_on_host(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """`relative_margin` in NumPy, which compiles nothing."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(2 / (1 + positive / negative) - 1)


def split_by_class(distances: Array, labels: Array, y: Array) -> tuple[Array, Array]:
    """The distances to the models of class `y`, and to the others; the rest is inf."""
    used = labels >= 0
    return (
        jnp.where(used & (labels == y), distances, jnp.inf),
        jnp.where(used & (labels != y), distances, jnp.inf),
    )


def class_margins(distances: Any, floor: Any = 0.0) -> Any:
    """The relative margin of each class against the nearest other, in JAX or NumPy.

    `distances` is (..., classes), and infinite for a class without a model. `floor` is
    added to the denominator.
    """
    xp, z = distances.__array_namespace__(), distances
    first = xp.arange(z.shape[-1]) == z.argmin(-1)[..., None]
    second = xp.where(first, xp.inf, z).min(-1, keepdims=True)
    other = xp.where(first, second, z.min(-1, keepdims=True))
    absent = xp.isinf(z) | xp.isinf(other)
    own, other = (xp.where(absent, 0, each) for each in (z, other))
    total = own + other + floor
    margins = (other - own) / xp.where(total == 0, 1, total)
    return xp.where(absent, xp.where(xp.isinf(z), -1, 1), margins).astype(z.dtype)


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
    return jax.device_put(_rejection_curve(confidence, correct, weight)[1])


def _rejection_curve(*arguments: ArrayLike) -> tuple[Any, RejectionCurve]:
    """In NumPy unless it is traced, since XLA is slow to compile and run a sort."""
    xp, arrays = where_to_compute(arguments)
    confidence, correct, weight = map(xp.asarray, arrays)
    chex.assert_rank(confidence, 1)
    chex.assert_equal_shape([confidence, correct])
    dtype = jax.dtypes.canonicalize_dtype(
        jnp.promote_types(confidence.dtype, "float32")
    )
    confidence = confidence.astype(dtype)
    order = xp.argsort(confidence, stable=True)
    threshold = confidence[order]
    n_accepted = len(order) - xp.searchsorted(threshold, threshold, side="left")
    # Summing from the confident end keeps the smallest totals accurate.
    weight = weight.astype(float)  # NumPy's running sum drifts in float32.
    weight = xp.broadcast_to(weight, confidence.shape)[order[::-1]]
    accepted, mistaken = (
        xp.cumulative_sum(each, include_initial=True)
        for each in (weight, weight * (correct == 0)[order[::-1]])
    )
    total, kept = accepted[-1], accepted[n_accepted]
    return xp, RejectionCurve(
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
    xp, curve = _rejection_curve(confidence, correct, weight)
    xp = jnp if is_traced(error) else xp
    met = (curve.error <= xp.asarray(error, curve.error.dtype)) & (curve.rejected < 1)
    lowest = xp.where(met, curve.threshold, xp.inf).min()
    return jax.device_put(xp.where(met[0], -xp.inf, lowest))
