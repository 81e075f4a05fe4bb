"""Splits that sharpen a leaf's probabilities, whether or not they change its label.

Where a class is rare it may lead nowhere, so no split saves an error. The log loss is a
proper score: it falls whenever the two sides' odds truly differ.
"""

import dataclasses

import numpy as np

from jaxmargin.trees.margin_splits import margin_split
from jaxmargin.trees.splits import Split, rounding_band
from jaxmargin.trees.structure import Sample

_FOLDS = 5
_LEAST_GAIN = 1.0  # In nats, over all of a node's rows.
_TRUST = 0.6  # How far a side's probabilities move from the node's toward its own.
_CLEAR = 1 - 1e-9  # A tie would go to the class with the lower number.
_FEW_ROWS = 5.0


def odds_split(
    node: Sample, rng: np.random.Generator, *, penalty: float
) -> Split | None:
    """A plane between the classes, if such planes lower the held-out log loss.

    It gives a side another label only if such planes also make clearly fewer errors.
    """
    gains, mended, spoilt = np.zeros(2), 0.0, 0.0
    for held in node.folds(_FOLDS, rng):
        rest, new = node.take(~held), node.take(held)
        if not (free := _balanced_split(rest, rng, penalty)):
            continue
        for i, split in enumerate((free, _keeping_label(rest, free))):
            gains[i] += _gain(_sides(rest, split), _sides(new, split)) if split else 0
        fitted, found = _sides(rest, free), _sides(new, free)
        label, labels = fitted.sum(0).argmax(), fitted.argmax(1)
        mended += found[[0, 1], labels] @ (labels != label)
        spoilt += found[:, label] @ (labels != label)
    may_relabel = mended - spoilt > 2 * np.sqrt((mended + spoilt) * node.likeness)
    if gains[0 if may_relabel else 1] <= _LEAST_GAIN * node.likeness:
        return None
    split = _balanced_split(node, rng, penalty)
    return split if may_relabel or not split else _keeping_label(node, split)


def _keeping_label(node: Sample, split: Split) -> Split | None:
    """The nearest parallel plane that leaves the node's label to both sides."""
    sides = _sides(node, split)
    label = sides.sum(0).argmax()

    def leads(counts: np.ndarray) -> np.ndarray:
        return (counts >= counts[:, label, None] * _CLEAR).sum(1) == 1

    if leads(sides).all():
        return split
    value = node.x @ split.w + split.b
    order = value.argsort()
    value, member = value[order], node.y[order, None] == np.arange(node.n_classes)
    left = (member * node.weight[order, None]).cumsum(0)[:-1]
    kept = leads(left) & leads(sides.sum(0) - left)
    kept &= np.diff(value) > 2 * rounding_band(node.x, split.w)
    cuts = (value[1:] + value[:-1])[kept] / 2
    return split._replace(b=split.b - cuts[abs(cuts).argmin()]) if len(cuts) else None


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
