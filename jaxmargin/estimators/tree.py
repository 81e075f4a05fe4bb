"""A perceptron decision tree as a scikit-learn classifier."""

import dataclasses

import numpy as np
from sklearn.utils.validation import check_is_fitted

from jaxmargin.estimators._base import ExplainingClassifier
from jaxmargin.fitting.driver import Fitted
from jaxmargin.predictors.rules import to_rules


@dataclasses.dataclass(eq=False, repr=False)
class MarginTreeClassifier(ExplainingClassifier):
    """A decision tree with a plane at each node.

    Args:
      preset: "accurate", "oc1", or "fat" (OC1, then max-margin planes).
      random_state: Seeds the search and the rows held out for pruning.
      prune: If False, the tree grows until only equal rows are left in error.
      impurity: For OC1, as are the next three; see `jaxmargin.trees.oc1`.
      restarts: Hill climbs at each node.
      jumps: Random directions to try at each local minimum.
      search: "fast", "exact" or "published". The last, with `scaling="none"`, is the
        algorithm of OC1's paper.
      scaling: The space in which margins are measured: "per_feature" (standardised),
        "shared" or "none".
      class_weight: "balanced", or a factor for each of some labels.
      fat: Whether to apply FAT after any preset: each plane becomes the one that splits
        the same rows by the widest margin.
      prune_fraction: For OC1, the share of rows held out for pruning.
      rounds: For "accurate", how often to prune, grow again and refit.
      shrinkage: How far a leaf's probabilities move toward its ancestors', as a number
        of rows; see `jaxmargin.trees.shrink`. By default it goes by the features.
      costs: What it costs to miss each of some labels, such as {"bad": 5}. A row then
        gets the label of least expected cost. The probabilities do not change.
      target_error: Makes `rejected` mark enough rows to bring the error down to this.
      guarantee: The probability with which `target_error` is met; without it, that is
        an estimate. It sets rows aside, which `predict_set` and `typicality` need too.
      calibration_fraction: The share of rows to set aside. By default a guarantee takes
        a quarter, or about 5,000 of many.

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.
      margins_: The margin of each plane, in pre-order, in the scaled space.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> MarginTreeClassifier().fit(x, y).get_n_leaves()
    3
    """

    _learner = "tree"

    preset: str = "accurate"
    random_state: int | np.random.RandomState | None = 0
    _: dataclasses.KW_ONLY
    prune: bool = True
    impurity: str | None = None
    restarts: int | None = None
    jumps: int | None = None
    search: str | None = None
    scaling: str = "per_feature"
    fat: bool = False
    prune_fraction: float | None = None
    rounds: int | None = None
    shrinkage: float | None = None

    def get_n_leaves(self) -> int:
        """The tree's size.

        Returns:
          The number of leaves.
        """
        check_is_fitted(self, "classifier_")
        return self.classifier_.model.n_leaves

    def get_depth(self) -> int:
        """The tree's depth.

        Returns:
          The most planes on any path.
        """
        check_is_fitted(self, "classifier_")
        return self.classifier_.model.depth

    def rules(self, digits: int | None = 4) -> str:
        """The tree as nested rules, in the units of `X`.

        Args:
          digits: Significant digits to show; None shows all.

        Returns:
          The text, a line for each branch and each leaf.
        """
        check_is_fitted(self, "classifier_")
        return to_rules(self.classifier_, digits)

    def _describe(self, fitted: Fitted) -> None:
        tree = fitted.predictor.model
        self.margins_ = tree.margin[tree.inner]
