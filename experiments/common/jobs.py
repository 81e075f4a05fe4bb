"""A job that can run on many devices or processes, and be resumed."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from jaxmargin import parallel
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.interrupts import interruptible
from jaxmargin.experiments.common.runs import (
    CHECKPOINT,
    remove_leftovers,
    run_folder,
)
from jaxmargin.io import Checkpoint
from jaxmargin.io.fingerprints import Default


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
        None, "HOST:PORT at which the others reach process 0."
    )
    process_timeout: int = _unrepeated(
        60, "Seconds of silence after which a process counts as dead."
    )
    bind_address: str | None = _unrepeated(
        None,
        "HOST:PORT at which process 0 listens. By default --coordinator if that is an "
        "IP address or localhost, and otherwise every interface.",
    )
    local_device_ids: Sequence[str] = _unrepeated(
        (), "The GPUs that this process takes, where several processes share a machine."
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
      checkpoint: The file in `out` that lets the job be resumed.
    """

    options: Any
    mesh: Mesh
    leads: bool
    scratch: Path
    out: Path
    checkpoint: Checkpoint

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
        yield _job(options, mesh, out, out)
        return
    with run_folder(options, script, files) as (scratch, out):
        checkpoint = out / CHECKPOINT
        inherited = checkpoint.exists()
        if inherited and not (options.resume or options.overwrite):
            raise InputError(
                f"{out} holds an unfinished run; pass --resume to go on with it, or "
                "--overwrite to start again"
            )
        if options.resume or options.overwrite:
            remove_leftovers(out)
        try:
            with interruptible(), cli.showing_logs():
                job = _job(options, mesh, scratch, out)
                # It flushes only if it sees the interrupt as what it is.
                with job.checkpoint, interruptible():
                    yield job
        except InputError:  # Such as divergence, which resuming would only repeat.
            if not inherited:
                checkpoint.unlink(missing_ok=True)
            raise
        except (KeyboardInterrupt, MemoryError, OSError):
            if checkpoint.exists():
                log(f"To go on, repeat the command with --resume --out={out}")
            raise
    checkpoint.unlink(missing_ok=True)


def _job(options: Any, mesh: Mesh, scratch: Path, out: Path) -> Job:
    """A checkpoint from other flags is refused now, before any data is read."""
    path, leads = out / CHECKPOINT, not options.process_id
    if options.resume and leads:
        log(f"Resuming from {path}." if path.exists() else f"No {path} yet; starting.")
    checkpoint = Checkpoint(
        path, seconds=options.checkpoint_seconds, resume=options.resume
    )
    defaults = {field.name: field.default for field in dataclasses.fields(options)}
    flags = {
        f"--{name}": Default(value) if value == defaults[name] else value
        for name, value in cli.repeated_flags(options).items()
        # The data is known by its content, so it may move.
        if name not in ("data", "test_data")
    }
    checkpoint.expect(**flags)
    return Job(
        options=options,
        mesh=mesh,
        leads=leads,
        scratch=scratch,
        out=out,
        checkpoint=checkpoint,
    )


def _connect(options: Any) -> None:
    if check_count("processes", options.processes) == 1:
        for name in ("process_id", "bind_address", "local_device_ids"):
            if getattr(options, name):
                raise InputError(f"--{name} needs --processes")
        return
    for name in ("process_id", "coordinator", "out"):
        if getattr(options, name) is None:
            raise InputError(f"several processes need --{name}")
    if not all(str(each).isdecimal() for each in options.local_device_ids):
        raise InputError("--local_device_ids takes whole numbers, such as 0,1")
    parallel.connect(
        options.coordinator,
        options.processes,
        options.process_id,
        timeout=options.process_timeout,
        bind_address=options.bind_address,
        local_device_ids=list(map(int, options.local_device_ids)),
    )
