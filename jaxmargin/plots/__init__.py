"""Figures. Each function draws on given axes, or on new ones, and returns them."""

from jaxmargin.plots.curves import plot_errors, plot_margins, plot_rejection
from jaxmargin.plots.vectors import plot_centroids, plot_tangents

__all__ = [
    "plot_centroids",
    "plot_errors",
    "plot_margins",
    "plot_rejection",
    "plot_tangents",
]
