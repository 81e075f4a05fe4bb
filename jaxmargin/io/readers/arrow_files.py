"""Parquet and Feather, as files or folders of parts. They are read as Arrow tables."""

import base64
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.columns import is_stored_index
from jaxmargin.data.frames import frame_table
from jaxmargin.data.tables import Table
from jaxmargin.data.values import whole_number
from jaxmargin.errors import InputError
from jaxmargin.io.files import read_bytes
from jaxmargin.io.readers.arrays import reporting_damage
from jaxmargin.io.readers.pictures import files_below, holds_pictures
from jaxmargin.io.readers.split_folders import read_name

if TYPE_CHECKING:
    import pyarrow

_SUFFIXES = ".parquet", ".parq", ".pq", ".feather", ".arrow", ".ipc"
_PARTITION = re.compile(r"([^/=]+)=(?:__HIVE_DEFAULT_PARTITION__|([^/]*))/")


def is_arrow(data: bytes) -> bool:
    """Whether content starts as Parquet or Feather, and is no text that happens to."""
    return data.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")) and b"\0" in data


def table_parts(folder: Path) -> list[Path]:
    """The parts of a table in a folder, in order. Files such as _SUCCESS are none."""

    def is_part(file: Path) -> bool:
        names = file.relative_to(folder).parts
        if any(name.startswith("_") and "=" not in name for name in names):
            return False
        with file.open("rb") as content:
            return file.suffix.lower() in _SUFFIXES or is_arrow(content.read(64))

    def in_order(file: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.as_posix())

    files = () if holds_pictures(folder) else files_below(folder)
    return sorted(filter(is_part, files), key=in_order)


def read_arrow(data: bytes, source: str, earlier_rules: bool = False) -> Table:
    """The table in one file."""
    with _reporting(source):
        return _as_table(_read(data, source, earlier_rules), source)


def read_parts(folder: Path, parts: list[Path]) -> Table:
    """One table, whose last columns come from subfolders such as year=2020."""
    places = [part.relative_to(folder) for part in parts]
    if any((folder / name).is_dir() for name in ("_delta_log", "metadata", ".hoodie")):
        raise InputError(
            f"{folder} is a table with versions, whose old parts are no longer its "
            "rows; export it as plain Parquet"
        )
    named = ([read_name(n) for n in place.parts if "=" not in n] for place in places)
    if len({tuple(each[0] for each in own if each) for own in named} - {()}) > 1:
        raise InputError(
            f"{folder} holds both training and held-out rows, by its files' names; "
            "give each on its own, as `data` and `test_data`"
        )
    tables, rows = list["pyarrow.Table"](), 0
    for part in parts:
        with _reporting(str(part)):
            tables.append(table := _read(read_bytes(part), str(part)))
        limits.check_cells(rows := rows + len(table), table.num_columns, folder)
        differing = {*table.column_names} ^ {*tables[0].column_names}
        if odd := [name for name in differing if not is_stored_index(name)]:
            raise InputError(
                f"{part} and {parts[0]} are not parts of one table: only one of them "
                f"has the column '{min(odd)}'"
            )
    keys = [dict(_PARTITION.findall(place.as_posix())) for place in places]
    with _reporting(str(folder)):
        import pyarrow

        filled = [own for own in tables if len(own)] or tables[:1]
        table = pyarrow.concat_tables(filled, promote_options="permissive")
        owners = np.repeat(np.arange(len(parts)), [*map(len, tables)])
        for key in dict.fromkeys(key for own in keys for key in own):
            if (name := unquote(key)) not in table.column_names:
                words = [unquote(own.get(key, "")) or None for own in keys]
                whole = [word and whole_number(word) for word in words]
                values = whole if whole.count(None) == words.count(None) else words
                table = table.append_column(name, pyarrow.array(values).take(owners))
        return _as_table(_with_categories(table, set()), str(folder))


def _reporting(source: str) -> AbstractContextManager[None]:
    try:
        import pyarrow
    except ImportError:
        raise InputError(
            f"{source} is Parquet or Feather, which needs pyarrow; install it, or the "
            "parquet extra"
        ) from None
    kind = "Parquet or Feather (version 2) whose values can be read as one table"
    return reporting_damage(source, kind, pyarrow.ArrowException, KeyError)


def _read(data: bytes, source: str, earlier_rules: bool = False) -> "pyarrow.Table":
    import pyarrow
    from pyarrow import ipc, parquet

    if not data.startswith(b"PAR1"):
        opens = ipc.open_file if data.startswith(b"ARROW1") else ipc.open_stream
        return opens(data).read_all()
    # Spark's time stamps would wrap round as nanoseconds, beyond the year 2262.
    unit, content = "ns" if earlier_rules else "us", pyarrow.BufferReader(data)
    file = parquet.ParquetFile(content, coerce_int96_timestamp_unit=unit)
    limits.check_cells(file.metadata.num_rows, file.metadata.num_columns, source)
    # Parquet gives categories of numbers back as numbers, but its metadata tells.
    names = set[str]()
    if schema := (file.metadata.metadata or {}).get(b"ARROW:schema"):
        fields = ipc.read_schema(pyarrow.py_buffer(base64.b64decode(schema)))
        names = {own.name for own in fields if pyarrow.types.is_dictionary(own.type)}
    return file.read() if earlier_rules else _with_categories(file.read(), names)


def _with_categories(table: "pyarrow.Table", names: set[str]) -> "pyarrow.Table":
    """Makes categories of these columns, and of those that pandas had as such."""
    described = (table.schema.pandas_metadata or {}).get("columns", ())
    names |= {own["name"] for own in described if own["pandas_type"] == "categorical"}
    for j, name in enumerate(table.column_names):
        if name in names:
            table = table.set_column(j, name, table[j].dictionary_encode())
    return table


def _as_table(table: "pyarrow.Table", source: str) -> Table:
    """What pandas wrote is its frame again, with any named index as a column."""
    table.validate(full=True)  # Reading does not check that its text is UTF-8.
    if table.schema.pandas_metadata:
        # Whole numbers with gaps stay whole, which matters for long IDs.
        table = table.to_pandas(integer_object_nulls=True, date_as_object=False)
        named = [name for name in table.index.names if name and name not in table]
        table = table.reset_index(named) if named else table
    return frame_table(table, source, is_file=True)
