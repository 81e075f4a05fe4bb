"""The asymmetry study's verdicts and tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmargin.experiments.reports.scores import as_json
from jaxmargin.experiments.reports.summaries import markdown, with_interval
from jaxmargin.sweep.intervals import half_width
from jaxmargin.visual_search.asymmetries import ASYMMETRIES, HARDER, LEAST_DIFFERENCE
from jaxmargin.visual_search.measures import rank_correlation

Pair = Mapping[tuple[str, str | None], np.ndarray]

# Each measure's label and format.
_LABELS = {
    "error": ("Error in %", ".1f"),
    "log_q": ("log₁₀ Q", ".2f"),
    "d_prime": ("d′", ".2f"),
    "affine_margin": ("Affine margin", ".2f"),
    "distractor_count": ("Baseline: kinds of distractor", ".0f"),
    "pixel_distance": ("Baseline: pixel distance", ".2f"),
    "ink_ratio": ("Baseline: ink ratio", ".3f"),
}
_VERDICTS = {1: "agrees", 0: "no asymmetry", -1: "opposes"}


def compare(measure: str, values: np.ndarray) -> dict[str, Any]:
    """Judges whether a measure rates a pair's second search harder, as people do.

    `values` holds the measure of both searches, (seeds, 2).
    """
    gaps = HARDER[measure] * (values[:, 1] - values[:, 0])
    half = half_width(gaps) if len(gaps) > 1 else None
    least = LEAST_DIFFERENCE * np.abs(values).mean() if half is None else half
    gap = float(gaps.mean())
    return {
        "values": values,
        "harder_by": gap,
        "half_width": half,
        "verdict": _VERDICTS[int(gap > least) - int(gap < -least)],
    }


def summarise(found: Mapping[str, Pair]) -> dict[str, Any]:
    """Gives each measure a verdict on each pair, and a rank correlation with slopes."""
    slopes = np.ravel([ASYMMETRIES[name].slopes for name in found])
    results = []
    for measure, axes in next(iter(found.values())):
        by_pair = {name: pair[measure, axes] for name, pair in found.items()}
        means = np.ravel([values.mean(0) for values in by_pair.values()])
        # Rounding lets searches that differ only by rounding error tie.
        rho = rank_correlation(HARDER[measure] * means.round(3), slopes)
        results.append(
            {
                "measure": measure,
                "axes": axes,
                "pairs": {name: compare(measure, v) for name, v in by_pair.items()},
                "rank_correlation": rho,
            }
        )
    return as_json({"pairs": list(found), "slopes": slopes, "results": results})


def tables(metrics: dict[str, Any]) -> str:
    """The results as Markdown."""
    names, results = metrics["pairs"], metrics["results"]
    return "\n\n".join(
        [
            "The model's measures, as means over seeds with 95% intervals. ρ is the "
            "rank correlation of a measure's difficulty with people's slopes.",
            _by_search(metrics, [result for result in results if result["axes"]]),
            "Measures of the items' pixels.",
            _by_search(metrics, [result for result in results if not result["axes"]]),
            "How much harder each measure rates the search that people find harder.",
            markdown(
                ["Measure", *map(str.title, names), "Agrees", "Opposes"],
                map(_verdicts, results),
            ),
        ]
    )


def _by_search(metrics: dict[str, Any], results: Sequence[dict[str, Any]]) -> str:
    searches = [name for pair in metrics["pairs"] for name in ASYMMETRIES[pair].names]
    columns = [
        ["Search", *searches, "ρ"],
        ["People's slope", *(f"{slope:g}" for slope in metrics["slopes"]), ""],
    ]
    for result in results:
        values = np.hstack([pair["values"] for pair in result["pairs"].values()])
        cells = (with_interval(own, _LABELS[result["measure"]][1]) for own in values.T)
        rho = result["rank_correlation"]
        columns.append([_label(result), *cells, "-" if rho is None else f"{rho:+z.2f}"])
    header, *rows = zip(*columns, strict=True)
    return markdown(header, rows)


def _verdicts(result: dict[str, Any]) -> list[str]:
    cells, verdicts = [], [pair["verdict"] for pair in result["pairs"].values()]
    form = _LABELS[result["measure"]][1]
    for pair in result["pairs"].values():
        half = "" if pair["half_width"] is None else f" ± {pair['half_width']:{form}}"
        verdict = "" if pair["verdict"] == _VERDICTS[0] else f", {pair['verdict']}"
        cells.append(f"{pair['harder_by']:+z{form}}{half}{verdict}")
    tally = (str(verdicts.count(_VERDICTS[sign])) for sign in (1, -1))
    return [_label(result), *cells, *tally]


def _label(result: dict[str, Any]) -> str:
    label, axes = _LABELS[result["measure"]][0], result["axes"]
    return f"{label}, axes of the {axes}" if axes else label
