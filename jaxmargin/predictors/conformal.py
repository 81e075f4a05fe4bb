"""Rejection, sets of labels, intervals and typicality, from rows that were set aside.

All of them assume that those rows and the new ones are exchangeable, as rows that are
drawn independently from one source are.
"""

import dataclasses
import math
import warnings

import numpy as np

from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.certify.moves import Floats, Ints
from jaxmargin.errors import InputError, TrainingWarning, check_number
from jaxmargin.margins import lowest_threshold, sort_rejections

REJECT_ALL = 2.0
_MOST_LEVELS = 40
_ROUNDING = 1e-6  # Programs of different shapes may round a probability differently.


@stored("SetAside")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class SetAside:
    """How a model scored the rows that no part of its training saw.

    Attributes:
      n_rows: How many they were.
      truth: Each row's probability of its true class, sorted; None if there are none.
      remoteness: Each row's distance from the model, sorted; None if it has none.
      target_error: The error that `min_confidence` was chosen for, if any.
      guarantee: The probability with which it meets that; None for an estimate.
      grouped: Whether each of the rows stands for a group, from which it was drawn.
      labels: The class number of each entry of `truth`. An earlier release kept none.
      errors: For a quantity, each row's absolute error over its spread, sorted.
    """

    n_rows: int
    truth: np.ndarray | None = None
    remoteness: np.ndarray | None = None
    target_error: float | None = None
    guarantee: float | None = None
    grouped: bool = False
    labels: np.ndarray | None = None
    errors: np.ndarray | None = None

    def __post_init__(self) -> None:
        for scores in (self.truth, self.remoteness, self.errors):
            if scores is not None and (
                scores.shape != (self.n_rows,) or not np.all(scores[1:] >= scores[:-1])
            ):
                raise InputError("the scores of the rows set aside are not in order")
        if self.labels is not None and self.labels.shape != (self.n_rows,):
            raise InputError("the rows set aside must have one label each")

    def least_probability(
        self, coverage: float, classes: np.ndarray | None = None
    ) -> np.ndarray:
        """The probability that a class needs, to be in a set of this coverage.

        It is one number; or, given the model's `classes`, one that covers each of them.
        """
        assert self.truth is not None
        parts = [self.truth]
        if classes is not None and self.labels is None:
            raise InputError(
                "`by_class` needs the labels of the rows set aside, which this model "
                "from an earlier release did not keep; train it again"
            )
        if classes is not None:
            parts = [self.truth[self.labels == i] for i in range(len(classes))]
        ranks = np.array([_misses_allowed(coverage, len(own)) for own in parts])
        if classes is None and not ranks.all():
            self._too_few(coverage, f"{self.n_rows}, so every set has every class")
        elif classes is not None and not ranks.all():
            few = ", ".join(f"'{label}'" for label in classes[ranks == 0][:10])
            self._too_few(coverage, f"fewer of {few}, so every set has each such class")
        each = zip(parts, ranks, strict=True)
        least = [float(own[rank - 1]) if rank else 0.0 for own, rank in each]
        return np.array(least) * (1 - _ROUNDING)

    def most_error(self, coverage: float) -> float:
        """How many spreads an interval of this coverage reaches to each side."""
        assert self.errors is not None
        if rank := _misses_allowed(coverage, self.n_rows):
            return float(self.errors[-rank]) * (1 + _ROUNDING)
        self._too_few(coverage, f"{self.n_rows}, so every interval is infinite")
        return math.inf

    def _too_few(self, coverage: float, there_are: str) -> None:
        needed = math.ceil(1 / (1 - coverage) - 1 - 1e-9)
        unit = "groups" if self.grouped else "rows"
        message = f"a coverage of {coverage:g} needs {needed} {unit} set aside"
        _warn(f"{message}, and there are {there_are}")

    def p_values(self, remoteness: np.ndarray) -> np.ndarray:
        """The share of the rows, a new one among them, that are as remote as it."""
        assert self.remoteness is not None
        nearer = np.searchsorted(self.remoteness, remoteness * (1 - _ROUNDING))
        return (1 + self.n_rows - nearer) / (1 + self.n_rows)


def _misses_allowed(coverage: float, n_rows: int) -> int:
    """The rank, from the worst, of the score that a new row must match."""
    return math.floor((1 - check_chance("coverage", coverage)) * (n_rows + 1) + 1e-9)


def label_sets(
    chances: Floats, least: Floats, numbers: Ints, allow_empty: bool = False
) -> np.ndarray:
    """Marks the classes that are probable enough and, by default, each row's label."""
    sets = chances.astype(float) >= least
    sets[np.arange(len(sets)), numbers] |= not allow_empty
    return sets


def check_chance(name: str, value: float) -> float:
    """Returns `value` as a float, if it lies strictly between 0 and 1."""
    if check_number(name, value, 0, 1) in (0, 1):
        raise InputError(f"{name} must be above 0 and below 1; got {value!r}")
    return float(value)


def estimated_level(
    confidence: Floats, correct: np.ndarray, target: float, weight: Floats | None
) -> float:
    """The lowest confidence at which these rows' own error meets the target."""
    curve = sort_rejections(confidence, correct, 1.0 if weight is None else weight)
    level = float(lowest_threshold(curve, target))
    if level > 1:
        _warn(
            f"no level of confidence brings the held-out error down to {target:g}, so "
            "every row is rejected; raise target_error"
        )
    return min(max(level, 0), REJECT_ALL)


def guaranteed_level(
    confidence: np.ndarray,
    correct: np.ndarray,
    target: float,
    guarantee: float,
    unit: str = "rows",
) -> float:
    """A level above which the true error is at most `target`, with that probability.

    We try several levels, the highest first. For each, an exact binomial test asks
    whether the error on accepted rows is below the target. The risk is divided among
    the tests, and a test that passes adds its part to the next.
    A level lies just above one row's confidence, and given that row, the rows above it
    are a fair sample of all that the level accepts. So no label helps to choose it.
    """
    from scipy.special import bdtr

    n, order = len(correct), np.argsort(-confidence, kind="stable")
    sure, errors = confidence[order], np.r_[0, np.cumsum(~correct[order])]
    sizes, share = _sizes_to_test(n, target, guarantee)
    levels = np.r_[sure + _ROUNDING, 0][sizes]
    kept = np.searchsorted(-sure, -levels, side="right")
    best, allowed = REJECT_ALL, 0.0
    for level, chance in zip(levels, bdtr(errors[kept], kept, target), strict=True):
        allowed += share
        best, allowed = (float(level), allowed) if chance <= allowed else (best, 0.0)
    if best == REJECT_ALL:
        _warn(
            f"{n} {unit} set aside cannot show that any level of confidence keeps the "
            f"error within {target:g} with probability {guarantee:g}, so every row is "
            "rejected. " + _advice(n, kept, errors[kept], target, guarantee, unit)
        )
    return best


def _sizes_to_test(n: int, target: float, guarantee: float) -> tuple[np.ndarray, float]:
    """How many rows each level keeps, and each test's share of the chance to err."""
    count = int(np.clip(n * target / 2, 1, _MOST_LEVELS))
    share = (1 - guarantee) / count
    fewest = min(n, math.ceil(math.log(share) / math.log1p(-target)))
    # Levels lie closer where few rows are rejected, since errors are dense there.
    rejected = (n - fewest) * np.linspace(0, 1, count) ** 1.5
    return n - rejected.round().astype(int)[::-1], share


def _advice(
    n: int, kept: Ints, errors: Ints, target: float, guarantee: float, unit: str
) -> str:
    """How many rows would do, if they had the same errors at each level."""
    from scipy.special import bdtr

    for factor in 1.1 ** np.arange(1, 100):
        more = math.ceil(n * factor)
        share = _sizes_to_test(more, target, guarantee)[1]
        trials = np.ceil(kept * factor).astype(int)
        if bdtr(np.round(errors * factor), trials, target).min() <= share:
            return (
                f"About {more:,} such {unit} would be needed; set more aside with "
                "`calibration_fraction`, or raise `target_error`"
            )
    if n < (fewest := math.ceil(math.log(1 - guarantee) / math.log1p(-target))):
        return f"Even with no errors, at least {fewest:,} such {unit} would be needed"
    least = np.min(errors / np.maximum(kept, 1), where=kept > 0, initial=1)
    return (
        f"More {unit} are unlikely to help, since even the surest have an error of "
        f"{least:.3g}; raise `target_error`"
    )


def _warn(message: str) -> None:
    warnings.warn(message, TrainingWarning, stacklevel=4)
