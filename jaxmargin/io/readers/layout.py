"""Accounting for each line of a table: it is a title, the header, a comment or data."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxmargin.data.dataset import Schema
from jaxmargin.data.kinds import is_value
from jaxmargin.data.tables import SAMPLE_ROWS, Line, RowTable, TableOptions, list_lines
from jaxmargin.data.values import MISSING, is_number
from jaxmargin.errors import InputError
from jaxmargin.io.readers.headers import Top, filled_width


@dataclasses.dataclass(kw_only=True)
class Body:
    """The data rows of a table. Going through them notes down the lines that are not.

    Attributes:
      cells: All the table's lines.
      source: What a message calls it.
      width: The number of columns.
      first_line: The line on which the data begins.
      repeats: The lines of the header, which come again where files were joined.
      keeps_blanks: Whether a row with no values is data, if other rows follow it.
      has_hashes: Whether rows of data may start with #, as IDs and colours do.
      pads: Whether a row may leave out its last cells.
      skipped: The lines that were passed over, by the reason.
    """

    cells: Iterable[Line]
    source: str
    width: int
    first_line: int
    repeats: list[list[str]] = dataclasses.field(default_factory=list)
    keeps_blanks: bool = False
    has_hashes: bool = False
    pads: bool = False
    skipped: dict[str, set[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(set)
    )

    def __call__(self) -> Iterator[Line]:
        """The data rows, each of at least `width` cells."""
        width, blanks, last = self.width, list[int](), 0
        unusual = {"", *(row[0].strip()[:1] for row in self.repeats), "#"}
        for line, cells in self.cells:
            if line < self.first_line:
                continue
            if len(cells) != width or cells[0].lstrip()[:1] in unusual:
                if not "".join(cells).strip():
                    blanks += [line] * (len(cells) > 1 or width == 1)
                    last = line if cells else last
                    continue
                if self.pads and not cells[0].startswith("#"):
                    cells.extend([""] * (width - len(cells)))
                if not self._is_data(line, cells):
                    continue
            if blanks:
                if self.keeps_blanks:
                    yield from ((blank, [""] * width) for blank in blanks)
                else:
                    self.skipped["with no values"].update(blanks)
                blanks = []
            yield line, cells
        self.skipped["with no values"].update(n for n in blanks if n <= last)

    def _is_data(self, line: int, cells: list[str]) -> bool:
        first = cells[0].lstrip()
        if [cell.strip() for cell in cells] in self.repeats:
            self.skipped["as the header again"].add(line)
            return False
        fits = len(cells) >= self.width >= filled_width(cells)
        spaced = first[:2] in ("#", "# ", "##")  # Not so an ID such as #7.
        if fits:
            is_comment = spaced and not any(map(is_number, cells[1:]))
        else:
            is_cell = self.has_hashes or first.lower() in MISSING
            is_comment = spaced or (first.startswith("#") and not is_cell)
        if is_comment:
            self.skipped["as a comment"].add(line)
            return False
        if not fits:
            raise InputError(
                f"{self.source}, line {line}: {len(cells)} cells, where the table has "
                f"{self.width} columns"
            )
        return True

    def table(self, names: list[str] | None, guesses: Iterable[str] = ()) -> RowTable:
        """These rows as a table, whose notes add what has been passed over."""

        def notes() -> list[str]:
            skipped = self.skipped.items()
            told = (f"passed over {list_lines(at)}, {why}" for why, at in skipped if at)
            return [*guesses, *told]

        return RowTable(
            source=self.source,
            width=self.width,
            names=None if names is None else tuple(names[: self.width]),
            rows=self,
            blanks=self.skipped["with no values"],
            notes=notes,
        )


def keeps_blanks(options: TableOptions, like: Schema | None) -> bool:
    """Whether the rows are to be answered, so that one with no values counts too."""
    return like is not None and not options.drop_unlabelled


def find_layout(
    cells: Iterable[Line], source: str, options: TableOptions, like: Schema | None
) -> RowTable:
    """Passes over titles, and finds any header. The model's columns outrank a guess."""
    filled = (line for line in cells if "".join(line[1]).strip())
    if not (sample := list(itertools.islice(filled, SAMPLE_ROWS))):
        raise InputError(f"{source} has no rows")
    width = _width([row for _, row in sample], like)
    top = Top(
        [[cell.strip() for cell in row] for _, row in sample], width, options, like
    )
    start = top.find_start()
    line, names = sample[start][0], top.names_at(start)
    header = options.header
    if header is None:
        header = top.is_header(start, f"{source}, line {line}")
    if header and (len(names) < width or filled_width(names) > width):
        raise InputError(
            f"{source}, line {line}: the header has {len(names)} names, but the rows "
            f"have {width} cells"
        )
    end = start + header + (header and top.is_units(start + 1))
    above = top.rows[start:end]
    body = Body(
        cells=cells,
        source=source,
        width=width,
        first_line=sample[end - 1][0] + 1 if end else 1,
        repeats=[row for row in above if not all(map(is_value, filter(None, row)))],
        keeps_blanks=keeps_blanks(options, like),
        has_hashes=any(
            re.match(r"#\w", row[0]) and len(row) == width for row in top.rows[end:]
        ),
    )
    titles = (n for n, row in sample[:start] if not row[0].lstrip().startswith("#"))
    body.skipped["as a title"].update(titles)
    body.skipped["as units"].update(n for n, _ in sample[start + 1 : end])
    guesses = [f"took line {line} as the header; if it is data, give `header=False`"]
    guesses *= bool(header and options.header is None and top.is_guess(start))
    return body.table(names if header else None, guesses)


def _width(rows: list[list[str]], like: Schema | None) -> int:
    """The columns in use, in the lines that are as long as most rows of data."""
    rows = [row for row in rows if not row[0].lstrip().startswith("# ")] or rows
    data = [row for row in rows if any(is_value(cell.strip()) for cell in row)]
    may_be_title = like is None and len(data) == 1 and len(rows) > 2
    data = rows if may_be_title or 10 * len(data) < len(rows) else data
    # The last rows come first, so that a tie is not settled by a title.
    usual = collections.Counter(map(len, data[::-1])).most_common(1)[0][0]
    width = max(filled_width(row) for row in rows if len(row) == usual)
    if like is not None:  # The last of the model's columns may be empty in these rows.
        known = like.columns().n_features, like.n_columns, (like.n_columns or 1) - 1
        return next((n for n in range(width, usual + 1) if n in known), width)
    return width
