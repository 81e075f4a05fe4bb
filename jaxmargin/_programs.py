"""Compiling cheaply, since on a CPU that takes longer than most fits do."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from jaxmargin._arrays import is_traced

T = TypeVar("T")

_SMALL_CELLS = 2**18
_LARGE_CELLS = 2**20
_FEW_ROWS = 2048

_TRACED: dict[Any, int] = {}

_LEVEL = "xla_backend_optimization_level"
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}


def program(
    f: Callable[..., T], *, static: tuple[int, ...] = (), hot: bool = False
) -> Callable[..., T]:
    """`jax.jit`, with the compiler options that suit the call.

    Optimising takes about two thirds of the time to compile, and a pass over a few rows
    never wins that back. So it is left out for small arguments. The choice goes by
    their shapes alone, so equal calls always round alike.

    Args:
      f: A function of positional arguments, which may be jitted already.
      static: The places of the arguments that are not traced.
      hot: Whether it is worth optimising however small its arguments are, as a loop is.

    Returns:
      The function. Within another `jit`, which allows no options, it is a plain `jit`.
    """
    raw = unjitted(f)

    @functools.cache
    def compiled(level: int | None) -> Callable[..., T]:
        options = None if level is None else _options(level)
        return jax.jit(raw, static_argnums=static, compiler_options=options)

    @functools.wraps(raw)
    def call(*arguments: Any) -> T:
        leaves = jax.tree.leaves(arguments)
        # Under `jit`, even a constant becomes a tracer once JAX has touched it.
        if is_traced(leaves, jax.device_put(np.False_)):
            return compiled(None)(*arguments)
        shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
        return compiled(_level(shapes, hot))(*arguments)

    return call


def forget_if_changed(f: Callable[..., Any], *arguments: Any) -> None:
    """Drops the compiled programs if a user's function no longer does what it did.

    JAX knows a function by its identity, so it would go on using the old value of a
    global that the function reads, which is how settings are tried in a notebook.
    """
    text = jax.jit(lambda *given: f(*given)).lower(*arguments).as_text()
    key = hash(f), tuple((np.shape(a), a.dtype) for a in arguments)
    if _TRACED.setdefault(key, hash(text)) != hash(text):
        jax.clear_caches()
        _TRACED.clear()
        _TRACED[key] = hash(text)


def _level(shapes: list[tuple[int, ...]], hot: bool) -> int | None:
    """How far to optimise. With None, XLA's own options make loops a tenth faster."""
    if jax.config.values["jax_disable_most_optimizations"]:
        return 0
    cells = sum(map(math.prod, shapes))
    if not hot:
        return 0 if cells <= _SMALL_CELLS else 2
    few_rows = all(side <= _FEW_ROWS for shape in shapes for side in shape)
    return 2 if few_rows and cells <= _LARGE_CELLS else None


def unjitted(f: Callable[..., T]) -> Callable[..., T]:
    """The function that `jax.jit` was given, if `f` is its result."""
    return f.__wrapped__ if type(f) is type(_nothing) else f  # type: ignore[attr-defined]


@jax.jit
def _nothing() -> None:
    """A program on which to try options."""


def _options(level: int) -> dict[str, Any]:
    """Those that this XLA knows of the level and of its older, quicker emitters."""
    wanted = _OLDER_EMITTERS | {_LEVEL: level}
    return {name: wanted[name] for name in _known_options()}


@functools.cache
def _known_options() -> tuple[str, ...]:
    """The options belong to one backend, and any version of XLA may drop them."""
    if jax.default_backend() == "cpu":
        choices: Any = _OLDER_EMITTERS | {_LEVEL: 0}, {_LEVEL: 0}
        for options in choices:
            try:
                _nothing.lower().compile(options)
            except jax.errors.JaxRuntimeError:
                continue
            return tuple(options)
    return ()


@program
def _key(seed: Any) -> Array:
    return jax.random.key(seed)


def random_key(seed: int) -> Array:
    """`jax.random.key`, in one program where that takes two."""
    return _key(np.int64(seed))
