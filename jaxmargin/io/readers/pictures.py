"""Image files: a folder with a subfolder for each class, or images with no labels."""

import collections
import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.data.values import to_labels
from jaxmargin.errors import InputError
from jaxmargin.io.readers.split_folders import find_split

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

SUFFIXES = ".png .jpg .jpeg .bmp .gif .tif .tiff .webp .pgm .ppm .pbm .pnm".split()  # noqa: SIM905

_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
_GREY = "1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L"
_LARGEST_SIDE = 128
_SHRUNK_SIDE = 64
_UNIT_RANGE = 2  # Resampling takes pixels that were from 0 to 1 a little over 1.


class _Header(NamedTuple):
    """An image's upright height and width; and its largest value, if it has floats."""

    size: tuple[int, ...]
    grey: bool
    pages: int
    peak: float | None


def is_picture(path: Path) -> bool:
    """Whether a file is named as an image."""
    return path.suffix.lower() in SUFFIXES


def holds_pictures(folder: Path) -> bool:
    """Whether there is an image anywhere below a folder."""
    return any(map(is_picture, files_below(folder)))


def read_pictures(
    path: Path, shape: Sequence[int] | None, *, keep_unlabelled: bool = False
) -> Dataset:
    """Reads one image, or a folder of them, as rows of pixels from 0 to 255.

    Args:
      path: If its subfolders are a split, such as `train` and `val`, those are the
        two parts.
      shape: The height, width and any channels to bring the images to. By default
        their commonest size, with large ones shrunk; and colour, if any has it.
      keep_unlabelled: Whether to hold out a test folder that has no classes, although
        the training folder has. Such images can be predicted, but not scored.
    """
    found = sorted(files_below(path))
    pictures = [file for file in found if is_picture(file)]
    if not pictures:
        raise InputError(
            f"{path} holds no images, nor Parquet or Feather files, nor IDX files such "
            "as train-images-idx3-ubyte.gz"
        )
    roots, split_notes = find_split(path, pictures, keep_unlabelled)
    parts = [[f for f in pictures if f.is_relative_to(root)] for root in roots]
    notes = []
    if others := [file for file in found if not is_picture(file)]:
        notes.append(
            f"passed over {len(others)} other file(s), such as {others[0].name}"
        )
    if empty := _without_pictures(path, roots):
        notes.append(f"passed over the folder(s) with no images: {', '.join(empty)}")

    headers = {file: _header(file) for part in parts for file in part}
    if paged := [file for file, header in headers.items() if header.pages > 1]:
        notes.append(
            f"read only the first page of {len(paged)} image(s) that have several, "
            f"such as {paged[0].name}"
        )
    # One factor for all, so that a dark image stays darker than the others.
    peaks = [header.peak for header in headers.values() if header.peak is not None]
    gain = 255 if peaks and max(peaks) < _UNIT_RANGE else 1
    if peaks:
        span = "0 to 255" if gain == 1 else "0 to 1"
        notes.append(f"took the floats of {len(peaks)} image(s) to run from {span}")
    sizes, grey, *_ = zip(*map(headers.__getitem__, parts[0]), strict=True)
    size = collections.Counter(sizes).most_common(1)[0][0]
    if shape is not None:
        size = shape[0], shape[1]
    elif max(size) > _LARGEST_SIDE:
        size = tuple(max(1, round(side * _SHRUNK_SIDE / max(size))) for side in size)
    channels = shape[2] if shape and shape[2:] else 1 if all(grey) else 3
    if channels not in (1, 3):
        raise InputError(f"image files give 1 or 3 channels, and not {channels}")
    if resized := sum(own != size for own in sizes):
        notes.append(f"resized {resized} image(s) to {size[0]}x{size[1]}")
    limits.check_cells(sum(map(len, parts)), math.prod(size) * channels, path)
    rows = [
        _rows(*part, size, channels, gain) for part in zip(roots, parts, strict=True)
    ]
    schema = Schema(
        n_features=rows[0].x.shape[1], image_shape=(*size, 3) if channels == 3 else size
    )
    test = rows[1] if rows[1:] else None
    return Dataset(
        train=rows[0], test=test, schema=schema, notes=(*notes, *split_notes)
    )


def _without_pictures(path: Path, roots: Sequence[Path]) -> list[str]:
    """The folders that would be classes, or parts of a split, if they had images."""
    folders = (p for root in {path, *roots} for p in _entries(root) if p.is_dir())
    empty = (p for p in folders if not holds_pictures(p))
    return sorted(p.relative_to(path).as_posix() for p in empty)


def _entries(path: Path) -> list[Path]:
    entries = path.iterdir() if path.is_dir() else ()
    return [p for p in entries if not p.name.startswith((".", "__MACOSX"))]


def files_below(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file at or below a path, but for hidden ones."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # A link may lead back up.
        for entry in _entries(path):
            yield from files_below(entry, above | {real})


def _rows(
    root: Path, files: list[Path], size: tuple[int, ...], channels: int, gain: int
) -> Rows:
    places = [f.relative_to(root if root.is_dir() else root.parent) for f in files]
    # An image outside every subfolder has no label, which training then reports.
    labels = [place.parts[0] if place.parts[1:] else "" for place in places]
    x = np.empty((len(files), math.prod(size) * channels), np.float32)
    for row, file in zip(x, files, strict=True):
        row[:] = _pixels(file, size, channels, gain).ravel()
    return Rows(
        x=x,
        y=to_labels(labels) if any(labels) else None,
        source=str(root),
        files=np.array([place.as_posix() for place in places]),
    )


@contextlib.contextmanager
def _opened(file: Path) -> Iterator["Picture"]:
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            # Given a path, Pillow maps a plain TIFF, and garbles one that is turned.
            with file.open("rb") as data, Image.open(data, formats=_FORMATS) as image:
                yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(
            f"{file} has over the limit of {Image.MAX_IMAGE_PIXELS:,} pixels"
        ) from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{file} is damaged, or is no image") from error
    except (OSError, SyntaxError, TypeError, ValueError, EOFError) as error:
        raise InputError(f"{file} is damaged, or is no image: {error}") from error


def _header(file: Path) -> _Header:
    from PIL import ImageOps

    with _opened(file) as image:
        pages = getattr(image, "n_frames", 1)
        # Whether a turned image's size is upright before this depends on its format.
        if image.getexif().get(0x0112) in (5, 6, 7, 8):
            image = ImageOps.exif_transpose(image)
        grey, peak = image.mode in _GREY, None
        if not grey:  # Many programs save grey pictures as colour.
            grey = not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
        if image.mode == "F":
            values = np.asarray(image)
            peak = float(values.max(initial=0, where=np.isfinite(values)))
        return _Header(image.size[::-1], grey, pages, peak)


def _pixels(file: Path, size: tuple[int, ...], channels: int, gain: int) -> np.ndarray:
    from PIL import Image, ImageOps

    with _opened(file) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # Converting would clip them at 255.
            values = np.asarray(image, np.float32)
            image = Image.fromarray(
                values * gain if image.mode == "F" else values / 257
            )
        else:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("RGB" if channels == 3 else "L")
        pixels = np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))
    return np.broadcast_to(pixels.reshape(*size, -1), (*size, channels))
