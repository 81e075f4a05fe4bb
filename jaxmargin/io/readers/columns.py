"""Finding a table's columns: by name, by position, or as a model had them."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

from jaxmargin.data.dataset import Schema
from jaxmargin.errors import InputError
from jaxmargin.io.readers.cells import SAMPLE_LINES, is_number, to_number
from jaxmargin.io.readers.layout import Table

_LABEL_NAMES = ("label", "class", "target")


def as_position(name: str) -> int | None:
    """The position that a flag's value gives, if it is one."""
    if re.fullmatch(r"-?[0-9]+", name):
        return int(name)
    return {"first": 0, "last": -1}.get(name)


def find_column(table: Table, name: str, flag: str) -> int:
    """A column by its name, or else by its position."""
    names, name = table.names or (), unicodedata.normalize("NFC", name)
    for wanted in (name, name.strip().casefold()):
        found = [j for j, own in enumerate(names) if wanted in (own, own.casefold())]
        if len(found) == 1 or names.count(name) == 1:
            return names.index(name) if name in names else found[0]
        if found:
            raise InputError(
                f"{flag}: {table.source} has {len(found)} columns named '{name}'; give "
                "a position"
            )
    position = as_position(name)
    if position is not None and -table.width <= position < table.width:
        return position % table.width
    choices = f"positions run from 0 to {table.width - 1}"
    listed = f"it has {describe(table, range(len(names)))}" if names else "no header"
    raise InputError(
        f"{flag}: {table.source} has no column '{name}' ({listed}; {choices})"
    )


def guess_label(table: Table, free: list[int], labelled: bool) -> int | None:
    """The column named as a label, or else the last; see `load_data` for the rest."""
    named = [j for j in free if table.names and table.names[j].lower() in _LABEL_NAMES]
    if len(named) == 1:
        return named[0]
    if labelled:
        filled = (j for j in free[::-1] if any(cells[j].strip() for _, cells in table))
        return next(filled, free[-1])
    sample = [cells for _, cells in itertools.islice(table, SAMPLE_LINES)]
    text = [j for j in free if _is_text([cells[j] for cells in sample])]
    return text[0] if len(text) == 1 else None


def _is_text(column: list[str]) -> bool:
    """Whether a column has words, and no numbers."""
    words = any(to_number(cell, ".") is None for cell in column)
    return words and not any(map(is_number, column))


def describe(table: Table, columns: Sequence[int]) -> str:
    """How a message refers to some columns."""
    shown = [f"'{table.names[j]}'" if table.names else str(j) for j in columns[:12]]
    more = f" and {len(columns) - 12} more" * (len(columns) > 12)
    return f"column{'s' * (len(columns) != 1)} {', '.join(shown)}{more}"


def match_columns(
    table: Table, like: Schema, free: list[int], label: int | None
) -> tuple[list[int], int | None]:
    """The columns that hold `like`'s features, and its label if that is there too."""
    names = table.names
    if names and like.names and names != like.names:
        # A name may have been typed again, in other capitals.
        theirs = (*like.names, like.label_name or "")
        unmatched = {name.casefold(): name for name in theirs if name not in names}
        names = tuple(
            n if n in theirs else unmatched.get(n.casefold(), n) for n in names
        )
        absent = [name for name in like.names if name not in names]
        if absent:
            listed = ", ".join(f"'{name}'" for name in absent[:12])
            raise InputError(
                f"{table.source} lacks {len(absent)} of the training columns: {listed}"
            )
        if label is None and like.label_name in names:
            label = names.index(like.label_name)
        if all(names.count(name) == 1 for name in like.names):
            return [names.index(name) for name in like.names], label
        # Repeated names are matched in the order that they come.
        places = {n: [j for j, own in enumerate(names) if own == n] for n in like.names}
        if all(len(places[name]) == like.names.count(name) for name in places):
            return [places[name].pop(0) for name in like.names], label
        raise InputError(f"{table.source} repeats the name of a training column")
    if len(free) == like.n_features:
        return free, label
    if like.positions:
        place = like.label_position
        if table.width == like.n_columns and label in (None, place):
            return list(like.positions), place
        if table.width + 1 == like.n_columns and label is None and place is not None:
            return [j - (j > place) for j in like.positions], None
    raise InputError(
        f"{table.source} has {len(free)} columns for {like.n_features} features; "
        "set others aside with --label or --ignore"
    )
