"""Labels that are a quantity: telling them from classes, and reading their numbers."""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from jaxmargin._base.containers import stored
from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Dataset, Rows, Schema, unlabelled
from jaxmargin.data.values import decimal_mark, split_quantity, to_number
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
      is_likely: Whether a quantity is the better guess. Codes such as 0 to 99 start
        at 0 or 1, skip few numbers, and have about as many rows each.
    """

    found: str
    has_fractions: bool
    is_likely: bool


def judge(dataset: Dataset, classes: np.ndarray, sizes: np.ndarray) -> Verdict | None:
    """Looks at the distinct labels and their counts. None says they are classes."""
    is_text, schema = classes.dtype.kind in "UO", dataset.schema
    if len(classes) <= _MOST_FRACTIONS // 2 or classes.dtype.kind == "b":
        return None
    if is_text and dataset.declares_classes:
        return None
    values, share = classes, 1.0
    if is_text:
        some = classes[:: -(-len(classes) // _LOOKED_AT)].tolist()
        read = (_as_number(word, schema.label_decimal or ".") for word in some)
        values = np.array([n for n in read if n is not None and np.isfinite(n)])
        if 2 * len(values) < len(some):
            return None
        share = len(classes) / len(some)
    column, n = schema.label_name or schema.label_position, sizes.sum()
    found = "the labels" + f" in column {column!r}" * (column is not None)
    found += f" are {len(classes)} different numbers"
    found += f" from {values.min():.12g} to {values.max():.12g}" * (share == 1)
    if share * np.count_nonzero(values % 1) > min(_MOST_FRACTIONS, n / 2):
        return Verdict(f"{found}, with fractions", True, True)
    if dataset.declares_classes:
        return None
    is_uneven, mostly_differ = sizes.max() > 10 * sizes.min(), n < 2 * len(classes)
    if len(classes) > _MOST_WHOLE:
        is_numbering = values.min() in (0, 1) and values.max() <= 1.1 * len(classes)
        return Verdict(
            found, False, bool(is_uneven or mostly_differ or not is_numbering)
        )
    if len(classes) > _MOST_UNEVEN and (is_uneven or mostly_differ):
        return Verdict(found, False, bool(sizes.min() < 3))
    return None


def how_written(words: Sequence[str]) -> tuple[str | None, str | None]:
    """The commonest unit among some labels, and their decimal mark if they show one."""
    some = words[:: -(-len(words) // _LOOKED_AT) or 1]
    units = collections.Counter(
        found[1] for found in map(split_quantity, some) if found
    )
    unit = max(units, key=units.__getitem__) if 2 * units.total() > len(some) else None
    numbers = ((split_quantity(w) or (w,))[0] for w in words if "," in w or "." in w)
    return unit, decimal_mark(numbers)[0]


def _as_number(label: str, decimal: str) -> float | None:
    """The number in a label such as 2.5 or $3."""
    if (plain := to_number(label, decimal)) is not None:
        return plain
    return to_number(found[0], decimal) if (found := split_quantity(label)) else None


def as_numbers(rows: Rows, schema: Schema) -> np.ndarray:
    """The rows' labels in float64, with NaN for a missing one.

    Text may have the schema's unit. Its decimal mark is the schema's, unless the text
    shows another.
    """
    y = np.asarray(rows.y)
    if y.dtype.kind not in "UO":
        return y.astype(float)
    given, found = np.flatnonzero(~unlabelled(y)), np.full(len(y), np.nan)
    words = [*map(str, y[given].tolist())]
    unit, shown = how_written(words)
    unit, mark = schema.label_unit or unit, shown or schema.label_decimal
    if mark != ",":
        with contextlib.suppress(ValueError):
            found[given] = np.array(words, float)
            return found
    for row, word in zip(given.tolist(), words, strict=True):
        number, own = _as_number(word, mark or "."), split_quantity(word)
        fault = None
        if number is None:
            fault = "is not a number"
        elif own and own[1] != unit and to_number(word, mark or ".") is None:
            fault = f"is not in '{unit}'" if unit else "has a unit that the others lack"
        elif mark is None and "," in word:
            fault = "has a comma that may mark decimals or thousands; give `decimal`"
        if fault:
            raise InputError(f"{rows.place(row)}: the label '{word[:40]}' {fault}")
        found[row] = number
    return found
