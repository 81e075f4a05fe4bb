"""Accuracy and speed on tables, beside a random forest and gradient boosting."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin.errors import TrainingWarning
from jaxmargin.experiments.benchmarks.measure import (
    Figures,
    data_paths,
    in_new_process,
    peak_megabytes,
    timed,
)
from jaxmargin.experiments.benchmarks.trees import folds

Makers = Mapping[str, Callable[..., Any]]

_PEERS = "forest", "boosting"


def _makers(*names: str) -> Makers:
    """Each entrant's class. All of them keep their defaults."""
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

    from jaxmargin import estimators

    makers = {
        "prototypes": estimators.PrototypeClassifier,
        "regression": estimators.PrototypeRegressor,
        "tvq": estimators.TVQClassifier,
        "tree": estimators.MarginTreeClassifier,
        "forest": RandomForestClassifier,
        "boosting": HistGradientBoostingClassifier,
    }
    return {name: makers[name] for name in names}


def table_paths(folder: str = "tables") -> dict[str, Path]:
    """The files in a data folder, by name. The last column of each is its label."""
    paths = data_paths(folder, "*.csv", "*.csv.gz")
    return {path.name.partition(".")[0]: path for path in paths}


def is_quantity(path: Path) -> bool:
    """Whether a table lies in the folder of those whose label is a number."""
    return path.parent.name == "regression"


def split_table(path: Path, one_hot: bool) -> list[Any]:
    """70% to train on, stratified by any classes, as x, test x, y and test y."""
    import pandas as pd
    from sklearn.model_selection import train_test_split

    frame = pd.read_csv(path)
    x, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    x = pd.get_dummies(x).to_numpy(float) if one_hot else x
    classes = None if is_quantity(path) else y
    return train_test_split(x, y, test_size=0.3, stratify=classes, random_state=0)


def _measure(
    make: Callable[..., Any], split: Any, seeds: int, compiles: bool
) -> Figures:
    """Mean scores over seeds, and median times. A fit that compiles is not timed."""
    from sklearn.metrics import log_loss

    x, test_x, y, test_y = split

    def run(seed: int) -> list[float]:
        model = make(random_state=seed)
        fit_seconds = timed(lambda: model.fit(x, y))[0]
        predict_seconds, labels = timed(lambda: model.predict(test_x))
        loss = log_loss(test_y, model.predict_proba(test_x), labels=model.classes_)
        return [np.mean(labels == test_y), loss, fit_seconds, predict_seconds]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TrainingWarning)
        warnings.filterwarnings("ignore", ".*categories that training did not see")
        runs = np.array([run(seed) for seed in [0] * compiles + [*range(seeds)]])[
            compiles:
        ]
    values = [*runs[:, :2].mean(0).tolist(), *np.median(runs[:, 2:], axis=0).tolist()]
    names = "accuracy", "log_loss", "warm_fit_seconds", "predict_seconds"
    return dict(zip(names, values, strict=True))


def _compare(makers: Makers, seeds: int) -> Figures:
    """Each entrant's figures on every table, with mean scores and total times."""
    paths = table_paths()
    found: dict[str, list[Figures]] = {name: [] for name in makers}
    for path in paths.values():  # The entrants take turns, as in `race`.
        for name, make in makers.items():
            is_peer = name in _PEERS
            found[name].append(
                _measure(make, split_table(path, is_peer), seeds, not is_peer)
            )
    figures: Figures = {"tables": list(paths)}
    for name, each in found.items():
        figures[name] = {key: [own[key] for own in each] for key in each[0]}
        for key, values in list(figures[name].items()):
            word, count = ("total", 1) if "seconds" in key else ("mean", len(values))
            figures[name][f"{word}_{key}"] = sum(values) / count
    return figures


def prototypes(repeats: int) -> Figures:
    """The prototype learner, the forest and boosting on each file in tables/."""
    figures = _compare(_makers("prototypes", *_PEERS), repeats)
    ours, forest, boosting = (figures[name] for name in ("prototypes", *_PEERS))
    wins = np.greater(ours["accuracy"], boosting["accuracy"])
    return figures | {
        "tables_won_against_boosting": int(wins.sum()),
        "fit_time_over_boostings": ours["total_warm_fit_seconds"]
        / boosting["total_warm_fit_seconds"],
        "predict_time_over_the_forests": ours["total_predict_seconds"]
        / forest["total_predict_seconds"],
    }


def tvq(repeats: int) -> Figures:
    """Default TVQ on each file in tables/."""
    return _compare(_makers("tvq"), repeats)


def tree(repeats: int) -> Figures:
    """The default tree on each file in tables/."""
    return _compare(_makers("tree"), repeats)


def letter(repeats: int) -> Figures:
    """The prototype learner, the forest and boosting on letter's own split."""
    x, y, test_x, test_y = next(folds("letter"))
    return {
        name: _measure(make, (x, test_x, y, test_y), repeats, name not in _PEERS)
        for name, make in _makers("prototypes", *_PEERS).items()
    }


def growth(repeats: int, quantity: bool = False) -> Figures:
    """Prototypes: seconds and added memory at 100,000 and 1,000,000 rows."""
    runs = [in_new_process(_fit_mixture, n, quantity) for n in (100_000, 1_000_000)]
    return {name: [run[name] for run in runs] for name in runs[0]}


def regression_growth(repeats: int) -> Figures:
    """The same, for prototypes that predict a quantity."""
    return growth(repeats, quantity=True)


def _fit_mixture(n: int, quantity: bool) -> Figures:
    """Fits 30 overlapping Gaussians of 3 classes in 16 columns, with 2% of gaps.

    The time includes compiling. The memory is what a fit adds to that of a small one.
    """
    rng = np.random.default_rng(0)
    centres = 0.8 * rng.normal(size=(30, 16))
    cluster = rng.integers(30, size=n + 10_000)
    x, y = rng.standard_normal((len(cluster), 16), np.float32), cluster % 3
    for j, column in enumerate(x.T):
        column += centres[cluster, j]
        column[rng.random(len(x)) < 0.02] = np.nan
    name = "regression" if quantity else "prototypes"
    labels = y + rng.normal(0, 0.1, len(y)) if quantity else y
    model = _makers(name)[name]().fit(x[:3000], labels[:3000])
    before = peak_megabytes()
    return {
        "rows": n,
        "seconds": timed(lambda: model.fit(x[:n], labels[:n]))[0],
        "added_megabytes": peak_megabytes() - before,
        "r2" if quantity else "accuracy": model.score(x[n:], labels[n:]),
    }
