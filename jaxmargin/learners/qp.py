"""The record of the max-margin planes, one for each pair of classes."""

import dataclasses
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin._base.arrays import is_traced
from jaxmargin._base.buckets import close_bucket
from jaxmargin.errors import InputError
from jaxmargin.fitting.record import DIVERGED, Learner, Needs, error
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.qp.pairwise import Planes, one_against_one, solve_pairs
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The pairs of classes that have rows, and room for the rows of any one of them."""

    pairs: tuple[tuple[int, int], ...]
    n_classes: int
    n_rows: int
    class_names: tuple[object, ...] | None


def needs(settings: Settings) -> Needs:
    """A thin margin is lost in float32."""
    return Needs(dtype=np.float64, allow_constant=True)


def configure(
    train: Batch, *, class_names: Sequence[object] | None = None, **settings: Any
) -> tuple[Config, float]:
    """Folds of about one size get the same config, and so share a program."""
    C, sizes = resolve(Settings, settings).C, class_sizes(train)
    if not (isinstance(C, numbers.Real) and float(C) > 0):
        raise InputError(f"C must be positive, or inf for a hard margin; got {C!r}")
    return Config(
        pairs=tuple(itertools.combinations(np.flatnonzero(sizes).tolist(), 2)),
        n_classes=len(sizes),
        n_rows=min(train.n_rows, close_bucket(int(np.sort(sizes)[-2:].sum()))),
        class_names=None if class_names is None else tuple(class_names),
    ), float(C)


def fit(key: Array, train: Batch, config: Config, C: Any) -> Planes:
    """Outside a sweep's program, each pair gets its own size, and probabilities."""
    if is_traced(train, C):
        return solve_pairs(train, config.pairs, config.n_rows, config.n_classes, C)
    return one_against_one(train, C, config.class_names)


def score(planes: Planes, rows: Batch, *_: Any) -> dict[str, Any]:
    """A plane that failed, or ran out of steps, has an infinite gap."""
    return {"error": error(planes, rows), DIVERGED: ~jnp.isfinite(planes.gap).all()}


LEARNER = Learner(
    name="qp", settings=Settings, needs=needs, configure=configure, fit=fit, score=score
)
