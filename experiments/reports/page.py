"""A page that stands alone: a list of sections, each of words, tables and figures.

All text is plain, and the template escapes it.
"""

import base64
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jinja2

FILE = "report.html"


@dataclasses.dataclass(frozen=True)
class Words:
    """A paragraph. Its style is "plain", "lead", "warning" or "command"."""

    text: str
    style: str = "plain"


@dataclasses.dataclass(frozen=True)
class Table:
    """Lines of cells, of which each first one names its line.

    Attributes:
      caption: What the table holds, and of which rows.
      header: The columns' names. Without any, the lines are facts in words.
      lines: The cells.
      shades: How dark each cell after the first is, from 0 to 1.
    """

    caption: str
    header: Sequence[str]
    lines: Sequence[Sequence[str]]
    shades: Sequence[Sequence[float]] = ()


@dataclasses.dataclass(frozen=True)
class Picture:
    """A PNG file's content, and how to read it."""

    png: bytes
    caption: str

    @property
    def encoded(self) -> str:
        """The content as text."""
        return base64.b64encode(self.png).decode()

    @property
    def width(self) -> int:
        """In pixels, from the file's header."""
        return int.from_bytes(self.png[16:20])


Block = Words | Table | Picture


@dataclasses.dataclass(frozen=True)
class Section:
    """A heading with what follows it. One with no blocks is left out."""

    title: str
    blocks: Sequence[Block]

    def about(self, name: str) -> "Section":
        """The same under a title that names its data set, for a page of several."""
        return Section(": ".join(filter(None, [name, self.title])), self.blocks)


def pictures(folder: Path, **captions: str) -> list[Picture]:
    """Those of the named figures that a run drew."""
    paths = {folder / f"{name}.png": caption for name, caption in captions.items()}
    return [Picture(p.read_bytes(), text) for p, text in paths.items() if p.exists()]


def write(folder: Path, title: str, sections: Iterable[Section]) -> None:
    """Writes the `FILE`."""
    text = _template().render(title=title, sections=[s for s in sections if s.blocks])
    (folder / FILE).write_text(text, encoding="utf-8", errors="replace")


@functools.cache
def _template() -> "jinja2.Template":
    import jinja2

    return jinja2.Template(
        resources.files(__package__).joinpath("page.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
