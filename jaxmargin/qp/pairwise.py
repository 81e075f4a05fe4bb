"""Several classes by one plane for each pair of them, and a vote."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, call_in_precision, map_blocks, matmul
from jaxmargin._base.buckets import bucket, close_bucket, pad_rows
from jaxmargin._base.containers import container, static, stored
from jaxmargin._base.programs import program
from jaxmargin._planes import clearance
from jaxmargin._rivals import Searchable
from jaxmargin.errors import InputError
from jaxmargin.qp.rivals import VoteRivals
from jaxmargin.qp.solution import Solution, Status, check
from jaxmargin.qp.solvers import max_margin
from jaxmargin.training import Batch

_WORK_OF_COMPILING = 2**28  # In a step's multiplications, over a whole solve.
_WORK_OF_A_ROW = 1000  # Besides its part in the Hessian.


@stored("Planes")
@container
class Planes(Searchable):
    """One plane for each pair of classes. The most votes win, then the lowest class.

    Attributes:
      w: Unit normals, (pairs, features).
      b: Offsets, (pairs,).
      margin: As in `Solution`, (pairs,).
      gap: As in `Solution`, (pairs,).
      pairs: The class that w·x + b < 0 votes for, then the other, (pairs, 2).
      n_classes: One more than the highest class number.
      slope: The log odds of a plane's second class per unit of distance, (pairs,).
    """

    w: Array
    b: Array
    margin: Array
    gap: Array
    pairs: Array
    n_classes: int = static(2)
    slope: Array | None = None

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self.w.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The type that the planes compute in."""
        return self.w.dtype

    def predict(self, x: ArrayLike) -> Array:
        """Gives each row the class with the most votes.

        Args:
          x: Rows in the units that the planes were fitted in, (rows, features).

        Returns:
          Class numbers, (rows,). A row that is not finite gets -1.
        """
        return call_in_precision(self.dtype, _vote, self, x, None)[0]

    def votes(self, x: ArrayLike) -> Array:
        """Counts the planes that vote for each class.

        Args:
          x: Rows in the units that the planes were fitted in, (rows, features).

        Returns:
          The counts, (rows, classes).
        """
        return call_in_precision(self.dtype, _vote, self, x, None)[1]

    def scores(self, x: ArrayLike) -> Array:
        """Grades each class's votes by how far the row is from that class's planes.

        The grade is under a third of a vote, so a score rounds to the votes. Where
        votes tie, the scores of the classes that lose the tie stay below the winner's.

        Args:
          x: Rows in the units that the planes were fitted in, (rows, features).

        Returns:
          Scores whose largest entry is the predicted class, (rows, classes).
        """
        return call_in_precision(self.dtype, _scores, self, x)

    def probabilities(self, x: ArrayLike) -> Array:
        """Combines the odds that the planes give into a probability for each class.

        A class's probability is in proportion to 1 / (1 + the sum of the odds against
        it). Where that would favour another class than the vote does, as when the votes
        go round in a circle, the winner's probability is raised to be the largest.

        Args:
          x: Rows in the units that the planes were fitted in, (rows, features).

        Returns:
          Probabilities, (rows, classes). All are NaN if the planes have no `slope`.
        """
        if self.slope is None:
            return jnp.full((np.shape(x)[0], self.n_classes), jnp.nan)
        return call_in_precision(self.dtype, _probabilities, self, x)

    def _rivals(self) -> tuple[Any, int]:
        return functools.partial(VoteRivals, self), 4 * self.n_classes**2

    def _quick_radius(self, x: ArrayLike, gain: ArrayLike) -> Array:
        """The distance to the nearest plane; or, for a class that wins all of its own
        votes, to the nearest of those."""
        return call_in_precision(self.dtype, _vote, self, x, gain)[2]

    def validate(self) -> None:
        """Raises `InputError` unless the arrays are one set of finite planes."""
        w, b, pairs = np.asarray(self.w), np.asarray(self.b), np.asarray(self.pairs)
        shapes = b.shape, self.margin.shape, self.gap.shape, pairs.shape[:1]
        if w.ndim != 2 or not w.size or {*shapes} != {w.shape[:1]}:
            raise InputError("the planes' arrays differ in length")
        numbers = pairs.dtype.kind == "i" and ((pairs >= 0) & (pairs < self.n_classes))
        if pairs.shape[1:] != (2,) or not np.all(numbers):
            raise InputError("the planes' pairs are not class numbers")
        if w.dtype.kind != "f" or not (np.isfinite(w).all() and np.isfinite(b).all()):
            raise InputError("the planes are not finite")
        if self.slope is not None and np.shape(self.slope) != b.shape:
            raise InputError("the planes need one slope each")


@program
def _vote(planes: Planes, x: Array, gain: Array | None) -> tuple[Array, ...]:
    def one_block(x: Array) -> tuple[Array, ...]:
        value = matmul(x, planes.w.T) + planes.b
        choice = jnp.where(value < 0, planes.pairs[:, 0], planes.pairs[:, 1])
        votes = jax.vmap(functools.partial(jnp.bincount, length=planes.n_classes))(
            choice
        )
        label = votes.argmax(1)
        found = jnp.where(jnp.isfinite(value).all(1), label, -1), votes
        if gain is None:
            return found
        own = (planes.pairs == label[:, None, None]).any(-1)
        unanimous = votes.max(1) == own.sum(1)
        room = clearance(planes.w, planes.b, x[:, None], gain)
        return *found, jnp.where(own | ~unanimous[:, None], room, jnp.inf).min(1)

    return map_blocks(one_block, as_float(x))


@program
def _scores(planes: Planes, x: Array) -> Array:
    def one_block(x: Array) -> Array:
        label, votes = _vote(planes, x, None)
        value = matmul(x, planes.w.T) + planes.b
        value *= 1 if planes.slope is None else planes.slope
        lead = jnp.zeros(votes.shape, value.dtype)
        lead = lead.at[:, planes.pairs[:, 1]].add(value)
        lead = lead.at[:, planes.pairs[:, 0]].add(-value)
        score = votes + lead / (3 * (1 + jnp.abs(lead)))
        winner = label[:, None] == jnp.arange(planes.n_classes)
        best = jnp.nextafter(score.max(1, keepdims=True), jnp.inf)
        return jnp.where(winner, best, score)

    return map_blocks(one_block, as_float(x))


@program
def _probabilities(planes: Planes, x: Array) -> Array:
    def one_block(x: Array) -> Array:
        assert planes.slope is not None
        odds = (matmul(x, planes.w.T) + planes.b) * planes.slope
        against = jnp.exp(jnp.clip(jnp.concatenate([odds, -odds], axis=1), -60, 60))
        member = planes.pairs.T.reshape(-1, 1) == jnp.arange(planes.n_classes)
        score = member.any(0) / (1 + matmul(against, member.astype(against.dtype)))
        winner = _vote(planes, x, None)[0][:, None] == jnp.arange(planes.n_classes)
        lead = jnp.where(winner, 0, score).max(1, keepdims=True)
        lead *= 1 + 8 * jnp.finfo(score.dtype).eps
        score = jnp.where(winner, jnp.maximum(score, lead), score)
        return score / score.sum(1, keepdims=True)

    return map_blocks(one_block, as_float(x))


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


def solve_pairs(
    data: Batch, pairs: Sequence[tuple[int, int]], n_rows: int, n_classes: int, C: Array
) -> Planes:
    """`one_against_one` under `jit`, with room for `n_rows` rows of any pair.

    It cannot warn, so a plane that ran out of steps gets an infinite gap.
    """

    def solve(pair: Array) -> tuple[Array, ...]:
        own = jnp.isin(data.y, pair) & (data.weight > 0)
        rows = jnp.flatnonzero(own, size=n_rows, fill_value=own.argmax())
        weight = data.weight[rows] * (jnp.arange(n_rows) < own.sum())
        plane = solve_pair(data.x[rows], data.y[rows], weight, pair, C)
        gap = jnp.where(plane.status == Status.STEP_LIMIT, jnp.inf, plane.gap)
        return plane.w, plane.b, plane.margin, gap

    both = jnp.array(pairs, jnp.int32)
    w, b, margin, gap = jax.lax.map(solve, both)
    return Planes(w=w, b=b, margin=margin, gap=gap, pairs=both, n_classes=n_classes)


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
    pairs, planes, slopes = list(itertools.combinations(members, 2)), [], []
    for pair in pairs:
        rows = np.concatenate([members[c] for c in pair])
        rows, real = pad_rows(rows, _padded_size(len(rows), x.shape[1]))
        weights = weight[rows] * real
        with jax.enable_x64(True):
            plane = jax.device_get(solve_pair(x[rows], y[rows], weights, pair, C))
        first, second = (c if class_names is None else class_names[c] for c in pair)
        check(plane, f"classes '{first}' and '{second}'")
        planes.append(plane)
        sides = np.where(y[rows] == pair[0], -1.0, 1.0)
        slopes.append(_fit_slope(sides * (x[rows] @ plane.w + plane.b), weights))
    names = "w", "b", "margin", "gap"
    arrays: dict[str, Any] = {
        name: np.stack([getattr(plane, name) for plane in planes]) for name in names
    }
    arrays |= {"pairs": np.array(pairs, np.int32), "slope": np.array(slopes)}
    return Planes(**arrays, n_classes=int(y.max()) + 1)
