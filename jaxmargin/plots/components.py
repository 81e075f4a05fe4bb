"""Principal axes, their spectra, and rows projected on them."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from jaxmargin.data.dataset import Schema
from jaxmargin.plots.axes import as_written, given_or_new
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.plots.tiles import heat_map, mosaic, signed, signs

_MOST_AXES = 32
_MOST_CLASSES = 10


@with_fonts
def plot_components(vectors: ArrayLike, schema: Schema, ax: Axes | None = None) -> Axes:
    """Draws the first 32 principal axes.

    Axes of images are drawn as images, in reading order. Those of a table are drawn as
    a heat map.

    Args:
      vectors: The axes, (k, features), as in `Components.vectors`.
      schema: Gives the shape of the images, or the names of the features.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    rows = np.asarray(vectors)[:_MOST_AXES]
    if schema.image_shape is None:
        heat_map(ax, rows, [str(i + 1) for i in range(len(rows))], schema, "Weight")
        ax.set(ylabel="Axis", title="Principal axes")
        return ax
    tiles = [signed(row, schema.image_shape) for row in rows]
    width = min(len(tiles), 4 if len(tiles) <= 12 else 8)
    mosaic(ax, [tiles[i : i + width] for i in range(0, len(tiles), width)], turn=False)
    for i in range(len(tiles)):
        ax.text(i % width - 0.44, i // width - 0.44, str(i + 1), va="top", size=8)
    ax.set(xticks=[], yticks=[], title=f"Principal axes ({signs(schema.image_shape)})")
    return ax


@with_fonts
def plot_spectra(
    spectra: Mapping[str, ArrayLike], ax: Axes | None = None, *, log: bool | None = None
) -> Axes:
    """Draws the variance along each principal axis, as one curve for each spectrum.

    Args:
      spectra: Eigenvalues, (k,), by the name to show in the legend.
      ax: Where to draw; by default a new figure.
      log: Whether the vertical scale is logarithmic. By default it is if all the values
        are positive, and the largest is over 1,000 times the smallest.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    curves = {name: np.asarray(values) for name, values in spectra.items()}
    for name, values in curves.items():
        ax.plot(1 + np.arange(len(values)), values, marker=".", ms=4, lw=1, label=name)
    every = np.concatenate(list(curves.values()))
    if 0 < 1000 * every.min() < every.max() if log is None else log:
        ax.set_yscale("log")
    else:
        ax.set_ylim(bottom=0)
    ax.set(xlabel="Principal axis", ylabel="Eigenvalue")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.3)
    if len(curves) > 1:
        ax.legend()
    return ax


def plot_captured(shares: Sequence[float], ax: Axes) -> None:
    """Draws the share of the variance that the axes captured during each epoch."""
    ax.plot(1 + np.arange(len(shares)), shares, marker="." if len(shares) < 40 else "")
    ax.set(xlabel="Epoch", ylabel="Variance captured during the epoch")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)


def plot_coordinates(
    y: np.ndarray, labels: np.ndarray | None, numbers: np.ndarray, ax: Axes
) -> None:
    """Draws rows as dots, by their coordinates `y` on the first two principal axes.

    The dots are coloured by label if there are at most 10 labels. With only one axis, a
    dot's height is its row's number in `numbers`.
    """
    second = y[:, 1] if y.shape[1] > 1 else numbers
    if labels is None or len(np.unique(labels)) > _MOST_CLASSES:
        labels = np.zeros(len(y))
    classes, codes = np.unique(labels, return_inverse=True)
    size = 14 if len(y) < 1000 else 4
    for i, name in enumerate(classes):
        own = codes == i
        ax.scatter(y[own, 0], second[own], size, alpha=0.7, lw=0, label=f" {name}")
    ax.set(xlabel="Axis 1", ylabel="Axis 2" if y.shape[1] > 1 else "Row")
    if len(classes) > 1:
        as_written(ax.legend(loc="upper left", bbox_to_anchor=(1, 1), markerscale=2))
