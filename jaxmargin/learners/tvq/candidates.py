"""The settings that TVQ's `plan` compares on held-out rows.

Compiling takes far longer than training on a table. So the candidates of one comparison
have the same room for models and tangents, and differ only in what is traced. On a
large table, sizes of which neither holds the other have rooms of their own.
"""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin.fitting.plans import Plan
from jaxmargin.learners.tvq.settings import SIZES, TVQSettings, size_of
from jaxmargin.tangent import tvq
from jaxmargin.training import Batch, class_sizes

# Classes overlap if the first models make over this share of the majority's errors.
_OVERLAP = 0.1
_ROWS_A_FEATURE = 5  # With fewer, the first models fit their rows whatever the labels.
_WORK_OF_COMPILING = 2**31  # An epoch's multiplications, past which rooms are tight.
_SHARES_OF_A_WARP = 1.0, 0.2, 0.0


def in_its_own_room(plan: Plan) -> TVQSettings:
    """A plan's settings, with its size written out and with room for just that."""
    room = plan.config.models_per_class, plan.config.n_tangents
    return _sized(plan.settings, *size_of(plan.config, plan.hyper), *room)


def _sized(settings: TVQSettings, *sizes: Any) -> TVQSettings:
    return dataclasses.replace(settings, **dict(zip(SIZES, sizes, strict=True)))


def overlap(start: tvq.State, rows: Batch) -> bool:
    """Whether the classes may be too mixed to trust plain re-weighting.

    They are if the first models of a run on these rows make more than a small share of
    the majority class's errors, or if the rows are too few to tell.
    """
    if np.count_nonzero(np.asarray(rows.weight)) < _ROWS_A_FEATURE * rows.x.shape[1]:
        return True
    assert start.first is not None
    totals = np.bincount(np.asarray(rows.y), np.asarray(rows.weight))
    return bool(float(start.first.error) > _OVERLAP * (1 - totals.max() / totals.sum()))


def for_overlap(plain: Plan, given: TVQSettings) -> list[TVQSettings]:
    """The ways that replace plain re-weighting. A `given` size or rate stays."""
    usual, replace = plain.settings, dataclasses.replace
    rate = given.learning_rate
    faster = 2 * plain.hyper.learning_rate if rate is None else rate
    q, k = given.models_per_class or 1, given.n_tangents or 0
    return [
        replace(usual, max_replicas=3.0, focus=3.0, learning_rate=faster),
        replace(usual, max_replicas=1.0, focus=3.0),
        replace(usual, max_replicas=2.0, focus=0.0),
        replace(usual, max_replicas=1.0, focus=2.0, models_per_class=q, n_tangents=k),
    ]


def of_each_strength(usual: Plan) -> list[TVQSettings]:
    """Strengths of an invariance's warps, the strongest first, unless one is given."""
    warps = usual.hyper.warps
    if usual.settings.warps is not None or warps is None or not usual.epochs:
        return []
    settings = in_its_own_room(usual)
    return [
        dataclasses.replace(settings, warps=share * warps.strength)
        for share in _SHARES_OF_A_WARP
    ]


def of_each_size(usual: Plan) -> list[TVQSettings]:
    """Sizes for the accurate preset, the smallest first. One that is given stays."""
    given, rows = usual.settings, usual.data.train
    counts, (q, k) = class_sizes(rows), size_of(usual.config, usual.hyper)
    typical = int(np.median(counts[counts > 0]))
    most_tangents = min(rows.x.shape[1] // 2, typical // 8)
    sizes = set()
    for tangents, rows_a_vector in (
        (0, typical),
        (k, typical),
        (k, 20),
        (k, 6),
        (k // 2, 6),
        (max(k, min(3 * k // 2, most_tangents)), 6),
        (max(k, min(2 * k, most_tangents)), 10),
    ):
        tangents = tangents if given.n_tangents is None else k
        models = int(np.clip(typical // (rows_a_vector * (1 + tangents)), 1, 32))
        sizes.add((models if given.models_per_class is None else q, tangents))
    ordered = sorted(sizes, key=lambda size: (size[0] * (1 + size[1]), size))
    q, k = (max(each) for each in zip(*sizes, strict=True))
    rooms, (n, d) = [(q, k)], rows.x.shape
    if n * len(counts) * q * (1 + k) * (d + 40) > _WORK_OF_COMPILING:
        rooms = [own for own in ordered if sum(_holds(b, own) for b in sizes) == 1]
    return [
        _sized(given, *size, *next(room for room in rooms if _holds(room, size)))
        for size in ordered
    ]


def _holds(room: tuple[int, int], size: tuple[int, int]) -> bool:
    return room[0] >= size[0] and room[1] >= size[1]
