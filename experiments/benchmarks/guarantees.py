"""How tight the certificates are, and whether rejection and sets keep their word."""

import functools
import warnings
from typing import Any

import numpy as np

from jaxmargin import estimators
from jaxmargin.data.frames import rows_like
from jaxmargin.experiments.benchmarks.measure import Figures, timed
from jaxmargin.experiments.benchmarks.tables import split_table, table_paths
from jaxmargin.io import load_data
from jaxmargin.predictors import conformal
from jaxmargin.predictors.counterfactuals import attack
from jaxmargin.predictors.threats import threat_for

_ROWS = 100
_RESAMPLES = 200
_SET_ASIDE = 1000
_GUARANTEE = _COVERAGE = 0.9
_MAKERS = {
    "tvq": estimators.TVQClassifier,
    "tree": estimators.MarginTreeClassifier,
    "planes": estimators.MaxMarginClassifier,
    "prototypes": estimators.PrototypeClassifier,
}


def tightness(repeats: int) -> Figures:
    """The median of the nearest attack's distance over the radius, on 100 new rows.

    Each entry is that ratio, the milliseconds that a radius takes, and how many rows
    had no attack and how many had one inside their radius.
    """
    from sklearn.datasets import load_breast_cancer, load_digits, load_wine
    from sklearn.model_selection import train_test_split

    def split(load: Any) -> Any:
        x, y = load(return_X_y=True)
        return train_test_split(x, y, test_size=0.3, stratify=y, random_state=0)

    on_images = functools.partial(estimators.TVQClassifier, image_shape=(8, 8))
    figures = {"digits": _ratios(on_images, split(load_digits), repeats)}
    tables = {"cancer": split(load_breast_cancer), "wine": split(load_wine)}
    paths = table_paths()
    tables |= {n: split_table(paths[n], False) for n in ("credit", "hpc") if n in paths}
    for name, rows in tables.items():
        figures[name] = {n: _ratios(m, rows, repeats) for n, m in _MAKERS.items()}
    return figures


def _ratios(make: Any, split: Any, seeds: int) -> Figures:
    x, new, y, _ = split
    new = new[:_ROWS]
    found: dict[float, list[Any]] = {2: [], np.inf: []}
    for seed in range(seeds):
        model = make(random_state=seed).fit(x, y)
        schema = model.classifier_.schema
        for norm, runs in found.items():
            certify = functools.partial(model.certified_radius, new, norm)
            certify()  # It may compile.
            seconds, radius = timed(certify)
            rows, threat = rows_like(new, schema)[0], threat_for(schema, norm)
            moved = attack(model.classifier_, rows, schema, threat)
            distance = threat.distance(rows.x, moved)
            with np.errstate(divide="ignore", invalid="ignore"):
                ratio = np.nanmedian(distance / radius)
            faults = np.isinf(distance).sum(), np.sum(distance < radius)
            runs.append([ratio, 1000 * seconds / len(new), *faults])
    return {f"norm_{n}": np.mean(runs, axis=0).tolist() for n, runs in found.items()}


def rejection(repeats: int) -> Figures:
    """Guaranteed rejection and sets over 200 draws of 1,000 rows, beside MAPIE.

    The rows that a model did not train on stand for the population, so each draw's true
    error and coverage are known.
    """
    x, new, y, truth = split_table(table_paths()["credit"], True)
    letter: Any = load_data("letter")
    seen, unseen = letter.train, letter.test
    tasks = {
        "credit": ("prototypes", 0.1, x, y, new, truth),
        "letter": ("tvq", 0.02, seen.x, seen.y, unseen.x, unseen.y),
    }
    figures: Figures = {}
    for name, (kind, target, x, y, new, truth) in tasks.items():
        runs = []
        for seed in range(repeats):
            model = _MAKERS[kind](random_state=seed).fit(x, y)
            numbers = np.searchsorted(model.classes_, truth)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # A draw may leave no level to pick.
                runs.append(_resample(model.predict_proba(new), numbers, target, seed))
        figures[name] = {"model": kind, "target_error": target}
        figures[name] |= {n: float(np.mean([r[n] for r in runs])) for n in runs[0]}
    return figures


def _resample(chances: np.ndarray, y: np.ndarray, target: float, seed: int) -> Figures:
    chances, rng = chances.astype(float), np.random.default_rng(seed)
    sure, right = chances.max(1), chances.argmax(1) == y
    truth, draws = chances[np.arange(len(y)), y], []
    for _ in range(_RESAMPLES):
        own = rng.integers(len(y), size=_SET_ASIDE)
        seen = sure[own], right[own], target
        levels = {
            "guaranteed": conformal.guaranteed_level(*seen, _GUARANTEE),
            "estimated": conformal.estimated_level(*seen, None),
            "mapie": _mapies_level(*seen),
        }
        draw = {}
        for name, level in levels.items():
            kept = sure >= level
            draw[f"{name}_misses"] = np.sum(kept & ~right) > target * kept.sum()
            draw[f"{name}_kept"] = kept.mean()
        aside = conformal.SetAside(n_rows=len(own), truth=np.sort(truth[own]))
        sets = {"sets": chances >= aside.least_probability(_COVERAGE)}
        sets["mapie_sets"] = _mapies_sets(chances, y, own)
        for name, found in sets.items():
            draw[f"{name}_coverage"] = found[np.arange(len(y)), y].mean()
            draw[f"{name}_size"] = found.sum(1).mean()
        draws.append(draw)
    means = {name: np.mean([draw[name] for draw in draws]) for name in draws[0]}
    return {"error": np.mean(~right)} | means


def _mapies_level(sure: np.ndarray, right: np.ndarray, target: float) -> float:
    """The accepted rows' error is 1 less the precision of "this label is right"."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(
        lambda x: np.c_[1 - x, x], "precision", 1 - target, _GUARANTEE
    )
    found = controller.calibrate(sure[:, None], right.astype(int)).best_predict_param
    return conformal.REJECT_ALL if found is None else float(found)


def _mapies_sets(chances: np.ndarray, y: np.ndarray, own: np.ndarray) -> np.ndarray:
    from mapie.classification import SplitConformalClassifier
    from sklearn.base import BaseEstimator, ClassifierMixin

    class Given(ClassifierMixin, BaseEstimator):
        """Its rows are their own probabilities."""

        def fit(self, x: np.ndarray, y: np.ndarray) -> Any:
            self.classes_ = np.arange(x.shape[1])
            return self

        def predict(self, x: np.ndarray) -> np.ndarray:
            return x.argmax(1)

        def predict_proba(self, x: np.ndarray) -> np.ndarray:
            return x

    peer = SplitConformalClassifier(Given().fit(chances, y), _COVERAGE, "lac")
    return peer.conformalize(chances[own], y[own]).predict_set(chances)[1][..., 0]


def typicality(repeats: int) -> Figures:
    """The AUROC with which TVQ tells strange rows from USPS test digits 0 to 4."""
    from sklearn.metrics import roc_auc_score

    usps: Any = load_data("usps")
    known, usual = usps.train.take(usps.train.y < 5), usps.test.x[usps.test.y < 5]
    runs: dict[str, list[Any]] = {}
    for seed in range(repeats):
        model = estimators.TVQClassifier(
            image_shape=(16, 16), guarantee=_GUARANTEE, random_state=seed
        ).fit(known.x, known.y)
        strange = {
            "noise": np.random.default_rng(seed).uniform(-1, 1, usual.shape),
            "times_100": 100 * usual,
            "digits_5_to_9": usps.test.x[usps.test.y >= 5],
        }
        own = model.typicality(usual)
        runs.setdefault("usual_rows_below_0.05", []).append(np.mean(own <= 0.05))
        for name, rows in strange.items():
            is_usual = np.arange(len(own) + len(rows)) < len(own)
            auroc = roc_auc_score(is_usual, np.r_[own, model.typicality(rows)])
            runs.setdefault(name, []).append(auroc)
    return {name: float(np.mean(values)) for name, values in runs.items()}
