"""Trains any learner, the library's or your own, and writes the model and its scores.

Without --learner, a table gets prototypes, images get tvq, and labels that are a
quantity get regression. The learner's settings are flags too; put --help after
--learner to see them. A module of your own may lie in the current folder.

Examples:
  jaxmargin train --data=flowers.csv --label=species
  jaxmargin train --data=loans.csv --target_error=0.05 --guarantee=0.9
  jaxmargin train --data=houses.csv --label=price --calibration_fraction=0.2
  jaxmargin train --learner=lvq --data=flowers.csv --label=species
  jaxmargin train --learner=hss --data=usps --models_per_class=3
  jaxmargin train --learner=mylab:LINEAR --learning_rate=0.1 --out=runs/linear
"""

import dataclasses
import sys
import time
from typing import Any

import jaxmargin
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import (
    TrainingFlags,
    began_earlier,
    read_parts,
    read_split,
)
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags, guarantee_flags
from jaxmargin.experiments.common.jobs import JobFlags, launch
from jaxmargin.experiments.common.learner_flags import (
    LEARNER_HELP,
    check_task,
    find_here,
    for_default_learner,
    is_quantity,
    settings_of,
    with_default_settings,
    with_settings,
)
from jaxmargin.experiments.common.loop import step_through
from jaxmargin.experiments.reports import guarantees, scores, sections
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.train import (
    FIGURES,
    TABLES,
    draw,
    measure,
    print_scores,
    write_tables,
)

FILES = (*scores.FILES, *FIGURES, *sections.FILES, *guarantees.FIGURES, *TABLES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(cli.PageFlags, JobFlags, GuaranteeFlags, TrainingFlags):
    """The script's flags, besides the learner's settings; `options_for` adds those."""

    learner: str | None = cli.flag(
        None, f"{LEARNER_HELP} By default it goes by the data."
    )
    task: str | None = cli.flag(
        None,
        "regression if the labels are a quantity, or classification. By default it "
        "goes by the learner, or else by the labels.",
    )


def options_for(learner: str | None) -> Any:
    """The class of options that also has this learner's settings, or the defaults'."""
    if learner is None:
        return with_default_settings(Options)
    return with_settings(Options, {learner: find_here(learner)})


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    dataset = None
    if options.learner is None:
        dataset = read_parts(options)
        task = "classification" if began_earlier(options) else options.task
        quantity = is_quantity(dataset, task)
        options = for_default_learner(options, Options, dataset.schema, quantity)
    learner = find_here(str(options.learner))
    settings, flags = settings_of(options, learner), guarantee_flags(options, learner)
    check_task(options.task, learner, settings)
    examples = "examples" not in settings and options.asks_for_rows()
    with launch(options, "train", FILES) as job:
        data = read_split(options, learner, settings, dataset)
        began = time.perf_counter()
        fitted = jaxmargin.fit(
            learner,
            data,
            seed=options.seed,
            mesh=job.mesh,
            loop=step_through,
            checkpoint=job.checkpoint,
            **flags.promise | flags.terms | settings,
        )
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        metrics = {"learner": options.learner, "train_seconds": seconds}
        report = guarantees.measure(fitted.predictor, data, flags)
        metrics |= measure(fitted, data) | report.metrics
        scores.write_run(job.scratch, options, fitted, data, metrics)
        write_tables(job.scratch, fitted)
        print_scores(metrics)
        guarantees.print_report(metrics)
        if options.figures:
            draw(job.scratch, fitted)
            guarantees.draw(job.scratch, fitted.predictor, report)
        done = Run(options, fitted, data, metrics, job.scratch, examples)
        sections.write("train", options, done)
    scores.print_files(job.out, FILES)
    return metrics


main = cli.main_for(run, Options, __doc__, options_for=options_for)

if __name__ == "__main__":
    sys.exit(main())
