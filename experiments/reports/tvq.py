"""What the tvq script reports: sizes, probabilities, certificates and figures."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Batch, Fitted, margins
from jaxmargin._buckets import on_padded
from jaxmargin._programs import program
from jaxmargin.experiments.common.cli import log
from jaxmargin.experiments.reports import scores
from jaxmargin.fitting import Split
from jaxmargin.learners.tvq_judging import Judged
from jaxmargin.predictors.classifier import explain_inputs
from jaxmargin.predictors.robustness import quick_radii
from jaxmargin.tangent import objectives

FIGURES = (
    "errors.png",
    "margins.png",
    "rejection.png",
    "centroids.png",
    "tangents.png",
    "explanations.png",
    "certified.png",
)

_BINS = 15

_measure = program(objectives.measure, static=(2,))


def measure(fit: Fitted, whole: Split, options: Any) -> tuple[dict[str, Any], Any]:
    """The entries of `metrics.json`; and the `signed_radii`, if they were asked for."""
    config, data, radii = fit.config, fit.data, None
    metrics = scores.measure(fit, whole) | {
        "models_per_class": config.models_per_class,
        "n_tangents": config.n_tangents,
        "stored_vectors": int(fit.predictor.model.n_vectors),
        "preprocessing": data.preprocessing and str(data.preprocessing),
        "theta": float(fit.state.theta),
        "learning_rate": fit.hyper.learning_rate,
        "batch_size": config.batch_size,
        "epochs": config.epochs,
        "kept_epoch": fit.progress.kept_epoch,
        "streamed": whole.streamed,
        **fit.details,
    }
    if options.calibrate:
        metrics |= confidence(fit, options.target_error)
    if options.radius is not None or options.preset == "robust":
        radii = signed_radii(fit)
        metrics |= certified(radii, options.radius)
    return metrics | {"errors_by_epoch": _errors(fit)}, radii


def _errors(fit: Fitted) -> dict[str, list[float]]:
    history = fit.progress.history
    return {part: history[f"{part}.error"].tolist() for part in fit.data.parts}


def judged_rows(fit: Fitted) -> tuple[str, Batch]:
    """The test rows, or without them the training rows; and which they are."""
    return (
        ("train", fit.data.train) if fit.data.test is None else ("test", fit.data.test)
    )


def confidence(fit: Fitted, target_error: float | None) -> dict[str, Any]:
    """How the probabilities and the rejections fare on the test rows.

    The calibration error is the mean gap between confidence and accuracy, in 15 bins.
    """
    classifier, test = fit.predictor, fit.data.test
    metrics: dict[str, Any] = {}
    if target_error is not None:
        metrics["target_error"] = target_error
        metrics["min_confidence"] = classifier.min_confidence
    if test is None:
        return metrics
    probabilities = on_padded(classifier.model.probabilities, test.x).astype(float)
    sure, right = probabilities.max(1), probabilities.argmax(1) == np.asarray(test.y)
    gaps = np.bincount(np.minimum(sure * _BINS, _BINS - 1).astype(int), sure - right)
    metrics["test_calibration_error"] = float(np.abs(gaps).sum() / len(sure))
    if target_error is not None:
        accepted = sure >= classifier.min_confidence
        metrics["test_rejected"] = float(np.mean(~accepted))
        error = float(np.mean(~right[accepted])) if accepted.any() else None
        metrics["test_accepted_error"] = error
    return metrics


def signed_radii(fit: Fitted) -> np.ndarray:
    """The certified radius of each judged row, or -1 where its label is wrong."""
    _, rows = judged_rows(fit)
    radii = on_padded(functools.partial(quick_radii, fit.predictor), rows.x)
    wrong = on_padded(fit.predictor.model.predict, rows.x) != np.asarray(rows.y)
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
    """Prints what `measure` found."""
    print(
        "TVQ, {models_per_class} x {n_tangents} (models a class x tangents): "
        "{stored_vectors} vectors, θ = {theta:.3g}, epoch {kept_epoch} of {epochs}, "
        "{train_seconds:.1f} s\n".format(**metrics)
    )
    scores.print_scores(metrics)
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


def draw(
    folder: Path, fit: Fitted, radii: np.ndarray | None, radius: float | None
) -> None:
    """Writes those of the `FIGURES` that apply."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    data, classifier = fit.data, fit.predictor
    rejections = {}
    for part, rows in (("train", data.train), ("test", data.test)):
        if rows is not None:
            found = Judged.of(classifier.model, rows, ..., len(data.classes))
            rejections[part] = margins.rejection_curve(found.gaps(), found.correct())
    kept = None if data.validation is None else fit.progress.kept_epoch
    part, rows = judged_rows(fit)
    closest = np.argsort(found.gaps())[:10]
    explanation = explain_inputs(classifier, np.asarray(rows.x)[closest])

    with saved_axes(folder / "errors.png") as ax:
        plots.plot_errors(_errors(fit), kept, ax)
    with saved_axes(folder / "margins.png") as ax:
        plots.plot_margins(_margins(fit), float(fit.state.theta), ax)
    with saved_axes(folder / "rejection.png") as ax:
        plots.plot_rejection(rejections, ax)
    with saved_axes(folder / "centroids.png", (8, 6)) as ax:
        plots.plot_centroids(classifier, ax)
    if fit.config.n_tangents:
        with saved_axes(folder / "tangents.png", (9, 6)) as ax:
            plots.plot_tangents(classifier, ax)
    with saved_axes(folder / "explanations.png", (9, 4.4)) as ax:
        plots.plot_explanation(
            explanation, None, data.schema.feature_names, closest.tolist(), ax
        )
        ax.set_title(f"The closest calls among the {part} rows")
    if radii is not None and not np.isnan(radii).any():
        with saved_axes(folder / "certified.png") as ax:
            plots.plot_certified({part: radii}, radius, ax)


def _margins(fit: Fitted) -> dict[str, Any]:
    """The rows' margins before and after, in the space that the models trained in."""
    first, found = fit.training.first_state, {}
    for name, rows in fit.training.parts.items():
        for when, state in (("start", first), ("trained", fit.state)):
            if name == "validation":
                continue
            if first.margin == "relative":
                mu = Judged.of(state.model, rows, ..., len(fit.data.classes)).margins()
            else:
                mu = _measure(state.model, rows, first.margin, first.radius)[0]
            found[f"{name}, {when}"] = mu
    return found
