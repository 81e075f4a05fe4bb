"""Derivatives where JAX's own are missing, or are NaN at points that data reaches."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxmargin._base.arrays import divide, is_traced, matmul
from jaxmargin.errors import InputError

T = TypeVar("T")
P = ParamSpec("P")


def differentiated_as(
    plain: Callable[..., T], fast: Callable[..., T]
) -> Callable[..., T]:
    """A function that calls `fast`, but calls `plain` while it is being differentiated.

    The two must give the same values. So `fast` may use a loop of traced length, which
    has no reverse mode, and code that takes no derivative pays nothing for `plain`.
    Neither may close over an array: give each as an argument, by position.
    """

    def rule(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[T, T]:
        leaves, tree = jax.tree.flatten(primals)
        dots = dict(enumerate(jax.tree.leaves(tangents)))
        # A tangent of 0 is left out, since it would make NaN of an infinite value.
        dots = {i: dot for i, dot in dots.items() if type(dot) is not SymbolicZero}

        def of_some(some: dict[int, Array]) -> T:
            given = (some.get(i, leaf) for i, leaf in enumerate(leaves))
            return plain(*jax.tree.unflatten(tree, given))

        return jax.jvp(of_some, ({i: leaves[i] for i in dots},), (dots,))

    f = jax.custom_jvp(fast)
    f.defjvp(rule, symbolic_zeros=True)
    return f


def refuse(message: str) -> Callable[..., Any]:
    """A `plain` for `differentiated_as`, for what has no derivative."""

    def plain(*arguments: object) -> None:
        raise InputError(message)

    return plain


def untraced(f: Callable[P, T]) -> Callable[P, T]:
    """Marks host code, which then says so if a JAX transformation reaches it."""

    @functools.wraps(f)
    def call(*arguments: P.args, **named: P.kwargs) -> T:
        # A list may be too long to look through, and a dict's keys may not sort.
        given = *arguments, *named.values()
        if is_traced([a for a in given if not isinstance(a, list | dict)]):
            raise InputError(
                f"{f.__name__} reads the values of its arguments, so it does not work "
                "under jit, vmap or grad; call it outside them"
            )
        return f(*arguments, **named)

    return call


@jax.custom_jvp
def root(x: Array) -> Array:
    """`jnp.sqrt`, whose slope at 0 is taken to be 0."""
    return jnp.sqrt(x)


root.defjvps(lambda dot, value, x: divide(dot, 2 * value))


@jax.custom_jvp
def eigh(matrix: Array) -> tuple[Array, Array]:
    """`jnp.linalg.eigh`, with a derivative also where eigenvalues are equal.

    Constant columns give such eigenvalues. Their vectors are taken not to turn into
    each other, where JAX's own would at an infinite rate.
    """
    values, vectors = jnp.linalg.eigh(matrix)
    return values, vectors


@eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Any, Any]:
    (values, vectors), [dot] = eigh(*primals), tangents
    change = matmul(matmul(vectors.T, (dot + dot.T) / 2), vectors)
    gaps = values - values[:, None]
    apart = jnp.abs(gaps) > _rounding(values) * jnp.abs(values).max()
    turn = divide(change, jnp.where(apart, gaps, 0))
    return (values, vectors), (change.diagonal(), matmul(vectors, turn))


@jax.custom_jvp
def span(rows: Array) -> Array:
    """Orthonormal rows whose span holds the given ones, which may be dependent.

    Only that span has a derivative, so a result must not depend on its basis.
    """
    return jnp.linalg.qr(rows.T)[0].T


@span.defjvp
def _span_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    [rows], [dot] = primals, tangents
    basis = span(rows)
    inverse = jnp.linalg.pinv(matmul(rows, basis.T), rtol=_rounding(rows))
    return basis, matmul(inverse, dot - matmul(matmul(dot, basis.T), basis))


def _rounding(like: Array) -> float:
    return 10 * float(jnp.finfo(like.dtype).eps)
