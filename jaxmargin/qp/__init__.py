"""Max-margin hyperplanes, with a gap that anyone can check."""

from jaxmargin.qp.pairwise import one_against_one
from jaxmargin.qp.planes import Planes
from jaxmargin.qp.solution import Solution, Status, check
from jaxmargin.qp.solvers import kernel_margin, max_margin, projected_gradient

__all__ = [
    "Planes",
    "Solution",
    "Status",
    "check",
    "kernel_margin",
    "max_margin",
    "one_against_one",
    "projected_gradient",
]
