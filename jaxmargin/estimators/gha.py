"""The Generalized Hebbian Algorithm as a scikit-learn transformer."""

import dataclasses
import types
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from jaxmargin import gha
from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import bucket
from jaxmargin._base.programs import random_key
from jaxmargin.data.dataset import Dataset, make_rows
from jaxmargin.data.frames import rows_like
from jaxmargin.data.scaling import in_unit
from jaxmargin.errors import DivergedError, InputError, check_number
from jaxmargin.estimators._base import Column, Estimator, seed_from
from jaxmargin.estimators._scatter import Scatter
from jaxmargin.fitting import programs
from jaxmargin.fitting.driver import fit
from jaxmargin.fitting.feeds import Feed, on_device, to_batch
from jaxmargin.fitting.record import is_finite
from jaxmargin.fitting.splits import Split, split_for
from jaxmargin.io.migrations import with_todays_names
from jaxmargin.learners.gha import LEARNER, GHASettings, configure_for, in_user_units
from jaxmargin.training import steps_per_epoch


@dataclasses.dataclass(eq=False, repr=False)
class HebbianPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal components by Hebbian learning. Settings left as None fit the data.

    It does not impute: a missing value is an error that names its row and column.

    Args:
      n_components: How many axes to find; by default 8, or as many as the data allows.
      epochs: How many passes `fit` makes.
      batch_size: Rows a step.
      learning_rate: See `jaxmargin.gha.Hyper`.
      random_state: Seeds the start and the shuffles.
      preset: "default", with a rate for each axis, or "paper", for Sanger's rule.
      standardize: Whether to give each feature a variance of 1 first.

    Attributes:
      components_: One axis a row, by falling variance.
      explained_variance_: The variance along each, over n - 1 as in scikit-learn.
      explained_variance_ratio_: Its share of the total.
      mean_: The mean of the rows.
      n_components_: How many axes there are.
      n_samples_seen_: How many rows have been given.
      projector_: The fitted `jaxmargin.Projector`, which `jaxmargin.save` takes.

    >>> from sklearn.datasets import load_iris
    >>> HebbianPCA(2).fit(load_iris().data).explained_variance_ratio_.round(3)
    array([0.925, 0.053])
    """

    # What `partial_fit` keeps of the rows so far.
    _scatter: Scatter | None = dataclasses.field(default=None, init=False)

    n_components: int | None = None
    _: dataclasses.KW_ONLY
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    random_state: int | np.random.RandomState | None = 0
    preset: str = "default"
    standardize: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(with_todays_names(state))

    def fit(self, X: Any, y: Any = None, *, groups: Column = None) -> Self:
        """Trains afresh.

        Args:
          X: (rows, features). A memory-mapped array is read in chunks.
          y: Ignored.
          groups: As for the classifiers. No rows are held out, so all that this does is
            to leave out a column that it names.

        Returns:
          This estimator.
        """
        data, settings = self._split(X, reset=True, groups=groups)
        fitted = fit(LEARNER, data, seed=seed_from(self.random_state), **settings)
        # To `partial_fit`, all the epochs are one sight of these rows.
        n = data.sizes["train"]
        steps = np.int32(steps_per_epoch(n, fitted.config.batch_size))
        state = dataclasses.replace(fitted.state, step=steps)
        self._scatter = None
        return self._keep(data, state, state.model, n)

    def partial_fit(
        self, X: Any, y: Any = None, *, half_life: float | None = None
    ) -> Self:
        """Makes one pass over more rows, however few. If it raises, nothing changes.

        The mean and the variances are then those of all the rows so far. The variance
        along an axis is an estimate, from a summary that has ten more axes.

        Args:
          X: (rows, features).
          y: Ignored.
          half_life: To follow a stream that drifts: the rows of earlier calls lose half
            their weight for every so many new rows. By default none is forgotten.

        Returns:
          This estimator.
        """
        if half_life is not None:
            check_number("half_life", half_life, 1)
        first = not hasattr(self, "projector_")
        new, settings = self._split(X, reset=first)
        space, rows = new if first else self._stream, new.parts["train"][0]
        n, d = rows.x.shape
        config, hyper = configure_for((None, d), GHASettings(**settings))
        if not first:
            if self.n_components not in (None, self.n_components_):
                raise InputError("n_components has changed; call fit to start again")
            config = dataclasses.replace(config, n_components=self.n_components_)
        size = max(config.batch_size or 1, bucket(n, least=1))
        chunk = to_batch(rows, in_unit(space.scaling, space.unit), space.dtype, size)
        feed = Feed(rows=on_device(chunk))
        with precision_of(space.dtype):
            if first:
                key = random_key(seed_from(self.random_state))
                state = programs.begin(LEARNER, key, feed.rows, config, hyper)
            else:
                state = jax.device_put(self._state)
        state = feed._epochs(gha.step, state, config, hyper, 1)[0]
        if not is_finite(state.model):
            raise DivergedError(
                "training diverged; lower the learning rate, and check that these "
                "rows have the scale of the first"
            )
        seen, before = 0 if first else self.n_samples_seen_, self._scatter
        if first or before is None:
            before = Scatter.of((state if first else self._state).model, seen)
        if half_life is not None:
            before = before.faded(0.5 ** (n / half_life))
        learned = np.asarray(state.model.vectors)
        self._scatter = scatter = before.with_rows(np.asarray(chunk.x)[:n], learned)
        # As in `fit`, Sanger's rule keeps its own axes.
        own = config.rule == "sanger"
        axes = scatter.along(learned if own else scatter.axes[: len(learned)])
        model = dataclasses.replace(state.model, mean=axes.mean.astype(space.dtype))
        state = dataclasses.replace(state, model=model)
        return self._keep(space, state, axes, seen + n)

    def transform(self, X: Any) -> np.ndarray:
        """Projects rows on the components.

        Args:
          X: (rows, features).

        Returns:
          Their coordinates, (rows, components).
        """
        check_is_fitted(self, "projector_")
        return self.projector_.transform(self._new_rows(X, self.projector_.schema))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Rebuilds rows from their coordinates.

        Args:
          X: (rows, components).

        Returns:
          (rows, features), in the units of the training rows.
        """
        check_is_fitted(self, "projector_")
        return self.projector_.inverse_transform(X)

    def _split(
        self, X: Any, reset: bool, groups: Column = None
    ) -> tuple[Split, dict[str, Any]]:
        if reset:
            read = self._training_rows(X, groups, is_part=True)
            X, schema = read.train.x, read.schema
        else:
            schema = self.projector_.schema
            X = rows_like(self._new_rows(X, schema), schema)[0].x
        dataset = Dataset(train=make_rows(X, source="X"), schema=schema)
        settings = self._parameters()
        del settings["random_state"]
        return split_for(LEARNER, dataset, settings, impute=False), settings

    def _keep(self, space: Any, state: gha.State, axes: gha.Components, n: int) -> Self:
        """Keeps NumPy arrays, which stay float64 when unpickled, and none of `X`."""
        kept = "schema", "scaling", "unit", "dtype"
        self._stream: Any = types.SimpleNamespace(
            **{k: getattr(space, k) for k in kept}
        )
        key = jax.random.key_data(state.key)
        self._state: gha.State = jax.device_get(dataclasses.replace(state, key=key))
        with precision_of(space.dtype):
            self.projector_ = in_user_units(gha.ordered(jax.device_get(axes)), space)
        model = self.projector_.model
        self.components_ = model.vectors
        self.explained_variance_ = model.eigenvalues * n / max(1, n - 1)
        self.explained_variance_ratio_ = self.projector_.shares
        self.mean_ = self.projector_.scaling.offset
        self.n_components_: int = len(model.vectors)
        self._n_features_out = self.n_components_
        self.n_samples_seen_: int = n
        return self
