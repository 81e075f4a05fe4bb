"""Grows a perceptron decision tree, and prints it as rules with its margins and bounds.

Examples:
  jaxmargin tree
  jaxmargin tree --data=cancer --preset=fat --out=runs/cancer
  jaxmargin tree --data=train.data --tree=train.dt --fat
"""

import dataclasses
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin import trees
from jaxmargin.errors import InputError, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.data_flags import (
    DATA_HELP,
    TrainingFlags,
    training_data,
    with_full_paths,
)
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import scores as report
from jaxmargin.experiments.reports import tree as tree_report
from jaxmargin.io import Prepared, read_dt, to_graphviz, to_rules, write_dt
from jaxmargin.predictors.foreign_trees import rescaled
from jaxmargin.trees.impurities import IMPURITIES

FIGURES = ("tree.png", "regions.png", "regions_before_fat.png")
EXPORTS = ("rules.txt", "tree.dot", "tree.dt")
FILES = ("metrics.json", "model.npz", "flags.txt", *EXPORTS, *FIGURES)
_SETTINGS = ("prune", "impurity", "restarts", "jumps", "search", "prune_fraction")
_MOST_PRINTED = 6000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TrainingFlags):
    """The script's flags."""

    data: str = flag("iris", DATA_HELP)
    validation_fraction: float = flag(
        0.0, "The share of the training rows to hold out and score, to compare runs."
    )
    preset: str = flag("accurate", "accurate, oc1, or fat (OC1, then FAT).")
    fat: bool = flag(False, "Give the finished tree max-margin planes.")
    tree: str | None = flag(
        None, "An OC1 .dt file to use in place of growing. --data is its training rows."
    )
    prune: bool | None = flag(None, "--noprune grows until no training error is left.")
    impurity: str | None = flag(None, f"OC1: one of {', '.join(IMPURITIES)}.")
    restarts: int | None = flag(None, "OC1: hill climbs at each node; 20 by default.")
    jumps: int | None = flag(None, "OC1: random jumps at a minimum; 5 by default.")
    search: str | None = flag(None, "OC1: the line search, fast (default) or exact.")
    prune_fraction: float | None = flag(
        None, "OC1: the share of rows held out for pruning; 0.1 by default."
    )
    delta: float = flag(0.05, "The chance that a bound may fail.")


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    check_number("delta", options.delta, 1e-300, 0.5)
    settings = {name: getattr(options, name) for name in _SETTINGS}
    if options.tree is not None:
        if given := [name for name, value in settings.items() if value is not None]:
            raise InputError(
                f"--{given[0]} is for growing a tree, and --tree gives one"
            )
        # Any row of --data may have shaped that tree, so none of them can test it.
        options = dataclasses.replace(
            options,
            tree=str(Path(options.tree).expanduser().resolve()),
            test_fraction=0.0,
            validation_fraction=0.0,
            fat=options.fat or options.preset == "fat",
        )
    with run_folder(options.out, "tree", FILES, overwrite=options.overwrite) as folders:
        scratch, out = folders
        data = training_data(options, dtype=np.float64, allow_constant=True)
        x, y, weight = data.train.x, data.train.y, data.train.weight
        began = time.perf_counter()
        if options.tree is None:
            result = trees.fit(
                x, y, weight, seed=options.seed, preset=options.preset, **settings
            )
        else:
            result = trees.Result(grown=_imported(options.tree, data))
        if options.fat and result.fat is None:
            result = dataclasses.replace(result, fat=trees.fat(result.grown, x, weight))
        seconds = time.perf_counter() - began

        metrics = report.score(data, result.tree.predict)
        if result.fat is not None:
            before = report.score(data, result.grown.predict)
            metrics["test_error_before_fat"] = before["test_error"]
        metrics |= tree_report.describe(result, data, options.delta)
        metrics["train_seconds"] = seconds
        classifier = data.classifier(result.tree)
        jaxmargin.save(scratch / "model.npz", classifier)
        write_dt(scratch / "tree.dt", classifier)
        report.write_metrics(scratch, metrics)
        texts = {
            "rules.txt": to_rules(classifier, None) + "\n",
            "tree.dot": to_graphviz(classifier),
            "flags.txt": cli.flag_file(with_full_paths(options)),
        }
        for name, text in texts.items():
            (scratch / name).write_text(text, encoding="utf-8")
        _draw(scratch, result, data)

    rules = to_rules(classifier)
    print(f"Leaves: {metrics['leaves']}, depth {metrics['depth']}, {seconds:.1f} s\n")
    print(
        rules if len(rules) <= _MOST_PRINTED else "The rules are in rules.txt.",
        "\n",
        sep="",
    )
    report.print_scores(metrics)
    print()
    if metrics.get("test_error_before_fat") is not None:
        print(f"{'Test error before FAT':<34}{metrics['test_error_before_fat']:.2%}")
    tree_report.print_description(metrics)
    print(f"\nModel:   {out / 'model.npz'}\nMetrics: {out / 'metrics.json'}")
    others = [name for name in (*EXPORTS, *FIGURES) if (out / name).exists()]
    print(f"Also:    {', '.join(others)} in {out}")
    return metrics


def _imported(path: str, data: Prepared) -> trees.Tree:
    """The file's tree in the data's scaled space. Category i is the i-th label."""
    classifier = read_dt(path, data.classes.tolist())
    if (d := classifier.schema.n_features) != data.schema.n_features:
        raise InputError(
            f"{path} has {d} features, and the data {data.schema.n_features}"
        )
    tree = rescaled(classifier, data.scaling, data.train.x)
    seen = np.zeros(tree.counts.shape, bool)
    seen[np.asarray(tree.apply(data.train.x)), np.asarray(data.train.y)] = True
    if strays := np.count_nonzero(seen & (tree.counts < 1e-15)):
        log(
            f"warning: in {strays} places a class reaches a leaf that has none of it "
            f"in {path}; is --data what the tree was grown on?"
        )
    return tree


def _draw(folder: Path, result: trees.Result, data: Prepared) -> None:
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    tree = result.tree
    size = max(5, 1.7 * min(tree.n_leaves, 8)), 1.4 + 1.3 * min(tree.depth, 3)
    with saved_axes(folder / "tree.png", size) as ax:
        plots.plot_tree(data.classifier(tree), ax=ax)
    if tree.n_features != 2:
        return
    x = data.scaling.undo(np.asarray(data.train.x))
    y = data.classes[np.asarray(data.train.y)]
    shown = {"regions.png": ("After FAT" * (result.fat is not None), tree)}
    if result.fat is not None:
        shown["regions_before_fat.png"] = "Before FAT", result.grown
    for name, (title, tree) in shown.items():
        with saved_axes(folder / name, (6, 5)) as ax:
            plots.plot_regions(data.classifier(tree), x, y, ax).set_title(title)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
