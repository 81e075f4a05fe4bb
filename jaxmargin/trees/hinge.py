"""Planes that minimise Σ weightᵢ max(0, 1 - tᵢ (w·xᵢ + b))² + penalty |w|².

The loss is quadratic while the rows inside the margin stay the same, so a step of
Newton's method is a ridge regression on those rows. A tree needs thousands of steps,
each on another number of rows, so they are taken in NumPy.
"""

from collections.abc import Sequence

import numpy as np

_MOST_DIRECT_FEATURES = 96
_CONJUGATE_STEPS = 25


def with_ones(x: np.ndarray) -> np.ndarray:
    """Rows with a last feature of 1, so that a plane is one vector."""
    return np.concatenate([x, np.ones((len(x), 1))], axis=1)


def regress(
    rows: Sequence[np.ndarray], pulls: np.ndarray, planes: np.ndarray, penalty: float
) -> np.ndarray:
    """One Newton step for each of several planes.

    Args:
      rows: For each plane, √weightᵢ xᵢ for the rows inside its margin, with their ones.
      pulls: For each plane, Σ weightᵢ tᵢ xᵢ over those rows.
      planes: The planes so far, (planes, features + 1). One with no rows stays.
      penalty: On the normal's squared length.
    """
    width = planes.shape[1]
    ridge = np.append(np.full(width - 1, penalty), 1e-9)
    if width > _MOST_DIRECT_FEATURES:
        problems = zip(rows, pulls, planes, strict=True)
        new = np.array([_conjugate_gradient(*problem, ridge) for problem in problems])
    else:
        hessians = np.array([own.T @ own for own in rows]) + np.diag(ridge)
        new = np.linalg.solve(hessians, pulls[..., None])[..., 0]
    return np.where(new[:, :-1].any(1, keepdims=True), new, planes)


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


def fit_labellings(
    x: np.ndarray,
    targets: np.ndarray,
    weight: np.ndarray,
    planes: np.ndarray,
    penalty: float,
    steps: int,
) -> np.ndarray:
    """Takes up to `steps` steps for each labelling of x; `targets` has one a row."""
    scaled, before = x * np.sqrt(weight)[:, None], None
    for _ in range(steps):
        inside = targets * (planes @ x.T) < 1
        if before is not None and np.array_equal(before, inside):
            break
        rows = [scaled.compress(mask, axis=0) for mask in inside]
        planes = regress(rows, (inside * weight * targets) @ x, planes, penalty)
        before = inside
    return planes
