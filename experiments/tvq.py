"""Trains Tangent Vector Quantization, and writes the model, scores and figures.

Examples:
  jaxmargin tvq
  jaxmargin tvq --data=usps --models_per_class=1 --n_tangents=15 --preset=paper
  jaxmargin tvq --data=flowers.csv --label=species --out=runs/flowers
"""

import dataclasses
import inspect
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
from tqdm import tqdm

import jaxmargin
from jaxmargin import margins, reweighting, tangent
from jaxmargin.errors import InputError, check_choice
from jaxmargin.experiments import cli, report
from jaxmargin.experiments.cli import flag
from jaxmargin.experiments.data_flags import TrainingFlags, training_data
from jaxmargin.io import Prepared
from jaxmargin.io.runs import run_folder
from jaxmargin.tangent import tvq

FIGURES = (
    "errors.png",
    "margins.png",
    "rejection.png",
    "centroids.png",
    "tangents.png",
)
FILES = ("metrics.json", "model.npz", "flags.txt", *FIGURES)

SCHEDULES: dict[str, reweighting.Schedule] = {
    "constant": reweighting.constant,
    "sqrt": lambda t: 1 / jnp.sqrt(t + 1),
    "harmonic": lambda t: 1 / (t + 1),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TrainingFlags):
    """The script's flags. Those left as None are fitted to the data."""

    preset: str = flag(
        "default",
        "default (minibatches, Adam, a k-means start) or paper (the whole set, plain "
        "gradient ascent, an HSS start).",
    )
    models_per_class: int | None = flag(
        None, "By default 1 to 8, by the classes' size."
    )
    n_tangents: int | None = flag(
        None, "Tangents a model; 0 gives plain prototypes. By default up to 15."
    )
    theta: float | None = flag(
        None, "The margin to reach; by default half the median initial |margin|."
    )
    epochs: int | None = flag(
        None, "By default 30 or more; 300 for the paper's preset."
    )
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
    reweighting: str = flag(
        "counts", "counts, forget (old mistakes fade), or off (weights stay as given)."
    )
    schedule: str = flag(
        "constant",
        "Replicas added in epoch t: constant (1), sqrt (1/√t), harmonic (1/t).",
    )


def train(
    key: jax.Array, data: Prepared, config: tvq.Config, hyper: tvq.Hyper
) -> tuple[tvq.Result, tangent.TangentModel, dict[str, list[float]]]:
    """The training loop. Returns its result, the first model, and the error curves."""
    errors: dict[str, list[float]] = {}

    def measure(result: tvq.Result) -> dict[str, str]:
        scores = {"train": result.last}
        for name, rows in (("validation", data.validation), ("test", data.test)):
            if rows is not None:
                scores[name] = tvq.evaluate(result.state, rows)
        for name, score in scores.items():
            errors.setdefault(name, []).append(float(score.error))
        return {name: f"{curve[-1]:.2%}" for name, curve in errors.items()}

    # Without a terminal, redraw seldom, so that a log file stays short.
    pause = 0.1 if sys.stderr.isatty() else 10
    with tqdm(total=config.epochs, unit="epoch", mininterval=pause) as progress:
        state = tvq.init(key, data.train, config, hyper)
        result = tvq.begin(state, data.train, data.validation)
        first_model = state.model
        measure(result)
        for _ in range(config.epochs):
            state, _ = jaxmargin.run(tvq.step, state, data.train, config, hyper, 1)
            result = tvq.record(result, state, data.train, data.validation)
            progress.set_postfix(measure(result), refresh=False)
            progress.update()
            if not jnp.isfinite(result.last.loss):
                break
    tvq.check(result)
    return result, first_model, errors


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    check_choice("reweighting", options.reweighting, ("counts", "forget", "off"))
    check_choice("schedule", options.schedule, SCHEDULES)
    optimizer = None if options.optimizer is None else _optimizer(options.optimizer)
    with run_folder(options.out, "tvq", FILES, overwrite=options.overwrite) as folders:
        scratch, out = folders
        data = training_data(options)
        config, hyper = tangent.configure(
            data.train,
            preset=options.preset,
            models_per_class=options.models_per_class,
            n_tangents=options.n_tangents,
            theta=options.theta,
            learning_rate=options.learning_rate,
            epochs=options.epochs,
            batch_size=options.batch_size,
            start=options.start,
            optimizer=optimizer,
            replicas=float(options.reweighting != "off"),
            schedule=SCHEDULES[options.schedule],
            forget=options.reweighting == "forget",
            class_names=data.classes.tolist(),
        )
        began = time.perf_counter()
        result, first_model, errors = train(
            jax.random.key(options.seed), data, config, hyper
        )
        seconds = time.perf_counter() - began

        metrics = report.score(data, lambda x: tangent.predict(result.model, x)) | {
            "models_per_class": config.models_per_class,
            "n_tangents": config.n_tangents,
            "stored_vectors": int(result.model.n_vectors),
            "theta": float(result.state.theta),
            "learning_rate": hyper.learning_rate,
            "batch_size": config.batch_size,
            "epochs": config.epochs,
            "kept_epoch": int(result.epoch),
            "status": tvq.Status(int(result.status)).name.lower(),
            "train_seconds": seconds,
            "errors_by_epoch": errors,
        }
        jaxmargin.save(scratch / "model.npz", data.classifier(result.model))
        report.write_metrics(scratch, metrics)
        flags = cli.flag_file(options.with_full_paths())
        (scratch / "flags.txt").write_text(flags, encoding="utf-8")
        _draw(scratch, data, result, first_model, errors)

    print(
        f"TVQ, {config.models_per_class} x {config.n_tangents} (models a class x "
        f"tangents): {metrics['stored_vectors']} vectors, θ = {metrics['theta']:.3g}, "
        f"epoch {metrics['kept_epoch']} of {config.epochs}, {seconds:.1f} s\n"
    )
    report.print_scores(metrics)
    print(f"\nModel:   {out / 'model.npz'}\nMetrics: {out / 'metrics.json'}")
    drawn = [name for name in FIGURES if (out / name).exists()]
    print(f"Figures: {', '.join(drawn)} in {out}")
    return metrics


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
    data: Prepared,
    result: tvq.Result,
    first_model: tangent.TangentModel,
    errors: dict[str, list[float]],
) -> None:
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes

    margin_sets, curves = {}, {}
    for name, rows in (("train", data.train), ("test", data.test)):
        if rows is not None:
            for when, model in (("start", first_model), ("trained", result.model)):
                margin_sets[f"{name}, {when}"] = tangent.margins(model, rows.x, rows.y)
            found = tangent.classify(result.model, rows.x)
            curves[name] = margins.rejection_curve(found.gap, found.label == rows.y)
    classifier = data.classifier(result.model)
    kept = None if data.validation is None else int(result.epoch)

    with saved_axes(folder / "errors.png") as ax:
        plots.plot_errors(errors, kept, ax)
    with saved_axes(folder / "margins.png") as ax:
        plots.plot_margins(margin_sets, float(result.state.theta), ax)
    with saved_axes(folder / "rejection.png") as ax:
        plots.plot_rejection(curves, ax)
    with saved_axes(folder / "centroids.png", (8, 6)) as ax:
        plots.plot_centroids(classifier, ax)
    if result.model.tangents.size:
        with saved_axes(folder / "tangents.png", (9, 6)) as ax:
            plots.plot_tangents(classifier, ax)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
