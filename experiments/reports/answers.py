"""What the predict script says of each row, and of all the rows that have labels."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxmargin import Classifier, InputError
from jaxmargin.data.dataset import Rows, Schema, copy_rows
from jaxmargin.data.scaling import check_width
from jaxmargin.errors import check_number
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.guarantee_flags import ThreatFlags
from jaxmargin.experiments.reports import guarantees, scores
from jaxmargin.experiments.reports.summaries import as_text
from jaxmargin.predictors import robustness, twins
from jaxmargin.predictors.classifier import scores_for
from jaxmargin.predictors.conformal import label_sets
from jaxmargin.predictors.costs import COSTS_HELP
from jaxmargin.predictors.counterfactuals import Wish
from jaxmargin.predictors.inference import (
    Function,
    confidence_in,
    map_blocks_of_rows,
    probabilities,
)
from jaxmargin.predictors.tally import Tally, label_numbers

Columns = dict[str, list[Any]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerFlags(ThreatFlags):
    """The flags that name a model, and say what it must tell of each row."""

    model: str | None = flag(None, "A model.npz, or the folder of a run.")
    probabilities: bool = flag(False, "Add a column p_CLASS for each class.")
    min_confidence: float | None = flag(
        None, "Reject rows below this confidence, in place of the model's own level."
    )
    coverage: float | None = flag(
        None, "How often a row's set or interval must hold its label; by default 0.9."
    )
    by_class: bool = flag(False, "Make the sets meet --coverage for each class.")
    allow_empty: bool = flag(False, "Let a set lack the predicted class, and be empty.")
    costs: str | None = flag(None, f"{COSTS_HELP} By default the model's own; or none.")
    counterfactuals: str | None = flag(
        None, "A CSV file to write, with a nearby row of another label for each row."
    )
    target: str | None = flag(None, "The label that those rows must get.")
    most_changes: int | None = flag(None, "How many of their columns may change.")
    tight: bool | None = flag(
        None,
        "Search for each row's certified radius, which takes about 1 to 50 ms a row. "
        "Without this or a flag such as --radius, that column is filled only where no "
        "search is needed.",
    )


class Answers:
    """Makes the columns of the CSV, and tallies labelled rows on the way.

    Args:
      classifier: The model.
      schema: That of the rows' own file, for messages.
      options: The script's flags.
    """

    def __init__(
        self, classifier: Classifier, schema: Schema, options: AnswerFlags
    ) -> None:
        self.classifier, self.schema, self.options = classifier, schema, options
        self.wish = Wish.of(classifier.classes, options.target, options.most_changes)
        if options.counterfactuals is None and self.wish != Wish():
            raise InputError("--target and --most_changes need --counterfactuals")
        self.tally = Tally(len(classifier.classes), len(classifier.classes) + 1)
        self.verdicts: list[tuple[Any, ...]] = []
        self.threat = options.threat(classifier.schema, classifier.terms)
        self.level = classifier.min_confidence
        if options.min_confidence is not None:
            self.level = check_number("min_confidence", options.min_confidence, 0, 1)
        aside, self.least = classifier.set_aside, None
        if options.coverage is not None or options.by_class or options.allow_empty:
            aside = scores_for(classifier, "`coverage`", "truth")
        if aside is not None and aside.truth is not None:
            coverage = 0.9 if options.coverage is None else options.coverage
            each = classifier.classes if options.by_class else None
            self.least = aside.least_probability(coverage, each)
        self.certifies, self.warned = True, False
        # The terms may be given only for the counterfactuals.
        for_radii = options.counterfactuals is None or options.radius is not None
        self.checks = options.bounds is not None and for_radii
        if robustness.needs_search(classifier, self.threat):
            asked = options.names_a_threat() and for_radii
            if asked and options.tight is False:
                raise InputError("these flags need a search, which --notight forbids")
            self.certifies = asked or bool(options.tight)
            if options.tight is None and not self.certifies:
                log("certified_radius is empty, since it takes a search; see --tight.")

    def of(self, rows: Rows) -> Iterator[tuple[np.ndarray, Columns]]:
        """Yields the class numbers and the CSV's columns, for each block of rows."""
        classifier, aside = self.classifier, self.classifier.set_aside
        truth = np.full(len(rows.x), -1, np.int8)
        if rows.y is not None:
            truth = label_numbers(rows.y, classifier.classes)
        wanted: list[Function] = [
            functools.partial(probabilities, classifier),
            np.asarray,
        ]
        if aside is not None and aside.remoteness is not None:
            wanted.append(twins.of(classifier.model).remoteness)
        check_width(rows, classifier.scaling)
        if self.checks:
            self.threat.check(rows, self.schema)
        elif not self.warned and (strays := self.threat.strays(rows, self.schema)):
            log(f"warning: {strays}")
            self.warned = True
        start, blocks = 0, map_blocks_of_rows(classifier, rows, self.schema, *wanted)
        for numbers, chances, x, *remoteness in blocks:
            block = slice(start, start := start + len(numbers))
            y, radii = truth[block], np.full(len(numbers), np.nan)
            more: Columns = {}
            self.tally.add(y[y >= 0], numbers[y >= 0], chances[y >= 0])
            if self.certifies:
                radii, more = self._certify(copy_rows(rows.x, block), x, y, numbers)
            if aside is not None and remoteness:
                more["typicality"] = _numbers(aside.p_values(*remoteness))
            yield numbers.astype(np.int32), self._cells(numbers, chances, radii, more)

    def print_scores(self, say: Callable[[str], None]) -> None:
        """Prints the labelled rows' scores, unless the model knows no such label."""
        if not self.tally.matrix[:-1].any():
            return
        scored = self.tally.scores()
        if self.classifier.costs is not None:
            scored |= self.tally.costs(self.classifier.costs)
        say(scores.score_line("Error", scored))
        if self.verdicts:
            right, radii, beaten = (
                None if own[0] is None else np.concatenate(own)
                for own in zip(*self.verdicts, strict=True)
            )
            assert right is not None
            radius, certified = self.options.radius, None
            if radii is not None and not np.isnan(radii).all():
                certified = radii >= radius
            found = guarantees.accuracies(right, certified, beaten)
            if (
                radii is not None
                and certified is not None
                and self.classifier.costs is not None
            ):
                found["uncertified_by_costs"] = float(np.mean(right & np.isnan(radii)))
            say(guarantees.accuracy_line(found | {"radius": radius}))
        scores.warn_if_no_better("labelled rows", scored)

    def _certify(
        self, raw: np.ndarray, x: np.ndarray, y: np.ndarray, numbers: np.ndarray
    ) -> tuple[np.ndarray, Columns]:
        """Returns a block's radii, and its columns `certified` and `attacked`.

        Those columns need --radius. The search for a radius then stops at that length.
        """
        radius, threat = self.options.radius, self.threat
        limit = math.inf if radius is None else radius
        radii = robustness.radii_of_block(self.classifier, raw, x, threat, limit)
        if radius is None:
            return radii, {}
        certified, beaten = guarantees.verdicts(
            self.classifier, Rows(x=raw), self.schema, threat, radius, radii
        )
        own = y == numbers, radii, beaten
        self.verdicts.append(tuple(a if a is None else a[y >= 0] for a in own))
        unasked = np.any(threat.outside(raw), axis=1) | (beaten is None)
        return radii, {
            "certified": _truths(certified, np.isnan(radii)),
            "attacked": _truths(unasked if beaten is None else beaten, unasked),
        }

    def _cells(
        self, numbers: np.ndarray, chances: np.ndarray, radii: np.ndarray, more: Columns
    ) -> Columns:
        options = self.options
        classes, confidence = (
            self.classifier.classes.tolist(),
            confidence_in(numbers, chances),
        )
        if np.isnan(confidence).any() and (
            options.probabilities or options.min_confidence is not None
        ):
            asked = "probabilities" if options.probabilities else "min_confidence"
            raise InputError(
                f"--{asked} needs probabilities; {options.model} gives none"
            )
        labels = np.array([as_text(str(label)) for label in classes], object)
        columns = {
            "label": labels[numbers].tolist(),
            "confidence": _numbers(confidence),
            "certified_radius": _numbers(radii),
            "rejected": ["" if p != p else p < self.level for p in confidence.tolist()],
        }
        if self.least is not None:
            names = np.array(classes, str)
            sets = label_sets(chances, self.least, numbers, options.allow_empty)
            columns["set"] = [as_text(" | ".join(names[row])) for row in sets]
        columns |= more
        if options.probabilities:
            each = zip(classes, chances.T, strict=True)
            columns |= {f"p_{label}": _numbers(p) for label, p in each}
        return columns


def _truths(values: np.ndarray, unknown: np.ndarray) -> list[Any]:
    return np.where(unknown, "", values.astype(object)).tolist()


def _numbers(values: np.ndarray) -> list[str]:
    """Writes numbers as the shortest text that reads back the same; NaN as blank."""
    return ["" if text == "nan" else text for text in map(str, values)]
