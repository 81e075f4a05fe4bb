"""Columns of categories, which become one feature of 0 or 1 for each category."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from jaxmargin.data import kinds, limits
from jaxmargin.data.dataset import Schema
from jaxmargin.data.tables import Cells, Table
from jaxmargin.data.values import to_number, whole_number

OTHERS = "(all others)"  # The level that all categories without their own share.
MISSING_CODE, NEW_CODE = -1, -2

_LEAST_ROWS = 5
_LEAST_SHARE = 0.2
_ROOMY_CELLS = 2**27
_ALWAYS_ROOM = 20


def as_categories(cells: Cells, gaps: Collection[str]) -> Cells:
    """Makes the `gaps` '', and the codes 1 and 1.0 the same."""
    return Cells(["" if w in gaps else tidied(w) for w in cells.words], cells.codes)


def tidied(word: str) -> str:
    """A category as a schema has it, in which 1.0 is 1."""
    return word if (number := whole_number(word)) is None else str(number)


def choose_levels(cells: Cells, is_declared: bool) -> list[str]:
    """The categories that get a feature; none if the column is free text.

    If most rows have a category of their own, or there are too many, the rare ones
    share the level `OTHERS`.
    """
    counts, n = cells.counts(), len(cells.codes)
    del counts[""]
    are_many = len(counts) > min(limits.MOST_CATEGORIES, limits.MOST_CELLS // n)
    is_text = not is_declared and kinds.is_free_text(counts)
    if not (are_many or is_text):
        return sorted(counts)
    room = min(limits.MOST_CATEGORIES - 1, max(_ALWAYS_ROOM, _ROOMY_CELLS // n))
    fewest = _LEAST_ROWS if is_text or max(counts.values()) >= _LEAST_ROWS else 2
    common = [(-k, word) for word, k in counts.items() if k >= fewest]
    kept = {word: -k for k, word in sorted(common)[:room] if word != OTHERS}
    # Among many names, a few repeat by chance.
    least = _LEAST_SHARE * counts.total()
    stands_out = max(kept.values(), default=0) >= max(2 * _LEAST_ROWS, least / 4)
    if not kept or (is_text and sum(kept.values()) < least and not stands_out):
        return []
    return [*sorted(kept), OTHERS]


def codes_of(words: Sequence[str], levels: Sequence[str]) -> list[int]:
    """Each word's place among the levels, or `MISSING_CODE` or `NEW_CODE`.

    A word that is no level stands for the one level that it spells in another way, as
    ROME does Rome and 1 does True; or else for any `OTHERS`.
    """
    codes = {level: i for i, level in enumerate(levels)} | {"": MISSING_CODE}
    if new := {*words} - codes.keys():
        alike, other = dict[str | float, int](), codes.get(OTHERS, NEW_CODE)
        for i, meaning in enumerate(map(_meaning, levels)):
            alike[meaning] = other if meaning in alike else i
        codes |= {word: alike.get(_meaning(word), other) for word in new}
    return [codes[word] for word in words]


def _meaning(word: str) -> str | float:
    """What the spellings of a category share. A fraction counts as float32 has it."""
    numbers = (to_number(word, mark) for mark in ".,")
    number = next((n for n in numbers if n is not None and abs(n) < 2**53), None)
    if number is None:
        return kinds.folded(word)
    return number if number.is_integer() else float(np.float32(number))


def one_hot(
    values: np.ndarray,
    categories: Mapping[int, Cells],
    known: Mapping[int, Sequence[str]],
    columns: Schema,
    table: Table,
) -> tuple[np.ndarray, Schema, list[str]]:
    """Returns the features, their schema, and warnings of categories that are new.

    A missing category is NaN in each of its column's features, and a new one is 0.

    Args:
      values: (rows, columns). Those that are in `categories` are not looked at.
      categories: Some columns, by number, from `as_categories`.
      known: The levels of each of those.
      columns: The schema of `values`.
      table: Where they are from, for messages.
    """
    if not categories:
        return values, columns, []
    levels = [known.get(j, [None]) for j in range(columns.n_features)]
    sizes = list(map(len, levels))
    owner, ends = np.repeat(np.arange(len(levels)), sizes), np.cumsum(sizes)
    limits.check_cells(len(values), len(owner), table.source)
    x, warnings = values.take(owner, axis=1), []
    for j, cells in categories.items():
        codes = np.array(codes_of(cells.words, known[j]))
        found, block = codes[cells.codes], x[:, ends[j] - sizes[j] : ends[j]]
        block[:] = found[:, None] == np.arange(sizes[j])
        block[found == MISSING_CODE] = np.nan
        if new := sorted({cells.words[i] for i in np.flatnonzero(codes == NEW_CODE)}):
            warnings.append(
                f"{columns.column(j)} has categories that training did not see "
                f"({', '.join(word[:40] for word in new[:5])}); they match none of "
                "the others"
            )
    schema = columns.take(owner.tolist())
    flat = tuple(level for own in levels for level in own)
    return x, dataclasses.replace(schema, levels=flat), warnings


def seen_features(x: np.ndarray, used: np.ndarray, schema: Schema) -> list[int]:
    """The features, less those categories that none of the `used` rows has.

    Beside `OTHERS` they stay, since new rows would otherwise count them among those.
    """
    levels, owners = schema.levels or [None] * schema.n_features, schema.groups
    sharing = {owners[j] for j, level in enumerate(levels) if level == OTHERS}
    return [
        j
        for j, level in enumerate(levels)
        if level is None or owners[j] in sharing or (x[used, j] == 1).any()
    ]
