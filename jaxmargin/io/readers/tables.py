"""Tables: reading the label and feature columns of rows of cells."""

import array
import dataclasses
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.categories import as_categories, one_hot
from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.errors import InputError
from jaxmargin.io.readers import kinds
from jaxmargin.io.readers.cells import Line, find_decimal, to_labels, to_number
from jaxmargin.io.readers.columns import (
    as_position,
    describe,
    find_column,
    guess_label,
    match_columns,
)
from jaxmargin.io.readers.layout import Table, find_layout


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table; `load_data` describes the fields."""

    label: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    weight: str | None = None
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    labelled: bool = True


def lay_out(
    cells: Iterable[Line], source: str, options: TableOptions, like: Schema | None
) -> Table:
    """`find_layout`, helped by the names that the options or the model expect."""
    known = list(like.names or ()) if like else []
    if not known and options.label and as_position(options.label) is None:
        known = [options.label]
    return find_layout(cells, source, options.header, known)


def read_table(
    table: Table,
    options: TableOptions,
    like: Schema | None = None,
    nominal: Collection[int] = (),
) -> Dataset:
    """Reads a table to train on, or else one with the features that `like` has.

    The `nominal` columns hold categories, whatever they look like.
    """
    notes = [f"passed over {table.title_lines} line(s) of text"] * bool(
        table.title_lines
    )
    features, label, weight = _choose_columns(table, options, like, notes)
    if like is None:
        named = (find_column(table, n, "--categorical") for n in options.categorical)
        nominal = {*nominal, *named} & {*features}
    else:
        nominal = {features[j] for j in like.categories()}
    numeric = features + ([] if weight is None else [weight])
    values, lines, wordy, decimal = _read_numbers(
        table, numeric, nominal, options.decimal
    )
    cells = _read_cells(table, {*wordy, label})

    texts, warnings = {}, []
    for j in sorted(wordy):
        if j not in nominal and (found := kinds.without_unit(cells[j])):
            mark = decimal if decimal == "," else options.decimal
            values[:, numeric.index(j)] = _convert(table, j, lines, found[0], mark)
            notes.append(f"read {describe(table, [j])} as numbers, less '{found[1]}'")
            continue
        texts[j] = as_categories(cells[j])
        if j not in nominal and (
            like or j == weight or kinds.is_mostly_numbers(texts[j])
        ):
            raise _not_a_number(table, j, lines, cells[j], decimal)
    gone = {j for j in texts if j not in nominal and kinds.is_free_text(texts[j])}
    warnings += [
        f"{describe(table, [j])} looks like an ID or free text, and is left out"
        for j in sorted(gone)
    ]
    warnings += [
        f"{describe(table, [j])} has both '{twins[0]}' and '{twins[1]}', which "
        "count as different"
        for j in cells
        if (j == label or j in texts.keys() - gone)
        and (twins := kinds.near_twins(cells[j]))
    ]
    if like is None:
        warnings += _id_warnings(table, features, values)
        # A separator at the start of each line makes an empty column.
        empty = [
            j
            for j, column in zip(features, values.T, strict=False)
            if (not texts[j].any() if j in texts else np.isnan(column).all())
        ]
        notes += [f"left out {describe(table, empty)}, with no values"] * bool(empty)
        gone.update(empty)
    kept = [j for j in features if j not in gone]
    if not kept:
        raise InputError(f"{table.source} has no feature columns with values to use")
    columns = Schema(
        n_features=len(kept),
        names=table.names and tuple(table.names[j] for j in kept),
        n_columns=table.width,
        positions=tuple(kept),
        label_position=label,
        label_name=table.names[label] if table.names and label is not None else None,
    )
    x = values[:, : len(features)]
    x = x[:, np.isin(features, kept)] if gone else x
    chosen = {place: texts[j] for place, j in enumerate(kept) if j in texts}
    x, schema, surprises = one_hot(x, chosen, columns, table.source, like)
    if chosen and like is None:
        notes.append(f"read {describe(table, [kept[i] for i in chosen])} as categories")
    rows = Rows(
        x=x,
        y=None if label is None else to_labels(cells[label]),
        weight=None if weight is None else values[:, -1],
        source=table.source,
        lines=lines,
    )
    return Dataset(
        train=rows, schema=schema, notes=tuple(notes), warnings=(*warnings, *surprises)
    )


def _choose_columns(
    table: Table, options: TableOptions, like: Schema | None, notes: list[str]
) -> tuple[list[int], int | None, int | None]:
    """The columns of the features, the label and the weight."""

    def find(flag: str, name: str | None) -> int | None:
        try:
            return None if name is None else find_column(table, name, flag)
        except InputError:
            if like is None or flag != "--ignore":
                raise
            return None  # New rows need not have what training set aside.

    label, weight = find("--label", options.label), find("--weight", options.weight)
    aside = {find("--ignore", name) for name in options.ignore} | {weight}
    if (
        table.names
        and table.names[0] in ("", "Unnamed: 0")
        and 0 not in (label, *aside)
    ):
        notes.append("left out the first column, which has no name, as row numbers")
        aside.add(0)
    free = [j for j in range(table.width) if j not in aside and j != label]
    if like is not None:
        features, label = match_columns(table, like.columns(), free, label)
    else:
        if label is None and free:
            label = guess_label(table, free, options.labelled)
        features = [j for j in free if j != label]
    if not features:
        raise InputError(f"{table.source} has no feature columns besides the label")
    return features, label, weight


def _read_numbers(
    table: Table, columns: list[int], skipped: Collection[int], decimal: str | None
) -> tuple[np.ndarray, np.ndarray, set[int], str | None]:
    """The columns' values, each row's line, the columns that were skipped or turned
    out to have words (whose values are of no use), and any decimal mark."""
    values, lines, wordy = array.array("d"), [], set(skipped)
    for line, cells in table:
        wanted = ["nan" if j in wordy else cells[j] for j in columns]
        text = "".join(wanted)
        if decimal is None and "," in text:
            rows = ((n, [r[j] for j in columns if j not in wordy]) for n, r in table)
            decimal = find_decimal(rows, table.source)
            return _read_numbers(table, columns, skipped, decimal)
        numbers = None if decimal == "," or "_" in text else _plain_numbers(wanted)
        if numbers is None:
            found = [to_number(cell, decimal or ".") for cell in wanted]
            wordy.update(j for j, v in zip(columns, found, strict=True) if v is None)
            numbers = [np.nan if value is None else value for value in found]
        values.extend(numbers)
        lines.append(line)
        limits.check_cells(len(lines), len(columns), table.source)
    if not lines:
        raise InputError(f"{table.source} has a header but no rows")
    return (
        np.frombuffer(values).reshape(len(lines), -1),
        np.array(lines),
        wordy,
        decimal,
    )


def _plain_numbers(cells: list[str]) -> list[float] | None:
    """The fast path, for a row that Python can read as it stands."""
    try:
        return list(map(float, cells))
    except ValueError:
        return None


def _read_cells(table: Table, columns: Collection[int | None]) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {j: [] for j in columns if j is not None}
    for _, cells in table if found else ():
        for j, column in found.items():
            column.append(cells[j].strip())
    return found


def _convert(
    table: Table, column: int, lines: np.ndarray, cells: list[str], decimal: str | None
) -> list[float | None]:
    """One column's numbers. Raises at the first cell that is not one."""
    rows = [(line, [cell]) for line, cell in zip(lines.tolist(), cells, strict=True)]
    decimal = decimal or find_decimal(rows, table.source)
    values = [to_number(cell, decimal) for cell in cells]
    if None in values:
        raise _not_a_number(table, column, lines, cells, decimal)
    return values


def _not_a_number(
    table: Table, column: int, lines: np.ndarray, cells: list[str], decimal: str | None
) -> InputError:
    row = [to_number(cell, decimal or ".") for cell in cells].index(None)
    return InputError(
        f"{table.source}, line {lines[row]}, {describe(table, [column])}: "
        f"{cells[row][:40]!r} is not a number; mend it, or name the column in --label, "
        "--ignore or --categorical"
    )


def _id_warnings(table: Table, features: list[int], values: np.ndarray) -> list[str]:
    return [
        f"{describe(table, [j])} looks like an ID; if it is one, name it in --ignore"
        for j, column in zip(features, values.T, strict=False)
        if kinds.looks_like_id(column, table.names[j] if table.names else None, j == 0)
    ]
