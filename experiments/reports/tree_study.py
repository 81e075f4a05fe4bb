"""The tree study's statistics, tables and figure, beside the paper's own table."""

import functools
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmargin.experiments.reports.scores import as_json
from jaxmargin.experiments.reports.summaries import markdown, markdown_of
from jaxmargin.plots.axes import saved_axes
from jaxmargin.sweep.intervals import Estimate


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
_KIND = ["search", "tree", "space"]
_MEAN = "mean of the sets"

Entry = dict[str, Any]


def summarise(table: pd.DataFrame) -> dict[str, Any]:
    """The statistics of a table with a row for each split and kind of tree.

    `results` has an entry for each set, search, kind of tree and space, and `means` has
    their gains averaged over the sets. `changes` compares each search with its base, on
    pruned trees and raw features. Gains and changes are in points.
    """
    table = table.assign(gain=table["fat_accuracy"] - table["oc1_accuracy"])
    usual = table[(table["tree"] == "pruned") & (table["space"] == "raw")]
    bounded = table.dropna(subset=["tree_bound", "oc1_tree_bound"])
    found = {
        "splits": table["split"].nunique(),
        "nodes_solved": table["nodes"].sum(),
        "largest_gap": table["gap"].max(skipna=False),
        "rows_moved": table["rows_moved"].sum(),
        "trees_bounded": len(bounded),
        "least_tree_bound": bounded["tree_bound"].min(),
        "bounds_lowered": (bounded["tree_bound"] < bounded["oc1_tree_bound"]).sum(),
        "results": [
            _entry(own) for _, own in table.groupby(["data", *_KIND], sort=False)
        ],
        "means": [
            {"data": _MEAN} | dict(zip(_KIND, kind, strict=True)) | _gain(own)
            for kind, own in table.groupby(_KIND, sort=False)
        ],
        "changes": [
            _change(own, usual[usual["search"] == base])
            for (_, base), own in usual.groupby(["search", "base"], sort=False)
        ],
    }
    return as_json(found)


def _points(splits: pd.DataFrame, column: str) -> Estimate:
    """Estimates a column's mean in percentage points, with each set counting alike."""
    return Estimate.average(
        [
            Estimate.of(
                100 * own[column], (own["test_rows"] / own["train_rows"]).mean()
            )
            for _, own in splits.groupby("data")
        ]
    )


def _gain(splits: pd.DataFrame) -> Entry:
    gain = _points(splits, "gain")
    return {
        "gain": gain.mean,
        "gain_half_width": gain.half_width,
        "gain_corrected_half_width": gain.corrected_half_width,
        "wins": (splits["gain"] > 0).sum(),
        "losses": (splits["gain"] < 0).sum(),
    }


def _entry(splits: pd.DataFrame) -> Entry:
    entry = dict(splits[["data", *_KIND, "train_rows", "test_rows"]].iloc[0])
    for name in ("train_accuracy", "oc1_accuracy", "fat_accuracy", "nodes"):
        entry[name] = splits[name].mean()
    entry["oc1_accuracy_range"] = splits["oc1_accuracy"].quantile([0.025, 0.975])
    for name in ("oc1_margin", "fat_margin", *(f"{b}_bound" for b in _BOUNDS)):
        known = splits[name].dropna()
        entry |= {name: known.median(), f"{name}_splits": len(known)}
    if paper := PAPER.get(entry["data"]):
        entry["paper_gain"] = paper.fat - paper.oc1
        # The paper rounds each accuracy to two decimals.
        reached = 100 * splits["gain"] >= entry["paper_gain"] - 0.01
        entry["splits_with_paper_gain"] = reached.sum()
    return entry | _gain(splits)


def _change(own: pd.DataFrame, base: pd.DataFrame) -> Entry:
    """Compares one search with another, by their differences on the same splits."""
    paired = own.merge(base, on=["data", "split"], suffixes=("", "_base"))
    for name in ("oc1_accuracy", "fat_accuracy", "gain"):
        paired[name] -= paired[f"{name}_base"]
    sets = paired.groupby("data", sort=False)
    return {
        "search": own["search"].iloc[0],
        "base": own["base"].iloc[0],
        "oc1_accuracy": _points(paired, "oc1_accuracy")._asdict(),
        "fat_accuracy": _points(paired, "fat_accuracy")._asdict(),
        "gain": _points(paired, "gain")._asdict(),
        "gain_by_set": {name: _points(s, "gain")._asdict() for name, s in sets},
    }


def verdict(gain: Estimate) -> str:
    """Says whether FAT gains or loses, and adds "on these rows" if it may not hold.

    That is where the plain interval excludes 0, and the corrected one does not.
    """
    if abs(gain.mean) <= gain.half_width:
        return "unclear"
    only_here = abs(gain.mean) <= gain.corrected_half_width
    return ("gains" if gain.mean > 0 else "loses") + " on these rows" * only_here


def _in_full(metrics: dict[str, Any]) -> list[Entry]:
    """Returns the entries, and any means, of the searches that grew unpruned trees."""
    results = metrics["results"]
    whole = {entry["search"] for entry in results if entry["tree"] == "unpruned"}
    means = metrics["means"] if len(results) > len(metrics["means"]) else []
    return [entry for entry in results + means if entry["search"] in whole]


def tables(metrics: dict[str, Any]) -> str:
    """The results as Markdown."""
    entries, n, gap = _in_full(metrics), metrics["splits"], metrics["largest_gap"]
    sets = [entry for entry in entries if "nodes" in entry]
    pruned = [entry for entry in sets if entry["tree"] == "pruned"]
    parts = [
        f"Pruned OC1 trees: means of {n} splits (and the paper's one split). The range "
        "holds OC1's accuracy in the middle 95% of the splits.",
        markdown_of(map(_accuracies, pruned[::2], pruned[1::2])),
    ]
    for search in dict.fromkeys(entry["search"] for entry in entries):
        parts += [
            f"FAT's paired gain on trees from the {search} search, in points, ± its "
            "95% interval over splits of these rows [and one corrected for overlap]. "
            "`Reaches paper` is the share of splits that reach the paper's gain.",
            markdown_of(_gains(e, n) for e in entries if e["search"] == search),
        ]
    if metrics["changes"]:
        parts += _changes(metrics["changes"])
    parts += [
        "Medians on raw features: the thinnest margin, and bounds on the error "
        "(splits where one applies). A bound of 1 or more is vacuous.",
        markdown(  # Two columns are headed "Tree": its kind, and its bound.
            ["Set", "Search", "Tree", "OC1 margin", "FAT margin"]
            + [name.title() for name in _BOUNDS],
            (_bounds(entry) for entry in sets if entry["space"] == "raw"),
        ),
        f"The largest duality gap in {metrics['nodes_solved']} nodes is "
        f"{math.inf if gap is None else gap:.1g}. FAT moved {metrics['rows_moved']} "
        "training rows to another leaf. It lowered the paper's tree bound in "
        f"{metrics['bounds_lowered']} of the {metrics['trees_bounded']} cases in "
        "which that applies.",
    ]
    return "\n\n".join(parts)


def _accuracies(raw: Entry, standardised: Entry) -> dict[str, str]:
    paper = PAPER.get(raw["data"])

    def beside(value: float, name: str) -> str:
        return f"{value:.1f}" + (f" ({getattr(paper, name):g})" if paper else "")

    return {
        "Set": raw["data"],
        "Search": raw["search"],
        "Rows": f"{raw['train_rows']} + {raw['test_rows']}",
        "Train %": beside(100 * raw["train_accuracy"], "train"),
        "OC1 %": beside(100 * raw["oc1_accuracy"], "oc1"),
        "Range": " to ".join(f"{100 * end:.1f}" for end in raw["oc1_accuracy_range"]),
        "FAT raw %": beside(100 * raw["fat_accuracy"], "fat"),
        "FAT std. %": f"{100 * standardised['fat_accuracy']:.1f}",
        "Nodes": beside(raw["nodes"], "nodes"),
    }


def _gains(entry: Entry, n: int) -> dict[str, str]:
    reached = entry.get("splits_with_paper_gain")
    gain = Estimate(
        entry["gain"], entry["gain_half_width"], entry["gain_corrected_half_width"]
    )
    return {
        "Set": entry["data"],
        "Tree": entry["tree"],
        "Space": entry["space"],
        "Gain": str(gain),
        "Won/lost": f"{entry['wins']}/{entry['losses']}",
        "Reaches paper": "-" if reached is None else f"{reached / n:.0%}",
        "FAT": verdict(gain),
    }


def _changes(changes: list[Entry]) -> list[str]:
    def table(header: list[str], cells: Callable[[Entry], Iterable[Entry]]) -> str:
        return markdown(
            ["Search", "Less", *header],
            (
                [c["search"], c["base"], *(str(Estimate(**e)) for e in cells(c))]
                for c in changes
            ),
        )

    return [
        "One search less another, on the same splits, with pruned trees and raw "
        "features. These are means over the sets, in points.",
        table(
            ["OC1's accuracy", "FAT's accuracy", "FAT's gain"],
            lambda c: (c["oc1_accuracy"], c["fat_accuracy"], c["gain"]),
        ),
        "The same difference in FAT's gain, for each set.",
        table(list(changes[0]["gain_by_set"]), lambda c: c["gain_by_set"].values()),
    ]


def _bounds(entry: Entry) -> list[str]:
    cells = [entry[name] for name in ("data", "search", "tree")]
    for margin in (entry["oc1_margin"], entry["fat_margin"]):
        cells.append("no plane" if margin is None else f"{margin:.2g}")
    for name in _BOUNDS:
        value, count = entry[f"{name}_bound"], entry[f"{name}_bound_splits"]
        cells.append("does not apply" if value is None else f"{value:.3g} ({count})")
    return cells


def draw(path: Path, metrics: dict[str, Any]) -> None:
    """Draws FAT's gain on raw features, with both intervals and the paper's figure."""
    table = pd.DataFrame(_in_full(metrics)).query("space == 'raw'")
    kinds = table.groupby(["tree", "search"], sort=False)
    first = next(iter(kinds))[1]
    places = np.arange(len(first))
    with saved_axes(path, (8, 1.6 + 0.8 * len(first))) as ax:
        ax.axvline(0, color="grey", linewidth=0.8)
        for i, ((tree, search), own) in enumerate(kinds):
            at = places + 0.18 * (i - (len(kinds) - 1) / 2)
            bars = functools.partial(
                ax.errorbar,
                own["gain"],
                at,
                color="C1" if search == "published" else "C0",
            )
            bars(xerr=own["gain_corrected_half_width"], fmt="none", linewidth=0.6)
            bars(
                xerr=own["gain_half_width"],
                fmt="o",
                linewidth=2.5,
                markerfacecolor=None if tree == "pruned" else "white",
                label=f"{search} search, {tree}",
            )
        if "paper_gain" in table:
            gains = first["paper_gain"]
            ax.plot(gains, places, "k*", markersize=10, label="the paper's one split")
        ax.set_yticks(places, [Path(n).name for n in first["data"]], parse_math=False)
        ax.set_xlabel(
            "Test accuracy of FAT less OC1, in points, with 95% intervals\n"
            "Thick: over splits of these rows. Thin: corrected for their overlap."
        )
        ax.invert_yaxis()
        ax.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
