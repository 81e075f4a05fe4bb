"""Orange's tables, whose headers declare each column's type and role."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxmargin.data.tables import CATEGORIES, NUMBERS, Line, RowTable
from jaxmargin.data.values import is_number, is_word
from jaxmargin.io.readers.layout import Body

_TYPES = {"c": "continuous", "d": "discrete", "s": "string", "t": "time"}
_ROLES = {"c": "class", "m": "meta", "i": "ignore", "w": "weight"}
_KINDS = {"c": NUMBERS, "d": CATEGORIES}
_TOP = 12  # The lines that may hold titles and the header.
_PREFIX = re.compile(r"([cmiw]?)([CDST]?)#([^\W\d].*)")


def with_three_lines(
    cells: Iterable[Line], source: str, keeps_blanks: bool
) -> RowTable | None:
    """The table, if it opens with Orange's lines of names, types and roles."""
    top = [(n, [*map(str.strip, row)]) for n, row in itertools.islice(cells, _TOP)]
    filled = [i for i, (_, row) in enumerate(top) if any(row)]
    for above, below in itertools.pairwise(filled):
        names = top[above][1]
        for i in range(above + 1, min(below, len(top) - 2) + 1):  # Types may be blank.
            rest = [row + [""] * (len(names) - len(row)) for _, row in top[i:]]
            if len(rest[0]) == len(names) and (found := _types_and_roles(*rest)):
                body = Body(
                    cells=cells,
                    source=source,
                    width=len(names),
                    first_line=top[i + 1][0] + 1,
                    repeats=[names],
                    keeps_blanks=keeps_blanks,
                    pads=True,
                )
                titles = (top[k][0] for k in filled if k < above)
                body.skipped["as a title"].update(titles)
                return _declare(body.table(names), *found)
        if all(names) and len(names) == len(top[below][1]) > 1:  # That was no title.
            break
    return None


def _types_and_roles(
    given: list[str], roles: list[str], *rows: list[str]
) -> tuple[list[str], list[str]] | None:
    """Reads two lines as types and roles, by their first letters; or gives None."""
    # A type may also be the list of a column's values, and a role may have key=value.
    types = ["d" if " " in kind else kind.replace("text", "string") for kind in given]
    flags = [re.sub(r"\S*=(\\.|\S)*", "", role).split() for role in roles]
    words = {*itertools.chain(*flags)}
    if not (
        {*types} <= {"", *_TYPES, *_TYPES.values()}
        and words <= {*_ROLES, *_ROLES.values()}
    ):
        return None
    # Single letters could be data, unless they are true of the rows below.
    numeric = [row[j] for row in rows for j, kind in enumerate(given) if kind == "c"]
    borne_out = any(map(is_number, numeric)) and not any(map(is_word, numeric))
    spelt = {*words, *given} & {*_ROLES.values(), *_TYPES.values()}
    if not (spelt or ((borne_out or {*given} == {"d"}) and not all(roles))):
        return None
    return [kind[:1] for kind in types], ["".join(f[0] for f in own) for own in flags]


def with_prefixes(table: RowTable) -> RowTable:
    """The same table, with what names such as cD#species declare."""
    found = [_PREFIX.fullmatch(name) for name in table.names or ()]
    marked = [each for each in found if each and (each[1] or each[2])]
    if len(marked) < 2 and not any(each[1] for each in marked):
        return table
    names = [
        each[3] if each else name
        for each, name in zip(found, table.names or (), strict=True)
    ]
    return _declare(
        dataclasses.replace(table, names=tuple(names)),
        [each[2].lower() if each else "" for each in found],
        [each[1] if each else "" for each in found],
    )


def _declare(table: RowTable, types: list[str], roles: list[str]) -> RowTable:
    """Applies the header's `types` and `roles`, each given by its first letter."""

    def having(letters: str) -> list[int]:
        return [
            j for j, own in enumerate(roles[: table.width]) if set(own) & set(letters)
        ]

    def rows() -> Iterator[Line]:
        for line, cells in table.rows():
            yield line, ["" if cell.strip() in ("?", "~") else cell for cell in cells]

    labels = having("c")
    aside = {*having("mi"), *labels[1:], *(j for j, t in enumerate(types) if t == "s")}
    left = sorted(aside - {*labels[:1]})
    notes = [f"left out {table.describe(left)}, as the header asks"] * bool(left)
    notes += [f"took {table.describe([j])} as weights" for j in having("w")[:1]]
    return dataclasses.replace(
        table,
        rows=rows,
        declared={j: _KINDS[kind] for j, kind in enumerate(types) if kind in _KINDS},
        label=next(iter(labels), None),
        weight=next(iter(having("w")), None),
        aside=left,
        notes=lambda: table.notes() + notes,
    )
