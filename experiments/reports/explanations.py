"""A model's explanations as files: tables, arrays and figures."""

import csv
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Classifier, Projector, Regressor
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.experiments.common.cli import log
from jaxmargin.experiments.reports.places import row_names, row_numbers
from jaxmargin.experiments.reports.summaries import as_text
from jaxmargin.predictors.effects import Effects
from jaxmargin.predictors.explaining import explain_rows, place_rows
from jaxmargin.predictors.explanations import (
    Contributions,
    Explanation,
    Paths,
    Prototypes,
    Sums,
)
from jaxmargin.predictors.inference import map_rows
from jaxmargin.predictors.predictor import Predictor
from jaxmargin.predictors.regressor import explain_sums
from jaxmargin.predictors.spelling import column_names
from jaxmargin.prototypes import Summary
from jaxmargin.prototypes.summary import GROUP_ROWS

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
_MOST_NOTES = 5
_OF_THE_MODEL = "classes", "conditions", "children", "stand_ins"


Explained = Sums | Contributions | Explanation | Paths
# The names of a table's columns, and a function that gives the cells of row i.
Table = tuple[list[str], Callable[[int], list[object]]]


def has_summary(predictor: Predictor | Projector) -> bool:
    """Whether the model has relevances, prototypes and a map."""
    return isinstance(getattr(predictor.model, "summary", None), Summary)


def explain_parts(
    classifier: Classifier | Regressor, parts: Sequence[Rows], schema: Schema
) -> Explained:
    """Explains several sets of rows, and joins the results into one explanation."""
    each = [
        explain_sums(classifier, rows, schema)
        if isinstance(classifier, Regressor)
        else explain_rows(classifier, rows, schema)
        for rows in parts
    ]
    per_row = _arrays(each[0]).keys() - {*_OF_THE_MODEL}
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(e, name) for e in each]) for name in per_row
    }
    return dataclasses.replace(each[0], **joined)


def write_explanation(
    folder: Path,
    found: Explained,
    parts: Sequence[Rows],
    blank: np.ndarray,
    truth: np.ndarray | None,
) -> None:
    """Writes an explanation's arrays, and its table and figure if it has them.

    `blank` marks the rows that got no answer, which have only their number in the
    table. `truth` holds the rows' labels, if they have any, for the figure to show.
    """
    arrays = _arrays(found)
    if schema := getattr(found, "schema", None):
        shaped = schema.image_shape or getattr(found, "input", blank).ndim > 2
        arrays |= {} if shaped else {"columns": column_names(schema)}
    np.savez(folder / "explanations.npz", **arrays)
    if table := _table(found):
        names, cells = table
        several = len(parts) > 1  # Each part then has a row 0.
        places = ((n, rows.source) for rows in parts for n in row_numbers(rows))
        lines = (
            [n, *([""] * len(names) if blank[i] else cells(i))] + [source] * several
            for i, (n, source) in enumerate(places)
        )
        header = ["row", *names] + ["source"] * several
        _write_table(folder / "explanations.csv", header, lines)
    if not (isinstance(found, Paths) or blank.all()):
        from jaxmargin import plots
        from jaxmargin.plots.axes import saved_axes
        from jaxmargin.plots.explanations import closest_calls

        called = [
            name + f" of {Path(rows.source).name}" * (len(parts) > 1)
            for rows in parts
            for name in row_names(rows, np.arange(len(rows.x)))
        ]
        with saved_axes(folder / "explanations.png", (9, 5)) as ax:
            shown = closest_calls(found, ~blank)
            plots.plot_explanation(found, shown, None, called, ax, truth=truth)


def with_examples(classifier: Predictor, most: int) -> Predictor:
    """Returns a prototype classifier with at most `most` example rows a prototype."""
    summary = classifier.model.summary
    summary = dataclasses.replace(
        summary, nearest=np.asarray(summary.nearest)[..., :most]
    )
    model = dataclasses.replace(classifier.model, summary=summary)
    return dataclasses.replace(classifier, model=model)


def write_model_tables(folder: Path, classifier: Predictor) -> None:
    """Writes each column's relevance, and each prototype with any examples of it."""
    ranked = sorted(classifier.relevance().items(), key=lambda item: -item[1])
    _write_table(folder / "relevance.csv", ["column", "relevance"], ranked)
    found = classifier.prototypes()
    before = ["prototype", "member", "label", "support", "training_row"]
    after = ["group_rows", *(f"spread_{name}" for name in found.columns)]
    names = list(found.columns)
    for j, name in enumerate(found.columns):
        while names[j] in before + after or (
            names[j] != name and names[j] in found.columns
        ):
            names[j] += "_given"
    _write_table(
        folder / "prototypes.csv", before + names + after, _prototype_lines(found)
    )
    if isinstance(classifier, Classifier):
        _say_what_is_missing(found)


def write_effects(folder: Path, found: Effects) -> None:
    """Writes a line for each point of each column, with the mean outputs."""
    outputs = [f"p_{label}" for label in found.outputs]
    names = ["column", "value", "share", *(outputs if outputs[1:] else ["prediction"])]
    cells = zip(found.columns, found.values, found.shares, *found.means.T, strict=True)
    _write_table(folder / "effects.csv", names, cells)


def _prototype_lines(found: Prototypes) -> Iterator[list[Any]]:
    """Yields a line of prototypes.csv for each prototype, and each example of it."""
    blank = [""] * len(found.columns)
    for i, numbers in enumerate(found.row_numbers.tolist()):
        own = [i, found.members[i], found.labels[i], found.support[i]]
        if found.counts[i] or max(numbers, default=-1) < 0:
            cells = found.cells(i) if found.described[i] else blank
            spreads = ["" if np.isnan(s) else s for s in found.spreads[i]]
            yield [*own, -1, *cells, found.counts[i] or "", *spreads]
        for example, number in enumerate(numbers):
            if number >= 0:
                yield [*own, number, *found.cells(i, example), "", *blank]


def _say_what_is_missing(found: Prototypes) -> None:
    if not found.counts.any():
        if not found.rows.size:
            log(
                "This model is from a release that did not describe its prototypes; "
                "train it again, or pass --examples for any rows that it holds."
            )
        return
    said = []
    for label in np.unique(found.labels):
        own = found.labels == label
        count, described = found.counts[own].max(), found.described[own].any()
        if count < GROUP_ROWS:
            outcome = (
                "its description rests on those" if described else "it is not described"
            )
            said.append(
                f"Class '{label}' has only {count} different training row(s) or "
                f"group(s), fewer than {GROUP_ROWS}; {outcome}."
            )
        elif not described:
            said.append(
                f"Class '{label}' is not described: the model gives its rows' medians "
                "another class, or they are a real row."
            )
    if len(said) > _MOST_NOTES:
        said[_MOST_NOTES:] = [
            f"prototypes.csv shows {len(said) - _MOST_NOTES} more such."
        ]
    for note in said:
        log(note)


def draw_model(
    folder: Path,
    classifier: Predictor,
    rows: Rows,
    schema: Schema,
    labels: np.ndarray | None = None,
) -> None:
    """Writes the `FIGURES`. Without `labels`, the map colours rows by prediction."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes
    from jaxmargin.plots.prototypes import TABLE_INCHES

    with saved_axes(folder / "relevance.png") as ax:
        plots.plot_relevance(classifier.relevance(), ax)
    if (summary := classifier.model.summary).groups or summary.nearest.size:
        with saved_axes(folder / "prototypes.png", TABLE_INCHES) as ax:
            plots.plot_prototypes(classifier, ax=ax)
    some = np.arange(0, len(rows.x), 1 + len(rows.x) // _MAPPED_ROWS)
    rows, kind = rows.take(some), "predicted" if labels is None else "true"
    if labels is None:
        labels = map_rows(classifier, rows, schema)[0]
        labels = (
            classifier.classes[labels] if isinstance(classifier, Classifier) else labels
        )
    else:
        labels = labels[some]
    with saved_axes(folder / "map.png", (8, 5.5)) as ax:
        plots.plot_map(classifier, place_rows(classifier, rows, schema), labels, ax=ax)
        ax.set_title(f"{ax.get_title()}, by {kind} label")


def _arrays(found: Explained) -> dict[str, Any]:
    return {name: a for name, a in vars(found).items() if isinstance(a, np.ndarray)}


def _table(found: Explained) -> Table | None:
    """Returns the content of explanations.csv. Images and signals have none."""
    if isinstance(found, Sums):
        names = ["prediction", "reasons", "baseline"]
        names += [f"adds_{name}" for name in found.columns]
        return names, lambda i: [
            repr(float(found.predictions[i])),
            found.text(i),
            repr(float(found.baselines[i])),
            *found.contributions[i].tolist(),
        ]
    if isinstance(found, Contributions):
        names = ["label", "rival", "reasons", "against", "margin", "baseline"]
        names += [f"adds_{name}" for name in found.columns]
        numbers = np.column_stack([found.margins, found.baselines, found.contributions])
        return names, lambda i: [
            *found.labels[i],
            found.reasons(i),
            found.against(i),
            *numbers[i].tolist(),
        ]
    if isinstance(found, Paths):
        names = ["label", "leaf", "path"]
        return names, lambda i: [found.labels[i], found.leaves[i], found.text(i)]
    if (shares := found.shares) is None or found.schema is None:
        return None
    columns = column_names(found.schema)
    names = ["label", "rival", "distance", "rival_distance"]
    names += [f"{whose}share_{name}" for whose in ("", "rival_") for name in columns]
    return names, lambda i: [*found.labels[i], *found.distances[i], *shares[i].ravel()]


def _write_table(path: Path, names: list[str], lines: Iterable[Sequence[Any]]) -> None:
    def cell(value: Any) -> str:
        number = isinstance(value, float | np.floating)
        return f"{value:.7g}" if number else as_text(str(value))

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(cell, names))
        writer.writerows(map(cell, line) for line in lines)
