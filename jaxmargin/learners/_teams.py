"""Training the teams of an ensemble of prototypes apart, each on a core of its own.

The teams' features are padded to a round number, so that tables of about one width
share a compiled program.
"""

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import jax
import numpy as np

from jaxmargin import prototypes, regression
from jaxmargin._base.buckets import close_bucket
from jaxmargin.prototypes.learner import Config, Hyper, n_teams
from jaxmargin.training import Batch

S = TypeVar("S", bound=prototypes.State | regression.State)

# The axis along which each of a state's arrays has its members, or its teams.
_AXES = dict.fromkeys(("ranks", "units", "scales", "prototypes"), 1)
_AXES |= dict.fromkeys(("values", "tangents", "spreads", "ease", "variance"), 0)
_BY_FEATURE = "ranks", "scales"
_MOST_PADDED_CELLS = 2**20


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path[-1:], simple=True)


def split(
    state: S, rows: Batch, config: Config, hyper: Hyper
) -> list[tuple[S, Batch, Config, Hyper]]:
    """The arguments of `step` for each team."""
    count, width = n_teams(config), rows.x.shape[1]
    if rows.x.size <= _MOST_PADDED_CELLS:
        spare = close_bucket(width) - width
        x, width = np.pad(np.asarray(rows.x), ((0, 0), (0, spare))), width + spare
        rows = dataclasses.replace(rows, x=jax.device_put(x), groups=None)

    def of_team(team: int) -> tuple[S, Batch, Config, Hyper]:
        def own(path: jax.tree_util.KeyPath, whole: jax.Array) -> object:
            if (axis := _AXES.get(name := _name(path))) is None:
                return whole
            part = np.asarray(whole)[
                (slice(None),) * axis + (slice(team, None, count),)
            ]
            if name not in _BY_FEATURE:
                return part
            padded = np.zeros((width, *part.shape[1:]), part.dtype)
            padded[: len(part)] = part
            return padded

        numbers = np.arange(team, config.members, count, dtype=np.int32)
        return (
            jax.device_put(jax.tree.map_with_path(own, state)),
            rows,
            dataclasses.replace(config, n_columns=width),
            dataclasses.replace(hyper, numbers=numbers),
        )

    return [*map(of_team, range(count))]


def join(like: S, parts: Sequence[S]) -> S:
    """The teams' states as one, in the shapes of the state that was split."""

    def whole(path: jax.tree_util.KeyPath, old: jax.Array, *new: jax.Array) -> object:
        if (axis := _AXES.get(_name(path))) is None:
            return new[0]
        mixed = np.stack([np.asarray(part)[: len(old)] for part in new], axis + 1)
        return mixed.reshape(old.shape)

    joined: S = jax.device_put(jax.tree.map_with_path(whole, like, *parts))
    return joined
