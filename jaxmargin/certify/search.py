"""Finding radii and counterfactuals, by going through a row's rivals, nearest first.

A rival is one way for a row to get another label: a model of another class, a leaf, or
a class. The least of the bounds on the distances to all rivals is a certified radius.
The nearest move that really changes the label is a counterfactual.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin import prototypes
from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import bucket
from jaxmargin._base.cores import spread
from jaxmargin._base.derivatives import untraced
from jaxmargin.certify.curves import Curves, PrototypeRivals
from jaxmargin.certify.leaves import Leaves, TreeRivals
from jaxmargin.certify.moves import Bounds, Floats, Ints, Moves, check_norm
from jaxmargin.certify.tangents import TangentRivals
from jaxmargin.certify.votes import VoteRivals
from jaxmargin.errors import InputError
from jaxmargin.qp.planes import Planes
from jaxmargin.tangent.models import TangentModel
from jaxmargin.trees.tree import Tree

Labeller = Callable[[Floats], Ints]
Searched = TangentModel | Tree | Planes | prototypes.Model

_BLOCK_CELLS = 2**20
_TILE_CELLS = 2**19
# A move is tried at these multiples of its length. The first clears any rounding.
_STRETCHES = 1.001, 1.01, 1.03, 1.1, 1.25, 1.6, 2.5, 5.0
_HALVINGS = 10
_PROBES = np.geomspace(0.03, 1e3, 200)


class Rivals(Protocol):
    """The rivals of a block of rows. Its methods take pairs of a row and a rival.

    Attributes:
      moves: The rows, and the moves that they may make.
      screen: A quick lower bound on each distance, (rows, rivals). It is infinite for
        what is no rival of that row.
      classes: The label that each rival would give, (rivals,).
      cells: About how many numbers the work on one pair holds.
    """

    moves: Moves
    screen: Floats
    classes: Ints
    cells: int

    def bound(self, rows: Ints, rivals: Ints, cap: Floats) -> Floats:
        """A tight lower bound on each distance. Work may stop once it passes `cap`."""

    def attack(self, rows: Ints, rivals: Ints, cap: Floats) -> list[Floats]:
        """Moves that should reach the rivals, best first; NaN where none is near."""


# For each type of model: what finds the rivals of a block of rows, and about how many
# numbers that holds for a row.
SEARCHES: dict[type, Callable[[Any], tuple[Callable[[Moves], Rivals], int]]] = {
    TangentModel: lambda m: (partial(TangentRivals, m), math.prod(m.vectors.shape[:2])),
    Tree: lambda m: (partial(TreeRivals, Leaves(m)), len(m.b)),
    Planes: lambda m: (partial(VoteRivals, m), 4 * m.n_classes**2),
    prototypes.Model: lambda m: (
        partial(PrototypeRivals, Curves(m)),
        math.prod(m.members.prototypes.shape[:3]) + len(m.members.units),
    ),
}


def kind_of(model: object) -> type | None:
    """The type under which `SEARCHES` lists a model, if it does."""
    return next((kind for kind in SEARCHES if isinstance(model, kind)), None)


@untraced
def certified_radius(
    model: Searched,
    x: ArrayLike,
    gain: ArrayLike = 1.0,
    *,
    norm: float = 2,
    bounds: Bounds | None = None,
    up_to: float = math.inf,
) -> Floats:
    """Searches for how far each row can move, in any direction, and keep its label.

    It is tighter than a model's own `certified_radius`, but cannot run under `jit`.

    Args:
      model: A `TangentModel`, `Tree`, `qp.Planes` or `prototypes.Model`.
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
    found = []
    for rivals, unit in _blocks(model, x, gain, bounds, check_norm(norm)):
        least = _best_first(rivals, rivals.bound, up_to * unit, on_every_core=True)
        least = np.where(least >= up_to * unit, up_to, least / unit)
        found.append(np.where(np.isnan(rivals.screen).any(1), np.nan, least))
    return np.concatenate(found)


@untraced
def counterfactual(
    model: Searched,
    x: ArrayLike,
    gain: ArrayLike = 1.0,
    *,
    norm: float = 2,
    bounds: Bounds | None = None,
    predict: Labeller | None = None,
    target: int | None = None,
) -> Floats:
    """Searches for a row near each row that gets another label.

    Args:
      model: As for `certified_radius`.
      x: Likewise.
      gain: Likewise.
      norm: Likewise.
      bounds: Likewise.
      predict: What checks the labels, in place of `model.predict`.
      target: The class number to reach; by default any other.

    Returns:
      Rows in the units of the model and in float64, (rows, features). Where none was
      found, the whole row is NaN.
    """

    def label(x: Floats) -> Ints:
        spare = bucket(len(x), factor=8) - len(x)  # So there are few sizes of program.
        with precision_of(model.dtype), np.errstate(over="ignore"):
            padded = np.pad(x.astype(model.dtype), ((0, spare), (0, 0)))
            found = np.asarray((predict or model.predict)(padded))[: len(x)]
        return as_hit_or_miss(found, target)

    found = []
    for rivals, _ in _blocks(model, x, gain, bounds, check_norm(norm)):
        if target is not None:
            rivals.screen[:, rivals.classes != target] = np.inf
        found.append(_nearest_flips(rivals, label))
    return np.concatenate(found)


def as_hit_or_miss(labels: Ints, target: int | None) -> Ints:
    """Labels in which all classes but the `target` are one, so any flip reaches it."""
    return labels if target is None else np.where(labels < 0, -1, labels == target)


def _blocks(
    model: Searched, x: ArrayLike, gain: ArrayLike, bounds: Bounds | None, norm: float
) -> Iterator[tuple[Rivals, float]]:
    """Each block's rivals, for gains of at most 1; and the gain that was taken out."""
    if (kind := kind_of(model)) is None:
        raise InputError(f"there is no search for a {type(model).__name__}")
    x = np.asarray(x, float)
    if x.ndim != 2 or x.shape[1] != model.n_features:
        raise InputError(f"x must be (rows, {model.n_features}); got {x.shape}")
    gain = np.abs(np.broadcast_to(np.asarray(gain, float), x.shape[1:]))
    (rivals_of, cells), largest = SEARCHES[kind](model), float(gain.max()) or 1.0
    size = max(1, _BLOCK_CELLS // max(cells, x.shape[1]))
    bounds = (-math.inf, math.inf) if bounds is None else bounds
    ends = [np.broadcast_to(end, x.shape) for end in bounds]
    for first in range(0, max(len(x), 1), size):
        own, low, high = (a[first : first + size] for a in (x, *ends))
        with np.errstate(all="ignore"):
            rivals = rivals_of(Moves.of(own, gain / largest, norm, (low, high)))
        yield rivals, largest


def _best_first(
    rivals: Rivals,
    measure: Callable[..., Floats],
    cap: float,
    on_every_core: bool = False,
) -> Floats:
    """The least that `measure` gives for any of a row's rivals.

    It tries them in the order of the screen, until that rules out all the rest. A cap
    changes only between rounds, since the tiles depend on the other rows.
    """
    least, order = np.full(len(rivals.screen), cap), np.argsort(rivals.screen, axis=1)
    screen = np.take_along_axis(rivals.screen, order, axis=1)
    # In threads, tiles are larger, so that less time is spent under Python's lock.
    each, cells = (spread, 4 * _TILE_CELLS) if on_every_core else (map, _TILE_CELLS)
    first, size = 0, max(1, cells // rivals.cells)

    def measured(arguments: tuple[Ints, Ints, Floats]) -> Floats:
        with np.errstate(all="ignore"):
            return measure(*arguments)

    while (due := screen[:, first : 3 * first + 1] < least[:, None]).any():
        rows, places = np.nonzero(due)
        theirs = order[rows, first + places]
        together, caps = np.argsort(theirs, kind="stable"), least[rows]
        tiles = np.split(together, range(size, len(rows), size))
        work = [(rows[tile], theirs[tile], caps[tile]) for tile in tiles]
        for tile, found in zip(tiles, each(measured, work), strict=True):
            np.minimum.at(least, rows[tile], np.where(np.isnan(found), 0, found))
        first = 3 * first + 1
    return least


def _nearest_flips(rivals: Rivals, label: Labeller) -> Floats:
    moves, own = rivals.moves, label(rivals.moves.x)
    best, least = np.full(moves.x.shape, np.nan), np.full(len(own), np.inf)

    def measure(rows: Ints, theirs: Ints, cap: Floats) -> Floats:
        lengths = np.full(len(rows), np.inf)
        for proposed in rivals.attack(rows, theirs, cap):
            proposed[np.isfinite(lengths)] = np.nan
            tries = (factor * proposed for factor in _STRETCHES)
            v = _first_flips(moves[rows], tries, own[rows], label, cap)
            lengths = np.fmin(lengths, length := moves.length(v))
            np.fmin.at(least, rows, length)
            best[rows[length == least[rows]]] = v[length == least[rows]]
        return lengths

    _best_first(rivals, measure, math.inf)
    if len(missed := np.flatnonzero(np.isinf(least))):
        # The last resort is ever longer random moves. Every row tries the same ones, so
        # that its result does not depend on the others.
        rng, some = np.random.default_rng(0), moves[missed]
        ways = (size * rng.normal(size=len(moves.gain)) for size in _PROBES)
        tries = (np.broadcast_to(way, some.x.shape) for way in ways)
        best[missed] = _first_flips(some, tries, own[missed], label, least[missed])
    return moves.points(shorten(moves, best, own, label))


def flips(moves: Moves, v: Floats, own: Ints, label: Labeller) -> np.ndarray:
    """Whether each move gives its row a label other than its `own`."""
    found = label(moves.points(v)) if len(v) else own
    return (found != own) & (found >= 0)


def _first_flips(
    moves: Moves, tries: Iterable[Floats], own: Ints, label: Labeller, cap: Floats
) -> Floats:
    """Each row's first try that flips it, before one reaches its `cap`; or else NaN."""
    found, rows = np.full(moves.x.shape, np.nan), np.arange(len(own))
    for v in tries:
        tried = moves[rows].clip(v[rows])
        short = moves.length(tried) < cap[rows]
        rows, tried = rows[short], tried[short]
        flipped = flips(moves[rows], tried, own[rows], label)
        found[rows[flipped]], rows = tried[flipped], rows[~flipped]
    return found


def shorten(moves: Moves, v: Floats, own: Ints, label: Labeller) -> Floats:
    """Cuts moves that change the label back to just past where they first do."""
    v, rows = v.copy(), np.flatnonzero(np.isfinite(v).all(1))
    rows = rows[flips(moves[rows], 0.99 * v[rows], own[rows], label)]
    low, high, some = np.zeros((len(rows), 1)), np.ones((len(rows), 1)), moves[rows]
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        flipped = flips(some, middle * v[rows], own[rows], label)[:, None]
        low, high = np.where(flipped, low, middle), np.where(flipped, middle, high)
    cut = _STRETCHES[0] * high * v[rows]
    flipped = flips(some, cut, own[rows], label) & (high[:, 0] < 1)
    v[rows[flipped]] = cut[flipped]
    return v
