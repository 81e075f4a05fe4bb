"""The record of the nearest neighbour."""

import dataclasses
from typing import Any

from jax import Array

from jaxmargin._base.arrays import where_to_compute
from jaxmargin.fitting.invariances import invariance_setting
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.learners._shared import (
    invariant_needs,
    two_sided_plan,
    two_sided_setting,
)
from jaxmargin.tangent import neighbours
from jaxmargin.training import Batch

Config = tuple[tuple[int, ...] | None, float, int | None]  # Shape, blur, candidates.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The nearest neighbour's settings."""

    two_sided: bool = two_sided_setting()
    blur: float = setting(
        neighbours.Neighbours.blur, "If two-sided: the smoothing, in pixels."
    )
    candidates: int | None = setting(
        None,
        "How many rows, the nearest by Euclidean distance, are measured exactly; by "
        "default 4, or 200 if two-sided.",
    )
    invariance: str | None = invariance_setting()


def configure(
    train: Batch,
    *,
    image_shape: tuple[int, ...] | None = None,
    in_model_space: Invariance | None = None,
    **settings: Any,
) -> tuple[Config, Invariance | None]:
    """`image_shape` asks for two-sided distance, on images whose background is 0.

    So does `in_model_space`, which the plan makes of the setting `invariance`.
    """
    given = resolve(Settings, settings)
    return (image_shape, given.blur, given.candidates), in_model_space


def fit(
    key: Array, train: Batch, config: Config, hyper: Invariance | None
) -> neighbours.Neighbours:
    """Keeps the rows."""
    image_shape, blur, candidates = config
    _, (y, weight) = where_to_compute((train.y, train.weight))
    train = dataclasses.replace(train, y=y, weight=weight)
    return neighbours.fit(
        train, image_shape, blur=blur, candidates=candidates, invariance=hyper
    )


LEARNER = Learner(
    name="neighbours",
    settings=Settings,
    needs=invariant_needs,
    configure=configure,
    fit=fit,
    plan=two_sided_plan,
)
