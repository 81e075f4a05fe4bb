"""Certificates and counterfactuals for any model that can list a row's rivals.

A rival is one way for a row to get another label: a model of another class, a leaf, or
a class. The least of the bounds on the distances to all rivals is a certified radius.
The nearest move that really changes the label is a counterfactual.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxmargin._base.arrays import is_traced, precision_of
from jaxmargin._base.buckets import bucket
from jaxmargin._moves import Moves, check_norm
from jaxmargin.errors import InputError

_BLOCK_CELLS = 2**20
_TILE_CELLS = 2**19
# A move is tried at these multiples of its length. The first clears any rounding.
_STRETCHES = 1.001, 1.01, 1.03, 1.1, 1.25, 1.6, 2.5, 5.0
_HALVINGS = 10
_PROBES = 200


class Rivals(Protocol):
    """The rivals of a block of rows. Its methods take pairs of a row and a rival.

    Attributes:
      moves: The rows, and the moves that they may make.
      screen: A quick lower bound on each distance, (rows, rivals). It is infinite for
        what is no rival of that row.
      cells: About how many numbers the work on one pair holds.
    """

    moves: Moves
    screen: np.ndarray
    cells: int

    def bound(self, rows: Any, rivals: Any, cap: np.ndarray) -> np.ndarray:
        """A tight lower bound on each distance. Work may stop once it passes `cap`."""

    def attack(self, rows: Any, rivals: Any, cap: np.ndarray) -> list[np.ndarray]:
        """Moves that should reach the rivals, best first; NaN where none is near."""


class Searchable:
    """Gives a model `certified_radius` and `counterfactual`, from its `_rivals`."""

    def _rivals(self) -> tuple[Callable[[Moves], Rivals], int]:
        """What finds the rivals of a block, and how many numbers it holds for a row."""
        raise NotImplementedError

    def _quick_radius(self, x: ArrayLike, gain: ArrayLike) -> Any:
        """A Euclidean radius with no bounds that is JAX code, if the model has one."""
        return None

    def certified_radius(
        self,
        x: ArrayLike,
        gain: ArrayLike = 1.0,
        *,
        norm: float = 2,
        bounds: Any = None,
        up_to: float = math.inf,
    ) -> Any:
        """Finds how far each row can move, in any direction, and keep its label.

        With the default `norm` and `bounds`, tangent models, trees and planes give a
        quick radius that is pure JAX. Otherwise the radius comes from a search on the
        host, which is tighter even if the bounds are infinite. Both work under `jit`.

        Args:
          x: Rows in the units of the model, (rows, features).
          gain: What the rows were multiplied by to get those units: a number, or
            (features,). A feature whose gain is 0 cannot move.
          norm: 2 for Euclidean distance, or infinity for the largest single change.
          bounds: (low, high) in the units of `x`, which no move may pass. Each is a
            number, (features,) or (rows, features).
          up_to: The largest radius of interest, which makes the search cheaper.

        Returns:
          Distances in the units before `gain`, (rows,). A row within rounding of a
          boundary gets 0, and one that the model cannot label gets NaN.
        """
        norm = check_norm(norm)
        plain = norm == 2 and bounds is None
        if plain and (quick := self._quick_radius(x, gain)) is not None:
            return quick if up_to == math.inf else quick.clip(max=up_to)
        if not is_traced(self, x, gain, bounds):
            return _radii(self, x, gain, bounds, norm, up_to)
        dtype = jax.dtypes.canonicalize_dtype(float)

        def on_host(*arguments: Any) -> np.ndarray:
            model, x, gain, bounds = jax.tree.map(np.asarray, arguments)
            radii = _radii(model, x, gain, bounds, norm, up_to)
            return (radii * (1 - np.finfo(dtype).eps)).astype(dtype)

        shape = jax.ShapeDtypeStruct(np.shape(x)[:1], dtype)
        arguments = self, x, gain, bounds
        return jax.pure_callback(on_host, shape, *arguments, vmap_method="sequential")

    def counterfactual(
        self,
        x: ArrayLike,
        gain: ArrayLike = 1.0,
        *,
        norm: float = 2,
        bounds: Any = None,
    ) -> np.ndarray:
        """Finds a row near each row that gets another label. This is host code.

        Args:
          x: As for `certified_radius`.
          gain: Likewise.
          norm: Likewise.
          bounds: Likewise.

        Returns:
          Rows in the units of the model and in float64, (rows, features). Where none
          was found, the whole row is NaN.
        """
        label = functools.partial(_labels, self)
        blocks = _blocks(self, x, gain, bounds, check_norm(norm))
        return np.concatenate([_nearest_flips(each, label) for each, _ in blocks])


def _blocks(
    model: Any, x: Any, gain: Any, bounds: Any, norm: float
) -> Iterator[tuple[Rivals, float]]:
    """Each block's rivals, for gains of at most 1; and the gain that was taken out."""
    x = np.asarray(x, float)
    if x.ndim != 2 or x.shape[1] != model.n_features:
        raise InputError(f"x must be (rows, {model.n_features}); got {x.shape}")
    gain = np.abs(np.broadcast_to(np.asarray(gain, float), x.shape[1:]))
    low, high = (
        np.broadcast_to(np.asarray(end, float), x.shape)
        for end in ((-math.inf, math.inf) if bounds is None else bounds)
    )
    (rivals_of, cells), largest = model._rivals(), float(gain.max()) or 1.0
    size = max(1, _BLOCK_CELLS // max(cells, x.shape[1]))
    for first in range(0, max(len(x), 1), size):
        rows = slice(first, first + size)
        with np.errstate(all="ignore"):
            moves = Moves.of(x[rows], gain / largest, norm, (low[rows], high[rows]))
            rivals = rivals_of(moves)
        yield rivals, largest


def _radii(
    model: Any, x: Any, gain: Any, bounds: Any, norm: float, up_to: float
) -> np.ndarray:
    found = []
    for rivals, unit in _blocks(model, x, gain, bounds, norm):
        least = _best_first(rivals, rivals.bound, up_to * unit)
        least = np.where(least >= up_to * unit, up_to, least / unit)
        found.append(np.where(np.isnan(rivals.screen).any(1), np.nan, least))
    return np.concatenate(found)


def _best_first(rivals: Rivals, measure: Callable[..., Any], cap: float) -> np.ndarray:
    """The least that `measure` gives for any of a row's rivals.

    It tries them in the order of the screen, until that rules out all the rest. A cap
    changes only between rounds, since the tiles depend on the other rows.
    """
    least, order = np.full(len(rivals.screen), cap), np.argsort(rivals.screen, axis=1)
    screen = np.take_along_axis(rivals.screen, order, axis=1)
    first, size = 0, max(1, _TILE_CELLS // rivals.cells)
    while (due := screen[:, first : 3 * first + 1] < least[:, None]).any():
        rows, places = np.nonzero(due)
        theirs = order[rows, first + places]
        together, caps = np.argsort(theirs, kind="stable"), least[rows]
        for tile in np.split(together, range(size, len(rows), size)):
            with np.errstate(all="ignore"):
                found = measure(rows[tile], theirs[tile], caps[tile])
            np.minimum.at(least, rows[tile], np.where(np.isnan(found), 0, found))
        first = 3 * first + 1
    return least


def _labels(model: Any, x: np.ndarray) -> np.ndarray:
    """`predict`, in a few sizes of program."""
    spare = bucket(len(x), factor=8) - len(x)
    with precision_of(model.dtype), np.errstate(over="ignore"):
        padded = np.pad(x.astype(model.dtype), ((0, spare), (0, 0)))
        return np.asarray(model.predict(padded))[: len(x)]


def _nearest_flips(rivals: Rivals, label: Callable[[Any], Any]) -> np.ndarray:
    moves, own = rivals.moves, label(rivals.moves.x)
    best, least = np.full(moves.x.shape, np.nan), np.full(len(own), np.inf)

    def measure(rows: np.ndarray, theirs: np.ndarray, cap: np.ndarray) -> np.ndarray:
        lengths = np.full(len(rows), np.inf)
        for proposed in rivals.attack(rows, theirs, cap):
            proposed[np.isfinite(lengths)] = np.nan
            v = stretch(moves[rows], proposed, own[rows], label, cap)
            lengths = np.fmin(lengths, length := moves.length(v))
            np.fmin.at(least, rows, length)
            best[rows[length == least[rows]]] = v[length == least[rows]]
        return lengths

    _best_first(rivals, measure, math.inf)
    if len(missed := np.flatnonzero(np.isinf(least))):
        best[missed] = _probe(moves[missed], own[missed], label)
    return moves.points(shorten(moves, best, own, label))


def _probe(moves: Moves, own: np.ndarray, label: Any) -> np.ndarray:
    """The last resort: the first of some ever longer random moves that flips a row.

    Every row tries the same moves, so that its result does not depend on the others.
    """
    found, rows = np.full(moves.x.shape, np.nan), np.arange(len(own))
    rng = np.random.default_rng(0)
    for size in np.geomspace(0.03, 1e3, _PROBES):
        tried = moves[rows].clip(size * rng.normal(size=len(moves.gain)))
        flips = _flips(moves[rows], tried, own[rows], label)
        found[rows[flips]], rows = tried[flips], rows[~flips]
    return found


def _flips(moves: Moves, v: np.ndarray, own: np.ndarray, label: Any) -> np.ndarray:
    found = label(moves.points(v)) if len(v) else own
    return (found != own) & (found >= 0)


def stretch(
    moves: Moves, v: np.ndarray, own: np.ndarray, label: Any, cap: np.ndarray
) -> np.ndarray:
    """Lengthens each move until its row loses its `own` label; NaN if it never does."""
    found, rows = np.full(v.shape, np.nan), np.arange(len(v))
    for factor in _STRETCHES:
        tried = moves[rows].clip(factor * v[rows])
        short = moves.length(tried) < cap[rows]
        rows, tried = rows[short], tried[short]
        flips = _flips(moves[rows], tried, own[rows], label)
        found[rows[flips]], rows = tried[flips], rows[~flips]
    return found


def shorten(moves: Moves, v: np.ndarray, own: np.ndarray, label: Any) -> np.ndarray:
    """Cuts moves that change the label back to just past where they first do."""
    v, rows = v.copy(), np.flatnonzero(np.isfinite(v).all(1))
    rows = rows[_flips(moves[rows], 0.99 * v[rows], own[rows], label)]
    low, high, some = np.zeros((len(rows), 1)), np.ones((len(rows), 1)), moves[rows]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        flips = _flips(some, middle * v[rows], own[rows], label)[:, None]
        low, high = np.where(flips, low, middle), np.where(flips, middle, high)
    cut = _STRETCHES[0] * high * v[rows]
    flips = _flips(some, cut, own[rows], label) & (high[:, 0] < 1)
    v[rows[flips]] = cut[flips]
    return v
