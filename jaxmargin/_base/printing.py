"""Short text for dataclasses that hold arrays: their fields, shapes and figures."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping
from typing import TypeVar

import jax
import numpy as np

T = TypeVar("T")

_WIDTH = 88
_MOST_VALUES = 6  # A longer array shows only its type and shape.


def brief(cls: type[T]) -> type[T]:
    """Makes a dataclass print a few lines, however large its arrays are.

    Fields that are None or empty are left out. A class may have a method `_shown`,
    which gives other values for some fields, and any further figures, by name.
    """
    cls.__repr__ = _in_lines  # type: ignore[method-assign]
    return cls


def _in_lines(value: object) -> str:
    name, room = type(value).__name__, _WIDTH - len("  ,")
    parts = [f"{n}={_text(v, room - len(n) - 1)}" for n, v in _entries(value).items()]
    if len(line := f"{name}({', '.join(parts)})") <= _WIDTH:
        return line
    lines: list[str] = []
    for part in parts:
        if lines and len(lines[-1]) + len(part) + 2 <= _WIDTH:
            lines[-1] += f" {part},"
        else:
            lines.append(f"  {part},")
    return "\n".join([f"{name}(", *lines, ")"])


def _entries(value: object) -> dict[str, object]:
    assert dataclasses.is_dataclass(value)
    fields = (field.name for field in dataclasses.fields(value) if field.repr)
    found = {name: getattr(value, name, None) for name in fields}
    found |= getattr(value, "_shown", dict)()
    return {
        name: own
        for name, own in found.items()
        if own is not None and not (isinstance(own, tuple | list | dict) and not own)
    }


def _text(value: object, room: int) -> str:
    """One line for a value, of about `room` characters at most."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):
        return f"{value:.4g}"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        named = ((f"{name}=", own) for name, own in _entries(value).items())
        return _joined(f"{type(value).__name__}(", named, ")", room)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _array(value, room)
    if isinstance(value, Mapping):
        return _joined("{", ((f"{k}: ", own) for k, own in value.items()), "}", room)
    if isinstance(value, list | tuple):
        ends = "[]" if isinstance(value, list) else "()"
        start = type(value).__name__ * hasattr(value, "_fields") + ends[0]
        return _joined(start, (("", own) for own in value), ends[1], room)
    text = " ".join((getattr(value, "__name__", None) or repr(value)).split())
    return text if len(text) <= max(room, 20) else f"{text[: max(room, 20) - 3]}..."


def _array(array: np.ndarray | np.generic | jax.Array, room: int) -> str:
    kind = f"{array.dtype}[{','.join(map(str, array.shape))}]"
    if array.ndim > 1 or not 0 < array.size <= _MOST_VALUES:
        return kind
    try:
        text = _text(array.tolist(), 10 * _WIDTH)
    except (TypeError, AttributeError, RuntimeError):  # A tracer or a key has none.
        return kind
    return text if len(text) <= max(room, len(kind)) else kind


def _joined(
    start: str, items: Iterable[tuple[str, object]], end: str, room: int
) -> str:
    """As many of the items as fit, each after its label."""
    parts, left = [], room - len(start) - len(end)
    for label, value in items:
        fits = left - len(label) - len(", ...")
        # What lies further inside may take half the room, so that more fields show.
        text = _text(value, min(fits, room // 2)) if fits > 0 else None
        if text is None or len(text) > fits:
            parts.append("...")
            break
        parts.append(label + text)
        left -= len(parts[-1]) + len(", ")
    return start + ", ".join(parts) + end
