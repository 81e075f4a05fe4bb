"""Cost-complexity pruning (Breiman, Friedman, Olshen and Stone, 1984).

At a price α for each leaf, the best subtree minimises training errors + α · leaves.
"""

import heapq

import numpy as np

from jaxmargin.trees.structure import Draft, Sample
from jaxmargin.trees.tree import LEAF


def _saved(draft: Draft, errors: np.ndarray) -> np.ndarray:
    """How many of a node's errors its own split removes."""
    return np.where(draft.inner, errors - errors[draft.children].sum(1), 0)


def worth(draft: Draft, counts: np.ndarray) -> np.ndarray:
    """The price at which each split leaves the best subtree: the weakest-link order."""
    saved = _saved(draft, counts.sum(1) - counts.max(1))
    prices = np.zeros(len(saved))
    heaps: dict[int, list[tuple[float, float, int]]] = {}
    for node in np.flatnonzero(draft.inner)[::-1].tolist():
        # Splits below that are worth more than this one can only go with it.
        smaller, heap = sorted(
            (heaps.pop(c, []) for c in draft.children[node]), key=len
        )
        for group in smaller:
            heapq.heappush(heap, group)
        total, size = saved[node], 1
        while heap and -heap[0][0] >= total / size:
            _, more, splits = heapq.heappop(heap)
            total, size = total + more, size + splits
        heapq.heappush(heap, (-total / size, total, size))
        prices[node], heaps[node] = total / size, heap
    for level in draft.levels():
        below = draft.children[level]
        prices[below] = np.minimum(prices[below], prices[level, None])
    # Sums of equal weights in another order differ by rounding.
    return np.maximum(prices - 1e-12 * counts[0].sum(), 0)


def prune_at(draft: Draft, sample: Sample, price: float) -> Draft:
    """The smallest best subtree at this price."""
    cut = worth(draft, draft.count(sample))[:, None] <= price
    return Draft(draft.w, draft.b, np.where(cut, LEAF, draft.children)).renumbered()


def held_out_errors(
    draft: Draft, grown_on: Sample, held: Sample, prices: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Prices, by default all that change the subtree, and its held-out errors."""
    counts, held_counts = draft.count(grown_on), draft.count(held)
    errors = held_counts.sum(1) - held_counts[np.arange(len(counts)), counts.argmax(1)]
    values = worth(draft, counts)
    prices = np.unique(values) if prices is None else prices
    order = np.argsort(-values)
    saved = np.cumulative_sum(_saved(draft, errors)[order], include_initial=True)
    return prices, errors[0] - saved[np.searchsorted(-values[order], -prices)]
