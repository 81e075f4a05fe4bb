"""Reading one column of text as numbers, as categories or as labels."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from jaxmargin.data import identifiers, kinds, times
from jaxmargin.data.categories import as_categories, choose_levels
from jaxmargin.data.tables import CATEGORIES, NUMBERS, TEXT, Cells, Table, TableOptions
from jaxmargin.data.values import (
    ERRORS,
    MISSING,
    MISSING_WORDS,
    decimal_mark,
    spell_out,
    split_quantity,
    to_labels,
    to_number,
    whole_number,
)
from jaxmargin.errors import InputError

# `Schema.formats` has one of these for a column of times, and else any unit.
_ORDERS = {None: "", True: ", day first", False: ", month first"}
_DATE = re.compile(r"<date(, \w+ first|)(?:, years from (-?\d+))?>")
DURATION = "<duration>"

_MOST_GRADES = 20  # So few labels such as "5 kg" may be names of classes.
_TO_DATES = "convert the column to dates, as pandas.to_datetime does"

Convert = Callable[[str], float | None]


def is_time_format(form: str | None) -> bool:
    """Whether an entry of `Schema.formats` stands for dates or durations."""
    return time_kind(form) is not None


def time_kind(form: str | None) -> str | None:
    """NumPy's letter for a format of dates or durations."""
    return "m" if form == DURATION else "M" if form and _DATE.match(form) else None


def with_century(form: str, first_year: int | None) -> str:
    """A format of dates that also says which hundred years two digits stand for."""
    if first_year in (None, times.FIRST_YEAR) or time_kind(form) != "M":
        return form
    return form if "years" in form else f"{form[:-1]}, years from {first_year}>"


@dataclasses.dataclass(frozen=True)
class Remarks:
    """What the reading of a table, from a file or a frame, has to tell the user."""

    is_file: bool
    notes: list[str] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def tell(self, note: str) -> None:
        """Adds a note. For a frame it is a warning, since estimators show no notes."""
        (self.notes if self.is_file else self.warnings).append(note)


@dataclasses.dataclass(frozen=True)
class Column:
    """A column that does not hold just plain numbers.

    Attributes:
      table: Where it is from.
      position: Its position there.
      cells: Its text.
      lines: Each row's line, if rows have lines.
      options: How the user asked for the table to be read.
      remarks: Where it notes down its guesses.
    """

    table: Table
    position: int
    cells: Cells
    lines: np.ndarray | None
    options: TableOptions
    remarks: Remarks

    @property
    def name(self) -> str:
        """How a message refers to it."""
        return self.table.describe([self.position])

    def numbers(
        self, decimal: str | None, wanted: str | None, must: bool
    ) -> tuple[np.ndarray, str | None] | None:
        """Its values and their format; or None if it holds words.

        Args:
          decimal: The table's decimal mark, if it has shown one.
          wanted: The format that the model was trained on, which outranks the cells.
          must: Whether words are an error.
        """
        gaps = MISSING | (self._given_gaps or set())
        words = [word for word in self.cells.words if word.lower() not in gaps]
        if (reading := self._find_format(words, decimal, wanted, must)) is None:
            return None
        form, convert = reading
        found = dict(zip(words, map(convert, words), strict=True))
        for word in words:
            if found[word] is None:
                raise self._not_a_number(word, form, must)
        if failed := [word for word in self.cells.words if word.lower() in ERRORS]:
            self.remarks.tell(
                f"took '{failed[0]}' in {self.name}, a spreadsheet's error, as missing "
                f"({self._row(failed[0])})"
            )
        if form is not None and form != wanted:
            how = f"numbers, less '{form}'"
            if is_time_format(form):
                how = "days" if form == DURATION else f"days since 1970 ({form[1:-1]})"
            self.remarks.notes.append(f"read {self.name} as {how}")
        values = [found.get(word, math.nan) for word in self.cells.words]
        return np.array(values, float)[self.cells.codes], form

    def categories(self, known: Collection[str]) -> Cells:
        """Reads the column as categories. A word such as NA is missing, unless the
        table declares it or it is one of the model's `known` categories."""
        if self._declared == CATEGORIES and not known:
            return as_categories(self.cells, ())
        gaps = self._given_gaps or MISSING_WORDS
        gaps -= ERRORS if self.options.earlier_rules else set()
        lost = [w for w in self.cells.words if w.lower() in gaps and w not in known]
        self._note_gaps([] if known else lost)
        return as_categories(self.cells, lost)

    def labels(self, decimal: str | None) -> np.ndarray:
        """Reads the labels. Among words NA is a class; among numbers it is a gap."""
        words, gaps = self.cells.words, self._given_gaps or {"", "?"}
        if self._declared == CATEGORIES:
            gaps = {""}
        elif self._given_gaps is None:
            rest = (word for word in words if to_number(word, ".") is None)
            if all(len(words) > _MOST_GRADES and kinds.is_value(word) for word in rest):
                gaps = MISSING_WORDS
                self._note_gaps([word for word in words if word.lower() in gaps])
            self.remarks.notes.extend(
                f"took '{word}' as a class ({self._row(word)}); if it marks a missing "
                "label, name it in `missing`"
                for word in words
                if word.lower() in MISSING and word.lower() not in gaps
            )
        self.warn_of_twins(words)
        whole = [n for n in map(whole_number, words) if n is not None]
        if self._declared == CATEGORIES and len(set(whole)) < len(whole):  # 1 and 1.0.
            return spell_out(np.array(words), self.cells.codes)
        lost = {word for word in words if word.lower() in gaps}
        if decimal == "," and any(
            word.endswith(".000") for word in words
        ):  # Thousands.
            words = ["" if word in lost else word for word in words]
            return spell_out(np.array(words, object), self.cells.codes)
        return to_labels(words, self.cells.codes, lost)

    def warn_of_twins(self, words: Sequence[str]) -> None:
        """Warns of two words that were probably meant as one."""
        if twins := kinds.near_twins(words):
            self.remarks.warnings.append(
                f"{self.name} has both '{twins[0]}' and '{twins[1]}', which count as "
                "different"
            )

    def ask_for_mark(self, word: str) -> InputError:
        """The error for a number such as 1,234."""
        return self._error(
            word,
            f"the comma in '{word}' may mark decimals or thousands",
            for_file="give the decimal mark with `decimal=','` or `decimal='.'`",
            for_frame="convert the column to numbers",
        )

    def _find_format(
        self, words: list[str], decimal: str | None, wanted: str | None, must: bool
    ) -> tuple[str | None, Convert] | None:
        """Finds the format that most of the words have, and a function to read it."""
        counts, timed = self.cells.counts(), is_time_format(wanted)
        mark = "." if self.table.has_points(self.position) else decimal or "."
        number = functools.partial(to_number, decimal=mark)
        if not must and self._holds_words(words, counts):
            return None
        if not timed and all(number(word) is not None for word in words):
            return None, number

        def mostly(test: Callable[[str], bool]) -> bool:
            if self._declared == TEXT:
                return not must and all(map(test, words))
            return not must and kinds.mostly(test, words, counts)

        if wanted == DURATION or mostly(times.is_duration):
            return DURATION, times.to_duration
        if timed or mostly(times.is_time) or (not must and times.are_months(words)):
            return self._dates(words, wanted)
        if unit := kinds.find_unit(words):
            return wanted or unit, self._without_unit(words, wanted or unit, decimal)
        slips = not self._declared and kinds.are_numbers_with_slips(words, counts)
        return (None, number) if must or slips or self._declared == NUMBERS else None

    def _holds_words(self, words: list[str], counts: Mapping[str, int]) -> bool:
        """Whether it is text, however much it looks like numbers or dates."""
        if self.table.has_points(self.position):
            return False
        if self.options.earlier_rules:  # The first release read none of these.
            values = filter(kinds.is_value, words)
            return any(w[-1] == "-" or times.names_a_zone(w) for w in values)
        table, j = self.table, self.position
        if table.names and identifiers.names_a_time(table.names[j]):
            return False
        # Where a table stores even its numbers as text, the type says nothing.
        is_text = table.stored.get(j) == "U" and NUMBERS in table.declared.values()
        is_text |= self._declared == TEXT
        if not kinds.are_codes(words, counts, is_text):
            return kinds.are_grades(words, counts)
        if is_text or choose_levels(self.cells, is_declared=False):
            return True
        self.remarks.tell(f"read {self.name} as padded numbers, since few repeat")
        return False

    def _dates(self, words: list[str], wanted: str | None) -> tuple[str, Convert]:
        trained = _DATE.fullmatch(wanted or "")
        first = self._day_first(words, trained[1] if trained else None)
        year = int(trained[2]) if trained and trained[2] else None
        if not (trained or self.options.earlier_rules):
            year = times.first_year_of(words)
        form = with_century(f"<date{_ORDERS[first]}>", year)
        start = year or times.FIRST_YEAR
        return form, lambda word: times.to_date(word, bool(first), start)

    def _without_unit(
        self, words: list[str], unit: str, decimal: str | None
    ) -> Convert:
        parts = {w: p[0] for w in words if (p := split_quantity(w)) and p[1] == unit}
        own, doubt = decimal_mark(parts.values())
        if doubt and not decimal:
            raise self.ask_for_mark(next(w for w in parts if parts[w] == doubt))
        mark = self.options.decimal or own or decimal or "."
        return lambda word: to_number(parts[word], mark) if word in parts else None

    def _day_first(self, words: list[str], order: str | None) -> bool | None:
        if self.options.day_first is not None:
            return self.options.day_first
        if order is None and times.may_have_year_first(words):
            raise self._error(
                words[0],
                f"'{words[0]}' may have its year first",
                for_file="write years with four digits, or else give `day_first=True`",
                for_frame=_TO_DATES,
            )
        first, doubt = times.day_order(words)
        if first is None:
            first = next((key for key, own in _ORDERS.items() if own == order), None)
        if first is None and doubt is not None:
            raise self._error(
                doubt,
                f"'{doubt}' may have its day or its month first",
                for_file="say which with `day_first=True` or `day_first=False`",
                for_frame=_TO_DATES,
            )
        return first

    @property
    def _declared(self) -> str | None:
        return self.table.declared.get(self.position)

    @functools.cached_property
    def _given_gaps(self) -> frozenset[str] | None:
        if self.options.missing is None:
            return None
        return frozenset({"", *(word.strip().lower() for word in self.options.missing)})

    def _note_gaps(self, words: Sequence[str]) -> None:
        """Reports a word that was taken as missing, unless the user listed it."""
        word = next((word for word in words if word not in ("", "?")), None)
        if word is None or self._given_gaps is not None:
            return
        told = f"took '{word}' in {self.name} as missing ({self._row(word)})"
        advice = "list only the true marks in `missing`"
        if not self.table.is_file:
            advice = "make the column a Categorical"
        self.remarks.tell(f"{told}; to keep it, {advice}")

    def _not_a_number(self, word: str, form: str | None, must: bool) -> InputError:
        if is_time_format(form) and (zone := times.unknown_zone(word)):
            advice = "write its offset instead, such as +05:30"
            fault = f"the time zone {zone} in {word[:40]!r} is ambiguous, or unknown"
            return self._error(word, fault, for_file=advice, for_frame=advice)
        noun = f"number in '{form}'" if form else "number"
        if is_time_format(form):
            noun = "duration" if form == DURATION else "date"
        or_else = ", or name the column in `label`, `ignore` or `categorical`"
        or_drop = ", or drop the column, or make it a Categorical"
        return self._error(
            word,
            f"{word[:40]!r} is not a {noun}",
            for_file="mend it, or list it in `missing`" + or_else * (not must),
            for_frame="mend it" + or_drop * (not must),
        )

    def _error(
        self, word: str, fault: str, *, for_file: str, for_frame: str
    ) -> InputError:
        place = f"{self.table.source}, {self._row(word)}, {self.name}"
        advice = for_file if self.table.is_file else for_frame
        return InputError(f"{place}: {fault}; {advice}")

    def _row(self, word: str) -> str:
        row = self.cells.first_row(word)
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"
