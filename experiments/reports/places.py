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
    """The numbers of the rows at these positions, each with its line or its image."""
    numbers = row_numbers(rows)[some].tolist()
    if rows.files is not None:
        return [
            f"{n}, {Path(f).name}"
            for n, f in zip(numbers, rows.files[some], strict=True)
        ]
    if rows.lines is not None:
        return [
            f"{n}, line {line}"
            for n, line in zip(numbers, rows.lines[some], strict=True)
        ]
    return [*map(str, numbers)]
