"""How a classifier's certificates, counterfactuals and rejections fare on some rows."""

import dataclasses
import functools
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Classifier
from jaxmargin.data.dataset import Rows, Schema
from jaxmargin.experiments.common.cli import log
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.experiments.reports.places import row_numbers
from jaxmargin.fitting import Split
from jaxmargin.fitting.feeds import gather
from jaxmargin.predictors import counterfactuals, robustness
from jaxmargin.predictors.conformal import label_sets
from jaxmargin.predictors.inference import confidence_in, map_rows, probabilities
from jaxmargin.predictors.threats import Threat

FIGURES = "certified.png", "counterfactuals.png"

_MOST_ROWS = 20_000
_MEASURED_IN_FULL = 1000
_DRAWN = 8
_LISTED = 10
_COVERAGE = 0.9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report:
    """What `measure` found.

    Attributes:
      metrics: The entries of `metrics.json`.
      radii: Some rows' certified radii, or -1 where the label is wrong.
      drawn: The arguments of `plots.plot_counterfactuals`.
    """

    metrics: dict[str, Any]
    radii: np.ndarray | None = None
    drawn: dict[str, Any] | None = None


def measure(
    classifier: Classifier, whole: Split, flags: GuaranteeFlags, certify: bool = False
) -> Report:
    """Measures the rejections, sets of labels and radii that the flags ask for.

    It uses the test rows, or without those the training rows. With `certify`, it
    measures radii even if no flag asks for them.
    """
    certify = certify or flags.names_a_threat()
    if whole.target or not (certify or flags.sets_rows_aside()):
        return Report(metrics={})
    part = "test" if "test" in whole.parts else "train"
    rows, used = whole.parts[part]
    picked = _spread(np.flatnonzero(used), _MOST_ROWS)
    numbers, rows = row_numbers(rows)[picked], gather(rows, picked)
    chances = functools.partial(probabilities, classifier)
    label, found = map_rows(classifier, rows, whole.schema, chances)
    right, metrics = label == rows.y, _promises(classifier, flags)
    if part == "test" and not np.isnan(found).any():
        metrics |= _kept(classifier, flags, found.astype(float), rows.y, label)
    if not certify:
        return Report(metrics=metrics)
    report = _robustness(classifier, rows, whole.schema, flags, right, numbers)
    metrics |= report.metrics | {"judged_part": part}
    return dataclasses.replace(report, metrics=metrics)


def verdicts(
    classifier: Classifier,
    rows: Rows,
    schema: Schema,
    threat: Threat,
    radius: float,
    radii: np.ndarray,
    asked: np.ndarray | bool = True,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns masks of the rows that are certified, and that are beaten, at `radius`.

    A row is beaten if an attack changes its label by a move no longer than `radius`.
    Only the rows in the mask `asked` are attacked. The second result is None if the
    model cannot be attacked.
    """
    certified, beaten = radii >= radius, np.zeros(len(radii), bool)
    if not counterfactuals.has_counterfactuals(classifier):
        return certified, None
    if len(due := np.flatnonzero(~certified & asked)):
        moved = counterfactuals.attack(
            classifier, rows.take(due), schema, threat, radius
        )
        beaten[due] = ~np.isnan(moved).all(1)
    return certified, beaten


def accuracies(
    right: np.ndarray, certified: np.ndarray | None, beaten: np.ndarray | None
) -> dict[str, float | None]:
    """Returns the certified and the attacked accuracy, or None for an unknown one.

    They are the shares of rows that are right and certified, and right and not beaten.
    """
    masks = {"certified": certified, "attacked": None if beaten is None else ~beaten}
    return {
        f"{name}_accuracy": None if mask is None else float(np.mean(right & mask))
        for name, mask in masks.items()
    }


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """Picks at most `most` of the items, evenly spaced."""
    return items[np.linspace(0, len(items) - 1, min(most, len(items))).astype(int)]


def _promises(classifier: Classifier, flags: GuaranteeFlags) -> dict[str, Any]:
    metrics = {name: v for name, v in flags.promise.items() if v is not None}
    metrics.pop("costs", None)  # The scores have them.
    if flags.target_error is not None:
        metrics["min_confidence"] = classifier.min_confidence
    if classifier.set_aside is not None:
        unit = "groups" if classifier.set_aside.grouped else "rows"
        metrics[f"{unit}_set_aside"] = classifier.set_aside.n_rows
    return metrics


def _kept(
    classifier: Classifier,
    flags: GuaranteeFlags,
    chances: np.ndarray,
    y: Any,
    label: np.ndarray,
) -> dict[str, Any]:
    """Measures how well the rejections and the sets of labels keep their promises."""
    metrics, right = dict[str, Any](), label == y
    if flags.target_error is not None:
        accepted = confidence_in(label, chances) >= classifier.min_confidence
        metrics["test_rejected"] = float(np.mean(~accepted))
        error = float(np.mean(~right[accepted])) if accepted.any() else None
        metrics["test_accepted_error"] = error
        if classifier.costs is not None and (moved := label != chances.argmax(1)).any():
            metrics["test_changed_by_costs"] = float(moved.mean())
            metrics["test_changed_and_rejected"] = float(np.mean(~accepted[moved]))
    if (aside := classifier.set_aside) is None:
        return metrics
    labels = [str(name) for name in classifier.classes.tolist()]
    usual = aside.least_probability(_COVERAGE)
    with warnings.catch_warnings(action="ignore"):  # Their size shows a scarce class.
        each = aside.least_probability(_COVERAGE, classifier.classes)
    for name, least in (("test_set", usual), ("test_class_set", each)):
        sets = label_sets(chances, least, label)
        holds = (sets & (y[:, None] == np.arange(sets.shape[1]))).any(1)
        metrics[f"{name}_coverage"] = float(holds.mean())
        metrics[f"{name}_size"] = float(sets.sum(1).mean())
        metrics[f"{name}_coverage_by_class"] = {
            own: float(holds[y == i].mean()) for i, own in enumerate(labels) if i in y
        }
    return metrics


def _robustness(
    classifier: Classifier,
    rows: Rows,
    schema: Schema,
    flags: GuaranteeFlags,
    right: np.ndarray,
    numbers: np.ndarray,
) -> Report:
    """Measures the certified and the attacked accuracy, and the median radius.

    A whole radius is slow to find, so only a sample of the rows gets one. For the
    others, the search stops at the radius that is reported on.
    """
    threat, radius = flags.threat(schema), flags.radius
    radii, sample = np.full(len(right), -1.0), np.zeros(len(right), bool)
    sample[_spread(np.arange(len(right)), _MEASURED_IN_FULL)] = True

    uncertified: list[int] = []  # Rows whose label the costs leave with no radius.

    def certify(due: np.ndarray, up_to: float) -> None:
        if due.any():
            some = rows.take(due)
            radii[due] = robustness.radii(classifier, some, schema, threat, up_to)
            if classifier.costs is not None and not np.isnan(radii[due]).all():
                uncertified.append(np.isnan(radii).sum())
                radii[np.isnan(radii)] = 0

    certify(right & sample, math.inf)
    median = float(np.median(np.maximum(radii[sample], 0)))
    if math.isnan(median):
        why = "the preprocessing is not linear, so there is no certificate"
        log(f"warning: {why if classifier.preprocessing else 'the model has no radii'}")
    elif radius is None:
        radius = median / 2
    elif 0 < radius < median / 30 < math.inf:
        log(
            f"warning: the radius {radius:g} is tiny beside the median certified one, "
            f"{median:.3g}. It is in the data's own units; for pixels from 0 to 255, a "
            f"radius of {radius:g} on a scale of 0 to 1 needs --scale=255"
        )
    metrics = dict.fromkeys(("radius", "certified_accuracy", "attacked_accuracy"))
    metrics["median_radius"] = median if math.isfinite(median) else None
    if radius is None or math.isinf(radius):
        return Report(metrics=metrics)
    certify(right & ~sample, radius)
    certified, beaten = verdicts(classifier, rows, schema, threat, radius, radii, right)
    known = not math.isnan(median)
    metrics |= accuracies(right, certified if known else None, beaten)
    metrics |= {"radius": radius, "norm": f"{threat.norm:g}", "judged_rows": len(right)}
    if sum(uncertified):
        metrics |= {"uncertified_by_costs": sum(uncertified) / len(right)}
        metrics["median_radius"] = None
    drawn = None
    if beaten is not None and len(shown := np.flatnonzero(right & sample)):
        shown = _spread(shown[np.argsort(radii[shown])], _DRAWN + 2)
        shown = shown[1:-1] if len(shown) > _DRAWN else shown
        x = np.asarray(rows.x[shown], float)
        moved = counterfactuals.counterfactuals(classifier, Rows(x=x), schema, threat)
        drawn = {"x": x, "counterfactuals": moved, "numbers": numbers[shown].tolist()}
        drawn["distances"] = threat.distance(x, moved)
    return Report(metrics=metrics, radii=radii[sample] if known else None, drawn=drawn)


def accuracy_line(metrics: dict[str, Any]) -> str:
    """Words the certified and the attacked accuracy, leaving out an unknown one."""
    titles = {"certified_accuracy": "Certified", "attacked_accuracy": "Attacked"}
    line = " ".join(
        f"{title} accuracy at radius {metrics['radius']:g}: {metrics[name]:.2%}."
        for name, title in titles.items()
        if metrics.get(name) is not None
    )
    if share := metrics.get("uncertified_by_costs"):
        line += (
            " With costs, this model can certify only its dearest class, so "
            f"{share:.0%} of the rows are right but have no radius."
        )
    return line


def print_report(metrics: dict[str, Any]) -> None:
    """Prints what `measure` found."""
    lines = []
    if "test_rejected" in metrics:
        error = metrics["test_accepted_error"]
        lines.append(
            f"Rejected {metrics['test_rejected']:.2%} of the test rows"
            + ("." if error is None else f"; the error of the rest is {error:.2%}.")
        )
    if metrics.get("test_changed_by_costs"):
        lines.append(
            f"The costs change the label of {metrics['test_changed_by_costs']:.0%} of "
            "the test rows. Such a label is not the most probable one, so "
            f"{metrics['test_changed_and_rejected']:.0%} of those rows are rejected."
        )
    if "test_set_coverage" in metrics:
        lines.append(
            f"Sets for a coverage of {_COVERAGE:.0%} hold the true label of "
            f"{metrics['test_set_coverage']:.2%} of the test rows, with "
            f"{metrics['test_set_size']:.2f} labels on average."
        )
        lines.append(f"For each class, that is: {_by_class(metrics, 'test_set')}.")
        lines.append(
            "Sets that must cover each class have "
            f"{metrics['test_class_set_size']:.2f} labels on average, and cover: "
            f"{_by_class(metrics, 'test_class_set')}."
        )
    if line := accuracy_line(metrics):
        median = metrics["median_radius"]
        line += f" The median radius is {median:.3g}." if median else ""
        if metrics["judged_part"] == "train":
            line += " These are of the training rows, and new rows will do worse."
        lines.append(line)
    if lines:
        print("", *lines, sep="\n")


def _by_class(metrics: dict[str, Any], sets: str) -> str:
    """The classes' coverages; of many classes, the least."""
    shares = sorted(metrics[f"{sets}_coverage_by_class"].items(), key=lambda s: s[1])
    shown = sorted(shares[:_LISTED])
    listed = ", ".join(f"{label} {share:.0%}" for label, share in shown)
    rest = len(shares) - _LISTED
    return listed + f", and no less for {rest} others" * (rest > 0)


def draw(folder: Path, classifier: Classifier, report: Report) -> None:
    """Writes those of the `FIGURES` that apply."""
    if report.radii is None and report.drawn is None:
        return
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    if report.radii is not None:
        with saved_axes(folder / "certified.png") as ax:
            radii = {report.metrics["judged_part"]: report.radii}
            plots.plot_certified(radii, report.metrics["radius"], ax)
    if report.drawn is not None and np.isfinite(report.drawn["distances"]).any():
        with saved_axes(folder / "counterfactuals.png", (10, 5)) as ax:
            plots.plot_counterfactuals(classifier, **report.drawn, ax=ax)
