"""One way in for every kind of data source."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxmargin.errors import InputError, check_choice
from jaxmargin.io.arrays import read_npy, read_npz
from jaxmargin.io.dataset import Dataset, Schema, array_schema, make_rows
from jaxmargin.io.files import read_bytes
from jaxmargin.io.idx import is_idx, parse_idx, read_idx_folder
from jaxmargin.io.named import NAMED
from jaxmargin.io.tables import TableOptions, read_table


def load_data(
    source: str | os.PathLike[str],
    *,
    label: str | int | None = None,
    ignore: Sequence[str | int] = (),
    weight: str | int | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    like: Schema | None = None,
    labelled: bool = True,
) -> Dataset:
    """Reads a named data set, a folder of IDX files, an .npz, an .npy or a text table.

    A column is given by its name, or by its position from 0 (or from -1 at the end).

    Args:
      source: A name such as "usps", or a path.
      label: A table's label column. The default is the one named label, class or
        target, or else the last. For an .npy: 0, -1, or the path of another .npy.
      ignore: Columns that are not features.
      weight: The column, or the array in an .npz, that holds sample weights.
      header: Whether a table has a header; None works it out.
      decimal: A table's decimal mark; None works it out.
      like: The schema of the training data. The source must then have those features,
        and need not have labels.
      labelled: If False, a table need not have a label. The default `label` is then a
        column with one of those names, or the only column of text, or none.

    >>> load_data("digits").train.x.shape
    (1797, 64)
    """
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    options = TableOptions(
        label=None if label is None else str(label),
        ignore=[str(name) for name in ignore],
        weight=None if weight is None else str(weight),
        header=header,
        decimal=decimal,
        labelled=labelled,
    )
    dataset = _read(source, options, like)
    unused = ignore or (options.label and not str(source).lower().endswith(".npy"))
    if like is None and dataset.schema.n_columns is None and unused:
        raise InputError(
            f"--label and --ignore are for tables, and {source} is not one"
        )
    if weight is not None and dataset.train.weight is None:
        raise InputError(f"--weight needs a table or an .npz, and {source} is neither")
    expected = (like or dataset.schema).n_features
    for rows in filter(None, (dataset.train, dataset.test)):
        if rows.x.shape[1] != expected:
            raise InputError(
                f"{rows.source} has {rows.x.shape[1]} features, where {expected} are "
                "expected"
            )
    return dataset


def is_named(source: str | os.PathLike[str]) -> bool:
    """Whether a source is a name. A name wins over a file; `./usps` is a path."""
    return isinstance(source, str) and source in NAMED


def _read(
    source: str | os.PathLike[str], options: TableOptions, like: Schema | None
) -> Dataset:
    if is_named(source):
        return NAMED[str(source)]()
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(
            f"'{source}' is not a file, a folder or a named data set "
            f"({', '.join(NAMED)})"
        )
    if path.is_dir():
        return read_idx_folder(path)
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return read_npz(path, options.weight)
    if suffix == ".npy":
        return read_npy(path, options.label, like)
    if suffix in (".xlsx", ".xls", ".ods", ".arff"):
        raise InputError(f"{path}: {suffix} files cannot be read; save it as CSV")
    data = read_bytes(path)
    if is_idx(data):
        x = parse_idx(data, path)
        rows = make_rows(x, source=str(path))
        return Dataset(train=rows, schema=array_schema(x.shape))
    return read_table(data, str(path), options, like)
