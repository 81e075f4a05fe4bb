"""Sweeps beside plain loops, and the memory that sweeps and streaming take."""

import functools
import importlib.util
import statistics
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxmargin import sweep, tangent
from jaxmargin.data.dataset import blocks
from jaxmargin.experiments.benchmarks.measure import (
    Figures,
    compilations,
    in_new_process,
    peak_megabytes,
    race,
    run_script,
    timed,
)
from jaxmargin.experiments.benchmarks.tvq import gtlvq
from jaxmargin.fitting.folds import Pair
from jaxmargin.io import load_data, make_folds
from jaxmargin.tangent import tvq

_PEER_FITS = 2


def _usps() -> Pair:
    rows = load_data("usps").train
    return make_folds(rows.x, rows.y, fraction=0.2, scaling="shared")[0]


def _settings(thetas: int = 8, **fixed: Any) -> list[dict[str, Any]]:
    """A grid of θ by 8 learning rates."""
    return sweep.grid(
        theta=np.linspace(0.05, 0.5, thetas),
        learning_rate=np.geomspace(3e-4, 3e-2, 8),
        **{"batch_size": 128, "epochs": 30} | fixed,
    )


def _loop(fold: Pair, settings: list[dict[str, Any]]) -> list[float]:
    errors = []
    for setting in settings:
        config, hyper = tangent.configure(fold[0], **setting)
        result = tvq.fit(jax.random.key(0), fold[0], config, hyper)
        errors.append(float(tvq.evaluate(result.state, fold[1]).error))
    return errors


def one_by_15(repeats: int) -> Figures:
    """64 settings of TVQ 1 x 15 on USPS: a sweep, halving, our loop and prosemble's."""
    return _speed(1, 15)


def four_by_12(repeats: int) -> Figures:
    """The same at 4 x 12."""
    return _speed(4, 12)


def _speed(models: int, tangents: int) -> Figures:
    """The loop's halves run before and after the sweeps, to even out any drift."""
    fold = _usps()
    settings = _settings(models_per_class=models, n_tangents=tangents)
    run = functools.partial(sweep.run, "tvq", [fold], settings)
    jax.clear_caches()
    first, again = (timed(lambda: _loop(fold, settings[:1]))[0] for _ in range(2))
    before, errors = timed(lambda: _loop(fold, settings[::2]))
    with compilations() as programs:
        cold_halving, _ = timed(lambda: run(halving=4))
    warm, whole = timed(run)
    warm_halving, halved = timed(lambda: run(halving=4))
    by_log_loss = functools.partial(run, metric="log_loss")
    by_log_loss(halving=4)  # It compiles the calibration.
    graded, _ = timed(by_log_loss)
    graded_halving, _ = timed(lambda: by_log_loss(halving=4))
    after, more = timed(lambda: _loop(fold, settings[1::2]))
    scores = whole.validation["error"].ravel()
    figures: Figures = {
        "programs": len(programs),
        "sweep_seconds": warm,
        "halving_seconds": warm_halving,
        "cold_halving_seconds": cold_halving,
        "log_loss_seconds": graded,
        "log_loss_halving_seconds": graded_halving,
        "loop_seconds": before + after,
        "loop_compile_seconds": first - again,
        "times_the_loop": (before + after) / warm,
        "halving_times_the_sweep": warm / warm_halving,
        "best_error_of_the_loop": min(*errors, *more),
        "best_error_of_the_sweep": float(scores[whole.ranking[0]]),
        "best_error_with_halving": halved.validation["error"][halved.ranking[0]].item(),
    }
    if importlib.util.find_spec("prosemble") is None:
        return figures | {"prosemble": "not installed; it comes with the bench extra"}
    x, y = np.asarray(fold[0].x), np.asarray(fold[0].y)

    def fit() -> Any:
        return gtlvq(models, tangents, 30).fit(x, y).prototypes_

    seconds, centroids = zip(*(timed(fit) for _ in range(1 + _PEER_FITS)), strict=True)
    estimate = len(settings) * statistics.mean(seconds[1:])
    return figures | {
        "prosemble_models": len(centroids[0]),
        "prosemble_seconds_by_fit": list(seconds),
        "prosemble_estimated_seconds": estimate,
        "times_prosemble": estimate / warm,
    }


def layouts(repeats: int) -> Figures:
    """Warm seconds for 64 settings of 5 epochs on USPS, in each layout of lanes."""
    fold, figures = _usps(), {}
    for tangents in (0, 15):
        # Without a cap of inf, only the sweep would compare ways to train.
        fixed = {"n_tangents": tangents, "epochs": 5, "max_replicas": np.inf}
        settings = _settings(8, models_per_class=1, **fixed)
        config = tangent.configure(fold[0], **settings[0])[0]
        hypers = jax.tree.map(
            lambda *values: np.array(values, np.float32),
            *(tangent.configure(fold[0], **setting)[1] for setting in settings),
        )
        fit = functools.partial(tvq.fit, jax.random.key(0), fold[0], config)
        many = jax.jit(jax.vmap(fit))
        eights = [jax.tree.map(lambda a, i=i: a[i::8], hypers) for i in range(8)]
        entrants: dict[str, Any] = {
            "loop": functools.partial(_loop, fold, settings),
            "one vmap": functools.partial(many, hypers),
            "vmaps of 8": functools.partial(lambda f, xs: [*map(f, xs)], many, eights),
            "sweep": functools.partial(sweep.run, "tvq", [fold], settings),
        }
        figures[f"1 x {tangents}"] = race(entrants, repeats)[1]
    return figures


def memory(repeats: int) -> Figures:
    """Peak megabytes of a sweep of TVQ 1 x 15 on USPS, at 64 and at 640 lanes."""
    figures = {}
    for name, epochs, halving in (("plain", 1, None), ("halving", 8, 4)):
        few, many = (in_new_process(_peak, n, epochs, halving) for n in (8, 80))
        figures[name] = {"64 lanes": few, "640 lanes": many, "ratio": many / few}
    return figures


def _peak(thetas: int, epochs: int, halving: int | None) -> float:
    settings = _settings(thetas, models_per_class=1, n_tangents=15, epochs=epochs)
    sweep.run("tvq", [_usps()], settings, halving=halving)
    return peak_megabytes()


def streaming(repeats: int) -> Figures:
    """The whole tvq script's peak memory, on an .npy and on one ten times larger."""
    figures: Figures = {}
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((10, 256), np.float32) / 4
    with tempfile.TemporaryDirectory() as folder:
        for n in (100_000, 1_000_000):
            path, y = Path(folder, f"{n}.npy"), np.arange(n) * 10 // n
            x = np.lib.format.open_memmap(path, "w+", np.float32, (n, 256))
            for block in blocks(x):
                noise = rng.standard_normal(x[block].shape, np.float32)
                x[block] = centres[y[block]] + noise
            x.flush()
            np.save(path.with_name("y.npy"), y)
            flags = {"data": str(path), "label": str(path.with_name("y.npy"))}
            sizes = {"models_per_class": 1, "n_tangents": 4, "epochs": 2}
            run = run_script("tvq", out=str(path.with_suffix("")), **flags, **sizes)
            figures[f"{x.nbytes / 1e6:.0f} MB file"] = {
                name: run[name]
                for name in ("peak_megabytes", "run_seconds", "test_error")
            }
    return figures
