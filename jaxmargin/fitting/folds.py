"""Cross-validation folds, each scaled on its own training rows."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._holdout import deal, shuffled, stratified_order
from jaxmargin.data.dataset import Schema, array_schema, check_values, make_rows
from jaxmargin.data.scaling import choose_scaling
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.fitting.feeds import on_device, to_batch
from jaxmargin.fitting.splits import (
    ClassWeight,
    class_factors,
    labels_of,
    number_classes,
    sample_weights,
)
from jaxmargin.training import Batch


def make_folds(
    x: Any,
    y: Any = None,
    *,
    n_folds: int = 5,
    fraction: float | None = None,
    groups: Any = None,
    weight: Any = None,
    class_weight: ClassWeight = None,
    scaling: str = "auto",
    schema: Schema | None = None,
    seed: int = 0,
    dtype: DTypeLike = np.float32,
    columns: bool = False,
) -> list[tuple[Batch, Batch]]:
    """Pairs of training and held-out rows for `sweep.run`, stratified by `y`.

    A fold's scaling, imputation and class weights come from its training rows alone.
    All folds have one shape, by padding, and class numbers follow `np.unique(y)`.

    Args:
      x: Rows or images, in the user's units. NaN is a missing value.
      y: Labels of any kind, or None.
      n_folds: How many folds. Each row of any weight is held out in one of them.
      fraction: Makes one fold instead, which holds out about this share of the rows.
      groups: A value for each row. Rows with equal values are never parted.
      weight: Sample weights.
      class_weight: As in `prepare`.
      scaling: The same.
      schema: From `load_data`; it says which features are pixels or categories.
      seed: Picks the rows.
      dtype: float32, or float64 for trees and the QP.
      columns: Whether to keep gaps as NaN and to give the batches their `groups`, for
        a learner whose `Needs` asks for that, such as `prototypes`.

    Returns:
      A pair of scaled batches for each fold: its training rows, and its held-out rows.

    >>> folds = make_folds(np.eye(6), list("aabbcc"), n_folds=2)
    >>> [held_out.y.tolist() for _, held_out in folds]
    [[0, 1, 2], [0, 1, 2]]
    """
    rows = make_rows(x, y, weight, source="the data")
    schema = schema or array_schema(np.shape(x))
    check_values(rows, schema, allow_missing=True)
    labels = np.zeros(len(rows.x), int) if y is None else labels_of(rows)
    classes, numbers = number_classes(labels)
    weight = sample_weights(rows)
    masks = held_out_masks(numbers, weight > 0, groups, n_folds, fraction, seed)
    kept = [(weight > 0) & ~held for held in masks]
    sizes = max(mask.sum() for mask in kept), max(mask.sum() for mask in masks)

    def fold(train: np.ndarray, held: np.ndarray) -> tuple[Batch, Batch]:
        totals = np.bincount(numbers[train], weight[train], len(classes))
        own = weight * class_factors(class_weight, classes, totals)[numbers]
        if not own[train].any():
            raise InputError("every training row of a fold has a weight of zero")
        counted = np.where(train & (own > 0), weight, 0)
        scaler = choose_scaling(
            rows.x, counted, schema, scaling, impute=True, keep_gaps=columns
        )
        if np.dtype(dtype) == np.float32:
            own /= own[train].max()

        numbered = dataclasses.replace(rows, y=numbers, weight=own)
        first, second = (
            on_device(to_batch(numbered.take(mask), scaler, dtype, size, schema))
            for mask, size in zip((train, held), sizes, strict=True)
        )
        return first, second

    return list(map(fold, kept, masks))


def held_out_masks(
    y: np.ndarray,
    used: np.ndarray,
    groups: Any,
    n_folds: int,
    fraction: float | None,
    seed: int,
) -> list[np.ndarray]:
    """For each fold, which of the `used` rows it holds out. `y` has class numbers."""
    rng = np.random.default_rng(check_count("seed", seed, 0))
    if fraction is None:
        n_folds = check_count("the number of folds", n_folds, 2)
    else:
        n_folds, fraction = 1, check_number("the held-out fraction", fraction, 0, 0.99)
    part = np.full(len(y), -1)
    if groups is not None:
        if np.shape(groups) != y.shape:
            raise InputError(
                f"groups must have one value for each of the {len(y)} rows"
            )
        rows, groups = shuffled(used, rng), np.asarray(groups)
        part[rows] = _group_parts(y[rows], groups[rows], n_folds, fraction, rng)
    elif fraction is None:
        part = deal(y, n_folds, rng, used)
    else:
        rows = stratified_order(y, rng, used)
        part[rows] = np.diff(np.floor(np.arange(len(rows) + 1) * fraction)) == 0
    masks, n = [part == i for i in range(n_folds)], np.count_nonzero(used)
    if not all(0 < mask.sum() < n for mask in masks):
        wanted = f"{n_folds} folds" if fraction is None else f"a share of {fraction:g}"
        raise InputError(f"{n} rows are too few to hold out {wanted}")
    return masks


def _group_parts(
    y: np.ndarray,
    groups: np.ndarray,
    n_folds: int,
    fraction: float | None,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each row's fold. For a single fraction, the rows that are kept get another."""
    from sklearn.model_selection import GroupShuffleSplit, StratifiedGroupKFold

    names, groups = np.unique(groups.astype(str), return_inverse=True)
    state = int(rng.integers(2**32))
    if len(names) < max(2, n_folds):
        raise InputError(
            f"{len(names)} group(s) are too few for {max(2, n_folds)} parts that share "
            "none"
        )
    if fraction is not None:
        size = int(np.clip(round(fraction * len(names)), 1, len(names) - 1))
        splitter = GroupShuffleSplit(1, test_size=size, random_state=state)
    else:
        splitter = StratifiedGroupKFold(n_folds, shuffle=True, random_state=state)
        y = y if np.bincount(y).max() >= n_folds else 0 * y
    part = np.full(len(y), n_folds)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for number, (_, held) in enumerate(splitter.split(y, y, groups)):
            part[held] = number
    if len(np.unique(part)) < n_folds:  # Balancing the classes can leave a fold empty.
        return rng.permutation(len(names))[groups] % n_folds
    return part
