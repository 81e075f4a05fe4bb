"""The tables and figures of `digits_study`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin import margins
from jaxmargin.experiments.reports.summaries import markdown_of
from jaxmargin.experiments.studies.digits_measures import REJECTED
from jaxmargin.experiments.studies.digits_methods import GROUPS, Method
from jaxmargin.sweep.intervals import joint_half_width, wilson_interval

FIGURES = (
    "vectors.png",
    "errors.png",
    "starts.png",
    "reweighting.png",
    "margins_train.png",
    "margins_test.png",
    "rejection.png",
    "centroids.png",
    "tangents.png",
    "hss_tangents.png",
)


def paired_difference(
    wrong: list[list[int]], theirs: list[list[int]], n_test: int
) -> list[float]:
    """Returns how much more one method errs than another, and half its 95% interval.

    `wrong` and `theirs` list, for each seed, the test rows that each method got wrong.
    The interval joins that over the test rows and that over the seeds.
    """
    pairs = zip(wrong, theirs, strict=True)
    rows = np.arange(n_test)
    more = np.array([1.0 * np.isin(rows, a) - np.isin(rows, b) for a, b in pairs])
    return [float(more.mean()), joint_half_width(more.mean(0), more.mean(1))]


def summarize(
    method: Method, journal: dict[str, Any], seeds: Iterable[int], n_test: int
) -> dict[str, Any]:
    """Averages a method's figures over the seeds. Times get their median instead."""
    entry = journal[method.name]
    trials = {key: trial for key in map(str, seeds) if (trial := entry["seeds"][key])}
    summary: dict[str, Any] = {"title": method.title, "tables": list(method.groups)}
    summary |= {name: entry[name] for name in ("setting", "tuning")}
    if not trials:
        return summary | {"test_error": None}
    for name in next(iter(trials.values())).keys() - {"wrong_rows"}:
        average: Any = np.median if name.endswith("seconds") else np.mean
        summary[name] = average([t[name] for t in trials.values()], axis=0).tolist()
    others = journal.get(method.against or "", {}).get("seeds", {})
    if method.against != method.name and (both := [*filter(others.get, trials)]):
        wrong, theirs = (
            [each[key]["wrong_rows"] for key in both] for each in (trials, others)
        )
        summary["against"] = method.against
        summary["more_errors"] = paired_difference(wrong, theirs, n_test)
    return dict(sorted(summary.items())) | {
        "interval": [*wilson_interval(summary["test_error"], n_test)],
        "by_seed": [trial["test_error"] for trial in trials.values()],
        "cold_fit_seconds": entry["cold_fit_seconds"],
        "cold_predict_seconds": entry["cold_predict_seconds"],
    }


def tables(metrics: dict[str, Any]) -> str:
    """A Markdown table for each group of methods."""
    lines = [
        f"{metrics['train_rows']:,} training and {metrics['test_rows']:,} test images; "
        f"seeds {', '.join(map(str, metrics['seeds']))}.",
        f"Preprocessing: {metrics['images']}.",
        "Errors are in %, with Wilson's 95% interval for a test set of this size.",
        "A difference is paired by test row, and has its 95% interval.",
        "Times are medians in seconds; in brackets, the first call with any compiling.",
        "A tuned method's fit has no bracket, since tuning may have compiled it.",
    ]
    if len(metrics["seeds"]) < 3:
        lines.append("With under three seeds, the medians include compiling too.")
    for group, title in GROUPS.items():
        rows = [_cells(m, group, metrics) for m in _in_table(metrics, group).values()]
        if rows:
            lines += ["", f"### {title}", "", markdown_of(rows)]
    return "\n".join(lines)


def _in_table(metrics: dict[str, Any], group: str) -> dict[str, Any]:
    return {name: m for name, m in metrics["methods"].items() if group in m["tables"]}


def _cells(m: dict[str, Any], group: str, metrics: dict[str, Any]) -> dict[str, str]:
    cells = {"Method": m["title"]}
    if m["test_error"] is None:
        return cells | {"Test error": "diverged"}
    if group == "rejection":
        for share, error in zip(REJECTED, m["error_after_rejection"], strict=True):
            kept = round((1 - share) * metrics["test_rows"])
            interval = _percents(wilson_interval(error, kept), "–", 1)
            cells[f"{share:.0%} rejected"] = f"{100 * error:.2f} ({interval})"
        return cells
    cells |= {
        "Test error": _percents([m["test_error"]]),
        "Interval": _percents(m["interval"], "–", 1),
        "Difference": "",
    }
    if "against" in m:
        more, half = m["more_errors"]
        cells["Difference"] = f"{100 * more:+.2f} ± {100 * half:.2f}"
    if group != "methods":
        cells["Training error"] = _percents([m["train_error"]])
    if group == "architectures":
        del cells["Difference"]
        cells["Training rows below θ"] = _percents(m["train_below_theta"], " → ", 1)
        cells["Test rows below θ"] = _percents(m["test_below_theta"], " → ", 1)
    if group == "starts":
        cells["After a tenth of the run"] = _percents([m["early_test_error"]])
        cells["Least on the way"] = _percents([m["least_test_error"]])
        cells["Rows not clear of θ"] = _percents([m["unclear_rows"]], digits=1)
        cells["Their weight"] = _percents([m["their_weight"]], digits=1)
    if group in ("methods", "architectures"):
        cells["Vectors"] = f"{m['stored_vectors']:,.0f}"
    if group == "methods":
        cold = "" if m["tuning"] else f" ({m['cold_fit_seconds']:.1f})"
        cells["Fit"] = f"{m['fit_seconds']:.2f}{cold}"
        cells["Predict"] = (
            f"{m['predict_seconds']:.3f} ({m['cold_predict_seconds']:.2f})"
        )
    if group in ("methods", "losses"):
        cells["Tuned"] = ", ".join(f"{k} {v:g}" for k, v in m["setting"].items())
    return cells


def _percents(shares: Iterable[float], between: str = "", digits: int = 2) -> str:
    return between.join(f"{100 * share:.{digits}f}" for share in shares)


def draw(
    folder: Path, metrics: dict[str, Any], journal: dict[str, Any], models: Path
) -> None:
    """Draws each figure for which some method was run. Curves are of the first seed."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes
    from jaxmargin.plots.curves import plot_sizes

    def having(group: str, curve: str) -> dict[str, Any]:
        return {
            m["title"]: journal[name]["curves"]
            for name, m in _in_table(metrics, group).items()
            if curve in journal[name].get("curves", {})
        }

    sizes = {
        m["title"]: (m["stored_vectors"], m["test_error"], m["interval"])
        for m in _in_table(metrics, "methods").values()
        if m["test_error"] is not None
    }
    if sizes:
        with saved_axes(folder / "vectors.png", (9, 5)) as ax:
            plot_sizes(sizes, ax)
    if found := having("rejection", "rejection"):
        rejections = {
            t: margins.RejectionCurve(**c["rejection"]) for t, c in found.items()
        }
        with saved_axes(folder / "rejection.png", (7.5, 5)) as ax:
            plots.plot_rejection(rejections, ax).set_xlim(0, 0.25)

    # The paper's chief run is the first architecture that is also among the methods.
    both = _in_table(metrics, "architectures").keys() & _in_table(metrics, "methods")
    chief = min(both, default="")
    size = metrics["methods"].get(chief, {}).get("title", "").partition(",")[0]
    for name, group in (
        ("errors", "architectures"),
        ("starts", "starts"),
        ("reweighting", "losses"),
    ):
        runs = {
            title: run
            for title, run in having(group, "iterations").items()
            if title.startswith(size) and len(run["iterations"]) > 1
        }
        if runs:
            with saved_axes(folder / f"{name}.png", (7.5, 5)) as ax:
                _plot_runs(runs, ax, log=group == "starts")
    if curves := journal.get(chief, {}).get("curves"):
        for part in ("train", "test"):
            with saved_axes(folder / f"margins_{part}.png") as ax:
                plots.plot_margins(curves[f"margins_{part}"], curves["theta"], ax)
                ax.set_title(f"{metrics['methods'][chief]['title']}: {part} rows")
    for file, name, plot in (
        ("centroids.png", chief, plots.plot_centroids),
        ("tangents.png", chief, plots.plot_tangents),
        ("hss_tangents.png", "hss_1", plots.plot_tangents),
    ):
        if name not in metrics["methods"] or not (models / f"{name}.npz").exists():
            continue
        classifier = jaxmargin.load(models / f"{name}.npz")
        if classifier.model.tangents.size:
            with saved_axes(folder / file, (9, 6)) as ax:
                plot(classifier, ax)
                ax.set_title(metrics["methods"][name]["title"])


def _plot_runs(runs: dict[str, Any], ax: Any, log: bool) -> None:
    from jaxmargin.plots.curves import finish

    for title, run in runs.items():
        (line,) = ax.plot(run["iterations"], run["test"], label=title)
        ax.plot(run["iterations"], run["train"], "--", color=line.get_color())
    worst = max(run["test"][-1] for run in runs.values())
    finish(ax, "Iteration", "Error: test (solid) and training (dashed)")
    ax.set_ylim(0, (5 if log else 2) * worst or None)
    if log:
        ax.set_xscale("symlog", linthresh=10)
        ax.set_xlim(left=0)
