"""A table's columns as ramps and gap marks, of which a linear map makes any curve."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmargin._base.containers import container, stored

_TINY = 1e-30  # A narrower ramp's slope would overflow float32.


@stored("prototypes.Encoding")
@container
class Encoding:
    """The units that a row is turned into. Each array has an entry for each unit.

    A ramp rises from 0 at `low` to 1 at `high`, and is level outside. A category or a
    feature of two values has one ramp. A gap mark is 1 where its feature is missing.
    Every unit is centred, and the ramps of a missing value are 0, which is their mean.
    Units whose `low` equals their `high` only pad the arrays.

    Attributes:
      feature: The feature that the unit reads.
      column: That feature's column.
      low: Where a ramp starts, in the scaled space.
      high: Where it ends.
      marks_gap: Whether the unit is a gap mark.
      mean: Its mean over the training rows, before centring.
      rank: Its factor in the feature's rank, which is a sum of ramps. A number's rank
        has variance 1, and a category's is its own 0 or 1.
    """

    feature: Array
    column: Array
    low: Array
    high: Array
    marks_gap: Array
    mean: Array
    rank: Array

    def apply(self, x: Any, xp: Any = jnp) -> Any:
        """Encodes rows.

        Args:
          x: Scaled rows, (rows, features). NaN is a missing value.
          xp: `jax.numpy`, or `numpy` to stay on the host.

        Returns:
          The centred units, (units, rows).
        """
        values, low, high = x.T[self.feature], self.low[:, None], self.high[:, None]
        missing, mean = xp.isnan(values), self.mean[:, None]
        width = xp.where(high > low, xp.maximum(high - low, _TINY), xp.inf)
        ramps = (xp.clip(xp.where(missing, low, values), low, high) - low) / width
        return xp.where(
            self.marks_gap[:, None], missing - mean, xp.where(missing, 0, ramps - mean)
        )
