"""Folds: rows to train on, and rows that are held out to score the model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import (
    Dataset,
    Rows,
    Schema,
    array_schema,
    check_values,
    make_rows,
)
from jaxmargin.data.groups import with_groups
from jaxmargin.data.quantities import Target
from jaxmargin.data.scaling import Scaling
from jaxmargin.data.wild import Limits
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.fitting.feeds import on_device, to_batch
from jaxmargin.fitting.holdout import Holdout
from jaxmargin.fitting.labels import (
    ClassWeight,
    class_factors,
    labels_of,
    number_classes,
    quantities_of,
    ranges_of,
    sample_weights,
)
from jaxmargin.fitting.prepare import Prepared, load_parts
from jaxmargin.fitting.record import Learner, Needs, Setting, needs_of
from jaxmargin.fitting.splits import Split, scaling_of, split_for
from jaxmargin.training import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Loaded:
    """A fold, ready for a learner.

    Attributes:
      data: Its training rows as `fit` prepares them. It has no other part.
      rows: Its "train" and "validation" rows as they were given, with class numbers.
      labels: The label of each class number; last, any that only held-out rows have.
      is_unchanged: Whether `data.train` holds the training rows with no cell limited.
    """

    data: Prepared
    rows: Mapping[str, Rows]
    labels: np.ndarray
    is_unchanged: bool

    def given_labels(self, y: np.ndarray) -> np.ndarray | None:
        """The user's labels for some of those in `rows`, if the learner takes any."""
        if self.data.target:
            return self.data.target.undo(y)
        return self.labels[y] if len(self.labels) else None


@brief
@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Fold:
    """Some of a data set's training rows, which each learner prepares in its own way.

    Attributes:
      dataset: As it was read. Its test rows play no part.
      holdout: How its training rows may be parted.
      train: A mask of those to train on.
      held: A mask of those that are held out.
      scaling: As for `split_for`.
      class_weight: Likewise.
    """

    dataset: Dataset
    holdout: Holdout
    train: np.ndarray
    held: np.ndarray
    scaling: str = "auto"
    class_weight: ClassWeight = None

    @classmethod
    def whole(cls, data: Dataset | Split, quantity: bool = False) -> Self:
        """All the rows that `fit` would train on, with none held out yet."""
        dataset = data.dataset if isinstance(data, Split) else data
        rows, holdout, choices = dataset.train, None, dict[str, Any]()
        used = sample_weights(rows) > 0
        if isinstance(data, Split):
            used, holdout = used & data.parts["train"][1], data.holdout
            choices = {n: (data.request or data.choices).get(n) for n in data.choices}
        if holdout is None and quantity:
            ranges = ranges_of(quantities_of(rows, dataset.schema))
            holdout = Holdout.of(rows, ranges, dataset.literal)
        elif holdout is None:
            labelled = rows.y is not None and isinstance(data, Dataset)
            y = number_classes(labels_of(rows))[1] if labelled else 0 * used
            holdout = Holdout.of(rows, y, dataset.literal)
        dataset, held = dataclasses.replace(dataset, test=None), np.zeros_like(used)
        return cls(dataset=dataset, holdout=holdout, train=used, held=held, **choices)

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of training and of held-out rows."""
        return int(self.train.sum()), int(self.held.sum())

    @property
    def n_classes(self) -> int:
        """How many classes the data set has."""
        return int(self.holdout.y.max()) + 1

    @property
    def held_classes(self) -> np.ndarray:
        """The class number of each held-out row."""
        return self.holdout.y[self.held]

    @property
    def identity(self) -> dict[str, object]:
        """What a checkpoint knows it by, besides its data."""
        known = {n: getattr(self, n) for n in ("train", "scaling", "class_weight")}
        return known | {"literal": self.dataset.literal}

    def parted(self, n_folds: int, fraction: float | None, seed: int) -> list[Self]:
        """Folds of its training rows. With a `fraction`, each holds out that share."""
        rng = np.random.default_rng(check_count("seed", seed, 0))
        check_count("the number of folds", n_folds, 2 if fraction is None else 1)
        if fraction is None:
            masks = self.holdout.folds(self.train, n_folds, None, rng)
        elif n_folds > 1 and self.holdout.time is not None:
            raise InputError("by time, only one fold can hold out a given share")
        else:
            share = check_number("the held-out fraction", fraction, 0, 0.99)
            draws = (
                self.holdout.folds(self.train, 1, share, rng) for _ in range(n_folds)
            )
            masks = [mask for [mask] in draws]
        return [dataclasses.replace(self, train=a, held=b) for a, b in masks]

    def fewer(self, n_rows: int, seed: int) -> Self:
        """The same, with only so many of its training rows."""
        least, most = 2 * self.n_classes, self.sizes[0]
        if not least <= check_count("train_rows", n_rows) <= most:
            raise InputError(
                f"`train_rows` must be from {least} to {most}: two for each class, up "
                f"to all that there are to train on in {self.dataset.train.source}; "
                f"got {n_rows}"
            )
        some = self.holdout.sample(self.train, n_rows, np.random.default_rng(seed))
        return dataclasses.replace(self, train=some)

    def load(self, learner: Learner, settings: Setting) -> Loaded:
        """Prepares the training rows just as `fit` would, if they were all it had."""
        train, held = map(self.dataset.train.take, (self.train, self.held))
        weights = self.class_weight if needs_of(learner, settings).labelled else None
        if isinstance(weights, Mapping):  # These rows may lack a class.
            names = {*map(str, np.unique(labels_of(train)).tolist())}
            weights = {name: w for name, w in weights.items() if str(name) in names}
        split = split_for(
            learner,
            dataclasses.replace(self.dataset, train=train, test=held),
            settings,
            class_weight=weights,
            scaling=self.scaling,
            stream=False,
        )
        parts = {"train": split.parts["train"]}
        held = split.parts.get("test", [dataclasses.replace(held, y=None)])[0]
        return Loaded(
            data=load_parts(dataclasses.replace(split, parts=parts, warnings=())),
            rows={"train": parts["train"][0], "validation": held},
            labels=np.concatenate([split.classes, split.test_only]),
            is_unchanged=split.limits is None,
        )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GivenFold:
    """Two batches that the caller has prepared, and that are taken as they are."""

    train: Batch
    held: Batch

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of training and of held-out rows."""
        train, held = (int(np.sum(b.weight > 0)) for b in (self.train, self.held))
        return train, held

    @property
    def n_classes(self) -> int:
        """How many classes there are; 0 if the targets are not class numbers."""
        y = np.concatenate([self.train.y, self.held.y])
        return int(y.max()) + 1 if y.dtype.kind in "iub" and y.min() >= 0 else 0

    @property
    def held_classes(self) -> np.ndarray:
        """The class number of each held-out row."""
        return np.asarray(self.held.y)[np.asarray(self.held.weight) > 0]

    @property
    def identity(self) -> dict[str, object]:
        """What a checkpoint knows it by."""
        return dict(vars(self))

    def load(self, learner: Learner, settings: Setting) -> Loaded:
        """The batches, with a scaling that changes nothing."""
        x, d = self.train.x, self.train.x.shape[1]
        needs = needs_of(learner, settings)
        labels = np.arange(self.n_classes * (needs.labelled and not needs.quantity))
        gaps = self.train.groups is not None
        data = Prepared(
            train=on_device(self.train),
            validation=None,
            test=None,
            classes=labels,
            test_only=labels[:0],
            target=Target(mean=0.0, unit=1.0) if needs.quantity else None,
            scaling=Scaling(
                offset=np.zeros(d, x.dtype),
                gain=np.ones(d),
                impute=gaps,
                keeps_gaps=gaps,
            ),
            schema=Schema(n_features=d),
        )
        rows = {
            name: Rows(x=np.asarray(batch.x), y=np.asarray(batch.y)).take(
                np.asarray(batch.weight) > 0
            )
            for name, batch in (("train", self.train), ("validation", self.held))
        }
        return Loaded(data=data, rows=rows, labels=labels, is_unchanged=True)


class _Batches(NamedTuple):
    train: Batch
    held_out: Batch


class Pair(_Batches):
    """What `make_folds` gives: two batches, which remember the rows that they hold."""

    fold: Fold | None = None


def as_fold(given: object) -> Fold | GivenFold | None:
    """What an entry of a list of folds stands for; None if it is no fold."""
    if isinstance(given, Fold):
        return given
    if isinstance(given, Pair) and given.fold is not None:
        return given.fold
    if not (isinstance(given, Sequence) and len(given) == 2):
        return None
    if not all(isinstance(rows, Batch) for rows in given):
        return None
    train, held = jax.device_get(tuple(given))
    return GivenFold(train=train, held=held)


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
) -> list[Pair]:
    """Pairs of training and held-out rows, stratified by `y`.

    A fold's scaling, imputation and class weights come from its training rows alone.
    All folds have one shape, by padding, and class numbers follow `np.unique(y)`.

    `sweep.run` takes the list. It prepares the same rows again as each learner needs
    them, so `dtype` and `columns` matter only to code that reads the batches itself.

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
    schema = schema or array_schema(np.shape(x))
    check_values(rows, schema, allow_missing=True)
    whole = Fold.whole(Dataset(train=rows, schema=schema, literal=literal))
    whole = dataclasses.replace(whole, scaling=scaling, class_weight=class_weight)
    folds = whole.parted(n_folds if fraction is None else 1, fraction, seed)
    sizes = np.max([fold.sizes for fold in folds], 0).tolist()
    classes = number_classes(np.zeros(1, int) if y is None else labels_of(rows))[0]
    needs = Needs(dtype=dtype, columns=columns, limit_wild=y is not None)
    numbers, weights = whole.holdout.y, sample_weights(rows)

    def pair(fold: Fold) -> Pair:
        train = fold.train
        totals = np.bincount(numbers[train], weights[train], len(classes))
        own = weights * class_factors(class_weight, classes, totals)[numbers]
        if not own[train].any():
            raise InputError("every training row of a fold has a weight of zero")
        counted = np.where(train & (own > 0), weights, 0)
        if np.dtype(dtype) == np.float32:
            own /= own[train].max()
        numbered = dataclasses.replace(rows, y=numbers, weight=own)
        scaler, limits = scaling_of(
            numbered, counted, schema, scaling, needs, True, literal
        )

        def batch(mask: np.ndarray, size: int, limits: Limits | None) -> Batch:
            some, lots = numbered.take(mask), whole.holdout.lots(np.flatnonzero(mask))
            return on_device(
                to_batch(some, scaler, dtype, size, schema, limits=limits, lots=lots)
            )

        found = Pair(batch(train, sizes[0], limits), batch(fold.held, sizes[1], None))
        found.fold = fold
        return found

    return [*map(pair, folds)]
