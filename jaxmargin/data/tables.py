"""A table's cells, from a file or a data frame, before any rule has been applied."""

import abc
import array
import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.values import ERRORS, MISSING
from jaxmargin.errors import InputError

Line = tuple[int, list[str]]  # A line number, from 1, and the cells on that line.

# What a column can be declared to hold. TEXT may still be numbers, if all of it is.
NUMBERS, CATEGORIES, TEXT = "numbers", "categories", "text"
SAMPLE_ROWS = 200

_BLOCK_CELLS = 2**15
_CASES = str, str.upper, str.title
_GAPS = {case(word): "nan" for word in MISSING - ERRORS for case in _CASES}
_CODE = re.compile(r"\n0\d")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table; `load_data` describes the fields."""

    label: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    literal: bool = False
    keep: Sequence[str] = ()
    weight: str | None = None
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    missing: Sequence[str] | None = None
    encoding: str | None = None
    sheet: str | None = None
    labelled: bool = True
    drop_unlabelled: bool = False
    earlier_rules: bool = False


@dataclasses.dataclass(frozen=True)
class Cells:
    """One column as text. Row i holds `words[codes[i]]`, so each word is read once."""

    words: list[str]
    codes: np.ndarray

    def first_row(self, word: str) -> int:
        """Where a word first stands."""
        return int(np.argmax(self.codes == self.words.index(word)))

    def spelt_out(self) -> np.ndarray:
        """Each row's text."""
        return np.array(self.words, object)[self.codes]

    def counts(self) -> collections.Counter[str]:
        """How many rows hold each word."""
        found: collections.Counter[str] = collections.Counter()
        for word, n in zip(self.words, np.bincount(self.codes).tolist(), strict=False):
            found[word] += n
        return found


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table(abc.ABC):
    """What every kind of table gives the column rules.

    Attributes:
      source: What a message calls the table.
      width: The number of columns.
      names: The header, if there is one.
      declared: What the file or the frame says that some columns hold. In a column of
        CATEGORIES, only '' is a missing value.
      typed: The columns in which some cells were stored as floats, and not as text.
      stored: A frame's `Field.kind`s. `numbers` gives days for dates and durations.
      parts: The columns into which each list or struct was spread, by its name.
      label: The column that it declares to be the label.
      weight: The same for sample weights.
      aside: The columns that it declares not to be features.
      notes: What was passed over. Some may be added as the rows are read.
      blanks: The lines of the rows that were passed over for having no values.
    """

    source: str
    width: int
    names: tuple[str, ...] | None
    declared: Mapping[int, str] = dataclasses.field(default_factory=dict)
    typed: Collection[int] = ()
    stored: Mapping[int, str] = dataclasses.field(default_factory=dict)
    parts: Mapping[str, list[int]] = dataclasses.field(default_factory=dict)
    label: int | None = None
    weight: int | None = None
    aside: Collection[int] = ()
    notes: Callable[[], list[str]] = list
    blanks: Collection[int] = ()
    is_file: bool = True

    @abc.abstractmethod
    def head(self, column: int) -> list[str]:
        """The first cells of a column."""

    @abc.abstractmethod
    def numbers(
        self, columns: Sequence[int], decimal: str
    ) -> tuple[np.ndarray, np.ndarray | None, set[int]]:
        """The fast way through columns of plain numbers and gaps.

        Returns the values, (rows, columns); each row's line, if rows have lines; and
        the columns that hold anything else, whose values are of no use.
        """

    @abc.abstractmethod
    def texts(self, columns: Collection[int]) -> dict[int, Cells]:
        """Whole columns as text, without the spaces around it."""

    def has_points(self, column: int) -> bool:
        """Whether a column's decimal mark is a point, whatever the others have."""
        is_float = column in self.typed or self.stored.get(column) == "f"
        return is_float or self.declared.get(column) == NUMBERS

    def describe(self, columns: Sequence[int]) -> str:
        """How a message refers to some columns."""
        shown = [f"'{self.names[j]}'" if self.names else str(j) for j in columns[:12]]
        more = f" and {len(columns) - 12} more" * (len(columns) > 12)
        return f"column{'s' * (len(columns) != 1)} {', '.join(shown)}{more}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class RowTable(Table):
    """A table that is read row by row, as often as is needed.

    Attributes:
      rows: Yields the data rows afresh, each of at least `width` cells.
    """

    rows: Callable[[], Iterable[Line]]

    @functools.cached_property
    def _sample(self) -> list[list[str]]:
        return [cells for _, cells in itertools.islice(self.rows(), SAMPLE_ROWS)]

    def head(self, column: int) -> list[str]:
        """See `Table`."""
        return [cells[column].strip() for cells in self._sample]

    def numbers(
        self, columns: Sequence[int], decimal: str
    ) -> tuple[np.ndarray, np.ndarray | None, set[int]]:
        """See `Table`."""
        values, lines, other = array.array("d"), array.array("q"), set()
        for own, cells in self._blocks():
            lines.extend(own)
            limits.check_cells(len(lines), len(columns), self.source)
            block = np.zeros((len(own), len(columns)))
            for place, j in enumerate(columns):
                if j not in other:
                    mark = "." if self.has_points(j) else decimal
                    try:
                        block[:, place] = _plain_numbers(cells[j], mark)
                    except ValueError:
                        other.add(j)
            values.frombytes(block.tobytes())
        if not lines:
            raise InputError(f"{self.source} has a header but no rows")
        return np.frombuffer(values).reshape(len(lines), -1), np.array(lines), other

    def texts(self, columns: Collection[int]) -> dict[int, Cells]:
        """See `Table`."""
        codes = {j: array.array("i") for j in columns}
        words: dict[int, dict[str, int]] = {
            j: collections.defaultdict(itertools.count().__next__) for j in codes
        }
        for _, cells in self._blocks() if codes else ():
            for j, column in codes.items():
                column.extend(map(words[j].__getitem__, map(str.strip, cells[j])))
        return {j: Cells(list(words[j]), np.asarray(codes[j])) for j in codes}

    def _blocks(self) -> Iterator[tuple[tuple[int, ...], list[tuple[str, ...]]]]:
        """A few rows' lines, and their cells column by column."""
        rows, size = iter(self.rows()), min(256, max(32, _BLOCK_CELLS // self.width))
        while block := list(itertools.islice(rows, size)):
            lines, cells = zip(*block, strict=True)
            yield lines, list(zip(*cells, strict=False))


def _plain_numbers(cells: Sequence[str], decimal: str) -> np.ndarray:
    """Raises `ValueError` for a code such as 007, or a cell that Python cannot read."""
    joined = "\n".join(cells)
    is_odd = decimal == "," if "." in joined else _CODE.search(f"\n{joined}")
    if is_odd or "_" in joined:
        raise ValueError
    if decimal == ",":
        cells = [cell.replace(",", ".") for cell in cells]
    try:
        return np.fromiter(map(float, cells), float, len(cells))
    except ValueError:
        return np.fromiter(map(float, map(_GAPS.get, cells, cells)), float, len(cells))


def list_lines(lines: Collection[int]) -> str:
    """How a message refers to some lines."""
    shown = ", ".join(map(str, sorted(lines)[:5]))
    more = f" and {len(lines) - 5} more" * (len(lines) > 5)
    return f"line{'s' * (len(lines) != 1)} {shown}{more}"
