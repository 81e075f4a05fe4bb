"""Array helpers. Only host code may use `is_traced` and `where_to_compute`."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

T = TypeVar("T")
A = TypeVar("A", Array, np.ndarray)

BLOCK_ROWS = 2048


def as_array(x: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """`jnp.asarray`, which would compile a program for each shape of a NumPy array."""
    if isinstance(x, np.ndarray):
        return jax.device_put(np.array(x, dtype))  # It may share its argument's memory.
    return jnp.asarray(x, dtype)


def as_float(x: ArrayLike) -> Array:
    """Keeps float32 and float64, and widens the rest, so uint8 cannot wrap around."""
    x = x if isinstance(x, np.ndarray) else jnp.asarray(x)
    dtype = jnp.promote_types(x.dtype, jnp.float32)
    return as_array(x, dtype) if isinstance(x, np.ndarray) else x.astype(dtype)


def precision_of(dtype: Any) -> contextlib.AbstractContextManager[Any]:
    """A context in which JAX keeps `dtype`. Enter it outside `jit`, in every thread."""
    wide = jnp.dtype(dtype) == jnp.float64
    return jax.enable_x64(True) if wide else contextlib.nullcontext()


def call_in_precision(dtype: Any, f: Callable[..., T], *arguments: Any) -> T:
    """Calls `f` in `precision_of(dtype)`.

    If that is wider than the caller's, the results are NumPy arrays, since JAX would
    cut its own at their next use. Under a transformation, the caller's precision holds.
    """
    narrower = jax.dtypes.canonicalize_dtype(dtype) != dtype
    if narrower and is_traced(arguments):
        return f(*arguments)
    with precision_of(dtype):
        result = f(*arguments)
    return jax.device_get(result) if narrower else result


def is_key(leaf: Any) -> bool:
    """Whether a leaf is a random key, which NumPy cannot hold."""
    dtype = getattr(leaf, "dtype", None)
    return dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def is_traced(*trees: Any) -> bool:
    """Whether a transformation such as `jit` is tracing any of these values."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def where_to_compute(tree: T) -> tuple[Any, T]:
    """`jax.numpy` and the tree, if it is traced; or else `numpy` and the tree's arrays.

    Outside `jit`, each operation on a JAX array would compile a program of its own.
    """
    return (jnp, tree) if is_traced(tree) else (np, jax.device_get(tree))


def namespace(x: Array | np.ndarray) -> Any:
    """The module of an array's own functions, so that one formula serves both kinds."""
    return x.__array_namespace__()


def inner(a: Array, b: Array) -> Array:
    """`matmul(a, b.mT)`, without making the transpose."""
    return jnp.einsum("...ik,...jk->...ij", a, b, precision="highest")


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision; a GPU would otherwise round to TF32."""
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """The quotient, or 0 with a finite gradient where the denominator is 0."""
    zero = jnp.equal(denominator, 0)
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def weighted_mean(values: Array, weight: Array) -> Array:
    """The mean along the first axis; 0 if all the weights are."""
    return divide(matmul(weight, values.astype(weight.dtype)), weight.sum())


def weighted_median(values: Array, weight: Array) -> Array:
    """The smallest value with half the weight at or below it, or very nearly half."""
    order = jnp.argsort(values)
    below = jnp.cumsum(weight[order])
    # Equal weights reach the half exactly, where the least change would move the value.
    half = below[-1] * (0.5 - 0.01 / jnp.maximum(jnp.count_nonzero(weight), 1))
    return values[order[jnp.argmax(below >= half)]]


def select(condition: Array, if_true: T, if_false: T) -> T:
    """`jnp.where` with one condition over two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def scan_blocks(
    f: Callable[[T, Any, Array], tuple[T, Any]], carry: T, rows: Any
) -> tuple[T, Any]:
    """Scans `f(carry, block, fresh) -> (carry, per-row outputs)` over blocks of rows.

    Temporaries are the size of one block. To keep one shape without copying
    `rows`, the last block overlaps the one before; `fresh` is False on the overlap.
    """
    n = len(jax.tree.leaves(rows)[0])
    # Slicing rows that are spread over a mesh would bring them all to every device.
    if n <= BLOCK_ROWS or jax.sharding.get_abstract_mesh().auto_axes:
        return f(carry, rows, jnp.ones(n, bool))
    n_blocks = -(-n // BLOCK_ROWS)
    size = -(-n // n_blocks)

    def visit(carry: T, first: Array) -> tuple[T, Any]:
        start = jnp.minimum(first, n - size)
        block = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, size), rows)
        return f(carry, block, start + jnp.arange(size) >= first)

    def join(blocks: Array) -> Array:
        whole = blocks[:-1].reshape(-1, *blocks.shape[2:])
        return jnp.concatenate([whole, blocks[-1, n_blocks * size - n :]])

    carry, outputs = lax.scan(visit, carry, size * jnp.arange(n_blocks))
    return carry, jax.tree.map(join, outputs)


def map_blocks(f: Callable[[Any], T], rows: Any) -> T:
    """Applies a batched `f` to `rows`, one block at a time."""
    return scan_blocks(lambda _, block, fresh: (None, f(block)), None, rows)[1]


def take_rows(table: Array, index: Array) -> Array:
    """`table[index]`, with a gradient that is the same in every run.

    That of a gather adds in any order on an accelerator, so there it is a product,
    unless that would be huge.
    """
    if jax.default_backend() == "cpu" or len(table) * len(index) > 2**26:
        return table[index]
    picks = jax.nn.one_hot(index, len(table), dtype=table.dtype)
    return jnp.tensordot(picks, table, 1, precision="highest")
