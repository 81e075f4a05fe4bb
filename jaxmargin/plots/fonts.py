"""Drawing the user's text in any script, with whatever fonts are installed."""

import contextlib
import functools
import itertools
import logging
import zlib
from collections.abc import Callable, Iterator
from typing import ParamSpec

from matplotlib import font_manager, rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.text import Text

P = ParamSpec("P")

_LOG = logging.getLogger(__name__)
# One has a box for every character; the others put symbols in the place of letters.
_NOT_FOR_TEXT = "Last Resort", "LastResort", ".LastResort", "cm", "STIXSize", "STIXNon"


def readable(text: str) -> str:
    """Replaces each word that no font can draw by a tag such as [732B]."""
    if text.isascii():
        return text
    runs = itertools.groupby(text, lambda character: _family(character) is None)
    return "".join((_tag if lost else str)("".join(run)) for lost, run in runs)


def families(text: str) -> list[str]:
    """Lists the default font families, and then any others that the text needs."""
    needed = filter(None, map(_family, text))
    return list(dict.fromkeys([*rcParams["font.family"], *needed]))


def use_fonts(artist: Artist) -> None:
    """Gives every text of a figure or its axes the fonts that it needs."""
    for axis in artist.findobj(Axis):  # Its labels are made anew when it is drawn.
        needed = families("".join(label.get_text() for label in axis.get_ticklabels()))
        if needed != families(""):
            axis.set_tick_params(labelfontfamily=needed)
    for text in artist.findobj(Text):
        if not text.get_text().isascii():
            text.set_text(readable(text.get_text()))
            needed = text.get_fontfamily() + families(text.get_text())
            text.set_fontfamily(list(dict.fromkeys(needed)))


def with_fonts(plot: Callable[P, Axes]) -> Callable[P, Axes]:
    """Decorates a plot, so that the text on its axes gets the fonts that it needs."""

    @functools.wraps(plot)
    def plot_with_fonts(*args: P.args, **kwargs: P.kwargs) -> Axes:
        ax = plot(*args, **kwargs)
        use_fonts(ax)
        return ax

    return plot_with_fonts


@functools.cache
def _tag(word: str) -> str:
    """Makes a word's tag, which is the same in every figure, and warns of it once."""
    code = (
        ord(word) if len(word) == 1 else zlib.crc32(word.encode(errors="replace")) >> 12
    )
    _LOG.warning(
        f"warning: figures show '{word}' as [{code:04X}], since no installed font has "
        "it; the Noto fonts have most scripts"
    )
    return f"[{code:04X}]"


def _family(character: str) -> str | None:
    """Finds a font family that has the character, or "" if a default one has it."""
    return "" if character.isascii() else _search(character, *rcParams["font.family"])


@functools.cache
def _search(character: str, *usual: str) -> str | None:
    for family in itertools.chain(usual, _installed()):
        path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        if font_manager.get_font(path).get_char_index(ord(character)):
            return "" if family in usual else family
    return None


def _installed() -> Iterator[str]:
    """The families that have an upright face of normal weight; sans serif first."""
    _add_new_fonts()
    names = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.style == "normal" and font.weight in (400, "normal")
        if not font.name.startswith(_NOT_FOR_TEXT)
    }
    yield from sorted(names, key=lambda name: ("Sans" not in name, name))


@functools.cache
def _add_new_fonts() -> None:
    """Adds the fonts that were installed after matplotlib cached its list."""
    known = {font.fname for font in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - known):
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # A bitmap font.
            font_manager.fontManager.addfont(path)
