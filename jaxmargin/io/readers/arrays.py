"""NumPy's .npz and .npy files. Nothing is ever unpickled."""

import contextlib
import dataclasses
import errno
import json
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.dataset import (
    Dataset,
    Rows,
    Schema,
    array_schema,
    blocks,
    copy_rows,
    make_rows,
    whole_if_all,
)
from jaxmargin.data.groups import with_groups
from jaxmargin.data.tables import TableOptions
from jaxmargin.errors import InputError

MAPPED_BYTES = 2**20  # A smaller .npz is read whole.

# What zipfile and NumPy raise, between them, for bytes that have been changed.
_DAMAGE = (
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextlib.contextmanager
def reporting_damage(
    path: Path | str, kind: str, *more: type[Exception]
) -> Iterator[None]:
    """Turns what a library raises for a bad file into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except _DAMAGE + more as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            size = Path(path).stat().st_size
            raise MemoryError(f"mapping {path} needs {size:,} bytes") from error
        raise InputError(f"{path} is damaged, or is not {kind}: {error}") from error


def read_archive(
    path: Path, kind: str = "an .npz file", mapped: Collection[str] = ()
) -> dict[str, np.ndarray]:
    """Every array in an .npz file, checked against the archive's checksums.

    Those whose names are in `mapped`, in lower case, stay in the file if they can.
    """
    with (
        path.open("rb") as file,
        reporting_damage(path, kind),
        zipfile.ZipFile(file) as archive,
    ):
        arrays: dict[str, np.ndarray] = {}
        unpacked, size = 0, path.stat().st_size
        for entry in archive.infolist():
            name = entry.filename.removesuffix(".npy")
            if name == entry.filename:
                continue
            stored = entry.compress_type == zipfile.ZIP_STORED
            if stored and entry.file_size > size:
                raise ValueError(f"{entry.filename} is longer than the archive")
            unpacked += 0 if stored else entry.file_size
            limits.check_bytes(unpacked, path)
            with archive.open(entry) as member:
                start, layout = _read_header(member, path)
                _check_length(entry, start, layout)
                if stored and name.lower() in mapped and start < entry.file_size:
                    while member.read(2**22):  # The checksum is tested at the end.
                        pass
                    start += _data_offset(file, entry)
                    arrays[name] = np.memmap(file, mode="r", offset=start, **layout)
                else:
                    member.seek(0)
                    arrays[name] = np.lib.format.read_array(member)
                    member.read(1)
        return arrays


def read_versioned(
    path: Path, kind: str, name: str, newest: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The JSON header and the arrays of a file whose format is called `name`."""
    arrays = read_archive(path, kind)
    try:
        header = json.loads(str(arrays["header"]))
        if header["format"] != name:
            raise KeyError("format")
        version = int(header["version"])
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not {kind}: it has no valid header") from error
    if version > newest:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
            f"{newest}; upgrade jaxmargin"
        )
    return header, arrays


def _read_header(file: IO[bytes], path: Path) -> tuple[int, dict[str, Any]]:
    """Where an array's values start, and their layout."""
    npy = np.lib.format
    old = npy.read_magic(file) == (1, 0)
    header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
    try:
        shape, fortran, dtype = header(file)
    except MemoryError as error:  # A true header is a few hundred bytes.
        raise ValueError("an array's header is too large") from error
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which are not safe to load; "
            "save arrays of numbers or text, as y.astype(str) gives"
        )
    order = "F" if fortran else "C"
    return file.tell(), {"dtype": dtype, "shape": shape, "order": order}


def _check_length(entry: zipfile.ZipInfo, start: int, layout: dict[str, Any]) -> None:
    count, width = math.prod(layout["shape"]), layout["dtype"].itemsize
    if start + count * width != entry.file_size:
        raise ValueError(f"{entry.filename} is not as long as its header says")
    if count and not width:
        raise ValueError(f"{entry.filename} has values of no size")


def _data_offset(file: IO[bytes], entry: zipfile.ZipInfo) -> int:
    """Finds a member's data, past its 30-byte header, its name and an extra field."""
    file.seek(entry.header_offset + 26)
    return entry.header_offset + 30 + sum(struct.unpack("<2H", file.read(4)))


def read_npy(path: Path, options: TableOptions, like: Schema | None) -> Dataset:
    """Maps an array of rows into memory.

    `label` is another .npy, or the position of the first or the last column. With the
    schema of training data that had a label column, this file may have one too.
    `group` and `time` are other .npy files.
    """
    x, y, position, label = _map(path), None, None, options.label
    if like is not None:
        has_label = x.shape[1:] == (like.n_features + 1,)
        position = like.label_position if has_label else None
    elif label is not None and label.lower().endswith(".npy"):
        y = _beside(label, "labels")
    elif label is not None:
        last = x.shape[-1] - 1 if x.ndim == 2 else 0
        position = {"0": 0, "-1": last, str(last): last}.get(label)
        if position is None or last < 1:
            raise InputError(
                f"`label` for {path} is an .npy of labels, or 0 or -1 for the first or "
                f"last column of a 2-D array; got '{label}'"
            )
    if position in (0, x.shape[-1] - 1) and position is not None and len(x):
        y = np.concatenate([copy_rows(x[:, position], block) for block in blocks(x)])
        y = whole_if_all(y)
        x = x[:, :-1] if position else x[:, 1:]
    groups, times = _beside(options.group, "groups"), _beside(options.time, "times")
    rows = with_groups(make_rows(x, y, source=str(path)), groups, times)
    schema = dataclasses.replace(array_schema(x.shape), label_position=position)
    return Dataset(train=rows, schema=schema, grouped_by=options.group)


def _beside(name: str | None, what: str) -> np.ndarray | None:
    if name is not None and not Path(name).expanduser().is_file():
        raise InputError(f"there is no file of {what} at {name}")
    return None if name is None else np.array(_map(Path(name).expanduser()))


def _map(path: Path) -> np.ndarray:
    with reporting_damage(path, "an .npy file"), path.open("rb") as file:
        _read_header(file, path)
        return np.lib.format.open_memmap(path, mode="r")


def read_npz(path: Path, options: TableOptions) -> Dataset:
    """Reads `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`, in any case.

    `weight`, `group` and `time` name arrays with a value for each training row. A
    matrix from `scipy.sparse.save_npz` is read as `x`.
    """
    large = path.stat().st_size >= MAPPED_BYTES
    stored = read_archive(path, mapped=("x", "x_train", "x_test") * large)
    arrays = {name.lower(): array for name, array in stored.items()}
    if {"format", "shape", "data"} <= stored.keys() and "x" not in arrays:
        arrays["x"] = stored["x"] = _dense(path, stored)
    held = f"it holds {', '.join(stored) or 'no arrays'}"
    suffixes = [s for s in ("", "_train", "_test") if f"x{s}" in arrays]
    if not suffixes or suffixes[:2] == ["", "_train"]:
        raise InputError(
            f"{path} must hold either x and y, or x_train, y_train, x_test and y_test; "
            f"{held}"
        )

    def named(name: str | None, what: str) -> np.ndarray | None:
        if name is not None and name not in stored:
            raise InputError(f"{path} has no array '{name}' of {what}; {held}")
        return None if name is None else stored[name]

    def part(suffix: str, weights: np.ndarray | None) -> Rows:
        x, y = arrays[f"x{suffix}"], arrays.get(f"y{suffix}")
        return make_rows(x, y, weights, source=f"{path} (x{suffix})")

    train = part(suffixes[0], named(options.weight, "weights"))
    groups, times = named(options.group, "groups"), named(options.time, "times")
    return Dataset(
        train=with_groups(train, groups, times),
        test=part(suffixes[1], None) if suffixes[1:] else None,
        schema=array_schema(arrays[f"x{suffixes[0]}"].shape),
        grouped_by=options.group,
    )


def _dense(path: Path, stored: dict[str, np.ndarray]) -> np.ndarray:
    """Reads a sparse matrix as an array. SciPy trusts its indices, so check them."""
    from scipy import sparse

    faults = AttributeError, KeyError, TypeError, ZeroDivisionError
    with reporting_damage(path, "a sparse matrix", *faults):
        rows, columns = map(int, stored["shape"])
        limits.check_cells(rows, columns, path)
        matrix = sparse.load_npz(path)
        if hasattr(matrix, "indptr"):
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("its index pointers fall")
            matrix.check_format(full_check=True)
        return matrix.toarray()
