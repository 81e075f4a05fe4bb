"""The folder that a run writes its results into."""

import contextlib
import itertools
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from jaxmargin.errors import InputError


@contextlib.contextmanager
def run_folder(
    out: str | None, script: str, files: Collection[str], *, overwrite: bool
) -> Iterator[tuple[Path, Path]]:
    """Yields a scratch folder to write into, and the folder where the files will go.

    The files move only when the run succeeds, so a failed run leaves nothing of its
    own and harms nothing of another's.

    Args:
      out: The folder; None makes a new one under `runs/`.
      script: Names that new folder.
      files: Every name that the script may write.
      overwrite: Whether to replace those files if they exist.
    """
    folder = _new_folder(script) if out is None else Path(out).expanduser()
    created = out is None or not folder.exists()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out must be a folder, and {folder} is a file")

    def taken() -> list[str]:
        return [name for name in files if (folder / name).exists()]

    if not overwrite and taken():
        raise InputError(
            f"{folder} already holds {taken()[0]}; choose another --out, or pass "
            "--overwrite"
        )
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix="unfinished-", dir=folder))
    try:
        yield scratch, folder
    except BaseException:
        shutil.rmtree(scratch)
        if created and not any(folder.iterdir()):
            folder.rmdir()
        raise
    if not overwrite and taken():
        raise InputError(
            f"another run wrote to {folder} meanwhile; these results are in {scratch}"
        )
    for name in taken():
        if not (scratch / name).exists():  # It would pass for a result of this run.
            (folder / name).unlink()
    for path in scratch.iterdir():
        path.replace(folder / path.name)
    scratch.rmdir()


def remove_leftovers(folder: Path, own: Path) -> None:
    """Removes what killed runs left: half-written files, and empty scratch folders."""
    for path in folder.glob(".*.partial"):
        path.unlink()
    for path in folder.glob("unfinished-*"):
        if path != own and path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _new_folder(script: str) -> Path:
    stem = f"{script}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    return folder
