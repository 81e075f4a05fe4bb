"""What training remembers of rows that are gone, and stand-ins for them. It is NumPy.

The rows nearest to one model are kept as a Gaussian: their mean, their main axes, and
each feature's variance about those. That must not give the rows away, so a model with
few rows shares another's Gaussian, and there are far fewer axes than rows.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxmargin._base.draws import shuffled
from jaxmargin.tangent.models import TangentModel

Weighted = tuple[np.ndarray, np.ndarray, np.ndarray]  # Rows, class numbers and weights.

_AXES = 32
_ROWS_AN_AXIS = 3
_LEAST_ROWS = 10  # Of a cloud, unless its class has fewer.
_MOST_ROWS = 1024  # Of a class.
_SCARCE = 64
_TOWARDS_RIVALS = 0.8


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
        """Rows with just this mean; and this spread along the axes, if `n` allows."""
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
    rows: Weighted,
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
      A cloud for each model that is the nearest of its class to ten rows; or else one
      for the whole class.
    """
    (x, y, weight), clouds = rows, []
    vectors, labels = np.asarray(model.vectors), np.asarray(model.labels)
    for label in np.unique(y[weight > 0]).tolist():
        some = shuffled((y == label) & (weight > 0), rng)[:_MOST_ROWS]
        own, share = x[some], weight[some] / weight[some].sum(dtype=float)
        models, copies = vectors[labels == label], _first_copies(own)
        z = [
            np.sum((own - v[0]) ** 2, 1) - np.sum(((own - v[0]) @ v[1:].T) ** 2, 1)
            for v in models
        ]
        owner = _owners(np.array(z), copies, share)
        for m in np.unique(owner):
            part = owner == m
            worth = _worth(copies[part], share[part])
            mean, axes, noise = _gaussian(own[part], share[part], worth, rng)
            if worth < 1.5:  # The mean is one row. The model is known anyway.
                mean = models[m, 0].astype(x.dtype)
            if worth < 2.5:  # Each feature's deviation would tell the two rows' values.
                noise = _like_all_rows(noise, x[weight > 0][:_MOST_ROWS])
            count = sizes[0][label] * part.mean()
            total = sizes[1][label] * share[part].sum()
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


def _first_copies(x: np.ndarray) -> np.ndarray:
    """For each row, the position of the first that equals it."""
    first: dict[bytes, int] = {}
    return np.array([first.setdefault(row.tobytes(), i) for i, row in enumerate(x)])


def _worth(copies: np.ndarray, weight: np.ndarray) -> float:
    """How many different rows of equal weight these are worth."""
    shares = np.bincount(copies, weight / weight.sum())
    return round(1 / float(shares @ shares), 3)


def _owners(z: np.ndarray, copies: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each row's nearest model, by distances (models, rows), of those with enough."""
    left = np.unique(z.argmin(0))
    while True:
        owner = left[z[left].argmin(0)]
        worth = [_worth(copies[owner == m], weight[owner == m]) for m in left]
        if len(left) == 1 or min(worth) >= _LEAST_ROWS:
            return owner
        left = np.delete(left, np.argmin(worth))


def _like_all_rows(noise: np.ndarray, x: np.ndarray) -> np.ndarray:
    """As much noise, but spread over the features as that of all the rows is."""
    usual = np.std(x - x[0], axis=0)
    varies = usual > 0
    size = np.sum(np.square(noise[varies] / usual[varies])) / max(varies.sum(), 1)
    return (usual * np.sqrt(size)).astype(noise.dtype)


def _gaussian(
    x: np.ndarray, weight: np.ndarray, worth: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    share = weight / weight.sum()
    mean = (share @ x).astype(x.dtype)
    spread = (x - mean) * np.sqrt(share, dtype=x.dtype)[:, None]
    size = min(_AXES, int(worth - 1) // _ROWS_AN_AXIS, x.shape[1])
    # One round of subspace iteration, from random mixtures of the rows.
    guess = rng.normal(size=(size, len(x))).astype(x.dtype) @ spread
    axes = np.linalg.qr(spread @ guess.T)[0].T @ spread
    axes = np.linalg.eigh(axes @ axes.T)[1].T[::-1] @ axes
    rest = np.sum(spread**2, axis=0) - np.sum(axes**2, axis=0)
    return mean, axes, np.sqrt(np.maximum(rest, 0))


def rehearse(
    clouds: Sequence[Cloud], new: Weighted, rng: np.random.Generator
) -> Weighted:
    """Stand-ins for each cloud's rows, with their weight; and then the new rows."""
    counts, parts = totals(clouds, 0)[0], []
    for cloud in clouds:
        n = max(1, round(cloud.count * min(1, _MOST_ROWS / counts[cloud.label])))
        label, weight = np.full(n, cloud.label), np.full(n, cloud.weight / n)
        parts.append((cloud.draw(n, rng), label, weight))
    return _joined([*parts, new])


def topped_up(rows: Weighted, rng: np.random.Generator) -> Weighted:
    """Makes up rows for each class that has few, and far fewer than the others.

    Its own could not claim any ground from the others' subspaces. A made-up row starts
    on the way from its mean to another's, and is moved as a row of that class lies.
    """
    x, y, weight = rows
    sizes, parts = np.bincount(y), [rows]
    usual = min(float(np.median(sizes[y])), _MOST_ROWS)
    enough = min(_SCARCE, usual / 4)
    means = np.stack([x[y == c].sum(0) / max(n, 1) for c, n in enumerate(sizes)])
    donors = np.flatnonzero(sizes[y] >= enough)
    for label in np.flatnonzero((sizes > 0) & (sizes < enough)):
        n = int(usual * (1 - sizes[label] / enough))
        some, own = rng.choice(donors, n), rng.choice(np.flatnonzero(y == label), n)
        back = (1 - _TOWARDS_RIVALS * rng.random((n, 1))).astype(x.dtype)
        made = x[some] + back * (means[label] - means[y[some]])
        parts.append((made, y[own], weight[own]))
    return _joined(parts)


def _joined(parts: Sequence[Weighted]) -> Weighted:
    x, y, weight = map(np.concatenate, zip(*parts, strict=True))
    return x, y, weight
