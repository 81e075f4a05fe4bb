"""A tree's planes in the user's units, and as text."""

import numpy as np

from jaxmargin.data.dataset import Schema
from jaxmargin.data.scaling import Scaling


def unscaled_planes(
    w: np.ndarray, b: np.ndarray, scaling: Scaling
) -> tuple[np.ndarray, np.ndarray]:
    """The same planes for rows that are not scaled.

    A plane on one feature gets a coefficient of ±1, so that it reads as a threshold.
    """
    w = w * scaling.gain
    size = np.where(np.count_nonzero(w, axis=1) == 1, np.abs(w).max(1), 1)
    w = w / size[:, None]
    return w, b / size - w @ scaling.offset


def term_names(schema: Schema) -> tuple[str, ...]:
    """What a sum calls each feature. A category is in brackets, as it is 0 or 1."""
    names = schema.feature_names
    levels = schema.levels or [None] * len(names)
    return tuple(
        n if c is None else f"({n})" for n, c in zip(names, levels, strict=True)
    )


def condition_text(
    w: np.ndarray,
    b: float,
    scaling: Scaling,
    names: tuple[str, ...],
    digits: int | None,
    joint: str = " ",
    most_terms: int | None = None,
    *,
    left: bool = True,
) -> str:
    """The condition for going left at an unscaled plane, or else for going right.

    Numbers get `digits` significant digits, or all with None. A threshold gets more
    where the data lies far from 0 compared with its spread. Past the `most_terms`
    weightiest terms, the others are only counted.
    """
    below, above = ("<", ">") if left else (">=", "<=")
    spread = 1 / np.where(scaling.gain > 0, scaling.gain, np.inf)
    far = np.abs(w) @ np.abs(scaling.offset) / (np.abs(w) @ spread or 1)
    more = int(np.log10(max(far, 1)))

    def number(value: float) -> str:
        exact = digits is None or digits + more > 15
        return repr(float(value)) if exact else f"{value:.{(digits or 0) + more}g}"

    if digits is not None:  # A term far below the last digit shown is clutter.
        effect = np.abs(w) * spread
        slight = (effect > 0) & (effect < effect.max() * 0.01 * 0.1**digits)
        w, b = w * ~slight, b + (w * slight) @ scaling.offset
    used = np.flatnonzero(w)
    if len(used) == 1:
        name, factor = names[used[0]], w[used[0]]
        return f"{name} {below if factor > 0 else above} {number(-b / factor + 0)}"
    shown = np.sort(used[np.argsort(-(np.abs(w) * spread)[used])[:most_terms]])
    terms = [f"{'-+'[int(w[i] > 0)]} {number(abs(w[i]))} * {names[i]}" for i in shown]
    terms += [f"+ {len(used) - len(shown)} more"] * (len(shown) < len(used))
    total = joint.join(terms).replace(" ", "", 1).removeprefix("+") or "0"
    return f"{total}{joint}{below} {number(-b + 0)}"
