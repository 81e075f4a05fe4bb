"""Trees from elsewhere, and FAT on trees that have labels and a scaling."""

import dataclasses
from typing import Any

import numpy as np

from jaxmargin import trees
from jaxmargin.data.dataset import Schema
from jaxmargin.data.frames import rows_like
from jaxmargin.data.scaling import Scaling, choose_scaling, range_of
from jaxmargin.errors import InputError, check_choice
from jaxmargin.predictors import twins
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.conditions import unscaled_planes
from jaxmargin.predictors.inference import map_rows
from jaxmargin.trees.structure import Draft, make_sample
from jaxmargin.trees.tree import LEAF


def tree_of(classifier: Classifier) -> trees.Tree:
    """The tree in a classifier."""
    model = getattr(classifier, "model", None)
    if not isinstance(model, trees.Tree):
        held = type(classifier if model is None else model).__name__
        raise InputError(f"this needs a Classifier that holds a tree, not a {held}")
    return model


def unscaled(tree: trees.Tree, classes: Any, names: Any = None) -> Classifier:
    """Wraps a tree whose planes are in the user's units."""
    d = tree.n_features
    return Classifier(
        model=tree,
        classes=np.array(list(classes)),
        scaling=Scaling(offset=np.zeros(d), gain=np.ones(d)),
        schema=Schema(n_features=d, names=None if names is None else tuple(names)),
    )


def from_sklearn(estimator: Any) -> Classifier:
    """The same function as a fitted `DecisionTreeClassifier`, on finite rows."""
    source = getattr(estimator, "tree_", None)
    if source is None or not hasattr(estimator, "classes_") or source.n_outputs != 1:
        raise InputError(
            "this needs a fitted scikit-learn classification tree with one output; got "
            f"{type(estimator).__name__}"
        )
    children = np.stack([source.children_left, source.children_right], axis=1)
    inner = children[:, 0] >= 0
    if not np.isfinite(source.threshold[inner]).all():
        raise InputError("the tree splits on whether a value is missing; impute first")
    w = np.zeros((len(inner), source.n_features))
    w[inner, source.feature[inner]] = 1
    draft = Draft(w, -_first_on_the_right(source.threshold), np.maximum(children, LEAF))
    shares = source.value[:, 0] / source.value[:, 0].sum(1, keepdims=True)
    counts = shares * source.weighted_n_node_samples[:, None]
    tree = draft.renumbered().tree(counts[draft.pre_order()])
    return unscaled(
        tree, estimator.classes_, getattr(estimator, "feature_names_in_", None)
    )


def _first_on_the_right(threshold: np.ndarray) -> np.ndarray:
    """scikit-learn sends x left if, rounded to float32, it is ≤ the threshold."""
    below = threshold.astype(np.float32)
    below = np.where(below > threshold, np.nextafter(below, -np.inf), below)
    middle = below.astype(float) / 2 + np.nextafter(below, np.inf).astype(float) / 2
    return np.where(
        middle.astype(np.float32) > below, middle, np.nextafter(middle, np.inf)
    )


def in_user_units(classifier: Classifier) -> Draft:
    """A classifier's planes for rows that are not scaled."""
    draft = Draft.of(tree_of(classifier))
    return Draft(*unscaled_planes(draft.w, draft.b, classifier.scaling), draft.children)


def rescaled(classifier: Classifier, scaling: Scaling, x: Any) -> trees.Tree:
    """A classifier's tree under another scaling, with its margins on the scaled `x`."""
    tree, old = tree_of(classifier), classifier.scaling
    draft = Draft.of(tree)
    draft.b += draft.w @ (old.gain * (scaling.offset - old.offset))
    draft.w *= old.gain / np.where(scaling.gain > 0, scaling.gain, np.inf)
    draft, x = draft.with_unit_normals(), np.asarray(x)
    # A row exactly on a plane goes right, and must still do so after rounding.
    size = np.abs(x).max(0) + np.abs(scaling.offset * scaling.gain)
    draft.b += 4 * (x.shape[1] + 2) * np.finfo(float).eps * (np.abs(draft.w) @ size)
    return draft.in_place_of(tree, draft.margins(x, draft.members(draft.descend(x))))


def fatten(
    tree: Any, x: Any, weight: Any = None, *, scaling: str = "per_feature"
) -> Classifier:
    """FAT for any tree: every row of `x` keeps its leaf, and each margin is widest.

    Args:
      tree: A `Classifier` that holds a tree, as from `read_dt` or `jaxmargin.load`; a
        fitted `MarginTreeClassifier`; or a fitted scikit-learn tree.
      x: The training rows, in the user's units.
      weight: Rows of weight 0 are left out.
      scaling: The space in which margins are measured: "per_feature" (standardised),
        "shared" or "none".

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> x, y = [[0.0, 0.0], [2.0, 2.0]], ["a", "b"]
    >>> wide = fatten(DecisionTreeClassifier().fit(x, y), x, scaling="none")
    >>> round(float(wide.model.margin[0]), 4)  # The axis-parallel split had 1.
    1.4142
    """
    check_choice("scaling", scaling, ("per_feature", "shared", "none"))
    given = getattr(tree, "classifier_", tree)
    given = given if isinstance(given, Classifier) else from_sklearn(given)
    rows, schema = rows_like(x, given.schema)
    leaves = map_rows(given, rows, schema, twins.of(tree_of(given)).apply)[1]
    filled = np.where(np.isnan(rows.x), given.scaling.offset, rows.x)
    used = make_sample(filled, weight=weight)
    new = choose_scaling(
        used.x, used.weight, given.schema, scaling, impute=given.scaling.impute
    )
    if new.impute:  # The offsets are also what missing values stand for.
        new = dataclasses.replace(new, offset=given.scaling.offset)
    scaled = new.apply(filled, float)
    result = trees.fat(rescaled(given, new, scaled), scaled, weight, leaves=leaves)
    seen = range_of(used.x, used.weight > 0, given.training_range)
    return dataclasses.replace(
        given, model=result.tree, scaling=new, training_range=seen
    )
