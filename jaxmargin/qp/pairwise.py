"""Fitting a plane for each pair of classes. `one_against_one` is host code."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxmargin._base.buckets import bucket, close_bucket, pad_rows
from jaxmargin._base.cores import spread
from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import InputError
from jaxmargin.qp.planes import Planes
from jaxmargin.qp.solution import Solution, check
from jaxmargin.qp.solvers import max_margin
from jaxmargin.training import Batch

_WORK_OF_COMPILING = 2**28  # In a step's multiplications, over a whole solve.
_WORK_OF_A_ROW = 1000  # Besides its part in the Hessian.


def _fit_slope(margins: np.ndarray, weight: np.ndarray) -> float:
    """Platt's sigmoid with no offset, so that even odds lie on the plane."""
    unit = np.abs(margins).max() or 1.0
    target = 1 - 1 / (weight.sum() + 2)
    low, high = -20.0, 20.0
    for _ in range(40):
        middle = (low + high) / 2
        chance = (1 + np.tanh(np.exp(middle) * margins / unit / 2)) / 2
        rising = weight @ ((chance - target) * margins) > 0
        low, high = (low, middle) if rising else (middle, high)
    return float(np.exp(low) / unit)


def _padded_size(n: int, d: int) -> int:
    """The commonest size for n rows whose padding costs less than compiling anew."""

    def work(rows: int) -> int:
        return rows * (min(rows, d) ** 2 + _WORK_OF_A_ROW)

    sizes = bucket(n, factor=4), bucket(n), close_bucket(n), n
    return next(size for size in sizes if work(size) - work(n) <= _WORK_OF_COMPILING)


def solve_pair(x: Any, y: Any, weight: Any, pair: Any, C: ArrayLike) -> Solution:
    """The plane between the rows of two classes, the second on its positive side."""
    return max_margin(x, 2 * (y == pair[1]) - 1, weights=weight, C=C)


@untraced
def one_against_one(
    data: Batch, C: float = math.inf, class_names: Sequence[object] | None = None
) -> Planes:
    """Fits a classifier of several classes, with a max-margin plane for each pair.

    It solves in float64, and cannot be called under `jit`. A class whose rows all have
    weight 0 gets no planes.

    Args:
      data: The training set. `x` is (rows, features), and `y` holds class numbers from
        0. Each weight is a factor on C.
      C: The price of a unit of hinge loss; infinity gives the hard margin.
      class_names: What to call each class in messages.

    Returns:
      The planes in the units of `data`, with the slopes that give their probabilities.

    Raises:
      InputError: There is only one class, a row is not finite, C is not positive, or C
        is infinite and two classes are not separable.

    Warns:
      TrainingWarning: The solver stopped early, so a plane may not be the best.
    """
    x, y = np.asarray(data.x, float), np.asarray(data.y)
    weight = np.asarray(data.weight, float)
    members = {
        c: np.flatnonzero((y == c) & (weight > 0)) for c in np.unique(y[weight > 0])
    }
    if len(members) < 2:
        raise InputError("a plane needs rows of two classes, but has only one class")

    def solve(pair: tuple[int, int]) -> tuple[Solution, float]:
        rows = np.concatenate([members[c] for c in pair])
        rows, real = pad_rows(rows, _padded_size(len(rows), x.shape[1]))
        weights = weight[rows] * real
        with jax.enable_x64(True):
            plane = jax.device_get(solve_pair(x[rows], y[rows], weights, pair, C))
        sides = np.where(y[rows] == pair[0], -1.0, 1.0)
        with np.errstate(all="ignore"):  # `check` refuses a plane that is not finite.
            return plane, _fit_slope(sides * (x[rows] @ plane.w + plane.b), weights)

    pairs, planes, slopes = list(itertools.combinations(members, 2)), [], []
    for pair, (plane, slope) in zip(pairs, spread(solve, pairs), strict=True):
        first, second = (c if class_names is None else class_names[c] for c in pair)
        check(plane, f"classes '{first}' and '{second}'")
        planes.append(plane)
        slopes.append(slope)
    names = "w", "b", "margin", "gap"
    arrays: dict[str, Any] = {
        name: np.stack([getattr(plane, name) for plane in planes]) for name in names
    }
    arrays |= {"pairs": np.array(pairs, np.int32), "slope": np.array(slopes)}
    return Planes(**arrays, n_classes=int(y.max()) + 1)
