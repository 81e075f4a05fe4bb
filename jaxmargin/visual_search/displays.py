"""Search displays: black items in the cells of a grid, on white.

A display is made in two steps. `arrange` decides what each cell holds, and `render`
pastes in the items. Angles are in degrees, clockwise from vertical.

Outside `jit` this is host code, which checks the settings and pastes in NumPy.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import where_to_compute
from jaxmargin._base.containers import container, static
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.visual_search.items import Item, Shape, Stimulus, bar, make_items, tile

# A cell holds 0 for nothing, or else the number of a target or, after those, of a
# distractor.
EMPTY, TARGET = range(2)

SetSizes = Sequence[int] | np.ndarray | Array


@container
class Condition:
    """A search task. `make_condition` builds one, and `stack` joins them for `vmap`.

    Attributes:
      target: The target's angle; or several, (targets,), which are equally likely.
      distractors: The distractors' angles, which are equally likely.
      n_distractors: How many of those count; the rest repeat the last, as padding.
      shapes: What is drawn for each target, and then each distractor. It is static
        under `jit`, and empty if all are bars.
    """

    target: np.ndarray | Array
    distractors: np.ndarray | Array
    n_distractors: np.ndarray | Array
    shapes: tuple[Shape, ...] = static(())


def make_condition(
    target: float | Sequence[float | Item], distractors: Sequence[float | Item]
) -> Condition:
    """Defines a search task by its target and its distractors.

    Args:
      target: A bar's angle, in degrees clockwise from vertical. Or a list of such
        angles or of items from `make_items`, of which each display takes one at random.
      distractors: Such a list. Each distractor takes one of them at random.

    Returns:
      The task, for `draw` or a `Design`.

    Raises:
      InputError: A list is empty, or an angle is not from -360 to 360.
    """
    targets, others = _items(target, "target"), _items(distractors, "distractor")
    shapes = tuple(item.shape for item in targets + others)
    return Condition(
        target=np.array([item.angle for item in targets], np.float32).squeeze(),
        distractors=np.array([item.angle for item in others], np.float32),
        n_distractors=np.array(len(others), np.int32),
        shapes=() if all(shape is bar for shape in shapes) else shapes,
    )


def _items(given: Any, role: str) -> list[Item]:
    several = isinstance(given, Sequence) and not isinstance(given, Item | str)
    listed = list(given) if several or getattr(given, "ndim", 0) == 1 else [given]
    if not listed:
        raise InputError(f"a condition needs at least one {role} angle or item")
    for each in listed:
        if not isinstance(each, Item) and (
            isinstance(each, Sequence) or callable(each) or np.ndim(each)
        ):
            raise InputError(
                f"a {role} must be an angle or an item; pass a shape's name, an image "
                "or a function through make_items, and join its lists with +"
            )
    return [i if isinstance(i, Item) else make_items(bar, [i])[0] for i in listed]


def stack(conditions: Sequence[Condition]) -> Condition:
    """One `Condition` whose fields have a leading axis."""
    if any(c.shapes or np.ndim(c.target) for c in conditions):
        raise InputError("only conditions of bars, with one target, can be stacked")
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


def tiles(condition: Condition, stimulus: Stimulus) -> Any:
    """The ink of all that a cell can hold: nothing, each target, each distractor."""
    xp, (condition, stimulus) = where_to_compute((condition, stimulus))
    angles = xp.append(condition.target, condition.distractors)
    shapes = condition.shapes or [bar] * len(angles)
    ink = [tile(*item, stimulus) for item in zip(shapes, angles, strict=True)]
    return where_to_compute(ink)[0].stack([np.zeros(stimulus.cell, np.float32), *ink])


def by_role(condition: Condition, stimulus: Stimulus) -> tuple[Any, Any]:
    """The ink of the targets, and of the distractors, each (items, pixels)."""
    ink = tiles(condition, stimulus)[TARGET:]
    ink, n_targets = ink.reshape(len(ink), -1), np.size(condition.target)
    return ink[:n_targets], ink[n_targets:]


def arrange(
    key: Array,
    kinds: tuple[ArrayLike, ArrayLike],
    n_cells: int,
    set_size: ArrayLike,
    present: ArrayLike,
) -> Array:
    """What each cell of one display holds. A target replaces a distractor.

    `kinds` counts the targets and the distractors that there are to choose from.
    """
    draws = jax.random.uniform(key, (2, n_cells), jnp.float32)
    # Ranking by comparisons avoids XLA's slow sort. The second term breaks ties.
    own, other = draws[0, :, None], draws[0]
    earlier = np.tri(n_cells, k=-1, dtype=bool)
    rank = jnp.where(earlier, other <= own, other < own).sum(1)
    target, distractor = (TARGET + (draws[1] * n).astype(jnp.int32) for n in kinds)
    is_target = jnp.logical_and(present, rank == 0)
    cells = jnp.where(is_target, target, kinds[0] + distractor)
    return jnp.where(rank < set_size, cells, EMPTY)


def arrange_groups(
    key: Array, condition: Condition, n_cells: int, set_sizes: ArrayLike, n: int
) -> Array:
    """`n` arrangements a group: (set sizes, 2, n, cells), absent before present."""
    kinds = np.int32(np.size(condition.target)), condition.n_distractors
    return _arrange_groups(key, kinds, n_cells, set_sizes, n)


@functools.partial(jax.jit, static_argnames=("n_cells", "n"))
def _arrange_groups(
    key: Array, kinds: Any, n_cells: int, set_sizes: Array, n: int
) -> Array:
    size, present, _ = jnp.indices((len(set_sizes), 2, n)).reshape(3, -1)
    cells = jax.vmap(arrange, (0, None, None, 0, 0))(
        jax.random.split(key, len(size)), kinds, n_cells, set_sizes[size], present == 1
    )
    return cells.reshape(-1, 2, n, n_cells)


def render(cells: Any, ink: Any, grid: tuple[int, int]) -> Any:
    """Noise-free displays, (..., height, width), from arrangements and `tiles`."""
    xp, (cells, ink) = where_to_compute((cells, ink))
    cells, paper = xp.asarray(cells), 1 - xp.asarray(ink)
    lead, (_, high, wide) = cells.shape[:-1], paper.shape
    # Taking each line of each tile in the display's order saves a transposition.
    lines = high * cells.reshape(*lead, grid[0], 1, grid[1]) + np.arange(high)[:, None]
    pixels = xp.take(paper.reshape(-1, wide), lines, axis=0)
    return pixels.reshape(*lead, grid[0] * high, grid[1] * wide)


def by_cell(pixels: Any, stimulus: Stimulus) -> Any:
    """Regroups flattened displays as (..., cells, a cell's pixels)."""
    lead, (rows, columns) = pixels.shape[:-1], stimulus.grid
    grid = pixels.reshape(*lead, rows, stimulus.cell[0], columns, stimulus.cell[1])
    return grid.swapaxes(-3, -2).reshape(*lead, stimulus.n_cells, -1)


def draw(
    key: Array, condition: Condition, stimulus: Stimulus, set_sizes: SetSizes, n: int
) -> Array:
    """Draws random displays of one search task, with and without its target.

    It works under `jit` and `vmap` if `n` is static. Settings that are traced are not
    checked, and then a drawing function of your own must be traceable too.

    Args:
      key: A random key.
      condition: The task, from `make_condition`.
      stimulus: The grid, the size of the items, and the pixel noise.
      set_sizes: How many items a display has, at most one a cell: (set sizes,).
      n: How many displays to draw at each set size, both with and without a target.

    Returns:
      Images, (set sizes, 2, n, height, width). Along the second axis, those without a
      target come first. Before any noise, white is 1 and black is 0.

    Raises:
      InputError: The items do not fit a cell, one has no ink, or a count or the noise
        is out of range.

    >>> condition = make_condition(20, [0])
    >>> draw(jax.random.key(0), condition, Stimulus(), [4, 8, 12], 2).shape
    (3, 2, 2, 128, 100)
    """
    xp, (stimulus, set_sizes) = where_to_compute((stimulus, set_sizes))
    if xp is np:
        check(stimulus, set_sizes)
    sizes, n = xp.asarray(set_sizes), check_count("n", n)
    cell_key, noise_key = jax.random.split(key)
    cells = arrange_groups(cell_key, condition, stimulus.n_cells, sizes, n)
    images = render(cells, tiles(condition, stimulus), stimulus.grid)
    if xp is np and not stimulus.noise:  # Drawing noise takes far longer than the rest.
        return jax.device_put(images)
    return _add_noise(noise_key, images, stimulus.noise)


@jax.jit
def _add_noise(key: Array, images: Array, deviation: Array) -> Array:
    noise = jax.random.normal(key, images.shape, images.dtype)
    return images + deviation.astype(images.dtype) * noise


def check(stimulus: Stimulus, set_sizes: SetSizes) -> None:
    """Raises unless a bar fits a cell and the items fit the grid."""
    if np.ndim(set_sizes) != 1:
        raise InputError(f"set_sizes must be a list of counts; got {set_sizes!r}")
    for size in np.asarray(set_sizes).tolist():
        if check_count("a set size", size) > stimulus.n_cells:
            raise InputError(
                f"a display has {stimulus.n_cells} cells; got a set size of {size}. "
                "Lower `set_sizes`, or enlarge `grid`"
            )
    length, width, noise = (np.asarray(v).tolist() for v in jax.tree.leaves(stimulus))
    check_number("to fit its cell, an item's length", length, 0.1, stimulus.cell[0])
    check_number("to fit its cell, a stroke's width", width, 0.1, stimulus.cell[1])
    check_number("noise", noise, 0, 100)
