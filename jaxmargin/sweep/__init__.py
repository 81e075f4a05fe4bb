"""Sweeps of any learner over settings, seeds and folds."""

from jaxmargin.fitting.record import Learner
from jaxmargin.learners import LEARNERS
from jaxmargin.sweep.driver import run
from jaxmargin.sweep.results import Results
from jaxmargin.sweep.spaces import Range, grid, sample

__all__ = ["LEARNERS", "Learner", "Range", "Results", "grid", "run", "sample"]
