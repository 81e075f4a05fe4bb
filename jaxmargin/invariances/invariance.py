"""Changes of a row that keep its label, as one function and its derivatives."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, matmul
from jaxmargin._base.containers import container, stored
from jaxmargin._base.programs import forget_if_changed, program
from jaxmargin.errors import InputError, check_count

Transform = Callable[[Array, Array], Array]

_NUDGE = 1e-3
_MOST_AMOUNTS = 61
_CHECKED_ROWS = 8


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
        x = as_float(row)[None]
        for space in reversed(self.spaces):
            x = space.undo(x)
        changed = self.transform(x[0], jnp.asarray(amounts, x.dtype))
        x = jnp.asarray(changed, x.dtype)[None]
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
        row = as_float(row)
        ways = jnp.eye(self.n_amounts, dtype=row.dtype)

        def slope(at: Array, way: Array) -> Array:
            return jax.jvp(functools.partial(self, row), (at,), (way,))[1]

        sides = _NUDGE * jnp.stack([ways, -ways])
        return jax.vmap(jax.vmap(slope), (0, None))(sides, ways).mean(0)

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


def make_invariance(transform: Transform | Invariance, x: ArrayLike) -> Invariance:
    """Checks a transform on some rows, and finds how many amounts it takes.

    Call it outside `jit`.

    Args:
      transform: `(row, amounts) -> row`, as `Invariance` describes it; or an
        `Invariance`, which is only checked.
      x: Rows such as it will be given, (rows, features). A few are enough.

    Returns:
      The invariance, which gives tangents and random warps.

    Raises:
      InputError: JAX cannot trace the function; or it changes a row's shape, is not the
        identity at 0, has no finite derivative, or does nothing.

    >>> def tilt(row, amounts):
    ...     return row + amounts[0] + amounts[1] * jnp.arange(len(row))
    >>> make_invariance(tilt, jnp.ones((1, 3))).tangents(jnp.ones(3)).tolist()
    [[1.0, 1.0, 1.0], [0.0, 1.0, 2.0]]
    """
    rows = np.asarray(x)
    if rows.ndim != 2 or not rows.size:
        raise InputError(f"x must have the shape (rows, features); got {rows.shape}")
    rows = rows[np.linspace(0, len(rows) - 1, _CHECKED_ROWS).astype(int)]
    rows = rows.astype(np.promote_types(rows.dtype, np.float32))
    if not np.isfinite(rows).all():
        raise InputError("x must be finite, to check an invariance on it")
    if isinstance(transform, Invariance):
        transform.validate()
        found, any_length = transform, False
        if not found.spaces:
            _check_length(found.transform, rows[0], found.n_amounts)
    else:
        if not isinstance(transform, Hashable):
            transform = functools.partial(transform)
        n, any_length = _length_of(transform, rows[0])
        found = Invariance(transform=transform, n_amounts=n)
    if not found.spaces:
        amounts = np.zeros(found.n_amounts, rows.dtype)
        forget_if_changed(found.transform, rows[0], amounts)
    unmoved, finite, used = jax.device_get(_probe(found, rows))
    if not np.abs(unmoved - rows).max() <= 1e-3 * np.abs(rows).max():
        raise InputError("the invariance must return the row itself where amounts is 0")
    if not finite:
        raise InputError("the invariance's derivative by the amounts is not finite")
    if not used.any():
        raise InputError("the invariance does not change a row, whatever the amounts")
    if any_length and used[-1]:
        raise InputError(
            "the invariance takes any number of amounts; say how many, as in "
            "tangent.Invariance(transform=f, n_amounts=3)"
        )
    n = int(np.flatnonzero(used)[-1]) + 1 if any_length else found.n_amounts
    return dataclasses.replace(found, n_amounts=n)


def _length_of(transform: Any, row: np.ndarray) -> tuple[int, bool]:
    """How many amounts to try the function with, and whether it takes any number.

    One that indexes its amounts takes any number, and ignores the rest. One that
    broadcasts also takes too few, so the most that it takes is meant; but not one for
    every feature, which would make all rows alike.
    """
    ample = _MOST_AMOUNTS + (len(row) == _MOST_AMOUNTS)
    fewer = (n for n in range(ample - 1, 0, -1) if n != len(row))
    for n in (ample, *fewer, len(row)):
        if _fault(transform, row, n) is None:
            return n, n == ample
    raise _refusal(row, 1, _fault(transform, row, 1))


def _check_length(transform: Any, row: np.ndarray, n: int) -> None:
    if (fault := _fault(transform, row, n)) is not None:
        raise _refusal(row, n, fault)
    # JAX clamps an index that is out of range, and NumPy refuses it.
    try:
        jax.eval_shape(lambda row: transform(row, np.zeros(n, row.dtype)), row)
    except IndexError as error:
        raise _refusal(row, n, str(error)) from error
    except (AttributeError, TypeError):  # It needs JAX's own arrays.
        pass


def _fault(transform: Any, row: np.ndarray, n: int) -> str | None:
    """Why the function gives no row for so many amounts, if it does not."""
    try:
        found = jax.eval_shape(transform, row, np.zeros(n, row.dtype))
    except jax.errors.JAXTypeError as error:
        raise InputError(
            "JAX cannot trace the invariance; write it in jax.numpy, without "
            f"Python branches on its arguments ({type(error).__name__})"
        ) from error
    except (AssertionError, IndexError, TypeError, ValueError) as error:
        return str(error).partition("\n")[0]
    if (shape := getattr(found, "shape", None)) == row.shape:
        return None
    return f"it gave {'no array' if shape is None else f'the shape {shape}'}"


def _refusal(row: np.ndarray, n: int, fault: str | None) -> InputError:
    return InputError(
        f"the invariance must take (row, amounts), and return a flat row of {len(row)} "
        f"features; with {n} amount(s): {fault}"
    )


@program
def _probe(invariance: Invariance, rows: Array) -> tuple[Array, Array, Array]:
    """The rows at 0, whether the tangents are finite, and which amounts do anything."""
    ways = jnp.eye(invariance.n_amounts + 1, invariance.n_amounts, -1, rows.dtype)
    each = jax.vmap(jax.vmap(invariance, (0, None)), (None, 0))
    moved = jax.vmap(each, (None, 0))(rows, jnp.stack([2.7 * ways, -2.7 * ways]))
    used = (moved[:, 1:] != moved[:, :1]).any((0, 2, 3))
    return moved[0, 0], jnp.isfinite(jax.vmap(invariance.tangents)(rows)).all(), used
