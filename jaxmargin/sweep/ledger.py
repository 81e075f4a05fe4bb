"""What has become of each lane, for this process, the others and a checkpoint.

What a sweep does next follows from the outcomes alone. So to resume, it goes through
its rounds again, and passes over the lanes that already have an outcome there.
"""

import collections
import json
from collections.abc import Collection, Iterable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxmargin._base.buckets import bucket
from jaxmargin.fitting import Progress
from jaxmargin.fitting.programs import size_in_bytes
from jaxmargin.io.checkpoints import Checkpoint
from jaxmargin.sweep.design import Lane
from jaxmargin.sweep.lanes import Outcome, Saved, Stage

# States that wait for the next round. Past this, the least promising are let go, and
# trained afresh if they get through, so memory does not grow with the number of lanes.
_WAITING_BYTES = 2**27


class Ledger:
    """The lanes' outcomes, and the runs that may go on.

    Attributes:
      outcomes: By lane, and by the share of its epochs at which it was scored.
      runs: The progress of lanes that are training or waiting, or that are to be kept.
    """

    def __init__(self, higher_is_better: bool, keep_states: bool) -> None:
        self._sign, self.keep_states = -1 if higher_is_better else 1, keep_states
        self.outcomes: dict[tuple[Lane, float], Outcome] = {}
        self.runs: dict[Lane, Progress | Saved] = {}
        self._latest: dict[Lane, Outcome] = {}
        self._waiting: dict[Lane, tuple[float, int]] = {}
        self._lines: list[str] = []
        self._unsent: list[str] = []

    def stage(self, lane: Lane, share: float) -> Stage:
        """Where a lane stands, to go on from."""
        outcome, progress = self._latest.get(lane, Outcome()), self.runs.get(lane)
        return Stage(lane=lane, share=share, outcome=outcome, progress=progress)

    def record(self, stages: Iterable[Stage]) -> None:
        """Notes how far some of this process's lanes have come."""
        for stage in stages:
            lane, outcome = stage.lane, stage.outcome
            going = outcome.status == "training"
            if not going or lane not in self._latest:  # Then it has its choices.
                line = json.dumps([lane, stage.share, vars(outcome)])
                self._unsent.append(line)
                self._read([line])
            waits = outcome.status == "ok" and stage.share < 1
            self.runs.pop(lane, None)
            if stage.progress is not None and (going or waits or self.keep_states):
                self.runs[lane] = stage.progress
                if waits:
                    self._wait(lane)

    def _read(self, lines: Iterable[str]) -> None:
        for line in lines:
            places, share, fields = json.loads(line)
            lane, outcome = Lane(*places), Outcome(**fields)
            self._lines.append(line)
            self._latest[lane] = outcome
            if outcome.status != "training":
                self.outcomes[lane, share] = outcome

    def _wait(self, lane: Lane) -> None:
        score = next(iter(self._latest[lane].validation.values()))
        loss = np.nan_to_num(self._sign * score, nan=np.inf)
        self._waiting[lane] = float(loss), size_in_bytes(self.runs[lane])
        held = sum(size for _, size in self._waiting.values())
        while held > _WAITING_BYTES and not self.keep_states:
            worst = max(self._waiting, key=lambda own: (self._waiting[own][0], own))
            held -= self._waiting.pop(worst)[1]
            del self.runs[worst]

    def end_round(self, stopped: Collection[Lane]) -> None:
        """Lets go of the runs that will not go on."""
        self._waiting.clear()
        for lane in () if self.keep_states else stopped:
            self.runs.pop(lane, None)

    def exchange(self, done: bool) -> bool:
        """Shares new outcomes with the other processes, and says if all are `done`.

        Every process must call it. No state leaves its process.
        """
        own, self._unsent = "\n".join(self._unsent).encode(), []
        told = multihost_utils.process_allgather(np.array([done, len(own)], np.int32))
        if longest := int(told[:, 1].max()):
            padded = np.frombuffer(own.ljust(bucket(longest, factor=8)), np.uint8)
            for i, text in enumerate(multihost_utils.process_allgather(padded)):
                if i != jax.process_index():
                    self._read(text.tobytes().decode().strip().splitlines())
        return bool(told[:, 0].all())

    def snapshot(self) -> dict[str, Any]:
        """What to save. Its names are part of the checkpoint format."""
        runs = {
            "-".join(map(str, lane)): run
            for lane, run in self.runs.items()
            if not isinstance(run, Progress) or run.epochs
        }
        return {"ledger": {"outcomes": "\n".join(self._lines), **runs}}

    def restore(self, checkpoint: Checkpoint, **inputs: Any) -> None:
        """Takes up the snapshot that a checkpoint holds, if it holds one."""
        checkpoint.restore({}, **inputs)
        arrays = checkpoint.restore_arrays("ledger")
        self._read(str(arrays.pop("outcomes", "")).splitlines())
        runs = collections.defaultdict[Lane, dict[str, np.ndarray]](dict)
        for name, array in arrays.items():
            places, _, leaf = name.partition(".")
            runs[Lane(*map(int, places.split("-")))][leaf] = array
        self.runs |= runs
