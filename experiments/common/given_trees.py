"""A learner that reads its tree from an OC1 file, in place of growing one."""

import dataclasses

import numpy as np

from jaxmargin import InputError, Learner, Needs, trees
from jaxmargin.experiments.common.cli import log
from jaxmargin.fitting import Plan
from jaxmargin.io import Prepared, read_dt
from jaxmargin.learners import TreeSettings
from jaxmargin.learners import tree as records
from jaxmargin.predictors import twins
from jaxmargin.predictors.foreign_trees import rescaled


def reading(path: str) -> Learner:
    """The tree's record, with the file's tree as the one that it grows."""

    def plan(
        learner: Learner, data: Prepared, settings: TreeSettings, seed: int
    ) -> Plan:
        growing = records.plan(learner, data, settings, seed)
        return growing.starting_from(_imported(path, data))

    def needs(settings: TreeSettings) -> Needs:
        return dataclasses.replace(records.needs(settings), limit_wild=False)

    return dataclasses.replace(records.LEARNER, plan=plan, needs=needs)


def _imported(path: str, data: Prepared) -> trees.Tree:
    """The file's tree in the data's scaled space. Category i is the i-th label."""
    classifier = read_dt(path, data.classes.tolist())
    if (d := classifier.schema.n_features) != data.schema.n_features:
        raise InputError(
            f"{path} has {d} features, and the data {data.schema.n_features}"
        )
    tree = rescaled(classifier, data.scaling, data.train.x)
    seen = np.zeros(tree.counts.shape, bool)
    seen[np.asarray(twins.of(tree).apply(data.train.x)), np.asarray(data.train.y)] = (
        True
    )
    if strays := np.count_nonzero(seen & (tree.counts < 1e-15)):
        log(
            f"warning: in {strays} places a class reaches a leaf that has none of it "
            f"in {path}; is --data what the tree was grown on?"
        )
    return tree
