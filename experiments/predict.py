"""Classifies rows with a saved model, and writes a CSV with one row for each.

Its columns are label, confidence, certified_radius and rejected. A cell is empty where
the model has no such figure. Image files also get a column `file`. A model from the
gha script gives each row's coordinates instead.

Examples:
  jaxmargin predict --model=runs/flowers/model.npz --data=new.csv --out=labels.csv
  jaxmargin predict --model=runs/usps/model.npz --data=usps --split=test
  jaxmargin predict --model=runs/usps --data=usps --explain=why --out=labels.csv
  jaxmargin predict --learner=mylab:LINEAR --model=runs/linear --data=new.csv
"""

import csv
import dataclasses
import io
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.errors import InputError, check_choice, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.data_flags import DATA_HELP, TableFlags, read
from jaxmargin.experiments.common.learner_flags import find_here
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import scores as report
from jaxmargin.io.files import write_atomically
from jaxmargin.predictors.classifier import Explanation, assess_rows, explain_rows
from jaxmargin.predictors.projector import project_blocks


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TableFlags):
    """The script's flags."""

    model: str | None = flag(None, "A model.npz, or the folder of a run.")
    learner: str | None = flag(
        None, "For a model of your own: its MODULE:OBJECT, as the train script took it."
    )
    data: str | None = flag(None, DATA_HELP)
    split: str = flag(
        "test", "Of data with its own split: the test, train or all rows."
    )
    out: str | None = flag(None, "The CSV file to write; by default, standard output.")
    min_confidence: float | None = flag(
        None, "Reject rows below this confidence, in place of the model's own level."
    )
    explain: str | None = flag(
        None,
        "A folder for each row's nearest tangent model, its rival and their "
        "reconstructions of the row: as arrays, and for the closest calls as a figure.",
    )
    overwrite: bool = flag(False, "Replace --out and the explanations if they exist.")


def run(options: Options) -> np.ndarray:
    """Does the whole job, and returns the labels, or the coordinates."""
    if options.model is None or options.data is None:
        raise InputError("predict needs --model and --data")
    check_choice("split", options.split, ("test", "train", "all"))
    out = None if options.out is None else Path(options.out).expanduser()
    if out is not None and out.is_dir():
        raise InputError(f"--out must be a file, and {out} is a folder")
    if out is not None and out.exists() and not options.overwrite:
        raise InputError(f"{out} exists; choose another --out, or pass --overwrite")
    if options.learner is not None:
        find_here(options.learner)  # Importing its module makes its types known.
    path = Path(options.model).expanduser()
    model = jaxmargin.load(path / "model.npz" if path.is_dir() else path)
    if not isinstance(model, jaxmargin.Classifier | jaxmargin.Projector):
        raise InputError(
            f"{path} holds a bare {type(model).__name__}, with no labels or scaling; "
            "save a jaxmargin.Classifier"
        )

    dataset = read(options.data, options, like=model.schema)
    parts = [dataset.train]
    if dataset.test is not None:
        both = [dataset.train, dataset.test]
        parts = {"train": both[:1], "test": both[1:], "all": both}[options.split]
    work = _project if isinstance(model, jaxmargin.Projector) else _classify
    result, columns = work(model, parts, dataset.schema, options)
    if parts[0].files is not None:
        files = np.concatenate([np.asarray(rows.files) for rows in parts])
        columns["file"] = map(report.as_text, files.tolist())

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.write(text.getvalue())
    else:
        with write_atomically(out) as file:
            file.write(text.getvalue().encode())
    verb = "Projected" if work is _project else "Classified"
    sources = " and ".join(rows.source for rows in parts)
    log(f"{verb} {len(result)} row(s) of {sources}" + f" into {out}" * bool(out) + ".")
    return result


def _classify(
    classifier: Any, parts: list[Rows], schema: Schema, options: Options
) -> tuple[np.ndarray, dict[str, Iterable[Any]]]:
    found = [assess_rows(classifier, rows, schema) for rows in parts]
    labels, confidence, radius = map(np.concatenate, zip(*found, strict=True))
    level = classifier.min_confidence
    if options.min_confidence is not None:
        if np.isnan(confidence).any():
            raise InputError(
                f"--min_confidence needs probabilities; {options.model} gives none"
            )
        level = check_number("min_confidence", options.min_confidence, 0, 1)
    if options.explain is not None:
        _explain(classifier, parts, schema, options)
    cells = {label: report.as_text(str(label)) for label in classifier.classes.tolist()}
    return labels, {
        "label": map(cells.get, labels.tolist()),
        "confidence": map(_number, confidence),
        "certified_radius": map(_number, radius),
        "rejected": ("" if np.isnan(p) else float(p) < level for p in confidence),
    }


def _project(
    projector: Any, parts: list[Rows], schema: Schema, options: Options
) -> tuple[np.ndarray, dict[str, Iterable[Any]]]:
    if options.explain is not None or options.min_confidence is not None:
        raise InputError("--explain and --min_confidence need a classifier")
    blocks = (y for rows in parts for _, y in project_blocks(projector, rows, schema))
    y = np.concatenate(list(blocks))
    return y, {f"component_{i}": axis.tolist() for i, axis in enumerate(y.T, 1)}


def _explain(
    classifier: jaxmargin.Classifier,
    parts: list[Rows],
    schema: Schema,
    options: Options,
) -> None:
    from jaxmargin.plots.axes import saved_axes
    from jaxmargin.plots.explanations import plot_explanation

    each = [vars(explain_rows(classifier, rows, schema)) for rows in parts]
    arrays: dict[str, Any] = {n: np.concatenate([e[n] for e in each]) for n in each[0]}
    files = "explanations.npz", "explanations.png"
    with run_folder(options.explain, "predict", files, overwrite=options.overwrite) as (
        scratch,
        _,
    ):
        np.savez(scratch / files[0], **arrays)
        with saved_axes(scratch / files[1], (9, 5)) as ax:
            plot_explanation(Explanation(**arrays), names=schema.feature_names, ax=ax)


def _number(value: np.floating) -> str:
    """The shortest text that reads back as the same number; none for NaN."""
    return "" if np.isnan(value) else str(value)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
