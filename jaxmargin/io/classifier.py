"""A trained model together with what it takes to use it on raw data."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin.errors import InputError
from jaxmargin.io.dataset import Rows, Schema, blocks, check_values, make_rows
from jaxmargin.io.scaling import Scaling
from jaxmargin.tangent import TangentModel, predict


@dataclasses.dataclass(frozen=True, kw_only=True)
class Classifier:
    """What a script saves as `model.npz`.

    Attributes:
      model: The core model, which works on scaled rows and class numbers.
      classes: The user's label for each class number.
      scaling: The map from the user's units to the model's.
      schema: The features' names and shape.
    """

    model: TangentModel
    classes: np.ndarray
    scaling: Scaling
    schema: Schema

    def __post_init__(self) -> None:
        widths = self.model.n_features, len(self.scaling.gain), self.schema.n_features
        if len(set(widths)) != 1:
            raise InputError(f"model, scaling and schema have {widths} features")
        if self.classes.ndim != 1 or np.max(self.model.labels) >= len(self.classes):
            raise InputError("the model has classes that have no label")

    def predict(self, x: Any) -> np.ndarray:
        """The label of each row of an array, a stack of images or a data frame.

        Rows are handled in blocks, so working memory does not grow with their number.

        Raises:
          InputError: The features do not match, or a value is not finite.
        """
        names = self.schema.names
        if names and hasattr(x, "columns") and tuple(map(str, x.columns)) != names:
            columns = {str(column): column for column in x.columns}
            if absent := [name for name in names if name not in columns]:
                raise InputError(f"the data lacks the columns {', '.join(absent)}")
            x = x[[columns[name] for name in names]]
        if hasattr(x, "columns"):  # Columns of mixed types would become objects.
            x = x.astype(float)
        schema = Schema(n_features=self.schema.n_features, names=names)
        return predict_rows(self, make_rows(x, source="the data"), schema)


def predict_rows(classifier: Classifier, rows: Rows, schema: Schema) -> np.ndarray:
    """`Classifier.predict`, with messages that point into the rows' own file."""
    model, scaling = classifier.model, classifier.scaling
    if rows.x.shape[1] != model.n_features:
        raise InputError(
            f"{rows.source} has {rows.x.shape[1]} features, but the model takes "
            f"{model.n_features}"
        )
    numbers = np.empty(len(rows.x), np.int32)
    for block in blocks(rows.x):
        x = scaling.apply(rows.x[block], model.vectors.dtype)
        n = len(x)
        # Padding to a power of 2 keeps the number of compiled shapes small.
        padding = max(64, 1 << (n - 1).bit_length()) - n
        padded = np.pad(x, ((0, padding), (0, 0))) if padding else x
        numbers[block] = np.asarray(predict(model, padded))[:n]
    if (numbers < 0).any():
        check_values(rows, schema, allow_missing=scaling.impute)
        row = int(numbers.argmin())
        feature = int(np.abs(scaling.apply(rows.x[row : row + 1], float)).argmax())
        raise InputError(
            f"{rows.place(row)}, {schema.column(feature)}: {rows.x[row, feature]:g} is "
            "too far from the training data to measure a distance"
        )
    return classifier.classes[numbers]
