"""Tangent Vector Quantization as a scikit-learn classifier."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, column_or_1d

from jaxmargin.data.dataset import Dataset, Rows, make_rows, per_row
from jaxmargin.data.frames import rows_like
from jaxmargin.data.scaling import range_of
from jaxmargin.errors import InputError
from jaxmargin.estimators._base import ExplainingClassifier
from jaxmargin.fitting.driver import Fitted
from jaxmargin.fitting.labels import labels_of, sample_weights
from jaxmargin.fitting.record import find
from jaxmargin.fitting.remembering import terms_and_settings
from jaxmargin.learners.tvq import TVQSettings, further
from jaxmargin.learners.tvq.further import Learned
from jaxmargin.predictors import twins
from jaxmargin.predictors.inference import map_rows
from jaxmargin.predictors.terms import read_terms


@dataclasses.dataclass(eq=False, repr=False)
class TVQClassifier(ExplainingClassifier):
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
      costs: What it costs to miss each of some labels, such as {"bad": 5}. A row then
        gets the label of least expected cost. The probabilities do not change.
      target_error: Makes `rejected` mark enough rows to bring the error down to this.
      calibrate: Whether to fit probabilities, which takes held-out rows or more runs.
      loss: "margin", "theta" or "sigmoid"; or a function `(margins, theta)` that gives
        each row's loss.
      start: The first models: "kmeans", "hss", "mean" or "random".
      optimizer: An optax optimiser, or its name.
      reweighting: "counts", "forget" or "off".
      schedule: The replicas added in each epoch: "constant", "sqrt", "harmonic", or a
        function of the epoch.
      warps: The strength of random warps, by the invariance or else of images.
      scaling: "per_feature", "shared", "none", or "auto" to go by `image_shape`.
      max_replicas: A cap on each row's replicas: 1 or more, or inf for none. Giving it,
        `loss` or `reweighting` stops the default preset choosing on held-out rows.
      replicas: A factor on the replicas that re-weighting adds.
      focus: Above 0, it turns the margin loss into sigmoid(focus · margin / θ).
      max_models: Makes room for so many models a class, of which `models_per_class` are
        used. Sizes that have the same room share one compiled program.
      max_tangents: Likewise, for `n_tangents`.
      trial_epochs: The length of each extra run that compares settings or calibrates.
      guarantee: The probability with which `target_error` is met; without it, that is
        an estimate. It sets rows aside, which `predict_set` and `typicality` need too.
      calibration_fraction: The share of rows to set aside. By default a guarantee takes
        a quarter, or about 5,000 of many.
      norm: What measures a move: 2 or `inf`. The model keeps this and the next three,
        as the defaults of `certified_radius` and `counterfactual`.
      bounds: (low, high) that no value can pass.
      scale: The change that counts as a move of 1. The robust preset trains for its
        `radius` in this scale and norm, and within the bounds.
      fixed: The names or positions of columns that cannot change.
      invariance: Changes that keep a row's label: "image", "signal", or a function
        `transform(row, amounts)` in the units of `X`. With one, `X` may also be a stack
        of images, or of signals as (rows, channels, steps).

    Attributes:
      classes_: The labels, sorted.
      classifier_: The fitted `jaxmargin.Classifier`, which `jaxmargin.save` takes.
      theta_: The θ that was used; None while `partial_fit` has only class means.

    >>> from sklearn.datasets import load_iris
    >>> x, y = load_iris(return_X_y=True)
    >>> TVQClassifier(random_state=0).fit(x, y).score(x, y) > 0.97
    True
    """

    _learner = "tvq"
    _least_rows = 2

    models_per_class: int | None = None
    n_tangents: int | None = None
    theta: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    image_shape: tuple[int, ...] | None = None
    preset: str = "default"
    random_state: int | np.random.RandomState | None = 0
    _: dataclasses.KW_ONLY
    learning_rate: float | None = None
    validation_fraction: float = 0.0
    radius: float | None = None
    calibrate: bool = True
    loss: str | Callable[..., Any] | None = None
    start: str | None = None
    optimizer: str | Callable[..., Any] | None = None
    reweighting: str | None = None
    schedule: str | Callable[..., Any] = "constant"
    warps: float | None = None
    scaling: str = "auto"
    max_replicas: float | None = None
    replicas: float | None = None
    focus: float | None = None
    max_models: int | None = None
    max_tangents: int | None = None
    trial_epochs: int | None = None
    norm: float = 2
    bounds: Any = None
    scale: Any = None
    fixed: Any = None
    invariance: str | Callable[..., Any] | None = None

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learns further rows, which may be of new classes, without the earlier rows.

        It trains on them together with random stand-ins for those. Any preprocessing
        stays as it was when a model was first trained, and so does the scaling unless
        a new class outgrows it. While no class has more than five rows, and there is
        no invariance, the models are the class means.

        Args:
          X: As for `fit`. It may have a single row, or a single class.
          y: Labels, (rows,). Any that are new join `classes_`.
          classes: Labels to list in `classes_` before they have rows. It is optional.
          sample_weight: As for `fit`, on the same scale as that of earlier calls.

        Returns:
          This estimator.

        Raises:
          InputError: It has a `target_error`, a `guarantee`, `costs` or rows to set
            aside, which need held-out rows of every class.
        """
        given, options, seed = self._settings_and_options()
        promised = given.pop("guarantee"), given["target_error"], given.pop("costs")
        if promised != (None, None, None) or options["calibration_fraction"]:
            raise InputError(
                "partial_fit cannot keep a target_error, a guarantee, costs or a "
                "calibration_fraction, since their rows are gone; use fit"
            )
        told, given = terms_and_settings(find(self._learner), given)
        settings = TVQSettings(**given)
        if not hasattr(self, "classifier_"):
            dataset = self._dataset(X, y, sample_weight, least_rows=1)
            scaling = further.first_scaling(dataset, settings, options["scaling"])
            if further.can_train(dataset.train, settings):
                self._fit(dataset, scaling=scaling)
                known = self._known()
                labels = _all_of(self.classes_, self.classes_, classes)
                return self._keep(known.with_classes(labels))
            known = Learned.nothing(dataset, scaling)
        else:
            known = self._known()
        old = known.classifier
        rows, schema = rows_like(self._new_rows(X, old.schema), old.schema)
        rows = _labelled(rows, y, sample_weight)
        known = known.with_classes(_all_of(old.classes, labels_of(rows), classes))
        own = {name: options[name] for name in ("scaling", "class_weight")}
        terms, seen = read_terms(old.schema, **told), old.training_range
        if seen is not None or not known.clouds:  # An old model's range is not known.
            seen = range_of(rows.x, sample_weights(rows) > 0, seen)
        known = further.learn_further(known, rows, schema, settings, seed=seed, **own)
        classifier = dataclasses.replace(
            known.classifier,
            terms=None if terms.are_plain else terms,
            training_range=seen,
        )
        return self._keep(dataclasses.replace(known, classifier=classifier))

    def decision_function(self, X: Any) -> np.ndarray:
        """The margin that each row has if each class is its true one.

        Args:
          X: As for `predict`.

        Returns:
          Margins in [-1, 1], (rows, classes), of which only the predicted class's is
          positive. With two classes it is the second one's alone, (rows,).
          With `costs`, it is the log of each probability times its cost; or for two
          classes, the second's less the first's.
        """
        if getattr(getattr(self, "classifier_", None), "costs", None) is not None:
            return self._log_stakes(X)
        X, own = self._checked(X), self.classifier_
        margins = twins.of(own.model).decision_function
        found = map_rows(own, *rows_like(X, own.schema), margins)[1]
        absent = len(self.classes_) - found.shape[1]
        found = np.pad(found, ((0, 0), (0, absent)), constant_values=-1)
        return found[:, 1] if found.shape[1] == 2 else found

    def _takes_stacks(self) -> bool:
        return self.invariance not in (None, "none")

    def _fit(self, dataset: Dataset, **changes: Any) -> Fitted:
        fitted = super()._fit(dataset, **changes)
        known = Learned.from_fit(fitted, dataset.train)
        self._keep(dataclasses.replace(known, classifier=self.classifier_))
        return fitted

    def _known(self) -> Learned:
        if not hasattr(self, "_learned"):
            raise InputError(
                "this estimator was fitted by an earlier release, which kept no "
                "summary of its rows; fit it again before partial_fit"
            )
        return self._learned

    def _keep(self, known: Learned) -> Self:
        self.classifier_, self.classes_ = known.classifier, known.classifier.classes
        self._learned = known
        self.theta_: float | None = known.theta
        return self

    def _has_probabilities(self) -> bool:
        return self.calibrate


def _labelled(rows: Rows, y: Any, sample_weight: Any) -> Rows:
    """The rows with their labels and weights, checked as `fit` checks them."""
    y = column_or_1d(per_row(y, "label", "y"), warn=True)
    check_consistent_length(rows.x, y)
    checked = make_rows(rows.x, y, sample_weight, source="X")
    check_classification_targets(labels_of(checked))
    return dataclasses.replace(rows, y=checked.y, weight=checked.weight)


def _all_of(known: np.ndarray, new: np.ndarray, declared: Any) -> np.ndarray:
    """The labels of all three, sorted."""
    lists = [known, new] if declared is None else [known, new, np.ravel(declared)]
    if len({np.array(labels[:1].tolist()).dtype.kind == "U" for labels in lists}) > 1:
        raise InputError(
            f"labels must be all numbers or all text; the classes so far are "
            f"{known[:5].tolist()}"
        )
    return np.unique(np.concatenate([np.array(labels.tolist()) for labels in lists]))
