"""A classifier's centroids and tangents: as images, or for a table as a heat map."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes

from jaxmargin.plots.axes import given_or_new
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.explaining import restore

_MOST_ROWS = 30
_MOST_COLUMNS = 20


def plot_centroids(classifier: Classifier, ax: Axes | None = None) -> Axes:
    """Draws the centroids of a tangent classifier's first 30 classes.

    Centroids of images are drawn as images, in the user's units. Those of a table are
    drawn as a heat map of scaled values.

    Args:
      classifier: A classifier that holds a `TangentModel`.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    centroids = np.asarray(classifier.model.vectors)[:, 0]
    groups = _models_by_class(classifier)
    if classifier.schema.image_shape is None:
        each = max(1, _MOST_ROWS // len(groups))
        shown = [(name, m) for name, models in groups.items() for m in models[:each]]
        values = centroids[[m for _, m in shown]]
        _heat_map(ax, values, [name for name, _ in shown], classifier, "Scaled value")
    else:
        images = ink(restore(classifier, centroids), 1)
        mosaic(ax, [list(images[models]) for models in groups.values()], turn=True)
        ax.set_xticks(range(len(groups)), list(groups), parse_math=False)
        ax.set(xlabel="Class", yticks=[])
    ax.set_title("Centroids")
    return ax


def plot_tangents(classifier: Classifier, ax: Axes | None = None) -> Axes:
    """Draws the tangents of the first model of each class, for up to 30 classes.

    For images, up to 20 tangents are drawn beside their centroid. For a table, they are
    drawn as a heat map.

    Args:
      classifier: A classifier that holds a `TangentModel`.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    ax = given_or_new(ax)
    first = {name: models[0] for name, models in _models_by_class(classifier).items()}
    vectors = np.asarray(classifier.model.vectors)[list(first.values())]
    if classifier.schema.image_shape is None:
        tangents = vectors[:, 1 : 1 + max(1, _MOST_ROWS // len(first))]
        names = [
            f"{name}: T{j + 1}" for name in first for j in range(tangents.shape[1])
        ]
        values = tangents.reshape(-1, vectors.shape[-1])
        _heat_map(ax, values, names, classifier, "Component")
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
        ax.set_yticks(range(len(first)), list(first), parse_math=False)
        ax.set(xlabel="Centroid, then tangents (red +, blue -)", ylabel="Class")
    ax.set_title("Tangents of each class's first model")
    return ax


def _models_by_class(classifier: Classifier) -> dict[str, np.ndarray]:
    labels = np.asarray(classifier.model.labels)
    return {
        str(classifier.classes[label]): np.flatnonzero(labels == label)[:_MOST_COLUMNS]
        for label in np.unique(labels[labels >= 0])[:_MOST_ROWS]
    }


def ink(images: np.ndarray, leading: int) -> np.ndarray:
    """RGBA tiles on one grey scale, of images that have so many `leading` axes."""
    images = images.reshape(*images.shape[: leading + 2], -1).mean(-1)
    low, high = np.quantile(images, [0.005, 0.995])
    return matplotlib.colormaps["gray_r"]((images - low) / ((high - low) or 1))


def signed(row: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An RGBA tile that is red where the image is positive, and blue where negative."""
    image = row.reshape(*shape[:2], -1).mean(-1)
    return matplotlib.colormaps["RdBu_r"](0.5 + image / (2 * np.abs(image).max() or 1))


def mosaic(ax: Axes, tiles: list[list[np.ndarray]], *, turn: bool) -> None:
    """Draws RGBA tiles at whole coordinates: a list a row, or turned, a column."""
    height, width, _ = tiles[0][0].shape
    grid = np.zeros((len(tiles), max(map(len, tiles)), height + 2, width + 2, 4))
    for i, row in enumerate(tiles):
        grid[i, : len(row), 1:-1, 1:-1] = row
    grid = grid.swapaxes(0, 1) if turn else grid
    rows, columns = grid.shape[:2]
    ax.imshow(
        grid.swapaxes(1, 2).reshape(rows * (height + 2), -1, 4),
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
        aspect=(height + 2) / (width + 2),
        interpolation="nearest",
    )
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)


def _heat_map(
    ax: Axes, values: np.ndarray, rows: Sequence[str], classifier: Classifier, unit: str
) -> None:
    if not len(values):
        ax.set_axis_off()
        return
    reach = np.abs(values).max() or 1
    image = ax.imshow(values, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=unit)
    ax.set_yticks(range(len(rows)), rows, parse_math=False)
    schema = classifier.schema
    names = schema.feature_names
    ticks = range(0, len(names), -(-len(names) // 40))
    labels = [str(names[j])[:30] for j in ticks]
    ax.set_xticks(ticks, labels, rotation=90, parse_math=False)
    ax.set(xlabel="Feature", ylabel="Class")
