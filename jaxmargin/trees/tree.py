"""A perceptron decision tree as arrays, and its jitted prediction."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, call_in_precision, divide, map_blocks
from jaxmargin._base.containers import container, stored
from jaxmargin.errors import InputError, check_single
from jaxmargin.margins import clearance

LEAF = 0  # No node has the root as a child.


@stored("Tree")
@container
class Tree:
    """A binary tree with a plane at each inner node. w·x + b < 0 goes left.

    Nodes are in pre-order, from the root at 0. The methods compute in the tree's own
    type, and work under `jit` and `vmap`; for a float64 tree, those need
    `jax.enable_x64(True)` around them, and without it they return NumPy arrays.

    Attributes:
      w: Normals, (nodes, features); zero at a leaf.
      b: Offsets, (nodes,).
      children: The left and right child, (nodes, 2); 0 at a leaf.
      counts: The training weight of each class that reached the node, (nodes, classes).
        A leaf predicts its heaviest class, and the lowest of a tie.
      margin: The distance from the plane to the nearest training row that reached it,
        (nodes,). It is NaN at a leaf, and where the rows are not known.
      shares: The probabilities of a row that ends at the node, (nodes, classes), as
        from `shrink`. Without them, they are the frequencies in `counts`.
    """

    w: Array
    b: Array
    children: Array
    counts: Array
    margin: Array
    shares: Array | None = None

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self.w.shape[1]

    @property
    def n_classes(self) -> int:
        """One more than the highest class number."""
        return self.counts.shape[1]

    @property
    def n_leaves(self) -> int:
        """One more than the number of planes."""
        return (len(self.b) + 1) // 2

    @property
    def inner(self) -> np.ndarray:
        """A mask of the nodes that have a plane."""
        return np.asarray(self.children)[:, 0] != LEAF

    @property
    def depth(self) -> int:
        """The most planes on any path."""
        children, depths = np.asarray(self.children), np.zeros(len(self.b), int)
        for node in np.flatnonzero(self.inner):
            depths[children[node]] = depths[node] + 1
        return int(depths.max())

    @property
    def dtype(self) -> np.dtype:
        """The type that the tree computes in."""
        return self.w.dtype

    def apply(self, x: ArrayLike) -> Array:
        """Finds the leaf that each row reaches.

        Args:
          x: Rows in the units that the tree was grown in, (rows, features).

        Returns:
          The leaves' node numbers, (rows,).
        """
        return self._follow(x, None).leaf

    def predict(self, x: ArrayLike) -> Array:
        """Gives each row the heaviest class of its leaf.

        Args:
          x: Rows in the units that the tree was grown in, (rows, features).

        Returns:
          Class numbers, (rows,). A row that is not finite gets -1.
        """
        return self._follow(x, None).label

    def probabilities(self, x: ArrayLike) -> Array:
        """Gives each row the probabilities of its leaf.

        Args:
          x: Rows in the units that the tree was grown in, (rows, features).

        Returns:
          The leaf's `shares`, or else each class's share of its training weight:
          (rows, classes).
        """
        return self._follow(x, None).shares

    def certified_radius(self, x: ArrayLike, gain: ArrayLike = 1.0) -> Array:
        """How far each row is from the nearest plane on its path.

        Args:
          x: As for `predict`.
          gain: What the rows were multiplied by to get their units: a number, or
            (features,).

        Returns:
          Euclidean distances in the units before `gain`, less rounding: (rows,).
        """
        return self._follow(x, gain).radius

    def _follow(self, x: ArrayLike, gain: ArrayLike | None) -> "Path":
        x = np.asarray(x) if isinstance(x, list) else x
        return call_in_precision(self.dtype, follow, self, x, gain)

    def validate(self) -> None:
        """Raises `InputError` unless the arrays are one finite tree in pre-order."""
        w, b, children, counts, margin = map(
            np.asarray, (self.w, self.b, self.children, self.counts, self.margin)
        )
        n = b.size
        shapes = w.shape[:-1], b.shape, counts.shape[:-1], margin.shape
        if {*shapes} != {(n,)} or children.shape != (n, 2) or not w.size * counts.size:
            raise InputError("the tree's arrays differ in length")
        if any(a.dtype.kind != "f" or not np.isfinite(a).all() for a in (w, b, counts)):
            raise InputError("the tree's planes or counts are not finite")
        if counts.min() < 0:
            raise InputError("the tree has negative counts")
        if self.shares is not None:
            shares = np.asarray(self.shares)
            if shares.shape != counts.shape or not np.all((shares >= 0) & (shares < 2)):
                raise InputError("the tree's shares are not probabilities")
        due = [0]
        for node, pair in enumerate(children.tolist()):
            if children.dtype.kind != "i" or not due or due.pop() != node:
                raise InputError("the tree's nodes are not in pre-order")
            due += [] if pair == [LEAF, LEAF] else pair[::-1]
        if due:
            raise InputError("the tree lacks some of its nodes")


@container
class Path:
    """Where rows end in a tree, and what the methods of `Tree` say of them."""

    leaf: Array
    label: Array
    shares: Array
    radius: Array


_Descent = tuple[Array, Array, Array, Array]


@jax.jit
def follow(tree: Tree, x: Array, gain: Array | None) -> Path:
    """Takes rows down a tree. Without a `gain`, it measures no radius."""
    check_single("model", tree.w.ndim - 2)
    x = as_float(x)
    chex.assert_shape(x, (None, tree.n_features))
    dtype = jnp.result_type(x, tree.w)

    def one_block(x: Array) -> Path:
        # A loop of traced length has no reverse mode, so it only finds the nodes.
        own, rows, gains = lax.stop_gradient((tree, x, gain))

        def down(state: _Descent) -> _Descent:
            node, nearest, radius, sound = state
            w, b = own.w[node], own.b[node]
            value = jnp.sum(w * rows, axis=1) + b
            child = own.children[node, jnp.where(value < 0, 0, 1)].astype(node.dtype)
            if gains is not None:
                room = clearance(w, b, rows, gains).astype(dtype)
                nearest = jnp.where(room < radius, node, nearest)
                radius = jnp.minimum(radius, room)
            node = jnp.where(child == LEAF, node, child)
            return node, nearest, radius, sound & jnp.isfinite(value)

        root = jnp.zeros(len(x), jnp.int32)
        leaf, nearest, radius, sound = lax.while_loop(
            lambda state: jnp.any(own.children[state[0], 0] != LEAF),
            down,
            (root, root, jnp.full(len(x), jnp.inf, dtype), jnp.isfinite(x).all(1)),
        )
        if gain is not None:
            radius = clearance(tree.w[nearest], tree.b[nearest], x, gain).astype(dtype)
        counts = tree.counts[leaf]
        shares = counts if tree.shares is None else tree.shares[leaf]
        return Path(
            leaf=leaf,
            label=jnp.where(sound, counts.argmax(1), -1),
            shares=divide(shares, shares.sum(1, keepdims=True)),
            radius=jnp.where(sound, radius, jnp.nan),
        )

    return map_blocks(one_block, x)
