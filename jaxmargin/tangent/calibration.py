"""Fitting the numbers that turn distances into probabilities. This is host code."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import InputError
from jaxmargin.margins import margin_between
from jaxmargin.tangent.classes import distances, probabilities
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import Batch, class_sizes

_FLOORS = 0.0, 0.5, 1.5, 5.0, 15.0, 100.0  # In units of the winners' mean distance.
_SHARPNESS = np.exp([-2.0, 14.0])
_MOST_STEPS = 50
_CLOSE = 0.005  # Of a mean probability to its class's frequency.
_BIAS_PENALTY = 0.25  # In rows. It keeps the bias of a class with none finite.


class Calibration(NamedTuple):
    """The numbers that `probabilities` takes. The bias is (classes,), or None for 0."""

    sharpness: float
    floor: float
    bias: Any = None


@untraced
def calibrate(model: TangentModel, data: Batch) -> TangentModel:
    """Gives a model probabilities, by fitting its `sharpness`, `floor` and any `bias`.

    No label changes. It runs on the host, but the result works under `jit` and `grad`.

    Args:
      model: As from `tvq.fit`, `lvq.fit` or `make_model`.
      data: Rows that it was not trained on, in its units, with class numbers. Its own
        training rows would make it too sure of itself.

    Returns:
      The model, whose `probabilities` have the least log loss on those rows.

    >>> import jaxmargin
    >>> model = jaxmargin.tangent.make_model(np.array([[0.0], [4.0]]), None, [0, 1])
    >>> rows = jaxmargin.make_batch(np.c_[[0, 1, 3, 1, 3, 4]], np.arange(6) // 3)
    >>> calibrate(model, rows).probabilities(np.array([[2.0]])).round(2).tolist()
    [[0.5, 0.5]]
    """
    if not (isinstance(model, TangentModel) and isinstance(data, Batch)):
        raise InputError(
            "calibrate takes a TangentModel, such as a result's `model`, and a Batch "
            f"from make_batch; got a {type(model).__name__} and a {type(data).__name__}"
        )
    if (d := data.x.shape[1]) != model.vectors.shape[-1]:
        raise InputError(f"the rows have {d} features; the model, {model.n_features}")
    n_classes = model.n_classes
    if (last := len(class_sizes(data)) - 1) >= n_classes:
        raise InputError(
            f"a row has class {last}; the model's are 0 to {n_classes - 1}"
        )
    z = np.asarray(distances(model.vectors, model.labels, data.x, n_classes))
    rows = z, np.asarray(data.y, int), np.asarray(data.weight)
    if (faulty := np.isnan(z[:, 0]) & (rows[2] > 0)).any():
        raise InputError(f"row {faulty.argmax()} has distances that are not finite")
    model = dataclasses.replace(model, n_columns=n_classes)
    return with_numbers(model, match(fit(*rows), *rows))


def with_numbers(model: TangentModel, found: Calibration) -> TangentModel:
    """The model with those numbers, in its own type."""
    numbers = jax.tree.map(lambda a: np.asarray(a, model.dtype), found._asdict())
    return dataclasses.replace(model, **jax.device_put(numbers))


def fit(
    z: np.ndarray, y: np.ndarray, weight: np.ndarray, biased: bool = True
) -> Calibration:
    """Finds the numbers of least log loss, on rows that were not trained on.

    As in Platt scaling, the targets are softened by one row in n + 2, so that a few
    rows without an error do not promise certainty. Here that doubt goes to the rival.

    Args:
      z: From `classes.distances`, (rows, classes).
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


def match(
    found: Calibration, z: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> Calibration:
    """Moves the biases until the mean probabilities are the classes' frequencies.

    That also gives back to each class what it loses by never passing the winner.

    Args:
      found: From `fit`.
      z: From `classes.distances`, (rows, classes).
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


def _usable(
    z: np.ndarray, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
            cross = share @ (p * spread)
            pull = share @ (p - target) + penalty * point[1:]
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


def _gaps(z: np.ndarray, floor: float) -> np.ndarray:
    """The winner's margin over each class; 0 for one without a model."""
    return margin_between(z.min(1, keepdims=True), z, floor) * (z < np.inf)
