"""A classifier as an ONNX file, which runs without Python or JAX."""

import itertools
import json
import math
import os
import warnings
from pathlib import Path

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxmargin.data.dataset import decoded
from jaxmargin.errors import InputError, check_choice
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.io.files import write_atomically
from jaxmargin.io.onnx import inputs
from jaxmargin.io.onnx.graph import Graph, Tensor
from jaxmargin.io.onnx.models import WRITERS, Answer
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.inference import dtype_of

DTYPES = ("auto", "float32", "float64")


def export_onnx(
    path: str | os.PathLike[str], classifier: Classifier, *, dtype: DTypeLike = "auto"
) -> dict[str, dict[str, str]]:
    """Writes a classifier, with its scaling and imputation, as an ONNX model.

    The model takes `X`, (rows, features), in the user's units. If the table has
    categories, it takes one input of (rows, 1) for each column instead, with strings
    for the categories. It gives `label`, and `probabilities` if the classifier has any.
    A row that the classifier would refuse gets NaN probabilities, and the metadata's
    `no_label`. This needs the `onnx` extra.

    Args:
      path: The file; no suffix is added. One that is there is replaced atomically.
      classifier: Its model must be a prototype model, a `TangentModel`, TD-Neurons, a
        `Tree` or `Planes`. Any preprocessing of images must be linear.
      dtype: The type of the numeric inputs: "float32", "float64", or "auto". That is
        float32 unless it would blur a column, such as one of dates or of large IDs.
        With float32, a model that computes in it gives a graph that has no float64.

    Returns:
      Under "inputs" and "outputs", each name with its type and shape, as text.

    Raises:
      InputError: The classifier cannot be exported, or onnx is not installed.

    Warns:
      UserWarning: `dtype` is float32, and that blurs a column.
    """
    _check_exportable(classifier)
    labels, input_type = _labels(classifier.classes), _input_type(classifier, dtype)
    graph = Graph(dtype_of(classifier.model), input_type, ("label", "probabilities"))
    if labels.dtype.kind == "f" and (labels.astype(graph.wide) == labels)[:-1].all():
        labels = labels.astype(graph.wide)
    x = inputs.read_features(graph, classifier.schema, input_type)
    x, filled = inputs.scale(x, classifier.scaling)
    if isinstance(classifier.preprocessing, Preprocessing):
        x = inputs.preprocess(x, classifier.preprocessing)
    model = jax.device_get(classifier.model)
    answer = WRITERS[type(model)](x, model)
    if classifier.costs is not None:
        answer = _by_costs(answer, classifier.costs[: model.n_classes])
    refused = _not_finite(filled).op("Or", _not_finite(answer.scores))
    _add_outputs(answer, refused, labels, model.n_classes)
    content = graph.serialize(type(model).__name__, _metadata(classifier, labels))
    with write_atomically(Path(path).expanduser()) as file:
        file.write(content)
    return graph.signature()


def _check_exportable(classifier: object) -> None:
    if not isinstance(classifier, Classifier):
        raise InputError(
            f"cannot export a {type(classifier).__name__}; only a jaxmargin.Classifier "
            "can be, such as the classifier_ of a fitted estimator"
        )
    if type(classifier.model) not in WRITERS:
        raise InputError(
            f"cannot export a {type(classifier.model).__name__} model; only the "
            "library's prototypes, one-sided tangent models, trees and planes can be"
        )
    preprocessing = classifier.preprocessing
    if preprocessing is not None and math.isnan(preprocessing.stretch):
        raise InputError(
            f"cannot export a model whose preprocessing is not linear ({preprocessing})"
            "; train TVQ with `preset='robust'`, or on images with `preset='default'`"
        )
    classifier.model.validate()


def _input_type(classifier: Classifier, given: DTypeLike) -> str:
    dtype = np.dtype(given).name if isinstance(given, type | np.dtype) else str(given)
    check_choice("dtype", dtype, DTYPES)
    blurred = inputs.too_fine_for_float32(classifier.scaling, classifier.schema)
    if dtype == "auto":
        return "float64" if blurred else "float32"
    if dtype == "float32" and blurred:
        warnings.warn(
            f"float32 blurs {classifier.schema.column(blurred[0])}, so answers may "
            "change; `dtype='float64'` keeps them",
            stacklevel=3,
        )
    return dtype


def _labels(classes: np.ndarray) -> np.ndarray:
    """The classes in a type that runtimes have, then the label of a refused row."""
    values = decoded(classes, "the classes")
    kind = np.array(values).dtype.kind if classes.dtype.kind in "OSu" else None
    match kind or classes.dtype.kind:
        case "U":
            return np.array([*map(str, values), ""], object)
        case "b":
            return np.array([*values, False])
        case "i":
            spare = next(n for n in itertools.count(-1, -1) if n not in values)
            return np.array([*values, spare], np.int64)
        case "f" if classes.dtype.kind != "u":
            return np.array([*values, np.nan])
    raise InputError(
        f"cannot export labels of {classes.dtype}; ONNX takes text, booleans, floats "
        "and whole numbers that fit int64"
    )


def _by_costs(answer: Answer, costs: np.ndarray) -> Answer:
    """As `inference.class_numbers`: in a tie, the model's own label stands."""
    assert answer.probabilities is not None
    stakes = answer.probabilities * (costs / costs.max())
    own = stakes.op("GatherElements", answer.number, axis=1)
    beaten = own.op("Less", stakes.reduce("Max", 1))
    number = beaten.where(stakes.op("ArgMax", axis=1), answer.number)
    return answer._replace(number=number)


def _not_finite(values: Tensor) -> Tensor:
    """Marks the rows that have such a value, (rows, 1)."""
    return (values - values).sum(1).is_nan()


def _add_outputs(answer: Answer, refused: Tensor, labels: np.ndarray, own: int) -> None:
    """Declares the label and any probabilities. The model knows `own` classes."""
    graph, n_classes = refused.graph, len(labels) - 1
    number = refused.where(n_classes, answer.number).split_rows()
    graph.output(
        "label", number.pick(graph.constant(labels, labels.dtype)), labels.dtype
    )
    if (chances := answer.probabilities) is not None:
        if own < n_classes:
            chances = chances.op("Pad", [0, 0, 0, n_classes - own])
        chances = refused.where(np.nan, chances)
        graph.output("probabilities", chances, graph.dtype, n_classes)


def _metadata(classifier: Classifier, labels: np.ndarray) -> dict[str, str]:
    """Describes the columns and classes. Each value is JSON, with null for NaN."""
    schema, columns = classifier.schema, classifier.schema.columns()
    *classes, no_label = labels.tolist()
    found = {
        "feature_names": columns.feature_names,
        "categories": [*map(schema.categories().get, range(columns.n_features))],
        "formats": columns.formats or [None] * columns.n_features,
        "image_shape": schema.image_shape,
        "signal_shape": schema.signal_shape,
        "classes": classes,
        "no_label": None if labels.dtype.kind == "f" else no_label,
        "costs": None if classifier.costs is None else classifier.costs.tolist(),
        "min_confidence": float(classifier.min_confidence),
    }
    return {key: json.dumps(value, default=int) for key, value in found.items()}
