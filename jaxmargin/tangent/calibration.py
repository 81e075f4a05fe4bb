"""Class probabilities from distances, with a few numbers fitted on held-out rows.

With z the distance to a class's nearest model and z₀ the winner's, the class has a
probability in proportion to

    exp(bias - sharpness · (z - z₀) / (z + z₀ + floor))

A floor of 0 gives the relative margin, which suits rows of varied quality such as
handwriting. A large one gives the posterior of Gaussian noise around the models. Each
class's bias makes up for how common it is, but never lifts it past the winner.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, is_traced, map_blocks
from jaxmargin._base.programs import program
from jaxmargin.tangent.distance import project
from jaxmargin.tangent.subspaces import UNUSED, Subspaces

_FLOORS = 0.0, 0.5, 1.5, 5.0, 15.0, 100.0  # In units of the winners' mean distance.
_SHARPNESS = np.exp([-2.0, 14.0])
_MOST_STEPS = 50
_SMALL_JOB = 2**23  # Multiplications.
_NARROW = 32  # Fewer features save no time.
_CLOSE = 0.005  # Of a mean probability to its class's frequency.
_BIAS_PENALTY = 0.25  # In rows. It keeps the bias of a class with none finite.


class Calibration(NamedTuple):
    """The numbers that `probabilities` takes. The bias is (classes,), or None for 0."""

    sharpness: Any
    floor: Any
    bias: Any = None


def is_small_job(model: Subspaces, n_rows: int) -> bool:
    """Whether `class_distances` measures so many rows without compiling anything."""
    n_models, size, d = model.vectors.shape
    return 0 < n_rows * n_models * size * max(d, _NARROW) <= _SMALL_JOB


def class_distances(model: Subspaces, x: ArrayLike, n_classes: int) -> Any:
    """(rows, classes): least for the predicted class alone; inf without a model.

    Labels, probabilities and margins all follow from it, so they share its rounding.
    NumPy does a small job, in less time than XLA takes to wake its threads.
    """
    arrays = model.vectors, model.labels, x
    concrete = not is_traced(arrays) and np.shape(x)[1:] == (model.n_features,)
    if concrete and is_small_job(model, np.shape(x)[0]):
        vectors, labels, x = map(np.asarray, arrays)
        return _on_host(vectors, labels, x, n_classes)
    return _class_distances(*arrays, n_classes)


@functools.partial(program, static=(3,))
def _class_distances(
    vectors: Array, labels: Array, x: ArrayLike, n_classes: int
) -> Array:
    model = Subspaces()
    model.vectors, model.labels = vectors, labels

    def one_block(block: Array) -> Array:
        z = jnp.where(labels[:, None] == UNUSED, jnp.inf, project(model, block).z)
        return _settled(z, jax.ops.segment_min(z, labels, n_classes), labels)

    return map_blocks(one_block, as_float(x))


@np.errstate(over="ignore", invalid="ignore")
def _on_host(vectors: Any, labels: Any, x: Any, n_classes: int) -> np.ndarray:
    """`project`'s distances, in float64 and about one of the centroids."""
    dtype = jax.dtypes.canonicalize_dtype(jnp.result_type(vectors, x, np.float32))
    origin, tangents = vectors[labels.argmax(), 0], vectors[:, 1:].astype(float)
    x, centroids = (a.astype(float) - origin for a in (x, vectors[:, 0]))
    along = (tangents.reshape(-1, x.shape[1]) @ x.T).reshape(
        *tangents.shape[:2], len(x)
    )
    along -= tangents @ centroids[..., None]
    z = np.vecdot(x, x) - 2 * centroids @ x.T + np.vecdot(centroids, centroids)[:, None]
    z = np.maximum(z - np.sum(along * along, axis=1), 0).astype(dtype)
    z[labels == UNUSED] = np.inf
    nearest = np.full((n_classes, len(x)), np.inf, dtype)
    for label in np.unique(labels[(labels != UNUSED) & (labels < n_classes)]):
        nearest[label] = z[labels == label].min(0)
    return _settled(z, nearest, labels)


def _settled(z: Any, nearest: Any, labels: Any) -> Any:
    """The classes' distances, with no tie for the least; NaN if one is not finite."""
    xp = z.__array_namespace__()
    info = xp.finfo(z.dtype)
    further = xp.maximum(nearest, z.min(0) * (1 + 2 * info.eps) + info.tiny)
    predicted = xp.arange(len(nearest))[:, None] == labels[z.argmin(0)]
    sound = xp.all(xp.isfinite(z) | (labels[:, None] == UNUSED), axis=0)
    return xp.where(sound, xp.where(predicted, nearest, further), xp.nan).T


def probabilities(z: Any, sharpness: Any, floor: Any, bias: Any = None) -> Any:
    """From `class_distances`, in JAX or NumPy. No class ties with the predicted one."""
    xp = z.__array_namespace__()
    logits = -_gaps(z, floor) * sharpness
    if bias is not None:
        logits = xp.minimum(logits + bias - bias[z.argmin(1), None], 0)
    odds = xp.minimum(xp.exp(logits), 1 - 4 * xp.finfo(z.dtype).eps) * ~xp.isinf(z)
    odds = xp.where(z == z.min(1, keepdims=True), 1, odds)
    return odds / odds.sum(1, keepdims=True)


def calibrate(z: Any, y: Any, weight: Any, biased: bool = True) -> Calibration:
    """The numbers of least log loss, on rows that were not trained on. It is host code.

    As in Platt scaling, the targets are softened by one row in n + 2, so that a few
    rows without an error do not promise certainty. Here that doubt goes to the rival.

    Args:
      z: From `class_distances`, (rows, classes).
      y: The rows' class numbers, (rows,).
      weight: Their weights, (rows,).
      biased: Whether to fit biases, if without them some class's mean probability would
        miss its frequency.

    Returns:
      The sharpness, the floor and any biases, in float64.
    """
    z, y, share = _usable(z, y, weight)
    if not len(y):
        return Calibration(1.0, 0.0)
    least, doubt = z.min(1, keepdims=True), 1 / (len(y) + 2)
    rival = np.where(z > least, z, np.inf).argmin(1)
    classes = np.arange(z.shape[1])
    target = (1 - doubt) * (y[:, None] == classes) + doubt * (rival[:, None] == classes)

    def best(n_biases: int) -> Calibration:
        fits, start = [], Calibration(1.0, 0.0, np.zeros(n_biases))
        for floor in (share @ least[:, 0]) * np.array(_FLOORS):
            # The last fit is a good start, once it gives logits of the same mean size.
            old, new = (share @ _gaps(z, f).sum(1) for f in (start.floor, floor))
            sharpness = np.clip(start.sharpness * old / (new or 1), *_SHARPNESS)
            loss, start = _least_loss(z, target, share, sharpness, floor, start.bias)
            fits.append((loss, start if n_biases else start._replace(bias=None)))
        return min(fits, key=lambda fit: fit[0])[1]

    found = best(0)
    if biased and np.abs(share @ (probabilities(z, *found) - target)).max() > _CLOSE:
        return best(len(classes))
    return found


def match(found: Calibration, z: Any, y: Any, weight: Any) -> Calibration:
    """Moves the biases until the mean probabilities are the classes' frequencies.

    That also gives back to each class what it loses by never passing the winner.

    Args:
      found: From `calibrate`.
      z: From `class_distances`, (rows, classes).
      y: The rows' class numbers, (rows,).
      weight: Their weights, (rows,).

    Returns:
      The same sharpness and floor. There are no biases if none were or are needed.
    """
    z, y, share = _usable(z, y, weight)
    frequencies = np.bincount(y, share, z.shape[1])
    for _ in range(_MOST_STEPS if len(y) else 0):
        p = probabilities(z, *found)
        bias = np.zeros(z.shape[1]) if found.bias is None else found.bias
        excess = share @ p - frequencies + _BIAS_PENALTY / len(z) * bias
        if np.abs(excess).max() < (_CLOSE if found.bias is None else _CLOSE / 10):
            break
        move = np.linalg.solve(_curvature(p, share), excess)
        found = found._replace(bias=bias - move / max(1, np.abs(move).max()))
    return found


def _usable(z: Any, y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows whose class has a model, with their shares of the weight."""
    z, y, weight = np.asarray(z, float), np.asarray(y), np.asarray(weight, float)
    usable = np.isfinite(z[np.arange(len(y)), y]) & (weight > 0)
    return z[usable], y[usable], weight[usable] / weight[usable].sum()


def _least_loss(
    z: np.ndarray,
    target: np.ndarray,
    share: np.ndarray,
    sharpness: float,
    floor: float,
    bias: np.ndarray,
) -> tuple[float, Calibration]:
    """Newton's method on the sharpness and the biases, in which the loss is convex."""
    gaps, penalty, n_biases = _gaps(z, floor), _BIAS_PENALTY / len(z), len(bias)

    def judge(point: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (point[1:] if n_biases else 0) - point[0] * gaps
        logits = logits - np.max(logits, 1, where=z < np.inf, initial=-np.inf)[:, None]
        odds = np.exp(logits, out=np.zeros(z.shape), where=z < np.inf)
        total = odds.sum(1)
        loss = share @ (np.log(total) - np.sum(target * logits, 1))
        return loss + penalty * point[1:] @ point[1:] / 2, odds / total[:, None]

    point = np.append(sharpness, bias)
    loss, p = judge(point)
    for _ in range(_MOST_STEPS):
        spread = np.sum(p * gaps, 1, keepdims=True) - gaps
        slope = share @ np.sum((target - p) * gaps, 1)
        curve = share @ np.sum(p * spread**2, 1)
        # For any step in the sharpness, the best in the biases is own - tied * step.
        own = tied = np.zeros(0)
        if n_biases:
            cross, pull = (
                share @ (p * spread),
                share @ (p - target) + penalty * point[1:],
            )
            own, tied = np.linalg.solve(_curvature(p, share), np.c_[pull, cross]).T
            slope, curve = slope - cross @ own, curve - cross @ tied
        step = point[0] - np.clip(point[0] - slope / max(curve, 1e-30), *_SHARPNESS)
        move = np.append(step, own - tied * step)
        while (new := judge(point - move))[0] > loss and np.abs(move).max() > 1e-9:
            move /= 2
        point, gain, (loss, p) = point - move, loss - new[0], new
        if gain < 1e-6 * loss:
            break
    return loss, Calibration(point[0], floor, point[1:])


def _curvature(p: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The Hessian of the penalised loss in the biases."""
    return np.diag(share @ p + _BIAS_PENALTY / len(p)) - (share * p.T) @ p


def _gaps(z: Any, floor: Any) -> Any:
    xp, least = z.__array_namespace__(), z.min(1, keepdims=True)
    z = xp.where(xp.isinf(z), least, z)
    total = z + least + floor
    return (z - least) / xp.where(total == 0, 1, total)
