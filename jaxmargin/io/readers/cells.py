"""Cutting the text of a table into rows of cells."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jaxmargin.data.tables import Line
from jaxmargin.data.values import is_number
from jaxmargin.errors import InputError

_SEPARATORS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 2**16
_FEWEST_LINES = 12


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
      notes: Any guess that the user should know of.
    """

    def __init__(self, text: str, source: str) -> None:
        hint = re.match(r'"?sep=(.)"?[^\S\r\n]*(?=[\r\n])', text)  # Excel's own marker.
        self._data = text[hint.end() if hint else 0 :].encode(errors="replace")
        self._source, self._quote, self.notes = source, '"', list[str]()
        sample, size = [], 0
        for line in itertools.islice(self._lines(), _SAMPLE_LINES):
            sample.append(line)
            size += len(line)
            if size > _SAMPLE_CHARACTERS and len(sample) > _FEWEST_LINES:
                break
        if "'" in text and _has_single_quotes(text):
            self._quote = "'"
            self.notes.append("took single quotes to enclose cells")
        self.separator = hint[1] if hint else self._find_separator(sample)

    def __iter__(self) -> Iterator[Line]:
        """Each record, with its first line. An empty line has no cells."""
        reader, raw, start, passed = self._reader(self._lines()), self._lines(), 1, 0
        for cells in reader:
            if (end := reader.line_num) > start:
                own = itertools.islice(raw, start - 1 - passed, end - passed)
                self._check_quotes(list(own), start)
                passed = end
            yield start, cells
            start = end + 1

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

    def _check_quotes(self, lines: list[str], start: int) -> None:
        """A cell may have several lines; but a stray quote would swallow whole rows."""
        try:
            tidy = (
                re.sub(f"(?<=[^ ]{self._quote}) +(?=[\t;|,\r\n])", "", line)
                for line in lines
            )
            list(self._reader(tidy, strict=True))
        except csv.Error:
            stray = True
        else:  # Another stray quote may have closed it.
            rows = list(self._reader(lines, quoting=csv.QUOTE_NONE))
            columns = zip(*filter(None, rows), strict=False)
            stray = len({len(row) for row in rows if row}) == 1 < len(rows[0]) and any(
                all(map(is_number, column)) for column in columns
            )
        if stray:
            raise InputError(
                f"{self._source}, line {start}: a quote is left open, and would take "
                f"in the rows up to line {start + len(lines) - 1}; close it, or "
                "remove it"
            )

    def _find_separator(self, sample: list[str]) -> str:
        """Text has spaces of its own, so any other separator that fits comes first."""
        lines = [line for line in sample if not line.lstrip().startswith("#")] or sample
        joined = "".join(lines)
        splits = {
            mark: [row for row in self._reader(lines, mark) if "".join(row).strip()]
            for mark in _SEPARATORS
            if mark in joined or mark in ", "
        }
        fits = {mark: _fit(rows) for mark, rows in splits.items()}

        def merit(mark: str) -> tuple[int, int, float]:
            evenness, rows = fits[mark]
            if mark == " ":
                rank = 0
            elif len(fits[" "][1]) >= len(rows) and all(map(_has_lump, rows[-50:])):
                rank = -1
            else:
                # A tab may only be padding after the true separator.
                padded = all(row[0].endswith((",", ";", "|")) for row in rows)
                rank = 2 if mark == "\t" and not padded else 1
                # A few faulty rows do not hand the table to spaces.
                evenness += mark != "\t" and evenness == 1 and len(rows) > 20
            # Text that holds another separator was probably not cut at its own.
            cells = [cell.strip() for row in rows[-50:] for cell in row[:50]]
            marks = [is_number(c) or -bool(re.search("[\t;|,]", c)) for c in cells]
            return evenness, rank, sum(marks) / max(1, len(cells))

        best = max(splits, key=merit)
        return best if fits[best][0] >= 0 else ","


def _fit(rows: list[list[str]]) -> tuple[int, list[list[str]]]:
    """How even the rows are, from -1 for one column to 2; and those of usual width."""
    # The last rows come first, so that a tie is not settled by a title.
    widths = collections.Counter(map(len, rows[::-1])).most_common(1)
    width = widths[0][0] if widths else 0
    usual = [row for row in rows if len(row) == width]
    if width < 2:
        return -1, usual
    below_titles = len(rows) - rows.index(usual[0])
    if len(usual) == below_titles and 3 * len(usual) >= len(rows):
        return 2, usual
    return int(len(usual) >= 0.8 * below_titles and 2 * len(usual) >= len(rows)), usual


def _has_lump(row: list[str]) -> bool:
    """Whether some cell is several numbers with spaces between."""
    for cell in row[:50]:
        numbers = [is_number(part) for part in cell.split()[:50]]
        if sum(numbers) >= max(2, len(numbers) / 2) and not (
            is_number(cell) or ":" in cell
        ):
            return True
    return False


def _has_single_quotes(text: str) -> bool:
    """Whether each cell that opens with ' closes with one, and none has the other."""
    start, end = r"(?<![^\s;|,])", r"(?![^\s;|,])"
    rest, n = re.subn(rf"{start}'(?:[^'\r\n]|'')*+'{end}", "'", text)
    whole = re.findall(r"(?:^|[\t;|,]) *'(?= *(?:[\t;|,\r]|$))", rest, re.MULTILINE)
    spaced = not re.search(r"[\t;|,]", rest)
    opened = len(re.findall(rf"{start}'", rest))
    return (
        n > 0
        and opened == n
        and (spaced or len(whole) == n)
        and not re.search(f'{start}"', rest)
    )
