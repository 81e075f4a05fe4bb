"""Turning the bytes of a text table into rows of cells, and cells into numbers."""

import codecs
import collections
import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from jaxmargin.data.values import MISSING, whole_number
from jaxmargin.errors import InputError

Line = tuple[int, list[str]]  # A line number, from 1, and the cells on that line.

SAMPLE_LINES = 200

_SEPARATORS = ("\t", ";", "|", ",", " ")
_TRUTH = {"true": 1.0, "false": 0.0}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes, source: str) -> str:
    """Decodes UTF-8, UTF-16 or UTF-32 with a byte-order mark, or Windows-1252."""
    marked = [name for mark, name in _MARKS if data.startswith(mark)]
    for encoding in marked[:1] or ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            text = text.removesuffix("\x1a")  # The end-of-file mark of DOS.
            return unicodedata.normalize("NFC", text)
    raise InputError(
        f"{source} is not a text table (UTF-8, UTF-16 or Windows-1252), "
        "a workbook, an image, an .npz, an .npy or an IDX file"
    )


def to_number(cell: str, decimal: str) -> float | None:
    """The number in a cell, NaN if the cell marks a missing value, or else None."""
    cell = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    if cell in MISSING:
        return math.nan
    if cell in _TRUTH:
        return _TRUTH[cell]
    group = "." if decimal == "," else ","
    grouped = rf"[-+]?[1-9]\d{{0,2}}([{group}'’\s]\d{{3}})+([{decimal}]\d*)?"
    if re.fullmatch(grouped, cell):
        cell = re.sub(rf"[{group}'’\s]", "", cell)
    if group in cell or "_" in cell:
        return None
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark."""
    values = (to_number(cell, decimal) for decimal in ".,")
    return any(value is not None and not math.isnan(value) for value in values)


def is_all_text(rows: list[list[str]]) -> bool:
    """Whether too few rows have numbers for those to show where the data is."""
    return 10 * sum(any(map(is_number, row)) for row in rows) < len(rows)


def to_labels(cells: list[str]) -> np.ndarray:
    """Integers if all the labels are; otherwise text, in which '' is a missing label.

    Codes with leading zeros stay text. `NA` and `None` may be classes among words.
    """
    distinct, inverse = np.unique(cells, return_inverse=True)
    given = [cell for cell in distinct.tolist() if cell.lower() not in MISSING]
    whole = [whole_number(cell) for cell in given]
    if None not in whole and len(given) == len(distinct):
        return np.array(whole)[inverse]
    blank = MISSING if None not in whole else ("", "?")
    return np.array(["" if c.lower() in blank else c for c in distinct])[inverse]


def find_decimal(rows: Iterable[tuple[int, list[str]]], source: str) -> str:
    """The decimal mark, from the first cell that can be read in only one way."""
    doubt = None
    for line, cells in rows:
        for cell in cells:
            if "," not in cell and "." not in cell:
                continue
            point, comma = to_number(cell, "."), to_number(cell, ",")
            if (point is None) != (comma is None):
                return "," if point is None else "."
            if point is not None and "," in cell:
                doubt = doubt or (line, cell)
    if doubt is not None:
        raise InputError(
            f"{source}, line {doubt[0]}: the comma in '{doubt[1]}' may mark decimals "
            "or thousands; give the decimal mark with --decimal=, or --decimal=."
        )
    return "."


class TextCells:
    """The non-blank lines of a text table, which can be gone through many times."""

    def __init__(self, text: str, source: str) -> None:
        self._source = source
        self._lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text)
        first = self._lines[0] if self._lines else ""
        if hint := re.fullmatch(r'"?sep=(.)"?\s*', first):  # Excel's own marker.
            self._lines[0], self._separator = "", hint[1]
        else:
            self._separator = max(_SEPARATORS, key=self._fit)

    def __iter__(self) -> Iterator[Line]:
        return self._split(self._separator)

    def _split(self, separator: str) -> Iterator[Line]:
        lines: Iterable[str] = self._lines
        if separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        start = 1
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self._source}, line {start}: {error}; is a quote left open?"
            ) from error

    def _fit(self, separator: str) -> tuple[bool, bool, float]:
        """Whether a separator gives several even columns, and how numeric they are."""
        try:
            rows = [cells for _, cells in itertools.islice(self._split(separator), 50)]
        except InputError:
            return False, False, -2.0
        numeric_rows = [row for row in rows if any(map(is_number, row))]
        rows = rows if is_all_text(rows) else numeric_rows
        widths = collections.Counter(map(len, rows)).most_common(1)
        width = widths[0][0] if widths else 0
        cells = [cell for row in rows if len(row) == width for cell in row[:50]]
        # A cell of text that holds another separator was probably not cut at its own.
        marks = [is_number(c) or -bool(re.search("[\t;|,]", c)) for c in cells]
        numeric = sum(marks) / max(1, len(cells))
        # Text has spaces of its own, which seldom come out even.
        even = sum(len(row) == width for row in rows) >= 0.8 * len(rows)
        return width > 1, even, numeric
