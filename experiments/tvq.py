"""Trains Tangent Vector Quantization, and writes the model, scores and figures.

Examples:
  jaxmargin tvq
  jaxmargin tvq --data=usps --models_per_class=1 --n_tangents=15 --preset=paper
  jaxmargin tvq --data=mnist --preset=accurate --target_error=0.001
  jaxmargin tvq --data=mnist --preset=robust --radius=403
  jaxmargin tvq --data=flowers.csv --label=species --out=runs/flowers
  jaxmargin tvq --data=x.npy --label=y.npy --out=runs/large --resume
"""

import dataclasses
import inspect
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax

import jaxmargin
from jaxmargin import margins, reweighting, tangent
from jaxmargin.data.dataset import mapping_of
from jaxmargin.errors import InputError, check_choice
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.data_flags import (
    TrainingFlags,
    announce,
    fingerprint,
    split_settings,
    training_dataset,
    with_full_paths,
)
from jaxmargin.experiments.common.jobs import JobFlags, launch
from jaxmargin.experiments.common.tvq_training import Training
from jaxmargin.experiments.reports import scores as report
from jaxmargin.experiments.reports import tvq as tvq_report
from jaxmargin.fitting.mapped import SAMPLE_ROWS, Mapped, prepare_mapped
from jaxmargin.io import Dataset, Prepared, prepare
from jaxmargin.learners.tvq_recipe import Fit, fit_tvq, scaling_for
from jaxmargin.predictors.classifier import explain_inputs
from jaxmargin.tangent import tvq

FIGURES = (
    "errors.png",
    "margins.png",
    "rejection.png",
    "centroids.png",
    "tangents.png",
    "explanations.png",
    "certified.png",
)
FILES = ("metrics.json", "model.npz", "flags.txt", *FIGURES)

_MOST_LOADED_CELLS = 2**26

SCHEDULES: dict[str, reweighting.Schedule] = {
    "constant": reweighting.constant,
    "sqrt": lambda t: 1 / jnp.sqrt(t + 1),
    "harmonic": lambda t: 1 / (t + 1),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(JobFlags, TrainingFlags):
    """The script's flags. Those left as None are fitted to the data."""

    preset: str = flag(
        "default",
        "default (minibatches, Adam, a k-means start); paper (the whole set, plain "
        "gradient ascent, an HSS start); accurate (preprocesses and warps images, or "
        "picks a table's sizes on held-out rows); or robust (trains for --radius).",
    )
    radius: float | None = flag(
        None,
        "Report the accuracy certified at this L2 radius, which the robust preset also "
        "trains for. It is in the data's units: with pixels from 0 to 255, what papers "
        "call 1.58 is 403.",
    )
    target_error: float | None = flag(
        None, "Reject doubtful rows, so that the error of the rest is about this."
    )
    calibrate: bool = flag(
        True, "Fit probabilities, which takes held-out rows or further runs."
    )
    stream: bool | None = flag(
        None,
        "Read the rows from the file in chunks. By default, for an .npy of over 16,384 "
        "rows, or an uncompressed .npz of over 67 million numbers.",
    )
    warps: float | None = flag(
        None, "Random warps of images: 0, or 0.6 if accurate, or 0.4 if robust."
    )
    models_per_class: int | None = flag(
        None, "By default 1 to 32, by the preset and the classes' size."
    )
    n_tangents: int | None = flag(
        None, "Tangents a model; 0 gives plain prototypes. By default up to 15."
    )
    theta: float | None = flag(
        None, "The margin to reach; by default half the median initial |margin|."
    )
    epochs: int | None = flag(None, "By default 12 to 300, by the preset and the rows.")
    batch_size: int | None = flag(
        None, "By default 16 to 512, or all rows for the paper's."
    )
    learning_rate: float | None = flag(
        None, "By default it suits the optimiser and data."
    )
    optimizer: str | None = flag(
        None, "The name of any optax optimiser, such as adamw."
    )
    start: str | None = flag(None, "The first models: kmeans, hss, mean or random.")
    loss: str | None = flag(
        None,
        "margin (the paper's), theta (the θ-loss itself), or sigmoid (GTLVQ's, with a "
        "steepness of 1/θ). By default it goes by the preset.",
    )
    reweighting: str | None = flag(
        None,
        "counts, forget (old mistakes fade), or off (weights stay as given). By "
        "default counts for the margin loss, and otherwise off.",
    )
    schedule: str = flag(
        "constant",
        "Replicas added in epoch t: constant (1), sqrt (1/√t), harmonic (1/t).",
    )


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    settings = _settings(options)
    with launch(options, "tvq", FILES) as job:
        scratch, out = job.scratch, job.out
        dataset = training_dataset(options)
        data, mapped = _prepare(dataset, options)
        began = time.perf_counter()
        with job.checkpoint(**fingerprint(dataset)) as checkpoint:
            checkpoint.restore({})
            curves = Training(job=job, checkpoint=checkpoint, mapped=mapped)
            all_rows = None if mapped is None else mapped.whole.sizes["train"]
            fit = fit_tvq(data, train=curves, all_rows=all_rows, log=log, **settings)
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        model, config, result = fit.classifier.model, fit.config, fit.result
        if mapped is None:
            metrics = report.score(fit.data, model.predict)
        else:
            metrics = report.summarise(data, mapped.confusions(fit.classifier))
        metrics |= {
            "models_per_class": config.models_per_class,
            "n_tangents": config.n_tangents,
            "stored_vectors": int(model.n_vectors),
            "preprocessing": fit.data.preprocessing and str(fit.data.preprocessing),
            "theta": float(result.state.theta),
            "learning_rate": fit.hyper.learning_rate,
            "batch_size": config.batch_size,
            "epochs": config.epochs,
            "kept_epoch": int(result.epoch),
            "status": tvq.Status(int(result.status)).name.lower(),
            "streamed": mapped is not None,
            "train_seconds": seconds,
        }
        if options.calibrate:
            metrics |= tvq_report.confidence(fit, options.target_error)
        radii = None
        if options.radius is not None or options.preset == "robust":
            radii = tvq_report.signed_radii(fit)
            metrics |= tvq_report.certified(radii, options.radius)
        metrics["errors_by_epoch"] = curves.errors
        jaxmargin.save(scratch / "model.npz", fit.classifier)
        report.write_metrics(scratch, metrics)
        flags = cli.flag_file(with_full_paths(options))
        (scratch / "flags.txt").write_text(flags, encoding="utf-8")
        _draw(scratch, fit, curves, radii, options.radius)

    print(
        f"TVQ, {config.models_per_class} x {config.n_tangents} (models a class x "
        f"tangents): {metrics['stored_vectors']} vectors, θ = {metrics['theta']:.3g}, "
        f"epoch {metrics['kept_epoch']} of {config.epochs}, {seconds:.1f} s\n"
    )
    report.print_scores(metrics)
    tvq_report.print_scores(metrics)
    print(f"\nModel:   {out / 'model.npz'}\nMetrics: {out / 'metrics.json'}")
    drawn = [name for name in FIGURES if (out / name).exists()]
    print(f"Figures: {', '.join(drawn)} in {out}")
    return metrics


def _prepare(dataset: Dataset, options: Options) -> tuple[Prepared, Mapped | None]:
    """The rows to work on; and the whole file, if they are only a sample of it."""
    settings = split_settings(options)
    settings["scaling"] = scaling_for(options.preset, options.scaling)
    x, stream = dataset.train.x, options.stream
    if stream is None:
        minibatches = options.preset != "paper" or options.batch_size is not None
        is_npy = options.data.lower().endswith(".npy")
        large = len(x) > SAMPLE_ROWS if is_npy else x.size > _MOST_LOADED_CELLS
        stream = minibatches and large and mapping_of(x) is not None
    if not stream:
        data = prepare(dataset, **settings)
        announce(options, dataset, data)
        return data, None
    mapped = prepare_mapped(dataset, **settings)
    announce(options, dataset, mapped.whole)
    log(f"Streaming; the start and the figures use {len(mapped.sampled)} of the rows.")
    return mapped.sample, mapped


def _settings(options: Options) -> dict[str, Any]:
    """The flags as arguments of `fit_tvq`."""
    same = (
        "seed preset radius target_error calibrate warps models_per_class n_tangents "
        "theta learning_rate epochs batch_size start loss"
    )
    names = *same.split(), "reweighting", "optimizer", "schedule"
    return translate({name: getattr(options, name) for name in names})


def translate(flags: dict[str, Any]) -> dict[str, Any]:
    """Turns the flags that name things into what `tangent.configure` takes."""
    settings = dict(flags)
    if (kind := settings.pop("reweighting", None)) is not None:
        check_choice("reweighting", kind, ("counts", "forget", "off"))
        settings |= {"replicas": float(kind != "off"), "forget": kind == "forget"}
    if settings.get("optimizer") is not None:
        settings["optimizer"] = _optimizer(settings["optimizer"])
    if "schedule" in settings:
        check_choice("schedule", settings["schedule"], SCHEDULES)
        settings["schedule"] = SCHEDULES[settings["schedule"]]
    return settings


def _optimizer(name: str) -> Callable[[Any], optax.GradientTransformation]:
    """The optax function of that name, if a learning rate is all that it needs."""
    factory = getattr(optax, name, None)
    if inspect.isfunction(factory) and not name.startswith("scale_by"):
        first, *rest = [*inspect.signature(factory).parameters.values(), None]
        needs_more = any(p is not None and p.default is p.empty for p in rest)
        if (
            first is not None
            and first.name.endswith("learning_rate")
            and not needs_more
        ):
            return factory
    raise InputError(
        f"optimizer '{name}' is not an optax optimiser that takes just a learning "
        "rate; try adam, adamw, rmsprop or sgd"
    )


def _draw(
    folder: Path,
    fit: Fit,
    curves: Training,
    radii: np.ndarray | None,
    radius: float | None,
) -> None:
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    data, classifier = fit.data, fit.classifier
    rejections = {}
    for part, rows in (("train", data.train), ("test", data.test)):
        if rows is not None:
            found = tangent.classify(classifier.model, rows.x)
            rejections[part] = margins.rejection_curve(found.gap, found.label == rows.y)
    kept = None if data.validation is None else int(fit.result.epoch)
    part, rows = tvq_report.judged_rows(fit)
    closest = np.argsort(np.asarray(found.gap))[:10]
    explanation = explain_inputs(classifier, np.asarray(rows.x)[closest])

    with saved_axes(folder / "errors.png") as ax:
        plots.plot_errors(curves.errors, kept, ax)
    with saved_axes(folder / "margins.png") as ax:
        plots.plot_margins(curves.margins, float(fit.result.state.theta), ax)
    with saved_axes(folder / "rejection.png") as ax:
        plots.plot_rejection(rejections, ax)
    with saved_axes(folder / "centroids.png", (8, 6)) as ax:
        plots.plot_centroids(classifier, ax)
    if classifier.model.tangents.size:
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


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
