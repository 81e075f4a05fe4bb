"""Trains any learner, the library's or your own, and writes the model and its scores.

The learner's settings are flags too; put --help after --learner to see them. A module
of your own may lie in the current folder.

Examples:
  jaxmargin train --learner=lvq --data=flowers.csv --label=species
  jaxmargin train --learner=hss --data=usps --models_per_class=3
  jaxmargin train --learner=mylab:LINEAR --learning_rate=0.1 --out=runs/linear
"""

import dataclasses
import sys
import time
from collections.abc import Sequence
from typing import Any

import jaxmargin
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import TrainingFlags, read_split
from jaxmargin.experiments.common.jobs import JobFlags, launch
from jaxmargin.experiments.common.learner_flags import (
    LEARNER_HELP,
    find_here,
    settings_of,
    with_settings,
)
from jaxmargin.experiments.common.loop import step_through
from jaxmargin.experiments.reports import scores
from jaxmargin.experiments.reports.train import FIGURES, measure, print_scores
from jaxmargin.experiments.reports.train import draw as _draw

FILES = (*scores.FILES, *FIGURES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(JobFlags, TrainingFlags):
    """The script's flags, besides the learner's settings; `options_for` adds those."""

    learner: str = cli.flag("tvq", LEARNER_HELP)


def options_for(learner: str) -> Any:
    """The class of options that also has this learner's settings."""
    return with_settings(Options, find_here(learner).settings, learner)


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    learner = find_here(options.learner)
    settings = settings_of(options, learner)
    with launch(options, "train", FILES) as job:
        data = read_split(options, learner, settings)
        began = time.perf_counter()
        fitted = jaxmargin.fit(
            learner,
            data,
            seed=options.seed,
            mesh=job.mesh,
            loop=step_through,  # It calls `start`, then `advance` for each epoch.
            checkpoint=job.checkpoint,
            **settings,
        )
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        metrics = {"learner": options.learner, "train_seconds": seconds}
        metrics |= measure(fitted, data)
        scores.write_run(job.scratch, options, fitted.predictor, metrics)
        _draw(job.scratch, fitted)
    print_scores(metrics)
    scores.print_files(job.out, FIGURES)
    return metrics


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv, options_for=options_for)


if __name__ == "__main__":
    sys.exit(main())
