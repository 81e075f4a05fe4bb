"""A finished run, as the sections of its page see it."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxmargin import Classifier, Fitted
from jaxmargin.experiments.common.data_flags import TrainingFlags
from jaxmargin.experiments.reports.explanations import has_summary
from jaxmargin.fitting import Split


@dataclasses.dataclass(frozen=True)
class Run:
    """A trained model, with its data and what was measured.

    Attributes:
      options: The script's flags.
      fitted: What training gave.
      data: What it was given.
      metrics: The entries of `metrics.json`.
      folder: Where the figures are, or go.
      examples: Whether the script's own --examples was given.
    """

    options: TrainingFlags
    fitted: Fitted
    data: Split
    metrics: Mapping[str, Any]
    folder: Path
    examples: bool = False

    @property
    def classifier(self) -> Classifier:
        """The model, if it classifies."""
        return self.fitted.predictor

    @property
    def part(self) -> str:
        """The part that the model is judged on."""
        return "test" if "test" in self.data.parts else "train"

    @property
    def shows_rows(self) -> bool:
        """Whether --examples was given, to the script or to a prototype model."""
        model = self.fitted.predictor
        kept = has_summary(model) and model.model.summary.nearest.size > 0
        return kept or self.examples

    def rows_of(self, part: str, most: float = math.inf) -> str:
        """Words for a part's rows, of which a figure may have taken only so many."""
        size, name = self.data.sizes[part], part.replace("train", "training")
        return f"a sample of {most:,} of " * (most < size) + f"the {size:,} {name} rows"
