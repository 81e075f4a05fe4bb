"""Searching for radii and counterfactuals, in any norm and within bounds.

This is host code in float64. It serves the library's own models, in their own units;
`Classifier` has the same for any model, in the user's units.
"""

from jaxmargin.certify.search import certified_radius, counterfactual

__all__ = ["certified_radius", "counterfactual"]
