"""Perceptron decision trees: growth, max-margin nodes, and bounds on their error.

A finished `Tree` is a pytree that works under `jit`. Growing one is host code, in
NumPy, since the tree's shape depends on the data.
"""

from jaxmargin.trees.bounds import (
    Bound,
    compression_bound,
    fat_shattering,
    holdout_bound,
    plane_bound,
    tree_bound,
)
from jaxmargin.trees.oblique import oc1
from jaxmargin.trees.presets import Result, fit
from jaxmargin.trees.refinement import accurate
from jaxmargin.trees.shrinkage import shrink
from jaxmargin.trees.tree import Tree
from jaxmargin.trees.widening import FatResult, fat

__all__ = [
    "Bound",
    "FatResult",
    "Result",
    "Tree",
    "accurate",
    "compression_bound",
    "fat",
    "fat_shattering",
    "fit",
    "holdout_bound",
    "oc1",
    "plane_bound",
    "shrink",
    "tree_bound",
]
