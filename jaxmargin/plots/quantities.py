"""How good a regressor's predictions are, on rows whose labels are known.

Each function takes the true labels `y`, and the predictions `found`. It draws groups of
rows with like predictions, and the rows themselves only if `dots` asks.
"""

import numpy as np
from matplotlib.axes import Axes

from jaxmargin.plots.colours import NEUTRAL

_MOST_GROUPS, _GROUP_ROWS = 12, 20
_LEAST_ROWS = 5  # In a group; and there are at least two groups.
_FEW_GROUPS = 5
_MOST_DOTS = 4000


def plot_truth(y: np.ndarray, found: np.ndarray, dots: bool, ax: Axes) -> None:
    """Draws the true labels against the predictions."""
    middles = _bands(ax, found, y, dots)
    ax.plot(middles, middles, ":", color="black")
    ax.set(title="Truth against prediction", ylabel="True label")


def plot_residuals(y: np.ndarray, found: np.ndarray, dots: bool, ax: Axes) -> None:
    """Draws the truth less the prediction, against the prediction."""
    _bands(ax, found, y - found, dots)
    ax.axhline(0, linestyle=":", color="black")
    ax.set(title="Residuals", ylabel="True label less the prediction")


def _bands(ax: Axes, x: np.ndarray, y: np.ndarray, dots: bool) -> np.ndarray:
    """Draws y's mean and quantiles in groups of rows, and returns their mean x."""
    ax.set_xlabel("Prediction")
    ax.locator_params(nbins=5)
    ax.grid(alpha=0.3)
    if dots:
        some = slice(None, None, 1 + len(x) // _MOST_DOTS)
        ax.scatter(x[some], y[some], 5, "grey", alpha=0.4, linewidths=0)
    if len(x) < 2 * _LEAST_ROWS:
        ax.text(0.5, 0.5, "Too few rows to group", ha="center", transform=ax.transAxes)
        return x[:0]
    least = min(len(x) // _LEAST_ROWS, _FEW_GROUPS)
    count = np.clip(len(x) // _GROUP_ROWS, least, _MOST_GROUPS)
    groups = np.array_split(np.argsort(x), count)
    middles = np.array([x[rows].mean() for rows in groups])
    ends = np.array([np.quantile(y[rows], [0.1, 0.9, 0.25, 0.75]) for rows in groups]).T
    for low, high in (ends[:2], ends[2:]):
        ax.fill_between(middles, low, high, color=NEUTRAL, alpha=0.2)
    ax.plot(middles, [y[rows].mean() for rows in groups], "o-", ms=4, color=NEUTRAL)
    return middles
