"""The per-user cache, and checksummed downloads into it."""

import contextlib
import dataclasses
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxmargin.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class RemoteFile:
    """A file of a named data set: its place in the data folder, source and checksum.

    The source is None if its publisher has withdrawn the file.
    """

    path: str
    url: str | None
    sha256: str


def cache_folder() -> Path:
    """The platform's cache folder for this user and this project."""
    import pooch

    return Path(pooch.os_cache("jaxmargin"))


def data_folder() -> Path:
    """`$JAXMARGIN_DATA` if that is set, and otherwise a folder in the cache."""
    chosen = os.environ.get("JAXMARGIN_DATA")
    return Path(chosen).expanduser() if chosen else cache_folder() / "data"


def fetch(file: RemoteFile) -> Path:
    """The path of a checked copy of the file, which is downloaded if there is none."""
    import pooch
    import requests

    path = data_folder() / file.path
    if path.exists():
        # Someone may have put this file here by hand, so it is never replaced.
        if pooch.file_hash(str(path)) != file.sha256:
            raise InputError(
                f"{path} does not match its checksum; delete it to download it again, "
                "or give its path in place of the set's name to use it as it is"
            )
        return path
    if file.url is None:
        raise InputError(
            f"cannot get {path.name}: its publisher has withdrawn it; if you have a "
            f"copy, put it at {path}, or give its path in place of the set's name"
        )

    def download(url: str, partial: str, _: object) -> None:
        print(f"Downloading {url}", file=sys.stderr)
        # Otherwise a server may pack a .gz file again, or have it unpacked on arrival.
        headers = {"Accept-Encoding": "identity"}
        pooch.HTTPDownloader(progressbar=True, headers=headers)(url, partial, None)

    try:
        with _quiet(pooch.get_logger()):
            pooch.retrieve(
                file.url, file.sha256, path.name, path.parent, downloader=download
            )
    except requests.HTTPError as error:
        cause = f"the server answered {getattr(error.response, 'status_code', error)}"
    except requests.exceptions.ChunkedEncodingError:
        cause = "the download was cut off"
    except requests.RequestException:
        cause = "the server cannot be reached"
    except OSError as error:
        cause = f"it cannot be written there ({error.strerror or 'no permission'})"
    except ValueError:
        cause = "the download does not match its checksum"
    else:
        return path
    raise InputError(
        f"cannot get {path.name}: {cause}; download {file.url} and put it at {path}, "
        f"or set JAXMARGIN_DATA to a folder that holds {file.path}"
    )


@contextlib.contextmanager
def _quiet(logger: logging.Logger) -> Iterator[None]:
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled
