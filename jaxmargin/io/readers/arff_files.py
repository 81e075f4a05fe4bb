"""Weka's ARFF files, dense or sparse, as tables."""

import re
from typing import Any

from jaxmargin.data import limits
from jaxmargin.errors import InputError
from jaxmargin.io.readers.layout import Table

_START = re.compile(r"(?:\s|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_ATTRIBUTE = r"""(?i)^(@attribute (?:'[^']*'|"[^"]*"|\S+))\s+"""
_FAULTS = {
    "BadDataFormat": "the row does not have one value for each attribute",
    "BadNumericalValue": "a numeric attribute's value is not a number",
    "BadAttributeType": "the attribute is not numeric, nominal, a string or a date",
    "BadAttributeName": "the attribute's name is repeated",
    "BadNominalValue": "a value is not one of those that its attribute lists",
}


def is_arff(text: str) -> bool:
    """Whether the first line that is not a comment names a relation."""
    return bool(_START.match(text))


def read_arff(text: str, source: str) -> tuple[Table, set[int]]:
    """The table, and which of its columns are nominal."""
    import arff

    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text)]
    heads = (i for i, line in enumerate(lines) if line.lower().startswith("@data"))
    start = next(heads, len(lines)) + 1
    lines[:start] = map(_simplified, lines[:start])
    numbers = [
        n for n, line in enumerate(lines[start:], start + 1) if line[:1] not in "%"
    ]
    decoder = arff.ArffDecoder()
    try:
        content: Any = decoder.decode(iter(lines), return_type=arff.DENSE_GEN)
        attributes = content["attributes"]
        limits.check_cells(len(numbers), len(attributes), source)
        rows = [["?" if v is None else str(v) for v in row] for row in content["data"]]
    except InputError:
        raise
    except (arff.ArffException, ValueError, IndexError, TypeError) as error:
        fault = _FAULTS.get(type(error).__name__, "this is not valid ARFF")
        raise InputError(f"{source}, line {decoder._current_line}: {fault}") from error
    table = Table(
        source=source,
        cells=list(zip(numbers, rows, strict=True)),
        width=len(attributes),
        names=tuple(name for name, _ in attributes),
        first_line=0,
        title_lines=0,
    )
    return table, {
        j for j, (_, kind) in enumerate(attributes) if isinstance(kind, list)
    }


def _simplified(line: str) -> str:
    """liac-arff wants a space after a keyword, rounds integers, and has no dates."""
    line = re.sub(r"^(@\w+)\s+", r"\1 ", line)
    line = re.sub(r"(?i)^@relation .*", "@relation data", line)
    line = re.sub(_ATTRIBUTE + r"(integer|real|numeric)\b.*", r"\1 numeric", line)
    return re.sub(_ATTRIBUTE + r"date\b.*", r"\1 string", line)
