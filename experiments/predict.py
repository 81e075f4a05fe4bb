"""Classifies rows with a saved model, and writes a CSV with one row for each.

Its columns are label, confidence, certified_radius and rejected. A cell is empty where
the model has no such figure. A model that set rows aside adds set and typicality, and
--radius adds certified and attacked. Image files also get a column, file. A model from
the gha script gives each row's coordinates instead. If the rows have labels, the
model's scores on them are printed too.

Examples:
  jaxmargin predict --model=runs/flowers/model.npz --data=new.csv --out=labels.csv
  jaxmargin predict --model=runs/usps/model.npz --data=usps --split=test
  jaxmargin predict --model=runs/flowers --data=new.csv --keep=id --probabilities
  jaxmargin predict --model=runs/usps --data=usps --explain=why --out=labels.csv
  jaxmargin predict --model=runs/usps --data=usps --radius=0.1 --norm=inf --bounds=-1,1
  jaxmargin predict --learner=mylab:LINEAR --model=runs/linear --data=new.csv
"""

import contextlib
import csv
import dataclasses
import functools
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

import jaxmargin
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.data.scaling import Scaling
from jaxmargin.data.tables import list_lines
from jaxmargin.data.values import spell_out
from jaxmargin.errors import InputError, check_choice
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.data_flags import DATA_HELP, TableFlags, read
from jaxmargin.experiments.common.guarantee_flags import ThreatFlags
from jaxmargin.experiments.common.learner_flags import find_here
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import explanations
from jaxmargin.experiments.reports import scores as report
from jaxmargin.experiments.reports.answers import Answers, Columns
from jaxmargin.io.files import write_atomically
from jaxmargin.predictors.projector import project_blocks

_OF_A_CLASSIFIER = ["explain", "probabilities", "min_confidence", "coverage", "tight"]
_OF_A_CLASSIFIER += vars(ThreatFlags())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(ThreatFlags, TableFlags):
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
    keep: Sequence[str] = flag((), "Columns, such as IDs, to copy to the output.")
    probabilities: bool = flag(False, "Add a column p_CLASS for each class.")
    min_confidence: float | None = flag(
        None, "Reject rows below this confidence, in place of the model's own level."
    )
    coverage: float | None = flag(
        None, "How often a row's set of labels must hold the true one; by default 0.9."
    )
    tight: bool | None = flag(
        None,
        "Search for tight radii, which takes about 1 to 50 ms a row. By default it "
        "does for up to 500 rows, or with a flag such as --radius or --norm.",
    )
    explain: str | None = flag(
        None,
        "A folder in which to say why each row got its label, as a CSV, arrays and "
        "figures: what each column adds, a tree's path, or a tangent model's misses.",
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

    dataset = read(options.data, options, like=model.schema, keep=options.keep)
    parts = [dataset.train]
    if dataset.test is not None:
        both = [dataset.train, dataset.test]
        parts = {"train": both[:1], "test": both[1:], "all": both}[options.split]
    blanks = [_fill_blank_rows(rows, model.scaling) for rows in parts]
    answers, n_rows = None, sum(len(rows.x) for rows in parts)
    if isinstance(model, jaxmargin.Classifier):
        answers = Answers(model, dataset.schema, options, n_rows)
    project = functools.partial(_project, model, dataset.schema, options)
    results: list[np.ndarray] = []
    with _output(out) as file:
        writer = csv.writer(file, lineterminator="\n")
        for rows, blank in zip(parts, blanks, strict=True):
            start = 0
            for result, columns in answers.of(rows) if answers else project(rows):
                block = slice(start, start := start + len(result))
                for row in np.flatnonzero(blank[block]):
                    result[row] = -1 if answers else np.nan
                    for cells in columns.values():
                        cells[row] = ""
                columns = _with_sources(columns, rows, block)
                writer.writerows([map(report.as_text, columns)] * (not results))
                writer.writerows(zip(*columns.values(), strict=True))
                results.append(result)
        if options.explain is not None and isinstance(model, jaxmargin.Classifier):
            _explain(model, parts, dataset.schema, np.concatenate(blanks), options)
    found = np.concatenate(results)
    sources = " and ".join(rows.source for rows in parts)
    verb = "Classified" if answers else "Projected"
    log(f"{verb} {len(found)} row(s) of {sources}" + f" into {out}" * bool(out) + ".")
    if isinstance(model, jaxmargin.Projector) or answers is None:
        return found
    answers.print_scores(print if out else log)  # Standard output may be the CSV.
    unanswered = any(blank.any() for blank in blanks)
    return spell_out(
        np.append(model.classes.astype(str), "") if unanswered else model.classes, found
    )


@contextlib.contextmanager
def _output(out: Path | None) -> Iterator[TextIO]:
    """Rows are written as they come, but nothing shows unless all of them do."""
    with tempfile.TemporaryFile() if out is None else write_atomically(out) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        yield text
        text.flush()
        if out is None:
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", line_buffering=False)
            text.seek(0)
            shutil.copyfileobj(text, sys.stdout)
        text.detach()


def _fill_blank_rows(rows: Rows, scaling: Scaling) -> np.ndarray:
    """Marks a table's rows that have no values, and lets them through the model."""
    blank = np.zeros(len(rows.x), bool)
    if rows.lines is not None and not scaling.impute:
        blank = np.isnan(rows.x[:, 0])
        blank[blank] = np.isnan(rows.x[blank]).all(1)
        rows.x[blank] = scaling.offset
        if lines := rows.lines[blank].tolist():
            log(f"warning: {rows.source}, {list_lines(lines)}: no values, so no answer")
    return blank


def _with_sources(columns: Columns, rows: Rows, block: slice) -> Columns:
    """Puts any kept columns before the answers, and any image's file after them."""

    def cells(text: np.ndarray) -> list[Any]:
        return [*map(report.as_text, text[block].tolist())]

    if rows.files is not None:
        columns["file"] = cells(rows.files)
    kept = (rows.kept or {}).items()
    return {
        name + "_given" * (name in columns): cells(text) for name, text in kept
    } | columns


def _project(
    projector: Any, schema: Schema, options: Options, rows: Rows
) -> Iterator[tuple[np.ndarray, Columns]]:
    """Yields blocks of coordinates, with their cells."""
    usual = Options()
    for name in _OF_A_CLASSIFIER:
        if getattr(options, name) != getattr(usual, name):
            raise InputError(f"--{name} needs a classifier")
    for _, y in project_blocks(projector, rows, schema):
        yield np.array(y), {f"component_{i}": a.tolist() for i, a in enumerate(y.T, 1)}


def _explain(
    classifier: jaxmargin.Classifier,
    parts: list[Rows],
    schema: Schema,
    blank: np.ndarray,
    options: Options,
) -> None:
    found = explanations.explain_parts(classifier, parts, schema)
    with run_folder(
        options.explain, "predict", explanations.FILES, overwrite=options.overwrite
    ) as (scratch, out):
        explanations.write_explanation(scratch, found, blank)
        if explanations.has_summary(classifier):
            explanations.write_model_tables(scratch, classifier)
            explanations.draw_model(scratch, classifier, parts[-1], schema)
        written = sorted(path.name for path in scratch.iterdir())
    log(f"Explained them in {out}: {', '.join(written)}.")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
