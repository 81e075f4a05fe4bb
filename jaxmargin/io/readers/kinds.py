"""What a table's column holds, where that is not plainly numbers."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from jaxmargin.data.values import MISSING
from jaxmargin.io.readers.cells import is_number

_MONEY = "[$€£¥₹]"
_WITH_UNIT = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>{_MONEY}?)\s*(?P<number>[-+]?[\d.,][\d.,'’\s]*?)"
    rf"(?P<after>\s*(?:%|{_MONEY}|°[CF]?)|\s+[^\W\d][\w/]*|)"
)
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|idx|no|nr)\.?$|^(id|index|key|row|#)$)|[a-z]I[dD]$"
)
_LEAST_ROWS = 20


def without_unit(cells: Sequence[str]) -> tuple[list[str], str] | None:
    """The numbers, and their unit, if every cell is like "12%", "$3" or "5 kg"."""
    numbers, units = [], set()
    for cell in map(str.strip, cells):
        if cell.lower() in MISSING:
            numbers.append("")
            continue
        found = _WITH_UNIT.fullmatch(cell)
        if not found or not is_number(number := found["sign"] + found["number"]):
            return None
        numbers.append(number)
        units.add(found["before"] + found["after"].strip())
    return (numbers, units.pop()) if len(units) == 1 and "" not in units else None


def is_mostly_numbers(cells: np.ndarray) -> bool:
    """Whether the words among these cells are more likely slips than categories."""
    distinct, counts = np.unique(cells[cells != ""], return_counts=True)
    numeric = np.array(
        [is_number(c) or bool(without_unit([c])) for c in distinct], bool
    )
    return 2 * numeric.sum() > len(numeric) or 2 * counts @ numeric > counts.sum()


def is_free_text(cells: np.ndarray) -> bool:
    """Whether most rows have a text of their own, as with names, dates and IDs."""
    given = cells[cells != ""]
    return len(set(given)) > max(_LEAST_ROWS, len(given) / 2)


def near_twins(cells: Collection[str]) -> list[str]:
    """Two words that differ only in their capitals, spaces or a full stop, if any."""
    seen: dict[str, str] = {}
    for word in sorted(set(cells)):
        plain = " ".join(unicodedata.normalize("NFKC", word).casefold().split())
        if (twin := seen.setdefault(plain.rstrip("."), word)) != word and word[1:]:
            return [twin, word]
    return []


def looks_like_id(values: np.ndarray, name: str | None, is_first: bool) -> bool:
    """Whether whole numbers are nearly all different, and named or laid out as IDs."""
    if len(values) < _LEAST_ROWS or not np.array_equal(values, values.round()):
        return False
    if not np.isfinite(values).all() or len(np.unique(values)) < 0.9 * len(values):
        return False
    named = is_first if name is None else bool(_ID_NAME.search(name))
    return named or bool((np.diff(values) == 1).mean() > 0.9)
