"""Dates and durations, which are read as numbers of days."""

import datetime
import re
from collections.abc import Iterable

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ T]\d)")
# With dots and a short year, only the full form is a date: 1.2.10 is a version.
_NUMERIC = re.compile(
    r"(?!\d{1,2}\.\d\.\d\d$|\d\.\d\d\.\d\d$)"
    r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:[ T,]+(\d.*))?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th|\.)?"
_SPELT = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY_OF_MONTH}[- /]?{_MONTH}[- /,]*"
    rf"|{_MONTH}[- /]{_DAY_OF_MONTH}[- /,]+)(?:\d{{4}}|\d\d)(?:,? +(\d.*))?",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(-?)(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?(?:([ap])m)?", re.IGNORECASE
)
_DAYS = re.compile(r"(-?\d{1,9}) days?(?:,? \+?(\d.*))?")


def to_duration(cell: str) -> float | None:
    """The days in "3 days", "1 day, 2:00:00", or a time of day such as "12:30"."""
    if found := _DAYS.fullmatch(cell):
        clock = _clock(found[2])
        return None if clock is None else int(found[1]) + clock
    return _clock(cell) if cell else None


def is_duration(cell: str) -> bool:
    """Whether `to_duration` reads a cell."""
    return to_duration(cell) is not None


def _clock(text: str | None) -> float | None:
    if text is None:
        return 0.0
    if not (found := _CLOCK.fullmatch(text)):
        return None
    sign, hours, minutes, seconds, half = found.groups()
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    days = (3600 * hour + 60 * int(minutes) + float(seconds or 0)) / 86400
    return -days if sign else days


def to_date(cell: str, day_first: bool) -> float | None:
    """The days from the start of 1970, in UTC if the cell names no time zone."""
    clock = None
    try:
        if _ISO.match(cell) and not cell.lower().endswith("m") and cell[12:13] != ":":
            moment = datetime.datetime.fromisoformat(cell.replace(" UTC", "Z"))
        elif found := _NUMERIC.fullmatch(cell):
            first, _, second, third, clock = found.groups()
            if len(first) == 4:
                year, month, day = first, second, third
            else:
                day, month = (first, second) if day_first else (second, first)
                year = third
            if len(year) == 2:  # As C's strptime reads them.
                year = ("19" if int(year) >= 69 else "20") + year
            if len(year) != 4:
                return None
            moment = datetime.datetime(int(year), int(month), int(day))
        elif found := _SPELT.fullmatch(cell):
            from dateutil import parser

            clock, end = found[1], found.start(1) if found[1] else None
            moment = parser.parse(cell[:end], dayfirst=True, default=_EPOCH)
        else:
            return None
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC)
    later = _clock(clock)
    return None if later is None else (moment - _EPOCH) / _DAY + later


def is_time(cell: str) -> bool:
    """Whether a cell is a date, in either order, or a duration."""
    dates = (to_date(cell, day_first) for day_first in (True, False))
    return is_duration(cell) or any(date is not None for date in dates)


def day_order(cells: Iterable[str]) -> tuple[bool | None, str | None]:
    """Whether the day is before the month, by the first cell that has one reading; or
    None, and a cell that has two."""
    doubt = None
    for cell in cells:
        if (found := _NUMERIC.fullmatch(cell)) and len(found[1]) < 4:
            first, second = int(found[1]), int(found[3])
            if max(first, second) > 12:
                return first > 12, None
            if first != second:
                doubt = doubt or cell
    # No country writes the month first with dots.
    return (True, None) if doubt and "." in doubt[:3] else (None, doubt)
