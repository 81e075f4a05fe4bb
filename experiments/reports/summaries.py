"""What several reports share: intervals over repeats, and the text of tables."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.data.values import is_number
from jaxmargin.sweep.intervals import half_width


def as_text(text: str) -> str:
    """Keeps a spreadsheet from running a label or a name as a formula."""
    formula = text[:1] in "=+-@\t\r" and text.strip("+-") and not is_number(text)
    return f"'{text}" if formula else text


def with_interval(values: ArrayLike, form: str) -> str:
    """The mean, and its 95% interval if there are several values."""
    mean, half = np.asarray(values).mean(), half_width(values)
    if np.isnan(mean):
        return "-"
    return f"{mean:{form}}" + f" ± {half:{form.lstrip('+')}}" * (not np.isnan(half))


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns line up as plain text too."""
    table = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in table)


def markdown_of(rows: Iterable[Mapping[str, str]]) -> str:
    """A `markdown` table of cells by their headings. A missing cell is left empty."""
    rows = list(rows)
    header = list(dict.fromkeys(heading for row in rows for heading in row))
    return markdown(header, ([row.get(h, "") for h in header] for row in rows))
