"""Tree alternating optimisation (Carreira-Perpiñán and Tavallali, NeurIPS 2018).

With the rest of the tree fixed, a node matters only to the rows that exactly one of its
subtrees classifies rightly. Refitting it is a two-class problem on those rows.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxmargin import _progress
from jaxmargin.trees.hinge import regress, with_ones
from jaxmargin.trees.structure import Draft, Sample

_DEEPEST = 64  # A pass costs the square of its depth.
_NEWTON_STEPS = 3
_MOST_TABLED_PLANES = 256
_MOST_TABLE_CELLS = 2**23


def alternate(draft: Draft, sample: Sample, passes: int, penalty: float) -> Draft:
    """Refits the planes from the root down, then the leaves, `passes` times."""
    centre = sample.x.mean(0)
    x = with_ones(sample.x - centre)
    first = np.column_stack([draft.w, draft.b + draft.w @ centre])
    planes, inner, links = first.copy(), draft.inner, draft.children.ravel()
    live = Draft(planes, np.zeros(len(planes)), draft.children)
    leaves = None
    for done in range(passes):
        descend = _router(live, x)
        rows, nodes = np.arange(len(x)), np.zeros(len(x), np.intp)
        leaves = descend(rows, nodes) if leaves is None else leaves
        labels = draft.count(sample, leaves).argmax(1)
        for _ in draft.levels()[:_DEEPEST]:
            _progress.count("Refitting passes", done, passes)
            going = inner[nodes]
            rows, nodes = rows[going], nodes[going]
            own, y = leaves[rows], sample.y[rows]
            right = own >= links[2 * nodes + 1]
            other = descend(rows, links[2 * nodes + ~right])
            own_is_right = labels[own] == y
            care = own_is_right != (labels[other] == y)
            targets = np.where(right == own_is_right, 1.0, -1.0) * care
            level = Sample(x.take(rows, 0), targets, sample.weight[rows], 2)
            now_right = _refit(planes, nodes, level, penalty) >= 0
            leaves[rows] = np.where(now_right == right, own, other)
            # Keeps each node's rows together.
            order = np.concatenate(
                [np.flatnonzero(~now_right), np.flatnonzero(now_right)]
            )
            rows, nodes = rows[order], links[2 * nodes + now_right][order]
    _progress.count("Refitting passes", passes, passes)
    w, moved = planes[:, :-1], (planes != first).any(1)
    draft = dataclasses.replace(
        draft, w=w, b=np.where(moved, planes[:, -1] - w @ centre, draft.b)
    )
    return draft.without_dead_ends(draft.count(sample, leaves).sum(1) > 0)


def _router(draft: Draft, x: np.ndarray) -> Callable[..., np.ndarray]:
    """A function from rows and their first nodes to the leaves that they reach.

    For a small tree, one product finds every row's side of every plane. A pass looks
    only below the level that it has reached, where the planes have not moved yet.
    """
    inner = draft.inner
    n_planes = np.count_nonzero(inner)
    if not 0 < n_planes <= min(_MOST_TABLED_PLANES, _MOST_TABLE_CELLS // len(x)):
        return lambda rows, start: draft.descend(x.take(rows, 0), start)
    table, links = (
        (x @ draft.w[inner].T >= 0).ravel(),
        draft.children.ravel().astype(np.intp),
    )
    column = np.cumsum(inner) - 1

    def descend(rows: np.ndarray, start: np.ndarray) -> np.ndarray:
        leaves, going = start.astype(np.intp), np.flatnonzero(inner[start])
        nodes, places = leaves[going], rows * n_planes
        while len(going):
            nodes = leaves[going] = links[
                2 * nodes + table[places[going] + column[nodes]]
            ]
            further = np.flatnonzero(inner[nodes])
            going, nodes = going[further], nodes[further]
        return leaves

    return descend


def _refit(
    planes: np.ndarray, nodes: np.ndarray, level: Sample, penalty: float
) -> np.ndarray:
    """Moves each node to the soft-margin plane of its rows, and returns their w·x + b.

    A row's y is the side that it wants, or 0. The new plane may make more training
    errors; taking it even so generalises better. Only a split on one feature stays if
    it is clearly better.
    """
    if not len(nodes):
        return np.zeros(0)
    x, targets, weight = level.x, level.y, level.weight
    starts = np.flatnonzero(np.diff(nodes, prepend=-1))
    ends = np.append(starts[1:], len(x))
    parts = [x[a:b] for a, b in zip(starts.tolist(), ends.tolist(), strict=True)]
    two_sided = (
        np.minimum.reduceat(targets, starts) * np.maximum.reduceat(targets, starts) < 0
    )
    wanted = (targets != 0) & np.repeat(two_sided, ends - starts)

    def values(planes: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(np.dot, parts, planes)))

    def errors(value: np.ndarray) -> np.ndarray:
        return np.add.reduceat(weight * (wanted & (targets * value <= 0)), starts)

    new = old = planes[nodes[starts]]
    value = old_value = values(old)
    for _ in range(_NEWTON_STEPS):
        inside = np.flatnonzero(wanted & (targets * value < 1))
        root = np.sqrt(weight[inside])
        scaled, pull = x.take(inside, 0) * root[:, None], root * targets[inside]
        cuts = np.searchsorted(inside, np.append(starts, len(x))).tolist()
        spans = list(map(slice, cuts, cuts[1:]))
        pulls = np.array([pull[span] @ scaled[span] for span in spans])
        new = regress([scaled[span] for span in spans], pulls, new, penalty)
        value = values(new)
    stays = np.count_nonzero(old[:, :-1], axis=1) == 1
    if stays.any():
        stays &= errors(value) > errors(old_value) + 1
    planes[nodes[starts]] = np.where(stays[:, None], old, new)
    return np.where(np.repeat(stays, ends - starts), old_value, value)
