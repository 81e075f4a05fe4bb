"""A model of rows without labels, with what it takes to use them on raw data."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Rows, Schema, blocks, check_values, copy_rows
from jaxmargin.data.frames import rows_like
from jaxmargin.data.scaling import Scaling, check_width
from jaxmargin.errors import InputError
from jaxmargin.predictors import twins
from jaxmargin.predictors.inference import dtype_of


@stored("Projector")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Projector:
    """A model of rows without labels, with its scaling, as `jaxmargin gha` saves.

    The model needs only `project(x)`, which gives coordinates for scaled rows. With
    `reconstruct(y)`, it also serves `inverse_transform`.

    Attributes:
      model: For GHA, `gha.Components`, which are applied on the host in float64.
      scaling: The map from the user's units to the model's. For GHA its offset is the
        data's mean, and its gain is 1 unless the features were standardised, so
        eigenvalues and coordinates are in the user's units.
      schema: The features' names and shape.
    """

    model: Any
    scaling: Scaling
    schema: Schema

    def __post_init__(self) -> None:
        if not hasattr(self.model, "project"):
            kind = type(self.model).__name__
            raise InputError(f"a model without labels needs project; a {kind} has none")
        taken = getattr(self.model, "n_features", None)
        widths = taken, len(self.scaling.gain), self.schema.n_features
        if len(set(widths) - {None}) != 1:
            raise InputError(f"model, scaling and schema have {widths} features")

    @property
    def shares(self) -> np.ndarray:
        """For principal axes, the share of the total variance along each, (k,)."""
        return np.asarray(self.model.eigenvalues) / (self.model.total_variance or 1)

    def transform(self, x: Any) -> np.ndarray:
        """Projects rows.

        Args:
          x: (rows, features), a stack of images or a data frame, in the user's units.

        Returns:
          Their coordinates, (rows, k).
        """
        parts = project_blocks(self, *rows_like(x, self.schema))
        return np.concatenate([y for _, y in parts])

    def inverse_transform(self, y: Any) -> np.ndarray:
        """Rebuilds rows from their coordinates.

        Args:
          y: (rows, k).

        Returns:
          (rows, features), in the user's units.
        """
        y, k = np.asarray(y, float), self.transform(self.scaling.offset[None]).shape[1]
        if y.ndim != 2 or y.shape[1] != k:
            raise InputError(
                f"coordinates must have the shape (rows, {k}); got {y.shape}"
            )
        return self.scaling.undo(_call(self.model, "reconstruct", y))


def project_blocks(
    projector: Projector, rows: Rows, schema: Schema
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields blocks of scaled rows with their coordinates, in constant memory."""
    check_width(rows, projector.scaling)
    for block in blocks(rows.x):
        x = projector.scaling.apply(copy_rows(rows.x, block), float)
        if not np.isfinite(x).all():
            check_values(rows, schema, allow_missing=projector.scaling.impute)
            raise InputError(f"{rows.source} has values that are too large to scale")
        yield x, _call(projector.model, "project", x)


def _call(model: object, method: str, rows: np.ndarray) -> np.ndarray:
    if (twin := twins.of(model)) is not model:  # It keeps the rows' float64.
        return getattr(twin, method)(rows)
    if not hasattr(model, method):
        raise InputError(f"this needs {method}, and a {type(model).__name__} has none")
    with precision_of(dtype := dtype_of(model)):
        found = np.asarray(getattr(model, method)(rows.astype(dtype)))
    return found.reshape(len(rows), -1)
