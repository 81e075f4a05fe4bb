"""The record of the perceptron decision trees."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin import trees
from jaxmargin.errors import check_number
from jaxmargin.fitting.driver import Fitted, finished
from jaxmargin.fitting.plans import Plan, default_plan
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.progress import Progress
from jaxmargin.fitting.record import Learner, Needs, error
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.predictors import twins
from jaxmargin.predictors.foreign_trees import rescaled
from jaxmargin.training import Batch
from jaxmargin.trees.impurities import IMPURITIES

# A plane with more coefficients sorts more rows by chance.
_ROWS_A_FEATURE = 2.0
_MOST_SHRINKAGE = 100.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class TreeSettings:
    """A tree's settings. Those left as None keep the preset's values."""

    preset: str = setting(
        "accurate",
        "accurate, oc1, or fat (OC1, then FAT).",
        grid=("accurate", "oc1", "fat"),
    )
    fat: bool = setting(False, "Give the finished tree max-margin planes (FAT).")
    prune: bool | None = setting(
        None, "On by default. If off, the tree grows until no training error is left."
    )
    impurity: str | None = setting(None, f"OC1: one of {', '.join(IMPURITIES)}.")
    restarts: int | None = setting(
        None, "OC1: hill climbs at each node; 20 by default."
    )
    jumps: int | None = setting(None, "OC1: random jumps at a minimum; 5 by default.")
    search: str | None = setting(
        None,
        "OC1: fast (default), exact, or published. The last has none of this library's "
        "refinements; with `scaling` set to none, it is the algorithm of OC1's paper.",
    )
    prune_fraction: float | None = setting(
        None, "OC1: the share of rows held out for pruning; 0.1 by default."
    )
    rounds: int | None = setting(
        None, "accurate: how often to prune, grow again and refit; 3 by default."
    )
    shrinkage: float | None = setting(
        None,
        "How far a leaf's probabilities move toward its ancestors', as a number of "
        "rows. By default 2 for each feature, up to 100; 0 keeps its own frequencies.",
    )


def needs(settings: TreeSettings) -> Needs:
    """A thin margin is lost in float32, and constant rows make a leaf.

    OC1 is the paper's method, and takes its cells as they are.
    """
    tame = settings.preset == "accurate"
    return Needs(dtype=np.float64, allow_constant=True, limit_wild=tame)


def configure(train: Batch, **settings: Any) -> tuple[TreeSettings, None]:
    """Checks the values, by growing a tree that has nothing to split."""
    config = resolve(TreeSettings, settings)
    if config.shrinkage is not None:
        check_number("shrinkage", config.shrinkage)
    trees.fit(np.zeros((1, 1)), np.zeros(1, int), seed=0, **_for_growing(config))
    return config, None


def _for_growing(config: TreeSettings) -> dict[str, Any]:
    return vars(_without_fat(config)) | {"fat": None, "shrinkage": None}


def fit(key: Array, train: Batch, config: TreeSettings, hyper: None) -> trees.Tree:
    """Grows the tree that `trees.fit` does with the key's seed, and shrinks it."""
    rows = min(_ROWS_A_FEATURE * train.x.shape[1], _MOST_SHRINKAGE)
    rows = rows if config.shrinkage is None else float(config.shrinkage)
    x, y, weight = map(np.asarray, (train.x, train.y, train.weight))
    *_, high, low = np.asarray(jax.random.key_data(key)).tolist()
    seed, given = high << 32 | low, _for_growing(config)
    grown = trees.fit(x, y, weight, seed=seed, groups=train.lot, **given).tree
    grown = trees.shrink(grown, rows * weight[weight > 0].mean())
    return _result(grown, train, config).tree


def score(tree: trees.Tree, rows: Batch, *_: Any) -> dict[str, Any]:
    """Of trees with equal errors, the smaller is better."""
    return {"error": error(twins.of(tree), rows), "leaves": tree.n_leaves}


def plan(learner: Learner, data: Prepared, settings: TreeSettings, seed: int) -> Plan:
    """Plans to grow the tree, and leaves FAT to `deliver`. The notes are the rows."""
    rows = uncentred(data) if settings.search == "published" else data
    growing = default_plan(learner, rows, _without_fat(settings), seed)
    return dataclasses.replace(growing, settings=settings, notes=data)


def deliver(progress: Progress, plan: Plan) -> Fitted:
    """Applies any FAT. The detail `result`, a `trees.Result`, has both trees."""
    data, grown = plan.notes, finished(progress, plan)
    if plan.data is not data:
        rows = np.asarray(data.train.x)[np.asarray(data.train.weight) > 0]
        grown = rescaled(plan.data.classifier(grown), data.scaling, rows)
    result = _result(grown, data.train, plan.settings)
    return Fitted.of(
        progress,
        plan,
        data.classifier(result.tree),
        state=result.tree,
        config=plan.settings,
        data=data,
        details={"result": result},
    )


def uncentred(data: Prepared) -> Prepared:
    """The same rows around the user's origin, on which the published OC1 depends."""
    offset, gain = data.scaling.offset, data.scaling.gain
    parts: dict[str, Any] = {
        name: dataclasses.replace(rows, x=np.asarray(rows.x) + offset * gain)
        for name, rows in data.parts.items()
    }
    scaling = dataclasses.replace(data.scaling, offset=np.zeros_like(offset))
    return dataclasses.replace(data, scaling=scaling, **parts)


def _without_fat(settings: TreeSettings) -> TreeSettings:
    preset = "oc1" if settings.preset == "fat" else settings.preset
    return dataclasses.replace(settings, preset=preset, fat=False)


def _result(grown: trees.Tree, train: Batch, settings: TreeSettings) -> trees.Result:
    if not (settings.fat or settings.preset == "fat"):
        return trees.Result(grown=grown)
    return trees.Result(grown=grown, fat=trees.fat(grown, train.x, train.weight))


LEARNER = Learner(
    name="tree",
    settings=TreeSettings,
    needs=needs,
    configure=configure,
    fit=fit,
    traced=False,
    score=score,
    plan=plan,
    deliver=deliver,
)
