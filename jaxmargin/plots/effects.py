"""How a model's probabilities or predictions vary with each column."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxmargin.errors import InputError, check_choice
from jaxmargin.plots.axes import legend_of, shorten
from jaxmargin.plots.colours import PALE, colour_of
from jaxmargin.plots.fonts import use_fonts
from jaxmargin.predictors.effects import MISSING, Effects

_MOST_PANELS, _ACROSS = 9, 3
_MOST_LINES, _MOST_WORDS = 3, 10
_PANEL_INCHES = 3.0, 1.55
_BARS = 0.22  # Of a panel's height.
_CROWDED = 0.06  # Of an axis, if half of the points lie within it.


def plot_effects(
    effects: Effects,
    columns: str | Sequence[str] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """Draws a panel for each column: the mean output against the column's value.

    Grey bars show where the rows lie. Of two classes it draws the rarer, and of more
    the three that vary most with each column. A gap is a diamond at the right.

    Args:
      effects: From the `effects` of a classifier or a regressor.
      columns: The names of those to draw; by default the 9 strongest.
      figure: An empty figure, which is resized to fit; by default a new one.

    Returns:
      The figure that was drawn on.
    """
    if not isinstance(effects, Effects):
        kind = type(effects).__name__
        raise InputError(f"this draws the result of effects(X), and got a {kind}")
    if not (names := [*effects.strengths][:_MOST_PANELS]):
        raise InputError("the effects are of too few rows; lower their `least_rows`")
    if columns is not None:
        names = [*map(str, columns if np.ndim(columns) else [columns])]
    for name in names or [""]:
        check_choice("each of `columns`", name, effects.strengths)
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure()
    is_quantity, of_two = len(effects.outputs) == 1, len(effects.outputs) <= 2
    lines = {name: _lines(effects, name) for name in names}
    drawn = np.concatenate(
        [effects.means[effects.columns == n][:, lines[n]].ravel() for n in names]
    )
    # A quantity's axis need not start at 0, and leaves room below for the bars.
    low = drawn.min() - 0.35 * np.ptp(drawn) if is_quantity else 0
    high = low + (1.08 * (drawn.max() - low) or abs(low) or 1)
    panels = _panels(figure, len(names), 0.3 if of_two else 0.5)
    for name, ax in zip(names, panels, strict=True):
        ax.set_ylim(low, high)
        if not is_quantity:
            ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        title = _draw_column(ax, effects, name, lines[name])
        ax.set_title(title, size=11, y=1, pad=5 if of_two else 19, parse_math=False)
        if not of_two:
            labels = [shorten(str(effects.outputs[i]), 11) for i in lines[name]]
            place = {"loc": "lower center", "bbox_to_anchor": (0.5, 0.97)}
            tight = {"handlelength": 0.8, "handletextpad": 0.3, "columnspacing": 0.8}
            handles = ax.lines[: len(labels)]
            legend_of(ax, handles, labels, ncols=3, frameon=False, **place, **tight)
    first = shorten(str(effects.outputs[lines[names[0]][0]]), 24)
    figure.suptitle(
        f"Mean {'prediction' if is_quantity else 'probability'}"
        + f" of {first if of_two else 'each class'}"
        * (first != "prediction" or not is_quantity)
        + ("\n" if len(names) < _ACROSS else " ")
        + "when a column is set to a value",
        y=1 - 0.05 / figure.get_figheight(),
        parse_math=False,
    )
    use_fonts(figure)
    return figure


def _panels(figure: Figure, count: int, above: float) -> list[Axes]:
    """Places axes by hand, since a layout engine would double the time of drawing."""
    across = min(count, _ACROSS)
    down, (width, height) = -(-count // across), _PANEL_INCHES
    left, below, head = 0.6, 0.75, 0.35 if across == _ACROSS else 0.55
    step = left + width, above + height + below
    size = np.array([across * step[0] + 0.25, down * step[1] + head])
    figure.set_layout_engine("none")
    figure.set_size_inches(*size)
    corners = [
        (left + i % across * step[0], below + (down - 1 - i // across) * step[1])
        for i in range(count)
    ]
    return [figure.add_axes((*c / size, *_PANEL_INCHES / size)) for c in corners]


def _lines(effects: Effects, name: str) -> list[int]:
    """The outputs that a column's panel draws."""
    if len(effects.outputs) == 2:
        return [int(effects.average.argmin())]
    spans = np.ptp(effects.means[effects.columns == name], axis=0)
    return sorted(np.argsort(-spans, kind="stable")[:_MOST_LINES].tolist())


def _draw_column(ax: Axes, effects: Effects, name: str, lines: list[int]) -> str:
    """Draws one panel, and returns its title."""
    title = shorten(name, 34)
    own = np.flatnonzero(effects.columns == name)
    is_gap = (effects.values[own] == MISSING) & np.isnan(effects.numbers[own])
    gap, given = own[is_gap][:1], own[~is_gap]
    are_numbers = len(given) > 2 and not np.isnan(effects.numbers[given]).any()
    if are_numbers:
        x, ticks, texts = _number_axis(
            ax, effects.numbers[given], effects.values[given]
        )
        edges = np.concatenate([x[:1], x[:-1] + np.diff(x) / 2, x[-1:]])
        edges[[0, -1]] += np.array([-1, 1]) * np.diff(x)[[0, -1]].clip(max=0.1) / 2
        lefts, widths, aside = edges[:-1], np.diff(edges), (1.25, 0.1)
    else:
        if len(given) > _MOST_WORDS:
            title = f"{shorten(name, 20)} ({_MOST_WORDS} commonest)"
        given = given[:_MOST_WORDS]
        x = ticks = np.arange(len(given), dtype=float)
        texts = [*effects.values[given]]
        lefts, widths, aside = x - 0.4, np.full(len(x), 0.8), (len(x), 0.8)
    for i in lines:
        style = "-" if are_numbers else ""
        size = 3 if are_numbers else 6
        ax.plot(x, effects.means[given, i], f"o{style}", ms=size, color=colour_of(i))
    if len(gap):
        for i in lines:
            ax.plot(aside[0], effects.means[gap, i], "D", ms=5, color=colour_of(i))
        lefts = np.append(lefts, aside[0] - aside[1] / 2)
        widths, ticks = np.append(widths, aside[1]), np.append(ticks, aside[0])
        texts.append("missing")
    density = effects.shares[[*given, *gap]] / widths
    heights = _BARS * np.ptp(ax.get_ylim()) * density / density.max()
    ax.bar(lefts, heights, widths, ax.get_ylim()[0], align="edge", color=PALE, zorder=0)
    texts = [shorten(text, 19 if are_numbers else 14) for text in texts]
    turned = len(texts) * max(map(len, texts)) > 46
    ax.set_xticks(ticks, texts, parse_math=False)
    if turned:
        for label in ax.get_xticklabels():
            label.set(rotation=35, ha="right", rotation_mode="anchor")
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.tick_params(labelsize=8.5)
    ax.grid(axis="y", alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)
    return title


def _number_axis(
    ax: Axes, numbers: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The points' places from 0 to 1, and the places and texts of a few ticks.

    The ticks are at points, whose texts already have their units or are dates.
    """
    x, half = (numbers - numbers[0]) / np.ptp(numbers), len(numbers) // 2
    if (x[half:] - x[: len(x) - half]).min() < _CROWDED:
        x = np.linspace(0, 1, len(x))
        ax.set_xlabel("Uneven scale", size=8, labelpad=1)
    ticked = [0]
    for i in range(1, len(x)):
        if i == len(x) - 1 or min(x[i] - x[ticked[-1]], 1 - x[i]) > 0.2:
            ticked.append(i)
    return x, x[ticked], [*values[ticked]]
