"""Tests the visual-search model on four asymmetries of people's search.

In each pair of searches, swapping the target with the distractors slows people down.
The study asks which measures of the model, and which baselines, find that too.

Examples:
  jaxmargin asymmetry_study
  jaxmargin asymmetry_study --pairs=letters --exact_pca --seeds=2 --displays=20
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import jax

from jaxmargin.errors import check_choice, check_count, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag, log
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import asymmetries as report
from jaxmargin.experiments.reports.scores import RESULTS, print_files, write_results
from jaxmargin.experiments.reports.visual_search import show_progress
from jaxmargin.plots.axes import save_figure
from jaxmargin.plots.search_study import sample_displays
from jaxmargin.visual_search import Design
from jaxmargin.visual_search.asymmetries import ASYMMETRIES, measure_pair

FILES = (*RESULTS, "tables.md", "displays.png")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(OutputFlags):
    """The script's flags."""

    pairs: Sequence[str] = flag(
        (), f"Some of {', '.join(ASYMMETRIES)}; by default all."
    )
    displays: int | None = flag(
        None,
        "Displays a group, for a quick run; by default 80 to train and 200 to test.",
    )
    exact_pca: bool = flag(False, "Use exact PCA in place of GHA.")
    epochs: int = flag(Design.epochs, "How long the detectors train.")
    seeds: int = flag(10, "How many times everything is drawn and trained.")
    seed: int = flag(0, "Seeds all of them.")


def _designs(options: Options) -> dict[str, Design]:
    settings = {
        "pca": "exact" if options.exact_pca else Design.pca,
        "epochs": options.epochs,
        "seeds": check_count("seeds", options.seeds, 2),
    }
    if options.displays is not None:
        n = check_count("displays", options.displays, 2)
        settings |= {f"{use}_displays": n for use in ("train", "test", "q")}
    for name in options.pairs:
        check_choice("each of pairs", name, ASYMMETRIES)
    return {n: ASYMMETRIES[n].design(**settings) for n in options.pairs or ASYMMETRIES}


def run(options: Options) -> dict[str, Any]:
    """Does the whole study, and returns what it wrote to `metrics.json`."""
    check_number("seed", options.seed, 0, 2**32 - 1)
    designs, found = _designs(options), {}
    with run_folder(options, "asymmetry_study", FILES) as (scratch, out):
        for name, design in designs.items():
            log(f"Measuring {' and '.join(design.members('serial'))}.")
            place = list(ASYMMETRIES).index(name)  # A pair alone gives the same result.
            key = jax.random.fold_in(jax.random.key(options.seed), place)
            found[name] = measure_pair(key, design, show_progress)
        metrics = report.summarise(found)
        text = report.tables(metrics)
        write_results(scratch, options, metrics, text)
        searches = {n: d for d in designs.values() for n in d.members("serial")}
        save_figure(sample_displays(searches), scratch / "displays.png")
    print(text)
    print_files(out, FILES)
    return metrics


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
