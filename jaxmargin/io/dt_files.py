"""OC1's `.dt` tree files.

After a header, each inner node has a line with its path from the root and the class
counts on its two sides, then a line with its plane. A child with no entry is a leaf.

    Training set: iris, Dimensions: 4, Categories: 3

    Root Hyperplane: Left = [50,0,0], Right = [0,50,50]
    1.0 x[3] + -2.45 = 0
"""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxmargin.errors import InputError
from jaxmargin.io.files import read_bytes, write_atomically
from jaxmargin.io.text import decode
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.costs import folded
from jaxmargin.predictors.foreign_trees import in_user_units, tree_of, unscaled
from jaxmargin.trees.structure import Draft
from jaxmargin.trees.tree import LEAF, Tree

_MOST_CELLS = 10**8
_MOST_COUNTED = 10**9  # OC1 keeps a count in a C int.
_NEGLIGIBLE = 2.0**-55
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_HEADER = re.compile(r"Trainingset:.*,Dimensions:(\d{1,9}),Categories:(\d{1,9})")
_COUNTS = rf"\[({_NUMBER}(?:,{_NUMBER})*)\]"
_NODE = re.compile(rf"(Root|[lr]+)Hyperplane:Left={_COUNTS},Right={_COUNTS}")
_TERM = re.compile(rf"({_NUMBER})x\[(\d{{1,9}})\]\+")
_PLANE = re.compile(rf"(?:{_TERM.pattern})*(?P<offset>{_NUMBER})=0")


def write_dt(path: str | os.PathLike[str], classifier: Classifier) -> None:
    """Writes a tree in the user's units, with every digit of its planes.

    Category i is `classifier.classes[i - 1]`. The format has no place for a lone leaf,
    so that becomes a plane that sends every row to the right. Its counts are whole
    numbers, so a weighted tree's are rounded; each leaf keeps its class. Any `costs`
    count as weights.
    """
    tree, draft = tree_of(folded(classifier)), in_user_units(classifier)
    counts = _whole_counts(tree)
    counts = np.pad(counts, ((0, 0), (0, len(classifier.classes) - tree.n_classes)))

    def listed(weights: np.ndarray) -> str:
        return ",".join(map(str, weights.tolist()))

    shape = f"Dimensions: {tree.n_features}, Categories: {counts.shape[1]}"
    lines, paths = [f"Training set: jaxmargin, {shape}", "", ""], {0: ""}
    for node in np.flatnonzero(draft.inner).tolist() or [0]:
        name, (left, right) = paths[node], draft.children[node]
        paths |= {left: f"{name}l", right: f"{name}r"}
        terms = [f"{w!r} x[{i}]" for i, w in enumerate(draft.w[node].tolist(), 1) if w]
        on_left, on_right = listed(counts[left] * (left != LEAF)), listed(counts[right])
        lines += [
            f"{name or 'Root'} Hyperplane: Left = [{on_left}], Right = [{on_right}]",
            " + ".join([*terms, f"{draft.b[node].item()!r} = 0"]),
            "",
        ]
    with write_atomically(Path(path).expanduser()) as file:
        file.write("\n".join([*lines, ""]).encode())


def _whole_counts(tree: Tree) -> np.ndarray:
    """The leaves' weights as integers, and their sums at the inner nodes.

    Weights too light or too heavy to count are first multiplied by a power of 10.
    """
    counts, children = np.asarray(tree.counts, float), np.asarray(tree.children)
    winner, leaves = counts.argmax(1), ~tree.inner
    total = counts[leaves].sum()
    present = leaves[:, None] & (counts > _NEGLIGIBLE * total)
    whole = np.zeros(counts.shape, np.int64)
    if present.any():
        enough = max(0, math.ceil(math.log10(0.5 / counts[present].min())))
        power = min(enough, math.floor(math.log10(_MOST_COUNTED / total)))
        whole[present] = np.maximum(1, np.rint(counts[present] * 10.0**power))
    for leaf in np.flatnonzero(whole.any(1) & (whole.argmax(1) != winner)):
        whole[leaf, winner[leaf]] = whole[leaf].max() + 1
    for node in np.flatnonzero(tree.inner)[::-1]:
        pair = children[node]
        # A reader gives an empty side its parent's class, which must be its own.
        for side, other in (pair, pair[::-1]):
            follows = whole[other].any() and whole[other].argmax() == winner[side]
            if not (whole[side].any() or follows):
                whole[side, winner[side]] = 1
        whole[node] = whole[pair].sum(0)
    return whole


def read_dt(
    path: str | os.PathLike[str], classes: Sequence[object] | None = None
) -> Classifier:
    """Reads a tree. `classes` names its categories, which are otherwise 1, 2, ...

    Raises:
      InputError: The file is damaged; the message names the line.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"there is no tree file at {path}")
    text, _ = decode(read_bytes(path), str(path))
    squeezed = ("".join(line.split()) for line in text.splitlines())
    lines = [(number, line) for number, line in enumerate(squeezed, 1) if line]

    def fault(at: int, cause: str) -> InputError:
        place = f"line {lines[at][0]}" if at < len(lines) else "at its end"
        return InputError(f"{path}, {place}: {cause}")

    def parse(at: int, pattern: re.Pattern[str], example: str) -> re.Match[str]:
        if at >= len(lines) or not (found := pattern.fullmatch(lines[at][1])):
            raise fault(at, f"an OC1 tree has a line like '{example}' here")
        return found

    header = parse(0, _HEADER, "Training set: a, Dimensions: 4, Categories: 3")
    d, c = map(int, header.groups())
    n = max(3, len(lines) | 1)
    if not d or not c or n * (d + c) > _MOST_CELLS:
        raise fault(0, f"{n} nodes of {d} features and {c} classes cannot be held")
    draft = Draft(np.zeros((n + 2, d)), np.zeros(n + 2), np.full((n + 2, 2), LEAF))
    counts, leaves = np.zeros((n + 2, c)), {"": 0}
    for at in range(1, max(2, len(lines)), 2):
        name, *sides = parse(
            at, _NODE, "Root Hyperplane: Left = [5,0], Right = [1,4]"
        ).groups()
        if (name := name.removeprefix("Root")) not in leaves:
            raise fault(
                at, f"node {name or 'Root'} is repeated, or has no parent before it"
            )
        node = leaves.pop(name)
        draft.children[node] = leaves[f"{name}l"], leaves[f"{name}r"] = at, at + 1
        for child, side in enumerate(sides, at):
            values = np.array(side.split(","), float)
            if len(values) != c or not (np.isfinite(values) & (values >= 0)).all():
                raise fault(at, f"each side needs a count for each of {c} categories")
            counts[child] = values
        counts[node] = counts[at] + counts[at + 1]
        draft.b[node] = parse(at + 1, _PLANE, "1.5 x[1] + -2.0 x[3] + 0.5 = 0")[
            "offset"
        ]
        for value, feature in _TERM.findall(lines[at + 1][1]):
            if not 1 <= int(feature) <= d:
                raise fault(at + 1, f"x[{feature}] is not one of the {d} features")
            draft.w[node, int(feature) - 1] += float(value)
        if not np.isfinite([*draft.w[node], draft.b[node]]).all():
            raise fault(at + 1, "a coefficient is too large")

    # A side that no row took follows its parent.
    for node in np.flatnonzero(draft.inner).tolist():
        empty = [child for child in draft.children[node] if not counts[child].any()]
        counts[empty] = counts[node] * 2.0**-60
    if classes is not None and len(classes) != c:
        raise InputError(
            f"{path} has {c} categories, but {len(classes)} classes are given"
        )
    tree = draft.renumbered().tree(counts[draft.pre_order()])
    return unscaled(tree, range(1, c + 1) if classes is None else classes)
