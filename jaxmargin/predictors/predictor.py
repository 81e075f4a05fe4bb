"""What a classifier and a regressor can both tell of their model."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin.data.frames import rows_like
from jaxmargin.errors import InputError
from jaxmargin.predictors import twins
from jaxmargin.predictors.explaining import place_rows
from jaxmargin.predictors.explanations import (
    Prototypes,
    list_prototypes,
    plain_schema,
    summary_of,
)
from jaxmargin.predictors.inference import Inputs, map_rows
from jaxmargin.predictors.spelling import column_names, sum_by_column


@dataclasses.dataclass(frozen=True, kw_only=True)
class Predictor(Inputs):
    """A model of rows that have labels, which takes them in the user's units."""

    def _shown(self) -> dict[str, object]:
        names = self.schema.names and column_names(self.schema)
        hidden = dict.fromkeys(["scaling", "schema", "training_range"])
        return hidden | {"n_features": self.schema.n_features, "columns": names}

    def remoteness(self, x: Any) -> np.ndarray:
        """How far each row is from the model, which ranks rows by how strange they are.

        It needs no rows set aside. It raises if the model has no distances, as a tree
        or a plane has none.

        Args:
          x: As for `predict`.

        Returns:
          Squared distances in the model's own space, (rows,). They compare rows under
          one model, and not one model with another.
        """
        if not hasattr(self.model, "remoteness"):
            kind = type(self.model).__name__
            raise InputError(f"remoteness needs distances, and this {kind} has none")
        measure = twins.of(self.model).remoteness
        return map_rows(self, *rows_like(x, self.schema), measure)[1]

    def relevance(self) -> dict[str, float]:
        """How much each column decides. It raises unless this is a prototype model.

        Returns:
          By name, in the table's order: each column's share of the mean size of the
          contributions to the training rows. The shares add up to 1.
        """
        model, schema = self.model, plain_schema(self)
        shares = np.asarray(summary_of(model).relevance, float)
        if len(shares) == schema.n_features:  # It was trained without their groups.
            shares = sum_by_column(shares, schema)
        return dict(zip(column_names(schema), shares.tolist(), strict=True))

    def prototypes(self) -> Prototypes:
        """Describes the prototypes. It raises unless this is a prototype model.

        Returns:
          Each prototype's label, support and nearest training rows.
        """
        return list_prototypes(self)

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
