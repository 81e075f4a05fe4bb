"""The folder that a run writes its results into."""

import contextlib
import errno
import itertools
import json
import shutil
import time
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path

import filelock

from jaxmargin.errors import InputError
from jaxmargin.experiments.common.cli import OutputFlags
from jaxmargin.experiments.common.interrupts import interruptible, uninterrupted
from jaxmargin.experiments.common.own_inputs import (
    data_files,
    refuse_to_replace,
    sources_of,
)
from jaxmargin.io.checkpoints import FORMAT, FORMAT_VERSION
from jaxmargin.io.readers.arrays import read_versioned

CHECKPOINT = "checkpoint.npz"

_FLAGS = "flags.txt"
_INPUT_FLAGS = "data", "test_data", "label", "group", "time", "tree", "images"
_LISTING = "# This run wrote "
_LOCK, _LEASE = ".jaxmargin.lock", ".jaxmargin.lease"
_LEASE_SECONDS = 20.0
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP
# A file beside a scratch folder, by which a later run knows that it may remove it.
_MARK = ".jaxmargin.{}"
_SCRATCH = "unfinished-????????"
_PARTIAL = f".{'[0-9a-f]' * 32}.partial"
_RUNS = Path("runs")
_NO_ROOM = errno.EFBIG, errno.ENOSPC, errno.EDQUOT


@contextlib.contextmanager
def run_folder(
    options: OutputFlags,
    script: str,
    files: Collection[str],
    in_place: Collection[str] = (),
) -> Iterator[tuple[Path, Path]]:
    """Yields a scratch folder to write into, and the folder where the files will go.

    The files move only when the run succeeds, so a failed run leaves nothing of its
    own and harms nothing of another's. One run at a time can have the folder, and
    SIGTERM stops it as Ctrl-C does. Killed runs' scratch folders are removed first,
    here and in the default folders under `runs/`.

    Args:
      options: The script's flags. Without `out`, a new folder is made under `runs/`.
        `overwrite` replaces any of the `files`, and removes the other results of the
        earlier run; but never a file that these flags name as input.
      script: Names that new folder.
      files: Every name that the script may write.
      in_place: The paths that the script writes straight into the folder. It may add
        to them as it runs.
    """
    out, overwrite, inputs = options.out, options.overwrite, _files_named_by(options)
    for earlier in _RUNS.glob(f"*-{'[0-9]' * 8}-{'[0-9]' * 6}*"):
        if any(earlier.glob("*unfinished-*")):
            with contextlib.suppress(InputError, OSError):  # In use, or not ours.
                with _locked(earlier, waits=False):
                    _remove_unfinished(earlier, files, inputs)
                    remove_leftovers(earlier)
                earlier.rmdir()  # Unless it has a checkpoint, or anything else.
    folder = _new_folder(script) if out is None else Path(out).expanduser()
    created = out is None or not folder.exists()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must be a folder, and {folder} is a file")
    refuse_to_replace(inputs, (folder / n for n in (*files, *in_place, CHECKPOINT)))

    def taken() -> list[str]:
        return [name for name in files if (folder / name).exists()]

    folder.mkdir(parents=True, exist_ok=True)
    try:
        with interruptible(), _locked(folder):
            if not overwrite and taken():
                raise InputError(
                    f"{folder} already holds {taken()[0]}; choose another folder, or "
                    "pass --overwrite"
                )
            _remove_unfinished(folder, files, inputs)
            with _scratch_in(folder) as scratch:
                with interruptible():
                    yield scratch, folder
                kept = [name for name in in_place if (folder / name).exists()]
                stale = _replaced(folder, scratch, taken(), kept) if overwrite else []
                stale = [name for name in stale if not _is_among(folder / name, inputs)]
                _list_results(scratch, kept)
                appeared = [] if overwrite else taken()
                if appeared:  # Under its old name, the next run would remove it.
                    scratch = scratch.rename(folder / scratch.name.removeprefix("un"))
                else:
                    _deliver(scratch, stale)
            if appeared:
                raise InputError(
                    f"{appeared[0]} appeared in {folder} meanwhile; these results are "
                    f"in {scratch}"
                )
    except BaseException:
        if created and not any(folder.iterdir()):
            folder.rmdir()
        raise


def _files_named_by(options: object) -> dict[Path, str]:
    """The files that a script's flags give it to read, each with its flag."""
    found: dict[Path, str] = {}
    for name in _INPUT_FLAGS:
        value = getattr(options, name, None)
        value = (
            sources_of(value) if name == "data" and isinstance(value, str) else value
        )
        for source in value if isinstance(value, list | tuple) else [value]:
            if isinstance(source, str | Path):
                found |= data_files(f"--{name}", str(source))
    return found


def _is_among(path: Path, files: Collection[Path]) -> bool:
    return path.exists() and any(f.exists() and f.samefile(path) for f in files)


def _deliver(scratch: Path, stale: Collection[str]) -> None:
    """Moves the results up into their folder, in place of the `stale` ones."""
    with uninterrupted():
        for name in stale:
            if not (scratch / name).exists():  # It would pass for a new result.
                (scratch.parent / name).unlink()
        for path in scratch.iterdir():
            path.replace(scratch.parent / path.name)
        scratch.rmdir()


def _remove_unfinished(
    folder: Path, files: Collection[str], inputs: Collection[Path]
) -> None:
    """Removes what killed runs were writing. The caller must hold the folder's lock.

    A folder with no mark is a run's if it holds nothing but the script's `files`.
    """
    for scratch in filter(Path.is_dir, folder.glob(_SCRATCH)):
        held = [*scratch.rglob("*")]
        ours = (folder / _MARK.format(scratch.name)).exists()
        ours = ours or all(p.name in files or p.match(_PARTIAL) for p in held)
        needed = scratch.is_symlink() or any(_is_among(p, inputs) for p in held)
        if ours and not needed:
            shutil.rmtree(scratch)
    for mark in folder.glob(_MARK.format(_SCRATCH)):
        mark.unlink()


@contextlib.contextmanager
def _locked(folder: Path, waits: bool = True) -> Iterator[None]:
    """The system frees the lock of a killed process; the next run removes its file.

    Where the file system has no locks, a run holds a lease, which it keeps renewing.
    A run that `waits` outlasts the lease of a dead one.
    """
    lock: contextlib.AbstractContextManager[object]
    try:
        try:
            own = filelock.FileLock(folder / _LOCK, fallback_to_soft=False)
            lock = own.acquire(blocking=False)
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            lease = filelock.SoftFileLease(
                folder / _LEASE, lease_duration=_LEASE_SECONDS
            )
            lock = lease.acquire(timeout=1.5 * _LEASE_SECONDS * waits)
    except filelock.Timeout:
        raise InputError(
            f"another run is using {folder}; wait for it to end, or choose another"
        ) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(PermissionError):  # Windows removes it on release.
                (folder / _LOCK).unlink(missing_ok=True)


@contextlib.contextmanager
def _scratch_in(folder: Path) -> Iterator[Path]:
    """A folder that a failure removes. A write that finds no room names its file."""
    scratch = folder / f"unfinished-{uuid.uuid4().hex[:8]}"
    mark = folder / _MARK.format(scratch.name)
    try:
        mark.touch()
        scratch.mkdir(mode=0o700)
        yield scratch
    except BaseException as error:
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            last = max(
                scratch.glob("*"),
                key=lambda path: (path.stat().st_mtime_ns, path.stat().st_size),
                default=folder,
            )
            path = Path(error.filename or last)
            error.filename = str(folder / path.name if path.parent == scratch else path)
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    finally:
        mark.unlink(missing_ok=True)


def _list_results(scratch: Path, kept: Collection[str]) -> None:
    """Ends the run's flags with a comment by which a later run knows its files."""
    if (scratch / _FLAGS).exists():
        names = sorted([*kept, *(path.name for path in scratch.iterdir())])
        with (scratch / _FLAGS).open("a", encoding="utf-8") as file:
            file.write(f"{_LISTING}{json.dumps(names)}\n")


def _replaced(
    folder: Path, scratch: Path, taken: list[str], kept: Collection[str]
) -> list[str]:
    """What earlier runs wrote, but for any file that this run's flags name as input.

    With no list to go by, that is the files that have `taken` this script's names.
    """
    if not (scratch / _FLAGS).exists():  # It only adds to the folder, as predict does.
        return taken
    names = {
        *(_listed_results(folder) or taken),
        *[CHECKPOINT] * _has_checkpoint(folder),
    }
    flags, inside = (scratch / _FLAGS).read_text(encoding="utf-8"), folder.resolve()
    return [
        name
        for name in names
        if name not in kept and (path := (folder / name).resolve()).is_file()
        if path.is_relative_to(inside) and f"={path}\n" not in flags
    ]


def _listed_results(folder: Path) -> list[str]:
    try:
        text = (folder / _FLAGS).read_text(encoding="utf-8")
        listing = text.partition(_LISTING)[2].partition("\n")[0]
        return list(map(str, json.loads(listing)))
    except (OSError, TypeError, ValueError):
        return []


def _has_checkpoint(folder: Path) -> bool:
    """Whether a script left one. A checkpoint made from Python records no flags."""
    try:
        header, _ = read_versioned(folder / CHECKPOINT, "", FORMAT, FORMAT_VERSION)
    except (InputError, OSError):
        return False
    return "--seed" in header.get("inputs", ())


def remove_leftovers(folder: Path) -> None:
    """Removes the half-written checkpoints of killed runs."""
    for path in folder.glob(_PARTIAL):
        path.unlink()


def _new_folder(script: str) -> Path:
    stem = f"{script}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = _RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    return folder
