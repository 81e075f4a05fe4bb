"""The file of counterfactuals that the predict script writes, and can read again."""

import csv
import dataclasses
from collections.abc import Sequence
from typing import TextIO

import numpy as np

from jaxmargin import Classifier
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.experiments.reports.summaries import as_text
from jaxmargin.predictors.counterfactuals import Wish, counterfactuals
from jaxmargin.predictors.inference import map_rows
from jaxmargin.predictors.possible import Domain
from jaxmargin.predictors.spelling import column_names, spell_row
from jaxmargin.predictors.threats import Threat

_SECONDS_A_DAY = 86_400.0


def write(
    file: TextIO,
    classifier: Classifier,
    parts: Sequence[Rows],
    schema: Schema,
    threat: Threat,
    wish: Wish,
    blanks: Sequence[np.ndarray],
) -> int:
    """Writes a line for each row, and returns how many have a counterfactual.

    If the model's columns have names, the new label, the changes and any kept columns
    follow them.
    """
    own, writer = classifier.schema, csv.writer(file, lineterminator="\n")
    names, ticks = column_names(own), np.minimum(threat.ticks, _SECONDS_A_DAY)
    header = own.columns().feature_names
    kept = [name for name in parts[0].kept or () if name not in header]
    more = [own.label_name or "label", "changes", *kept] if own.names else []
    if more:
        more = [name + "_" * (name in header) for name in more]
        writer.writerow(map(_inert, [*header, *more]))
    threat, count = dataclasses.replace(threat, ticks=ticks), 0
    for rows, blank in zip(parts, blanks, strict=True):
        new = counterfactuals(classifier, rows, schema, threat, wish)
        found = ~np.isnan(new).all(1) & ~blank
        new = np.where(found[:, None], new, rows.x)
        labels = map_rows(classifier, Rows(x=new), own)[0]
        new = _rounded(classifier, threat, rows.x, new, labels)
        for i, (old, row) in enumerate(zip(rows.x, new, strict=True)):
            cells, said = [""] * len(names), ["", "none found"]
            if found[i]:
                cells = spell_row(row, own)
                each = zip(names, spell_row(old, own), cells, strict=True)
                changes = [f"{name}: {a} to {b}" for name, a, b in each if a != b]
                said = [str(classifier.classes[labels[i]]), "; ".join(changes)]
            said += [str((rows.kept or {})[name][i]) for name in kept]
            writer.writerow(map(_inert, cells + said[: len(more)]))
        count += int(found.sum())
    return count


def _rounded(
    classifier: Classifier,
    threat: Threat,
    old: np.ndarray,
    new: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """The new rows with fewer digits, where that keeps their labels.

    A changed fraction is rounded away from the old row, at its change's second digit.
    """
    own, old = classifier.schema, np.asarray(old, float)
    domain = Domain.of_real_rows(threat, own, classifier.training_range)
    moved = (np.abs(new - old) > 0) & ~domain.is_discrete & (threat.ticks == 0)
    size = np.abs(np.where(moved, new - old, 1))
    scale = 10 ** np.maximum(1 - np.floor(np.log10(size)), 0)
    away = np.where(new > old, np.ceil(new * scale), np.floor(new * scale)) / scale
    short = np.where(moved, np.clip(away, *domain.box(old)), new)
    holds = map_rows(classifier, Rows(x=short), own)[0] == labels
    return np.where(holds[:, None], short, new)


def _inert(text: str) -> str:
    """A space keeps a spreadsheet from running a cell, and the readers drop it."""
    return text if as_text(text) == text else f" {text}"
