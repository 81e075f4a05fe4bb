"""A perceptron decision tree as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxmargin import trees
from jaxmargin.estimators._base import MarginClassifier, seed_from
from jaxmargin.fitting.prepare import ClassWeight
from jaxmargin.predictors.rules import to_rules


class MarginTreeClassifier(MarginClassifier):
    """A decision tree with a plane at each node.

    Args:
      preset: "accurate", "oc1", or "fat" (OC1, then max-margin planes).
      random_state: Seeds the search and the rows held out for pruning.
      prune: If False, the tree grows until only equal rows are left in error.
      impurity: For OC1, as are the next three; see `jaxmargin.trees.oc1`.
      restarts: Hill climbs at each node.
      jumps: Random directions to try at each local minimum.
      search: "fast" or "exact".
      scaling: The space in which margins are measured: "per_feature" (standardised),
        "shared" or "none".
      class_weight: "balanced", or a factor for each of some labels.

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.
      margins_: The margin of each plane, in pre-order, in the scaled space.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> MarginTreeClassifier().fit(x, y).get_n_leaves()
    3
    """

    def __init__(
        self,
        preset: str = "accurate",
        random_state: int | np.random.RandomState | None = 0,
        *,
        prune: bool = True,
        impurity: str | None = None,
        restarts: int | None = None,
        jumps: int | None = None,
        search: str | None = None,
        scaling: str = "per_feature",
        class_weight: ClassWeight = None,
    ) -> None:
        self.preset = preset
        self.random_state = random_state
        self.prune = prune
        self.impurity = impurity
        self.restarts = restarts
        self.jumps = jumps
        self.search = search
        self.scaling = scaling
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grows the tree. Missing values get their feature's mean."""
        data = self._in_float64(X, y, sample_weight)
        tree = trees.fit(
            data.train.x,
            data.train.y,
            data.train.weight,
            seed=seed_from(self.random_state),
            preset=self.preset,
            prune=self.prune,
            impurity=self.impurity,
            restarts=self.restarts,
            jumps=self.jumps,
            search=self.search,
        ).tree
        self.classifier_ = data.classifier(tree)
        self.classes_ = data.classes
        self.margins_ = tree.margin[tree.inner]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The class frequencies of each row's leaf, (rows, classes)."""
        X = self._checked(X)
        return self.classifier_.predict_proba(X)

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        check_is_fitted(self, "classifier_")
        return self.classifier_.model.n_leaves

    def get_depth(self) -> int:
        """The most planes on any path."""
        check_is_fitted(self, "classifier_")
        return self.classifier_.model.depth

    def rules(self, digits: int | None = 4) -> str:
        """The tree as nested rules, in the units of `X`; None shows every digit."""
        check_is_fitted(self, "classifier_")
        return to_rules(self.classifier_, digits)
