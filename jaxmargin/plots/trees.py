"""A tree as a diagram, and for two features as regions of the plane."""

import dataclasses
import textwrap
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike

from jaxmargin.errors import InputError
from jaxmargin.plots.axes import given_or_new, legend_of, shorten, size_of
from jaxmargin.plots.colours import colour_of
from jaxmargin.plots.fonts import readable, with_fonts
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.foreign_trees import tree_of
from jaxmargin.predictors.rules import node_classes, node_texts
from jaxmargin.trees.structure import Draft

_POINTS = 8
_GAP = 16  # Between boxes, in points.
_LINE, _LONGEST = 32, 80  # In letters: of a line in a box, and of a name.
_AXES_SHARE = 0.77  # Of a figure's width and height, before its layout is worked out.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Diagram:
    """A layout of a tree's top levels as boxes that do not overlap, in points.

    Attributes:
      texts: What each box says, by its node.
      places: The middle of each box, from the top left corner.
      opened: The nodes whose children are shown.
      size: The width and the height of it all.
    """

    texts: dict[int, str]
    places: dict[int, tuple[float, float]]
    opened: list[int]
    size: tuple[float, float]

    @property
    def inches(self) -> tuple[float, float]:
        """The size of a figure in which the text needs no shrinking."""
        return max(5, self.size[0] / 72 / _AXES_SHARE), self.size[1] / 72 / _AXES_SHARE

    @classmethod
    def of(cls, classifier: Classifier, depth: int = 3) -> Self:
        """Lays out the top `depth` levels, giving each subtree a strip of its own."""
        tree = tree_of(classifier)
        draft, said = Draft.of(tree), node_texts(_briefly(classifier), 3, "\n", 4)
        n_leaves, depths = draft.sum_up(1 * ~draft.inner), {0: 0}
        for d, level in enumerate(draft.levels()[:depth], 1):
            depths |= dict.fromkeys(draft.children[level].ravel().tolist(), d)
        opened = sorted(n for n, d in depths.items() if draft.inner[n] and d < depth)
        texts = {}
        for node in depths:
            text = "\n(".join(said[node].rsplit(" (", 1))
            if node in opened:
                margin = f"\nmargin {tree.margin[node]:.2g}"
                text = said[node] + margin * bool(np.isfinite(tree.margin[node]))
            elif draft.inner[node]:
                text = f"{n_leaves[node]} leaves"
            lines = (textwrap.fill(line, _LINE) for line in readable(text).splitlines())
            texts[node] = "\n".join(lines)

        sizes = {node: size_of(text, _POINTS) for node, text in texts.items()}
        strips = {node: 1.05 * width + _GAP for node, (width, _) in sizes.items()}
        for node in opened[::-1]:  # Children come after their parents.
            strips[node] = max(
                strips[node], sum(strips[c] for c in draft.children[node])
            )
        step = max(height for _, height in sizes.values()) + 2 * _GAP
        places = {0: (strips[0] / 2, step / 2)}
        for node in opened:
            (left, right), (x, y) = draft.children[node].tolist(), places[node]
            places[left] = x - strips[right] / 2, y + step
            places[right] = x + strips[left] / 2, y + step
        size = strips[0], step * (1 + max(depths.values()))
        return cls(texts=texts, places=places, opened=opened, size=size)


def _briefly(classifier: Classifier) -> Classifier:
    """Returns the classifier with long labels, names and categories shortened."""
    schema = classifier.schema
    cut: dict[str, Any] = {
        field: tuple(text and shorten(text, _LONGEST) for text in listed)
        for field in ("names", "levels")
        if (listed := getattr(schema, field))
    }
    return dataclasses.replace(
        classifier,
        classes=np.array([shorten(str(c), _LONGEST) for c in classifier.classes]),
        schema=dataclasses.replace(schema, **cut),
    )


@with_fonts
def plot_tree(classifier: Classifier, depth: int = 3, ax: Axes | None = None) -> Axes:
    """Draws the top of a tree as a diagram. A row goes left if the condition holds.

    A plane shows its four weightiest terms, and its margin in the scaled space.

    Args:
      classifier: A classifier that holds a tree.
      depth: How many levels of planes to show. A deeper subtree is drawn as one box,
        with its number of leaves.
      ax: Where to draw; by default a new figure that is large enough. The text shrinks
        to fit smaller axes.

    Returns:
      The axes that were drawn on.

    Raises:
      InputError: The classifier does not hold a tree.
    """
    tree, diagram = tree_of(classifier), Diagram.of(classifier, depth)
    ax, (width, height) = given_or_new(ax, diagram.inches), diagram.size
    room = np.array(ax.get_window_extent().size) * 72 / ax.figure.dpi
    style: Any = {"size": _POINTS * min(1, *room / diagram.size), "ha": "center"}
    children, numbers = np.asarray(tree.children), node_classes(classifier)
    for node, text in diagram.texts.items():
        label = int(numbers[node])
        colour = "lightgrey" if children[node, 0] else colour_of(label)
        if node in diagram.opened:
            colour = "grey"
            for child, word in zip(children[node], ("yes", "no"), strict=True):
                ends = np.array([diagram.places[node], diagram.places[child]])
                ax.plot(*ends.T, color="grey", linewidth=0.8)
                if node == 0:
                    x, y = ends.mean(0)
                    side = "right" if word == "yes" else "left"
                    ax.text(x, y, f" {word} ", va="bottom", **style | {"ha": side})
        box = {"boxstyle": "round", "fc": "white", "ec": colour, "lw": 1.5}
        x, y = diagram.places[node]
        ax.text(x, y, text, va="center", bbox=box, parse_math=False, **style)
    ax.set(xlim=(0, width), ylim=(height, 0))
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


@with_fonts
def plot_regions(
    classifier: Classifier, x: ArrayLike, y: ArrayLike, ax: Axes | None = None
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
    ax, draft, numbers = given_or_new(ax), Draft.of(tree), node_classes(classifier)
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
            colour = colour_of(int(numbers[node]))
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
            x[y == label, 0], x[y == label, 1], s=10, color=colour_of(number), zorder=3
        )
        for number, label in enumerate(classifier.classes)
    ]
    if len(dots) <= 12:
        labels = [shorten(str(label)) for label in classifier.classes]
        legend_of(ax, dots, labels)
    names = [shorten(name, 60) for name in classifier.schema.feature_names]
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax
