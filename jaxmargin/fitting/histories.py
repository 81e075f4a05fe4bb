"""Histories, and any other arrays that share their leading axes, as data frames."""

from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxmargin.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def to_frame(table: object) -> "pd.DataFrame":
    """Turns a history, or another table of the library's, into a pandas data frame.

    Args:
      table: Anything that has a `to_frame` method; or a pytree whose arrays share their
        leading axes, such as the history from `run` or a `margins.RejectionCurve`.

    Returns:
      A column for each array, and a level of the index for each axis that they share.
      So a history from under `vmap` has a row for each lane and epoch. An array that
      has further axes gets a column for each of its entries.

    >>> to_frame({"loss": np.array([0.5, 0.25])})
       loss
    0  0.50
    1  0.25
    """
    import pandas as pd

    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "to_frame"):
        return table.to_frame()
    arrays = {
        jax.tree_util.keystr(path, simple=True, separator=".") or "value": leaf
        for path, leaf in jax.tree.leaves_with_path(table)
    }
    shapes = {np.shape(leaf) for leaf in arrays.values()}
    shared = min(shapes, key=len, default=())
    if not shared or any(shape[: len(shared)] != shared for shape in shapes):
        raise InputError(
            f"this {type(table).__name__} is no table, since its arrays do not share "
            "a leading axis; give a part of it that is, such as its history"
        )
    columns = {
        name + str([*at]) * bool(at): np.asarray(leaf)[..., *at].ravel()
        for name, leaf in arrays.items()
        for at in np.ndindex(np.shape(leaf)[len(shared) :])
    }
    axes = [range(size) for size in shared]
    index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else axes[0]
    return pd.DataFrame(columns, index=index)
