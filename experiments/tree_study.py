"""Repeats the table of Shawe-Taylor and Cristianini over many random splits.

Each split grows an OC1 tree, and gives it max-margin planes (FAT) on the raw and on the
standardised features. The paper's sets get its numbers of training and test rows.

Examples:
  jaxmargin tree_study
  jaxmargin tree_study --data=iris,sonar,my_table.csv --splits=20
"""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from jaxmargin import trees
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag, log
from jaxmargin.experiments.common.data_flags import TableFlags, read
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import scores as report
from jaxmargin.experiments.reports import tree as tree_report
from jaxmargin.experiments.reports import tree_study as tree_study_report
from jaxmargin.experiments.reports.tree_study import PAPER
from jaxmargin.io import Dataset, Prepared, Rows, prepare
from jaxmargin.predictors.foreign_trees import rescaled

FILES = ("metrics.json", "flags.txt", "splits.csv", "tables.md", "gains.png")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(OutputFlags, TableFlags):
    """The script's flags."""

    data: Sequence[str] = flag(
        (), f"Named sets or files, with commas between; by default {', '.join(PAPER)}."
    )
    splits: int = flag(100, "Random splits of each set.")
    test_fraction: float = flag(0.3, "The share to test on, in a set not in the paper.")
    search: str = flag("fast", "OC1's line search: fast, or exact as in its paper.")
    delta: float = flag(0.05, "The chance that a bound may fail.")
    seed: int = flag(0, "Seeds the splits and the trees.")


def run(options: Options) -> dict[str, Any]:
    """Does the whole study, and returns what it wrote to `metrics.json`."""
    check_count("splits", options.splits, 2)
    check_count("seed", options.seed, 0)
    check_number("test_fraction", options.test_fraction, 0.01, 0.99)
    check_number("delta", options.delta, 1e-300, 0.5)
    with run_folder(
        options.out, "tree_study", FILES, overwrite=options.overwrite
    ) as folders:
        scratch, out = folders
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
        report.write_metrics(scratch, metrics)
        (scratch / "tables.md").write_text(text + "\n", encoding="utf-8")
        (scratch / "flags.txt").write_text(cli.flag_file(options), encoding="utf-8")
        tree_study_report.draw(scratch / "gains.png", metrics)
    print(f"{text}\n\nResults: {', '.join(FILES)} in {out}")
    return metrics


def _sets(options: Options) -> Iterator[tuple[str, Dataset]]:
    """Each set with its rows pooled, less those that have a missing value."""
    for name in options.data or PAPER:
        try:
            dataset = read(name, options)
        except InputError as error:
            if options.data or name != "diabetes":
                raise
            log(f"warning: leaving out diabetes: {error}")
            continue
        parts: list[Any] = [r for r in (dataset.train, dataset.test) if r is not None]
        if any(part.y is None for part in parts):
            raise InputError(f"{name} has no labels")
        x, y = (np.concatenate([getattr(p, axis) for p in parts]) for axis in "xy")
        rows = Rows(x=x, y=y, source=name).take(~np.isnan(x).any(1))
        if len(rows.x) < 4:
            raise InputError(f"{name} has under 4 rows without a missing value")
        log(f"Read {name}: {len(rows.x)} complete rows of {len(x)}.")
        yield name, Dataset(train=rows, schema=dataset.schema)


def _draw_split(
    name: str, dataset: Dataset, test_fraction: float, rng: np.random.Generator
) -> Dataset:
    rows = dataset.train
    n_test = int(np.clip(round(test_fraction * len(rows.x)), 1, len(rows.x) - 2))
    n_train = len(rows.x) - n_test
    if name in PAPER:
        n_train, n_test = PAPER[name].train_rows, PAPER[name].test_rows
    train, test, _ = np.split(rng.permutation(len(rows.x)), [n_train, n_train + n_test])
    return dataclasses.replace(dataset, train=rows.take(train), test=rows.take(test))


def compare(dataset: Dataset, seed: int, options: Options) -> Iterator[dict[str, Any]]:
    """OC1 against FAT on one split: pruned and not, raw and standardised."""
    spaces = {
        space: prepare(dataset, scaling=scaling, dtype=float, allow_constant=True)
        for space, scaling in {"raw": "none", "standardised": "per_feature"}.items()
    }
    raw = spaces["raw"]
    for pruned in (True, False):
        tree = trees.oc1(
            raw.train.x, raw.train.y, seed=seed, prune=pruned, search=options.search
        )
        for space, data in spaces.items():
            grown = rescaled(raw.classifier(tree), data.scaling, data.train.x)
            result = trees.Result(grown=grown, fat=trees.fat(grown, data.train.x))
            kind = {"tree": "pruned" if pruned else "unpruned", "space": space}
            yield kind | _measure(result, data, options.delta)


def _measure(result: trees.Result, data: Prepared, delta: float) -> dict[str, Any]:
    assert result.fat is not None
    before, after = (
        report.score(data, data.classifier(t)) for t in (result.grown, result.tree)
    )
    inner = result.tree.inner
    bounds = tree_report.bounds(result, data, delta)

    def least(margin: Any) -> float:
        return margin[inner].min() if inner.any() else np.nan

    return {
        "train_rows": after["train_rows"],
        "test_rows": after["test_rows"],
        "train_accuracy": 1 - after["train_error"],
        "oc1_accuracy": 1 - before["test_error"],
        "fat_accuracy": 1 - after["test_error"],
        "nodes": int(inner.sum()),
        "oc1_margin": least(result.fat.old_margin),
        "fat_margin": least(result.tree.margin),
        "gap": result.fat.gap[inner].max(initial=0),
    } | {
        f"{name}_bound": np.nan if bound.value is None else bound.value
        for name, bound in bounds.items()
    }


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
