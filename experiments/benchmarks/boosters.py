"""The prototypes beside CatBoost and the Explainable Boosting Machine, on tables."""

import functools
import importlib
import itertools
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxmargin.experiments.benchmarks.measure import Figures, in_new_process, timed
from jaxmargin.experiments.benchmarks.tables import (
    is_quantity,
    split_table,
    table_paths,
)
from jaxmargin.fitting import split_for
from jaxmargin.fitting.driver import fit
from jaxmargin.predictors.conformal import SetAside

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.base import BaseEstimator

_MOST_SECONDS = 40  # Of CPU time, after which the EBM stops adding to its model.
_LEAST_PROBABILITY = 1e-6


def classes(repeats: int) -> Figures:
    """Prototypes, CatBoost and the EBM on each file in more-tables/."""
    found = _compare("more-tables", ["prototypes", "catboost", "ebm"], repeats)
    ours, peer = found["prototypes"], found["catboost"]
    behind = np.subtract(peer["accuracy"], ours["accuracy"])
    return found | {
        "most_points_behind_catboost": float(100 * behind.max()),
        "lower_log_losses": int(np.less(ours["log_loss"], peer["log_loss"]).sum()),
    }


def quantities(repeats: int) -> Figures:
    """Prototypes, CatBoost, the EBM and boosting on each file in regression/."""
    entrants = ["prototypes", "catboost", "ebm", "boosting"]
    return _compare("regression", entrants, repeats)


def intervals(repeats: int) -> Figures:
    """90% intervals on each file in regression/, beside those of one width."""
    paths, each = table_paths("regression"), []
    for path, seed in itertools.product(paths.values(), range(repeats)):
        x, test_x, y, test_y = split_table(path, one_hot=False)
        data = split_for("regression", (x, y), calibration_fraction=0.2, seed=seed)
        model = fit("regression", data, seed=seed).predictor
        low, high = model.predict_interval(test_x).T
        errors = np.abs(model.predict(x[data.aside]) - y[data.aside])
        reach = SetAside(n_rows=len(errors), errors=np.sort(errors)).most_error(0.9)
        covered = (low <= test_y) & (test_y <= high)
        near = np.abs(model.predict(test_x) - test_y) <= reach
        each.append([covered.mean(), near.mean(), np.mean(high - low) / (2 * reach)])
    names = "coverage", "coverage_of_one_width", "width_over_one_width"
    means = np.reshape(each, (len(paths), repeats, -1)).mean(1).T
    found: Figures = {
        "tables": [*paths],
        **dict(zip(names, means.tolist(), strict=True)),
    }
    return found | {f"mean_{name}": float(np.mean(found[name])) for name in names}


def _compare(folder: str, entrants: list[str], repeats: int) -> Figures:
    """Each entrant has a process of its own. The peers are slow, and get one seed."""
    paths = table_paths(folder)
    found: Figures = {"tables": [*paths]}
    for name in entrants:
        seeds = repeats if name == "prototypes" else 1
        found[name] = in_new_process(scores, name, [*paths.values()], seeds)
    seconds = [found[name]["total_cpu_seconds"] for name in ("prototypes", "catboost")]
    return found | {"cpu_time_over_catboosts": seconds[0] / seconds[1]}


def scores(name: str, paths: list[Path], seeds: int) -> Figures:
    """An entrant's mean scores over seeds, and the CPU time of each first fit."""
    warnings.simplefilter("ignore")
    each = []
    for path in paths:
        split, quantity = split_table(path, name == "boosting"), is_quantity(path)
        runs = [_fit_and_score(name, seed, quantity, *split) for seed in range(seeds)]
        means = {key: float(np.mean([run[key] for run in runs])) for key in runs[0]}
        each.append(means | {"cpu_seconds": runs[0]["cpu_seconds"]})
    found: Figures = {key: [own[key] for own in each] for key in each[0]}
    total = sum(found["cpu_seconds"])
    means = {f"mean_{k}": float(np.mean(v)) for k, v in found.items() if "cpu" not in k}
    return found | means | {"total_cpu_seconds": total}


def _fit_and_score(
    name: str,
    seed: int,
    quantity: bool,
    x: "pd.DataFrame",
    test_x: "pd.DataFrame",
    y: np.ndarray,
    test_y: np.ndarray,
) -> dict[str, float]:
    if name == "catboost":  # It takes no gap among words.
        words = dict.fromkeys(x.select_dtypes(exclude="number"), "missing")
        x, test_x = (
            a.astype(dict.fromkeys(words, object)).fillna(words) for a in (x, test_x)
        )
    began = time.process_time()
    model = _fitted(name, seed, quantity, x, y)
    seconds = time.process_time() - began
    if quantity:
        r2 = 1 - np.mean((model.predict(test_x) - test_y) ** 2) / test_y.var()
        return {"r2": float(r2), "cpu_seconds": seconds}
    true = test_y[:, None] == model.classes_
    chances = np.maximum(
        (model.predict_proba(test_x) * true).sum(1), _LEAST_PROBABILITY
    )
    return {
        "accuracy": float(np.mean(np.ravel(model.predict(test_x)) == test_y)),
        "log_loss": float(-np.log(chances).mean()),
        "cpu_seconds": seconds,
    }


def _fitted(
    name: str, seed: int, quantity: bool, x: "pd.DataFrame", y: np.ndarray
) -> "BaseEstimator":
    """The peers use one thread, so that none of their CPU time is spent waiting."""
    end = time.process_time() + _MOST_SECONDS

    def entrant(module: str, name: str) -> type["BaseEstimator"]:
        kind = "Regressor" if quantity else "Classifier"
        return getattr(importlib.import_module(module), name + kind)

    if name == "catboost":
        quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
        words = [*x.select_dtypes(exclude="number")]
        model = entrant("catboost", "CatBoost")(
            random_seed=seed, cat_features=words, **quiet
        )
        return model.fit(x, y)
    if name == "ebm":
        own = {
            "outer_bags": 2,
            "n_jobs": 1,
            "callback": lambda *_: time.process_time() > end,
        }
        make = entrant("interpret.glassbox", "ExplainableBoosting")
        return make(random_state=seed, **own).fit(x, y)
    if name == "boosting":
        return entrant("sklearn.ensemble", "HistGradientBoosting")(
            random_state=seed
        ).fit(x, y)
    return entrant("jaxmargin.estimators", "Prototype")(random_state=seed).fit(x, y)


def decisions(repeats: int) -> Figures:
    """Credit, where a bad loan costs 5: mean costs, and advice for the refused rows."""
    from jaxmargin.estimators import PrototypeClassifier

    x, test_x, y, test_y = split_table(table_paths()["credit"], one_hot=False)
    costs, runs = np.where(test_y == "bad", 5, 1), []
    for seed in range(repeats):
        plain = PrototypeClassifier(random_state=seed).fit(x, y).classifier_
        model = plain.with_costs({"bad": 5})
        refused = test_x[model.predict(test_x) == "bad"]
        advise = functools.partial(model.counterfactual, target="good", most_changes=3)
        seconds, new = timed(functools.partial(advise, refused))
        found = new.notna().any(axis=1)
        changes = (refused.notna() & (new != refused)).sum(axis=1)[found]
        valid = (model.predict(new[found]) == "good") & (changes <= 3)
        paid = [np.mean((m.predict(test_x) != test_y) * costs) for m in (plain, model)]
        runs.append([*paid, valid.sum() / len(new), changes.mean(), seconds / len(new)])
    names = "cost_without", "cost", "advised", "changes", "seconds_a_row"
    return dict(zip(names, np.mean(runs, 0).tolist(), strict=True))
