"""What a table's column holds, where that is not plainly numbers."""

import functools
import itertools
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence

from jaxmargin.data.times import is_time
from jaxmargin.data.values import (
    is_number,
    is_quantity,
    is_word,
    split_quantity,
    whole_number,
)

_LEAST_ROWS = 20
_LEAST_REPEATS = 5
_ENOUGH_WORDS = 1000


@functools.lru_cache(maxsize=2**15)
def _is_short_value(cell: str) -> bool:
    has_digit = any(map(str.isdigit, cell))
    return is_number(cell) or (has_digit and (is_quantity(cell) or is_time(cell)))


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, a quantity or a time."""
    return len(cell) < 100 and _is_short_value(cell)


def mostly(
    test: Callable[[str], bool], words: Sequence[str], counts: Mapping[str, int]
) -> bool:
    """Whether over half the different words pass a test, or those of half the rows."""
    words = words[:: -(-len(words) // _ENOUGH_WORDS) or 1]
    passed = [word for word in words if test(word)]
    rows = [sum(counts[word] for word in some) for some in (passed, words)]
    return 2 * len(passed) > len(words) or 2 * rows[0] > rows[1]


def find_unit(words: Sequence[str]) -> str | None:
    """The unit, if every word is a number with the same one, like "12%" or "5kg"."""
    unit = (split_quantity(words[0]) or (None, None))[1] if words else None
    same = all((found := split_quantity(word)) and found[1] == unit for word in words)
    return unit if same else None


def are_numbers_with_slips(words: Sequence[str], counts: Mapping[str, int]) -> bool:
    """Whether the words among these are more likely slips than categories or names."""
    # A short scale may have words for its ends, as in 0, 1, 2 and 3+. Slips are rare.
    common = max(_LEAST_REPEATS, sum(counts.values()) / 100)
    if len(words) <= _LEAST_ROWS and all(
        counts[word] >= common for word in words if not is_number(word)
    ):
        return False
    if mostly(lambda word: is_number(word) or is_quantity(word), words, counts):
        return True
    # Many different numbers with a few units, as in 5kg and 300g, are no names.
    found = [split_quantity(word) for word in words[:_ENOUGH_WORDS]]
    units = [each[1] for each in found if each]
    # But codes such as 1000A each have a whole number of the same length.
    numbers = [each[0] for each in found if each]
    if all(map(str.isdecimal, numbers)) and len({*map(len, numbers)}) == 1:
        return False
    return len(units) > max(_LEAST_ROWS, 0.9 * len(found)) and len(set(units)) <= 3


def are_words(cells: Sequence[str]) -> bool:
    """Whether a column has words, and no numbers, quantities or times."""
    return any(map(is_word, cells)) and not any(map(is_value, cells))


def are_codes(words: Sequence[str], counts: Mapping[str, int], is_text: bool) -> bool:
    """Whether digits are codes, and not numbers.

    They are if some have a 0 in front, as postcodes do, and that is no stray slip; or
    if they were stored as text, have one length, and repeat. A mark such as ? explains
    why numbers became text.
    """
    if not all(map(str.isdecimal, words)):
        return False
    one_length = len({*map(len, words)}) == 1
    if padded := sum(word[0] == "0" and len(word) > 1 for word in words):
        return one_length or 5 * padded >= len(words)
    has_marks = {*counts} - {*words, ""}
    return is_text and one_length and not (has_marks or is_free_text(counts))


def are_grades(words: Sequence[str], counts: Mapping[str, int]) -> bool:
    """Whether it is a short scale, such as 1, 1- and 2, whose minus is no sign."""
    marked = [w for w in words if w[-1] == "-"] if len(words) <= _LEAST_ROWS else []
    common = [w for w in marked if w[:-1].isdecimal() and counts[w] >= _LEAST_REPEATS]
    return bool(marked) and common == marked


def is_free_text(counts: Mapping[str, int]) -> bool:
    """Whether most rows have a text of their own, as with names and IDs."""
    given = [n for word, n in counts.items() if word]
    return len(given) > max(_LEAST_ROWS, sum(given) / 2)


def are_row_names(cells: Sequence[str]) -> bool:
    """Whether the cells of a column with no name only tell the rows apart."""
    whole = [n for n in map(whole_number, cells) if n is not None]
    if len(whole) < len(cells):
        return len(set(cells)) == len(cells) and not all(
            map(is_value, filter(None, cells))
        )
    # Row numbers repeat in a table that was resampled, or joined from several.
    counting = sum(b - a == 1 for a, b in itertools.pairwise(whole))
    distinct = len(set(whole))
    return distinct == len(whole) or (
        distinct >= 10 and 2 * max(distinct, counting) > len(whole)
    )


def folded(word: str) -> str:
    """A word without its capitals, and with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split())


def near_twins(cells: Collection[str]) -> list[str]:
    """Two words that differ only in their capitals, spaces or a full stop, if any."""
    seen: dict[str, str] = {}
    for word in sorted(set(cells)):
        twin = seen.setdefault(folded(word).rstrip("."), word)
        if twin != word and word[1:]:
            return [twin, word]
    return []
