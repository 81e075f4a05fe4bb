"""What the setting `invariance` means for some prepared rows."""

from typing import Any

import jax
import numpy as np

from jaxmargin._base.imports import choice_or_function
from jaxmargin.errors import InputError
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import has_images, preprocess
from jaxmargin.fitting.settings import setting
from jaxmargin.fitting.together import once
from jaxmargin.invariances.checks import make_invariance
from jaxmargin.invariances.invariance import Invariance, Units, within
from jaxmargin.invariances.signals import signal_invariance
from jaxmargin.invariances.warps import image_invariance

NAMES = ("none", "image", "signal")

_CHECKED_ROWS = 64


def invariance_setting() -> str | None:
    """The field of a learner's settings."""
    return setting(
        None,
        "Changes that keep a row's label: none, image, signal, or MODULE:OBJECT for a "
        "function transform(row, amounts) that is the identity at 0.",
    )


def scaling_for(invariance: Any) -> str:
    """What a learner's `Needs` should ask for."""
    return "per_channel" if invariance == "signal" else "auto"


def check_suits(data: Prepared, invariance: Any) -> Any:
    """A name or a function, if these rows can have that invariance; or it raises."""
    if invariance in (None, "none"):
        return None
    invariance = choice_or_function("invariance", invariance, NAMES)
    if invariance == "image" and not has_images(data):
        raise InputError(
            "the image invariance needs images (give image_shape) with one shared scale"
        )
    if invariance == "signal":
        shape, scaling = data.schema.signal_shape, data.scaling
        maps = np.stack([scaling.offset, scaling.gain])
        if shape is None or np.ptp(maps.reshape(2, *shape), axis=2).any():
            raise InputError(
                "the signal invariance needs its default scaling, which is per_channel"
            )
    return invariance


def with_invariance(data: Prepared, given: Any) -> tuple[Prepared, Invariance | None]:
    """The rows, with an image's background at 0; and the invariance in their space."""
    return once(_with_invariance, data, given)


def _with_invariance(data: Prepared, given: Any) -> tuple[Prepared, Invariance | None]:
    given = check_suits(data, given)
    if given is None:
        return data, None
    if given == "image":
        data = preprocess(data) if data.preprocessing is None else data
        return data, _of_images(data)
    steps: Any = data.preprocessing
    if given == "signal":
        found = signal_invariance(data.schema.signal_shape or ())
        return data, found if steps is None else within(found, steps)
    if steps is not None:
        raise InputError(
            "a transform takes rows in the data's own units, and these are preprocessed"
        )
    x, scaling = np.asarray(data.train.x), data.scaling
    some = x[:: 1 + len(x) // _CHECKED_ROWS]
    found = make_invariance(given, scaling.undo(some).astype(x.dtype))
    return data, within(found, _units(scaling.offset, scaling.gain, x.dtype))


def _of_images(data: Prepared) -> Invariance:
    """Lighting changes in the user's units, where black is 0."""
    steps: Any = data.preprocessing
    shape = steps.output_shape
    found = image_invariance(shape)
    if shape[2:] != (3,):
        return found
    background = data.scaling.undo(np.asarray(steps.blank))[:3]
    offset, gain = np.tile(background, shape[0] * shape[1]), data.scaling.gain.max()
    return within(found, _units(offset, gain, data.train.x.dtype))


def _units(offset: Any, gain: Any, dtype: np.dtype) -> Units:
    arrays = {"offset": np.asarray(offset, dtype), "gain": np.asarray(gain, dtype)}
    return Units(**jax.device_put(arrays))
