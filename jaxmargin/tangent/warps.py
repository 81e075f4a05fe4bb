"""Small distortions of images: Simard's tangents, and random warps for training."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, matmul
from jaxmargin._containers import container, static
from jaxmargin.tangent.images import as_image, pixel_grid, sample, smooth

# Deviations at strength 1. The shift and the bend are shares of the image's side.
_LINEAR = 0.06
_SHIFT = 0.02
_BEND = 0.02
_BEND_WAVES = 4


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


@container
class Warps:
    """Random affine maps and smooth bends, of images whose background is 0.

    Attributes:
      strength: A factor on the displacements. At 1, shears and scalings have a
        deviation of 6%, and shifts and bends one of 2% of the image's side.
      basis: Orthonormal images, (components, pixels), if rows are coordinates in them.
      shape: (height, width) or (height, width, channels).
    """

    strength: ArrayLike = 1.0
    basis: Array | None = None
    shape: tuple[int, ...] = static(())

    def apply(self, key: Array, x: ArrayLike) -> Array:
        """Distorts each image by a random warp of its own.

        Args:
          key: A random key.
          x: Flattened images, (rows, pixels); or, if there is a `basis`, their
            coordinates in it, (rows, components).

        Returns:
          The warped rows, in the shape of `x`.
        """
        x = as_float(x)
        fields = jnp.asarray(_displacements(self.shape), x.dtype)
        amounts = jax.random.normal(key, (2 * len(x), len(fields)), x.dtype)
        moves = matmul(jnp.asarray(self.strength, x.dtype) * amounts, fields)
        grid = pixel_grid(self.shape, x.dtype)

        def one_row(row: Array, move: Array) -> Array:
            return sample(as_image(row, self.shape), grid + move).ravel()

        pixels = x if self.basis is None else matmul(x, self.basis)
        warped = jax.vmap(one_row)(pixels, moves.reshape(len(x), *grid.shape))
        return warped if self.basis is None else matmul(warped, self.basis.T)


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
