"""The model's first stage: draw displays, fit axes to each pool, and project."""

import dataclasses
from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin import gha
from jaxmargin._base.arrays import matmul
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
      pools: The axes of each pool.
      captured: The least share of exact PCA's variance that any pool's axes capture.
        With noise, where exact PCA is slow, it is NaN.
    """

    train: dict[str, np.ndarray]
    fresh: dict[str, np.ndarray]
    axes: Components
    pools: dict[str, Components]
    captured: float


def encode(key: Array, design: Design, only: Collection[str] | None = None) -> Encoding:
    """Runs the first stage once. `only` names the pools to fit, if not everything."""
    train_key, fresh_key, fit_key = jax.random.split(key, 3)
    conditions, stimulus = list(design.conditions.values()), design.stimulus
    n_conditions = len(conditions)

    def draw(key: Array, i: int, n: int) -> np.ndarray:
        key = jax.random.fold_in(key, i)
        images = displays.draw(key, conditions[i], stimulus, design.set_sizes, n)
        return np.asarray(images).reshape(*images.shape[:3], -1)

    train = np.stack(
        [draw(train_key, i, design.train_displays) for i in range(n_conditions)]
    )
    x = train.reshape(-1, train.shape[-1])
    ink = design.ink
    span = None if stimulus.noise else exact.display_basis(ink, stimulus.grid)
    owner = np.arange(n_conditions).repeat(len(x) // n_conditions)
    rows: dict[int | str, np.ndarray] = {i: owner == i for i in range(n_conditions)}
    rows |= {pool: design.mask(pool)[owner] for pool in POOLS if design.members(pool)}
    fitted = {
        name: _fit_axes(jax.random.fold_in(fit_key, i), x, mask, span, design)
        for i, (name, mask) in enumerate(rows.items())
        if only is None or name in (*only, design.reference)
    }
    pools = {name: fitted[name] for name in POOLS if name in fitted}
    n_axes = min(len(x), stimulus.n_cells * len(exact.tile_basis(ink)))
    shared = pools | {EVERY_AXIS: exact.exact_pca(x, n_axes, span)}

    n_fresh = max(design.test_displays, design.q_displays)
    parts = []
    for i in range(n_conditions):
        models = shared | ({OWN: fitted[i]} if i in fitted else {})
        fresh = draw(fresh_key, i, n_fresh)
        parts.append([_project(models, train[i]), _project(models, fresh)])
    seen, unseen = jax.tree.map(lambda *each: np.stack(each), *parts)
    captured = np.nan
    if span is not None:
        whole = seen[EVERY_AXIS].reshape(len(x), -1)
        captured = min(_captured(fitted[name], whole[rows[name]]) for name in fitted)
    axes = pools[design.reference]
    return Encoding(train=seen, fresh=unseen, axes=axes, pools=pools, captured=captured)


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
    best = np.linalg.eigvalsh(np.atleast_2d(np.cov(whole.T, bias=True)))
    best = best[-len(values) :].sum()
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
