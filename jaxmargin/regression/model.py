"""The model: prototypes behind learned metrics, each with a value and a tangent."""

from types import ModuleType
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.containers import container, stored
from jaxmargin.prototypes.encoding import Encoding
from jaxmargin.prototypes.model import Members, Space, Summary, closeness, points

A = TypeVar("A", Array, np.ndarray)

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(5)


@stored("regression.Regression")
@container
class Regression(Space):
    """Prototypes that predict a quantity.

    Each member maps a row to a point z, which is a sum over the row's columns. A
    prototype at c, with the value v and the tangent t, says v + t·(z - c). The member
    weighs what its prototypes say by softmax(-|z - c|²/2). The members are averaged.

    Attributes:
      encoding: How rows become units.
      members: The trained arrays, with their `values` and `tangents`.
      spreads: The size of the errors near each prototype, (members, prototypes). All
        are 1 until `calibrate` sets them.
      summary: From `prototypes.summarise`; None until then.
    """

    encoding: Encoding
    members: Members
    spreads: Array
    summary: Summary | None = None

    @jax.jit
    def predict(self, x: ArrayLike) -> Array:
        """Gives each row a number.

        Args:
          x: Scaled rows, (rows, features). NaN is a missing value.

        Returns:
          (rows,), in the units of the labels that it was trained on.
        """
        return self._of_points(lambda z: blend(self.members, z)[0].mean(0), x)

    @jax.jit
    def spread(self, x: ArrayLike) -> Array:
        """How large an error to expect, from the prototypes near each row.

        It is their mean spread, plus twice the deviation of the members' predictions.

        Args:
          x: As for `predict`.

        Returns:
          (rows,), in the same units as the predictions.
        """

        def one_block(z: Array) -> Array:
            found, weights, _ = blend(self.members, z)
            near = jnp.sum(weights * self.spreads[..., None], axis=1).mean(0)
            return near + 2 * jnp.sqrt(found.var(0) + 1e-12)

        return self._of_points(one_block, x)

    @jax.jit
    def contributions(self, x: ArrayLike) -> Array:
        """Splits each prediction among the features.

        An average row lies at z = 0. A feature's share is its part of z, times the
        prediction's mean slope on the straight way from there to the row.

        Args:
          x: As for `predict`.

        Returns:
          (rows, features). Each row's add up to its prediction less the average row's.
        """

        def one_block(x: Array) -> Array:
            parts, features = self._parts(x, jnp), self.encoding.feature
            return jax.ops.segment_sum(parts, features, self.n_features).T

        return self._in_blocks(one_block, x)

    def _parts(self, x: A, xp: ModuleType) -> A:
        own, units = self.members, self.encoding.apply(x, xp)
        projection = own.projection(self.encoding)
        z = points(projection, units)
        way = zip(
            (_NODES / 2 + 0.5).tolist(), (_NODE_WEIGHTS / 2).tolist(), strict=True
        )
        slope = sum(weight * _slope(own, share * z, xp) for share, weight in way)
        # The least change to that estimate which makes the sum exact.
        rise = blend(own, z, xp=xp)[0] - blend(own, 0 * z[..., :1], xp=xp)[0]
        missed = (rise - (slope * z).sum(1)) / ((z * z).sum(1) + 1e-12)
        slope += z * missed[:, None]
        along = projection.reshape(len(units), -1) @ slope.reshape(-1, len(x))
        return units * along / len(z)

    def _shapes(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        own, shape = self.members, self.members.prototypes.shape
        arrays = own.values, own.tangents, self.spreads
        found = shape[:1], *(getattr(array, "shape", ()) for array in arrays)
        return [*zip(found, [(1,), shape[1:3], shape[1:], shape[1:3]], strict=True)]


def blend(
    members: Members, z: A, dropped: A | float = 0.0, xp: ModuleType = jnp
) -> tuple[A, A, A]:
    """Each member's prediction, (members, rows), for z of (members, dimensions, rows).

    It also gives each prototype's weight and what it says, (members, prototypes, rows).
    `dropped` is a log weight for each prototype.
    """
    c, tangents = members.prototypes[0], xp.asarray(members.tangents)
    near = closeness(c[:, None], z)[:, 0] + dropped
    weights = xp.exp(near - near.max(1, keepdims=True))
    weights /= weights.sum(1, keepdims=True)
    said = (members.values - (tangents * c).sum(2))[..., None] + tangents @ z
    return (weights * said).sum(1), weights, said


def _slope(members: Members, z: A, xp: ModuleType) -> A:
    """The gradient of each member's prediction by z."""
    found, weights, said = blend(members, z, xp=xp)
    shifts = members.prototypes[0].mT @ (weights * (said - found[:, None]))
    return xp.asarray(members.tangents).mT @ weights + shifts
