"""The ways in which a tree can give a row another label: the other classes' leaves."""

import numpy as np

from jaxmargin.certify.moves import Floats, Ints, Moves
from jaxmargin.certify.polytopes import Sides
from jaxmargin.trees.tree import Tree


class Leaves:
    """A tree's leaves, each with the planes on its path.

    Attributes:
      label: Each leaf's class, (leaves,).
      planes: The nodes on its path, (leaves, depth).
      signs: 1 where the path goes left, -1 where it goes right, and 0 past its end.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree, children = tree, np.asarray(tree.children)
        parent, sign = np.zeros((2, len(children)), int)
        for side, toward in zip(children[tree.inner].T, (1, -1), strict=True):
            parent[side], sign[side] = np.flatnonzero(tree.inner), toward
        nodes = [np.flatnonzero(~tree.inner)]
        self.label = np.asarray(tree.counts)[nodes[0]].argmax(1)
        while (above := parent[nodes[-1]]).any():
            nodes.append(above)
        self.planes, self.signs = parent[nodes].T, sign[nodes].T


class TreeRivals:
    """The `Rivals` of a block of rows."""

    def __init__(self, leaves: Leaves, moves: Moves) -> None:
        self.leaves, self.moves, self.classes = leaves, moves, leaves.label
        self.sides = sides = Sides(leaves.tree.w, leaves.tree.b, moves)
        self.cells = (leaves.planes.shape[1] + 8) * len(moves.gain)
        # A leaf is no nearer than the furthest plane that lies in the way to it.
        screen = np.zeros((len(moves.x), len(leaves.label)))
        reached = np.ones(screen.shape, bool)
        for planes, signs in zip(leaves.planes.T, leaves.signs.T, strict=True):
            in_the_way = sides.sign[:, planes] == signs
            np.maximum(screen, sides.distance[:, planes], out=screen, where=in_the_way)
            reached &= ~in_the_way
        screen[leaves.label == leaves.label[reached.argmax(1), None]] = np.inf
        self.screen = np.where(np.isfinite(moves.x).all(1)[:, None], screen, np.nan)

    def bound(self, rows: Ints, rivals: Ints, cap: Floats) -> Floats:
        path = self.leaves.planes[rivals], self.leaves.signs[rivals]
        return np.maximum(self.sides.bound(rows, *path, cap), self.screen[rows, rivals])

    def attack(self, rows: Ints, rivals: Ints, cap: Floats) -> list[Floats]:
        path = self.leaves.planes[rivals], self.leaves.signs[rivals]
        return [self.sides.reach(rows, *path, cap)]
