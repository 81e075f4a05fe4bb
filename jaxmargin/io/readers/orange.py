"""Orange's tables, whose headers declare each column's type and role."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from jaxmargin.data.tables import CATEGORIES, Line, RowTable
from jaxmargin.io.readers.layout import Body

_TYPES = {"c": "continuous", "d": "discrete", "s": "string", "t": "time"}
_ROLES = {"c": "class", "m": "meta", "i": "ignore", "w": "weight"}
_PREFIX = re.compile(r"([cmiw]?)([CDST]?)#(.+)")


def with_three_lines(cells: Iterable[Line], source: str) -> RowTable | None:
    """The table, if its lines of names, types and roles are Orange's."""
    top = [[cell.strip() for cell in row] for _, row in itertools.islice(cells, 3)]
    if len(top) < 3 or not (width := len(top[0])):
        return None
    names, types, roles = (row + [""] * (width - len(row)) for row in top)
    # A type may also be the list of a column's values, and a role may have key=value.
    types = [
        "discrete" if " " in kind else kind.replace("text", "string") for kind in types
    ]
    flags = [[word for word in role.split() if "=" not in word] for role in roles]
    words = {*types, *itertools.chain(*flags)} - {""}
    if not (
        set(types) <= {"", *_TYPES, *_TYPES.values()}
        and {*itertools.chain(*flags)} <= {*_ROLES, *_ROLES.values()}
        and any(" " not in kind and kind for kind in top[1])
        # Rows of single letters could be data, as long as they have no gaps.
        and (
            any(len(word) > 1 for word in words & {*top[1], *top[2]}) or not all(roles)
        )
    ):
        return None
    body = Body(cells=cells, source=source, width=width, first_line=4, repeats=top[:1])
    table = RowTable(
        source=source, width=width, names=tuple(names), rows=body, notes=body.notes
    )
    return _declare(
        table, [t[:1] for t in types], ["".join(f[0] for f in own) for own in flags]
    )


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
