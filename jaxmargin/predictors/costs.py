"""What it costs to miss each class, and models that take such costs into themselves.

To answer class c is to miss every other. So the answer of least expected cost is the
class whose probability times its cost is largest.
"""

import dataclasses
import re
from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from jaxmargin import prototypes
from jaxmargin.data.values import to_number
from jaxmargin.errors import InputError, check_number
from jaxmargin.predictors.inference import Pipeline
from jaxmargin.qp.planes import Planes
from jaxmargin.trees.tree import Tree

Costs = Mapping[object, float] | str | None
P = TypeVar("P", bound=Pipeline)

COSTS_HELP = (
    "What it costs to miss each class, such as bad:5; any other costs 1. A row then "
    "gets the label of least expected cost."
)


def by_label(name: str, text: str) -> dict[object, float]:
    """Reads a flag's list of a number for each of some labels."""
    try:
        # Only a comma after a number parts two items, so a label may hold one.
        items = re.sub(r"(:[-+.\deE\s]+),", "\\1\0", text).split("\0")
        pairs = [item.rsplit(":", 1) for item in items]
        found = {label.strip(): float(number) for label, number in pairs}
    except ValueError:
        raise InputError(
            f"{name} takes a list such as cat:2,dog:0.5; got '{text}'"
        ) from None
    return {label: check_number(name, number) for label, number in found.items()}


def class_number(name: str, label: object, classes: np.ndarray) -> int:
    """The place among the classes of a label, or of its text."""
    labels = classes.tolist()
    number = {key: i for i, own in enumerate(labels) for key in (str(own), own)}
    if isinstance(label, str) and label not in number and classes.dtype.kind in "biuf":
        label = label if (value := to_number(label, ".")) not in number else value
    if not isinstance(label, Hashable) or not {label, str(label)} & number.keys():
        raise InputError(
            f"`{name}` names '{label}', but the classes are "
            f"{', '.join(map(str, labels[:30]))}"
        )
    return number[label if label in number else str(label)]


def read_costs(costs: Costs, classes: np.ndarray) -> np.ndarray | None:
    """A cost for each class, (classes,), from a dict or a flag's text; or None."""
    if costs is None or (isinstance(costs, str) and costs.strip() in ("", "none")):
        return None
    costs = by_label("`costs`", costs) if isinstance(costs, str) else costs
    if not hasattr(costs, "items"):
        raise InputError(f"`costs` is a dict such as {{'bad': 5}}; got {costs!r:.80}")
    if not len(classes):
        raise InputError("`costs` need a learner that classifies")
    found = np.ones(len(classes))
    for label, cost in costs.items():
        if not check_number(f"the cost of '{label}'", cost):
            raise InputError(f"the cost of '{label}' must be above 0")
        found[class_number("costs", label, classes)] = cost
    return found


def folded(classifier: P) -> P:
    """The same labels from a model that needs no costs, if its kind allows that.

    The searches and the explanations of a bare model then follow the costs. Its
    probabilities are no longer the classifier's. Any other is returned as it is.
    """
    model, costs = classifier.model, classifier.costs
    if costs is None:
        return classifier
    own = costs[: getattr(model, "n_classes", None)]
    if np.ptp(costs) == 0:
        changes = {}
    elif type(model) is prototypes.Model:
        prior = np.asarray(model.log_prior) + np.log(own) / float(model.steepness)
        changes = {"log_prior": prior.astype(model.dtype)}
    elif type(model) is Tree:
        counts = np.asarray(model.counts)
        shares = counts if model.shares is None else np.asarray(model.shares)
        sizes, totals = counts.sum(1, keepdims=True), shares.sum(1, keepdims=True)
        factor = np.where(sizes > 0, sizes, 1) / np.where(totals > 0, totals, 1)
        changes = {"counts": shares * own * factor, "shares": None}
    elif (
        type(model) is Planes and len(own) == 2 and np.all(np.asarray(model.slope) > 0)
    ):
        shift = np.diff(np.log(own[np.asarray(model.pairs)[0]])) / np.asarray(
            model.slope
        )
        changes = {"b": (np.asarray(model.b) + shift).astype(model.dtype)}
    else:
        return classifier
    model = dataclasses.replace(model, **changes) if changes else model
    return dataclasses.replace(classifier, model=model, costs=None)
