"""Model files: an .npz of plain arrays, and a JSON header that names their fields."""

import json
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmargin._base.containers import FUNCTIONS, STORED, own_fields, stored_name
from jaxmargin.errors import InputError
from jaxmargin.io.files import write_atomically
from jaxmargin.io.readers.arrays import read_versioned

FORMAT_VERSION = 1


class _UnknownNameError(Exception):
    """A file names a class or a function that nothing has marked as `stored`."""


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Writes a model file. A file that is already there is replaced atomically.

    Args:
      path: The file; no suffix is added.
      model: A `Classifier`, a `Projector`, or any instance of a `stored` class.

    Raises:
      InputError: The model holds something that a file cannot, or is not valid.
    """
    if stored_name(model) is None:
        raise InputError(
            f"save(path, model) takes a Classifier, a Projector or a @stored model, "
            f"not a {type(model).__name__}"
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
    """Reads back what `save` wrote. It never imports or runs code from the file.

    Args:
      path: The model file.

    Returns:
      The model. A script's `model.npz` holds a predictor, such as a `Classifier`.

    Raises:
      InputError: The file is damaged, is no model file, is from a newer release, or
        holds a type whose module has not been imported.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"there is no model file at {path}")
    header, arrays = read_versioned(path, "a model file", "jaxmargin", FORMAT_VERSION)
    try:
        model = _decode(header["model"], arrays)
        if stored_name(model) is None:
            raise TypeError("it holds no model")
    except _UnknownNameError as error:
        raise InputError(f"{path} {error}") from None
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing") from error
    except (AttributeError, IndexError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return model


def check_storable(model: Any) -> None:
    """Raises the `InputError` that `save` would for a model of this make."""
    _encode(model, "model", {}, validate=False)


def _encode(value: Any, key: str, arrays: dict[str, Any], validate: bool = True) -> Any:
    def inner(name: object, item: Any) -> Any:
        return _encode(item, f"{key}.{name}", arrays, validate)

    if name := stored_name(value):
        if validate and hasattr(value, "validate"):
            value.validate()
        fields = {
            f.name: inner(f.name, getattr(value, f.name)) for f in own_fields(value)
        }
        return {"type": name, "fields": fields}
    for name, function in FUNCTIONS.items():
        if function is value:
            return {"function": name}
    if isinstance(value, np.ndarray | jax.Array):
        array = np.array(value.tolist()) if value.dtype == object else value
        if getattr(array.dtype, "kind", "V") not in "biufcSUmM":
            raise InputError(
                f"a model file cannot hold {key}, an array of {array.dtype}"
            )
        while key in arrays:  # The keys of a dict may have dots in them.
            key += "_"
        arrays[key] = array
        return {"array": key}
    if type(value) in (tuple, list):
        return [inner(i, item) for i, item in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(name, str) for name in value):
        return {"dict": {n: inner(n, v) for n, v in value.items()}}
    value = value.item() if isinstance(value, np.generic) else value
    if not (value is None or isinstance(value, int | float | str)):
        raise InputError(
            f"a model file cannot hold {key}, a {type(value).__name__}; it takes "
            "arrays, plain values, and classes or functions that are marked "
            '@jaxmargin.stored("a name")'
        )
    return value


def _decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "dict" in node:
        return {name: _decode(item, arrays) for name, item in node["dict"].items()}
    if "function" in node:
        if node["function"] not in FUNCTIONS:
            raise _UnknownNameError(
                f"calls the function '{node['function']}', which is not known here; "
                "import the module that defines it, as `invariance='MODULE:OBJECT'` "
                "does"
            )
        return FUNCTIONS[node["function"]]
    if node["type"] not in STORED:
        raise _UnknownNameError(
            f"holds a '{node['type']}', a type that is not known here; import the "
            "module that defines it, as `learner='MODULE:OBJECT'` does, or "
            "upgrade jaxmargin"
        )
    value = STORED[node["type"]](**_decode({"dict": node["fields"]}, arrays))
    if hasattr(value, "validate"):  # Host classes check themselves as they are built.
        value.validate()
    return jax.tree.map(_to_device, value)


def _to_device(leaf: Any) -> Any:
    """Moves a core model's array to JAX, unless that would cut float64 to float32."""
    if not isinstance(leaf, np.ndarray) or leaf.dtype.kind not in "biufc":
        return leaf
    keeps_type = jax.dtypes.canonicalize_dtype(leaf.dtype) == leaf.dtype
    return jax.device_put(leaf) if keeps_type else leaf
