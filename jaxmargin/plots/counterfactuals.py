"""Rows beside the nearby rows that get another label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxmargin.data.dataset import Schema
from jaxmargin.data.frames import rows_like
from jaxmargin.errors import InputError
from jaxmargin.plots.axes import given_or_new, shorten
from jaxmargin.plots.colours import class_colours
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.plots.tiles import caption, ink, mosaic, signed, signs, traces
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.spelling import column_names, spell_row, sum_by_column

_MOST_ROWS = 10
_MOST_COLUMNS = 7
_MOST_TRACES = 5


@with_fonts
def plot_counterfactuals(
    classifier: Classifier,
    x: Any,
    counterfactuals: Any,
    distances: Sequence[float] | None = None,
    numbers: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draws the first ten rows that have a counterfactual, each beside it.

    Images are shown with their change, and five signals as curves. For a table, each
    cell has a column's old and new value, and only the columns that change most are
    shown.

    Args:
      classifier: What labelled them.
      x: The rows, as for `Classifier.predict`.
      counterfactuals: What `Classifier.counterfactual` made of them.
      distances: How far each row moved, to show beside its labels.
      numbers: What to call each row; by default its position.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    schema = classifier.schema
    old, new = (
        np.asarray(rows_like(a, schema)[0].x, float) for a in (x, counterfactuals)
    )
    if old.shape != new.shape or np.isnan(new).all():
        raise InputError(
            "give one counterfactual for each row, and not all of them NaN"
        )
    shown = np.flatnonzero(~np.isnan(new).all(1))[:_MOST_ROWS]
    old, new, ax = old[shown], new[shown], given_or_new(ax)
    labels = np.c_[classifier.predict(old), classifier.predict(new)].astype(str)
    captions = [
        f"row {row if numbers is None else numbers[row]}\n"
        + "\n→ ".join(shorten(label, 14) for label in pair)
        + ("" if distances is None else f"\nmoved {distances[row]:.3g}")
        for row, pair in zip(shown, labels, strict=True)
    ]
    if schema.signal_shape is not None:
        pairs = np.stack([old, new], axis=1).reshape(len(old), 2, *schema.signal_shape)
        names = [text.replace("\n→", " →") for text in captions[:_MOST_TRACES]]
        palette = class_colours(classifier.classes.astype(str))
        colours = [[palette[label] for label in pair] for pair in labels]
        traces(ax, [*pairs[:_MOST_TRACES]], names, colours, ["Row", "Counterfactual"])
    else:
        if schema.image_shape is None:
            _table(ax, old, new, classifier.scaling.gain, schema)
        else:
            _images(ax, old, new, schema.image_shape)
        caption(ax, captions)
    ax.set_title("Rows beside the nearest rows found that get another label")
    return ax


def _images(ax: Axes, old: np.ndarray, new: np.ndarray, shape: tuple[int, ...]) -> None:
    pairs = ink(np.stack([old, new], axis=1).reshape(len(old), 2, *shape), 2)
    changes = [signed(change, shape) for change in new - old]
    mosaic(ax, [[*pair, c] for pair, c in zip(pairs, changes, strict=True)], turn=True)
    ax.set_yticks(range(3), ["Row", "Counterfactual", f"Change\n({signs(shape)})"])


def _table(
    ax: Axes, old: np.ndarray, new: np.ndarray, gain: np.ndarray, schema: Schema
) -> None:
    sizes = sum_by_column(np.abs(np.nan_to_num(new - old)) * gain, schema)
    shares = sizes / np.maximum(sizes.max(1, keepdims=True), 1e-300)
    columns = np.argsort(-(shares**4).sum(0), kind="stable")[:_MOST_COLUMNS]
    ax.imshow(shares[:, columns].T, cmap="Greys", vmin=0, vmax=2.5, aspect="auto")
    for i, pair in enumerate(zip(old, new, strict=True)):
        before, after = (spell_row(row, schema, 5) for row in pair)
        for place, j in enumerate(columns):
            cells = dict.fromkeys([before[j], after[j]])
            text = "\n→ ".join(shorten(cell, 14) for cell in cells)
            style: Any = {"ha": "center", "va": "center", "fontsize": "small"}
            ax.text(i, place, text, parse_math=False, **style)
    names = column_names(schema)
    labels = [shorten(names[j], 30) for j in columns]
    ax.set_yticks(range(len(columns)), labels, parse_math=False)
    ax.set_xlabel(
        f"{len(columns)} of {len(names)} columns. Darker cells change more, in the "
        "model's units."
    )
