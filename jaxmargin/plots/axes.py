"""Making axes, fitting the user's text into them, and saving figures."""

import contextlib
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.textpath import text_to_path

from jaxmargin.plots.fonts import families, readable, use_fonts


def given_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Returns the caller's axes, or new ones that a notebook will show."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(figsize=size, layout="constrained")[1]


def shorten(text: str, most: int = 40) -> str:
    """Fits a user's text on one line that is at most `most` letters wide.

    Long text loses its middle, since names that begin alike often differ at the end. A
    word that no font can draw becomes a tag.
    """
    text = readable(" ".join(text.split()))
    widths = [1 + (unicodedata.east_asian_width(c) in "WF") for c in text]
    if sum(widths) <= most:
        return text
    end = int(np.searchsorted(np.cumsum(widths[::-1]), most // 3, "right"))
    start = int(np.searchsorted(np.cumsum(widths), most - most // 3 - 1, "right"))
    return f"{text[:start]}…{text[len(text) - end :]}"


def as_written(legend: Legend) -> None:
    """Keeps a legend from reading dollar signs in the user's text as mathematics."""
    for text in legend.get_texts():
        text.set_parse_math(False)


def legend_of(
    ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **style: object
) -> None:
    """Adds a legend of the user's text; by default beside the axes, not on them."""
    usual = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
    given: dict[str, Any] = usual | style
    as_written(ax.legend(handles, labels, **given))


def size_of(text: str, points: float) -> tuple[float, float]:
    """Measures the width and height of `readable` text, in points, at a font size."""
    font, lines = FontProperties(family=families(text), size=points), text.split("\n")
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, False)[0] for line in lines), 1.3 * points * len(
        lines
    )


@contextlib.contextmanager
def saved_axes(path: Path, size: tuple[float, float] = (6.4, 4.4)) -> Iterator[Axes]:
    """Yields axes that are then written to a file. This needs no display."""
    figure = Figure(figsize=size, layout="constrained")
    yield figure.subplots()
    save_figure(figure, path)


@contextlib.contextmanager
def saved_panels(
    path: Path, count: int, columns: int = 3, size: tuple[float, float] = (6, 3.8)
) -> Iterator[list[Axes]]:
    """Yields `count` axes of about one size, which are then written to one file."""
    rows, columns = -(-count // columns), min(count, columns)
    figure = Figure(
        figsize=(0.5 + size[0] * columns, size[1] * rows), layout="constrained"
    )
    yield [figure.add_subplot(rows, columns, 1 + i) for i in range(count)]
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    """Writes a figure to a file."""
    use_fonts(figure)
    figure.savefig(path, dpi=120, bbox_inches="tight", pil_kwargs={"compress_level": 2})
