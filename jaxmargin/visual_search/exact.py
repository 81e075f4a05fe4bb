"""Exact principal components of displays. This is host code.

A noise-free display is a sum of a few bars, each in one of 16 cells. Its coordinates
in their span give the same axes as its 12,800 pixels, far sooner.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._arrays import matmul
from jaxmargin.gha import Components, ordered
from jaxmargin.visual_search.displays import CELL_SHAPE, N_CELLS, render


def bar_basis(ink: ArrayLike) -> np.ndarray:
    """Orthonormal rows of 800 pixels that span any array of tiles."""
    rows = np.asarray(ink, float).reshape(-1, CELL_SHAPE[0] * CELL_SHAPE[1])
    _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[sizes > 1e-5 * sizes[0]]


def display_basis(ink: ArrayLike) -> Array:
    """Orthonormal rows of 12,800 pixels that span all displays of these tiles' ink."""
    bars = np.pad(bar_basis(ink), ((1, 0), (0, 0))).reshape(-1, *CELL_SHAPE)
    cells = np.kron(np.arange(1, len(bars))[:, None], np.eye(N_CELLS, dtype=int))
    images = render(jnp.asarray(cells), jnp.asarray(bars, jnp.float32))
    return jnp.asarray(1 - np.asarray(images).reshape(len(cells), -1))


def exact_pca(x: ArrayLike, n_components: int, span: Array | None = None) -> Components:
    """The leading eigenvectors of the rows' covariance.

    Args:
      x: (rows, features).
      n_components: k, at most the number of rows.
      span: Orthonormal rows that span the centred data, if they are known.

    >>> exact_pca(np.array([[1.0, 5.0], [3.0, 5.0]]), 1).vectors.tolist()
    [[1.0, 0.0]]
    """
    x = np.asarray(x)
    mean = x.mean(0, dtype=float)
    if span is not None and n_components > len(span):
        span = None
    rows = x - mean if span is None else np.asarray(_coordinates(x, mean, span), float)
    wide = rows.shape[1] > len(rows)
    values, vectors = np.linalg.eigh(
        (rows @ rows.T if wide else rows.T @ rows) / len(x)
    )
    values, vectors = values[::-1].clip(0), vectors[:, ::-1][:, :n_components]
    if wide:
        vectors = np.linalg.qr(rows.T @ vectors)[0]
    model = Components(
        mean=jnp.asarray(mean),
        vectors=jnp.asarray(
            vectors.T if span is None else vectors.T @ np.asarray(span)
        ),
        eigenvalues=jnp.asarray(values[:n_components]),
        total_variance=jnp.asarray(values.sum()),
    )
    return ordered(model)


@jax.jit
def _coordinates(x: Array, mean: Array, span: Array) -> Array:
    return matmul(x - mean, span.T)


def spectrum(cells: ArrayLike, ink: ArrayLike) -> np.ndarray:
    """The non-zero eigenvalues of noise-free displays, from arrangements and tiles."""
    bars = np.asarray(ink, float).reshape(np.shape(ink)[0], -1) @ bar_basis(ink).T
    rows = bars[np.asarray(cells)].reshape(-1, N_CELLS * bars.shape[1])
    values = np.linalg.eigvalsh(np.cov(rows.T, bias=True))[::-1]
    return values[values > 1e-10 * np.sum(bars**2)]
