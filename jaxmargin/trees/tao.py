"""Tree alternating optimisation (Carreira-Perpiñán and Tavallali, NeurIPS 2018).

With the rest of the tree fixed, a node matters only to the rows that exactly one of its
subtrees classifies rightly. Refitting it is a two-class problem on those rows.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np

from jaxmargin._base import progress
from jaxmargin.trees.hinge import centre_of, lift, owners, regress
from jaxmargin.trees.structure import Draft, Question, Rows, Sample, Sparse, dots

_DEEPEST = 64  # A pass costs the square of its depth.
_NEWTON_STEPS = 3
_MOST_TABLED_PLANES = 256
_MOST_TABLE_CELLS = 2**23


def alternate(draft: Draft, sample: Sample, passes: int, penalty: float) -> Draft:
    """Refits the planes from the root down, then the leaves, `passes` times."""
    centre = centre_of(sample.x)
    x = lift(sample.x, centre, np.sqrt(sample.weight))
    first = np.column_stack([draft.w, draft.b + draft.w @ centre])
    planes, leaves = first.copy(), np.zeros(len(x), np.intp)
    for done in range(passes):
        report = functools.partial(progress.count, "Refitting passes", done, passes)
        _one_pass(draft, planes, x, sample, leaves, penalty, report)
    progress.count("Refitting passes", passes, passes)
    w, moved = planes[:, :-1], (planes != first).any(1)
    draft = dataclasses.replace(
        draft, w=w, b=np.where(moved, planes[:, -1] - w @ centre, draft.b)
    )
    return draft.without_dead_ends(draft.count(sample, leaves).sum(1) > 0)


def _one_pass(
    draft: Draft,
    planes: np.ndarray,
    x: Rows,
    sample: Sample,
    leaves: np.ndarray,
    penalty: float,
    report: Callable[[], None],
) -> None:
    """Refits `planes`, and moves the rows to their new `leaves`, both in place."""
    inner, links, y = draft.inner, draft.children.ravel().astype(np.intp), sample.y
    is_right, root = _sides(planes, inner, x), np.sqrt(sample.weight)
    rows, nodes, others = np.arange(len(x)), np.zeros_like(leaves), leaves.copy()

    def is_inner(rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return inner[nodes]

    draft.walk(leaves, rows, is_inner, is_right)
    labels = draft.count(sample, leaves).argmax(1)
    labels[inner] = -1
    is_label = labels[:, None] == np.arange(sample.n_classes)
    below = (draft.sum_up(is_label) & inner[:, None]).ravel()

    def has_hope(rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """A row can stop, as a mistake, where no leaf below has its class."""
        return below[nodes * sample.n_classes + y[rows]]

    for _ in draft.levels()[:_DEEPEST]:
        report()
        going = inner[nodes]
        rows, nodes = rows[going], nodes[going]
        own, wanted = leaves[rows], y[rows]
        right = own >= links[2 * nodes + 1]
        others[rows] = links[2 * nodes + ~right]
        draft.walk(others, rows, has_hope, is_right)
        own_is_right = labels[own] == wanted
        care = own_is_right != (labels[others[rows]] == wanted)
        goals = np.where(right == own_is_right, 1.0, -1.0) * care * root[rows]
        now_right = _refit(planes, nodes, x.take(rows, 0), goals, penalty) >= 0
        crossed = rows[now_right != right]
        leaves[crossed] = others[crossed]
        draft.walk(leaves, crossed, is_inner, is_right)
        order = now_right.argsort(kind="stable")  # Keeps each node's rows together.
        rows, nodes = rows[order], links[2 * nodes + now_right][order]


def _sides(planes: np.ndarray, inner: np.ndarray, x: Rows) -> Question:
    """A function that tells whether rows lie to the right of their nodes' planes.

    For a small tree, one product finds every row's side of every plane. A pass looks
    only below the level that it has reached, where the planes have not moved yet.
    """
    n_planes = np.count_nonzero(inner)
    most = min(_MOST_TABLED_PLANES, _MOST_TABLE_CELLS // len(x))
    if isinstance(x, Sparse) or n_planes > most:
        return lambda rows, nodes: dots(x, rows, planes, nodes) >= 0
    table, column = (x @ planes[inner].T >= 0).ravel(), np.cumsum(inner) - 1
    return lambda rows, nodes: table[rows * n_planes + column[nodes]]


def _refit(
    planes: np.ndarray, nodes: np.ndarray, x: Rows, goals: np.ndarray, penalty: float
) -> np.ndarray:
    """Moves each node to the soft-margin plane of its rows, and returns their values.

    A goal has the sign of the side that its row wants, or is 0. The new plane may make
    more training errors; taking it even so generalises better. Only a split on one
    feature stays if it is clearly better.
    """
    if not len(nodes):
        return np.zeros(0)
    starts = np.append(0, (nodes[1:] != nodes[:-1]).nonzero()[0] + 1)
    cuts = np.hstack([starts, len(nodes)])
    sizes, values = np.diff(cuts), _evaluator(x, cuts)
    lowest, highest = (f.reduceat(goals, starts) for f in (np.minimum, np.maximum))
    goals = goals * ((lowest < 0) & (highest > 0)).repeat(sizes)

    def errors(value: np.ndarray) -> np.ndarray:
        return np.add.reduceat(goals * goals * (goals * value <= 0), starts)

    old = planes[nodes[starts]]
    value = old_value = values(old)
    new, before = old.copy(), np.zeros(len(nodes), bool)
    for _ in range(_NEWTON_STEPS):
        short = goals * (goals - value) > 0
        due = np.logical_or.reduceat(short != before, starts)
        if not due.any():
            break
        rows = (short & due.repeat(sizes)).nonzero()[0]
        own = rows.searchsorted(cuts[np.append(due, True)])
        new[due] = regress(x.take(rows, 0), goals[rows], own, new[due], penalty)
        value, before = values(new), short
    stays = np.count_nonzero(old[:, :-1], axis=1) == 1
    if stays.any():
        stays &= errors(value) > errors(old_value) + 1
    planes[nodes[starts]] = np.where(stays[:, None], old, new)
    return np.where(stays.repeat(sizes), old_value, value)


def _evaluator(x: Rows, cuts: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from planes to their products with their own spans of the rows."""
    if isinstance(x, Sparse):
        rows, nodes = np.arange(len(x)), owners(cuts)
        return lambda planes: dots(x, rows, planes, nodes)
    parts = [x[a:b] for a, b in itertools.pairwise(cuts.tolist())]
    return lambda planes: np.concatenate(list(map(np.ndarray.dot, parts, planes)))
