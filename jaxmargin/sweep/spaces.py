"""The settings to try: a grid, or a random sample."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxmargin.errors import InputError, check_count, check_number


@dataclasses.dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high` for `sample`; whole ones, if both ends are ints.

    Attributes:
      low: The least value.
      high: The greatest.
      log: Whether their logarithm is uniform, and not they themselves.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        low = check_number("the start of a range", self.low, -math.inf)
        check_number("the end of a range", self.high, low)
        if self.log and low <= 0:
            raise InputError(f"a logarithmic range must start above 0; got {self.low}")

    def _draw(self, rng: np.random.Generator) -> float:
        whole = all(isinstance(end, numbers.Integral) for end in (self.low, self.high))
        ends = np.array([self.low, self.high + whole], float)
        value = np.exp(rng.uniform(*np.log(ends))) if self.log else rng.uniform(*ends)
        # Four digits are enough to tell draws apart, and few enough to type.
        value = math.floor(value) if whole else float(f"{value:.4g}")
        return min(max(value, self.low), self.high)


def grid(**axes: Any) -> list[dict[str, Any]]:
    """Every combination of some values, as settings for `run`.

    Args:
      **axes: For each setting, a list of values to try, or one value to fix it.

    Returns:
      A dict for each combination. The last axis changes fastest.

    >>> grid(theta=[0.1, 0.2], start="hss")
    [{'theta': 0.1, 'start': 'hss'}, {'theta': 0.2, 'start': 'hss'}]
    """
    for name, axis in axes.items():
        if isinstance(axis, Range):
            raise InputError(f"a grid needs a list of values for {name}, not a range")
    combinations = itertools.product(*map(_values, axes, axes.values()))
    return [dict(zip(axes, values, strict=True)) for values in combinations]


def sample(n: int, /, *, seed: int, **axes: Any) -> list[dict[str, Any]]:
    """Random settings for `run`.

    Args:
      n: How many to draw.
      seed: Fixes the draws.
      **axes: For each setting, a `Range`, a list to choose from, or one value.

    Returns:
      A dict for each draw.

    >>> settings = sample(20, seed=0, theta=Range(0.01, 1, log=True), n_tangents=[4, 8])
    >>> len(settings), sorted({setting["n_tangents"] for setting in settings})
    (20, [4, 8])
    """
    rng = np.random.default_rng(check_count("seed", seed, 0))
    choices = {
        name: axis if isinstance(axis, Range) else _values(name, axis)
        for name, axis in axes.items()
    }

    def draw(axis: Range | list[Any]) -> Any:
        if isinstance(axis, Range):
            return axis._draw(rng)
        return axis[rng.integers(len(axis))]

    return [
        {name: draw(axis) for name, axis in choices.items()}
        for _ in range(check_count("the number of samples", n))
    ]


def _values(name: str, axis: Any) -> list[Any]:
    if hasattr(axis, "tolist"):
        axis = axis.tolist()
    if isinstance(axis, str | Mapping) or not isinstance(axis, Iterable):
        return [axis]
    if not (values := list(axis)):
        raise InputError(f"{name} has no values to try")
    return values
