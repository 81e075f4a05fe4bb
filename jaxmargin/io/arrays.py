"""NumPy's .npz and .npy files. Nothing is ever unpickled."""

import contextlib
import mmap
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxmargin.errors import InputError
from jaxmargin.io.dataset import Dataset, Rows, array_schema, make_rows

# What zipfile and NumPy raise, between them, for bytes that have been changed.
_DAMAGE = (
    EOFError,
    MemoryError,
    OSError,
    RuntimeError,
    SyntaxError,
    ValueError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@contextlib.contextmanager
def _reporting_damage(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                f"{path} holds pickled Python objects, which are not safe to load; "
                "save arrays of numbers or text, as `y.astype(str)` gives"
            ) from error
        raise InputError(f"{path} is damaged, or is not {kind}: {error}") from error


def read_archive(path: Path, kind: str = "an .npz file") -> dict[str, np.ndarray]:
    """Every array in an .npz file, checked against the archive's checksums."""
    with (
        path.open("rb") as file,
        _reporting_damage(path, kind),
        zipfile.ZipFile(file) as archive,
    ):
        arrays = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                    if member.read(1):  # The checksum is tested at the end.
                        raise ValueError(f"{name} is longer than its header says")
        return arrays


def read_npy(path: Path) -> Dataset:
    """Maps an array of unlabelled rows into memory."""
    with _reporting_damage(path, "an .npy file"):
        x = np.lib.format.open_memmap(path, mode="r")
    return Dataset(train=make_rows(x, source=str(path)), schema=array_schema(x.shape))


def mapping_of(x: np.ndarray) -> mmap.mmap | None:
    """The file mapping that an array is a view of, unless it is a private copy."""
    while isinstance(x.base, np.ndarray):
        x = x.base
    shared = isinstance(x, np.memmap) and x.mode != "c"
    return x.base if shared and isinstance(x.base, mmap.mmap) else None


def copy_rows(x: np.ndarray, rows: slice) -> np.ndarray:
    """Copies rows out. The pages of a mapped file then leave this process's memory."""
    copy = np.array(x[rows], order="C")
    mapping = mapping_of(x)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return copy


def read_npz(path: Path, weight: str | None = None) -> Dataset:
    """Reads `x` and `y`, or `x_train`, `y_train`, `x_test` and `y_test`, in any case.

    `weight` names an array with a weight for each training row.
    """
    stored = read_archive(path)
    arrays = {name.lower(): array for name, array in stored.items()}
    held = f"it holds {', '.join(stored) or 'no arrays'}"
    suffixes = [s for s in ("", "_train", "_test") if f"x{s}" in arrays]
    if not suffixes or suffixes[:2] == ["", "_train"]:
        raise InputError(
            f"{path} must hold either x and y, or x_train, y_train, x_test and y_test; "
            f"{held}"
        )
    if weight is not None and weight not in stored:
        raise InputError(f"{path} has no array '{weight}' of weights; {held}")

    def part(suffix: str, weights: np.ndarray | None) -> Rows:
        x, y = arrays[f"x{suffix}"], arrays.get(f"y{suffix}")
        return make_rows(x, y, weights, source=f"{path} (x{suffix})")

    return Dataset(
        train=part(suffixes[0], None if weight is None else stored[weight]),
        test=part(suffixes[1], None) if suffixes[1:] else None,
        schema=array_schema(arrays[f"x{suffixes[0]}"].shape),
    )
