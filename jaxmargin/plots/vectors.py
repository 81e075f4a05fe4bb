"""A classifier's centroids and tangents: as images, as curves, or as a heat map."""

import numpy as np
from matplotlib.axes import Axes

from jaxmargin.plots.axes import given_or_new, shorten
from jaxmargin.plots.colours import class_colours
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.plots.tiles import caption, heat_map, ink, mosaic, signed, signs, traces
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.explaining import restore

_MOST_ROWS = 30
_MOST_COLUMNS = 20
_MOST_TRACES = 12
_ALONG = 0.15  # How far a signal is moved along a tangent, over its own length.


@with_fonts
def plot_centroids(classifier: Classifier, ax: Axes | None = None) -> Axes:
    """Draws the centroids of a tangent classifier's first 30 classes.

    Centroids of images are drawn as images, and those of signals as curves, in the
    user's units. Those of a table are drawn as a heat map of scaled values.

    Args:
      classifier: A classifier that holds a `TangentModel`.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    centroids = np.asarray(classifier.model.vectors)[:, 0]
    groups = _models_by_class(classifier)
    if classifier.schema.signal_shape is not None:
        signals = restore(classifier, centroids)
        palette = class_colours(classifier.classes.astype(str))
        colours = [[palette[name]] * len(models) for name, models in groups.items()]
        rows = [signals[models] for models in groups.values()]
        traces(ax, rows, [*map(shorten, groups)], colours)
    elif classifier.schema.image_shape is None:
        each = max(1, _MOST_ROWS // len(groups))
        shown = [(name, m) for name, models in groups.items() for m in models[:each]]
        values, names = centroids[[m for _, m in shown]], [shorten(n) for n, _ in shown]
        heat_map(ax, values, names, classifier.schema, "Scaled value")
        ax.set_ylabel("Class")
    else:
        images = ink(restore(classifier, centroids), 1)
        mosaic(ax, [list(images[models]) for models in groups.values()], turn=True)
        caption(ax, [*map(shorten, groups)])
        ax.set(xlabel="Class", yticks=[])
    ax.set_title("Centroids")
    return ax


@with_fonts
def plot_tangents(classifier: Classifier, ax: Axes | None = None) -> Axes:
    """Draws the tangents of the first model of each class, for up to 30 classes.

    For images, up to 20 tangents are drawn beside their centroid. For signals, a few
    are drawn as the centroid moved both ways. For a table, they are a heat map.

    Args:
      classifier: A classifier that holds a `TangentModel`.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    first = {name: models[0] for name, models in _models_by_class(classifier).items()}
    vectors = np.asarray(classifier.model.vectors)[list(first.values())]
    if classifier.schema.signal_shape is not None:
        _moved_signals(ax, classifier, vectors, list(first))
    elif classifier.schema.image_shape is None:
        tangents = vectors[:, 1 : 1 + max(1, _MOST_ROWS // len(first))]
        names = [
            f"{shorten(name)}: T{j + 1}"
            for name in first
            for j in range(tangents.shape[1])
        ]
        values = tangents.reshape(-1, vectors.shape[-1])
        heat_map(ax, values, names, classifier.schema, "Component")
        ax.set_ylabel("Class")
    else:
        vectors = vectors[:, : 1 + _MOST_COLUMNS]
        centroids = ink(restore(classifier, vectors[:, 0]), 1)
        ahead, behind = (
            restore(classifier, vectors[:, :1] + sign * vectors[:, 1:] / 10)
            for sign in (1, -1)
        )
        tiles = [
            [centroid, *(signed(change, change.shape) for change in changes)]
            for centroid, changes in zip(centroids, ahead - behind, strict=True)
        ]
        mosaic(ax, tiles, turn=False)
        names = ["C", *map(str, range(1, vectors.shape[1]))]
        ax.set_xticks(range(len(names)), names)
        ax.set_yticks(range(len(first)), [*map(shorten, first)], parse_math=False)
        key = signs(classifier.schema.image_shape)
        ax.set(xlabel=f"Centroid, then tangents ({key})", ylabel="Class")
    ax.set_title("Tangents of each class's first model")
    return ax


def _models_by_class(classifier: Classifier) -> dict[str, np.ndarray]:
    labels = np.asarray(classifier.model.labels)
    return {
        str(classifier.classes[label]): np.flatnonzero(labels == label)[:_MOST_COLUMNS]
        for label in np.unique(labels[labels >= 0])[:_MOST_ROWS]
    }


def _moved_signals(
    ax: Axes, classifier: Classifier, vectors: np.ndarray, classes: list[str]
) -> None:
    rows, names, colours = [], [], []
    palette = class_colours(classifier.classes.astype(str))
    for name, model in zip(classes[:_MOST_TRACES], vectors, strict=False):
        own = restore(classifier, model[0])
        for j, tangent in enumerate(
            model[1 : 1 + max(1, _MOST_TRACES // len(classes))]
        ):
            change = restore(classifier, model[0] + tangent) - own
            spread = np.linalg.norm(own - own.mean(1, keepdims=True)) or 1
            change *= _ALONG * spread / (np.linalg.norm(change) or 1)
            rows.append(np.stack([own, own + change, own - change]))
            names.append(f"{shorten(name)}: T{j + 1}")
            colours.append(["black", palette[name], palette[name]])
    if rows:
        traces(ax, rows, names, colours, ["Centroid", "+ tangent", "- tangent"])
    else:
        ax.set_axis_off()
