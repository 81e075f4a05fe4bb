"""Tries many settings of a learner on held-out rows, then refits and tests the best.

A setting's flag takes values with commas between, LOW:HIGH:POINTS for evenly spaced
ones, or LOW:HIGH for --samples to draw from. Add :log to a range for a logarithmic one.

Examples:
  jaxmargin sweep
  jaxmargin sweep --data=usps --theta=0.1:0.4:4 --n_tangents=8,15 --folds=1
  jaxmargin sweep --theta=0.05:0.5 --learning_rate=1e-3:0.1:log --samples=27 --halving=3
  jaxmargin sweep --learner=qp --data=trial.csv --group=patient --C=0.01:100:9:log
  jaxmargin sweep --learner=mylab:LINEAR --learning_rate=0.1,0.5
"""

import dataclasses
import sys
import time
from typing import Any

import numpy as np
import pandas as pd

import jaxmargin
from jaxmargin import sweep
from jaxmargin.errors import check_count
from jaxmargin.experiments import launcher
from jaxmargin.experiments.common import cli, sweep_axes
from jaxmargin.experiments.common.cli import flag, log, progress_bar
from jaxmargin.experiments.common.data_flags import (
    DataFlags,
    TrainingFlags,
    with_full_paths,
)
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.experiments.common.jobs import JobFlags, launch
from jaxmargin.experiments.common.learner_flags import (
    LEARNER_HELP,
    find_here,
    look_here,
    with_settings,
)
from jaxmargin.experiments.common.sweep_data import read_folds, split_rows
from jaxmargin.experiments.reports import guarantees, scores
from jaxmargin.experiments.reports.sweep import (
    FIGURES,
    draw,
    measure,
    print_scores,
    words,
)
from jaxmargin.fitting import Split
from jaxmargin.learners import LEARNERS

FILES = (*scores.FILES, "best_flags.txt", "sweep.csv", *FIGURES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepFlags(JobFlags, TrainingFlags):
    """The script's flags, besides the values to try for each setting."""

    learner: str = flag("tvq", LEARNER_HELP)
    samples: int | None = flag(None, "Try so many random settings, and not the grid.")
    folds: int = flag(3, "Cross-validation folds; 1 holds out --validation_fraction.")
    validation_fraction: float = flag(0.2, "The share that --folds=1 holds out.")
    seeds: int = flag(1, "How many seeds each setting gets, from --seed on.")
    halving: int | None = flag(
        None, "A factor such as 3: the best third goes on, for three times the epochs."
    )
    lanes: int | None = flag(
        None, "The most lanes in a chunk; by default 8 on a CPU.", repeats_run=False
    )


Options = with_settings(SweepFlags, LEARNERS, sweep_axes.as_axis)
"""The script's flags, with one for each setting of the library's learners."""


def options_for(learner: str) -> Any:
    """The class of options that has a flag for each of this learner's settings."""
    return with_settings(SweepFlags, {learner: find_here(learner)}, sweep_axes.as_axis)


def run(options: SweepFlags) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    learner = find_here(options.learner)
    seeds = range(options.seed, options.seed + check_count("seeds", options.seeds))
    with launch(options, "sweep", FILES) as job:
        order = job.checkpoint.order_of_settings()
        settings = sweep_axes.settings(
            _axes(options), learner, options.samples, options.seed, order
        )
        look_here(*(value for setting in settings for value in setting.values()))
        data, folds = read_folds(options, learner, settings[0])
        job.checkpoint.expect(**data.identity)
        shape = len(settings), len(seeds), len(folds)
        log("Sweeping {} setting(s) x {} seed(s) x {} fold(s).".format(*shape))
        began = time.perf_counter()
        with (
            job.checkpoint,
            progress_bar(int(np.prod(shape)), "lane", shown=job.leads) as bar,
        ):

            def advance(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            results = sweep.run(
                learner,
                folds,
                settings,
                seeds=seeds,
                halving=options.halving,
                lanes=options.lanes,
                mesh=job.mesh,
                checkpoint=job.checkpoint,
                progress=advance,
            )
            job.checkpoint.flush()
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        best = results.best
        log(f"Refitting the best on all the training rows: {words(best)}.")
        data = split_rows(options, learner, data.dataset, best)
        fitted = jaxmargin.fit(learner, data, seed=options.seed, **best)
        settled = best | dict(fitted.plan.choices)
        script, flags = _repeat(with_full_paths(options), data, settled)
        promise = GuaranteeFlags(target_error=best.get("target_error"))
        metrics = scores.measure(fitted, data) | measure(results)
        metrics |= guarantees.measure(fitted.predictor, data, promise).metrics
        metrics |= {"learner": options.learner, "best_script": script}
        metrics["sweep_seconds"] = seconds
        scratch, out = job.scratch, job.out
        scores.write_run(scratch, options, fitted.predictor, metrics)
        pd.DataFrame(results.table()).to_csv(scratch / "sweep.csv", index=False)
        (scratch / "best_flags.txt").write_text(cli.flag_lines(flags), encoding="utf-8")
        print_scores(results, metrics)
        guarantees.print_report(metrics)
        if options.figures:
            draw(scratch, results)

    scores.print_files(out, FILES)
    print(f"Repeat:  jaxmargin {script} --flagfile={out / 'best_flags.txt'}")
    return metrics


def _axes(options: SweepFlags) -> dict[str, Any]:
    own = vars(SweepFlags())
    return {
        name: texts
        for name, texts in vars(options).items()
        if name not in own and texts
    }


def _repeat(
    options: SweepFlags, data: Split, best: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """A script, and its flags, that train the best model again."""
    flags = cli.repeated_flags(options) | {"literal": data.dataset.literal}
    shared = vars(TrainingFlags() if len(data.classes) else DataFlags())
    flags = {
        n: v for n, v in flags.items() if n in shared and n != "validation_fraction"
    }
    if options.learner in launcher.SCRIPTS:
        return options.learner, flags | best
    return "train", flags | {"learner": options.learner} | best


main = cli.main_for(run, Options, __doc__, options_for=options_for)

if __name__ == "__main__":
    sys.exit(main())
