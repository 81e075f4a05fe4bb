"""Rows that reach a wanted label by a change to only a few columns, for any model.

It is a beam search. Each round changes one more column of the most promising rows so
far, in every way on a coarse list: a number goes part or all of the way to either end
of its range, and a category is exchanged for each other one.
"""

from collections.abc import Callable, Iterator

import numpy as np

from jaxmargin.certify.moves import Floats, Ints
from jaxmargin.data.dataset import blocks
from jaxmargin.predictors.possible import Domain

# From row numbers and points: how far each is from a wanted label; -inf if it has one.
Shortfall = Callable[[Ints, Floats], Floats]

_SHARES = np.array([0.06, 0.25, 0.55, 1.0])  # Of the way to an end.
_BEAM = 6
_KEPT = 4  # Of a row's finds in one round.


def best_of(rows: Ints, scores: Floats, most: int) -> np.ndarray:
    """The places of each row's `most` lowest scores."""
    order = np.lexsort((scores, rows))
    rank = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return order[rank < most]


def finds_by_round(
    domain: Domain, rows: Ints, start: Floats, box: Floats, shortfall: Shortfall
) -> Iterator[tuple[Ints, Floats]]:
    """Yields rows' numbers, and points for them that change 1, 2, 3, ... columns.

    Args:
      domain: The possible rows.
      rows: The numbers of those to search for.
      start: Where every row starts, (all rows, features).
      box: The finite low and high ends of their moves, (2, all rows, features).
      shortfall: Says which points have a wanted label, and ranks the others.
    """
    switches, columns, now = domain.switches, domain.columns, start[rows]
    numbers = np.repeat(np.flatnonzero(switches.set_of < 0), 2 * len(_SHARES))
    column_of = np.r_[columns[numbers], switches.changes]

    def changed(nodes: Ints, ways: Ints) -> Floats:
        x, own, moves = now[nodes], rows[nodes], ways < len(numbers)
        i, j, k = np.flatnonzero(moves), numbers[ways[moves]], ways[moves]
        end, share = box[k % 2, own[i], j], _SHARES[k // 2 % len(_SHARES)]
        x[i, j] += share * (end - x[i, j])
        x[~moves] = switches.apply(x[~moves], ways[~moves] - len(numbers))
        return np.where(moves[:, None], domain.nearest(x, now[nodes], *box[:, own]), x)

    while len(rows):
        low, high = box[:, rows]
        allowed = np.isfinite(switches.lengths(now, low, high))
        allowed = np.c_[(low < high)[:, numbers], allowed]
        pairs = np.argwhere(allowed & ~domain.changes(start[rows], now)[:, column_of])
        scores, lengths = np.zeros((2, len(pairs)))
        for block in blocks(pairs, 4 * start.shape[1]) if len(pairs) else ():
            own, x = rows[pairs[block, 0]], changed(*pairs[block].T)
            scores[block] = shortfall(own, x)
            lengths[block] = domain.threat.distance(start[own], x)
        nodes, ways = pairs.T
        # Of the ways to take a column up or down, only two count: the shortest find,
        # and the most hopeful of the others.
        found, sides = np.isinf(scores), ways % 2 * (ways < len(numbers))
        ranks = np.where(found, lengths, scores)
        kinds = 4 * (nodes * len(columns) + column_of[ways]) + 2 * sides + found
        best = best_of(kinds, ranks, 1)
        won, going = best[found[best]], best[~found[best]]
        won = won[best_of(rows[nodes[won]], ranks[won], _KEPT)]
        going = going[best_of(rows[nodes[going]], ranks[going], _BEAM)]
        yield rows[nodes[won]], changed(*pairs[won].T)
        rows, now = rows[nodes[going]], changed(*pairs[going].T)
