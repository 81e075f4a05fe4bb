"""The metrics and tables of `visual_search`."""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxmargin.experiments.reports.summaries import markdown, with_interval
from jaxmargin.plots.search_study import AXES
from jaxmargin.visual_search import Design, Findings
from jaxmargin.visual_search.measures import rank_correlation
from jaxmargin.visual_search.trials import EACH

_MEASURES = {
    **{f"q_{axis}": f"Q on {words}" for axis, words in AXES.items()},
    "d_prime": "d′",
    "affine_margin": "Affine margin",
    "distractor_count": "Kinds of distractor",
}
_LEADING_AXES = 15


def show_progress(items: Iterable[Any], name: str, count: int) -> Iterable[Any]:
    """A bar for one of a study's loops."""
    return tqdm(items, name, count, mininterval=0.1 if sys.stderr.isatty() else 10)


def surface(findings: Findings, design: Design) -> dict[str, np.ndarray]:
    """By axis, each seed's ρ of the slopes with the deviations within and between.

    On the paper's search surface, the first is positive and the second negative. The
    arrays are (seeds, 2), and there are none without three slopes.
    """
    slopes = np.array([design.slopes.get(name, np.nan) for name in design.conditions])
    known = ~np.isnan(slopes)

    def by_seed(measure: str) -> list[float]:
        rows = findings.measures[measure][:, known]
        return [rank_correlation(row, slopes[known]) for row in rows]

    return {
        axis: np.transpose([by_seed(f"within_{axis}"), by_seed(f"between_{axis}")])
        for axis in AXES
        if known.sum() >= 3
    }


def metrics(findings: Findings, design: Design) -> dict[str, Any]:
    """Arrays become lists by seed, then condition. NaN and infinity become null."""
    found = {
        "conditions": list(design.conditions),
        "slopes": [design.slopes.get(name) for name in design.conditions],
        "trials": [
            {"axes": t.axes, "trained_on": t.trained_on, "detector": t.kind}
            | {"train_accuracy": t.train, "test_accuracy": t.test}
            | {"epochs": t.epochs, "mean_test_curve": t.curve.mean(0)}
            for t in findings.trials.values()
        ],
        "measures": findings.measures,
        "rank_correlations": findings.correlations,
        "seeds_that_separate": findings.separations,
        "surface_correlations": surface(findings, design),
        "least_share_of_exact_variance": [e.captured for e in findings.encodings],
        "ranks": {
            name: {size: len(values) for size, values in spectra.items()}
            for name, spectra in findings.spectra.items()
        },
        "spectra": findings.spectra,
        "maps": {"angles": findings.angles, **findings.maps},
    }
    text = json.dumps(found, default=lambda array: array.tolist())
    return json.loads(text, parse_constant=lambda _: None)


def tables(findings: Findings, design: Design) -> str:
    """The results as Markdown."""
    names = list(design.conditions)
    common = np.unique(findings.measures["common_axis"]).astype(int)
    parts = [
        f"Accuracy in % on fresh displays, with a 95% interval over {design.seeds} "
        "seed(s); in brackets, on training displays.",
        markdown(["PCA", "Detector", *names], _accuracies(findings, design)),
        f"Medians over seeds, on the axes of the pool '{design.reference}'. The common "
        f"axis is number {' or '.join(map(str, common))}.",
        markdown(["Measure", *names, "ρ", "Separates"], _measures(findings, design)),
        f"Spectra: the rank, the share of the first {_LEADING_AXES} axes, and the "
        "total variance.",
        markdown(["Items", *names], _spectra(findings)),
    ]
    if correlations := surface(findings, design):
        parts += [
            "The search surface: the rank correlation of people's slopes with each "
            "deviation, and the seeds in which the signs are the paper's (+ and -).",
            markdown(["On", "Within", "Between", "Both signs"], _signs(correlations)),
        ]
    return "\n\n".join(parts)


def _show(value: float, form: str) -> str:
    return "-" if np.isnan(value) else format(value, form)


def _accuracies(findings: Findings, design: Design) -> Iterator[list[str]]:
    for t in findings.trials.values():
        who = f"a {t.kind} each"
        if t.trained_on != EACH:
            who = f"one {t.kind}, on {', '.join(design.members(t.trained_on))}"
        cells = (
            with_interval(test, ".0f") + f" ({train:.0f})" * (not np.isnan(train))
            for test, train in zip(100 * t.test.T, 100 * t.train.mean(0), strict=True)
        )
        yield [t.axes, who, *cells]


def _measures(findings: Findings, design: Design) -> Iterator[list[str]]:
    slopes = (design.slopes.get(name, np.nan) for name in design.conditions)
    yield ["People's slope, ms an item", *(_show(s, "g") for s in slopes), "", ""]
    for measure, label in _MEASURES.items():
        cells = (_show(v, ".3g") for v in np.median(findings.measures[measure], 0))
        count = findings.separations[measure]
        verdict = "-" if count is None else f"{count} of {design.seeds}"
        yield [label, *cells, _show(findings.correlations[measure], ".2f"), verdict]


def _spectra(findings: Findings) -> Iterator[list[str]]:
    def describe(values: np.ndarray) -> str:
        if not len(values):
            return "0"
        total = values.sum()
        return f"{len(values)}, {values[:_LEADING_AXES].sum() / total:.0%}, {total:.0f}"

    for size in next(iter(findings.spectra.values())):
        cells = (describe(own[size]) for own in findings.spectra.values())
        yield [str(size), *cells]


def _signs(correlations: dict[str, np.ndarray]) -> Iterator[list[str]]:
    for axis, rho in correlations.items():
        both = np.sum((rho[:, 0] > 0) & (rho[:, 1] < 0))
        cells = (with_interval(values, "+.2f") for values in rho.T)
        yield [AXES[axis], *cells, f"{both} of {len(rho)}"]
