"""A trained model together with what it takes to use it on raw data."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from jax import Array

from jaxmargin._arrays import precision_of
from jaxmargin._buckets import bucket
from jaxmargin._containers import stored
from jaxmargin.data.dataset import Rows, Schema, blocks, check_values
from jaxmargin.data.frames import rows_like
from jaxmargin.data.scaling import Scaling
from jaxmargin.errors import InputError, check_number
from jaxmargin.tangent.distance import reconstruct
from jaxmargin.tangent.images import Preprocessing
from jaxmargin.tangent.models import TangentModel


class Model(Protocol):
    """A core model, which works on scaled rows and class numbers.

    It may also have `probabilities(x)`, and `certified_radius(x, gain)`: the radius in
    the units that x had before it was multiplied by `gain`. Either may give NaN.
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why rows got their labels. An axis of length 2 is the winner, then its rival.

    Rows have the user's units and shape; after preprocessing, they are its pictures.

    Attributes:
      input: The rows as the models saw them, (rows, ...).
      models: The nearest model, and the nearest of another class: (rows, 2).
      labels: Their labels, (rows, 2). The first is the prediction.
      reconstructions: The point of each that is nearest the row, (rows, 2, ...).
      distances: From the row to those points, in the scaled space: (rows, 2).
    """

    input: np.ndarray
    models: np.ndarray
    labels: np.ndarray
    reconstructions: np.ndarray
    distances: np.ndarray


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
      preprocessing: What is done to scaled images before the model sees them.
      min_confidence: A row whose confidence is below this is rejected.
    """

    model: Any
    classes: np.ndarray
    scaling: Scaling
    schema: Schema
    preprocessing: Preprocessing | None = None
    min_confidence: float = 0.0

    def __post_init__(self) -> None:
        check_number("min_confidence", self.min_confidence)
        taken = self.model.n_features
        if self.preprocessing is not None:
            if math.prod(self.preprocessing.output_shape) != taken:
                raise InputError("the model does not take the preprocessed images")
            taken = math.prod(self.preprocessing.shape)
        widths = taken, len(self.scaling.gain), self.schema.n_features
        if len(set(widths)) != 1:
            raise InputError(f"model, scaling and schema have {widths} features")
        if self.classes.ndim != 1 or self.model.n_classes > len(self.classes):
            raise InputError("the model has classes that have no label")

    def predict(self, x: Any) -> np.ndarray:
        """The label of each row."""
        return self.classes[map_rows(self, *rows_like(x, self.schema))[0]]

    def predict_proba(self, x: Any) -> np.ndarray:
        """The probability of each of `classes`, (rows, classes)."""
        found = map_rows(self, *rows_like(x, self.schema), self._probabilities)[1]
        if np.isnan(found).any():
            raise InputError(f"this {type(self.model).__name__} gives no probabilities")
        return np.pad(found, ((0, 0), (0, len(self.classes) - found.shape[1])))

    def certified_radius(self, x: Any) -> np.ndarray:
        """How far each row can move, in its own units, and keep its label.

        The distance is Euclidean. It is NaN if the model cannot give one, or if its
        preprocessing is not linear.
        """
        radius = functools.partial(certify_inputs, self)
        return map_rows(self, *rows_like(x, self.schema), radius)[1]

    def rejected(self, x: Any) -> np.ndarray:
        """Whether each row's largest probability is below `min_confidence`."""
        return self.predict_proba(x).max(1).astype(float) < self.min_confidence

    def explain(self, x: Any) -> Explanation:
        """Each row beside what its nearest tangent model and its rival make of it."""
        return explain_rows(self, *rows_like(x, self.schema))

    def _probabilities(self, x: Any) -> Any:
        if not hasattr(self.model, "probabilities"):
            return np.full((len(x), 1), np.nan)
        return self.model.probabilities(x)


def certify_inputs(classifier: Classifier, x: Any) -> Any:
    """`Classifier.certified_radius`, for rows that are scaled and preprocessed."""
    gain = classifier.scaling.gain
    if classifier.preprocessing is not None:
        gain = np.full(x.shape[1], gain.max() * classifier.preprocessing.stretch)
    if not hasattr(classifier.model, "certified_radius") or np.isnan(gain).any():
        return np.full(len(x), np.nan)
    return classifier.model.certified_radius(x, gain)


def assess_rows(classifier: Classifier, rows: Rows, schema: Schema) -> list[np.ndarray]:
    """The rows' labels, confidences and certified radii; NaN where there is none."""

    def confidence(x: Any) -> np.ndarray:
        return np.max(np.asarray(classifier._probabilities(x)), axis=1)

    radius = functools.partial(certify_inputs, classifier)
    numbers, *rest = map_rows(classifier, rows, schema, confidence, radius)
    return [classifier.classes[numbers], *rest]


def explain_rows(classifier: Classifier, rows: Rows, schema: Schema) -> Explanation:
    """`Classifier.explain`, with messages that point into the rows' own file."""
    model = classifier.model
    if not isinstance(model, TangentModel):
        raise InputError(
            f"only tangent models explain a prediction, and this is a "
            f"{type(model).__name__}"
        )
    return explain_inputs(
        classifier, map_rows(classifier, rows, schema, lambda x: x)[1]
    )


def explain_inputs(classifier: Classifier, x: np.ndarray) -> Explanation:
    """`Classifier.explain`, for rows that are scaled and preprocessed."""
    model = classifier.model
    with precision_of(model.dtype):
        pair, nearest = map(np.asarray, reconstruct(model, x))
    distance = np.linalg.norm(x[:, None] - nearest, axis=-1)
    labels = classifier.classes[np.asarray(model.labels)[pair]]
    return Explanation(
        input=restore(classifier, x),
        models=pair,
        labels=labels,
        reconstructions=restore(classifier, nearest),
        distances=distance,
    )


def restore(classifier: Classifier, rows: np.ndarray) -> np.ndarray:
    """Points of the model's space in the user's units and shape; after preprocessing,
    as the pictures that it leaves. Edge directions have no such units."""
    preprocessing, scaling = classifier.preprocessing, classifier.scaling
    if preprocessing is not None:
        ink = preprocessing.picture(rows)
        if preprocessing.edges:
            return ink
        blank = scaling.undo(np.asarray(preprocessing.blank))
        return blank.reshape(preprocessing.shape)[0, 0] + ink / scaling.gain.max()
    shape = classifier.schema.image_shape or rows.shape[-1:]
    values = classifier.scaling.undo(rows)
    noise = 4 * np.finfo(rows.dtype).eps * np.abs(classifier.scaling.offset)
    return np.where(np.abs(values) < noise, 0, values).reshape(*rows.shape[:-1], *shape)


def map_rows(
    classifier: Classifier,
    rows: Rows,
    schema: Schema,
    *functions: Callable[[np.ndarray], Any],
) -> list[np.ndarray]:
    """The rows' class numbers, then what each function makes of the model's input."""
    model, scaling = classifier.model, classifier.scaling
    if rows.x.shape[1] != len(scaling.gain):
        raise InputError(
            f"{rows.source} has {rows.x.shape[1]} features, but the model takes "
            f"{len(scaling.gain)}"
        )
    parts = []
    with precision_of(model.dtype):
        for block in blocks(rows.x):
            x = scaling.apply(rows.x[block], model.dtype)
            n = len(x)
            padding = bucket(n) - n
            x = np.pad(x, ((0, padding), (0, 0))) if padding else x
            if classifier.preprocessing is not None:
                x = classifier.preprocessing.apply(x)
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
