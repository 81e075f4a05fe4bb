"""Dates and durations, which are read as numbers of days."""

import datetime
import functools
import re
import zoneinfo
from collections.abc import Callable, Iterable

import numpy as np

FIRST_YEAR = 1969  # Of the hundred that two digits stand for, unless a column differs.

_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_DAY = datetime.timedelta(days=1)
_LATEST_MIDDLE = 40  # A column of two-digit years that centres on 40 to 99 is of 19xx.

# The abbreviations that are in wide use for just one zone, by its hours from UTC.
_ZONES = {
    name: hours
    for hours, names in {
        -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "MST PDT", -6: "MDT", -5: "EST CDT",
        -4: "EDT", -3: "BRT", 0: "Z UT UTC GMT WET", 1: "CET MEZ WEST WAT",
        2: "CEST MESZ EET SAST CAT", 3: "EEST MSK EAT", 8: "HKT SGT AWST",
        9: "JST KST", 10: "AEST", 11: "AEDT", 12: "NZST", 13: "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip
_ZONE = re.compile(
    r"(?P<clock>\d:\d\d(?::\d\d(?:[.,]\d+)?)?+(?i: ?[ap]m\b)?+) ?(?=[^\d\s])"
    rf"(?:\(?(?P<name>[A-Z]{{1,5}}|(?i:{'|'.join(_ZONES)}))\b\)?)? ?"
    r"(?:(?P<hours>[-+]\d\d?):?(?P<minutes>\d\d)?(?: [A-Z]{3,5}| \(.*\))?)?"
    r"(?:\[?(?P<place>[A-Z][A-Za-z]+(?:/[\w-]+)+)\]?)?(?=$| \d{4}$)"
)
_SHORT_YEAR = re.compile(r"\D*\d\d?\D+(?:\d\d?\D+)?(\d\d)(?:$|[ T,]+\d\d?:)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:$|[ T]\d)")
# With dots and a short year, only the full form is a date: 1.2.10 is a version.
_NUMERIC = re.compile(
    r"(?!\d{1,2}\.\d\.\d\d$|\d\.\d\d\.\d\d$)"
    r"(\d{4}|\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d?)(?:[ T,]+(\d.*))?"
)
_PERIOD = re.compile(r"([12]\d{3})(?:-(0[1-9]|1[0-2])|[- ]?Q([1-4]))")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_OF_MONTH = r"\d\d?(?:st|nd|rd|th|\.)?"
_TIME = r"(?:,? +\d\d?:[\d:.]+(?: ?[ap]m)?)?"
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


def to_date(cell: str, day_first: bool, first_year: int = FIRST_YEAR) -> float | None:
    """The days from the start of 1970, in UTC if the cell names no time zone.

    A two-digit year lies in the hundred from `first_year`.
    """
    plain, zone = _split_zone(cell)
    try:
        moment, later = _parse(plain, day_first, first_year)
        if zone:
            moment, later = moment + later * _DAY, 0.0
            moment -= _offset(zone, moment)
    except (ValueError, OverflowError, KeyError):
        return None
    return (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)) / _DAY + later


def first_year_of(cells: Iterable[str]) -> int | None:
    """The first of the hundred years that keep a column's two-digit years together."""
    if not (short := {int(own[1]) for own in map(_SHORT_YEAR.match, cells) if own}):
        return None
    years = sorted(year + 100 * (year < FIRST_YEAR % 100) for year in short)
    if any(_LATEST_MIDDLE <= year < FIRST_YEAR % 100 for year in short):
        # The column begins after the widest gap on the circle of a hundred years.
        start = years[int(np.diff(years, prepend=years[-1] - 100).argmax())]
        years = sorted(start + (year - start) % 100 for year in short)
    middle = (years[0] + years[-1] + 1) // 2
    return 1900 + _LATEST_MIDDLE + (middle - _LATEST_MIDDLE) % 100 - 50


def century_of(days: np.ndarray) -> int | None:
    """The first of the hundred years around some dates, if the usual ones miss them."""
    if not len(days := days[np.isfinite(days)]):
        return None
    years = 1970 + days[:: 1 + len(days) // 10**4] // 365.25
    low, high = np.quantile(years, [0.01, 0.99])
    is_usual = low >= FIRST_YEAR and high < FIRST_YEAR + 100
    return None if is_usual or high - low >= 100 else int(low + high + 1) // 2 - 50


def _split_zone(cell: str) -> tuple[str, re.Match[str] | None]:
    zone = _ZONE.search(cell)
    return cell[: zone.end("clock")] + cell[zone.end() :] if zone else cell, zone


def _offset(zone: re.Match[str], moment: datetime.datetime) -> datetime.timedelta:
    """Raises `KeyError` if the zone is unknown."""
    if hours := zone["hours"]:
        minutes = int(hours[0] + (zone["minutes"] or "0"))
        return datetime.timedelta(minutes=60 * int(hours) + minutes)
    if zone["place"]:
        return zoneinfo.ZoneInfo(zone["place"]).utcoffset(moment) or 0 * _DAY
    return datetime.timedelta(hours=_ZONES[zone["name"].upper()])


def _parse(cell: str, day_first: bool, start: int) -> tuple[datetime.datetime, float]:
    """A moment, and the days that its clock adds; or else a `ValueError`."""
    clock = None
    if _ISO.match(cell) and not cell.lower().endswith("m") and cell[12:13] != ":":
        moment = datetime.datetime.fromisoformat(cell.replace(" UTC", "Z"))
    elif found := _NUMERIC.fullmatch(cell):
        first, _, second, third, clock = found.groups()
        if len(first) == 4:
            year, month, day = first, second, third
        else:
            day, month = (first, second) if day_first else (second, first)
            year = third
        if len(year) == 1:
            raise ValueError(cell)
        moment = datetime.datetime(_full_year(int(year), start), int(month), int(day))
    elif found := _PERIOD.fullmatch(cell):
        month = found[2] or 3 * int(found[3]) - 2
        moment = datetime.datetime(int(found[1]), int(month), 1)
    elif _SPELT.fullmatch(cell):
        day, _, last = cell.rpartition(" ")
        clock = last if _CLOCK.fullmatch(last) else None
        moment = _spelt_reader(start)(day if clock else cell)
    else:
        raise ValueError(cell)
    if (later := _clock(clock)) is None:
        raise ValueError(cell)
    return moment, later


def unknown_zone(cell: str) -> str | None:
    """The abbreviation in a date, such as CST, if it does not stand for one zone."""
    zone = _ZONE.search(cell)
    name = zone["name"] if zone and not zone["hours"] else None
    return name if name and name.upper() not in _ZONES else None


def names_a_zone(cell: str) -> bool:
    """Whether a date has a zone that the first release did not read."""
    zone = _ZONE.search(cell)
    was_read = _ISO.match(cell) or not _NUMERIC.fullmatch(cell)
    return bool(zone and not (was_read and zone["name"] in (None, "Z", "UTC", "GMT")))


def _full_year(year: int, start: int) -> int:
    return year if year > 99 else start + (year - start) % 100


@functools.cache
def _spelt_reader(start: int) -> Callable[[str], datetime.datetime]:
    from dateutil import parser

    class Years(parser.parserinfo):
        def convertyear(self, year: int, century_specified: bool = False) -> int:
            return _full_year(year, start)  # dateutil's own range moves every year.

    read = functools.partial(parser.parser(Years(dayfirst=True)).parse, default=_EPOCH)
    return functools.lru_cache(maxsize=4096)(read)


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
    dates = (to_date(_split_zone(cell)[0], day_first) for day_first in (True, False))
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
