"""How far each lane has come, and so what to do next.

The next chunks follow from the ledger alone, so a sweep that is resumed from a saved
ledger does just what an unbroken one would have done.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxmargin.sweep.lanes import Chunk, Group, Outcome
from jaxmargin.sweep.results import Lane, rank

# States that wait for the next rung. Past this, the least promising are let go, and
# trained afresh if they get through, so memory does not grow with the number of lanes.
_WAITING_BYTES = 2**27
_FEWEST_EPOCHS = 1.5  # In the first rung, before rounding.


class Ledger:
    """The lanes' progress. Arrays have the shape (settings, seeds, folds, ...).

    A rung trains the settings that are still alive, and ends with their scores. Without
    halving there is one rung.
    """

    def __init__(
        self,
        groups: Mapping[tuple[int, int], Group],
        shape: tuple[int, int, int],
        halving: int | None,
        keep_states: bool,
    ) -> None:
        """`groups` is by (setting, fold)."""
        self.groups, self.factor, self.keep_states = groups, halving or 1, keep_states
        self.n_rungs = 1
        shortest = min(group.epochs for group in groups.values())
        while halving and halving**self.n_rungs <= min(
            shape[0], shortest / _FEWEST_EPOCHS
        ):
            self.n_rungs += 1
        self.rung = 0
        self.alive = np.ones(shape[0], bool)
        self.rungs_scored = np.zeros(shape, np.int32)
        self.epochs = np.zeros(shape, np.int32)
        self.diverged = np.zeros(shape, bool)
        self.scores: dict[str, np.ndarray] = {}
        self.states: dict[Lane, Any] = {}
        place = {group: i for i, group in enumerate(dict.fromkeys(groups.values()))}
        self._order: list[Lane] = sorted(
            itertools.product(*map(range, shape)),  # type: ignore[arg-type]
            key=lambda lane: (place[self.group(lane)], lane[::-1]),
        )

    def group(self, lane: Lane) -> Group:
        """The group that a lane is in."""
        return self.groups[lane[0], lane[2]]

    def counts(self) -> tuple[int, int]:
        """How many times a lane has been scored, and about how many it will be."""
        alive, total = len(self.alive), 0
        for _ in range(self.n_rungs):
            total, alive = total + alive, -(-alive // self.factor)
        return int(self.rungs_scored.sum()), total * self.epochs[0].size

    def chunks(self, workers: int) -> Iterator[Chunk]:
        """What is left of this rung, in order, cut up to keep `workers` busy."""
        waiting = self.alive[:, None, None] & (self.rungs_scored <= self.rung)
        alike = collections.defaultdict(list)
        for lane in filter(waiting.__getitem__, self._order):
            group = self.group(lane)
            start = int(self.epochs[lane]) if lane in self.states else None
            alike[group, start, lane[2], lane[1] * group.one_seed].append(lane)
        for (group, start, *_), lanes in alike.items():
            size = group.width
            if not group.vectorised:  # Padding then costs nothing.
                size = min(size, -(-len(lanes) // workers))
            share = self.factor ** (self.rung + 1 - self.n_rungs)
            for first in range(0, len(lanes), size):
                own = lanes[first : first + size]
                yield Chunk(
                    group=group,
                    lanes=own,
                    states=None if start is None else [self.states[n] for n in own],
                    start=start or 0,
                    goal=round(group.epochs * share),
                )

    def record(self, chunk: Chunk, outcomes: list[Outcome]) -> None:
        """Notes what a call did to a chunk."""
        scored = chunk.stop == chunk.goal
        for lane, outcome in zip(chunk.lanes, outcomes, strict=True):
            self.epochs[lane], self.states[lane] = chunk.stop, outcome.state
            if not scored:
                continue
            self.rungs_scored[lane] = self.rung + 1
            self.diverged[lane] = outcome.diverged
            for name, pair in zip(chunk.group.names, outcome.scores.T, strict=True):
                self._scores(name)[lane] = np.nan if outcome.diverged else pair
            if self.rung == self.n_rungs - 1 and not self.keep_states:
                del self.states[lane]
        if scored and self.states and not self.keep_states:
            self._make_room()

    def _scores(self, name: str) -> np.ndarray:
        if name not in self.scores:
            self.scores[name] = np.full((*self.epochs.shape, 2), np.nan)
        return self.scores[name]

    def _make_room(self) -> None:
        held = sum(self.group(lane).state_bytes for lane in self.states)
        score = np.nan_to_num(next(iter(self.scores.values()))[..., 1], nan=np.inf)
        done = [lane for lane in self.states if self.rungs_scored[lane] > self.rung]
        done.sort(key=lambda lane: (score[lane], lane))
        while done and held > _WAITING_BYTES:
            held -= self.group(done[-1]).state_bytes
            del self.states[done.pop()]

    def ranking(self) -> np.ndarray:
        """The settings' places, the best first."""
        validation = np.stack([pair[..., 1] for pair in self.scores.values()], -1)
        return rank(validation, self.diverged, self.rungs_scored.min((1, 2)))

    def end_rung(self) -> None:
        """Lets the best settings through to the next rung, if there is one."""
        self.rung += 1
        if self.rung == self.n_rungs:
            return
        through = self.ranking()[: -(-int(self.alive.sum()) // self.factor)]
        self.alive = np.isin(np.arange(len(self.alive)), through)
        self.alive &= ~self.diverged.any((1, 2))
        if not self.keep_states:
            self.states = {n: s for n, s in self.states.items() if self.alive[n[0]]}

    def snapshot(self) -> dict[str, Any]:
        """A copy to save. Its names are part of the checkpoint format."""
        held = np.zeros_like(self.diverged)
        for lane in self.states:
            held[lane] = True
        return {
            "rung": self.rung,
            "alive": self.alive.copy(),
            "rungs_scored": self.rungs_scored.copy(),
            "epochs": self.epochs.copy(),
            "diverged": self.diverged.copy(),
            "held": held,
            "names": "\n".join(self.scores),
            "scores": {name: pair.copy() for name, pair in self.scores.items()},
            "lanes": {_name(lane): state for lane, state in self.states.items()},
        }

    def restore(self, checkpoint: Any, **inputs: Any) -> None:
        """Takes up the snapshot that a `Checkpoint` holds, if it holds one."""
        saved = checkpoint.restore(self.snapshot(), **inputs)
        for name in ("rung", "alive", "rungs_scored", "epochs", "diverged"):
            setattr(self, name, saved[name])
        # Only now is it known which scores and states there are to read.
        names = saved["names"].splitlines()
        lanes = [lane for lane in self._order if saved["held"][lane]]
        saved = checkpoint.restore(
            {
                "scores": {name: self._scores(name) for name in names},
                "lanes": {_name(lane): self.group(lane).blank for lane in lanes},
            }
        )
        self.scores = {name: saved["scores"][name] for name in names}
        self.states = {lane: saved["lanes"][_name(lane)] for lane in lanes}


def _name(lane: Lane) -> str:
    return "-".join(map(str, lane))
