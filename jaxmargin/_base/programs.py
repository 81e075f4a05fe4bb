"""Compiling cheaply, since on a CPU that takes longer than most fits do."""

import concurrent.futures
import functools
import itertools
import math
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax import Array

from jaxmargin._base import cores
from jaxmargin._base.arrays import is_traced

T = TypeVar("T")

_MOST_PROGRAMS = 48
_MOST_MAPS = 16_000  # Of the 65,530 that Linux allows a process.
_FEWEST_PROGRAMS = max(12, os.cpu_count() or 1)  # A sweep runs one on each core.

_SMALL_CELLS = 2**18
_LARGE_CELLS = 2**20
_FEW_ROWS = 2048

_TRACED: dict[Any, int] = {}
_KEPT: dict[object, Callable[..., Any]] = {}  # The last used comes last.
_STACKS = weakref.WeakKeyDictionary[Callable[..., object], bool]()
_LAPACK = {p for name, p in vars(jax.lax.linalg).items() if name.endswith("_p")}
_DROPPED = itertools.count(1)
_LOCK = threading.RLock()

_LEVEL = "xla_backend_optimization_level"
_OLDER_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
_PASSES = "xla_disable_hlo_passes"
# These round otherwise for each number of cores: products that take in a transpose, and
# loops that are shared among threads. Only a large program gains from the second.
_FOLDING, _SHARING = "transpose-folding", "cpu-parallel-task-assigner"


def program(
    f: Callable[..., T],
    *,
    static: tuple[int, ...] = (),
    hot: bool = False,
    thrifty: bool = True,
    large: int = 1,
) -> Callable[..., T]:
    """`jax.jit`, with compiler options that suit the call, and a bound on what is kept.

    Optimising takes about two thirds of the time to compile, and a pass over a few rows
    never wins that back. So it is left out for small arguments. The choice goes by
    their shapes alone, so equal calls always round alike.

    A compiled program holds up to hundreds of memory maps, and LLVM aborts the process
    when the kernel gives it no more. So of all the functions together, only the
    programs that were last used are kept.

    Args:
      f: A function, which may be jitted already.
      static: The places of the arguments that are not traced. Give those by place.
      hot: Whether it is worth optimising however small its arguments are, as a loop is.
      thrifty: If False, XLA's own options hold for arguments of any size.
      large: By how much larger its arguments must be to win back the usual effort.

    Returns:
      The function. Within another `jit`, which allows no options, it is a plain `jit`.
    """
    raw = unjitted(f)
    nested = jax.jit(raw, static_argnums=static)

    @functools.wraps(raw)
    def call(*arguments: Any, **named: Any) -> T:
        leaves, structure = jax.tree.flatten(
            ([a for i, a in enumerate(arguments) if i not in static], named)
        )
        # Under `jit`, even a constant becomes a tracer once JAX has touched it.
        if is_traced(leaves, jax.device_put(np.False_)):
            return nested(*arguments, **named)
        if cores.is_unwanted():
            raise concurrent.futures.CancelledError
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        types = tuple(getattr(leaf, "dtype", type(leaf)) for leaf in leaves)
        level = _level(shapes, hot, large) if thrifty else None
        key = raw, level, structure, shapes, types, *(arguments[i] for i in static)
        with _LOCK:  # Threads then share one program, and wait while it is compiled.
            if (compiled := _KEPT.pop(key, None)) is None:
                _make_room()
                compiled = _jitted_copy(raw, static, level)
            _KEPT[key] = compiled
        if cores.is_a_job() and _shares_out_lapack(compiled, arguments, named):
            with cores.not_on_all():
                return jax.block_until_ready(compiled(*arguments, **named))
        return compiled(*arguments, **named)

    call.clear_cache = nested.clear_cache  # type: ignore[attr-defined]
    return call


def _shares_out_lapack(
    jitted: Callable[..., object], arguments: Sequence[object], named: dict[str, object]
) -> bool:
    """Whether a program calls LAPACK on a stack of matrices.

    Such a call hands its matrices to XLA's threads, and waits in one of those. So as
    many calls as there are threads would wait for ever.
    """
    if (known := _STACKS.get(jitted)) is None:
        traced = cast("jax.stages.Wrapped", jitted).trace(*arguments, **named)
        known = _STACKS[jitted] = _has_stacks(traced.jaxpr)
    return known


def _has_stacks(program: object) -> bool:
    """Looks through a jaxpr, and those within it."""
    if isinstance(program, tuple):
        return any(map(_has_stacks, program))
    return any(
        (own.primitive in _LAPACK and math.prod(own.invars[0].aval.shape[:-2]) > 1)
        or _has_stacks(tuple(own.params.values()))
        for own in getattr(program, "eqns", ())
    )


def _make_room() -> None:
    """Drops the programs that have gone unused for longest, until another fits."""
    while len(_KEPT) >= _MOST_PROGRAMS or (
        len(_KEPT) >= _FEWEST_PROGRAMS and memory_maps() > _MOST_MAPS
    ):
        del _KEPT[next(iter(_KEPT))]
        if next(_DROPPED) % _MOST_PROGRAMS == 0:
            _forget_traces()


def memory_maps() -> int:
    """How many memory maps the process holds; 0 where the system does not say."""
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0


def _jitted_copy(
    f: Callable[..., T], static: tuple[int, ...], level: int | None
) -> Callable[..., T]:
    """JAX keeps programs as long as their function lives, so each gets a copy."""
    copy = functools.wraps(f)(lambda *arguments, **named: f(*arguments, **named))
    return jax.jit(
        copy, static_argnums=static, compiler_options=_options(level) or None
    )


def forget_if_changed(f: Callable[..., Any], *arguments: Any) -> None:
    """Drops the library's programs if a user's function no longer does what it did.

    JAX knows a function by its identity, so it would go on using the old value of a
    global that the function reads, which is how settings are tried in a notebook.
    """
    text = jax.jit(lambda *given: f(*given)).lower(*arguments).as_text()
    key = hash(f), tuple((np.shape(a), a.dtype) for a in arguments)
    if _TRACED.setdefault(key, hash(text)) != hash(text):
        with _LOCK:
            _KEPT.clear()
            _forget_traces()
        _TRACED[key] = hash(text)


def _forget_traces() -> None:
    """Empties the caches of the library's own jitted functions and methods.

    Those that a program calls keep a trace for each shape, which outlives the program.
    """

    def is_own(name: str) -> bool:
        return name.startswith("jaxmargin.")

    modules = [module for name, module in [*sys.modules.items()] if is_own(name)]
    values = [value for module in modules for value in [*vars(module).values()]]
    values += [v for c in values if isinstance(c, type) for v in vars(c).values()]
    for value in values:
        own = is_own(getattr(value, "__module__", None) or "")
        if own and callable(value) and hasattr(value, "clear_cache"):
            value.clear_cache()


def _level(shapes: Sequence[tuple[int, ...]], hot: bool, large: int) -> int | None:
    """How far to optimise. With None, XLA's own options make loops a tenth faster."""
    if jax.config.values["jax_disable_most_optimizations"]:
        return 0
    cells = sum(map(math.prod, shapes)) / large
    if not hot:
        return 0 if cells <= _SMALL_CELLS else 2
    few_rows = all(side <= large * _FEW_ROWS for shape in shapes for side in shape)
    return 2 if few_rows and cells <= _LARGE_CELLS else None


def unjitted(f: Callable[..., T]) -> Callable[..., T]:
    """The function that `jax.jit` was given, if `f` is its result."""
    return f.__wrapped__ if type(f) is type(_nothing) else f  # type: ignore[attr-defined]


@jax.jit
def _nothing() -> None:
    """A program on which to try options."""


def _options(level: int | None) -> dict[str, Any]:
    """Those that this XLA knows. A level comes with its older, quicker emitters."""
    wanted: dict[str, Any] = {_PASSES: _FOLDING}
    if level is not None:
        wanted = _OLDER_EMITTERS | {_PASSES: f"{_FOLDING},{_SHARING}", _LEVEL: level}
    return {name: wanted[name] for name in _known_options() if name in wanted}


@functools.cache
def _known_options() -> tuple[str, ...]:
    """The options belong to one backend, and any version of XLA may drop them."""
    if jax.default_backend() == "cpu":
        usual = {_PASSES: _FOLDING, _LEVEL: 0}
        choices: Any = _OLDER_EMITTERS | usual, usual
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
