"""Gives rows to a saved model, and writes a CSV with one row for each.

Its columns are label, confidence, certified_radius and rejected. A cell is empty where
the model has no such figure. A model that set rows aside adds set and typicality, and
--radius adds certified and attacked. Image files also get a column, file. A model of a
quantity gives prediction instead, with low and high if it set rows aside; and one from
the gha script gives each row's coordinates. If the rows have labels, the model's scores
on them are printed too.

Examples:
  jaxmargin predict --model=runs/flowers/model.npz --data=new.csv --out=labels.csv
  jaxmargin predict --model=runs/usps/model.npz --data=usps --split=test
  jaxmargin predict --model=runs/flowers --data=new.csv --keep=id --probabilities
  jaxmargin predict --model=runs/usps --data=usps --explain=why --out=labels.csv
  jaxmargin predict --model=runs/usps --data=usps --radius=0.1 --norm=inf --bounds=-1,1
  jaxmargin predict --model=runs/flowers --data=new.csv --counterfactuals=changed.csv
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
from jaxmargin._base.imports import choice_or_function
from jaxmargin.data.dataset import Rows, Schema, unlabelled
from jaxmargin.data.scaling import Scaling
from jaxmargin.data.tables import list_lines
from jaxmargin.data.values import spell_out
from jaxmargin.errors import InputError, check_choice, check_count
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.data_flags import DATA_HELP, TableFlags, read
from jaxmargin.experiments.common.learner_flags import find_here, look_here
from jaxmargin.experiments.common.own_inputs import data_files, refuse_to_replace
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import changes, explanations, quantities
from jaxmargin.experiments.reports.answers import AnswerFlags, Answers, Columns
from jaxmargin.experiments.reports.summaries import as_text
from jaxmargin.fitting import invariances
from jaxmargin.io.files import write_atomically
from jaxmargin.predictors.projector import project_blocks


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(AnswerFlags, TableFlags):
    """The script's flags."""

    learner: str | None = flag(
        None, "For a model of your own: its MODULE:OBJECT, as the train script took it."
    )
    data: str | None = flag(None, DATA_HELP)
    split: str = flag(
        "test", "Of data with its own split: the test, train or all rows."
    )
    out: str | None = flag(None, "The CSV file to write; by default, standard output.")
    keep: Sequence[str] = flag((), "Columns, such as IDs, to copy to the output.")
    explain: str | None = flag(
        None,
        "A folder in which to say why each row got its label, as a CSV, arrays and "
        "figures: what each column adds, a tree's path, or a tangent model's misses.",
    )
    examples: int = flag(
        0,
        "With --explain: how many of the training rows that a prototype model holds to "
        "write out for each prototype.",
    )
    overwrite: bool = flag(False, "Replace any output that exists.")
    invariance: str | None = flag(
        None, "For a two-sided model with a transform of your own: its MODULE:OBJECT."
    )


def run(options: Options) -> np.ndarray:
    """Does the whole job, and returns the labels, or the coordinates."""
    if options.model is None or options.data is None:
        raise InputError("predict needs --model and --data")
    check_choice("split", options.split, ("test", "train", "all"))
    out = None if options.out is None else Path(options.out).expanduser()
    path = Path(options.model).expanduser()
    path = path / "model.npz" if path.is_dir() else path
    _check_outputs(options, path, out)
    if options.learner is not None:
        find_here(options.learner)  # Importing its module makes its types known.
    if options.invariance is not None:
        look_here(options.invariance)
        choice_or_function("invariance", options.invariance, invariances.NAMES)
    model = jaxmargin.load(path)
    if not isinstance(
        model, jaxmargin.Classifier | jaxmargin.Regressor | jaxmargin.Projector
    ):
        raise InputError(
            f"{path} holds a bare {type(model).__name__}, with no labels or scaling; "
            "save a jaxmargin.Classifier"
        )
    if check_count("examples", options.examples, 0):
        if options.explain is None:
            raise InputError("--examples needs --explain")
        if not (explanations.has_summary(model) and len(model.model.summary.rows)):
            raise InputError(
                f"--examples needs a model that was trained with it; {path} was not"
            )

    dataset = read(options.data, options, like=model.schema, keep=options.keep)
    parts = [dataset.train]
    if dataset.test is not None:
        both = [dataset.train, dataset.test]
        parts = {"train": both[:1], "test": both[1:], "all": both}[options.split]
    blanks = [_fill_blank_rows(rows, model.scaling) for rows in parts]
    answers: Answers | quantities.Answers | None = None
    if isinstance(model, jaxmargin.Regressor):
        _refuse_flags(options, "coverage", "explain")
        answers = quantities.Answers(model, dataset.schema, options.coverage)
    elif isinstance(model, jaxmargin.Projector):
        _refuse_flags(options)
    else:
        model = model if options.costs is None else model.with_costs(options.costs)
        answers = Answers(model, dataset.schema, options)
    project = functools.partial(_project, model, dataset.schema)
    results: list[np.ndarray] = []
    with _output(out) as file:
        writer = csv.writer(file, lineterminator="\n")
        for rows, blank in zip(parts, blanks, strict=True):
            start = 0
            for result, columns in answers.of(rows) if answers else project(rows):
                block = slice(start, start := start + len(result))
                for row in np.flatnonzero(blank[block]):
                    result[row] = -1 if isinstance(answers, Answers) else np.nan
                    for cells in columns.values():
                        cells[row] = ""
                columns = _with_sources(columns, rows, block)
                writer.writerows([map(as_text, columns)] * (not results))
                writer.writerows(zip(*columns.values(), strict=True))
                results.append(result)
        if options.explain is not None and not isinstance(model, jaxmargin.Projector):
            _explain(model, parts, dataset.schema, np.concatenate(blanks), options)
        if isinstance(answers, Answers) and options.counterfactuals is not None:
            with _output(Path(options.counterfactuals).expanduser()) as other:
                asked = dataset.schema, answers.threat, answers.wish, blanks
                n = changes.write(other, answers.classifier, parts, *asked)
            log(f"Wrote counterfactuals for {n} row(s) into {options.counterfactuals}.")
    found = np.concatenate(results)
    sources = " and ".join(rows.source for rows in parts)
    verb = (
        "Classified"
        if isinstance(answers, Answers)
        else "Answered"
        if answers
        else "Projected"
    )
    log(f"{verb} {len(found)} row(s) of {sources}" + f" into {out}" * bool(out) + ".")
    if answers:
        answers.print_scores(print if out else log)  # Standard output may be the CSV.
    if not isinstance(model, jaxmargin.Classifier):
        return found
    unanswered = any(blank.any() for blank in blanks)
    return spell_out(
        np.append(model.classes.astype(str), "") if unanswered else model.classes, found
    )


def _check_outputs(options: Options, model: Path, out: Path | None) -> None:
    """Even with --overwrite, nothing may replace an input or another output."""
    inputs = {model: "--model"} | data_files("--data", options.data)
    outputs = []
    if options.explain is not None:
        folder = Path(options.explain).expanduser()
        outputs = [folder / name for name in explanations.FILES]
    named = {"--out": out} if out else {}
    if options.counterfactuals is not None:
        named["--counterfactuals"] = Path(options.counterfactuals).expanduser()
    for name, path in named.items():
        if path.is_dir():
            raise InputError(f"{name} must be a file, and {path} is a folder")
        if path.resolve() in map(Path.resolve, outputs):
            raise InputError(f"another flag writes {path} too; choose another {name}")
        outputs.append(path)
    refuse_to_replace(inputs | data_files("--label", options.label), outputs)
    for name, path in named.items():
        if path.exists() and not options.overwrite:
            raise InputError(
                f"{path} exists; choose another {name}, or pass --overwrite"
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
        return [*map(as_text, text[block].tolist())]

    if rows.files is not None:
        columns["file"] = cells(rows.files)
    kept = (rows.kept or {}).items()
    return {
        name + "_given" * (name in columns): cells(text) for name, text in kept
    } | columns


def _refuse_flags(options: Options, *but: str) -> None:
    """Raises if a flag was given that only a classifier can serve."""
    for name, usual in ({"explain": None} | vars(AnswerFlags())).items():
        if name not in ("model", *but) and getattr(options, name) != usual:
            raise InputError(f"--{name} needs a classifier")


def _project(
    projector: Any, schema: Schema, rows: Rows
) -> Iterator[tuple[np.ndarray, Columns]]:
    """Yields blocks of coordinates, with their cells."""
    for _, y in project_blocks(projector, rows, schema):
        yield np.array(y), {f"component_{i}": a.tolist() for i, a in enumerate(y.T, 1)}


def _explain(
    classifier: jaxmargin.Classifier | jaxmargin.Regressor,
    parts: list[Rows],
    schema: Schema,
    blank: np.ndarray,
    options: Options,
) -> None:
    found = explanations.explain_parts(classifier, parts, schema)
    truth, labels = None, [rows.y for rows in parts if rows.y is not None]
    if len(labels) == len(parts):
        each = [np.where(unlabelled(y), "?", y.astype(str)) for y in labels]
        truth = np.concatenate(each)
    where = cli.OutputFlags(out=options.explain, overwrite=options.overwrite)
    with run_folder(where, "predict", explanations.FILES) as (scratch, out):
        explanations.write_explanation(scratch, found, parts, blank, truth)
        if explanations.has_summary(classifier):
            shown = explanations.with_examples(classifier, options.examples)
            explanations.write_model_tables(scratch, shown)
            explanations.draw_model(scratch, shown, parts[-1], schema)
        written = sorted(path.name for path in scratch.iterdir())
    log(f"Explained them in {out}: {', '.join(written)}.")


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
