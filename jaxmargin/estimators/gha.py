"""The Generalized Hebbian Algorithm as a scikit-learn transformer."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxmargin import gha
from jaxmargin._arrays import precision_of
from jaxmargin.data.dataset import Schema, make_rows
from jaxmargin.errors import DivergedError, InputError
from jaxmargin.fitting.streaming import Stream, open_stream
from jaxmargin.training import run, steps_per_epoch


class HebbianPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Principal components by Hebbian learning. Settings left as None fit the data.

    Args:
      n_components: k; by default 8, or as many as the data allows.
      epochs: How many passes `fit` makes.
      batch_size: Rows a step.
      learning_rate: See `jaxmargin.gha.Hyper`.
      rule: "adaptive" or "sanger".
      random_state: Seeds the start and the shuffles.

    Attributes:
      components_: One axis a row, by falling variance.
      explained_variance_: The variance along each, over n - 1 as in scikit-learn.
      explained_variance_ratio_: Its share of the total.
      mean_: The mean of the rows.
      n_components_: k.
      n_samples_seen_: How many rows have been given.
      projector_: The fitted `jaxmargin.Projector`, which `jaxmargin.save` takes.

    >>> from sklearn.datasets import load_iris
    >>> HebbianPCA(2).fit(load_iris().data).explained_variance_ratio_.round(3)
    array([0.925, 0.053])
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        rule: str = "adaptive",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.n_components = n_components
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.rule = rule
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains afresh on the rows of `X`. A memory-mapped array is read in chunks."""
        stream = self._open(X, reset=True)
        n, d = stream.rows.x.shape
        config, hyper = self._configure(n, d)
        with precision_of(stream.dtype):
            result = stream.fit(self._key(), config, hyper)
            # To `partial_fit`, all the epochs are one sight of these rows.
            steps: Any = np.int32(steps_per_epoch(n, config.batch_size))
            state = dataclasses.replace(result.state, model=result.model, step=steps)
            return self._keep(stream, state, n)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Makes one pass over more rows, however few. Variances are running estimates.

        If it raises, the model is as it was.
        """
        first = not hasattr(self, "projector_")
        new = self._open(X, reset=first)
        stream = new if first else self._stream
        n, d = new.rows.x.shape
        config, hyper = self._configure(None, d)
        if not first:
            if self.n_components not in (None, self.n_components_):
                raise InputError("n_components has changed; call fit to start again")
            config = dataclasses.replace(config, n_components=self.n_components_)
        # Padding to a power of 2 keeps the number of compiled shapes small.
        size = max(config.batch_size or 1, 1 << (n - 1).bit_length())
        with precision_of(stream.dtype):
            chunk = stream.batch(new.rows.x, np.arange(n), size)
            state = (
                gha.init(self._key(), chunk, config, hyper) if first else self._state
            )
            state, _ = run(gha.step, state, chunk, config, hyper, 1)
            if not all(np.isfinite(a).all() for a in jax.tree.leaves(state.model)):
                raise DivergedError(
                    "training diverged; lower the learning rate, and check that these "
                    "rows have the scale of the first"
                )
            return self._keep(stream, state, n + (0 if first else self.n_samples_seen_))

    def transform(self, X: Any) -> np.ndarray:
        """The coordinates of each row on the components."""
        check_is_fitted(self, "projector_")
        X = validate_data(self, X, ensure_all_finite=False, reset=False)
        return self.projector_.transform(X)

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The rows that have the coordinates `X`."""
        check_is_fitted(self, "projector_")
        return self.projector_.inverse_transform(X)

    def _open(self, X: Any, reset: bool) -> Stream:
        X = validate_data(self, X, ensure_all_finite=False, reset=reset)
        names = getattr(self, "feature_names_in_", None)
        schema = Schema(
            n_features=X.shape[1], names=None if names is None else tuple(names)
        )
        return open_stream(make_rows(X, source="X"), schema)

    def _configure(self, n: int | None, d: int) -> tuple[gha.Config, gha.Hyper]:
        settings = self.get_params()
        del settings["random_state"]
        return gha.configure((n, d), **settings)

    def _key(self) -> jax.Array:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        return jax.random.PRNGKey(seed)  # A plain array, which pickles as one.

    def _keep(self, stream: Stream, state: gha.State, n: int) -> Self:
        """Keeps NumPy arrays, which stay float64 when unpickled, and none of `X`."""
        no_rows = dataclasses.replace(stream.rows, x=np.empty((0, 0)))
        self._stream: Stream = dataclasses.replace(stream, rows=no_rows)
        self._state: gha.State = jax.device_get(state)
        self.projector_ = stream.projector(gha.ordered(state.model))
        model = self.projector_.model
        self.components_ = model.vectors
        self.explained_variance_ = model.eigenvalues * n / max(1, n - 1)
        self.explained_variance_ratio_ = self.projector_.shares
        self.mean_ = self.projector_.scaling.offset
        self.n_components_: int = len(model.vectors)
        self._n_features_out = self.n_components_
        self.n_samples_seen_: int = n
        return self
