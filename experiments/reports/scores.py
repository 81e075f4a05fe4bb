"""A trained model's scores and files, as any training script reports them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Classifier, Fitted, save
from jaxmargin.data.dataset import Rows, blocks, copy_rows
from jaxmargin.data.values import is_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import with_full_paths
from jaxmargin.fitting import Split
from jaxmargin.io import Prepared
from jaxmargin.predictors.classifier import class_numbers, map_rows

FILES = ("metrics.json", "model.npz", "flags.txt")

_MOST_PRINTED_CLASSES = 30


def measure(fitted: Fitted, whole: Split) -> dict[str, Any]:
    """A classifier's `score` on all the rows; or the variance that axes capture."""
    predictor = fitted.predictor
    if not isinstance(predictor, Classifier):
        has_shares = hasattr(predictor.model, "total_variance")
        return (
            {"captured_variance": float(predictor.shares.sum())} if has_shares else {}
        )
    if not whole.streamed:
        return score(fitted.data, predictor)
    matrices = {name: _blank_matrix(fitted.data) for name in whole.parts}
    for name, (rows, mask) in whole.parts.items():
        assert rows.y is not None
        for block in blocks(rows.x):
            if mask[block].any():
                some = Rows(x=copy_rows(rows.x, block)[mask[block]], source=rows.source)
                guess = map_rows(predictor, some, predictor.schema)[0]
                np.add.at(matrices[name], (rows.y[block][mask[block]], guess), 1)
    return _summarise(fitted.data, matrices)


def score(data: Prepared, classifier: Classifier) -> dict[str, Any]:
    """Error, balanced accuracy and confusion matrix, with every row counted once.

    The matrix is of the test rows, or without them of the training rows.
    """
    matrices = {name: _blank_matrix(data) for name in data.parts}
    for name, rows in data.parts.items():
        guess = class_numbers(classifier, rows.x)
        np.add.at(matrices[name], (np.asarray(rows.y), guess), 1)
    return _summarise(data, matrices)


def _blank_matrix(data: Prepared) -> np.ndarray:
    return np.zeros((len(data.classes) + len(data.test_only),) * 2, int)


def _summarise(data: Prepared, matrices: dict[str, np.ndarray]) -> dict[str, Any]:
    """`score`, from each part's confusion matrix."""
    labels = data.classes.tolist() + data.test_only.tolist()
    metrics: dict[str, Any] = {"train_error": None, "test_error": None}
    for name, matrix in matrices.items():
        right, sizes = matrix.diagonal(), matrix.sum(1)
        metrics[f"{name}_error"] = float((sizes - right).sum() / sizes.sum())
        recall = right[sizes > 0] / sizes[sizes > 0]
        metrics[f"{name}_balanced_accuracy"] = float(recall.mean())
        metrics[f"{name}_rows"] = int(sizes.sum())
    shown = matrices.get("test", matrices["train"])
    return metrics | {"classes": labels, "confusion_matrix": shown.tolist()}


def print_scores(metrics: dict[str, Any]) -> None:
    """Prints what `measure` found."""
    if "captured_variance" in metrics:
        print(f"The axes capture {metrics['captured_variance']:.2%} of the variance.")
    if "confusion_matrix" not in metrics:
        return
    for name in ("train", "validation", "test"):
        if f"{name}_balanced_accuracy" in metrics:
            print(
                f"{name.capitalize() + ' error':<17}{metrics[f'{name}_error']:7.2%}    "
                f"balanced accuracy {metrics[f'{name}_balanced_accuracy']:7.2%}"
            )
    labels = [str(label) for label in metrics["classes"]]
    if len(labels) > _MOST_PRINTED_CLASSES:
        print(f"\nThe confusion matrix of {len(labels)} classes is in metrics.json.")
        return
    part = "training" if metrics["test_error"] is None else "test"
    print(f"\nConfusion matrix of the {part} rows (a row for each true class):")
    table = [["", *labels]] + [
        [label, *map(str, row)]
        for label, row in zip(labels, metrics["confusion_matrix"], strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.rjust(w) for cell, w in zip(row, widths, strict=True)))


def as_text(text: str) -> str:
    """Keeps a spreadsheet from running a label or a name as a formula."""
    formula = text[:1] in "=+-@\t\r" and text.strip("+-") and not is_number(text)
    return f"'{text}" if formula else text


def write_metrics(folder: Path, metrics: dict[str, Any]) -> None:
    """Writes `metrics.json`."""
    text = json.dumps(metrics, indent=1, ensure_ascii=False)
    (folder / "metrics.json").write_text(text + "\n", encoding="utf-8")


def write_run(
    folder: Path, options: Any, predictor: Any, metrics: dict[str, Any]
) -> None:
    """Writes the `FILES` that every training script has."""
    save(folder / "model.npz", predictor)
    write_metrics(folder, metrics)
    flags = cli.flag_file(with_full_paths(options))
    (folder / "flags.txt").write_text(flags, encoding="utf-8")


def print_files(out: Path, others: Iterable[str], title: str = "Figures") -> None:
    """Says where a run's model and metrics are, and those `others` that it wrote."""
    print(f"\nModel:   {out / 'model.npz'}\nMetrics: {out / 'metrics.json'}")
    if written := [name for name in others if (out / name).exists()]:
        print(f"{title + ':':<9}{', '.join(written)} in {out}")
