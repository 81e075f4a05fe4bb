"""The gradient of the weighted margin, written out by hand.

With the residual r = δ - Σ αⱼ Tⱼ, the distance to a model has

    ∂z/∂C = -2 r,    ∂z/∂Tⱼ = -2 αⱼ r

The second is the paper's -2 αⱼ δ projected off the subspace: the part inside it only
turns or stretches the basis, which orthonormalising undoes. Both are -2 a r for the
coordinates a = (1, α₁, ..., αₖ), so one product gives all of them.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._arrays import divide, matmul, scan_blocks
from jaxmargin.margins import relative_margin, split_by_class
from jaxmargin.tangent.distance import Projection, project
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import retract
from jaxmargin.training import Batch

# A row moves two models. With more models than this, and no more rows than this, adding
# to just those two is faster than a product that is mostly zeros.
_MANY_MODELS = 24
_FEW_ROWS = 256


@jax.jit
def margin_gradient(model: TangentModel, batch: Batch) -> tuple[Array, Array]:
    """The gradient of the weighted sum of margins, Σ weightᵢ μᵢ, for tangent models.

    A tangent's gradient leaves out the part that lies inside its own model, since
    orthonormalising would undo a move in that direction.

    Args:
      model: The models to differentiate.
      batch: Weighted rows. `x` is (rows, features), and `y` holds class numbers from 0.

    Returns:
      The gradient, in the shape of `model.vectors`; and the margins μ, (rows,).
    """
    return gain_gradient(model, batch, jnp.ones_like)


def gain_gradient(
    model: TangentModel, batch: Batch, slope: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """`margin_gradient` for Σ weightᵢ h(μᵢ), where `slope` is the derivative of h."""

    def add_block(total: Array, block: Batch, fresh: Array) -> tuple[Array, Array]:
        projection = project(model, block.x)
        right, wrong = split_by_class(projection.z, model.labels[:, None], block.y)
        z_p, z_n = right.min(0), wrong.min(0)
        mu = relative_margin(z_p, z_n)
        # ∂μ/∂zₚ = -(1 + μ) / (zₚ + zₙ) and ∂μ/∂zₙ = (1 - μ) / (zₚ + zₙ).
        scale = divide(block.weight * fresh * slope(mu), z_p + z_n)
        slopes = jnp.stack([-(1 + mu) * scale, (1 - mu) * scale])
        nearest = jnp.stack([right.argmin(0), wrong.argmin(0)])
        return total + pull_back(projection, nearest, slopes).astype(total.dtype), mu

    return scan_blocks(add_block, jnp.zeros_like(model.vectors), batch)


def pull_back(projection: Projection, nearest: Array, slopes: Array) -> Array:
    """Σ slope · ∂z/∂vectors, over each row's `nearest`; both are (few, rows)."""
    x, vectors, coordinates = projection.x, projection.vectors, projection.coordinates
    n_models, size, n_rows = coordinates.shape
    slopes = -2 * slopes
    if n_models <= _MANY_MODELS or n_rows > _FEW_ROWS:
        chosen = nearest[:, None] == jnp.arange(n_models)[:, None]
        per_model = sum(jnp.where(c, s, 0) for c, s in zip(chosen, slopes, strict=True))
        pulls = jnp.expand_dims(per_model, 1) * coordinates
        to_rows = matmul(pulls.reshape(-1, n_rows), x).reshape(vectors.shape)
        return to_rows - matmul(matmul(pulls, coordinates.mT), vectors)
    a = coordinates[nearest, :, jnp.arange(n_rows)]
    pulls = (slopes[..., None] * a)[..., None]
    moments = jnp.zeros((n_models, size, size), a.dtype)
    moments = moments.at[nearest].add(pulls * a[..., None, :])
    return (-matmul(moments, vectors)).at[nearest].add(pulls * x[:, None])


@jax.jit
def ascend(model: TangentModel, batch: Batch, learning_rate: ArrayLike) -> TangentModel:
    """Takes one plain gradient step that raises Σ weightᵢ μᵢ.

    This is the weighted learner that the paper's TVQ wraps in `reweighting.reweight`.

    Args:
      model: The models to move.
      batch: Weighted rows. `x` is (rows, features), and `y` holds class numbers from 0.
      learning_rate: The factor on the gradient. Unlike the rate of `tvq.step`, it is
        not adjusted for the scale of the data.

    Returns:
      The moved models, with their tangents orthonormal again.
    """
    gradient, _ = margin_gradient(model, batch)
    vectors = retract(model.vectors + learning_rate * gradient)
    return dataclasses.replace(model, vectors=vectors)
