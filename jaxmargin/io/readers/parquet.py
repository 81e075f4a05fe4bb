"""Parquet files, as tables."""

from jaxmargin.data import limits
from jaxmargin.data.frames import frame_table
from jaxmargin.data.tables import Table
from jaxmargin.errors import InputError


def is_parquet(data: bytes) -> bool:
    """Whether content starts with Parquet's mark, and is no text that happens to."""
    return data.startswith(b"PAR1") and b"\0" in data


def read_parquet(data: bytes, source: str) -> Table:
    """The table. An index that has a name is a column, as it would be in a CSV file."""
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InputError(
            f"{source} is a Parquet file, which needs pyarrow; install it, or the "
            "parquet extra"
        ) from None
    try:
        file = parquet.ParquetFile(pyarrow.BufferReader(data))
        limits.check_cells(file.metadata.num_rows, file.metadata.num_columns, source)
        table = file.read()
        table.validate(full=True)  # Reading does not check that its text is UTF-8.
        # Whole numbers with gaps stay whole, which matters for long IDs.
        frame = table.to_pandas(integer_object_nulls=True)
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{source} is damaged, or is not Parquet: {error}") from error
    named = [name for name in frame.index.names if name and name not in frame.columns]
    return frame_table(frame.reset_index(named) if named else frame, source, True)
