"""Walking and rebuilding trees on the host, where their shape can change."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin._base.draws import deal
from jaxmargin.errors import InputError
from jaxmargin.trees.tree import LEAF, Tree

_BLOCK_CELLS = 2**16


@dataclasses.dataclass(frozen=True)
class Sparse:
    """Rows that are mostly zeros, with the few methods of a matrix that a tree needs.

    Every row has equally many entries, so picking a node's rows is a plain `take`.

    Attributes:
      values: The same number of entries for every row; spare ones are 0.
      columns: The feature that each entry belongs to.
      n_dense: The first so many entries are the same features in every row. The others
        are rare features, each of which is 0 or one positive number.
      width: How many features there are.
    """

    values: np.ndarray
    columns: np.ndarray
    n_dense: int
    width: int

    __array_ufunc__ = None  # So that NumPy leaves `array @ self` to this class.

    @classmethod
    def of(cls, x: np.ndarray, rare: np.ndarray) -> "Sparse":
        """The same rows, given a mask of the rare features."""
        row, column = np.nonzero((x != 0) | ~rare)
        order = np.lexsort((rare[column], row))
        row, column = row[order], column[order]
        slot = np.arange(len(row)) - np.searchsorted(row, row)
        values = np.zeros((len(x), slot.max(initial=0) + 1))
        columns = np.full(values.shape, rare.argmax())
        values[row, slot], columns[row, slot] = x[row, column], column
        return cls(values, columns, int(np.count_nonzero(~rare)), len(rare))

    @property
    def shape(self) -> tuple[int, int]:
        """(rows, features)."""
        return len(self), self.width

    @property
    def dense(self) -> np.ndarray:
        """The values of the features that are not rare."""
        return self.values[:, : self.n_dense]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray, axis: Literal[0]) -> "Sparse":
        """The rows with these numbers."""
        values, columns = self.values.take(rows, 0), self.columns.take(rows, 0)
        return Sparse(values, columns, self.n_dense, self.width)

    def __matmul__(self, w: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", self.values, w.take(self.columns))

    def __rmatmul__(self, factors: np.ndarray) -> np.ndarray:
        terms = factors[:, None] * self.values
        return np.bincount(self.columns.ravel(), terms.ravel(), self.width)


Rows = np.ndarray | Sparse
# A question about some rows, each at its own node.
Question = Callable[[np.ndarray, np.ndarray], np.ndarray]


def dots(x: Rows, rows: np.ndarray, w: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """x[row] · w[node], for each row and its own node."""
    if isinstance(x, Sparse):
        x = x.take(rows, 0)
        cells = x.columns + x.width * nodes[:, None]
        return np.einsum("ij,ij->i", x.values, w.take(cells))
    products, size = np.empty(len(rows)), max(256, _BLOCK_CELLS // x.shape[1])
    for first in range(0, len(rows), size):
        block = slice(first, first + size)
        pairs = x.take(rows[block], 0), w.take(nodes[block], 0)
        products[block] = np.einsum("ij,ij->i", *pairs)
    return products


@dataclasses.dataclass(frozen=True)
class Sample:
    """Training rows in float64, each of positive weight, and perhaps their groups."""

    x: Any  # An array; within `accurate`, it may be `Sparse`.
    y: np.ndarray
    weight: np.ndarray
    n_classes: int
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: np.ndarray) -> "Sample":
        """The rows that a mask or a list of row numbers picks."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        x = self.x.take(rows, 0)
        groups = None if self.groups is None else self.groups[rows]
        return Sample(x, self.y[rows], self.weight[rows], self.n_classes, groups)

    def by_frequency(self) -> "Sample":
        """The same rows, with the classes present numbered from the heaviest."""
        totals = np.bincount(self.y, self.weight)
        rank = (-totals).argsort(kind="stable").argsort()
        n_classes = int(np.count_nonzero(totals))
        return Sample(self.x, rank[self.y], self.weight, n_classes, self.groups)

    def folds(self, n: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Masks of up to `n` stratified folds of whole groups. One group gives none."""
        part = deal(self.y, n, rng, groups=self.groups)
        return [held for i in range(n) if 0 < (held := part == i).sum() < len(self)]

    @property
    def likeness(self) -> float:
        """How many rows count as one, since the labels within a group are alike.

        It is the design effect: a group's size if its rows all have one label, and
        about 1 if the groups have the same mix of classes.
        """
        if self.groups is None or not (known := self.groups >= 0).any():
            return 1.0
        y, c = self.y[known], self.n_classes
        group = np.unique(self.groups[known], return_inverse=True)[1]
        counts = np.bincount(group * c + y, minlength=(group.max() + 1) * c)
        counts, shares = counts.reshape(-1, c), np.bincount(y, minlength=c) / len(y)
        between = np.sum((counts - counts.sum(1, keepdims=True) * shares) ** 2)
        return max(1.0, between / (len(y) * (1 - shares @ shares) or 1.0))


def make_sample(
    x: ArrayLike,
    y: ArrayLike | None = None,
    weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Sample:
    """Checks rows, class numbers and weights, and drops the rows of weight 0."""
    x = np.asarray(x, float)
    if x.ndim != 2 or x.size == 0:
        raise InputError(f"x must have the shape (rows, features); got {x.shape}")
    y = np.zeros(len(x), int) if y is None else np.asarray(y)
    weight = np.ones(len(x)) if weight is None else np.asarray(weight, float)
    if {y.shape, weight.shape} != {(len(x),)}:
        raise InputError(f"each of the {len(x)} rows needs one label and one weight")
    if y.dtype.kind not in "iub" or y.min() < 0:
        raise InputError(
            "labels must be class numbers from 0; "
            "np.unique(y, return_inverse=True) makes them"
        )
    if not (np.isfinite(weight) & (weight >= 0)).all() or not weight.any():
        raise InputError("weights must be finite, not negative, and not all zero")
    if (bad := ~np.isfinite(x) & (weight > 0)[:, None]).any():
        row, column = np.argwhere(bad)[0]
        raise InputError(f"row {row}, column {column}: the value is not finite")
    if groups is not None:
        groups = np.asarray(groups)
        if groups.shape != y.shape or groups.dtype.kind not in "iub":
            raise InputError(f"groups must be a whole number for each of {len(x)} rows")
    sample = Sample(x, y.astype(np.intp), weight, int(y.max()) + 1, groups)
    return sample if weight.all() else sample.take(weight > 0)


@dataclasses.dataclass
class Draft:
    """A tree's planes and links, open to change. Children come after their parent."""

    w: np.ndarray
    b: np.ndarray
    children: np.ndarray

    @classmethod
    def of(cls, tree: "Tree | Draft") -> "Draft":
        """A copy of a tree's planes and links."""
        return cls(
            np.array(tree.w, float), np.array(tree.b, float), np.array(tree.children)
        )

    @classmethod
    def leaf(cls, n_features: int) -> "Draft":
        """A tree with no plane."""
        return cls(np.zeros((1, n_features)), np.zeros(1), np.full((1, 2), LEAF))

    @property
    def inner(self) -> np.ndarray:
        """A mask of the nodes that have a plane."""
        return self.children[:, 0] != LEAF

    def levels(self) -> list[np.ndarray]:
        """The inner nodes at each depth."""
        inner, level, levels = self.inner, np.zeros(1, int), []
        while len(level := level[inner[level]]):
            levels.append(level)
            level = self.children[level].ravel()
        return levels

    def sum_up(self, at_leaves: np.ndarray) -> np.ndarray:
        """Gives each inner node the sum of its leaves' entries, in place."""
        for level in reversed(self.levels()):
            at_leaves[level] = at_leaves[self.children[level]].sum(1)
        return at_leaves

    def walk(
        self, at: np.ndarray, rows: np.ndarray, goes_on: Question, is_right: Question
    ) -> None:
        """Moves these rows down from the nodes that they are `at`, in place."""
        links, nodes = self.children.ravel().astype(np.intp), at[rows]
        while len(going := goes_on(rows, nodes).nonzero()[0]):
            rows, nodes = rows[going], nodes[going]
            nodes = at[rows] = links[2 * nodes + is_right(rows, nodes)]

    def descend(self, x: Rows) -> np.ndarray:
        """The leaf that each row reaches."""
        leaves, inner = np.zeros(len(x), np.intp), self.inner
        self.walk(
            leaves,
            np.arange(len(x)),
            lambda rows, nodes: inner[nodes],
            lambda rows, nodes: dots(x, rows, self.w, nodes) + self.b[nodes] >= 0,
        )
        return leaves

    def count(self, sample: Sample, leaves: np.ndarray | None = None) -> np.ndarray:
        """The weight of each class at each node, (nodes, classes)."""
        leaves = self.descend(sample.x) if leaves is None else leaves
        n, c = len(self.b), sample.n_classes
        at_leaves = np.bincount(leaves * c + sample.y, sample.weight, n * c)
        return self.sum_up(at_leaves.reshape(n, c))

    def members(self, leaves: np.ndarray) -> list[np.ndarray]:
        """The rows that pass through each node. The nodes must be in pre-order."""
        order = np.argsort(leaves, kind="stable")
        first = np.searchsorted(leaves[order], np.arange(len(self.b)))
        sizes = self.sum_up(np.bincount(leaves, minlength=len(self.b)))
        return [
            order[i : i + n]
            for i, n in zip(first.tolist(), sizes.tolist(), strict=True)
        ]

    def pre_order(self) -> np.ndarray:
        """The nodes that can be reached, each before its left, then right subtree."""
        order, due, children = [], [0], self.children.tolist()
        while due:
            order.append(node := due.pop())
            due += children[node][::-1] if children[node][0] != LEAF else []
        return np.array(order)

    def renumbered(self) -> "Draft":
        """The nodes that can be reached, in pre-order."""
        order, number = self.pre_order(), np.zeros(len(self.b), np.int32)
        number[order] = np.arange(len(order))
        inner = self.inner[order]
        w, b = self.w[order] * inner[:, None], self.b[order] * inner
        return Draft(w + 0.0, b + 0.0, number[self.children[order]])

    def without_dead_ends(self, reached: np.ndarray) -> "Draft":
        """The tree without the planes that send every row one way."""
        stand_in = np.arange(len(self.b))
        for level in reversed(self.levels()):
            left, right = self.children[level].T
            live = np.where(reached[left], left, right)
            stand_in[level] = np.where(
                reached[left] & reached[right], level, stand_in[live]
            )
        links = np.where(self.children == LEAF, LEAF, stand_in[self.children])
        return Draft(self.w[stand_in], self.b[stand_in], links[stand_in]).renumbered()

    def with_unit_normals(self) -> "Draft":
        """The same planes, such that w·x + b is a distance."""
        length = np.abs(np.hypot.reduce(self.w, axis=1))
        length[length == 0] = 1
        return Draft(self.w / length[:, None], self.b / length, self.children)

    def margins(self, x: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
        """The distance from each plane to the nearest of its rows."""
        margin = np.full(len(self.b), np.nan)
        for node in np.flatnonzero(self.inner):
            if len(rows := members[node]) and (length := np.hypot.reduce(self.w[node])):
                value = x[rows] @ self.w[node] + self.b[node]
                margin[node] = np.abs(value).min() / abs(length)
        return margin

    def tree(self, counts: ArrayLike, margin: np.ndarray | None = None) -> Tree:
        """The finished tree. The nodes must be in pre-order."""
        arrays: dict[str, Any] = vars(self) | {
            "children": self.children.astype(np.int32),
            "counts": np.asarray(counts, float),
            "margin": np.full(len(self.b), np.nan) if margin is None else margin,
        }
        return Tree(**arrays)

    def in_place_of(self, old: Tree, margin: np.ndarray) -> Tree:
        """A tree with these planes, and the leaves of an old one of the same shape."""
        return dataclasses.replace(self.tree(old.counts, margin), shares=old.shares)

    def measured(self, sample: Sample) -> Tree:
        """The finished tree, with the counts and margins of a sample."""
        leaves = self.descend(sample.x)
        margin = self.margins(sample.x, self.members(leaves))
        return self.tree(self.count(sample, leaves), margin)
