"""Letting runs on the same rows share work, while each stays an ordinary `fit`.

A sweep hands several runs to `side_by_side`. They take turns, each in a thread of its
own, and each goes on until it wants to call a compiled program. Calls that are alike
are then made as one, under `vmap`. So a learner's `plan` and `deliver` are plain code,
and their trials are batched all the same.

Outside `side_by_side`, `once` and `call` simply call their function.
"""

import collections
import concurrent.futures
import ctypes
import dataclasses
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar, TypeVarTuple

from jaxmargin._base import cores

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_Entry = tuple[concurrent.futures.Future[Any], object]

_PLAIN = type(None), int, float, str
_MOST_KEPT = 8
_PATIENCE = 0.5  # Seconds after which a run that should stop is made to, as by Ctrl-C.


class Stopped(BaseException):
    """Ends a run whose sweep has been interrupted, or that is only a rehearsal."""


class Shared:
    """What has been worked out for some rows. Any number of threads may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._found = collections.defaultdict[object, dict[Hashable, _Entry]](dict)

    def get(self, kind: object, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave for this key. Only the last few of a `kind` are kept."""
        mine: concurrent.futures.Future[T] = concurrent.futures.Future()
        with self._lock:
            kept = self._found[kind]
            # Keeping `make` keeps its arguments, so nothing else gets their identity.
            result, _ = kept[key] = kept.pop(key, (mine, make))
            if len(kept) > _MOST_KEPT:
                del kept[next(iter(kept))]
        if result is mine:
            try:
                mine.set_result(make())
            except BaseException as error:
                mine.set_exception(error)
        found: T = result.result()
        return found

    def clear(self) -> None:
        """Lets go of it all."""
        with self._lock:
            self._found.clear()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Company:
    """The terms on which some runs go side by side.

    Attributes:
      shared: Serves their calls of `once`.
      width: How many calls a batch is padded to, so that one program serves all.
      most_bytes: Larger states are trained one after another, and not in a batch.
      stop: Once it is set, each run ends at its next `call`, or soon.
      rehearses: Whether the runs only check their settings. Each then ends before it
        first trains, by a `Stopped` that holds the plan which it would have begun.
    """

    shared: Shared
    width: int
    most_bytes: float
    stop: threading.Event
    rehearses: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request(Generic[T]):
    """A call that can be made together with others.

    Attributes:
      many: Takes the `arguments` of several calls, and gives the result of each.
      kind: Calls that have the same can be made together.
      arguments: Those of this call.
    """

    many: Callable[[Sequence[Any]], Sequence[T]]
    kind: Hashable
    arguments: object


class _Run(threading.Thread):
    """A job that runs only while its caller waits in `go_on`."""

    def __init__(self, job: Callable[[], object], company: Company) -> None:
        super().__init__(daemon=True)
        self.job, self.company = job, company
        self.request: Request[Any] | None = None
        self.answer: concurrent.futures.Future[Any] = concurrent.futures.Future()
        self._turn, self._paused = threading.Semaphore(0), threading.Semaphore(0)

    def run(self) -> None:
        cores.as_a_job(threading.Event())  # It is stopped at its next `call`.
        self._turn.acquire()
        end: concurrent.futures.Future[object] = concurrent.futures.Future()
        try:
            end.set_result(self.job())
        except BaseException as error:
            end.set_exception(error)
        self.answer = end
        self._paused.release()

    def go_on(self) -> None:
        """Lets it run until it has a request, or has ended."""
        self.request = None
        self._turn.release()
        while not self._paused.acquire(timeout=_PATIENCE):
            if not self.is_alive():
                raise Stopped
            if self.company.stop.is_set():  # Host code may never come to a `call`.
                thread, kind = (
                    ctypes.c_ulong(self.ident or 0),
                    ctypes.py_object(Stopped),
                )
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, kind)

    def ask(self, request: Request[T]) -> T:
        """Waits, in the job's own thread, for the answer to a request."""
        self.request, self.answer = request, concurrent.futures.Future()
        self._paused.release()
        self._turn.acquire()
        found: T = self.answer.result()
        return found


def company() -> Company | None:
    """The company that the calling run is in, if any."""
    thread = threading.current_thread()
    return thread.company if isinstance(thread, _Run) else None


def once(f: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """`f(*arguments)`, of which runs in a company share one result. It must not train.

    Numbers and text are known by their value, and anything else by its identity.
    """
    if (own := company()) is None:
        return f(*arguments)
    key: Any = tuple(
        (type(a), a) if isinstance(a, _PLAIN) else id(a) for a in arguments
    )
    return own.shared.get(f, key, lambda: f(*arguments))


def call(alone: Callable[[], T], request: Callable[[Company], Request[T] | None]) -> T:
    """The result of `alone`; or, in a company, the answer to any `request`."""
    thread = threading.current_thread()
    if not isinstance(thread, _Run):
        return alone()
    if thread.company.stop.is_set():
        raise Stopped
    asked = request(thread.company) if thread.company.width > 1 else None
    return alone() if asked is None else thread.ask(asked)


def side_by_side(jobs: Sequence[Callable[[], T]], company: Company) -> list[T]:
    """Does some jobs in lockstep, and returns their results or raises the first error.

    Which calls are made together follows from the jobs alone, and not from timing.
    """
    runs = waiting = [_Run(job, company) for job in jobs]
    for run in runs:
        run.start()
    while waiting:
        alike = collections.defaultdict(list)
        for run in waiting:
            run.go_on()
            if run.request is not None:
                alike[run.request.many, run.request.kind].append((run, run.request))
        for (many, _), askers in alike.items():
            arguments = [request.arguments for _, request in askers]
            arguments += arguments[-1:] * (company.width - len(askers))
            try:
                for (run, _), answer in zip(askers, many(arguments), strict=False):
                    run.answer.set_result(answer)
            except BaseException as error:
                for run, _ in askers:
                    run.answer.set_exception(error)
        waiting = [run for run in waiting if run.request is not None]
    return [run.answer.result() for run in runs]
