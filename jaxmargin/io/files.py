"""Reading files that may be compressed, and writing files whole or not at all."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from jaxmargin.data import limits
from jaxmargin.errors import InputError

_TRUSTED_BYTES = 2**26
_PACKINGS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


def read_bytes(path: Path) -> bytes:
    """A file's content, unpacked if it starts as gzip, bzip2 or xz does."""
    limits.check_bytes(path.stat().st_size, path)
    data = path.read_bytes()
    opens = [unpack for mark, unpack in _PACKINGS.items() if re.match(mark, data)]
    if not opens:
        return data
    try:
        with opens[0](io.BytesIO(data)) as file:
            content = file.read(_TRUSTED_BYTES)
            size = len(content)
            # The rest is only counted, until it is known to be within the limit.
            while more := len(file.read(2**24)):
                size += more
                limits.check_bytes(size, path)
            if size == len(content):
                return content
            file.seek(0)
            return file.read()
    except InputError:
        raise
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is damaged or cut off: {error}") from error


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` only once it is complete.

    An `OSError` from writing it names `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.filename not in (None, str(partial)):
            raise
        if error.errno is None:
            raise OSError(f"cannot write {path}: {error}") from error
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
