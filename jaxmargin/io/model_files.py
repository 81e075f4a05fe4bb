"""Model files: an .npz of plain arrays, and a JSON header that names their fields."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmargin._containers import STORED
from jaxmargin.errors import InputError
from jaxmargin.io.files import write_atomically
from jaxmargin.io.readers.arrays import read_versioned

FORMAT_VERSION = 1


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Writes a model to exactly `path`. A file already there is replaced atomically.

    Raises:
      InputError: The model is of another type, or is not finite.
    """
    if _type_name(model) is None:
        raise InputError(
            f"save(path, model) takes a Classifier or one of the library's models, not "
            f"a {type(model).__name__}"
        )
    arrays: dict[str, Any] = {}
    header = {
        "format": "jaxmargin",
        "version": FORMAT_VERSION,
        "model": _encode(model, "model", arrays),
    }
    with write_atomically(Path(path).expanduser()) as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Reads back what `save` wrote: a `Classifier`, if it came from a script.

    Raises:
      InputError: The file is damaged, is no model file, or is from a newer release.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"there is no model file at {path}")
    header, arrays = read_versioned(path, "a model file", "jaxmargin", FORMAT_VERSION)
    try:
        model = _decode(header["model"], arrays)
        if _type_name(model) is None:
            raise TypeError("it holds no model")
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing or unknown") from error
    except (AttributeError, IndexError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return model


def _type_name(value: Any) -> str | None:
    return next((name for name, cls in STORED.items() if cls is type(value)), None)


def _encode(value: Any, key: str, arrays: dict[str, Any]) -> Any:
    if name := _type_name(value):
        _validate(value)
        fields = {
            field.name: _encode(
                getattr(value, field.name), f"{key}.{field.name}", arrays
            )
            for field in dataclasses.fields(value)
        }
        return {"type": name, "fields": fields}
    if isinstance(value, np.ndarray | jax.Array):
        arrays[key] = np.array(value.tolist()) if value.dtype == object else value
        return {"array": key}
    if isinstance(value, tuple | list):
        return [_encode(item, f"{key}.{i}", arrays) for i, item in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    fields = {name: _decode(field, arrays) for name, field in node["fields"].items()}
    value = STORED[node["type"]](**fields)
    _validate(value)
    return jax.tree.map(_to_device, value)


def _to_device(leaf: Any) -> Any:
    """Moves a core model's array to JAX, unless that would cut float64 to float32."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    keeps_type = jax.dtypes.canonicalize_dtype(leaf.dtype) == leaf.dtype
    return jnp.asarray(leaf) if keeps_type else leaf


def _validate(value: Any) -> None:
    """Checks a core model; host classes check themselves when they are built."""
    if hasattr(value, "validate"):
        value.validate()
