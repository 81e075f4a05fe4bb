"""The record of the max-margin planes, one for each pair of classes."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxmargin.errors import InputError
from jaxmargin.fitting.record import Learner, Needs
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.qp.pairwise import Planes, one_against_one
from jaxmargin.training import Batch, class_sizes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The planes' one setting."""

    C: float = setting(
        1.0,
        "The price of a unit of hinge loss; inf asks for the hard margin.",
        hyper=True,
        grid=(0.01, 0.1, 1.0, 10.0, 100.0),
    )


def needs(settings: Settings) -> Needs:
    """A thin margin is lost in float32."""
    return Needs(dtype=np.float64, allow_constant=True)


def configure(
    train: Batch, *, class_names: Sequence[object] = (), **settings: Any
) -> tuple[tuple[object, ...], float]:
    """The config is what messages call the classes."""
    C = resolve(Settings, settings).C
    if not (isinstance(C, numbers.Real) and float(C) > 0):
        raise InputError(f"C must be positive, or inf for a hard margin; got {C!r}")
    class_sizes(train)
    return tuple(class_names), float(C)


def fit(key: Array, train: Batch, class_names: tuple[object, ...], C: float) -> Planes:
    """Solves each pair of classes, and fits its probabilities."""
    return one_against_one(train, C, class_names or None)


LEARNER = Learner(
    name="qp", settings=Settings, needs=needs, configure=configure, fit=fit
)
