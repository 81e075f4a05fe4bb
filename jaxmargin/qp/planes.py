"""A classifier of several classes: one plane for each pair of them, and a vote."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import T, as_float, call_in_precision, map_blocks, matmul
from jaxmargin._base.containers import container, static, stored
from jaxmargin.errors import InputError, check_single
from jaxmargin.margins import clearance


@stored("Planes")
@container
class Planes:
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
        return call_in_precision(self.dtype, vote, self, x, None)[0]

    def votes(self, x: ArrayLike) -> Array:
        """Counts the planes that vote for each class.

        Args:
          x: Rows in the units that the planes were fitted in, (rows, features).

        Returns:
          The counts, (rows, classes).
        """
        return call_in_precision(self.dtype, vote, self, x, None)[1]

    def scores(self, x: ArrayLike) -> Array:
        """Grades each class's votes by how far the row is from that class's planes.

        The grade is under a third of a vote, so a score rounds to the votes. Where
        votes tie, the scores of the classes that lose the tie stay below the winner's.

        Args:
          x: Rows in the units that the planes were fitted in, (rows, features).

        Returns:
          Scores whose largest entry is the predicted class, (rows, classes).
        """
        return call_in_precision(self.dtype, grade, self, x)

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
        return call_in_precision(self.dtype, couple, self, x)

    def certified_radius(self, x: ArrayLike, gain: ArrayLike = 1.0) -> Array:
        """How far each row is from the nearest plane that could change its label.

        Args:
          x: As for `predict`.
          gain: What the rows were multiplied by to get their units: a number, or
            (features,).

        Returns:
          Euclidean distances in the units before `gain`, less rounding: (rows,).
        """
        return call_in_precision(self.dtype, vote, self, x, gain)[2]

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


@jax.jit
def vote(planes: Planes, x: Array, gain: Array | None) -> tuple[Array, ...]:
    """Each row's label, its votes and, given a `gain`, its radius."""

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

    return _in_blocks(one_block, planes, x)


@jax.jit
def grade(planes: Planes, x: Array) -> Array:
    """`Planes.scores`."""

    def one_block(x: Array) -> Array:
        label, votes = vote(planes, x, None)
        value = matmul(x, planes.w.T) + planes.b
        value *= 1 if planes.slope is None else planes.slope
        lead = jnp.zeros(votes.shape, value.dtype)
        lead = lead.at[:, planes.pairs[:, 1]].add(value)
        lead = lead.at[:, planes.pairs[:, 0]].add(-value)
        score = votes + lead / (3 * (1 + jnp.abs(lead)))
        winner = label[:, None] == jnp.arange(planes.n_classes)
        best = score.max(1, keepdims=True)
        fixed = jax.lax.stop_gradient(best)
        best += jnp.nextafter(fixed, jnp.inf) - fixed
        return jnp.where(winner, best, score)

    return _in_blocks(one_block, planes, x)


@jax.jit
def couple(planes: Planes, x: Array) -> Array:
    """`Planes.probabilities`."""

    def one_block(x: Array) -> Array:
        if planes.slope is None:
            return jnp.full((len(x), planes.n_classes), jnp.nan)
        odds = (matmul(x, planes.w.T) + planes.b) * planes.slope
        against = jnp.exp(jnp.clip(jnp.concatenate([odds, -odds], axis=1), -60, 60))
        member = planes.pairs.T.reshape(-1, 1) == jnp.arange(planes.n_classes)
        score = member.any(0) / (1 + matmul(against, member.astype(against.dtype)))
        winner = vote(planes, x, None)[0][:, None] == jnp.arange(planes.n_classes)
        lead = jnp.where(winner, 0, score).max(1, keepdims=True)
        lead *= 1 + 8 * jnp.finfo(score.dtype).eps
        score = jnp.where(winner, jnp.maximum(score, lead), score)
        return score / score.sum(1, keepdims=True)

    return _in_blocks(one_block, planes, x)


def _in_blocks(f: Callable[[Array], T], planes: Planes, x: Array) -> T:
    check_single("model", planes.w.ndim - 2)
    return map_blocks(f, as_float(x))
