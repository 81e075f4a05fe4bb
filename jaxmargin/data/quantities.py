"""Labels that are a quantity: telling them from classes, and reading their numbers."""

import contextlib
import dataclasses
from typing import Self

import numpy as np

from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Dataset, Rows, Schema, unlabelled
from jaxmargin.data.features import read_table
from jaxmargin.data.frames import frame_table
from jaxmargin.data.tables import TableOptions
from jaxmargin.data.values import split_quantity, to_number
from jaxmargin.errors import InputError

_MOST_FRACTIONS = 10
_MOST_WHOLE = 30
_MOST_UNEVEN = 20
_LOOKED_AT = 1000


@stored("Target")
@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Target:
    """The map from a quantity to the standardised labels that a learner sees.

    Attributes:
      mean: The training labels' mean, which becomes 0.
      unit: Their standard deviation, which becomes 1.
    """

    mean: float
    unit: float

    @classmethod
    def of(cls, y: np.ndarray, weight: np.ndarray, source: str) -> Self:
        """Fits it to the labels that have weight, whatever their size."""
        y, weight = y[weight > 0], weight[weight > 0] / weight.max()
        if (low := y.min()) == (high := y.max()):
            raise InputError(
                f"{source}: every training label is {low:g}; they must vary"
            )
        middle, reach = low / 2 + high / 2, high / 2 - low / 2
        mean = np.average(y := (y - middle) / reach, weights=weight)
        unit = np.sqrt(np.average((y - mean) ** 2, weights=weight))
        return cls(mean=float(middle + reach * mean), unit=float(reach * unit))

    def apply(self, y: np.ndarray) -> np.ndarray:
        """Standardises labels."""
        return (y - self.mean) / self.unit

    def undo(self, y: np.ndarray) -> np.ndarray:
        """Brings standardised labels back to the user's units, in float64."""
        return self.mean + self.unit * np.asarray(y, float)


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What makes some labels look like a quantity.

    Attributes:
      found: That, in words.
      has_fractions: Whether many have fractions, as classes do not.
      is_likely: Whether a quantity is the better guess. Codes such as 0 to 99 run
        evenly, and each has several rows.
    """

    found: str
    has_fractions: bool
    is_likely: bool


def judge(dataset: Dataset, classes: np.ndarray, sizes: np.ndarray) -> Verdict | None:
    """Looks at the distinct labels and their counts. None says they are classes."""
    is_text = classes.dtype.kind in "UO"
    if len(classes) <= _MOST_FRACTIONS // 2 or classes.dtype.kind == "b":
        return None
    if is_text and dataset.declares_classes:
        return None
    values, share = classes, 1.0
    if is_text:
        some = classes[:: -(-len(classes) // _LOOKED_AT)]
        values = np.array([n for n in map(_as_number, some) if n is not None])
        if 2 * len(values) < len(some):
            return None
        share = len(classes) / len(some)
    schema, n = dataset.schema, sizes.sum()
    column = schema.label_name or schema.label_position
    found = "the labels" + f" in column {column!r}" * (column is not None)
    found += f" are {len(classes)} different numbers"
    found += f" from {values.min():g} to {values.max():g}" * (share == 1)
    if share * np.count_nonzero(values % 1) > min(_MOST_FRACTIONS, n / 2):
        return Verdict(f"{found}, with fractions", True, True)
    uneven = sizes.max() > 10 * sizes.min()
    many = _MOST_UNEVEN if uneven else _MOST_WHOLE
    if len(classes) <= many or dataset.declares_classes:
        return None
    return Verdict(
        found, False, bool(uneven and sizes.min() < 3) or n < 2 * len(classes)
    )


def _as_number(label: str) -> float | None:
    """The number in a label such as 2.5, 2,5 or $3."""
    text = (split_quantity(label) or (label,))[0]
    found = (to_number(text, mark) for mark in ".,")
    return next((n for n in found if n is not None and np.isfinite(n)), None)


def as_numbers(rows: Rows, schema: Schema) -> np.ndarray:
    """The rows' labels in float64, with NaN for a missing one.

    Text is read as a column of features would be, with its units and decimal commas.
    """
    y = np.asarray(rows.y)
    if y.dtype.kind not in "UO":
        return y.astype(float)
    given, found = ~unlabelled(y), np.full(len(y), np.nan)
    if schema.decimal is None:
        with contextlib.suppress(ValueError):
            found[given] = y[given].astype(float)
            return found
    for row in np.flatnonzero(given).tolist():
        if _as_number(str(y[row])) is None and not any(map(str.isdigit, y[row])):
            raise InputError(f"{rows.place(row)}: the label '{y[row]}' is not a number")
    options = TableOptions(numeric=["0"], literal=True, decimal=schema.decimal)
    table = frame_table(y[given, None].astype(object), f"{rows.source}, labels")
    read = read_table(table, options)
    if read.schema.levels:
        raise InputError(
            f"{rows.source}: labels such as '{y[given][0]}' are no numbers"
        )
    found[given] = read.train.x[:, 0]
    return found
