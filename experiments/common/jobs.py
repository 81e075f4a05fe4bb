"""A job that can run on many devices or processes, and be resumed."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from jaxmargin import parallel
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.runs import remove_leftovers, run_folder
from jaxmargin.io import Checkpoint

CHECKPOINT = "checkpoint.npz"


def _unrepeated(default: Any, help: str) -> Any:
    return flag(default, help, repeats_run=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobFlags:
    """Where and how a job runs. A flag file leaves these out."""

    resume: bool = _unrepeated(False, "Go on from the checkpoint in --out, if any.")
    checkpoint_seconds: float = _unrepeated(10.0, "The least time between checkpoints.")
    devices: int | None = _unrepeated(
        None, "The devices that each process uses; by default all that JAX sees."
    )
    processes: int = _unrepeated(1, "How many processes run this same command.")
    process_id: int | None = _unrepeated(
        None, "This process's number. Process 0 writes the results."
    )
    coordinator: str | None = _unrepeated(
        None, "HOST:PORT at which process 0 listens for the others."
    )
    process_timeout: int = _unrepeated(
        60, "Seconds of silence after which a process counts as dead."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Job:
    """What `launch` yields.

    Attributes:
      options: The script's flags.
      mesh: The devices of all the processes.
      leads: Whether this is the process that writes the results.
      scratch: Where it writes them.
      out: Where they go once the job has succeeded.
    """

    options: Any
    mesh: Mesh
    leads: bool
    scratch: Path
    out: Path

    def checkpoint(self, **data: Any) -> Checkpoint:
        """The job's checkpoint. One from other flags or other `data` is refused now."""
        options, path = self.options, self.out / CHECKPOINT
        flags = {
            f"--{field.name}": getattr(options, field.name)
            for field in dataclasses.fields(options)
            # The data is known by its content, so it may move.
            if field.metadata["repeats_run"] and field.name not in ("data", "test_data")
        }
        if options.resume and self.leads:
            found = path.exists()
            log(f"Resuming from {path}." if found else f"No {path} yet; starting.")
        return Checkpoint(
            path,
            seconds=options.checkpoint_seconds,
            inputs=flags | data,
            resume=options.resume,
        )

    def disband(self) -> None:
        """Ends the work that the processes share, so that none waits for the leader."""
        if self.options.processes > 1:
            jax.distributed.shutdown()


@contextlib.contextmanager
def launch(options: Any, script: str, files: Collection[str]) -> Iterator[Job]:
    """Joins the other processes, and opens the run's folder in the first of them.

    The checkpoint is removed once the results are in place.
    """
    check_number("checkpoint_seconds", options.checkpoint_seconds)
    if options.resume and options.out is None:
        raise InputError("--resume needs the --out of the run to go on with")
    _connect(options)
    mesh = parallel.make_mesh(options.devices)
    if mesh.size > 1 and not options.process_id:
        log(f"Using {mesh.size} devices in {options.processes} process(es).")
    if options.process_id:
        out = Path(options.out).expanduser()
        yield Job(options=options, mesh=mesh, leads=False, scratch=out, out=out)
        return
    with run_folder(options.out, script, files, overwrite=options.overwrite) as folders:
        scratch, out = folders
        checkpoint = out / CHECKPOINT
        inherited = checkpoint.exists()
        if inherited and not (options.resume or options.overwrite):
            raise InputError(
                f"{out} holds an unfinished run; pass --resume to go on with it, or "
                "--overwrite to start again"
            )
        if options.resume:
            remove_leftovers(out, scratch)
        try:
            with _stopping_as_on_ctrl_c():
                yield Job(
                    options=options, mesh=mesh, leads=True, scratch=scratch, out=out
                )
        except InputError:  # Such as divergence, which resuming would only repeat.
            if not inherited:
                checkpoint.unlink(missing_ok=True)
            raise
        except (KeyboardInterrupt, OSError):
            if checkpoint.exists():
                log(f"To go on, repeat the command with --resume --out={out}")
            raise
    checkpoint.unlink(missing_ok=True)


def _connect(options: Any) -> None:
    if check_count("processes", options.processes) == 1:
        if options.process_id:
            raise InputError("--process_id needs --processes")
        return
    for name in ("process_id", "coordinator", "out"):
        if getattr(options, name) is None:
            raise InputError(f"several processes need --{name}")
    parallel.connect(
        options.coordinator,
        options.processes,
        options.process_id,
        timeout=options.process_timeout,
    )


@contextlib.contextmanager
def _stopping_as_on_ctrl_c() -> Iterator[None]:
    """A scheduler sends SIGTERM before it kills a job, which leaves time to save."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
