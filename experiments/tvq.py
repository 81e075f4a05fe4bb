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
from collections.abc import Sequence
from typing import Any

import jaxmargin
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import TrainingFlags, read_split
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.experiments.common.jobs import JobFlags, launch
from jaxmargin.experiments.common.learner_flags import settings_of
from jaxmargin.experiments.common.loop import step_through
from jaxmargin.experiments.reports import guarantees, scores
from jaxmargin.experiments.reports.tvq import FIGURES, measure, print_scores
from jaxmargin.experiments.reports.tvq import draw as _draw
from jaxmargin.learners import TVQSettings

FILES = (*scores.FILES, *FIGURES, *guarantees.FIGURES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(JobFlags, TVQSettings, GuaranteeFlags, TrainingFlags):
    """The script's flags. Those left as None are fitted to the data."""

    stream: bool | None = cli.flag(
        None,
        "Read the rows from the file in chunks. By default, for an .npy of over 16,384 "
        "rows, or an uncompressed .npz of over 67 million numbers.",
    )


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    settings = settings_of(options, "tvq")
    with launch(options, "tvq", FILES) as job:
        data = read_split(options, "tvq", settings, stream=options.stream)
        began = time.perf_counter()
        fitted = jaxmargin.fit(
            "tvq",
            data,
            seed=options.seed,
            mesh=job.mesh,
            loop=step_through,  # It calls `start`, then `advance` for each epoch.
            checkpoint=job.checkpoint,
            **settings | options.promise | options.terms,
        )
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        robust = options.preset == "robust"
        report = guarantees.measure(fitted.predictor, data, options, certify=robust)
        metrics = measure(fitted, data, options) | report.metrics
        metrics["train_seconds"] = seconds
        scores.write_run(job.scratch, options, fitted.predictor, metrics)
        print_scores(metrics)
        guarantees.print_report(metrics)
        _draw(job.scratch, fitted, data)
        guarantees.draw(job.scratch, fitted.predictor, report)
    scores.print_files(job.out, (*FIGURES, *guarantees.FIGURES))
    return metrics


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
