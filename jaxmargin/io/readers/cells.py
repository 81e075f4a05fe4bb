"""Cutting the text of a table into rows of cells."""

import collections
import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxmargin.data.kinds import is_value
from jaxmargin.data.tables import Line, list_lines
from jaxmargin.data.values import is_number
from jaxmargin.errors import InputError
from jaxmargin.io.readers.headers import filled_width

_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 2**16
_FEWEST_LINES = 12

Fit = tuple[int, list[list[str]]]


@contextlib.contextmanager
def any_cell_length() -> Iterator[None]:
    """Lifts the csv module's limit, which is global. A file has a limit of its own."""
    before = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


class TextCells:
    """The lines of a text table, which can be gone through many times.

    Attributes:
      separator: The character between cells; a space stands for any run of blanks.
    """

    def __init__(self, text: str, source: str, separator: str | None = None) -> None:
        hint = re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n])', text)  # Excel's own marker.
        # A StringIO would take four bytes for each character.
        self._data = text[hint.end() if hint else 0 :].encode()
        self._source, self._joined = source, set[int]()
        self._quote = "'" if _has_single_quotes(text) else '"'
        self._has_comments = "#" in text and self._quote in text
        self.separator = separator or (hint[1] if hint else self._find_separator())

    def __iter__(self) -> Iterator[Line]:
        """Each record, with its first line. An empty line has no cells."""
        start, raw, passed = 1, self._lines(), 0

        def without_quotes_in_comments() -> Iterator[str]:
            for number, line in enumerate(self._lines(), 1):
                is_open = line.startswith("# ") and line.count(self._quote) % 2
                opens = is_open and number == start
                yield line.replace(self._quote, "") if opens else line

        reader = self._reader(
            without_quotes_in_comments() if self._has_comments else self._lines()
        )
        for cells in reader:
            if (end := reader.line_num) > start and self._may_hold_rows(cells):
                own = itertools.islice(raw, start - 1 - passed, end - passed)
                self._check_quotes(list(own), start)
                passed = end
            yield start, cells
            start = end + 1

    def notes(self) -> list[str]:
        """Any guess so far that the user should know of."""
        notes = ["took single quotes to enclose cells"] * (self._quote == "'")
        if self._joined:
            notes.append(
                f"took the quote on {list_lines(self._joined)} to run on into the next "
                "line; if that is a row of its own, remove the quote"
            )
        return notes

    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._data), "utf-8", newline="")

    def _reader(self, lines: Iterable[str], separator: str = "", **more: Any) -> Any:
        if (separator := separator or self.separator) == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return csv.reader(
            lines,
            delimiter=separator,
            quotechar=self._quote,
            skipinitialspace=True,
            **more,
        )

    def _is_strict(self, lines: Iterable[str]) -> bool:
        """Whether each quoted cell closes, and ends there."""
        try:
            collections.deque(self._reader(lines, strict=True), maxlen=0)
        except csv.Error:
            return False
        return True

    @functools.cached_property
    def _is_all_strict(self) -> bool:
        return self._is_strict(self._lines())

    def _may_hold_rows(self, cells: list[str]) -> bool:
        inside = "".join(cells).count(self.separator)
        return inside >= len(cells) - 1 or not self._is_all_strict

    def _check_quotes(self, lines: list[str], start: int) -> None:
        """Refuses a cell of several lines if a stray quote has swallowed whole rows."""
        padding = f"(?<=[^ ]{self._quote}) +(?=[\t;|,\r\n])"
        if self._is_strict(re.sub(padding, "", line) for line in lines):
            # Another stray quote may have closed it. Then its lines look like rows.
            rows = list(filter(None, self._reader(lines, quoting=csv.QUOTE_NONE)))
            if len({*map(len, rows)}) > 1 or len(rows[0]) < 2:
                return
            columns = [[c.strip() for c in own] for own in zip(*rows, strict=True)]
            valued = any(2 * sum(map(is_value, own)) > len(own) for own in columns)
            if len(rows) == 2:
                self._joined.update([start] * valued)
            if len(rows) == 2 or not (valued or len(columns) > 2):
                return
        raise InputError(
            f"{self._source}, line {start}: a quote is left open, and would take in "
            f"the rows up to line {start + len(lines) - 1}; close it, or remove it"
        )

    def _find_separator(self) -> str:
        sample, size = [], 0
        for line in itertools.islice(self._lines(), _SAMPLE_LINES):
            sample.append(line)
            size += len(line)
            if size > _SAMPLE_CHARACTERS and len(sample) > _FEWEST_LINES:
                break
        lines = [line for line in sample if not line.lstrip().startswith("#")] or sample
        joined = "".join(lines)
        fits = {
            mark: _fit([r for r in self._reader(lines, mark) if "".join(r).strip()])
            for mark in _SEPARATORS
            if mark in joined or mark in ", "
        }
        best = max(fits, key=lambda mark: _merit(mark, fits))
        return best if fits[best][0] >= 0 else ","


def _merit(mark: str, fits: dict[str, Fit]) -> tuple[int, int, float]:
    """Ranks a separator. Spaces come last, since text has spaces of its own."""
    evenness, rows = fits[mark]
    if mark == " ":
        rank = 0
    elif _only_parts_numbers(mark, rows, fits[" "][1]):
        rank = -1
    else:
        # A tab may only be padding after the true separator, or stand within its cells.
        padded = all(row[0].endswith((",", ";", "|")) for row in rows)
        rivals = (fits.get(other, (0, [])) for other in ";|,")
        beaten = any(even == 2 and len(own) > len(rows) for even, own in rivals)
        rank = 2 if mark == "\t" and not (padded or beaten) else 1
        # A few faulty rows do not hand the table to spaces.
        evenness += evenness == 1 and len(rows) > 20 and not _has_lumps(rows, 1)
    # Text that holds another separator was probably not cut at its own.
    cells = [cell.strip() for row in rows[-50:] for cell in row[:50]]
    marks = [is_number(c) or -bool(re.search("[\t;|,]", c)) for c in cells]
    return evenness, rank, sum(marks) / max(1, len(cells))


def _fit(rows: list[list[str]]) -> Fit:
    """How even the rows are, from -1 for one column to 2; and those of usual width."""
    # The last rows come first, so that a tie is not settled by a title.
    widths = collections.Counter(map(len, rows[::-1])).most_common(1)
    width = widths[0][0] if widths else 0
    usual = [row for row in rows if len(row) >= width >= filled_width(row)]
    if width < 2:
        return -1, usual
    below_titles = len(rows) - rows.index(usual[0])
    if len(usual) == below_titles and 3 * len(usual) >= len(rows):
        return 2, usual
    return int(len(usual) >= 0.8 * below_titles and 2 * len(usual) >= len(rows)), usual


def _only_parts_numbers(
    mark: str, rows: list[list[str]], by_spaces: list[list[str]]
) -> bool:
    """Whether a mark is a decimal comma, or one blank among others."""
    cells = (cell for row in by_spaces[-50:] for cell in row[:50])
    return (
        len(by_spaces) >= len(rows)
        and _has_lumps(rows, 1 if mark == "\t" else 0.5)
        and all(is_number(cell) for cell in cells if mark in cell)
    )


def _has_lumps(rows: list[list[str]], share: float) -> bool:
    """Whether each row has a cell of several parts, with that share of numbers."""

    def is_lump(cell: str) -> bool:
        numbers = [is_number(part) for part in cell.split()[:50]]
        enough = sum(numbers) >= max(2, share * len(numbers))
        return enough and not (is_number(cell) or ":" in cell)

    return all(any(map(is_lump, row[:50])) for row in rows[-50:])


def _has_single_quotes(text: str) -> bool:
    """Whether each cell that opens with ' closes with one, and none has the other."""
    opening = r"'(?<![^\s;|,]')"
    if not re.search(opening, text) or re.search(opening.replace("'", '"'), text):
        return False
    rest, n = re.subn(rf"{opening}(?:[^'\r\n]|'')*+'(?![^\s;|,])", "'", text)
    whole = re.findall(r"(?:^|[\t;|,]) *'(?= *(?:[\t;|,\r]|$))", rest, re.MULTILINE)
    spaced = not re.search(r"[\t;|,]", rest)
    return len(re.findall(opening, rest)) == n and (spaced or len(whole) == n)
