"""Helper processes, which let a learner that is host code use every core.

Such a learner spends its time in Python, where threads would only wait for each other.
"""

import dataclasses
import signal
import threading
import warnings
from concurrent.futures import Future

import jax

from jaxmargin.fitting.together import Company, Shared
from jaxmargin.sweep import lanes
from jaxmargin.sweep.design import Design
from jaxmargin.sweep.lanes import Stage

_IDLE_SECONDS = 60  # So that a helper ends even if its sweep was killed.
_INHERITED = (
    "jax_enable_x64",
    "jax_compilation_cache_dir",
    "jax_persistent_cache_min_compile_time_secs",
)

# In a helper: its sweep, and what its lanes on the latest rows have shared.
_design: Design
_shared: dict[object, Shared] = {}


class Helper:
    """A process that trains one lane at a time, on a CPU.

    Attributes:
      ready: Ends once the process can take lanes. It fails if none can be started, or
        if the learner cannot be pickled.
    """

    def __init__(self, design: Design) -> None:
        # The separate loky package would take over joblib's workers when imported.
        from joblib.externals import loky

        env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
        env |= {f"{each}_NUM_THREADS": "1" for each in ("OMP", "OPENBLAS", "MKL")}
        values = {name: jax.config.values[name] for name in _INHERITED}
        env |= {
            n.upper(): str(value) for n, value in values.items() if value is not None
        }
        self._pool = loky.ProcessPoolExecutor(
            1, timeout=_IDLE_SECONDS, initializer=_adopt, initargs=(design,), env=env
        )
        self.ready: Future[int] = Future()
        try:
            self.ready = self._pool.submit(int)
        except Exception as error:
            self.ready.set_exception(error)

    def advance(self, stage: Stage, keep_state: bool) -> Stage:
        """Trains and scores a lane."""
        found: Stage = self._pool.submit(_advance, stage, keep_state).result()
        return found

    def close(self) -> None:
        """Ends the process, even in the middle of a lane."""
        self._pool.shutdown(kill_workers=True)


def _adopt(design: Design) -> None:
    global _design
    _design = design
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the sweep to handle.
    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = lanes.note


def _advance(stage: Stage, keep_state: bool) -> Stage:
    if (rows := _design.rows_key(stage.lane)) not in _shared:
        while _shared:
            _shared.popitem()[1].clear()
        _shared[rows] = Shared()
    company = Company(
        shared=_shared[rows], width=1, most_bytes=0, stop=threading.Event()
    )
    *_, [found] = lanes.advance(_design, [stage], company)
    return found if keep_state else dataclasses.replace(found, progress=None)
