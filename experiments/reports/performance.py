"""The sections of a page that say how good a classifier is, and what it promises."""

import contextlib
import dataclasses
import io
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from jaxmargin.experiments.reports import guarantees, scores
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.page import Block, Table, Words, pictures
from jaxmargin.predictors.terms import TERMS
from jaxmargin.sweep.intervals import wilson_interval

FIGURES = "roc.png", "precision.png", "reliability.png"

_MOST_ROWS, _MOST_CELLS = 20_000, 2**22
_MOST_CLASSES, _MOST_CONFUSIONS = 30, 10
_RARE = 0.1  # A ROC curve flatters a model of a class that is rarer than this.
_NORMAL = 1.96

Interval = tuple[float, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Answers:
    """A classifier's answers on the part that it is judged on.

    Attributes:
      matrix: The confusion matrix of all its rows.
      independent: The share of those that count as independent: one of each group.
      majority: The number of the training rows' commonest class.
      y: The true class numbers of the rows, or of a sample if they are many.
      guess: The predicted ones.
      chances: Their probabilities; NaN if the model has none.
    """

    matrix: np.ndarray
    independent: float
    majority: int
    y: np.ndarray
    guess: np.ndarray
    chances: np.ndarray

    @classmethod
    def of(cls, run: Run) -> Self:
        """Asks the model again, by the programs that scored it."""
        data, rng = run.data, np.random.default_rng(0)
        most = min(_MOST_ROWS, _MOST_CELLS // len(data.classes))
        kept = []
        for block in scores.answers(run.fitted, data, run.part):
            taken = rng.random(len(block[0])) * data.sizes[run.part] < most
            kept.append([each[taken] for each in block])
        y, guess, chances = map(np.concatenate, zip(*kept, strict=True))
        rows, used = data.parts["train"]
        return cls(
            matrix=np.array(run.metrics["confusion_matrix"]),
            independent=scores.one_of_each_group(data).mean()
            if run.part == "test"
            else 1.0,
            majority=int(np.bincount(np.asarray(rows.y)[used]).argmax()),
            y=y,
            guess=guess,
            chances=chances.astype(float),
        )

    def interval(self, hits: int, rows: int) -> Interval:
        """Wilson's, for a share of so many rows."""
        return wilson_interval(hits / rows, max(1, rows * self.independent))

    def share(self, hits: int, rows: int) -> str:
        """A share with its interval."""
        if not rows:
            return "-"
        return _ranged(hits / rows, self.interval(hits, rows), ".1%")


def blocks(run: Run) -> tuple[list[Block], list[Block], list[Block]]:
    """The result in brief, the scores with their figures, and any promise."""
    found = Answers.of(run)
    return [*summary(run, found)], [*quality(run, found)], [*promises(run)]


def summary(run: Run, found: Answers) -> Iterator[Block]:
    """The result in two sentences, and any reason to doubt it."""
    right, sizes = found.matrix.trace(), found.matrix.sum(1)
    usual, n = sizes[found.majority], sizes.sum()
    low, high = found.interval(right, n)
    tested = run.part == "test"
    yield Words(
        f"The model gives the right label to {right / n:.1%} of {run.rows_of(run.part)}"
        + f", which it did not train on (95% interval: {low:.1%} to {high:.1%})"
        * tested
        + f". Always answering the majority class, “{run.data.classes[found.majority]}”"
        f", is right for {usual / n:.1%}.",
        "lead",
    )
    if (costs := run.classifier.costs) is not None:
        yield from _costs(run, costs)
    elif right <= usual < n:
        yield Words("The model is right no more often than that answer.", "warning")


def _costs(run: Run, costs: np.ndarray) -> Iterator[Words]:
    each = zip(run.data.classes, costs, strict=True)
    listed = ", ".join(f"{cost:g} for “{label}”" for label, cost in each if cost != 1)
    own, one = (
        run.metrics[f"{run.part}_{n}"] for n in ("mean_cost", "one_answer_cost")
    )
    yield Words(
        f"To miss a class costs {listed + ', and otherwise ' if listed else ''}1. The "
        "model gives the label of least expected cost, even where another is more "
        f"probable. Its mean cost for a row is {own:.3f}. That of the cheapest single "
        f"answer, “{run.metrics['cheapest_answer']}”, is {one:.3f}.",
        "lead",
    )
    if own >= one > 0:
        yield Words("The model costs no less than that answer.", "warning")


def quality(run: Run, found: Answers) -> Iterator[Block]:
    """The scores, the confusions, and the figures of the probabilities."""
    yield _scores(run, found)
    if run.part == "test":
        grouped = bool(found.independent < 1)
        yield Words(
            "An interval allows for the luck of which rows were tested. It holds for "
            "new rows that are like these, and does not cover training again on other "
            "rows."
            + " Rows of one group, and copies, count as one row in it."
            * grouped
        )
    yield from _by_class(run, found)
    if run.options.figures and not np.isnan(found.chances).any():
        _draw(run, found)
    rows = run.rows_of(run.part, len(found.y))
    yield from pictures(
        run.folder,
        roc=f"ROC curve, on {rows}. As the probability that is asked for falls, more "
        "of the class is found, at the price of more false alarms. Guessing gives the "
        "dotted line.",
        precision=f"Precision against recall, on {rows}. As more of a class is found "
        "(recall), fewer of the rows picked really have it (precision). The top right "
        "is best.",
        reliability=f"Reliability, on {rows}. Rows are grouped by their probability, "
        "with 95% intervals for independent rows. On the dotted line, probabilities "
        "mean what they say.",
    )


def _ranged(value: float, ends: Interval, form: str) -> str:
    return f"{value:{form}} ({ends[0]:{form}} to {ends[1]:{form}})"


def _scores(run: Run, found: Answers) -> Table:
    parts = [part for part in ("test", "validation", "train") if part in run.data.parts]
    sizes, lines = found.matrix.sum(1), []
    baseline = {
        "error": run.metrics[f"{run.part}_majority_error"],
        "balanced_accuracy": bool(sizes[found.majority]) / np.count_nonzero(sizes),
        "log_loss": _log_loss_of_frequencies(run, sizes),
        "auc": 0.5,
        "mean_cost": run.metrics.get(f"{run.part}_one_answer_cost"),
    }
    titles = {
        "mean_cost": ("Mean cost, beside that of the cheapest single answer", ".3f"),
        "error": ("Error (lower is better)", ".1%"),
        "balanced_accuracy": ("Accuracy, averaged over the classes", ".1%"),
        "log_loss": ("Log loss of the probabilities (lower is better)", ".3f"),
        "auc": ("Area under the ROC curve", ".3f"),
    }
    for name, (title, form) in titles.items():
        if (value := run.metrics.get(f"{run.part}_{name}")) is not None:
            values = [baseline[name], *(run.metrics[f"{p}_{name}"] for p in parts)]
            cells = ["-" if v is None else f"{v:{form}}" for v in values]
            if run.part == "test":
                cells[1] = _ranged(
                    value, _interval(name, value, found, run.classifier.costs), form
                )
            lines.append([title, *cells])
    names = {"test": "Test rows (95% interval)", "validation": "Validation rows"}
    return Table(
        f"Every row counts once. The baseline, on the {scores.PARTS[run.part]} rows, "
        "always answers the majority class, with the training rows' frequencies as its "
        "probabilities."
        + " For the mean cost, it always gives the cheapest answer."
        * (run.classifier.costs is not None),
        ["Score", "Baseline", *(names.get(part, "Training rows") for part in parts)],
        lines,
    )


def _log_loss_of_frequencies(run: Run, sizes: np.ndarray) -> float | None:
    rows, used = run.data.parts["train"]
    shares = np.bincount(np.asarray(rows.y)[used], minlength=len(sizes)) / used.sum()
    if not (shares := shares[sizes > 0]).all():
        return None
    return float(-np.average(np.log(shares), weights=sizes[sizes > 0]))


def _interval(
    name: str, value: float, found: Answers, costs: np.ndarray | None
) -> Interval:
    """The 95% interval of one of the test scores."""
    hits, sizes = found.matrix.diagonal(), found.matrix.sum(1)
    n = sizes.sum()
    if name == "error":
        return found.interval(n - hits.sum(), n)
    if name == "balanced_accuracy":  # Each class's distance to its ends, in quadrature.
        hits, sizes = hits[sizes > 0], sizes[sizes > 0]
        ends = np.array([*map(found.interval, hits, sizes)]).T
        below, above = np.linalg.norm(ends - hits / sizes, axis=1) / len(sizes)
        return max(value - below, 0), value + above
    if name == "auc":
        # Hanley and McNeil's variance. It is 0 for a perfect score, which a few rows
        # cannot prove, so the score is first moved a little towards a half.
        few, many = np.sort(np.maximum(sizes[:2] * found.independent, 1))
        a = (max(value, 1 - value) * few + 1) / (few + 2)
        more = (few - 1) * (a / (2 - a) - a**2) + (many - 1) * (2 / (1 + a) - 1) * a**2
        half = _NORMAL * math.sqrt((a * (1 - a) + more) / (few * many))
        return max(value - half, 0), min(value + half, 1)
    true = found.y[:, None] == np.arange(found.chances.shape[1])
    losses = -np.log(np.maximum((found.chances * true).sum(1), np.finfo("f").eps))
    if name == "mean_cost" and costs is not None:
        losses = (found.y != found.guess) * np.where(true.any(1), true @ costs, 1)
    half = _NORMAL * losses.std() / math.sqrt(n * found.independent)
    return max(value - half, 0), value + half


def _by_class(run: Run, found: Answers) -> Iterator[Table]:
    matrix, rows = found.matrix, run.rows_of(run.part)
    labels = [str(label) for label in run.metrics["classes"]]
    hits, sizes, given = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    shown, caption = np.arange(len(labels)), f"Each class among {rows}"
    if len(labels) <= _MOST_CLASSES:
        yield Table(
            f"Confusion matrix of {rows}. A line is a true class, and a column is the "
            "model's answer.",
            ["", *labels],
            [[n, *map(str, line)] for n, line in zip(labels, matrix, strict=True)],
            (matrix / np.maximum(sizes, 1)[:, None]).tolist(),
        )
    else:
        wrong = matrix - np.diag(hits)
        worst = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_CONFUSIONS]
        pairs = zip(*np.unravel_index(worst, wrong.shape), strict=True)
        lines = [
            [labels[i], labels[j], str(wrong[i, j])] for i, j in pairs if wrong[i, j]
        ]
        if lines:
            header = ["True class", "The model's answer", "Rows"]
            yield Table(f"The commonest confusions among {rows}.", header, lines)
        recalls = np.where(sizes, hits / np.maximum(sizes, 1), np.inf)
        shown = np.argsort(recalls, kind="stable")[:_MOST_CONFUSIONS]
        caption = f"The {len(shown)} hardest of {len(labels)} classes among {rows}"
    tested = run.part == "test"

    def share(some: int, of: int) -> str:
        return found.share(some, of) if tested or not of else f"{some / of:.1%}"

    yield Table(
        caption + ", with 95% intervals" * tested + ".",
        ["Class", "Rows", "Found (recall)", "Right when answered (precision)"],
        [
            [
                labels[i],
                f"{sizes[i]:,}",
                *(share(hits[i], n[i]) for n in (sizes, given)),
            ]
            for i in shown
        ],
    )


def _draw(run: Run, found: Answers) -> None:
    from jaxmargin.plots import probabilities as plots
    from jaxmargin.plots.axes import saved_axes

    y, chances, classes = found.y, found.chances, run.data.classes
    if len(classes) == 2 and min(np.mean(y == 0), np.mean(y == 1)) >= _RARE:
        with saved_axes(run.folder / "roc.png", (4.2, 3.8)) as ax:
            plots.plot_roc(y, chances, classes, ax)
    elif (y < len(classes)).any():
        with saved_axes(run.folder / "precision.png", (5, 3.8)) as ax:
            plots.plot_precision(y, chances, classes, ax)
    with saved_axes(run.folder / "reliability.png", (4.2, 3.8)) as ax:
        plots.plot_reliability(y, found.guess, chances, classes, ax)


def promises(run: Run) -> Iterator[Block]:
    """Any guarantee, how it fared as the run printed that, and what it assumes."""
    metrics, aside = run.metrics, run.classifier.set_aside
    if (target := metrics.get("target_error")) is not None:
        level, chance = run.classifier.min_confidence, metrics.get("guarantee")
        if level > 1:
            text = f"No confidence could be shown to give an error of {100 * target:g}%"
            yield Words(f"{text}, so the model rejects every row.", "warning")
        else:
            yield Words(
                f"The model rejects a row if its confidence is below {level:.1%}. "
                + (
                    f"With a probability of {100 * chance:g}%, it then errs on at most "
                    f"{100 * target:g}% of the rows that it accepts."
                    if chance
                    else f"That aims at an error of {100 * target:g}% among the rest. "
                    "It is an estimate, which is missed about half the time."
                )
            )
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        guarantees.print_report(dict(metrics))
    yield from map(Words, filter(None, printed.getvalue().splitlines()))
    if aside is None and target is not None:
        yield Words("This assumes that new rows are like the training rows.")
    if "judged_rows" in metrics:
        rows = run.rows_of(metrics["judged_part"], metrics["judged_rows"])
        given = [n for n in TERMS if n != "norm" and getattr(run.options, n, None)]
        norm = "largest change to one value" if metrics["norm"] == "inf" else "length"
        yield Words(
            f"The radius is the {norm} of a move, in the data's own units"
            + f" and under the command's --{', --'.join(given)}" * bool(given)
            + f". Of {rows}, the certified accuracy counts those that are right and "
            "proved to stay so under every such move. The attacked accuracy counts "
            "those that are right, and that a search failed to change. No missing "
            "value is filled in, and no value goes missing."
        )
    yield from pictures(
        run.folder,
        certified="The share of rows that are right and certified, at each radius. It "
        f"is of {run.rows_of(run.part, 1000)}.",
    )
    if run.shows_rows:
        yield from pictures(
            run.folder,
            counterfactuals=f"Some of {run.rows_of(run.part)}, each beside a nearby "
            "row that gets another label.",
        )
