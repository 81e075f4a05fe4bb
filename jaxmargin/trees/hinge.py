"""Planes that minimise Σ weightᵢ max(0, 1 - tᵢ (w·xᵢ + b))² + penalty |w|².

With the rows √weightᵢ (xᵢ, 1) and the goals √weightᵢ tᵢ, a plane is one vector, and the
loss is the squared error of the rows that fall short of their goals. While those stay
the same it is quadratic, so a step of Newton's method is a ridge regression on them. A
tree needs thousands of steps, each on another number of rows, so they are taken in
NumPy.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from jaxmargin.trees.structure import Rows, Sparse

MOST_DIRECT_FEATURES = 96
_CONJUGATE_STEPS = 25
_SPARSE_TOLERANCE = 1e-3


def centre_of(x: Rows) -> np.ndarray:
    """The mean, but 0 for rare features: `lift` must leave their zeros alone."""
    if not isinstance(x, Sparse):
        return x.mean(0)
    return np.bincount(x.columns[0, : x.n_dense], x.dense.mean(0), x.width)


def lift(x: Rows, centre: np.ndarray, root: np.ndarray) -> Rows:
    """The rows rootᵢ (xᵢ - centre, 1)."""
    if not isinstance(x, Sparse):
        return np.concatenate([(x - centre) * root[:, None], root[:, None]], axis=1)
    values = np.insert(x.values - centre[x.columns], 0, 1, axis=1) * root[:, None]
    columns = np.insert(x.columns, 0, x.width, axis=1)
    return Sparse(values, columns, x.n_dense + 1, x.width + 1)


def regress(
    rows: Rows, goals: np.ndarray, cuts: np.ndarray, planes: np.ndarray, penalty: float
) -> np.ndarray:
    """One Newton step for each of several planes.

    Args:
      rows: The rows that fall short, of one plane after another.
      goals: Their goals.
      cuts: Where each plane's rows begin, and where the last one's end.
      planes: The planes so far, (planes, features + 1). One with no rows stays.
      penalty: On the normal's squared length.
    """
    ridge = _ridge(planes.shape[1], penalty)
    if isinstance(rows, Sparse):
        return _or_else(_regress_sparse(rows, goals, cuts, planes, ridge), planes)
    spans = list(itertools.pairwise(cuts.tolist()))
    parts = [rows[a:b] for a, b in spans]
    pulls = np.array(list(map(np.dot, [goals[a:b] for a, b in spans], parts)))
    if len(ridge) > MOST_DIRECT_FEATURES:
        problems = zip(parts, pulls, planes, strict=True)
        new = np.array([_conjugate_gradient(*problem, ridge) for problem in problems])
    else:
        new = _solve(
            np.array([own.T.dot(own) for own in parts]), pulls[..., None], ridge
        )
    return _or_else(new.reshape(planes.shape), planes)


@functools.lru_cache(4)
def _ridge(width: int, penalty: float) -> np.ndarray:
    return np.append(np.full(width - 1, penalty), 1e-9)


def _solve(grams: np.ndarray, pulls: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    grams.reshape(-1, len(ridge) ** 2)[:, :: len(ridge) + 1] += ridge
    return np.linalg.solve(grams, pulls)


def _or_else(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The new planes, but for those that have no normal."""
    return np.where(new[:, :-1].any(1, keepdims=True), new, old)


def _conjugate_gradient(
    rows: np.ndarray, pull: np.ndarray, plane: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    """The same regression for wide rows, without its features x features matrix."""
    direction = residual = pull - (rows @ plane) @ rows - ridge * plane
    for _ in range(_CONJUGATE_STEPS if len(rows) else 0):
        image, size = (rows @ direction) @ rows + ridge * direction, residual @ residual
        if size <= 1e-16 * (pull @ pull):
            break
        step = size / (direction @ image)
        plane, residual = plane + step * direction, residual - step * image
        direction = residual + residual @ residual / size * direction
    return plane


def _regress_sparse(
    rows: Sparse,
    goals: np.ndarray,
    cuts: np.ndarray,
    planes: np.ndarray,
    ridge: np.ndarray,
) -> np.ndarray:
    """Conjugate gradients for all the planes at once, scaled by the diagonal.

    The unknowns are the coefficients that meet an entry of their own plane's rows. The
    penalty takes the others to 0.
    """
    cells = rows.columns + rows.width * owners(cuts)[:, None]
    met = np.bincount(cells.ravel(), minlength=planes.size).reshape(planes.shape) > 0
    owner, feature = np.nonzero(met)
    x = Sparse(rows.values, (met.cumsum() - 1)[cells], 0, len(owner))
    ridge, pull, plane = ridge[feature], goals @ x, planes[met]
    scale = 1 / (np.bincount(x.columns.ravel(), x.values.ravel() ** 2) + ridge)

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.bincount(owner, a * b, len(planes)) + 1e-300

    residual = pull - (x @ plane) @ x - ridge * plane
    direction = scale * residual
    size, enough = dot(residual, direction), dot(pull, scale * pull)
    for _ in range(_CONJUGATE_STEPS):
        if not (going := size > _SPARSE_TOLERANCE**2 * enough).any():
            break
        image = (x @ direction) @ x + ridge * direction
        step = (going * size / dot(direction, image))[owner]
        plane, residual = plane + step * direction, residual - step * image
        before, size = size, dot(residual, scale * residual)
        direction = scale * residual + (going * size / before)[owner] * direction
    new = np.zeros_like(planes)
    new[met] = plane
    return new


def owners(cuts: np.ndarray) -> np.ndarray:
    """The number of each row's plane."""
    return np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))


class Fit(NamedTuple):
    """A plane for each of several labellings of the same rows.

    Attributes:
      planes: (labellings, features + 1).
      values: Their products with the rows, (labellings, rows).
      aims: The goals that they were last regressed on; 0 for a row that was left out.
    """

    planes: np.ndarray
    values: np.ndarray
    aims: np.ndarray

    @classmethod
    def of(cls, planes: np.ndarray, rows: Rows) -> "Fit":
        """A start from any planes."""
        values = _products(planes, rows)
        return cls(planes, values, np.zeros_like(values))


def _products(planes: np.ndarray, rows: Rows) -> np.ndarray:
    if isinstance(rows, Sparse):
        return np.array([rows @ plane for plane in planes])
    return planes.dot(rows.T)


def first_step(rows: Rows, goals: np.ndarray, penalty: float) -> Fit:
    """The step from zero, where all rows fall short and so one matrix serves all."""
    width = rows.shape[1]
    zero = np.zeros((len(goals), width))
    if isinstance(rows, Sparse) or width > MOST_DIRECT_FEATURES:
        return take_steps(rows, goals, Fit.of(zero, rows), penalty, 1)
    planes = _solve(rows.T.dot(rows), goals.dot(rows).T, _ridge(width, penalty))
    planes = _or_else(planes.T, zero)
    return Fit(planes, _products(planes, rows), goals)


def take_steps(
    rows: Rows, goals: np.ndarray, fit: Fit, penalty: float, steps: int
) -> Fit:
    """Takes up to `steps` steps for each labelling; `goals` has one a row."""
    for _ in range(steps):
        short = goals * (goals - fit.values) > 0
        aims = goals * short
        due = (aims != fit.aims).any(1).nonzero()[0]
        if not len(due):
            break
        places = short[due].ravel().nonzero()[0]
        cuts = places.searchsorted(len(rows) * np.arange(len(due) + 1))
        own = rows.take(places % len(rows), 0), goals[due].take(places)
        planes = fit.planes.copy()
        planes[due] = regress(*own, cuts, planes[due], penalty)
        fit = Fit(planes, _products(planes, rows), aims)
    return fit
