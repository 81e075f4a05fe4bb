"""The compiled program that trains a chunk of lanes, and the group that shares it.

A lane is one setting, seed and fold. The lanes of a chunk share their config and fold,
and as a rule their seed. `vmap` then finds their start and their batches only once.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxmargin._base.arrays import is_key, precision_of
from jaxmargin._base.containers import container
from jaxmargin._base.programs import program
from jaxmargin.fitting import record
from jaxmargin.fitting.record import DIVERGED, Fold, Learner, score_names
from jaxmargin.parallel import AXIS, assemble, collect
from jaxmargin.sweep.results import Lane
from jaxmargin.training import run

_CPU_LANES = 8
_ACCELERATOR_LANES = 64
_CHUNK_BYTES = 2**28
# On a CPU, larger states train faster one after another, each in the cache.
_SMALL_STATE_BYTES = 2**17
# A call cannot be interrupted, so it ends after about this many cells of data a lane.
_CELLS_A_CALL = 2**23


@dataclasses.dataclass(frozen=True, kw_only=True)
class Chunk:
    """Lanes that go on together from epoch `start`, or from nothing, towards `goal`."""

    group: "Group"
    lanes: list[Lane]
    states: list[Any] | None
    start: int
    goal: int

    @property
    def stop(self) -> int:
        """The epoch at which the next call ends."""
        return min(self.goal, self.start + self.group.epochs_a_call)


@container
class Outcome:
    """A lane after a call. Its scores, (2, names), are on training, then held rows."""

    state: Any
    scores: Any
    diverged: Any


@container
class _Work:
    """One device's chunk. Every leaf has a leading axis of lanes; a key is raw data."""

    states: Any
    hypers: Any
    seeds: Any
    live: Any
    fresh: Any
    epochs: Any
    scored: Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Layout:
    """All that is static in a program."""

    learner: Learner
    config: Any
    vectorised: bool
    one_seed: bool
    mesh: Mesh


class Group:
    """The lanes that share a config, and so a compiled program."""

    def __init__(
        self,
        learner: Learner,
        config: Any,
        hypers: Mapping[tuple[int, int], Any],
        folds: Sequence[Fold],
        seeds: Sequence[int],
        mesh: Mesh,
        lanes: int | None,
    ) -> None:
        """`hypers` is by (setting, fold)."""
        self.learner, self.config, self.hypers = learner, config, hypers
        self.folds, self.seeds, self.mesh = folds, seeds, mesh
        self.epochs = 0 if learner.step is None else int(config.epochs)
        self.train = folds[next(iter(hypers))[1]][0]
        self.epochs_a_call = max(1, _CELLS_A_CALL // self.train.x.size)
        self.names: list[str] = []
        self.width, self.vectorised, self.one_seed = 1, False, True
        if learner.traced:
            self._lay_out(lanes)

    def _lay_out(self, lanes: int | None) -> None:
        def number(leaf: Any) -> np.ndarray:
            return np.asarray(leaf, self.train.x.dtype if type(leaf) is float else None)

        stacked = jax.tree.map(
            lambda *leaves: np.stack(list(map(number, leaves))), *self.hypers.values()
        )
        self._stacked, self._place = stacked, {k: i for i, k in enumerate(self.hypers)}

        def first(seed: Array, train: Any, hyper: Any) -> Any:
            state = record.begin(
                self.learner, jax.random.key(seed), train, self.config, hyper
            )
            scores = record.score(self.learner, state, train, self.config, hyper)
            self.names = score_names(scores)
            return state

        hyper = jax.tree.map(lambda a: a[0], stacked)
        self._typed = jax.eval_shape(first, np.uint32(0), self.train, hyper)
        self.blank = jax.tree.map(
            lambda a: np.zeros(a.shape, a.dtype), jax.eval_shape(_raw, self._typed)
        )
        self.state_bytes = sum(a.nbytes for a in jax.tree.leaves(self.blank))

        on_cpu = self.mesh.devices.flat[0].platform == "cpu"
        small = self.learner.step is not None and self.state_bytes < _SMALL_STATE_BYTES
        if lanes is None:
            lanes = _CPU_LANES if on_cpu else _ACCELERATOR_LANES
            lanes = max(1, min(lanes, _CHUNK_BYTES // max(1, self.state_bytes)))
        n_settings = len({setting for setting, _ in self.hypers})
        self.one_seed = n_settings >= min(lanes, len(self.seeds))
        together = n_settings * (1 if self.one_seed else len(self.seeds))
        a_device = -(-len(self.hypers) * len(self.seeds) // self.mesh.size)
        self.width = min(lanes, together, a_device)
        self.vectorised = self.width > 1 and (small or not on_cpu)
        self._layout = _Layout(
            learner=self.learner,
            config=self.config,
            vectorised=self.vectorised,
            one_seed=self.one_seed,
            mesh=self.mesh,
        )

    def typed(self, state: Any) -> Any:
        """A state as the learner knows it, from one that a call returned."""
        if not self.learner.traced:
            return state
        return _typed(jax.device_put(state), self._typed)

    def advance(self, chunks: Sequence[Chunk]) -> list[list[Outcome]]:
        """Trains a chunk on each device until its `stop`. Any thread may call this."""
        with precision_of(self.train.x.dtype):
            if not self.learner.traced:
                return [[self._on_host(lane) for lane in c.lanes] for c in chunks]

            def part(device: int) -> tuple[_Work, Fold]:
                chunk = chunks[min(device, len(chunks) - 1)]
                work = self._work(chunk, idle=device >= len(chunks))
                return work, tuple(self.folds[chunk.lanes[0][2]])  # type: ignore[return-value]

            found = _advance(self._layout, *assemble(part, self.mesh))
            found = jax.device_get(collect(found) if jax.process_count() > 1 else found)

        def outcome(place: int) -> Outcome:
            return jax.tree.map(lambda a: np.array(a[place]), found)

        return [
            [outcome(device * self.width + i) for i in range(len(chunk.lanes))]
            for device, chunk in enumerate(chunks)
        ]

    def _work(self, chunk: Chunk, *, idle: bool) -> _Work:
        """Pads a chunk to the group's width with copies of its last lane."""
        order = np.minimum(np.arange(self.width), len(chunk.lanes) - 1)
        lanes = [chunk.lanes[i] for i in order]
        places = [self._place[setting, fold] for setting, _, fold in lanes]
        states = [chunk.states[i] if chunk.states else self.blank for i in order]
        live = (np.arange(self.width) < len(chunk.lanes)) & (not idle)
        return _Work(
            states=jax.tree.map(lambda *leaves: np.stack(leaves), *states),
            hypers=jax.tree.map(lambda a: a[places], self._stacked),
            seeds=np.array([self.seeds[seed] for _, seed, _ in lanes], np.uint32),
            live=live,
            fresh=live & (chunk.states is None),
            epochs=live * np.int32(chunk.stop - chunk.start),
            scored=live & (chunk.stop == chunk.goal),
        )

    def _on_host(self, lane: Lane) -> Outcome:
        setting, seed, fold = lane
        hyper, key = self.hypers[setting, fold], jax.random.key(self.seeds[seed])
        state = record.begin(self.learner, key, self.folds[fold][0], self.config, hyper)
        both = [
            record.score(self.learner, state, rows, self.config, hyper)
            for rows in self.folds[fold]
        ]
        self.names = score_names(both[0])
        scores, diverged = jax.device_get(_judge(*both))
        return Outcome(state=state, scores=scores, diverged=diverged)


def _judge(train: Mapping[str, Any], held: Mapping[str, Any]) -> tuple[Array, Array]:
    names = score_names(train)
    scores = jnp.array(
        [[each[name] for name in names] for each in (train, held)], float
    )
    marked = jnp.asarray(train.get(DIVERGED, False), bool)
    return scores, marked | ~jnp.isfinite(scores[0]).all()


@functools.partial(program, static=(0,), thrifty=False)
def _advance(layout: _Layout, work: _Work, fold: Fold) -> Outcome:
    on_one = functools.partial(_advance_chunk, layout)
    if layout.mesh.size == 1:
        return on_one(work, fold)
    return jax.shard_map(
        on_one, mesh=layout.mesh, in_specs=P(AXIS), out_specs=P(AXIS), check_vma=False
    )(work, fold)


def _advance_chunk(layout: _Layout, work: _Work, fold: Fold) -> Outcome:
    """Starts the lanes if they are fresh, trains them, and scores them when due."""
    learner, config, train = layout.learner, layout.config, fold[0]
    seed_axis = None if layout.one_seed else 0

    def begin(seed: Array, hyper: Any) -> Any:
        return record.begin(learner, jax.random.key(seed), train, config, hyper)

    def shared(values: Array) -> Array:
        return values[0] if layout.one_seed else values

    def judge(state: Any, hyper: Any) -> tuple[Array, Array]:
        return _judge(
            *(record.score(learner, state, rows, config, hyper) for rows in fold)
        )

    like = jax.eval_shape(begin, *_lane((work.seeds, work.hypers), 0))
    states = _typed(work.states, like)
    if learner.step is not None:
        begin_all = jax.vmap(begin, (seed_axis, 0), axis_size=len(work.live))
        states = lax.cond(
            work.fresh[0],
            lambda: begin_all(shared(work.seeds), work.hypers),
            lambda: states,
        )

    def lane(state: Any, key: Array, hyper: Any) -> Outcome:
        if learner.step is None:
            state = begin(key, hyper)
        else:
            state = lax.fori_loop(
                0,
                work.epochs[0],
                lambda _, state: run(learner.step, state, train, config, hyper, 1)[0],
                dataclasses.replace(state, key=key),
            )
        blank = _zeros(jax.eval_shape(judge, state, hyper))
        scores, diverged = lax.cond(
            work.scored[0], judge, lambda *_: blank, state, hyper
        )
        return Outcome(state=_raw(state), scores=scores, diverged=diverged)

    keys = work.seeds if learner.step is None else states.key
    if layout.vectorised:
        return jax.vmap(lane, (0, seed_axis, 0), axis_size=len(work.live))(
            states, shared(keys), work.hypers
        )
    lanes = states, keys, work.hypers
    skipped = _zeros(jax.eval_shape(lane, *_lane(lanes, 0)))
    return lax.map(
        lambda own: lax.cond(own[0], lane, lambda *_: skipped, *own[1:]),
        (work.live, *lanes),
    )


def _lane(tree: Any, i: int) -> Any:
    return jax.tree.map(lambda a: a[i], tree)


def _zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)


def _raw(state: Any) -> Any:
    """The state with its keys as plain numbers, which NumPy can hold."""
    return jax.tree.map(
        lambda a: jax.random.key_data(a) if is_key(a) else a,
        jax.tree.map(jnp.asarray, state),
    )


def _typed(state: Any, like: Any) -> Any:
    return jax.tree.map(
        lambda a, b: jax.random.wrap_key_data(a) if is_key(b) else a, state, like
    )
