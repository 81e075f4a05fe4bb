"""Random numbers by a hash, which are the same in `jax.numpy` and in `numpy`.

On a CPU, JAX's own would take a sixth of a prototype step.
"""

import math
from types import ModuleType

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike


def _mixed(bits: Array) -> Array:
    """MurmurHash3's last stage."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ bits >> shift) * np.uint32(factor)
    return bits


def scrambled(key: Array, xp: ModuleType) -> Array:
    """A key for `draws`, which would give neighbouring seeds neighbouring streams."""
    words = _mixed(xp.asarray(jax.random.key_data(key)))
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(key))


def draws(
    key: Array, stream: ArrayLike, shape: tuple[int, ...], xp: ModuleType
) -> Array:
    """Uniform numbers from 0 to 1. Each stream, such as a step, has its own."""
    word = xp.asarray(jax.random.key_data(key))[-1:]
    first = _mixed(word + xp.asarray(stream, "uint32"))
    bits = _mixed(first + xp.arange(math.prod(shape), dtype="uint32")) >> 8
    return (bits.astype("float32") / 2**24).reshape(shape)
