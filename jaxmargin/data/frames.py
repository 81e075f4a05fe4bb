"""Data frames of any library, which go through the same column rules as files."""

import collections
import dataclasses
import datetime
import unicodedata
import warnings
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.data import identifiers, limits, series
from jaxmargin.data.columns import choose_columns
from jaxmargin.data.dataset import Dataset, Rows, Schema, make_rows
from jaxmargin.data.features import read_table
from jaxmargin.data.readings import Remarks
from jaxmargin.data.tables import (
    CATEGORIES,
    NUMBERS,
    SAMPLE_ROWS,
    Cells,
    Table,
    TableOptions,
)
from jaxmargin.data.values import as_text
from jaxmargin.errors import InputError

if TYPE_CHECKING:
    from jaxmargin.data.fields import Field

_WORDS = str, bytes, datetime.date, datetime.time, datetime.timedelta
_FEW_ROWS = 10  # So few are read sooner one by one.


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrameTable(Table):
    """A data frame, whose `fields` declare which are numbers, dates or categories."""

    fields: Sequence["Field"]

    def head(self, column: int) -> list[str]:
        """See `Table`."""
        return self._words(column, self.fields[column].cells(SAMPLE_ROWS))

    def numbers(
        self, columns: Sequence[int], decimal: str
    ) -> tuple[np.ndarray, None, set[int]]:
        """See `Table`."""
        limits.check_cells(len(self.fields[0].frame), len(columns), self.source)
        other = {j for j in columns if self.fields[j].dtype.kind == "O"}
        return self.as_array(columns, is_own=True), None, other

    def as_array(self, columns: Sequence[int], is_own: bool = False) -> np.ndarray:
        """See `fields.as_array`."""
        from jaxmargin.data.fields import as_array

        return as_array([self.fields[j] for j in columns], is_own)

    def texts(self, columns: Collection[int]) -> dict[int, Cells]:
        """See `Table`."""
        return {j: self._cells(j) for j in columns}

    def _cells(self, j: int) -> Cells:
        field = self.fields[j]
        is_typed = field.kind in "UC" or field.dtype.kind != "O"
        if is_typed and len(field.frame) > _FEW_ROWS:
            values, codes = field.distinct()
            return Cells(self._words(j, values), codes)
        words = self._words(j, field.cells())  # Among objects, 1 is not True.
        number = {word: i for i, word in enumerate(dict.fromkeys(words))}
        return Cells([*number], np.fromiter(map(number.get, words), int))

    def _words(self, j: int, values: Sequence[object]) -> list[str]:
        place = f"{self.source}, {self.describe([j])}"
        if fault := self.fields[j].fault:
            advice = "name it in `ignore`" if self.is_file else "drop it"
            raise InputError(
                f"{place}: its cells are of the type {fault}; only lists of one length "
                f"and structs become features, so {advice}"
            )
        if self.names and identifiers.names_an_identifier(self.names[j]):
            values = [  # A UUID's bytes are no text.
                v.decode(errors="backslashreplace") if isinstance(v, bytes) else v
                for v in values
            ]
        return ["" if v is None or v != v else _text(v, place) for v in values]


def _text(value: object, place: str = "a column's name") -> str:
    return unicodedata.normalize("NFC", as_text(value, place).strip())


def is_frame(x: object) -> bool:
    """Whether `x` is a data frame of pandas, polars, Arrow or a library like them."""
    if not hasattr(type(x), "columns"):
        return False
    from narwhals.dependencies import is_into_dataframe, is_into_lazyframe

    is_arrow = hasattr(type(x), "__arrow_c_stream__")
    return is_arrow or is_into_dataframe(x) or is_into_lazyframe(x)


def has_words(x: object) -> bool:
    """Whether `x` is an array or a list of rows with text or dates in some cells."""
    if isinstance(x, list | tuple) and x and isinstance(x[0], list | tuple):
        types = {type(cell) for row in x if np.iterable(row) for cell in row}
    elif isinstance(x, np.ndarray) and x.ndim == 2 and x.dtype.kind in "OSU":
        types = {*map(type, x.flat)}
    else:
        return False
    return any(issubclass(own, _WORDS) for own in types)


def as_frame(x: object) -> object:
    """A frame as it is; an array as one whose columns have their cells' own types."""
    import pandas as pd

    if isinstance(x, list | tuple) and len({*map(np.size, x)}) > 1:
        raise InputError("the rows must all have the same number of cells")
    return x if is_frame(x) else pd.DataFrame(x).infer_objects()


def frame_table(x: object, source: str, is_file: bool = False) -> FrameTable:
    """Wraps a frame, or an array of a table's cells, for the column rules."""
    from jaxmargin.data.fields import fields_of, opened

    frame, own = opened(as_frame(x))
    if not (len(frame) and (fields := [*fields_of(frame, own)])):
        raise InputError(f"{source} has no rows, or no columns")
    declared, parts = {}, collections.defaultdict(list)
    for j, field in enumerate(fields):
        if field.kind == "C" or field.dtype.kind in "biuf":
            declared[j] = CATEGORIES if field.kind == "C" else NUMBERS
        if field.path[1:]:
            parts[_text(own[int(field.path[0])])].append(j)
    return FrameTable(
        source=source,
        width=len(fields),
        names=tuple(map(_text, [field.name for field in fields])),
        declared=declared,
        stored={j: field.kind for j, field in enumerate(fields)},
        parts=parts,
        fields=fields,
        is_file=is_file,
    )


def read_frame(
    frame: object, source: str, options: TableOptions | None = None
) -> Dataset:
    """Reads a frame's features to train on, and warns of what was decided."""
    if series.is_nested(frame):
        return series.read_series(frame, source)
    return warned(read_table(frame_table(frame, source), options or TableOptions()))


def warned(dataset: Dataset) -> Dataset:
    """Gives a data set's warnings to Python's user."""
    for message in dataset.warnings:
        warnings.warn(message, stacklevel=3)
    return dataset


def is_table(x: object, schema: Schema) -> bool:
    """Whether `x` is an array of a table's own columns, and not of their features."""
    if not schema.positions or schema.n_columns is None:
        return has_words(x)
    widths = [schema.columns().n_features]
    widths += [schema.n_columns] * (schema.label_position is None)
    width = x.shape[1] if isinstance(x, np.ndarray) and x.ndim == 2 else None
    return (width in widths and width != schema.n_features) or has_words(x)


def rows_like(x: ArrayLike, schema: Schema) -> tuple[Rows, Schema]:
    """Returns new rows for a fitted model, and the schema that their messages use.

    A frame's columns are found by name, as a file's are. Those of an array with words
    are taken in training's order. Series are resampled, if the model's were.
    """
    is_named = is_frame(x) and not (schema.signal_shape and series.is_nested(x))
    if not (is_named or is_table(x, schema)):
        own = Schema(n_features=schema.n_features, names=schema.names)
        return make_rows(series.fitted_to(x, schema), source="the data"), own
    table = frame_table(x, "the data")
    is_same = schema.names == table.names
    names = schema.names if is_same else schema.names and (*map(_text, schema.names),)
    if not is_named or _is_taken_in_order(table.names or (), names or ()):
        names = None
    # The frame's labels, if it has any, are of no use here.
    like = dataclasses.replace(schema, names=names, label_name=None)
    if not (schema.levels or schema.formats):
        found = [*range(table.width)]
        if not is_same:
            found = choose_columns(table, TableOptions(), like, Remarks(False)).features
        if all(table.declared.get(j) == NUMBERS for j in found):
            names = table.names and tuple(table.names[j] for j in found)
            own = Schema(n_features=len(found), names=names, positions=tuple(found))
            return Rows(x=table.as_array(found)), own
    dataset = warned(read_table(table, TableOptions(), like))
    return dataset.train, dataset.schema


def _is_taken_in_order(given: tuple[str, ...], trained: tuple[str, ...]) -> bool:
    """Whether one side has no names, but only the numbers that pandas gives columns."""
    if trained and trained[0].startswith("[\n"):  # Release 0.1's printouts of Arrow.
        return True
    numbers = tuple(map(str, range(len(given))))
    if given == numbers:
        return not {*trained} <= {*given}
    renamed = trained == numbers and {*given}.isdisjoint(numbers)
    if renamed or (not trained and {*given} == {*numbers}):
        message = "the columns are not named as in training, and are taken in order"
        warnings.warn(message, stacklevel=3)
    return renamed
