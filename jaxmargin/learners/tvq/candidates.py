"""The settings that TVQ's recipe compares on held-out rows.

Compiling takes far longer than training on a table. So candidates share the `Config` of
the largest, and differ in their `Hyper`, which says how much of that size is in use.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmargin.tangent import presets, tvq
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import Batch, steps_per_epoch

# Classes overlap if the first models make over this share of the majority's errors.
_OVERLAP = 0.1
_ROWS_A_FEATURE = 5  # With fewer, the first models fit their rows whatever the labels.
_SHARES_OF_A_WARP = 1.0, 0.2, 0.0


class Candidate(NamedTuple):
    """One way to train."""

    config: tvq.Config
    hyper: tvq.Hyper

    @property
    def size(self) -> tuple[int, int]:
        """The models of a class that are in use, and the tangents of each."""
        q: Any = self.hyper.models_in_use
        k: Any = self.hyper.tangents_in_use
        whole = self.config.models_per_class, self.config.n_tangents
        return whole if q is None else (q, k)

    @property
    def details(self) -> dict[str, Any]:
        """Its loss, any cap on its replicas, and the strength of any invariance."""
        hyper = self.hyper
        capped = hyper.replicas and hyper.max_replicas != math.inf
        loss = "sigmoid" if hyper.focus else self.config.loss
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", "given")
        found = {"loss": name, "max_replicas": hyper.max_replicas if capped else None}
        if hyper.invariance is not None and hyper.warps is not None:
            found["warps"] = hyper.warps.strength
        return found

    def __str__(self) -> str:
        found = self.details
        cap, warps = found["max_replicas"], found.get("warps")
        words = "{} x {} by the {loss} loss".format(*self.size, **found)
        words += f" with a cap of {cap:g}" if cap else ""
        return words + (f" with warps of {warps:g}" if warps else "")

    def varied(self, size: tuple[int, int], **changes: Any) -> "Candidate":
        """One that shares its program, with another size and other traced settings."""
        fields: dict[str, Any] = {"models_in_use": size[0], "tangents_in_use": size[1]}
        return self._replace(hyper=dataclasses.replace(self.hyper, **fields, **changes))

    def trimmed(self, model: TangentModel) -> TangentModel:
        """Its model, without the places that it did not use."""
        (q, k), most = self.size, self.config.models_per_class
        if (q, k) == (most, self.config.n_tangents):
            return model
        used = np.arange(len(model.labels)) % most < q
        vectors, labels = jax.device_get((model.vectors, model.labels))
        vectors, labels = jax.device_put((vectors[used, : 1 + k], labels[used]))
        return dataclasses.replace(model, vectors=vectors, labels=labels)


def for_overlap(usual: Candidate, settings: Any) -> list[Candidate]:
    """Plain re-weighting, and then the ways that replace it where classes `overlap`.

    Args:
      usual: What `configure` picked.
      settings: The user's. Those that were given stay as they are.

    Returns:
      The candidates; only `usual`, unless the default preset has the loss to choose.
    """
    chosen = settings.loss, settings.reweighting, settings.max_replicas
    if settings.preset != "default" or chosen != (None,) * 3 or not usual.config.epochs:
        return [usual]
    size, rate = usual.size, float(np.asarray(usual.hyper.learning_rate))
    least = settings.models_per_class or 1, settings.n_tangents or 0
    faster = rate * (2 if settings.learning_rate is None else 1)
    return [
        usual.varied(size, max_replicas=math.inf, focus=0.0),
        usual.varied(size, max_replicas=3.0, focus=3.0, learning_rate=faster),
        usual.varied(size, max_replicas=1.0, focus=3.0),
        usual.varied(size, max_replicas=2.0, focus=0.0),
        usual.varied(least, max_replicas=1.0, focus=2.0),
    ]


def of_each_strength(usual: Candidate, settings: Any) -> list[Candidate]:
    """The strengths of an invariance's warps, since labels may bear only slight ones.

    Args:
      usual: What `configure` picked, with its warps.
      settings: The user's. A strength that was given stays as it is.

    Returns:
      The candidates, the strongest first.
    """
    warps = usual.hyper.warps
    if settings.warps is not None or warps is None or not usual.config.epochs:
        return [usual]
    weaker = (
        dataclasses.replace(warps, strength=share * warps.strength)
        for share in _SHARES_OF_A_WARP
    )
    return [
        usual._replace(hyper=dataclasses.replace(usual.hyper, warps=w)) for w in weaker
    ]


def overlap(first: tvq.Score, rows: Batch) -> bool:
    """Whether the classes may be too mixed to trust plain re-weighting without a trial.

    Args:
      first: The score of the first models on the training rows.
      rows: Those rows.

    Returns:
      Whether the models' error is more than a small share of the majority class's, or
      the rows are too few to tell.
    """
    if np.count_nonzero(np.asarray(rows.weight)) < _ROWS_A_FEATURE * rows.x.shape[1]:
        return True
    totals = np.bincount(np.asarray(rows.y), np.asarray(rows.weight))
    return bool(float(first.error) > _OVERLAP * (1 - totals.max() / totals.sum()))


def of_each_size(usual: Candidate, rows: Batch, settings: Any) -> list[Candidate]:
    """The sizes that the accurate preset tries on a table.

    Args:
      usual: What `configure` picked.
      rows: The training rows.
      settings: The user's. Those that were given stay as they are.

    Returns:
      A candidate for each size, the smallest first.
    """
    config, given = usual.config, (settings.models_per_class, settings.n_tangents)
    configs = presets.sizes_to_try(rows, config, *given)
    if settings.full_search:
        return [usual._replace(config=config) for config in configs]
    sizes = [(each.models_per_class, each.n_tangents) for each in configs]
    q, k = map(max, zip(*sizes, strict=True))
    config = dataclasses.replace(config, models_per_class=q, n_tangents=k)
    return [usual._replace(config=config).varied(size) for size in sizes]


def in_brief(candidate: Candidate, share: float, least_steps: int) -> Candidate:
    """A shorter run that ends about where the candidate would.

    Its rows gain replicas as much faster as it is shorter. Without that, its margins
    would be wider than the full run's, and would not serve to calibrate that.

    Args:
      candidate: One whose learning rate falls to 0 by its last epoch.
      share: Of the candidate's epochs.
      least_steps: A floor on its length.

    Returns:
      The same, with fewer epochs if it had enough.
    """
    config, hyper = candidate
    steps = steps_per_epoch(config.n_rows, config.batch_size)
    epochs = math.ceil(max(share * config.epochs, least_steps / steps))
    if epochs >= config.epochs:
        return candidate
    return Candidate(
        dataclasses.replace(config, epochs=epochs),
        dataclasses.replace(hyper, replicas=hyper.replicas * config.epochs / epochs),
    )
