"""Text tables: choosing the label and feature columns, and reading their values."""

import array
import dataclasses
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from jaxmargin.errors import InputError
from jaxmargin.io.cells import (
    MISSING,
    SAMPLE_LINES,
    TextCells,
    decode,
    find_decimal,
    is_number,
    to_number,
)
from jaxmargin.io.dataset import Dataset, Rows, Schema
from jaxmargin.io.layout import Table, find_layout

_LABEL_NAMES = ("label", "class", "target")
_INTEGER = re.compile(r"([-+]?(?:0|[1-9]\d{0,17}))(?:[.,]0*)?")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table; `load_data` describes the fields."""

    label: str | None = None
    ignore: Sequence[str] = ()
    weight: str | None = None
    header: bool | None = None
    decimal: str | None = None
    labelled: bool = True


def read_table(
    data: bytes, source: str, options: TableOptions, like: Schema | None = None
) -> Dataset:
    """Reads a table to train on, or else one with the features that `like` has."""
    known = list(like.names or ()) if like else []
    if not known and options.label and _as_position(options.label) is None:
        known = [options.label]
    cells = TextCells(decode(data, source), source)
    table = find_layout(cells, source, options.header, known)

    label = None if options.label is None else _find(table, options.label, "--label")
    weight = (
        None if options.weight is None else _find(table, options.weight, "--weight")
    )
    aside = {_find(table, name, "--ignore") for name in options.ignore} | {weight}
    notes = [f"passed over {table.title_lines} line(s) of text"] * bool(
        table.title_lines
    )
    if table.names and not table.names[0] and 0 not in (label, *aside):
        notes.append("left out the first column, which has no name, as row numbers")
        aside.add(0)
    free = [j for j in range(table.width) if j not in aside and j != label]
    if like is not None:
        features, label = _match(table, like, free, label)
    else:
        if label is None and free:
            label = _guess_label(table, free, options.labelled)
        features = [j for j in free if j != label]
    if not features:
        raise InputError(f"{source} has no feature columns besides the label")

    numeric = features + ([] if weight is None else [weight])
    values, labels, lines = _read_values(table, numeric, label, options.decimal)
    if like is None:  # A separator at the start of each line makes an empty column.
        empty = np.isnan(values[:, : len(features)]).all(axis=0)
        if empty.any() and not empty.all():
            dropped = [j for j, gone in zip(features, empty, strict=True) if gone]
            notes.append(f"left out {_describe(table, dropped)}, with no values")
            values = np.delete(values, np.flatnonzero(empty), axis=1)
            features = [j for j in features if j not in dropped]
    schema = Schema(
        n_features=len(features),
        names=table.names and tuple(table.names[j] for j in features),
        n_columns=table.width,
        positions=tuple(features),
        label_position=label,
        label_name=table.names[label] if table.names and label is not None else None,
    )
    rows = Rows(
        x=values[:, : len(features)],
        y=None if label is None else _to_labels(labels),
        weight=None if weight is None else values[:, -1],
        source=source,
        lines=lines,
    )
    return Dataset(train=rows, schema=schema, notes=tuple(notes))


def _as_position(name: str) -> int | None:
    if re.fullmatch(r"-?[0-9]+", name):
        return int(name)
    return {"first": 0, "last": -1}.get(name)


def _find(table: Table, name: str, flag: str) -> int:
    """A column by its name, or else by its position."""
    names = table.names or ()
    for wanted in (name, name.strip().casefold()):
        found = [j for j, own in enumerate(names) if wanted in (own, own.casefold())]
        if len(found) == 1 or names.count(name) == 1:
            return names.index(name) if name in names else found[0]
        if found:
            raise InputError(
                f"{flag}: {table.source} has {len(found)} columns named '{name}'; give "
                "a position"
            )
    position = _as_position(name)
    if position is not None and -table.width <= position < table.width:
        return position % table.width
    choices = f"positions run from 0 to {table.width - 1}"
    listed = f"it has {_describe(table, range(len(names)))}" if names else "no header"
    raise InputError(
        f"{flag}: {table.source} has no column '{name}' ({listed}; {choices})"
    )


def _guess_label(table: Table, free: list[int], labelled: bool) -> int | None:
    named = [j for j in free if table.names and table.names[j].lower() in _LABEL_NAMES]
    if len(named) == 1:
        return named[0]
    if labelled:
        return free[-1]
    sample = [cells for _, cells in itertools.islice(table, SAMPLE_LINES)]
    text = [j for j in free if _is_text([cells[j] for cells in sample])]
    return text[0] if len(text) == 1 else None


def _is_text(column: list[str]) -> bool:
    """Whether a column has words, and no numbers."""
    words = any(to_number(cell, ".") is None for cell in column)
    return words and not any(map(is_number, column))


def _describe(table: Table, columns: Sequence[int]) -> str:
    shown = [f"'{table.names[j]}'" if table.names else str(j) for j in columns[:12]]
    more = f" and {len(columns) - 12} more" * (len(columns) > 12)
    return f"column{'s' * (len(columns) != 1)} {', '.join(shown)}{more}"


def _match(
    table: Table, like: Schema, free: list[int], label: int | None
) -> tuple[list[int], int | None]:
    """The columns that hold `like`'s features, and its label if that is there too."""
    names = table.names
    if names and like.names and names != like.names:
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


def _read_values(
    table: Table, numeric: list[int], label: int | None, decimal: str | None
) -> tuple[np.ndarray, list[str], np.ndarray]:
    """The numeric columns, the label cells, and each row's line number."""
    values, labels, lines = array.array("d"), [], []
    for line, cells in table:
        wanted = [cells[j] for j in numeric]
        text = "".join(wanted)
        if decimal is None and "," in text:
            rows = ((n, [row[j] for j in numeric]) for n, row in table)
            return _read_values(table, numeric, label, find_decimal(rows, table.source))
        plain = None if decimal == "," or "_" in text else _plain_numbers(wanted)
        values.extend(
            plain or [_number(table, line, cells, j, decimal) for j in numeric]
        )
        lines.append(line)
        if label is not None:
            labels.append(cells[label].strip())
    if not lines:
        raise InputError(f"{table.source} has a header but no rows")
    return np.frombuffer(values).reshape(len(lines), -1), labels, np.array(lines)


def _plain_numbers(cells: list[str]) -> list[float] | None:
    """The fast path, for a row that Python can read as it stands."""
    try:
        return list(map(float, cells))
    except ValueError:
        return None


def _number(
    table: Table, line: int, cells: list[str], column: int, decimal: str | None
) -> float:
    value = to_number(cells[column], decimal or ".")
    if value is None:
        raise InputError(
            f"{table.source}, line {line}, {_describe(table, [column])}: "
            f"{cells[column].strip()[:40]!r} is not a number; if this column is no "
            "feature, name it in --label or --ignore"
        )
    return value


def _to_labels(cells: list[str]) -> np.ndarray:
    """Integers if all the labels are; otherwise text, in which '' is a missing label.

    Codes with leading zeros stay text. `NA` and `None` may be classes among words.
    """
    distinct, inverse = np.unique(cells, return_inverse=True)
    given = [cell for cell in distinct.tolist() if cell.lower() not in MISSING]
    whole = [_whole_number(cell) for cell in given]
    if None not in whole and len(given) == len(distinct):
        return np.array(whole)[inverse]
    blank = MISSING if None not in whole else ("", "?")
    return np.array(["" if c.lower() in blank else c for c in distinct])[inverse]


def _whole_number(cell: str) -> int | None:
    if match := _INTEGER.fullmatch(cell):
        return int(match[1])
    if re.fullmatch(r"[-+]?\d\.\d+e[-+]\d+", cell):  # As np.savetxt writes numbers.
        value = float(cell)
        if math.isfinite(value) and value.is_integer() and abs(value) < 2**53:
            return int(value)
    return None
