"""The accurate tree: margin splits, TAO and pruning, in turns."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin._base import progress
from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import check_count
from jaxmargin.trees import pruning
from jaxmargin.trees.growth import grow
from jaxmargin.trees.hinge import MOST_DIRECT_FEATURES
from jaxmargin.trees.margin_splits import margin_split
from jaxmargin.trees.odds import odds_split
from jaxmargin.trees.structure import Draft, Rows, Sample, Sparse, make_sample
from jaxmargin.trees.tao import alternate
from jaxmargin.trees.tree import Tree

_PASSES = 3
_FOLDS = 5
_LEAST_SAVING = 3  # A sparse entry costs about as much as this many dense ones.
_NEARLY_NONE = 0.05
_LEAST_ROWS_FOR_ODDS = 4
_LEAST_ROWS_TO_VALIDATE = 25
_LEAST_ROWS_FOR_ONE_FOLD = 2000


@untraced
def accurate(
    x: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    seed: int,
    prune: bool = True,
    rounds: int = 3,
    groups: ArrayLike | None = None,
) -> Tree:
    """Grows a tree of soft-margin planes, and refits them to serve the whole tree.

    The tree is first fitted for few errors. Its leaves are then divided for as long as
    that lowers the log loss of held-out rows, so that it also ranks a rare class.

    It cannot be called under `jit`. Margins treat all features alike, so standardise a
    table first.

    Args:
      x: (rows, features).
      y: Class numbers from 0, (rows,).
      weight: Sample weights, (rows,).
      seed: Seeds every random choice, so that it fixes the tree.
      prune: Whether to prune, at a price for each leaf that cross-validation chooses.
        If not, the tree grows until the only errors are on identical rows with
        different labels.
      rounds: How often to prune, grow again and refit. Only pruning uses it.
      groups: A whole number for each row, (rows,). Rows that share one, such as a
        patient's visits, are held out together for pruning; below 0, never.

    Returns:
      A float64 tree in the units of `x`.

    Raises:
      InputError: A setting is out of range, or the rows, labels or weights are invalid.
    """
    rounds = check_count("rounds", rounds, 0)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    given = make_sample(x, y, weight, groups)
    # Dividing by a power of 2 is exact, and keeps the squares in range.
    unit = np.ldexp(1.0, np.frexp(np.abs(given.x).max())[1] - 1)
    x, weight = given.x / unit, given.weight / given.weight.mean()
    # In proportion to the total variance, the penalty has no unit and suits any width.
    centred = x - x.mean(0)
    variance = weight @ np.einsum("ij,ij->i", centred, centred) / len(x)
    rows, origin = _compact(x)
    sample = dataclasses.replace(given, x=rows, weight=weight)
    penalty = float(variance) / 8 or 1.0
    draft = _refine(sample, penalty, prune, rounds, rng)
    draft = dataclasses.replace(draft, b=draft.b - draft.w @ origin)
    if isinstance(rows, Sparse):  # Their gaps were taken for 0, so some rows may move.
        exact = dataclasses.replace(sample, x=x)
        draft = draft.without_dead_ends(draft.count(exact).sum(1) > 0)
        if not prune:
            splitter = functools.partial(margin_split, penalty=2 * penalty)
            draft = grow(draft, exact, splitter, rng)
    return dataclasses.replace(draft, b=draft.b * unit).measured(given)


def _compact(x: np.ndarray) -> tuple[Rows, np.ndarray]:
    """x less an origin, and that origin. Wide rows of categories become `Sparse`.

    A category's feature has two values, and most rows have the lower. Once it has been
    centred or standardised, that is no longer 0, but it is still near. A gap holds
    the feature's mean, which for a rare category counts as the lower value.
    """
    if x.shape[1] >= MOST_DIRECT_FEATURES:
        low, high = x.min(0), x.max(0)
        is_low = x <= low + _NEARLY_NONE * (high - low)
        others = np.where(is_low, x, low).max(0)  # A gap's value, if there are any.
        rare = ((x == low) | (x == others) | (x == high)).all(0) & (
            is_low.mean(0) > 0.5
        )
        rare &= np.abs(low) <= high - low
        if _LEAST_SAVING * (~is_low | ~rare).sum(1).max() <= x.shape[1]:
            return Sparse.of((x - low * rare) * ~(is_low & rare), rare), low * rare
    return x, np.zeros(x.shape[1])


def _refine(
    sample: Sample, penalty: float, prune: bool, rounds: int, rng: np.random.Generator
) -> Draft:
    splitter = functools.partial(margin_split, penalty=2 * penalty)
    least_price = min(1.0, len(sample) / 50)

    def improve(draft: Draft, rows: Sample) -> Draft:
        grown = grow(draft, rows, splitter, rng, least_error=least_price)
        return alternate(grown, rows, _PASSES, penalty)

    if not prune:
        draft = improve(Draft.leaf(sample.x.shape[1]), sample).with_unit_normals()
        return grow(draft, sample, splitter, rng)
    draft, price = _choose_price(sample, improve, least_price, rng)
    for done in range(rounds if price < np.inf else 0):
        progress.stage(f"round {done + 1} of {rounds}")
        draft = improve(pruning.prune_at(draft, sample, price), sample)
    progress.stage("last pruning")
    for _ in range(_PASSES):
        draft = alternate(pruning.prune_at(draft, sample, price), sample, 1, penalty)
    # So few rows cannot tell noise from fact.
    if len(sample) < _LEAST_ROWS_TO_VALIDATE:
        draft = grow(draft.with_unit_normals(), sample, splitter, rng)
    draft = pruning.prune_at(draft.with_unit_normals(), sample, 0)
    progress.stage("probabilities")
    splitter = functools.partial(odds_split, penalty=2 * penalty)
    return grow(draft, sample, splitter, rng, least_error=_LEAST_ROWS_FOR_ODDS)


def _choose_price(
    sample: Sample,
    improve: Callable[[Draft, Sample], Draft],
    least_price: float,
    rng: np.random.Generator,
) -> tuple[Draft, float]:
    """A first tree, and the middle of the prices that validate about as well as any."""
    leaf = Draft.leaf(sample.x.shape[1])
    folds = sample.folds(_FOLDS, rng) if len(sample) >= _LEAST_ROWS_TO_VALIDATE else []
    if not folds:
        return improve(leaf, sample), least_price
    prices = np.exp(np.arange(np.log(least_price), np.log(len(sample) / 2), 0.25))
    errors, likeness = np.zeros(len(prices)), sample.likeness
    one_will_do = len(sample) >= _LEAST_ROWS_FOR_ONE_FOLD * likeness
    trials = []
    for held in folds[:1] if one_will_do else folds:
        progress.stage("first tree")
        rest, new = sample.take(~held), sample.take(held)
        draft = improve(leaf, rest)
        errors += pruning.held_out_errors(draft, rest, new, prices)[1]
        trials.append((draft, rest, new))
    disputed = sum(_disputed(*trial, prices[errors.argmin()]) for trial in trials)
    if errors[-1] - errors.min() <= np.sqrt(disputed * likeness):
        return leaf, np.inf  # No tree beats a single leaf by a standard error.
    good = errors <= errors.min() + np.sqrt(abs(errors.min()) * likeness) / 2 + 1e-9
    return draft, float(np.exp(np.log(prices[good]).mean()))


def _disputed(draft: Draft, rest: Sample, held: Sample, price: float) -> float:
    """The held-out weight that just one of the pruned tree and a leaf gets right."""
    draft = pruning.prune_at(draft, rest, price)
    labels = draft.count(rest).argmax(1)
    differ = (labels[draft.descend(held.x)] == held.y) != (labels[0] == held.y)
    return float(held.weight @ differ)
