"""Turning a file's bytes into text."""

import re
import unicodedata

from jaxmargin.errors import InputError


def decode(
    data: bytes, source: str, encoding: str | None = None
) -> tuple[str, list[str]]:
    """The text, and a note of its encoding if that was a guess and is not UTF-8."""
    from bs4 import UnicodeDammit

    if encoding is not None:
        text, notes = _as_declared(data, encoding, source), []
    else:
        found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        text, used = found.unicode_markup or "", found.original_encoding or "utf-8"
        if (marked := found.detector.sniffed_encoding) not in (None, used):
            _as_declared(data, str(marked), source)  # It raises, naming the line.
        if found.contains_replacement_characters:
            _as_declared(data, "utf-8", source)
        notes = [f"read the text as {used}; if that is wrong, give `encoding`"]
        notes *= used != "utf-8"
    if "\0" in text:
        raise InputError(
            f"{source} is not a text table, a workbook, a Parquet file, an image, an "
            ".npz, an .npy or an IDX file; if it is text, give its `encoding`"
        )
    # Files that were joined keep their marks, and DOS ends a file with one of its own.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return unicodedata.normalize("NFC", text), notes


def _as_declared(data: bytes, encoding: str, source: str) -> str:
    try:
        return data.decode(encoding)
    except LookupError:
        raise InputError(
            f"`encoding` must be a name such as cp1251 or gbk; got '{encoding}'"
        ) from None
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(encoding, "replace")
        line = 1 + len(re.findall(r"\r\n|\r|\n", before))
        raise InputError(
            f"{source}, line {line}: this line is not {encoding}, as the file is taken "
            "to be; mend it, or give another `encoding`"
        ) from None
