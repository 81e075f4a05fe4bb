"""What figures and tables call a row, so that the user can look it up.

Row N is the row at position N, from 0, among all the rows of its own file: those that
were held out or left out count too.
"""

from pathlib import Path

import numpy as np

from jaxmargin.data.dataset import Rows


def row_numbers(rows: Rows) -> np.ndarray:
    """Each row's position in its file."""
    return np.arange(len(rows.x)) if rows.numbers is None else rows.numbers


def row_names(rows: Rows, some: np.ndarray) -> list[str]:
    """Names the rows at the positions `some`, as in '7, line 9' or '7, cat.png'."""
    numbers = row_numbers(rows)[some].tolist()
    if rows.files is not None:
        places = [Path(file).name for file in rows.files[some]]
    elif rows.lines is not None:
        places = [f"line {line}" for line in rows.lines[some]]
    else:
        return [*map(str, numbers)]
    return [f"{n}, {place}" for n, place in zip(numbers, places, strict=True)]
