"""How good a classifier's probabilities are, on rows whose classes are known.

Each function takes the rows' class numbers `y`, and their probabilities `chances`,
which have a column for each of the model's `classes`.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from jaxmargin.plots.axes import legend_of, shorten
from jaxmargin.plots.colours import NEUTRAL, colour_of
from jaxmargin.sweep.intervals import wilson_interval

_MOST_CURVES = 10
_BINS, _BIN_ROWS = 10, 10


def plot_roc(y: np.ndarray, chances: np.ndarray, classes: np.ndarray, ax: Axes) -> None:
    """Draws the ROC curve of the rarer of two classes. There must be rows of both."""
    rare = _rarer(y)
    found, wrong = _flagged(y == rare, chances[:, rare])
    rates = (np.hstack([0, counts / counts[-1]]) for counts in (wrong, found))
    ax.plot(*rates, color=colour_of(rare))
    ax.plot([0, 1], [0, 1], ":", color="grey")
    name = shorten(str(classes[rare]), 18)
    _square(ax, "ROC curve", f"Other rows taken for {name}", f"Rows of {name} found")


def plot_precision(
    y: np.ndarray, chances: np.ndarray, classes: np.ndarray, ax: Axes
) -> None:
    """Draws precision against recall, for the ten classes of least mean precision."""
    curves = {}
    for number in np.unique(y[y < len(classes)]).tolist():
        found, wrong = _flagged(y == number, chances[:, number])
        curves[number] = found / found[-1], found / (found + wrong)
    areas = {n: np.diff(r, prepend=0) @ p for n, (r, p) in curves.items()}
    shown = sorted(sorted(areas, key=areas.__getitem__)[:_MOST_CURVES])
    for number in shown:
        recall, precision = curves[number]
        steps = np.hstack([0, recall]), np.append(precision[0], precision)
        ax.plot(*steps, drawstyle="steps-pre", color=colour_of(number))
    labels = [shorten(str(classes[number]), 16) for number in shown]
    title = f"The {len(shown)} hardest\nof {len(curves)}" * (len(shown) < len(curves))
    legend_of(ax, [*ax.lines], labels, title=title)
    _square(ax, "Precision against recall", "Recall", "Precision")


def plot_reliability(
    y: np.ndarray, guess: np.ndarray, chances: np.ndarray, classes: np.ndarray, ax: Axes
) -> None:
    """Draws how often a class is true against its probability, in ten bins.

    Of two classes it takes the rarer, and of more each row's predicted class, `guess`.
    A bin of fewer than ten rows joins its neighbour.
    """
    colour, name = NEUTRAL, "the given label"
    if len(classes) == 2:
        guess = np.full(len(y), rare := _rarer(y))
        colour, name = colour_of(rare), shorten(str(classes[rare]), 18)
    said, true = chances[np.arange(len(y)), guess], y == guess
    edges, below = [], 0
    for edge in np.linspace(0, 1, _BINS + 1)[1:-1]:
        count = int(np.sum(said <= edge))
        if min(count - below, len(y) - count) >= _BIN_ROWS:
            edges.append(edge)
            below = count
    bins = np.searchsorted(edges, said)
    sizes = np.bincount(bins)
    means, shares = (np.bincount(bins, own) / sizes for own in (said, true))
    ends = np.array([*map(wilson_interval, shares, sizes)]).T
    ax.errorbar(means, shares, abs(ends - shares), fmt="o-", ms=4, lw=1, color=colour)
    ax.plot([0, 1], [0, 1], ":", color="grey")
    _square(ax, "Reliability", f"Probability of {name}", "Rows for which it is true")


def _rarer(y: np.ndarray) -> int:
    return int(np.bincount(y, minlength=2)[:2].argmin())


def _flagged(true: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many true and false rows reach each distinct score, from the highest down."""
    order = np.argsort(-scores)
    lasts = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    found = np.cumsum(true[order])[lasts]
    return found, 1 + lasts - found


def _square(ax: Axes, title: str, xlabel: str, ylabel: str) -> None:
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), title=title)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks(np.linspace(0, 1, 5))
        axis.set_major_formatter(PercentFormatter(1))
    ax.grid(alpha=0.3)
