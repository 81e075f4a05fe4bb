"""What training remembers of rows that are gone, and stand-ins for them. It is NumPy.

The rows nearest to one model are kept as a Gaussian: their mean, their main axes, and
each feature's variance about those.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxmargin._holdout import shuffled
from jaxmargin.tangent.models import TangentModel

_AXES = 32
_MOST_ROWS = 1024  # Of a class.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cloud:
    """Some rows of one class.

    Attributes:
      label: Their class number.
      count: How many they were.
      weight: The sum of their sample weights.
      mean: (features,).
      axes: Their principal axes, each as long as the deviation along it.
      noise: Each feature's deviation about the axes' span.
    """

    label: int
    count: float
    weight: float
    mean: np.ndarray
    axes: np.ndarray
    noise: np.ndarray

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Rows with just this mean; and with this spread along the axes, if `n` allows."""
        axes = self.axes[: n - 1]
        along = np.c_[np.ones(n), rng.normal(size=(n, len(axes)))]
        along = np.linalg.qr(along)[0][:, 1:] * n**0.5
        noise = rng.normal(size=(n, len(self.mean)))
        return self.mean + along @ axes + self.noise * (noise - noise.mean(0))


def totals(clouds: Sequence[Cloud], n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each class's count of rows, and its weight."""
    labels = np.array([cloud.label for cloud in clouds], int)
    counts, weights = (
        [getattr(c, name) for c in clouds] for name in ("count", "weight")
    )
    return np.bincount(labels, counts, n_classes), np.bincount(
        labels, weights, n_classes
    )


def remember(
    model: TangentModel,
    rows: tuple[np.ndarray, np.ndarray, np.ndarray],
    sizes: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
) -> tuple[Cloud, ...]:
    """Sums up the rows of each model.

    Args:
      model: It has a model for the class of every row that has weight.
      rows: Their features, class numbers and weights.
      sizes: The count and the weight that each class's rows stand for.
      rng: Picks the rows of a large class.

    Returns:
      A cloud for each model that is the nearest of its class to some row.
    """
    (x, y, weight), clouds = rows, []
    vectors, labels = np.asarray(model.vectors), np.asarray(model.labels)
    for label in np.unique(y[weight > 0]).tolist():
        some = shuffled((y == label) & (weight > 0), rng)[:_MOST_ROWS]
        own, share = x[some], weight[some] / weight[some].sum(dtype=float)
        z = [
            np.sum((own - v[0]) ** 2, 1) - np.sum(((own - v[0]) @ v[1:].T) ** 2, 1)
            for v in vectors[labels == label]
        ]
        owner = np.argmin(z, axis=0)
        for m in np.unique(owner):
            part = owner == m
            mean, axes, noise = _gaussian(own[part], share[part], rng)
            count, total = (
                sizes[0][label] * part.mean(),
                sizes[1][label] * share[part].sum(),
            )
            clouds.append(
                Cloud(
                    label=label,
                    count=count,
                    weight=total,
                    mean=mean,
                    axes=axes,
                    noise=noise,
                )
            )
    return tuple(clouds)


def _gaussian(
    x: np.ndarray, weight: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    share = weight / weight.sum()
    mean = (share @ x).astype(x.dtype)
    spread = (x - mean) * np.sqrt(share, dtype=x.dtype)[:, None]
    size = min(_AXES, len(x) - 1, x.shape[1])
    # One round of subspace iteration, from random mixtures of the rows.
    guess = rng.normal(size=(size, len(x))).astype(x.dtype) @ spread
    axes = np.linalg.qr(spread @ guess.T)[0].T @ spread
    axes = np.linalg.eigh(axes @ axes.T)[1].T[::-1] @ axes
    rest = np.sum(spread**2, axis=0) - np.sum(axes**2, axis=0)
    return mean, axes, np.sqrt(np.maximum(rest, 0))


def stand_ins(
    clouds: Sequence[Cloud], rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each cloud: rows like its own, their class numbers, and their weights."""
    counts = totals(clouds, 0)[0]
    found = []
    for cloud in clouds:
        n = max(1, round(cloud.count * min(1, _MOST_ROWS / counts[cloud.label])))
        found.append(
            (cloud.draw(n, rng), np.full(n, cloud.label), np.full(n, cloud.weight / n))
        )
    return found
