"""Keeping compiled programs between runs, in a folder of bounded size."""

import contextlib
import os
from pathlib import Path

import jax

from jaxmargin.io.downloads import cache_folder

MOST_BYTES = 2**29


def turn_on() -> None:
    """Uses the folder that JAX was given, or else one that only this user can write."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = _own_folder()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = folder.stat()
        except OSError:
            return
        if os.name == "posix" and (
            status.st_uid != os.getuid() or status.st_mode & 0o22
        ):
            return
        trim(folder, MOST_BYTES)
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def trim(folder: Path, most_bytes: int) -> None:
    """Removes the entries that have gone unused for longest, until the rest fit.

    JAX's own limit reads a file for every entry at every write, and cannot write to a
    folder that was filled without a limit. This looks once in a run.
    """
    with contextlib.suppress(OSError):  # Another run may be trimming it too.
        entries = {path: path.stat() for path in folder.glob("*-cache")}
        room = most_bytes
        for path in sorted(entries, key=lambda path: -entries[path].st_atime):
            room -= max(1, entries[path].st_size)
            if room < 0:
                path.unlink(missing_ok=True)


def raised_in(filename: str) -> bool:
    """Whether a warning comes from the part of JAX that reads and writes the cache."""
    return Path(filename) == Path(jax.__file__).parent / "_src" / "compiler.py"


def mend() -> str:
    """Empties the scripts' own cache, since JAX never replaces a damaged entry.

    Returns:
      What to tell the user.
    """
    folder = jax.config.values["jax_compilation_cache_dir"]
    if folder == str(_own_folder()):
        trim(_own_folder(), 0)
        if not any(_own_folder().glob("*-cache")):
            return f"emptied the cache of compiled programs in {folder}, which failed"
    return f"the cache of compiled programs failed; it is safe to delete {folder}"


def _own_folder() -> Path:
    return cache_folder() / "compiled"
