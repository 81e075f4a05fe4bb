"""What the tvq script reports: sizes, probabilities and figures."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmargin import Batch, Fitted, margins
from jaxmargin._base.buckets import on_padded
from jaxmargin._base.programs import program
from jaxmargin.experiments.reports import scores
from jaxmargin.experiments.reports.places import row_names
from jaxmargin.fitting import Split
from jaxmargin.fitting.feeds import gather
from jaxmargin.learners.tvq.judging import Judged
from jaxmargin.predictors import twins
from jaxmargin.predictors.explaining import explain_inputs
from jaxmargin.predictors.explanations import Explanation
from jaxmargin.predictors.inference import map_rows
from jaxmargin.tangent import objectives, tvq

FIGURES = (
    "errors.png",
    "margins.png",
    "rejection.png",
    "tangents.png",
    "explanations.png",
)

_BINS = 15

_measure = program(objectives.measure, static=(2,))


def measure(fit: Fitted, whole: Split, options: Any) -> dict[str, Any]:
    """The entries of `metrics.json`."""
    config, data, kept = fit.config, fit.data, fit.progress.kept_epoch
    metrics: dict[str, Any] = scores.measure(fit, whole) | {
        "models_per_class": config.models_per_class,
        "n_tangents": config.n_tangents,
        "stored_vectors": int(jax.device_get(fit.predictor.model).n_vectors),
        "preprocessing": data.preprocessing and str(data.preprocessing),
        "theta": float(fit.state.theta),
        "learning_rate": fit.hyper.learning_rate,
        "batch_size": config.batch_size,
        "epochs": config.epochs,
        "kept_epoch": kept,
        "streamed": whole.streamed,
        **fit.details,
    }
    if options.calibrate and data.test is not None:
        metrics["test_calibration_error"] = _calibration_error(fit, data.test)
    curves = {
        scores.curve_name(part, curve[kept], metrics[f"{part}_error"]): curve
        for part, curve in _errors(fit).items()
    }
    return metrics | {"errors_by_epoch": curves}


def _errors(fit: Fitted) -> dict[str, list[float]]:
    history = fit.progress.history
    return {part: history[f"{part}.error"].tolist() for part in fit.data.parts}


def _closest_calls(
    fit: Fitted, whole: Split, part: str, found: Judged
) -> tuple[Explanation, list[str], np.ndarray]:
    """The explanation of a part's least clear rows, their names and their labels."""
    (rows, mask), batch = whole.parts[part], fit.data.parts[part]
    classifier, some = fit.predictor, np.flatnonzero(mask)
    if whole.streamed:  # The batch is a sample, and does not say of which rows.
        some = some[np.linspace(0, len(some) - 1, batch.n_rows).astype(int)]
        sample = gather(rows, some)
        x = map_rows(classifier, sample, whole.schema, lambda x: x)[1]
        batch = dataclasses.replace(batch, x=x, y=sample.y)  # type: ignore[arg-type]
        found = Judged.of(classifier.model, batch, ..., len(whole.classes))
    closest = np.argsort(found.gaps())[:10]
    return (
        explain_inputs(classifier, np.asarray(batch.x)[closest]),
        row_names(rows, some[closest]),
        np.array([*whole.classes, *whole.test_only])[found.y[closest]],
    )


def _calibration_error(fit: Fitted, test: Batch) -> float:
    """The mean gap between confidence and accuracy, in 15 bins."""
    probabilities = on_padded(twins.of(fit.predictor.model).probabilities, test.x)
    probabilities = probabilities.astype(float)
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


def draw(folder: Path, fit: Fitted, whole: Split, first: tvq.State) -> None:
    """Writes those of the `FIGURES` that apply. `first` is the state at epoch 0."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    data, classifier = fit.data, fit.predictor
    model, level, rejections = classifier.model, classifier.min_confidence, {}
    for part, rows in (("train", data.train), ("test", data.test)):
        if rows is not None:
            found = Judged.of(model, rows, ..., len(data.classes))
            # The paper rejects by the gap, and a classifier by its confidence.
            sure = (
                on_padded(twins.of(model).probabilities, rows.x).max(1)
                if level
                else found.gaps()
            )
            rejections[part] = margins.sort_rejections(sure, found.correct())
    chosen = float(np.mean(sure < level)) if level else None
    kept = None if data.validation is None else fit.progress.kept_epoch
    part = "train" if data.test is None else "test"
    explanation, names, truth = _closest_calls(fit, whole, part, found)

    with saved_axes(folder / "errors.png") as ax:
        plots.plot_errors(_errors(fit), kept, ax)
    with saved_axes(folder / "margins.png") as ax:
        plots.plot_margins(_margins(fit, first), float(fit.state.theta), ax)
    with saved_axes(folder / "rejection.png") as ax:
        plots.plot_rejection(rejections, ax, chosen=chosen)
    if fit.config.n_tangents:
        with saved_axes(folder / "tangents.png", (9, 6)) as ax:
            plots.plot_tangents(classifier, ax)
    with saved_axes(folder / "explanations.png", (9, 4.4)) as ax:
        plots.plot_explanation(explanation, numbers=names, ax=ax, truth=truth)
        source = Path(whole.parts[part][0].source).name
        title = f"The closest calls among the {part} rows; numbered as in {source}"
        ax.set_title(title, parse_math=False)


def _margins(fit: Fitted, first: tvq.State) -> dict[str, Any]:
    """The rows' margins before and after, in the space that the models trained in."""
    found = {}
    for name, rows in fit.plan.data.parts.items():
        for when, state in (("start", first), ("trained", fit.state)):
            if name == "validation":
                continue
            if first.margin == "relative":
                mu = Judged.of(state.model, rows, ..., len(fit.data.classes)).margins()
            else:
                mu = _measure(state.model, rows, first.margin, first.radius)[0]
            found[f"{name}, {when}"] = mu
    return found
