"""A model's explanations as files: tables, arrays and figures."""

import csv
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Classifier
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.experiments.reports.scores import as_text
from jaxmargin.predictors.explaining import explain_rows, place_rows
from jaxmargin.predictors.explanations import Contributions, Explanation, Paths
from jaxmargin.predictors.inference import map_rows
from jaxmargin.predictors.spelling import column_names
from jaxmargin.prototypes import Summary

OF_A_MODEL = "relevance.csv", "prototypes.csv"
FIGURES = "relevance.png", "prototypes.png", "map.png"
FILES = (
    "explanations.csv",
    "explanations.npz",
    "explanations.png",
    *OF_A_MODEL,
    *FIGURES,
)

_MAPPED_ROWS = 4000
_OF_THE_TREE = "conditions", "children", "stand_ins"


def has_summary(predictor: Any) -> bool:
    """Whether the model has relevances, prototypes and a map."""
    return isinstance(getattr(predictor.model, "summary", None), Summary)


def explain_parts(classifier: Classifier, parts: Sequence[Rows], schema: Schema) -> Any:
    """One explanation of several sets of rows."""
    each = [explain_rows(classifier, rows, schema) for rows in parts]
    per_row = _arrays(each[0]).keys() - {*_OF_THE_TREE}
    joined = {n: np.concatenate([getattr(e, n) for e in each]) for n in per_row}
    return dataclasses.replace(each[0], **joined)


def write_explanation(folder: Path, found: Any, blank: np.ndarray) -> None:
    """Writes the arrays, and a table and a figure if that kind has them.

    Rows that are `blank` got no answer, and have only their number in the table.
    """
    arrays = _arrays(found)
    if schema := getattr(found, "schema", None):
        arrays |= {} if schema.image_shape else {"columns": column_names(schema)}
    np.savez(folder / "explanations.npz", **arrays)
    if table := _TABLES[type(found)](found):
        names, cells = table
        lines = (
            [i, *([""] * len(names) if no else cells(i))] for i, no in enumerate(blank)
        )
        _write_table(folder / "explanations.csv", ["row", *names], lines)
    if not isinstance(found, Paths):
        from jaxmargin import plots
        from jaxmargin.plots.axes import saved_axes

        with saved_axes(folder / "explanations.png", (9, 5)) as ax:
            plots.plot_explanation(found, ax=ax)


def write_model_tables(folder: Path, classifier: Classifier) -> None:
    """Writes each column's relevance, and each prototype's nearest training rows."""
    ranked = sorted(classifier.relevance().items(), key=lambda item: -item[1])
    _write_table(folder / "relevance.csv", ["column", "relevance"], ranked)
    found = classifier.prototypes()
    own = ["prototype", "member", "label", "support", "training_row"]
    lines = (
        [i, found.members[i], found.labels[i], found.support[i], row]
        + (found.cells(i, example) if row >= 0 else [""] * len(found.columns))
        for i, rows in enumerate(found.row_numbers.tolist())
        for example, row in enumerate([row for row in rows if row >= 0] or [-1])
    )
    names = list(found.columns)
    for j, name in enumerate(found.columns):
        while names[j] in own or (names[j] != name and names[j] in found.columns):
            names[j] += "_given"
    _write_table(folder / "prototypes.csv", own + names, lines)


def draw_model(
    folder: Path, classifier: Classifier, rows: Rows, schema: Schema, labels: Any = None
) -> None:
    """Writes the `FIGURES`. Without `labels`, the map colours rows by prediction."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    with saved_axes(folder / "relevance.png") as ax:
        plots.plot_relevance(classifier.relevance(), ax)
    if len(classifier.model.summary.rows):
        with saved_axes(folder / "prototypes.png", (10.5, 5)) as ax:
            plots.plot_prototypes(classifier, ax=ax)
    some = np.arange(0, len(rows.x), 1 + len(rows.x) // _MAPPED_ROWS)
    rows, kind = rows.take(some), "predicted" if labels is None else "true"
    if labels is None:
        labels = classifier.classes[map_rows(classifier, rows, schema)[0]]
    else:
        labels = labels[some]
    with saved_axes(folder / "map.png", (8, 5.5)) as ax:
        plots.plot_map(classifier, place_rows(classifier, rows, schema), labels, ax=ax)
        ax.set_title(f"{ax.get_title()}, by {kind} label")


def _arrays(found: Any) -> dict[str, Any]:
    return {name: a for name, a in vars(found).items() if isinstance(a, np.ndarray)}


def _contributions(found: Contributions) -> Any:
    names = ["label", "rival", "reasons", "margin", "baseline"]
    numbers = np.column_stack([found.margins, found.baselines, found.contributions])
    return (
        names + [f"adds_{name}" for name in found.columns],
        lambda i: [*found.labels[i], found.text(i), *numbers[i].tolist()],
    )


def _paths(found: Paths) -> Any:
    return ["label", "leaf", "path"], lambda i: [
        found.labels[i],
        found.leaves[i],
        found.text(i),
    ]


def _shares(found: Explanation) -> Any:
    if (shares := found.shares) is None or found.schema is None:
        return None
    columns = column_names(found.schema)
    names = ["label", "rival", "distance", "rival_distance"]
    names += [f"{whose}share_{name}" for whose in ("", "rival_") for name in columns]
    return names, lambda i: [*found.labels[i], *found.distances[i], *shares[i].ravel()]


_TABLES: dict[type, Any] = {
    Contributions: _contributions,
    Paths: _paths,
    Explanation: _shares,
}


def _write_table(path: Path, names: list[str], lines: Iterable[Sequence[Any]]) -> None:
    def cell(value: Any) -> str:
        number = isinstance(value, float | np.floating)
        return f"{value:.7g}" if number else as_text(str(value))

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(cell, names))
        writer.writerows(map(cell, line) for line in lines)
