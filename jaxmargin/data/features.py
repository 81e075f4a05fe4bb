"""The one set of rules by which any table's columns become features and labels."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from jaxmargin.data import domains, identifiers, times
from jaxmargin.data.categories import OTHERS, as_categories, choose_levels, one_hot
from jaxmargin.data.columns import choose_columns
from jaxmargin.data.dataset import Dataset, Rows, Schema, blocks
from jaxmargin.data.groups import NO_GROUPS
from jaxmargin.data.quantities import how_written
from jaxmargin.data.readings import DURATION, Column, Remarks, time_kind, with_century
from jaxmargin.data.tables import Cells, Table, TableOptions
from jaxmargin.data.values import MISSING, decimal_mark, is_word, to_labels, to_number
from jaxmargin.errors import InputError

_STORED_TIMES = {"M": "<date>", "m": DURATION}


def read_table(
    table: Table, options: TableOptions, like: Schema | None = None
) -> Dataset:
    """Reads a table to train on, or else one with the features that `like` has."""
    read = _Columns(table, options, like)
    roles, remarks, wanted = read.roles, read.remarks, read.wanted
    features, label, names = roles.features, roles.label, table.names

    trained = {features[k]: v for k, v in like.categories().items()} if like else {}
    categories: dict[int, Cells] = {}
    formats: dict[int, str | None] = {}
    for place, j in enumerate(read.positions):
        must = like is not None or j == roles.weight or j in roles.numeric
        if j in read.other and (
            found := read.texts[j].numbers(read.decimal, wanted.get(j), must)
        ):
            read.values[:, place], formats[j] = found
        elif j in read.other or j in roles.categorical:
            categories[j] = read.texts[j].categories(trained.get(j, ()))
        elif form := _STORED_TIMES.get(table.stored.get(j, "")):
            formats[j] = wanted.get(j, form)
            how = "days" if form == DURATION else "days since 1970 (date)"
            remarks.notes.extend([f"read {table.describe([j])} as {how}"] * (not like))
        if like is None and (form := formats.get(j)):
            formats[j] = with_century(form, times.century_of(read.values[:, place]))

    read.note_identifiers()
    known = trained if like else read.levels(categories)
    gone = set() if like else read.of_no_use(categories, known, formats)
    places = [place for place, j in enumerate(features) if j not in gone]
    if not (used := [features[place] for place in places]):
        raise InputError(f"{table.source} has no feature columns with values to use")
    used_formats = tuple(map(formats.get, used))
    unit, mark = (None, None) if label is None else read.label_format(label, like)
    columns = Schema(
        n_features=len(used),
        names=names and tuple(names[j] for j in used),
        n_columns=table.width,
        positions=tuple(used),
        label_position=label,
        label_name=names[label] if names and label is not None else None,
        label_unit=unit,
        label_decimal=mark,
        formats=used_formats if any(used_formats) else None,
        decimal="," if read.decimal == "," else None,
    )
    chosen = {place: categories[j] for place, j in enumerate(used) if j in categories}
    plain = () if like else (at for at in places if features[at] not in categories)
    own = {features[at]: read.kind(at) for at in plain}
    for block in blocks(read.values) if gone else ():  # It saves a copy of them all.
        read.values[block, : len(used)] = read.values[block, places]
    levels = {place: known[used[place]] for place in chosen}
    x = read.values[:, : len(used)]
    x, schema, surprises = one_hot(x, chosen, levels, columns, table)
    if like is None:
        schema = domains.described(schema, x, [*map(own.get, schema.positions or ())])
        if chosen:
            described = table.describe([used[place] for place in chosen])
            remarks.notes.append(f"read {described} as categories")
    kept = {
        (names and names[j]) or f"column_{j}": read.texts[j].cells.spelt_out()
        for j in roles.kept
    }
    numbers = None
    if table.blanks and read.lines is not None:  # They still count as the file's rows.
        numbers = np.arange(len(x)) + np.searchsorted(sorted(table.blanks), read.lines)
    rows = Rows(
        x=x,
        y=None if label is None else read.texts[label].labels(mark),
        weight=None if roles.weight is None else read.values[:, -1],
        source=table.source,
        lines=read.lines,
        numbers=numbers,
        kept=kept or None,
        groups=read.groups(),
        time=read.times(),
    )
    return Dataset(
        train=rows,
        schema=schema,
        notes=(*table.notes(), *remarks.notes),
        warnings=(*remarks.warnings, *surprises),
        declares_classes=roles.declares_classes,
        grouped_by=None
        if read.group is None
        else (names and names[read.group]) or str(read.group),
    )


class _Columns:
    """A table's columns: the plain numbers as `values`, and the rest as `texts`.

    Attributes:
      positions: The columns of `values`, which are the features and then any weight.
      other: Those whose values have yet to be read from their text.
      wanted: The formats that they had in training, if these are rows for a model.
      decimal: The decimal mark, if the table shows one.
      group: The column of the rows' groups: the one named, or else an identifier.
    """

    def __init__(
        self, table: Table, options: TableOptions, like: Schema | None
    ) -> None:
        self.table, self.options = table, options
        self.remarks = Remarks(table.is_file)
        self.roles = roles = choose_columns(table, options, like, self.remarks)
        formats = (like.columns().formats or [None] * like.n_features) if like else ()
        self.wanted = dict(zip(roles.features, formats, strict=False))
        trained_mark = like.decimal if like else None
        self.positions = [j for j in (*roles.features, roles.weight) if j is not None]
        stored = {j: kind for j, kind in table.stored.items() if kind in _STORED_TIMES}
        settled = {*roles.categorical, *stored}
        free = [j for j in self.positions if not (j in settled or table.has_points(j))]
        self.decimal = options.decimal or _find_mark(map(table.head, free))[0]
        self.values, self.lines, other = table.numbers(
            self.positions, self.decimal or "."
        )
        # Dates where the model wants numbers, or the reverse, are judged as text.
        unlike = (j for j, f in self.wanted.items() if stored.get(j) != time_kind(f))
        self.other = {*other, *unlike} - roles.categorical
        guessed = options.group is None and options.time is None
        self.group = roles.owner if guessed else roles.group
        wordy = [*self.other, *roles.categorical, *roles.kept, roles.label]
        wordy += self.group, roles.time
        self.texts = self._texts({j for j in wordy if j is not None})
        if self.decimal is None:
            self._settle_mark(free, trained_mark)
        if self.decimal == "," and not (options.decimal or trained_mark):
            self.remarks.notes.append(
                "took the comma for the decimal mark, and any point to group digits"
            )
        marks = (to_number(w, self.decimal or ".") for w in options.missing or ())
        if numbers := [mark for mark in marks if mark is not None]:
            features = self.values[:, : len(roles.features)]
            features[np.isin(features, numbers)] = np.nan

    def _texts(self, positions: Collection[int]) -> dict[int, Column]:
        return {
            j: Column(self.table, j, cells, self.lines, self.options, self.remarks)
            for j, cells in self.table.texts(positions).items()
        }

    def _settle_mark(self, free: list[int], trained_mark: str | None) -> None:
        """Finds the decimal mark in whole columns, if the first rows lack one."""
        unsure = [self.texts[j] for j in free if j in self.other]
        self.decimal, doubt = _find_mark(column.cells.words for column in unsure)
        for column in unsure:
            if doubt is not None and doubt in column.cells.words and not trained_mark:
                raise column.ask_for_mark(doubt)
        if (self.decimal or trained_mark) == ",":  # Points may have marked thousands.
            self.texts |= self._texts(set(free) - self.other)
            self.other |= set(free)
            columns = (self.texts[j].cells.words for j in free)
            self.decimal = self.decimal or _find_mark(columns)[0] or ","

    def kind(self, place: int) -> str | None:
        """Whether a column of `values` holds whole numbers or truth values."""
        j = self.positions[place]
        if (letter := self.table.stored.get(j, "O")) in "biuf":
            return domains.kind_of_type(letter)
        mark = "." if self.table.has_points(j) else self.decimal or "."
        return domains.kind_of_text(self.table.head(j), self.values[:, place], mark)

    def label_format(
        self, j: int, like: Schema | None
    ) -> tuple[str | None, str | None]:
        """The labels' unit and decimal mark, in case they are a quantity."""
        if self.table.has_points(j):
            return None, None
        words = self.texts[j].cells.words
        unit, shown = how_written(words)
        if like is not None:
            unit, shown = like.label_unit or unit, shown or like.label_decimal
        mark = self.options.decimal or shown or self.decimal
        return unit, mark if any("," in w or "." in w for w in words) else None

    def groups(self) -> np.ndarray | None:
        """Each row's group, in which 7 and 7.0 are the same."""
        if self.group is None:
            return None
        cells, given = self.texts[self.group].cells, self.roles.group is not None
        gaps = ["?"] if given else [w for w in cells.words if w.lower() in MISSING]
        return to_labels(as_categories(cells, gaps).words, cells.codes)

    def times(self) -> np.ndarray | None:
        """Returns each row's time, without repeating the notes on its column."""
        if self.roles.time is None:
            return None
        column = dataclasses.replace(self.texts[self.roles.time], remarks=Remarks(True))
        are_digits = all(map(str.isdecimal, filter(None, column.cells.words)))
        if (found := column.numbers(self.decimal, None, must=are_digits)) is None:
            raise InputError(
                f"`time`: {column.name} of {self.table.source} holds words, and not "
                "dates or numbers"
            )
        return found[0]

    def _note_left_out(self, j: int, reason: str) -> None:
        keep = "name it in `categorical` or `numeric`"
        keep = keep if self.table.is_file else "make it Categorical, or X an array"
        name = self.table.describe([j])
        self.remarks.tell(f"left out {name}, which {reason}; to keep it, {keep}")

    def note_identifiers(self) -> None:
        """Says which columns are identifiers, and what that means for the splits."""
        for j in self.roles.identifiers:
            self._note_left_out(j, "is an identifier")
        if (owner := self.roles.owner) is None or self.options.group is not None:
            return
        name, is_file = self.table.describe([owner]), self.table.is_file
        if owner == self.group:
            off = f"`group={NO_GROUPS}`" if is_file else f"groups='{NO_GROUPS}'"
            self.remarks.tell(
                f"rows that share a value in {name} are held out together; {off} stops "
                "that"
            )
        else:
            option = "`group`" if is_file else "groups"
            self.remarks.warnings.append(
                f"the latest rows may share their value in {name} with earlier ones; "
                f"to hold out only new values, name it in {option}"
            )

    def levels(self, categories: Mapping[int, Cells]) -> dict[int, list[str]]:
        """The categories that get features, in each training column of words."""
        found = {}
        for j, cells in categories.items():
            own = choose_levels(cells, j in self.roles.categorical)
            words = {*cells.words} - {"", *own}
            found[j] = [] if words and self.options.earlier_rules else own
            if found[j] and words:
                self.remarks.tell(
                    f"kept the {len(own) - 1} commonest categories of "
                    f"{self.table.describe([j])}; the other {len(words)} share one "
                    f"feature, {OTHERS}"
                )
        return found

    def of_no_use(
        self,
        categories: Mapping[int, Cells],
        levels: Mapping[int, list[str]],
        formats: Mapping[int, str | None],
    ) -> set[int]:
        """The training columns that hold free text, row numbers or no values."""
        table, notes, warnings = self.table, self.remarks.notes, self.remarks.warnings
        counters, texts, empty = list[int](), list[int](), list[int]()
        for place, j in enumerate(self.roles.features):
            column, name = self.values[:, place], table.names and table.names[j]
            if j in categories:
                if levels[j]:
                    self.texts[j].warn_of_twins(levels[j])
                else:
                    (texts if any(categories[j].words) else empty).append(j)
            elif np.isnan(column[0]) and np.isnan(column).all():
                empty.append(j)
            elif formats.get(j) or j in self.roles.numeric or self.options.literal:
                continue
            elif identifiers.counts_rows(column, name or ""):
                counters.append(j)
                self._note_left_out(j, "only counts the rows")
            elif not (j or table.names) and identifiers.are_distinct_whole(column, 0.9):
                warnings.append(
                    "column 0 looks like an ID; if it is one, name it in `group`"
                )
        warnings += [
            f"{table.describe([j])} looks like an ID or free text, and is left out"
            for j in texts
        ]
        gone = {*texts, *empty, *counters}
        asked = self.options.group or self.options.time
        for j in sorted({*self.roles.features} - gone - self.roles.numeric):
            named = table.names and identifiers.names_an_identifier(table.names[j])
            if named and not (asked or j in self.roles.categorical):
                notes.append(
                    f"kept {table.describe([j])} as a feature; if new rows will have "
                    "other values in it, name it in `group`"
                )
        if empty:
            notes.append(f"left out {table.describe(empty)}, with no values")
        return gone


def _find_mark(columns: Iterable[Sequence[str]]) -> tuple[str | None, str | None]:
    """`decimal_mark`, over those columns that mostly hold numbers."""
    doubt = None
    for words in columns:
        mark, own = decimal_mark(words)
        if (mark or own) and 2 * sum(map(is_word, words)) < len(words):
            if mark:
                return mark, None
            doubt = doubt or own
    return None, doubt
