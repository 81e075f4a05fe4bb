"""Columns of categories, which become one feature of 0 or 1 for each category."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.dataset import Schema
from jaxmargin.data.tables import Cells, Table
from jaxmargin.data.values import whole_number
from jaxmargin.errors import InputError


def as_categories(cells: Cells, gaps: Collection[str]) -> Cells:
    """Makes the `gaps` '', and the codes 1 and 1.0 the same."""

    def tidy(word: str) -> str:
        if word in gaps:
            return ""
        return word if (number := whole_number(word)) is None else str(number)

    return Cells([*map(tidy, cells.words)], cells.codes)


def one_hot(
    values: np.ndarray,
    categories: Mapping[int, Cells],
    columns: Schema,
    table: Table,
    like: Schema | None = None,
) -> tuple[np.ndarray, Schema, list[str]]:
    """Returns the features, their schema, and warnings of categories that are new.

    A missing category is NaN in each of its column's features, and a new one is 0.

    Args:
      values: (rows, columns). Those that are in `categories` are not looked at.
      categories: Some columns, by number, from `as_categories`.
      columns: The schema of `values`.
      table: Where they are from, for messages.
      like: The training schema, whose categories are then the only ones.
    """
    if not categories:
        return values, columns, []
    known = like.categories() if like else {}
    levels: list[list[Any]] = [[None]] * columns.n_features
    for j, cells in categories.items():
        levels[j] = known[j] if like else sorted(set(cells.words) - {""})
        if len(levels[j]) > limits.MOST_CATEGORIES:
            raise InputError(
                f"{table.source}, {columns.column(j)}: {len(levels[j]):,} categories "
                f"are over the limit of {limits.MOST_CATEGORIES:,}; "
                + ("name it in `ignore`" if table.is_file else "drop the column")
            )
    sizes = list(map(len, levels))
    owner, ends = np.repeat(np.arange(len(levels)), sizes), np.cumsum(sizes)
    limits.check_cells(len(values), len(owner), table.source)
    x, warnings = values.take(owner, axis=1), []
    for j, cells in categories.items():
        number = {level: i for i, level in enumerate(levels[j])} | {"": -1}
        found = np.array([number.get(word, -2) for word in cells.words])[cells.codes]
        block = x[:, ends[j] - sizes[j] : ends[j]]
        block[:] = found[:, None] == np.arange(sizes[j])
        block[found == -1] = np.nan
        if new := sorted(set(cells.words) - number.keys()):
            warnings.append(
                f"{columns.column(j)} has categories that training did not see "
                f"({', '.join(word[:40] for word in new[:5])}); they match none of "
                "the others"
            )
    schema = columns.take(owner.tolist())
    flat = tuple(level for own in levels for level in own)
    return x, dataclasses.replace(schema, levels=flat), warnings


def seen_features(x: np.ndarray, used: np.ndarray, schema: Schema) -> list[int]:
    """The features, less those categories that none of the `used` rows has."""
    levels = schema.levels or [None] * schema.n_features
    return [j for j, c in enumerate(levels) if c is None or (x[used, j] == 1).any()]
