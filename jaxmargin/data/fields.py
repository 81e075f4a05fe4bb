"""The door for data frames: Narwhals gives pandas, polars and Arrow the same columns.

Only code that has a frame in hand imports this module, since it loads Narwhals.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from jaxmargin.errors import InputError

_NUMBERS = "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float16 Float32 Float64"
_DTYPES = {name: np.dtype(name.lower()) for name in _NUMBERS.split()}
_DTYPES |= {"Boolean": np.dtype(bool), "Date": np.dtype("M8[D]")}
_OBJECT = np.dtype(object)
_YEARS = np.array(["0001-01-02", "9999-12-31T23:59:59.999999"], "M8[us]")
_FEW_ROWS = 10**5


@dataclasses.dataclass
class Field:
    """A frame's column, or one element or field of a column's cells.

    Attributes:
      name: The column's own, or one such as "size[0]" or "address.town".
      frame: Where its values are, under the name `key`.
      path: The position of the user's column, and any indices and keys in its cells.
      dtype: NumPy's type for numbers, truth values, dates or durations; else `object`.
      kind: Its `dtype.kind`; but "U" for text, "C" for categories, and "f" also for
        objects of which some are floats.
      fault: What its cells are, if they cannot be read.
    """

    name: object
    frame: nw.DataFrame
    key: str
    path: tuple[int | str, ...]
    dtype: np.dtype = _OBJECT
    kind: str = "O"
    fault: str | None = None

    @functools.cached_property
    def series(self) -> nw.Series:
        """Its values."""
        return self.frame.get_column(self.key)

    def cells(self, rows: int | None = None) -> list[object]:
        """Its first values as Python's objects, with None for a gap."""
        some = self.series if rows is None else self.series.head(rows)
        if self.kind == "M":
            dates = _times(some)
            if ((dates < _YEARS[0]) | (dates > _YEARS[1])).any():  # Python has none.
                return [None if np.isnat(date) else date for date in dates]
        cells = np.fromiter(some.to_list(), object, len(some))
        cells[pd.isna(cells)] = None
        return cells.tolist()

    def distinct(self) -> tuple[list[object], np.ndarray]:
        """Its different values, and each row's number among them."""
        cells, library = self.series.to_native(), self.frame.implementation
        if library.is_pyarrow() and self.kind != "M":  # Narwhals cannot number values.
            cells = pd.arrays.ArrowExtensionArray(cells)
        elif not library.is_pandas():
            cells = np.array(self.cells(), object)
        codes, values = pd.factorize(cells)
        gap = [None] * bool((codes < 0).any())
        return [*values.tolist(), *gap], np.where(codes < 0, len(values), codes)

    def numbers(self) -> np.ndarray:
        """Its numbers, or its days from 1970 or from 0. NaN is a gap."""
        if self.kind in "mM":
            times = _times(self.series)
            ticks = np.where(np.isnat(times), np.nan, times.view(np.int64))
            days, rest = np.divmod(ticks, 864e8)  # These round as their text does.
            return ticks / 864e8 if self.kind == "M" else days + rest / 864e8
        has_gaps = self.kind == "b" and self.series.null_count()
        return (self.series.cast(nw.Float64) if has_gaps else self.series).to_numpy()


def _times(series: nw.Series) -> np.ndarray:
    times = series.cast(nw.Datetime("ms")) if series.dtype == nw.Date else series
    return times.to_numpy().astype("m8[us]" if times.dtype == nw.Duration else "M8[us]")


def opened(x: object) -> tuple[nw.DataFrame, list[object]]:
    """Returns a frame with its columns' names. If those repeat, it gets others."""
    if not nw.dependencies.is_into_dataframe(x):
        if nw.dependencies.is_into_lazyframe(x):
            raise InputError(f"a {type(x).__name__} has no values; collect it first")
        x = nw.from_arrow(x, backend="pyarrow").to_native()
    try:
        return (frame := nw.from_native(x, eager_only=True)), list(frame.columns)
    except nw.exceptions.DuplicateError:
        names = list(getattr(x, "column_names", x.columns))
        return nw.from_native(renamed(x, [*map(str, range(len(names)))])), names


def renamed(x: pd.DataFrame, names: Sequence[object]) -> nw.typing.IntoDataFrame:
    """A pandas frame or an Arrow table with other names, which Narwhals may refuse."""
    is_pandas = isinstance(x, pd.DataFrame)
    return x.set_axis(names, axis=1) if is_pandas else x.rename_columns(names)


def fields_of(
    frame: nw.DataFrame, names: Sequence[object], whole: Field | None = None
) -> Iterator[Field]:
    """A frame's columns, with each list or struct replaced by its parts."""
    is_pandas = frame.implementation.is_pandas()
    types = frame.to_native().dtypes.tolist() if is_pandas else [None] * len(names)
    for j, (key, own) in enumerate(zip(frame.columns, types, strict=True)):
        path = (*whole.path, key) if whole else (j,)
        if isinstance(own, np.dtype) and own.kind in "biuf":  # Narwhals is slower.
            yield Field(names[j], frame, key, path, own, own.kind)
        else:
            yield from _typed(Field(names[j], frame, key, path))


def _typed(field: Field) -> Iterator[Field]:
    """Fills in a column's type, or takes it apart."""
    series, parts = field.series, []
    declared, native = series.dtype, series.to_native()
    own = getattr(native, "dtype", None)
    is_sparse = isinstance(own, pd.SparseDtype) and own.kind in "biuf"
    if (name := type(declared).__name__) in _DTYPES:
        field.dtype, field.kind = _DTYPES[name], _DTYPES[name].kind
    elif is_sparse or isinstance(declared, nw.Datetime | nw.Duration):
        field.dtype = series.head(0).to_numpy().dtype
        field.kind = field.dtype.kind
    elif isinstance(declared, nw.Categorical | nw.Enum):
        field.kind = "C"
    elif isinstance(declared, nw.Struct):
        parts = [series.struct.field(f.name).to_frame() for f in declared.fields]
    elif declared == nw.String and (  # Narwhals sees only the first of pandas' objects.
        own is not _OBJECT or infer_dtype(native) == "string"
    ):
        field.kind = "U"
    else:
        are_vectors = getattr(declared, "inner", nw.Object).is_float()
        given = [*series.to_numpy()] if are_vectors else field.cells()
        cells = pd.Series(given, dtype=object).dropna()
        types = {*map(type, cells)}
        if any(hasattr(t, "__len__") and not issubclass(t, str | bytes) for t in types):
            parts = _spread(field, cells, types)
        elif any(issubclass(t, float | np.floating | Decimal) for t in types):
            field.kind = "f"
    for part in parts:
        steps = (f".{k}" if isinstance(k, str) else f"[{k}]" for k in part.columns)
        yield from fields_of(part, [f"{field.name}{step}" for step in steps], field)
    if not parts:
        yield field


def _spread(field: Field, cells: pd.Series, types: set[type]) -> list[nw.DataFrame]:
    """A column for each key or element; or a `fault`, if the cells are not alike."""
    found = " and ".join(sorted(own.__name__ for own in types))
    field.fault = str(field.series.dtype) if field.series.dtype.is_nested() else found
    rows = cells.tolist()
    if not all(issubclass(own, Mapping) for own in types):
        if not all(issubclass(t, list | tuple | np.ndarray | pd.Series) for t in types):
            return []
        if len(lengths := {*map(len, rows)}) > 1 or lengths == {0}:
            field.fault += f", with {min(lengths)} to {max(lengths)} elements"
            return []
        is_matrix = types <= {np.ndarray, pd.Series} and rows[0].ndim == 1
        rows = np.stack(rows) if is_matrix else [*map(list, rows)]
    parts = pd.DataFrame(rows, cells.index).reindex(range(len(field.frame)))
    return [nw.from_native(parts)]


def as_array(fields: Sequence[Field], is_own: bool = False) -> np.ndarray:
    """Columns side by side, copied once at the most. Those of objects are 0.

    If it `is_own`, the result is float64, and may be changed.
    """
    frame, types = fields[0].frame, {field.dtype for field in fields}
    dtype = types.pop() if len(types) == 1 and not is_own else _OBJECT
    # pandas may hold them side by side already, and is slow to give them up one by one.
    is_whole = frame.implementation.is_pandas() and all(not f.path[1:] for f in fields)
    block = {j: f.path[0] for j, f in enumerate(fields) if f.dtype.kind in "biuf"}
    native, places = frame.to_native(), [*block.values()]
    is_same = is_whole and dtype.kind in "iuf" and places == [*range(native.shape[1])]
    if is_same and {*native.dtypes.tolist()} == {dtype}:
        return native.to_numpy()
    x = np.zeros((len(frame), len(fields)), dtype if dtype.kind == "f" else float, "F")
    if at_once := block if is_whole and len(x) < _FEW_ROWS else {}:
        x[:, [*block]] = native.take(places, axis=1).to_numpy(float, na_value=np.nan)
    for j, field in enumerate(fields):
        if field.dtype.kind != "O" and j not in at_once:
            x[:, j] = field.numbers()
    return x
