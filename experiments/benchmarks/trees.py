"""The trees' accuracy, speed and growth, beside scikit-learn's tree and stree."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxmargin.errors import InputError
from jaxmargin.experiments.benchmarks import measure
from jaxmargin.experiments.benchmarks.measure import (
    Figures,
    in_new_process,
    peak_megabytes,
    race,
    timed,
)
from jaxmargin.io import load_data
from jaxmargin.io.readers import uci
from jaxmargin.sweep.intervals import Estimate
from jaxmargin.trees.presets import PRESETS

SMALL = ("cancer", "iris", "diabetes", "housing", "sonar", "bupa", "heart")
# Accuracy in Murthy, Kasif and Salzberg, JAIR 2, 1994.
OC1_PAPER = {"cancer": 0.962, "iris": 0.947, "housing": 0.824, "diabetes": 0.744}
OC1_MODES: dict[str, dict[str, Any]] = {
    "ours": {},
    "published_search": {"search": "published", "scaling": "none"},
    "axis_parallel": {"restarts": 0},
}

Fold = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def pooled(name: str) -> tuple[np.ndarray, np.ndarray]:
    """All the complete rows of a named set. Housing's class is a price above 21."""
    if name == "ls10":
        x = np.random.default_rng(0).random((2000, 10))
        return x, x[:, :5].sum(1) < x[:, 5:].sum(1)
    data = uci.housing(21.01) if name == "housing" else load_data(name)
    parts: list[Any] = [rows for rows in (data.train, data.test) if rows is not None]
    x, y = np.concatenate([p.x for p in parts]), np.concatenate([p.y for p in parts])
    complete = ~np.isnan(x).any(1)
    return x[complete], y[complete]


def folds(name: str, shuffle: int = 0) -> Iterator[Fold]:
    """Stratified 5-fold splits; for letter, its first 16,000 rows against the rest."""
    from sklearn.model_selection import StratifiedKFold

    x, y = pooled(name)
    splits = StratifiedKFold(5, shuffle=True, random_state=shuffle).split(x, y)
    for a, b in [np.split(np.arange(len(y)), [16_000])] if name == "letter" else splits:
        yield x[a], y[a], x[b], y[b]


def _ours(preset: str, seed: int = 0, **settings: Any) -> Any:
    from jaxmargin.estimators import MarginTreeClassifier

    return MarginTreeClassifier(preset, seed, **settings)


_default = functools.partial(_ours, "accurate")


def _cart(seed: int) -> Any:
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(random_state=seed)


def _tuned_cart(seed: int) -> Any:
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    prices = [0, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03]
    grid = {"criterion": ["gini", "entropy"], "ccp_alpha": prices}
    split = StratifiedKFold(3, shuffle=True, random_state=seed)
    return GridSearchCV(_cart(seed), grid, cv=split)


def _accuracy_and_leaves(model: Any, x: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    return model.score(x, y), getattr(model, "best_estimator_", model).get_n_leaves()


def _scores(
    make: Callable[[int], Any], name: str, seeds: int, runs: int = 1
) -> np.ndarray:
    """The accuracy and leaves for each of `runs` shuffles, fold and seed: (fits, 2)."""
    scores = []
    for shuffle in range(runs):
        for x, y, test_x, test_y in folds(name, shuffle):
            for seed in range(seeds):
                model = make(seed).fit(x, y)
                scores.append(_accuracy_and_leaves(model, test_x, test_y))
    return np.array(scores)


def _score(make: Callable[[int], Any], name: str, seeds: int) -> list[float]:
    """The mean accuracy and leaves."""
    return _scores(make, name, seeds).mean(0).tolist()


def accuracy(repeats: int) -> Figures:
    """Accuracy and leaves by stratified 5-fold, as means over seeds."""
    makers = {preset: functools.partial(_ours, preset) for preset in PRESETS}
    figures = {}
    for learner, make in (makers | {"cart": _cart, "tuned_cart": _tuned_cart}).items():
        scores = {name: _score(make, name, repeats) for name in SMALL}
        scores["small"] = np.mean(list(scores.values()), axis=0).tolist()
        for name in ("satimage", "pendigits", "letter"):
            scores[name] = _score(make, name, repeats)
        figures[learner] = scores
    return figures


def oc1_paper(repeats: int) -> Figures:
    """OC1 by its paper's ten 5-fold runs, and unpruned on LS10: accuracy and leaves."""
    figures: Figures = {name: {"published": a} for name, a in OC1_PAPER.items()}
    figures["ls10"] = {}
    for mode, settings in OC1_MODES.items():
        make = functools.partial(_ours, "oc1", **settings)
        for name in OC1_PAPER:
            accuracies, leaves = _scores(make, name, 1, runs=10).T
            mean, _, half_width = Estimate.of(accuracies, overlap=1 / 4)
            figures[name][mode] = {
                "accuracy": mean,
                "half_width": half_width,
                "leaves": float(leaves.mean()),
            }
        unpruned = functools.partial(make, prune=False)
        figures["ls10"][mode] = _score(unpruned, "ls10", repeats)
    return figures


def speed(repeats: int) -> Figures:
    """Seconds to fit the first fold, beside stree on raw and on standardised rows."""
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    try:
        from stree import Stree
    except ImportError:
        raise InputError("this needs stree: install jaxmargin[bench]") from None

    figures = {}
    for name in ("pendigits", "satimage"):
        x, y, test_x, test_y = next(folds(name))
        models = {preset: _ours(preset) for preset in PRESETS} | {
            "stree": Stree(random_state=0),
            "stree_standardised": make_pipeline(
                StandardScaler(), Stree(random_state=0)
            ),
        }
        entrants = {k: functools.partial(_fit, m, x, y) for k, m in models.items()}
        cold, warm = race(entrants, repeats)
        figures[name] = {
            learner: {
                "accuracy": model.score(test_x, test_y),
                "cold_seconds": cold[learner],
                "warm_seconds": warm[learner],
            }
            for learner, model in models.items()
        }
        for preset in PRESETS:
            for peer in models.keys() - PRESETS.keys():
                figures[name][preset][f"times_{peer}"] = warm[peer] / warm[preset]
    return figures


def letter(repeats: int) -> Figures:
    """The default tree on letter's own split, beside CART with its tuning."""
    fold = next(folds("letter"))
    return _fits(fold, repeats) | {"tuned_cart": _fits(fold, repeats, _tuned_cart)}


def many_categories(repeats: int) -> Figures:
    """The default tree on 5,000 rows with a column of 10, 100 or 1,000 categories."""
    return {str(n): _fits(_with_categories(n), repeats) for n in (10, 100, 1000)}


def _with_categories(n_categories: int, n_rows: int = 5000) -> Fold:
    """Four numbers and a word. Two of the numbers and the word set a class's odds."""
    import pandas as pd

    rng = np.random.default_rng(0)
    # Each half has every category.
    words = rng.permuted(
        np.arange(2 * n_rows).reshape(2, -1) % n_categories, axis=1
    ).ravel()
    numbers, effects = rng.normal(size=(len(words), 4)), rng.normal(size=n_categories)
    logits = 3 * effects[words] + 2 * numbers[:, :2].sum(1)
    y = logits > rng.logistic(size=len(words))
    x = pd.DataFrame(numbers, columns=list("abcd")).assign(
        word=[f"w{i}" for i in words]
    )
    return x[:n_rows], y[:n_rows], x[n_rows:], y[n_rows:]


def _fits(fold: Fold, seeds: int, make: Callable[[int], Any] = _default) -> Figures:
    """The median seconds of a fit, and its mean accuracy and leaves."""
    x, y, test_x, test_y = fold
    seconds, scores = [], []
    for seed in range(seeds):
        model = make(seed)
        seconds.append(timed(functools.partial(_fit, model, x, y))[0])
        scores.append(_accuracy_and_leaves(model, test_x, test_y))
    accuracy, leaves = np.mean(scores, axis=0).tolist()
    return {
        "seconds": float(np.median(seconds)),
        "accuracy": accuracy,
        "leaves": leaves,
    }


def _fit(model: Any, x: np.ndarray, y: np.ndarray) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # liblinear stops short at some nodes.
        model.fit(x, y)


def compilations(repeats: int) -> Figures:
    """Programs compiled by a first fit on pendigits, and its seconds."""
    return {preset: in_new_process(_first_fit, preset) for preset in PRESETS}


def _first_fit(preset: str) -> Figures:
    x, y, *_ = next(folds("pendigits"))
    model = _ours(preset)
    with measure.compilations() as programs:
        seconds = timed(lambda: _fit(model, x, y))[0]
    return {"compilations": len(programs), "seconds": seconds}


def growth(repeats: int) -> Figures:
    """Warm seconds and added memory at 20,000 and 200,000 rows, each in a process."""
    figures = {}
    for preset in PRESETS:
        runs = [in_new_process(_fit_mixture, preset, n) for n in (20_000, 200_000)]
        figures[preset] = {name: [run[name] for run in runs] for name in runs[0]}
    return figures


def _fit_mixture(preset: str, n: int) -> Figures:
    """Fits 30 overlapping Gaussians of 10 classes, in 16 dimensions."""
    rng = np.random.default_rng(0)
    centres, cluster = 1.2 * rng.normal(size=(30, 16)), rng.integers(30, size=n)
    x, y = centres[cluster] + rng.normal(size=(n, 16)), cluster % 10
    model = _ours(preset)
    _fit(model, x[:3000], y[:3000])
    before = peak_megabytes()
    return {
        "rows": n,
        "seconds": timed(lambda: _fit(model, x, y))[0],
        "added_megabytes": peak_megabytes() - before,
        "leaves": model.get_n_leaves(),
    }
