"""What a run's page says, in order: its result, data, scores, workings and command."""

import dataclasses
import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import jaxmargin
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import TrainingFlags
from jaxmargin.experiments.common.leaks import find_leaks
from jaxmargin.experiments.reports import errors, page, performance, scores, workings
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.page import Block, Section, Table, Words
from jaxmargin.fitting import Split
from jaxmargin.predictors.spelling import column_names

FILES = (page.FILE, *performance.FIGURES, *errors.FIGURES, *workings.FILES)

_MOST_NAMES = 30


def write(script: str, given: TrainingFlags, run: Run, *more: Section) -> None:
    """Writes a training script's page. `given` are its flags as the user gave them."""
    digest = json.loads((run.folder / "run.json").read_bytes())["data"][0]["digest"]
    sections = [*of_run(run, *more), repeating(script, given, [digest])]
    page.write(run.folder, f"A model of {Path(given.data).name}", sections)


def of_run(run: Run, *more: Section, picking: Sequence[Section] = ()) -> list[Section]:
    """The sections on one model, and then a script's own.

    It draws the figures that the script has not drawn. `picking` says how the model
    was picked among others.
    """
    data = [
        Section("What was read", [*_reading(run)]),
        Section("How rows were held out", [*_holding_out(run)]),
        *picking,
    ]
    learner = Words(f"It was trained by the learner “{run.fitted.plan.learner}”.")
    if not run.data.labelled:
        share = run.metrics.get("captured_variance")
        said = (
            f"The model's axes capture {share or 0:.1%} of the training rows' variance."
        )
        lead = [Words(said, "lead")] * (share is not None)
        return [Section("", [*lead, learner]), *data, *more]
    if run.options.figures:
        workings.draw_model(run)
    summary, quality, promises = (errors if run.data.target else performance).blocks(
        run
    )
    leaks = [_told(run, leak, "warning") for leak in find_leaks(run.data)]
    return [
        Section("", [*summary, *_untested(run), *leaks, learner]),
        *data,
        Section("How good the model is", quality),
        Section("What matters, and how", [*workings.influences(run)]),
        Section("Typical cases", [*workings.prototypes(run)]),
        Section("Guarantees", [*promises, *_assumptions(run)]),
        *more,
    ]


def _untested(run: Run) -> Iterator[Words]:
    if run.part != "test":
        yield Words(
            "There are no test rows. The model learned from the rows that it is judged "
            "on here, and new rows will do worse.",
            "warning",
        )


def _assumptions(run: Run) -> Iterator[Words]:
    if (aside := run.fitted.predictor.set_aside) is not None:
        unit = "groups" if aside.grouped else "rows"
        yield Words(
            f"What is promised of new {unit} rests on {aside.n_rows:,} that were set "
            "aside from training. It assumes that they come from the same source as "
            "those, independently and with no drift. It is about rows on average, and "
            "not about any one row."
        )


def repeating(script: str, options: TrainingFlags, digests: Sequence[str]) -> Section:
    """The command, with only the flags that differ from their defaults."""
    usual = {field.name: field.default for field in dataclasses.fields(options)}
    flags = {
        name: value
        for name, value in cli.repeated_flags(options).items()
        if name in ("data", "learner") or value != usual[name]
    }
    lines = cli.flag_lines(flags | {"data_digest": [*digests]}).splitlines()
    words = [json.loads(line) if line.startswith('"') else line for line in lines]
    said = (
        f"This was jaxmargin {jaxmargin.__version__}. The command works from the "
        "folder in which it was first given, and warns if the data has changed."
    )
    command = Words(shlex.join(["jaxmargin", script, *words]), "command")
    return Section("To repeat the run", [command, Words(said)])


def _reading(run: Run) -> Iterator[Block]:
    data, options, schema = run.data, run.options, run.data.schema
    given = [rows for rows in (data.dataset.train, data.dataset.test) if rows]
    sources = filter(None, [options.data, options.test_data])
    facts = {"Data": ", ".join(Path(source).name for source in sources)}
    facts["Rows"] = f"{sum(len(rows.x) for rows in given):,}"
    if schema.signal_shape:
        facts["Signals"] = "{} channel(s) of {} steps".format(*schema.signal_shape)
    elif schema.image_shape:
        facts["Images"] = " × ".join(map(str, schema.image_shape))
    else:
        facts["Columns used"] = _listed(column_names(schema))
    if len(data.classes):
        facts["Classes"] = _listed([*map(str, data.classes)])
    if data.labelled and schema.label_position is not None:
        facts["Label"] = f"Column “{schema.label_name or schema.label_position}”"
    if options.ignore:
        facts["Left out on request"] = _listed(options.ignore)
    if data.dataset.train.weight is not None:
        facts["Row weights"] = "Used in training"
    if options.class_weight:
        facts["Class weights"] = options.class_weight
    if data.scaling.impute:
        facts["Missing values"] = (
            "The model learns what a gap says"
            if data.scaling.keeps_gaps
            else "Replaced by the training mean"
        )
    yield Table("", (), [*facts.items()])
    yield from _remarks(run)


def _remarks(run: Run) -> Iterator[Words]:
    """What the reader said. Its warnings may quote cells, so most are withheld."""
    data = run.data
    yield from (_told(run, note) for note in data.dataset.notes)
    wild = data.limits and data.limits.note
    quoting = [w for w in data.dataset.warnings if "left out" not in w]
    for warning in (*data.dataset.warnings, *data.warnings):
        if run.shows_rows or warning not in (wild, *quoting):
            yield _told(run, warning, "warning")
        elif warning == wild:
            yield _told(run, warning.partition(":")[0], "warning")
    if quoting and not run.shows_rows:
        yield Words(
            f"The run printed {len(quoting)} more warning(s) about the data, which are "
            "not shown here since they may quote its cells.",
            "warning",
        )


def _told(run: Run, message: str, style: str = "plain") -> Words:
    """A message of the run as a sentence, which names files but not their folders."""
    data, options = run.data.dataset, run.options
    sources = {rows.source for rows in (data.train, data.test) if rows}
    sources |= {options.data, options.test_data or ""}
    sources |= {name for name in [data.grouped_by or ""] if name.endswith(".npy")}
    for source in sorted(filter(None, sources), key=len, reverse=True):
        message = message.removeprefix(f"{source}: ").replace(source, Path(source).name)
    message = cli.with_flags(message)
    return Words(f"{message[:1].upper()}{message[1:]}.", style)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
    return f"{len(names):,}: {', '.join(names[:_MOST_NAMES])}{more}"


def _holding_out(run: Run) -> Iterator[Block]:
    data = run.data
    if (holdout := data.holdout) is None:
        return
    uses = {
        "train": "The model learned from these.",
        "validation": "Held out of training, to pick the epoch or to compare runs.",
        "test": f"Used only to judge the finished model. {_how_picked(data)}",
    }
    lines = [
        [f"{size:,} {scores.PARTS[part]} rows", uses[part]]
        for part, size in data.sizes.items()
    ]
    if data.aside is not None:
        use = "Held out of training, to set the guarantees."
        lines.append([f"{np.sum(data.aside):,} rows set aside", use])
    yield Table("", (), lines)
    if holdout.named:
        name = data.dataset.grouped_by or "group"
        name = Path(name).name if name.endswith(".npy") else name
        yield Words(
            f"The run's splits kept together rows that share a value of “{name}”."
        )
    elif holdout.groups is not None:
        copies = len(holdout.y) - 1 - holdout.groups.max()
        yield Words(
            f"{copies:,} rows are copies of others, and the run's splits kept them "
            "together."
        )
    elif data.dataset.literal:
        yield Words(
            "The rows were taken just as they stand, so copies of a row may be both "
            "trained and tested on, and the scores may be too good.",
            "warning",
        )


def _how_picked(data: Split) -> str:
    if data.dataset.test is not None:
        return "They were given as test rows."
    if data.holdout is not None and data.holdout.time is not None:
        return "They are the latest."
    each = "each range of the label" if data.target else "each class"
    return f"They were drawn at random, with {each} in proportion."
