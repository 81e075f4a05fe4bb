"""The flags that say what data a script reads, and the reading itself."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from absl import flags as absl_flags

from jaxmargin.errors import InputError, check_number
from jaxmargin.experiments.common.cli import OutputFlags, flag, log
from jaxmargin.experiments.common.guarantee_flags import check_for, guarantee_flags
from jaxmargin.experiments.common.leaks import find_leaks
from jaxmargin.experiments.common.own_inputs import sources_of
from jaxmargin.experiments.common.runs import CHECKPOINT
from jaxmargin.fitting.guarantees import with_rows_aside
from jaxmargin.fitting.labels import ClassWeight
from jaxmargin.fitting.record import Learner, Needs, find, needs_of
from jaxmargin.fitting.settings import fields_of
from jaxmargin.fitting.splits import Split, split_for
from jaxmargin.io import Checkpoint, Dataset, Schema, load_data
from jaxmargin.io.loading import is_named
from jaxmargin.io.named import NAMED
from jaxmargin.io.provenance import digest
from jaxmargin.predictors.costs import by_label

T = TypeVar("T")

DATA_HELP = (
    f"A named data set ({', '.join(NAMED)}), a table (CSV, TSV, whitespace, xlsx, "
    "Parquet, Feather, ARFF, Orange, LIBSVM or .ts), an .npz, an .npy, IDX files, or a "
    "folder of images or of a table's parts."
)
GROUP_HELP = (
    "The column, .npz array or .npy file that says whose each row is, such as a "
    "patient's number. It is no feature, and rows with equal values are held out "
    "together. By default it is any identifier whose values repeat, and copies of "
    "a row stay together too. With none, each row stands alone."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableFlags:
    """How to read a table."""

    label: str | None = flag(
        None,
        "A table's label column: a name, or a position from 0 (-1 is the last). "
        "Training defaults to a column named label, class or target, or the last. For "
        "an .npy: 0, -1, or another .npy that holds the labels.",
    )
    ignore: Sequence[str] = flag(
        (), "Columns that are not features, with commas between."
    )
    categorical: Sequence[str] = flag(
        (), "Columns that hold categories, although they look like numbers."
    )
    numeric: Sequence[str] = flag(
        (), "Columns of numbers that are features, although they look like identifiers."
    )
    sheet: str | None = flag(None, "A workbook's sheet; by default the fullest.")
    header: bool | None = flag(
        None, "Whether a table has a header, if it does not show."
    )
    separator: str | None = flag(
        None, "The character between cells, or tab or space, if it is guessed wrongly."
    )
    decimal: str | None = flag(None, "A table's decimal mark, if it does not show.")
    day_first: bool | None = flag(
        None, "Whether 01/02/2024 is the first of February, if it does not show."
    )
    encoding: str | None = flag(
        None, "A text file's encoding, such as cp1251, if it is not UTF-8 or marked."
    )
    missing: str | None = flag(
        None,
        "The marks of a missing value, with commas between, such as ?,-999. Among "
        "words they replace the usual ones, so --missing= keeps a category called NA.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DigestFlags:
    """What lets a run that is repeated notice that its data has changed."""

    data_digest: Sequence[str] = flag(
        (),
        "From an earlier run, whose flags.txt has it. Other data gets a warning.",
        repeats_run=False,
    )

    def check_digest(self, source: str, dataset: Dataset) -> None:
        """Warns if the data is not what the earlier run read."""
        if self.data_digest and (now := digest(dataset)) not in self.data_digest:
            log(
                f"warning: {source} is not the data that these flags were run on: "
                f"it has changed, or is read in another way (its digest is now {now}). "
                "Other rows may be held out, and the results may differ."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataFlags(DigestFlags, OutputFlags, TableFlags):
    """What any learner trains and tests on, and where its results go."""

    data: str = flag("digits", DATA_HELP)
    test_data: str | None = flag(None, "Test rows, in place of any that --data has.")
    weight: str | None = flag(None, "The column, or .npz array, of sample weights.")
    group: str | None = flag(None, GROUP_HELP)
    time: str | None = flag(
        None, "Likewise, dates or numbers by which to hold out the latest rows."
    )
    literal: bool = flag(
        False,
        "Take the rows just as they stand: identifiers are features, copies of a row "
        "may be parted, and wild cells are not limited. Scores may then be too good.",
    )
    image_shape: str | None = flag(
        None, "Says that rows are images, or resizes image files: 16x16."
    )
    scaling: str = flag(
        "auto",
        "per_feature, shared, none, or auto, which leaves it to the learner. Most "
        "standardise each feature of a table, and give pixels one shared factor.",
    )
    seed: int = flag(0, "Seeds the splits and the training.")
    figures: bool = flag(True, "Draw the figures.", repeats_run=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingFlags(DataFlags):
    """Adds the flags for rows that have labels."""

    test_fraction: float = flag(
        0.25, "The share of the rows to test on when there are no test rows."
    )
    validation_fraction: float = flag(
        0.0, "The share of the training rows to hold out, to keep the best epoch."
    )
    class_weight: str | None = flag(
        None, "'balanced', or a list such as cat:2,dog:0.5."
    )


def with_full_paths(options: T) -> T:
    """The same options, such that they work from any folder."""
    flags: Any = options

    def full(source: str) -> str:
        return source if is_named(source) else str(Path(source).expanduser().resolve())

    paths = {
        name: full(source)
        for name in ("test_data", "label", "group", "time")
        if (source := getattr(flags, name))
        if name == "test_data" or source.lower().endswith(".npy")
    }
    sources = [*map(full, sources_of(flags.data))]
    listed = absl_flags.CsvListSerializer(",").serialize(sources)
    return dataclasses.replace(
        flags, data=sources[0] if len(sources) == 1 else listed, **paths
    )


def for_source(options: T, source: str, sources: Sequence[str]) -> T:
    """Where files stand beside named sets, flags about columns are for the files."""
    if not is_named(source) or all(map(is_named, sources)):
        return options
    names = "label", "ignore", "categorical", "numeric", "weight", "group", "time"
    fields = fields_of(type(options))
    usual = {name: fields[name].default for name in names if name in fields}
    flags: Any = options
    return dataclasses.replace(flags, **usual)


def read(source: str, options: TableFlags, **settings: Any) -> Dataset:
    """`load_data` from flags. It tells the user what the reader decided."""
    flags = {name: getattr(options, name) for name in vars(TableFlags())}
    flags["missing"] = None if options.missing is None else options.missing.split(",")
    dataset = load_data(source, **flags, **settings)
    for note in dataset.notes:
        log(f"{source}: {note}.")
    for warning in dataset.warnings:
        log(f"warning: {source}: {warning}")
    return dataset


def began_earlier(options: DataFlags) -> bool:
    """Whether --resume goes on with a run that an earlier release began."""
    resumes = getattr(options, "resume", False) and options.out is not None
    return resumes and Checkpoint(Path(str(options.out), CHECKPOINT)).began_earlier


def read_parts(options: DataFlags, *, labelled: bool = True) -> Dataset:
    """The rows of --data and --test_data."""
    check_number("seed", options.seed, 0, 2**32 - 1)
    shape = options.image_shape
    if shape is not None and not re.fullmatch(r"\d+([x,]\d+)+", shape):
        raise InputError(f"image_shape looks like 16x16; got '{shape}'")
    if earlier := began_earlier(options):
        log(
            "An earlier release began this run, so it reads its rows as `literal` does."
        )
    dataset = read(
        options.data,
        options,
        weight=options.weight,
        image_shape=tuple(map(int, re.split("[x,]", shape))) if shape else None,
        labelled=labelled,
        drop_unlabelled=True,
        group=options.group,
        time=options.time,
        literal=options.literal or earlier,
        earlier_rules=earlier,
    )
    if getattr(options, "task", None) == "classification":
        dataset = dataclasses.replace(dataset, declares_classes=True)
    if options.test_data is not None:
        other = read(
            options.test_data,
            options,
            like=dataset.schema,
            group=dataset.grouped_by,
            labelled=labelled,
            drop_unlabelled=True,
            earlier_rules=earlier,
        )
        dataset = dataclasses.replace(dataset, test=other.test or other.train)
    options.check_digest(options.data, dataset)
    return dataset


def read_split(
    options: DataFlags,
    learner: str | Learner,
    settings: dict[str, Any],
    dataset: Dataset | None = None,
    **more: Any,
) -> Split:
    """Reads the data and splits it for a learner, saying in one line what it found.

    A `dataset` from `read_parts` saves reading it again. `more` goes to `split_for`.
    """
    needs = needs_of(find(learner), settings)
    dataset = dataset or read_parts(options, labelled=needs.labelled)
    check_label_column(dataset, needs)
    flags = guarantee_flags(options, learner)
    more["calibration_fraction"] = flags.calibration_fraction
    data = split_for(learner, dataset, settings, **split_settings(options) | more)
    check_for(flags, data)
    data = with_rows_aside(data, find(learner), settings, **flags.promise)
    announce(options, data)
    return data


def split_settings(options: DataFlags) -> dict[str, Any]:
    """The flags as arguments of `split_for`."""
    found: dict[str, Any] = {"scaling": options.scaling, "seed": options.seed}
    if isinstance(options, TrainingFlags):
        found["test_fraction"] = options.test_fraction
        found["validation_fraction"] = options.validation_fraction
        found["class_weight"] = _class_weight(options.class_weight)
    return found


def announce(options: DataFlags, data: Split) -> None:
    """Says what was read, and how it was split."""
    named = data.choices.get("class_weight")
    for label in (
        named.keys() - set(map(str, data.classes)) if isinstance(named, dict) else ()
    ):
        # Only a fold can lack a class, and these are all the rows.
        raise InputError(f"class_weight names '{label}', which is none of the classes")
    describe = _describe if data.labelled else _describe_without_labels
    log(f"Read {options.data}: {describe(data)}.")
    if (holdout := data.holdout) is not None:
        if holdout.groups is not None and not holdout.named:
            copies = len(holdout.y) - 1 - holdout.groups.max()
            log(
                f"{copies} rows are copies of others, and are held out together with "
                "them; `group=none` stops that."
            )
        if holdout.time is not None and data.aside is not None:
            log(
                "The latest training rows are set aside. What they promise of new rows "
                "assumes no drift: later rows must be like them."
            )
        for leak in find_leaks(data):
            log(f"warning: {leak}")
    if data.scaling.impute and not data.scaling.keeps_gaps:
        log("Missing values get their feature's training mean.")
    if len(data.test_only):
        labels = ", ".join(map(str, data.test_only[:10]))
        log(f"warning: only test rows have the labels {labels}; they count as errors")
    if data.streamed and len(data.classes):
        log("Streaming; the start and the figures use a sample of the rows.")


def _class_weight(text: str | None) -> ClassWeight:
    return text if text in (None, "balanced") else by_label("class_weight", str(text))


def _label_column(schema: Schema) -> str:
    name = (
        schema.label_position if schema.label_name is None else repr(schema.label_name)
    )
    return f"column {name}"


def check_label_column(dataset: Dataset, needs: Needs) -> None:
    """Refuses classes that are mostly unique: they are a measurement or an id."""
    y, schema = dataset.train.y, dataset.schema
    if y is None or needs.quantity or not needs.labelled:
        return
    if len(y) < 20 or (distinct := len(np.unique(y))) <= len(y) / 2:
        return
    problem = f"{distinct} different labels in {len(y)} rows do not look like classes"
    if schema.label_position is not None:
        problem += f"; they are from {_label_column(schema)}, and --label picks another"
    problem += ". For a quantity, use --learner=regression"
    raise InputError(f"{dataset.train.source}: {problem}")


def _describe_without_labels(data: Split) -> str:
    schema, test = data.schema, data.dataset.test
    found = [f"{data.sizes['train']} rows of {schema.n_features} features"]
    found += [f"{len(test.x)} test rows"] if test else []
    if schema.label_position is not None:
        found.append(f"column {schema.label_name or schema.label_position} is a label")
    elif schema.n_columns is not None:
        found.append("no column is taken as a label (see --label)")
    return "; ".join(found)


def _describe(data: Split) -> str:
    schema = data.schema
    features = f"{schema.n_features} features"
    if schema.levels:
        features += f" from {schema.columns().n_features} columns"
    if schema.signal_shape:
        features += " (signals of {} x {} steps)".format(*schema.signal_shape)
    elif schema.image_shape:
        features += f" ({'x'.join(map(str, schema.image_shape))} images)"
    names = ", ".join(map(str, data.classes[:10])) + ", ..." * (len(data.classes) > 10)
    classes = f"{len(data.classes)} classes ({names})"
    if data.target:
        classes = f"a quantity ({data.target.mean:.4g} ± {data.target.unit:.3g})"
    if schema.label_position is not None:
        classes += f" in {_label_column(schema)}"
    names_of = {"train": "training", "validation": "validation", "test": "test"}
    rows = ", ".join(f"{n} {names_of[part]} rows" for part, n in data.sizes.items())
    holdout, column = data.holdout, data.dataset.grouped_by
    assert holdout is not None
    if "test" in data.sizes and data.dataset.test is None:
        tested, how = holdout.count(data.parts["test"][1]), "a stratified split"
        if holdout.time is not None:
            how = f"the latest {tested} groups" if holdout.named else "the latest"
        elif holdout.named:
            how = f"{tested} whole groups"
        rows += f" ({how}{f' by {column!r}' * holdout.named})"
    if data.aside is not None:
        groups = f" of {holdout.count(data.aside)} groups" * holdout.named
        rows += f", and {data.aside.sum()} rows{groups} set aside"
    return f"{rows}; {features}; {classes}"
