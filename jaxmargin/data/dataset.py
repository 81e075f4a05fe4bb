"""Data as it was read, before any scaling."""

import dataclasses
import math
import mmap
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.data import limits
from jaxmargin.data.values import as_text, spell_out
from jaxmargin.errors import InputError

_BLOCK_CELLS = 2**20
_MOST_CHANNELS_A_STEP = 3
_OF_EACH_FEATURE = "names", "positions", "levels", "formats", "kinds", "dummies"


@stored("Schema")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """What the features are, and where a table kept them. Positions count from 0.

    Attributes:
      n_features: The length of a row.
      names: The features' names, if the table had a header.
      image_shape: (height, width) or (height, width, channels), for images.
      n_columns: The table's width, with its label and ignored columns.
      positions: The features' columns in the table.
      label_position: The label's column.
      label_name: That column's name.
      label_unit: The unit that labels such as "5 kg" had.
      label_decimal: The decimal mark of labels that were text, if it is known.
      levels: For each feature, the category that it marks, or None for a number. The
        features of one column share its name and position. "(all others)" stands for
        every category that has no feature of its own.
      formats: For each feature, how its column wrote its numbers: a unit, a kind of
        date or duration, or None for plain ones.
      decimal: "," if the table had decimal commas.
      signal_shape: (channels, steps), for signals.
      kinds: For each feature, "whole" or "truth" if its column held only whole numbers
        or truth values; otherwise None.
      dummies: For each feature, the name of its set if it is one of some columns of 0
        and 1 that stand for a category; otherwise None.
      resamples: Whether the signals differed in length, and so new ones may too.
    """

    n_features: int
    names: tuple[str, ...] | None = None
    image_shape: tuple[int, ...] | None = None
    n_columns: int | None = None
    positions: tuple[int, ...] | None = None
    label_position: int | None = None
    label_name: str | None = None
    label_unit: str | None = None
    label_decimal: str | None = None
    levels: tuple[str | None, ...] | None = None
    formats: tuple[str | None, ...] | None = None
    decimal: str | None = None
    signal_shape: tuple[int, ...] | None = None
    kinds: tuple[str | None, ...] | None = None
    dummies: tuple[str | None, ...] | None = None
    resamples: bool = False

    def __post_init__(self) -> None:
        if self.levels is not None and self.positions is None:
            raise InputError("categories need the positions of their columns")
        for listed in (getattr(self, field) for field in _OF_EACH_FEATURE):
            if listed is not None and len(listed) != self.n_features:
                raise InputError(
                    f"{len(listed)} columns for {self.n_features} features"
                )
        shape = self.image_shape
        if shape is not None and (
            len(shape) not in (2, 3)
            or min(shape) < 1
            or math.prod(shape) != self.n_features
        ):
            raise InputError(
                f"image_shape {'x'.join(map(str, shape))} is not the height and width "
                f"of an image with {self.n_features} features"
            )
        shape = self.signal_shape
        if shape is not None and (
            len(shape) != 2 or min(shape) < 1 or math.prod(shape) != self.n_features
        ):
            raise InputError(
                f"signal_shape {shape} is not the channels and steps of a signal with "
                f"{self.n_features} features"
            )

    @property
    def feature_names(self) -> tuple[str, ...]:
        """What rules and figures call each feature, such as "colour=red" or "x[2]"."""
        names = self.names or tuple(map(str, self.groups))
        names = tuple(f"x[{name}]" if name.isdecimal() else name for name in names)
        pairs = zip(names, self.levels or [None] * len(names), strict=True)
        return tuple(name if c is None else f"{name}={c}" for name, c in pairs)

    def take(self, features: Sequence[int]) -> "Schema":
        """The schema of some of the features."""
        picked: dict[str, Any] = {
            field: tuple(listed[j] for j in features)
            for field in _OF_EACH_FEATURE
            if (listed := getattr(self, field))
        }
        return dataclasses.replace(self, n_features=len(features), **picked)

    def columns(self) -> "Schema":
        """The schema of the table's own columns, before categories became features."""
        if not self.levels:
            return self
        first = np.unique(self.groups, return_index=True)[1].tolist()
        return dataclasses.replace(self.take(first), levels=None)

    def categories(self) -> dict[int, list[str]]:
        """The categories of each of those columns that has any, by its number."""
        found: dict[int, list[str]] = {}
        for owner, level in zip(self.groups, self.levels or (), strict=False):
            if level is not None:
                found.setdefault(owner, []).append(level)
        return found

    @property
    def groups(self) -> tuple[int, ...]:
        """The number of each feature's column, as `columns` counts them."""
        if not (self.levels and self.positions):
            return tuple(range(self.n_features))
        is_new = np.diff(self.positions, prepend=self.positions[0]) != 0
        return tuple(np.cumsum(is_new).tolist())

    def column(self, feature: int) -> str:
        """How a message refers to a feature."""
        if self.names is not None:
            return f"column '{self.names[feature]}'"
        return (
            f"column {feature if self.positions is None else self.positions[feature]}"
        )


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Rows:
    """Features with their labels and weights.

    Attributes:
      x: (rows, features), in the type that they were stored in. NaN is missing.
      y: Labels as they were given, if there are any.
      weight: Sample weights, if there are any.
      source: What a message calls these rows.
      lines: Each row's line in its file, if it came from a table.
      files: Each row's file, if it came from a folder of images.
      kept: The text of the columns that `load_data` was asked to keep, by name.
      numbers: Each row's position in its source, from 0, if some rows were left out.
      groups: Whose each row is, such as a patient's number. Rows with equal values are
        held out together. A row whose value is missing is in a group of its own.
        If all are missing, even copies of a row may be parted.
      time: A number that is larger for later rows. The latest are held out.
    """

    x: np.ndarray
    y: np.ndarray | None = None
    weight: np.ndarray | None = None
    source: str = "the data"
    lines: np.ndarray | None = None
    files: np.ndarray | None = None
    kept: dict[str, np.ndarray] | None = None
    numbers: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Rows":
        """Picks some rows.

        Args:
          rows: A mask, (rows,), or a list of row numbers.

        Returns:
          Those rows, with their labels, weights and places.
        """
        fields = vars(self).items()
        picked: dict[str, Any] = {
            name: value[rows] for name, value in fields if isinstance(value, np.ndarray)
        }
        kept = self.kept and {name: text[rows] for name, text in self.kept.items()}
        return dataclasses.replace(self, **picked, kept=kept)

    def place(self, row: int) -> str:
        """How a message refers to a row."""
        if self.files is not None:
            return f"{self.source}, {self.files[row]}"
        if self.lines is None:
            return f"{self.source}, row {row}"
        return f"{self.source}, line {self.lines[row]}"


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Dataset:
    """What one source holds.

    Attributes:
      train: The training rows; all rows, if the source has no split of its own.
      test: The source's own test rows.
      schema: What the features are.
      notes: What the reader decided or left out, to tell the user.
      warnings: What the user should look into.
      grouped_by: The name of the column that the rows' `groups` are from, if any.
      declares_classes: Whether the labels are known to be classes, though they may look
        like a quantity.
      declares_shape: Whether the user gave the rows' shape, and not just their array.
      literal: Whether to train on the rows just as they stand. Copies of a row may then
        be parted, wild cells are not limited, and rounding counts as a spread.
    """

    train: Rows
    test: Rows | None = None
    schema: Schema
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    grouped_by: str | None = None
    declares_classes: bool = False
    declares_shape: bool = False
    literal: bool = False


def densely(x: Any, source: str) -> Any:
    """A sparse matrix as an array, and a masked array with NaN where it is masked."""
    if isinstance(x, jax.core.Tracer):
        raise InputError(
            f"{source} is traced, but a predictor or an estimator reads values, so it "
            "does not work under jit, vmap or grad; its `model` does, on scaled rows"
        )
    if hasattr(x, "toarray") and hasattr(x, "nnz"):
        limits.check_cells(x.shape[0], math.prod(x.shape[1:]), source)
        return x.toarray()
    if np.ma.is_masked(x) and x.dtype.kind in "biuf":
        return x.astype(np.result_type(x.dtype, np.float32)).filled(np.nan)
    if isinstance(x, np.ndarray) and x.dtype == object:
        return np.where(are_gaps(x), np.nan, x)
    return x


def are_gaps(values: ArrayLike) -> np.ndarray:
    """Marks None, NaN, and pandas' NA and NaT, among objects."""
    import pandas as pd

    return pd.isna(np.asarray(values, object))


def per_row(values: Any, name: str, source: str) -> Any:
    """Labels or weights in the NumPy type that a frame's own type stands for.

    It raises if one is masked, or is one of a frame's missing values.
    """
    if hasattr(type(values), "columns") and values.shape[1:] == (1,):
        from narwhals import from_native

        values = from_native(values, eager_only=True)[:, 0].to_native()
    objects = str(getattr(values, "dtype", "")) == "object" and values.ndim == 1
    if hasattr(values, "isna") and values.ndim == 1:
        gaps = np.asarray(values.isna())
        own = getattr(values.dtype, "numpy_dtype", None)
        if own is not None and own.kind in "biuf" and not gaps.any():
            return values.to_numpy(own)
    elif hasattr(values, "is_null"):  # It is of polars or Arrow.
        gaps, values = np.asarray(values.is_null()), np.asarray(values)
    elif objects or (isinstance(values, list) and {str} < {*map(type, values)}):
        gaps = are_gaps(values)
    else:
        gaps = np.ma.getmask(values)
    if np.any(gaps):
        raise InputError(f"{source}, row {np.argmax(gaps)}: the {name} is missing")
    if objects and all(isinstance(v, numbers.Real | np.bool_) for v in values):
        return np.array(list(values))
    return values


def make_rows(
    x: ArrayLike,
    y: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    *,
    source: str,
) -> Rows:
    """Checks the types and shapes of arrays, and flattens images into rows."""
    x = np.asarray(densely(x, source))
    if x.dtype.kind not in "biuf":
        raise InputError(f"{source}: features must be real numbers, not {x.dtype}")
    if x.ndim < 2 or x.size == 0:
        raise InputError(
            f"{source}: features must have the shape (rows, features) or (rows, "
            f"height, width), with none of them 0; got {x.shape}"
        )
    y = one_for_each(y, "labels", x, source)
    weight = one_for_each(weight, "weights", x, source)
    if y is not None and y.dtype.kind in "SO":
        y = _from_objects(decoded(y, f"{source}, labels"))
    if y is not None and y.dtype.kind not in "biufU" and not isinstance(y[0], str):
        raise InputError(f"{source}: labels must be numbers or text, not {y.dtype}")
    if weight is not None and weight.dtype.kind not in "biuf":
        raise InputError(f"{source}: weights must be numbers, not {weight.dtype}")
    return Rows(x=x.reshape(len(x), -1), y=y, weight=weight, source=source)


def decoded(values: np.ndarray, place: str) -> list[object]:
    """Returns an array's items, with text in place of any bytes."""
    return [as_text(v, place) if isinstance(v, bytes) else v for v in values.tolist()]


def _from_objects(labels: list[object]) -> np.ndarray:
    if all(isinstance(label, str) for label in labels):
        return spell_out(np.array(labels, object), np.arange(len(labels)))
    if (found := np.array(labels)).dtype == object:
        kinds = sorted({type(label).__name__ for label in labels})
        raise InputError(f"labels must be numbers or text, not {' and '.join(kinds)}")
    return found


def one_for_each(
    values: ArrayLike | None, name: str, x: np.ndarray, source: str
) -> np.ndarray | None:
    """Values such as "labels" as an array, checked to have one for each row of `x`."""
    if values is None:
        return None
    array = np.asarray(per_row(values, name[:-1], source))
    if name == "weights" and not array.ndim:
        return np.full(len(x), array)
    if array.shape not in ((len(x),), (len(x), 1)):
        raise InputError(
            f"{source}: {name} have the shape {array.shape}, but there must be one for "
            f"each of the {len(x)} rows"
        )
    return array.ravel()


def unlabelled(y: np.ndarray) -> np.ndarray:
    """A mask of the labels that are missing."""
    if y.dtype.kind in "UO":
        return y == ""
    return ~np.isfinite(y)


def whole_if_all(labels: np.ndarray) -> np.ndarray:
    """Labels as integers, if they are floats that are all whole."""
    whole = labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all()
    return labels.astype(int) if whole and not (labels % 1).any() else labels


def array_schema(shape: Sequence[int]) -> Schema:
    """The schema of an array of rows, which are images if they have 2 or 3 axes."""
    sides = tuple(side for side in shape[1:] if side != 1)
    image_shape = sides if len(sides) in (2, 3) else None
    return Schema(n_features=math.prod(sides), image_shape=image_shape)


def as_signals(dataset: Dataset) -> Schema:
    """The same rows as signals. A shape of two sides is their channels and steps."""
    schema = dataset.schema
    if schema.levels:
        raise InputError(
            "signals are numbers, and this table has columns of categories"
        )
    shape = schema.image_shape or schema.signal_shape or (1, schema.n_features)
    if len(shape) != 2:
        raise InputError(f"a signal's shape is (channels, steps); got {shape}")
    is_guess = schema.image_shape and not (dataset.declares_shape or dataset.literal)
    if is_guess and shape[0] >= _MOST_CHANNELS_A_STEP * shape[1]:
        raise InputError(
            f"{dataset.train.source}: signals are (rows, channels, steps), so these "
            f"would have {shape[0]} channels of {shape[1]} steps. If they are (rows, "
            "steps, channels), as tslearn's are, give x.transpose(0, 2, 1); if not, "
            f"confirm it with `image_shape`, as {shape[0]}x{shape[1]} or {shape}"
        )
    return dataclasses.replace(schema, image_shape=None, signal_shape=shape)


def blocks(x: np.ndarray, outputs: int = 0) -> Iterator[slice]:
    """Slices of a few megabytes that cover the rows; their length is a power of 2.

    Each row may also give so many `outputs`.
    """
    size = 2 ** int(math.log2(max(1, _BLOCK_CELLS // max(x.shape[1], outputs))))
    return (slice(start, start + size) for start in range(0, len(x), size))


def mapping_of(x: np.ndarray) -> mmap.mmap | None:
    """The file mapping that an array is a view of, unless it is a private copy."""
    while isinstance(x.base, np.ndarray):
        x = x.base
    shared = isinstance(x, np.memmap) and x.mode != "c"
    return x.base if shared and isinstance(x.base, mmap.mmap) else None


def copy_rows(x: np.ndarray, rows: slice) -> np.ndarray:
    """Copies rows out. The pages of a mapped file then leave this process's memory."""
    copy = np.array(x[rows], order="C")
    mapping = mapping_of(x)
    if mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
    return copy


def gather_rows(x: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`copy_rows` for a list of row numbers, a run of neighbours at a time."""
    runs = np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)
    parts = [slice(run[0], run[-1] + 1) for run in runs]
    if mapping_of(x) is None:
        return x[parts[0] if len(parts) == 1 else index]  # One run needs no copy.
    return np.concatenate([copy_rows(x, part) for part in parts])


def check_values(rows: Rows, schema: Schema, *, allow_missing: bool) -> bool:
    """Names the first infinite feature, or missing one unless those are allowed.

    Returns whether any is missing.
    """
    any_missing = False
    for block in blocks(rows.x) if rows.x.dtype.kind == "f" else ():
        x = copy_rows(rows.x, block)
        any_missing = any_missing or bool(np.isnan(x).any())
        refuse_values(x, rows, block.start, schema, allow_missing=allow_missing)
    return any_missing


def refuse_values(
    x: np.ndarray, rows: Rows, start: int, schema: Schema, *, allow_missing: bool
) -> None:
    """`check_values` for the block `x` of `rows`, which begins at row `start`."""
    bad = np.isinf(x) if allow_missing else ~np.isfinite(x)
    if bad.any():
        row, feature = np.argwhere(bad)[0]
        fault = "infinite"
        if np.isnan(x[row, feature]):
            fault = "missing (NaN), and the model takes no missing values"
        place = rows.place(start + row)
        raise InputError(f"{place}, {schema.column(feature)}: the value is {fault}")
