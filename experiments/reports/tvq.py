"""How good a TVQ classifier's probabilities, rejections and certificates are."""

from typing import Any

import numpy as np

from jaxmargin.experiments.common.cli import log
from jaxmargin.learners.tvq_recipe import Fit
from jaxmargin.predictors.classifier import certify_inputs
from jaxmargin.training import Batch

_BINS = 15


def judged_rows(fit: Fit) -> tuple[str, Batch]:
    """The test rows, or without them the training rows; and which they are."""
    return (
        ("train", fit.data.train) if fit.data.test is None else ("test", fit.data.test)
    )


def confidence(fit: Fit, target_error: float | None) -> dict[str, Any]:
    """What calibration saw, and how its probabilities and rejections fare on test rows.

    The calibration error is the mean gap between confidence and accuracy, in 15 bins.
    """
    classifier, test = fit.classifier, fit.data.test
    metrics: dict[str, Any] = {
        "calibration_rows": fit.held_out_rows,
        "calibration_rows_error": fit.held_out_error,
    }
    if target_error is not None:
        metrics["target_error"] = target_error
        metrics["min_confidence"] = classifier.min_confidence
    if test is None:
        return metrics
    probabilities = np.asarray(classifier.model.probabilities(test.x), float)
    sure, right = probabilities.max(1), probabilities.argmax(1) == np.asarray(test.y)
    gaps = np.bincount(np.minimum(sure * _BINS, _BINS - 1).astype(int), sure - right)
    metrics["test_calibration_error"] = float(np.abs(gaps).sum() / len(sure))
    if target_error is not None:
        accepted = sure >= classifier.min_confidence
        metrics["test_rejected"] = float(np.mean(~accepted))
        error = float(np.mean(~right[accepted])) if accepted.any() else None
        metrics["test_accepted_error"] = error
    return metrics


def signed_radii(fit: Fit) -> np.ndarray:
    """The certified radius of each judged row, or -1 where its label is wrong."""
    _, rows = judged_rows(fit)
    radii = np.asarray(certify_inputs(fit.classifier, rows.x))
    wrong = np.asarray(fit.classifier.model.predict(rows.x) != rows.y)
    return np.where(wrong & ~np.isnan(radii), -1, radii)


def certified(radii: np.ndarray, radius: float | None) -> dict[str, Any]:
    """The share of rows that are correct and certified at `radius`, which is by default
    half the median radius. Both are None where there is no certificate."""
    if np.isnan(radii).any():
        log("warning: the preprocessing is not linear, so there is no certificate")
        return {"radius": radius, "certified_accuracy": None, "median_radius": None}
    median = float(np.median(np.maximum(radii, 0)))
    if radius is None:
        radius = median / 2
    elif 0 < radius < median / 30:
        log(
            f"warning: the radius {radius:g} is tiny beside the median certified one, "
            f"{median:.3g}. It is in the data's own units; for pixels from 0 to 255, a "
            f"radius of {radius:g} on a scale of 0 to 1 is --radius={255 * radius:g}"
        )
    return {
        "radius": radius,
        "certified_accuracy": float(np.mean(radii >= radius)),
        "median_radius": median,
    }


def print_scores(metrics: dict[str, Any]) -> None:
    """Prints what `confidence` and `certified` found."""
    lines = []
    if "test_calibration_error" in metrics:
        lines.append(
            f"Confidence is within {metrics['test_calibration_error']:.2%} of the test "
            f"accuracy on average, from {metrics['calibration_rows']} held-out rows."
        )
    if "test_rejected" in metrics:
        error = metrics["test_accepted_error"]
        lines.append(
            f"Rejected {metrics['test_rejected']:.2%} of the test rows"
            + ("." if error is None else f"; the error of the rest is {error:.2%}.")
        )
    if metrics.get("certified_accuracy") is not None:
        lines.append(
            f"Certified accuracy at radius {metrics['radius']:g}: "
            f"{metrics['certified_accuracy']:.2%}; the median radius is "
            f"{metrics['median_radius']:.3g}."
        )
    if lines:
        print("", *lines, sep="\n")
