"""The distance from a point to a plane, as a certificate."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def clearance(w: Array, b: Array, x: Array, gain: ArrayLike) -> Array:
    """How far x / gain can move before w·x + b changes sign, less rounding."""
    terms = w * x
    size = jnp.abs(terms).sum(-1) + jnp.abs(b)
    rounding = (w.shape[-1] + 4) * jnp.finfo(terms.dtype).eps * size
    room = jnp.maximum(jnp.abs(terms.sum(-1) + b) - rounding, 0)
    normal = jnp.abs(w * gain)
    largest = normal.max(-1)  # Dividing by it keeps the squares in range.
    length = largest * jnp.sqrt(jnp.sum((normal / largest[..., None]) ** 2, axis=-1))
    return jnp.where(largest > 0, room / length, jnp.inf)
