"""Which rows train, validate and test, and how they are weighted and scaled."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._base.derivatives import untraced
from jaxmargin._base.printing import brief
from jaxmargin.data.categories import seen_features
from jaxmargin.data.dataset import (
    Dataset,
    Rows,
    Schema,
    as_signals,
    check_values,
    mapping_of,
)
from jaxmargin.data.quantities import Target
from jaxmargin.data.scaling import SCALINGS, Scaling, choose_scaling, fit_in_one_pass
from jaxmargin.data.wild import Limits, find_limits
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.fitting.given import Data, as_dataset
from jaxmargin.fitting.holdout import Holdout
from jaxmargin.fitting.labels import (
    ClassWeight,
    check_classes,
    class_factors,
    labels_of,
    number_classes,
    number_labels,
    quantities_of,
    ranges_of,
    sample_weights,
    wild_labels,
)
from jaxmargin.fitting.record import Learner, Needs, find, needs_of

SAMPLE_ROWS = 2**14
_MOST_LOADED_CELLS = 2**26


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """All that is decided about a data set before any row is copied. `fit` takes one.

    Attributes:
      dataset: The rows as they were read.
      parts: For "train", and any "validation" and "test": rows with their class numbers
        and weights, and a mask of those that are in the part.
      classes: The label of each class number; empty if the learner takes no classes.
      target: If the labels are a quantity, how those in `parts` were standardised.
      test_only: Labels that only test rows have; their numbers follow `classes`.
      aside: A mask of the training rows that are set aside for guarantees, if any.
      holdout: How the data set's training rows may be parted, if they have labels.
      scaling: Fitted on the training part alone.
      limits: What training clips the features to, if some cells are wild.
      warnings: What `fit` tells the user of these rows.
      schema: What the features are.
      dtype: The type that the learner computes in.
      unit: As in `Prepared`.
      streamed: Whether the training rows are read only as they are needed.
      choices: The arguments that shaped the weights and the scaling.
      needs: What `split_for` made it for; None if it was made in another way.
      request: That call's keywords, by which `fit` makes it again for other needs.
    """

    dataset: Dataset
    parts: dict[str, tuple[Rows, np.ndarray]]
    classes: np.ndarray
    test_only: np.ndarray
    target: Target | None = None
    aside: np.ndarray | None = None
    holdout: Holdout | None = None
    scaling: Scaling
    limits: Limits | None = None
    warnings: tuple[str, ...] = ()
    schema: Schema
    dtype: np.dtype
    unit: float = 1.0
    streamed: bool = False
    choices: dict[str, Any]
    needs: Needs | None = None
    request: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def labelled(self) -> bool:
        """Whether the learner takes labels."""
        return len(self.classes) > 0 or self.target is not None

    def labels(self, y: np.ndarray) -> np.ndarray:
        """The user's labels, for some of those in `parts`."""
        every = np.concatenate([self.classes, self.test_only])
        return self.target.undo(y) if self.target else every[y]

    @property
    def sizes(self) -> dict[str, int]:
        """The number of rows in each part."""
        return {name: int(mask.sum()) for name, (_, mask) in self.parts.items()}

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint knows the data and this split of it by."""
        given = {"training": self.dataset.train, "test": self.dataset.test}
        found: dict[str, Any] = {
            f"the {name} data": {"x": rows.x, "y": rows.y, "weight": rows.weight}
            for name, rows in given.items()
            if rows is not None
        }
        found["holding out"] = {
            "groups": self.holdout and self.holdout.groups,
            "time": self.holdout and self.holdout.time,
            "literal": self.dataset.literal,
        }
        masks = {name: mask for name, (_, mask) in self.parts.items()}
        return found | {"split": masks | self.choices | {"streamed": self.streamed}}


@untraced
def split_for(
    learner: str | Learner,
    dataset: Data,
    settings: Mapping[str, Any] | None = None,
    *,
    test_fraction: float = 0.0,
    validation_fraction: float = 0.0,
    class_weight: ClassWeight = None,
    scaling: str = "auto",
    seed: int = 0,
    stream: bool | None = None,
    impute: bool = True,
    calibration_fraction: float = 0.0,
) -> Split:
    """Splits, weights and scales a data set in the way that a learner needs.

    `fit` calls this with its defaults. Call it yourself to hold out rows or to weight
    classes, and give `fit` the result. Rows without labels are not split.

    Whatever is held out keeps the data set's groups whole, and copies of a row on one
    side. If the rows have times, the latest are held out.

    Args:
      learner: A record, or its name.
      dataset: From `io.load_data`; or `(x, y)` or a `Batch`, as `fit` takes them.
      settings: The learner's settings, since what it needs may depend on them. If
        `fit` is given others that need more, it prepares the same rows again.
      test_fraction: The share of each class to test on, if there are no test rows.
      validation_fraction: The share of each class's other rows to hold out. `fit` then
        keeps the epoch that does best on them.
      class_weight: "balanced", or a factor for each of some labels.
      scaling: As in `io.prepare`; "auto" leaves it to the learner.
      seed: Picks the rows of the splits.
      stream: Whether to train from the file, a chunk at a time. By default a learner
        that can does so for a large `.npy` or uncompressed `.npz`.
      impute: If False, a missing value in rows without labels is an error.
      calibration_fraction: The share of the rows, test rows apart, that no part of
        training may see. `fit` scores the model on them, for its guarantees.

    Returns:
      The decisions. No row has been copied yet.
    """
    needs = needs_of(find(learner), settings or {})
    dataset = as_dataset(dataset, needs.labelled)
    check_choice("scaling", scaling, SCALINGS)
    request: dict[str, Any] = {
        "test_fraction": test_fraction,
        "validation_fraction": validation_fraction,
        "class_weight": class_weight,
        "scaling": scaling,
        "seed": seed,
        "stream": stream,
        "impute": impute,
        "calibration_fraction": calibration_fraction,
    }
    scaling = needs.scaling if scaling == "auto" else scaling
    x, dtype = dataset.train.x, needs.dtype
    if dtype is None:
        dtype = np.float64 if x.dtype == np.float64 else np.float32
    if needs.quantity and needs.stream:
        raise InputError("a learner of a quantity cannot stream its rows")
    if stream and needs.stream is None:
        raise InputError(
            "streaming needs a learner that can read a file in chunks, and a "
            "batch_size; give one, or turn streaming off"
        )
    if stream is None:
        is_npy = dataset.train.source.lower().endswith(".npy")
        large = len(x) > SAMPLE_ROWS if is_npy else x.size > _MOST_LOADED_CELLS
        worth_it = not needs.labelled or (large and mapping_of(x) is not None)
        stream = needs.stream is not None and worth_it
    if needs.labelled:
        chosen = {n: v for n, v in request.items() if n not in ("stream", "impute")}
        chosen["scaling"] = scaling
        found = split(dataset, needs=dataclasses.replace(needs, dtype=dtype), **chosen)
    elif class_weight is not None or validation_fraction or calibration_fraction:
        given = "validation_fraction" if validation_fraction else "class_weight"
        given = "a guarantee" if calibration_fraction else given
        raise InputError(f"{learner} takes no labels, so it has no classes for {given}")
    else:
        found = _without_labels(dataset, scaling, dtype, impute)
    return dataclasses.replace(found, streamed=stream, needs=needs, request=request)


def suited(split: Split, learner: Learner, settings: Mapping[str, Any]) -> Split:
    """The split; made again if it was for settings or a learner with other needs."""
    needs, made_for = needs_of(learner, settings), split.needs
    if made_for is None or (
        made_for == needs and (made_for.stream is None) == (needs.stream is None)
    ):
        return split
    return split_for(learner, split.dataset, settings, **split.request)


def standardises(scaling: str, schema: Schema) -> bool:
    """Whether rows without labels are scaled feature by feature, or all alike."""
    return scaling == "per_feature" or (scaling == "auto" and not schema.image_shape)


def _without_labels(
    dataset: Dataset, scaling: str, dtype: DTypeLike, impute: bool
) -> Split:
    if scaling == "per_channel":
        raise InputError("the scaling per_channel is for learners that take labels")
    rows = dataclasses.replace(dataset.train, y=None)
    if rows.weight is not None:
        weight = sample_weights(rows)
        if not weight.any():
            raise InputError("every training row has a weight of zero")
        rows = dataclasses.replace(rows, weight=weight / weight.max())
    per_feature = standardises(scaling, dataset.schema)
    scaler, unit = fit_in_one_pass(
        rows,
        dataset.schema,
        per_feature=per_feature,
        impute=impute,
        literal=dataset.literal,
    )
    return Split(
        dataset=dataset,
        parts={"train": (rows, np.broadcast_to(True, len(rows.x)))},
        classes=np.zeros(0, int),
        test_only=np.zeros(0, int),
        scaling=scaler,
        schema=dataset.schema,
        dtype=np.dtype(dtype),
        unit=unit,
        choices={"scaling": scaling},
    )


def split(
    dataset: Dataset,
    *,
    test_fraction: float,
    validation_fraction: float,
    class_weight: ClassWeight,
    scaling: str,
    seed: int,
    needs: Needs,
    calibration_fraction: float = 0.0,
) -> Split:
    """The first half of `prepare`. It reads the features a block at a time."""
    check_number("test_fraction", test_fraction, 0, 0.99)
    check_number("validation_fraction", validation_fraction, 0, 0.99)
    check_number("calibration_fraction", calibration_fraction, 0, 0.99)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    train, test, schema = dataset.train, dataset.test, dataset.schema
    if scaling == "per_channel":
        schema = as_signals(dataset)
    given = [rows for rows in (train, test) if rows is not None]
    missing = [check_values(rows, schema, allow_missing=True) for rows in given]

    if needs.quantity:  # Its ranges stand in for classes, until the rows are parted.
        if class_weight is not None:
            raise InputError(
                "the labels are a quantity, so they have no `class_weight`"
            )
        classes, y = number_classes(ranges_of(values := quantities_of(train, schema)))
    else:
        classes, y = number_classes(labels_of(train))
    is_checked = not (dataset.literal or needs.quantity)
    warnings = check_classes(dataset, classes, y) if is_checked else []
    weight, holdout = sample_weights(train), Holdout.of(train, y, dataset.literal)
    tested = holdout.share(weight > 0, test_fraction * (test is None), rng)
    if test_fraction and test is None and not tested.any() and holdout.how:
        raise InputError(
            f"{train.source}: none of its rows{holdout.how} can be held out to test "
            "on, and leave rows of every class to train on; give `test_fraction=0`"
        )
    free = (weight > 0) & ~tested
    aside = holdout.share(free, calibration_fraction, rng, by_class=False)
    if calibration_fraction and not aside.any():
        raise InputError(
            f"{train.source} has too few rows{holdout.how} to set any aside"
        )
    held = holdout.share(free & ~aside, validation_fraction, rng)
    if validation_fraction and not held.any():
        raise InputError(
            f"validation_fraction {validation_fraction} holds out no rows{holdout.how}"
        )
    kept = ~(tested | held | aside)
    if holdout.how:
        if not needs.quantity:
            warnings += _late_classes(holdout, classes, kept, weight > 0, train.source)
        share = np.count_nonzero(tested) / np.count_nonzero(weight)
        if tested.any() and not test_fraction / 2 < share < 2 * test_fraction:
            warnings.append(
                f"{share:.0%} of the rows are test rows, and not {test_fraction:.0%}, "
                f"since they are rows{holdout.how} that cannot be parted"
            )

    totals = np.bincount(y, weight * kept, len(classes))
    factors = class_factors(class_weight, classes, totals)
    counted = weight * (kept & (factors > 0)[y])
    if not counted.any():
        raise InputError("every training row has a weight of zero")
    seen = seen_features(train.x, counted > 0, schema)
    if 0 < len(seen) < schema.n_features:
        schema = schema.take(seen)
        train = dataclasses.replace(train, x=train.x[:, seen])
        test = test and dataclasses.replace(test, x=test.x[:, seen])
    train = dataclasses.replace(train, y=y)
    scaler, limits = scaling_of(
        train, counted, schema, scaling, needs, any(missing), dataset.literal
    )
    if not (needs.allow_constant or scaler.gain.any()):
        raise InputError(f"{train.source}: every feature is constant")
    weight *= factors[y]
    if np.dtype(needs.dtype) == np.float32:  # Keeps the weights within its range.
        weight /= weight.max(where=kept, initial=0)

    train, test_only = dataclasses.replace(train, weight=weight), classes[:0]
    target = Target.of(values, weight * kept, train.source) if needs.quantity else None
    if target:
        train = dataclasses.replace(train, y=target.apply(values))
        classes = classes[:0]
        warnings += [] if dataset.literal else wild_labels(train, values, weight > 0)
    if test is None:
        test = train
    elif target:
        test = dataclasses.replace(test, y=target.apply(quantities_of(test, schema)))
        tested = np.ones(len(test.x), bool)
    else:
        numbers, test_only = number_labels(labels_of(test), classes)
        test = dataclasses.replace(test, y=numbers.astype(np.int32))
        tested = np.ones(len(numbers), bool)
    test = dataclasses.replace(test, weight=np.broadcast_to(1.0, len(tested)))
    parts = {
        "train": (train, kept),
        "validation": (train, held),
        "test": (test, tested),
    }
    return Split(
        dataset=dataset,
        parts={name: part for name, part in parts.items() if part[1].any()},
        classes=classes,
        test_only=test_only,
        target=target,
        aside=aside if calibration_fraction else None,
        holdout=holdout,
        scaling=scaler,
        limits=limits,
        warnings=(*warnings, *([limits.note] if limits else [])),
        schema=schema,
        dtype=np.dtype(needs.dtype),
        choices={"scaling": scaling, "class_weight": class_weight},
    )


def _late_classes(
    holdout: Holdout,
    classes: np.ndarray,
    kept: np.ndarray,
    used: np.ndarray,
    source: str,
) -> list[str]:
    """Warns of classes whose rows are all held out, as happens by time."""
    trained = np.unique(holdout.y[kept & used])
    if not len(late := np.setdiff1d(holdout.y[used], trained)):
        return []
    names = ", ".join(f"'{label}'" for label in classes[late[:10]])
    told = f"{source}: only the latest rows, which are held out, have the class {names}"
    if len(trained) < 2:
        raise InputError(f"{told}, which leaves one class to train on")
    return [f"{told}; the model cannot learn it, so they count as errors"]


def scaling_of(
    rows: Rows,
    weight: np.ndarray,
    schema: Schema,
    kind: str,
    needs: Needs,
    impute: bool,
    literal: bool,
) -> tuple[Scaling, Limits | None]:
    """The scaling of the rows that have weight, and the limits of any wild cells."""
    wanted = needs.limit_wild and not (literal or needs.columns or kind == "none")
    limits = find_limits(rows, weight > 0, schema) if wanted else None
    scaling = choose_scaling(
        rows.x,
        weight,
        schema,
        kind,
        impute=impute,
        keep_gaps=needs.columns,
        limits=limits,
        literal=literal,
    )
    return scaling, limits
