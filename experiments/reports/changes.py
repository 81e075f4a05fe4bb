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

    If the model's columns have names, the new label and the changes follow them.
    """
    own, writer = classifier.schema, csv.writer(file, lineterminator="\n")
    names, ticks = column_names(own), np.minimum(threat.ticks, _SECONDS_A_DAY)
    more = [own.label_name or "label", "changes"] if own.names else []
    if more:
        header = own.columns().feature_names
        more = [name + "_" * (name in header) for name in more]
        writer.writerow(map(_inert, [*header, *more]))
    threat, count = dataclasses.replace(threat, ticks=ticks), 0
    for rows, blank in zip(parts, blanks, strict=True):
        new = counterfactuals(classifier, rows, schema, threat, wish)
        found = ~np.isnan(new).all(1) & ~blank
        checked = Rows(x=np.where(found[:, None], new, rows.x))
        labels = classifier.classes[map_rows(classifier, checked, own)[0]]
        for old, row, label, is_found in zip(rows.x, new, labels, found, strict=True):
            cells, said = [""] * len(names), ["", "none found"]
            if is_found:
                cells = spell_row(row, own)
                each = zip(names, spell_row(old, own), cells, strict=True)
                changes = [f"{name}: {a} to {b}" for name, a, b in each if a != b]
                said = [str(label), "; ".join(changes)]
            writer.writerow(map(_inert, cells + said[: len(more)]))
        count += int(found.sum())
    return count


def _inert(text: str) -> str:
    """A space keeps a spreadsheet from running a cell, and the readers drop it."""
    return text if as_text(text) == text else f" {text}"
