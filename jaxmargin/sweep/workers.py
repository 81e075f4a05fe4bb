"""The threads that work through a process's chunks, each on its device or core."""

import collections
import contextlib
import logging
import math
import queue
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence

from jax.sharding import Mesh

from jaxmargin._base import cores
from jaxmargin.errors import InputError
from jaxmargin.fitting.together import Company, Shared
from jaxmargin.sweep import lanes, schedule
from jaxmargin.sweep.design import Design, Lane, RowsKey
from jaxmargin.sweep.helpers import Helper
from jaxmargin.sweep.lanes import Stage
from jaxmargin.sweep.results import varied, words
from jaxmargin.sweep.schedule import Chunk, Group, Scheduler

_TICK = 0.05
# A helper takes longer than this to start, so a shorter job does without.
_SECONDS_ALONE = 1.0


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Lanes keep their warnings to themselves, and do not log their trials."""
    logger = logging.getLogger("jaxmargin")
    level = logger.level
    with cores.one_blas_thread(), warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lanes.note
        logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            logger.setLevel(level)


class Workers:
    """This process's part in a sweep.

    Each device has a thread. A lone CPU device has one for each core. The lanes of a
    host learner go to one thread of this process, and to a helper for each other core.
    """

    def __init__(self, design: Design, mesh: Mesh, keep_states: bool) -> None:
        self.design, self.keep_states, self.cores = design, keep_states, cores.count()
        self.devices = [*mesh.local_devices]
        self.on_cpu = self.devices[0].platform == "cpu"
        alone = self.on_cpu and len(self.devices) == 1
        self.n_threads = self.cores if alone else len(self.devices)
        self._shared = collections.defaultdict[tuple[int, RowsKey], Shared](Shared)
        self._stop = threading.Event()
        self._helpers: dict[int, Helper] = {}
        self._threads: list[threading.Thread] = []

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """The context in which to call `do`. No work goes on after it."""
        with _quietly():
            try:
                yield
            finally:
                self._stop.set()
                for helper in [*self._helpers.values()]:
                    helper.close()
                for thread in filter(threading.Thread.is_alive, self._threads):
                    thread.join()
                self._release(lambda key: True)

    def _company(self, device: int, lane: Lane, width: int) -> Company:
        return Company(
            shared=self._shared[device, self.design.rows_key(lane)],
            width=width,
            most_bytes=schedule.SMALL_STATE_BYTES if self.on_cpu else math.inf,
            stop=self._stop,
        )

    def _release(self, is_due: Callable[[tuple[int, RowsKey]], bool]) -> None:
        for key in [*filter(is_due, [*self._shared])]:
            self._shared.pop(key).clear()

    @_quietly()
    def rehearse(self, most_lanes: int | None) -> tuple[Scheduler, list[str]]:
        """Checks every setting on its first fold. Returns a scheduler, and warnings."""
        kinds, groups, said = dict[Hashable, Group](), [], dict[str, None]()
        for i, entry in enumerate(self.design.entries):
            lane = Lane(i, 0, 0)
            try:
                plan, notes = lanes.rehearse(
                    self.design, lane, self._company(0, lane, 1)
                )
            except InputError as error:
                if not (axes := varied([e.shown for e in self.design.entries])):
                    raise
                own = {
                    name: value for name, value in entry.shown.items() if name in axes
                }
                raise InputError(f"with {words(own)}: {error}") from error
            if (kind := schedule.kind_of(plan)) not in kinds:
                kinds[kind] = Group.of(plan)
            groups.append(kinds[kind])
            said |= dict.fromkeys(notes)
        scheduler = Scheduler(
            design=self.design,
            groups=groups,
            lanes=most_lanes,
            on_cpu=self.on_cpu,
            n_devices=len(self.devices),
            n_workers=self.n_threads,
        )
        return scheduler, [*said]

    def do(
        self, chunks: Sequence[Chunk], stage_of: Callable[[Lane], Stage], is_last: bool
    ) -> Iterator[list[Stage]]:
        """Works through a round, and yields lanes as they get on, or none for a while.

        A device keeps a fold until it has no chunk of it left in the last round. Draws
        of `train_rows` are too many for that, and go at the end of any round.
        """
        on_host = collections.deque(chunk for chunk in chunks if chunk.group.on_host)
        queues = [collections.deque[Chunk]() for _ in self.devices]
        for chunk in chunks:
            if not chunk.group.on_host:
                queues[chunk.device].append(chunk)
        news = queue.SimpleQueue[list[Stage] | Chunk | BaseException]()

        def take(
            waiting: collections.deque[Chunk], helper: Helper | None = None
        ) -> None:
            while not self._stop.is_set() and (chunk := _next(waiting)) is not None:
                stages = [*map(stage_of, chunk.lanes)]
                if helper is not None:
                    news.put([helper.advance(stages[0], self.keep_states)])
                else:
                    company = self._company(chunk.device, chunk.lanes[0], chunk.width)
                    device = self.devices[chunk.device]
                    for found in lanes.advance(self.design, stages, company, device):
                        news.put(found)
                news.put(chunk)

        def work(i: int) -> None:
            try:
                if i < self.n_threads:
                    take(queues[i % len(queues)])
                if i == 0 or (i < self.cores and self._has_helper(i, on_host)):
                    take(on_host, self._helpers.get(i))
            except BaseException as error:
                news.put(error)

        for i in range(max(self.n_threads, self.cores * bool(on_host))):
            self._threads.append(threading.Thread(target=work, args=(i,), daemon=True))
            self._threads[-1].start()
        left = collections.Counter(map(self._key_of, chunks))
        while left.total():
            try:
                found = news.get(timeout=_TICK)
            except queue.Empty:
                found = []
            if isinstance(found, BaseException):
                raise found
            if isinstance(found, Chunk):
                left[self._key_of(found)] -= 1
                self._release(
                    lambda key: not left[key] and (is_last or key[1].n_rows is not None)
                )
            else:
                yield found

    def _key_of(self, chunk: Chunk) -> tuple[int, RowsKey]:
        return chunk.device, self.design.rows_key(chunk.lanes[0])

    def _has_helper(self, i: int, waiting: collections.deque[Chunk]) -> bool:
        """Starts a helper, unless the lanes run out first. Without one, they wait."""
        patience = time.monotonic() + _SECONDS_ALONE
        while waiting and not self._stop.wait(_TICK):
            if i not in self._helpers and time.monotonic() > patience:
                self._helpers[i] = Helper(self.design)
            if i in self._helpers and self._helpers[i].ready.done():
                return self._helpers[i].ready.exception() is None
        return False


def _next(waiting: collections.deque[Chunk]) -> Chunk | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
