"""What a checkpoint knows a run by: its data and settings, as names and JSON values."""

import dataclasses
import functools
import hashlib
import inspect
import os
import types
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxmargin._base.arrays import is_key
from jaxmargin._base.containers import own_fields
from jaxmargin.data.dataset import blocks, copy_rows
from jaxmargin.fitting.record import Learner

_PLAIN = type(None), int, float, complex, str, bytes
_DEEPEST = 12


@dataclasses.dataclass(frozen=True)
class Default:
    """Marks an input that is at its default, so that an older file may lack it."""

    value: Any


def describe(inputs: Mapping[str, Any], defaults: set[str]) -> dict[str, Any]:
    """Flattens data and settings into names and JSON values. An array is a digest.

    The names of those that are at their defaults are added to `defaults`.
    """
    found: dict[str, Any] = {}

    def visit(name: str, value: Any) -> None:
        if isinstance(value, Default):
            defaults.add(name)
            value = value.value
        if isinstance(value, Learner):
            found[name] = value.name
            value = {n: f for n, f in vars(value).items() if callable(f)}
            del value["settings"]
        elif isinstance(value, functools.partial):
            value = {"function": value.func, "arguments": value.args, **value.keywords}
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {
                f.name: _marked(getattr(value, f.name), f) for f in own_fields(value)
            }
        elif isinstance(value, tuple | list):
            value = dict(enumerate(value))
        elif hasattr(value, "__dict__") and not (callable(value) or _is_array(value)):
            value = vars(value)
        if isinstance(value, Mapping):
            for field, inner in value.items():
                visit(f"{name}.{field}", inner)
        else:
            found[name] = _describe_leaf(value)

    for name, value in inputs.items():
        visit(name, value)
    return found


def _marked(value: Any, field: dataclasses.Field[Any]) -> Any:
    usual = isinstance(value, int | float | str) and value == field.default
    return Default(value) if usual else value


def _describe_leaf(value: Any) -> Any:
    if _is_array(value):
        array = to_host(value)
        if array.ndim:
            return {"array": kind_of(array), "sha256": _digest(array)}
        value = array.item()
    if isinstance(value, float) and value != value:
        return "nan"
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    name = getattr(value, "__name__", type(value).__name__)
    if not callable(value) or _has_own_name(value):
        return name
    return f"{name} #{hashlib.sha256(repr(_makings(value)).encode()).hexdigest()[:8]}"


def _has_own_name(f: Any) -> bool:
    """A lambda, a closure, a bound method or a callable object shares its name."""
    return "<" not in getattr(f, "__qualname__", "<") and not inspect.ismethod(f)


def _makings(value: Any, depth: int = 0) -> Any:
    """A function's code and the values that it has captured, in plain lists."""
    if isinstance(value, _PLAIN) or _is_array(value):
        return value if isinstance(value, _PLAIN) else _describe_leaf(value)
    if depth > _DEEPEST or inspect.ismodule(value) or _has_own_name(value):
        return getattr(value, "__name__", None)
    parts: Any = ()
    if inspect.ismethod(value):
        parts = value.__name__, getattr(value.__self__, "__dict__", None)
    elif inspect.isfunction(f := inspect.unwrap(value) if callable(value) else value):
        outside = inspect.getclosurevars(f)
        numbers = {n: v for n, v in outside.globals.items() if isinstance(v, _PLAIN)}
        parts = f.__code__, f.__defaults__, f.__kwdefaults__, outside.nonlocals, numbers
    elif isinstance(value, types.CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, functools.partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, Mapping):
        parts = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, tuple | list):
        parts = value
    elif callable(value) or dataclasses.is_dataclass(value):
        parts = [getattr(value, "__dict__", None)]
    return [_makings(part, depth + 1) for part in parts]


def _digest(array: np.ndarray) -> str:
    """Reads by blocks, so that a mapped file stays out of memory."""
    digest = hashlib.sha256()
    if array.size:
        rows = array.reshape(len(array), -1)
        for block in blocks(rows):
            values = copy_rows(rows, block)
            values = values.astype(str) if values.dtype == object else values
            digest.update(values.tobytes())
    return digest.hexdigest()


def differences(
    saved: dict[str, Any], now: dict[str, Any], defaults: set[str]
) -> list[str]:
    """A field that an earlier release lacked is no difference while at its default."""
    found = []
    for name in now | saved:
        old, new = saved.get(name), now.get(name)
        if old == new or (name not in saved and name in defaults):
            continue
        old, new = (
            v.get("array") if isinstance(v, dict) else "unset" if v is None else v
            for v in (old, new)
        )
        change = "has other values" if old == new else f"was {old} and is now {new}"
        found.append(f"{name} {change}")
    return found


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | jax.Array)


def to_host(leaf: Any) -> np.ndarray:
    """A leaf as a NumPy array; a random key as its raw data."""
    return np.asarray(jax.random.key_data(leaf) if is_key(leaf) else leaf)


def kind_of(array: np.ndarray) -> str:
    """Its type and shape, for a message."""
    return f"{array.dtype}[{', '.join(map(str, array.shape))}]"
