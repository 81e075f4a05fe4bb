"""Figures. Each function draws on given axes, or on new ones, and returns them."""

from jaxmargin.plots.curves import plot_errors, plot_margins, plot_rejection
from jaxmargin.plots.trees import plot_regions, plot_tree
from jaxmargin.plots.vectors import plot_centroids, plot_tangents

__all__ = [
    "plot_centroids",
    "plot_errors",
    "plot_margins",
    "plot_regions",
    "plot_rejection",
    "plot_tangents",
    "plot_tree",
]
