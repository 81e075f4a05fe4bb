"""What the predict script says of each row, and of all the rows that have labels."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxmargin import Classifier, InputError
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.errors import check_number
from jaxmargin.experiments.common.cli import log
from jaxmargin.experiments.reports import guarantees, scores
from jaxmargin.experiments.reports.tally import Tally, label_numbers
from jaxmargin.predictors import robustness
from jaxmargin.predictors.classifier import scores_for
from jaxmargin.predictors.inference import map_blocks_of_rows, probabilities

Columns = dict[str, list[Any]]

_MOST_SEARCHED = 500


class Answers:
    """Makes the columns of the CSV, and tallies labelled rows on the way.

    Args:
      classifier: The model.
      schema: That of the rows' own file, for messages.
      options: The script's flags.
      n_rows: How many rows there are in all.
    """

    def __init__(
        self, classifier: Classifier, schema: Schema, options: Any, n_rows: int
    ) -> None:
        self.classifier, self.schema, self.options = classifier, schema, options
        self.tally = Tally(len(classifier.classes), len(classifier.classes) + 1)
        self.verdicts: list[tuple[Any, ...]] = []
        self.threat = options.threat(classifier.schema)
        self.level = classifier.min_confidence
        if options.min_confidence is not None:
            self.level = check_number("min_confidence", options.min_confidence, 0, 1)
        aside, self.least = classifier.set_aside, None
        if options.coverage is not None:
            aside = scores_for(classifier, "`coverage`", "truth")
        if aside is not None and aside.truth is not None:
            usual = options.coverage is None
            self.least = aside.least_probability(0.9 if usual else options.coverage)
        self.tight = options.names_a_threat()
        if self.tight and options.tight is False:
            raise InputError("--notight gives only the plain Euclidean radius")
        if not self.tight and robustness.needs_search(classifier, self.threat):
            self.tight = options.tight or (
                options.tight is None and n_rows <= _MOST_SEARCHED
            )
            if options.tight is None and not self.tight:
                log(
                    f"With over {_MOST_SEARCHED} rows, certified_radius is a quick and "
                    "cautious bound, or empty; --tight searches for a close one."
                )

    def of(self, rows: Rows) -> Iterator[tuple[np.ndarray, Columns]]:
        """Yields blocks of class numbers, with their cells."""
        classifier, aside = self.classifier, self.classifier.set_aside
        truth = np.full(len(rows.x), -1, np.int8)
        if rows.y is not None:
            truth = label_numbers(rows.y, classifier.classes)
        wanted = {"chances": functools.partial(probabilities, classifier)}
        if not self.tight:
            wanted["radii"] = functools.partial(robustness.quick_radii, classifier)
        if aside is not None and aside.remoteness is not None:
            wanted["remoteness"] = classifier.model.remoteness
        start = 0
        for numbers, *values in map_blocks_of_rows(
            classifier, rows, self.schema, *wanted.values()
        ):
            found = dict(zip(wanted, values, strict=True))
            block = np.arange(start, start := start + len(numbers))
            y, chances = truth[block], found["chances"]
            more: Columns = {}
            self.tally.add(y[y >= 0], numbers[y >= 0], chances[y >= 0])
            if self.tight:
                found["radii"], more = self._search(rows.take(block), y, numbers)
            if aside is not None and "remoteness" in found:
                more["typicality"] = _numbers(aside.p_values(found["remoteness"]))
            yield numbers.astype(np.int32), self._cells(numbers, found, more)

    def print_scores(self, say: Callable[[str], None]) -> None:
        """Reports on the labelled rows, unless theirs are another task's labels."""
        if not self.tally.matrix[:-1].any():
            return
        scored = self.tally.scores()
        say(scores.score_line("Error", scored))
        if self.verdicts:
            masks = zip(*self.verdicts, strict=True)
            joined = (None if m[0] is None else np.concatenate(m) for m in masks)
            found = guarantees.accuracies(*joined) | {"radius": self.options.radius}
            say(guarantees.accuracy_line(found))
        scores.warn_if_no_better("labelled rows", scored)

    def _search(
        self, rows: Rows, y: np.ndarray, numbers: np.ndarray
    ) -> tuple[np.ndarray, Columns]:
        """The tight radii, which stop at any --radius; and the verdicts there."""
        radius, own = self.options.radius, (self.classifier, rows, self.schema)
        radii = robustness.radii(
            *own, self.threat, math.inf if radius is None else radius
        )
        if radius is None:
            return radii, {}
        certified, beaten = guarantees.verdicts(*own, self.threat, radius, radii)
        masks = {"certified": None if np.isnan(radii).any() else certified}
        masks["attacked"] = beaten
        self.verdicts.append(
            tuple(
                m if m is None else m[y >= 0] for m in (y == numbers, *masks.values())
            )
        )
        return radii, {
            name: [""] * len(y) if mask is None else mask.tolist()
            for name, mask in masks.items()
        }

    def _cells(self, numbers: np.ndarray, found: Any, more: Columns) -> Columns:
        options, chances = self.options, found["chances"]
        classes, confidence = self.classifier.classes.tolist(), chances.max(1)
        if np.isnan(confidence).any() and (
            options.probabilities or options.min_confidence is not None
        ):
            asked = "probabilities" if options.probabilities else "min_confidence"
            raise InputError(
                f"--{asked} needs probabilities; {options.model} gives none"
            )
        labels = np.array([scores.as_text(str(label)) for label in classes], object)
        columns = {
            "label": labels[numbers].tolist(),
            "confidence": _numbers(confidence),
            "certified_radius": _numbers(found["radii"]),
            "rejected": ["" if p != p else p < self.level for p in confidence.tolist()],
        }
        if self.least is not None:
            names = np.array(classes, str)
            sets = (
                " | ".join(names[row]) for row in chances.astype(float) >= self.least
            )
            columns["set"] = [scores.as_text(text) for text in sets]
        columns |= more
        if options.probabilities:
            each = zip(classes, chances.T, strict=True)
            columns |= {f"p_{label}": _numbers(p) for label, p in each}
        return columns


def _numbers(values: np.ndarray) -> list[Any]:
    """The shortest texts that read back as the same numbers; none for NaN."""
    return ["" if text == "nan" else text for text in map(str, values)]
