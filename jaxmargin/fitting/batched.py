"""Making one vectorised call out of the calls of several runs."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxmargin._base.arrays import is_key, precision_of
from jaxmargin._base.programs import program
from jaxmargin.fitting.together import Request


class Call(NamedTuple):
    """A call of `f(static, *arguments)`, whose rows have this `dtype`.

    `common` has a truth value for each argument: whether all the calls of a batch must
    agree on its whole numbers and keys, which `f` may then use as loop counts or seeds.
    """

    f: Callable[..., Any]
    static: Hashable
    arguments: tuple[Any, ...]
    common: tuple[bool, ...]
    dtype: np.dtype


def request(call: Call) -> Request[Any]:
    """The call, as one to be made with others that would compile the same program."""
    leaves, structure = jax.tree.flatten(call.arguments)
    types = tuple((np.shape(a), getattr(a, "dtype", type(a))) for a in leaves)
    pairs = zip(_is_common(call), leaves, strict=True)
    agreed = tuple(_known_by(leaf) for common, leaf in pairs if common)
    kind: Any = call.f, call.static, structure, types, agreed
    return Request(many=_many, kind=kind, arguments=call)


def _is_common(call: Call) -> list[bool]:
    return [
        common and (isinstance(leaf, int) or is_key(leaf))
        for common, argument in zip(call.common, call.arguments, strict=True)
        for leaf in jax.tree.leaves(argument)
    ]


def _known_by(leaf: Any) -> Hashable:
    """Equal for leaves that the calls can be given once. Other numbers never are."""
    if is_key(leaf):
        return np.asarray(jax.random.key_data(leaf)).tobytes()
    return leaf if isinstance(leaf, int) else id(leaf)


def _many(calls: Sequence[Call]) -> list[Any]:
    """What the calls have in common is passed once, and `vmap` then works on it once.

    So runs that differ only in their rate find their first models, and gather their
    batches, a single time.
    """
    first, structure = calls[0], jax.tree.structure(calls[0].arguments)
    columns = zip(*(jax.tree.leaves(call.arguments) for call in calls), strict=True)
    in_state = len(jax.tree.leaves(first.arguments[0]))
    leaves = []
    for i, (common, column) in enumerate(zip(_is_common(first), columns, strict=True)):
        # Which numbers and states happen to be equal must not decide the program.
        may_share = is_key(column[0]) or (i >= in_state and np.ndim(column[0]))
        shared = common or (may_share and len({*map(_known_by, column)}) == 1)
        leaves.append(column[0] if shared else column)
    with precision_of(first.dtype):
        return _vectorised(first.f, first.static, structure, len(calls), leaves)


def _side_by_side(
    f: Callable[..., Any], static: Hashable, structure: Any, width: int, leaves: Any
) -> list[Any]:
    """A leaf that is a tuple has an entry for each call. The results stay apart too."""
    axes = [0 if isinstance(leaf, tuple) else None for leaf in leaves]
    stacked = [jnp.stack(a) if isinstance(a, tuple) else a for a in leaves]
    found = jax.vmap(
        lambda own: f(static, *structure.unflatten(own)), (axes,), axis_size=width
    )(stacked)
    return [jax.tree.map(lambda a, i=i: a[i], found) for i in range(width)]


_vectorised = program(_side_by_side, static=(0, 1, 2, 3), hot=True)
