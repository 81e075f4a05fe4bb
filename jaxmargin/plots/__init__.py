"""Figures. Each function draws on given axes, or on new ones, and returns them."""

from jaxmargin.plots.components import plot_components, plot_spectra
from jaxmargin.plots.counterfactuals import plot_counterfactuals
from jaxmargin.plots.curves import (
    plot_certified,
    plot_errors,
    plot_margins,
    plot_rejection,
)
from jaxmargin.plots.effects import plot_effects
from jaxmargin.plots.explanations import plot_explanation
from jaxmargin.plots.prototypes import plot_map, plot_prototypes, plot_relevance
from jaxmargin.plots.search import plot_display
from jaxmargin.plots.sweeps import plot_sweep, plot_sweep_map
from jaxmargin.plots.trees import plot_regions, plot_tree
from jaxmargin.plots.vectors import plot_centroids, plot_tangents

__all__ = [
    "plot_centroids",
    "plot_certified",
    "plot_components",
    "plot_counterfactuals",
    "plot_display",
    "plot_effects",
    "plot_errors",
    "plot_explanation",
    "plot_map",
    "plot_margins",
    "plot_prototypes",
    "plot_regions",
    "plot_rejection",
    "plot_relevance",
    "plot_spectra",
    "plot_sweep",
    "plot_sweep_map",
    "plot_tangents",
    "plot_tree",
]
