"""What the text in one cell stands for: a number, a quantity, a label, or nothing."""

import math
import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from jaxmargin.errors import InputError

# What a spreadsheet shows for a formula that failed, in some of its languages.
ERRORS = frozenset({
    "#div/0!", "#value!", "#null!", "#ref!", "#name?", "#num!", "#spill!", "#calc!",
    "#wert!", "#zahl!", "#bezug!", "#nv", "#valeur!", "#nombre!", "#nom?", "#¡div/0!",
    "#¡valor!", "#¡ref!", "#valor!", "#valore!", "#n/d",
})  # fmt: skip
MISSING = ERRORS | {"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
MISSING_WORDS = MISSING - {"none"}  # Among words, "None" is often a real answer.

_INTEGER = re.compile(r"([-+]?(?:0|[1-9]\d{0,17}))(?:\.0*|,(?!000$)0*)?")
_TRUTH = {"true": 1.0, "false": 0.0}
_DIGIT = re.compile(r"\d|inf")
_GROUPED = {
    decimal: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{group}'’\s]\d{{3}})+([{decimal}]\d*)?")
    for decimal, group in (".,", ",.")
}
_MONEY = "[$€£¥₹]"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+−]?)(?P<before>{_MONEY}?)\s*(?P<open>\(?)"
    r"(?P<number>[-+]?[.,]?\d(?:[\d.,'’]|\s(?=\d))*(?:-(?![^\W\d_]))?)\)?"
    rf"(?P<after>\s*(?:%|{_MONEY}|°[CF]?|[^\W\d_]+\d?(?:/\w+)*)|)"
)
_MOST_TEXT_BYTES = 2**24


def as_text(value: object, place: str) -> str:
    """Returns a value as text. Bytes must be UTF-8; an error names their `place`."""
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError as error:
        raise InputError(
            f"{place}: the bytes {error.object[:40]!r} are not UTF-8; decode them first"
        ) from None


def whole_number(cell: str) -> int | None:
    """The integer in a cell such as 7 or 7.0, but not in a code such as 007."""
    if match := _INTEGER.fullmatch(cell):
        return int(match[1])
    if re.fullmatch(r"[-+]?\d\.\d+e[-+]\d+", cell):  # As np.savetxt writes numbers.
        value = float(cell)
        if math.isfinite(value) and value.is_integer() and abs(value) < 2**53:
            return int(value)
    return None


def to_number(cell: str, decimal: str) -> float | None:
    """The number in a cell, NaN if the cell marks a missing value, or else None."""
    cell = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    if cell in MISSING:
        return math.nan
    if not _DIGIT.search(cell):
        return _TRUTH.get(cell)
    if cell[0] == "(" and cell[-1] == ")":  # An accountant's negative number.
        cell = f"-{cell[1:-1]}"
    elif cell[-1] == "-":  # A ledger's.
        cell = f"-{cell[:-1].rstrip()}"
    group = "." if decimal == "," else ","
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[{group}'’\s]", "", cell)
    if group in cell or "_" in cell:
        return None
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark."""
    value = to_number(cell, ".")
    if value is None and ("," in cell or "." in cell):
        value = to_number(cell, ",")
    return value is not None and not math.isnan(value)


def is_word(cell: str) -> bool:
    """Whether a cell holds neither a number nor the mark of a missing one."""
    return cell.lower() not in MISSING and not is_number(cell)


def split_quantity(cell: str) -> tuple[str, str] | None:
    """The number and the unit of a cell such as "12%", "($3)" or "5 kg"."""
    bracketed = cell[:1] == "(" and cell[-1:] == ")"
    if cell[-1:] == "-":  # It may follow the unit.
        cell = f"-{cell[:-1]}"
    found = _QUANTITY.fullmatch(cell[1:-1] if bracketed else cell)
    if not found or not (unit := found["before"] + found["after"].strip()):
        return None
    sign = "-" if bracketed or found["open"] else found["sign"]
    return (number, unit) if is_number(number := sign + found["number"]) else None


def is_quantity(cell: str) -> bool:
    """Whether a cell on its own is plainly a quantity; "1st" and "3b" are not."""
    found = split_quantity(cell)
    return found is not None and (not found[1][0].isalpha() or f" {found[1]}" in cell)


def decimal_mark(cells: Iterable[str]) -> tuple[str | None, str | None]:
    """Finds a column's decimal mark, from the first cell that has only one reading.

    If there is none, the mark is None, with any cell that has two readings.
    """
    doubt = None
    for cell in cells:
        if "," in cell or "." in cell:
            point, comma = to_number(cell, "."), to_number(cell, ",")
            if (point is None) != (comma is None):
                return "," if point is None else ".", None
            if point is not None and "," in cell:
                doubt = doubt or cell
    return None, doubt


def to_labels(
    words: Sequence[str], codes: np.ndarray | None = None, gaps: Collection[str] = ()
) -> np.ndarray:
    """Integers if all the labels are; otherwise text, in which '' is a missing label.

    Row i has `words[codes[i]]`. Words in `gaps` are missing, and codes such as 007 stay
    text.
    """
    words = ["" if word in gaps else word for word in words]
    whole = [whole_number(word) for word in words]
    labels = np.array(whole) if None not in whole else np.array(words, object)
    return spell_out(labels, np.arange(len(words)) if codes is None else codes)


def spell_out(labels: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Returns `labels[numbers]`.

    NumPy gives every row of text the room of the longest. Where that would be a waste,
    the result holds Python's strings instead.
    """
    if labels.dtype.kind not in "UO":
        return labels[numbers]
    longest = max(map(len, labels.tolist()), default=0)
    wasteful = longest > 32 and 4 * longest * len(numbers) > _MOST_TEXT_BYTES
    return labels.astype(object if wasteful else str)[numbers]
