"""The `.ts` files of sktime and aeon, in which each row is a time series."""

import io
import re

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.data.values import to_labels
from jaxmargin.errors import InputError

_KEYWORDS = (
    "problemname|timestamps|missing|univariate|dimensions?|equallength|classlabel"
)
_START = re.compile(rf"(?:\s|[#%][^\r\n]*+)*+@(?:{_KEYWORDS})\b", re.IGNORECASE)


def is_series(text: str) -> bool:
    """Whether the first line that is not a comment belongs to such a header."""
    return bool(_START.match(text))


def read_series(text: str, source: str) -> Dataset:
    """Reads each series as a row: its first channel's values, then the next's."""
    stripped = enumerate(map(str.strip, io.StringIO(text, newline=None)), 1)
    lines = ((number, line) for number, line in stripped if line[:1] not in "#%")
    header = {}
    for _, line in lines:
        keyword, *values = line.lower().split()
        header[keyword] = values[:1] == ["true"]
        if keyword == "@data":
            break
    if header.get("@timestamps"):
        raise InputError(f"{source}: a .ts file with time stamps cannot be read")
    labelled = header.get("@classlabel") or header.get("@targetlabel")
    numbers, labels, shape = [], [], None
    rows: list[np.ndarray] = []
    for number, line in lines:
        parts = line.split(":")
        labels += [parts.pop().strip()] if labelled else []
        try:
            channels = [
                np.array(p.replace("?", "nan").split(","), float) for p in parts
            ]
        except ValueError:
            raise InputError(
                f"{source}, line {number}: a value of this .ts series is not a number"
            ) from None
        lengths = [len(channel) for channel in channels]
        shape = shape or lengths
        if len(set(lengths)) != 1 or lengths != shape:
            raise InputError(
                f"{source}, line {number}: the series of a .ts file must all have the "
                "same channels and length; cut or resample them"
            )
        limits.check_cells(len(rows) + 1, sum(lengths), source)
        rows.append(np.concatenate(channels))
        numbers.append(number)
    if shape is None:
        raise InputError(f"{source} has no series after @data")
    y = to_labels(labels, gaps=["?"]) if labelled else None
    return Dataset(
        train=Rows(x=np.stack(rows), y=y, source=source, lines=np.array(numbers)),
        schema=Schema(n_features=sum(shape), signal_shape=(len(shape), shape[0])),
        notes=(f"read series of {len(shape)} channel(s) and {shape[0]} steps",),
    )
