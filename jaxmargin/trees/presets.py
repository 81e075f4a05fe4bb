"""The three ways to grow a tree, by name."""

import dataclasses
import inspect
from collections.abc import Callable

from numpy.typing import ArrayLike

from jaxmargin._base.derivatives import untraced
from jaxmargin._base.printing import brief
from jaxmargin.errors import InputError, check_choice
from jaxmargin.trees.oblique import oc1
from jaxmargin.trees.refinement import accurate
from jaxmargin.trees.tree import Tree
from jaxmargin.trees.widening import FatResult, fat

PRESETS: dict[str, Callable[..., Tree]] = {"accurate": accurate, "oc1": oc1, "fat": oc1}


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """What `fit` returns.

    Attributes:
      grown: The tree before any FAT.
      fat: What FAT made of it, if it was applied.
    """

    grown: Tree
    fat: FatResult | None = None

    @property
    def tree(self) -> Tree:
        """The finished tree."""
        return self.grown if self.fat is None else self.fat.tree


@untraced
def fit(
    x: ArrayLike,
    y: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    seed: int,
    preset: str = "accurate",
    groups: ArrayLike | None = None,
    **settings: object,
) -> Result:
    """Grows a tree by one of three methods. It cannot be called under `jit`.

    Args:
      x: (rows, features). The features are not scaled here.
      y: Class numbers from 0, (rows,).
      weight: Sample weights, (rows,).
      seed: Seeds every random choice, so that it fixes the tree.
      preset: "accurate", "oc1", or "fat". The last grows by OC1, and then applies `fat`
        to widen the margins.
      groups: A whole number for each row, (rows,). Rows that share one, such as a
        patient's visits, are held out together for pruning; below 0, never.
      **settings: Passed to `accurate` or `oc1`. Those that are None keep the default.

    Returns:
      The finished tree as `tree`, with the tree as it was before any FAT.

    Raises:
      InputError: The preset is unknown, a setting is not one of its own or is out of
        range, or the rows, labels or weights are invalid.

    >>> x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> fit(x, y, seed=0).tree.predict(x).tolist()
    [0, 1, 1, 0]
    """
    check_choice("preset", preset, PRESETS)
    settings = {name: value for name, value in settings.items() if value is not None}
    for name in settings.keys() - inspect.signature(PRESETS[preset]).parameters.keys():
        raise InputError(f"{name} is not a setting of the {preset} preset")
    grown = PRESETS[preset](x, y, weight, seed=seed, groups=groups, **settings)
    return Result(grown=grown, fat=fat(grown, x, weight) if preset == "fat" else None)
