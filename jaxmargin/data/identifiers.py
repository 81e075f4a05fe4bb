"""Columns that say which row this is, or whose, and so must not be features."""

import re

import numpy as np

from jaxmargin.data import kinds
from jaxmargin.data.domains import are_whole
from jaxmargin.data.tables import Cells
from jaxmargin.data.values import MISSING, is_number, whole_number

_PEOPLE = "patient|subject|participant|person"
_OWNERS = (
    f"{_PEOPLE}|customer|client|user|member|employee|student|account|household|speaker"
)
# These match a name whose words are in lower case, with spaces between.
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|uuid|guid|idx|identifier|mrn)|id .*|.* (no|nr|nbr|num|number|#)"
    rf"|({_OWNERS}) ?(id|no|nr|num|number|code|key|ref)|{_PEOPLE}|index|key|row|#"
)
_COUNTER = re.compile(
    r"|[inx]|no|nr|num|number|(row|line|obs|record|seq|serial|index) ?(num|number)?"
    r"|(unnamed|level) [\d ]+"
)
_QUANTITY = re.compile(r"(atomic|mass|reynolds|floor) (no|num|number)")
_TIME = re.compile(r"\b(year|yr|age|month|week|day|hour)s?\b")

_LEAST_ROWS = 20
_MOST_CATEGORIES = 50
_MOST_ROWS_EACH = 24
_LATEST_START = 5
_LEAST_FILLED = 0.6


def _in_words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?=#)", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def names_an_identifier(name: str) -> bool:
    """Whether a column has a name such as patient_id, CustomerNumber or subject."""
    words = _in_words(name)
    measures = _TIME.match(words) or _QUANTITY.fullmatch(words)
    return bool(_IDENTIFIER.fullmatch(words)) and not measures


def identifier_values(cells: Cells) -> int:
    """How many values a column has, if they are many and each has few rows; or 0."""
    counts = {w: n for w, n in cells.counts().items() if w.lower() not in MISSING}
    sizes = np.array(list(counts.values()))
    unique = len(sizes) >= _LEAST_ROWS and sizes.max() == 1
    if len(sizes) <= _MOST_CATEGORIES and not unique:
        return 0
    few_each = 2 * sizes[sizes <= _MOST_ROWS_EACH].sum() > sizes.sum()
    measured = kinds.mostly(_has_fraction, list(counts), counts)
    return len(sizes) if few_each and not measured else 0


def _has_fraction(word: str) -> bool:
    return "." in word and is_number(word) and whole_number(word) is None


def counts_rows(values: np.ndarray, name: str) -> bool:
    """Whether a column of numbers merely counts the rows.

    It does if it nearly always goes up by 1 from row to row, unless it is named for a
    unit of time. It also does if it has most of the numbers from 0 once each, as row
    numbers have once rows are shuffled or dropped, and has a name such as n or line.
    """
    if not _are_distinct_whole(values, 1) or _TIME.search(words := _in_words(name)):
        return False
    steps = np.diff(values.astype(float))
    from_zero = 0 <= values.min() <= _LATEST_START
    filled = from_zero and len(values) >= _LEAST_FILLED * values.max()
    return bool((steps == 1).mean() > 0.9 or (filled and _COUNTER.fullmatch(words)))


def may_be_identifier(values: np.ndarray) -> bool:
    """Whether whole numbers are nearly all different, as in a first column of IDs."""
    return _are_distinct_whole(values, 0.9)


def _are_distinct_whole(values: np.ndarray, share: float) -> bool:
    def are_so(some: np.ndarray) -> bool:
        whole = np.isfinite(some).all() and are_whole(some)
        return bool(whole and len(np.unique(some)) >= share * len(some))

    return len(values) >= _LEAST_ROWS and are_so(values[:256]) and are_so(values)
