"""Cross-validation folds, each scaled on its own training rows."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxmargin.data.dataset import Rows, Schema, array_schema, check_values, make_rows
from jaxmargin.data.groups import with_groups
from jaxmargin.data.wild import Limits
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.fitting.feeds import on_device, to_batch
from jaxmargin.fitting.holdout import Holdout
from jaxmargin.fitting.labels import (
    ClassWeight,
    class_factors,
    labels_of,
    number_classes,
    sample_weights,
)
from jaxmargin.fitting.record import Fold, Needs
from jaxmargin.fitting.splits import scaling_of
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
    time: ArrayLike | None = None,
    literal: bool = False,
) -> list[tuple[Batch, Batch]]:
    """Pairs of training and held-out rows for `sweep.run`, stratified by `y`.

    A fold's scaling, imputation and class weights come from its training rows alone.
    All folds have one shape, by padding, and class numbers follow `np.unique(y)`.

    Args:
      x: Rows or images, in the user's units. NaN is a missing value.
      y: Labels of any kind, or None.
      n_folds: How many folds. Without `time`, each row is held out in one of them.
      fraction: Makes one fold instead, which holds out about this share of the rows.
      groups: A value for each row. Rows with equal values are never parted. Nor are
        copies of a row, unless it is "none".
      weight: Sample weights.
      class_weight: As in `prepare`.
      scaling: The same.
      schema: From `load_data`; it says which features are pixels or categories.
      seed: Picks the rows.
      dtype: float32, or float64 for trees and the QP.
      columns: Whether to keep gaps as NaN and to give the batches their `groups`, for
        a learner whose `Needs` asks for that, such as `prototypes`.
      time: A date or a number for each row. The rows are then cut into one stretch more
        than there are folds, and a fold trains on those before the one it holds out.
      literal: As in `load_data`. Otherwise wild cells in training rows are limited.

    Returns:
      A pair of scaled batches for each fold: its training rows, and its held-out rows.

    >>> folds = make_folds(np.eye(6), list("aabbcc"), n_folds=2)
    >>> [held_out.y.tolist() for _, held_out in folds]
    [[0, 1, 2], [0, 1, 2]]
    """
    rows = with_groups(make_rows(x, y, weight, source="the data"), groups, time)
    return folds_of(
        rows,
        schema or array_schema(np.shape(x)),
        Needs(dtype=dtype, columns=columns, limit_wild=y is not None),
        n_folds=n_folds,
        fraction=fraction,
        class_weight=class_weight,
        scaling=scaling,
        seed=seed,
        literal=literal,
    )


def folds_of(
    rows: Rows,
    schema: Schema,
    needs: Needs,
    *,
    n_folds: int,
    fraction: float | None,
    class_weight: ClassWeight = None,
    scaling: str,
    seed: int,
    literal: bool,
    holdout: Holdout | None = None,
) -> list[Fold]:
    """`make_folds` for a learner's needs. A `holdout` saves finding copies again."""
    rng = np.random.default_rng(check_count("seed", seed, 0))
    if fraction is None:
        n_folds = check_count("the number of folds", n_folds, 2)
    else:
        n_folds, fraction = 1, check_number("the held-out fraction", fraction, 0, 0.99)
    check_values(rows, schema, allow_missing=True)
    labels = np.zeros(len(rows.x), int) if rows.y is None else labels_of(rows)
    classes, y = number_classes(labels)
    weight, dtype = sample_weights(rows), needs.dtype or np.float32
    parting = holdout or Holdout.of(rows, y, literal)
    masks = parting.folds(weight > 0, n_folds, fraction, rng)
    sizes = np.count_nonzero(masks, axis=2).max(0).tolist()

    def fold(train: np.ndarray, held: np.ndarray) -> Fold:
        totals = np.bincount(y[train], weight[train], len(classes))
        own = weight * class_factors(class_weight, classes, totals)[y]
        if not own[train].any():
            raise InputError("every training row of a fold has a weight of zero")
        counted = np.where(train & (own > 0), weight, 0)
        if np.dtype(dtype) == np.float32:
            own /= own[train].max()
        numbered = dataclasses.replace(rows, y=y, weight=own)
        scaler, limits = scaling_of(
            numbered, counted, schema, scaling, needs, True, literal
        )

        def batch(mask: np.ndarray, size: int, limits: Limits | None) -> Batch:
            some, lots = numbered.take(mask), parting.lots(np.flatnonzero(mask))
            return on_device(
                to_batch(some, scaler, dtype, size, schema, limits=limits, lots=lots)
            )

        return batch(train, sizes[0], limits), batch(held, sizes[1], None)

    return [fold(*pair) for pair in masks]
