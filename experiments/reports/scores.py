"""A classifier's scores, as `metrics.json` holds them and as a script prints them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from jaxmargin.io import Prepared
from jaxmargin.io.readers.cells import is_number

_MOST_PRINTED_CLASSES = 30


def score(data: Prepared, predict: Callable[[Array], Array]) -> dict[str, Any]:
    """Error, balanced accuracy and confusion matrix, with every row counted once.

    The matrix is of the test rows, or without them of the training rows.
    """
    size, matrices = len(data.classes) + len(data.test_only), {}
    for name in data.sizes:
        rows, matrices[name] = getattr(data, name), np.zeros((size, size), int)
        np.add.at(matrices[name], (np.asarray(rows.y), np.asarray(predict(rows.x))), 1)
    return summarise(data, matrices)


def summarise(data: Prepared, matrices: dict[str, np.ndarray]) -> dict[str, Any]:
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
    """Prints what `score` found."""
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
