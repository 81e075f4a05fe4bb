"""Checking a user's transform, to make an `Invariance` of it. This is host code."""

import dataclasses
import functools
from collections.abc import Callable, Hashable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.programs import forget_if_changed, program
from jaxmargin.errors import InputError
from jaxmargin.invariances.invariance import Invariance, Transform

_MOST_AMOUNTS = 61
_CHECKED_ROWS = 8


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


def _length_of(transform: Transform, row: np.ndarray) -> tuple[int, bool]:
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


def _check_length(transform: Callable[..., Array], row: np.ndarray, n: int) -> None:
    if (fault := _fault(transform, row, n)) is not None:
        raise _refusal(row, n, fault)
    # JAX clamps an index that is out of range, and NumPy refuses it.
    try:
        jax.eval_shape(lambda row: transform(row, np.zeros(n, row.dtype)), row)
    except IndexError as error:
        raise _refusal(row, n, str(error)) from error
    except (AttributeError, TypeError):  # It needs JAX's own arrays.
        pass


def _fault(transform: Transform, row: np.ndarray, n: int) -> str | None:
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
