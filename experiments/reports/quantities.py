"""What the scripts report of a regressor: its scores, its answers, and its page."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jaxmargin import Regressor
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.data.quantities import as_numbers
from jaxmargin.errors import InputError
from jaxmargin.experiments.common.cli import log
from jaxmargin.fitting import Split
from jaxmargin.predictors.inference import map_blocks_of_rows, map_rows
from jaxmargin.predictors.regressor import intervals
from jaxmargin.predictors.tally import quantity_scores

COVERAGE = 0.9

_SCORES = "r2", "mae", "mse", "mean_mae", "mean_mse"


def answers(regressor: Regressor, whole: Split, part: str) -> list[np.ndarray]:
    """A part's true labels, its predictions and their spreads."""
    rows = Rows.take(*whole.parts[part])
    found = map_rows(regressor, rows, whole.schema, regressor._spread)
    return [whole.labels(np.asarray(rows.y)), *found]


def measure(regressor: Regressor, whole: Split) -> dict[str, Any]:
    """The entries of `metrics.json`. The mean to compare with is the training one."""
    metrics: dict[str, Any] = {}
    for part in whole.parts:
        y, found, spread = answers(regressor, whole, part)
        scores = quantity_scores(y, found, regressor.target.mean)
        metrics |= {f"{part}_{name}": value for name, value in scores.items()}
    if (aside := regressor.set_aside) is not None:
        metrics[f"{'groups' if aside.grouped else 'rows'}_set_aside"] = aside.n_rows
    if aside is not None and part == "test":
        reach = spread * aside.most_error(COVERAGE)
        metrics["test_interval_coverage"] = float(np.mean(np.abs(y - found) <= reach))
        metrics["test_interval_width"] = float(2 * reach.mean())
    return {n: v if v is None or math.isfinite(v) else None for n, v in metrics.items()}


def number(value: float | None) -> str:
    """Four digits, with no exponent for a number of everyday size."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def score_line(title: str, found: Mapping[str, Any]) -> str:
    """Puts what `quantity_scores` gives on one line."""
    r2 = "-" if found["r2"] is None else f"{found['r2']:.3f}"
    errors = (
        f"mean {words} error {number(found[name])} "
        f"(of the mean: {number(found[f'mean_{name}'])})"
        for name, words in (("mae", "absolute"), ("mse", "squared"))
    )
    return "   ".join([f"{title:<14}{r2:>6}", *errors])


def is_no_better(found: Mapping[str, Any]) -> bool:
    """Whether the mean label would do as well, by the squared error."""
    own, mean, r2 = found["mse"], found["mean_mse"], found["r2"]
    return own is None or bool(mean and own >= mean) or (r2 or 0) < 0


def scores_of(metrics: Mapping[str, Any], part: str) -> dict[str, Any]:
    """One part's scores, among those of `measure`."""
    return {name: metrics[f"{part}_{name}"] for name in _SCORES}


def print_scores(metrics: Mapping[str, Any]) -> None:
    """Prints what `measure` found."""
    parts = [p for p in ("train", "validation", "test") if f"{p}_rows" in metrics]
    for part in parts:
        print(score_line(f"{part.capitalize()} R²", scores_of(metrics, part)))
    if is_no_better(scores_of(metrics, parts[-1])):
        log("warning: the model does no better than always answering the mean label")
    if "test_interval_coverage" in metrics:
        print(f"\n{interval_line(metrics)}")


def interval_line(metrics: Mapping[str, Any]) -> str:
    """Words how the intervals fared."""
    width = metrics["test_interval_width"]
    return (
        f"Intervals for a coverage of {COVERAGE:.0%} hold the true label of "
        f"{metrics['test_interval_coverage']:.1%} of the test rows, and are "
        + ("infinite." if width is None else f"{number(width)} wide on average.")
    )


class Answers:
    """Makes the predict script's columns, and keeps labelled rows' answers on the way.

    Args:
      regressor: The model.
      schema: That of the rows' own file, for messages.
      coverage: Of the intervals. By default it is 90%, if the model has any.
    """

    def __init__(
        self, regressor: Regressor, schema: Schema, coverage: float | None
    ) -> None:
        self.regressor, self.schema, self.reach = regressor, schema, None
        self.labelled: list[np.ndarray] = [np.zeros((0, 2))]
        if coverage is not None or regressor.set_aside is not None:
            self.reach = regressor._reach(COVERAGE if coverage is None else coverage)

    def of(self, rows: Rows) -> Iterator[tuple[np.ndarray, dict[str, list[Any]]]]:
        """Yields the predictions and the CSV's columns, for each block of rows."""
        own, start = self.regressor, 0
        try:
            truth = None if rows.y is None else as_numbers(rows, self.schema)
        except InputError as error:
            log(f"warning: the predictions are not scored, because of {error}")
            truth = None
        for found, spread in map_blocks_of_rows(own, rows, self.schema, own._spread):
            block = slice(start, start := start + len(found))
            if truth is not None:
                self.labelled.append(np.c_[truth[block], found])
            columns = {"prediction": found}
            if self.reach is not None:
                columns["low"], columns["high"] = intervals(found, spread, self.reach).T
            # The model computes in float32, and further digits would be noise.
            digits = 6 - math.floor(math.log10(own.target.unit))
            yield (
                found,
                {n: [round(v, digits) for v in a.tolist()] for n, a in columns.items()},
            )

    def print_scores(self, say: Callable[[str], None]) -> None:
        """Prints the labelled rows' scores, if there are any."""
        both = np.concatenate(self.labelled)
        if len(both := both[np.isfinite(both[:, 0])]):
            (y, found), mean = both.T, self.regressor.target.mean
            say(score_line("R²", quantity_scores(y, found, mean)))
