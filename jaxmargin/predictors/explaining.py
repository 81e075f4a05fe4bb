"""Asking a classifier's model why rows got their labels, in the user's units."""

import dataclasses

import jax
import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.errors import InputError, check_count
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.predictors import twins
from jaxmargin.predictors.costs import folded
from jaxmargin.predictors.explanations import (
    Contributions,
    Explanation,
    Paths,
    plain_schema,
    summary_of,
    trace_paths,
)
from jaxmargin.predictors.inference import (
    Inputs,
    Pipeline,
    class_numbers,
    dtype_of,
    map_rows,
)
from jaxmargin.predictors.spelling import sum_by_column
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import UNUSED


def explain_rows(
    classifier: Pipeline, rows: Rows, schema: Schema
) -> Explanation | Contributions | Paths:
    """`Classifier.explain`, with messages that point into the rows' own file."""
    model = (classifier := folded(classifier)).model
    if classifier.costs is not None and type(model) is not TangentModel:
        kind = type(model).__name__
        raise InputError(f"a {kind} cannot explain labels that follow `costs`")
    if hasattr(model, "nearest_points"):
        x = map_rows(classifier, rows, schema, lambda x: x)[1]
        return explain_inputs(classifier, x)
    if hasattr(model, "contributions"):
        return _contributions(classifier, rows, schema)
    if hasattr(model, "apply") and hasattr(model, "children"):
        numbers, leaves = map_rows(classifier, rows, schema, twins.of(model).apply)
        return trace_paths(classifier, rows.x, numbers, leaves)
    raise InputError(
        "only prototype models, trees and tangent models, or others with contributions "
        f"or nearest_points, explain a prediction; this is a {type(model).__name__}"
    )


def place_rows(
    classifier: Inputs, rows: Rows, schema: Schema, member: int = 0
) -> np.ndarray:
    """`Classifier.map`, with messages that point into the rows' own file."""
    model = classifier.model
    axes = np.asarray(summary_of(model).axes)
    if check_count("member", member, 0) >= len(axes):
        raise InputError(f"member must be from 0 to {len(axes) - 1}; got {member}")

    def place(x: np.ndarray) -> np.ndarray:
        return np.asarray(twins.of(model).embed(x))[:, member] @ axes[member]

    return map_rows(classifier, rows, schema, place)[1]


def _contributions(classifier: Pipeline, rows: Rows, schema: Schema) -> Contributions:
    own, model = plain_schema(classifier), twins.of(classifier.model)

    def side_by_side(x: np.ndarray) -> np.ndarray:
        pair, margin, parts = map(np.asarray, model.contributions(x))
        return np.column_stack([pair, margin, sum_by_column(parts.astype(float), own)])

    found = map_rows(classifier, rows, schema, side_by_side)[1]
    return Contributions(
        input=np.array(rows.x, float),
        labels=classifier.classes[found[:, :2].astype(int)],
        margins=found[:, 2],
        contributions=found[:, 3:],
        baselines=found[:, 2] - found[:, 3:].sum(1),
        schema=own,
        classes=classifier.classes,
    )


def explain_inputs(classifier: Pipeline, x: np.ndarray) -> Explanation:
    """`Classifier.explain`, for rows that are scaled and preprocessed."""
    model = classifier.model
    with precision_of(dtype_of(model)):
        pair, numbers, nearest = map(np.asarray, twins.of(model).nearest_points(x))
        if classifier.costs is not None:
            pair, numbers, nearest = _by_costs(classifier, x, [pair, numbers, nearest])
    squares = np.square(x[:, None] - nearest)
    total, shares = squares.sum(-1, keepdims=True), None
    if not (classifier.schema.image_shape or classifier.schema.signal_shape):
        shares = sum_by_column(squares, classifier.schema) / np.where(total, total, 1)
    return Explanation(
        input=restore(classifier, x),
        models=pair,
        labels=classifier.classes[numbers],
        reconstructions=restore(classifier, nearest),
        distances=np.sqrt(total[..., 0]),
        shares=shares,
        schema=classifier.schema,
        classes=classifier.classes,
    )


def _by_costs(
    classifier: Pipeline, x: np.ndarray, found: list[np.ndarray]
) -> list[np.ndarray]:
    """Where costs change the label, its nearest model goes before the winner."""
    model, found = classifier.model, [np.array(each) for each in found]
    labels = class_numbers(classifier, x)
    changed = labels != found[1][:, 0]
    for label in np.unique(labels[changed]):
        alone = np.where(np.asarray(model.labels) == label, label, UNUSED)
        own = dataclasses.replace(model, labels=alone.astype(model.labels.dtype))
        rows = changed & (labels == label)
        for old, new in zip(found, twins.of(own).nearest_points(x), strict=True):
            old[rows] = np.stack([np.asarray(new)[rows, 0], old[rows, 0]], axis=1)
    return found


def restore(classifier: Pipeline, rows: np.ndarray) -> np.ndarray:
    """Points of the model's space in the user's units and shape; after preprocessing,
    as the pictures that it leaves. Edge directions have no such units."""
    preprocessing = jax.device_get(classifier.preprocessing)
    scaling = classifier.scaling
    if isinstance(preprocessing, Preprocessing):
        ink = preprocessing.picture(rows)
        if preprocessing.edges:
            return ink
        blank = scaling.undo(np.asarray(preprocessing.blank))
        return blank.reshape(preprocessing.shape)[0, 0] + ink / scaling.gain.max()
    rows = rows if preprocessing is None else preprocessing.undo(rows)
    schema = classifier.schema
    shape = schema.image_shape or schema.signal_shape or rows.shape[-1:]
    values = classifier.scaling.undo(rows)
    noise = 4 * np.finfo(rows.dtype).eps * np.abs(classifier.scaling.offset)
    return np.where(np.abs(values) < noise, 0, values).reshape(*rows.shape[:-1], *shape)
