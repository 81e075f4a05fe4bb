"""Why a tangent classifier chose its labels."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from jaxmargin.plots.axes import given_or_new
from jaxmargin.plots.vectors import ink, mosaic
from jaxmargin.predictors.classifier import Explanation

_MOST_ROWS = 10
_MOST_TICKS = 40


def plot_explanation(
    explanation: Explanation,
    rows: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    numbers: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws rows beside their reconstructions by the winning model and by its rival.

    Args:
      explanation: From `Classifier.explain`.
      rows: The positions of the rows to show; by default the 10 with the closest
        rivals. For a table, only the first is shown.
      names: The names of a table's features.
      numbers: What to call each row of the explanation; by default its position.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    if rows is None:
        winner, rival = explanation.distances.T
        closest = np.argsort(-winner / np.where(rival > 0, rival, np.inf))
        rows = closest[:_MOST_ROWS].tolist()
    titles = {row: f"row {row if numbers is None else numbers[row]}" for row in rows}
    if explanation.input.ndim > 2:
        _images(ax, explanation, titles)
    else:
        _features(ax, explanation, rows[0], names)
        ax.set_xlabel(f"Features of {titles[rows[0]]}")
    ax.set_title("Reconstructions by the winning model and its rival")
    return ax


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


def _features(
    ax: Axes, explanation: Explanation, row: int, names: Sequence[str] | None
) -> None:
    seen = explanation.input[row]
    places = np.arange(len(seen))
    for i, role in enumerate(("Winner", "Rival")):
        miss = explanation.reconstructions[row, i] - seen
        label = f"{role}: {_caption(explanation, row, i)}"
        ax.bar(places + 0.4 * i - 0.2, miss, 0.4, label=label)
    ticks = places[:: -(-len(seen) // _MOST_TICKS)]
    labels = [f"{names[j][:30] if names else j} = {seen[j]:.3g}" for j in ticks]
    ax.set_xticks(ticks, labels, rotation=90, parse_math=False)
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set_ylabel("Reconstruction less input")
    for text in ax.legend(title="Label (distance)").get_texts():
        text.set_parse_math(False)


def _caption(explanation: Explanation, row: int, i: int) -> str:
    return f"{explanation.labels[row, i]} ({explanation.distances[row, i]:.3g})"
