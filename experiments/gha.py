"""Finds principal components by the Generalized Hebbian Algorithm.

An .npy file is streamed in chunks, so it may be larger than memory.

Examples:
  jaxmargin gha
  jaxmargin gha --data=mnist --n_components=32
  jaxmargin gha --data=frames.npy --epochs=2 --out=runs/frames
  jaxmargin gha --data=survey.csv --ignore=id --standardize
"""

import dataclasses
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxmargin
from jaxmargin import gha
from jaxmargin._arrays import precision_of
from jaxmargin.data.dataset import gather_rows
from jaxmargin.errors import InputError, check_choice, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag, log, progress_bar
from jaxmargin.experiments.common.data_flags import (
    DATA_HELP,
    TableFlags,
    fingerprint,
    read_parts,
    with_full_paths,
)
from jaxmargin.experiments.common.jobs import JobFlags, launch
from jaxmargin.experiments.reports import scores as report
from jaxmargin.fitting.streaming import Stream, open_stream
from jaxmargin.io import Checkpoint, Dataset, Rows
from jaxmargin.predictors.projector import Projector, project_blocks

FIGURES = ("captured.png", "spectrum.png", "components.png", "projections.png")
TABLES = ("projections.npy", "test_projections.npy")
FILES = ("metrics.json", "model.npz", "flags.txt", *TABLES, *FIGURES)

PRESETS = gha.PRESETS

_MOST_POINTS = 5000


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(JobFlags, OutputFlags, TableFlags):
    """The script's flags. Those left as None are fitted to the data."""

    label: str | None = flag(
        None,
        "A table's label column, which only colours a figure. By default a column "
        "named label, class or target, or the only column of text, or none.",
    )
    data: str = flag("digits", DATA_HELP)
    test_data: str | None = flag(None, "Test rows, in place of any that --data has.")
    weight: str | None = flag(None, "The column, or .npz array, of sample weights.")
    image_shape: str | None = flag(None, "Draws the axes as images, such as 16x16.")
    standardize: bool = flag(False, "Give each feature a variance of 1 first.")
    n_components: int | None = flag(None, "By default 8, or all if there are fewer.")
    preset: str = flag(
        "default",
        "default (a rate for each axis, kept orthonormal) or paper (Sanger's rule).",
    )
    epochs: int | None = flag(None, "By default enough for 3,000 steps.")
    batch_size: int | None = flag(None, "By default 32 to 256.")
    learning_rate: float | None = flag(None, "It has no unit; by default 0.25.")
    seed: int = flag(0, "Seeds the start and the shuffles.")


def train(
    key: jax.Array,
    stream: Stream,
    config: gha.Config,
    hyper: gha.Hyper,
    checkpoint: Checkpoint,
) -> tuple[gha.Result, list[float]]:
    """The training loop. Returns its result, and the share captured in each epoch."""
    state = gha.init(key, stream.start(), config, hyper)
    start = {"state": state, "done": 0, "captured": np.zeros(config.epochs)}
    saved: Any = checkpoint.restore(start)
    state, done, captured = saved["state"], saved["done"], saved["captured"]
    with progress_bar(
        config.epochs, "epoch", done, not jax.process_index()
    ) as progress:
        while done < config.epochs and np.isfinite(captured).all():
            state, info = stream.epoch(gha.step, state, config, hyper)
            captured[done] = float(info.captured) / (float(info.total) or 1)
            done += 1
            checkpoint.save({"state": state, "done": done, "captured": captured})
            progress.update()
    checkpoint.flush()
    return stream.finish(state, config, hyper), captured[:done].tolist()


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    check_choice("preset", options.preset, PRESETS)
    check_number("seed", options.seed, 0, 2**32 - 1)
    with launch(options, "gha", FILES) as job:
        scratch, out = job.scratch, job.out
        dataset = read_rows(options)
        config, hyper = gha.configure(
            dataset.train.x.shape,
            n_components=options.n_components,
            epochs=options.epochs,
            batch_size=options.batch_size,
            learning_rate=options.learning_rate,
            rule=PRESETS[options.preset],
        )
        began = time.perf_counter()
        stream = open_stream(
            dataset.train, dataset.schema, standardize=options.standardize, impute=True
        )
        if stream.scaling.impute:
            log("Missing values get their feature's training mean.")
        stream = dataclasses.replace(stream, mesh=job.mesh)
        with (
            precision_of(stream.dtype),
            job.checkpoint(**fingerprint(dataset)) as checkpoint,
        ):
            key = jax.random.key(options.seed)
            result, captured = train(key, stream, config, hyper, checkpoint)
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}
        projector = stream.projector(result.model)
        if not projector.model.total_variance:
            raise InputError(f"{dataset.train.source}: every feature is constant")

        _write_coordinates(scratch / TABLES[0], projector, dataset.train)
        test = dataset.test and _write_coordinates(
            scratch / TABLES[1], projector, dataset.test
        )
        vectors = np.asarray(projector.model.vectors)
        metrics = {
            "captured_variance": float(projector.shares.sum()),
            "test_captured_variance": test,
            "eigenvalues": projector.model.eigenvalues.tolist(),
            "variance_shares": projector.shares.tolist(),
            "total_variance": float(projector.model.total_variance),
            "orthonormality_error": np.abs(
                vectors @ vectors.T - np.eye(len(vectors))
            ).max(),
            "residual": float(result.residual),
            "status": gha.Status(int(result.status)).name.lower(),
            **dataclasses.asdict(config),
            "learning_rate": hyper.learning_rate,
            "train_seconds": seconds,
            "captured_by_epoch": captured,
        }
        jaxmargin.save(scratch / "model.npz", projector)
        report.write_metrics(scratch, metrics)
        flags = cli.flag_file(with_full_paths(options))
        (scratch / "flags.txt").write_text(flags, encoding="utf-8")
        _draw(scratch, projector, dataset.train, captured)
    _print(metrics, out)
    return metrics


def read_rows(options: Any) -> Dataset:
    """The rows that the flags name, which need no labels."""
    dataset = read_parts(options, labelled=False)
    schema, test = dataset.schema, dataset.test
    found = [f"{len(dataset.train.x)} rows of {schema.n_features} features"]
    found += [f"{len(test.x)} test rows"] if test else []
    if schema.label_position is not None:
        found.append(f"column {schema.label_name or schema.label_position} is a label")
    elif schema.n_columns is not None:
        found.append("no column is taken as a label (see --label)")
    log(f"Read {options.data}: {'; '.join(found)}.")
    return dataset


def _write_coordinates(path: Path, projector: Projector, rows: Rows) -> float:
    """Writes an .npy block by block. Returns the share of variance that it keeps."""
    shape = len(rows.x), len(projector.shares)
    header = {"descr": np.dtype(float).str, "fortran_order": False, "shape": shape}
    kept = total = 0.0
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for x, y in project_blocks(projector, rows, projector.schema):
            file.write(y.tobytes())
            kept, total = kept + float(np.vdot(y, y)), total + float(np.vdot(x, x))
    return kept / total if total else 1.0


def _draw(
    folder: Path, projector: Projector, rows: Rows, captured: list[float]
) -> None:
    from jaxmargin.plots import components as plots
    from jaxmargin.plots.axes import saved_axes

    n = len(rows.x)
    shown = np.random.default_rng(0).choice(n, min(n, _MOST_POINTS), replace=False)
    shown.sort()
    y = np.load(folder / TABLES[0], mmap_mode="r")
    points = gather_rows(y, shown)
    with saved_axes(folder / "captured.png") as ax:
        plots.plot_captured(captured, ax)
    with saved_axes(folder / "spectrum.png") as ax:
        plots.plot_spectra({"GHA": projector.model.eigenvalues}, ax)
    with saved_axes(folder / "components.png", (8, 6)) as ax:
        plots.plot_components(projector.model.vectors, projector.schema, ax)
    with saved_axes(folder / "projections.png") as ax:
        plots.plot_coordinates(points, None if rows.y is None else rows.y[shown], ax)


def _print(metrics: dict[str, Any], out: Path) -> None:
    print(
        f"GHA, {metrics['n_components']} component(s): {metrics['epochs']} epoch(s) in "
        f"batches of {metrics['batch_size']}, {metrics['train_seconds']:.1f} s\n\n"
        "Axis   Eigenvalue     Share  Cumulative"
    )
    shares = metrics["variance_shares"]
    for i, value in enumerate(metrics["eigenvalues"]):
        print(f"{i + 1:4}{value:13.6g}{shares[i]:10.2%}{sum(shares[: i + 1]):12.2%}")
    if (test := metrics["test_captured_variance"]) is not None:
        print(f"\nThe axes capture {test:.2%} of the test rows' variance.")
    print(f"\nModel:       {out / 'model.npz'}\nProjections: {out / TABLES[0]}")
    print(f"Metrics:     {out / 'metrics.json'}")
    print(f"Figures:     {', '.join(FIGURES)} in {out}")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
