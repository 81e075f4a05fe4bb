"""Measures the library's accuracy, speed and memory, with its peers in the same run.

Run it on an idle machine. The peers come with the `bench` extra.

Examples:
  jaxmargin bench
  jaxmargin bench --only=tvq_epoch,tvq_predict --repeats=5
"""

import dataclasses
import inspect
import os
import platform
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxmargin.errors import check_choice, check_count
from jaxmargin.experiments.benchmarks import (
    beside,
    boosters,
    bounds,
    cores,
    digits,
    extensions,
    gha,
    guarantees,
    qp,
    reading,
    signals,
    startup,
    steps,
    sweep_work,
    sweeps,
    tables,
    trees,
    tvq,
)
from jaxmargin.experiments.benchmarks.measure import Figures
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import scores as report

BENCHMARKS: dict[str, Callable[[int], Figures]] = {
    "tables": tables.prototypes,
    "more_tables": boosters.classes,
    "decisions": boosters.decisions,
    "regression": boosters.quantities,
    "regression_intervals": boosters.intervals,
    "regression_growth": tables.regression_growth,
    "tables_tvq": tables.tvq,
    "tables_tree": tables.tree,
    "tables_letter": tables.letter,
    "tables_growth": tables.growth,
    "cold": startup.cold,
    "first_fits": beside.first_fits,
    "jobs": beside.jobs,
    "second_core": cores.second_core,
    "programs": startup.programs,
    "many_shapes": startup.many_shapes,
    "tvq_fit": tvq.fit_speed,
    "tvq_step": steps.step_speed,
    "tvq_epoch": tvq.epoch_speed,
    "tvq_predict": tvq.predict_speed,
    "tvq_full_batch": tvq.full_batch_rate,
    "tvq_noisy": tvq.noisy_table,
    "tvq_mnist": tvq.mnist,
    "accurate_usps": digits.usps,
    "accurate_mnist": digits.mnist,
    "accurate_mnist_time": digits.mnist_time,
    "accurate_letter": digits.letter,
    "robust_mnist": digits.robust,
    "robust_mnist_each": digits.robust_for_each,
    "tightness": guarantees.tightness,
    "rejection": guarantees.rejection,
    "typicality": guarantees.typicality,
    "qp": qp.speed,
    "tree_accuracy": trees.accuracy,
    "tree_oc1": trees.oc1_paper,
    "tree_speed": trees.speed,
    "tree_compilations": trees.compilations,
    "tree_letter": trees.letter,
    "tree_categories": trees.many_categories,
    "tree_growth": trees.growth,
    "tree_bounds": bounds.coverage,
    "gha_accuracy": gha.accuracy,
    "gha_displays": gha.displays_speed,
    "gha_mnist": gha.mnist_speed,
    "gha_memory": gha.memory,
    "sweep_1x15": sweeps.one_by_15,
    "sweep_4x12": sweeps.four_by_12,
    "sweep_layouts": sweeps.layouts,
    "sweep_memory": sweeps.memory,
    "sweep_devices": sweep_work.devices,
    "sweep_cores": sweep_work.cores,
    "sweep_verdicts": sweep_work.verdicts,
    "tvq_streaming": sweeps.streaming,
    "reading": reading.growth,
    "signals": signals.accuracy_and_speed,
    "learning_on": extensions.learning_on,
    "head": extensions.network_head,
    "reweighted": extensions.reweighted,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(OutputFlags):
    """The script's flags."""

    only: Sequence[str] = flag((), f"Some of {', '.join(BENCHMARKS)}; by default all.")
    repeats: int = flag(3, "Seeds for an error rate, and rounds for a warm time.")


def run(options: Options) -> Figures:
    """Runs the benchmarks, and returns what it wrote to `metrics.json`."""
    repeats = check_count("repeats", options.repeats)
    for name in options.only:
        check_choice("only", name, BENCHMARKS)
    files = ("metrics.json", "flags.txt")
    with run_folder(options, "bench", files) as (scratch, out):
        figures: Figures = {
            "machine": {
                "platform": f"{platform.system()} {platform.machine()}",
                "cores": os.cpu_count(),
                "device": jax.devices()[0].device_kind,
                "jax": jax.__version__,
            }
        }
        _show(figures)
        for name in options.only or BENCHMARKS:
            summary = (inspect.getdoc(BENCHMARKS[name]) or "").partition("\n")[0]
            print(f"\n{name}: {summary}", flush=True)
            figures[name] = BENCHMARKS[name](repeats)
            _show(figures[name], "  ")
        report.write_results(scratch, options, figures)
    print(f"\nMetrics: {out / 'metrics.json'}")
    return figures


def _show(figures: Figures, indent: str = "") -> None:
    for name, value in figures.items():
        if isinstance(value, dict):
            print(f"{indent}{name}")
            _show(value, indent + "  ")
        else:
            print(f"{indent + name:<40}{_text(value)}", flush=True)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


# Cold times must include compilation, so nothing is read from the cache.
main = cli.main_for(run, Options, __doc__, cache_compilations=False)

if __name__ == "__main__":
    sys.exit(main())
