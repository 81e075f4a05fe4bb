"""Preprocessing images and signals, and choosing how from the training rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin._base.buckets import on_padded
from jaxmargin._base.draws import shuffled
from jaxmargin._base.programs import program
from jaxmargin.errors import InputError
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.invariances.signals import SignalFeatures, n_measures
from jaxmargin.margins import margin_between
from jaxmargin.training import Batch

_PROBE_ROWS = 2048
_BASIS_ROWS = 10_000
_PROBE_CELLS = 2**21
# Windows, and the spread of the signal itself beside that of its activity.
_SIGNAL_CHOICES = (32, 0.5), (12, 0.25), (4, 0.1), (1, 0.1)


def has_images(data: Prepared) -> bool:
    """Whether the rows are images whose pixels still share one scale."""
    return data.image_shape is not None and np.ptp(data.scaling.gain) == 0


def preprocess(
    data: Prepared,
    size: tuple[int, int] | None = None,
    *,
    align: str = "none",
    blur: float = 0.0,
    edges: bool = False,
) -> Prepared:
    """Crops, straightens, shrinks or smooths prepared images.

    The background, which is the median pixel of the training images' borders, becomes
    0. The TVQ paper's own preprocessing is `preprocess(data, (16, 16), align="crop")`.

    Args:
      data: Images from `prepare`, whose pixels share one scale.
      size: The (height, width) to shrink them to, in pixels; by default their own.
      align: "none", "deskew" or "crop".
      blur: The deviation of a Gaussian smoothing, in pixels of the result.
      edges: Whether to add channels for the directions of edges.

    Returns:
      The new rows. A classifier that is made from them maps new images alike.
    """
    preprocessing = _preprocessing(data, size, align=align, blur=blur, edges=edges)
    return with_preprocessing(data, preprocessing)


def with_preprocessing(data: Prepared, preprocessing: Any) -> Prepared:
    """The rows after a map, which a classifier that is made from them also gets."""
    mapped = map_features(data, lambda x: apply_each((preprocessing,), x)[0])
    return dataclasses.replace(mapped, preprocessing=preprocessing)


def _preprocessing(
    data: Prepared, size: tuple[int, int] | None, **choices: Any
) -> Preprocessing:
    if not has_images(data) or data.preprocessing is not None:
        raise InputError(
            "preprocessing needs images (give image_shape) whose pixels share one "
            "scale, and can be done only once"
        )
    shape = data.schema.image_shape
    assert shape is not None
    preprocessing = Preprocessing(
        blank=_blank(data, shape),
        shape=shape,
        size=shape[:2] if size is None else tuple(size),
        **choices,
    )
    preprocessing.validate()
    return preprocessing


def map_features(data: Prepared, f: Callable[[Any], Any]) -> Prepared:
    """Applies `f` to the features of every part, and of any file as it is read."""
    changed: dict[str, Any] = {
        name: dataclasses.replace(rows, x=jax.device_put(on_padded(f, rows.x)))
        for name, rows in data.parts.items()
    }
    if data.file is not None:
        changed["file"] = dataclasses.replace(data.file, maps=(*data.file.maps, f))
    return dataclasses.replace(data, **changed)


def preprocess_best(data: Prepared, rng: np.random.Generator) -> Prepared:
    """Takes the preprocessing that serves a nearest neighbour best on training rows.

    The choice is of plain pixels, or of smoothed pixels or edges, deskewed or not.
    """
    rows = _sample(data, _PROBE_ROWS, rng)
    sample = jax.tree.map(lambda a: np.asarray(a)[rows], data.train)
    probe = dataclasses.replace(data, train=sample)
    shape = data.schema.image_shape
    assert shape is not None
    choices: list[dict[str, Any]] = [
        {"size": fit_size(shape, side), "align": align, "blur": blur, "edges": edges}
        for edges, side, blur in ((False, 16, 0.4), (True, 10, 0.6))
        for align in ("none", "deskew")
    ]
    choices.append({"size": fit_size(shape, 32)})  # Classes may differ in fine detail.
    maps = tuple(_preprocessing(probe, **choice) for choice in choices)
    errors = [
        _neighbour_error(x, sample)
        for x in on_padded(lambda x: apply_each(maps, x), sample.x)
    ]
    return preprocess(data, **choices[int(np.argmin(errors))])


def preprocess_signals(data: Prepared, rng: np.random.Generator) -> Prepared:
    """Adds the activity that serves a nearest neighbour best on training rows, if any.

    The signals stay as they are where that does as well, which keeps the certificate.
    """
    shape = data.schema.signal_shape
    assert shape is not None
    size = int(np.clip(_PROBE_CELLS // data.schema.n_features, 256, _PROBE_ROWS))
    rows = _sample(data, size, rng)
    sample = jax.tree.map(lambda a: np.asarray(a)[rows], data.train)
    x, d = sample.x, sample.x.shape[1]
    ones: Any = np.ones((shape[0], n_measures(shape[1])), x.dtype)
    maps = tuple(
        SignalFeatures(
            gain=ones[0, 0], weights=ones, shape=shape, windows=min(w, shape[1])
        )
        for w, _ in _SIGNAL_CHOICES
    )
    best, least = None, _neighbour_error(x, sample)
    found = on_padded(lambda x: apply_each(maps, x), x)
    for plain, mapped, (_, share) in zip(maps, found, _SIGNAL_CHOICES, strict=True):
        activity = mapped[:, d:].reshape(len(x), *ones.shape, -1)
        weights = 1 / np.sqrt(np.mean(activity**2, axis=(0, 3)))
        activity = (activity * weights[..., None]).reshape(len(x), -1)
        own, added = (np.sqrt(part.var(0).sum()) for part in (x, activity))
        gain = (share * added / own if own and added else 1) * ones[0, 0]
        error = _neighbour_error(np.hstack([gain * x, activity]), sample)
        if error < least:
            arrays = jax.device_put({"gain": gain, "weights": weights})
            best, least = dataclasses.replace(plain, **arrays), error
    return data if best is None else with_preprocessing(data, best)


def fit_size(shape: tuple[int, ...], longest: int) -> tuple[int, int]:
    """The height and width of an image shrunk, if need be, to a `longest` side."""
    factor = min(1, longest / max(shape[:2]))
    return max(1, round(factor * shape[0])), max(1, round(factor * shape[1]))


def principal_basis(data: Prepared, size: int, rng: np.random.Generator) -> Array:
    """Orthonormal rows that span most of the training rows, their mean included."""
    from sklearn.utils.extmath import randomized_svd

    x = np.asarray(data.train.x)[_sample(data, _BASIS_ROWS, rng)]
    seed = int(rng.integers(2**31))
    basis = randomized_svd(x, min(size, *x.shape), n_iter=3, random_state=seed)[2]
    # Certificates count on tangents that are orthonormal to the last digit.
    return jax.device_put(np.linalg.qr(basis.T.astype(float))[0].T.astype(x.dtype))


def _sample(data: Prepared, size: int, rng: np.random.Generator) -> np.ndarray:
    return shuffled(np.asarray(data.train.weight) > 0, rng)[:size]


def _blank(data: Prepared, shape: tuple[int, ...]) -> Array:
    """The scaled row of an image that is all background."""
    rows = np.flatnonzero(np.asarray(data.train.weight))
    x = np.asarray(data.train.x)[rows[:: -(-len(rows) // _PROBE_ROWS)]]
    images = data.scaling.undo(x).reshape(len(x), *shape[:2], -1)
    border = np.ones(shape[:2], bool)
    border[1:-1, 1:-1] = False
    background = np.median(images[:, border], axis=(0, 1))
    row = np.tile(background, border.size)[None]
    return jax.device_put(data.scaling.apply(row, x.dtype)[0])


def _neighbour_error(x: np.ndarray, rows: Batch) -> float:
    """Leave-one-out error, in which a close call counts in part, to steady it.

    `x` has new features for the `rows`. A row is left out with the rest of its lot.
    """
    y, weight = rows.y, rows.weight
    x = x - x.mean(0)
    squares = np.sum(x * x, axis=1)
    z = np.maximum(squares[:, None] + squares - 2 * x @ x.T, 0)
    np.fill_diagonal(z, np.inf)
    if rows.lot is not None:
        z[(rows.lot[:, None] == rows.lot) & (rows.lot >= 0)] = np.inf
    same = y[:, None] == y
    right, wrong = (np.where(mask, z, np.inf).min(1) for mask in (same, ~same))
    mu = margin_between(right, wrong)
    width = max(float(np.median(np.abs(mu))) / 4, 1e-6)
    return float(np.average(1 - np.tanh(mu / width), weights=weight)) / 2


@program
def apply_each(maps: tuple[Any, ...], x: Any) -> list[Any]:
    """What each of some maps makes of the same rows, in one program."""
    return [each.apply(x) for each in maps]
