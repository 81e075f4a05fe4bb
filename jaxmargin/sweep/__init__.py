"""Sweeps of any learner over settings, seeds and folds."""

from jaxmargin.sweep.driver import run
from jaxmargin.sweep.results import Results
from jaxmargin.sweep.spaces import Range, grid, sample

__all__ = ["Range", "Results", "grid", "run", "sample"]
