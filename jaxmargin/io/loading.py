"""One way in for every kind of data source."""

import dataclasses
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from jaxmargin.data import domains
from jaxmargin.data.columns import Finder
from jaxmargin.data.dataset import Dataset, Rows, Schema, unlabelled, whole_if_all
from jaxmargin.data.features import read_table
from jaxmargin.data.groups import NO_GROUPS, refuse_gaps, with_groups
from jaxmargin.data.tables import Line, RowTable, TableOptions, list_lines
from jaxmargin.data.values import to_labels
from jaxmargin.errors import InputError, check_choice
from jaxmargin.io.files import read_bytes
from jaxmargin.io.named import NAMED
from jaxmargin.io.readers import arrow_files, orange
from jaxmargin.io.readers.arff_files import is_arff, read_arff
from jaxmargin.io.readers.arrays import read_npy, read_npz
from jaxmargin.io.readers.cells import TextCells, any_cell_length
from jaxmargin.io.readers.idx import idx_files, is_idx, read_idx_file, read_idx_folder
from jaxmargin.io.readers.layout import find_layout, keeps_blanks
from jaxmargin.io.readers.libsvm import is_libsvm, read_libsvm
from jaxmargin.io.readers.pictures import is_picture, read_pictures
from jaxmargin.io.readers.series import is_series, read_series
from jaxmargin.io.readers.workbooks import is_workbook, read_sheet
from jaxmargin.io.text import decode

# Text that has commas and lines, and so would otherwise pass for a table.
_OTHER_FORMATS = {
    "JSON or JSON lines": r'\s*(\[\s*)*\{\s*["}]|\s*\[\s*(\[|[\r\n])'
    r'|\s*\[\s*([-\d"]|true|false|null)[^\]\r\n]*,',
    "XML or HTML": r"(?i)\s*<(\?xml|!doctype|html|table)\b",
    "a Matrix Market file": "%%MatrixMarket",
}


def load_data(
    source: str | os.PathLike[str],
    *,
    label: str | int | None = None,
    ignore: Sequence[str | int] = (),
    categorical: Sequence[str | int] = (),
    weight: str | int | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    image_shape: Sequence[int] | None = None,
    like: Schema | None = None,
    labelled: bool = True,
    encoding: str | None = None,
    day_first: bool | None = None,
    missing: Sequence[str] | None = None,
    keep: Sequence[str | int] = (),
    drop_unlabelled: bool = False,
    separator: str | None = None,
    numeric: Sequence[str | int] = (),
    group: str | int | None = None,
    time: str | int | None = None,
    literal: bool = False,
    earlier_rules: bool = False,
) -> Dataset:
    """Reads a named data set, a table, an array or images, as docs/data.md lists.

    A column is given by its name, or by its position from 0 (or from -1 at the end).

    Args:
      source: A name such as "usps", or a path.
      label: A table's label column. The default is the one named label, class or
        target, or else the last. For an .npy: 0, -1, or the path of another .npy.
      ignore: Columns that are not features.
      categorical: Columns that hold categories, although they look like numbers.
      weight: The column, or the array in an .npz, that holds sample weights.
      header: Whether a table has a header; None works it out.
      decimal: A table's decimal mark; None works it out.
      sheet: A workbook's sheet; by default the one with the most values.
      image_shape: Says that rows are such images. Image files are resized to it.
      like: The schema of the training data. The source must then have those features,
        and need not have labels.
      labelled: If False, a table need not have a label. The default `label` is then a
        column with one of those names, or the only column of text, or none.
      encoding: A text file's encoding, such as "cp1251"; None works it out.
      day_first: Whether 01/02/2024 is the first of February; None works it out.
      missing: The marks of a missing value, besides an empty cell. Among words and
        labels they replace the usual ones, so `[]` keeps a category called NA.
      keep: Columns, such as IDs, whose text is wanted in `Rows.kept`. They are features
        only if `like` has them.
      drop_unlabelled: Whether to leave out rows that have no label, with a warning.
      separator: The character between a text table's cells, or "tab" or "space"; None
        works it out.
      numeric: Columns that are features, although they look like identifiers.
      group: The column that says whose each row is, such as a patient's number. Rows
        with equal values are held out together, and it is no feature. By default it is
        any identifier whose values repeat. With "none", each row stands alone. For an
        .npz it names an array, and for an .npy another .npy.
      time: Likewise, a column of dates or numbers. The latest rows are held out.
      literal: Whether to take the rows just as they stand: identifiers are features,
        copies of a row may be parted, and wild cells are not limited.
      earlier_rules: Whether to read columns as release 0.1 did, which a run that it
        began needs in order to resume.

    Returns:
      The rows as they were read. Its `notes` and `warnings` say what was guessed or
      left out.

    Raises:
      InputError: The source cannot be read, or can be read in two ways.

    >>> load_data("digits").train.x.shape
    (1797, 64)
    """
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(str(separator), separator)
    if separator is not None and (len(separator) != 1 or separator in "\r\n\"'"):
        raise InputError(
            f"`separator` must be one character, tab or space; got '{separator}'"
        )
    options = TableOptions(
        separator=separator,
        label=None if label is None else str(label),
        ignore=_as_names(ignore),
        categorical=_as_names(categorical),
        numeric=_as_names(numeric),
        group=None if group is None else str(group),
        time=None if time is None else str(time),
        literal=literal,
        earlier_rules=earlier_rules,
        sheet=sheet,
        weight=None if weight is None else str(weight),
        header=header,
        decimal=decimal,
        labelled=labelled,
        encoding=encoding,
        day_first=day_first,
        missing=None if missing is None else _as_names(missing),
        keep=_as_names(keep),
        drop_unlabelled=drop_unlabelled,
    )
    shape = None if image_shape is None else tuple(image_shape)
    if shape is not None and (len(shape) not in (2, 3) or min(shape) < 1):
        raise InputError(
            f"image_shape is a height, a width and any channels; got {shape}"
        )
    dataset = _read(source, options, like, shape)
    if shape is not None and dataset.train.files is None:
        schema = dataclasses.replace(dataset.schema, image_shape=shape)
        dataset = dataclasses.replace(dataset, schema=schema, declares_shape=True)
    unused = {
        "label": options.label and not str(source).lower().endswith(".npy"),
        "ignore": options.ignore and not dataset.schema.names,
        "categorical": options.categorical,
        "numeric": options.numeric,
        "keep": options.keep,
    }
    for name in filter(unused.get, unused):
        if (like is None or name == "keep") and dataset.schema.n_columns is None:
            raise InputError(
                f"`{name}` is for tables in files, and {source} is not one"
            )
    if weight is not None and dataset.train.weight is None:
        raise InputError(f"`weight` needs a table or an .npz, and {source} is neither")
    expected = (like or dataset.schema).n_features
    for rows in filter(None, (dataset.train, dataset.test)):
        if rows.x.shape[1] != expected:
            raise InputError(
                f"{rows.source} has {rows.x.shape[1]} features, where {expected} are "
                "expected"
            )
    if drop_unlabelled and labelled:
        dataset = _without_unlabelled(dataset)
    return dataset if like else _to_hold_out(dataset, options)


def _to_hold_out(dataset: Dataset, options: TableOptions) -> Dataset:
    """Checks that each training row has any group and time that were asked for."""
    rows = dataset.train
    if options.group == NO_GROUPS:
        rows = with_groups(rows, NO_GROUPS, None)
    for name, values in (("group", rows.groups), ("time", rows.time)):
        if getattr(options, name) in (None, NO_GROUPS):
            continue
        if values is None:
            raise InputError(
                f"`{name}` needs a table, an .npz or an .npy, and {rows.source} is "
                "none of those"
            )
        refuse_gaps(rows, values, name)
    return dataclasses.replace(dataset, train=rows, literal=options.literal)


def _without_unlabelled(dataset: Dataset) -> Dataset:
    warnings = list(dataset.warnings)

    def labelled(rows: Rows) -> Rows:
        if rows.y is None or not (gone := unlabelled(rows.y)).any() or gone.all():
            return rows
        where = f"such as {rows.place(int(gone.argmax()))}"
        if rows.lines is not None:
            where = list_lines(rows.lines[gone].tolist())
        warnings.append(f"left out {gone.sum()} row(s) that have no label: {where}")
        y = whole_if_all(rows.y[~gone])
        if y.dtype.kind != "f" and dataset.schema.n_columns:  # Maybe all whole now.
            words, codes = np.unique(y, return_inverse=True)
            y = to_labels(words.tolist(), codes)
        numbers = np.flatnonzero(~gone) if rows.numbers is None else rows.numbers[~gone]
        return dataclasses.replace(rows.take(~gone), y=y, numbers=numbers)

    train, test = labelled(dataset.train), dataset.test and labelled(dataset.test)
    return dataclasses.replace(
        dataset, train=train, test=test, warnings=tuple(warnings)
    )


def _as_names(columns: Sequence[str | int]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(map(str, columns))


def is_named(source: str | os.PathLike[str]) -> bool:
    """Whether a source is a name. A name wins over a file; `./usps` is a path."""
    return isinstance(source, str) and source in NAMED


def _read(
    source: str | os.PathLike[str],
    options: TableOptions,
    like: Schema | None,
    image_shape: tuple[int, ...] | None,
) -> Dataset:
    if is_named(source):
        return _named(str(source), options.ignore, like)
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(
            f"'{source}' is not a file, a folder or a named data set "
            f"({', '.join(NAMED)})"
        )
    if path.is_dir() and idx_files(path):
        return read_idx_folder(path)
    if path.is_dir() and (parts := arrow_files.table_parts(path)):
        table = arrow_files.read_parts(path, parts)
        return _noted(read_table(table, options, like), [f"read {len(parts)} part(s)"])
    if path.is_dir() or is_picture(path):
        if like is not None and like.image_shape is not None:
            image_shape = (*like.image_shape, 1)[:3]
        return read_pictures(
            path, image_shape, keep_unlabelled=like is not None or not options.labelled
        )
    suffix = path.suffix.lower()
    group = None if like or options.group == NO_GROUPS else options.group
    for_arrays = dataclasses.replace(options, group=group)
    if suffix == ".npz":
        return read_npz(path, for_arrays)
    if suffix == ".npy":
        return read_npy(path, for_arrays, like)
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(
            f"{path}: {suffix} files cannot be read; save it as xlsx or CSV"
        )
    with any_cell_length():
        return _read_content(read_bytes(path), path, options, like)


def _named(name: str, ignore: Sequence[str], like: Schema | None) -> Dataset:
    """A named set, less the ignored features, or with those that `like` names."""
    dataset = NAMED[name]()
    if dataset.schema.image_shape is None:
        x = dataset.train.x
        kinds = [domains.WHOLE if domains.are_whole(own) else None for own in x.T]
        schema = domains.described(dataset.schema, x, kinds)
        dataset = dataclasses.replace(dataset, schema=schema)
    names = dataset.schema.names or ()
    finder = Finder(names, len(names), name)
    if names and like and like.names and set(like.names) <= set(names):
        kept = [names.index(own) for own in like.names]
    elif ignore and names:
        aside = {finder.find(own, "ignore") for own in ignore}
        kept = [j for j in range(len(names)) if j not in aside]
    else:
        return dataset
    if not kept:
        raise InputError(f"`ignore` leaves {name} with no features")
    train, test = dataset.train, dataset.test
    return dataclasses.replace(
        dataset,
        train=dataclasses.replace(train, x=train.x[:, kept]),
        test=test and dataclasses.replace(test, x=test.x[:, kept]),
        schema=dataset.schema.take(kept),
    )


def _read_content(
    data: bytes, path: Path, options: TableOptions, like: Schema | None
) -> Dataset:
    """Reads a file whose format is told by its content, whatever its name."""
    source = str(path)
    if is_idx(data):
        return read_idx_file(data, path)
    if arrow_files.is_arrow(data):
        stored = arrow_files.read_arrow(data, source, options.earlier_rules)
        del data
        return read_table(stored, options, like)
    if is_workbook(data) or path.suffix.lower() == ".xlsx":
        lines, typed, notes = read_sheet(data, source, options.sheet)
        table = dataclasses.replace(_layout(lines, source, options, like), typed=typed)
        return _noted(read_table(table, options, like), notes)
    text, notes = decode(data, source, options.encoding)
    del data
    for name, pattern in _OTHER_FORMATS.items():
        if re.match(pattern, text):
            raise InputError(
                f"{source} looks like {name}, which cannot be read; save it as CSV"
            )
    if is_series(text) or path.suffix.lower() == ".ts":
        return _noted(read_series(text, source, like), notes)
    if is_arff(text) or ".arff" in path.name.lower():
        return _noted(read_table(read_arff(text, source), options, like), notes)
    if options.separator is None and is_libsvm(text):
        return _noted(read_libsvm(text, source, like), notes)
    cells = TextCells(text, source, options.separator or _of_one_column(text, like))
    del text
    table = _layout(cells, source, options, like, cells.separator != " ")
    return _noted(read_table(table, options, like), notes + cells.notes())


def _of_one_column(text: str, like: Schema | None) -> str | None:
    """A separator that cuts nothing, if the first line is a model's only column."""
    names = like and like.columns().names
    alone = names and re.match(rf'"?{re.escape(names[0])}"? *[\r\n]', text)
    return "\t" if alone and names and len(names) == 1 else None


def _layout(
    cells: Iterable[Line],
    source: str,
    options: TableOptions,
    like: Schema | None,
    may_be_orange: bool = True,
) -> RowTable:
    asked = may_be_orange and options.header is not False
    blanks = keeps_blanks(options, like)
    declared = orange.with_three_lines(cells, source, blanks) if asked else None
    return declared or orange.with_prefixes(find_layout(cells, source, options, like))


def _noted(dataset: Dataset, notes: list[str]) -> Dataset:
    return dataclasses.replace(dataset, notes=(*notes, *dataset.notes))
