"""Excel workbooks, as rows of cells."""

import collections
import contextlib
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jaxmargin.data import limits
from jaxmargin.data.tables import Line
from jaxmargin.errors import InputError

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.worksheet.worksheet import Worksheet

Row = dict[int, object]  # The cells that have a value, by their column from 0.

_ESCAPE = re.compile("_x00([01][0-9A-Fa-f])_")  # How Excel stores a control character.


def is_workbook(data: bytes) -> bool:
    """Whether content is a zip archive with a workbook in it."""
    return data.startswith(b"PK\3\4") and b"xl/workbook" in data[-(2**20) :]


def read_sheet(
    data: bytes, source: str, sheet: str | None
) -> tuple[list[Line], set[int], list[str]]:
    """The rows of a sheet, by default the fullest; the columns that have cells of
    type float; and notes."""
    with _opened(data, source, values=True) as book:
        visible = [s.title for s in book.worksheets if s.sheet_state == "visible"]
        if sheet is not None and sheet not in book.sheetnames:
            raise InputError(
                f"`sheet`: {source} has no sheet '{sheet}'; it has "
                f"{', '.join(book.sheetnames)}"
            )
        names = visible if sheet is None else [sheet]
        name, rows = max(
            ((name, dict(_rows(book[name], source))) for name in names),
            key=lambda found: sum(map(len, found[1].values())),
            default=("", {}),
        )
    if not rows:
        raise InputError(f"{source} has no values")
    merged = _fill_merged(rows, data, source, name)
    width = 1 + max(map(max, rows.values()))
    limits.check_cells(len(rows), width, source)
    if any(len(row) < width for row in rows.values()):
        for (line, j), text in _bare_formulas(data, source, name).items():
            rows.setdefault(line, {})[j] = text
            width = max(width, j + 1)
    columns = range(min(map(min, rows.values())), width)
    # A row with no values is still a row, if it lies between others.
    blank = [""] * len(columns)
    lines = [
        (n, [*map(_text, map(rows[n].get, columns))] if n in rows else blank)
        for n in range(min(rows), max(rows) + 1)
    ]
    typed = {
        j - columns.start
        for row in rows.values()
        for j, value in row.items()
        if isinstance(value, float)
    }
    notes = [f"read the sheet '{name}'; `sheet` picks another"]
    notes *= sheet is None and len(visible) > 1
    if merged:
        notes.append(f"repeated the value of the merged cells {', '.join(merged[:5])}")
    return lines, typed, notes


def _fill_merged(
    rows: dict[int, Row], data: bytes, source: str, name: str
) -> list[str]:
    """Gives merged cells their one value, and returns their ranges.

    Text is repeated only downwards, since across the columns it is a title.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        sheets = (e for e in archive.namelist() if e.startswith("xl/worksheets/"))
        if not any(b"mergeCell " in archive.read(entry) for entry in sheets):
            return []
    with _opened(data, source, values=True, whole=True) as book:  # Else it omits them.
        ranges = sorted(
            book[name].merged_cells.ranges, key=lambda own: own.bounds[1::-1]
        )
    filled = []
    for own in ranges:
        left, top, right, bottom = own.bounds
        value = rows.get(top, {}).get(left - 1)
        right = left if isinstance(value, str) else right
        if value is not None and (left, top) != (right, bottom):
            filled.append(own.coord)
            for line in filter(rows.__contains__, range(top, bottom + 1)):
                rows[line] |= dict.fromkeys(range(left - 1, right), value)
    return filled


@contextlib.contextmanager
def _opened(
    data: bytes, source: str, *, values: bool, whole: bool = False
) -> Iterator["Workbook"]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            limits.check_bytes(sum(e.file_size for e in archive.infolist()), source)
        with warnings.catch_warnings():  # They are of styles, which are not read.
            warnings.filterwarnings("ignore", module="openpyxl")
            book = openpyxl.load_workbook(io.BytesIO(data), not whole, data_only=values)
            with contextlib.closing(book):
                yield book
    except InputError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        raise InputError(f"{source} is damaged, or is no workbook: {error}") from error


def _rows(sheet: "Worksheet", source: str) -> Iterator[tuple[int, Row]]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        limits.check_cells(line, len(row) or 1, source)
        if row.count(None) < len(row):
            yield line, {j: value for j, value in enumerate(row) if value is not None}


def _bare_formulas(data: bytes, source: str, name: str) -> dict[tuple[int, int], str]:
    """The cells with a formula but no result, which would pass for missing values.

    Some programs write any text that starts with = in that way. One that refers to
    cells, and never comes again in its column, is taken for a true formula.
    """
    with _opened(data, source, values=True) as book:
        book[name].reset_dimensions()
        # A formula that gave an empty text is of type "str".
        empty = {
            (cell.row, cell.column - 1)
            for row in book[name].iter_rows()
            for cell in row
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "row")
        }
    if not empty:
        return {}
    with _opened(data, source, values=False) as book:
        found = {
            (line, j): str(value)
            for line, row in _rows(book[name], source)
            for j, value in row.items()
            if (line, j) in empty
        }
    counts = collections.Counter((j, text) for (_, j), text in found.items())
    for (line, j), text in found.items():
        if counts[j, text] == 1 and re.search(r"[A-Z]\$?\d", text):
            raise InputError(
                f"{source}, line {line}: a formula has no stored result; open the file "
                "in a spreadsheet, and save it again"
            )
    return found


def _text(value: object) -> str:
    if isinstance(value, float | int):
        return repr(value).removesuffix(".0")
    text = "" if value is None else str(value).removesuffix(" 00:00:00")
    if "_x00" in text:
        text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))
