"""FAT: each plane of a tree becomes the max-margin plane for the same split.

Shawe-Taylor and Cristianini, "Data-Dependent Structural Risk Minimisation for
Perceptron Decision Trees", NIPS 1997.
"""

from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmargin import qp
from jaxmargin._base import progress
from jaxmargin._base.buckets import pad_rows
from jaxmargin._base.containers import container
from jaxmargin._base.cores import spread
from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import InputError
from jaxmargin.trees.splits import rounding_band
from jaxmargin.trees.structure import Draft, make_sample
from jaxmargin.trees.tree import Tree

_MOST_ROUNDS = 100


@container
class FatResult:
    """A tree after FAT, with a record of what happened at each node.

    Attributes:
      tree: The same shape and leaves, with the new planes and their margins.
      old_margin: The margins before, (nodes,).
      gap: The QP's duality gap over all of the node's rows, (nodes,). It is NaN at a
        leaf, and infinite at a node that kept its plane, as one does whose rows all go
        one way.
      support: The numbers of the rows that are each node's support vectors, then -1 as
        padding: (nodes, at most features + 2).
    """

    tree: Tree
    old_margin: np.ndarray
    gap: np.ndarray
    support: np.ndarray


@untraced
def fat(
    tree: Tree,
    x: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    leaves: ArrayLike | None = None,
) -> FatResult:
    """Replaces each plane of a tree by the widest one that splits its rows alike.

    This is the FAT algorithm. Every training row keeps its leaf, and no margin shrinks.
    It calls `qp.max_margin` in float64, and cannot be called under `jit`.

    Args:
      tree: Any tree.
      x: Its training rows, (rows, features). The margins are measured in their units.
      weight: Sample weights, (rows,). Rows of weight 0 are left out; other weights make
        no difference.
      leaves: The leaf of each row, (rows,). Give it if rounding could make this tree
        disagree with the one that it was converted from.

    Returns:
      The new tree, with each node's old margin, duality gap and support vectors.

    Raises:
      InputError: The rows or weights are invalid, or do not fit the tree.
    """
    rows = make_sample(x, weight=weight).x
    if rows.shape[1] != tree.n_features:
        raise InputError(
            f"x has {rows.shape[1]} features, and the tree {tree.n_features}"
        )
    used = np.arange(len(rows)) if weight is None else np.flatnonzero(weight)
    draft = Draft.of(tree)
    leaves = draft.descend(rows) if leaves is None else np.asarray(leaves)[used]
    members = draft.members(leaves)
    old_margin = draft.margins(rows, members)
    gap = np.where(draft.inner, np.inf, np.nan)
    support = np.full((len(gap), min(rows.shape[1] + 2, len(rows))), -1)

    def widen(node: int) -> None:
        own = members[node]
        sides = np.where(leaves[own] < draft.children[node, 1], -1.0, 1.0)
        if len(np.unique(sides)) < 2:
            return
        points = rows[own]
        before = sides * (points @ draft.w[node] + draft.b[node])
        w, b, upper, vectors = _max_margin(points, sides, before)
        margin = np.min(sides * (points @ w + b))
        if margin > rounding_band(points, w) and not margin < old_margin[node]:
            draft.w[node], draft.b[node] = w, b
        elif before.min() > 0:
            margin = old_margin[node]
        else:
            return
        if margin >= upper / 2 > 0:
            gap[node] = max(1 - margin / upper, 0)
            support[node, : len(vectors)] = used[own[vectors]]

    nodes = np.flatnonzero(draft.inner)
    progress.stage("FAT")
    for done, _ in enumerate(spread(widen, nodes.tolist()), 1):
        progress.count("Planes widened", done, len(nodes))
    widened = draft.in_place_of(tree, draft.margins(rows, members))
    return FatResult(tree=widened, old_margin=old_margin, gap=gap, support=support)


def _max_margin(
    x: np.ndarray, sides: np.ndarray, scores: np.ndarray
) -> tuple[np.ndarray, float, float, np.ndarray]:
    """The plane, an upper bound on its margin, and its support vectors.

    The solver sees a working set: the support so far, and the rows of lowest score. Its
    size is fixed, so every node shares one compiled program.
    """
    size = max(128, 4 * x.shape[1] + 8)
    support = np.zeros(0, int)
    for _ in range(_MOST_ROUNDS):
        scores = scores.copy()
        scores[support] = -np.inf
        for side in (-1, 1):
            scores[np.where(sides == side, scores, np.inf).argmin()] = -np.inf
        chosen = np.argpartition(scores, min(size, len(x)) - 1)[:size]
        padded, real = pad_rows(chosen, size)
        with jax.enable_x64(True):
            plane: Any = jax.device_get(
                qp.max_margin(x[padded], sides[padded], weights=1.0 * real)
            )
        support = padded[plane.support]
        scores = sides * (x @ plane.w + plane.b)
        if plane.margin <= 0 or scores.min() >= scores[chosen].min() * (1 - 1e-9):
            break
    segment = (plane.alpha * sides[padded]) @ (x[padded] - x[chosen[0]])
    return plane.w, plane.b, abs(np.hypot.reduce(segment)) / 2, support
