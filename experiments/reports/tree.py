"""A tree's size, margins and bounds, as `metrics.json` holds them and as printed."""

from typing import Any

import numpy as np

from jaxmargin import trees
from jaxmargin.io import Prepared
from jaxmargin.trees import Bound

_BOUND_NAMES = {
    "plane": "One plane (Theorem 3.3)",
    "tree": "Tree (Theorem 4.5)",
    "holdout": "Hold-out",
    "compression": "Sample compression",
}


def bounds(result: trees.Result, data: Prepared, delta: float) -> dict[str, Bound]:
    """Each bound on the tree's true error, or the reason why it does not apply."""
    tree, x = result.tree, np.asarray(data.train.x)
    wrong = np.asarray(tree.predict(x)) != np.asarray(data.train.y)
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
        missed = np.asarray(tree.predict(data.test.x)) != np.asarray(data.test.y)
        found["holdout"] = trees.holdout_bound(int(missed.sum()), len(missed), delta)

    if result.fat is None:
        found["compression"] = Bound(reason="it needs FAT")
    elif np.ptp(data.scaling.gain) > 0:
        found["compression"] = Bound(reason="it needs --scaling=none or shared")
    elif data.scaling.impute:
        found["compression"] = Bound(reason="missing values were imputed")
    else:
        found["compression"] = trees.compression_bound(result.fat, wrong, delta)
    return found


def describe(result: trees.Result, data: Prepared, delta: float) -> dict[str, Any]:
    """The tree's entries in `metrics.json`. What is not finite becomes null."""
    tree = result.tree

    def at_planes(values: Any) -> list[float | None]:
        listed = np.asarray(values)[tree.inner].tolist()
        return [value if np.isfinite(value) else None for value in listed]

    metrics = {
        "leaves": tree.n_leaves,
        "depth": tree.depth,
        "margins": at_planes(tree.margin),
    }
    if result.fat is not None:
        metrics["margins_before_fat"] = at_planes(result.fat.old_margin)
        metrics["gaps"] = at_planes(result.fat.gap)
    return metrics | {
        "delta": delta,
        "bounds": {
            name: {"value": bound.value, "status": bound.status, "reason": bound.reason}
            for name, bound in bounds(result, data, delta).items()
        },
    }


def print_description(metrics: dict[str, Any]) -> None:
    """Prints what `describe` found."""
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
    for name, title in _BOUND_NAMES.items():
        entry = metrics["bounds"][name]
        print(f"  {title:<32}{Bound(value=entry['value'], reason=entry['reason'])}")
