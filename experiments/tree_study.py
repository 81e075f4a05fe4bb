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
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from jaxmargin import trees
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag, log
from jaxmargin.experiments.common.data_flags import GROUP_HELP, TableFlags, read
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import scores as report
from jaxmargin.experiments.reports import tree as tree_report
from jaxmargin.experiments.reports import tree_study as tree_study_report
from jaxmargin.experiments.reports.tree_study import PAPER
from jaxmargin.fitting.holdout import Holdout
from jaxmargin.fitting.labels import labels_of, number_classes
from jaxmargin.io import Dataset, Prepared, Rows, prepare
from jaxmargin.io.loading import is_named
from jaxmargin.learners.tree import uncentred
from jaxmargin.predictors import twins
from jaxmargin.predictors.foreign_trees import rescaled
from jaxmargin.trees.oblique import SEARCHES, Refinements

FILES = ("metrics.json", "flags.txt", "splits.csv", "tables.md", "gains.png")

# The search that each starts from, and the refinements that it switches.
ABLATIONS = {
    "exact": ("fast", ["histogram"]),
    "no standardising": ("exact", ["shift", "scale"]),
    "no shift": ("exact", ["shift"]),
    "no scale": ("exact", ["scale"]),
    "no centred threshold": ("exact", ["centre"]),
    "any equal move": ("exact", ["cross"]),
    "first of tied axes": ("exact", ["widest"]),
    "unstratified pruning": ("exact", ["stratify"]),
    "standardising alone": ("published", ["shift", "scale"]),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(OutputFlags, TableFlags):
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
        records = []
        for name, dataset in dict(_sets(options)).items():
            for split in tqdm(range(options.splits), name, leave=False, disable=None):
                rng = np.random.default_rng([options.seed, split])
                drawn = _draw_split(name, dataset, options.test_fraction, rng)
                for record in compare(drawn, int(rng.integers(2**31)), options):
                    records.append({"data": name, "split": split} | record)
        table = pd.DataFrame(records)
        metrics = tree_study_report.summarise(table)
        text = tree_study_report.tables(metrics)
        table["data"] = table["data"].map(report.as_text)
        table.to_csv(scratch / "splits.csv", index=False)
        report.write_results(scratch, options, metrics, text)
        tree_study_report.draw(scratch / "gains.png", metrics)
    print(text)
    report.print_files(out, FILES)
    return metrics


def _sets(options: Options) -> Iterator[tuple[str, Dataset]]:
    """Each set with its rows pooled, less those that have a missing value."""
    for name in options.data or PAPER:
        flags = options
        if is_named(name) and not all(map(is_named, options.data)):
            flags = dataclasses.replace(
                options, label=None, categorical=(), numeric=(), group=None
            )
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
        rows = Rows(x=x, y=y, groups=groups, source=name).take(~np.isnan(x).any(1))
        if len(rows.x) < 4:
            raise InputError(f"{name} has under 4 rows without a missing value")
        log(f"Read {name}: {len(rows.x)} complete rows of {len(x)}.")
        # The paper's methods take the cells as they are.
        yield name, Dataset(train=rows, schema=dataset.schema, literal=True)


def _draw_split(
    name: str, dataset: Dataset, test_fraction: float, rng: np.random.Generator
) -> Dataset:
    rows = dataset.train
    holdout = Holdout.of(rows, number_classes(labels_of(rows))[1], name in PAPER)
    if holdout.groups is not None:
        held = holdout.share(holdout.y >= 0, test_fraction, rng, by_class=False)
        if not held.any():
            raise InputError(f"{name} has too few rows{holdout.how} to test on any")
        return dataclasses.replace(
            dataset, train=rows.take(~held), test=rows.take(held)
        )
    n_test = int(np.clip(round(test_fraction * len(rows.x)), 1, len(rows.x) - 2))
    n_train = len(rows.x) - n_test
    if name in PAPER:
        n_train, n_test = PAPER[name].train_rows, PAPER[name].test_rows
    train, test, _ = np.split(rng.permutation(len(rows.x)), [n_train, n_train + n_test])
    return dataclasses.replace(dataset, train=rows.take(train), test=rows.take(test))


def compare(dataset: Dataset, seed: int, options: Options) -> Iterator[dict[str, Any]]:
    """OC1 against FAT on one split. Every kind of tree gets the same rows and seed."""
    spaces = {
        space: prepare(dataset, scaling=scaling, dtype=float, allow_constant=True)
        for space, scaling in {"raw": "none", "standardised": "per_feature"}.items()
    }
    raw = spaces["raw"]
    for name, base, search in _searches(options):
        whole = name in (options.search, "published")  # Others are only pruned and raw.
        own = raw if search.shift else uncentred(raw)  # `prepare` always centres.
        for pruned in (True, False) if whole else (True,):
            tree = trees.oc1(
                own.train.x,
                own.train.y,
                groups=own.train.lot,
                seed=seed,
                prune=pruned,
                search=search,
            )
            for space, data in (spaces if whole else {"raw": raw}).items():
                grown = rescaled(own.classifier(tree), data.scaling, data.train.x)
                result = trees.Result(grown=grown, fat=trees.fat(grown, data.train.x))
                yield {
                    "search": name,
                    "base": base,
                    "tree": "pruned" if pruned else "unpruned",
                    "space": space,
                } | _measure(result, data, options.delta)


def _searches(options: Options) -> Iterator[tuple[str, str | None, Refinements]]:
    """Each search's name, the search that it is compared with, and its refinements."""
    yield options.search, None, SEARCHES[options.search]
    if options.search != "published":
        yield "published", options.search, SEARCHES["published"]
    for name, (base, switches) in ABLATIONS.items() if options.ablate else ():
        switched = {s: not getattr(SEARCHES[base], s) for s in switches}
        yield name, base, SEARCHES[base]._replace(**switched)


def _measure(result: trees.Result, data: Prepared, delta: float) -> dict[str, Any]:
    assert result.fat is not None and data.test is not None
    inner = result.tree.inner
    bounds = tree_report.bounds(result, data, delta)
    bounds["oc1_tree"] = tree_report.bounds(
        trees.Result(grown=result.grown), data, delta
    )["tree"]
    old, new = (
        np.asarray(twins.of(t).apply(data.train.x)) for t in (result.grown, result.tree)
    )

    def least(margin: Any) -> float:
        return margin[inner].min() if inner.any() else np.nan

    return {
        "train_rows": data.train.n_rows,
        "test_rows": data.test.n_rows,
        "train_accuracy": 1 - tree_report.misses(result.tree, data.train).mean(),
        "oc1_accuracy": 1 - tree_report.misses(result.grown, data.test).mean(),
        "fat_accuracy": 1 - tree_report.misses(result.tree, data.test).mean(),
        "nodes": int(inner.sum()),
        "rows_moved": int((old != new).sum()),
        "oc1_margin": least(result.fat.old_margin),
        "fat_margin": least(result.tree.margin),
        "gap": result.fat.gap[inner].max(initial=0),
    } | {
        f"{name}_bound": np.nan if bound.value is None else bound.value
        for name, bound in bounds.items()
    }


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
