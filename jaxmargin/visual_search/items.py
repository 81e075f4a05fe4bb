"""What a cell of a display can hold: a shape, turned by an angle.

A shape is a function `shape(x, y, stimulus)` that gives the ink, from 0 to 1, at points
x pixels right of the item's centre and y pixels above it. Angles are in degrees,
clockwise. Outside `jit` this is host code, so a shape need not be traceable.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike

from jaxmargin._base.arrays import where_to_compute
from jaxmargin._base.containers import container, static
from jaxmargin.errors import InputError, check_choice, check_count, check_number

_FINE = 4  # Subpixels along the side of a pixel.
_ARC = 1.3  # A curve's angle, in radians.
_CROSSBAR = 0.15  # How far a cross's arms are from its centre, in lengths.


@container
class Stimulus:
    """How displays are drawn.

    Attributes:
      length: An item's length in pixels. What leaves its cell is cut off.
      width: The width of its strokes, in pixels.
      noise: The deviation of Gaussian noise on each pixel; white to black is 1.
      grid: The rows and columns of cells. It is static under `jit`.
      cell: A cell's height and width in pixels. It is static too.
    """

    length: ArrayLike = 17.7
    width: ArrayLike = 2.65
    noise: ArrayLike = 0.0
    grid: tuple[int, int] = static((4, 4))
    cell: tuple[int, int] = static((32, 25))

    def __post_init__(self) -> None:
        for name in ("grid", "cell"):
            if np.shape(pair := getattr(self, name)) != (2,):
                raise InputError(f"{name} must be a height and a width; got {pair!r}")
            sides = tuple(check_count(f"each side of the {name}", n) for n in pair)
            object.__setattr__(self, name, sides)

    @property
    def n_cells(self) -> int:
        """The most items that a display can hold."""
        return self.grid[0] * self.grid[1]

    @property
    def shape(self) -> tuple[int, int]:
        """A display's height and width in pixels."""
        return self.grid[0] * self.cell[0], self.grid[1] * self.cell[1]


Shape = Callable[[Any, Any, Stimulus], Any]


class Item(NamedTuple):
    """A shape at one angle."""

    shape: Shape
    angle: float


def _strip(distance: Any, pixels: Any) -> Any:
    """How much of a subpixel at `distance` lies in a strip so many pixels wide."""
    xp, size = distance.__array_namespace__(), _FINE * pixels
    return xp.clip((size + 1) / 2 - _FINE * abs(distance), 0, xp.minimum(size, 1))


def _boxes(x: Any, y: Any, *boxes: tuple[Any, Any, Any, Any]) -> Any:
    """The union of rectangles, each given as its centre's x and y, width and height."""
    inks = [_strip(x - a, wide) * _strip(y - b, high) for a, b, wide, high in boxes]
    return functools.reduce(x.__array_namespace__().maximum, inks)


def bar(x: Any, y: Any, s: Any) -> Any:
    """An upright stroke."""
    return _boxes(x, y, (0, 0, s.width, s.length))


def _tee(x: Any, y: Any, s: Any) -> Any:
    edge = (s.length - s.width) / 2
    return _boxes(x, y, (0, 0, s.width, s.length), (0, edge, s.length, s.width))


def _ell(x: Any, y: Any, s: Any) -> Any:
    edge = (s.length - s.width) / 2
    return _boxes(x, y, (-edge, 0, s.width, s.length), (0, -edge, s.length, s.width))


def _crossed(x: Any, y: Any, s: Any, *, right_arm: int) -> Any:
    """An upright with a high left arm, and a right arm that is high (1) or low (-1)."""
    up, reach = _CROSSBAR * s.length, s.length / 2
    left = -reach / 2, up, reach, s.width
    right = reach / 2, right_arm * up, reach, s.width
    return _boxes(x, y, (0, 0, s.width, s.length), left, right)


def _curve(x: Any, y: Any, s: Any) -> Any:
    """An arc as long as a bar, which bulges to the right."""
    xp, radius = x.__array_namespace__(), s.length / _ARC
    x = x + radius * (1 + np.cos(_ARC / 2)) / 2
    along = radius * xp.arctan2(y, x)
    return bar(xp.hypot(x, y) - radius, along, s)


SHAPES: dict[str, Shape] = {
    "bar": bar,
    "T": _tee,
    "L": _ell,
    "cross": functools.partial(_crossed, right_arm=1),
    "noncross": functools.partial(_crossed, right_arm=-1),
    "curve": _curve,
}


def _picture(image: Any) -> Shape:
    """The shape of an image, with its longer side as long as a bar."""
    wanted = "an item's image must be an array of grey pixels, (height, width)"
    try:
        pixels = np.asarray(image)
    except ValueError as error:
        raise InputError(f"{wanted}; got rows of different lengths") from error
    if pixels.ndim != 2 or not pixels.size or pixels.dtype.kind not in "buif":
        got = f"{pixels.dtype} of shape {pixels.shape}" if pixels.ndim else repr(image)
        raise InputError(f"{wanted}; got {got}")
    pixels = pixels / (255 if pixels.dtype == np.uint8 else 1)
    if not np.all((pixels >= 0) & (pixels <= 1)):
        raise InputError(
            "an item's image must be uint8, or run from 0 (black) to 1 (white); got "
            f"values from {pixels.min():g} to {pixels.max():g}"
        )
    return functools.partial(_nearest_pixel, np.pad(1 - pixels, 1))


def _nearest_pixel(ink: np.ndarray, x: Any, y: Any, s: Any) -> Any:
    """The ink of an image that has a blank border of one pixel."""
    xp, zoom = x.__array_namespace__(), (max(ink.shape) - 2) / s.length
    row, column = (
        xp.clip(n / 2 + zoom * offset, 0, n - 1).astype(np.int32)
        for n, offset in zip(ink.shape, (-y, x), strict=True)
    )
    return xp.asarray(ink)[row, column]


def make_items(
    shape: str | ArrayLike | Shape, angles: Sequence[float] = (0,)
) -> list[Item]:
    """Lists one shape at several rotations, for `make_condition`.

    Args:
      shape: One of three things. A name: bar, T, L, cross, noncross or curve. A grey
        image, (height, width), in which black is 0 and white is 1, or 255 for uint8;
        its longer side is scaled to the stimulus's `length`. Or a function
        `shape(x, y, stimulus)` that gives the ink, from 0 to 1, at arrays of points x
        pixels right of the item's centre and y pixels above it.
      angles: In degrees, clockwise.

    Returns:
      An item for each angle. Join lists to mix shapes.

    Raises:
      InputError: The name is unknown, the image or the function is not as above, or an
        angle is not from -360 to 360.

    >>> len(make_items("T", [0, 180]) + make_items(np.eye(5)))
    3
    """
    if isinstance(shape, str):
        check_choice("a shape", shape, SHAPES)
        shape = SHAPES[shape]
    if np.ndim(angles) != 1:
        raise InputError(f"angles must be a list of numbers; got {angles!r}")
    drawing = shape if callable(shape) else _picture(shape)
    try:
        inspect.signature(drawing).bind("x", "y", "stimulus")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"a drawing function must take (x, y, stimulus): {error}"
        ) from error
    return [Item(drawing, check_number("an angle", a, -360, 360)) for a in angles]


def tile(shape: Shape, angle: Any, stimulus: Stimulus) -> Any:
    """The ink on each pixel of a cell that has the item at its centre.

    >>> round(float(tile(bar, 0.0, Stimulus(length=10.0, width=2.5)).sum()), 3)
    25.0
    """
    xp, (angle, stimulus) = where_to_compute((angle, stimulus))
    high, wide = stimulus.cell
    down, right = (
        (np.arange(n * _FINE, dtype=np.float32) + 0.5) / _FINE - n / 2
        for n in (high, wide)
    )
    radians = xp.radians(xp.asarray(angle, np.float32))
    sin, cos = xp.sin(radians), xp.cos(radians)
    x, y = cos * right + sin * down[:, None], sin * right - cos * down[:, None]
    xp, ink = where_to_compute(shape(x, y, stimulus))
    if np.shape(ink) != x.shape:
        raise InputError(
            f"a drawing function must give the ink at each of its {x.shape} points; "
            f"got the shape {np.shape(ink)}"
        )
    ink = xp.asarray(ink, np.float32)
    if xp is np and not (ink.min() >= 0 and 0 < ink.max() <= 1):
        raise InputError(
            "an item's ink must lie from 0 to 1, and some must fall in its cell; got "
            f"values from {ink.min():g} to {ink.max():g}"
        )
    return ink.reshape(high, _FINE, wide, _FINE).mean((1, 3))
