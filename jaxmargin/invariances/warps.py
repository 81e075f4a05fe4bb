"""Small distortions of images: Simard's tangents, and random warps for training."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, matmul
from jaxmargin._base.containers import container, static, stored
from jaxmargin._base.derivatives import root
from jaxmargin.errors import InputError, check_count
from jaxmargin.invariances.images import as_image, pixel_grid, sample, smooth
from jaxmargin.invariances.invariance import Coordinates, Invariance, within

# Deviations at strength 1. The shift and the bend are shares of the image's side.
_LINEAR = 0.06
_SHIFT = 0.02
_BEND = 0.02
_BEND_WAVES = 4
_BRIGHTNESS = 0.2
_CONTRAST = 0.18


def image_tangents(row: ArrayLike, shape: tuple[int, ...], blur: float = 0.75) -> Array:
    """Finds the directions in which an image changes under seven small distortions.

    In order, they are shifts across and down, scalings across and down, rotation,
    shear, and thickening (Simard, LeCun and Denker, NIPS 1992).

    Args:
      row: One flattened image whose background is 0, (pixels,).
      shape: Its (height, width) or (height, width, channels).
      blur: The standard deviation, in pixels, with which it is smoothed first.

    Returns:
      The derivatives of the smoothed image, (7, pixels). They are not orthonormal.

    >>> image_tangents(jnp.eye(4).ravel(), (4, 4)).shape
    (7, 16)
    """
    image = as_image(as_float(row), shape)
    padded = smooth(jnp.pad(image, ((1, 1), (1, 1), (0, 0))), blur)
    down = (padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2
    across = (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2
    y, x = pixel_grid(shape, image.dtype)[..., None]
    tangents = [
        across,
        down,
        x * across,
        y * down,
        y * across - x * down,
        y * across + x * down,
        across**2 + down**2,
    ]
    return jnp.stack(tangents).reshape(len(tangents), -1)


@stored("ImageWarp")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageWarp:
    """The transform of `image_invariance`."""

    shape: tuple[int, ...]
    lighting: bool = False

    def __call__(self, row: Array, amounts: Array) -> Array:
        fields = jnp.asarray(_displacements(self.shape), row.dtype)
        grid = pixel_grid(self.shape, row.dtype)
        move = matmul(amounts[: 2 * len(fields)].reshape(2, -1), fields)
        places = grid + move.reshape(grid.shape)
        if not self.lighting:
            return sample(as_image(row, self.shape), places).ravel()
        # A photograph has no background, so its edges go on outwards.
        places = jnp.clip(places, grid[:, :1, :1], grid[:, -1:, -1:])
        moved, mean = sample(as_image(row, self.shape), places).ravel(), row.mean()
        contrast = jnp.exp(_CONTRAST * amounts[-1])
        brightness = _BRIGHTNESS * amounts[-2] * root(jnp.mean(row**2))
        return mean + contrast * (moved - mean) + brightness


def image_invariance(
    shape: tuple[int, ...], lighting: bool | None = None
) -> Invariance:
    """Affine maps and smooth bends of images; and in colour, brightness and contrast.

    At an amount of 1, shears and scalings are 6%, and shifts and bends 2% of the side.
    The last two amounts of a colour image add a fifth of its root mean square to every
    value, and stretch the values about their mean by 20%.

    Args:
      shape: (height, width) or (height, width, channels).
      lighting: Whether brightness and contrast vary; by default, if there are three
        channels.

    Returns:
      The invariance, for flattened images. What moves in from outside is 0; with
      lighting, it repeats the edge, and 0 should be black.

    >>> image_invariance((8, 8)).n_amounts, image_invariance((8, 8, 3)).n_amounts
    (32, 34)
    """
    if np.shape(shape) not in ((2,), (3,)):
        raise InputError(f"an image has a height, a width and any channels: {shape}")
    shape = tuple(check_count("an image's side", side) for side in shape)
    lighting = shape[2:] == (3,) if lighting is None else bool(lighting)
    return Invariance(
        transform=ImageWarp(shape=shape, lighting=lighting),
        n_amounts=2 * (len(_displacements(shape)) + lighting),
    )


@container
class Warps:
    """Random changes of the training rows, by any invariance.

    Attributes:
      strength: The standard deviation of the amounts.
      basis: Orthonormal rows, (components, features), if rows are coordinates in them.
      shape: Without an `invariance`, the shape of images whose background is 0. They
        get the affine maps and bends of `image_invariance`.
      invariance: The changes to make.
    """

    strength: ArrayLike = 1.0
    basis: Array | None = None
    shape: tuple[int, ...] = static(())
    invariance: Invariance | None = None

    def apply(self, key: Array, x: ArrayLike) -> Array:
        """Distorts each row by a random warp of its own.

        Args:
          key: A random key.
          x: (rows, features); or, if there is a `basis`, their coordinates in it,
            (rows, components).

        Returns:
          The warped rows, in the shape of `x`.
        """
        invariance = self.invariance or image_invariance(self.shape, lighting=False)
        if self.basis is not None:
            invariance = within(invariance, Coordinates(basis=self.basis))
        return invariance.warp(key, x, self.strength)


def _displacements(shape: tuple[int, ...]) -> np.ndarray:
    """The fields whose random sum moves the pixels along one axis, (fields, pixels)."""
    height, width = shape[:2]
    side = (height * width) ** 0.5
    y, x = np.indices((height, width)) + 0.5
    affine = [
        _LINEAR * (y - height / 2),
        _LINEAR * (x - width / 2),
        _SHIFT * side + 0 * y,
    ]
    bends = np.array(
        [
            np.cos(np.pi * i * y / height) * np.cos(np.pi * j * x / width)
            for i in range(_BEND_WAVES)
            for j in range(_BEND_WAVES)
            if i + j > 1
        ]
    )
    bends *= _BEND * side / np.sqrt(np.mean(np.sum(bends**2, axis=0)))
    return np.concatenate([affine, bends]).reshape(-1, height * width)
