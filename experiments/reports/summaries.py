"""What the studies' reports share: intervals over repeats, and Markdown tables."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


def half_width(values: ArrayLike) -> float:
    """Half the width of Student's 95% interval for the mean; NaN for one value."""
    if (n := np.size(values)) < 2:
        return math.nan
    return float(
        stats.t.ppf(0.975, n - 1) * np.asarray(values).std(ddof=1) / math.sqrt(n)
    )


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
