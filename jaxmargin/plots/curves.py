"""Learning curves, margin distributions and rejection curves."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from jaxmargin.margins import RejectionCurve, cumulative_margins
from jaxmargin.plots.axes import given_or_new


def plot_errors(
    errors: Mapping[str, ArrayLike], kept: int | None = None, ax: Axes | None = None
) -> Axes:
    """Named error rates against the epoch, from 0. `kept` marks the chosen epoch."""
    ax = given_or_new(ax)
    for name, values in errors.items():
        curve = np.asarray(values)
        ax.plot(curve, label=name, marker="o" if len(curve) < 3 else None)
    if kept is not None:
        ax.axvline(kept, color="grey", linestyle=":", label=f"kept: epoch {kept}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _finish(ax, "Epoch", "Error")


def plot_margins(
    margins: Mapping[str, ArrayLike], theta: float | None = None, ax: Axes | None = None
) -> Axes:
    """The cumulative distribution of each named set of margins. Its height at 0 is
    the error rate."""
    ax = given_or_new(ax)
    arrays = {name: np.asarray(values) for name, values in margins.items()}
    lowest = min(np.quantile(values, 0.002) for values in arrays.values())
    levels = np.linspace(min(lowest, -0.1), 1, 400)
    for name, values in arrays.items():
        ax.plot(levels, cumulative_margins(values, levels), label=name)
    ax.axvline(0, color="black", linewidth=0.6)
    if theta is not None:
        ax.axvline(theta, color="grey", linestyle=":", label=f"θ = {theta:.3g}")
    return _finish(ax, "Margin", "Rows with at most this margin")


def plot_rejection(
    curves: Mapping[str, RejectionCurve], ax: Axes | None = None
) -> Axes:
    """Error against rejection, up to where the errors end, or half the rows."""
    ax = given_or_new(ax)
    end = 0.05
    for name, curve in curves.items():
        rejected, error = np.asarray(curve.rejected), np.asarray(curve.error)
        ax.plot(rejected, error, label=name, drawstyle="steps-post")
        end = max(end, 1.1 * rejected[error > 0].max(initial=0))
    ax.set_xlim(0, min(end, 0.5))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    return _finish(ax, "Rows rejected", "Error on the accepted rows")


def _finish(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)
    for text in ax.legend().get_texts():
        text.set_parse_math(False)
    return ax
