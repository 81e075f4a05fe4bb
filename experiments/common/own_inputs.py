"""Keeping a script from writing over what it reads."""

import csv
from collections.abc import Iterable
from pathlib import Path

from jaxmargin.errors import InputError
from jaxmargin.io.loading import is_named
from jaxmargin.io.readers.arrow_files import table_parts
from jaxmargin.io.readers.idx import idx_files
from jaxmargin.io.readers.pictures import is_picture


def sources_of(data: str) -> list[str]:
    """The data sets that have commas between them, unless the whole names one file."""
    if Path(data).expanduser().exists():
        return [data]
    return [
        *dict.fromkeys(source.strip() for source in next(csv.reader([data]), [data]))
    ]


def data_files(flag: str, source: str | None) -> dict[Path, str]:
    """The files that a flag such as --data stands for, each with that flag."""
    if not source or is_named(source):
        return {}
    path = Path(source).expanduser()
    names_a_column = flag in ("--label", "--group", "--time")
    if not path.exists() or (names_a_column and path.suffix.lower() != ".npy"):
        return {}
    if path.is_dir():
        found = idx_files(path) or [*filter(is_picture, path.rglob("*"))]
        found = found or table_parts(path)
    else:  # IDX images have their labels beside them.
        found = [path, *(idx_files(path.parent) if "idx" in path.name else ())]
    return dict.fromkeys(found, flag)


def refuse_to_replace(inputs: dict[Path, str], outputs: Iterable[Path]) -> None:
    """Raises if any output is an input, under whatever name or link."""
    for out in filter(Path.exists, outputs):
        for path, flag in inputs.items():
            if path.exists() and out.samefile(path):
                raise InputError(
                    f"writing {out} would replace what {flag} reads; write elsewhere"
                )
