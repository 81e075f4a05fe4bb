"""IDX files, the format of MNIST, and folders of them."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from jaxmargin.data.dataset import Dataset, Rows, array_schema, make_rows
from jaxmargin.errors import InputError
from jaxmargin.io.files import read_bytes
from jaxmargin.io.readers.pictures import holds_pictures, is_picture

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"(^|[-._])(idx\d?|ubyte)($|[-._])", re.IGNORECASE)
_ENDING = re.compile(r"(\.idx\d?|idx\d|ubyte)(\.(gz|bz2|xz))?$", re.IGNORECASE)


def idx_files(folder: Path) -> list[Path]:
    """A folder's IDX files, such as `t10k-images-idx3-ubyte.gz`.

    Other files have such names too, as `class_to_idx.json` has, so the content decides.
    A damaged file counts if its name ends as only theirs do, and no images are near.
    """
    named = (
        p for p in sorted(folder.iterdir()) if _NAME.search(p.name) and p.is_file()
    )
    return [
        p
        for p in named
        if not (p.name.startswith(".") or is_picture(p))
        if (_ENDING.search(p.name) and not holds_pictures(folder))
        or is_idx(read_bytes(p))
    ]


def is_idx(data: bytes) -> bool:
    """Whether content starts with an IDX magic number."""
    return len(data) >= 4 and data[:2] == b"\0\0" and data[2] in _TYPES and data[3] > 0


def parse_idx(data: bytes, source: Path) -> np.ndarray:
    """Parses two zero bytes, a type, a rank, big-endian sizes, and then the values."""
    if not is_idx(data) or len(data) < 4 + 4 * data[3] or data[3] > 32:
        raise InputError(f"{source} is not an IDX file")
    dtype, start = np.dtype(_TYPES[data[2]]), 4 + 4 * data[3]
    shape = struct.unpack(f">{data[3]}I", data[4:start])
    claimed, held = math.prod(shape) * dtype.itemsize, len(data) - start
    if claimed != held or not held:
        raise InputError(
            f"{source} is damaged or cut off: its header describes {claimed} bytes of "
            f"values, and it holds {held}"
        )
    values = np.frombuffer(data, dtype, offset=start).reshape(shape)
    return values.astype(dtype.newbyteorder("="), copy=False)


def read_idx_file(data: bytes, path: Path) -> Dataset:
    """Reads images, with the labels that lie beside them under the usual name."""
    x, y = parse_idx(data, path), None
    beside = path.with_name(re.sub(r"images(.idx)\d", r"labels\g<1>1", path.name))
    if beside != path and beside.is_file():
        y = parse_idx(read_bytes(beside), beside)
    return Dataset(
        train=make_rows(x, y, source=str(path)), schema=array_schema(x.shape)
    )


def read_idx_folder(folder: Path) -> Dataset:
    """Reads the images and labels of a training set, and of a test set if it has one.

    A name with `label` in it holds labels; one with `test` or `t10k`, test rows.
    """
    found: dict[tuple[bool, bool], Path] = {}
    for path in idx_files(folder):
        name = path.name.lower()
        role = ("test" in name or "t10k" in name, "label" in name)
        rival = found.setdefault(role, path)
        if _bare_name(rival) != _bare_name(path):
            raise InputError(
                f"{folder} holds both {rival.name} and {path.name}; "
                "give each data set a folder of its own"
            )

    parts: list[Rows] = []
    for test in (False, True):
        images, labels = found.get((test, False)), found.get((test, True))
        if images is not None:
            x = parse_idx(read_bytes(images), images)
            y = None if labels is None else parse_idx(read_bytes(labels), labels)
            parts.append(make_rows(x, y, source=str(images)))
            schema = array_schema(x.shape)
        elif labels is not None:
            raise InputError(
                f"{folder} holds {labels.name}, but no images to go with it"
            )
    return Dataset(train=parts[0], test=parts[1] if parts[1:] else None, schema=schema)


def _bare_name(path: Path) -> str:
    """A name that an archive and its unpacked copy share."""
    return re.sub(r"\.(gz|bz2|xz)$", "", path.name).replace(".", "-")
