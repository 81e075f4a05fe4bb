"""Repeats the table of Shawe-Taylor and Cristianini over many random splits.

Each split grows OC1 trees by this library's search and by the published one, and gives
them max-margin planes (FAT) on the raw and on the standardised features. The paper's
sets get its numbers of training and test rows. The last example is a quick run.

Examples:
  jaxmargin tree_study
  jaxmargin tree_study --data=iris,sonar,my_table.csv --splits=20
  jaxmargin tree_study --ablate --data=iris --splits=3
"""

import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmargin import sweep
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag, log, showing_lanes
from jaxmargin.experiments.common.data_flags import (
    GROUP_HELP,
    DigestFlags,
    TableFlags,
    for_source,
    read,
)
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import scores as report
from jaxmargin.experiments.reports import tree_study as tree_study_report
from jaxmargin.experiments.reports.provenance import Used
from jaxmargin.experiments.reports.summaries import as_text
from jaxmargin.experiments.reports.tree_study import PAPER
from jaxmargin.experiments.studies.tree_growers import (
    ABLATIONS,
    LEARNER,
    SPACES,
    measures,
)
from jaxmargin.fitting.folds import Fold
from jaxmargin.io import Dataset, Rows
from jaxmargin.io.provenance import digest
from jaxmargin.trees.oblique import SEARCHES

FILES = (*report.RESULTS, "splits.csv", "tables.md", "gains.png")

_COUNTS = "train_rows", "test_rows", "nodes", "rows_moved"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(DigestFlags, OutputFlags, TableFlags):
    """The script's flags."""

    data: Sequence[str] = flag(
        (), f"Named sets or files, with commas between; by default {', '.join(PAPER)}."
    )
    group: str | None = flag(None, GROUP_HELP)
    splits: int = flag(100, "Random splits of each set.")
    test_fraction: float = flag(0.3, "The share to test on, in a set not in the paper.")
    search: str = flag(
        "fast", "The search to set beside the published one: fast or exact."
    )
    ablate: bool = flag(False, "Also switch each refinement of OC1 off, one at a time.")
    delta: float = flag(0.05, "The chance that a bound may fail.")
    seed: int = flag(0, "Seeds the splits and the trees.")


def run(options: Options) -> dict[str, Any]:
    """Does the whole study, and returns what it wrote to `metrics.json`."""
    check_choice("search", options.search, SEARCHES)
    if options.ablate and options.search != "fast":
        raise InputError("`ablate` tries every search itself, so leave out `search`")
    check_count("splits", options.splits, 2)
    check_count("seed", options.seed, 0)
    check_number("test_fraction", options.test_fraction, 0.01, 0.99)
    check_number("delta", options.delta, 1e-300, 0.5)
    with run_folder(options, "tree_study", FILES) as (scratch, out):
        sets = dict(_sets(options))
        folds = {name: _splits(name, own, options) for name, own in sets.items()}
        bases, settings = dict(_searches(options)), []
        for name in sets:
            rows = {"train_rows": PAPER[name].train_rows} if name in PAPER else {}
            for search in bases:
                whole = search in (options.search, "published")
                settings += sweep.grid(
                    data=name,
                    search=search,
                    prune=[True, False] if whole else True,
                    n_spaces=1 + whole,
                    **rows,
                )
        with showing_lanes() as progress:
            results = sweep.run(
                LEARNER,
                folds,
                settings,
                seeds=[options.seed],
                metric=["error", functools.partial(measures, delta=options.delta)],
                progress=progress,
            )
        table = pd.DataFrame(_trees(results, bases)).astype(dict.fromkeys(_COUNTS, int))
        metrics = tree_study_report.summarise(table)
        text = tree_study_report.tables(metrics)
        table["data"] = table["data"].map(as_text)
        table.to_csv(scratch / "splits.csv", index=False)
        used = [_used(name, own) for name, own in folds.items()]
        report.write_results(scratch, options, metrics, text, used=used)
        tree_study_report.draw(scratch / "gains.png", metrics)
    print(text)
    report.print_files(out, FILES)
    return metrics


def _sets(options: Options) -> Iterator[tuple[str, Dataset]]:
    """Each set with its rows pooled, less those that have a missing value."""
    for name in options.data or PAPER:
        flags = for_source(options, name, options.data)
        try:
            dataset = read(name, flags, group=flags.group)
        except InputError as error:
            if options.data or name != "diabetes":
                raise
            log(f"warning: leaving out diabetes: {error}")
            continue
        parts: list[Any] = [r for r in (dataset.train, dataset.test) if r is not None]
        if any(part.y is None for part in parts):
            raise InputError(f"{name} has no labels")
        x, y = (np.concatenate([getattr(p, axis) for p in parts]) for axis in "xy")
        groups = None if dataset.test else dataset.train.groups
        numbers = None if dataset.test else dataset.train.numbers
        numbers = np.arange(len(x)) if numbers is None else numbers
        rows = Rows(x=x, y=y, groups=groups, numbers=numbers, source=name)
        rows = rows.take(~np.isnan(x).any(1))
        if len(rows.x) < 4:
            raise InputError(f"{name} has under 4 rows without a missing value")
        log(f"Read {name}: {len(rows.x)} complete rows of {len(x)}.")
        # The paper parts its rows without regard to copies.
        pooled = Dataset(train=rows, schema=dataset.schema, literal=name in PAPER)
        options.check_digest(name, pooled)
        yield name, pooled


def _splits(name: str, dataset: Dataset, options: Options) -> list[Fold]:
    n = len(dataset.train.x)
    n_test = int(np.clip(round(options.test_fraction * n), 1, n - 2))
    n_test = PAPER[name].test_rows if name in PAPER else n_test
    return Fold.whole(dataset).parted(options.splits, (n_test + 0.5) / n, options.seed)


def _used(name: str, folds: Sequence[Fold]) -> Used:
    held = {f"split_{i}": np.flatnonzero(fold.held) for i, fold in enumerate(folds)}
    dataset = folds[0].dataset
    return Used(name=name, dataset=dataset, digest=digest(dataset), held_out=held)


def _searches(options: Options) -> Iterator[tuple[str, str | None]]:
    """Each search's name, and the search that it is compared with."""
    yield options.search, None
    if options.search != "published":
        yield "published", options.search
    for name, (base, _) in ABLATIONS.items() if options.ablate else ():
        yield name, base


def _trees(
    results: sweep.Results, bases: dict[str, str | None]
) -> Iterator[dict[str, Any]]:
    """A record for each split, tree and space."""
    for i, seed, split in np.argwhere(results.failed).tolist():
        name = results.settings[i]["data"]
        raise InputError(f"{name}: {results.notes[i, seed, split]}")
    for i, setting in enumerate(results.settings):
        for space in SPACES[: setting["n_spaces"]]:
            own = {
                name.removeprefix(f"{space}."): values[i, 0]
                for name, values in results.validation.items()
                if name.startswith(f"{space}.")
            }
            for split in range(results.epochs.shape[2]):
                yield {
                    "data": setting["data"],
                    "split": split,
                    "search": setting["search"],
                    "base": bases[setting["search"]],
                    "tree": "pruned" if setting["prune"] else "unpruned",
                    "space": space,
                } | {name: values[split] for name, values in own.items()}


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
