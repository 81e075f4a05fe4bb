"""OC1's six measures of a split. Lower is better.

Each takes the class weights on the left and on the right, with the classes along the
first axis in order of falling frequency, as NumPy or JAX arrays.
Murthy, Kasif and Salzberg, "A System for Induction of Oblique Decision Trees", JAIR 2,
1994.
"""

from collections.abc import Callable
from typing import Any

Impurity = Callable[[Any, Any], Any]

_TINY = 1e-30


def twoing(left: Any, right: Any) -> Any:
    """-(n_L/n)(n_R/n)(Σᵢ |Lᵢ/n_L - Rᵢ/n_R|)², Breiman's twoing value negated."""
    n_left, n_right = left.sum(0), right.sum(0)
    contrast = abs(left * n_right - right * n_left).sum(0) / (n_left + n_right)
    return -(contrast * contrast) / (n_left * n_right + _TINY)


def information_gain(left: Any, right: Any) -> Any:
    """The entropy that remains, in bits a row. The gain is a constant less this."""
    xp = left.__array_namespace__()

    def bits(side: Any) -> Any:
        n = side.sum(0)
        return n * xp.log2(n + _TINY) - (side * xp.log2(side + _TINY)).sum(0)

    return (bits(left) + bits(right)) / (left.sum(0) + right.sum(0))


def gini(left: Any, right: Any) -> Any:
    """The mean over the rows of their side's 1 - Σᵢ pᵢ²."""
    purity = sum((side * side).sum(0) / (side.sum(0) + _TINY) for side in (left, right))
    return 1 - purity / (left.sum(0) + right.sum(0))


def _minority(side: Any) -> Any:
    return side.sum(0) - side.max(0)


def max_minority(left: Any, right: Any) -> Any:
    """The weight outside its side's largest class, on the worse side."""
    return left.__array_namespace__().maximum(_minority(left), _minority(right))


def sum_minority(left: Any, right: Any) -> Any:
    """The weight outside its side's largest class."""
    return _minority(left) + _minority(right)


def sum_of_variances(left: Any, right: Any) -> Any:
    """The squared deviations of the class numbers from their side's mean."""
    rank = left.__array_namespace__().arange(len(left), dtype=left.dtype)
    rank = rank.reshape(-1, *[1] * (left.ndim - 1))
    return sum(
        (side * rank**2).sum(0) - (side * rank).sum(0) ** 2 / (side.sum(0) + _TINY)
        for side in (left, right)
    )


IMPURITIES: dict[str, Impurity] = {
    f.__name__: f
    for f in (
        twoing,
        information_gain,
        gini,
        max_minority,
        sum_minority,
        sum_of_variances,
    )
}
