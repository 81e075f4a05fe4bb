"""Figures of the visual-search model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.patheffects import withStroke
from matplotlib.ticker import PercentFormatter
from matplotlib.tri import Triangulation
from numpy.typing import ArrayLike

from jaxmargin.plots.axes import given_or_new
from jaxmargin.visual_search.trials import Trial


def plot_display(image: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draws one search display, black on white.

    Args:
      image: (height, width), in which white is 1 and black is 0. `visual_search.draw`
        makes such images.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    ax.imshow(image, cmap="gray", vmin=0, vmax=1)
    ax.set(xticks=[], yticks=[])
    return ax


def plot_learning(trial: Trial, names: Sequence[str], ax: Axes) -> None:
    """Draws accuracy on fresh displays by epoch, as the mean and range over seeds.

    A condition that the detector did not train on is dashed.
    """
    for i, name in enumerate(names):
        curves, style = trial.curve[:, i], "--" if np.isnan(trial.train[0, i]) else "-"
        ax.plot(trial.epochs, curves.mean(0), style, color=f"C{i}", label=name)
        low, high = curves.min(0), curves.max(0)
        ax.fill_between(trial.epochs, low, high, color=f"C{i}", alpha=0.12, lw=0)
    ax.axhline(0.5, color="black", linewidth=0.6)
    ax.set(xscale="log", xlabel="Epoch", ylabel="Accuracy on fresh displays")
    ax.set_ylim(0.3, 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.grid(alpha=0.3)


def plot_groups(y: np.ndarray, shown: Sequence[int], ax: Any) -> Axes:
    """Draws displays without and with a target as points in three dimensions.

    `y` holds their coordinates, (2, displays, axes), and `shown` numbers three of those
    axes from 1. `ax` must have a 3-D projection.
    """
    absent, present = y[..., np.array(shown) - 1]
    ax.scatter(*absent.T, s=14, facecolors="none", edgecolors="C0", label="no target")
    ax.scatter(*present.T, s=18, marker="+", color="C3", label="target")
    ax.set(
        **{f"{side}label": f"Axis {n}" for side, n in zip("xyz", shown, strict=True)}
    )
    ax.tick_params(labelsize=7, pad=0)
    ax.locator_params(nbins=3)
    ax.locator_params("y", nbins=2)  # It is foreshortened.
    ax.set_box_aspect(None, zoom=0.85)
    ax.view_init(elev=18, azim=-78)  # The first of the axes runs across the page.
    return ax


def plot_surface(
    within: np.ndarray, between: np.ndarray, slopes: Mapping[str, float], ax: Axes
) -> Axes:
    """Draws each condition at the model's two deviations, coloured by people's slope.

    This is the paper's search surface, seen from above. The colours between the
    conditions are interpolated. A NaN slope is left grey.
    """
    x, y, z = between, within, np.array(list(slopes.values()))
    known = np.isfinite(x + y + z)
    star: Any = {"s": 150, "marker": "*", "edgecolors": "black", "zorder": 3}
    ax.scatter(x[~known], y[~known], c="lightgrey", **star)
    if known.any():
        colours: Any = {
            "cmap": "YlOrRd",
            "norm": Normalize(z[known].min(), z[known].max()),
        }
        stars = ax.scatter(x[known], y[known], c=z[known], **star, **colours)
        ax.figure.colorbar(stars, ax=ax, label="People's slope, ms an item")
        points = np.column_stack([x, y])[known]
        if np.linalg.matrix_rank(points - points[0], tol=1e-6) == 2:
            mesh = Triangulation(*points.T)
            ax.tripcolor(mesh, z[known], shading="gouraud", **colours)
    across, high = (side / (np.ptp(side) or 1) for side in np.nan_to_num([x, y]))
    places = across + 1j * high
    for name, left, up, place in zip(slopes, x, y, places, strict=True):
        # A label goes on the side of its star that is away from the nearest other.
        away = np.angle(min(place - places[places != place], key=abs, default=1))
        offset = 13 * np.cos(away), 13 * np.sin(away)
        side = "left" if offset[0] > 7 else "right" if offset[0] < -7 else "center"
        label = ax.annotate(
            name, (left, up), offset, textcoords="offset points", ha=side, va="center"
        )
        label.set_path_effects([withStroke(linewidth=3, foreground="white")])
    ax.use_sticky_edges = False
    ax.margins(0.16)
    ax.set(xlabel="Between-group deviation", ylabel="Within-group deviation")
    return ax


def plot_map(values: np.ndarray, angles: np.ndarray, label: str, ax: Axes) -> Axes:
    """Draws how easy a search is, for each angle of the target and the distractors.

    `values` is (target angles, distractor angles). Dark is hard.
    """
    mesh = ax.pcolormesh(angles, angles, values.T, cmap="magma", vmin=0)
    ax.figure.colorbar(mesh, ax=ax, label=label)
    ticks = range(-90, 91, 30)
    ax.set(xticks=ticks, yticks=ticks, aspect="equal")
    ax.set(xlabel="Target angle", ylabel="Distractor angle")
    return ax
