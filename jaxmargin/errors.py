"""What host code raises. Jitted code returns a status instead."""

import math
import numbers
from collections.abc import Collection

import numpy as np


class InputError(ValueError):
    """Data, a file or a setting cannot be used; the message names the cause."""


class DivergedError(InputError):
    """Training blew up with these settings, so there is no model."""


class TrainingWarning(UserWarning):
    """Training gave a model, but probably not the one that was wanted."""


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """Returns `value` as a Python int, if it is a whole number of `minimum` or more."""
    if not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(
            f"{name} must be a whole number, {minimum} or more; got {value!r}"
        )
    return int(value)


def check_number(
    name: str, value: object, low: float = 0.0, high: float = math.inf
) -> float:
    """Returns `value` as a Python float, if it is finite and in [low, high]."""
    if isinstance(value, numbers.Real):
        number = float(value)
        if math.isfinite(number) and low <= number <= high:
            return number
    span = f"{low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
    raise InputError(f"{name} must be a finite number, {span}; got {value!r}")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raises unless `value` is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


def check_single(name: str, extra_axes: int) -> None:
    """Raises if a model or a result is a stack of them, with so many leading axes."""
    if extra_axes > 0:
        raise InputError(
            f"this {name} is a stack of several, as from vmap. Pick number i by "
            f"jax.tree.map(lambda a: a[i], {name}), or use them all under jax.vmap"
        )


def worst_lane(faults: np.ndarray) -> tuple[tuple[int, ...], str]:
    """The place of the largest fault in results from `vmap`, and words that name it."""
    lane = tuple(map(int, np.unravel_index(faults.argmax(), faults.shape)))
    alike = f"{np.sum(faults == faults[lane])} of {faults.size}"
    return lane, f" in {alike} lanes, the first at {[*lane]}" if lane else ""
