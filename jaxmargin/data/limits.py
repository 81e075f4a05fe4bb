"""How much a reader takes into memory. A mapped array has no limit."""

from jaxmargin.errors import InputError

MOST_BYTES = 2**32
MOST_CELLS = 2**29
MOST_CATEGORIES = 1000

_ADVICE = "larger data can be streamed from an .npy, or an uncompressed .npz"


def check_bytes(size: int, source: object) -> None:
    """Refuses a file that holds, or unpacks to, too much."""
    if size > MOST_BYTES:
        raise InputError(
            f"{source} holds or unpacks to over the limit of {MOST_BYTES:,} bytes; "
            f"{_ADVICE}"
        )


def check_cells(rows: int, columns: int, source: object) -> None:
    """Refuses a table that would be too large once it is dense."""
    if rows * columns > MOST_CELLS:
        raise InputError(
            f"{source} has {rows:,} rows of {columns:,} features, which is over the "
            f"limit of {MOST_CELLS:,} values; {_ADVICE}"
        )
