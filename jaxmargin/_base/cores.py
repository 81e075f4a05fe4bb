"""Running independent jobs on every core.

Compiled programs and NumPy's loops run outside Python's lock, so threads are enough.
No result depends on how many cores there are.
"""

import concurrent.futures
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

import jax

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

A = TypeVar("A")
T = TypeVar("T")

# JAX keeps these for each thread, so a job takes them over from its caller.
_OPTIONS = "enable_x64 default_device default_matmul_precision disable_jit debug_nans"

_job = contextvars.ContextVar[threading.Event | None]("job", default=None)
_lock = threading.Lock()
_holds: list[contextlib.ExitStack] = []  # One entry, again for each user of the limit.


def count() -> int:
    """How many cores this call may use: one, if it is itself one of several jobs.

    It follows the process's affinity and quota, and OMP_NUM_THREADS, by which joblib
    shares the cores among its workers.
    """
    from joblib import cpu_count

    if is_a_job():
        return 1
    cores, limit = int(cpu_count()), os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def as_a_job(stop: threading.Event) -> None:
    """Marks the calling thread as one of several. It ends soon after `stop` is set."""
    _job.set(stop)


def is_a_job() -> bool:
    """Whether the calling thread is one of several."""
    return _job.get() is not None


def not_on_all() -> threading.Semaphore:
    """What jobs hold for work that must leave one core free."""
    with _lock:
        return _all_but_one()


@functools.cache
def _all_but_one() -> threading.Semaphore:
    from joblib import cpu_count

    return threading.Semaphore(max(1, cpu_count() - 1))


def is_unwanted() -> bool:
    """Whether this is a job whose caller has failed, or has been interrupted."""
    return (stop := _job.get()) is not None and stop.is_set()


def spread(f: Callable[[A], T], items: Iterable[A]) -> Generator[T, None, None]:
    """`map`, with a thread for each core. An error is raised in its item's turn."""
    items = list(items)
    with one_blas_thread():
        if len(items) < 2 or (cores := count()) < 2:
            yield from map(f, items)
            return
        options = {n: getattr(jax.config, f"jax_{n}") for n in _OPTIONS.split()}
        stop = threading.Event()

        def job(item: A) -> T:
            as_a_job(stop)
            with contextlib.ExitStack() as stack:
                for name, value in options.items():
                    stack.enter_context(getattr(jax, name)(value))
                return f(item)

        pool = concurrent.futures.ThreadPoolExecutor(cores)
        try:
            due = [pool.submit(contextvars.copy_context().run, job, a) for a in items]
            while due:
                yield due.pop(0).result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Holds BLAS to one thread, since its idle ones spin on cores that others need.

    The limit is the whole process's, so it lasts until its last user leaves.
    """
    with _lock:
        _holds.append(_holds[0] if _holds else contextlib.ExitStack())
        if len(_holds) == 1:
            libraries = _libraries("scipy.linalg" in sys.modules)
            # Only the thread that set a limit can lift it, so one is kept for that.
            keeper = _holds[0].enter_context(concurrent.futures.ThreadPoolExecutor(1))
            limit = keeper.submit(libraries.limit, limits=1, user_api="blas").result()
            _holds[0].callback(keeper.submit, limit.__exit__, None, None, None)
    try:
        yield
    finally:
        with _lock:
            if len(_holds) == 1:
                _holds[0].close()
            _holds.pop()


@functools.cache
def _libraries(has_scipys: bool) -> "ThreadpoolController":
    """Finding them is slow, so it is done again only once SciPy has loaded its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
