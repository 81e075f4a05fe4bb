"""Files of flags, one a line, that read the same in any locale.

absl would read them in the locale's encoding, so they are expanded before it sees them.
A flag that a line cannot hold as it is, as with a line break, becomes a JSON string.
"""

import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from absl import flags

from jaxmargin.io.text import decode


def line(name: str, value: object) -> str:
    """The line that sets a flag; none for an empty list."""
    if isinstance(value, list | tuple):
        if not value:
            return ""
        value = flags.CsvListSerializer(",").serialize(list(value))
    text = f"--{name}={value}"
    plain = text.isprintable() and text == unicodedata.normalize("NFC", text.strip())
    return (text if plain else json.dumps(text)) + "\n"


def expand(argv: Iterable[str], within: tuple[Path, ...] = ()) -> list[str]:
    """The arguments, with each --flagfile replaced by the flags in that file."""
    found, rest = [], iter(argv)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            found.append(argument)
            continue
        given = value if equals else next(rest, None)
        if given is None:
            raise flags.Error("--flagfile needs the path of a file")
        path = Path(given.strip()).expanduser()
        if given and path.resolve() not in within:
            found += expand(_read(path), (*within, path.resolve()))
    return found


def _read(path: Path) -> list[str]:
    try:
        text, _ = decode(path.read_bytes(), str(path))
        lines = (each.strip() for each in text.replace("\r", "\n").split("\n"))
        return [
            json.loads(each) if each.startswith('"') else each
            for each in lines
            if each and not each.startswith(("#", "//"))
        ]
    except (OSError, json.JSONDecodeError) as error:
        raise flags.Error(f"cannot read the flags in {path}: {error}") from error
