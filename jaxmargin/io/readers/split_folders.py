"""Which folders of images are the parts of a split, and which are classes.

A name alone cannot tell, since a class may be called `train`. What the folders hold,
and what lies beside them, decides.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from jaxmargin.errors import InputError

_TRAIN, _VALIDATION, _TEST = range(3)
_ROLES = {
    _TRAIN: "train|training|trainval|trn|tr|learn|learning",
    _VALIDATION: "val|valid|validate|validation|dev|eval|evaluation|holdout|heldout",
    _TEST: "test|testing|tst|te",
}
_FILLER = "(?:data)?(?:set)?s?|images?|imgs?|split|dir|folder|files"


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Part:
    """A folder that is named as a part of a split.

    Attributes:
      folder: The folder with that name.
      root: The folder that holds its classes, as in `seg_train/seg_train`.
      role: Training, validation or test.
      stem: The other words of its name.
      classes: The names of the subfolders that hold images.
    """

    folder: Path
    root: Path
    role: int
    stem: tuple[str, ...]
    classes: frozenset[str]


def find_split(
    path: Path, pictures: Sequence[Path], keep_unlabelled: bool
) -> tuple[list[Path], list[str]]:
    """The folder of training images, then any of held-out ones; and notes on that.

    Args:
      path: The folder that the user named.
      pictures: Every image below it.
      keep_unlabelled: Whether a test folder is of use without classes.
    """
    inside = _by_subfolder(path, pictures)
    parts = [part for item in inside.items() if (part := _as_part(*item))]
    if len(inside) == 1 and not parts:  # An archive may unpack into one more folder.
        ((only, own),) = inside.items()
        roots, notes = find_split(only, own, keep_unlabelled)
        if len(roots) > 1 and len(own) == len(pictures):
            return roots, notes
    if not parts:
        held = [{sub.name for sub in _by_subfolder(*item)} for item in inside.items()]
        alike = len(held) > 1 and all(own == held[0] and len(own) > 1 for own in held)
        doubt = (
            f"took {_names(inside)} for classes, though they hold the same folders; if "
            "they are parts of a split, give them as the data and the test data"
        )
        return [path], [doubt] * alike
    parts.sort(key=lambda part: (part.role, not part.classes, part.stem))
    first, alone = parts[0], len(parts) == len(inside)
    later = [part for part in parts if part.role > first.role]
    if not _is_split(first, later, parts, alone):
        doubt = f"took {first.folder.name} for a class, and not a part of a split"
        return [path], [doubt] * (first.role == _TRAIN and len(first.classes) > 1)
    rivals = [p for p in parts[1:] if p.role == first.role and p.classes]
    if rivals and first.stem:
        raise InputError(
            f"{path} holds both {first.folder.name} and {rivals[0].folder.name}; "
            "give the path of one of them"
        )

    def is_labelled(part: _Part) -> bool:
        # Unlabelled images often lie in one subfolder, such as `test/unknown`.
        return len(part.classes) > 1 or bool(part.classes & first.classes)

    later.sort(key=lambda part: (-part.role, part.stem != first.stem))
    wanted = bool(first.classes) and not keep_unlabelled
    unlabelled = [part for part in later if wanted and not is_labelled(part)]
    used = [first, *[part for part in later if part not in unlabelled][:1]]
    notes = [f"read the images in {first.folder.name}"]
    if used[1:]:
        notes[0] += f", and held out those in {used[1].folder.name}"
    if unlabelled:
        names = _names([part.folder for part in unlabelled])
        notes.append(f"passed over {names}, whose images are not in class folders")
    if unused := inside.keys() - {part.folder for part in used + unlabelled}:
        notes.append(f"passed over the folder(s) {_names(unused)}")
    if loose := len(pictures) - sum(map(len, inside.values())):
        notes.append(f"passed over {loose} image(s) outside those folders")
    return [part.root for part in used], notes


def _is_split(
    first: _Part, later: Sequence[_Part], parts: Sequence[_Part], alone: bool
) -> bool:
    """`alone` says that every folder of images is named as a part."""
    if not first.classes:  # Either images without labels, or a class of trains.
        return alone and bool(later) and all(p.stem == first.stem for p in parts)
    if alone:
        return True
    return first.role == _TRAIN and any(
        part.stem == first.stem or len(part.classes & first.classes) > 1
        for part in later
    )


def _as_part(folder: Path, pictures: Sequence[Path]) -> _Part | None:
    if (named := read_name(folder.name)) is None:
        return None
    root, inside = folder, _by_subfolder(folder, pictures)
    if len(inside) == 1:  # Unpacking an archive often repeats the folder's name.
        ((only, own),) = inside.items()
        if read_name(only.name) == named and len(own) == len(pictures):
            root, inside = only, _by_subfolder(only, own)
    classes = frozenset(subfolder.name for subfolder in inside)
    return _Part(
        folder=folder, root=root, role=named[0], stem=named[1], classes=classes
    )


def read_name(name: str) -> tuple[int, tuple[str, ...]] | None:
    """The role in a name such as `seg_train`, `TestSet` or `val2017`, and the rest."""
    for spaced in (name, re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)):
        words = re.findall(r"[^\W\d_]+", spaced.lower())
        for role, names in _ROLES.items():
            own = re.compile(f"(?:{_FILLER})(?:{names})(?:{_FILLER})")
            if any(map(own.fullmatch, words)):
                rest = (word for word in words if not own.fullmatch(word))
                return role, tuple(w for w in rest if not re.fullmatch(_FILLER, w))
    return None


def _by_subfolder(root: Path, files: Sequence[Path]) -> Mapping[Path, list[Path]]:
    found: dict[str, list[Path]] = {}
    depth = len(root.parts)
    for file in files:
        if len(file.parts) > depth + 1:
            found.setdefault(file.parts[depth], []).append(file)
    return {root / name: own for name, own in found.items()}


def _names(folders: Collection[Path]) -> str:
    return ", ".join(sorted(folder.name for folder in folders))
