"""Tangent Vector Quantization as a scikit-learn classifier."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxmargin.estimators._base import MarginClassifier
from jaxmargin.fitting.driver import Fitted
from jaxmargin.fitting.splits import ClassWeight
from jaxmargin.predictors.explanations import Explanation


class TVQClassifier(MarginClassifier):
    """Classifies by the nearest tangent model. Settings left as None fit the data.

    Args:
      models_per_class: How many tangent models each class gets.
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
      loss: "margin", "theta" or "sigmoid".
      start: The first models: "kmeans", "hss", "mean" or "random".
      optimizer: An optax optimiser, or its name.
      reweighting: "counts", "forget" or "off".
      schedule: The replicas added in each epoch: "constant", "sqrt", "harmonic", or a
        function of the epoch.
      warps: The strength of random warps of images.
      scaling: "per_feature", "shared", "none", or "auto" to go by `image_shape`.
      max_replicas: A cap on each row's replicas: 1 or more, or inf for none. Giving it,
        `loss` or `reweighting` stops the default preset choosing on held-out rows.
      class_biases: Whether calibration makes the mean probabilities match the classes'
        frequencies.
      full_search: Whether the trials that compare settings or calibrate last as long
        as the final run, and all see every fold.
      guarantee: The probability with which `target_error` is met; without it, that is
        an estimate. It sets rows aside, which `predict_set` and `typicality` need too.
      calibration_fraction: The share of rows to set aside. By default a guarantee takes
        a quarter, or about 5,000 of many.
      norm: The norm of `radius`: 2 or `inf`.
      bounds: (low, high) that no value can pass, for the robust preset to count on.
      scale: The change that counts as a move of 1 towards `radius`.

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.
      theta_: The θ that was used.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> TVQClassifier(random_state=0).fit(x, y).score(x, y) > 0.97
    True
    """

    _learner = "tvq"
    _least_rows = 2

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
        loss: str | None = None,
        start: str | None = None,
        optimizer: str | Callable[..., Any] | None = None,
        reweighting: str | None = None,
        schedule: str | Callable[..., Any] = "constant",
        warps: float | None = None,
        scaling: str = "auto",
        max_replicas: float | None = None,
        class_biases: bool = True,
        full_search: bool = False,
        guarantee: float | None = None,
        calibration_fraction: float = 0.0,
        norm: float = 2,
        bounds: Any = None,
        scale: Any = None,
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
        self.loss = loss
        self.start = start
        self.optimizer = optimizer
        self.reweighting = reweighting
        self.schedule = schedule
        self.warps = warps
        self.scaling = scaling
        self.max_replicas = max_replicas
        self.class_biases = class_biases
        self.full_search = full_search
        self.guarantee = guarantee
        self.calibration_fraction = calibration_fraction
        self.norm = norm
        self.bounds = bounds
        self.scale = scale

    def explain(self, X: Any) -> Explanation:
        """Shows why rows got their labels.

        Args:
          X: As for `predict`.

        Returns:
          Each row beside its reconstructions by the winning model and its rival.
        """
        X = self._checked(X)
        return self.classifier_.explain(X)

    def _describe(self, fitted: Fitted) -> None:
        self.theta_ = float(fitted.state.theta)

    def _has_probabilities(self) -> bool:
        return self.calibrate
