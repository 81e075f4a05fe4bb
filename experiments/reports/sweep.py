"""What the sweep script reports: the ranking, and the score against each setting."""

from pathlib import Path
from typing import Any

from jaxmargin import sweep
from jaxmargin.experiments.reports import scores

FIGURES = ("curves.png", "heatmap.png")

_MOST_PRINTED = 10


def measure(results: sweep.Results) -> dict[str, Any]:
    """The sweep's own entries in `metrics.json`."""
    first = results.ranking[0]
    return {
        f"validation_{name}": float(values[first].mean())
        for name, values in results.validation.items()
    } | {
        "best": results.best,
        "settings": len(results.settings),
        "lanes": results.epochs.size,
        "diverged_lanes": int(results.diverged.sum()),
        "stopped_settings": int(results.stopped.sum()),
    }


def words(setting: dict[str, Any]) -> str:
    """A setting as flags."""
    return (
        " ".join(f"--{name}={value}" for name, value in setting.items())
        or "the defaults"
    )


def draw(folder: Path, results: sweep.Results) -> None:
    """Writes the `FIGURES`, if settings vary."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes, saved_panels

    levels = {
        name: len({s.get(name) for s in results.settings}) for name in results.best
    }
    varied = sorted((n for n in levels if levels[n] > 1), key=lambda n: -levels[n])
    if varied:
        with saved_panels(folder / "curves.png", len(varied)) as panels:
            for name, ax in zip(varied, panels, strict=True):
                plots.plot_sweep(results, name, ax)
    if len(varied) > 1:
        with saved_axes(folder / "heatmap.png", (7, 5)) as ax:
            plots.plot_sweep_map(results, varied[0], varied[1], ax)


def print_scores(results: sweep.Results, metrics: dict[str, Any]) -> None:
    """Prints the best settings, and the refitted model's scores."""
    name, values = next(iter(results.validation.items()))
    form = ".2%" if name in ("error", "unexplained") else ".4g"
    print(
        f"{metrics['lanes']} lane(s) of {metrics['learner']} in "
        f"{metrics['sweep_seconds']:.1f} s; {metrics['diverged_lanes']} diverged.\n\n"
        f"Rank  Validation {name} (± the deviation over its lanes)"
    )
    for rank, i in enumerate(results.ranking[:_MOST_PRINTED], 1):
        score = f"{values[i].mean():7{form}} ± {values[i].std():{form}}"
        score = "diverged" if results.diverged[i].any() else score
        early = f"  (stopped at epoch {results.epochs[i].max()})" * int(
            results.stopped[i]
        )
        print(f"{rank:4}  {score:<16} {words(results.settings[i])}{early}")
    print("\nThe best was refitted on all the training rows.")
    scores.print_scores(metrics)
