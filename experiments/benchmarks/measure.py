"""Timing and memory measurements."""

import concurrent.futures
import contextlib
import importlib
import io
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax

from jaxmargin.errors import InputError

T = TypeVar("T")

Figures = dict[str, Any]


def timed(f: Callable[[], T]) -> tuple[float, T]:
    """The seconds until the result of `f()` is ready, and that result."""
    began = time.perf_counter()
    result = jax.block_until_ready(f())
    return time.perf_counter() - began, result


def race(
    entrants: Mapping[str, Callable[[], object]], repeats: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Each entrant's cold time, and the median of its warm times.

    The entrants take turns, so a slow spell of the machine falls on all of them.
    """
    jax.clear_caches()
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(1 + repeats):
        for name, f in entrants.items():
            times[name].append(timed(f)[0])
    return (
        {name: own[0] for name, own in times.items()},
        {name: statistics.median(own[1:]) for name, own in times.items()},
    )


@contextlib.contextmanager
def compilations() -> Iterator[list[str]]:
    """Yields a list that gains the name of each program that is compiled."""
    names: list[str] = []

    def note(event: str, duration_secs: float, **details: Any) -> None:
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name", ""))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def in_new_process(f: Callable[..., T], *args: Any) -> T:
    """Calls a module-level function in a fresh interpreter."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(f, *args).result()


def run_script(name: str, **flags: Any) -> Figures:
    """Runs a script in a new process. Returns its metrics, time and memory.

    `cold_script_seconds` counts from the start of the interpreter, and `run_seconds`
    from the end of its imports.
    """
    seconds, metrics = timed(lambda: in_new_process(_run_script, name, flags))
    return metrics | {"cold_script_seconds": seconds}


def _run_script(name: str, flags: dict[str, Any]) -> Figures:
    script = importlib.import_module(f"jaxmargin.experiments.{name}")
    with contextlib.redirect_stdout(io.StringIO()):
        seconds, metrics = timed(lambda: script.run(script.Options(**flags)))
    return metrics | {"run_seconds": seconds, "peak_megabytes": peak_megabytes()}


def data_paths(folder: str, *patterns: str) -> list[Path]:
    """The files of a benchmark, in a folder of the data folder."""
    home = Path(os.environ.get("JAXMARGIN_DATA", ""), folder).expanduser()
    if not (paths := sorted(path for each in patterns for path in home.glob(each))):
        raise InputError(
            f"this needs files named {' or '.join(patterns)} in {home}; set "
            f"JAXMARGIN_DATA to the folder that holds {folder}/"
        )
    return paths


def peak_megabytes() -> float:
    """The most memory that this process has held."""
    status = Path("/proc/self/status")
    # On Linux, getrusage starts from the peak of the parent process.
    if status.exists() and (found := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return int(found[1]) * 1024 / 1e6
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
