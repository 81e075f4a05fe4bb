"""Tries many settings of a learner on held-out rows, then refits and tests the best.

A setting's flag takes values with commas between, LOW:HIGH:POINTS for evenly spaced
ones, or LOW:HIGH for --samples to draw from. Add :log to a range for a logarithmic one.

Examples:
  jaxmargin sweep
  jaxmargin sweep --data=usps --theta=0.1:0.4:4 --n_tangents=8,15 --folds=1
  jaxmargin sweep --theta=0.05:0.5 --learning_rate=1e-3:0.1:log --samples=27 --halving=3
  jaxmargin sweep --learner=qp --data=trial.csv --group=patient --C=0.01:100:9:log
"""

import dataclasses
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxmargin
from jaxmargin import sweep
from jaxmargin.errors import check_count
from jaxmargin.experiments.common import cli, sweep_axes, sweep_learners
from jaxmargin.experiments.common.cli import flag, log, progress_bar
from jaxmargin.experiments.common.data_flags import (
    TrainingFlags,
    fingerprint,
    with_full_paths,
)
from jaxmargin.experiments.common.jobs import JobFlags, launch
from jaxmargin.experiments.common.sweep_axes import AXES, SPACES, AxisFlags
from jaxmargin.experiments.common.sweep_data import read_study
from jaxmargin.experiments.reports import scores as report

FIGURES = ("curves.png", "heatmap.png")
FILES = (
    "metrics.json",
    "model.npz",
    "flags.txt",
    "best_flags.txt",
    "sweep.csv",
    *FIGURES,
)
_MOST_PRINTED = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(JobFlags, AxisFlags, TrainingFlags):
    """The script's flags."""

    learner: str = flag("tvq", f"One of {', '.join(SPACES)}.")
    samples: int | None = flag(None, "Try so many random settings, and not the grid.")
    folds: int = flag(3, "Cross-validation folds; 1 holds out --validation_fraction.")
    validation_fraction: float = flag(0.2, "The share that --folds=1 holds out.")
    group: str | None = flag(
        None,
        "A column, or .npz array, such as a patient's id. Rows with equal values stay "
        "on one side of every split.",
    )
    seeds: int = flag(1, "How many seeds each setting gets, from --seed on.")
    halving: int | None = flag(
        None, "A factor such as 3: the best third goes on, for three times the epochs."
    )
    lanes: int | None = flag(
        None, "The most lanes in a chunk; by default 8 on a CPU.", repeats_run=False
    )


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    settings = sweep_axes.settings(
        options, options.learner, options.samples, options.seed
    )
    seeds = range(options.seed, options.seed + check_count("seeds", options.seeds))
    learner = sweep_learners.learner(options.learner)
    with launch(options, "sweep", FILES) as job:
        study = read_study(options)
        shape = len(settings), len(seeds), len(study.folds)
        log("Sweeping {} setting(s) x {} seed(s) x {} fold(s).".format(*shape))
        began = time.perf_counter()
        with (
            job.checkpoint(**fingerprint(study.dataset)) as checkpoint,
            progress_bar(int(np.prod(shape)), "lane", shown=job.leads) as bar,
        ):

            def advance(done: int, total: int) -> None:
                bar.total = total
                bar.update(done - bar.n)

            results = sweep.run(
                learner,
                study.folds,
                settings,
                seeds=seeds,
                halving=options.halving,
                lanes=options.lanes,
                mesh=job.mesh,
                checkpoint=checkpoint,
                progress=advance,
            )
            checkpoint.flush()
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        best = results.best
        log(f"Refitting the best on all the training rows: {_words(best)}.")
        model, metrics = sweep_learners.refit(options, study, best)
        first = results.ranking[0]
        metrics |= {
            f"validation_{name}": float(values[first].mean())
            for name, values in results.validation.items()
        }
        script, flags = sweep_learners.repeat(with_full_paths(options), best)
        metrics |= {
            "learner": options.learner,
            "best": best,
            "best_script": script,
            "settings": len(settings),
            "lanes": results.epochs.size,
            "diverged_lanes": int(results.diverged.sum()),
            "stopped_settings": int(results.stopped.sum()),
            "sweep_seconds": seconds,
        }
        scratch, out = job.scratch, job.out
        jaxmargin.save(scratch / "model.npz", model)
        report.write_metrics(scratch, metrics)
        pd.DataFrame(results.table()).to_csv(scratch / "sweep.csv", index=False)
        for name, own in (("flags", with_full_paths(options)), ("best_flags", flags)):
            (scratch / f"{name}.txt").write_text(cli.flag_file(own), encoding="utf-8")
        _draw(scratch, results)

    _print(results, metrics)
    print(f"\nModel:   {out / 'model.npz'}\nMetrics: {out / 'metrics.json'}")
    print(f"Lanes:   {out / 'sweep.csv'}")
    if drawn := [name for name in FIGURES if (out / name).exists()]:
        print(f"Figures: {', '.join(drawn)} in {out}")
    print(f"Repeat:  jaxmargin {script} --flagfile={out / 'best_flags.txt'}")
    return metrics


def _words(setting: dict[str, Any]) -> str:
    return " ".join(f"--{name}={value}" for name, value in setting.items())


def _draw(folder: Path, results: sweep.Results) -> None:
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes, saved_panels

    levels = {name: len({s.get(name) for s in results.settings}) for name in AXES}
    varied = sorted((n for n in AXES if levels[n] > 1), key=lambda n: -levels[n])
    if varied:
        with saved_panels(folder / "curves.png", len(varied)) as panels:
            for name, ax in zip(varied, panels, strict=True):
                plots.plot_sweep(results, name, ax)
    if len(varied) > 1:
        with saved_axes(folder / "heatmap.png", (7, 5)) as ax:
            plots.plot_sweep_map(results, varied[0], varied[1], ax)


def _print(results: sweep.Results, metrics: dict[str, Any]) -> None:
    name, scores = next(iter(results.validation.items()))
    print(
        f"{metrics['lanes']} lane(s) of {metrics['learner']} in "
        f"{metrics['sweep_seconds']:.1f} s; {metrics['diverged_lanes']} diverged.\n\n"
        f"Rank  Validation {name} (± the deviation over its lanes)"
    )
    for rank, i in enumerate(results.ranking[:_MOST_PRINTED], 1):
        score = f"{scores[i].mean():7.2%} ± {scores[i].std():.2%}"
        score = "diverged" if results.diverged[i].any() else score
        early = f"  (stopped at epoch {results.epochs[i].max()})" * int(
            results.stopped[i]
        )
        print(f"{rank:4}  {score:<17}{_words(results.settings[i])}{early}")
    print("\nThe best, refitted on all the training rows:")
    if "confusion_matrix" in metrics:
        report.print_scores(metrics)
    else:
        print(f"Its axes capture {metrics['captured_variance']:.2%} of the variance.")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
