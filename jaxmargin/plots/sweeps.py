"""A sweep's scores on the held-out rows, against one setting or two."""

import contextlib
import numbers
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxmargin._base.imports import is_path
from jaxmargin.errors import InputError, check_choice
from jaxmargin.plots.axes import as_written, given_or_new, shorten
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.sweep import Results
from jaxmargin.sweep.results import text_of, varied

_MOST_LEVELS = 12
_MOST_TICKS = 5
_MOST_LINES = 8
_MARKERS = "osD^vP<>"


@with_fonts
def plot_sweep(results: Results, name: str, ax: Axes | None = None) -> Axes:
    """Draws a sweep's mean held-out scores, with 95% intervals, against one setting.

    Each combination of the other settings gets a line. If that would make more than
    eight, a point is the best over some of them, and the title says which. A point is
    hollow if successive halving stopped it early. One that has no score is a cross at
    the top, and the winner has a star.

    Args:
      results: From `sweep.run`.
      name: The setting to put on the horizontal axis, such as "theta" or "learner".
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax, scores = given_or_new(ax), _scores(results)
    x, (told, hidden) = _places(results, name, ax, "x"), _others(results, name)
    few, scored = len(_levels(results, name)) <= _MOST_LEVELS, np.isfinite(scores[0])
    labels = np.array([_label(setting, told) for setting in results.settings])
    lines = [*dict.fromkeys(labels.tolist())]
    for place, label in enumerate(lines):
        own = results.ranking[(scored & (labels == label))[results.ranking]]
        own = own[np.unique(x[own], return_index=True)[1]]  # The best at each value.
        style: dict[str, Any] = {"color": f"C{place}"}
        style["label"] = label or ("no such setting" if len(lines) > 1 else None)
        if np.isnan(x[own]).any():  # A learner that has no such setting.
            style["label"] = f"{label} (stopped)" if results.stopped[own[-1]] else label
            ax.axhline(scores[0, own[-1]], linestyle="--", **style)
            continue
        x[own] = _aside(x, own, ax, few * (place + 0.5 - len(lines) / 2) / len(lines))
        style["linestyle"] = "-" if few and name != "learner" else ""
        _draw_line(ax, x[own], scores[:, own], results.stopped[own], place, style)
    if (results.stopped & ~np.isnan(x)).any():
        ax.plot([], [], "o", color="grey", mfc="white", label="stopped early")
    if len(lost := x[~scored & ~np.isnan(x)]):
        top, label = ax.get_xaxis_transform(), "diverged, or no score"
        ax.plot(lost, 0 * lost + 0.97, "kx", transform=top, label=label)
    with contextlib.suppress(InputError):  # There may be no one winner.
        if not np.isnan(at := x[results.winner]):
            best = scores[0, results.winner]
            ax.plot(at, best, "k*", markersize=15, fillstyle="none", label="chosen")
    words = "Each point is the best over" if few else "Points also differ in"
    _name_it(ax, results, hidden, words)
    interval = "\nwith 95% interval" * (results.epochs.shape[2] > 1)
    ax.set_ylabel(f"Validation {results.metric}{interval}", parse_math=False)
    ax.grid(alpha=0.3)
    if ax.get_legend_handles_labels()[0]:
        as_written(ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1)))
    return ax


def _draw_line(
    ax: Axes,
    x: np.ndarray,
    scores: np.ndarray,
    stopped: np.ndarray,
    place: int,
    style: dict[str, Any],
) -> None:
    mean, low, high = scores
    ax.plot(x, mean, marker=_MARKERS[place], **style)
    ax.vlines(x, low, high, color=style["color"], alpha=0.5)
    ax.plot(
        x[stopped], mean[stopped], _MARKERS[place], color=style["color"], mfc="white"
    )


@with_fonts
def plot_sweep_map(
    results: Results, across: str, up: str, ax: Axes | None = None
) -> Axes:
    """Draws a sweep's mean held-out scores against the values of two settings.

    If each has at most 12 values, this is a heat map, with a cross where there is no
    score. A cell is the best over any other settings, which the title names, and has
    its 95% interval if there is room. Otherwise, as for a random sample, it is a
    scatter of coloured points.

    Args:
      results: From `sweep.run`.
      across: The setting to put on the horizontal axis.
      up: The setting to put on the vertical axis.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax, (mean, low, high) = given_or_new(ax), _scores(results)
    columns, rows = (_levels(results, name) for name in (across, up))
    hidden = [name for name in varied(results.settings) if name not in (across, up)]
    colours = "viridis" if results.higher_is_better else "viridis_r"
    order = np.lexsort([mean if results.higher_is_better else -mean, ~results.stopped])
    order = order[np.isfinite(mean[order])]  # The best comes last, and so on top.
    if max(len(columns), len(rows)) > _MOST_LEVELS:
        x, y = _places(results, across, ax, "x"), _places(results, up, ax, "y")
        shown: Any = ax.scatter(x[order], y[order], c=mean[order], cmap=colours)
        _name_it(ax, results, hidden, "Points also differ in")
    else:
        best = np.full((len(rows), len(columns)), -1)
        for i in order:
            if {across, up} <= (setting := results.settings[i]).keys():
                best[rows.index(setting[up]), columns.index(setting[across])] = i
        cells = np.where(best < 0, np.nan, mean[best])
        shown = ax.imshow(cells, origin="lower", aspect="auto", cmap=colours)
        for (row, column), i in np.ndenumerate(best):
            text, ink = "×", "black"
            if i >= 0:
                text = f"{mean[i]:.3g}" + "\nstopped" * bool(results.stopped[i])
                if len(columns) <= 6 and not (results.stopped[i] or np.isnan(low[i])):
                    text += f"\n{low[i]:.2g} to {high[i]:.2g}"
                ink = "white" if shown.to_rgba(mean[i])[1] < 0.57 else ink
            ax.text(
                column,
                row,
                text,
                ha="center",
                va="center",
                color=ink,
                fontsize="x-small",
            )
        ax.set_xticks(range(len(columns)), _texts(columns, across), parse_math=False)
        ax.set_yticks(range(len(rows)), _texts(rows, up), parse_math=False)
        ax.set(xlabel=across, ylabel=up)
        _name_it(ax, results, hidden, "Each cell is the best over")
    ax.figure.colorbar(shown, ax=ax, label=f"Validation {results.metric}")
    return ax


def _scores(results: Results) -> np.ndarray:
    """Each setting's mean, and the two ends of its interval."""
    table = results.summary().sort_values("setting")
    return table[[f"validation_{results.metric}", "low", "high"]].to_numpy(float).T


def _others(results: Results, name: str) -> tuple[list[str], list[str]]:
    """The other settings that lines tell apart, and those that are hidden."""
    told, hidden = list[str](), list[str]()
    others = [other for other in varied(results.settings)[::-1] if other != name]
    for other in sorted(
        others, key=lambda n: n not in ("data", "train_rows", "learner")
    ):
        lines = {_label(setting, [*told, other]) for setting in results.settings}
        (told if len(lines) <= _MOST_LINES else hidden).append(other)
    return told, hidden


def _label(setting: dict[str, Any], names: Sequence[str]) -> str:
    return ", ".join(
        f"{name}=" * (name not in ("learner", "data")) + _text(_value(setting, name))
        for name in names
        if name in setting
    )


def _name_it(ax: Axes, results: Results, hidden: Sequence[str], words: str) -> None:
    names = {setting.get("data") for setting in results.settings}
    lines = [shorten(name) for name in names if name] if len(names) == 1 else []
    lines += textwrap.wrap(f"{words} {', '.join(hidden)}", 55) if hidden else []
    ax.set_title("\n".join(lines), fontsize="medium", parse_math=False)


def _value(setting: dict[str, Any], name: str) -> Any:
    return "all" if name == "train_rows" and not setting[name] else setting[name]


def _levels(results: Results, name: str) -> list[Any]:
    check_choice(
        "the setting to draw", name, {n: 0 for s in results.settings for n in s}
    )
    levels: list[Any] = []
    for setting in results.settings:
        if name in setting and setting[name] not in levels:
            levels.append(setting[name])
    return sorted(levels) if _are_numbers(levels) else levels


def _are_numbers(values: list[Any]) -> bool:
    return all(
        isinstance(v, numbers.Real)
        and not isinstance(v, bool)
        and np.isfinite(float(v))
        for v in values
    )


def _texts(levels: list[Any], name: str) -> list[str]:
    return [_text(_value({name: level}, name)) for level in levels]


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= value < 1e7 else f"{value:.3g}"
    text = text_of(value)
    return shorten(text.rpartition(":")[2] if is_path(text) else text, 24)


def _places(results: Results, name: str, ax: Axes, side: str) -> np.ndarray:
    """Labels the x or y `side` of the axes, and returns each setting's place on it."""
    levels, values = (
        _levels(results, name),
        [s.get(name, np.nan) for s in results.settings],
    )
    ax.set(**{f"{side}label": name})
    if name == "train_rows":
        values = [n or results.sizes[i, :, 0].mean() for i, n in enumerate(values)]
        levels = sorted(set(values))
    if _are_numbers(levels):
        if 0 < 20 * levels[0] <= levels[-1]:
            ax.set(**{f"{side}scale": "log"})
        if len(levels) <= _MOST_TICKS:
            getattr(ax, f"set_{side}ticks")(levels, map(_text, levels))
            ax.minorticks_off()
        return np.array(values, float)
    turned = (
        {"rotation": 20, "ha": "right"}
        if sum(len(_text(v)) for v in levels) > 40
        else {}
    )
    getattr(ax, f"set_{side}ticks")(
        range(len(levels)), map(_text, levels), parse_math=False, **turned
    )
    ax.set(**{f"{side}lim": (-0.5, len(levels) - 0.5)})
    return np.array([levels.index(v) if v in levels else np.nan for v in values], float)


def _aside(x: np.ndarray, own: np.ndarray, ax: Axes, amount: float) -> np.ndarray:
    """Moves a line's points a little, so that intervals do not cover each other."""
    if ax.get_xscale() == "log":
        return x[own] * (np.nanmax(x) / np.nanmin(x)) ** (0.06 * amount)
    return x[own] + amount * (
        0.06 * (np.nanmax(x) - np.nanmin(x)) if ax.get_autoscalex_on() else 0.3
    )
