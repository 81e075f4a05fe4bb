"""Signals: their distortions, and features that forgive a shift.

A signal is a (channels, steps) array. Its row has the first channel, then the next.
"""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import A, as_float, map_blocks, matmul, namespace
from jaxmargin._base.containers import container, static, stored
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.invariances.invariance import Invariance

Scan = Callable[..., tuple[object, Array | np.ndarray]]

# Deviations at an amount of 1. The shift and the bend are shares of the length.
_SHIFT = 0.02
_BEND = 0.02
_BEND_WAVES = 4
_GAIN = 0.05

_KINDS = 4  # Rising, falling, a trough and a peak.
_QUIET = 1e-4  # It keeps the root's slope finite where a signal is flat.


@stored("SignalWarp")
@dataclasses.dataclass(frozen=True, kw_only=True)
class SignalWarp:
    """The transform of `signal_invariance`."""

    shape: tuple[int, ...]

    def __call__(self, row: Array, amounts: Array) -> Array:
        signal, steps = row.reshape(self.shape), self.shape[1]
        waves = np.arange(1, 1 + _BEND_WAVES)[:, None]
        bends = np.cos(np.pi * waves * (np.arange(steps) + 0.5) / steps) / waves
        bends *= _BEND / np.sqrt(np.mean(np.sum(bends**2, axis=0)))
        fields = steps * np.vstack([np.full(steps, _SHIFT), bends])
        # The whole and the part are kept apart, or a long signal would round the part.
        move = matmul(amounts[:-1], jnp.asarray(fields, row.dtype))
        whole = jnp.floor(move)
        first = jnp.arange(steps) + whole.astype(jnp.int32)
        padded = jnp.pad(signal, ((0, 0), (1, 1)), "reflect", reflect_type="odd")
        smooth = (padded[:, :-2] + 2 * signal + padded[:, 2:]) / 4
        here, beyond = (jnp.clip(first + i, 0, steps - 1) for i in (0, 1))
        moved = smooth[:, here] + (smooth[:, beyond] - smooth[:, here]) * (move - whole)
        # Interpolation would wipe out noise and spikes, so they move by whole steps.
        moved += (signal - smooth)[:, jnp.where(move - whole < 0.5, here, beyond)]
        return jnp.exp(_GAIN * amounts[-1]) * moved.ravel()


def signal_invariance(shape: tuple[int, ...]) -> Invariance:
    """Shifts, smooth warps of time, and changes of gain.

    The six amounts are the shift, four waves that bend time, and the gain. At 1, the
    shift is 2% of the length, the bends together as much, and the gain 5%. All channels
    move alike, and each end of a signal is held at its last value.

    Args:
      shape: (channels, steps).

    Returns:
      The invariance, for flattened signals.

    >>> ramp = jnp.arange(100.0)
    >>> float(signal_invariance((1, 100))(ramp, jnp.eye(6)[0])[10])
    12.0
    """
    transform = SignalWarp(shape=check_shape(shape))
    return Invariance(transform=transform, n_amounts=2 + _BEND_WAVES)


def check_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape as plain numbers, if it is that of a signal."""
    if np.shape(shape) != (2,):
        raise InputError(f"a signal's shape is (channels, steps); got {shape}")
    return tuple(check_count("a signal's side", side) for side in shape)


def n_measures(steps: int) -> int:
    """How many kinds of activity `SignalFeatures` measures in a channel."""
    return _KINDS * max(1, (steps // 8).bit_length())


@stored("SignalFeatures")
@container
class SignalFeatures:
    """A map from a signal to itself, followed by its local activity.

    The activity is how much a channel rises, falls, and bends up and down, over 1, 2, 4
    and more steps, up to an eighth of its length. Each of those is averaged over
    overlapping windows, so that a small shift hardly changes it, and its root is taken.

    Attributes:
      gain: The factor on the signal itself.
      weights: The factor on each measure of each channel, (channels, measures).
      shape: The signal's (channels, steps).
      windows: How many windows cover the signal. Fewer forgive larger shifts.
    """

    gain: Array
    weights: Array
    shape: tuple[int, ...] = static(())
    windows: int = static(1)

    only_shifts = False
    stretch = math.nan  # As `Preprocessing` has them: the map is not linear.

    def __str__(self) -> str:
        return f"signals and their activity in {self.windows} window(s)"

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The length of a mapped row."""
        return (math.prod(self.shape) + math.prod(self.weights.shape) * self.windows,)

    @jax.jit
    def apply(self, x: ArrayLike) -> Array:
        """Adds the activity to signals. It works under `jit`.

        Args:
          x: Flattened signals whose channels have a deviation near 1, (rows, features).

        Returns:
          The mapped rows, (rows, *output_shape).
        """
        with jax.default_matmul_precision("highest"):
            return map_blocks(lambda rows: self._extend(rows, lax.scan), as_float(x))

    def undo(self, rows: Array) -> Array:
        """Takes the signals back out of mapped rows.

        Args:
          rows: Rows such as `apply` gives, or points of a model: (..., *output_shape).

        Returns:
          Flattened signals, (..., features).
        """
        return rows[..., : math.prod(self.shape)] / self.gain.astype(rows.dtype)

    def validate(self) -> None:
        """Raises `InputError` unless the fields describe one map."""
        channels, steps = check_shape(self.shape)
        check_count("windows", self.windows)
        weights = np.asarray(self.weights)
        fits = weights.shape == (channels, n_measures(steps))
        gain = check_number("gain", np.asarray(self.gain).tolist())
        if not (gain and fits and np.isfinite(weights).all()):
            raise InputError(f"the weights are not those of signals of {self.shape}")

    def _extend(self, rows: A, scan: Scan) -> A:
        """`apply` for one block, in the rows' own library, whose `scan` it is given."""
        xp = namespace(rows)
        gain, weights = (xp.asarray(a, rows.dtype) for a in (self.gain, self.weights))
        activity = self._activity(rows.reshape(-1, self.shape[1]), scan)
        weighted = (
            activity.reshape(-1, *weights.shape, self.windows) * weights[..., None]
        )
        return xp.hstack([gain * rows, weighted.reshape(len(rows), -1)])

    def _activity(self, signals: A, scan: Scan) -> A:
        """(signals, measures, windows), by smoothing at ever wider spacings."""
        xp, steps = namespace(signals), self.shape[1]
        centres = (np.arange(self.windows) + 0.5)[:, None]
        offsets = (np.arange(steps) + 0.5) * self.windows / steps - centres
        # Subnormal products are slow.
        kernel = np.exp(-(offsets**2) / 2) * (np.abs(offsets) < 5)
        pool = xp.asarray(kernel / kernel.sum(1, keepdims=True), signals.dtype)
        gaps = 2 ** np.arange(n_measures(steps) // _KINDS)[:, None, None]
        beside = np.clip(np.arange(steps) + gaps * [[-1], [1]], 0, steps - 1)

        # Unrolled, XLA would work out each scale again for every later one.
        def one_scale(by_step: A, places: A) -> tuple[A, A]:
            before, after = by_step[places[0]], by_step[places[1]]
            slope, bend = (after - before) / 2, (after + before) / 2 - by_step
            kinds = xp.hstack([slope, -slope, bend, -bend])
            return by_step + bend / 2, pool @ xp.maximum(kinds, 0)

        found = scan(one_scale, signals.T, beside)[1]
        found = found.reshape(len(gaps), self.windows, _KINDS, -1).transpose(3, 0, 2, 1)
        return xp.sqrt(found.reshape(len(signals), -1, self.windows) + _QUIET)
