"""Changes of a row that keep its label, as one function and its derivatives."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, matmul
from jaxmargin._base.containers import container, stored
from jaxmargin.errors import InputError, check_count

Transform = Callable[[Array, Array], Array]

_NUDGE = 1e-3


@stored("Invariance")
@container
class Invariance:
    """A family of changes to a row under which its label stays the same.

    Attributes:
      transform: `(row, amounts) -> row`, written in `jax.numpy` for one flat row. It is
        the identity where the amounts are 0, and an amount of 1 is a typical change.
      n_amounts: The length of `amounts`.
      spaces: The maps from the rows that `transform` takes to those of a model, in
        order. Each has `apply` and `undo`, for (rows, features).

    >>> louder = Invariance(transform=lambda row, a: row * (1 + a[0]), n_amounts=1)
    >>> louder.tangents(jnp.array([1.0, 2.0])).tolist()
    [[1.0, 2.0]]
    """

    transform: Transform = dataclasses.field(metadata={"static": True})
    n_amounts: int = dataclasses.field(metadata={"static": True})
    spaces: tuple[Any, ...] = ()

    def __call__(self, row: ArrayLike, amounts: ArrayLike) -> Array:
        """Changes one row, (features,), by some amounts, (n_amounts,)."""
        return self._mapped(self._changed(self._plain(row), amounts))

    def _plain(self, row: ArrayLike) -> Array:
        x = as_float(row)[None]
        for space in reversed(self.spaces):
            x = space.undo(x)
        return x[0]

    def _changed(self, plain: Array, amounts: ArrayLike) -> Array:
        changed = self.transform(plain, jnp.asarray(amounts, plain.dtype))
        return jnp.asarray(changed, plain.dtype)

    def _mapped(self, plain: Array) -> Array:
        x = plain[None]
        for space in self.spaces:
            x = space.apply(x)
        return x[0]

    def tangents(self, row: ArrayLike) -> Array:
        """The directions in which a row starts to move, by automatic differentiation.

        Interpolation has a kink at 0, so each is the mean of the two sides' slopes.

        Args:
          row: (features,).

        Returns:
          The derivative by each amount, (n_amounts, features); not orthonormal.
        """
        plain = self._plain(row)
        ways = jnp.eye(self.n_amounts, dtype=plain.dtype)

        def slope(at: Array, way: Array) -> Array:
            return jax.jvp(functools.partial(self._changed, plain), (at,), (way,))[1]

        sides = _NUDGE * jnp.stack([ways, -ways])
        moves = jax.vmap(jax.vmap(slope), (0, None))(sides, ways).mean(0)
        return jax.vmap(lambda move: jax.jvp(self._mapped, (plain,), (move,))[1])(moves)

    def warp(self, key: Array, x: ArrayLike, strength: ArrayLike = 1.0) -> Array:
        """Changes each row by random amounts of its own.

        Args:
          key: A random key.
          x: (rows, features).
          strength: The standard deviation of the amounts, which are normal.

        Returns:
          The changed rows, in the shape of `x`.
        """
        x = as_float(x)
        amounts = jax.random.normal(key, (len(x), self.n_amounts), x.dtype)
        return jax.vmap(self)(x, jnp.asarray(strength, x.dtype) * amounts)

    def validate(self) -> None:
        """Raises `InputError` unless it has a function and a count of amounts."""
        check_count("n_amounts", self.n_amounts)
        if not callable(self.transform):
            raise InputError("an invariance's transform must be a function")


@stored("Units")
@container
class Units:
    """The space of (x - offset) * gain, as a `Scaling` gives it."""

    offset: Array
    gain: Array

    def apply(self, x: Array) -> Array:
        return (x - self.offset) * self.gain

    def undo(self, x: Array) -> Array:
        return self.offset + divide(x, self.gain)


@container
class Coordinates:
    """The space of coordinates along orthonormal rows, (components, features)."""

    basis: Array

    def apply(self, x: Array) -> Array:
        return matmul(x, self.basis.T)

    def undo(self, x: Array) -> Array:
        return matmul(x, self.basis)


def within(invariance: Invariance, space: Any) -> Invariance:
    """The same changes, for rows that have been through one more map."""
    return dataclasses.replace(invariance, spaces=(*invariance.spaces, space))
