"""The one path from data as read to batches that a learner takes."""

import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmargin._base.draws import draw
from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Dataset, Rows, Schema, mapping_of
from jaxmargin.data.quantities import Target
from jaxmargin.data.scaling import Scaling, in_unit
from jaxmargin.errors import InputError, TrainingWarning
from jaxmargin.fitting import splits
from jaxmargin.fitting.feeds import File, gather, on_device, to_batch
from jaxmargin.fitting.labels import ClassWeight
from jaxmargin.fitting.record import Needs
from jaxmargin.fitting.splits import Split, split
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.invariances.signals import SignalFeatures
from jaxmargin.predictors.classifier import Classifier, Model
from jaxmargin.predictors.projector import Projector
from jaxmargin.predictors.regressor import Regressor
from jaxmargin.training import Batch

_SAMPLE_CELLS = 2**24
_LEAST_OF_A_CLASS = 256
_FEW_ROWS = 64


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Prepared:
    """Scaled batches with class numbers, and the way back to the user's terms.

    Attributes:
      train: The training rows, with sample and class weights multiplied together.
      validation: Rows held out of them, weighted in the same way.
      test: The test rows, unweighted.
      classes: The label of each class number, sorted.
      test_only: Labels that only test rows have; their numbers follow `classes`.
      target: If the labels are a quantity, how they were standardised. There are then
        no `classes`.
      scaling: Fitted on `train` alone.
      schema: What the features are.
      preprocessing: What was done to the scaled images or signals, if anything.
      unit: Rows without labels are also divided by this, so that any scale of data
        suits float32.
      file: All the training rows, if they are streamed. The batches are then a sample.
      source: The rows that `train` was taken from, in the user's units. Its `groups`
        are numbers, and take in copies.
      train_numbers: The position in `source` of each row of `train`.
    """

    train: Batch
    validation: Batch | None
    test: Batch | None
    classes: np.ndarray
    test_only: np.ndarray
    target: Target | None = None
    scaling: Scaling
    schema: Schema
    preprocessing: Preprocessing | SignalFeatures | None = None
    unit: float = 1.0
    file: File | None = None
    source: Rows | None = None
    train_numbers: np.ndarray | None = None

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of the images in the batches; None if they are not images."""
        if not isinstance(self.preprocessing, Preprocessing):
            return self.schema.image_shape
        return self.preprocessing.output_shape

    @property
    def parts(self) -> dict[str, Batch]:
        """Those of `train`, `validation` and `test` that there are, by name."""
        parts = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: rows for name, rows in parts.items() if rows is not None}

    @property
    def sizes(self) -> dict[str, int]:
        """The number of rows in each of `parts`."""
        return {name: len(rows.y) for name, rows in self.parts.items()}

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint knows these rows by."""
        return {f"the {name} rows": rows for name, rows in self.parts.items()}

    def projector(self, model: Any) -> Projector:
        """Wraps a model of rows without labels that was trained on these batches.

        Args:
          model: Anything with `project(x)`.

        Returns:
          What projects rows in the user's units, and what `jaxmargin.save` takes.
        """
        if self.preprocessing is not None:
            raise InputError("a learner without labels takes no preprocessed images")
        scaling = in_unit(self.scaling, self.unit)
        return Projector(model=model, scaling=scaling, schema=self.schema)

    def regressor(self, model: Model) -> Regressor:
        """Wraps a model of a quantity that was trained on these batches.

        Args:
          model: Anything with `predict(x)`, which gives standardised labels.

        Returns:
          What predicts in the user's units, and what `jaxmargin.save` takes.
        """
        if self.target is None:
            raise InputError("a regressor's learner needs `Needs(quantity=True)`")
        own = {n: getattr(self, n) for n in ("scaling", "schema", "preprocessing")}
        return Regressor(model=model, target=self.target, **own)

    def classifier(self, model: Model) -> Classifier:
        """Wraps a model that was trained on these batches.

        Args:
          model: Anything with `predict(x)`, which gives class numbers.

        Returns:
          What labels rows in the user's units, and what `jaxmargin.save` takes.
        """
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
    """Makes a data set ready to train on.

    It checks the values, numbers the classes, splits the rows, and weights and scales
    them. Missing values get their feature's training mean, and wild cells in
    the training rows are limited.

    Args:
      dataset: From `load_data`.
      test_fraction: The share of each class to test on, if there are no test rows.
      validation_fraction: The share of each class's other rows to hold out.
      class_weight: "balanced", or a factor for each of some labels.
      scaling: "per_feature"; "shared"; "auto", which shares one factor among the
        pixels of images; "per_channel", which takes the rows for signals; or "none",
        which only centres.
      seed: Picks the rows of the splits.
      dtype: float32, or float64 for trees and the QP.
      allow_constant: Whether to accept data in which no feature varies.

    Returns:
      A scaled `Batch` for each part, with the way back to the user's labels and units.
    """
    decided = split(
        dataset,
        test_fraction=test_fraction,
        validation_fraction=validation_fraction,
        class_weight=class_weight,
        scaling=scaling,
        seed=seed,
        needs=Needs(dtype=dtype, allow_constant=allow_constant),
    )
    return load_parts(decided)


def load_parts(decided: Split, seed: int = 0) -> Prepared:
    """Scales each part; or, if it is streamed, a sample that `seed` picks."""
    labelled, scaling = decided.labelled, in_unit(decided.scaling, decided.unit)
    batches, file, rng = {}, None, None
    holdout, lots = decided.holdout, None
    for message in decided.warnings:
        warnings.warn(message, TrainingWarning, stacklevel=3)
    for name, (rows, mask) in decided.parts.items():
        size, limits = None, decided.limits if name == "train" else None
        if not decided.streamed:
            index = np.flatnonzero(mask)
            some = rows if mask.all() else rows.take(mask)
        elif labelled:
            rng = rng or np.random.default_rng([seed, 1])
            # Training needs every class. The other parts are judged row by row.
            index, some = _sample(
                rows, mask, _LEAST_OF_A_CLASS * (name == "train"), rng
            )
        else:
            (index, some), size = _few_rows(rows), _FEW_ROWS
        if decided.streamed and name == "train":
            weight = None if rows.weight is None else rows.weight * mask
            file = File(
                rows=dataclasses.replace(
                    rows,
                    weight=None if weight is None else weight.astype(decided.dtype),
                ),
                scaling=scaling,
                dtype=decided.dtype,
                sampled=index,
                limits=limits,
                in_chunks=labelled or mapping_of(rows.x) is not None,
            )
        if name == "train":
            numbers, lots = index, holdout.lots(index) if holdout else None
        elif lots is not None:  # All the parts then share their compiled programs.
            lots = np.full(len(index), -1, np.int32)
        schema = decided.schema if labelled else None
        batches[name] = on_device(
            to_batch(
                some, scaling, decided.dtype, size, schema, limits=limits, lots=lots
            )
        )
    source = decided.parts["train"][0]
    if holdout is not None:
        source = dataclasses.replace(source, groups=holdout.groups)
    return Prepared(
        train=batches["train"],
        validation=batches.get("validation"),
        test=batches.get("test"),
        classes=decided.classes,
        test_only=decided.test_only,
        target=decided.target,
        scaling=decided.scaling,
        schema=decided.schema,
        unit=decided.unit,
        file=file,
        source=source,
        train_numbers=numbers,
    )


def _sample(
    rows: Any, mask: np.ndarray, least: int, rng: np.random.Generator
) -> tuple[np.ndarray, Rows]:
    """Some of a part's rows. With `least`, each class keeps its total weight."""
    size = min(splits.SAMPLE_ROWS, max(1, _SAMPLE_CELLS // rows.x.shape[1]))
    y, weight = rows.y, rows.weight
    index = draw(y, mask & (weight > 0), size, least, rng)
    totals = np.bincount(y, weight * mask)[y[index]]
    sampled = np.bincount(y[index], weight[index])[y[index]]
    own = weight[index] * (totals / sampled if least else 1)
    return index, dataclasses.replace(gather(rows, index), weight=own / own.max())


def _few_rows(rows: Rows) -> tuple[np.ndarray, Rows]:
    """Evenly spaced rows, with the heaviest among them."""
    spaced = np.linspace(0, len(rows.x) - 1, _FEW_ROWS - 1).astype(int)
    index = np.union1d(spaced, [0 if rows.weight is None else rows.weight.argmax()])
    return index, gather(rows, index)
