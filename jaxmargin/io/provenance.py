"""What a run was made with, so that it can be checked and repeated."""

import hashlib
import importlib.metadata
import json
import platform
import sys

import jax
from jax.sharding import Mesh

from jaxmargin.data.dataset import Dataset
from jaxmargin.io.fingerprints import describe

_PACKAGES = "jax", "jaxlib", "optax", "numpy", "scipy", "scikit-learn"


def environment(mesh: Mesh | None = None) -> dict[str, object]:
    """The versions of what computes a result, and the devices; by default the first."""
    devices = jax.local_devices()[:1] if mesh is None else [*mesh.devices.flat]
    versions = {"python": platform.python_version()}
    versions["jaxmargin"] = sys.modules["jaxmargin"].__version__
    versions |= {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "versions": versions,
        "device": devices[0].device_kind,
        "devices": len(devices),
        "system": f"{platform.system()} {platform.machine()}",
    }


def digest(dataset: Dataset) -> str:
    """Changes if any value, label, weight, group or time does, or the rows' order.

    It is of the rows as they were read, so a file may move or be saved in another way.
    """
    fields = "x", "y", "weight", "groups", "time"
    parts = {
        name: {field: getattr(rows, field) for field in fields}
        for name, rows in (("train", dataset.train), ("test", dataset.test))
        if rows is not None
    }
    return hashlib.sha256(json.dumps(describe(parts, set())).encode()).hexdigest()[:16]
