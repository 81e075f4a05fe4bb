"""Streaming principal components by the Generalized Hebbian Algorithm.

For centred rows X and weights W, with Y = X Wᵀ, Sanger's rule (Neural Networks 2,
1989) is W += (η / rows) (Yᵀ X - tril(Yᵀ Y) W). The default rule gives each component
a rate of its own and keeps W orthonormal, so it needs no tuning.

>>> import jax, jaxmargin
>>> from sklearn.datasets import load_iris
>>> data = jaxmargin.make_batch(load_iris().data)
>>> config, hyper = configure(data.x.shape, n_components=2)
>>> result = fit(jax.random.key(0), data, config, hyper)
>>> [round(value, 2) for value in result.model.eigenvalues.tolist()]
[4.2, 0.24]
"""

import dataclasses
import enum
import math
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import (
    as_float,
    divide,
    inner,
    matmul,
    namespace,
    weighted_mean,
)
from jaxmargin._base.containers import container, stored
from jaxmargin._base.derivatives import eigh, root, untraced
from jaxmargin.errors import (
    DivergedError,
    InputError,
    TrainingWarning,
    check_choice,
    check_count,
    check_number,
    check_single,
    worst_lane,
)
from jaxmargin.training import Batch, fixed_padding, run, steps_per_epoch, take

__all__ = [
    "Components",
    "Config",
    "Hyper",
    "Info",
    "Result",
    "State",
    "Status",
    "check",
    "configure",
    "fit",
    "init",
    "step",
]

RULES = ("adaptive", "sanger")
PRESETS = {"default": "adaptive", "paper": "sanger"}  # The rule of each preset.

_FORGETTING = 8  # Running variances weight step t as t⁷, so early errors fade.
_STEPS = 3000
_SETTLED = 0.1
_CACHED_CELLS = 2**17

Sums = tuple[Array, Array, Array]


@stored("Components")
@container
class Components:
    """Principal axes, which compress a row to k coordinates and rebuild it from them.

    Attributes:
      mean: The centre of the data, (features,).
      vectors: The axes, one in each row: (k, features).
      eigenvalues: The variance along each axis, (k,). It divides by n, not n - 1.
      total_variance: The variance summed over all features.
    """

    mean: Array
    vectors: Array
    eigenvalues: Array
    total_variance: Array

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return len(self.mean)

    def project(self, x: ArrayLike) -> Array:
        """Finds the coordinates of rows on the axes.

        Args:
          x: Rows in the units that the axes were fitted in, (..., features). The mean
            is subtracted here.

        Returns:
          The coordinates, (..., k).
        """
        check_single("model", self.vectors.ndim - 2)
        return matmul(as_float(x) - self.mean, self.vectors.T)

    def reconstruct(self, y: ArrayLike) -> Array:
        """Rebuilds rows from their coordinates.

        Args:
          y: Coordinates, as `project` gives them: (..., k).

        Returns:
          The rows, with the mean added back: (..., features).
        """
        check_single("model", self.vectors.ndim - 2)
        return self.mean + matmul(as_float(y), self.vectors)

    def validate(self) -> None:
        """Raises unless the arrays fit together and are finite."""
        shapes = np.shape(self.eigenvalues) + np.shape(self.mean)
        if np.ndim(self.mean) != 1 or len(shapes) != 2 or self.vectors.shape != shapes:
            raise InputError("the components' shapes do not match")
        if not all(np.isfinite(np.asarray(a)).all() for a in jax.tree.leaves(self)):
            raise InputError("the components are not finite")


def ordered(model: Components) -> Components:
    """Sorts the axes by falling variance, each with its largest entry positive."""
    xp = namespace(model.vectors)
    order = xp.argsort(-model.eigenvalues, stable=True)
    vectors = model.vectors[order]
    flip = vectors.max(1, keepdims=True) < -vectors.min(1, keepdims=True)
    vectors = xp.where(flip, -vectors, vectors)
    return dataclasses.replace(
        model, vectors=vectors, eigenvalues=model.eigenvalues[order]
    )


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that fix the compiled program. `configure` picks them.

    Attributes:
      n_components: k.
      n_rows: Rows in an epoch. The rate falls linearly to 0 over `epochs` of them.
        None is a stream with no known end, in which it falls as 1/√t.
      epochs: How long `fit` trains.
      batch_size: Rows a step, or None for all of them.
      rule: "adaptive" or "sanger".
    """

    n_components: int
    n_rows: int | None
    epochs: int
    batch_size: int | None
    rule: str = "adaptive"

    def __post_init__(self) -> None:
        check_choice("rule", self.rule, RULES)


@container
class Hyper:
    """The settings that are traced, so that one `vmap` sweeps them.

    Attributes:
      learning_rate: It has no unit. Sanger's η is this over the total variance.
    """

    learning_rate: ArrayLike = 0.25


@container
class State:
    """All that training needs to go on.

    Attributes:
      model: The weights, with running estimates of the mean and the variances.
      weight: The mean weight of a batch. A float32 total would stall in a long stream.
      rows: The mean number of rows in a batch that are not padding.
      key: The source of the shuffles.
      step: How many steps have been taken.
    """

    model: Components
    weight: Array
    rows: Array
    key: Array
    step: Array


@container
class Info:
    """Weighted means over a batch, before the update.

    Attributes:
      captured: The squared length of a row's projection.
      total: A row's squared distance from the running mean.
    """

    captured: Array
    total: Array


class Status(enum.IntEnum):
    """How training ended. `check` turns it into a warning or an error.

    Attributes:
      OK: The residual is at most 0.1.
      UNSETTLED: It is larger, so the axes need more epochs.
      DIVERGED: A value is not finite, or the axes were unsettled at a rate above 1.
    """

    OK = 0
    UNSETTLED = 1
    DIVERGED = 2


@container
class Result:
    """What training gave.

    Attributes:
      model: The axes by falling variance, which is measured over all the rows.
      state: The last state.
      residual: |C Wᵀ - Wᵀ Λ| / |Λ|, for the covariance C; 0 for exact eigenvectors.
      status: A `Status`.
      history: From `fit`, the `Info` of each epoch.
    """

    model: Components
    state: State
    residual: Array
    status: Array
    history: Info | None = None


def configure(
    shape: tuple[int | None, ...],
    *,
    n_components: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    rule: str = "adaptive",
) -> tuple[Config, Hyper]:
    """Checks settings, and picks those left as None to suit the data's shape.

    Args:
      shape: (rows, features). Rows is None for a stream with no known end.
      n_components: How many axes to find; by default 8, or as many as there can be.
      epochs: Passes over the data; by default enough for 3,000 steps, or 1 if endless.
      batch_size: Rows in a step; by default about √rows, from 32 to 256.
      learning_rate: The first rate, which has no unit; by default 0.25.
      rule: "adaptive", with a rate for each axis, or "sanger", with one for all.

    Returns:
      The static and the traced settings.

    Raises:
      InputError: A setting is out of range, or too large for this shape.
    """
    n, d = shape
    limit, of = check_count("the number of features", d), "feature"
    if n is not None and check_count("the number of rows", n) < limit:
        limit, of = n, "row"
    k = min(8, limit) if n_components is None else n_components
    if check_count("n_components", k) > limit:
        raise InputError(f"n_components is {k}, but the data has {limit} {of}(s)")
    if batch_size is None:
        batch_size = min(256, max(32, 2 ** int(math.log2(n or 1) / 2)))
    batch_size = min(check_count("batch_size", batch_size), n or batch_size)
    if epochs is None:
        epochs = 1 if n is None else -(-_STEPS // steps_per_epoch(n, batch_size))
    config = Config(
        n_components=int(k),
        n_rows=n,
        epochs=check_count("epochs", epochs),
        batch_size=int(batch_size),
        rule=rule,
    )
    if learning_rate is None:
        return config, Hyper()
    return config, Hyper(learning_rate=check_number("learning_rate", learning_rate))


@jax.jit
def init(key: Array, data: Batch, config: Config, hyper: Hyper) -> State:
    """Starts training from random orthonormal axes.

    Args:
      key: A random key, for the axes and the shuffles.
      data: Rows, (rows, features). The first rows of a stream are enough.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The state before any step.
    """
    data = fixed_padding(data)
    k, d, dtype = config.n_components, data.x.shape[1], data.x.dtype
    chex.assert_scalar_in(k, 1, d)
    key, weight_key = jax.random.split(key)
    zero = jnp.zeros((), dtype)
    heavy = jnp.argmax(data.weight >= 0.99 * data.weight.max())
    model = Components(
        mean=data.x[heavy],  # Exact for a constant feature.
        vectors=jnp.linalg.qr(jax.random.normal(weight_key, (d, k), dtype))[0].T,
        eigenvalues=jnp.zeros(k, dtype),
        total_variance=zero,
    )
    return State(model=model, weight=zero, rows=zero, key=key, step=jnp.int32(0))


@jax.jit
def step(
    state: State, batch: Batch, config: Config, hyper: Hyper
) -> tuple[State, Info]:
    """Takes one Hebbian step, and updates the running mean and variances.

    Args:
      state: From `init` or an earlier step.
      batch: Rows, (rows, features), which need not be centred. `y` is ignored.
      config: The settings that `init` was given.
      hyper: The traced settings.

    Returns:
      The next state, and the `Info` of the batch before the update.
    """
    batch = fixed_padding(batch)
    old, weight, t = state.model, batch.weight, state.step + 1
    chex.assert_shape(batch.x, (None, len(old.mean)))
    usual = state.weight + (weight.sum() - state.weight) / t
    rows = state.rows + (jnp.count_nonzero(weight) - state.rows) / t
    share = divide(weight.sum(), usual * t)
    x = batch.x - old.mean
    y = inner(x, old.vectors)

    variances = weighted_mean(y * y, weight)
    total = weighted_mean(jnp.sum(x * x, 1), weight)
    gain = jnp.minimum(1, _FORGETTING * share)
    model = Components(
        mean=old.mean + share * weighted_mean(x, weight),
        vectors=old.vectors,
        eigenvalues=(1 - gain) * old.eigenvalues + gain * variances,
        total_variance=(1 - gain) * old.total_variance + gain * total,
    )

    # Dividing by the usual weight of a batch, not its own, keeps a short one small.
    weighted = y.T * divide(weight, usual)
    hebb = matmul(weighted, x) - matmul(jnp.tril(matmul(weighted, y)), old.vectors)
    rate = jnp.asarray(hyper.learning_rate * _decay(state.step, config), x.dtype)
    if config.rule == "sanger":
        vectors = old.vectors + divide(rate, model.total_variance) * hebb
    else:
        vectors = _adapt(model, hebb, rate, variances, rows)
    model = dataclasses.replace(model, vectors=vectors)
    state = State(model=model, weight=usual, rows=rows, key=state.key, step=t)
    return state, Info(captured=variances.sum(), total=total)


def _decay(t: ArrayLike, config: Config) -> Array:
    if config.n_rows is None:
        return (1 + jnp.asarray(t) / 16) ** -0.5
    n_steps = config.epochs * steps_per_epoch(config.n_rows, config.batch_size)
    return jnp.maximum(1 - t / jnp.maximum(n_steps, 1), 0)


def _adapt(
    model: Components, hebb: Array, rate: Array, variances: Array, rows: Array
) -> Array:
    """Steps each axis at its own rate, then orthonormalises them in order.

    The rate is over λᵢ + (the variance that earlier axes leave) / rows, which is about
    the largest variance that a batch shows once those axes are taken out.
    """
    own, total = model.eigenvalues, model.total_variance
    left = jnp.maximum(total - (jnp.cumsum(own) - own), 0)
    scale = own + divide(left, rows) + jnp.finfo(own.dtype).eps * total
    scale = jnp.maximum(scale, rate * variances)  # An outlier must not overshoot.
    change = hebb * divide(rate, scale)[:, None]
    # Turns of at most 45° keep the rows far enough apart for a Cholesky factor.
    length = jnp.sqrt(jnp.maximum(jnp.sum(change**2, 1, keepdims=True), 1))
    moved = model.vectors + change / length
    factor = jnp.linalg.cholesky(inner(moved, moved))
    eye = jnp.eye(len(own), dtype=own.dtype)
    return matmul(jax.scipy.linalg.solve_triangular(factor, eye, lower=True), moved)


@jax.jit
def measure(state: State, data: Batch) -> Sums:
    """The weighted sums of 1, |x|² and y xᵀ. Those of several chunks add up."""

    def add(sums: Sums, rows: Array) -> tuple[Sums, None]:
        block = take(data, rows)
        x, weight = block.x - state.model.mean, block.weight
        cross = matmul(matmul(x, state.model.vectors.T).T * weight, x)
        new = weight.sum(), matmul(weight, jnp.sum(x * x, 1)), cross
        return jax.tree.map(jnp.add, sums, new), None

    n, d = data.n_rows, data.x.shape[1]
    size = min(n, max(32, _CACHED_CELLS // d))
    blocks = jnp.arange(steps_per_epoch(n, size) * size).reshape(-1, size)
    zeros = state.weight, state.weight, state.model.vectors
    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, zeros), blocks)[0]


@jax.jit
def finish(state: State, sums: Sums, config: Config, hyper: Hyper) -> Result:
    """Orders the axes by the variances that `measure` found, and judges them.

    The adaptive rule's axes are first turned, within their span, to be uncorrelated.
    """
    total, cross = divide(sums[1], sums[0]), divide(sums[2], sums[0])
    vectors = state.model.vectors
    if config.rule == "adaptive":
        turn = eigh(matmul(cross, vectors.T))[1].T
        vectors, cross = matmul(turn, vectors), matmul(turn, cross)
    variances = jnp.maximum(jnp.sum(cross * vectors, 1), 0)
    misfit = cross - variances[:, None] * vectors
    residual = divide(root(jnp.sum(misfit**2)), root(jnp.sum(variances**2)))

    last_rate = hyper.learning_rate * _decay(state.step - 1, config)
    unsettled = residual > _SETTLED
    diverged = ~jnp.isfinite(residual + total) | (unsettled & (last_rate > 1))
    status = jnp.where(diverged, Status.DIVERGED, Status.UNSETTLED * unsettled)
    model = dataclasses.replace(
        state.model, vectors=vectors, eigenvalues=variances, total_variance=total
    )
    return Result(model=ordered(model), state=state, residual=residual, status=status)


@jax.jit
def fit(key: Array, data: Batch, config: Config, hyper: Hyper) -> Result:
    """Finds principal axes from a fresh start. It works under `jit` and `vmap`.

    Args:
      key: A random key, for the first axes and the shuffles.
      data: Rows, (rows, features), which need not be centred. `y` is ignored.
      config: The static settings.
      hyper: The traced settings.

    Returns:
      The axes, sorted by the variances that a last pass measures. Divergence raises
      nothing here; it shows in `result.status`, which `check` reads.
    """
    state = init(key, data, config, hyper)
    state, history = run(step, state, data, config, hyper, config.epochs)
    result = finish(state, measure(state, data), config, hyper)
    return dataclasses.replace(result, history=history)


@untraced
def check(result: Result) -> None:
    """Reports a failed run, and warns of an unsettled one. Call it outside `jit`.

    Args:
      result: From `fit`. Of a stack from `vmap`, the worst is reported, with its place.

    Raises:
      DivergedError: Training diverged.
    """
    statuses = np.asarray(result.status)
    lane, where = worst_lane(statuses)
    if statuses[lane] == Status.DIVERGED:
        raise DivergedError(
            f"training diverged{where}; lower the learning rate, and check that the "
            "data is finite"
        )
    if statuses[lane] == Status.UNSETTLED:
        residual = np.asarray(result.residual)[lane]
        message = (
            f"the components have not settled{where} (residual {residual:.2g}); "
            "train for more epochs"
        )
        warnings.warn(message, TrainingWarning, stacklevel=3)
