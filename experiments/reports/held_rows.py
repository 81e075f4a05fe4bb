"""Telling the user when a model file gives training rows away."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from jaxmargin.data.dataset import blocks
from jaxmargin.experiments.common.cli import log
from jaxmargin.io import Prepared
from jaxmargin.predictors.predictor import Predictor
from jaxmargin.prototypes.model import Groups

_SKETCH = 4  # Rows are matched along so many random directions, and then in full.
_NAMED_CLASSES = 5


def measure(data: Prepared, predictor: Predictor) -> dict[str, Any]:
    """Counts the training rows that the model holds, and lists classes of one row."""
    x, y = np.asarray(data.train.x), np.asarray(data.train.y)
    directions = np.random.default_rng(0).normal(size=(x.shape[1], _SKETCH))

    def sketch(rows: np.ndarray) -> np.ndarray:
        return np.vstack([_filled(rows[block]) @ directions for block in blocks(rows)])

    own, held = sketch(x), np.zeros(len(x), bool)
    for vectors in _vectors(predictor.model, x.shape[1]):
        if vectors.dtype.kind != "f":
            continue
        nearest = KDTree(sketch(vectors)).query(own)[1]
        for block in blocks(x):
            pair = _filled(x[block]), _filled(vectors[nearest[block]])
            size = np.abs(pair[0]).max(1)
            held[block] |= np.abs(pair[0] - pair[1]).max(1) < 1e-4 * size
    used = np.asarray(data.train.weight) > 0
    alone = [
        label
        for label in (np.unique(y[used]) if len(data.classes) else ())
        if np.allclose(same := own[used & (y == label)], same[0], 1e-9, 0)
    ]
    return {
        "training_rows_in_model": int(held.sum()),
        "classes_of_one_row": data.classes[alone].tolist(),
    }


def warn(metrics: dict[str, Any]) -> None:
    """Says what `measure` found, if anything."""
    if held := metrics["training_rows_in_model"]:
        log(
            f"warning: the model holds {held} of its training rows; anyone who has the "
            "model file can read them"
        )
    if alone := metrics["classes_of_one_row"]:
        names = ", ".join(f"'{label}'" for label in alone[:_NAMED_CLASSES])
        more = f" and {len(alone) - _NAMED_CLASSES} more" * (
            len(alone) > _NAMED_CLASSES
        )
        log(
            f"warning: class {names}{more}: only one training row, or copies of it; "
            "the model cannot help giving that row away"
        )


def _filled(rows: np.ndarray) -> np.ndarray:
    return np.nan_to_num(rows.astype(float), posinf=0, neginf=0)


def _vectors(value: Any, length: int) -> Iterator[np.ndarray]:
    """Yields each array in a model whose last axis has `length`, as a table of rows."""
    if isinstance(value, Groups):  # Its rows are made up, and are real only by chance.
        return
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _vectors(item, length)
    elif getattr(value, "ndim", 0) > 1 and value.shape[-1] == length and value.size:
        yield np.asarray(value).reshape(-1, length)
