"""One colour for each class, which is the same in every figure."""

import colorsys

import numpy as np
from matplotlib import colormaps
from matplotlib.typing import ColorType

NEUTRAL: ColorType = "#44505e"  # For what belongs to no class.
PALE = "#d5d9de"

_GOLDEN = 0.618034


def colour_of(number: int) -> ColorType:
    """The colour of a class, by its position among the model's labels."""
    if number < 20:
        return colormaps["tab20"]((2 * number + number // 10) % 20)
    return colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.9, 0.45 + 0.15 * (number % 3))


def class_colours(classes: np.ndarray) -> dict[object, ColorType]:
    """The colour of each of a model's labels."""
    return {label: colour_of(i) for i, label in enumerate(classes.tolist())}
