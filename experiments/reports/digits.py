"""The tables and figures of `digits_study`."""

import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binomtest

import jaxmargin
from jaxmargin import margins, tangent
from jaxmargin.experiments.studies.digits_methods import GROUPS, Method, Trained
from jaxmargin.io import Prepared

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

_POINTS = 1000  # Of a distribution, kept for a figure.


def wilson_interval(error: float, n: int) -> list[float]:
    """The 95% interval of an error rate on n rows, taken to the nearest whole row."""
    low, high = binomtest(round(error * n), n).proportion_ci(method="wilson")
    return [float(low), float(high)]


def summarize(
    method: Method, entry: dict[str, Any], seeds: Iterable[int], n_test: int
) -> dict[str, Any]:
    """A method's means over the seeds; for times, its medians."""
    trials = [trial for seed in seeds if (trial := entry["seeds"][str(seed)])]
    summary = {"title": method.title, "tables": list(method.groups)}
    summary |= {name: entry[name] for name in ("setting", "tuning")}
    if not trials:
        return summary | {"test_error": None}
    found: dict[str, Any] = {}
    for name in trials[0]:
        average = statistics.median if name.endswith("seconds") else statistics.mean
        found[name] = average(trial[name] for trial in trials)
    return (
        summary
        | found
        | {
            "interval": wilson_interval(found["test_error"], n_test),
            "by_seed": [trial["test_error"] for trial in trials],
            "cold_fit_seconds": entry["cold_fit_seconds"],
            "cold_predict_seconds": entry["cold_predict_seconds"],
        }
    )


def tables(metrics: dict[str, Any]) -> str:
    """A Markdown table for each group of methods."""
    lines = [
        f"{metrics['train_rows']:,} training and {metrics['test_rows']:,} test images, "
        f"as {metrics['images']}; seeds {', '.join(map(str, metrics['seeds']))}.",
        "Errors are in %, with Wilson's 95% interval for a test set of this size.",
        "Times are medians in seconds; in brackets, the first call with any compiling.",
    ]
    for group, title in GROUPS.items():
        rows = [_cells(m, group) for m in _in_table(metrics, group).values()]
        if rows:
            heads = list(dict.fromkeys(head for row in rows for head in row))
            lines += ["", f"### {title}", "", _line(heads), "|---" * len(heads) + "|"]
            lines += [_line(row.get(head, "") for head in heads) for row in rows]
    return "\n".join(lines) + "\n"


def _in_table(metrics: dict[str, Any], group: str) -> dict[str, Any]:
    return {name: m for name, m in metrics["methods"].items() if group in m["tables"]}


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cells(m: dict[str, Any], group: str) -> dict[str, str]:
    if m["test_error"] is None:
        return {"Method": m["title"], "Test error": "diverged"}
    low, high = (100 * bound for bound in m["interval"])
    cells = {
        "Method": m["title"],
        "Test error": f"{100 * m['test_error']:.2f}",
        "Interval": f"{low:.1f}–{high:.1f}",
        "By seed": ", ".join(f"{100 * error:.2f}" for error in m["by_seed"]),
    }
    if group != "methods":
        cells["Training error"] = f"{100 * m['train_error']:.2f}"
    if group in ("methods", "architectures"):
        cells["Vectors"] = f"{m['stored_vectors']:,.0f}"
        cells["Fit"] = f"{m['fit_seconds']:.2f} ({m['cold_fit_seconds']:.1f})"
        cells["Predict"] = (
            f"{m['predict_seconds']:.3f} ({m['cold_predict_seconds']:.2f})"
        )
    if group in ("methods", "losses"):
        cells["Tuned"] = ", ".join(f"{k} {v:g}" for k, v in m["setting"].items())
    return cells


def curves(trained: Trained, data: Prepared) -> dict[str, Any]:
    """What the figures need of one trial, as plain lists."""
    assert data.test is not None
    found: dict[str, Any] = {}
    if (gap := trained.gap(data.test.x)) is not None:
        right = trained.predict(data.test.x) == data.test.y
        curve = margins.rejection_curve(gap, right)
        found["rejection"] = {name: _thin(a) for name, a in vars(curve).items()}
    if iterations := list(trained.snapshots):
        found["iterations"] = iterations
        shown = {*iterations[:2], iterations[len(iterations) // 5], iterations[-1]}
        for part, rows in (("train", data.train), ("test", data.test)):
            mu = {
                i: np.sort(tangent.margins(model, rows.x, rows.y))
                for i, model in trained.snapshots.items()
            }
            found[part] = [float(np.mean(values <= 0)) for values in mu.values()]
            found[f"margins_{part}"] = {
                f"iteration {i}": _thin(mu[i]) for i in sorted(shown)
            }
    return found


def _thin(values: Any) -> list[float]:
    places = np.linspace(0, len(values) - 1, min(len(values), _POINTS)).round()
    return np.asarray(values, float)[places.astype(int)].round(5).tolist()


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
    if found := having("methods", "rejection"):
        rejections = {
            title: margins.RejectionCurve(**c["rejection"])
            for title, c in found.items()
            if not title.startswith(
                ("SVM, degree 2", "SVM, degree 4", "1-sided HSS, 3")
            )
        }
        with saved_axes(folder / "rejection.png", (7.5, 5)) as ax:
            plots.plot_rejection(rejections, ax).set_xlim(0, 0.25)

    # The method that is in every table is the paper's chief run.
    chief = next((n for n, m in metrics["methods"].items() if len(m["tables"]) > 1), "")
    size = metrics["methods"].get(chief, {}).get("title", "").partition(",")[0]
    for name, group in (
        ("errors", "architectures"),
        ("starts", "starts"),
        ("reweighting", "losses"),
    ):
        runs = {
            t: c for t, c in having(group, "iterations").items() if t.startswith(size)
        }
        if runs:
            with saved_axes(folder / f"{name}.png", (7.5, 5)) as ax:
                _plot_runs(runs, ax)
    if "curves" in journal.get(chief, {}):
        for part in ("train", "test"):
            with saved_axes(folder / f"margins_{part}.png") as ax:
                plots.plot_margins(journal[chief]["curves"][f"margins_{part}"], ax=ax)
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


def _plot_runs(runs: dict[str, Any], ax: Any) -> None:
    from jaxmargin.plots.curves import finish

    for title, run in runs.items():
        (line,) = ax.plot(run["iterations"], run["test"], label=title)
        ax.plot(run["iterations"], run["train"], "--", color=line.get_color())
    worst = max(run["test"][-1] for run in runs.values())
    finish(ax, "Iteration", "Error: test (solid) and training (dashed)")
    ax.set_ylim(0, 2 * worst or None)
