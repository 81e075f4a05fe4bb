"""TVQ's accurate and robust presets on USPS, MNIST and letter, beside an SVM."""

import functools
import math
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin.experiments.benchmarks.measure import (
    Figures,
    race,
    run_script,
    timed,
)
from jaxmargin.io import Dataset, load_data

_RADII = {2: 1.58, math.inf: 0.1}  # For pixels from 0 to 1.
_WHITE = 255
_ACCURATE = "test_error", "stored_vectors", "test_calibration_error", "train_seconds"
_TUNING_ROWS = 16_000
_PENALTIES = 3, 30
_WIDTHS = 0.5, 1, 2, 4, 8  # Multiples of scikit-learn's own gamma.


def usps(repeats: int) -> Figures:
    """The accurate preset on USPS, and a tuned RBF SVC on the same preprocessing."""
    return _against_svc("usps", repeats)


def mnist(repeats: int) -> Figures:
    """The accurate preset on MNIST, and a tuned RBF SVC on the same preprocessing."""
    return _against_svc("mnist", repeats, target_error=0.001)


def letter(repeats: int) -> Figures:
    """The accurate preset on letter, and a tuned RBF SVC on standardised features."""
    return _against_svc("letter", repeats)


def _against_svc(name: str, seeds: int, **flags: Any) -> Figures:
    """Each of our runs is cold. The SVC's rows are those of our first."""
    wanted = _ACCURATE + ("test_rejected", "test_accepted_error") * bool(flags)
    with tempfile.TemporaryDirectory() as folder:
        ours = _runs(folder, seeds, wanted, data=name, preset="accurate", **flags)
        classifier = jaxmargin.load(Path(folder, "0", "model.npz"))
    dataset, steps = load_data(name), classifier.preprocessing

    def features(x: np.ndarray) -> Any:
        x = classifier.scaling.apply(x)
        return x if steps is None else steps.apply(x)

    return {
        "preprocessing": str(steps),
        "jaxmargin": ours | _prediction_times(classifier, dataset, seeds),
        "svc": _svc(dataset, features, tuned=True),
    }


def _prediction_times(classifier: Any, dataset: Dataset, repeats: int) -> Figures:
    assert dataset.test is not None
    predict = functools.partial(classifier.predict, dataset.test.x)
    cold, warm = race({"": predict}, repeats)
    return {"cold_predict_seconds": cold[""], "warm_predict_seconds": warm[""]}


def mnist_time(repeats: int) -> Figures:
    """One whole, cold run of the accurate preset, against SVC's fit on raw pixels."""
    with tempfile.TemporaryDirectory() as folder:
        ours = _runs(folder, 1, ("test_error",), data="mnist", preset="accurate")
        classifier = jaxmargin.load(Path(folder, "0", "model.npz"))
    dataset = load_data("mnist")
    ours |= _prediction_times(classifier, dataset, repeats)
    svc = _svc(dataset, lambda x: x / 255)
    share = ours["cold_script_seconds"] / svc["fit_seconds"]
    return {"jaxmargin": ours, "svc": svc, "share_of_svc_fit": share}


def robust(repeats: int) -> Figures:
    """The robust preset on MNIST, given only a Euclidean radius of 1.58."""
    return _certified(repeats, _RADII, radius=_RADII[2] * _WHITE)


def robust_for_each(repeats: int) -> Figures:
    """The robust preset on MNIST, trained within the bounds for each norm."""
    pixels = {"bounds": (0, _WHITE), "scale": _WHITE}
    return {
        f"trained_for_norm_{norm}": _certified(
            repeats, {norm: r}, radius=r, norm=norm, **pixels
        )
        for norm, r in _RADII.items()
    }


def _certified(seeds: int, radii: dict[float, float], **threat: Any) -> Figures:
    """Certified accuracy on the test set at each radius, with bounds and without."""
    mnist, runs = load_data("mnist"), []
    assert mnist.test is not None
    for seed in range(seeds):
        fit = functools.partial(jaxmargin.fit, seed=seed, preset="robust", **threat)
        seconds, fitted = timed(lambda fit=fit: fit("tvq", mnist).predictor)  # type: ignore[misc]
        right = fitted.predict(mnist.test.x) == mnist.test.y
        run = {"test_error": 1 - right.mean(), "fit_seconds": seconds}
        run["stored_vectors"] = int(fitted.model.n_vectors)
        for norm, radius in radii.items():
            for word, bounds in (("bounded", (0, _WHITE)), ("free", None)):
                check = functools.partial(fitted.certified_radius, up_to=radius)
                own = mnist.test.x, norm, bounds, _WHITE
                seconds, found = timed(functools.partial(check, *own))
                run[f"norm_{norm}_{word}"] = np.mean(right & (found >= radius))
                run[f"norm_{norm}_{word}_seconds"] = seconds
        runs.append(run)
    return {name: float(np.mean([run[name] for run in runs])) for name in runs[0]}


def _runs(folder: str, seeds: int, names: tuple[str, ...], **flags: Any) -> Figures:
    """Some metrics of the tvq script, timed from the start of its interpreter."""
    runs = [
        run_script("tvq", seed=seed, out=f"{folder}/{seed}", **flags)
        for seed in range(seeds)
    ]
    figures: Figures = {}
    for name in (*names, "cold_script_seconds"):
        figures[name] = statistics.mean(run[name] for run in runs)
        if seeds > 1:
            figures[f"{name}_by_seed"] = [run[name] for run in runs]
    return figures


def _svc(
    dataset: Dataset, features: Callable[[np.ndarray], Any], tuned: bool = False
) -> Figures:
    """Its times leave out the preprocessing. Untuned, it has C = 10."""
    from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
    from sklearn.svm import SVC

    train, test = dataset.train, dataset.test
    assert test is not None
    x, new = (np.asarray(features(rows.x), float) for rows in (train, test))
    svc, figures = SVC(C=10, cache_size=1000), {}
    if tuned:
        rows, usual = min(len(x), _TUNING_ROWS), 1 / (x.shape[1] * x.var())
        sizes = {"train_size": rows - rows // 5, "test_size": rows // 5}
        grid = {"C": _PENALTIES, "gamma": [usual * factor for factor in _WIDTHS]}
        split = StratifiedShuffleSplit(1, random_state=0, **sizes)
        search = GridSearchCV(svc, grid, cv=split, refit=False, n_jobs=-1)
        figures["tuning_seconds"] = timed(lambda: search.fit(x, train.y))[0]
        svc.set_params(**search.best_params_)
        figures |= {"C": svc.C, "gamma_over_the_usual": float(svc.gamma / usual)}
    fit_seconds = timed(lambda: svc.fit(x, train.y))[0]
    predict_seconds, labels = timed(lambda: svc.predict(new))
    return figures | {
        "test_error": float(np.mean(labels != test.y)),
        "stored_vectors": len(svc.support_),
        "fit_seconds": fit_seconds,
        "predict_seconds": predict_seconds,
    }
