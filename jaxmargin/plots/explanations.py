"""Why a classifier chose its labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from jaxmargin.data.dataset import Schema
from jaxmargin.errors import InputError
from jaxmargin.plots.axes import given_or_new, legend_of, shorten
from jaxmargin.plots.colours import NEUTRAL, PALE, class_colours
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.plots.tiles import caption, ink, mosaic, traces
from jaxmargin.predictors.explanations import Contributions, Explanation, Sums
from jaxmargin.predictors.spelling import describe_row

_MOST_ROWS = 10
_MOST_BARS = 15
_MOST_TRACES = 5


@with_fonts
def plot_explanation(
    explanation: Explanation | Contributions | Sums,
    rows: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    numbers: Sequence[int | str] | None = None,
    ax: Axes | None = None,
    *,
    truth: ArrayLike | None = None,
) -> Axes:
    """Draws why rows got their labels and not their rivals'.

    For a prototype model, bars show what each column adds. For a tangent model, they
    show each column's share of the distances to the winner and to the rival; images and
    signals are drawn with their reconstructions by those two.

    Args:
      explanation: From `Classifier.explain`.
      rows: The positions of the rows to show; by default the 10 with the closest
        rivals, or 5 signals. For a table, only the first is shown. For a quantity,
        that is the furthest from the baseline.
      names: The names of a table's features, in place of the model's own. Columns of
        categories keep theirs.
      numbers: What to call each row of the explanation, after the word "row"; by
        default its position.
      ax: Where to draw; by default a new figure.
      truth: The true label of each row of the explanation, to show with its number.

    Returns:
      The axes that were drawn on.
    """
    if not isinstance(explanation, Explanation | Contributions | Sums):
        raise InputError(
            f"{type(explanation).__name__} have no figure; a tree's paths are text"
        )
    ax = given_or_new(ax)
    signals = explanation.schema is not None and explanation.schema.signal_shape
    if rows is None:
        rows = closest_calls(explanation)
    truth = None if truth is None else np.asarray(truth)
    if truth is not None and len(truth) != len(explanation.input):
        raise InputError(
            f"truth has {len(truth)} labels, for {len(explanation.input)} rows"
        )
    titles = {
        row: [f"row {row if numbers is None else numbers[row]}"]
        + ([] if truth is None else [f"true: {shorten(str(truth[row]))}"])
        for row in rows
    }
    first = " ".join(f"({t})" if i else t for i, t in enumerate(titles[rows[0]]))
    if isinstance(explanation, Sums):
        _sums(ax, explanation, rows[0], names, first)
    elif isinstance(explanation, Contributions):
        _contributions(ax, explanation, rows[0], names, first)
    elif explanation.input.ndim > 2:
        (_signals if signals else _images)(ax, explanation, titles)
        ax.set_title("Reconstructions by the winning model and its rival")
    else:
        _shares(ax, explanation, rows[0], names, first)
    return ax


def closest_calls(
    explanation: Explanation | Contributions | Sums, among: np.ndarray | None = None
) -> list[int]:
    """Returns the positions of the most doubtful rows, as many as a figure shows.

    `among` is a mask of the rows that may be picked.
    """
    order, schema = np.argsort(_doubts(explanation)), explanation.schema
    most = _MOST_TRACES if schema and schema.signal_shape else _MOST_ROWS
    return (order if among is None else order[among[order]])[:most].tolist()


def _doubts(explanation: Explanation | Contributions | Sums) -> np.ndarray:
    """Scores each row, so that the most doubtful gets the lowest score."""
    if isinstance(explanation, Sums):  # The furthest from an average row come first.
        return -np.abs(explanation.contributions.sum(1))
    if isinstance(explanation, Contributions):
        return explanation.margins
    winner, rival = explanation.distances.T
    return -winner / np.where(rival > 0, rival, np.inf)


def _with_reconstructions(explanation: Explanation, rows: list[int]) -> np.ndarray:
    parts = explanation.input[rows, None], explanation.reconstructions[rows]
    return np.concatenate(parts, axis=1)


def _images(ax: Axes, explanation: Explanation, titles: dict[int, list[str]]) -> None:
    images = _with_reconstructions(explanation, list(titles))
    images = np.clip(images, images[:, 0].min(), images[:, 0].max())
    mosaic(ax, [list(tiles) for tiles in ink(images, 2)], turn=True)
    caption(ax, [_captions(explanation, *each, "\n") for each in titles.items()])
    ax.set_yticks(range(3), ["Input", "Winner", "Rival"])
    ax.set_xlabel("Label (distance)")


def _signals(ax: Axes, explanation: Explanation, titles: dict[int, list[str]]) -> None:
    names = [_captions(explanation, *each, " ") for each in titles.items()]
    curves = _with_reconstructions(explanation, list(titles))
    colours = [["black", *_colours(explanation, row)] for row in titles]
    traces(ax, list(curves), names, colours, ["Input", "Winner", "Rival"])
    ax.set_ylabel("Label (distance)")


def _captions(explanation: Explanation, row: int, title: list[str], gap: str) -> str:
    roles = enumerate(("winner", "rival"))
    both = [f"{role}: {_caption(explanation, row, i, gap)}" for i, role in roles]
    return "\n".join([*title, *both])


def _contributions(
    ax: Axes, found: Contributions, row: int, names: Sequence[str] | None, title: str
) -> None:
    own = found.contributions[row]
    texts, bars = _weightiest(_cells(found, row, names), own, np.abs(own))
    texts, bars = [*texts, "(baseline)"], np.append(bars, found.baselines[row])
    sides = _colours(found, row)
    colours = [*(sides[int(bar < 0)] for bar in bars[:-1]), PALE]
    ax.barh(range(len(bars)), bars, color=colours)
    _name_bars(ax, texts)
    ax.axvline(0, color="black", linewidth=0.6)
    winner, rival = (shorten(str(label)) for label in found.labels[row])
    ax.set_xlabel(
        f"← for {rival}      Log of the odds      for {winner} →", parse_math=False
    )
    ax.set_title(
        f"Why {title} is {winner} and not {rival}: the bars add up to "
        f"{found.margins[row]:.2g}",
        parse_math=False,
    )


def _sums(
    ax: Axes, found: Sums, row: int, names: Sequence[str] | None, title: str
) -> None:
    own = found.contributions[row]
    texts, bars = _weightiest(_cells(found, row, names), own, np.abs(own))
    ax.barh(
        range(len(bars)), bars, color=[NEUTRAL if bar > 0 else PALE for bar in bars]
    )
    _name_bars(ax, texts)
    ax.axvline(0, color="black", linewidth=0.6)
    ax.set_xlabel(f"What each column adds to the baseline, {found.baselines[row]:,.6g}")
    ax.set_title(f"Why {title} gets {found.predictions[row]:,.6g}", parse_math=False)


def _shares(
    ax: Axes, found: Explanation, row: int, names: Sequence[str] | None, title: str
) -> None:
    if found.shares is None:
        squares = np.square(found.reconstructions[row] - found.input[row])
        shares = squares / np.maximum(squares.sum(1, keepdims=True), 1e-300)
    else:
        shares = found.shares[row]
    texts, bars = _weightiest(_cells(found, row, names), shares.T, shares.max(0))
    sides = [
        ax.barh(np.arange(len(bars)) + 0.4 * i - 0.2, bars[:, i], 0.4, color=colour)[0]
        for i, colour in enumerate(_colours(found, row))
    ]
    _name_bars(ax, texts)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel(f"Share of the squared distance from {title} to the model")
    ax.set_title("Where the winning model and its rival miss the row")
    roles = enumerate(("Winner", "Rival"))
    labels = [f"{role}: {_caption(found, row, i)}" for i, role in roles]
    legend_of(ax, sides, labels, title="Label (distance)")


def _colours(found: Explanation | Contributions, row: int) -> list[ColorType]:
    """The colours of a row's label and of its rival."""
    classes = np.unique(found.labels) if found.classes is None else found.classes
    palette = class_colours(classes)
    return [palette[label] for label in found.labels[row].tolist()]


def _cells(
    found: Explanation | Contributions | Sums, row: int, names: Sequence[str] | None
) -> list[str]:
    schema = found.schema or Schema(n_features=found.input.shape[1])
    if names is not None and not schema.levels:
        schema = dataclasses.replace(schema, names=tuple(map(str, names)))
    return describe_row(found.input[row], schema)


def _weightiest(
    texts: list[str], values: np.ndarray, sizes: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Keeps the entries of largest size, in order, and sums the rest into one."""
    order = np.argsort(-sizes, kind="stable")
    if len(order) <= _MOST_BARS + 1:
        return [texts[j] for j in order], values[order]
    shown, rest = order[:_MOST_BARS], order[_MOST_BARS:]
    return (
        [*(texts[j] for j in shown), f"(the other {len(rest)} columns)"],
        np.concatenate([values[shown], values[rest].sum(0, keepdims=True)]),
    )


def _name_bars(ax: Axes, texts: list[str]) -> None:
    ax.set_yticks(range(len(texts)), [shorten(t, 50) for t in texts], parse_math=False)
    ax.invert_yaxis()


def _caption(explanation: Explanation, row: int, i: int, gap: str = " ") -> str:
    label = shorten(str(explanation.labels[row, i]))
    return f"{label}{gap}({explanation.distances[row, i]:.3g})"
