"""Taking a user's rows through a scaling and a model, in blocks."""

import dataclasses
import functools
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

Steps = Preprocessing | SignalFeatures | None
Function = Callable[[np.ndarray], ArrayLike]

_LEAST_OUTPUTS = 64  # It caps the rows of a block, however few their features.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pipeline:
    """The part of a `Classifier` that takes rows to labels. It describes the fields."""

    model: Any  # Of any class. Its abilities are found by the names of its methods.
    classes: np.ndarray
    scaling: Scaling
    schema: Schema
    preprocessing: Steps = None
    training_range: np.ndarray | None = None
    costs: np.ndarray | None = None

    def _preprocess(self, x: np.ndarray) -> np.ndarray:
        """What the model sees of scaled rows."""
        steps = self.preprocessing
        return x if steps is None else twins.of(steps).apply(x)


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
    found = _predicted(classifier, x)
    if classifier.costs is None:
        return found
    with precision_of(dtype_of(classifier.model)):
        stakes = probabilities(classifier, x) * classifier.costs
    rows = np.arange(len(x))  # In a tie, the model's own label stands.
    stays = (found < 0) | (stakes[rows, found] >= stakes.max(1))
    return np.where(stays, found, stakes.argmax(1))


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
    classifier: Pipeline, rows: Rows, schema: Schema, *functions: Function
) -> list[np.ndarray]:
    """The rows' class numbers, then what each function makes of the model's input."""
    parts = map_blocks_of_rows(classifier, rows, schema, *functions)
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def map_blocks_of_rows(
    classifier: Pipeline, rows: Rows, schema: Schema, *functions: Function
) -> Iterator[list[np.ndarray]]:
    """`map_rows`, a block at a time. More classes make the blocks shorter."""
    scaling, dtype = classifier.scaling, dtype_of(classifier.model)
    check_width(rows, scaling)
    mapped = mapping_of(rows.x) is not None
    for block in blocks(rows.x, max(_LEAST_OUTPUTS, len(classifier.classes))):
        x = scaling.apply(copy_rows(rows.x, block) if mapped else rows.x[block], dtype)
        n, finite = len(x), np.isfinite(x)
        if scaling.keeps_gaps and scaling.impute:
            finite |= np.isnan(rows.x[block])
        padding = row_bucket(*x.shape) - n
        compiles = functions or isinstance(classifier.preprocessing, Preprocessing)
        if not compiles and twins.is_small_job(classifier.model, n + padding):
            padding = 0  # It would only cost time.
        x = np.pad(x, ((0, padding), (0, 0))) if padding else x
        with precision_of(dtype):
            x = classifier._preprocess(x)
            numbers = class_numbers(classifier, x)[:n]
            if not finite.all():  # A model need not notice.
                numbers[~finite.all(1)] = -1
            if (numbers < 0).any():
                _refuse(rows, schema, scaling, block.start + int(numbers.argmin()))
            found = [numbers, *(np.asarray(f(x))[:n] for f in functions)]
        yield found


def _refuse(rows: Rows, schema: Schema, scaling: Scaling, row: int) -> None:
    check_values(rows, schema, allow_missing=scaling.impute)
    scaled = scaling.apply(rows.x[row : row + 1], float)
    feature = int(np.abs(np.nan_to_num(scaled)).argmax())
    raise InputError(
        f"{rows.place(row)}, {schema.column(feature)}: {rows.x[row, feature]:g} is too "
        "far from the training data to measure a distance"
    )
