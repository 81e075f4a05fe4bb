"""The one set of rules by which the columns of any table become features and labels."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence

import numpy as np

from jaxmargin.data import kinds, times
from jaxmargin.data.categories import as_categories, one_hot
from jaxmargin.data.columns import Roles, choose_columns
from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.data.tables import CATEGORIES, Cells, Table, TableOptions
from jaxmargin.data.values import (
    MISSING,
    MISSING_WORDS,
    decimal_mark,
    is_word,
    split_quantity,
    to_labels,
    to_number,
    whole_number,
)
from jaxmargin.errors import InputError

# `Schema.formats` has one of these for a column of times, and else any unit.
_DATES = {None: "<date>", True: "<date, day first>", False: "<date, month first>"}
_DURATION = "<duration>"


def read_table(
    table: Table, options: TableOptions, like: Schema | None = None
) -> Dataset:
    """Reads a table to train on, or else one with the features that `like` has."""
    notes: list[str] = []
    roles = choose_columns(table, options, like, notes)
    reader = _Reader(table=table, options=options, roles=roles, notes=notes)
    reader.load(like)
    features, categories, formats = roles.features, {}, {}
    levels = like.categories() if like else {}
    wanted = (like and like.columns().formats) or [None] * len(features)
    for place, j in enumerate(features):
        if j in reader.other and j not in roles.categorical:
            formats[j] = reader.read_numbers(place, j, wanted[place], like is not None)
        if j in roles.categorical or formats.get(j) == CATEGORIES:
            categories[j] = reader.read_categories(j, levels.get(place, ()))
    if roles.weight in reader.other:
        reader.read_numbers(len(features), roles.weight, None, True)

    gone = set() if like else reader.leave_out(categories, formats)
    places = [place for place, j in enumerate(features) if j not in gone]
    if not (kept := [features[place] for place in places]):
        raise InputError(f"{table.source} has no feature columns with values to use")
    label, names = roles.label, table.names
    own = tuple(None if j in categories else formats.get(j) for j in kept)
    columns = Schema(
        n_features=len(kept),
        names=names and tuple(names[j] for j in kept),
        n_columns=table.width,
        positions=tuple(kept),
        label_position=label,
        label_name=names[label] if names and label is not None else None,
        formats=own if any(own) else None,
    )
    x = reader.values[:, places] if gone else reader.values[:, : len(features)]
    chosen = {place: categories[j] for place, j in enumerate(kept) if j in categories}
    x, schema, surprises = one_hot(x, chosen, columns, table, like)
    if chosen and like is None:
        notes.append(f"read {table.describe([kept[i] for i in chosen])} as categories")
    rows = Rows(
        x=x,
        y=None if label is None else reader.read_labels(label),
        weight=None if roles.weight is None else reader.values[:, -1],
        source=table.source,
        lines=reader.lines,
        kept=reader.read_kept() or None,
    )
    return Dataset(
        train=rows,
        schema=schema,
        notes=(*table.notes(), *notes),
        warnings=(*reader.warnings, *surprises),
    )


@dataclasses.dataclass(kw_only=True)
class _Reader:
    """The reading of one table, with what it has to tell the user."""

    table: Table
    options: TableOptions
    roles: Roles
    notes: list[str]
    warnings: list[str] = dataclasses.field(default_factory=list)

    def load(self, like: Schema | None) -> None:
        """Reads the plain numbers into `values`, and the `other` columns as `cells`."""
        table, roles = self.table, self.roles
        columns = [*roles.features, *[roles.weight] * (roles.weight is not None)]
        numeric: list = [j for j in columns if j not in roles.categorical]
        free = [j for j in numeric if j not in table.declared]
        self.decimal = self.options.decimal or self._mark(map(table.head, free))[0]
        self.values, self.lines, other = table.numbers(columns, self.decimal or ".")  # type: ignore[arg-type]
        formats = (like and like.columns().formats) or ()
        timed = (
            j for j, f in zip(roles.features, formats, strict=False) if _is_time(f)
        )
        self.other = {*other, *timed} - roles.categorical
        wordy = {*self.other, *roles.categorical, *roles.kept, roles.label} - {None}
        self.cells = table.texts(wordy)  # type: ignore[arg-type]
        if self.decimal is None:  # The first rows did not tell.
            unsure = [j for j in free if j in self.other]
            self.decimal, doubt = self._mark(self.cells[j].words for j in unsure)
            for j in unsure:
                if doubt in self.cells[j].words:
                    raise self._ask_for_mark(j, doubt)
            if self.decimal == ",":  # Any points so far have marked thousands.
                self.cells |= table.texts(set(free) - self.other)
                self.other |= set(free)
        marks = [
            to_number(word, self.decimal or ".") for word in self.options.missing or ()
        ]
        if marks := [mark for mark in marks if mark is not None]:
            features = self.values[:, : len(roles.features)]
            features[np.isin(features, marks)] = np.nan

    def read_numbers(
        self, place: int, j: int, wanted: str | None, must: bool
    ) -> str | None:
        """Reads a column that is not plain into `values`, and returns its format.

        It returns CATEGORIES instead if the column has words, unless it `must` not.
        """
        cells, gaps = self.cells[j], MISSING | (self._given_gaps or set())
        words = [word for word in cells.words if word.lower() not in gaps]
        form, convert = self._find_format(j, words, wanted, must)
        if form == CATEGORIES:
            return form
        found = dict(zip(words, map(convert, words), strict=True))
        for word in [word for word in words if found[word] is None][:1]:
            noun = (
                "date" if form in _DATES.values() else form == _DURATION and "duration"
            )
            unit = f" in '{form}'" if form and not noun else ""
            advice = "name the column in `label`, `ignore` or `categorical`"
            if not self.table.is_file:
                advice = "drop the column, or make it a pandas Categorical"
            raise InputError(
                f"{self._place(j, word)}: {word[:40]!r} is not a {noun or 'number'}{unit}"
                + ("; mend it" if must else f"; mend it, or {advice}")
            )
        numbers = np.array([found.get(word, math.nan) for word in cells.words], float)
        self.values[:, place] = numbers[cells.codes]
        if form is not None and form != wanted:
            how = f"numbers, less '{form}'"
            if _is_time(form):
                how = "days" if form == _DURATION else f"days since 1970 ({form[1:-1]})"
            self.notes.append(f"read {self.table.describe([j])} as {how}")
        return form

    def _find_format(
        self, j: int, words: list[str], wanted: str | None, must: bool
    ) -> tuple[str | None, Callable[[str], float | None]]:
        """The model's format outranks the cells. A few slips do not change theirs."""
        counts, declared = self.cells[j].counts(), j in self.table.declared
        number = functools.partial(
            to_number, decimal=("." if declared else self.decimal) or "."
        )
        if not _is_time(wanted) and all(number(word) is not None for word in words):
            return None, number

        def mostly(test: Callable[[str], bool]) -> bool:
            return not must and kinds.mostly(test, words, counts)

        if wanted == _DURATION or mostly(
            lambda word: times.to_duration(word) is not None
        ):
            return _DURATION, times.to_duration
        if _is_time(wanted) or mostly(times.is_time):
            first = self._day_first(j, words, wanted)
            return _DATES[first], functools.partial(
                times.to_date, day_first=bool(first)
            )
        if found := kinds.find_unit(words):
            unit = wanted or found
            parts = {
                w: p[0] for w in words if (p := split_quantity(w)) and p[1] == unit
            }
            mark, doubt = decimal_mark(parts.values())
            if doubt and not self.decimal:
                raise self._ask_for_mark(j, next(w for w in parts if parts[w] == doubt))
            mark = self.options.decimal or mark or self.decimal or "."
            return (
                unit,
                lambda word: to_number(parts[word], mark) if word in parts else None,
            )
        numeric = must or declared or kinds.are_numbers_with_slips(words, counts)
        return None if numeric else CATEGORIES, number

    def read_categories(self, j: int, known: Collection[str]) -> Cells:
        """A declared value is a value, and so is one that the model was trained on."""
        cells, gaps = self.cells[j], self._given_gaps or MISSING_WORDS
        declared = self.table.declared.get(j) == CATEGORIES and not known
        lost = [w for w in cells.words if w.lower() in gaps and w not in known]
        self._note_gaps(j, [] if declared or known else lost)
        return as_categories(cells, () if declared else lost)

    def read_labels(self, j: int) -> np.ndarray:
        """Among words, `NA` may be a class. Among whole numbers it is a missing label."""
        cells, gaps = self.cells[j], self._given_gaps or {"", "?"}
        if self.table.declared.get(j) == CATEGORIES:
            gaps = {""}
        elif self._given_gaps is None:
            rest = [word for word in cells.words if word.lower() not in MISSING]
            if all(whole_number(word) is not None for word in rest):
                gaps = MISSING_WORDS
                self._note_gaps(j, [w for w in cells.words if w.lower() in gaps])
                for word in [w for w in cells.words if w.lower() == "none"][:1]:
                    self.notes.append(
                        f"took '{word}' as a class ({self._row(j, word)}); if it marks "
                        "a missing label, name it in `missing`"
                    )
        self._warn_of_twins(j, cells.words)
        lost = {word for word in cells.words if word.lower() in gaps}
        return to_labels(cells.words, cells.codes, lost)

    def read_kept(self) -> dict[str, np.ndarray]:
        """The text of the columns that are only carried along."""
        names = self.table.names or ()
        return {
            (names and names[j]) or f"column_{j}": np.array(cells.words, object)[
                cells.codes
            ]
            for j in self.roles.kept
            for cells in [self.cells[j]]
        }

    def leave_out(self, categories: dict[int, Cells], formats: dict) -> set[int]:
        """The training columns that are of no use: free text, and those with no values."""
        table, gone, empty = self.table, set(), []
        no_values = np.isnan(self.values[0])
        for place, j in enumerate(self.roles.features):
            column, name = (
                self.values[:, place],
                table.names[j] if table.names else None,
            )
            if j not in categories:
                if no_values[place] and np.isnan(column).all():
                    empty.append(j)
                elif not _is_time(formats.get(j)) and kinds.looks_like_id(
                    column, name, j == 0
                ):
                    advice = "name it in `ignore`" if table.is_file else "drop it"
                    self.warnings.append(
                        f"{table.describe([j])} looks like an ID; if it is one, {advice}"
                    )
            elif not any(categories[j].words):
                empty.append(j)
            elif j not in self.roles.categorical and kinds.is_free_text(
                categories[j].counts()
            ):
                gone.add(j)
                self.warnings.append(
                    f"{table.describe([j])} looks like an ID or free text, and is left out"
                )
            else:
                self._warn_of_twins(j, categories[j].words)
        self.notes += [f"left out {table.describe(empty)}, with no values"] * bool(
            empty
        )
        return gone | set(empty)

    @functools.cached_property
    def _given_gaps(self) -> frozenset[str] | None:
        given = self.options.missing
        return (
            None
            if given is None
            else frozenset({"", *(w.strip().lower() for w in given)})
        )

    def _note_gaps(self, j: int, words: Sequence[str]) -> None:
        """A word that might have been a value is reported, unless the user named it."""
        for word in [word for word in words if word not in ("", "?")][:1]:
            told = f"took '{word}' in {self.table.describe([j])} as missing ({self._row(j, word)})"
            if not self.table.is_file:
                self.warnings.append(
                    f"{told}; to keep it, make the column a pandas Categorical"
                )
            elif self._given_gaps is None:
                self.notes.append(
                    f"{told}; to keep it, list only the true marks in `missing`"
                )

    def _warn_of_twins(self, j: int, words: Sequence[str]) -> None:
        if twins := kinds.near_twins(words):
            self.warnings.append(
                f"{self.table.describe([j])} has both '{twins[0]}' and '{twins[1]}', "
                "which count as different"
            )

    def _day_first(self, j: int, words: list[str], wanted: str | None) -> bool | None:
        if self.options.day_first is not None:
            return self.options.day_first
        first, doubt = times.day_order(words)
        if first is None:
            first = next((key for key, form in _DATES.items() if form == wanted), None)
        if first is None and doubt is not None:
            advice = "say which with `day_first=True` or `day_first=False`"
            if not self.table.is_file:
                advice = "convert the column with pandas.to_datetime"
            raise InputError(
                f"{self._place(j, doubt)}: '{doubt}' may have its day or its month "
                f"first; {advice}"
            )
        return first

    @staticmethod
    def _mark(columns: object) -> tuple[str | None, str | None]:
        """`decimal_mark`, over those columns that mostly hold numbers."""
        doubt = None
        for words in columns:  # type: ignore[attr-defined]
            mark, own = decimal_mark(words)
            if (mark or own) and 2 * sum(map(is_word, words)) < len(words):
                if mark:
                    return mark, None
                doubt = doubt or own
        return None, doubt

    def _ask_for_mark(self, j: int, word: str) -> InputError:
        advice = "give the decimal mark with `decimal=','` or `decimal='.'`"
        return InputError(
            f"{self._place(j, word)}: the comma in '{word}' may mark decimals or "
            f"thousands; {advice if self.table.is_file else 'convert the column to numbers'}"
        )

    def _row(self, j: int, word: str) -> str:
        row = self.cells[j].first_row(word)
        return f"row {row}" if self.lines is None else f"line {self.lines[row]}"

    def _place(self, j: int, word: str) -> str:
        return f"{self.table.source}, {self._row(j, word)}, {self.table.describe([j])}"


def _is_time(form: str | None) -> bool:
    return form == _DURATION or form in _DATES.values()
