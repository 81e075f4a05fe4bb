"""Grows a perceptron decision tree, and prints it as rules with its margins and bounds.

Examples:
  jaxmargin tree
  jaxmargin tree --data=cancer --preset=fat --out=runs/cancer
  jaxmargin tree --data=cancer --radius=0.01 --norm=inf --bounds=0,
  jaxmargin tree --data=train.data --tree=train.dt --fat
"""

import dataclasses
import sys
import time
from pathlib import Path
from typing import Any

import jaxmargin
from jaxmargin import InputError, io
from jaxmargin.experiments.common import cli, given_trees
from jaxmargin.experiments.common.cli import flag
from jaxmargin.experiments.common.data_flags import DATA_HELP, TrainingFlags, read_split
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.experiments.common.learner_flags import settings_of
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import guarantees, scores, sections
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.tree import (
    FIGURES,
    draw,
    measure,
    print_scores,
    section,
)
from jaxmargin.learners import TreeSettings

EXPORTS = ("rules.txt", "tree.dot", "tree.dt")
FILES = (*scores.FILES, *EXPORTS, *FIGURES, *sections.FILES, *guarantees.FIGURES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(cli.PageFlags, TreeSettings, GuaranteeFlags, TrainingFlags):
    """The script's flags."""

    data: str = flag("iris", DATA_HELP)
    validation_fraction: float = flag(
        0.0, "The share of the training rows to hold out and score, to compare runs."
    )
    tree: str | None = flag(
        None, "An OC1 .dt file to use in place of growing. --data is its training rows."
    )
    delta: float = flag(0.05, "The chance that a bound may fail.")


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    if not 0 < options.delta <= 0.5:
        raise InputError(f"delta must be above 0, and at most 0.5; got {options.delta}")
    settings, as_given = settings_of(options, "tree"), options
    examples = options.asks_for_rows()
    learner = jaxmargin.learners.LEARNERS["tree"]
    if options.tree is not None:
        for name, value in settings.items():
            if name not in ("preset", "fat") and value is not None:
                raise InputError(
                    f"--{name} is for growing a tree, and --tree gives one"
                )
        if options.sets_rows_aside():
            raise InputError(
                "--target_error, --guarantee and --calibration_fraction need rows that "
                "the tree has not seen, and any row of --data may have shaped --tree"
            )
        path = str(Path(options.tree).expanduser().resolve())
        learner = given_trees.reading(path)
        # Any row of --data may have shaped that tree, so none of them can test it.
        options = dataclasses.replace(
            options, tree=path, test_fraction=0.0, validation_fraction=0.0
        )
    with run_folder(options, "tree", FILES) as (scratch, out):
        data = read_split(options, learner, settings)
        began = time.perf_counter()
        with cli.showing_progress():
            given = settings | options.promise | options.terms
            fitted = jaxmargin.fit(learner, data, seed=options.seed, **given)
        seconds, classifier = time.perf_counter() - began, fitted.predictor

        report = guarantees.measure(classifier, data, options)
        metrics = measure(fitted, data, options.delta) | report.metrics
        metrics["train_seconds"] = seconds
        scores.write_run(scratch, options, fitted, data, metrics)
        io.write_dt(scratch / "tree.dt", classifier)
        rules, graph = io.to_rules(classifier, None), io.to_graphviz(classifier)
        (scratch / "rules.txt").write_text(rules + "\n", encoding="utf-8")
        (scratch / "tree.dot").write_text(graph, encoding="utf-8")
        print_scores(metrics, io.to_rules(classifier))
        guarantees.print_report(metrics)
        if options.figures:
            draw(scratch, fitted)
            guarantees.draw(scratch, classifier, report)
        done = Run(options, fitted, data, metrics, scratch, examples)
        sections.write("tree", as_given, done, section(metrics))
    scores.print_files(out, FILES)
    return metrics


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
