"""TVQ's accurate and robust presets on MNIST and letter, beside an SVM."""

import contextlib
import functools
import io
import math
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin.experiments import tvq as script
from jaxmargin.experiments.benchmarks.measure import Figures, in_new_process, timed
from jaxmargin.io import Dataset, load_data, prepare

_RADII = {2: 1.58, math.inf: 0.1}  # For pixels from 0 to 1.
_WHITE = 255
_ACCURATE = "test_error", "stored_vectors", "test_calibration_error"


def mnist(repeats: int) -> Figures:
    """The accurate preset on MNIST, and an RBF SVC on the same preprocessing."""
    with tempfile.TemporaryDirectory() as folder:
        ours = _runs(
            folder,
            repeats,
            (*_ACCURATE, "test_rejected", "test_accepted_error"),
            data="mnist",
            preset="accurate",
            target_error=0.001,
        )
        classifier = jaxmargin.load(Path(folder, "0", "model.npz"))

    def features(x: np.ndarray) -> Any:
        return classifier.preprocessing.apply(classifier.scaling.apply(x))

    return {
        "preprocessing": str(classifier.preprocessing),
        "jaxmargin": ours,
        "svc": _svc(load_data("mnist"), features),
    }


def mnist_time(repeats: int) -> Figures:
    """One whole, cold run of the accurate preset, against SVC's fit on raw pixels."""
    with tempfile.TemporaryDirectory() as folder:
        ours = _runs(folder, 1, ("test_error",), data="mnist", preset="accurate")
        classifier = jaxmargin.load(Path(folder, "0", "model.npz"))
    dataset = load_data("mnist")
    assert dataset.test is not None
    predict = functools.partial(classifier.predict, dataset.test.x)
    cold, *warm = (timed(predict)[0] for _ in range(1 + repeats))
    ours["cold_predict_seconds"] = cold
    ours["warm_predict_seconds"] = statistics.median(warm)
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


def letter(repeats: int) -> Figures:
    """The accurate preset on letter, against an RBF SVC on standardised features."""
    names = *_ACCURATE, "models_per_class", "n_tangents"
    with tempfile.TemporaryDirectory() as folder:
        ours = _runs(folder, repeats, names, data="letter", preset="accurate")
    dataset = load_data("letter")
    return {"jaxmargin": ours, "svc": _svc(dataset, prepare(dataset).scaling.apply)}


def _runs(folder: str, seeds: int, names: tuple[str, ...], **flags: Any) -> Figures:
    """Some metrics of the tvq script, timed from the start of its interpreter."""
    runs = []
    for seed in range(seeds):
        options = script.Options(seed=seed, out=f"{folder}/{seed}", **flags)
        seconds, metrics = timed(functools.partial(in_new_process, _run, options))
        runs.append(metrics | {"cold_script_seconds": seconds})
    figures: Figures = {}
    for name in (*names, "cold_script_seconds"):
        figures[name] = statistics.mean(run[name] for run in runs)
        if seeds > 1:
            figures[f"{name}_by_seed"] = [run[name] for run in runs]
    return figures


def _run(options: script.Options) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()):
        return script.run(options)


def _svc(dataset: Dataset, features: Callable[[np.ndarray], Any]) -> Figures:
    from sklearn.svm import SVC

    train, test = dataset.train, dataset.test
    assert test is not None
    x, new = (np.asarray(features(rows.x), float) for rows in (train, test))
    fit_seconds, svc = timed(lambda: SVC(C=10, cache_size=1000).fit(x, train.y))
    predict_seconds, labels = timed(lambda: svc.predict(new))
    return {
        "test_error": float(np.mean(labels != test.y)),
        "stored_vectors": len(svc.support_),
        "fit_seconds": fit_seconds,
        "predict_seconds": predict_seconds,
    }
