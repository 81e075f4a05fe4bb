"""Tangent Vector Quantization as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from jaxmargin.estimators._base import MarginClassifier, seed_from
from jaxmargin.fitting.prepare import ClassWeight, prepare
from jaxmargin.learners.tvq_recipe import fit_tvq, scaling_for
from jaxmargin.predictors.classifier import Explanation


class TVQClassifier(MarginClassifier):
    """Classifies by the nearest tangent model. Settings left as None fit the data.

    Args:
      models_per_class: Q.
      n_tangents: Tangents a model; 0 gives plain prototypes.
      theta: The margin that every row should reach.
      epochs: Passes over the data.
      batch_size: Rows a step.
      image_shape: (height, width), if rows are images. Their pixels then share one
        scale; otherwise each feature is standardised.
      preset: "default", "paper", "accurate" or "robust".
      random_state: Seeds the start, the shuffles and the validation split.
      learning_rate: See `jaxmargin.tangent.tvq.Hyper`.
      class_weight: "balanced", or a factor for each of some labels.
      validation_fraction: The share of rows held out to pick the best epoch.
      radius: What the robust preset trains to certify, in the units of `X`.
      target_error: Makes `rejected` mark enough rows to bring the error down to this.
      calibrate: Whether to fit probabilities, which takes held-out rows or more runs.

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.
      theta_: The θ that was used.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> TVQClassifier(random_state=0).fit(x, y).score(x, y) > 0.97
    True
    """

    def __init__(
        self,
        models_per_class: int | None = None,
        n_tangents: int | None = None,
        theta: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        image_shape: tuple[int, ...] | None = None,
        preset: str = "default",
        random_state: int | np.random.RandomState | None = 0,
        *,
        learning_rate: float | None = None,
        class_weight: ClassWeight = None,
        validation_fraction: float = 0.0,
        radius: float | None = None,
        target_error: float | None = None,
        calibrate: bool = True,
    ) -> None:
        self.models_per_class = models_per_class
        self.n_tangents = n_tangents
        self.theta = theta
        self.epochs = epochs
        self.batch_size = batch_size
        self.image_shape = image_shape
        self.preset = preset
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.class_weight = class_weight
        self.validation_fraction = validation_fraction
        self.radius = radius
        self.target_error = target_error
        self.calibrate = calibrate

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Trains on the rows of `X`. Missing values get their feature's mean."""
        shape = None if self.image_shape is None else tuple(self.image_shape)
        seed = seed_from(self.random_state)
        data = prepare(
            self._dataset(X, y, sample_weight, least_rows=2, image_shape=shape),
            validation_fraction=self.validation_fraction,
            class_weight=self.class_weight,
            scaling=scaling_for(self.preset),
            seed=seed,
        )
        fit = fit_tvq(
            data,
            seed=seed,
            preset=self.preset,
            radius=self.radius,
            calibrate=self.calibrate,
            target_error=self.target_error,
            models_per_class=self.models_per_class,
            n_tangents=self.n_tangents,
            theta=self.theta,
            learning_rate=self.learning_rate,
            epochs=self.epochs,
            batch_size=self.batch_size,
        )
        self.classifier_ = fit.classifier
        self.classes_ = data.classes
        self.theta_ = float(fit.result.state.theta)
        return self

    @available_if(lambda self: self.calibrate)
    def predict_proba(self, X: Any) -> np.ndarray:
        """The calibrated probability of each of `classes_`, (rows, classes)."""
        X = self._checked(X)
        return self.classifier_.predict_proba(X)

    def rejected(self, X: Any) -> np.ndarray:
        """Whether each row is too doubtful to meet `target_error`."""
        X = self._checked(X)
        return self.classifier_.rejected(X)

    def explain(self, X: Any) -> Explanation:
        """Each row beside its reconstructions by the winning model and its rival."""
        X = self._checked(X)
        return self.classifier_.explain(X)
