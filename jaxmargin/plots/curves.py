"""Learning curves, margin distributions and rejection curves."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from jaxmargin.margins import RejectionCurve
from jaxmargin.plots.axes import as_written, given_or_new
from jaxmargin.plots.fonts import with_fonts


@with_fonts
def plot_errors(
    errors: Mapping[str, ArrayLike], kept: int | None = None, ax: Axes | None = None
) -> Axes:
    """Draws learning curves: the error rate against the epoch.

    Args:
      errors: Error rates from 0 to 1, by the name to show in the legend. Each has one
        entry for every epoch, starting at epoch 0.
      kept: An epoch to mark as the one whose model was kept.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    for name, values in errors.items():
        curve = np.asarray(values)
        ax.plot(curve, label=name, marker="o" if len(curve) < 3 else None)
    if kept is not None:
        ax.axvline(kept, color="grey", linestyle=":", label=f"kept: epoch {kept}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return finish(ax, "Epoch", "Error")


@with_fonts
def plot_margins(
    margins: Mapping[str, ArrayLike], theta: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draws the cumulative distribution of margins. Its height at 0 is the error rate.

    Args:
      margins: Margins in [-1, 1], (rows,), by the name to show in the legend.
      theta: A target margin to mark.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    arrays = {name: np.sort(np.asarray(values)) for name, values in margins.items()}
    lowest = min(np.quantile(values, 0.002) for values in arrays.values())
    levels = np.linspace(min(lowest, -0.1), 1, 400)
    for name, values in arrays.items():
        below = np.searchsorted(values, levels, "right")
        ax.plot(levels, below / len(values), label=name)
    ax.axvline(0, color="black", linewidth=0.6)
    if theta is not None:
        ax.axvline(theta, color="grey", linestyle=":", label=f"θ = {theta:.3g}")
    return finish(ax, "Margin", "Rows with at most this margin")


@with_fonts
def plot_rejection(
    curves: Mapping[str, RejectionCurve],
    ax: Axes | None = None,
    *,
    chosen: float | None = None,
) -> Axes:
    """Draws the error on the accepted rows against the share of rows rejected.

    The plot ends soon after the last error is rejected, or at half the rows; but it
    always reaches past the `chosen` rate.

    Args:
      curves: Results of `margins.rejection_curve`, by the name to show in the legend.
      ax: Where to draw; by default a new figure.
      chosen: A share of rows to mark as the one that the classifier rejects.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    end = 0.05
    for name, curve in curves.items():
        rejected, error = np.asarray(curve.rejected), np.asarray(curve.error)
        ax.plot(rejected, error, label=name, drawstyle="steps-post")
        end = max(end, 1.1 * rejected[error > 0].max(initial=0))
    if chosen is not None:
        ax.axvline(chosen, color="grey", linestyle=":", label=f"chosen: {chosen:.1%}")
    ax.set_xlim(0, max(min(end, 0.5), min(1.1 * (chosen or 0), 1.01)))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return finish(ax, "Rows rejected", "Error on the accepted rows")


@with_fonts
def plot_certified(
    radii: Mapping[str, ArrayLike], target: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draws, for each radius, the share of rows that are correct and certified to it.

    Args:
      radii: Certified radii in the units of the input, (rows,), by the name to show in
        the legend. Give a misclassified row a radius of -1.
      target: A radius to mark.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    arrays = {name: np.sort(np.asarray(values)) for name, values in radii.items()}
    reach = max(target or 0, *(_nearly_largest(r) for r in arrays.values()))
    levels = np.linspace(0, 1.1 * reach if reach > 0 else 1, 400)
    for name, values in arrays.items():
        ax.plot(levels, 1 - np.searchsorted(values, levels) / len(values), label=name)
    if target is not None:
        ax.axvline(target, color="grey", linestyle=":", label=f"radius {target:g}")
    ax.set(xlim=levels[[0, -1]], ylim=(0, 1))
    return finish(ax, "Radius", "Correct and certified")


def _nearly_largest(radii: np.ndarray) -> float:
    return float(np.quantile(np.where(np.isfinite(radii), radii, 0), 0.99))


def plot_sizes(
    methods: Mapping[str, tuple[float, float, Sequence[float]]], ax: Axes
) -> None:
    """Draws each method's test error against the size of its model.

    `methods` maps a name to (stored vectors, error, the interval of that error).
    """
    for i, (name, (vectors, error, (low, high))) in enumerate(methods.items()):
        bars = [[max(error - low, 0)], [high - error]]
        marker = "osD^"[i // 5 % 4]
        ax.errorbar(vectors, error, bars, fmt=marker, elinewidth=0.6, label=name)
    ax.set_xscale("log")
    finish(ax, "Stored vectors", "Test error")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small")


def finish(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """Labels axes whose heights are shares, and adds the grid and the legend."""
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)
    as_written(ax.legend())
    return ax
