"""Hierarchical shrinkage of a tree's class frequencies (Agarwal and others, 2022)."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import check_number
from jaxmargin.trees.structure import Draft
from jaxmargin.trees.tree import Tree

_LEAD = 1 + 1e-6  # Wide enough to survive rounding to float32.


@untraced
def shrink(tree: Tree, strength: float) -> Tree:
    """Moves each leaf's probabilities toward the class frequencies of its ancestors.

    A leaf's own frequencies are too extreme, since the planes were fitted to its rows.
    Here a node of weight n passes on only n / (n + strength) of the change in
    frequencies that its split makes. No prediction changes: a leaf's heaviest class is
    raised, if need be, until it is just the most probable.

    Args:
      tree: Any tree. Only its counts matter, so shrinking twice does not add up.
      strength: A weight of rows, in the units of `tree.counts`. With 0, the
        probabilities are the leaves' own frequencies.

    Returns:
      The same tree, with `shares`.

    >>> from jaxmargin import trees
    >>> tree = trees.fit([[0], [0], [1], [1]], [0, 0, 1, 1], seed=0).tree
    >>> shrink(tree, 4).probabilities([[0]]).tolist()
    [[0.75, 0.25]]
    """
    if not check_number("strength", strength):
        return dataclasses.replace(tree, shares=None)
    draft, counts = Draft.of(tree), np.asarray(tree.counts, float)
    totals = counts.sum(1, keepdims=True)
    own = counts / np.where(totals > 0, totals, 1)
    shares: Any = own.copy()
    for level in draft.levels():
        trust = totals[level] / (totals[level] + strength)
        for side in draft.children[level].T:
            change = np.where(totals[side] > 0, own[side] - own[level], 0)
            shares[side] = np.maximum(shares[level] + trust * change, 0)
    winner = counts.argmax(1)
    behind = np.flatnonzero(shares.argmax(1) != winner)
    shares[behind, winner[behind]] = _LEAD * shares[behind].max(1)
    shares[behind] /= shares[behind].sum(1, keepdims=True)
    return dataclasses.replace(tree, shares=shares.astype(tree.dtype))
