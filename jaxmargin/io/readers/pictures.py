"""Image files: a folder with a subfolder for each class, or images with no labels."""

import collections
import contextlib
import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin.data import limits
from jaxmargin.data.dataset import Dataset, Rows, Schema
from jaxmargin.data.values import to_labels
from jaxmargin.errors import InputError

SUFFIXES = ".png .jpg .jpeg .bmp .gif .tif .tiff .webp .pgm .ppm .pbm .pnm".split()  # noqa: SIM905

_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
_GREY = "1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L"
_LARGEST_SIDE = 128
_SHRUNK_SIDE = 64


def is_picture(path: Path) -> bool:
    """Whether a file is named as an image."""
    return path.suffix.lower() in SUFFIXES


def read_pictures(path: Path, shape: Sequence[int] | None) -> Dataset:
    """Reads one image, or a folder of them, as rows of pixels from 0 to 255.

    Args:
      path: If it has subfolders `train` and `test`, those are the two parts.
      shape: The height, width and any channels to bring the images to. By default
        their commonest size, with large ones shrunk; and colour, if any has it.
    """
    folders = {p.name.lower(): p for p in _entries(path) if p.is_dir()}
    split = {"train", "test"} <= folders.keys()
    roots = [folders["train"], folders["test"]] if split else [path]
    found = [sorted(_files(root)) for root in roots]
    parts = [[file for file in files if is_picture(file)] for files in found]
    for root, files in zip(roots, parts, strict=True):
        if not files:
            raise InputError(
                f"{root} holds no images, nor IDX files such as "
                "train-images-idx3-ubyte.gz"
            )
    notes = []
    if others := [file for files in found for file in files if not is_picture(file)]:
        notes.append(
            f"passed over {len(others)} other file(s), such as {others[0].name}"
        )
    if split and (unused := sorted(folders.keys() - {"train", "test"})):
        notes.append(f"passed over the folder(s) {', '.join(unused)}")

    sizes, grey = zip(*map(_header, parts[0]), strict=True)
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
    rows = [_rows(*part, size, channels) for part in zip(roots, parts, strict=True)]
    schema = Schema(
        n_features=rows[0].x.shape[1], image_shape=(*size, 3) if channels == 3 else size
    )
    test = rows[1] if split else None
    return Dataset(train=rows[0], test=test, schema=schema, notes=tuple(notes))


def _entries(path: Path) -> list[Path]:
    entries = path.iterdir() if path.is_dir() else ()
    return [p for p in entries if not p.name.startswith((".", "__MACOSX"))]


def _files(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:  # A link may lead back up.
        for entry in _entries(path):
            yield from _files(entry, above | {real})


def _rows(root: Path, files: list[Path], size: tuple[int, ...], channels: int) -> Rows:
    places = [f.relative_to(root if root.is_dir() else root.parent) for f in files]
    # An image outside every subfolder has no label, which training then reports.
    labels = [place.parts[0] if place.parts[1:] else "" for place in places]
    x = np.empty((len(files), math.prod(size) * channels), np.float32)
    for row, file in zip(x, files, strict=True):
        row[:] = _pixels(file, size, channels).ravel()
    return Rows(
        x=x,
        y=to_labels(labels) if any(labels) else None,
        source=str(root),
        files=np.array([place.as_posix() for place in places]),
    )


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(file, formats=_FORMATS) as image:
                yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(
            f"{file} has over the limit of {Image.MAX_IMAGE_PIXELS:,} pixels"
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{file} is damaged, or is no image: {error}") from error


def _header(file: Path) -> tuple[tuple[int, ...], bool]:
    """The upright height and width, and whether the image is grey."""
    with _opened(file) as image:
        turned = image.getexif().get(0x0112) in (5, 6, 7, 8)
        grey = image.mode in _GREY
        if not grey:  # Many programs save grey pictures as colour.
            grey = not np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any()
        return image.size if turned else image.size[::-1], grey


def _pixels(file: Path, size: tuple[int, ...], channels: int) -> np.ndarray:
    from PIL import Image, ImageOps

    with _opened(file) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):  # Converting would clip them at 255.
            deep = image.mode != "F"
            values = np.asarray(image, np.float32) / (257 if deep else 1)
            image = Image.fromarray(values)
        else:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
            image = image.convert("RGB" if channels == 3 else "L")
        pixels = np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))
    return np.broadcast_to(pixels.reshape(*size, -1), (*size, channels))
