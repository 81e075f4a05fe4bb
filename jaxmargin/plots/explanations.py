"""Why a classifier chose its labels."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxmargin.data.dataset import Schema
from jaxmargin.errors import InputError
from jaxmargin.plots.axes import given_or_new, shorten
from jaxmargin.plots.vectors import ink, mosaic
from jaxmargin.predictors.explanations import Contributions, Explanation
from jaxmargin.predictors.spelling import describe_row

_MOST_ROWS = 10
_MOST_BARS = 15


def plot_explanation(
    explanation: Explanation | Contributions,
    rows: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    numbers: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws why rows got their labels and not their rivals'.

    For a prototype model, bars show what each column adds. For a tangent model, they
    show each column's share of the distances to the winner and to the rival; images are
    drawn beside their reconstructions by those two.

    Args:
      explanation: From `Classifier.explain`.
      rows: The positions of the rows to show; by default the 10 with the closest
        rivals. For a table, only the first is shown.
      names: The names of a table's features, in place of the model's own. Columns of
        categories keep theirs.
      numbers: What to call each row of the explanation; by default its position.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    if not isinstance(explanation, Explanation | Contributions):
        raise InputError(
            f"{type(explanation).__name__} have no figure; a tree's paths are text"
        )
    ax = given_or_new(ax)
    if rows is None:
        rows = np.argsort(_doubts(explanation))[:_MOST_ROWS].tolist()
    titles = {row: f"row {row if numbers is None else numbers[row]}" for row in rows}
    if isinstance(explanation, Contributions):
        _contributions(ax, explanation, rows[0], names, titles[rows[0]])
    elif explanation.input.ndim > 2:
        _images(ax, explanation, titles)
        ax.set_title("Reconstructions by the winning model and its rival")
    else:
        _shares(ax, explanation, rows[0], names, titles[rows[0]])
    return ax


def _doubts(explanation: Explanation | Contributions) -> np.ndarray:
    """Numbers that are lowest for the closest calls."""
    if isinstance(explanation, Contributions):
        return explanation.margins
    winner, rival = explanation.distances.T
    return -winner / np.where(rival > 0, rival, np.inf)


def _images(ax: Axes, explanation: Explanation, titles: dict[int, str]) -> None:
    rows = list(titles)
    seen = explanation.input[rows]
    images = np.concatenate([seen[:, None], explanation.reconstructions[rows]], axis=1)
    images = np.clip(images, seen.min(), seen.max())
    mosaic(ax, [list(tiles) for tiles in ink(images, 2)], turn=True)
    captions = [
        "\n".join([titles[row], *(_caption(explanation, row, i) for i in (0, 1))])
        for row in rows
    ]
    ax.set_xticks(range(len(rows)), captions, parse_math=False, fontsize="small")
    ax.set_yticks(range(3), ["Input", "Winner", "Rival"])
    ax.set_xlabel("Label (distance) of the winner and the rival")


def _contributions(
    ax: Axes, found: Contributions, row: int, names: Sequence[str] | None, title: str
) -> None:
    own = found.contributions[row]
    texts, bars = _weightiest(_cells(found, row, names), own, np.abs(own))
    texts, bars = [*texts, "(baseline)"], np.append(bars, found.baselines[row])
    colours = [*np.where(bars[:-1] < 0, "C1", "C0"), "0.6"]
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


def _shares(
    ax: Axes, found: Explanation, row: int, names: Sequence[str] | None, title: str
) -> None:
    if found.shares is None:
        squares = np.square(found.reconstructions[row] - found.input[row])
        shares = squares / np.maximum(squares.sum(1, keepdims=True), 1e-300)
    else:
        shares = found.shares[row]
    texts, bars = _weightiest(_cells(found, row, names), shares.T, shares.max(0))
    for i, role in enumerate(("Winner", "Rival")):
        label = f"{role}: {_caption(found, row, i)}"
        ax.barh(np.arange(len(bars)) + 0.4 * i - 0.2, bars[:, i], 0.4, label=label)
    _name_bars(ax, texts)
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    ax.set_xlabel(f"Share of the squared distance from {title} to the model")
    ax.set_title("Where the winning model and its rival miss the row")
    for text in ax.legend(title="Label (distance)").get_texts():
        text.set_parse_math(False)


def _cells(
    found: Explanation | Contributions, row: int, names: Sequence[str] | None
) -> list[str]:
    schema = found.schema or Schema(n_features=found.input.shape[1])
    if names is not None and not schema.levels:
        schema = dataclasses.replace(schema, names=tuple(map(str, names)))
    return describe_row(found.input[row], schema)


def _weightiest(
    texts: list[str], values: np.ndarray, sizes: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """The largest entries in order, and then the sum of any others."""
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


def _caption(explanation: Explanation, row: int, i: int) -> str:
    return f"{explanation.labels[row, i]} ({explanation.distances[row, i]:.3g})"
