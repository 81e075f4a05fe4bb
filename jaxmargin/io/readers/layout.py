"""Finding where a table's header and its data begin."""

import collections
import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator

from jaxmargin.data.values import MISSING
from jaxmargin.errors import InputError
from jaxmargin.io.readers.cells import SAMPLE_LINES, Line, is_all_text, is_number


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """Cells with their layout worked out.

    Attributes:
      source: What a message calls the table.
      cells: All its non-blank lines.
      width: The number of columns.
      names: The header, if there is one.
      first_line: The line on which the data begins.
      title_lines: How many lines of titles and units were passed over.
    """

    source: str
    cells: Iterable[Line]
    width: int
    names: tuple[str, ...] | None
    first_line: int
    title_lines: int

    def __iter__(self) -> Iterator[Line]:
        """The data rows, each of exactly `width` cells."""
        for line, cells in self.cells:
            if line < self.first_line or _is_comment(cells, self.width):
                continue
            if len(cells) < self.width or _filled_width(cells) > self.width:
                raise InputError(
                    f"{self.source}, line {line}: {len(cells)} cells, where the table "
                    f"has {self.width} columns"
                )
            yield line, cells[: self.width]


def find_layout(
    cells: Iterable[Line], source: str, header: bool | None, known: Collection[str]
) -> Table:
    """Passes over titles, and decides whether the first full line is a header.

    Args:
      cells: The non-blank lines.
      source: What a message calls the table.
      header: Whether there is a header, or None to work it out.
      known: Column names that the caller expects; a line with all of them is a header.
    """
    sample = list(itertools.islice(cells, SAMPLE_LINES))
    if not sample:
        raise InputError(f"{source} has no rows")
    if is_all_text([row for _, row in sample]):
        return _text_layout(cells, sample, source, header, known)
    width = _width(sample, [row for _, row in sample if any(map(is_number, row))])

    titles = 0
    while titles + 1 < len(sample) and _is_title(sample, titles, width):
        titles += 1
    units = titles > 0 and _is_units(sample[titles][1], sample[titles - 1][1], width)
    last_text_line = sample[titles][0]
    line, first = sample[titles - units]
    first = [cell.strip() for cell in first]
    if len(first) == width + 1 and first[0] == "#":  # As np.savetxt writes a header.
        first = first[1:]
    first[0] = first[0].removeprefix("#").strip()
    if len(first) == width - 1 and not any(map(is_number, first)):
        first = ["", *first]  # R gives its row names no heading.
    rest = [row for _, row in sample[titles + 1 :] if len(row) >= width]
    if header is None and known and set(known) <= set(first):
        header = True
    if header is None:
        header = _is_header(first[:width], rest, f"{source}, line {line}")
    if header and (len(first) < width or _filled_width(first) > width):
        raise InputError(
            f"{source}, line {line}: the header has {len(first)} names, but the rows "
            f"have {width} cells"
        )
    return Table(
        source=source,
        cells=cells,
        width=width,
        names=tuple(first[:width]) if header else None,
        first_line=last_text_line + 1 if header else line,
        title_lines=titles,
    )


def _text_layout(
    cells: Iterable[Line],
    sample: list[Line],
    source: str,
    header: bool | None,
    known: Collection[str],
) -> Table:
    """In a table of categories, a header's words do not come again below it."""
    width = _width(sample, [row for _, row in sample])
    titles = 0
    while titles + 1 < len(sample) and (
        len(sample[titles][1]) < width or _filled_width(sample[titles][1]) == 1 < width
    ):
        titles += 1
    line, first = (
        sample[titles][0],
        [cell.strip() for cell in sample[titles][1][:width]],
    )
    below = [row for _, row in sample[titles + 1 :] if len(row) >= width]
    if header is None:
        again = sum(
            any(row[j].strip() == c for row in below) for j, c in enumerate(first)
        )
        header = not again or bool(known and set(known) <= set(first))
        if not header and 2 * again < width:
            raise InputError(
                f"{source}, line {line} could be a header or a row of data; say which "
                "with --header or --noheader"
            )
    return Table(
        source=source,
        cells=cells,
        width=width,
        names=tuple(first) if header else None,
        first_line=line + header,
        title_lines=titles,
    )


def _width(sample: list[Line], data: list[list[str]]) -> int:
    """The columns in use, in the lines that are as long as most `data` rows."""
    # The last rows come first, so that a tie is not settled by a title.
    usual = collections.Counter(map(len, data[::-1])).most_common(1)[0][0]
    return max(_filled_width(row) for _, row in sample if len(row) == usual)


def _filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _is_comment(cells: list[str], width: int) -> bool:
    """A line that starts with #, unless it is a row of data with an id like #7."""
    if not cells[0].lstrip().startswith("#"):
        return False
    if len(cells) < width:
        return True
    return not any(map(is_number, cells[1:])) and cells[0].lstrip()[1:2] in " #"


def _is_title(sample: list[Line], i: int, width: int) -> bool:
    """Whether line `i` is text above the table, and not its header or data."""
    row, below = sample[i][1], sample[i + 1][1]
    filled = [cell for cell in row if cell.strip()]
    if all(map(is_number, filled)):
        return False
    if not any(map(is_number, below)) and not is_number(filled[0]):
        return len(filled) < width or _filled_width(below) >= width - 1 > 0
    if row[0].startswith("#") and not any(map(is_number, row)):
        return len(row) not in (width, width + 1)
    sparse = len(filled) == 1 < width - 1 or len(filled) < min(width - 1, width / 2)
    return sparse and not is_number(filled[0]) and not _looks_like(row, below)


def _is_units(row: list[str], above: list[str], width: int) -> bool:
    """Whether a line gives units for the names above: they repeat, or are bracketed."""
    names = {cell.strip() for cell in above} - {""}
    if any(map(is_number, row)) or not len(names) == _filled_width(above) == width:
        return False
    units = [cell.strip() for cell in row[:width]]
    return len(set(units)) < len(units) or any(u.startswith(("(", "[")) for u in units)


def _looks_like(row: list[str], other: list[str]) -> bool:
    """Whether a row has as many cells as another, and numbers where that has them."""
    if len(row) != len(other):
        return False
    return any(is_number(a) and is_number(b) for a, b in zip(row, other, strict=True))


def _is_header(first: list[str], rest: list[list[str]], place: str) -> bool:
    """Compares the first line with the columns below it; raises if they do not tell."""
    if not any(map(is_number, first)):
        return not all(cell.lower() in MISSING for cell in first[:-1]) or len(first) < 3
    if not rest:
        return False
    columns = [[row[j].strip() for row in rest] for j in range(len(first))]
    numeric = [2 * sum(map(is_number, column)) > len(column) for column in columns]
    over_numbers = [c for c, is_so in zip(first, numeric, strict=True) if is_so]
    words = [c for c in over_numbers if not is_number(c) and c.lower() not in MISSING]
    numbers = [cell for cell in first if is_number(cell)]
    counts_up = len(numbers) >= 3 and any(
        numbers == [str(start + i) for i in range(len(numbers))] for start in (0, 1)
    )
    # A word above a column of a few repeated words, and not one of them.
    odd_word = len(rest) >= 20 and any(
        not is_numeric and cell not in column and len(set(column)) <= len(column) / 5
        for cell, column, is_numeric in zip(first, columns, numeric, strict=True)
    )
    fractional = any("." in cell for row in rest for cell in row if is_number(cell))
    if counts_up and (words or odd_word or fractional):  # pandas numbers its columns.
        return True
    whole = all(cell.isdigit() for cell in numbers)
    rising = whole and all(int(a) < int(b) for a, b in itertools.pairwise(numbers))
    if words or (counts_up and len(numbers) > 4) or (odd_word and rising):
        hint = f" ('{words[0]}' is not a number)" if words else ""
        raise InputError(
            f"{place} could be a header or a row of data{hint}; "
            "say which with --header or --noheader"
        )
    return False
