"""The sections of a page that say how good a regressor is, and what it promises."""

from collections.abc import Iterator

import numpy as np

from jaxmargin.experiments.reports import quantities, scores
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.page import Block, Table, Words, pictures
from jaxmargin.experiments.reports.quantities import number
from jaxmargin.predictors.tally import quantity_scores

FIGURES = "predictions.png", "residuals.png"

_RESAMPLES, _MOST_ROWS = 400, 5000
_TITLES = {
    "r2": "R²: the share of the labels' variance that is explained",
    "mae": "Mean absolute error (lower is better)",
    "mse": "Mean squared error (lower is better)",
}


def blocks(run: Run) -> tuple[list[Block], list[Block], list[Block]]:
    """The result in brief, the scores with their figures, and any promise."""
    y, found, _ = quantities.answers(run.fitted.predictor, run.data, run.part)
    ends = _intervals(run, y, found) if run.part == "test" else {}
    return [*_summary(run, ends)], [*_quality(run, y, found, ends)], [*_promises(run)]


def _intervals(run: Run, y: np.ndarray, found: np.ndarray) -> dict[str, str]:
    """Each score's 95% interval, by drawing the test rows again and again.

    A draw has as many rows as there are groups. Of many rows it has fewer, and its
    distance from the score is scaled down to match.
    """
    count = int(scores.one_of_each_group(run.data).sum())
    size, rng = min(count, _MOST_ROWS), np.random.default_rng(0)
    draws = (rng.integers(len(y), size=size) for _ in range(_RESAMPLES))
    each, ends = [quantity_scores(y[rows], found[rows]) for rows in draws], {}
    for name in _TITLES:
        values, own = (
            np.array([e[name] for e in each], float),
            run.metrics[f"test_{name}"],
        )
        if own is not None and count > 1 and np.isfinite(values).all():
            away = (np.quantile(values, [0.025, 0.975]) - own) * (size / count) ** 0.5
            ends[name] = " to ".join(_text(name, own + end) for end in away)
    return ends


def _text(name: str, value: float | None) -> str:
    return f"{value:z.3f}" if name == "r2" and value is not None else number(value)


def _summary(run: Run, ends: dict[str, str]) -> Iterator[Block]:
    own, tested = quantities.scores_of(run.metrics, run.part), run.part == "test"
    yield Words(
        f"On {run.rows_of(run.part)}"
        + ", which it did not train on" * tested
        + f", the model is off by {number(own['mae'])} on average"
        + (f" (95% interval: {ends['mae']})" if "mae" in ends else "")
        + f". Always answering the mean, {number(run.fitted.predictor.target.mean)}, "
        f"is off by {number(own['mean_mae'])}. The model's R² is "
        f"{_text('r2', own['r2'])}, where 1 is perfect and the mean gets about 0.",
        "lead",
    )
    if quantities.is_no_better(own):
        yield Words("The model does no better than the mean.", "warning")


def _quality(
    run: Run, y: np.ndarray, found: np.ndarray, ends: dict[str, str]
) -> Iterator[Block]:
    parts = [part for part in ("test", "validation", "train") if part in run.data.parts]
    mean = run.fitted.predictor.target.mean
    baseline, lines = quantity_scores(y, np.full(len(y), mean)), []
    for name, title in _TITLES.items():
        cells = [_text(name, run.metrics[f"{part}_{name}"]) for part in parts]
        cells[0] += f" ({ends[name]})" if name in ends else ""
        lines.append([title, _text(name, baseline[name]), *cells])
    names = {"test": "Test rows (95% interval)", "validation": "Validation rows"}
    yield Table(
        f"Every row counts once. The baseline, on the {scores.PARTS[run.part]} rows, "
        "always answers the training rows' mean.",
        ["Score", "Baseline", *(names.get(part, "Training rows") for part in parts)],
        lines,
    )
    if ends:
        yield Words(
            "An interval allows for the luck of which rows were tested, and counts the "
            "rows of a group as one. It does not cover training again on other rows, "
            "and is too narrow if the largest errors are rare."
        )
    if run.options.figures:
        from jaxmargin.plots import quantities as plots
        from jaxmargin.plots.axes import saved_axes

        for name, plot in zip(
            FIGURES, (plots.plot_truth, plots.plot_residuals), strict=True
        ):
            with saved_axes(run.folder / name, (4.6, 3.9)) as ax:
                plot(y, found, run.shows_rows, ax)
    rows = run.rows_of(run.part)
    bands = (
        "Rows are grouped by their prediction. The line is each group's mean, and the "
        "bands hold its middle half and its middle 80%."
    )
    yield from pictures(
        run.folder,
        predictions=f"The truth against the prediction, on {rows}. {bands} A perfect "
        "model would follow the dotted line.",
        residuals=f"The residuals, which are the truth less the prediction, on {rows}. "
        "A line that strays from 0 shows a bias, and wider bands show larger errors.",
    )


def _promises(run: Run) -> Iterator[Block]:
    if "test_interval_coverage" in run.metrics:
        yield Words(quantities.interval_line(run.metrics))
