"""A sweep's scores on the held-out rows, against one setting or two."""

import numbers
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxmargin.plots.axes import given_or_new, shorten
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.sweep import Results

_MOST_LEVELS = 12


@with_fonts
def plot_sweep(results: Results, name: str, ax: Axes | None = None) -> Axes:
    """Draws a sweep's mean held-out scores against the value of one setting.

    If the setting has at most 12 values, a line joins the best score at each. A point
    is hollow if successive halving stopped it early. One that diverged is a cross at
    the top, and the winner is a star.

    Args:
      results: From `sweep.run`.
      name: The setting to put on the horizontal axis, such as "theta".
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    label, scores = _scores(results)
    x = _places(results, name, ax, "x")
    sound, stopped = np.isfinite(scores), results.stopped
    ax.plot(x[sound & ~stopped], scores[sound & ~stopped], "o", alpha=0.5, color="C0")
    if (sound & stopped).any():
        early = sound & stopped
        ax.plot(x[early], scores[early], "o", color="grey", mfc="none", label="stopped")
    levels = np.unique(x[sound])
    if len(levels) <= _MOST_LEVELS:
        best = [scores[sound & (x == level)].min() for level in levels]
        ax.plot(levels, best, color="C0", label="best at this value")
    if not sound.all():
        top = ax.get_xaxis_transform()
        lost = x[~sound]
        ax.plot(lost, 0 * lost + 0.97, "x", color="C3", transform=top, label="diverged")
    first = results.ranking[0]
    ax.plot(x[first], scores[first], "*", color="C1", markersize=14, label="chosen")
    ax.set(ylabel=label)
    ax.grid(alpha=0.3)
    ax.legend(fontsize="small")
    return ax


@with_fonts
def plot_sweep_map(
    results: Results, across: str, up: str, ax: Axes | None = None
) -> Axes:
    """Draws a sweep's mean held-out scores against the values of two settings.

    If each has at most 12 values, this is a heat map of the best score at each pair,
    with a cross where there is none. Otherwise, as for a random sample, it is a scatter
    of coloured points.

    Args:
      results: From `sweep.run`.
      across: The setting to put on the horizontal axis.
      up: The setting to put on the vertical axis.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    label, scores = _scores(results)
    columns, rows = (_levels(results, name) for name in (across, up))
    if max(len(columns), len(rows)) > _MOST_LEVELS:
        x, y = _places(results, across, ax, "x"), _places(results, up, ax, "y")
        order = results.ranking[::-1]
        shown: Any = ax.scatter(x[order], y[order], c=scores[order], cmap="viridis_r")
    else:
        cells = np.full((len(rows), len(columns)), np.nan)
        for setting, score in zip(results.settings, scores, strict=True):
            cell = rows.index(setting.get(up)), columns.index(setting.get(across))
            cells[cell] = np.fmin(cells[cell], score)
        shown = ax.imshow(cells, origin="lower", aspect="auto", cmap="viridis_r")
        for (i, j), score in np.ndenumerate(cells):
            finite = np.isfinite(score)
            ink = "white" if finite and shown.norm(score) > 0.5 else "black"
            text = f"{score:.3g}" if finite else "×"
            ax.text(j, i, text, ha="center", va="center", color=ink, fontsize="x-small")
        ax.set_xticks(range(len(columns)), map(_text, columns))
        ax.set_yticks(range(len(rows)), map(_text, rows))
        ax.set(xlabel=across, ylabel=up)
    ax.figure.colorbar(shown, ax=ax, label=label)
    return ax


def _scores(results: Results) -> tuple[str, np.ndarray]:
    name, values = next(iter(results.validation.items()))
    return f"Validation {name}", values.mean((1, 2))


def _levels(results: Results, name: str) -> list[Any]:
    levels = list(dict.fromkeys(setting.get(name) for setting in results.settings))
    return sorted(levels) if _are_numbers(levels) else levels


def _are_numbers(values: list[Any]) -> bool:
    return all(isinstance(v, numbers.Real) and not isinstance(v, bool) for v in values)


def _text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else shorten(str(value))


def _places(results: Results, name: str, ax: Axes, side: str) -> np.ndarray:
    """Labels the x or y `side` of the axes, and returns each setting's place on it."""
    levels = _levels(results, name)
    values = [setting.get(name) for setting in results.settings]
    ax.set(**{f"{side}label": name})
    if _are_numbers(levels):
        if 0 < 20 * levels[0] <= levels[-1]:
            ax.set(**{f"{side}scale": "log"})
        return np.array(values, float)
    getattr(ax, f"set_{side}ticks")(range(len(levels)), map(_text, levels))
    return np.array([levels.index(value) for value in values], float)
