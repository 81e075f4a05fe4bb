"""Stopping at Ctrl-C, or at the SIGTERM that a scheduler sends before it kills a job.

Python raises `KeyboardInterrupt` wherever the main thread happens to be. JAX's dispatch
may turn it into another exception, and a destructor or an import may swallow it. So the
signal also sets a flag. While that is set, the interrupt is raised again until it gets
through, and any other exception stands for it.
"""

import _thread
import contextlib
import dataclasses
import multiprocessing
import signal
import sys
import threading
from collections.abc import Iterator

_SECONDS_BETWEEN_TRIES = 0.1


@dataclasses.dataclass
class _Listener:
    """The signals' handler, with the exception that was being handled before it."""

    outer: BaseException | None
    heard: bool = False
    deferred: bool = False

    def __call__(self, *_: object) -> None:
        self.heard = True
        # Code that is handling an exception is cleaning up, perhaps by a checkpoint.
        if not self.deferred and sys.exception() is self.outer:
            raise KeyboardInterrupt


def _listener() -> _Listener | None:
    handler = signal.getsignal(signal.SIGTERM)
    return handler if isinstance(handler, _Listener) and _in_main_thread() else None


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """A block that ends in `KeyboardInterrupt` if a signal came, whatever it raised.

    Blocks may be nested. Only the main thread gets signals.
    """
    with contextlib.ExitStack() as stack:
        listener = _listener()
        if listener is None and _in_main_thread():
            listener = stack.enter_context(_listening())
        try:
            yield
        except Exception:
            if not (listener and listener.heard):
                raise
    if listener and listener.heard:
        raise KeyboardInterrupt


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A short block within `interruptible`, for whose end a signal waits."""
    listener = _listener() or _Listener(None)
    before, listener.deferred = listener.deferred, True
    try:
        yield
    finally:
        listener.deferred = before


@contextlib.contextmanager
def _listening() -> Iterator[_Listener]:
    listener, done = _Listener(sys.exception(), deferred=True), threading.Event()
    report, others = sys.unraisablehook, multiprocessing.active_children()

    def insist() -> None:
        while not done.wait(_SECONDS_BETWEEN_TRIES):
            if listener.heard:
                _thread.interrupt_main(signal.SIGTERM)
                for worker in {*multiprocessing.active_children()} - {*others}:
                    worker.terminate()  # Its pool would wait for it.

    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # As for a background job.
        numbers.append(signal.SIGINT)
    before = {number: signal.signal(number, listener) for number in numbers}
    sys.unraisablehook = lambda lost: None if listener.heard else report(lost)
    insisting = threading.Thread(target=insist, daemon=True)
    insisting.start()
    try:
        listener.deferred = False
        yield listener
    finally:
        listener.deferred = True
        done.set()
        insisting.join()
        sys.unraisablehook = report
        for number, handler in before.items():
            signal.signal(number, handler)
