"""A tree as text: indented rules, or Graphviz."""

import numpy as np

from jaxmargin.errors import check_count
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.conditions import condition_text
from jaxmargin.predictors.costs import folded
from jaxmargin.predictors.foreign_trees import in_user_units, tree_of

_DEEPEST_INDENT = 30


def node_classes(classifier: Classifier) -> np.ndarray:
    """The class number of a row that ends at each node, by any costs."""
    return np.asarray(tree_of(folded(classifier)).counts).argmax(1)


def node_texts(
    classifier: Classifier,
    digits: int | None,
    joint: str = " ",
    most_terms: int | None = None,
) -> list[str]:
    """Each inner node's condition for going left, and each leaf's label and weight.

    `condition_text` describes the arguments.
    """
    tree, draft = tree_of(classifier), in_user_units(classifier)
    inner, weights = draft.inner, np.asarray(tree.counts)
    numbers = node_classes(classifier)
    if digits is not None:
        digits = check_count("digits", digits)

    def text(node: int) -> str:
        if inner[node]:
            plane = draft.w[node], draft.b[node]
            return condition_text(classifier, *plane, digits, joint, most_terms)
        counts, label = weights[node], classifier.classes[numbers[node]]
        return f"{label} ({counts[numbers[node]]:.6g} of {counts.sum():.6g})"

    return [text(node) for node in range(len(draft.b))]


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
