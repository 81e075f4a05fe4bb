"""Turning a file's bytes into text."""

import unicodedata

from jaxmargin.errors import InputError


def decode(
    data: bytes, source: str, encoding: str | None = None
) -> tuple[str, list[str]]:
    """Returns a file's text, and a note if it was found not to be UTF-8.

    The bytes are decoded once: in the given `encoding`, or else by Beautiful Soup.
    """
    from bs4 import UnicodeDammit

    notes = []
    if encoding is None:
        found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        text, used = found.unicode_markup or "", found.original_encoding or "utf-8"
        belies_mark = found.detector.sniffed_encoding not in (None, used)
        has_lost_bytes = found.contains_replacement_characters and "\ufffd" in text
        if belies_mark or (has_lost_bytes and "\0" not in text):
            raise InputError(
                f"{source} mixes encodings, or is damaged; give the `encoding` that it "
                "should have, such as utf-8, and the error will name the line"
            )
        if used != "utf-8":
            notes.append(f"read the text as {used}; if that is wrong, give `encoding`")
    else:
        try:
            text = data.decode(encoding)
        except LookupError:
            raise InputError(
                f"`encoding` must be a name such as cp1251 or gbk; got '{encoding}'"
            ) from None
        except UnicodeDecodeError as error:
            line = 1 + max(error.object.count(end, 0, error.start) for end in b"\r\n")
            raise InputError(
                f"{source}, line {line}: this line is not {encoding}; mend it, or give "
                "another `encoding`"
            ) from None
    if "\0" in text:
        raise InputError(
            f"{source} is not a text table, a workbook, a Parquet or Feather file, an "
            "image, an .npz, an .npy or an IDX file; if it is text, give its "
            "`encoding`, or remove its NUL characters"
        )
    # Files that were joined keep their marks, and DOS ends a file with one of its own.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return unicodedata.normalize("NFC", text), notes
