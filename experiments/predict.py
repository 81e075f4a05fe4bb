"""Classifies rows with a saved model, and writes a CSV with one row for each.

Examples:
  jaxmargin predict --model=runs/flowers/model.npz --data=new.csv --out=labels.csv
  jaxmargin predict --model=runs/usps/model.npz --data=usps --split=test
"""

import csv
import dataclasses
import io
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jaxmargin
from jaxmargin.errors import InputError, check_choice
from jaxmargin.experiments import cli
from jaxmargin.experiments.cli import flag, log
from jaxmargin.experiments.data_flags import DATA_HELP, TableFlags, read
from jaxmargin.io.cells import is_number
from jaxmargin.io.classifier import predict_rows
from jaxmargin.io.files import write_atomically


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TableFlags):
    """The script's flags."""

    model: str | None = flag(None, "A model.npz, or the folder of a run.")
    data: str | None = flag(None, f"{DATA_HELP} An .npy or one IDX file will do too.")
    split: str = flag(
        "test", "Of data with its own split: the test, train or all rows."
    )
    out: str | None = flag(None, "The CSV file to write; by default, standard output.")
    overwrite: bool = flag(False, "Replace --out if it exists.")


def run(options: Options) -> np.ndarray:
    """Does the whole job, and returns the labels."""
    if options.model is None or options.data is None:
        raise InputError("predict needs --model and --data")
    check_choice("split", options.split, ("test", "train", "all"))
    out = None if options.out is None else Path(options.out).expanduser()
    if out is not None and out.is_dir():
        raise InputError(f"--out must be a file, and {out} is a folder")
    if out is not None and out.exists() and not options.overwrite:
        raise InputError(f"{out} exists; choose another --out, or pass --overwrite")
    path = Path(options.model).expanduser()
    classifier = jaxmargin.load(path / "model.npz" if path.is_dir() else path)
    if not isinstance(classifier, jaxmargin.Classifier):
        raise InputError(
            f"{path} holds a bare {type(classifier).__name__}, with no labels or "
            "scaling; save a jaxmargin.Classifier"
        )

    dataset = read(options.data, options, like=classifier.schema)
    parts = [dataset.train]
    if dataset.test is not None:
        both = [dataset.train, dataset.test]
        parts = {"train": both[:1], "test": both[1:], "all": both}[options.split]
    labels = np.concatenate(
        [predict_rows(classifier, rows, dataset.schema) for rows in parts]
    )

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    cells = {label: _as_text(str(label)) for label in classifier.classes.tolist()}
    writer.writerow(["label"])
    writer.writerows([cells[label]] for label in labels.tolist())
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.write(text.getvalue())
    else:
        with write_atomically(out) as file:
            file.write(text.getvalue().encode())
    sources = " and ".join(rows.source for rows in parts)
    log(
        f"Classified {len(labels)} rows of {sources}" + f" into {out}" * bool(out) + "."
    )
    return labels


def _as_text(label: str) -> str:
    """Keeps a spreadsheet from running a label as a formula."""
    formula = label[:1] in "=+-@\t\r" and label.strip("+-") and not is_number(label)
    return f"'{label}" if formula else label


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
