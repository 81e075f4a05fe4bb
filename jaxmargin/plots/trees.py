"""A tree as a diagram, and for two features as regions of the plane."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from jaxmargin.errors import InputError
from jaxmargin.plots.axes import given_or_new
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.foreign_trees import tree_of
from jaxmargin.predictors.rules import node_texts
from jaxmargin.trees.structure import Draft


def _colour(label: int) -> Any:
    return colormaps["tab20"]((2 * label + label // 10) % 20)


def plot_tree(classifier: Classifier, depth: int = 3, ax: Axes | None = None) -> Axes:
    """Draws the top of a tree as a diagram. A row goes left if the condition holds.

    A plane shows its four weightiest terms, and its margin in the scaled space.

    Args:
      classifier: A classifier that holds a tree.
      depth: How many levels of planes to show. A deeper subtree is drawn as one box,
        with its number of leaves.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.

    Raises:
      InputError: The classifier does not hold a tree.
    """
    ax = given_or_new(ax)
    tree, texts = tree_of(classifier), node_texts(classifier, 3, "\n", most_terms=4)
    draft, counts = Draft.of(tree), np.asarray(tree.counts)
    n_leaves = draft.sum_up(1 * ~draft.inner)
    depths = {0: 0}
    for d, level in enumerate(draft.levels()[:depth], 1):
        depths |= dict.fromkeys(draft.children[level].ravel().tolist(), d)
    opened = [n for n, d in depths.items() if draft.inner[n] and d < depth]
    across = {n: float(i) for i, n in enumerate(sorted(depths.keys() - opened))}
    for node in sorted(opened, reverse=True):
        across[node] = sum(across[child] for child in draft.children[node]) / 2

    for node, down in depths.items():
        text, colour = (
            texts[node].replace(" (", "\n(", 1),
            _colour(counts[node].argmax()),
        )
        if node in opened:
            text, colour = texts[node], "grey"
            if np.isfinite(tree.margin[node]):
                text += f"\nmargin {tree.margin[node]:.2g}"
            for child, word in zip(draft.children[node], ("yes", "no"), strict=True):
                ends = np.array([[across[node], across[child]], [down, down + 1]])
                ax.plot(*ends, color="grey", linewidth=0.8)
                if node == 0:
                    ax.annotate(
                        word,
                        tuple(ends.mean(1)),
                        size=8,
                        ha="center",
                        backgroundcolor="w",
                    )
        elif draft.inner[node]:
            text, colour = f"{n_leaves[node]} leaves", "lightgrey"
        box = {
            "boxstyle": "round",
            "facecolor": "white",
            "edgecolor": colour,
            "lw": 1.5,
        }
        ax.text(
            across[node],
            down,
            text,
            size=8,
            ha="center",
            va="center",
            bbox=box,
            parse_math=False,
        )
    ax.set(
        xlim=(-0.6, max(across.values()) + 0.6), ylim=(max(depths.values()) + 0.3, -0.5)
    )
    ax.set_axis_off()
    return ax


def _clipped(corners: np.ndarray, w: np.ndarray, b: float) -> np.ndarray:
    """The part of a convex polygon in which w·x + b ≤ 0."""
    values, kept = corners @ w + b, []
    for i, corner in enumerate(corners):
        if (values[i - 1] <= 0) != (values[i] <= 0):
            share = values[i] / (values[i] - values[i - 1])
            kept.append(corner + share * (corners[i - 1] - corner))
        if values[i] <= 0:
            kept.append(corner)
    return np.reshape(kept, (-1, 2))


def plot_regions(
    classifier: Classifier, x: Any, y: Any, ax: Axes | None = None
) -> Axes:
    """Draws how a tree of two features divides the plane, with rows on top.

    Each leaf's region has the colour of its class, and each margin is a grey band.

    Args:
      classifier: A classifier that holds a tree.
      x: The rows to show, (rows, 2), in the user's units. They set the plot's limits.
      y: Their labels, (rows,), as they appear in `classifier.classes`.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.

    Raises:
      InputError: The classifier does not hold a tree, or has other than two features.
    """
    tree, scaling = tree_of(classifier), classifier.scaling
    x, y = np.asarray(x, float), np.asarray(y)
    if tree.n_features != 2:
        raise InputError(f"regions need 2 features, and the tree has {tree.n_features}")
    ax, draft = given_or_new(ax), Draft.of(tree)
    low, high = np.nanmin(x, axis=0), np.nanmax(x, axis=0)
    room = np.where(high > low, (high - low) / 20, 1)
    (left, bottom), (right, top) = low - room, high + room
    cells = {0: np.array([[left, bottom], [right, bottom], [right, top], [left, top]])}

    def fill(corners: np.ndarray, **style: Any) -> None:
        if len(corners) > 1:
            ax.add_patch(Polygon(corners, **style))

    for node, inner in enumerate(draft.inner):
        cell = cells.pop(node)
        if not inner:
            colour = _colour(int(tree.counts[node].argmax()))
            fill(cell, facecolor=(colour, 0.18), edgecolor="black", linewidth=0.7)
            continue
        w = draft.w[node] * scaling.gain
        b = draft.b[node] - w @ scaling.offset
        for child, sign in zip(draft.children[node], (1, -1), strict=True):
            cells[child] = _clipped(cell, sign * w, sign * b)
        reach = np.nan_to_num(tree.margin[node]) * np.hypot(*draft.w[node])
        band = _clipped(_clipped(cell, w, b - reach), -w, -b - reach)
        fill(band, facecolor="black", alpha=0.2, linewidth=0)
    dots = [
        ax.scatter(
            x[y == label, 0], x[y == label, 1], s=10, color=_colour(number), zorder=3
        )
        for number, label in enumerate(classifier.classes)
    ]
    if len(dots) <= 12:
        labels = [str(label) for label in classifier.classes]
        for text in ax.legend(dots, labels, fontsize=8).get_texts():
            text.set_parse_math(False)
    names = classifier.schema.feature_names
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax
