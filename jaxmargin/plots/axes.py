"""Where figures are drawn."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def given_or_new(ax: Axes | None) -> Axes:
    """The caller's axes, or new ones that a notebook will show."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def shorten(text: str, most: int = 40) -> str:
    """A user's text on one line, cut to fit."""
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"


@contextlib.contextmanager
def saved_axes(path: Path, size: tuple[float, float] = (6.4, 4.4)) -> Iterator[Axes]:
    """Yields axes that are then written to a file. This needs no display."""
    figure = Figure(figsize=size, layout="constrained")
    yield figure.subplots()
    save_figure(figure, path)


@contextlib.contextmanager
def saved_panels(path: Path, count: int) -> Iterator[list[Axes]]:
    """`saved_axes` for several, three to a row."""
    rows, columns = -(-count // 3), min(count, 3)
    figure = Figure(figsize=(1.5 + 4 * columns, 3.8 * rows), layout="constrained")
    yield [figure.add_subplot(rows, columns, 1 + i) for i in range(count)]
    save_figure(figure, path)


def save_figure(figure: Figure, path: Path) -> None:
    """Writes a figure to a file."""
    with warnings.catch_warnings():
        # A label in a script that the font lacks is no fault of the run.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        quickly = {"compress_level": 2}
        figure.savefig(path, dpi=120, bbox_inches="tight", pil_kwargs=quickly)
