"""A predictor as an ONNX file, which runs without Python or JAX."""

import itertools
import json
import math
import os
import warnings
from pathlib import Path

import jax
import numpy as np
from numpy.typing import DTypeLike

from jaxmargin.data.dataset import Schema, decoded
from jaxmargin.data.scaling import Scaling
from jaxmargin.errors import InputError, check_choice
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.io.files import write_atomically
from jaxmargin.io.onnx import inputs
from jaxmargin.io.onnx.graph import Graph, Tensor
from jaxmargin.io.onnx.models import WRITERS, Answer, regression
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.inference import dtype_of
from jaxmargin.predictors.regressor import Regressor
from jaxmargin.regression.model import Regression

DTYPES = ("auto", "float32", "float64")


def export_onnx(
    path: str | os.PathLike[str],
    classifier: Classifier | Regressor,
    *,
    dtype: DTypeLike = "auto",
) -> dict[str, dict[str, str]]:
    """Writes a predictor, with its scaling and imputation, as an ONNX model.

    The model takes `X`, (rows, features), in the user's units. If the table has
    categories, it takes one input of (rows, 1) for each column instead, with strings
    for the categories. It gives `label`, and `probabilities` if the classifier has any.
    A row that the classifier would refuse gets NaN probabilities, and the metadata's
    `no_label`. A regressor gives `prediction`, which is then NaN. This needs the `onnx`
    extra.

    Args:
      path: The file; no suffix is added. One that is there is replaced atomically.
      classifier: Its model must be a prototype model, a `TangentModel`, TD-Neurons, a
        `Tree` or `Planes`. Any preprocessing of images must be linear. It may
        also be a `Regressor` of prototypes.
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
    input_type, model = _input_type(classifier, dtype), jax.device_get(classifier.model)
    is_quantity = isinstance(classifier, Regressor)
    outputs = ("prediction",) if is_quantity else ("label", "probabilities")
    graph = Graph(dtype_of(model), input_type, outputs)
    x = inputs.read_features(graph, classifier.schema, input_type)
    x, filled = inputs.scale(x, classifier.scaling)
    if isinstance(classifier.preprocessing, Preprocessing):
        x = inputs.preprocess(x, classifier.preprocessing)
    if isinstance(classifier, Regressor):
        metadata = _add_prediction(regression(x, model), filled, classifier)
    else:
        metadata = _add_labels(WRITERS[type(model)](x, model), filled, classifier)
    metadata |= _of_the_columns(classifier.schema)
    as_json = {key: json.dumps(value, default=int) for key, value in metadata.items()}
    content = graph.serialize(type(model).__name__, as_json)
    with write_atomically(Path(path).expanduser()) as file:
        file.write(content)
    return graph.signature()


def _check_exportable(classifier: object) -> None:
    if not isinstance(classifier, Classifier | Regressor):
        raise InputError(
            f"cannot export a {type(classifier).__name__}; only a jaxmargin.Classifier "
            "or Regressor can be, such as the classifier_ of a fitted estimator"
        )
    if type(classifier.model) not in (
        WRITERS if isinstance(classifier, Classifier) else [Regression]
    ):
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


def _input_type(classifier: Classifier | Regressor, given: DTypeLike) -> str:
    dtype = np.dtype(given).name if isinstance(given, type | np.dtype) else str(given)
    check_choice("dtype", dtype, DTYPES)
    too_fine = inputs.too_fine_for_float32(classifier.scaling, classifier.schema)
    blurred = [classifier.schema.column(j) for j in too_fine]
    if isinstance(classifier, Regressor):
        mean, unit = np.array([[classifier.target.mean], [classifier.target.unit]])
        labels = Scaling(offset=mean, gain=1 / unit), Schema(n_features=1)
        blurred += ["the prediction"] * bool(inputs.too_fine_for_float32(*labels))
    if dtype == "auto":
        return "float64" if blurred else "float32"
    if dtype == "float32" and blurred:
        warnings.warn(
            f"float32 blurs {blurred[0]}, so answers may change; `dtype='float64'` "
            "keeps them",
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


def _add_prediction(
    found: Tensor, x: Tensor, regressor: Regressor
) -> dict[str, object]:
    """Declares a regressor's output, and returns its metadata."""
    graph, target = found.graph, regressor.target
    found = _not_finite(x).where(np.nan, found).cast(graph.wide)
    # Vectors, since onnxruntime drops a scalar that is 0 or 1 in float32.
    unit, mean = (graph.constant([v], graph.wide) for v in (target.unit, target.mean))
    graph.output("prediction", (found * unit + mean).split_rows(), graph.wide)
    return {"label_name": regressor.schema.label_name}


def _add_labels(answer: Answer, x: Tensor, classifier: Classifier) -> dict[str, object]:
    """Declares a classifier's label and any probabilities, and returns its metadata."""
    graph, own, costs = x.graph, classifier.model.n_classes, classifier.costs
    labels, n_classes = _labels(classifier.classes), len(classifier.classes)
    if labels.dtype.kind == "f" and (labels.astype(graph.wide) == labels)[:-1].all():
        labels = labels.astype(graph.wide)
    answer = answer if costs is None else _by_costs(answer, costs[:own])
    refused = _not_finite(x).op("Or", _not_finite(answer.scores))
    number = refused.where(n_classes, answer.number).split_rows()
    graph.output(
        "label", number.pick(graph.constant(labels, labels.dtype)), labels.dtype
    )
    if (chances := answer.probabilities) is not None:
        if own < n_classes:
            chances = chances.op("Pad", [0, 0, 0, n_classes - own])
        chances = refused.where(np.nan, chances)
        graph.output("probabilities", chances, graph.dtype, n_classes)
    *classes, no_label = labels.tolist()
    return {
        "classes": classes,
        "no_label": None if labels.dtype.kind == "f" else no_label,
        "costs": None if costs is None else costs.tolist(),
        "min_confidence": float(classifier.min_confidence),
    }


def _of_the_columns(schema: Schema) -> dict[str, object]:
    columns = schema.columns()
    return {
        "feature_names": columns.feature_names,
        "categories": [*map(schema.categories().get, range(columns.n_features))],
        "formats": columns.formats or [None] * columns.n_features,
        "image_shape": schema.image_shape,
        "signal_shape": schema.signal_shape,
    }
