"""Labels as class numbers or as quantities, and the weights of rows and classes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmargin._base.draws import strata
from jaxmargin.data.dataset import Dataset, Rows, Schema, unlabelled
from jaxmargin.data.quantities import as_numbers, judge
from jaxmargin.data.wild import find_limits
from jaxmargin.errors import InputError, check_choice, check_number

ClassWeight = str | Mapping[Any, float] | None

_STRATA, _ROWS_A_STRATUM = 10, 20


def check_classes(dataset: Dataset, classes: np.ndarray, y: np.ndarray) -> list[str]:
    """Refuses labels that are a quantity. Returns a warning if they only may be."""
    if (verdict := judge(dataset, classes, np.bincount(y))) is None:
        return []
    found = f"{dataset.train.source}: {verdict.found}"
    if not verdict.has_fractions:
        return [
            f"{found}. Each is taken as a class, which is wrong if they are a "
            "quantity; for that, use the learner regression"
        ]
    advice = "use the learner regression, or cut them into a few ranges"
    if dataset.schema.n_columns is not None:
        advice += "; or pick another column with `label`, or name this one in "
        advice += "`categorical` if its values are codes"
    raise InputError(
        f"{found}. That is a quantity, and this learner predicts classes; {advice}"
    )


def quantities_of(rows: Rows, schema: Schema) -> np.ndarray:
    """The rows' labels as numbers. It raises if any is missing or infinite."""
    if rows.y is not None and np.isinf(y := as_numbers(rows, schema)).any():
        raise InputError(
            f"{rows.place(int(np.isinf(y).argmax()))}: the label is infinite"
        )
    return labels_of(rows if rows.y is None else dataclasses.replace(rows, y=y))


def wild_labels(rows: Rows, y: np.ndarray, used: np.ndarray) -> list[str]:
    """Returns a warning if a few quantities lie far beyond all the others."""
    limits = find_limits(Rows(x=y[:, None]), used, Schema(n_features=1))
    if limits is None:
        return []
    wild = np.flatnonzero(used & ((y < limits.low) | (y > limits.high)))
    worst = int(wild[np.abs(y[wild] - limits.low).argmax()])
    return [
        f"{len(wild)} label(s) lie far beyond all the others, as {y[worst]:g} does "
        f"({rows.place(worst)}). They will dominate the model and its scores; mend "
        "them, or train on the labels' logarithm"
    ]


def ranges_of(y: np.ndarray) -> np.ndarray:
    """Numbers for ranges of a quantity, which a split takes in proportion."""
    return strata(y, min(_STRATA, len(y) // _ROWS_A_STRATUM))


def labels_of(rows: Rows) -> np.ndarray:
    """The rows' labels. It raises if any is missing."""
    y = rows.y
    if y is None:
        advice = "see `label`" if rows.files is None else "give each class a subfolder"
        raise InputError(f"{rows.source} has no labels; {advice}")
    if (missing := unlabelled(y)).any():
        from_a_file = rows.lines is not None or rows.files is not None
        advice = "; `drop_unlabelled=True` in load_data leaves such rows out"
        raise InputError(
            f"{rows.place(int(missing.argmax()))}: the label is missing"
            + advice * (from_a_file and not missing.all())
        )
    return y


def number_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels that there are, sorted, and each row's number among them."""
    classes = np.unique(labels)
    numbers = np.searchsorted(classes, labels).astype(np.int32)
    return classes.astype(str) if classes.dtype == object else classes, numbers


def sample_weights(rows: Rows) -> np.ndarray:
    """A new array of the rows' weights, checked; 1 by default."""
    weight = np.ones(len(rows.x)) if rows.weight is None else rows.weight.astype(float)
    bad = ~(np.isfinite(weight) & (weight >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise InputError(
            f"{rows.place(row)}: a weight must be finite and not negative; got "
            f"{weight[row]:g}"
        )
    return weight


def number_labels(y: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Class numbers for test labels, and the labels among them that are new."""
    distinct, inverse = number_classes(y)
    if (distinct.dtype.kind == "U") != (classes.dtype.kind == "U"):
        distinct, classes = distinct.astype(str), classes.astype(str)
    new = distinct[~np.isin(distinct, classes)]
    if len(new) == len(distinct):
        raise InputError(
            f"no test label is a training label: the test rows have "
            f"{distinct[:5].tolist()} and the training rows {classes[:5].tolist()}"
        )
    number = {label: i for i, label in enumerate(classes.tolist() + new.tolist())}
    return np.array([number[label] for label in distinct.tolist()])[inverse], new


def class_factors(
    class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray
) -> np.ndarray:
    """The factor on each class's weights, given its total weight."""
    factors, used = np.ones(len(classes)), totals > 0
    if class_weight is None:
        return factors
    from sklearn.utils.class_weight import compute_class_weight

    numbers = np.arange(len(classes))
    if not isinstance(class_weight, Mapping):
        check_choice("class_weight", class_weight, ["balanced"])
        factors[~used], own = 0, numbers[used]
        if used.any():
            factors[used] = compute_class_weight(
                "balanced", classes=own, y=own, sample_weight=totals[used]
            )
        return factors
    labels = classes.tolist()
    number = {name: i for i, c in enumerate(labels) for name in (c, str(c))}
    given = {
        number.get(label, str(label)): check_number(f"the weight of '{label}'", factor)
        for label, factor in class_weight.items()
    }
    # A fold may lack a class. scikit-learn allows that if all the others are named.
    try:
        return compute_class_weight(given, classes=numbers, y=numbers)
    except ValueError:
        unknown = next(label for label in class_weight if label not in number)
        raise InputError(
            f"class_weight names '{unknown}', but the classes are "
            f"{', '.join(map(str, labels[:30]))}; if these rows only lack that class, "
            "give a weight for each of the others too"
        ) from None
