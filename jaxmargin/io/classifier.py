"""A trained model together with what it takes to use it on raw data."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from jax import Array

from jaxmargin._arrays import precision_of
from jaxmargin._containers import stored
from jaxmargin.errors import InputError
from jaxmargin.io.dataset import Rows, Schema, blocks, check_values, make_rows
from jaxmargin.io.scaling import Scaling


class Model(Protocol):
    """A core model, which works on scaled rows and class numbers.

    It may also have `probabilities(x)`, and `certified_radius(x, gain)`: the radius in
    the units that x had before it was multiplied by `gain`.
    """

    @property
    def n_features(self) -> int:
        """The length of a row."""

    @property
    def n_classes(self) -> int:
        """One more than the highest class number."""

    @property
    def dtype(self) -> np.dtype:
        """The type that the model computes in."""

    def predict(self, x: Any) -> Array:
        """The class number of each row; -1 for a row that is not finite."""


@stored("Classifier")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier:
    """What a script saves as `model.npz`.

    Its methods take an array, a stack of images or a data frame, and raise `InputError`
    if the features do not match or a value is not finite. They handle rows in blocks,
    so working memory does not grow with their number.

    Attributes:
      model: The core model, which works on scaled rows and class numbers.
      classes: The user's label for each class number.
      scaling: The map from the user's units to the model's.
      schema: The features' names and shape.
    """

    model: Any
    classes: np.ndarray
    scaling: Scaling
    schema: Schema

    def __post_init__(self) -> None:
        widths = self.model.n_features, len(self.scaling.gain), self.schema.n_features
        if len(set(widths)) != 1:
            raise InputError(f"model, scaling and schema have {widths} features")
        if self.classes.ndim != 1 or self.model.n_classes > len(self.classes):
            raise InputError("the model has classes that have no label")

    def predict(self, x: Any) -> np.ndarray:
        """The label of each row."""
        return predict_rows(self, *self._rows(x))

    def predict_proba(self, x: Any) -> np.ndarray:
        """The probability of each of `classes`, (rows, classes)."""
        if not hasattr(self.model, "probabilities"):
            raise InputError(f"a {type(self.model).__name__} gives no probabilities")
        found = map_rows(self, *self._rows(x), self.model.probabilities)[1]
        return np.pad(found, ((0, 0), (0, len(self.classes) - found.shape[1])))

    def certified_radius(self, x: Any) -> np.ndarray:
        """How far each row can move, in its own units, and keep its label.

        The distance is Euclidean. It is NaN if the model cannot give one.
        """
        return certify_rows(self, *self._rows(x))

    def _rows(self, x: Any) -> tuple[Rows, Schema]:
        names = self.schema.names
        if names and hasattr(x, "columns") and tuple(map(str, x.columns)) != names:
            columns = {str(column): column for column in x.columns}
            if absent := [name for name in names if name not in columns]:
                raise InputError(f"the data lacks the columns {', '.join(absent)}")
            x = x[[columns[name] for name in names]]
        if hasattr(x, "columns"):  # Columns of mixed types would become objects.
            x = x.astype(float)
        schema = Schema(n_features=self.schema.n_features, names=names)
        return make_rows(x, source="the data"), schema


def predict_rows(classifier: Classifier, rows: Rows, schema: Schema) -> np.ndarray:
    """`Classifier.predict`, with messages that point into the rows' own file."""
    return classifier.classes[map_rows(classifier, rows, schema)[0]]


def certify_rows(classifier: Classifier, rows: Rows, schema: Schema) -> np.ndarray:
    """`Classifier.certified_radius`, with messages that point into the rows' file."""

    def radius(x: np.ndarray) -> Any:
        if not hasattr(classifier.model, "certified_radius"):
            return np.full(len(x), np.nan)
        return classifier.model.certified_radius(x, classifier.scaling.gain)

    return map_rows(classifier, rows, schema, radius)[1]


def map_rows(
    classifier: Classifier,
    rows: Rows,
    schema: Schema,
    *functions: Callable[[np.ndarray], Any],
) -> list[np.ndarray]:
    """The rows' class numbers, then what each function makes of the scaled rows."""
    model, scaling = classifier.model, classifier.scaling
    if rows.x.shape[1] != model.n_features:
        raise InputError(
            f"{rows.source} has {rows.x.shape[1]} features, but the model takes "
            f"{model.n_features}"
        )
    parts = []
    with precision_of(model.dtype):
        for block in blocks(rows.x):
            x = scaling.apply(rows.x[block], model.dtype)
            n = len(x)
            # Padding to a power of 2 keeps the number of compiled shapes small.
            padding = max(64, 1 << (n - 1).bit_length()) - n
            x = np.pad(x, ((0, padding), (0, 0))) if padding else x
            parts.append([np.asarray(f(x))[:n] for f in (model.predict, *functions)])
    results = [np.concatenate(part) for part in zip(*parts, strict=True)]
    if (results[0] < 0).any():
        check_values(rows, schema, allow_missing=scaling.impute)
        row = int(results[0].argmin())
        feature = int(np.abs(scaling.apply(rows.x[row : row + 1], float)).argmax())
        raise InputError(
            f"{rows.place(row)}, {schema.column(feature)}: {rows.x[row, feature]:g} is "
            "too far from the training data to measure a distance"
        )
    return results
