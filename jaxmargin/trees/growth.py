"""Growing a tree level by level, with any rule for splitting a node."""

from collections.abc import Callable

import numpy as np

from jaxmargin._base import progress
from jaxmargin._base.cores import spread
from jaxmargin.trees.splits import Split
from jaxmargin.trees.structure import Draft, Sample
from jaxmargin.trees.tree import LEAF

Splitter = Callable[[Sample, np.random.Generator], Split | None]


def grow(
    draft: Draft,
    sample: Sample,
    splitter: Splitter,
    rng: np.random.Generator,
    *,
    least_error: float = 0.0,
    on_every_core: bool = False,
) -> Draft:
    """Splits each leaf whose second class outweighs `least_error`, until none can be.

    Below any other leaf, no subtree can save more than that for each leaf that it adds.

    The splitter gets a node's rows with their classes numbered by frequency, and its
    own random stream, so the tree does not depend on the order in which nodes finish.
    """
    w, b, children = list(draft.w), list(draft.b), draft.children.tolist()
    members = draft.members(draft.descend(sample.x))
    level = [(int(leaf), members[leaf]) for leaf in np.flatnonzero(~draft.inner)]
    seed = int(rng.integers(2**63))

    def divide(leaf: tuple[int, np.ndarray]) -> tuple[Split, np.ndarray] | None:
        node, rows = leaf
        own = sample.take(rows).by_frequency()
        split = splitter(own, np.random.default_rng([seed, node]))
        return split and (split, own.x @ split.w + split.b < 0)

    def impure(rows: np.ndarray) -> bool:
        totals = np.sort(np.bincount(sample.y[rows], sample.weight[rows]))
        return totals[-2:-1].sum() > least_error

    while level := [(node, rows) for node, rows in level if impure(rows)]:
        parents, level = level, []
        settled = len(sample) - sum(len(rows) for _, rows in parents)
        each = spread if on_every_core else map
        for (node, rows), division in zip(parents, each(divide, parents), strict=True):
            progress.count("Rows in finished leaves", settled, len(sample))
            if division is not None:
                (w[node], b[node], _), left = division
                children[node] = [len(b), len(b) + 1]
                for side in (left, ~left):
                    level.append((len(b), rows[side]))
                    w.append(np.zeros_like(w[0]))
                    b.append(0.0)
                    children.append([LEAF, LEAF])
    progress.count("Rows in finished leaves", len(sample), len(sample))
    return Draft(np.array(w), np.array(b), np.array(children)).renumbered()
