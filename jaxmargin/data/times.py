"""Dates and durations, which are read as numbers of days."""

import datetime
import functools
import re
from collections.abc import Iterable
from typing import Any

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ T]\d)")
# With dots and a short year, only the full form is a date: 1.2.10 is a version.
_NUMERIC = re.compile(
    r"(?!\d{1,2}\.\d\.\d\d$|\d\.\d\d\.\d\d$)"
    r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:[ T,]+(\d.*))?"
)
_PERIOD = re.compile(r"([12]\d{3})(?:-(0[1-9]|1[0-2])|[- ]?Q([1-4]))")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th|\.)?"
_TIME = r"(?:,? +\d\d?:[\d:.]+(?: ?[ap]m)?(?: ?(?:utc|gmt|[-+]\d\d:?\d\d))?)?"
_SPELT = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY_OF_MONTH}[- /]?{_MONTH}[- /,]*"
    rf"|{_MONTH}[- /]+{_DAY_OF_MONTH}{_TIME}[- /,]+)(?:\d{{4}}|\d\d){_TIME}"
    rf"|{_MONTH}[- /][12]\d{{3}}|[12]\d{{3}}[- /]{_MONTH}(?:[- /]\d\d?)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(-?)(\d{1,4}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s?(?:([ap])m)?", re.IGNORECASE
)
_MAY_BE_TIME = re.compile(r"[-/.: ]|\d[a-zA-Z]{3}")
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
            moment = datetime.datetime.fromisoformat(re.sub(" (UTC|GMT)", "Z", cell))
        elif found := _NUMERIC.fullmatch(cell):
            first, _, second, third, clock = found.groups()
            if len(first) == 4:
                year, month, day = first, second, third
            else:
                day, month = (first, second) if day_first else (second, first)
                year = third
            if len(year) == 1:
                return None
            moment = datetime.datetime(_full_year(int(year)), int(month), int(day))
        elif found := _PERIOD.fullmatch(cell):
            start = int(found[2] or 3 * int(found[3]) - 2)
            moment = datetime.datetime(int(found[1]), start, 1)
        elif _SPELT.fullmatch(cell):
            day, _, last = cell.rpartition(" ")
            clock = last if _CLOCK.fullmatch(last) else None
            moment = _parse_spelt(day if clock else cell)
        else:
            return None
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or datetime.UTC)
    later = _clock(clock)
    return None if later is None else (moment - _EPOCH) / _DAY + later


def _full_year(year: int, century_specified: bool = False) -> int:
    """Puts a two-digit year in 1969 to 2068. dateutil's range moves every year."""
    return year if year > 99 else year + (1900 if year >= 69 else 2000)


@functools.lru_cache(maxsize=4096)
def _parse_spelt(text: str) -> datetime.datetime:
    return _parser().parse(text, dayfirst=True, default=_EPOCH)


@functools.cache
def _parser() -> Any:
    from dateutil import parser

    info: Any = parser.parserinfo()
    info.convertyear = _full_year
    return parser.parser(info)


def are_months(cells: Iterable[str]) -> bool:
    """Whether all are months or quarters. On its own, 2011-12 may be a season."""
    return all(map(_PERIOD.fullmatch, cells))


def may_have_year_first(cells: Iterable[str]) -> bool:
    """Whether dates such as 21/03/01 vary less in their first part than their last."""
    firsts, lasts = set(), set()
    for cell in cells:
        found = _NUMERIC.fullmatch(cell)
        if not (found and 12 < int(found[1]) <= 31 and int(found[4]) <= 31):
            return False
        firsts.add(found[1])
        lasts.add(found[4])
    return len(firsts) < len(lasts)


def is_time(cell: str) -> bool:
    """Whether a cell is a date, in either order, or a duration."""
    if not _MAY_BE_TIME.search(cell):
        return False
    dates = (to_date(cell, day_first) for day_first in (True, False))
    dated = any(date is not None for date in dates) and not _PERIOD.fullmatch(cell)
    return dated or is_duration(cell)


def day_order(cells: Iterable[str]) -> tuple[bool | None, str | None]:
    """Finds whether a column's dates have the day before the month.

    If no cell settles it, the answer is None, with any cell that has two readings.
    """
    doubt, parts = None, set()
    for cell in cells:
        if (found := _NUMERIC.fullmatch(cell)) and len(found[1]) < 4:
            first, second = int(found[1]), int(found[3])
            if max(first, second) > 12:
                return first > 12, None
            if first != second:
                doubt = doubt or cell
            parts.add((first, second, found[4]))
    firsts, seconds, years = ({part[i] for part in parts} for i in range(3))
    if len(years) > 2 and {1} in (firsts, seconds) and len(firsts | seconds) > 3:
        return firsts == {1}, None  # Months or quarters, each dated by its first day.
    # No country writes the month first with dots.
    return (True, None) if doubt and "." in doubt[:3] else (None, doubt)
