"""Cohen and Ruppin's model of visual search (NIPS 1997): PCA, then a detector."""

from jaxmargin.visual_search import detector
from jaxmargin.visual_search.design import CONDITIONS, SLOPES, Design
from jaxmargin.visual_search.displays import Condition, draw, make_condition
from jaxmargin.visual_search.exact import exact_pca
from jaxmargin.visual_search.items import Stimulus, make_items
from jaxmargin.visual_search.measures import affine_margin, d_prime, deviations
from jaxmargin.visual_search.model import SearchModel
from jaxmargin.visual_search.study import Findings, run_study

__all__ = [
    "CONDITIONS",
    "SLOPES",
    "Condition",
    "Design",
    "Findings",
    "SearchModel",
    "Stimulus",
    "affine_margin",
    "d_prime",
    "detector",
    "deviations",
    "draw",
    "exact_pca",
    "make_condition",
    "make_items",
    "run_study",
]
