"""GHA's accuracy, speed and memory, against exact PCA and scikit-learn's methods."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxmargin
from jaxmargin import gha, visual_search
from jaxmargin.data.dataset import blocks
from jaxmargin.experiments.benchmarks.measure import (
    Figures,
    race,
    run_script,
    timed,
)
from jaxmargin.io import load_data

_MOST_EPOCHS = 16


class Judge:
    """Scores axes in float64 against the exact eigenvalues of the rows `x`."""

    def __init__(self, x: np.ndarray, n_components: int) -> None:
        self.x, self.mean = x, x.mean(0, dtype=float)
        rows = x - self.mean
        products = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
        self.exact = np.linalg.eigvalsh(products / len(x))[::-1][:n_components]

    def share(self, vectors: Any) -> float:
        """The centred variance in the span of `vectors`, over exact PCA's."""
        basis = np.linalg.qr(np.asarray(vectors, float).T)[0]
        parts = ((self.x[block] - self.mean) @ basis for block in blocks(self.x))
        return float(sum(np.vdot(y, y) for y in parts) / len(self.x) / self.exact.sum())


def _displays() -> np.ndarray:
    """The paper's 2,400 displays."""
    design = visual_search.Design()
    sizes, n = np.array(design.set_sizes), design.train_displays
    images = [
        visual_search.draw(jax.random.key(i), condition, design.stimulus, sizes, n)
        for i, condition in enumerate(design.conditions.values())
    ]
    return np.stack(images).reshape(-1, 128 * 100)


def _mnist() -> np.ndarray:
    return load_data("mnist").train.x.astype(np.float32)


def accuracy(repeats: int) -> Figures:
    """`HebbianPCA` with default settings against exact PCA: the worst of the seeds."""
    from sklearn.datasets import load_breast_cancer

    return {
        "displays, k = 8": _accuracy(_displays(), 8, repeats),
        "mnist, k = 32": _accuracy(_mnist(), 32, repeats),
        "raw breast cancer, k = 5": _accuracy(load_breast_cancer().data, 5, repeats),
    }


def _accuracy(x: np.ndarray, k: int, seeds: int) -> Figures:
    from jaxmargin.estimators import HebbianPCA

    judge = Judge(x, k)
    fits = [HebbianPCA(k, random_state=seed) for seed in range(seeds)]
    seconds = [timed(functools.partial(pca.fit, x))[0] for pca in fits]
    vectors = np.stack([pca.components_ for pca in fits])
    values = np.stack([pca.projector_.model.eigenvalues for pca in fits])
    products = vectors @ vectors.swapaxes(1, 2)
    return {
        "share_of_exact_variance": min(map(judge.share, vectors)),
        "orthonormality_error": float(np.abs(products - np.eye(k)).max()),
        "eigenvalue_error": float(np.abs(values / judge.exact - 1).max()),
        "fit_seconds_by_seed": seconds,
    }


def displays_speed(repeats: int) -> Figures:
    """The time to capture what IncrementalPCA does, on the displays with k = 8."""
    return _speed(_displays(), 8, repeats)


def mnist_speed(repeats: int) -> Figures:
    """The time to capture what IncrementalPCA does, on MNIST with k = 32."""
    return _speed(_mnist(), 32, repeats)


def _speed(x: np.ndarray, k: int, repeats: int) -> Figures:
    """Every entrant goes from the same float32 array in host memory to ordered axes.

    GHA gets the fewest epochs with which each of 3 seeds captures as much as the peer.
    """
    from sklearn.decomposition import PCA, IncrementalPCA

    from jaxmargin.estimators import HebbianPCA

    def fit(epochs: int | None, seed: int = 0) -> Any:
        config, hyper = gha.configure(x.shape, n_components=k, epochs=epochs)
        data = jaxmargin.make_batch(x)
        return gha.fit(jax.random.key(seed), data, config, hyper).model.vectors

    def estimate(pca: Any) -> Callable[[], Any]:
        return lambda: pca.fit(x).components_

    judge = Judge(x, k)
    entrants = {
        "IncrementalPCA": estimate(IncrementalPCA(k, batch_size=200)),
        "randomized PCA": estimate(PCA(k, svd_solver="randomized", random_state=0)),
    }
    goal = judge.share(entrants["IncrementalPCA"]())
    for epochs in range(1, _MOST_EPOCHS + 1):
        reached = all(judge.share(fit(epochs, seed)) >= goal for seed in range(3))
        if reached:
            break
    entrants |= {
        "gha.fit": functools.partial(fit, epochs),
        "HebbianPCA": estimate(HebbianPCA(k, epochs=epochs)),
        "gha.fit, default epochs": functools.partial(fit, None),
    }
    found: dict[str, Any] = {}

    def keep(name: str) -> None:
        found[name] = np.asarray(entrants[name]())

    cold, warm = race({n: functools.partial(keep, n) for n in entrants}, repeats)
    figures: Figures = {
        name: {
            "cold_seconds": cold[name],
            "warm_seconds": warm[name],
            "share_of_exact_variance": judge.share(found[name]),
        }
        for name in entrants
    }
    speedup = warm["IncrementalPCA"] / warm["gha.fit"] if reached else None
    return figures | {"epochs": epochs, "speedup": speedup}


def memory(repeats: int) -> Figures:
    """The whole gha script's peak memory, on an .npy and on one ten times larger."""
    figures: Figures = {}
    rng = np.random.default_rng(0)
    scales = 1 / np.arange(1, 513, dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        for n in (50_000, 500_000):
            path = Path(folder, f"{n}.npy")
            x = np.lib.format.open_memmap(path, "w+", np.float32, (n, len(scales)))
            for block in blocks(x):
                x[block] = scales * rng.standard_normal(x[block].shape, np.float32)
            x.flush()
            run = run_script("gha", data=str(path), epochs=2, out=f"{folder}/{n}")
            kept = "peak_megabytes", "run_seconds"
            figures[f"{x.nbytes / 1e6:.0f} MB file"] = {key: run[key] for key in kept}
    return figures
