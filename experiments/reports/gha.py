"""What the gha script reports: the axes' variances, the rows' coordinates, figures."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Fitted, InputError, Projector
from jaxmargin.data.dataset import Dataset, Rows, gather_rows
from jaxmargin.experiments.reports.places import row_numbers
from jaxmargin.predictors.projector import project_blocks

FIGURES = ("captured.png", "spectrum.png", "components.png", "projections.png")
TABLES = ("projections.npy", "test_projections.npy")

_MOST_POINTS = 5000


def measure(folder: Path, fitted: Fitted, dataset: Dataset) -> dict[str, Any]:
    """Writes the rows' coordinates, and returns the entries of `metrics.json`."""
    projector, axes = fitted.predictor, fitted.predictor.model
    if not axes.total_variance:
        raise InputError(f"{dataset.train.source}: every feature is constant")
    _write_coordinates(folder / TABLES[0], projector, dataset.train)
    test = dataset.test and _write_coordinates(
        folder / TABLES[1], projector, dataset.test
    )
    products, history = axes.vectors @ axes.vectors.T, fitted.progress.history
    captured, total = history["info.captured"][1:], history["info.total"][1:]
    return {
        "captured_variance": float(projector.shares.sum()),
        "test_captured_variance": test,
        "eigenvalues": axes.eigenvalues.tolist(),
        "variance_shares": projector.shares.tolist(),
        "total_variance": float(axes.total_variance),
        "orthonormality_error": np.abs(products - np.eye(len(products))).max(),
        **fitted.details,
        **dataclasses.asdict(fitted.config),
        "learning_rate": fitted.hyper.learning_rate,
        "captured_by_epoch": (captured / np.where(total == 0, 1, total)).tolist(),
    }


def _write_coordinates(path: Path, projector: Projector, rows: Rows) -> float:
    """Writes an .npy block by block. Returns the share of variance that it keeps."""
    shape = len(rows.x), len(projector.shares)
    start = np.lib.format.open_memmap(path, "w+", float, shape).offset
    kept = total = 0.0
    # Pages written through the map would stay in memory, and crash on a full disk.
    with path.open("r+b") as file:
        file.seek(start)
        for x, y in project_blocks(projector, rows, projector.schema):
            file.write(y.tobytes())
            kept, total = kept + float(np.vdot(y, y)), total + float(np.vdot(x, x))
    return kept / total if total else 1.0


def draw(folder: Path, projector: Projector, rows: Rows, captured: list[float]) -> None:
    """Writes the `FIGURES`, from the coordinates that `measure` wrote."""
    from jaxmargin.plots import components as plots
    from jaxmargin.plots.axes import saved_axes

    n = len(rows.x)
    shown = np.random.default_rng(0).choice(n, min(n, _MOST_POINTS), replace=False)
    shown.sort()
    y = np.load(folder / TABLES[0], mmap_mode="r")
    points = gather_rows(y, shown)
    with saved_axes(folder / "captured.png") as ax:
        plots.plot_captured(captured, ax)
    with saved_axes(folder / "spectrum.png") as ax:
        plots.plot_spectra({"GHA": projector.model.eigenvalues}, ax)
    with saved_axes(folder / "components.png", (8, 6)) as ax:
        plots.plot_components(projector.model.vectors, projector.schema, ax)
    with saved_axes(folder / "projections.png") as ax:
        labels = None if rows.y is None else rows.y[shown]
        plots.plot_coordinates(points, labels, row_numbers(rows)[shown], ax)


def print_scores(metrics: dict[str, Any]) -> None:
    """Prints what `measure` found."""
    print(
        f"GHA, {metrics['n_components']} component(s): {metrics['epochs']} epoch(s) in "
        f"batches of {metrics['batch_size']}, {metrics['train_seconds']:.1f} s\n\n"
        "Axis   Eigenvalue     Share  Cumulative"
    )
    shares = metrics["variance_shares"]
    for i, value in enumerate(metrics["eigenvalues"]):
        print(f"{i + 1:4}{value:13.6g}{shares[i]:10.2%}{sum(shares[: i + 1]):12.2%}")
    if (test := metrics["test_captured_variance"]) is not None:
        print(f"\nThe axes capture {test:.2%} of the test rows' variance.")
