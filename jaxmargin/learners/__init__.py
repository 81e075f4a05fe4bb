"""The library's learners, each as a record that `jaxmargin.fit` and sweeps take."""

from jaxmargin.fitting.record import LEARNERS
from jaxmargin.learners import (
    detector,
    gha,
    hss,
    lvq,
    neighbours,
    prototypes,
    qp,
    regression,
    td_neuron,
    tree,
    tvq,
)
from jaxmargin.learners.gha import GHASettings
from jaxmargin.learners.prototypes import PrototypeSettings
from jaxmargin.learners.regression import RegressionSettings
from jaxmargin.learners.tree import TreeSettings
from jaxmargin.learners.tvq import TVQSettings

__all__ = [
    "LEARNERS",
    "GHASettings",
    "PrototypeSettings",
    "RegressionSettings",
    "TVQSettings",
    "TreeSettings",
]

LEARNERS.update(
    (str(module.LEARNER.name), module.LEARNER)
    for module in (
        prototypes,
        regression,
        tvq,
        lvq,
        td_neuron,
        gha,
        detector,
        qp,
        tree,
        hss,
        neighbours,
    )
)

DEFAULTS = {"tables": "prototypes", "images": "tvq", "quantities": "regression"}
"""The learner that suits each kind of data, if the user names none."""
