"""Training a classifier on a file that is larger than memory.

A sample of the rows stands for the file in all but the training steps and the final
scores: it gives the sizes, the first models, the calibration and the figures.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxmargin._holdout import draw
from jaxmargin.data.dataset import Dataset, Rows, blocks, copy_rows, gather_rows
from jaxmargin.data.scaling import Scaling
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.prepare import Prepared, Split, split
from jaxmargin.predictors.classifier import Classifier, map_rows
from jaxmargin.training import Batch

SAMPLE_ROWS = 2**14
_SAMPLE_CELLS = 2**24
_LEAST_OF_A_CLASS = 256


@dataclasses.dataclass(frozen=True, kw_only=True)
class MappedFeed(Feed):
    """All the rows of a file. Those that are held out have a weight of 0.

    Attributes:
      rows: The mapped features, with class numbers and weights.
      scaling: The map from the file's units.
      transform: What is then done to the rows.
    """

    rows: Rows
    scaling: Scaling
    transform: Callable[[Any], Any]

    @property
    def shape(self) -> tuple[int, ...]:
        """The file's rows and features."""
        return self.rows.x.shape

    @property
    def mapped(self) -> bool:
        """Always."""
        return True

    def read(self, index: np.ndarray) -> Batch:
        """The rows with these numbers, scaled and transformed."""
        rows: Any = self.rows
        x, weight = self.scaling.apply(gather_rows(rows.x, index)), rows.weight[index]
        x[weight == 0] = 0
        fields: dict[str, Any] = {
            "x": np.asarray(self.transform(x)),
            "y": rows.y[index],
            "weight": weight,
            "index": index.astype(np.int32),
        }
        return Batch(**fields)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mapped:
    """What `prepare_mapped` returns.

    Attributes:
      sample: Some rows of each part. A class keeps its total weight.
      whole: Which of the file's rows are in which part.
      sampled: The file's row for each training row of the sample.
    """

    sample: Prepared
    whole: Split
    sampled: np.ndarray

    def feed(
        self, sample: Batch, transform: Callable[[Any], Any], mesh: Mesh | None
    ) -> MappedFeed:
        """The training rows, less any to which `sample` has since given no weight."""
        whole, (rows, mask) = self.whole, self.whole.parts["train"]
        weight = (rows.weight * mask).astype(np.float32)
        weight[self.sampled[np.asarray(sample.weight) == 0]] = 0
        rows = dataclasses.replace(rows, weight=weight)
        return MappedFeed(
            rows=rows, scaling=whole.scaling, transform=transform, mesh=mesh
        )

    def confusions(self, classifier: Classifier) -> dict[str, np.ndarray]:
        """For each part, a count of all its rows by true and by predicted class."""
        size = len(self.whole.classes) + len(self.whole.test_only)
        found = {}
        for name, (rows, mask) in self.whole.parts.items():
            assert rows.y is not None
            matrix = found[name] = np.zeros((size, size), int)
            for block in blocks(rows.x):
                if mask[block].any():
                    x = copy_rows(rows.x, block)[mask[block]]
                    some = Rows(x=x, source=rows.source)
                    guess = map_rows(classifier, some, classifier.schema)[0]
                    np.add.at(matrix, (rows.y[block][mask[block]], guess), 1)
        return found


def prepare_mapped(dataset: Dataset, *, seed: int = 0, **settings: Any) -> Mapped:
    """`prepare`, with its splits and scaling, but leaving the rows in the file."""
    whole = split(dataset, seed=seed, **settings)
    rng = np.random.default_rng([seed, 1])
    size = min(SAMPLE_ROWS, max(1, _SAMPLE_CELLS // dataset.schema.n_features))
    parts, picks = {}, {}
    for name, (rows, mask) in whole.parts.items():
        y: Any = rows.y
        weight: Any = rows.weight
        # Training needs every class. The other parts are judged row by row.
        least = _LEAST_OF_A_CLASS * (name == "train")
        index = picks[name] = draw(y, mask & (weight > 0), size, least, rng)
        totals = np.bincount(y, weight * mask)[y[index]]
        sampled = np.bincount(y[index], weight[index])[y[index]]
        own = weight[index] * (totals / sampled if least else 1)
        x = gather_rows(rows.x, index)
        some = Rows(x=x, y=y[index], weight=own / own.max(), source=rows.source)
        parts[name] = some, np.ones(len(index), bool)
    sample = dataclasses.replace(whole, parts=parts).prepared(np.float32)
    return Mapped(sample=sample, whole=whole, sampled=picks["train"])
