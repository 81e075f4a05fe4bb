"""The one path from data as read to batches that a learner takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._arrays import precision_of
from jaxmargin._holdout import share_of_each_class
from jaxmargin.data.categories import seen_features
from jaxmargin.data.dataset import Dataset, Rows, Schema, check_values
from jaxmargin.data.scaling import Scaling, choose_scaling
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.predictors.classifier import Classifier, Model
from jaxmargin.tangent.images import Preprocessing
from jaxmargin.training import Batch, make_batch

ClassWeight = str | Mapping[Any, float] | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prepared:
    """Scaled batches with class numbers, and the way back to the user's terms.

    Attributes:
      train: The training rows, with sample and class weights multiplied together.
      validation: Rows held out of them, weighted in the same way.
      test: The test rows, unweighted.
      classes: The label of each class number, sorted.
      test_only: Labels that only test rows have; their numbers follow `classes`.
      scaling: Fitted on `train` alone.
      schema: What the features are.
      preprocessing: What `preprocess` did to the scaled images, if it was called.
    """

    train: Batch
    validation: Batch | None
    test: Batch | None
    classes: np.ndarray
    test_only: np.ndarray
    scaling: Scaling
    schema: Schema
    preprocessing: Preprocessing | None = None

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of the images in the batches; None if they are not images."""
        if self.preprocessing is None:
            return self.schema.image_shape
        return self.preprocessing.output_shape

    @property
    def sizes(self) -> dict[str, int]:
        """The rows of each part that there is."""
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: len(rows.y) for name, rows in parts.items() if rows is not None}

    def classifier(self, model: Model) -> Classifier:
        """Wraps a model that was trained on these batches, to predict or to save."""
        return Classifier(
            model=model,
            classes=self.classes,
            scaling=self.scaling,
            schema=self.schema,
            preprocessing=self.preprocessing,
        )


def prepare(
    dataset: Dataset,
    *,
    test_fraction: float = 0.0,
    validation_fraction: float = 0.0,
    class_weight: ClassWeight = None,
    scaling: str = "auto",
    seed: int = 0,
    dtype: DTypeLike = np.float32,
    allow_constant: bool = False,
) -> Prepared:
    """Checks the values, numbers the classes, splits, weights and scales.

    Args:
      dataset: From `load_data`.
      test_fraction: The share of each class to test on, if there are no test rows.
      validation_fraction: The share of each class's other rows to hold out.
      class_weight: "balanced", or a factor for each of some labels.
      scaling: "per_feature"; "shared"; "auto", which shares one factor among the
        pixels of images; or "none", which only centres.
      seed: Picks the rows of the splits.
      dtype: float32, or float64 for trees and the QP.
      allow_constant: Whether to accept data in which no feature varies.
    """
    return split(
        dataset,
        test_fraction=test_fraction,
        validation_fraction=validation_fraction,
        class_weight=class_weight,
        scaling=scaling,
        seed=seed,
        dtype=dtype,
        allow_constant=allow_constant,
    ).prepared(dtype)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Split:
    """All that `prepare` decides, before it copies any row.

    Attributes:
      parts: For "train", and any "validation" and "test": rows with their class numbers
        and weights, and a mask of those that are in the part.
      classes: As in `Prepared`, as are the rest.
    """

    parts: dict[str, tuple[Rows, np.ndarray]]
    classes: np.ndarray
    test_only: np.ndarray
    scaling: Scaling
    schema: Schema

    @property
    def sizes(self) -> dict[str, int]:
        """The rows of each part."""
        return {name: int(mask.sum()) for name, (_, mask) in self.parts.items()}

    def prepared(self, dtype: DTypeLike) -> Prepared:
        """Scales each part."""
        batches = {}
        for name, (rows, mask) in self.parts.items():
            rows = rows if mask.all() else rows.take(mask)
            x = self.scaling.apply(rows.x, dtype)
            _check_range(x, rows, self.schema)
            with precision_of(dtype):
                batches[name] = make_batch(x, rows.y, rows.weight)
        return Prepared(
            train=batches["train"],
            validation=batches.get("validation"),
            test=batches.get("test"),
            classes=self.classes,
            test_only=self.test_only,
            scaling=self.scaling,
            schema=self.schema,
        )


def split(
    dataset: Dataset,
    *,
    test_fraction: float = 0.0,
    validation_fraction: float = 0.0,
    class_weight: ClassWeight = None,
    scaling: str = "auto",
    seed: int = 0,
    dtype: DTypeLike = np.float32,
    allow_constant: bool = False,
) -> Split:
    """The first half of `prepare`. It reads the features a block at a time."""
    check_number("test_fraction", test_fraction, 0, 0.99)
    check_number("validation_fraction", validation_fraction, 0, 0.99)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    train, test, schema = dataset.train, dataset.test, dataset.schema
    given = [rows for rows in (train, test) if rows is not None]
    missing = [check_values(rows, schema, allow_missing=True) for rows in given]

    labels = _labels(train)
    classes = np.unique(labels)
    y = np.searchsorted(classes, labels).astype(np.int32)
    weight = _sample_weights(train)
    tested = share_of_each_class(y, weight > 0, test_fraction * (test is None), rng)
    held = share_of_each_class(y, (weight > 0) & ~tested, validation_fraction, rng)
    if validation_fraction and not held.any():
        raise InputError(f"validation_fraction {validation_fraction} holds out no rows")
    kept = ~(tested | held)

    totals = np.bincount(y, weight * kept, len(classes))
    factors = _class_factors(class_weight, classes, totals)
    counted = weight * (kept & (factors > 0)[y])
    if not counted.any():
        raise InputError("every training row has a weight of zero")
    seen = seen_features(train.x, counted > 0, schema)
    if 0 < len(seen) < schema.n_features:
        schema = schema.take(seen)
        train = dataclasses.replace(train, x=train.x[:, seen])
        test = test and dataclasses.replace(test, x=test.x[:, seen])
    scaler = choose_scaling(train.x, counted, schema, scaling, impute=any(missing))
    if not (allow_constant or scaler.gain.any()):
        raise InputError(f"{train.source}: every feature is constant")
    weight *= factors[y]
    if np.dtype(dtype) == np.float32:  # Keeps the weights within its range.
        weight /= weight.max(where=kept, initial=0)

    train, test_only = dataclasses.replace(train, y=y, weight=weight), classes[:0]
    if test is None:
        test = train
    else:
        numbers, test_only = _number_labels(_labels(test), classes)
        test = dataclasses.replace(test, y=numbers.astype(np.int32))
        tested = np.ones(len(numbers), bool)
    test = dataclasses.replace(test, weight=np.broadcast_to(1.0, len(tested)))
    parts = {
        "train": (train, kept),
        "validation": (train, held),
        "test": (test, tested),
    }
    return Split(
        parts={name: part for name, part in parts.items() if part[1].any()},
        classes=classes,
        test_only=test_only,
        scaling=scaler,
        schema=schema,
    )


def _labels(rows: Rows) -> np.ndarray:
    y = rows.y
    if y is None:
        advice = (
            "give each class a subfolder" if rows.files is not None else "see --label"
        )
        raise InputError(f"{rows.source} has no labels; {advice}")
    if y.dtype.kind in "fU":
        missing = y == "" if y.dtype.kind == "U" else ~np.isfinite(y)
        if missing.any():
            raise InputError(
                f"{rows.place(int(missing.argmax()))}: the label is missing"
            )
    return y


def _sample_weights(rows: Rows) -> np.ndarray:
    weight = np.ones(len(rows.x)) if rows.weight is None else rows.weight.astype(float)
    bad = ~(np.isfinite(weight) & (weight >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"{rows.place(row)}: a weight must be finite and not negative; got "
            f"{weight[row]:g}"
        )
    return weight


def _number_labels(y: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Class numbers for test labels, and the labels among them that are new."""
    if (y.dtype.kind == "U") != (classes.dtype.kind == "U"):
        y, classes = y.astype(str), classes.astype(str)
    distinct, inverse = np.unique(y, return_inverse=True)
    new = distinct[~np.isin(distinct, classes)]
    if len(new) == len(distinct):
        raise InputError(
            f"no test label is a training label: the test rows have "
            f"{distinct[:5].tolist()} and the training rows {classes[:5].tolist()}"
        )
    number = {label: i for i, label in enumerate(classes.tolist() + new.tolist())}
    return np.array([number[label] for label in distinct.tolist()])[inverse], new


def _class_factors(
    class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    factors = np.ones(len(classes))
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        number = {name: i for i, c in enumerate(labels) for name in (c, str(c))}
        for label, factor in class_weight.items():
            if label not in number:
                raise InputError(
                    f"class_weight names '{label}', but the classes are "
                    f"{', '.join(map(str, labels[:30]))}"
                )
            factors[number[label]] = check_number(f"the weight of '{label}'", factor)
    elif class_weight is not None:
        check_choice("class_weight", class_weight, ["balanced"])
        factors *= totals.sum() / max(1, np.count_nonzero(totals))
        factors /= np.where(totals > 0, totals, np.inf)
    return factors


def _check_range(scaled: np.ndarray, rows: Rows, schema: Schema) -> None:
    """Refuses a held-out value so far out that its square would overflow."""
    limit = np.sqrt(np.finfo(scaled.dtype).max) / 1e4
    if max(-scaled.min(), scaled.max()) < limit:
        return
    row, feature = np.argwhere(~(np.abs(scaled) < limit))[0]
    raise InputError(
        f"{rows.source}, {schema.column(feature)}: {rows.x[row, feature]:g} is too far "
        "from the training data to measure a distance"
    )
