"""Telling a table's titles, header and units from its first rows of data.

A *value* is a number, a quantity or a time. A header has words above columns of values,
and its words do not come again below it.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from jaxmargin.data.columns import LABEL_NAMES, as_position
from jaxmargin.data.dataset import Schema
from jaxmargin.data.kinds import is_value
from jaxmargin.data.tables import TableOptions
from jaxmargin.data.values import MISSING, is_number, to_number
from jaxmargin.errors import InputError

_MOST_TITLES = 30
_ENOUGH_ROWS = 40


def filled_width(cells: list[str]) -> int:
    """The number of cells up to the last that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


class Top:
    """The first lines of a table that are not blank, by their place among those."""

    def __init__(
        self,
        rows: list[list[str]],
        width: int,
        options: TableOptions,
        like: Schema | None,
    ) -> None:
        self.rows, self.width = rows, width
        self.header, self.like = options.header, like
        self.gaps = MISSING | {mark.strip().lower() for mark in options.missing or ()}
        self._below = functools.cache(self._rows_below)
        known = list(like.names or ()) if like else []
        if not known and options.label and as_position(options.label) is None:
            known = [options.label]
        self.known = {name.casefold() for name in known}

    def find_start(self) -> int:
        """The first line that is no title: the header, or else the first row."""
        last = min(len(self.rows), _MOST_TITLES)
        if self.header is not False:
            for i in filter(self._has_known_names, range(last)):
                return i
        start = 0
        while start + 1 < len(self.rows) and self._is_title(start):
            start += 1
        for i in range(start + 1, last):  # A line of a long title may happen to fit.
            above, row = self.rows[i - 1 : i + 1]
            if self._fits(above) and any(map(is_value, above)):
                break
            names_follow = (self._is_names(k, 2) for k in range(i + 1, last))
            if not self._fits(row) and any(names_follow):
                start = i + 1
        # A title may fill the columns, or be padded to do so. Then a header follows it.
        for i in range(start + 1, last) if self.header is not False else ():
            above, names = self.rows[i - 1], self._words_over_values(i - 1)
            full = all(above[: self.width]) and not any(map(is_value, above))
            if full and (self.header or self.is_units(i) or not self._is_names(i, 2)):
                if not (above[0].startswith("#") and self._is_names(i)):
                    break
            elif not (names or self._is_sparse(above)):
                break
            if self._is_names(i) and not self.is_units(i):
                start = i
            elif names and not self._is_sparse(above):
                break
        return start

    def names_at(self, i: int) -> list[str]:
        """A line as a header."""
        names = list(self.rows[i])
        if len(names) == self.width + 1 and names[0] == "#":
            names = names[1:]  # As np.savetxt writes one.
        if names[0] != "#" and not is_value(names[0][1:]):
            names[0] = names[0].removeprefix("#").strip()
        if len(names) == self.width - 1 and not any(map(is_value, names)):
            names = ["", *names]  # R gives its row names no heading.
        return names

    def is_units(self, i: int) -> bool:
        """Whether a line gives units for the names above: they repeat, are bracketed,
        or leave some columns out."""
        if i >= len(self.rows) - 1 or not self._is_names(i):
            return False
        units, above = self.rows[i][: self.width], self.names_at(i - 1)[: self.width]
        named = list(filter(None, above))
        if len(set(named)) < max(len(named), self.width - 1, 2) or units == above:
            return False
        if self.like is not None:  # Here a row that is lost is an answer that is lost.
            plain = (j for j, u in enumerate(units) if u[:1].isalnum())
            if not all(self._holds_values(j, i) for j in plain):
                return False
        shorter = sum(map(bool, units)) < len(named)
        bracketed = any(unit.startswith(("(", "[")) for unit in units)
        return shorter or bracketed or len(set(units)) < len(units)

    def is_guess(self, i: int) -> bool:
        """Whether a header has neither known names nor words above values."""
        return not (self._has_known_names(i) or self._words_over_values(i))

    def is_header(self, i: int, place: str) -> bool:
        """Compares a line with the columns below it; raises if they do not tell."""
        if self._has_known_names(i):
            return True
        first, words = self.names_at(i)[: self.width], self._words_over_values(i)
        numbers = [cell for cell in first if is_value(cell)]
        if numbers and self._has_values_for_names(i, first):
            return True
        if not numbers:
            verdict = True if words else self._is_header_of_words(i, first)
        elif i + 1 == len(self.rows):
            verdict = False
        else:
            verdict = self._is_header_with_numbers(i, first, numbers, bool(words))
        if verdict is None:
            hint = f" ('{words[0]}' is not a number)" if words else ""
            raise InputError(
                f"{place} could be a header or a row of data{hint}; say which with "
                "`header=True` or `header=False`"
            )
        return verdict

    def _has_values_for_names(self, i: int, first: list[str]) -> bool:
        """Whether a line is a header whose names are values, such as years or doses."""
        if not (below := self._below(i)[:_ENOUGH_ROWS]):
            return False
        plain = (
            all(is_number(row[j]) for row in below)
            for j, cell in enumerate(first)
            if is_value(cell) and not is_number(cell)
        )
        named = (
            not self._comes_again(j, i)
            for j, cell in enumerate(first)
            if cell.lower() in LABEL_NAMES
        )
        return any(named) or sum(plain) > 1

    def _is_header_of_words(self, i: int, first: list[str]) -> bool | None:
        """Whether a line of only words is a header; None if that cannot be told."""
        again = sum(self._comes_again(j, i) for j in range(len(first)))
        if self.like is not None:
            levels = self.like.categories().values()
            if {level for own in levels for level in own} & {*first}:
                return False
            if self.known & {cell.casefold() for cell in first}:
                return True
            if again or any(self._columns_of_values(i)):
                return False
            return True if self.known else None
        if any(self._columns_of_values(i)):  # It has only gaps above those.
            gaps = (first[j] for j, has in enumerate(self._columns_of_values(i)) if has)
            return False if again or all(cell in ("", "?") for cell in gaps) else None
        return not again if not again or 2 * again >= self.width else None

    def _is_header_with_numbers(
        self, i: int, first: list[str], numbers: list[str], words: bool
    ) -> bool | None:
        rest = self._below(i)
        counts_up = len(numbers) >= 3 and any(
            numbers == [str(start + n) for n in range(len(numbers))] for start in (0, 1)
        )
        # A word above a column of a few repeated words, and not one of them.
        odd_word = len(rest) >= 20 and any(
            not (is_value(cell) or self._holds_values(j, i) or self._comes_again(j, i))
            and len({row[j] for row in rest}) <= len(rest) / 5
            for j, cell in enumerate(first)
        )
        again = (
            self._comes_again(j, i) for j, c in enumerate(first) if not is_value(c)
        )
        if counts_up and any(again) and not words:
            return False
        if counts_up:  # pandas numbers its columns.
            fractional = any("." in c and is_number(c) for row in rest for c in row)
            if words or odd_word or fractional:
                return True
        steps = np.sign(np.diff([to_number(cell, ".") or 0 for cell in numbers]))
        whole = all(cell.isdecimal() for cell in numbers)
        ordered = abs(steps.sum()) == len(steps) and (whole or len(numbers) > 2)
        doubtful = words or (counts_up and len(numbers) > 4) or (odd_word and ordered)
        return None if doubtful else False

    def _is_title(self, i: int) -> bool:
        """Whether a line's own shape shows that it is neither the header nor data."""
        row, width = self.rows[i], self.width
        filled, values = list(filter(None, row)), sum(map(is_value, row))
        fits = self._fits(row)
        if row[0].startswith("# ") and values and self._is_names(i + 1):
            return True
        if row[0].startswith("#") and not (fits and values):
            is_last = not self.rows[i + 1][0].startswith("#")
            is_names = is_last and len(self.names_at(i)) == width
            return not is_names or len(filled) == 1 < width
        if values == len(filled) and not (len(filled) == 1 and self._is_names(i + 1)):
            return False
        if not fits:
            later = range(i + 1, min(i + _MOST_TITLES, len(self.rows)))
            header_follows = any(map(self._is_names, later))
            if len(row) == width - 1 > 1 and not values:  # It may be R's header.
                return header_follows or not any(self._columns_of_values(i))
            return header_follows or not values or self._is_sparse(row)
        if len(filled) > 1 or width == 1:
            return False
        if self._words_over_values(i) or self._is_names(i + 1):
            return True
        all_text = not any(self._columns_of_values(i))
        guessed = all_text and self.like is None and self.header is not False
        return guessed and not self._comes_again(row.index(filled[0]), i)

    def _fits(self, row: list[str]) -> bool:
        return len(row) >= self.width >= filled_width(row)

    def _is_sparse(self, row: list[str]) -> bool:
        return sum(map(bool, row)) <= max(1, self.width / 2)

    def _has_known_names(self, i: int) -> bool:
        names = self.names_at(i)
        fits = self._fits(names)
        if not (self.known and fits and self.known <= {n.casefold() for n in names}):
            return False
        return len(self.known) > 1 or sum(map(bool, names)) > 1 or self.width == 1

    def _is_names(self, i: int, least: int = 1) -> bool:
        """Whether a line has no values, and `least` words above columns of values."""
        if i >= len(self.rows):
            return False
        row = self.rows[i]
        if len(row) < self.width or any(map(is_value, row)):
            return False
        if len(self._words_over_values(i, least)) < least:
            return False
        return not any(self._comes_again(j, i) for j in range(self.width))

    def _words_over_values(self, i: int, most: int = 1) -> list[str]:
        words = (
            cell
            for j, cell in enumerate(self.names_at(i)[: self.width])
            if cell.lower() not in self.gaps
            and not is_value(cell)
            and self._holds_values(j, i)
        )
        return list(itertools.islice(words, most))

    def _columns_of_values(self, i: int) -> Iterator[bool]:
        return (self._holds_values(j, i) for j in range(self.width))

    def _holds_values(self, j: int, i: int) -> bool:
        """Whether at least half of what a column has below line `i` are values."""
        cells = [row[j] for row in self._below(i) if row[j].lower() not in self.gaps]
        cells = cells[:_ENOUGH_ROWS]
        return 2 * sum(map(is_value, cells)) >= len(cells) > 0

    def _comes_again(self, j: int, i: int) -> bool:
        cell = self.rows[i][j] if j < len(self.rows[i]) else ""
        return cell.lower() not in self.gaps and any(
            row[j] == cell for row in self._below(i)
        )

    def _rows_below(self, i: int) -> list[list[str]]:
        own = self.rows[i] if i >= 0 else None
        return [r for r in self.rows[i + 1 :] if len(r) >= self.width and r != own]
