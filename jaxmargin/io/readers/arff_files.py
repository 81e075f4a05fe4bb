"""Weka's ARFF files, dense or sparse, and KEEL's form of them, as tables."""

import dataclasses
import datetime
import io
import re
from collections.abc import Iterator

from jaxmargin.data import limits
from jaxmargin.data.tables import CATEGORIES, NUMBERS, TEXT, Line, RowTable, list_lines
from jaxmargin.errors import InputError

_START = re.compile(r"(?:\s|%[^\r\n]*+)*+@relation\b", re.IGNORECASE)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# As in Weka, commas and blanks both part values, and % starts a remark.
_BY_BLANKS = re.compile(rf"{_QUOTED}|%.*|[{{}}]|[^\s,{{}}%]+")
# KEEL leaves spaces in its values, and some programs leave a missing value empty.
_BY_COMMAS = re.compile(
    rf"{_QUOTED}|%.*|[{{}}]|[^\s,{{}}%](?:[^,{{}}%]*[^\s,{{}}%])?|(?:^|(?<=,))(?=\s*(?:,|$))"
)
_SPECIAL = re.compile(r"""['"{}%]""")
_ZONE = re.compile(
    r"(?<=[\dM]) ?((?![AP]M)[A-Z]{3,5}\b(?:[-+][\d:]+)?|[-+]\d\d)(?=$| \d{4}$)"
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_GAPS = "?", "<null>", ""
# A run of letters that is not listed stands for the same as its longest start that is.
_JAVA_TIMES = {
    "y": "%Y", "yy": "%y", "yyy": "%Y", "M": "%m", "MMM": "%b", "MMMM": "%B", "d": "%d",
    "D": "%j", "H": "%H", "h": "%I", "m": "%M", "s": "%S", "S": "%f", "a": "%p",
    "E": "%a", "EEEE": "%A", "Z": "%z", "X": "%z", "z": "%z",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class _Attribute:
    """A column. A nominal one has `values`, and a date may have a `pattern`."""

    name: str
    kind: str
    values: dict[str, None] = dataclasses.field(default_factory=dict)
    pattern: str | None = None

    @property
    def zero(self) -> str:
        """What a sparse row leaves out."""
        return next(iter(self.values), "0" if self.kind == NUMBERS else "")


def is_arff(text: str) -> bool:
    """Whether the first line that is not a comment names a relation."""
    return bool(_START.match(text))


def read_arff(text: str, source: str) -> RowTable:
    """The table, with what its header declares."""
    lines = [line.strip() for line in io.StringIO(text, newline=None)]
    attributes: list[_Attribute] = []
    roles: dict[str, list[str]] = {}
    for start, line in enumerate(lines, 1):
        keyword, rest = re.findall(r"(@[a-zA-Z]+|%|)\s*(.*)", line)[0]
        keyword = keyword.lower().removesuffix("s")
        if keyword == "@data":
            lines[start - 1] = rest
            break
        if keyword == "@attribute":
            attributes.append(_attribute(rest, f"{source}, line {start}"))
        elif keyword in ("@input", "@output"):
            roles[keyword] = [*map(_unquoted, _tokens(rest, _BY_BLANKS))]
        elif line and keyword not in ("@relation", "%"):
            raise InputError(f"{source}, line {start}: this is not valid ARFF")
    else:
        attributes = []
    if not attributes:
        raise InputError(f"{source} is not valid ARFF: it needs @attribute and @data")
    body = [
        (number, line)
        for number, line in enumerate(lines[start - 1 :], start)
        if line[:1] not in "%"
    ]
    blank = [number for number, line in body if not line.strip(", \t")]
    body = [(number, line) for number, line in body if line.strip(", \t")]
    limits.check_cells(len(body), len(attributes), source)
    names = [attribute.name for attribute in attributes]
    for name in {name for own in roles.values() for name in own} - {*names}:
        raise InputError(
            f"{source}: @inputs or @outputs names '{name}', which is no attribute"
        )
    outputs = roles.get("@output", [])
    used = {*(roles.get("@input") or {*names} - {*outputs}), *outputs[:1]}
    aside = [j for j, name in enumerate(names) if name not in used]
    weighted = any(
        _split_weight(_tokens(line, _BY_BLANKS))[1]
        for _, line in body
        if "{" in line[1:]
    )

    def rows() -> Iterator[Line]:
        special = [(j, a) for j, a in enumerate(attributes) if a.kind != NUMBERS]
        zeros = [attribute.zero for attribute in attributes]
        for number, line in body:
            try:
                cells, weight = _row(line, zeros)
                for j, attribute in special:
                    cells[j] = _checked(cells[j], attribute)
            except ValueError as error:
                raise InputError(f"{source}, line {number}: {error}") from None
            yield number, cells + [weight or "1"] * weighted

    kinds = {j: a.kind for j, a in enumerate(attributes) if a.kind != "date"}
    notes = ["took the rows' weights from the file"] * weighted
    notes += [f"passed over {list_lines(blank)}, with no values"] * bool(blank)
    notes += [f"left out {len(aside)} attribute(s) that are not @inputs"] * bool(aside)
    return RowTable(
        blanks=blank,
        source=source,
        width=len(names) + weighted,
        names=(*names, *["{weight}"] * weighted),
        rows=rows,
        declared=kinds | {len(names): NUMBERS},
        label=names.index(outputs[0]) if outputs else None,
        weight=len(names) if weighted else None,
        aside=[*aside, len(names)],
        notes=lambda: notes,
    )


def _attribute(text: str, place: str) -> _Attribute:
    name, kind, *rest = [*_tokens(text, _BY_BLANKS), "", ""]
    name, kind = _unquoted(name), kind.lower().partition("[")[0]
    if kind == "{" and "}" in rest:
        # A row may part its values in either way, so both readings of the list count.
        listed = text[
            text.index("{", text.index(name[-1:]) if "\\" not in text else 0) :
        ]
        readings = (_tokens(listed, way) for way in (_BY_COMMAS, _BY_BLANKS))
        both = [t for own in readings for t in own if t not in ("{", "}", "")]
        return _Attribute(
            name, CATEGORIES, dict.fromkeys(map(_unquoted, [rest[0], *both]))
        )
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, NUMBERS)
    if kind == "date" and rest[0]:
        java = _unquoted(rest[0]).replace("%", "%%")
        return _Attribute(
            name, kind, pattern=re.sub(r"'([^']*)'|([a-zA-Z])\2*", _strptime, java)
        )
    if kind in ("string", "date"):
        return _Attribute(name, TEXT if kind == "string" else kind)
    raise InputError(
        f"{place}: the attribute is not numeric, nominal, a string or a date"
    )


def _strptime(found: re.Match[str]) -> str:
    if found[1] is not None:
        return found[1] or "'"
    starts = (found[0][:n] for n in range(4, 0, -1))
    return next(filter(None, map(_JAVA_TIMES.get, starts)), found[0])


def _row(line: str, zeros: list[str]) -> tuple[list[str], str | None]:
    """A row's values, with '' where one is missing; and its weight, if it has one."""
    if not _SPECIAL.search(line):
        tokens, weight = line.replace(",", " ").split(), None
        if len(tokens) == len(zeros):
            return ["" if token in _GAPS else token for token in tokens], None
    for way in (_BY_BLANKS, _BY_COMMAS):
        tokens, weight = _split_weight(_tokens(line, way))
        if tokens[:1] == ["{"]:
            return _sparse_row(tokens, zeros), weight
        if len(tokens) == len(zeros):
            return [*map(_value, tokens)], weight
    raise ValueError("the row does not have one value for each attribute")


def _sparse_row(tokens: list[str], zeros: list[str]) -> list[str]:
    cells, places = list(zeros), tokens[1:-1:2]
    valid = all(place.isdecimal() and int(place) < len(zeros) for place in places)
    if tokens[-1] != "}" or len(tokens) % 2 or not valid:
        raise ValueError("a sparse row is pairs of an attribute's number and a value")
    for place, token in zip(places, tokens[2:-1:2], strict=True):
        cells[int(place)] = _value(token)
    return cells


def _split_weight(tokens: list[str]) -> tuple[list[str], str | None]:
    if len(tokens) > 3 and tokens[-3::2] == ["{", "}"]:
        return tokens[:-3], tokens[-2]
    return tokens, None


def _checked(cell: str, attribute: _Attribute) -> str:
    if cell and attribute.values and cell not in attribute.values:
        raise ValueError(
            f"a value is not one of those that '{attribute.name}' lists: '{cell[:40]}'"
        )
    if cell and attribute.pattern:
        pattern, zone = attribute.pattern, ""
        if "%z" in pattern and (named := _ZONE.search(cell)):  # `times` reads zones.
            pattern = re.sub(" ?%z", "", pattern)
            cell, zone = cell[: named.start()] + cell[named.end() :], f" {named[1]}"
        try:
            moment = datetime.datetime.strptime(cell, pattern)
            day = f"{moment:%d %b %y}" if "%y" in pattern else moment.date()
            return f"{day} {moment.timetz()}{zone}"  # A short year's century is open.
        except (ValueError, re.error):
            raise ValueError(
                f"'{cell[:40]}' is not a date in the declared form"
            ) from None
    return cell


def _tokens(text: str, way: re.Pattern[str]) -> list[str]:
    return [token for token in way.findall(text) if not token.startswith("%")]


def _value(token: str) -> str:
    return "" if token in _GAPS else _unquoted(token)


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1])
