"""The learner that `tree_study` sweeps, and what it measures of each tree."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxmargin import Batch, Classifier, Fitted, Learner, Needs, fitting, trees
from jaxmargin.experiments.reports import tree as tree_report
from jaxmargin.fitting.feeds import to_batch
from jaxmargin.io import Dataset, Prepared, Rows, prepare
from jaxmargin.learners.tree import uncentred
from jaxmargin.predictors import twins
from jaxmargin.predictors.foreign_trees import rescaled
from jaxmargin.trees.oblique import SEARCHES, Refinements

SPACES = "raw", "standardised"

# The search that each starts from, and the refinements that it switches.
ABLATIONS = {
    "exact": ("fast", ["histogram"]),
    "no standardising": ("exact", ["shift", "scale"]),
    "no shift": ("exact", ["shift"]),
    "no scale": ("exact", ["scale"]),
    "no centred threshold": ("exact", ["centre"]),
    "any equal move": ("exact", ["cross"]),
    "first of tied axes": ("exact", ["widest"]),
    "unstratified pruning": ("exact", ["stratify"]),
    "standardising alone": ("published", ["shift", "scale"]),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A search or one of the `ABLATIONS`, and the first so many of the `SPACES`."""

    search: str = "fast"
    prune: bool = True
    n_spaces: int = 2


def _refinements(search: str) -> Refinements:
    if search in SEARCHES:
        return SEARCHES[search]
    base, switches = ABLATIONS[search]
    return SEARCHES[base]._replace(
        **{s: not getattr(SEARCHES[base], s) for s in switches}
    )


def _needs(settings: Settings) -> Needs:
    """The paper's methods take the cells as they are."""
    return Needs(
        dtype=np.float64, scaling="none", allow_constant=True, limit_wild=False
    )


def _plan(
    learner: Learner, data: Prepared, settings: Settings, seed: int
) -> fitting.Plan:
    rows = data if _refinements(settings.search).shift else uncentred(data)
    plan = fitting.default_plan(learner, rows, settings, seed)
    return dataclasses.replace(plan, notes=data)


def _fit(key: jax.Array, train: Batch, config: Any, hyper: object) -> trees.Tree:
    seed, search = int(jax.random.key_data(key)[-1]), _refinements(config.search)
    return trees.oc1(
        train.x, train.y, groups=train.lot, seed=seed, prune=config.prune, search=search
    )


@dataclasses.dataclass(frozen=True)
class Widened:
    """One tree, before and after FAT in each space, with its training rows there."""

    spaces: dict[str, tuple[trees.Result, Prepared]]
    dtype = np.dtype(np.float64)

    def predict(self, x: np.ndarray) -> jax.Array:
        """The labels of FAT's tree on the raw features."""
        return twins.of(self.spaces["raw"][0].tree).predict(x)


def _deliver(progress: fitting.Progress, plan: fitting.Plan) -> Fitted:
    raw, grown = plan.notes, plan.data.classifier(progress.kept)
    spaces, found = [raw], {}
    if plan.settings.n_spaces > 1:
        rows = Dataset(train=raw.source, schema=raw.schema, literal=True)
        spaces.append(
            prepare(rows, scaling="per_feature", dtype=float, allow_constant=True)
        )
    for space, data in zip(SPACES, spaces, strict=False):
        tree = rescaled(grown, data.scaling, data.train.x)
        found[space] = trees.Result(grown=tree, fat=trees.fat(tree, data.train.x)), data
    return Fitted.of(progress, plan, raw.classifier(Widened(found)), data=raw)


LEARNER = Learner(
    name="OC1, then FAT",
    settings=Settings,
    needs=_needs,
    plan=_plan,
    fit=_fit,
    deliver=_deliver,
    traced=False,
)


def measures(
    classifier: Classifier, x: np.ndarray, y: np.ndarray, delta: float
) -> dict[str, float]:
    """The study's metric: OC1 against FAT on the test rows, as "SPACE.NAME"."""
    known, found = np.isin(y, classifier.classes), dict[str, float]()
    numbers = np.where(known, np.searchsorted(classifier.classes, y), -1)
    for space, (result, data) in classifier.model.spaces.items():
        test = to_batch(Rows(x=x, y=numbers), data.scaling, float)
        own = _measure(result, dataclasses.replace(data, test=test), delta)
        found |= {f"{space}.{name}": value for name, value in own.items()}
    return found


def _measure(result: trees.Result, data: Prepared, delta: float) -> dict[str, Any]:
    assert result.fat is not None and data.test is not None
    inner = result.tree.inner
    bounds = tree_report.bounds(result, data, delta)
    bounds["oc1_tree"] = tree_report.bounds(
        trees.Result(grown=result.grown), data, delta
    )["tree"]
    old, new = (
        np.asarray(twins.of(t).apply(data.train.x)) for t in (result.grown, result.tree)
    )

    def least(margin: Any) -> float:
        return margin[inner].min() if inner.any() else np.nan

    return {
        "train_rows": data.train.n_rows,
        "test_rows": data.test.n_rows,
        "train_accuracy": 1 - tree_report.misses(result.tree, data.train).mean(),
        "oc1_accuracy": 1 - tree_report.misses(result.grown, data.test).mean(),
        "fat_accuracy": 1 - tree_report.misses(result.tree, data.test).mean(),
        "nodes": int(inner.sum()),
        "rows_moved": int((old != new).sum()),
        "oc1_margin": least(result.fat.old_margin),
        "fat_margin": least(result.tree.margin),
        "gap": result.fat.gap[inner].max(initial=0),
    } | {
        f"{name}_bound": np.nan if bound.value is None else bound.value
        for name, bound in bounds.items()
    }
