"""What the training rows say about a trained model, for its explanations."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxmargin.errors import check_count
from jaxmargin.prototypes.model import Model, Summary, closeness, points, split_margin
from jaxmargin.prototypes.presets import sample_rows
from jaxmargin.training import Batch

_BLOCK_ROWS = 512
_RELEVANCE_ROWS = 2048


def summarise(model: Model, data: Batch, examples: int = 3) -> Model:
    """Measures the columns' relevance, and finds each prototype's nearest rows.

    It runs on the host. Of more than 16,384 rows, it looks at a sample.

    Args:
      model: A trained model.
      data: Its training rows, scaled.
      examples: How many rows to keep for each prototype. With 0 the model holds none.

    Returns:
      The model, with its `summary`.
    """
    examples = check_count("examples", examples, 0)
    own = jax.device_get(model)
    rows, x, y, weight = weighted_sample(own, data)
    projection = own.members.projection(own.encoding)
    blocks = np.array_split(x, -(-len(x) // _BLOCK_ROWS))
    z = np.concatenate(
        [points(projection, own.encoding.apply(b, np)) for b in blocks], 2
    )
    gaps, centres = np.isnan(x[:, np.isnan(x).any(0)]), own.members.prototypes
    support, nearest = _neighbourhoods(centres, z, gaps, y, weight, examples)
    kept = np.unique(nearest[nearest >= 0])
    arrays: dict[str, Any] = {
        "relevance": _relevance(own, x, weight).astype(x.dtype),
        "support": support.astype(x.dtype),
        "nearest": np.where(nearest < 0, -1, np.searchsorted(kept, nearest)).astype(
            np.int32
        ),
        "rows": x[kept],
        "numbers": rows[kept].astype(np.int32),
        "axes": _axes(z),
    }
    return dataclasses.replace(model, summary=Summary(**arrays))


def weighted_sample(model: Model, data: Batch) -> tuple[np.ndarray, ...]:
    """The numbers of `sample_rows`, with their features, classes and weights."""
    rows = sample_rows(data)
    x, y, weight = (np.asarray(a)[rows] for a in (data.x, data.y, data.weight))
    # The sample has more than their share of the rare classes.
    return rows, x, y, weight * (np.exp(model.log_prior)[y] / np.bincount(y, weight)[y])


def _neighbourhoods(
    prototypes: np.ndarray,
    z: np.ndarray,
    gaps: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    examples: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The weight that each prototype wins in its class, and its nearest rows there.

    A gap puts a row near the middle. So rows come last if they have a gap that most of
    the prototype's own rows do not.
    """
    support = np.zeros(prototypes.shape[:3])
    nearest = np.full((*support.shape, examples), -1)
    for label in np.unique(y):
        rows = np.flatnonzero(y == label)
        missing = gaps[rows].astype(z.dtype)
        for member, own in enumerate(z[:, :, rows]):
            near = closeness(prototypes[None, label, member], own)[0]
            won = near.argmax(0) == np.arange(len(near))[:, None]
            support[label, member] = won @ weight[rows]
            near -= (own * own).sum(0) / 2
            if missing.size:
                unusual = 2 * (won @ missing) <= won.sum(1, keepdims=True)
                near -= (1 + np.ptp(near)) * (unusual @ missing.T > 0)
            for place in range(min(examples, len(rows))):
                best = near.argmax(1)
                nearest[label, member, :, place] = rows[best]
                near[np.arange(len(near)), best] = -np.inf
    return support, nearest


def _relevance(model: Model, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's share of the weighted mean size of the contributions."""
    probes = np.linspace(0, len(x) - 1, min(len(x), _RELEVANCE_ROWS)).astype(int)
    order = np.argsort(model.encoding.column, kind="stable")
    columns, firsts = np.unique(model.encoding.column[order], return_index=True)
    total = np.zeros(len(model.members.scales))
    for rows in np.array_split(probes, -(-len(probes) // _BLOCK_ROWS)):
        parts = split_margin(model, x[rows], np)[2][order]
        total[columns] += np.abs(np.add.reduceat(parts, firsts)) @ weight[rows]
    return total / (total.sum() or 1)


def _axes(z: np.ndarray) -> np.ndarray:
    """Each member's two principal axes. A space of one dimension has only one."""
    vectors = np.linalg.eigh(z @ z.transpose(0, 2, 1))[1][:, :, :-3:-1]
    return np.pad(vectors, ((0, 0), (0, 0), (0, 2 - vectors.shape[2])))
