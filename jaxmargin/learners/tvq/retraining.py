"""The run of `partial_fit`, in which earlier models go on and new ones join them."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxmargin._base.buckets import bucket
from jaxmargin.data.dataset import blocks
from jaxmargin.fitting.plans import Plan, begin
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.progress import train
from jaxmargin.invariances.signals import SignalFeatures
from jaxmargin.learners import tvq as record
from jaxmargin.learners.tvq.settings import SIZES, TVQSettings
from jaxmargin.learners.tvq.space import space_for
from jaxmargin.predictors import twins
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.tangent import tvq
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.training import Batch

_MOST_PADDED_CELLS = 2**25
_MOST_IN_A_BATCH = 512
# Up to this many rows, room is kept tight: more of it means larger and fewer batches.
_TIGHT_ROOM = 4096
_PACE = 0.3  # Of a trained class's models, if all its rows were new.
_FOCUS = _MOST_REPLICAS = 3.0  # Stand-ins may lie in another class, and are let go.


def model_of(vectors: np.ndarray, labels: np.ndarray) -> TangentModel:
    """A model of these arrays, for which nothing compiles."""
    arrays = {"vectors": vectors, "labels": labels.astype(np.int32)}
    return TangentModel(**jax.device_put(arrays))


def distances(model: TangentModel, x: np.ndarray, n_classes: int) -> np.ndarray:
    """To each class. In NumPy, since the model has another size at the next call."""
    each = (x[block] for block in blocks(x, math.prod(model.vectors.shape[:2])))
    return np.concatenate([twins.distances_in_numpy(model, a, n_classes) for a in each])


def unsized(settings: TVQSettings) -> TVQSettings:
    """Without the user's sizes, for which a class may have too few rows."""
    unset: dict[str, Any] = dict.fromkeys(SIZES)
    return dataclasses.replace(settings, **unset)


def retrain(
    old: Classifier,
    theta: float | None,
    rows: Batch,
    news: np.ndarray,
    settings: TVQSettings,
    rng: np.random.Generator,
    may_grow: bool,
) -> tuple[tvq.State, Prepared]:
    """Trains on from the known models.

    Args:
      old: It has those models, and the rows' classes and scaling.
      theta: The θ that they were trained for; or None, to start afresh.
      rows: The stand-ins and the new rows.
      news: The share of each class that is new.
      settings: The user's.
      rng: Seeds the run.
      may_grow: Whether far larger models may replace the known ones.

    Returns:
      The last state, and the rows that it saw.
    """
    plan, goes_on = _plan(old, theta, rows, settings, rng, may_grow)
    data, config = plan.data, plan.config
    shape = config.n_classes, config.models_per_class, 1 + config.n_tangents
    vectors = np.zeros((*shape, data.train.x.shape[1]), rows.x.dtype)
    used, moving = np.zeros(shape[:2], bool), np.arange(config.n_classes)
    if goes_on:
        theirs, classes = jax.device_get((old.model.vectors, old.model.labels))
        for label in moving:
            own = theirs[classes == label]
            vectors[label, : len(own)], used[label, : len(own)] = own, True
        # Warps, a radius and an optimiser's line search need the models themselves,
        # and not only each row's distances to them.
        steady = plan.hyper.warps is None and config.margin == "relative"
        if steady and not settings.optimizer:
            moving = np.flatnonzero(news)
    plan = _for_classes(plan, moving, old.model)
    state = begin(record.LEARNER.init, plan)

    # A class keeps its old models, unless its fresh ones use twice the vectors.
    first, in_use = _by_class(state.model, shape[1])
    had, has = (a.any(-1).sum((1, 2)) for a in (vectors[moving], first[: len(moving)]))
    kept, pace = np.flatnonzero(2 * had > has), np.ones(in_use.shape, rows.x.dtype)
    first[kept], in_use[kept] = vectors[moving[kept]], used[moving[kept]]
    pace[kept] = _PACE * np.sqrt(news[moving[kept], None])
    hyper = dataclasses.replace(plan.hyper, pace=pace.ravel())
    state = dataclasses.replace(state, model=_joined(first, in_use))
    state = train(dataclasses.replace(plan, hyper=hyper).starting_from(state)).state

    last = _by_class(state.model, shape[1])
    vectors[moving], used[moving] = (a[: len(moving)] for a in last)
    return dataclasses.replace(state, model=_joined(vectors, used)), data


def _by_class(model: TangentModel, q: int) -> tuple[np.ndarray, np.ndarray]:
    """The vectors of a run's models, and which are in use, as (classes, q, ...)."""
    vectors, used = np.array(model.vectors), np.asarray(model.labels) != UNUSED
    return vectors.reshape(-1, q, *vectors.shape[1:]), used.reshape(-1, q)


def _joined(vectors: np.ndarray, used: np.ndarray) -> TangentModel:
    labels = np.where(used, np.arange(len(used))[:, None], UNUSED)
    return model_of(vectors.reshape(-1, *vectors.shape[2:]), labels.ravel())


def _plan(
    old: Classifier,
    theta: float | None,
    rows: Batch,
    settings: TVQSettings,
    rng: np.random.Generator,
    may_grow: bool,
) -> tuple[Plan, bool]:
    """The plan of a run for all the classes, and whether the old models go on in it."""
    data = Prepared(
        train=rows,
        validation=None,
        test=None,
        classes=old.classes,
        test_only=old.classes[:0],
        scaling=old.scaling,
        schema=old.schema,
        preprocessing=old.preprocessing,
    )
    own = unsized(settings)
    if isinstance(old.preprocessing, SignalFeatures):
        # A stand-in's activity does not follow from its signal.
        own = dataclasses.replace(own, warps=0)
    plan = space_for(data, own).plan(record.LEARNER, own, int(rng.integers(2**31)))
    q = settings.models_per_class or plan.config.models_per_class
    k = plan.config.n_tangents if settings.n_tangents is None else settings.n_tangents
    labels = np.asarray(old.model.labels)
    had = int(np.bincount(labels[labels >= 0]).max()), old.model.vectors.shape[1] - 1
    # The models start afresh only once the rows can support far larger ones.
    grows = may_grow and q * (1 + k) > 2 * had[0] * (1 + had[1])
    goes_on = theta is not None and not grows
    goes_on &= settings.models_per_class in (None, had[0])
    goes_on &= settings.n_tangents in (None, had[1])
    q, k = had if goes_on else (q, k)
    config = dataclasses.replace(plan.config, models_per_class=q, n_tangents=k)
    usual_focus = _FOCUS * (settings.loss is None)
    hyper = dataclasses.replace(
        plan.hyper,
        theta=theta if goes_on else plan.hyper.theta,
        max_replicas=settings.max_replicas or _MOST_REPLICAS,
        focus=usual_focus if settings.focus is None else plan.hyper.focus,
    )
    return dataclasses.replace(plan, config=config, hyper=hyper), goes_on


def _for_classes(plan: Plan, moving: np.ndarray, old: TangentModel) -> Plan:
    """A plan to train only some classes, which it numbers from 0.

    It has room for more classes and rows, so that a later call can use its programs.
    The other classes keep their `old` models, to which each row is measured just once.
    """
    config, rows = plan.config, plan.data.train
    n_classes, size = bucket(len(moving), least=2), config.batch_size
    room = config.n_rows * n_classes // len(moving)
    room = bucket(room, factor=2 if room <= _TIGHT_ROOM else 4)
    if room * rows.x.shape[1] > _MOST_PADDED_CELLS:
        n_classes, room = len(moving), 0
    elif size and plan.settings.batch_size is None:
        size = min(max(size, bucket(math.isqrt(2 * room), least=16)), _MOST_IN_A_BATCH)
    plan = dataclasses.replace(
        plan,
        config=dataclasses.replace(config, n_classes=n_classes, batch_size=size),
        room=room,
    )
    if len(moving) == config.n_classes:
        return plan
    y, places = np.asarray(rows.y), np.arange(rows.n_rows)
    z = distances(old, np.asarray(rows.x), len(plan.data.classes))
    z[:, moving] = np.inf
    settled = np.full((max(room, len(y)), 2), np.inf, rows.x.dtype)
    settled[places, 0] = z[places, y]  # To the row's own class,
    z[places, y] = np.inf
    settled[places, 1] = z.min(1)  # and to its nearest rival.
    # The rows of the other classes get a label that no model has.
    number = np.full(config.n_classes, n_classes, y.dtype)
    number[moving] = np.arange(len(moving))
    rows = dataclasses.replace(rows, y=jax.device_put(number[y]))
    return dataclasses.replace(
        plan,
        data=dataclasses.replace(plan.data, train=rows),
        hyper=dataclasses.replace(plan.hyper, settled=settled),
    )
