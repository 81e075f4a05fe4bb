"""What the baselines that iterate share: their checks, and what they return."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmargin._base.containers import container
from jaxmargin.errors import InputError, check_count
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.starts import centre_and_radius
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.training import Batch

# Margins are ratios, so models that fly off together can keep a modest loss.
FAR_FROM_DATA = 1e3

_LEAST = {"n_classes": 1, "models_per_class": 1, "n_tangents": 0, "batch_size": 1}


@container
class Outcome:
    """The result of a baseline's `fit`.

    Attributes:
      state: The last state, from which `run` can go on.
      history: `step`'s info for each epoch.
      diverged: Whether the models are not finite, or have flown far from the data.
        If so, lower the learning rate.
    """

    state: Any
    history: Any
    diverged: Array

    @property
    def model(self) -> Any:
        """The last model."""
        return self.state.model


def check_sizes(config: Any, n_features: int) -> None:
    """Raises `InputError` unless the counts that `config` has suit such rows."""
    for name, least in _LEAST.items():
        if (count := getattr(config, name, None)) is not None:
            check_count(name, count, least)
    if getattr(config, "n_tangents", 0) >= n_features:
        raise InputError(
            f"n_tangents is {config.n_tangents}, but the data has {n_features} "
            f"features: the limit is {n_features - 1}"
        )


def has_diverged(model: TangentModel, data: Batch) -> Array:
    """Whether a vector is not finite, or a centroid is far outside the data."""
    centre, radius = centre_and_radius(data)
    squared = jnp.sum((model.centroids - centre) ** 2, axis=1)
    far = (model.labels != UNUSED) & (squared > FAR_FROM_DATA * radius**2)
    return far.any() | ~jnp.isfinite(model.vectors).all()
