"""The one path from data as read to batches that a learner takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._arrays import precision_of
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.io.classifier import Classifier, Model
from jaxmargin.io.dataset import Dataset, Rows, Schema, blocks, check_values
from jaxmargin.io.scaling import Scaling, fit_scaling
from jaxmargin.tangent.images import Preprocessing
from jaxmargin.training import Batch, make_batch

SCALINGS = ("auto", "per_feature", "shared", "none")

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
    check_choice("scaling", scaling, SCALINGS)
    check_number("test_fraction", test_fraction, 0, 0.99)
    check_number("validation_fraction", validation_fraction, 0, 0.99)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    train, test, schema = dataset.train, dataset.test, dataset.schema
    given = [rows for rows in (train, test) if rows is not None]
    for rows in given:
        check_values(rows, schema, allow_missing=True)
    impute = any(np.isnan(r.x[block]).any() for r in given for block in blocks(r.x))

    classes, numbers = np.unique(_labels(train), return_inverse=True)
    train = dataclasses.replace(train, y=numbers, weight=_sample_weights(train))
    test_only = classes[:0]
    if test is not None:
        numbers, test_only = _number_labels(_labels(test), classes)
        test = dataclasses.replace(test, y=numbers)
    else:
        train, test = _split(train, test_fraction, rng)
    train, validation = _split(train, validation_fraction, rng)
    if validation_fraction and validation is None:
        raise InputError(f"validation_fraction {validation_fraction} holds out no rows")

    assert train.y is not None and train.weight is not None
    totals = np.bincount(train.y, train.weight, len(classes))
    factors = _class_factors(class_weight, classes, totals)
    counted = train.weight * (factors[train.y] > 0)
    if not counted.any():
        raise InputError("every training row has a weight of zero")
    shared = scaling == "shared" or (scaling == "auto" and schema.image_shape)
    scaler = fit_scaling(train.x, counted, per_feature=not shared, impute=impute)
    if not (allow_constant or scaler.gain.any()):
        raise InputError(f"{train.source}: every feature is constant")
    if scaling == "none":
        scaler = dataclasses.replace(scaler, gain=np.ones_like(scaler.gain))
    if np.dtype(dtype) == np.float32:  # Keeps the weights within its range.
        factors /= np.max(train.weight * factors[train.y])

    def batch(rows: Rows, weighted: bool) -> Batch:
        weight = rows.weight * factors[rows.y] if weighted else None
        x = scaler.apply(rows.x, dtype)
        _check_range(x, rows, schema)
        with precision_of(dtype):
            return make_batch(x, np.asarray(rows.y, np.int32), weight)

    return Prepared(
        train=batch(train, True),
        validation=None if validation is None else batch(validation, True),
        test=None if test is None else batch(test, False),
        classes=classes,
        test_only=test_only,
        scaling=scaler,
        schema=schema,
    )


def _labels(rows: Rows) -> np.ndarray:
    y = rows.y
    if y is None:
        raise InputError(f"{rows.source} has no labels")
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


def _split(
    rows: Rows, fraction: float, rng: np.random.Generator
) -> tuple[Rows, Rows | None]:
    """Holds out a share of each class. One row stays, and so do rows of no weight."""
    assert rows.y is not None and rows.weight is not None
    held = np.zeros(len(rows.y), bool)
    for label in np.unique(rows.y[rows.weight > 0]) if fraction else ():
        members = rng.permutation(np.flatnonzero((rows.y == label) & (rows.weight > 0)))
        held[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    return (rows.take(~held), rows.take(held)) if held.any() else (rows, None)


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
