"""Splits by a soft-margin plane between two groups of a node's classes."""

import numpy as np

from jaxmargin.trees import hinge
from jaxmargin.trees.impurities import information_gain
from jaxmargin.trees.splits import Split, axis_split, split_along, split_at
from jaxmargin.trees.structure import Rows, Sample

_GROUPINGS = 8
_REGROUPINGS = 2
_MOST_ROWS = 1024
_AXIS_PRICE = 8.0  # In bits: what a split on one feature must save to be chosen.


def _groupings(
    x: Rows, root: np.ndarray, member: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Ways to put the classes in two groups, (ways, classes); True is the right."""
    c = len(member)
    if 2 ** (c - 1) - 1 <= _GROUPINGS:
        return (np.arange(1, 2 ** (c - 1))[:, None] >> np.arange(c) & 1) == 1
    totals = member.sum(1, keepdims=True)
    sums = np.array([own @ x for own in member / root])
    sums[:, :-1] -= totals * (1 / root @ x)[:-1] / len(x)  # Centres the rare features.
    spread = sums / np.sqrt(totals + 1e-300)
    axes = np.linalg.eigh(spread @ spread.T)[1][:, : -_GROUPINGS // 2 - 1 : -1].T
    drawn = rng.normal(size=(_GROUPINGS - len(axes) - 1, x.shape[1])) @ spread.T
    ways = np.concatenate([axes > 0, drawn > 0, [np.arange(c) == 0]])
    # The normal for an empty group would be rounding error, and a repeat adds nothing.
    different = {way.tobytes(): way for way in ways ^ ways[:, :1] if way.any()}
    return np.array(list(different.values()))


def _best_grouping(
    x: Rows,
    root: np.ndarray,
    y: np.ndarray,
    member: np.ndarray,
    penalty: float,
    rng: np.random.Generator,
) -> tuple[np.ndarray, hinge.Fit]:
    """The grouping whose rough plane leaves the least entropy, and that plane."""
    groups, totals = _groupings(x, root, member, rng), member.sum(1)
    for done in range(_REGROUPINGS if len(member) > 2 else 1):
        goals = np.where(groups, 1.0, -1.0).take(y, 1) * root
        if not done:
            fit = hinge.first_step(x, goals, penalty)
        fit = hinge.take_steps(x, goals, fit, penalty, 2 if done else 1)
        right = (fit.values >= 0) @ member.T
        moved = right > totals / 2
        one_sided = (moved == moved[:, :1]).all(1, keepdims=True)
        fitted, groups = groups, np.where(one_sided, groups, moved)
        if (groups == fitted).all():
            break
    best = information_gain(np.maximum(totals - right, 0).T, right.T).argmin()
    return groups[best], hinge.Fit(*(field[best, None] for field in fit))


def margin_split(
    node: Sample, rng: np.random.Generator, *, penalty: float
) -> Split | None:
    """The plane that leaves the least entropy, of those between some groupings.

    After each fit, a class moves to the side that holds most of it. One feature alone
    is taken only if it is clearly better, or if no plane divides the rows.
    """
    part = node
    if len(node) > _MOST_ROWS:
        part = node.take(rng.choice(len(node), _MOST_ROWS, replace=False))
    centre, root = hinge.centre_of(part.x), np.sqrt(part.weight)
    x = hinge.lift(part.x, centre, root)
    member = part.weight * (part.y == np.arange(node.n_classes)[:, None])
    sides, fit = _best_grouping(x, root, part.y, member, penalty, rng)
    if part is not node:
        root = np.sqrt(node.weight)
        x = hinge.lift(node.x, centre, root)
        fit = hinge.Fit.of(fit.planes, x)
    goals = np.where(sides[node.y], root, -root)[None]
    plane = hinge.take_steps(x, goals, fit, penalty, 4).planes[0]

    w, b = plane[:-1], plane[-1] - plane[:-1] @ centre
    split = split_at(node, w, b, information_gain)
    split = split or split_along(node, w, information_gain)
    price = _AXIS_PRICE / len(node)
    if split and split.impurity <= price:
        return split
    axis = axis_split(part, information_gain)
    if part is not node:
        axis = split_along(node, axis.w, information_gain) if axis else None
        axis = axis or axis_split(node, information_gain)
    return (
        split
        if split and (not axis or split.impurity <= axis.impurity + price)
        else axis
    )
