"""The metrics and tables of `visual_search`."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from jaxmargin.experiments.common.cli import progress_bar
from jaxmargin.experiments.reports.scores import as_json
from jaxmargin.experiments.reports.summaries import markdown, with_interval
from jaxmargin.plots.search_study import AXES, fitted_on
from jaxmargin.visual_search import Design, Findings
from jaxmargin.visual_search.study import correlation, slopes_of
from jaxmargin.visual_search.trials import EACH

# Each measure's label and format.
_MEASURES = {
    **{f"q_{axis}": (f"Q on {words}", ".3f") for axis, words in AXES.items()},
    "d_prime": ("d′", ".2f"),
    "d_prime_axes_5_to_7": ("d′ on axes 5 to 7", ".2f"),
    "affine_margin": ("Affine margin", ".2f"),
    "distractor_count": ("Baseline: kinds of distractor", ".0f"),
}
_SAME_IN_EVERY_SEED = "affine_margin", "distractor_count"
_LEADING_AXES = 15

# What is said of a spectrum's eigenvalues, and in what format.
_SUMMARIES: dict[str, tuple[Callable[[np.ndarray], float], str]] = {
    "Axes with any variance": (len, ".0f"),
    f"Share of the first {_LEADING_AXES}, %": (
        lambda v: 100 * v[:_LEADING_AXES].sum() / v.sum() if len(v) else np.nan,
        ".1f",
    ),
    "Total variance": (np.sum, ".1f"),
}


def show_progress(items: Iterable[Any], name: str, count: int) -> Iterable[Any]:
    """Wraps one of a study's loops in a progress bar."""
    return progress_bar(count, "it", iterable=items, desc=name)


def surface(findings: Findings, design: Design) -> dict[str, np.ndarray]:
    """Tests the paper's search surface on each principal axis that the study tries.

    For each seed, it rank-correlates people's slopes with the deviation within groups,
    and with that between groups. The paper expects the first to be positive and the
    second negative. The arrays are (seeds, 2). An axis on which they cannot be measured
    is left out.
    """
    found = {}
    for axis in AXES:
        both = (findings.measures[f"{part}_{axis}"] for part in ("within", "between"))
        rho = np.transpose([[correlation(seed, design) for seed in v] for v in both])
        if not np.isnan(rho).all():
            found[axis] = rho
    return found


def metrics(findings: Findings, design: Design) -> dict[str, Any]:
    """Returns the entries of `metrics.json`.

    Arrays become lists by seed, then by condition. NaN and infinity become null.
    """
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
    return as_json(found)


def tables(findings: Findings, design: Design) -> str:
    """The results as Markdown."""
    names = list(design.conditions)
    common = collections.Counter(findings.measures["common_axis"][:, 0].astype(int))
    counts = (f"axis {axis} in {n}" for axis, n in sorted(common.items()))
    parts = [
        f"Figures are means over {design.seeds} seeds, with 95% intervals."
        if design.seeds > 1
        else "Figures are from one seed, so they have no intervals.",
        "Accuracy in % on fresh displays; in brackets, on training displays.",
        markdown(["PCA on", "Detector", *names], _accuracies(findings, design)),
        f"Difficulty on the axes fitted on {fitted_on(design.reference, design)}. "
        f"The common axis is {', '.join(counts)} of the seeds.",
        markdown(["Measure", *names, "ρ", "Separates"], _measures(findings, design)),
        "Spectra, by set size.",
        markdown(["Spectrum", "Items", *names], _spectra(findings)),
    ]
    if correlations := surface(findings, design):
        parts += [
            "The search surface: the rank correlation of people's slopes with each "
            "deviation, and the seeds in which the signs are the paper's (+ and -).",
            markdown(["On", "Within", "Between", "Both signs"], _signs(correlations)),
        ]
    if not design.stimulus.noise:
        least = [100 * encoding.captured for encoding in findings.encodings]
        parts.append(
            f"The worst set of axes holds {with_interval(least, '.1f')}% of the "
            "variance that exact PCA's hold."
        )
    return "\n\n".join(parts)


def _accuracies(findings: Findings, design: Design) -> Iterator[list[str]]:
    for t in findings.trials.values():
        who = f"a {t.kind} each"
        if t.trained_on != EACH:
            who = f"one {t.kind}, on {', '.join(design.members(t.trained_on))}"
        cells = (
            with_interval(test, ".0f") + f" ({train:.0f})" * (not np.isnan(train))
            for test, train in zip(100 * t.test.T, 100 * t.train.mean(0), strict=True)
        )
        yield [fitted_on(t.axes, design), who, *cells]


def _measures(findings: Findings, design: Design) -> Iterator[list[str]]:
    slopes = (with_interval(slope, "g") for slope in slopes_of(design))
    yield ["People's slope, ms an item", *slopes, "", ""]
    for measure, (label, form) in _MEASURES.items():
        values = findings.measures[measure][
            : 1 if measure in _SAME_IN_EVERY_SEED else None
        ]
        rho = with_interval([correlation(seed, design) for seed in values], "+.2f")
        count = findings.separations[measure]
        verdict = "-" if count is None else f"{count} of {design.seeds}"
        yield [label, *(with_interval(own, form) for own in values.T), rho, verdict]


def _spectra(findings: Findings) -> Iterator[list[str]]:
    for label, (summary, form) in _SUMMARIES.items():
        for size in next(iter(findings.spectra.values())):
            by_condition = (
                [summary(seed[name][size]) for seed in findings.spectra_by_seed]
                for name in findings.spectra
            )
            yield [label, str(size), *(with_interval(v, form) for v in by_condition)]


def _signs(correlations: dict[str, np.ndarray]) -> Iterator[list[str]]:
    for axis, rho in correlations.items():
        both = np.sum((rho[:, 0] > 0) & (rho[:, 1] < 0))
        cells = (with_interval(values, "+.2f") for values in rho.T)
        yield [AXES[axis], *cells, f"{both} of {len(rho)}"]
