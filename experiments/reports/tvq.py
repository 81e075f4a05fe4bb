"""What the tvq script reports: sizes, probabilities and figures."""

from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Batch, Fitted, margins
from jaxmargin._buckets import on_padded
from jaxmargin._programs import program
from jaxmargin.experiments.reports import scores
from jaxmargin.fitting import Split
from jaxmargin.learners.tvq_judging import Judged
from jaxmargin.predictors.explaining import explain_inputs
from jaxmargin.tangent import objectives

FIGURES = (
    "errors.png",
    "margins.png",
    "rejection.png",
    "centroids.png",
    "tangents.png",
    "explanations.png",
)

_BINS = 15

_measure = program(objectives.measure, static=(2,))


def measure(fit: Fitted, whole: Split, options: Any) -> dict[str, Any]:
    """The entries of `metrics.json`."""
    config, data = fit.config, fit.data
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
    if options.calibrate and data.test is not None:
        metrics["test_calibration_error"] = _calibration_error(fit, data.test)
    return metrics | {"errors_by_epoch": _errors(fit)}


def _errors(fit: Fitted) -> dict[str, list[float]]:
    history = fit.progress.history
    return {part: history[f"{part}.error"].tolist() for part in fit.data.parts}


def judged_rows(fit: Fitted) -> tuple[str, Batch]:
    """The test rows, or without them the training rows; and which they are."""
    return (
        ("train", fit.data.train) if fit.data.test is None else ("test", fit.data.test)
    )


def _calibration_error(fit: Fitted, test: Batch) -> float:
    """The mean gap between confidence and accuracy, in 15 bins."""
    probabilities = on_padded(fit.predictor.model.probabilities, test.x).astype(float)
    sure, right = probabilities.max(1), probabilities.argmax(1) == np.asarray(test.y)
    gaps = np.bincount(np.minimum(sure * _BINS, _BINS - 1).astype(int), sure - right)
    return float(np.abs(gaps).sum() / len(sure))


def print_scores(metrics: dict[str, Any]) -> None:
    """Prints what `measure` found."""
    print(
        "TVQ, {models_per_class} x {n_tangents} (models a class x tangents): "
        "{stored_vectors} vectors, θ = {theta:.3g}, epoch {kept_epoch} of {epochs}, "
        "{train_seconds:.1f} s\n".format(**metrics)
    )
    scores.print_scores(metrics)
    if "test_calibration_error" in metrics:
        print(
            f"\nConfidence is within {metrics['test_calibration_error']:.2%} of the "
            f"test accuracy on average, from {metrics['calibration_rows']} held-out "
            "rows."
        )


def draw(folder: Path, fit: Fitted) -> None:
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
