"""Several classes by one plane for each pair of them, and a vote."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, call_in_precision, map_blocks, matmul
from jaxmargin._containers import container, static, stored
from jaxmargin._planes import clearance
from jaxmargin.errors import InputError
from jaxmargin.qp.solution import check
from jaxmargin.qp.solvers import max_margin
from jaxmargin.training import Batch


@stored("Planes")
@container
class Planes:
    """One plane for each pair of classes. The most votes win, then the lowest class.

    Attributes:
      w: Unit normals, (pairs, features).
      b: Offsets, (pairs,).
      margin: As in `Solution`, (pairs,).
      gap: As in `Solution`, (pairs,).
      pairs: The class that w·x + b < 0 votes for, then the other, (pairs, 2).
      n_classes: One more than the highest class number.
    """

    w: Array
    b: Array
    margin: Array
    gap: Array
    pairs: Array
    n_classes: int = static(2)

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return self.w.shape[1]

    @property
    def dtype(self) -> np.dtype:
        """The type that the planes compute in."""
        return self.w.dtype

    def predict(self, x: ArrayLike) -> Array:
        """The class number of each row; -1 for a row that is not finite."""
        return call_in_precision(self.dtype, _vote, self, x, None)[0]

    def votes(self, x: ArrayLike) -> Array:
        """Each class's votes, (rows, classes)."""
        return call_in_precision(self.dtype, _vote, self, x, None)[1]

    def certified_radius(self, x: ArrayLike, gain: ArrayLike = 1.0) -> Array:
        """How far each row can move and keep its class, before scaling by `gain`.

        The class stays while no plane is crossed. If it wins all of its own votes, it
        stays while none of its own planes is.
        """
        return call_in_precision(self.dtype, _vote, self, x, gain)[2]

    def validate(self) -> None:
        """Raises `InputError` unless the arrays are one set of finite planes."""
        w, b, pairs = np.asarray(self.w), np.asarray(self.b), np.asarray(self.pairs)
        shapes = b.shape, self.margin.shape, self.gap.shape, pairs.shape[:1]
        if w.ndim != 2 or not w.size or {*shapes} != {w.shape[:1]}:
            raise InputError("the planes' arrays differ in length")
        if pairs.shape[1:] != (2,) or not np.isin(pairs, range(self.n_classes)).all():
            raise InputError("the planes' pairs are not class numbers")
        if w.dtype.kind != "f" or not (np.isfinite(w).all() and np.isfinite(b).all()):
            raise InputError("the planes are not finite")


@jax.jit
def _vote(planes: Planes, x: Array, gain: Array | None) -> tuple[Array, ...]:
    def one_block(x: Array) -> tuple[Array, ...]:
        value = matmul(x, planes.w.T) + planes.b
        choice = jnp.where(value < 0, planes.pairs[:, 0], planes.pairs[:, 1])
        votes = jax.vmap(functools.partial(jnp.bincount, length=planes.n_classes))(
            choice
        )
        label = votes.argmax(1)
        found = jnp.where(jnp.isfinite(value).all(1), label, -1), votes
        if gain is None:
            return found
        own = (planes.pairs == label[:, None, None]).any(-1)
        unanimous = votes.max(1) == own.sum(1)
        room = clearance(planes.w, planes.b, x[:, None], gain)
        return *found, jnp.where(own | ~unanimous[:, None], room, jnp.inf).min(1)

    return map_blocks(one_block, as_float(x))


def one_against_one(
    data: Batch, C: float = math.inf, class_names: Sequence[object] | None = None
) -> Planes:
    """Solves, in float64, for the plane between each two classes that have weight.

    This is host code. `class_names` are used in messages.

    Raises:
      InputError: There is only one class, or C is infinite and two are not separable.
    """
    x, y = np.asarray(data.x, float), np.asarray(data.y)
    weight = np.asarray(data.weight, float)
    members = {
        c: np.flatnonzero((y == c) & (weight > 0)) for c in np.unique(y[weight > 0])
    }
    if len(members) < 2:
        raise InputError("a plane needs rows of two classes, but has only one class")
    pairs, planes = list(itertools.combinations(members, 2)), []
    for pair in pairs:
        rows = np.concatenate([members[c] for c in pair])
        size = 64 * 4 ** max(0, math.ceil(math.log(len(rows) / 64, 4)))
        weights = np.pad(weight[rows], (0, size - len(rows)))
        rows = np.resize(rows, size)
        with jax.enable_x64(True):
            sides = np.where(y[rows] == pair[0], -1.0, 1.0)
            plane = jax.device_get(max_margin(x[rows], sides, weights=weights, C=C))
        first, second = (c if class_names is None else class_names[c] for c in pair)
        check(plane, f"classes '{first}' and '{second}'")
        planes.append(plane)
    names = "w", "b", "margin", "gap"
    arrays: dict[str, Any] = {
        name: np.stack([getattr(plane, name) for plane in planes]) for name in names
    }
    arrays["pairs"] = np.array(pairs, np.int32)
    return Planes(**arrays, n_classes=int(y.max()) + 1)
