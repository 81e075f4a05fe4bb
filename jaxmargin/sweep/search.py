"""The course of a sweep: its rounds of halving, and the search in each outer fold."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxmargin.errors import InputError
from jaxmargin.fitting import Progress
from jaxmargin.io.checkpoints import Checkpoint
from jaxmargin.sweep.design import TASKS, Design, Lane
from jaxmargin.sweep.lanes import Outcome
from jaxmargin.sweep.ledger import Ledger
from jaxmargin.sweep.metrics import NAMES, OF_PROBABILITIES
from jaxmargin.sweep.results import Results, lacking, ranked
from jaxmargin.sweep.schedule import Chunk, Scheduler
from jaxmargin.sweep.workers import Workers

_FEWEST_EPOCHS = 1.5  # In the first round, before rounding.
_ENOUGH_TO_TELL = 3  # Settings that lack a score, if none has it.
_SECONDS_BETWEEN_EXCHANGES = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search:
    """A sweep that is ready to train.

    Attributes:
      design: What it tries.
      halving: The factor, or 1.
      scheduler: Cuts its lanes into chunks.
      workers: Train those.
      ledger: Holds the outcomes.
      n_processes: How many share the lanes.
      checkpoint: Where the ledger is saved.
      progress: Is told how many lanes have been scored, and of about how many.
    """

    design: Design
    halving: int
    scheduler: Scheduler
    workers: Workers
    ledger: Ledger
    n_processes: int
    checkpoint: Checkpoint | None
    progress: Callable[[int, int], object] | None

    def brackets(self) -> list[tuple[list[int], int]]:
        """The settings that are halved together, with their number of rounds.

        Learners start at different speeds, so one is never stopped for another's sake.
        """
        places: dict[object, list[int]] = {}
        for i, entry in enumerate(self.design.entries):
            places.setdefault((entry.task, entry.learner), []).append(i)
        found = []
        for own in places.values():
            shortest, rounds = min(self.scheduler.groups[i].epochs for i in own), 1
            while 1 < self.halving**rounds <= min(len(own), shortest / _FEWEST_EPOCHS):
                rounds += 1
            found.append((own, rounds))
        return found

    def n_scorings(self) -> int:
        """How many times a lane will be scored, unless some diverge."""
        design, brackets = self.design, self.brackets()
        a_fold = sum(
            -(-len(own) // self.halving**r) for own, n in brackets for r in range(n)
        )
        a_search, n_outer = a_fold * design.n_folds, len(design.outer)
        return len(design.seeds) * (a_search + n_outer * (a_search + len(design.tasks)))

    def over(self, folds: range) -> Results:
        """Ranks all the settings on some folds."""
        design, brackets, chunks = self.design, self.brackets(), list[Chunk]()
        every = range(len(design.entries))
        shares, mine = np.zeros(len(every)), self._mine(design.lanes(every, folds))
        while brackets:
            for own, rounds in brackets:
                shares[own] = 1 / self.halving ** (rounds - 1)
            alive = sorted(i for own, _ in brackets for i in own)
            due = {lane: float(shares[lane[0]]) for lane in design.lanes(alive, folds)}
            chunks = self.scheduler.chunks([n for n in due if n in mine], chunks)
            self._train(chunks, due)
            results = self._results([[i] * len(folds) for i in every], folds, shares)
            sound = ~(results.diverged | results.failed).any((1, 2))
            going_on = []
            for own, rounds in brackets:
                best = [i for i in results.ranking.tolist() if i in own and sound[i]]
                if rounds > 1 and (best := best[: -(-len(own) // self.halving)]):
                    going_on.append((best, rounds - 1))
            brackets, kept = going_on, {i for own, _ in going_on for i in own}
            self.ledger.end_round([lane for lane in due if lane.setting not in kept])
        return results

    def nested(self) -> Results:
        """Searches within each outer fold, and scores the winner on that fold."""
        design, outer, winners = self.design, self.design.outer, []
        for fold in outer:
            order = self.over(range(fold + 1, fold + 1 + design.n_folds)).ranking
            winners.append([order[np.isin(order, task)][0] for task in design.tasks])
        settings = np.transpose(winners).tolist()
        due = {
            lane: 1.0
            for own in settings
            for i, fold in zip(own, outer, strict=True)
            for lane in design.lanes([i], range(fold, fold + 1))
        }
        self._train(self.scheduler.chunks(sorted(self._mine([*due]))), due)
        results = self._results(settings, outer, np.ones(len(settings)))
        return dataclasses.replace(
            results,
            settings=[{n: s[n] for n in TASKS if n in s} for s in results.settings],
            choices={
                (task, seed, fold): design.entries[settings[task][fold]].shown
                for task, seed, fold in np.ndindex(results.epochs.shape)
            },
        )

    def states(self) -> dict[tuple[int, int, int], Any]:
        """Each lane's last state. One that this process lacks is made again."""
        ledger, folds = self.ledger, range(self.design.n_folds)
        shares = {n: share for n, share in ledger.outcomes if n.fold in folds}
        lost = [
            lane
            for lane, share in shares.items()
            if ledger.outcomes[lane, share].status == "ok"
            and not isinstance(ledger.runs.get(lane), Progress)
        ]
        chunks = self.scheduler.chunks(lost)
        for stages in self.workers.do(
            chunks, lambda n: ledger.stage(n, shares[n]), True
        ):
            ledger.runs |= {
                s.lane: s.progress for s in stages if s.progress is not None
            }
        runs = ((lane, ledger.runs.get(lane)) for lane in sorted(shares))
        return {(*n,): run.state for n, run in runs if isinstance(run, Progress)}

    def _mine(self, lanes: Sequence[Lane]) -> set[Lane]:
        process = jax.process_index() if self.n_processes > 1 else 0
        return self.scheduler.share_of(lanes, process, self.n_processes)

    def _train(self, chunks: Sequence[Chunk], due: Mapping[Lane, float]) -> None:
        """Returns once every process has scored its lanes at their shares of a run."""
        ledger, left, total = self.ledger, [], self.n_scorings()
        for chunk in chunks:
            if own := [n for n in chunk.lanes if (n, due[n]) not in ledger.outcomes]:
                left.append(dataclasses.replace(chunk, lanes=own))

        def tell() -> None:
            if self.checkpoint is not None and self.checkpoint.is_due:
                self.checkpoint.save(ledger.snapshot())
            if self.progress is not None:
                self.progress(len(ledger.outcomes), total)

        is_last, exchanged = min(due.values()) == 1, time.monotonic()
        try:
            tell()
            for stages in self.workers.do(
                left, lambda n: ledger.stage(n, due[n]), is_last
            ):
                if stages:
                    ledger.record(stages)
                    self._check_can_rank()
                    tell()
                late = time.monotonic() - exchanged > _SECONDS_BETWEEN_EXCHANGES
                if self.n_processes > 1 and late:
                    ledger.exchange(done=False)
                    exchanged = time.monotonic()
            while self.n_processes > 1 and not ledger.exchange(done=True):
                tell()
        finally:  # So that it has the latest to write, if this was Ctrl-C.
            if self.checkpoint is not None:
                self.checkpoint.save(ledger.snapshot())

    def _check_can_rank(self) -> None:
        """Ends at once if a learner's kind of model does not have the metric."""
        metrics, entries = self.design.metrics, self.design.entries
        name = (*metrics.names, "")[0]
        if metrics.compares or entries[0].learner.deliver or name not in NAMES:
            return
        sign, without = "log_loss" if name in OF_PROBABILITIES else name, set()
        for (lane, _), outcome in self.ledger.outcomes.items():
            if math.isfinite(outcome.validation.get(sign, math.nan)):
                return
            without |= {lane.setting} if outcome.status == "ok" else set()
        if len(without) >= min(_ENOUGH_TO_TELL, len(entries)):
            raise InputError(lacking(name))

    def _results(
        self, settings: Sequence[Sequence[int]], folds: range, shares: np.ndarray
    ) -> Results:
        """`settings` has the place of each result's setting on each of the folds."""
        design, shape = self.design, (len(settings), len(self.design.seeds), len(folds))
        outcomes: dict[tuple[int, int, int], Outcome] = {
            (i, s, f): self.ledger.outcomes[
                Lane(settings[i][f], s, folds[f]), shares[i]
            ]
            for i, s, f in np.ndindex(shape)
        }

        def array(of: Callable[[Outcome], object]) -> np.ndarray:
            return np.reshape([of(outcome) for outcome in outcomes.values()], shape)

        def scores(part: str) -> dict[str, np.ndarray]:
            each, found = [getattr(own, part) for own in outcomes.values()], {}
            for name in dict.fromkeys(name for own in each for name in own):
                values = np.reshape([own.get(name, math.nan) for own in each], shape)
                found[name] = np.where(np.isfinite(values), values, np.nan)
            return found

        failed = array(lambda outcome: outcome.status == "failed")
        if failed.all() and folds.start == 0:  # An outer fold must not lose the rest.
            raise InputError(outcomes[0, 0, 0].notes[-1])
        asked = (*design.metrics.names, "error")[0]
        validation = scores("validation") or {asked: np.full(shape, np.nan)}
        metric = next(iter(validation))
        n_rows = {n: design.independent_rows(n, folds, metric) for n in design.folds}
        shown = [design.entries[own[0]].shown for own in settings]
        sizes = {n: [own[f].sizes for f in folds] for n, own in design.folds.items()}
        results = Results(
            settings=shown,
            seeds=[*design.seeds],
            metric=metric,
            higher_is_better=design.metrics.higher_is_better,
            validation=validation,
            train=scores("train"),
            epochs=array(lambda outcome: outcome.epochs),
            diverged=array(lambda outcome: outcome.status == "diverged"),
            failed=failed,
            stopped=shares < 1,
            sizes=np.array([sizes[setting.get("data")] for setting in shown]),
            n_rows=np.array([n_rows[setting.get("data")] for setting in shown]),
            ranking=np.arange(len(shown)),
            choices={at: own.choices for at, own in outcomes.items()},
            notes={
                at: "; ".join(own.notes) for at, own in outcomes.items() if own.notes
            },
        )
        return ranked(results, shares)
