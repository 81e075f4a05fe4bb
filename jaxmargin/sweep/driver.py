"""The sweep itself: host code that hands chunks of lanes to threads or devices."""

import collections
import concurrent.futures
import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmargin._base.arrays import precision_of
from jaxmargin.errors import (
    InputError,
    TrainingWarning,
    check_count,
    check_number,
)
from jaxmargin.fitting import record
from jaxmargin.fitting.record import Fold, Learner, Setting
from jaxmargin.fitting.settings import fields_of, resolve
from jaxmargin.parallel import make_mesh
from jaxmargin.sweep.lanes import Chunk, Group
from jaxmargin.sweep.ledger import Ledger
from jaxmargin.sweep.results import Results
from jaxmargin.training import Batch


def run(
    learner: str | Learner,
    folds: Sequence[Fold],
    settings: Iterable[Setting],
    *,
    seeds: Iterable[int] = (0,),
    halving: int | None = None,
    lanes: int | None = None,
    mesh: Mesh | None = None,
    checkpoint: Any = None,
    keep_states: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Results:
    """Tries many settings of a learner, and ranks them on held-out rows.

    It trains and scores one *lane* for each setting, seed and fold. A lane is the run
    that `jax.random.key(seed)` gives on the fold's training rows. Lanes skip the
    learner's `plan` and `deliver`, so there is a warning if a setting needs those.

    Args:
      learner: A record; a name in `learners.LEARNERS`; or "module:OBJECT".
      folds: Pairs of training and held-out rows, as from `jaxmargin.io.make_folds`.
      settings: A dict of the learner's settings for each that is to be tried, as from
        `grid` or `sample`.
      seeds: Whole numbers from 0.
      halving: A factor such as 3, for successive halving: all settings train briefly,
        and in each round the best third goes on to three times as many epochs.
      lanes: The most lanes in a chunk; by default 8 on a CPU, and 64 elsewhere.
      mesh: From `parallel.make_mesh`; by default every device. With one CPU device,
        the chunks go to a thread for each core.
      checkpoint: A `jaxmargin.io.Checkpoint`, to save to and to resume from.
      keep_states: Whether to return every lane's state, which takes memory.
      progress: Is told how many lanes have been scored, and of how many.

    Returns:
      Every lane's scores, and the ranking. A lane that diverges raises nothing, and is
      marked there.

    >>> from sklearn.datasets import load_iris
    >>> from jaxmargin import io, sweep
    >>> folds = io.make_folds(*load_iris(return_X_y=True), n_folds=3)
    >>> results = run("lvq", folds, sweep.grid(learning_rate=[1e6, 0.03], epochs=5))
    >>> results.best["learning_rate"], results.diverged[:, 0].tolist()
    (0.03, [[True, True, True], [False, False, False]])
    """
    learner = record.find(learner)
    settings, seeds = [dict(setting) for setting in settings], _check_seeds(seeds)
    _check(learner, folds, settings, halving, lanes)
    if not learner.traced and checkpoint is not None and keep_states:
        raise InputError("a checkpoint cannot hold the states of a host learner")
    mesh = make_mesh() if mesh is None else mesh
    with precision_of(folds[0][0].x.dtype):
        groups = _group(learner, folds, settings, seeds, mesh, lanes)
    _warn_of_what_lanes_skip(learner, settings)
    shape = len(settings), len(seeds), len(folds)
    ledger = Ledger(groups, shape, halving, keep_states)
    if checkpoint is not None:
        ledger.restore(
            checkpoint,
            learner=learner,
            settings=settings,
            seeds=seeds,
            halving=halving,
            keep_states=keep_states,
            folds=[{"train": train, "held_out": held} for train, held in folds],
            configured=[
                {"config": groups[i, 0].config, "hyper": groups[i, 0].hypers[i, 0]}
                for i in range(len(settings))
            ],
        )

    devices = mesh.size if learner.traced else 1
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    threads = _cores() if learner.traced and devices == 1 and on_cpu else 1
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        apply = pool.map if threads > 1 else map
        while ledger.rung < ledger.n_rungs:
            if progress is not None:
                progress(*ledger.counts())
            calls = _next_calls(ledger, devices, threads)
            found = apply(lambda chunks: chunks[0].group.advance(chunks), calls)
            for chunks, outcomes in zip(calls, found, strict=True):
                for chunk, own in zip(chunks, outcomes, strict=True):
                    ledger.record(chunk, own)
            if not calls:
                ledger.end_rung()
            if checkpoint is not None:
                checkpoint.save(ledger.snapshot())
    if progress is not None:
        progress(*[ledger.counts()[0]] * 2)

    with precision_of(folds[0][0].x.dtype):
        states = {n: ledger.group(n).typed(s) for n, s in sorted(ledger.states.items())}
    return Results(
        settings=settings,
        seeds=seeds,
        train={name: pair[..., 0] for name, pair in ledger.scores.items()},
        validation={name: pair[..., 1] for name, pair in ledger.scores.items()},
        epochs=ledger.epochs,
        diverged=ledger.diverged,
        stopped=~ledger.alive,
        ranking=ledger.ranking(),
        states=states,
    )


def _next_calls(ledger: Ledger, devices: int, threads: int) -> list[list[Chunk]]:
    """A call for each thread; or one, with a chunk of one group for each device."""
    chunks = ledger.chunks(devices * threads)
    if devices == 1:
        return [[chunk] for chunk in itertools.islice(chunks, threads)]
    for _, alike in itertools.groupby(chunks, lambda chunk: chunk.group):
        return [list(itertools.islice(alike, devices))]
    return []


def _group(
    learner: Learner,
    folds: Sequence[Fold],
    settings: Sequence[Setting],
    seeds: Sequence[int],
    mesh: Mesh,
    lanes: int | None,
) -> dict[tuple[int, int], Group]:
    """The group of each (setting, fold)."""
    members: dict[Any, dict[tuple[int, int], Any]] = collections.defaultdict(dict)
    configs = {}
    pairs = itertools.product(enumerate(settings), enumerate(folds))
    for (i, setting), (j, fold) in pairs:
        config, hyper = record.configure(
            learner, fold[0], resolve(learner.settings, setting)
        )
        kind = (
            (config, _signature(hyper), _signature(fold)) if learner.traced else (i, j)
        )
        members[kind][i, j], configs[kind] = hyper, config
    groups: dict[tuple[int, int], Group] = {}
    for kind, hypers in members.items():
        group = Group(learner, configs[kind], hypers, folds, seeds, mesh, lanes)
        groups |= dict.fromkeys(hypers, group)
    return groups


def _signature(tree: Any) -> Any:
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(np.shape(leaf) for leaf in leaves)


def _cores() -> int:
    own = getattr(os, "sched_getaffinity", None)
    return len(own(0)) if own else os.cpu_count() or 1


def _check_seeds(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds is a list, such as range(5); got {seeds!r}")
    seeds = [check_count("a seed", seed, 0) for seed in seeds]
    if not seeds:
        raise InputError("a sweep needs at least one seed")
    check_number("a seed", max(seeds), 0, 2**32 - 1)
    return seeds


def _check(
    learner: Learner,
    folds: Sequence[Fold],
    settings: Sequence[Setting],
    halving: int | None,
    lanes: int | None,
) -> None:
    if not settings:
        raise InputError("a sweep needs at least one setting")
    if not isinstance(folds, Sequence) or not folds or not all(map(_is_fold, folds)):
        raise InputError(
            "folds is a list of (training, held-out) batches, as from io.make_folds"
        )
    for number, fold in enumerate(folds):
        for part, rows in zip(("training", "held-out"), fold, strict=True):
            if not np.asarray(rows.weight).any():
                raise InputError(f"fold {number} has no {part} rows of any weight")
    if lanes is not None:
        check_count("lanes", lanes)
    if halving is not None and check_count("halving", halving, 2) and not learner.step:
        raise InputError("halving needs a learner that trains in steps")


def _warn_of_what_lanes_skip(learner: Learner, settings: Sequence[Setting]) -> None:
    fields, skipped, needs = fields_of(learner.settings), set(), []
    for setting in settings:
        # Nearly all data has no wild cell, so that is no cause for a warning.
        needs.append(
            dataclasses.replace(record.needs_of(learner, setting), limit_wild=True)
        )
        for name, value in setting.items():
            planned = fields[name].metadata.get("planned")
            changed = planned is True and value != fields[name].default
            if changed or (isinstance(planned, Sequence) and value in planned):
                skipped.add(f"{name}={value}")
    if skipped:
        message = (
            f"this ranking misses the full effect of {', '.join(sorted(skipped)[:5])}. "
            f"A sweep skips the plan of {learner}, which is the work before "
            "training; to compare such settings, use GridSearchCV on an estimator"
        )
    elif any(each != needs[0] for each in needs):
        message = (
            "these settings ask for rows that are prepared in different ways, but all "
            "lanes share the same folds; sweep them apart"
        )
    else:
        return
    warnings.warn(message, TrainingWarning, stacklevel=3)


def _is_fold(fold: Any) -> bool:
    pair = isinstance(fold, Sequence) and len(fold) == 2
    return pair and all(isinstance(rows, Batch) for rows in fold)
