"""Orange's tables, whose headers declare each column's type and role."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxmargin.data.tables import CATEGORIES, Line, RowTable
from jaxmargin.io.readers.layout import Body

_TYPES = {"c": "continuous", "d": "discrete", "s": "string", "t": "time"}
_ROLES = {"c": "class", "m": "meta", "i": "ignore", "w": "weight"}
_TOP = 12  # The lines that may hold titles and the header.
_PREFIX = re.compile(r"([cmiw]?)([CDST]?)#(.+)")


def with_three_lines(cells: Iterable[Line], source: str) -> RowTable | None:
    """The table, if it opens with Orange's lines of names, types and roles."""
    top = [(n, [*map(str.strip, row)]) for n, row in itertools.islice(cells, _TOP)]
    filled = [i for i, (_, row) in enumerate(top[:-1]) if any(row)]
    for above, i in itertools.pairwise(filled):
        names, (line, roles) = top[above][1], top[i + 1]
        if found := _types_and_roles(top[i][1], roles, len(names)):
            body = Body(
                cells=cells,
                source=source,
                width=len(names),
                first_line=line + 1,
                repeats=[names],
            )
            body.skipped["as a title"].update(top[k][0] for k in filled if k < above)
            table = RowTable(
                source=source,
                width=len(names),
                names=tuple(names),
                rows=body,
                notes=body.notes,
            )
            return _declare(table, *found)
        if all(names) and len(names) == len(top[i][1]) > 1:  # That was no title.
            break
    return None


def _types_and_roles(
    given: list[str], roles: list[str], width: int
) -> tuple[list[str], list[str]] | None:
    """Their first letters, if two lines are those of the types and the roles."""
    given, roles = (row + [""] * (width - len(row)) for row in (given, roles))
    # A type may also be the list of a column's values, and a role may have key=value.
    types = ["discrete" if " " in t else t.replace("text", "string") for t in given]
    flags = [[word for word in role.split() if "=" not in word] for role in roles]
    words = {*itertools.chain(*flags)}
    spelt = any(len(word) > 1 for word in (*words, *{*types} & {*given}))
    if (
        len(given) == width
        and {*types} <= {"", *_TYPES, *_TYPES.values()}
        and words <= {*_ROLES, *_ROLES.values()}
        and any(kind and " " not in kind for kind in given)
        # Rows of single letters could be data, as long as they have no gaps.
        and (spelt or not all(roles))
    ):
        return [t[:1] for t in types], ["".join(f[0] for f in own) for own in flags]
    return None


def with_prefixes(table: RowTable) -> RowTable:
    """The same table, with what names such as cD#species declare."""
    found = [_PREFIX.fullmatch(name) for name in table.names or ()]
    if not any(each and each[1] for each in found):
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
    """`types` and `roles` are by their first letters."""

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
    return dataclasses.replace(
        table,
        rows=rows,
        declared={j: CATEGORIES for j, kind in enumerate(types) if kind == "d"},
        label=next(iter(labels), None),
        weight=next(iter(having("w")), None),
        aside=left,
        notes=lambda: table.notes() + notes,
    )
