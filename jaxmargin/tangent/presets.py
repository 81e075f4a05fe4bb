"""Settings for TVQ that fit a data set's shape and size. This is host code."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import optax

from jaxmargin import reweighting
from jaxmargin.errors import (
    InputError,
    TrainingWarning,
    check_choice,
    check_count,
    check_number,
)
from jaxmargin.tangent.starts import STARTS
from jaxmargin.tangent.tvq import Config, Hyper
from jaxmargin.training import Batch, steps_per_epoch

PRESETS = ("default", "paper")


def configure(
    data: Batch,
    *,
    preset: str = "default",
    models_per_class: int | None = None,
    n_tangents: int | None = None,
    theta: float | None = None,
    learning_rate: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    start: str | None = None,
    optimizer: Callable[[Any], optax.GradientTransformation] | None = None,
    replicas: float = 1.0,
    schedule: reweighting.Schedule = reweighting.constant,
    forget: bool = False,
    class_names: Sequence[object] | None = None,
) -> tuple[Config, Hyper]:
    """Checks the settings that are given, and picks those left as None.

    `preset` is "default" (minibatches, Adam, a k-means start) or "paper" (the whole
    set, plain gradient ascent, an HSS start). `class_names` are used in messages.
    `Config` and `Hyper` describe the rest.

    Raises:
      InputError: A setting is out of range, or too large for this data.
    """
    check_choice("preset", preset, PRESETS)
    paper = preset == "paper"
    n_rows, d = data.x.shape
    sizes = _class_sizes(data)
    typical = float(np.median(sizes[sizes > 0]))
    smallest = int(np.where(sizes > 0, sizes, n_rows + 1).argmin())
    rows = int(sizes[smallest])
    name = smallest if class_names is None else class_names[smallest]
    scarce = f"class '{name}' has {rows} training row{'s' * (rows != 1)}"

    if n_tangents is None:
        n_tangents = min(15, d // 4, int(typical) // 8)
    else:
        n_tangents = check_count("n_tangents", n_tangents, 0)
        _check_tangents(n_tangents, d, rows, scarce)
    if models_per_class is None:
        supported = int(typical) // (16 * (1 + n_tangents))
        models_per_class = 1 if paper else int(np.clip(supported, 1, 8))
    elif check_count("models_per_class", models_per_class) > rows:
        raise InputError(
            f"models_per_class is {models_per_class}, but {scarce}: the limit is {rows}"
        )

    if batch_size is not None:
        batch_size = check_count("batch_size", batch_size)
    elif not paper:
        batch_size = int(np.clip(2 ** round(math.log2(2 * n_rows**0.5)), 16, 512))
    if epochs is None:
        for_small_data = math.ceil(1000 / steps_per_epoch(n_rows, batch_size))
        epochs = 300 if paper else int(np.clip(for_small_data, 30, 300))
    if start is None:
        start = "hss" if paper else "kmeans"
    check_choice("start", start, STARTS)
    if optimizer is None:
        optimizer = optax.sgd if paper else optax.adam
    if learning_rate is None and optimizer is optax.sgd:
        # In few dimensions rows lie close to the models, where the margin is steep.
        learning_rate = min(1.0, math.sqrt(d) / 16)
    elif learning_rate is None:
        # Adam and its kin move each of the d coordinates by about the rate.
        learning_rate = 0.05 / math.sqrt(d)

    config = Config(
        n_rows=n_rows,
        n_classes=len(sizes),
        models_per_class=int(models_per_class),
        n_tangents=n_tangents,
        epochs=check_count("epochs", epochs, 0),
        batch_size=batch_size,
        start=start,
        optimizer=optimizer,
        decay=not paper,
        schedule=schedule,
        forget=bool(forget),
    )
    hyper = Hyper(
        learning_rate=check_number("learning_rate", learning_rate),
        theta=None if theta is None else check_number("theta", theta, 0, 1),
        replicas=check_number("replicas", replicas),
    )
    return config, hyper


def _class_sizes(data: Batch) -> np.ndarray:
    """How many rows of each class have weight."""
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
            "TVQ needs rows of two classes or more, but has only one class"
        )
    return sizes


def _check_tangents(n_tangents: int, d: int, rows: int, scarce: str) -> None:
    if n_tangents >= min(d, rows):
        cause = f"the data has {d} feature{'s' * (d != 1)}" if d <= rows else scarce
        raise InputError(
            f"n_tangents is {n_tangents}, but {cause}: the limit is "
            f"{min(d, rows) - 1}; left unset, it is fitted to the data"
        )
    if n_tangents > d / 2:
        warnings.warn(
            f"{n_tangents} tangents span most of the {d} features, so every model lies "
            f"close to every row; {d // 2} or fewer usually do better",
            TrainingWarning,
            stacklevel=3,
        )
