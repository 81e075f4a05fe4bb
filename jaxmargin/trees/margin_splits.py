"""Splits by a soft-margin plane between two groups of a node's classes."""

import numpy as np

from jaxmargin.trees.hinge import fit_labellings, with_ones
from jaxmargin.trees.impurities import information_gain
from jaxmargin.trees.splits import Split, axis_split, rounding_band, split_along
from jaxmargin.trees.structure import Sample

_GROUPINGS = 8
_REGROUPINGS = 3
_MOST_ROWS = 1024
_AXIS_PRICE = 8.0  # In bits: what a split on one feature must save to be chosen.


def _groupings(
    x: np.ndarray, member: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Ways to put the classes in two groups, (ways, classes); True is the right."""
    c = len(member)
    if 2 ** (c - 1) - 1 <= _GROUPINGS:
        return (np.arange(1, 2 ** (c - 1))[:, None] >> np.arange(c) & 1) == 1
    totals = member.sum(1, keepdims=True)
    spread = member @ x / np.sqrt(totals + 1e-300)
    axes = np.linalg.eigh(spread @ spread.T)[1][:, : -_GROUPINGS // 2 - 1 : -1].T
    drawn = rng.normal(size=(_GROUPINGS - len(axes) - 1, x.shape[1])) @ spread.T
    return np.concatenate([axes > 0, drawn > 0, [np.arange(c) == 0]])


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
    centre = part.x.mean(0)
    x = with_ones(part.x - centre)
    member = part.weight * (part.y == np.arange(node.n_classes)[:, None])
    totals = member.sum(1)
    groups = _groupings(x, member, rng)
    planes = np.zeros((len(groups), x.shape[1]))
    for _ in range(_REGROUPINGS if node.n_classes > 2 else 1):
        targets = np.where(groups[:, part.y], 1.0, -1.0)
        planes = fit_labellings(x, targets, part.weight, planes, penalty, 2)
        right = (planes @ x.T >= 0) @ member.T
        fitted, groups = groups, right > totals / 2
        one_sided = groups.all(1) | ~groups.any(1)
        groups[one_sided] = fitted[one_sided]
        if np.array_equal(groups, fitted):
            break
    best = information_gain(np.maximum(totals - right, 0).T, right.T).argmin()
    targets = np.where(groups[best, node.y], 1.0, -1.0)[None]
    x = x if part is node else with_ones(node.x - centre)
    plane = fit_labellings(x, targets, node.weight, planes[best, None], penalty, 4)[0]

    split = _as_split(node, plane[:-1], plane[-1] - plane[:-1] @ centre)
    split = split or split_along(node, plane[:-1], information_gain)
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


def _as_split(node: Sample, w: np.ndarray, b: float) -> Split | None:
    """The plane as it is, if it divides the rows and none is within rounding of it."""
    value = node.x @ w + b
    if not value.min() < 0 < value.max() or np.abs(value).min() <= rounding_band(
        node.x, w
    ):
        return None
    c, length = node.n_classes, abs(np.hypot.reduce(w))
    left, right = np.bincount((value > 0) * c + node.y, node.weight, 2 * c).reshape(
        2, c
    )
    return Split(w / length, b / length, information_gain(left, right))
