"""Image preprocessing: deskewing, cropping, counting ink, smoothing, and edges.

An image is a (height, width, channels) array of ink, in which 0 is the background.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, map_blocks, matmul
from jaxmargin._base.containers import container, static, stored
from jaxmargin._base.derivatives import root
from jaxmargin.errors import InputError, check_choice, check_count, check_number

ALIGNMENTS = ("none", "deskew", "crop")

_FAINT = 0.1  # Of an image's darkest pixel. Cropping takes fainter ones for empty.
_DIRECTIONS = 8
_INK_BESIDE_EDGES = 0.25


def as_image(row: Array, shape: tuple[int, ...]) -> Array:
    """A row as (height, width, channels), whether or not `shape` has channels."""
    return row.reshape(*shape[:2], -1)


def pixel_grid(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Each pixel's offset from the centre, down and right: (2, height, width)."""
    centre = (np.array(shape[:2])[:, None, None] - 1) / 2
    return jnp.asarray(np.indices(shape[:2]) - centre, dtype)


def sample(image: Array, offsets: Array) -> Array:
    """Bilinear values at (2, ...) offsets from the centre, with 0 outside the image."""
    height, width, channels = image.shape
    padded = jnp.pad(image, ((1, 2), (1, 2), (0, 0))).reshape(-1, channels)
    y = jnp.clip(offsets[0] + (height + 1) / 2, 0, height + 1)
    x = jnp.clip(offsets[1] + (width + 1) / 2, 0, width + 1)
    top, left = jnp.floor(y), jnp.floor(x)
    corner = (top * (width + 3) + left).astype(jnp.int32)

    def along_row(start: Array) -> Array:
        a, b = (jnp.take(padded, start + i, axis=0, mode="clip") for i in (0, 1))
        return a + (b - a) * (x - left)[..., None]

    above, below = along_row(corner), along_row(corner + width + 3)
    return above + (below - above) * (y - top)[..., None]


def deskew(image: Array) -> Array:
    """Centres the ink, and shears it sideways until its two axes are uncorrelated."""
    ink = jnp.abs(image).sum(-1)
    share = divide(ink, ink.sum())
    y, x = pixel_grid(image.shape, image.dtype)
    mean_y, mean_x = jnp.sum(share * y), jnp.sum(share * x)
    slant = divide(
        jnp.sum(share * (y - mean_y) * (x - mean_x)), jnp.sum(share * (y - mean_y) ** 2)
    )
    # A stroke that lies nearly flat has a huge slant, and would be sheared away.
    slant = jnp.clip(slant, -1, 1)
    return sample(image, jnp.stack([y + mean_y, x + mean_x + slant * y]))


def block_means(n: int, blocks: int, start: ArrayLike, length: ArrayLike) -> Array:
    """The (blocks, n) matrix that averages pixels over equal parts of a span."""
    edges = start + length * jnp.arange(blocks + 1)[:, None] / blocks
    covered = jnp.clip(edges - jnp.arange(n), 0, 1)
    return jnp.diff(covered, axis=0) * blocks / length


def gaussian(n: int, blur: float) -> np.ndarray:
    """The (n, n) matrix that smooths with a deviation of `blur` pixels."""
    if blur == 0:
        return np.eye(n)
    kernel = np.exp(-0.5 * (np.arange(1 - n, n) / blur) ** 2)
    kernel[kernel < 1e-8] = 0  # Subnormal products are slow.
    return (kernel / kernel.sum())[n - 1 + np.arange(n) - np.arange(n)[:, None]]


def separable(image: Array, down: ArrayLike, across: ArrayLike) -> Array:
    """Applies one matrix to an image's columns and another to its rows."""
    down, across = jnp.asarray(down, image.dtype), jnp.asarray(across, image.dtype)
    return jnp.einsum(
        "ah,hwc,bw->abc", down, image, across, precision=lax.Precision.HIGHEST
    )


def smooth(image: Array, blur: float) -> Array:
    """Gaussian smoothing, with a deviation of `blur` pixels."""
    return separable(image, *(gaussian(n, blur) for n in image.shape[:2]))


def crop(image: Array, size: tuple[int, ...]) -> Array:
    """Cuts off empty borders, and counts the ink in a grid of `size` blocks.

    The blocks are square, so a narrow digit is centred and stays narrow.
    """
    ink = jnp.abs(image).max(-1)
    inked = ink >= _FAINT * ink.max()
    lines = inked.any(1), inked.any(0)
    first = jnp.stack([line.argmax() for line in lines])
    end = jnp.stack([len(line) - line[::-1].argmax() for line in lines])
    lengths = jnp.max((end - first) / jnp.array(size)) * jnp.array(size)
    starts = (first + end - lengths) / 2
    return separable(image, *map(block_means, ink.shape, size, starts, lengths))


def edge_directions(image: Array) -> Array:
    """Sobel's gradient, split between the two nearest of 8 directions, as channels.

    The order is right, left, down, up, and then the diagonals.
    """
    padded = jnp.pad(image.mean(-1), 1)
    down, across = padded[2:] - padded[:-2], padded[:, 2:] - padded[:, :-2]
    down = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) / 8
    across = (across[:-2] + 2 * across[1:-1] + across[2:]) / 8
    straight = [
        sign * along - jnp.abs(other)
        for along, other in ((across, down), (down, across))
        for sign in (1, -1)
    ]
    diagonal = [
        math.sqrt(2) * jnp.minimum(a * across, b * down)
        for a in (1, -1)
        for b in (1, -1)
    ]
    return jnp.maximum(jnp.stack(straight + diagonal, axis=-1), 0)


@stored("Preprocessing")
@container
class Preprocessing:
    """A map from rows of pixels to smaller, smoother and straighter images.

    "Ink" below is an image less its background, so that an empty pixel is 0.

    Attributes:
      blank: The row of an empty image, (input pixels,). It is subtracted first.
      shape: (height, width) or (height, width, channels) of the input.
      size: (height, width) of the output.
      align: "none"; "deskew", which centres the ink and removes its slant; or "crop",
        the paper's cutting of empty borders.
      blur: The standard deviation of the smoothing, in pixels of the output.
      edges: Whether to add 8 channels, for the strength of edges in 8 directions. The
        output is then the square root of each value, scaled so that the row has unit
        length.
    """

    blank: Array
    shape: tuple[int, ...] = static(())
    size: tuple[int, ...] = static(())
    align: str = static("none")
    blur: float = static(0.0)
    edges: bool = static(False)

    def __str__(self) -> str:
        steps = {"none": "", "deskew": "deskewed, ", "crop": "cropped, "}[self.align]
        kind = "ink and edge directions" if self.edges else "ink"
        height, width = self.size
        return f"{steps}{'smoothed ' * (self.blur > 0)}{kind} at {height}x{width}"

    @property
    def output_shape(self) -> tuple[int, ...]:
        """`size`, with the input's channels and then any of edges."""
        if self.edges:
            return (*self.size, math.prod(self.shape[2:]) + _DIRECTIONS)
        return (*self.size, *self.shape[2:])

    @property
    def only_shifts(self) -> bool:
        """Whether all that it does is to subtract the blank row."""
        plain = self.align == "none" and not (self.blur or self.edges)
        return plain and self.size == self.shape[:2]

    @property
    def stretch(self) -> float:
        """The most that the map can lengthen a distance; NaN if it is not linear."""
        if self.align != "none" or self.edges:
            return math.nan
        matrices = (np.asarray(m, float) for m in self._matrices(self.shape))
        return math.prod(float(np.linalg.norm(m, 2)) for m in matrices)

    @jax.jit
    def apply(self, x: ArrayLike) -> Array:
        """Preprocesses images.

        Args:
          x: Flattened images in the units of `blank`, (rows, input pixels).

        Returns:
          Flattened images of `output_shape`, (rows, output pixels). A row with a value
          that is not finite becomes all NaN.
        """

        def one_row(row: Array) -> Array:
            image = as_image(row - self.blank.astype(row.dtype), self.shape)
            if self.align == "deskew":
                image = deskew(image)
            elif self.align == "crop":
                image = crop(image, self.size)
            if self.edges:
                parts = _INK_BESIDE_EDGES * image, edge_directions(image)
                image = jnp.concatenate(parts, axis=-1)
            image = separable(image, *self._matrices(image.shape))
            if self.edges:
                share = divide(jnp.abs(image), jnp.abs(image).sum())
                image = jnp.sign(image) * root(share)
            # Sampling may pass over a pixel that is not finite.
            return jnp.where(jnp.isfinite(row).all(), image.ravel(), jnp.nan)

        return map_blocks(jax.vmap(one_row), as_float(x))

    def picture(self, rows: np.ndarray) -> np.ndarray:
        """Turns preprocessed rows into images that can be shown.

        Args:
          rows: Rows such as `apply` gives, (..., output pixels).

        Returns:
          Their ink, without the edge channels. The shape is (..., height, width),
          followed by the channels if the input has them.
        """
        ink = rows.reshape(*rows.shape[:-1], *self.size, -1)
        if self.edges:
            ink = ink[..., :-_DIRECTIONS] * np.abs(ink[..., :-_DIRECTIONS])
        return ink.reshape(*rows.shape[:-1], *self.size, *self.shape[2:])

    def validate(self) -> None:
        """Raises `InputError` unless the fields describe one map."""
        check_choice("align", self.align, ALIGNMENTS)
        check_number("blur", self.blur)
        for side in (*self.shape, *self.size):
            check_count("an image's side", side)
        if len(self.shape) not in (2, 3) or len(self.size) != 2:
            raise InputError(f"cannot map images of {self.shape} to {self.size}")
        blank = np.asarray(self.blank)
        if blank.shape != (math.prod(self.shape),) or not np.isfinite(blank).all():
            raise InputError(f"the blank row is not a finite image of {self.shape}")

    def _matrices(self, shape: tuple[int, ...]) -> list[Array]:
        """Smoothing at the input's resolution, and then block means, for each axis."""
        return [
            matmul(block_means(n, m, 0, n), jnp.asarray(gaussian(n, self.blur * n / m)))
            for n, m in zip(shape[:2], self.size, strict=True)
        ]
