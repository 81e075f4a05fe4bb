"""Taking a user's rows through a scaling and a model, in blocks."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import row_bucket
from jaxmargin.data.dataset import (
    Rows,
    Schema,
    blocks,
    check_values,
    copy_rows,
    mapping_of,
)
from jaxmargin.data.scaling import Scaling, check_width
from jaxmargin.errors import InputError
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.invariances.signals import SignalFeatures
from jaxmargin.predictors import twins
from jaxmargin.prototypes import model as prototypes

Steps = Preprocessing | SignalFeatures | None
Function = Callable[[np.ndarray], ArrayLike]

_LEAST_OUTPUTS = 64  # It caps the rows of a block, however few their features.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inputs:
    """The part of a `Classifier` or a `Regressor` that takes rows to its model.

    Those two describe the fields, and say what becomes of the model's answers.
    """

    model: Any  # Of any class. Its abilities are found by the names of its methods.
    scaling: Scaling
    schema: Schema
    preprocessing: Steps = None

    def _check_model(self, kind: str) -> None:
        if not hasattr(self.model, "predict"):
            name = type(self.model).__name__
            raise InputError(f"a {kind}'s model needs predict; a {name} has none")
        taken = getattr(self.model, "n_features", None)
        if self.preprocessing is not None:
            if taken not in (None, math.prod(self.preprocessing.output_shape)):
                raise InputError("the model does not take the preprocessed images")
            taken = math.prod(self.preprocessing.shape)
        widths = taken, len(self.scaling.gain), self.schema.n_features
        if len(set(widths) - {None}) != 1:
            raise InputError(f"model, scaling and schema have {widths} features")

    def _preprocess(self, x: np.ndarray) -> np.ndarray:
        """What the model sees of scaled rows."""
        steps = self.preprocessing
        return x if steps is None else twins.of(steps).apply(x)

    def _answers(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The answers for what the model sees, and a mask of the rows that get none."""
        raise NotImplementedError

    def _outputs(self, rows: Rows) -> np.ndarray:
        """The numbers that vary smoothly with rows, (rows, outputs)."""
        raise NotImplementedError

    def _output_names(self) -> np.ndarray:
        raise NotImplementedError

    def _labels_of(self, classes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """The user's labels for prototypes of these classes and scaled descriptions."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pipeline(Inputs):
    """The part of a `Classifier` that takes rows to labels."""

    classes: np.ndarray
    training_range: np.ndarray | None = None
    costs: np.ndarray | None = None

    def _answers(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (numbers := class_numbers(self, x)), numbers < 0

    def _outputs(self, rows: Rows) -> np.ndarray:
        both = functools.partial(with_chances, self)
        each = map_blocks_of_rows(self, rows, self.schema, answer=both)
        if np.isnan(found := np.concatenate([block[1] for block in each])).any():
            kind = type(self.model).__name__
            raise InputError(f"effects need probabilities, and this {kind} gives none")
        return found

    def _output_names(self) -> np.ndarray:
        return self.classes

    def _labels_of(self, classes: np.ndarray, typical: np.ndarray) -> np.ndarray:
        return self.classes[classes]


def dtype_of(model: object) -> np.dtype:
    """The model's own `dtype`; or else float64 if any of its arrays is, or float32."""
    if hasattr(model, "dtype"):
        return model.dtype
    wide = any(getattr(a, "dtype", None) == np.float64 for a in jax.tree.leaves(model))
    return np.dtype(np.float64 if wide else np.float32)


def probabilities(classifier: Pipeline, x: np.ndarray) -> np.ndarray:
    """A column for each class, for rows that are scaled and preprocessed; or NaN."""
    shape = len(x), len(classifier.classes)
    if not hasattr(classifier.model, "probabilities"):
        return np.broadcast_to(np.nan, shape)
    found = np.asarray(twins.of(classifier.model).probabilities(x))
    return np.pad(found, ((0, 0), (0, shape[1] - found.shape[1])))


def gives_probabilities(classifier: Pipeline) -> bool:
    """Whether the model has the method, and gives more than NaN for the mean row."""
    row = Rows(x=classifier.scaling.offset[None])
    chances = functools.partial(probabilities, classifier)
    return not np.isnan(map_rows(classifier, row, classifier.schema, chances)[1]).any()


def class_numbers(classifier: Pipeline, x: np.ndarray) -> np.ndarray:
    """The labels, by any costs, of rows that are scaled and preprocessed."""
    if classifier.costs is None:
        return _predicted(classifier, x)
    return with_chances(classifier, x)[0]


def with_chances(classifier: Pipeline, x: np.ndarray) -> tuple[np.ndarray, ...]:
    """`class_numbers`, a mask of the rows that get none, and the `probabilities`."""
    with precision_of(dtype_of(classifier.model)):
        chances = probabilities(classifier, x)
    follows = type(classifier.model) is prototypes.Model  # One pass then gives both.
    found = chances.argmax(1) if follows else _predicted(classifier, x)
    if classifier.costs is not None:
        stakes, rows = chances * classifier.costs, np.arange(len(x))
        # In a tie, the model's own label stands.
        stays = (found < 0) | (stakes[rows, found] >= stakes.max(1))
        found = np.where(stays, found, stakes.argmax(1))
    return found, found < 0, chances


def confidence_in(numbers: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The probability of each row's label."""
    return chances[np.arange(len(numbers)), numbers]


def _predicted(classifier: Pipeline, x: np.ndarray) -> np.ndarray:
    """The model's own prediction, checked."""
    with precision_of(dtype_of(classifier.model)):
        found = np.asarray(twins.of(classifier.model).predict(x))
    n_classes = len(classifier.classes)
    if found.shape != (len(x),) or found.dtype.kind not in "iub":
        fault = f"{found.dtype} of shape {found.shape} for {len(x)} rows"
    elif found.max() >= n_classes:
        fault = f"{found.max()}, and there are {n_classes} classes"
    else:
        return found.astype(int)
    raise InputError(
        f"{type(classifier.model).__name__}.predict must give a class number from 0 "
        f"for each row, but it gave {fault}"
    )


def map_rows(
    predictor: Inputs, rows: Rows, schema: Schema, *functions: Function
) -> list[np.ndarray]:
    """The rows' answers, then what each function makes of the model's input.

    A classifier's answers are class numbers, and a regressor's its predictions.
    """
    parts = map_blocks_of_rows(predictor, rows, schema, *functions)
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def map_blocks_of_rows(
    predictor: Inputs,
    rows: Rows,
    schema: Schema,
    *functions: Function,
    answer: Callable[[np.ndarray], tuple[np.ndarray, ...]] | None = None,
) -> Iterator[list[np.ndarray]]:
    """`map_rows`, a block at a time. More classes make the blocks shorter.

    An `answer` takes the place of the predictor's `_answers`, and may give more arrays.
    """
    scaling, dtype = predictor.scaling, dtype_of(predictor.model)
    check_width(rows, scaling)
    mapped = mapping_of(rows.x) is not None
    for block in blocks(rows.x, max(_LEAST_OUTPUTS, len(predictor._output_names()))):
        x = scaling.apply(copy_rows(rows.x, block) if mapped else rows.x[block], dtype)
        n, finite = len(x), np.isfinite(x)
        if scaling.keeps_gaps and scaling.impute:
            finite |= np.isnan(rows.x[block])
        padding = row_bucket(*x.shape) - n
        compiles = functions or isinstance(predictor.preprocessing, Preprocessing)
        if not compiles and twins.is_small_job(predictor.model, n + padding):
            padding = 0  # It would only cost time.
        x = np.pad(x, ((0, padding), (0, 0))) if padding else x
        with precision_of(dtype):
            x = predictor._preprocess(x)
            answers, refused, *more = (a[:n] for a in (answer or predictor._answers)(x))
            if not finite.all():  # A model need not notice.
                refused = refused | ~finite.all(1)
            if refused.any():
                _refuse(rows, schema, scaling, block.start + int(refused.argmax()))
            found = [answers, *more, *(np.asarray(f(x))[:n] for f in functions)]
        yield found


def _refuse(rows: Rows, schema: Schema, scaling: Scaling, row: int) -> None:
    check_values(rows, schema, allow_missing=scaling.impute)
    scaled = scaling.apply(rows.x[row : row + 1], float)
    feature = int(np.abs(np.nan_to_num(scaled)).argmax())
    raise InputError(
        f"{rows.place(row)}, {schema.column(feature)}: {rows.x[row, feature]:g} is too "
        "far from the training data to measure a distance"
    )
