"""The learner protocol: weighted batches, and the driver that every learner shares.

A learner is two pure functions:

    init(key, data, config, hyper) -> state
    step(state, batch, config, hyper) -> (state, info)

`config` is hashable, and may have a `batch_size`. `hyper` is a pytree of numbers.
`state` is a dataclass pytree with a `key`. `info` is a pytree of weighted means over
the batch.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_array, as_float, divide
from jaxmargin._base.containers import container, static
from jaxmargin.errors import InputError, check_count

AnyState = TypeVar("AnyState")
Info = TypeVar("Info")

_TURNS = 3
_SHORT_LOOP = 32


@container
class Batch:
    """Rows of data: a minibatch, or a whole data set.

    Attributes:
      x: Features, (rows, features).
      y: Targets, (rows,). A multi-class learner takes class numbers from 0.
      weight: Sample weights, (rows,). A row of weight 0 is padding.
      index: Each row's place in per-row state, such as replica counts.
      groups: The number of each feature's column, if the learner needs `columns`. The
        features of a column of categories share one. It is not traced.
      lot: A whole number for each row, if the rows are not independent. Rows that share
        one, such as a patient's visits, must be held out together. Those that have -1
        must not be held out, since their class has few others.
    """

    x: Array
    y: Array
    weight: Array
    index: Array
    groups: tuple[int, ...] | None = static(None, derived=True)
    lot: Array | None = None

    @property
    def n_rows(self) -> int:
        """How many rows there are."""
        return len(self.weight)

    # Rows that `parallel.shard` has spread over devices do these two in their own way.

    def _take(self, rows: Array) -> "Batch":
        batch = jax.tree.map(lambda a: jnp.take(a, rows, axis=0, mode="clip"), self)
        weight = jnp.where(rows < self.n_rows, batch.weight, 0)
        return dataclasses.replace(batch, weight=weight)

    def _context(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()


@container
class State:
    """A ready-made state for a learner of your own.

    Any dataclass pytree with a `key` will do as a state; this one saves writing it.

    Attributes:
      model: What is being trained.
      key: A random key. `run` splits it for each epoch's shuffle.
      opt_state: An optax optimiser's state, or anything else that training carries.
    """

    model: Any
    key: Array
    opt_state: Any = None


def make_batch(
    x: ArrayLike, y: ArrayLike | None = None, weight: ArrayLike | None = None
) -> Batch:
    """Wraps arrays as a `Batch`, the form in which the learners take their data.

    It checks shapes only. It does not scale the features or look at their values.

    Args:
      x: Features, (rows, features). Integers become float32.
      y: Targets, (rows,); by default all 0. Most learners take class numbers from 0.
      weight: Sample weights, (rows,); by default all 1.

    Returns:
      A batch of all the rows, whose `index` numbers them from 0.

    >>> import numpy as np
    >>> make_batch(np.eye(3), np.array([0, 1, 1])).weight.tolist()
    [1.0, 1.0, 1.0]
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    n = len(x)
    y = as_array(np.zeros(n, np.int32) if y is None else y)
    weight = as_array(np.ones(n) if weight is None else weight, x.dtype)
    chex.assert_shape([y, weight], (n,))
    return Batch(x=x, y=y, weight=weight, index=as_array(np.arange(n), np.int32))


def fixed_padding(rows: Batch) -> Batch:
    """The same rows, but a weight of 0 is a constant.

    A learner that treats such a row as absent has no derivative by its weight. Without
    this, sums of the weights would give it part of one.
    """
    return dataclasses.replace(rows, weight=jnp.where(rows.weight > 0, rows.weight, 0))


def class_sizes(data: Batch) -> np.ndarray:
    """How many rows of each class have weight. It raises unless two classes do."""
    y, weight = np.asarray(data.y), np.asarray(data.weight)
    if y.dtype.kind not in "iub" or (y < 0).any():
        raise InputError(
            "labels must be class numbers from 0; "
            "np.unique(y, return_inverse=True) makes them"
        )
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise InputError("weights must be finite and not negative")
    sizes = np.bincount(y[weight > 0], minlength=int(y.max(initial=0)) + 1)
    if np.count_nonzero(sizes) < 2:
        raise InputError(
            "a classifier needs rows of two classes or more, but has only one class"
        )
    return sizes


def batch_size_of(config: Any) -> Any:
    """The rows in a step; None, which stands for all of them, if it names no size."""
    return getattr(config, "batch_size", None)


def steps_per_epoch(n_rows: int, batch_size: int | None) -> int:
    """How many batches cover the data. A `batch_size` of None is the whole set."""
    return 1 if batch_size is None else -(-n_rows // batch_size)


def cosine_decay(step: Array, steps: Any) -> Array:
    """Falls from 1 to 0 in so many steps. Unlike optax's, its length may be traced."""
    return (1 + jnp.cos(jnp.pi * jnp.minimum(step / jnp.maximum(steps, 1), 1))) / 2


def is_as_good(scores: Sequence[Any], best: Sequence[Any]) -> Any:
    """Whether an epoch's validation scores match or beat the best so far.

    Lower is better. The first score decides, and each later one breaks ties. Scores
    of which one is not finite never win. They may be NumPy's numbers or JAX's.
    """
    verdict: Any = True
    for new, old in zip(scores[::-1], best[::-1], strict=True):
        # Sums of equal weights in another order differ by rounding.
        tied = abs(new - old) <= 1e-5 * abs(new)
        verdict = (tied & verdict) | (~tied & ~(new > old))
    return verdict & (abs(sum(scores)) < np.inf)


def shuffled_grid(
    key: Array, n_batches: Any, batch_size: int, room: int | None = None
) -> Array:
    """A random arrangement of `range(n_batches * batch_size)`, one batch a row.

    Rotating each column of the grid by its own random amount is a permutation, and so
    is rotating each row. A few turns of both mix well, and avoid XLA's slow CPU sort.

    `n_batches` may be traced, if the grid is given `room` for at least so many. Its
    further rows mean nothing, and the others do not depend on how many those are.
    """
    room = room or n_batches
    bits = jax.random.bits(key, (_TURNS * (room + batch_size),), jnp.uint32)
    amounts = (bits >> 2).astype(jnp.int32)

    def turn(i: Array, places: tuple[Array, Array]) -> tuple[Array, Array]:
        (row, column), first = places, i * (n_batches + batch_size)
        column = lax.rem(column + amounts[first + row], np.int32(batch_size))
        row += amounts[first + n_batches + column]
        return lax.rem(row, jnp.asarray(n_batches, row.dtype)), column

    start: Any = tuple(jnp.indices((room, batch_size), jnp.int32))
    row, column = lax.fori_loop(0, _TURNS, turn, start)
    return row * batch_size + column


def take(data: Batch, rows: Array) -> Batch:
    """The given rows of `data`; those past its end come back as padding."""
    return data._take(rows)


@functools.partial(jax.jit, static_argnames=("step", "config", "epochs"))
def run(
    step: Callable[[AnyState, Batch, Any, Any], tuple[AnyState, Info]],
    state: AnyState,
    data: Batch,
    config: Any,
    hyper: Any,
    epochs: int,
) -> tuple[AnyState, Info]:
    """Trains any learner for some epochs, by calling its `step` on shuffled batches.

    Each epoch visits every row once. The shuffles come from `state.key`, so two runs of
    5 epochs equal one of 10. The loop is compiled, and works under `jit`, `vmap` and
    `grad`. Reverse mode keeps only a few states, and works the others out again.

    Args:
      step: The learner's `step(state, batch, config, hyper) -> (state, info)`.
      state: Where to start, from the learner's `init` or an earlier run. It must be a
        dataclass pytree with a `key`.
      data: The whole training set. If it comes from `parallel.shard`, the devices share
        the work of each batch.
      config: The learner's static settings. They must be hashable. Their `batch_size`
        is the rows in a step; without one, or with None, a step gets all the rows.
      hyper: The learner's traced settings, which are passed on to `step`.
      epochs: How many passes to make. Each new value compiles the loop again.

    Returns:
      The last state, and the history. The history is `step`'s info with a leading axis
      of epochs, in which each entry is the weighted mean over that epoch's batches.
    """
    check_count("epochs", epochs, 0)
    steps = steps_per_epoch(data.n_rows, batch_size_of(config))
    epoch = epoch_of(step, data, config, hyper, None if steps == 1 else steps)
    with data._context():
        return scan(lambda state, _: epoch(state), state, epochs)


def epoch_of(
    step: Callable[..., Any], data: Batch, config: Any, hyper: Any, steps: Any
) -> Callable[[Any], tuple[Any, Any]]:
    """One epoch of `run`, as a function from a state to the next and the mean info.

    `steps` is None for one step on all the rows. Otherwise it is the number of batches,
    which may be traced; rows past those batches must be padding, and cost no time.
    """

    def checked(state: Any, batch: Batch) -> tuple[Any, Any]:
        result = step(state, batch, config, hyper)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise InputError("step must return (state, info); the info may be {}")
        return result[0], result[1]

    def visit(state: Any, rows: Array) -> tuple[Any, Any]:
        batch = take(data, rows)
        state, info = checked(state, batch)
        return state, jax.tree.map(lambda mean: mean * batch.weight.sum(), info)

    def epoch(state: Any) -> tuple[Any, Any]:
        if steps is None:
            return checked(state, data)
        key, shuffle_key = jax.random.split(state.key)
        room = steps_per_epoch(data.n_rows, config.batch_size)
        grid = shuffled_grid(shuffle_key, steps, config.batch_size, room)
        state, sums = repeat(
            lambda state, i: visit(state, grid[i]),
            dataclasses.replace(state, key=key),
            steps,
            room,
        )
        return state, jax.tree.map(lambda s: divide(s.sum(0), data.weight.sum()), sums)

    return epoch


def scan(
    f: Callable[[Any, Array], tuple[Any, Any]], state: Any, times: int
) -> tuple[Any, Any]:
    """`lax.scan` over `range(times)`, of whose states reverse mode keeps about 2√times.

    A long loop is cut into stretches. Only their first states are kept, and the way
    back runs each stretch again.
    """
    if jax.config.values["jax_disable_jit"]:  # A checkpoint would hide the values.
        return lax.scan(f, state, jnp.arange(times, dtype=jnp.int32))
    forgetful = functools.partial(jax.checkpoint, prevent_cse=False)
    if times <= _SHORT_LOOP:
        return lax.scan(forgetful(f), state, jnp.arange(times, dtype=jnp.int32))
    most = math.isqrt(times) + 1
    size = next((n for n in range(most, most // 2, -1) if times % n == 0), most)
    turns = jnp.arange(-(-times // size) * size, dtype=jnp.int32).reshape(-1, size)

    def unless_done(state: Any, i: Array) -> tuple[Any, Any]:
        once = jax.jit(f)  # So that finding the shapes does not trace it twice.
        blank = jax.tree.map(jnp.zeros_like, once.eval_shape(state, i)[1])
        return lax.cond(i < times, once, lambda state, _: (state, blank), state, i)

    def stretch(state: Any, turns: Array) -> tuple[Any, Any]:
        return lax.scan(forgetful(unless_done if times % size else f), state, turns)

    state, found = lax.scan(forgetful(stretch), state, turns)
    return state, jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:times], found)


def repeat(
    f: Callable[[Any, Array], tuple[Any, Any]], state: Any, times: Any, room: int
) -> tuple[Any, Any]:
    """`lax.scan` over `range(times)`. If it is traced, 0s fill the outputs' `room`."""
    if isinstance(times, int):
        return scan(f, state, times)
    once = jax.jit(f)  # So that finding the outputs' shapes does not trace it twice.

    def keep(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, found = once(carry[0], i)
        return state, jax.tree.map(lambda a, b: a.at[i].set(b), carry[1], found)

    first = jnp.int32(0)
    shapes = once.eval_shape(state, first)[1]
    blank = jax.tree.map(lambda a: jnp.zeros((room, *a.shape), a.dtype), shapes)
    return lax.fori_loop(first, jnp.int32(times), keep, (state, blank))
