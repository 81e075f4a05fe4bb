"""What the tree script reports: a tree's size, margins, bounds and figures."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Batch, Fitted, trees
from jaxmargin.experiments.reports import scores
from jaxmargin.experiments.reports.page import Section, Table, Words
from jaxmargin.fitting import Split
from jaxmargin.io import Prepared
from jaxmargin.predictors import twins
from jaxmargin.predictors.costs import folded
from jaxmargin.trees import Bound

FIGURES = ("regions.png", "regions_before_fat.png")

_MOST_PRINTED = 6000
_BOUND_NAMES = {
    "plane": "One plane (Theorem 3.3)",
    "tree": "Tree (Theorem 4.5)",
    "holdout": "Hold-out",
    "compression": "Sample compression",
}


def misses(tree: trees.Tree, rows: Batch) -> np.ndarray:
    """Returns a mask of the rows that the tree labels wrongly."""
    return np.asarray(twins.of(tree).predict(rows.x)) != np.asarray(rows.y)


def bounds(
    result: trees.Result, data: Prepared, delta: float, whole: Split | None = None
) -> dict[str, Bound]:
    """Each bound on the tree's true error, or the reason why it does not apply.

    They are for independent rows. Of groups, the hold-out bound counts one row each.
    """
    tree, x = result.tree, np.asarray(data.train.x)
    wrong = misses(tree, data.train)
    found = dict.fromkeys(_BOUND_NAMES, Bound(reason="there are no test rows"))

    margins = np.asarray(tree.margin)[tree.inner].tolist()
    radius = float(np.abs(np.hypot.reduce(x, axis=1)).max())
    sizes = len(x), tree.n_features, radius, delta
    if len(data.classes) != 2:
        found["plane"] = found["tree"] = Bound(reason="it needs two classes")
    elif wrong.any():
        found["plane"] = found["tree"] = Bound(reason="it needs no training error")
    else:
        found["tree"] = trees.tree_bound(margins, *sizes)
        found["plane"] = Bound(reason="it needs a tree of one plane")
        if len(margins) == 1:
            found["plane"] = trees.plane_bound(margins[0], *sizes)

    if data.test is not None:
        missed = misses(tree, data.test)
        if whole is not None:
            missed = missed[scores.one_of_each_group(whole)]
        found["holdout"] = trees.holdout_bound(int(missed.sum()), len(missed), delta)

    if result.fat is None:
        found["compression"] = Bound(reason="it needs FAT")
    elif np.ptp(data.scaling.gain) > 0:
        found["compression"] = Bound(reason="it needs --scaling=none or shared")
    elif data.scaling.impute:
        found["compression"] = Bound(reason="missing values were imputed")
    else:
        found["compression"] = trees.compression_bound(result.fat, wrong, delta)
    if data.train.lot is not None or (whole is not None and whole.limits is not None):
        why = (
            "wild cells were limited"
            if data.train.lot is None
            else "it needs independent rows"
        )
        found |= dict.fromkeys(("plane", "tree", "compression"), Bound(reason=why))
    if whole is not None and whole.holdout and whole.holdout.time is not None:
        found["holdout"] = Bound(reason="it needs test rows that are drawn at random")
    return found


def measure(fitted: Fitted, whole: Split, delta: float) -> dict[str, Any]:
    """Returns the entries of `metrics.json`. What is not finite becomes null."""
    data, result = fitted.data, fitted.details["result"]
    tree, inner = result.tree, result.tree.inner
    found = {"leaves": tree.n_leaves, "depth": tree.depth, "delta": delta}
    found["margins"] = np.asarray(tree.margin)[inner]
    if result.fat is not None:
        before = data.test and misses(result.grown, data.test).mean()
        found["test_error_before_fat"] = before
        found["margins_before_fat"] = np.asarray(result.fat.old_margin)[inner]
        found["gaps"] = np.asarray(result.fat.gap)[inner]
    each = bounds(result, data, delta, whole)
    if fitted.predictor.costs is not None:
        costly = dataclasses.replace(result, tree=folded(fitted.predictor).model)
        holdout = bounds(costly, data, delta, whole)["holdout"]
        each = dict.fromkeys(
            each, Bound(reason="it is for labels that follow no costs")
        )
        each["holdout"] = holdout
    found["bounds"] = {
        name: {"value": bound.value, "status": bound.status, "reason": bound.reason}
        for name, bound in each.items()
    }
    if fitted.predictor.costs is not None:
        found.pop("test_error_before_fat", None)
    return scores.measure(fitted, whole) | scores.as_json(found)


def print_scores(metrics: dict[str, Any], rules: str) -> None:
    """Prints what `measure` found, and the rules if they are short."""
    print("Leaves: {leaves}, depth {depth}, {train_seconds:.1f} s\n".format(**metrics))
    print(rules if len(rules) <= _MOST_PRINTED else "The rules are in rules.txt.")
    print()
    scores.print_scores(metrics)
    print()
    if metrics.get("test_error_before_fat") is not None:
        print(f"{'Test error before FAT':<34}{metrics['test_error_before_fat']:.2%}")
    titles = {"margins_before_fat": "Margins before FAT", "margins": "Margins"}
    for name, title in titles.items():
        if known := [value for value in metrics.get(name, ()) if value is not None]:
            print(
                f"{title + ' (scaled space)':<34}least {min(known):.3g}, "
                f"median {np.median(known):.3g}"
            )
    if gaps := metrics.get("gaps"):
        solved = [gap for gap in gaps if gap is not None]
        print(f"{'Largest duality gap':<34}{max(solved, default=0):.1g}")
        if kept := len(gaps) - len(solved):
            print(f"{'Planes that FAT left alone':<34}{kept}")
    print(f"\nBounds on the true error (δ = {metrics['delta']:g} each):")
    for title, bound in _worded_bounds(metrics["bounds"]):
        print(f"  {title:<32}{bound}")


def _worded_bounds(entries: Mapping[str, Mapping[str, Any]]) -> list[tuple[str, str]]:
    return [
        (_BOUND_NAMES[name], str(Bound(value=own["value"], reason=own["reason"])))
        for name, own in entries.items()
    ]


def section(metrics: Mapping[str, Any]) -> Section:
    """The bounds, for the run's page."""
    said = (
        f"The tree has {metrics['leaves']} leaves. Its error on new rows is at most "
        "each of these bounds, with a probability of "
        f"{100 - 100 * metrics['delta']:g}% for each. They assume that all rows are "
        "drawn independently from one source. The hold-out bound is from the test "
        "rows, and the others from the training rows. A vacuous bound says nothing."
    )
    table = Table("", (), _worded_bounds(metrics["bounds"]))
    return Section("Bounds on the error", [Words(said), table])


def draw(folder: Path, fitted: Fitted) -> None:
    """Writes those of the `FIGURES` that apply."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    data, result = fitted.data, fitted.details["result"]
    if (tree := result.tree).n_features != 2:
        return
    x = data.scaling.undo(np.asarray(data.train.x))
    y = data.classes[np.asarray(data.train.y)]
    shown = {"regions.png": ("After FAT" * (result.fat is not None), tree)}
    if result.fat is not None:
        shown["regions_before_fat.png"] = "Before FAT", result.grown
    for name, (title, tree) in shown.items():
        with saved_axes(folder / name, (6, 5)) as ax:
            own = dataclasses.replace(fitted.predictor, model=tree)
            plots.plot_regions(own, x, y, ax).set_title(title)
