"""Columns of categories, which become one feature of 0 or 1 for each category."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.dataset import Schema
from jaxmargin.data.values import MISSING, whole_number
from jaxmargin.errors import InputError


def as_categories(cells: Any) -> np.ndarray:
    """Text in which '' is a missing value, and the codes 1 and 1.0 are the same."""

    def tidy(cell: str) -> str:
        cell = cell.strip()
        if cell.lower() in MISSING - {"none"}:  # "None" is often a real answer.
            return ""
        return cell if (number := whole_number(cell)) is None else str(number)

    tidied = {cell: tidy(cell) for cell in set(cells)}
    return np.array([tidied[cell] for cell in cells], object)


def one_hot(
    values: np.ndarray,
    texts: Mapping[int, np.ndarray],
    columns: Schema,
    source: str,
    like: Schema | None = None,
) -> tuple[np.ndarray, Schema, list[str]]:
    """Returns the features, their schema, and warnings of categories that are new.

    A missing category is NaN in each of its column's features, and a new one is 0.

    Args:
      values: (rows, columns). Those that are in `texts` are not looked at.
      texts: Some columns, by number, from `as_categories`.
      columns: The schema of `values`.
      source: What a message calls the rows.
      like: The training schema, whose categories are then the only ones.
    """
    if not texts:
        return values, columns, []
    known = like.categories() if like else {}
    levels: list[list[Any]] = [[None]] * columns.n_features
    for j, text in texts.items():
        levels[j] = known[j] if like else sorted(set(text) - {""})
        if len(levels[j]) > limits.MOST_CATEGORIES:
            raise InputError(
                f"{source}, {columns.column(j)}: {len(levels[j]):,} categories are "
                f"over the limit of {limits.MOST_CATEGORIES:,}; name it in --ignore"
            )
    owner = np.repeat(np.arange(len(levels)), list(map(len, levels)))
    limits.check_cells(len(values), len(owner), source)
    x, warnings = values[:, owner], []
    for j, text in texts.items():
        found = text[:, None] == np.array(levels[j], object)
        x[:, owner == j] = np.where((text == "")[:, None], np.nan, found)
        if new := sorted(set(text) - {"", *levels[j]}):
            warnings.append(
                f"{columns.column(j)} has categories that training did not see "
                f"({', '.join(new[:5])}); they match none of the others"
            )
    schema = columns.take(owner.tolist())
    flat = tuple(level for own in levels for level in own)
    return x, dataclasses.replace(schema, levels=flat), warnings


def seen_features(x: np.ndarray, used: np.ndarray, schema: Schema) -> list[int]:
    """The features, less those categories that none of the `used` rows has."""
    levels = schema.levels or [None] * schema.n_features
    return [j for j, c in enumerate(levels) if c is None or (x[used, j] == 1).any()]
