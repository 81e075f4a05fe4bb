"""Counterfactuals by gradients, for a model that has no search of its own."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import on_padded
from jaxmargin._base.programs import program
from jaxmargin.certify.moves import Bounds, Floats, Moves, cross
from jaxmargin.certify.search import as_hit_or_miss, flips, shorten
from jaxmargin.errors import InputError
from jaxmargin.predictors.inference import (
    Pipeline,
    Steps,
    class_numbers,
    dtype_of,
    gives_probabilities,
)

_STEPS = 30
_OVERSHOOT = 1.1
_BACK = 0.8
_JITTER = 1e-2  # An edge's direction has no gradient where the image is blank.


def can_attack(classifier: Pipeline) -> bool:
    """Whether the model has distances or probabilities that JAX can differentiate."""
    model, dtype = classifier.model, dtype_of(classifier.model)
    if not (hasattr(model, "nearest_points") or hasattr(model, "probabilities")):
        return False
    x = jax.ShapeDtypeStruct((1, classifier.schema.n_features), dtype)
    try:
        with precision_of(dtype):
            jax.eval_shape(_lead_and_slope, model, classifier.preprocessing, x)
    except TypeError:  # JAX's errors of tracing are among these.
        return False
    return True


@functools.partial(program, thrifty=False)
def _lead_and_slope(
    model: Any,
    preprocessing: Steps,
    x: Array,
    costs: Array | None = None,
    target: Array | None = None,
) -> tuple[Array, Array]:
    """By how much each row's class leads the next or the target, and its gradient."""

    def lead(x: Array) -> Array:
        x = x if preprocessing is None else preprocessing.apply(x)
        if hasattr(model, "nearest_points") and costs is None:
            nearest = model.nearest_points(jax.lax.stop_gradient(x))[2]
            return jnp.diff(jnp.sum((x[:, None] - nearest) ** 2, axis=2))[:, 0]
        stakes = model.probabilities(x)
        stakes *= 1 if costs is None else costs[: stakes.shape[1]]
        logs = jnp.log(stakes + jnp.finfo(stakes.dtype).tiny)
        first, second = jax.lax.top_k(logs, 2)[0].T
        return first - (second if target is None else logs[:, target])

    value, pull = jax.vjp(lead, x)
    return value, pull(jnp.ones_like(value))[0]


def by_gradient(
    classifier: Pipeline,
    x: Floats,
    gain: Floats,
    *,
    norm: float,
    bounds: Bounds,
    target: int | None = None,
) -> np.ndarray:
    """Stands in for a model's `counterfactual`, on rows before preprocessing.

    It steps to the boundary's tangent plane, and part of the way back once past it.
    """
    if not can_attack(classifier):
        raise InputError(
            f"a {type(classifier.model).__name__} gives no counterfactuals; a model "
            "needs a method counterfactual, or probabilities that JAX can differentiate"
        )
    model, preprocessing = classifier.model, classifier.preprocessing
    dtype, moves = dtype_of(model), Moves.of(x.astype(float), gain, norm, bounds)

    def labels(x: np.ndarray) -> np.ndarray:
        found = class_numbers(classifier, classifier._preprocess(x))
        return as_hit_or_miss(found, target)

    def label(points: np.ndarray) -> np.ndarray:
        return on_padded(labels, points.astype(dtype))

    own, v, best = label(moves.x), np.zeros(x.shape), np.full(x.shape, np.nan)
    rng, no_cap = np.random.default_rng(0), np.full(len(x), np.inf)
    costs = classifier.costs
    if costs is None and target is not None and gives_probabilities(classifier):
        costs = np.ones(len(classifier.classes))

    def differentiate(x: np.ndarray) -> tuple[Array, Array]:
        return _lead_and_slope(model, preprocessing, x, costs, target)

    for _ in range(_STEPS):
        jitter = _JITTER * rng.normal(size=len(gain)) * (preprocessing is not None)
        points = (moves.points(v) + jitter).astype(dtype)
        value, slope = on_padded(differentiate, points)
        here = Moves(moves.x, gain, moves.down + v, moves.up - v, norm)
        value = np.nan_to_num(value.astype(float)) + 1e-6
        step = cross(value, np.nan_to_num(slope) * gain, 0, here, no_cap)[1]
        v = moves.clip(v + _OVERSHOOT * step)
        flipped = flips(moves, v, own, label)
        nearer = flipped & ~(moves.length(best) <= moves.length(v))
        best[nearer] = v[nearer]
        v[flipped] *= _BACK
    return moves.points(shorten(moves, best, own, label))
