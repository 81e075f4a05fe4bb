"""pandas data frames, which go through the same column rules as files."""

import dataclasses
import math
import unicodedata
import warnings
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.data import identifiers
from jaxmargin.data.columns import UNNAMED, choose_columns
from jaxmargin.data.dataset import Dataset, Rows, Schema, make_rows
from jaxmargin.data.features import read_table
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
    from pandas import DataFrame


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrameTable(Table):
    """A data frame. Its types declare which columns are numbers or categories."""

    frame: "DataFrame"

    def head(self, column: int) -> list[str]:
        """See `Table`."""
        return self._cells(column, SAMPLE_ROWS).spelt_out().tolist()

    def numbers(
        self, columns: Sequence[int], decimal: str
    ) -> tuple[np.ndarray, None, set[int]]:
        """See `Table`."""
        typed = np.array([self.declared.get(j) == NUMBERS for j in columns], bool)
        some = self.frame.iloc[:, np.compress(typed, columns)]
        values = np.zeros((len(self.frame), len(columns)))
        values[:, typed] = some.to_numpy(float, na_value=np.nan)
        return values, None, set(np.compress(~typed, columns).tolist())

    def texts(self, columns: Collection[int]) -> dict[int, Cells]:
        """See `Table`."""
        return {j: self._cells(j) for j in columns}

    def _cells(self, j: int, rows: int | None = None) -> Cells:
        column = self.frame.iloc[:rows, j]
        place = f"{self.source}, {self.describe([j])}"
        is_id = self.names and identifiers.names_an_identifier(self.names[j])

        def text(value: object) -> str:
            if is_id and isinstance(value, bytes):  # A UUID's bytes are no text.
                value = value.decode(errors="backslashreplace")
            return _text(value, place)

        if column.dtype == object:  # Its values may be unhashable, and 1 is not True.
            column = column.map(text, na_action="ignore")
        codes, values = column.factorize()
        words = [*map(text, values)]
        if (codes < 0).any():
            codes, words = np.where(codes < 0, len(words), codes), [*words, ""]
        return Cells(words, codes)


def _text(value: object, place: str = "a column's name") -> str:
    return unicodedata.normalize("NFC", as_text(value, place).strip())


def _is_float(value: object) -> bool:
    return isinstance(value, (float, np.floating, Decimal)) and not math.isnan(value)


def is_frame(x: Any) -> TypeGuard["DataFrame"]:
    """Whether `x` is a pandas data frame."""
    return hasattr(x, "iloc") and x.ndim == 2


def is_plain(frame: "DataFrame") -> bool:
    """Whether a frame holds just numbers, and no unnamed column of row numbers."""
    numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
    return numeric and (frame.empty or frame.columns[0] not in UNNAMED)


def may_have_identifiers(names: Sequence[str], x: np.ndarray) -> bool:
    """Whether the column rules might leave out a column of a plain frame."""
    return any(
        identifiers.names_an_identifier(name) or identifiers.counts_rows(values, name)
        for name, values in zip(names, x.T, strict=True)
    )


def frame_table(frame: "DataFrame", source: str, is_file: bool = False) -> FrameTable:
    """Wraps a frame for the column rules."""
    if frame.empty:
        raise InputError(f"{source} has no rows, or no columns")
    declared, stored, typed = {}, {}, set()
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind in "biuf":
            declared[j], stored[j] = NUMBERS, dtype.kind
        elif dtype.name == "category":
            declared[j] = CATEGORIES
        elif dtype.name == "object" and any(map(_is_float, frame.iloc[:, j].tolist())):
            typed.add(j)
    return FrameTable(
        source=source,
        width=frame.shape[1],
        names=tuple(map(_text, frame.columns.tolist())),
        declared=declared,
        typed=typed,
        stored=stored | dict.fromkeys(typed, "f"),
        frame=frame,
        is_file=is_file,
    )


def read_frame(
    frame: "DataFrame", source: str, options: TableOptions | None = None
) -> Dataset:
    """Reads a frame's features to train on, and warns of what was decided."""
    return _warned(read_table(frame_table(frame, source), options or TableOptions()))


def _warned(dataset: Dataset) -> Dataset:
    for message in dataset.warnings:
        warnings.warn(message, stacklevel=3)
    return dataset


def rows_like(x: ArrayLike, schema: Schema) -> tuple[Rows, Schema]:
    """Returns new rows for a fitted model, and the schema that their messages use.

    A frame's columns are found by name, as a file's are.
    """
    if not is_frame(x):
        own = Schema(n_features=schema.n_features, names=schema.names)
        return make_rows(x, source="the data"), own
    table = frame_table(x, "the data")
    names = schema.names and tuple(map(_text, schema.names))
    if _is_taken_in_order(table.names or (), names or ()):
        names = None
    # The frame's labels, if it has any, are of no use here.
    like = dataclasses.replace(schema, names=names, label_name=None)
    if schema.levels or schema.formats or not is_plain(x):
        dataset = _warned(read_table(table, TableOptions(), like))
        return dataset.train, dataset.schema
    found = choose_columns(table, TableOptions(), like, []).features
    names = table.names and tuple(table.names[j] for j in found)
    own = Schema(n_features=len(found), names=names, positions=tuple(found))
    used = x.take(found, axis=1)
    dtype, *others = {*used.dtypes.tolist()}
    if others or not isinstance(dtype, np.dtype):
        return Rows(x=used.to_numpy(float, na_value=np.nan)), own
    return Rows(x=used.to_numpy()), own  # This needs no copy.


def _is_taken_in_order(given: tuple[str, ...], trained: tuple[str, ...]) -> bool:
    """Whether one side has no names, but only the numbers that pandas gives columns."""
    numbers = tuple(map(str, range(len(given))))
    if given == numbers:
        return not {*trained} <= {*given}
    renamed = trained == numbers and {*given}.isdisjoint(numbers)
    if renamed or (not trained and {*given} == {*numbers}):
        message = "the columns are not named as in training, and are taken in order"
        warnings.warn(message, stacklevel=3)
    return renamed
