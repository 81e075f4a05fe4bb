"""Text that stands for a missing value, or for a whole number."""

import math
import re

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"})

_INTEGER = re.compile(r"([-+]?(?:0|[1-9]\d{0,17}))(?:[.,]0*)?")


def whole_number(cell: str) -> int | None:
    """The integer in a cell such as 7 or 7.0, but not in a code such as 007."""
    if match := _INTEGER.fullmatch(cell):
        return int(match[1])
    if re.fullmatch(r"[-+]?\d\.\d+e[-+]\d+", cell):  # As np.savetxt writes numbers.
        value = float(cell)
        if math.isfinite(value) and value.is_integer() and abs(value) < 2**53:
            return int(value)
    return None
