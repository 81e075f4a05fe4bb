"""Search displays: black bars in a 4 x 4 grid, on 128 x 100 white pixels.

A display is made in two steps. `arrange` decides what each cell holds, and `render`
pastes in the bars. Angles are in degrees, clockwise from vertical.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._containers import container
from jaxmargin.errors import InputError, check_count, check_number

GRID = 4
N_CELLS = GRID * GRID
CELL_SHAPE = (32, 25)
SHAPE = (GRID * CELL_SHAPE[0], GRID * CELL_SHAPE[1])

_FINE = 4  # Subpixels along the side of a pixel.

# What a cell holds. Distractor j is FIRST_DISTRACTOR + j.
EMPTY, TARGET, FIRST_DISTRACTOR = range(3)

SetSizes = Sequence[int] | np.ndarray | Array


@container
class Stimulus:
    """How bars are drawn.

    Attributes:
      length: A bar's length in pixels. What leaves its cell is cut off.
      width: Its width in pixels.
      noise: The deviation of Gaussian noise on each pixel; white to black is 1.
    """

    length: ArrayLike = 17.7
    width: ArrayLike = 2.65
    noise: ArrayLike = 0.0


@container
class Condition:
    """A search task. `make_condition` builds one, and `stack` joins them for `vmap`.

    Attributes:
      target: The target's angle.
      distractors: The distractors' angles, which are equally likely.
      n_distractors: How many of those count; the rest repeat the last, as padding.
    """

    target: np.ndarray | Array
    distractors: np.ndarray | Array
    n_distractors: np.ndarray | Array


def make_condition(target: float, distractors: Sequence[float]) -> Condition:
    """Defines a search task by the angles of its target and distractor bars.

    Args:
      target: The target's angle, in degrees clockwise from vertical.
      distractors: Angles in the same units. Each distractor takes one at random.

    Returns:
      The task, for `draw` or a `Design`.

    Raises:
      InputError: There is no distractor angle, or an angle is not from -360 to 360.
    """
    angles = [check_number("an angle", a, -360, 360) for a in (target, *distractors)]
    if len(angles) < 2:
        raise InputError("a condition needs at least one distractor angle")
    return Condition(
        target=np.array(angles[0], np.float32),
        distractors=np.array(angles[1:], np.float32),
        n_distractors=np.array(len(angles) - 1, np.int32),
    )


def stack(conditions: Sequence[Condition]) -> Condition:
    """One `Condition` whose fields have a leading axis."""
    most = max(len(c.distractors) for c in conditions)
    padded = [
        np.pad(c.distractors, (0, most - len(c.distractors)), "edge")
        for c in conditions
    ]
    return Condition(
        target=np.stack([c.target for c in conditions]),
        distractors=np.stack(padded),
        n_distractors=np.stack([c.n_distractors for c in conditions]),
    )


def bar(angle: ArrayLike, stimulus: Stimulus) -> Array:
    """The share of each pixel of a cell that a bar at its centre covers.

    >>> round(float(bar(0.0, Stimulus(length=10.0, width=2.5)).sum()), 3)
    25.0
    """
    down, right = (
        jnp.arange(n * _FINE, dtype=jnp.float32) - (n * _FINE - 1) / 2
        for n in CELL_SHAPE
    )
    radians = jnp.radians(jnp.asarray(angle, jnp.float32))
    sin, cos = jnp.sin(radians), jnp.cos(radians)

    def cover(distance: Array, pixels: ArrayLike) -> Array:
        """How much of a subpixel at `distance` lies in a strip so many pixels wide."""
        size = _FINE * pixels
        return jnp.clip((size + 1) / 2 - jnp.abs(distance), 0, jnp.minimum(size, 1))

    along = right * sin - down[:, None] * cos
    across = right * cos + down[:, None] * sin
    ink = cover(along, stimulus.length) * cover(across, stimulus.width)
    ink = ink.reshape(CELL_SHAPE[0], _FINE, CELL_SHAPE[1], _FINE).mean((1, 3))
    return ink.astype(jnp.float32)


def tiles(condition: Condition, stimulus: Stimulus) -> Array:
    """The ink of all that a cell can hold: nothing, the target, each distractor."""
    angles = jnp.append(condition.target, condition.distractors)
    bars = jax.vmap(bar, (0, None))(angles, stimulus)
    return jnp.pad(bars, ((1, 0), (0, 0), (0, 0)))


def arrange(
    key: Array, n_distractors: ArrayLike, set_size: ArrayLike, present: ArrayLike
) -> Array:
    """What each cell of one display holds, (16,). A target replaces a distractor."""
    draws = jax.random.uniform(key, (2, N_CELLS), jnp.float32)
    # Ranking by comparisons avoids XLA's slow sort. The second term breaks ties.
    own, other = draws[0, :, None], draws[0]
    earlier = np.tri(N_CELLS, k=-1, dtype=bool)
    rank = jnp.where(earlier, other <= own, other < own).sum(1)
    cells = FIRST_DISTRACTOR + (draws[1] * n_distractors).astype(jnp.int32)
    cells = jnp.where(jnp.logical_and(present, rank == 0), TARGET, cells)
    return jnp.where(rank < set_size, cells, EMPTY)


@functools.partial(jax.jit, static_argnames="n")
def arrange_groups(
    key: Array, n_distractors: ArrayLike, set_sizes: ArrayLike, n: int
) -> Array:
    """`n` arrangements a group: (set sizes, 2, n, 16), absent before present."""
    set_sizes = jnp.asarray(set_sizes)
    size, present, _ = jnp.indices((len(set_sizes), 2, n)).reshape(3, -1)
    cells = jax.vmap(arrange, (0, None, 0, 0))(
        jax.random.split(key, len(size)), n_distractors, set_sizes[size], present == 1
    )
    return cells.reshape(-1, 2, n, N_CELLS)


@jax.jit
def render(cells: Array, ink: Array) -> Array:
    """Noise-free displays, (..., 128, 100), from arrangements and their `tiles`."""
    lead = cells.shape[:-1]
    grid = (1 - ink)[cells].reshape(*lead, GRID, GRID, *CELL_SHAPE)
    return grid.swapaxes(-3, -2).reshape(*lead, *SHAPE)


def by_cell(pixels: Array) -> Array:
    """Regroups rows of 12,800 pixels as (..., 16 cells, 800 pixels)."""
    lead = pixels.shape[:-1]
    grid = pixels.reshape(*lead, GRID, CELL_SHAPE[0], GRID, CELL_SHAPE[1])
    return grid.swapaxes(-3, -2).reshape(*lead, N_CELLS, -1)


def draw(
    key: Array,
    condition: Condition,
    stimulus: Stimulus,
    set_sizes: SetSizes,
    n: int,
) -> Array:
    """Draws random displays of one search task, with and without its target.

    It works under `jit` and `vmap` if `n` is static. Settings that are traced are not
    checked.

    Args:
      key: A random key.
      condition: The task, from `make_condition`.
      stimulus: The size of the bars, and the pixel noise.
      set_sizes: How many bars a display has, each from 1 to 16: (set sizes,).
      n: How many displays to draw at each set size, both with and without a target.

    Returns:
      Images, (set sizes, 2, n, 128, 100). Along the second axis, those without a target
      come first. Before any noise, white is 1 and black is 0.

    Raises:
      InputError: The bars do not fit a cell, or a count or the noise is out of range.

    >>> condition = make_condition(20, [0])
    >>> draw(jax.random.key(0), condition, Stimulus(), [4, 8, 12], 2).shape
    (3, 2, 2, 128, 100)
    """
    settings = jax.tree.leaves((stimulus, set_sizes))
    traced = any(isinstance(value, jax.core.Tracer) for value in settings)
    if not traced:
        check(stimulus, set_sizes)
    quiet = not traced and not stimulus.noise
    sizes, n = jnp.asarray(set_sizes), check_count("n", n)
    return _draw(key, condition, stimulus, sizes, n, quiet)


def check(stimulus: Stimulus, set_sizes: SetSizes) -> None:
    """Raises unless the bars fit a cell and the items fit the grid."""
    if np.ndim(set_sizes) != 1:
        raise InputError(f"set_sizes must be a list of counts; got {set_sizes!r}")
    for size in np.asarray(set_sizes).tolist():
        if check_count("a set size", size) > N_CELLS:
            raise InputError(f"a display has {N_CELLS} cells; got a set size of {size}")
    length, width, noise = (np.asarray(v).tolist() for v in jax.tree.leaves(stimulus))
    check_number("a bar's length", length, 0.1, CELL_SHAPE[0])
    check_number("a bar's width", width, 0.1, CELL_SHAPE[1])
    check_number("noise", noise, 0, 100)


@functools.partial(jax.jit, static_argnames=("n", "quiet"))
def _draw(
    key: Array,
    condition: Condition,
    stimulus: Stimulus,
    set_sizes: Array,
    n: int,
    quiet: bool,
) -> Array:
    cell_key, noise_key = jax.random.split(key)
    cells = arrange_groups(cell_key, condition.n_distractors, set_sizes, n)
    images = render(cells, tiles(condition, stimulus))
    if quiet:  # Drawing noise takes far longer than the rest.
        return images
    noise = jax.random.normal(noise_key, images.shape, images.dtype)
    return images + jnp.asarray(stimulus.noise, images.dtype) * noise
