"""The library's learners, each as a record that `jaxmargin.fit` and sweeps take."""

from jaxmargin.fitting.record import LEARNERS
from jaxmargin.learners import (
    detector,
    gha,
    hss,
    lvq,
    neighbours,
    qp,
    td_neuron,
    tree,
    tvq,
)
from jaxmargin.learners.gha import GHASettings
from jaxmargin.learners.tree import TreeSettings
from jaxmargin.learners.tvq import TVQSettings

__all__ = ["LEARNERS", "GHASettings", "TVQSettings", "TreeSettings"]

LEARNERS.update(
    (str(module.LEARNER.name), module.LEARNER)
    for module in (tvq, lvq, td_neuron, gha, detector, qp, tree, hss, neighbours)
)
