"""Splits that sharpen a leaf's probabilities, whether or not they change its label.

Where a class is rare it may lead nowhere, so no split saves an error. The log loss is a
proper score: it falls whenever the two sides' odds truly differ.
"""

import dataclasses

import numpy as np

from jaxmargin.trees.margin_splits import margin_split
from jaxmargin.trees.splits import Split
from jaxmargin.trees.structure import Sample

_FOLDS = 5
_LEAST_GAIN = 1.0  # In nats, over all of a node's rows.
_TRUST = 0.6  # How far a side's probabilities move from the node's toward its own.
_FEW_ROWS = 5.0


def odds_split(
    node: Sample, rng: np.random.Generator, *, penalty: float
) -> Split | None:
    """A plane between the classes, if such planes lower the held-out log loss."""
    gain = 0.0
    for held in node.folds(_FOLDS, rng):
        rest = node.take(~held)
        if split := _balanced_split(rest, rng, penalty):
            gain += _gain(_sides(rest, split), _sides(node.take(held), split))
    if gain <= _LEAST_GAIN * node.likeness:
        return None
    return _balanced_split(node, rng, penalty)


def _balanced_split(
    node: Sample, rng: np.random.Generator, penalty: float
) -> Split | None:
    """`margin_split`, with equal weight for each class of more than a few rows.

    Otherwise the plane would lie beyond nearly all the rows of a rare class.
    """
    node = node.by_frequency()
    if node.n_classes < 2:
        return None
    weight = node.weight / (np.bincount(node.y, node.weight) + _FEW_ROWS)[node.y]
    weight *= weight.sum() / (weight @ weight)  # They sum to the rows they are worth.
    return margin_split(dataclasses.replace(node, weight=weight), rng, penalty=penalty)


def _sides(rows: Sample, split: Split) -> np.ndarray:
    """The weight of each class on the left and on the right, (2, classes)."""
    right, c = rows.x @ split.w + split.b >= 0, rows.n_classes
    return np.bincount(c * right + rows.y, rows.weight, 2 * c).reshape(2, c)


def _gain(fitted: np.ndarray, held: np.ndarray) -> float:
    """How far held-out rows' log loss falls when they go by their side of the node."""
    whole = fitted.sum(0) + 0.5
    whole /= whole.sum()
    own = (fitted + whole) / (fitted.sum(1, keepdims=True) + 1)
    return float(np.sum(held * np.log1p(_TRUST * (own / whole - 1))))
