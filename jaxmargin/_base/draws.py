"""The ways to hold out or draw rows.

A seed must keep picking the same rows in every release. Otherwise a resumed run would
be tested on rows that it had trained on.
"""

import numpy as np
from numpy.random import Generator


def shuffled(eligible: np.ndarray, rng: Generator) -> np.ndarray:
    """The numbers of the rows in a mask, in random order."""
    return rng.permutation(np.flatnonzero(eligible))


def stratified_order(
    y: np.ndarray, rng: Generator, eligible: np.ndarray | None = None
) -> np.ndarray:
    """Row numbers, class by class, and shuffled within each class.

    Rows that are evenly spaced in this order have each class in its proportion.
    """
    order = shuffled(np.ones(len(y), bool) if eligible is None else eligible, rng)
    return order[np.argsort(y[order], kind="stable")]


def evenly_spaced(order: np.ndarray, size: int) -> np.ndarray:
    """So many entries of an order, one from the middle of each equal stretch."""
    return order[((np.arange(size) + 0.5) * len(order) / max(1, size)).astype(int)]


def deal(
    y: np.ndarray,
    parts: int,
    rng: Generator,
    eligible: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Each row's stratified fold, from 0; -1 for a row that is not eligible.

    Rows with equal `groups` get one fold, and those of a group below 0 get none. With
    few groups, some folds are empty.
    """
    if groups is not None:
        eligible = (groups >= 0) & (True if eligible is None else eligible)
        classes, group = of_groups(y[eligible], groups[eligible])
        part = np.full(len(y), -1)
        part[eligible] = deal(classes, parts, rng)[group]
        return part
    order, part = stratified_order(y, rng, eligible), np.full(len(y), -1)
    part[order] = np.arange(len(order)) % parts
    return part


def of_groups(y: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The class that stands for each group, and each row's group, counted from 0.

    A group stands for the class that has the fewest rows of all those that it holds.
    """
    order = np.argsort(np.bincount(y)[y], kind="stable")
    names, first = np.unique(groups[order], return_index=True)
    return y[order[first]], np.searchsorted(names, groups)


def share_of_each_class(
    y: np.ndarray, eligible: np.ndarray, fraction: float, rng: Generator
) -> np.ndarray:
    """A mask of a share of each class's eligible rows. One of them always stays."""
    held = np.zeros(len(y), bool)
    for label in np.unique(y[eligible]) if fraction else ():
        members = shuffled((y == label) & eligible, rng)
        held[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    return held


def share_at_random(
    y: np.ndarray, eligible: np.ndarray, fraction: float, rng: Generator
) -> np.ndarray:
    """A mask of a share of the eligible rows, drawn without regard to their classes.

    Such rows are exchangeable with new ones. But a class always keeps one of its own.
    """
    held = np.zeros(len(y), bool)
    if fraction:
        order = shuffled(eligible, rng)
        held[order[: round(fraction * len(order))]] = True
        held[order[::-1][np.unique(y[order[::-1]], return_index=True)[1]]] = False
    return held


def draw(
    y: np.ndarray, eligible: np.ndarray, size: int, least: int, rng: Generator
) -> np.ndarray:
    """About `size` eligible rows, with `least` of each class that has so many."""
    share, picks = size / np.count_nonzero(eligible), []
    for label in np.flatnonzero(np.bincount(y, eligible)):
        members = np.flatnonzero(eligible & (y == label))
        count = max(min(least, size // 8), int(np.ceil(share * len(members))))
        picks.append(rng.choice(members, min(count, len(members)), replace=False))
    return np.sort(np.concatenate(picks))


def strata(y: np.ndarray, count: int) -> np.ndarray:
    """Numbers from 0 for up to so many ranges of a quantity, with about equal rows.

    There are at least two, unless all the values are the same.
    """
    edges = np.quantile(y, np.arange(1, max(count, 2)) / max(count, 2), method="lower")
    below_top = y.max(where=y < y.max(), initial=y.min())
    return np.searchsorted(np.unique(np.minimum(edges, below_top)), y).astype(np.int32)
