"""pandas data frames, which go through the same column rules as files."""

import dataclasses
import functools
import math
import unicodedata
import warnings
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from jaxmargin.data import identifiers
from jaxmargin.data.columns import UNNAMED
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
    is_file: bool = False

    def head(self, column: int) -> list[str]:
        """See `Table`."""
        cells = self._cells(column, SAMPLE_ROWS)
        return [cells.words[code] for code in cells.codes.tolist()]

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

    def stored_type(self, column: int) -> str | None:
        """See `Table`."""
        if self.declared.get(column) == NUMBERS:
            return self._types[column]
        return "f" if column in self.typed else None

    @functools.cached_property
    def _types(self) -> list[str]:
        return [dtype.kind for dtype in self.frame.dtypes]

    def _cells(self, j: int, rows: int | None = None) -> Cells:
        column, place = (
            self.frame.iloc[:rows, j],
            f"{self.source}, {self.describe([j])}",
        )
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
    """Whether a frame holds just numbers, so that the rules have nothing to decide."""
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
    kinds = (
        CATEGORIES if dtype.name == "category" else dtype.kind in "biuf" and NUMBERS
        for dtype in frame.dtypes
    )
    return FrameTable(
        source=source,
        width=frame.shape[1],
        names=tuple(map(_text, frame.columns)),
        declared={j: kind for j, kind in enumerate(kinds) if kind},
        typed={
            j
            for j, dtype in enumerate(frame.dtypes)
            if dtype.name == "object" and any(map(_is_float, frame.iloc[:, j].tolist()))
        },
        frame=frame,
        is_file=is_file,
    )


def read_frame(
    frame: "DataFrame",
    source: str,
    like: Schema | None = None,
    options: TableOptions | None = None,
) -> Dataset:
    """A frame's features; with `like`, those that it has, found by name."""
    if like is not None:  # The frame's labels, if it has any, are of no use here.
        names = like.names and tuple(map(_text, like.names))
        like = dataclasses.replace(like, names=names, label_name=None)
    dataset = read_table(frame_table(frame, source), options or TableOptions(), like)
    for message in dataset.warnings:
        warnings.warn(message, stacklevel=2)
    return dataset


def rows_like(x: Any, schema: Schema) -> tuple[Rows, Schema]:
    """New rows for a fitted model, and the schema by which messages refer to them."""
    if is_frame(x):
        dataset = read_frame(x, "the data", schema)
        return dataset.train, dataset.schema
    own = Schema(n_features=schema.n_features, names=schema.names)
    return make_rows(x, source="the data"), own
