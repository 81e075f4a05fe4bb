"""Reads search tasks from the flags of `visual_search`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxmargin.errors import InputError, check_choice
from jaxmargin.io.readers.pictures import read_pictures
from jaxmargin.visual_search import CONDITIONS, SLOPES, Condition, make_condition
from jaxmargin.visual_search.items import SHAPES, Item, make_items

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"
_SHAPE = r"[^\W\d_][\w-]*"
_ITEM = rf"(?:{_NUMBER}|{_SHAPE}(?:@{_NUMBER})?)"
_ITEMS = rf"{_ITEM}(?:/{_ITEM})*"
_CONDITION = rf"([^\W_][\w-]*):({_ITEMS}):({_ITEMS})(?::({_NUMBER}))?"


def read_shapes(files: Sequence[str]) -> dict[str, Any]:
    """Returns the built-in shapes, and each image file under the stem of its name."""
    shapes: dict[str, Any] = dict(SHAPES)
    for file in files:
        path = Path(file).expanduser()
        if not path.is_file():
            raise InputError(f"there is no image file {file}")
        if path.stem in shapes:
            raise InputError(f"{path.stem} already names a shape; rename {file}")
        if not re.fullmatch(_SHAPE, path.stem):
            raise InputError(
                f"rename {file}: a shape's name starts with a letter, and has only "
                "letters, digits, - and _"
            )
        picture = read_pictures(path, None)
        high, wide, *_ = picture.schema.image_shape or ()
        grey = picture.train.x.reshape(high, wide, -1).mean(2) / 255
        if grey.min() >= 1:
            raise InputError(f"{file} is all white; draw an item dark on white")
        shapes[path.stem] = grey.clip(0, 1)
    return shapes


def read_condition(
    text: str, shapes: Mapping[str, Any]
) -> tuple[str, Condition, float | None]:
    """Parses a condition into its name, its task, and people's slope if that is given.

    The text is one of the paper's letters, or NAME:TARGET:DISTRACTORS[:SLOPE].
    """
    if text in CONDITIONS:
        return text, CONDITIONS[text], SLOPES[text]
    if not (match := re.fullmatch(_CONDITION, text)):
        raise InputError(
            f"a condition is one of {', '.join(CONDITIONS)}, or looks like "
            f"steep:10:-50/50 or TL:T:L@0/90 (name, target, distractors); "
            f"got '{text}'. It has no spaces or commas, / separates its items, and an "
            "image is named without its suffix"
        )
    name, targets, distractors, slope = match.groups()
    condition = make_condition(_items(targets, shapes), _items(distractors, shapes))
    return name, condition, None if slope is None else float(slope)


def _items(text: str, shapes: Mapping[str, Any]) -> list[Item]:
    """Parses items. A bare angle is of the shape named last, or else of a bar."""
    items, shape = [], "bar"
    for angle in text.split("/"):
        if not re.fullmatch(_NUMBER, angle):
            shape, _, angle = angle.partition("@")
            check_choice("a shape", shape, shapes)
        items += make_items(shapes[shape], [float(angle or 0)])
    return items
