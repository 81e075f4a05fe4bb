"""Principal axes together with what it takes to use them on raw data."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxmargin._containers import stored
from jaxmargin.data.dataset import (
    Rows,
    Schema,
    blocks,
    check_values,
    copy_rows,
)
from jaxmargin.data.frames import rows_like
from jaxmargin.data.scaling import Scaling
from jaxmargin.errors import InputError
from jaxmargin.gha import Components


@stored("Projector")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Projector:
    """What `jaxmargin gha` saves as `model.npz`. It computes on the host, in float64.

    Attributes:
      model: The axes of the scaled rows, whose mean is 0.
      scaling: Its offset is the data's mean. Its gain is 1, unless the features were
        standardised, so eigenvalues and coordinates are in the user's units.
      schema: The features' names and shape.
    """

    model: Components
    scaling: Scaling
    schema: Schema

    def __post_init__(self) -> None:
        widths = len(self.model.mean), len(self.scaling.gain), self.schema.n_features
        if len(set(widths)) != 1:
            raise InputError(f"model, scaling and schema have {widths} features")

    @property
    def shares(self) -> np.ndarray:
        """The share of the total variance that lies along each axis."""
        return np.asarray(self.model.eigenvalues) / (self.model.total_variance or 1)

    def transform(self, x: Any) -> np.ndarray:
        """The coordinates of an array, a stack of images or a data frame: (rows, k)."""
        parts = project_blocks(self, *rows_like(x, self.schema))
        return np.concatenate([y for _, y in parts])

    def inverse_transform(self, y: Any) -> np.ndarray:
        """The rows that have these coordinates, in the user's units."""
        y, vectors = np.asarray(y, float), np.asarray(self.model.vectors)
        if y.ndim != 2 or y.shape[1] != len(vectors):
            raise InputError(
                f"coordinates must have the shape (rows, {len(vectors)}); got {y.shape}"
            )
        return self.scaling.undo(y @ vectors)


def project_blocks(
    projector: Projector, rows: Rows, schema: Schema
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields blocks of scaled rows with their coordinates, in constant memory."""
    vectors = np.asarray(projector.model.vectors)
    if rows.x.shape[1] != vectors.shape[1]:
        raise InputError(
            f"{rows.source} has {rows.x.shape[1]} features, but the model takes "
            f"{vectors.shape[1]}"
        )
    for block in blocks(rows.x):
        x = projector.scaling.apply(copy_rows(rows.x, block), float)
        if not np.isfinite(x).all():
            check_values(rows, schema, allow_missing=projector.scaling.impute)
            raise InputError(f"{rows.source} has values that are too large to scale")
        yield x, x @ vectors.T
