"""TVQ's accuracy, speed and memory on USPS and MNIST."""

import collections
import functools
import importlib.util
import statistics
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxmargin
from jaxmargin import tangent
from jaxmargin.experiments.benchmarks.measure import (
    Figures,
    in_new_process,
    peak_megabytes,
    race,
    run_script,
)
from jaxmargin.io import load_data, prepare
from jaxmargin.tangent import tvq
from jaxmargin.training import Batch

_ONE_BY_15: dict[str, Any] = {"models_per_class": 1, "n_tangents": 15}


def _error(labels: Any, truth: Any) -> float:
    return float(np.mean(np.asarray(labels) != np.asarray(truth)))


def noisy_table(repeats: int) -> Figures:
    """Default TVQ on five draws of a table that is mostly noise, and with no cap."""
    from jaxmargin.estimators import TVQClassifier

    ways: dict[str, Any] = {"default": {}, "no cap": {"max_replicas": np.inf}}
    found: dict[str, list[float]] = collections.defaultdict(list)
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(23_000, 10))
        y = 0.6 * (x[:, 0] + x[:, 1]) + rng.logistic(size=len(x)) > 2.4
        (x, new), (y, truth) = np.split(x, [3000]), np.split(y, [3000])
        found["majority_error"].append(float(truth.mean()))
        for name, settings in ways.items():
            model = TVQClassifier(random_state=seed, **settings).fit(x, y)
            found[f"{name}, error"].append(_error(model.predict(new), truth))
            chance = float(model.predict_proba(new)[:, 1].mean())
            found[f"{name}, mean probability"].append(chance)
    return {name: statistics.mean(values) for name, values in found.items()}


def mnist(repeats: int) -> Figures:
    """The whole tvq script on MNIST at 4 x 12, each seed in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        flags = {"data": "mnist", "models_per_class": 4, "n_tangents": 12}
        runs = [
            run_script("tvq", seed=i, out=f"{folder}/{i}", **flags)
            for i in range(repeats)
        ]
        model = Path(folder, "0", "model.npz")
        peaks = {n: in_new_process(_prediction_memory, model, n) for n in (1, 10)}
    errors = [run["test_error"] for run in runs]
    return {
        "test_error": statistics.mean(errors),
        "by_seed": errors,
        "cold_script_seconds": statistics.median(run["run_seconds"] for run in runs),
        "peak_megabytes": max(run["peak_megabytes"] for run in runs),
        "predict_megabytes_besides_input": {
            f"{10_000 * copies} rows": peak for copies, peak in peaks.items()
        },
    }


def _prediction_memory(model: Path, copies: int) -> float:
    test = load_data("mnist").test
    assert test is not None
    x = np.tile(test.x, (copies, 1))
    jaxmargin.load(model).predict(x)
    return peak_megabytes() - x.nbytes / 1e6


def gtlvq(models: int, tangents: int, epochs: int) -> Any:
    """prosemble's GTLVQ, with a sigmoid loss and batches of 128.

    Its class-mean start gives just one model a class, so several get its default start.
    """
    from prosemble.core.activations import sigmoid_beta
    from prosemble.models import GTLVQ

    return GTLVQ(
        n_prototypes_per_class=models,
        subspace_dim=tangents,
        prototypes_initializer="class_mean" if models == 1 else None,
        transfer_fn=sigmoid_beta,
        batch_size=128,
        max_iter=epochs,
        lr=0.003,
    )


def epoch_speed(repeats: int) -> Figures:
    """A warm USPS epoch at 1 x 15 and batch 128, against prosemble's GTLVQ.

    prosemble compiles at every fit. For both, a warm epoch is therefore the time that
    a fit of 60 epochs takes beyond one of 10, over 50.
    """
    dataset = load_data("usps")
    data = prepare(dataset)
    models: dict[str, Any] = {}
    assert dataset.test is not None and dataset.train.y is not None

    def ours(epochs: int) -> object:
        config, hyper = tangent.configure(
            data.train, epochs=epochs, batch_size=128, **_ONE_BY_15
        )
        result = tvq.fit(jax.random.key(0), data.train, config, hyper)
        models["jaxmargin"] = data.classifier(result.model)
        return result

    def theirs(epochs: int) -> object:
        model = models["prosemble"] = gtlvq(1, 15, epochs)
        return model.fit(dataset.train.x, dataset.train.y).prototypes_

    fits = {"jaxmargin": ours, "prosemble": theirs}
    figures: Figures = {}
    if importlib.util.find_spec("prosemble") is None:
        del fits["prosemble"]
        figures["prosemble"] = "not installed; it comes with the bench extra"
    entrants = {
        f"{name} {epochs}": functools.partial(fit, epochs)
        for epochs in (60, 10)
        for name, fit in fits.items()
    }
    cold, warm = race(dict(reversed(entrants.items())), repeats)
    for name in fits:
        figures[name] = {
            "warm_epoch_seconds": (warm[f"{name} 60"] - warm[f"{name} 10"]) / 50,
            "cold_60_epochs_seconds": cold[f"{name} 60"],
            "warm_60_epochs_seconds": warm[f"{name} 60"],
            "test_error": _error(models[name].predict(dataset.test.x), dataset.test.y),
        }
    if "prosemble" in fits:
        mine, other = (figures[name]["warm_epoch_seconds"] for name in fits)
        figures["speedup"] = other / mine
    return figures


def fit_speed(repeats: int) -> Figures:
    """A warm `TVQClassifier.fit` of 100 epochs on USPS at 1 x 15, against prosemble.

    Ours is timed whole. prosemble compiles at every fit, so its epoch is the time that
    a fit of 60 epochs takes beyond one of 10, over 50.
    """
    from jaxmargin.estimators import TVQClassifier

    train = load_data("usps").train

    def ours(calibrate: bool) -> object:
        model = TVQClassifier(epochs=100, calibrate=calibrate, **_ONE_BY_15)
        return model.fit(train.x, train.y).classifier_.model

    def theirs(epochs: int) -> object:
        return gtlvq(1, 15, epochs).fit(train.x, train.y).prototypes_

    own = {"calibrated": True, "uncalibrated": False}
    entrants = {name: functools.partial(ours, on) for name, on in own.items()}
    if importlib.util.find_spec("prosemble"):
        entrants |= {str(n): functools.partial(theirs, n) for n in (10, 60)}
    cold, warm = race(entrants, repeats)
    figures: Figures = {"cold_fit_seconds": cold["calibrated"]}
    figures["warm_epoch_seconds"] = epoch = {name: warm[name] / 100 for name in own}
    if "60" not in warm:
        return figures | {"prosemble": "not installed; it comes with the bench extra"}
    epoch["prosemble"] = (warm["60"] - warm["10"]) / 50
    return figures | {"speedup": {n: epoch["prosemble"] / epoch[n] for n in own}}


def predict_speed(repeats: int) -> Figures:
    """Raw USPS test rows to labels at 1 x 15, against an RBF SVC with C = 10."""
    from sklearn.svm import SVC

    dataset = load_data("usps")
    data, test = prepare(dataset), dataset.test
    assert test is not None
    config, hyper = tangent.configure(data.train, **_ONE_BY_15)
    result = tvq.fit(jax.random.key(0), data.train, config, hyper)
    svc = SVC(C=10).fit(dataset.train.x, dataset.train.y)
    models = {"jaxmargin": data.classifier(result.model), "svc": svc}
    vectors = {"jaxmargin": int(result.model.n_vectors), "svc": len(svc.support_)}
    entrants = {
        name: functools.partial(m.predict, test.x) for name, m in models.items()
    }
    cold, warm = race(entrants, 5 * repeats)
    figures: Figures = {
        name: {
            "cold_seconds": cold[name],
            "warm_seconds": warm[name],
            "test_error": _error(entrants[name](), test.y),
            "vectors": vectors[name],
        }
        for name in models
    }
    return figures | {"speedup": warm["svc"] / warm["jaxmargin"]}


def full_batch_rate(repeats: int) -> Figures:
    """The FLOP rate of the paper's step on USPS at 1 x 15, against `jnp.matmul`.

    Only the step's two large products count as its work.
    """
    data: Batch = prepare(load_data("usps")).train
    config, hyper = tangent.configure(data, preset="paper", **_ONE_BY_15)
    state = tvq.init(jax.random.key(0), data, config, hyper)
    stacked = state.model.vectors.reshape(-1, data.x.shape[1]).T
    square = jax.random.normal(jax.random.key(0), (2048, 2048))
    product, steps = 2 * data.x.size * stacked.shape[1], 20
    matmul = functools.partial(jnp.matmul, precision="highest")
    work = {
        "step": 2 * product * steps,
        "matmul_2048": 2 * 2048**3 * 2,
        "matmul_same_shape": product * steps,
    }
    cold, warm = race(
        {
            "step": lambda: jaxmargin.run(tvq.step, state, data, config, hyper, steps),
            "matmul_2048": lambda: [matmul(square, square) for _ in range(2)],
            "matmul_same_shape": lambda: [
                matmul(data.x, stacked).block_until_ready().shape for _ in range(steps)
            ],
        },
        5 * repeats,
    )
    rates = {name: work[name] / warm[name] / 1e9 for name in work}
    return {
        "cold_20_steps_seconds": cold["step"],
        "warm_step_seconds": warm["step"] / steps,
        "gigaflops": rates,
        "share_of_matmul_2048": rates["step"] / rates["matmul_2048"],
        "share_of_matmul_same_shape": rates["step"] / rates["matmul_same_shape"],
    }
