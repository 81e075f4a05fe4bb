"""The asymmetry study's verdicts and tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmargin.experiments.reports.summaries import half_width, markdown
from jaxmargin.visual_search.asymmetries import ASYMMETRIES, HARDER, LEAST_DIFFERENCE
from jaxmargin.visual_search.measures import rank_correlation

Pair = Mapping[tuple[str, str | None], np.ndarray]

_LABELS = {
    "error": "Network's error, %",
    "log_q": "log₁₀ Q, best axis",
    "d_prime": "d′",
    "affine_margin": "Affine margin",
    "distractor_count": "Baseline: kinds of distractor",
    "pixel_distance": "Baseline: pixel distance",
    "ink_ratio": "Baseline: ink ratio",
}
_VERDICTS = {1: "agrees", 0: "no asymmetry", -1: "opposes"}


def compare(measure: str, values: np.ndarray) -> dict[str, Any]:
    """Whether (seeds, 2) values rate the second search harder, as people do."""
    gaps = HARDER[measure] * (values[:, 1] - values[:, 0])
    half = half_width(gaps) if len(gaps) > 1 else None
    least = LEAST_DIFFERENCE * np.abs(values).mean() if half is None else half
    gap = float(gaps.mean())
    return {
        "values": values.tolist(),
        "harder_by": gap,
        "half_width": half,
        "verdict": _VERDICTS[int(gap > least) - int(gap < -least)],
    }


def summarise(found: Mapping[str, Pair]) -> dict[str, Any]:
    """For each measure, its verdict on each pair, and its ρ with all the slopes."""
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
                "rank_correlation": None if np.isnan(rho) else rho,
            }
        )
    return {"pairs": list(found), "slopes": slopes.tolist(), "results": results}


def tables(metrics: dict[str, Any]) -> str:
    """The results as Markdown."""
    names, results = metrics["pairs"], metrics["results"]
    people = ("{:g}, {:g}".format(*ASYMMETRIES[name].slopes) for name in names)
    header = ["Measure", "Axes", *map(str.title, names)]
    return "\n\n".join(
        [
            "Each measure on the search that people find easier, then on the harder. ρ "
            "is the rank correlation of its difficulty with people's slopes.",
            markdown(
                [*header, "ρ"],
                [
                    ["People's slope, ms an item", "", *people, ""],
                    *map(_means, results),
                ],
            ),
            "How much harder each measure rates the search that people find harder, "
            "with a 95% interval over seeds.",
            markdown([*header, "Agrees/opposes"], map(_verdicts, results)),
        ]
    )


def _means(result: dict[str, Any]) -> list[str]:
    means = (np.mean(pair["values"], 0) for pair in result["pairs"].values())
    rho = result["rank_correlation"]
    cells = [f"{easy:.3g}, {hard:.3g}" for easy, hard in means]
    return [*_names(result), *cells, "-" if rho is None else f"{rho:.2f}"]


def _verdicts(result: dict[str, Any]) -> list[str]:
    cells, verdicts = [], [pair["verdict"] for pair in result["pairs"].values()]
    for pair in result["pairs"].values():
        half = "" if pair["half_width"] is None else f" ± {pair['half_width']:.2f}"
        verdict = "" if pair["verdict"] == _VERDICTS[0] else f", {pair['verdict']}"
        cells.append(f"{pair['harder_by']:+z.2f}{half}{verdict}")
    tally = "/".join(str(verdicts.count(_VERDICTS[sign])) for sign in (1, -1))
    return [*_names(result), *cells, tally]


def _names(result: dict[str, Any]) -> tuple[str, str]:
    return _LABELS[result["measure"]], result["axes"] or ""
