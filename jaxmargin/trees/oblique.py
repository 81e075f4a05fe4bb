"""OC1: oblique splits by hill climbing (Murthy, Kasif and Salzberg, 1994)."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmargin._base.buckets import bucket
from jaxmargin._base.derivatives import untraced
from jaxmargin._base.draws import evenly_spaced, of_groups, stratified_order
from jaxmargin.errors import check_choice, check_count, check_number
from jaxmargin.trees import pruning
from jaxmargin.trees.climbing import climb
from jaxmargin.trees.growth import grow
from jaxmargin.trees.impurities import IMPURITIES, Impurity
from jaxmargin.trees.splits import Split, axis_split, split_along, split_at
from jaxmargin.trees.structure import Draft, Sample, make_sample
from jaxmargin.trees.tree import Tree

_MOST_FAST_ROWS = 1024
_LEAST_HELD_OUT = 5


class Refinements(NamedTuple):
    """What this library adds to the published algorithm. Each can be switched off.

    Attributes:
      histogram: Climb by a histogram of steps, on a sample of a large node's rows.
      shift: Climb on features whose mean at the node is 0.
      scale: Climb on features whose deviation at the node is 1.
      cross: Take a move of equal impurity only if the plane crosses a row.
      centre: Move the final plane to its best threshold, halfway between two rows.
      widest: Of axis-parallel splits with equal impurity, take the widest gap.
      stratify: Hold out the same share of each class for pruning.
    """

    histogram: bool = True
    shift: bool = True
    scale: bool = True
    cross: bool = True
    centre: bool = True
    widest: bool = True
    stratify: bool = True


SEARCHES = {
    "fast": Refinements(),
    "exact": Refinements(histogram=False),
    "published": Refinements._make(False for _ in Refinements._fields),
}


@untraced
def oc1(
    x: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    seed: int,
    impurity: str = "twoing",
    restarts: int = 20,
    jumps: int = 5,
    search: str | Refinements = "fast",
    prune: bool = True,
    prune_fraction: float = 0.1,
    groups: ArrayLike | None = None,
) -> Tree:
    """Grows a tree by OC1, which looks for each plane by hill climbing on an impurity.

    It cannot be called under `jit`, though the search at each node is compiled.

    Args:
      x: (rows, features).
      y: Class numbers from 0, (rows,).
      weight: Sample weights, (rows,).
      seed: Seeds every random choice, so that it fixes the tree.
      impurity: How a split is scored: twoing, information_gain, gini, max_minority,
        sum_minority or sum_of_variances.
      restarts: Hill climbs at each node; 0 gives an axis-parallel tree.
      jumps: Random directions to try at each local minimum.
      search: "fast" climbs by a histogram of steps, on at most 1,024 rows. "exact"
        sorts all rows, and also takes moves of equal impurity. "published" follows
        OC1's paper: it is "exact" without any of this library's refinements, so it
        climbs on the features as they are given. The tree study passes `Refinements`,
        to switch them off one at a time.
      prune: Whether to keep the smallest subtree that does best on held-out rows. If
        not, or if under 5 rows would be held out, the tree grows on all rows until the
        only errors are on identical rows with different labels.
      prune_fraction: The share of the rows to hold out for that, from 0 to 0.9.
      groups: A whole number for each row, (rows,). Rows that share one, such as a
        patient's visits, are held out together for pruning; below 0, never.

    Returns:
      A float64 tree in the units of `x`. Its counts and margins are of all the rows.

    Raises:
      InputError: A setting is out of range, or the rows, labels or weights are invalid.
    """
    check_choice("impurity", impurity, IMPURITIES)
    if not isinstance(search, Refinements):
        check_choice("search", search, SEARCHES)
        search = SEARCHES[search]
    check_number("prune_fraction", prune_fraction, 0, 0.9)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    sample = make_sample(x, y, weight, groups)
    splitter = functools.partial(
        oblique_split,
        impurity=IMPURITIES[impurity],
        restarts=check_count("restarts", restarts, 0),
        jumps=check_count("jumps", jumps, 0),
        search=search,
        n_classes=sample.n_classes,
    )
    held = _held_out(sample, prune_fraction if prune else 0, search.stratify, rng)
    rest = sample.take(~held)
    draft = grow(Draft.leaf(rest.x.shape[1]), rest, splitter, rng, on_every_core=True)
    if held.any():
        prices, errors = pruning.held_out_errors(draft, rest, sample.take(held))
        best = errors <= errors.min() + 1e-9 * errors.max()
        draft = pruning.prune_at(draft, rest, prices[best].max())
    return draft.measured(sample)


def _held_out(
    sample: Sample, fraction: float, stratify: bool, rng: np.random.Generator
) -> np.ndarray:
    """A mask of the rows to prune on: a share of the rows, or of their groups."""
    if round(fraction * len(sample)) < _LEAST_HELD_OUT:
        return np.zeros(len(sample), bool)
    strata = sample.y if stratify else np.zeros_like(sample.y)
    group, eligible = np.arange(len(sample)), np.ones(len(sample), bool)
    if sample.groups is not None:
        strata, group = of_groups(strata, sample.groups)
        eligible = ~np.isin(np.arange(len(strata)), group[sample.groups < 0])
    order = stratified_order(strata, rng, eligible)
    n_held = min(max(1, round(fraction * len(order))), len(order), len(strata) - 1)
    return np.isin(group, evenly_spaced(order, n_held))


def oblique_split(
    node: Sample,
    rng: np.random.Generator,
    *,
    impurity: Impurity,
    restarts: int,
    jumps: int,
    search: Refinements,
    n_classes: int,
) -> Split | None:
    """The best axis-parallel split, unless hill climbing finds a better plane."""
    n, d = node.x.shape
    exact = not search.histogram
    # With weights of mean 1, the float32 search neither overflows nor underflows.
    node = Sample(node.x, node.y, node.weight / node.weight.mean(), node.n_classes)
    axis = axis_split(node, impurity, widest=search.widest)
    if axis is None or not restarts or n < 2 * d or d == 1 or _perfect(node, axis):
        return axis

    part = node
    if n > _MOST_FAST_ROWS and not exact:
        part = node.take(rng.choice(n, _MOST_FAST_ROWS, replace=False))
    x, centre, gain = _standardised(part.x, search)

    size = bucket(len(part), factor=4)
    dtype = np.float64 if exact else np.float32
    columns, y = np.ones((d + 1, size), dtype), np.zeros(size, np.int32)
    weight = np.zeros(size, dtype)
    columns[:d, : len(part)] = x.T
    y[: len(part)], weight[: len(part)] = part.y, part.weight
    starts = rng.uniform(-1, 1, (restarts, d + 1))
    starts[0] = np.append(axis.w, (axis.w @ centre + axis.b) * (axis.w @ gain))
    # Stocks of prime length seldom pair one direction with one scale twice.
    directions = rng.uniform(-1, 1, (61, d + 1)) * np.sqrt(3 / (d + 1))
    with jax.enable_x64(exact):
        planes, scores = jax.device_get(
            climb(
                columns,
                y,
                weight,
                *(a.astype(dtype) for a in (starts, directions, rng.random(251))),
                np.int32(jumps),
                np.bool_(search.cross),
                n_classes,
                impurity,
                exact,
            )
        )
    w, b = planes[scores.argmin(), :d] * gain, planes[scores.argmin(), d]
    if search.centre:
        oblique = split_along(node, w, impurity)
    else:
        oblique = split_at(node, w, b - w @ centre, impurity)
    if oblique and oblique.impurity < axis.impurity - 1e-12 * abs(axis.impurity):
        return oblique
    return axis


def _standardised(
    x: np.ndarray, search: Refinements
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(x - centre) * gain, without overflow; the centre; and the gain."""
    mean = x.mean(0)
    centre = mean if search.shift else np.zeros_like(mean)
    if not search.scale:
        return x - centre, centre, np.ones_like(mean)
    varies = np.ptp(x, axis=0) > 0
    reach = np.where(varies, np.abs(x - mean).max(0), np.inf)
    unit = (x - centre) / reach
    deviation = np.where(varies, unit.std(0), 1)
    return unit / deviation, centre, 1 / (reach * deviation)


def _perfect(node: Sample, split: Split) -> bool:
    left = node.x @ split.w + split.b < 0
    return (
        node.n_classes == 2 and np.count_nonzero(left ^ (node.y == 0)) % len(left) == 0
    )
