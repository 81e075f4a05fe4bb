"""The tree study's statistics, tables and figure, beside the paper's own table."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from jaxmargin.experiments.reports.summaries import markdown
from jaxmargin.plots.axes import saved_axes


class Published(NamedTuple):
    """A row of the paper's table, which is of one split. Accuracies are in percent."""

    train: float
    oc1: float
    fat: float
    train_rows: int
    test_rows: int
    nodes: int


PAPER = {
    "cancer": Published(96.53, 93.52, 95.37, 249, 108, 1),
    "iris": Published(96.67, 96.67, 98.33, 90, 60, 2),
    "diabetes": Published(89.00, 70.48, 72.45, 209, 559, 4),
    "housing": Published(95.90, 81.43, 84.29, 306, 140, 7),
}
_BOUNDS = ("plane", "tree", "holdout", "compression")


def summarise(table: pd.DataFrame) -> dict[str, Any]:
    """One entry for each set, kind of tree and space. Gains are in points."""
    groups = table.groupby(["data", "tree", "space"], sort=False)
    return {
        "splits": int(table["split"].nunique()),
        "nodes_solved": int(table["nodes"].sum()),
        "largest_gap": _finite(table["gap"].max()),
        "results": [_entry(splits) for _, splits in groups],
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _entry(splits: pd.DataFrame) -> dict[str, Any]:
    entry = {name: splits[name].iloc[0] for name in ("data", "tree", "space")}
    for name in ("train_rows", "test_rows"):
        entry[name] = int(splits[name].iloc[0])
    for name in ("train_accuracy", "oc1_accuracy", "fat_accuracy", "nodes"):
        entry[name] = float(splits[name].mean())
    for name in ("oc1_margin", "fat_margin", *(f"{b}_bound" for b in _BOUNDS)):
        known = splits[name].dropna()
        entry[name] = float(known.median()) if len(known) else None
        entry[f"{name}_splits"] = len(known)

    gain, n = 100 * (splits["fat_accuracy"] - splits["oc1_accuracy"]), len(splits)
    spread = float(stats.t.ppf(0.975, n - 1) * gain.std())
    # Splits share rows. Nadeau and Bengio (2003) widen the interval to allow for it.
    overlap = entry["test_rows"] / entry["train_rows"]
    entry |= {
        "gain": float(gain.mean()),
        "gain_half_width": spread * math.sqrt(1 / n),
        "gain_corrected_half_width": spread * math.sqrt(1 / n + overlap),
        "wins": int((gain > 0).sum()),
        "losses": int((gain < 0).sum()),
    }
    if paper := PAPER.get(entry["data"]):
        entry["paper_gain"] = paper.fat - paper.oc1
        # The paper rounds each accuracy to two decimals.
        entry["splits_with_paper_gain"] = int(
            (gain >= entry["paper_gain"] - 0.01).sum()
        )
    return entry


def verdict(entry: dict[str, Any]) -> str:
    """What the interval says of FAT's gain, and of the paper's figure for it."""
    gain, half = entry["gain"], entry["gain_half_width"]
    if gain - half <= 0:
        return "FAT loses" if gain + half < 0 else "no clear gain"
    if "paper_gain" not in entry:
        return "FAT gains"
    if gain + half < entry["paper_gain"]:
        return "FAT gains, but less than published"
    return "replicates"


def tables(metrics: dict[str, Any]) -> str:
    """The results as Markdown. The paper's figures are in brackets."""
    results, n = metrics["results"], metrics["splits"]
    pruned = [entry for entry in results if entry["tree"] == "pruned"]
    gap = metrics["largest_gap"]
    return "\n\n".join(
        [
            f"Pruned OC1 trees: means of {n} splits (and the paper's one split).",
            markdown(
                ["Set", "Rows", "Train %", "OC1 %", "FAT raw %", "FAT std. %", "Nodes"],
                map(_accuracies, pruned[::2], pruned[1::2]),
            ),
            "FAT's paired gain in points, with a 95% interval over splits of these "
            "rows, and one corrected for their overlap.",
            markdown(
                ["Set", "Tree", "Space", "Gain", "Corrected", "Won/lost", "Verdict"],
                map(_gains, results),
            ),
            "Medians: the thinnest margin, and bounds on the error (splits where one "
            "applies). A bound of 1 or more is vacuous.",
            markdown(
                [
                    "Set",
                    "Tree",
                    "Space",
                    "OC1 margin",
                    "FAT margin",
                    *map(str.title, _BOUNDS),
                ],
                map(_bounds, results),
            ),
            f"The largest duality gap in {metrics['nodes_solved']} nodes is "
            f"{math.inf if gap is None else gap:.1g}.",
        ]
    )


def _accuracies(raw: dict[str, Any], standardised: dict[str, Any]) -> list[str]:
    paper = PAPER.get(raw["data"])

    def beside(value: float, name: str) -> str:
        return f"{value:.1f}" + (f" ({getattr(paper, name):g})" if paper else "")

    return [
        raw["data"],
        f"{raw['train_rows']} + {raw['test_rows']}",
        beside(100 * raw["train_accuracy"], "train"),
        beside(100 * raw["oc1_accuracy"], "oc1"),
        beside(100 * raw["fat_accuracy"], "fat"),
        f"{100 * standardised['fat_accuracy']:.1f}",
        beside(raw["nodes"], "nodes"),
    ]


def _gains(entry: dict[str, Any]) -> list[str]:
    return [
        *(entry[name] for name in ("data", "tree", "space")),
        f"{entry['gain']:+.2f} ± {entry['gain_half_width']:.2f}",
        f"± {entry['gain_corrected_half_width']:.1f}",
        f"{entry['wins']}/{entry['losses']}",
        verdict(entry),
    ]


def _bounds(entry: dict[str, Any]) -> list[str]:
    cells = [entry[name] for name in ("data", "tree", "space")]
    for margin in (entry["oc1_margin"], entry["fat_margin"]):
        cells.append("no plane" if margin is None else f"{margin:.2g}")
    for name in _BOUNDS:
        value, count = entry[f"{name}_bound"], entry[f"{name}_bound_splits"]
        cells.append("does not apply" if value is None else f"{value:.3g} ({count})")
    return cells


def draw(path: Path, metrics: dict[str, Any]) -> None:
    """FAT's gain on each set, with its interval and the paper's figure."""
    table = pd.DataFrame(metrics["results"])
    names = table["data"].unique().tolist()
    places = np.arange(len(names))
    with saved_axes(path, (7, 1.6 + 0.8 * len(names))) as ax:
        ax.axvline(0, color="grey", linewidth=0.8)
        for i, (_, own) in enumerate(table.groupby(["tree", "space"], sort=False)):
            label = f"{own['tree'].iloc[0]}, {own['space'].iloc[0]}"
            half, at = own["gain_half_width"], places + 0.15 * (i - 1.5)
            ax.errorbar(own["gain"], at, xerr=half, fmt="o", label=label)
        if "paper_gain" in table:
            gains = table["paper_gain"].to_numpy()[:: len(table) // len(names)]
            ax.plot(gains, places, "k*", markersize=10, label="the paper's one split")
        ax.set_yticks(places, [Path(name).name for name in names], parse_math=False)
        ax.set_xlabel("Test accuracy of FAT less OC1, in points (95% interval)")
        ax.invert_yaxis()
        ax.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
