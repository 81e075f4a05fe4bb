"""The whole model: principal axes, then a target detector."""

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.containers import container, stored
from jaxmargin.errors import InputError
from jaxmargin.gha import Components
from jaxmargin.visual_search.detector import Detector


@stored("SearchModel")
@container
class SearchModel:
    """Tells whether a display holds a target. It can go in a `jaxmargin.Classifier`.

    Attributes:
      axes: What compresses a row of pixels.
      detector: What judges the coordinates.
    """

    axes: Components
    detector: Detector

    @property
    def n_features(self) -> int:
        """The number of pixels."""
        return len(self.axes.mean)

    @property
    def n_classes(self) -> int:
        """Absent and present."""
        return 2

    @property
    def dtype(self) -> np.dtype:
        """The type that the model computes in."""
        return self.axes.mean.dtype

    def predict(self, x: ArrayLike) -> Array:
        """Says whether each display holds a target.

        Args:
          x: Flattened displays, (rows, pixels), in which white is 1 and black is 0.

        Returns:
          1 for a target, 0 for none, and -1 for a row that is not finite, as (rows,).
        """
        return self.detector.predict(self.axes.project(x))

    def validate(self) -> None:
        """Raises unless the detector takes what the axes give."""
        if len(self.axes.vectors) != len(self.detector.offset):
            raise InputError("the detector does not have one input for each axis")
