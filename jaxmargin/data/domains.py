"""Which values a table's columns can take, so that a made-up row is a possible one.

`Schema.kinds` marks whole numbers and truth values. `Schema.dummies` marks columns of 0
and 1 that together stand for one category, as `pandas.get_dummies` makes them.
"""

import collections
import dataclasses
import functools
import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from jaxmargin.data.dataset import Schema
from jaxmargin.data.tables import SAMPLE_ROWS

WHOLE, TRUTH = "whole", "truth"

_ONE, _AT_MOST_ONE = "one of set", "at most one of set"
_LOCAL_MIDNIGHT = re.compile(r"[\d-]{10}[ T]00:00:00[-+]\d\d:?\d\d")
_LEAST_ROWS = 20  # In fewer, unrelated columns may add up to 1 by chance.
_LEAST_MEETINGS = 15  # Unrelated columns that should share so many 1s do share some.


def has_kind(schema: Schema, kind: str) -> np.ndarray:
    """A mask of the features that are `WHOLE`, or `TRUTH`."""
    return np.array([own == kind for own in schema.kinds or [None] * schema.n_features])


def dummy_sets(schema: Schema) -> list[tuple[list[int], bool]]:
    """The features of each set of dummies, and whether every row has a 1 among them."""
    sets = collections.defaultdict(list)
    for j, name in enumerate(schema.dummies or ()):
        sets[name].append(j)
    return [(own, name.startswith(_ONE)) for name, own in sets.items() if name]


def kind_of_type(letter: str) -> str | None:
    """The kind of a column whose `dtype.kind` is this letter."""
    return {"b": TRUTH, "i": WHOLE, "u": WHOLE}.get(letter)


def kind_of_text(cells: Sequence[str], values: np.ndarray, decimal: str) -> str | None:
    """The kind of a column, from its first cells and all its values.

    3.0 counts as a fraction, unless the column has gaps: pandas then writes 3 so.
    """
    given = [cell for cell in cells if cell]
    if given and all(map(_LOCAL_MIDNIGHT.fullmatch, given)):
        return WHOLE
    if not are_whole(values[:SAMPLE_ROWS]) or not are_whole(values):
        return None
    if {"true", "false"} & {cell.strip().lower() for cell in cells}:
        return TRUTH if _is_binary(values) else WHOLE
    groups = "." if decimal == "," else ","
    number = rf"(\d[\d{groups}' ]*)?[{decimal}]\d*([eE][-+]?\d+)?"
    has_fraction = re.compile(rf"[^\w.,]*{number}[^\d.,]*").fullmatch  # Any unit too.
    return (
        None if any(map(has_fraction, cells)) and not np.isnan(values).any() else WHOLE
    )


def are_whole(values: np.ndarray) -> bool:
    """Whether no value has a fraction. A missing one has none."""
    return not (np.floor(values) < values).any()


def described(schema: Schema, x: np.ndarray, kinds: Sequence[str | None]) -> Schema:
    """The schema of the training rows `x`, with these kinds and any sets of dummies."""
    dummies: list[str | None] = [None] * schema.n_features
    for number, (own, complete) in enumerate(_find_dummies(x, schema)):
        for j in own:
            dummies[j] = f"{_ONE if complete else _AT_MOST_ONE} {number}"
    return dataclasses.replace(
        schema,
        kinds=tuple(kinds) if any(kinds) else None,
        dummies=tuple(dummies) if any(dummies) else None,
    )


def _is_binary(values: np.ndarray) -> np.ndarray:
    return ((values == 0) | (values == 1) | np.isnan(values)).all(0)


def _find_dummies(x: np.ndarray, schema: Schema) -> Iterator[tuple[list[int], bool]]:
    """Yields each set of dummies, and whether every row has a 1 in it.

    First come neighbouring columns that add up to 1. Then come columns that never share
    a 1, if their names are alike or they have too many 1s for that to be chance.
    """
    # The rows that have a 1 in a column are the bits of one long integer.
    ones = {
        j: int.from_bytes(np.packbits(x[:, j] == 1).tobytes())
        for j in np.flatnonzero(_is_binary(x[:SAMPLE_ROWS])).tolist()
        if not (schema.levels and schema.levels[j] is not None) and _is_binary(x[:, j])
    }
    for first in list(ones) if len(x) >= _LEAST_ROWS else ():
        end, covered = first, 0
        while end in ones and not covered & ones[end] and covered.bit_count() < len(x):
            end, covered = end + 1, covered | ones[end]
        if covered.bit_count() == len(x) and 0 < ones[first] < covered:
            yield list(range(first, end)), True
            ones = {j: bits for j, bits in ones.items() if not first <= j < end}
    words = {j: re.split(r"[\W_]+", schema.names[j]) for j in ones if schema.names}
    for own in [*_by_name(words, ones)]:
        yield own, _count(own, ones) == len(x)
        ones = {j: bits for j, bits in ones.items() if j not in own}
    end = 0
    for first in ones:
        if first >= end:
            end, covered, meetings = first, 0, 0
            while end in ones and not covered & ones[end]:
                meetings += covered.bit_count() * ones[end].bit_count()
                end, covered = end + 1, covered | ones[end]
            if meetings >= _LEAST_MEETINGS * len(x):
                yield list(range(first, end)), False


def _count(own: Iterable[int], ones: Mapping[int, int]) -> int:
    """How many rows have a 1 in these columns; or -1 if any row has two."""
    bits = [ones[j] for j in own]
    covered = functools.reduce(operator.or_, bits, 0).bit_count()
    return covered if covered == sum(each.bit_count() for each in bits) else -1


def _by_name(
    words: Mapping[int, list[str]], ones: Mapping[int, int]
) -> Iterator[list[int]]:
    """Yields sets of dummies whose names share their first word, or first few."""
    alike: dict[str, dict[int, list[str]]] = collections.defaultdict(dict)
    for j, (first, *rest) in words.items():
        if rest:
            alike[first][j] = rest
    for own in alike.values():
        # Where job_type_x and job_type_y are one set, job_a and job_b may be another.
        inner = [*_by_name(own, ones)] if _count(own, ones) < 0 else []
        left = sorted(own.keys() - {j for found in inner for j in found})
        yield from inner
        if len(left) > 1 and _count(left, ones) >= 0:
            yield left
