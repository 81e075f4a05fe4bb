"""A trained model together with what it takes to use it on raw data."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from jaxmargin._arrays import precision_of
from jaxmargin._buckets import row_bucket
from jaxmargin._containers import stored
from jaxmargin.data.dataset import (
    Rows,
    Schema,
    blocks,
    check_values,
    copy_rows,
    mapping_of,
)
from jaxmargin.data.frames import rows_like
from jaxmargin.data.scaling import Scaling, check_width
from jaxmargin.data.values import spell_out
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.predictors.explanations import (
    Contributions,
    Explanation,
    Prototypes,
    list_prototypes,
    summary_of,
    trace_paths,
)
from jaxmargin.predictors.spelling import column_names, sum_by_column
from jaxmargin.tangent.images import Preprocessing, apply_each

_LEAST_OUTPUTS = 64  # It caps the rows of a block, however few their features.


class Model(Protocol):
    """A core model, which works on scaled rows and class numbers.

    `Classifier` lists the further methods that it may have.
    """

    def predict(self, x: Any) -> Array:
        """The class number of each row, or -1 for a row that is too far out."""


def dtype_of(model: Any) -> np.dtype:
    """The model's own `dtype`; or else float64 if any of its arrays is, or float32."""
    if hasattr(model, "dtype"):
        return model.dtype
    wide = any(getattr(a, "dtype", None) == np.float64 for a in jax.tree.leaves(model))
    return np.dtype(np.float64 if wide else np.float32)


@stored("Classifier")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier:
    """A model with its labels and scaling. A script saves one as `model.npz`.

    Its methods take an array, a stack of images or a data frame, in the user's units.
    They raise `InputError` if the features do not match or a value is not finite. They
    handle rows in blocks, so working memory does not grow with their number.

    The model needs only `predict(x)`, which gives class numbers for scaled rows. The
    other abilities are found by the names of the model's methods:

    | The model's method | It returns | It serves |
    |---|---|---|
    | `probabilities(x)` | (rows, classes) | `predict_proba`, `rejected` |
    | `certified_radius(x, gain)` | (rows,), in units before `gain` | the same name |
    | `nearest_points(x)` | As `TangentModel`'s does | `explain` |
    | `contributions(x)` | As `prototypes.Model`'s does | `explain` |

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
        if not hasattr(self.model, "predict"):
            kind = type(self.model).__name__
            raise InputError(f"a classifier's model needs predict; a {kind} has none")
        taken = getattr(self.model, "n_features", None)
        if self.preprocessing is not None:
            if taken not in (None, math.prod(self.preprocessing.output_shape)):
                raise InputError("the model does not take the preprocessed images")
            taken = math.prod(self.preprocessing.shape)
        widths = taken, len(self.scaling.gain), self.schema.n_features
        if len(set(widths) - {None}) != 1:
            raise InputError(f"model, scaling and schema have {widths} features")
        n_classes = getattr(self.model, "n_classes", 0)
        if self.classes.ndim != 1 or n_classes > len(self.classes):
            raise InputError("the model has classes that have no label")

    def predict(self, x: Any) -> np.ndarray:
        """Classifies rows.

        Args:
          x: (rows, features), a stack of images, or a data frame.

        Returns:
          One of `classes` for each row, (rows,).
        """
        return spell_out(self.classes, map_rows(self, *rows_like(x, self.schema))[0])

    def predict_proba(self, x: Any) -> np.ndarray:
        """How probable each class is. It raises if the model has no probabilities.

        Args:
          x: As for `predict`.

        Returns:
          (rows, classes), with the columns in the order of `classes`.
        """
        return self._probable(x, lambda found: found)

    def certified_radius(self, x: Any) -> np.ndarray:
        """How far each row can move and keep its label.

        Args:
          x: As for `predict`.

        Returns:
          Euclidean distances in the units of `x`, (rows,). They are NaN if the model
          has no certificate, or if its preprocessing is not linear.
        """
        radius = functools.partial(certify_inputs, self)
        return map_rows(self, *rows_like(x, self.schema), radius)[1]

    def rejected(self, x: Any) -> np.ndarray:
        """Marks the rows that the model is too unsure of.

        Args:
          x: As for `predict`.

        Returns:
          Whether each row's largest probability is below `min_confidence`, (rows,).
        """
        confidence = self._probable(x, lambda found: found.max(1))
        return confidence.astype(float) < self.min_confidence

    def explain(self, x: Any) -> Any:
        """Shows why rows got their labels. It raises if the model cannot say.

        Args:
          x: As for `predict`.

        Returns:
          For a prototype model, `io.Contributions`: what each column adds. For a tree,
          `io.Paths`. For a tangent model, an `io.Explanation`: each row beside what its
          nearest model and its rival make of it.
        """
        return explain_rows(self, *rows_like(x, self.schema))

    def relevance(self) -> dict[str, float]:
        """How much each column decides. It raises unless this is a prototype model.

        Returns:
          By name, in the table's order: each column's share of the mean size of the
          contributions to the training rows. The shares add up to 1.
        """
        model, schema = self.model, _plain_schema(self)
        shares = np.asarray(summary_of(model).relevance, float)
        if len(shares) == schema.n_features:  # It was trained without their groups.
            shares = sum_by_column(shares, schema)
        return dict(zip(column_names(schema), shares.tolist(), strict=True))

    def prototypes(self) -> Prototypes:
        """Describes the prototypes. It raises unless this is a prototype model.

        Returns:
          Each prototype's label, support and nearest training rows.
        """
        return list_prototypes(
            self.model, self.classes, self.scaling, _plain_schema(self)
        )

    def map(self, x: Any, member: int = 0) -> np.ndarray:
        """Places rows on a plane. It raises unless this is a prototype model.

        Args:
          x: As for `predict`.
          member: Whose space to show. Each member of the ensemble has its own.

        Returns:
          Coordinates along the training rows' two principal axes in that space,
          (rows, 2). The `places` of that member's `prototypes` are in the same plane.
        """
        return place_rows(self, *rows_like(x, self.schema), member)

    def _probable(self, x: Any, reduce: Callable[[np.ndarray], Any]) -> np.ndarray:
        rows, schema = rows_like(x, self.schema)
        _, found = map_rows(
            self, rows, schema, lambda x: reduce(probabilities(self, x))
        )
        if np.isnan(found).any():
            raise InputError(f"this {type(self.model).__name__} gives no probabilities")
        return found


def probabilities(classifier: Classifier, x: Any) -> np.ndarray:
    """A column for each class, for rows that are scaled and preprocessed; or NaN."""
    shape = len(x), len(classifier.classes)
    if not hasattr(classifier.model, "probabilities"):
        return np.broadcast_to(np.nan, shape)
    found = np.asarray(classifier.model.probabilities(x))
    return np.pad(found, ((0, 0), (0, shape[1] - found.shape[1])))


def gives_probabilities(classifier: Classifier) -> bool:
    """Whether the model has the method, and gives more than NaN for the mean row."""
    row = Rows(x=classifier.scaling.offset[None])
    chances = functools.partial(probabilities, classifier)
    return not np.isnan(map_rows(classifier, row, classifier.schema, chances)[1]).any()


def class_numbers(classifier: Classifier, x: Any) -> np.ndarray:
    """The model's prediction for rows that are scaled and preprocessed, checked."""
    with precision_of(dtype_of(classifier.model)):
        found = np.asarray(classifier.model.predict(x))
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


def certify_inputs(classifier: Classifier, x: Any) -> Any:
    """`Classifier.certified_radius`, for rows that are scaled and preprocessed."""
    gain = classifier.scaling.gain
    if classifier.preprocessing is not None:
        gain = np.full(x.shape[1], gain.max() * classifier.preprocessing.stretch)
    if not hasattr(classifier.model, "certified_radius") or np.isnan(gain).any():
        return np.full(len(x), np.nan)
    return classifier.model.certified_radius(x, gain)


def explain_rows(classifier: Classifier, rows: Rows, schema: Schema) -> Any:
    """`Classifier.explain`, with messages that point into the rows' own file."""
    model = classifier.model
    if hasattr(model, "nearest_points"):
        x = map_rows(classifier, rows, schema, lambda x: x)[1]
        return explain_inputs(classifier, x)
    if hasattr(model, "contributions"):
        return _contributions(classifier, rows, schema)
    if hasattr(model, "apply") and hasattr(model, "children"):
        own = _plain_schema(classifier)
        numbers, leaves = map_rows(classifier, rows, schema, model.apply)
        labels = classifier.classes[numbers]
        return trace_paths(model, rows.x, leaves, labels, classifier.scaling, own)
    raise InputError(
        "only prototype models, trees and tangent models, or others with contributions "
        f"or nearest_points, explain a prediction; this is a {type(model).__name__}"
    )


def place_rows(
    classifier: Classifier, rows: Rows, schema: Schema, member: int = 0
) -> np.ndarray:
    """`Classifier.map`, with messages that point into the rows' own file."""
    model = classifier.model
    axes = np.asarray(summary_of(model).axes)
    if check_count("member", member, 0) >= len(axes):
        raise InputError(f"member must be from 0 to {len(axes) - 1}; got {member}")

    def place(x: np.ndarray) -> np.ndarray:
        return np.asarray(model.embed(x))[:, member] @ axes[member]

    return map_rows(classifier, rows, schema, place)[1]


def _plain_schema(classifier: Classifier) -> Schema:
    """The schema, if its columns are what the model sees."""
    if classifier.preprocessing is not None:
        raise InputError("this model sees preprocessed images, which have no columns")
    return classifier.schema


def _contributions(classifier: Classifier, rows: Rows, schema: Schema) -> Contributions:
    own = _plain_schema(classifier)

    def side_by_side(x: np.ndarray) -> np.ndarray:
        pair, margin, parts = map(np.asarray, classifier.model.contributions(x))
        return np.column_stack([pair, margin, sum_by_column(parts.astype(float), own)])

    found = map_rows(classifier, rows, schema, side_by_side)[1]
    return Contributions(
        input=np.array(rows.x, float),
        labels=classifier.classes[found[:, :2].astype(int)],
        margins=found[:, 2],
        contributions=found[:, 3:],
        baselines=found[:, 2] - found[:, 3:].sum(1),
        schema=own,
    )


def explain_inputs(classifier: Classifier, x: np.ndarray) -> Explanation:
    """`Classifier.explain`, for rows that are scaled and preprocessed."""
    model = classifier.model
    with precision_of(dtype_of(model)):
        pair, numbers, nearest = map(np.asarray, model.nearest_points(x))
    squares = np.square(x[:, None] - nearest)
    total, shares = squares.sum(-1, keepdims=True), None
    if classifier.schema.image_shape is None:
        shares = sum_by_column(squares, classifier.schema) / np.where(total, total, 1)
    return Explanation(
        input=restore(classifier, x),
        models=pair,
        labels=classifier.classes[numbers],
        reconstructions=restore(classifier, nearest),
        distances=np.sqrt(total[..., 0]),
        shares=shares,
        schema=classifier.schema,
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
    parts = map_blocks_of_rows(classifier, rows, schema, *functions)
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def map_blocks_of_rows(
    classifier: Classifier,
    rows: Rows,
    schema: Schema,
    *functions: Callable[[np.ndarray], Any],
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
        x = np.pad(x, ((0, padding), (0, 0))) if padding else x
        with precision_of(dtype):
            if classifier.preprocessing is not None:
                [x] = apply_each((classifier.preprocessing,), x)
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
