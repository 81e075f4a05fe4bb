"""The `.ts` files of sktime and aeon, in which each row is a time series."""

import dataclasses
import io
import re

import numpy as np

from jaxmargin.data import series, times
from jaxmargin.data.categories import NEW_CODE, codes_of
from jaxmargin.data.dataset import Dataset, Schema
from jaxmargin.data.values import to_labels, to_number
from jaxmargin.errors import InputError

_KEYWORDS = (
    "problemname|timestamps|missing|univariate|dimensions?|equallength|classlabel"
)
_START = re.compile(rf"(?:\s|[#%][^\r\n]*+)*+@(?:{_KEYWORDS})\b", re.IGNORECASE)
_OUTSIDE_BRACKETS = re.compile(r":(?![^()]*\))")
_POINT = re.compile(r"\(([^()]*),([^(),]*)\)")
_WORD = re.compile(r"[^\s'\"]+")
_EVEN = 0.15  # Months differ by less than this share, and count as even steps.


def is_series(text: str) -> bool:
    """Whether the first line that is not a comment belongs to such a header."""
    return bool(_START.match(text))


def read_series(text: str, source: str, like: Schema | None) -> Dataset:
    """Reads each series as a row: its first channel's values, then the next's."""
    stripped = enumerate(map(str.strip, io.StringIO(text, newline=None)), 1)
    lines = ((number, line) for number, line in stripped if line[:1] not in "#%")
    header = {}
    for _, line in lines:
        keyword, *values = line.lower().split()
        header[keyword.removesuffix("s")] = values
        if keyword == "@data":
            break
    true = {keyword for keyword, values in header.items() if values[:1] == ["true"]}
    labelled = bool({"@classlabel", "@targetlabel"} & true)
    stamped = "@timestamp" in true
    classes = _WORD.findall(" ".join(header.get("@classlabel", [])[1:]))
    declared = "".join(header.get("@dimension", ["1"] * ("@univariate" in true))[:1])
    width = int(declared) if declared.isdecimal() else None
    numbers, labels, rows = [], [], list[list[np.ndarray]]()
    for number, line in lines:
        parts = _OUTSIDE_BRACKETS.split(line) if stamped else line.split(":")
        label = parts.pop().strip() if labelled or not parts[-1] else ""
        width = width or len(parts)
        try:
            if len(parts) != width or not parts:
                raise ValueError(
                    f"it must have {width or 1} channel(s){' and a label' * labelled}, "
                    "with colons between"
                )
            codes = codes_of(_WORD.findall(label.lower()), classes)
            if label != "?" and (NEW_CODE in codes if classes else "," in label):
                raise ValueError(f"'{label[:40]}' is not a class that the header lists")
            rows.append([_channel(part, stamped) for part in parts])
            if "@equallength" in true and {*map(len, rows[-1])} != {len(rows[0][0])}:
                raise ValueError("its length differs, but the header has @equalLength")
        except ValueError as error:
            raise InputError(
                f"{source}, line {number}: the series is not valid: {error}"
            ) from None
        labels.append(label)
        numbers.append(number)
    if not rows:
        raise InputError(f"{source} has no series after @data")
    found = series.of_one_length(rows, source, like)
    y = to_labels(labels, gaps=["?"]) if labelled else None
    channels, steps = found.schema.signal_shape or ()
    note = f"read series of {channels} channel(s) and {steps} steps"
    note += ", placed by their time stamps" * stamped
    return dataclasses.replace(
        found,
        train=dataclasses.replace(found.train, y=y, lines=np.array(numbers)),
        notes=(note, *found.notes),
    )


def _channel(text: str, stamped: bool) -> np.ndarray:
    """Reads values with commas between, or else pairs such as (0,1.5)."""
    points = _POINT.findall(text) if stamped else []
    if stamped and (not points or _POINT.sub("", text).strip(", ")):
        raise ValueError("with time stamps, each value is written as (time,value)")
    cells = ",".join(value for _, value in points) if stamped else text
    try:
        values = np.array(cells.replace("?", "nan").split(","), float)
    except ValueError:
        raise ValueError("a value is not a number") from None
    if not stamped:
        return values
    stamps = np.array([_time(at.strip()) for at, _ in points])
    values, stamps = values[stamps.argsort(kind="stable")], np.sort(stamps)
    if len(gaps := np.diff(stamps)) and np.ptp(gaps) > _EVEN * gaps.max():
        return np.interp(
            np.linspace(stamps[0], stamps[-1], len(stamps)), stamps, values
        )
    return values


def _time(stamp: str) -> float:
    found = to_number(stamp, "."), times.to_date(stamp, False), times.to_duration(stamp)
    for number in found:
        if number is not None and np.isfinite(number):
            return number
    raise ValueError(f"'{stamp[:40]}' is not a time stamp")
