"""Trains Tangent Vector Quantization, and writes the model, scores and figures.

Examples:
  jaxmargin tvq
  jaxmargin tvq --data=usps --models_per_class=1 --n_tangents=15 --preset=paper
  jaxmargin tvq --data=mnist --preset=accurate --target_error=0.001
  jaxmargin tvq --data=mnist --preset=robust --radius=1.58 --scale=255 --bounds=0,255
  jaxmargin tvq --data=usps --target_error=0.01 --guarantee=0.9
  jaxmargin tvq --data=gestures.ts --invariance=signal
  jaxmargin tvq --data=flowers.csv --label=species --out=runs/flowers
  jaxmargin tvq --data=x.npy --label=y.npy --out=runs/large --resume
"""

import dataclasses
import sys
import time
from typing import Any

from jaxmargin import Fitted, fitting
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import TrainingFlags, read_split
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.experiments.common.jobs import Job, JobFlags, launch
from jaxmargin.experiments.common.learner_flags import settings_of
from jaxmargin.experiments.common.loop import showing_epochs
from jaxmargin.experiments.reports import guarantees, scores, sections
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.tvq import FIGURES, draw, measure, print_scores
from jaxmargin.fitting import Split
from jaxmargin.learners import TVQSettings
from jaxmargin.tangent import tvq

FILES = (*scores.FILES, *FIGURES, *sections.FILES, *guarantees.FIGURES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(cli.PageFlags, JobFlags, TVQSettings, GuaranteeFlags, TrainingFlags):
    """The script's flags. Those left as None are fitted to the data."""

    stream: bool | None = cli.flag(
        None,
        "Read the rows from the file in chunks. By default, for an .npy of over 16,384 "
        "rows, or an uncompressed .npz of over 67 million numbers.",
    )


def train(data: Split, job: Job, **settings: Any) -> tuple[Fitted, tvq.State]:
    """Trains TVQ as `jaxmargin.fit` does. Returns that result, and the first state."""
    checkpoint = job.checkpoint
    plan = fitting.plan("tvq", data, mesh=job.mesh, checkpoint=checkpoint, **settings)
    first = fitting.begin(tvq.init, plan)
    progress = fitting.resume(first, plan, checkpoint)
    with showing_epochs(progress) as show:
        while progress.epoch < plan.config.epochs:
            state, info = fitting.epoch(tvq.step, progress.state, plan)
            progress = progress.after(state, info, plan.scores(state))
            checkpoint.save(progress)
            show(progress)
    checkpoint.flush()
    return fitting.deliver(progress, plan), first


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    settings = settings_of(options, "tvq")
    examples = options.asks_for_rows()
    with launch(options, "tvq", FILES) as job:
        data = read_split(options, "tvq", settings, stream=options.stream)
        began = time.perf_counter()
        settings |= options.promise | options.terms
        fitted, first = train(data, job, seed=options.seed, **settings)
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        robust = options.preset == "robust"
        report = guarantees.measure(fitted.predictor, data, options, certify=robust)
        metrics = measure(fitted, data, options) | report.metrics
        metrics["train_seconds"] = seconds
        scores.write_run(job.scratch, options, fitted, data, metrics)
        print_scores(metrics)
        guarantees.print_report(metrics)
        if options.figures:
            draw(job.scratch, fitted, data, first)
            guarantees.draw(job.scratch, fitted.predictor, report)
        done = Run(options, fitted, data, metrics, job.scratch, examples)
        sections.write("tvq", options, done)
    scores.print_files(job.out, FILES)
    return metrics


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
