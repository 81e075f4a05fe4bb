"""A tree as text: indented rules, or Graphviz."""

import numpy as np

from jaxmargin.errors import check_count
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.foreign_trees import in_user_units, tree_of

_DEEPEST_INDENT = 30


def node_texts(
    classifier: Classifier,
    digits: int | None,
    joint: str = " ",
    most_terms: int | None = None,
) -> list[str]:
    """Each inner node's condition for going left, and each leaf's label and weight.

    Numbers get `digits` significant digits, or all with None. A threshold gets more
    where the data lies far from 0 compared with its spread. Past the `most_terms`
    weightiest terms, the others are only counted.
    """
    tree, draft = tree_of(classifier), in_user_units(classifier)
    scaling, names = classifier.scaling, classifier.schema.feature_names
    levels = classifier.schema.levels or [None] * len(names)
    names = tuple(
        n if c is None else f"({n})" for n, c in zip(names, levels, strict=True)
    )
    if digits is not None:
        digits = check_count("digits", digits)
    spread = 1 / np.where(scaling.gain > 0, scaling.gain, np.inf)

    def condition(w: np.ndarray, b: float) -> str:
        far = np.abs(w) @ np.abs(scaling.offset) / (np.abs(w) @ spread or 1)
        more = int(np.log10(max(far, 1)))

        def number(value: float) -> str:
            exact = digits is None or digits + more > 15
            return repr(float(value)) if exact else f"{value:.{(digits or 0) + more}g}"

        if digits is not None:  # A term far below the last digit shown is clutter.
            effect = np.abs(w) * spread
            slight = (effect > 0) & (effect < effect.max() * 0.01 * 0.1**digits)
            w, b = w * ~slight, b + (w * slight) @ scaling.offset
        used = np.flatnonzero(w)
        if len(used) == 1:
            name, factor = names[used[0]], w[used[0]]
            return f"{name} {'<' if factor > 0 else '>'} {number(-b / factor + 0)}"
        shown = np.sort(used[np.argsort(-(np.abs(w) * spread)[used])[:most_terms]])
        terms = [
            f"{'-+'[int(w[i] > 0)]} {number(abs(w[i]))} * {names[i]}" for i in shown
        ]
        terms += [f"+ {len(used) - len(shown)} more"] * (len(shown) < len(used))
        total = joint.join(terms).replace(" ", "", 1).removeprefix("+") or "0"
        return f"{total}{joint}< {number(-b + 0)}"

    def verdict(counts: np.ndarray) -> str:
        label = classifier.classes[counts.argmax()]
        return f"{label} ({counts.max():.6g} of {counts.sum():.6g})"

    counts = np.asarray(tree.counts)
    return [
        condition(draft.w[node], draft.b[node]) if inner else verdict(counts[node])
        for node, inner in enumerate(draft.inner)
    ]


def to_rules(classifier: Classifier, digits: int | None = 4) -> str:
    """The tree as nested rules, with feature names, in the user's units.

    A leaf shows its label, and the training weight of that label and of all. With
    `digits=None` every digit is shown, and the rules agree with the tree on all rows
    but those within rounding of a plane.
    """
    texts = [" ".join(text.splitlines()) for text in node_texts(classifier, digits)]
    children = np.asarray(tree_of(classifier).children).tolist()
    lines, due = [], [(0, 0, False)]

    def write(depth: int, text: str) -> None:
        deep = f"({depth}) " * (depth > _DEEPEST_INDENT)
        lines.append("    " * min(depth, _DEEPEST_INDENT) + deep + text)

    while due:
        node, depth, otherwise = due.pop()
        left, right = children[node]
        if left:
            write(depth, f"{'elif' if otherwise else 'if'} {texts[node]}:")
            due += [(right, depth, True), (left, depth + 1, False)]
        elif otherwise:
            write(depth, "else:")
            write(depth + 1, texts[node])
        else:
            write(depth, texts[node])
    return "\n".join(lines)


def to_graphviz(classifier: Classifier, digits: int | None = 4) -> str:
    """The tree in the DOT language, with the same text as `to_rules`."""
    children = np.asarray(tree_of(classifier).children).tolist()
    lines = ["digraph tree {", "  node [shape=box];"]
    escapes = str.maketrans(
        {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "", "&": "&amp;"}
    )
    for node, text in enumerate(node_texts(classifier, digits, "\n")):
        left, right = children[node]
        style = "" if left else ", style=rounded"
        lines.append(f'  {node} [label="{text.translate(escapes)}"{style}];')
        if left:
            lines.append(f'  {node} -> {left} [label="yes"];')
            lines.append(f'  {node} -> {right} [label="no"];')
    return "\n".join([*lines, "}", ""])
