"""Columns that say which row this is, or whose, and so must not be features."""

import re
from collections.abc import Mapping

import numpy as np

from jaxmargin.data import kinds
from jaxmargin.data.domains import are_whole
from jaxmargin.data.tables import Cells
from jaxmargin.data.values import MISSING, is_number, whole_number

_SUFFIX = "id|no|nr|nbr|num|number|code|key|ref"
# These match a name whose words are in lower case, with spaces between.
_PERSON = re.compile(
    rf"(patient|u?subj(ect)?|participant|person) ?({_SUFFIX})?|ptid|mrn"
)
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uid|uuid|guid|idx|identifier)|id .*|.* (no|nr|nbr|num|number|#)"
    rf"|(customer|client|user|member|employee|student|account|household) ?({_SUFFIX})"
    rf"|{_PERSON.pattern}|[pers]id|index|key|row|#|unnamed 0[ 1]*|level 0"
)
_COUNTER = re.compile(
    r"|[inx]|no|nr|num|number|(row|line|obs|record|seq|serial) ?(num)?"
)
_QUANTITY = re.compile(r"(atomic|mass|reynolds|floor) (no|num|number)")
_TIME = re.compile(r"\b(year|yr|age|month|week|day|hour)s?\b")

_LEAST_ROWS = 20
_LEAST_PEOPLE = 10
_MOST_CATEGORIES = 50
_MOST_ROWS_EACH = 24
_LATEST_START = 5
_LEAST_FILLED = 0.6


def _in_words(name: str) -> str:
    spaced = re.sub(r"(?<=[^\W\d_A-Z])(?=[A-Z])|(?=#)", " ", name)
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def names_an_identifier(name: str) -> bool:
    """Whether a column has a name such as patient_id, CustomerNumber or subject."""
    words = _in_words(name)
    measures = _TIME.match(words) or _QUANTITY.fullmatch(words)
    return bool(_IDENTIFIER.fullmatch(words)) and not measures


def names_a_time(name: str) -> bool:
    """Whether a column is named for a unit of time, as start_hour is."""
    pattern = rf"{_TIME.pattern}|\b(min|minute|sec|second)s?\b"
    return bool(re.search(pattern, _in_words(name)))


def is_identifier(name: str, cells: Cells) -> bool:
    """Whether a column with an identifier's name has many values, of few rows each.

    A store's number may be a category, since the stores stay the same. New rows will be
    of other patients, so there the sizes do not matter.
    """
    counts = _counts(cells)
    sizes = np.array(list(counts.values()))
    if _PERSON.fullmatch(_in_words(name)):
        return len(sizes) >= _LEAST_PEOPLE
    unique = len(sizes) >= _LEAST_ROWS and sizes.max() == 1
    if len(sizes) <= _MOST_CATEGORIES and not unique:
        return False
    few_each = 2 * sizes[sizes <= _MOST_ROWS_EACH].sum() > sizes.sum()
    return bool(few_each) and not kinds.mostly(_has_fraction, list(counts), counts)


def owner(identifiers: Mapping[int, Cells]) -> int | None:
    """The identifier whose values are the groups, if the values of any repeat.

    It is the one with most values. But where each of those lies within one value of
    another, as visits do within patients, that other keeps both whole.
    """
    counts = {j: _counts(cells) for j, cells in identifiers.items()}
    repeating = [j for j in counts if max(counts[j].values()) > 1]
    found = None
    for j in sorted(repeating, key=lambda j: -len(counts[j])):
        if found is None or _lies_within(identifiers[found], identifiers[j]):
            found = j
    return found


def _counts(cells: Cells) -> dict[str, int]:
    return {w: n for w, n in cells.counts().items() if w.lower() not in MISSING}


def _lies_within(inner: Cells, outer: Cells) -> bool:
    of_word = np.zeros(len(inner.words), int)
    of_word[inner.codes] = outer.codes
    has_gaps = any(word.lower() in MISSING for word in outer.words)
    return not has_gaps and bool((of_word[inner.codes] == outer.codes).all())


def _has_fraction(word: str) -> bool:
    return "." in word and is_number(word) and whole_number(word) is None


def counts_rows(values: np.ndarray, name: str) -> bool:
    """Whether a column of numbers merely counts the rows.

    It does if it nearly always goes up by 1, from about 0 or a round number such as
    1001. It also does if it has a name such as n or line, and most of the numbers from
    0 once each, as row numbers have once rows are shuffled or dropped.
    """
    if not are_distinct_whole(values, 1) or _TIME.search(words := _in_words(name)):
        return False
    first, named = float(values.min()), bool(_COUNTER.fullmatch(words))
    from_zero = 0 <= first <= _LATEST_START
    if named and from_zero and len(values) >= _LEAST_FILLED * values.max():
        return True
    is_round = first > 0 and (first % 100 == 1 or first % 1000 == 0)
    steps = np.abs(np.diff(values.astype(float)))
    return (from_zero or is_round or named) and bool((steps == 1).mean() > 0.9)


def are_distinct_whole(values: np.ndarray, share: float) -> bool:
    """Whether the values are whole numbers, of which that share are different."""

    def are_so(some: np.ndarray) -> bool:
        whole = np.isfinite(some).all() and are_whole(some)
        return bool(whole and len(np.unique(some)) >= share * len(some))

    return len(values) >= _LEAST_ROWS and are_so(values[:256]) and are_so(values)
