"""The models that training starts from."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import map_blocks, weighted_mean
from jaxmargin._base.derivatives import root
from jaxmargin.errors import check_choice
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.tangent.local_pca import cluster, local_pca
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import UNUSED, orthonormalize
from jaxmargin.training import Batch

STARTS = ("kmeans", "hss", "mean", "random")

_LEAST_ROWS = 3
_SMALL_CLASS = 10


def centre_and_radius(data: Batch) -> tuple[Array, Array]:
    """The weighted mean row, and the root mean squared distance from it."""
    centre = weighted_mean(data.x, data.weight)
    squared = map_blocks(lambda x: jnp.sum((x - centre) ** 2, axis=1), data.x)
    return centre, root(weighted_mean(squared, data.weight))


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def initial_model(
    key: Array,
    data: Batch,
    n_classes: int,
    models_per_class: int,
    n_tangents: int,
    start: str,
    models_in_use: ArrayLike | None = None,
    tangents_in_use: ArrayLike | None = None,
    invariance: Invariance | None = None,
) -> TangentModel:
    """Builds `models_per_class` models for each class; those with no rows are unused.

    So are those past `models_in_use`, and tangents past `tangents_in_use` are zero.
    Principal axes take in the rows' own tangents under an `invariance`.

    `start` is one of:
      kmeans: Cluster each class, and take each cluster's mean and principal axes. In a
        class of ten rows or more, no model is made of fewer than three, and there are
        at most half as many models as rows; otherwise they would give rows away.
      hss: The class's mean and principal axes (Hastie, Simard and Säckinger). Several
        models of a class each see it under their own random distribution.
      mean: The class mean, with random tangents.
      random: Random tangents, at a random point near the centre of the data.
    """
    check_choice("start", start, STARTS)
    x, d = data.x, data.x.shape[1]
    centre, radius = centre_and_radius(data)

    def one_model(key: Array, weight: Array) -> Array:
        first_key, second_key = jax.random.split(key)
        if start == "hss" and models_per_class > 1:
            # Heavy-tailed, or the models of a large class would be nearly equal.
            weight *= jax.random.exponential(first_key, weight.shape, x.dtype) ** 4
        if start in ("kmeans", "hss"):
            return local_pca(second_key, x, weight, n_tangents, invariance)
        noise = jax.random.normal(first_key, (1 + n_tangents, d), x.dtype)
        nudge = noise[:1] * radius / d**0.5
        if start == "random":
            centroid = centre + nudge / 10
        else:
            centroid = local_pca(second_key, x, weight, 0)
            if models_per_class > 1:  # Equal prototypes would tie for every row.
                centroid += nudge / 100
        return jnp.concatenate([centroid, orthonormalize(noise[1:])])

    def one_class(label: Array) -> tuple[Array, Array]:
        cluster_key, model_key = jax.random.split(jax.random.fold_in(key, label))
        weight = jnp.where(data.y == label, data.weight, 0)
        split = start == "kmeans" and models_per_class > 1
        count = jnp.count_nonzero(weight)
        most = jnp.where(count < _SMALL_CLASS, models_per_class, count // 2)
        most = most if models_in_use is None else jnp.minimum(most, models_in_use)
        group = (
            cluster(cluster_key, x, weight, models_per_class, most) if split else None
        )

        def one_group(q: Array) -> tuple[Array, Array]:
            own = weight
            if group is not None:
                own = _widened(x, jnp.where(group == q, weight, 0), weight)
            if models_in_use is not None:
                own = jnp.where(q < models_in_use, own, 0)
            vectors = one_model(jax.random.fold_in(model_key, q), own)
            if tangents_in_use is not None:
                vectors *= jnp.arange(1 + n_tangents)[:, None] <= tangents_in_use
            used = jnp.any(own > 0)
            return jnp.where(used, vectors, 0), jnp.where(used, label, UNUSED)

        return lax.map(one_group, jnp.arange(models_per_class))

    vectors, labels = lax.map(one_class, jnp.arange(n_classes, dtype=jnp.int32))
    return TangentModel(
        vectors=vectors.reshape(-1, 1 + n_tangents, d), labels=labels.ravel()
    )


def _widened(x: Array, own: Array, weight: Array) -> Array:
    """A cluster's weights; for one or two rows, 1 at the class's nearest three."""

    def nearest() -> Array:
        centre = weighted_mean(x, own)
        far = map_blocks(lambda block: jnp.sum((block - centre) ** 2, axis=1), x)
        rows = lax.top_k(jnp.where(weight > 0, -far, -jnp.inf), _LEAST_ROWS)[1]
        return jnp.zeros_like(own).at[rows].set(1)

    if len(x) < _SMALL_CLASS:
        return own
    size, enough = jnp.count_nonzero(own), jnp.count_nonzero(weight) >= _SMALL_CLASS
    return lax.cond(enough & (size > 0) & (size < _LEAST_ROWS), nearest, lambda: own)
