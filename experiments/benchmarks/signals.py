"""TVQ on signals, beside a nearest neighbour by time warping, and MiniRocket."""

import functools
import importlib.util
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin.experiments.benchmarks.measure import Figures, data_paths, race, timed
from jaxmargin.io import load_data

_USUAL_WINDOW = 0.1
_WINDOWS = 0.0, 0.03, 0.1, 0.3  # Shares of the length.


class WarpingNeighbour:
    """The nearest neighbour by dtaidistance's C code, which runs on every core."""

    def __init__(self, window: float, standardise: bool = False) -> None:
        self.window, self.standardise = window, standardise

    def fit(self, x: np.ndarray, y: np.ndarray) -> "WarpingNeighbour":
        """Keeps signals of (rows, channels, steps)."""
        self.x, self.y = x, y
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The label of each signal's nearest."""
        return self.y[self._distances(x).argmin(1)]

    def left_out_error(self) -> float:
        """The error on the training rows, each being judged by the others."""
        z = self._distances(self.x)
        np.fill_diagonal(z, np.inf)
        return float(np.mean(self.y[z.argmin(1)] != self.y))

    def _distances(self, x: np.ndarray) -> np.ndarray:
        from dtaidistance import dtw, dtw_ndim

        both, (n, channels, steps) = np.concatenate([x, self.x], dtype=float), x.shape
        if self.standardise:
            both /= np.maximum(self.x.std((0, 2))[:, None], 1e-30)
        both = both[:, 0] if channels == 1 else both.transpose(0, 2, 1)
        found = (dtw if channels == 1 else dtw_ndim).distance_matrix_fast(
            np.ascontiguousarray(both),
            window=1 + round(self.window * steps),
            block=((0, n), (n, len(both))),
            compact=True,
        )
        return np.reshape(found, (n, -1))


def _tuned(x: np.ndarray, y: np.ndarray) -> WarpingNeighbour:
    choices = itertools.product(_WINDOWS, (False, True)[: x.shape[1]])
    each = (WarpingNeighbour(*choice).fit(x, y) for choice in choices)
    return min(each, key=WarpingNeighbour.left_out_error)


def _fitters() -> dict[str, Callable[..., Any]]:
    """`(x, y, seed) -> model` for TVQ, and for the peers that are installed."""
    from jaxmargin.estimators import TVQClassifier

    def seeded(make: Any, **settings: Any) -> Callable[..., Any]:
        return lambda x, y, seed: make(random_state=seed, **settings).fit(x, y)

    found = {"tvq": seeded(TVQClassifier, invariance="signal")}
    if importlib.util.find_spec("dtaidistance"):
        found["dtw"] = lambda x, y, _: WarpingNeighbour(_USUAL_WINDOW).fit(x, y)
        found["dtw_tuned"] = lambda x, y, _: _tuned(x, y)
    if importlib.util.find_spec("aeon"):
        from aeon.classification.convolution_based import MiniRocketClassifier

        found["minirocket"] = seeded(MiniRocketClassifier, n_jobs=-1)
    return found


def _read(path: Path) -> tuple[np.ndarray, Any]:
    found = load_data(path)
    return found.train.x.reshape(-1, *found.schema.signal_shape or ()), found.train.y


def _one_set(path: Path, repeats: int) -> Figures:
    x, y = _read(path)
    new, truth = _read(path.with_name(path.name.replace("_TRAIN", "_TEST")))
    figures: Figures = {}
    for name, fit in _fitters().items():
        seeds = range(1 if name.startswith("dtw") else repeats)
        runs = [timed(functools.partial(fit, x, y, seed)) for seed in seeds]
        right = [np.mean(model.predict(new) == truth) for _, model in runs]
        # They cannot take turns: a peer's idle threads spin on into the next call.
        predict = functools.partial(runs[0][1].predict, new)
        cold, warm = race({name: predict}, 5 * repeats)
        figures[name] = {
            "accuracy": float(np.mean(right)),
            "first_fit_seconds": runs[0][0],
            "last_fit_seconds": runs[-1][0],
            "cold_predict_seconds": cold[name],
            "predict_seconds": warm[name],
        }
    return figures


def accuracy_and_speed(repeats: int) -> Figures:
    """Each NAME_TRAIN.ts and NAME_TEST.ts in the data folder's signals/."""
    paths = data_paths("signals", "*_TRAIN.ts")
    sets = {p.name.removesuffix("_TRAIN.ts"): _one_set(p, repeats) for p in paths}
    first, *_ = each = list(sets.values())
    mean = {
        name: {key: float(np.mean([s[name][key] for s in each])) for key in figures}
        for name, figures in first.items()
    }
    if "dtw" not in mean:
        return sets | {"mean": mean, "peers": "they come with the bench extra"}
    speedup = mean["dtw"]["predict_seconds"] / mean["tvq"]["predict_seconds"]
    return sets | {"mean": mean, "times_as_fast_as_dtw": speedup}
