"""Grids of small pictures: images as tiles, signals as curves, tables as cells."""

import functools
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from jaxmargin.data.dataset import Schema
from jaxmargin.plots.axes import legend_of, shorten, size_of
from jaxmargin.plots.fonts import readable

_MOST_CHANNELS = 6
_LINES_A_PHRASE = 4
_DASHES = "-", "--", ":"
_FILL = 0.86  # Of a cell, by its curves or its caption.


def is_colour(shape: tuple[int, ...]) -> bool:
    """Whether images of this shape have a red, a green and a blue channel."""
    return shape[2:] == (3,)


def ink(images: np.ndarray, leading: int) -> np.ndarray:
    """Turns images into RGBA tiles that share one scale of brightness.

    The first `leading` axes of the array count the images. Colour images keep their
    colours. Any others are dark where their values are high.
    """
    low, high = np.quantile(images, [0.005, 0.995])
    if is_colour(images.shape[leading:]):
        low = min(low, 0)  # Taking more off would change the hues.
        return _opaque((images - low) / ((high - low) or 1))
    images = images.reshape(*images.shape[: leading + 2], -1).mean(-1)
    return matplotlib.colormaps["gray_r"]((images - low) / ((high - low) or 1))


def signed(row: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Turns a change to an image into an RGBA tile, whose colours show its sign."""
    image = row.reshape(*shape[:2], -1)
    image = image if is_colour(shape) else image.mean(-1)
    levels = 0.5 + image / (2 * np.abs(image).max() or 1)
    return (
        _opaque(levels) if is_colour(shape) else matplotlib.colormaps["RdBu_r"](levels)
    )


def signs(shape: tuple[int, ...]) -> str:
    """Returns the words that tell a reader what a `signed` tile's colours mean."""
    return "grey is 0" if is_colour(shape) else "red +, blue -"


def _opaque(rgb: np.ndarray) -> np.ndarray:
    return np.concatenate([rgb.clip(0, 1), np.ones_like(rgb[..., :1])], axis=-1)


def mosaic(ax: Axes, tiles: list[list[np.ndarray]], *, turn: bool) -> None:
    """Draws RGBA tiles in a grid. Each list is a row, or with `turn` a column.

    Tiles are centred on whole coordinates, so ticks can label them.
    """
    height, width, _ = tiles[0][0].shape
    grid = np.zeros((len(tiles), max(map(len, tiles)), height + 2, width + 2, 4))
    for i, row in enumerate(tiles):
        grid[i, : len(row), 1:-1, 1:-1] = row
    grid = grid.swapaxes(0, 1) if turn else grid
    rows, columns = grid.shape[:2]
    ax.imshow(
        grid.swapaxes(1, 2).reshape(rows * (height + 2), -1, 4),
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect=(height + 2) / (width + 2),
        interpolation="nearest",
    )
    _bare(ax)


def traces(
    ax: Axes,
    rows: Sequence[np.ndarray],
    names: Sequence[str],
    colours: Sequence[Sequence[ColorType]],
    legend: Sequence[str] = (),
) -> None:
    """Draws signals over each other, with a column of cells for each channel.

    Args:
      ax: Where to draw.
      rows: The signals of each row of cells, (curves, channels, steps).
      names: What to call each row.
      colours: For each row, the colour of each curve's class.
      legend: What to call each of a row's two or three curves, which are then told
        apart by their dashes.
    """
    _, channels, steps = rows[0].shape
    shown = min(channels, _MOST_CHANNELS)
    every = np.concatenate(rows)
    low, high = np.nanmin(every, (0, 2)), np.nanmax(every, (0, 2))
    across = _FILL * np.linspace(-0.5, 0.5, steps)
    for i, j in np.ndindex(len(rows), shown):
        heights = (rows[i][:, j] - (low[j] + high[j]) / 2) / ((high[j] - low[j]) or 1)
        for c, curve in enumerate(heights):
            dashes = _DASHES[c] if legend else "-"
            ax.plot(j + across, i - _FILL * curve, dashes, color=colours[i][c], lw=1)
    ranges = [f"Channel {j + 1}\n{low[j]:.3g} to {high[j]:.3g}" for j in range(shown)]
    ax.set(xlim=(-0.5, shown - 0.5), ylim=(len(rows) - 0.5, -0.5))
    caption(ax, ranges)
    ax.set_yticks(
        range(len(rows)), map(readable, names), parse_math=False, fontsize="small"
    )
    ax.set_yticks(np.arange(1, len(rows)) - 0.5, minor=True)
    ax.grid(axis="y", which="minor", alpha=0.4)
    more = f"; the first {shown} of {channels} channels" * (shown < channels)
    ax.set_xlabel(f"Time runs to the right, over {steps} steps{more}")
    if legend:
        keys = [Line2D([], [], ls=own, lw=1, color="black") for own in _DASHES]
        legend_of(ax, keys[: len(legend)], legend)
    _bare(ax)


def heat_map(
    ax: Axes, values: np.ndarray, rows: Sequence[str], schema: Schema, unit: str
) -> None:
    """Draws a table's vectors as rows of coloured cells, and names up to 40 columns."""
    if not len(values):
        ax.set_axis_off()
        return
    image = ax.imshow(values, cmap="RdBu_r", aspect="auto", interpolation="nearest")
    reach = np.abs(values).max() or 1
    image.set_clim(-reach, reach)
    ax.figure.colorbar(image, ax=ax, label=unit)
    ax.set_yticks(range(len(rows)), rows, parse_math=False)
    names = schema.feature_names
    ticks = range(0, len(names), -(-len(names) // 40))
    labels = [shorten(names[j], 30) for j in ticks]
    ax.set_xticks(ticks, labels, rotation=90, parse_math=False)
    ax.set_xlabel("Feature")


def caption(ax: Axes, texts: Sequence[str]) -> None:
    """Puts a text under each column. It is wrapped and cut to fit when it is drawn.

    The texts must have the same number of lines.
    """
    texts = [*map(readable, texts)]
    ax.set_xticks(range(len(texts)), texts, parse_math=False, fontsize="small")
    points = float(ax.get_xticklabels()[0].get_fontsize())

    @functools.cache
    def width(text: str) -> float:
        return size_of(text, points)[0]

    @functools.cache
    def wrapped(phrase: str, room: float) -> list[str]:
        lines = [phrase]
        for most in range(min(len(phrase), int(room / 2)), 1, -1):
            if (lines := _wrap(phrase, most)) and max(map(width, lines)) <= room:
                break
        return lines

    def fitted(place: float, _: Any) -> str:
        (left, _), (right, _) = ax.transData.transform([(0, 0), (1, 0)])
        room = _FILL * abs(right - left) * 72 / ax.figure.dpi
        each = [[wrapped(phrase, room) for phrase in t.split("\n")] for t in texts]
        # Like phrases start on the same line in every column.
        heights = [max(map(len, same)) for same in zip(*each, strict=False)]
        own = zip(each[round(place)], heights, strict=False)
        return "\n".join("\n".join(ls) + "\n" * (n - len(ls)) for ls, n in own)

    ax.xaxis.set_major_formatter(fitted)


def _wrap(phrase: str, most: int) -> list[str]:
    lines = textwrap.wrap(phrase, most)
    if len(lines) > _LINES_A_PHRASE:
        rest = " ".join(lines[_LINES_A_PHRASE - 1 :])
        lines[_LINES_A_PHRASE - 1 :] = [shorten(rest, most)]
    return lines


def _bare(ax: Axes) -> None:
    ax.tick_params(length=0, which="both")
    ax.spines[:].set_visible(False)
