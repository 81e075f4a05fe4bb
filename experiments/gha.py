"""Finds principal components by the Generalized Hebbian Algorithm.

An .npy file is streamed in chunks, so it may be larger than memory.

Examples:
  jaxmargin gha
  jaxmargin gha --data=mnist --n_components=32
  jaxmargin gha --data=frames.npy --epochs=2 --out=runs/frames
  jaxmargin gha --data=survey.csv --ignore=id --standardize
"""

import dataclasses
import sys
import time
from typing import Any

from jaxmargin import Fitted, fitting, gha
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import DataFlags, read_split
from jaxmargin.experiments.common.jobs import Job, JobFlags, launch
from jaxmargin.experiments.common.learner_flags import settings_of
from jaxmargin.experiments.common.loop import showing_epochs
from jaxmargin.experiments.reports import scores
from jaxmargin.experiments.reports.gha import (
    FIGURES,
    TABLES,
    draw,
    measure,
    print_scores,
)
from jaxmargin.fitting import Split
from jaxmargin.learners import GHASettings

FILES = (*scores.FILES, *TABLES, *FIGURES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(JobFlags, GHASettings, DataFlags):
    """The script's flags. Those left as None are fitted to the data."""

    label: str | None = cli.flag(
        None,
        "A table's label column, which only colours a figure. By default a column "
        "named label, class or target, or the only column of text, or none.",
    )
    scaling: str = cli.flag("auto", "per_feature is the same as --standardize.")


def train(data: Split, job: Job, **settings: Any) -> Fitted:
    """Trains GHA as `jaxmargin.fit` does, a chunk of the file at a time."""
    checkpoint = job.checkpoint
    plan = fitting.plan("gha", data, mesh=job.mesh, checkpoint=checkpoint, **settings)
    state = fitting.begin(gha.init, plan)
    progress = fitting.resume(state, plan, checkpoint)
    with showing_epochs(progress) as show:
        while progress.epoch < plan.config.epochs:
            state, info = fitting.epoch(gha.step, progress.state, plan)
            progress = progress.after(state, info)
            checkpoint.save(progress)
            show(progress)
    checkpoint.flush()
    return fitting.deliver(progress, plan)


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    settings = settings_of(options, "gha")
    with launch(options, "gha", FILES) as job:
        data = read_split(options, "gha", settings)
        began = time.perf_counter()
        fitted = train(data, job, seed=options.seed, **settings)
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        metrics = measure(job.scratch, fitted, data.dataset)
        metrics["train_seconds"] = seconds
        scores.write_run(job.scratch, options, fitted, data, metrics)
        print_scores(metrics)
        rows, captured = data.dataset.train, metrics["captured_by_epoch"]
        if options.figures:
            draw(job.scratch, fitted.predictor, rows, captured)
    scores.print_files(job.out, FILES)
    return metrics


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
