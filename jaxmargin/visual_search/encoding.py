"""The model's first stage: draw displays, fit axes to each pool, and project."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin import gha
from jaxmargin._arrays import matmul
from jaxmargin.gha import Components
from jaxmargin.training import make_batch, steps_per_epoch
from jaxmargin.visual_search import displays, exact
from jaxmargin.visual_search.design import Design

POOLS = ("parallel", "serial", "all")
OWN, EVERY_AXIS = "own", "every axis"

_BATCH_SIZE = 32
_SANGER_RATE = 4.0  # Displays have a flat spectrum, which takes a high rate.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoding:
    """One seed's displays, as each set of axes sees them.

    The keys are the pools that have members; "own", for axes fitted to each condition
    alone; and "every axis", for the whole span of all the conditions, by exact PCA.

    Attributes:
      train: Coordinates, (conditions, set sizes, 2, displays, axes).
      fresh: Those of new displays.
      axes: The axes of the reference pool.
      captured: The least share of exact PCA's variance that any pool's axes capture.
        With noise, where exact PCA is slow, it is NaN.
    """

    train: dict[str, np.ndarray]
    fresh: dict[str, np.ndarray]
    axes: Components
    captured: float


def encode(key: Array, design: Design) -> Encoding:
    """Runs the first stage once."""
    train_key, fresh_key, fit_key = jax.random.split(key, 3)
    conditions, sizes = design.stacked, np.array(design.set_sizes)
    n_conditions = len(design.conditions)

    def draw(key: Array, i: int, n: int) -> np.ndarray:
        condition = jax.tree.map(lambda a: a[i], conditions)
        key = jax.random.fold_in(key, i)
        images = np.asarray(displays.draw(key, condition, design.stimulus, sizes, n))
        return images.reshape(*images.shape[:3], -1)

    train = np.stack(
        [draw(train_key, i, design.train_displays) for i in range(n_conditions)]
    )
    x = train.reshape(-1, train.shape[-1])
    ink = all_tiles(design)
    span = None if design.stimulus.noise else exact.display_basis(ink)
    owner = np.arange(n_conditions).repeat(len(x) // n_conditions)
    pools: dict[int | str, np.ndarray] = {i: owner == i for i in range(n_conditions)}
    pools |= {pool: design.mask(pool)[owner] for pool in POOLS if design.members(pool)}
    fitted = {
        name: _fit_axes(jax.random.fold_in(fit_key, i), x, mask, span, design)
        for i, (name, mask) in enumerate(pools.items())
    }
    n_axes = min(len(x), displays.N_CELLS * len(exact.bar_basis(ink)))
    pooled = {name: fitted[name] for name in POOLS if name in fitted}
    pooled[EVERY_AXIS] = exact.exact_pca(x, n_axes, span)

    n_fresh = max(design.test_displays, design.q_displays)
    parts = []
    for i in range(n_conditions):
        models = {OWN: fitted[i], **pooled}
        fresh = draw(fresh_key, i, n_fresh)
        parts.append([_project(models, train[i]), _project(models, fresh)])
    seen, unseen = jax.tree.map(lambda *each: np.stack(each), *parts)
    captured = np.nan
    if span is not None:
        whole = seen[EVERY_AXIS].reshape(len(x), -1)
        captured = min(_captured(fitted[name], whole[pools[name]]) for name in pools)
    axes = pooled[design.reference]
    return Encoding(train=seen, fresh=unseen, axes=axes, captured=captured)


def all_tiles(design: Design) -> np.ndarray:
    """`displays.tiles` for each condition."""
    return np.asarray(_all_tiles(design.stacked, design.stimulus))


_all_tiles = jax.jit(jax.vmap(displays.tiles, (0, None)))


def _fit_axes(
    key: Array, x: np.ndarray, pool: np.ndarray, span: np.ndarray | None, design: Design
) -> Components:
    """The axes of those rows of `x` that are in the pool."""
    if design.pca == "exact":
        return exact.exact_pca(x[pool], design.n_components, span)
    # Repeating a pool to the size of the whole lets all share one compiled program.
    repeated = np.resize(np.flatnonzero(pool), len(x))
    data = make_batch(x[repeated], weight=1 / np.bincount(repeated)[repeated])
    config, hyper = gha.configure(
        x.shape,
        n_components=design.n_components,
        epochs=-(-design.gha_steps // steps_per_epoch(len(x), _BATCH_SIZE)),
        batch_size=_BATCH_SIZE,
        learning_rate=_SANGER_RATE if design.pca == "sanger" else None,
        rule=design.pca,
    )
    result = gha.fit(key, data, config, hyper)
    gha.check(result)
    return result.model


def _captured(model: Components, whole: np.ndarray) -> float:
    """The model's variance over the most that so many axes can hold of these rows."""
    values = np.asarray(model.eigenvalues)
    best = np.linalg.eigvalsh(np.cov(whole.T, bias=True))[-len(values) :].sum()
    return float(values.sum() / best) if best > 1e-6 else 1.0


@jax.jit
def _project(models: dict[str, Components], x: Array) -> dict[str, Array]:
    """`Components.project` for several models, in one pass over the pixels."""
    vectors = jnp.concatenate([model.vectors for model in models.values()])
    ends = np.cumsum([len(model.vectors) for model in models.values()])
    # Ink is mostly 0, so its products do not cancel as those of white pixels would.
    parts = jnp.split(matmul(x - 1, vectors.T), ends[:-1], axis=-1)
    return {
        name: part + model.project(jnp.ones_like(model.mean))
        for (name, model), part in zip(models.items(), parts, strict=True)
    }
