"""Cutting lanes into chunks, and dealing them to processes and devices.

All of it follows from the lanes that a round has, and not from timing. So a resumed
sweep makes the same chunks as an unbroken one.
"""

import collections
import contextlib
import dataclasses
import heapq
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import jax
import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.programs import random_key
from jaxmargin.errors import InputError
from jaxmargin.fitting import Plan, default_plan, programs
from jaxmargin.sweep.design import Design, Lane

_CPU_LANES = 8
_LARGE_CPU_LANES = 16  # They share only their start.
_ACCELERATOR_LANES = 64
_CHUNK_BYTES = 2**28
# On a CPU, larger states train faster one after another, each in the cache.
SMALL_STATE_BYTES = 2**17
# On one CPU, a lane that reads fewer cells costs less than a narrower program would.
_FEW_CELLS = 2**22


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Group:
    """Settings whose lanes can share a compiled program.

    Attributes:
      epochs: Of their final run; 0 if they have no steps.
      cells: How many numbers such a run reads.
      state_bytes: The size of its state.
      on_host: Whether the learner is host code.
    """

    epochs: int
    cells: int
    state_bytes: int
    on_host: bool

    @classmethod
    def of(cls, plan: Plan) -> Self:
        """Finds the size of the state without making one."""
        learner, rows, size = plan.learner, plan.data.train, 0
        if learner.step is not None:
            with precision_of(rows.x.dtype):
                given = (
                    random_key(0),
                    plan.feed._in_memory(rows),
                    plan.config,
                    plan.hyper,
                )
                size = programs.size_in_bytes(
                    jax.eval_shape(lambda: programs.begin(learner, *given))
                )
        epochs = plan.epochs
        if learner.plan is not None and learner.step is not None:
            with contextlib.suppress(
                InputError
            ):  # It may be the plan of a short trial.
                usual = default_plan(learner, plan.data, plan.settings, plan.seed)
                epochs = max(epochs, usual.epochs)
        cells = rows.x.size * max(1, epochs)
        return cls(
            epochs=epochs,
            cells=cells,
            state_bytes=size,
            on_host=not learner.traced,
        )

    def most_lanes(self, given: int | None, on_cpu: bool) -> int:
        """How many lanes a chunk may have."""
        if not self.state_bytes:
            return 1
        usual = (
            _CPU_LANES if self.state_bytes <= SMALL_STATE_BYTES else _LARGE_CPU_LANES
        )
        usual = usual if on_cpu else _ACCELERATOR_LANES
        return given or max(1, min(usual, _CHUNK_BYTES // self.state_bytes))


def kind_of(plan: Plan) -> Hashable:
    """Equal for the plans of one group."""
    if plan.learner.step is None:
        return object()
    leaves, structure = jax.tree.flatten(plan.hyper)
    shapes = tuple(np.shape(leaf) for leaf in [plan.data.train.x, *leaves])
    return plan.learner, plan.config, structure, shapes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Chunk:
    """Lanes that go side by side, on the same rows.

    Attributes:
      lanes: No more than `width`.
      group: Theirs.
      width: What their calls are padded to.
      device: The place of their device among this process's.
    """

    lanes: Sequence[Lane]
    group: Group
    width: int
    device: int = 0

    @property
    def cost(self) -> float:
        """A guess at its time. Starting a chunk counts as one more lane."""
        return (self.width + 1.0) * self.group.cells * (1 + self.group.state_bytes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scheduler:
    """Makes the chunks of one process.

    Attributes:
      design: The sweep's.
      groups: Each setting's.
      lanes: The most lanes in a chunk, if the user has said.
      on_cpu: Whether the devices are CPUs.
      n_devices: Those of this process.
      n_workers: How many chunks they can work on at once.
    """

    design: Design
    groups: Sequence[Group]
    lanes: int | None
    on_cpu: bool
    n_devices: int
    n_workers: int

    def share_of(
        self, lanes: Sequence[Lane], process: int, processes: int
    ) -> set[Lane]:
        """The lanes that a process trains, in every round.

        Each gets one of every few neighbours, at random. So each has its share of every
        group, and about its share of whichever settings do well.
        """
        order = sorted(lanes, key=lambda lane: (self.groups[lane[0]].cells, lane[::-1]))
        turns = np.tile(np.arange(processes), (-(-len(order) // processes), 1))
        owners = np.random.default_rng(0).permuted(turns, axis=1).ravel()
        return {lane for lane, i in zip(order, owners, strict=False) if i == process}

    def chunks(
        self, lanes: Sequence[Lane], earlier: Sequence[Chunk] = ()
    ) -> list[Chunk]:
        """A round's chunks, at the width that lets the last device finish soonest.

        They are narrower than those of the `earlier` round if that is worth compiling.
        Each device's come fold by fold, so that it needs few folds at once.
        """
        alike = self._alike(lanes)
        widest = max((self._most(key[0]) for key in alike), default=1)
        cuts: dict[int, list[Chunk]] = {}
        for most in range(widest, 0, -1):
            cut = self._cut(alike, most)
            cuts.setdefault(len(cut), cut)
        found = min(cuts.values(), key=lambda cut: self._dealt(cut, self.n_workers)[0])
        if self.on_cpu and self.n_devices == 1:
            kept = {c.group: c.width for c in earlier if c.group.cells < _FEW_CELLS}
            found = (
                self._cut(alike, max(c.width for c in found), kept) if kept else found
            )
        rows = {
            key: i
            for i, key in enumerate(dict.fromkeys(map(self.design.rows_key, lanes)))
        }
        dealt = self._dealt(found, self.n_devices)[1]
        return sorted(
            dealt, key=lambda chunk: rows[self.design.rows_key(chunk.lanes[0])]
        )

    def _most(self, group: Group) -> int:
        return group.most_lanes(self.lanes, self.on_cpu)

    def _alike(self, lanes: Sequence[Lane]) -> dict[tuple[Group, object], list[Lane]]:
        """Lanes of one seed share their batches, so seeds mix only to fill a chunk."""
        sizes, found = (
            collections.Counter(self.groups),
            collections.defaultdict[tuple[Group, object], list[Lane]](list),
        )
        for lane in sorted(lanes, key=lambda lane: lane[::-1]):
            group = self.groups[lane.setting]
            one_seed = sizes[group] >= min(
                self._most(group), _CPU_LANES, len(self.design.seeds)
            )
            found[group, (self.design.rows_key(lane), one_seed and lane.seed)].append(
                lane
            )
        return found

    def _cut(
        self,
        alike: Mapping[tuple[Group, object], list[Lane]],
        most: int,
        kept: Mapping[Group, int] | None = None,
    ) -> list[Chunk]:
        """Chunks of nearly equal size. Those of a group have one width."""
        parts, widths = [], dict(kept or {})
        for (group, _), lanes in alike.items():
            size = (kept or {}).get(group) or min(most, self._most(group))
            for places in np.array_split(range(len(lanes)), -(-len(lanes) // size)):
                parts.append((group, [lanes[i] for i in places]))
                widths[group] = max(widths.get(group, 1), len(places))
        return [
            Chunk(lanes=own, group=group, width=widths[group]) for group, own in parts
        ]

    @staticmethod
    def _dealt(chunks: Sequence[Chunk], workers: int) -> tuple[float, list[Chunk]]:
        """Gives the longest first to whoever has least. Returns the greatest load."""
        loads, dealt = [(0.0, i) for i in range(workers)], []
        for chunk in sorted(chunks, key=lambda chunk: -chunk.cost):
            load, i = loads[0]
            if not chunk.group.on_host:
                heapq.heapreplace(loads, (load + chunk.cost, i))
            dealt.append(
                dataclasses.replace(chunk, device=i * (not chunk.group.on_host))
            )
        return max(loads)[0], dealt
