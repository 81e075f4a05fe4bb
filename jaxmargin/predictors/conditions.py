"""A tree's planes in the user's units, and as text."""

import numpy as np

from jaxmargin.data.dataset import Schema
from jaxmargin.data.readings import is_time_format
from jaxmargin.data.scaling import Scaling
from jaxmargin.predictors.inference import Pipeline
from jaxmargin.predictors.spelling import spell_number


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


def _time_format(schema: Schema, feature: int) -> str | None:
    form = schema.formats[feature] if schema.formats else None
    return form if is_time_format(form) else None


def condition_text(
    classifier: Pipeline,
    w: np.ndarray,
    b: float,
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
    scaling, schema = classifier.scaling, classifier.schema
    names = schema.feature_names
    below, above = ("<", ">") if left else (">=", "<=")
    spread = 1 / np.where(scaling.gain > 0, scaling.gain, np.inf)
    far = np.abs(w) @ np.abs(scaling.offset) / (np.abs(w) @ spread or 1)
    more = int(np.log10(max(far, 1)))

    def number(value: float) -> str:
        exact = digits is None or digits + more > 15
        return repr(float(value)) if exact else f"{value:.{(digits or 0) + more}g}"

    def term(feature: int) -> str:
        """What a sum calls a feature. A category is in brackets, as it is 0 or 1."""
        name = names[feature]
        if schema.levels and schema.levels[feature] is not None:
            return f"({name})"
        return f"days({name})" if _time_format(schema, feature) else name

    if digits is not None:  # A term far below the last digit shown is clutter.
        effect = np.abs(w) * spread
        slight = (effect > 0) & (effect < effect.max() * 0.01 * 0.1**digits)
        w, b = w * ~slight, b + (w * slight) @ scaling.offset
    used = np.flatnonzero(w)
    if len(used) == 1:
        feature = int(used[0])
        sign, cut = below if w[feature] > 0 else above, -b / w[feature] + 0
        if digits is not None and (form := _time_format(schema, feature)):
            return f"{names[feature]} {sign} {spell_number(cut, form, digits)}"
        return f"{term(feature)} {sign} {number(cut)}"
    shown = np.sort(used[np.argsort(-(np.abs(w) * spread)[used])[:most_terms]])
    terms = [f"{'-+'[int(w[i] > 0)]} {number(abs(w[i]))} * {term(i)}" for i in shown]
    terms += [f"+ {len(used) - len(shown)} more"] * (len(shown) < len(used))
    total = joint.join(terms).replace(" ", "", 1).removeprefix("+") or "0"
    return f"{total}{joint}{below} {number(-b + 0)}"
