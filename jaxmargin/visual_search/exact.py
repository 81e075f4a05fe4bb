"""Exact principal components of displays. This is host code.

A noise-free display is a sum of a few items, each in one cell. Its coordinates in
their span give the same axes as its pixels, far sooner.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import InputError, check_count
from jaxmargin.gha import Components, ordered
from jaxmargin.visual_search.displays import render

_BLOCK_ROWS = 256


def tile_basis(ink: np.ndarray) -> np.ndarray:
    """Orthonormal rows of a cell's pixels that span tiles, (tiles, height, width)."""
    rows = np.asarray(ink, float).reshape(len(ink), -1)
    _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[sizes > 1e-5 * sizes[0]]


def display_basis(ink: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """Orthonormal rows of pixels that span all displays of these tiles' ink."""
    parts = np.pad(tile_basis(ink), ((1, 0), (0, 0))).reshape(-1, *ink.shape[1:])
    places = np.eye(grid[0] * grid[1], dtype=int)
    cells = np.kron(np.arange(1, len(parts))[:, None], places)
    return 1 - render(cells, parts.astype(np.float32), grid).reshape(len(cells), -1)


@untraced
def exact_pca(
    x: ArrayLike, n_components: int, span: np.ndarray | None = None
) -> Components:
    """Finds principal axes exactly, as the leading eigenvectors of the covariance.

    It computes with NumPy, so it cannot be called under `jit`.

    Args:
      x: (rows, features).
      n_components: k, at most the number of rows and of features.
      span: Orthonormal rows that span the centred data, (rank, features). If they are
        known, they make the work much faster.

    Returns:
      The k axes, sorted by falling variance.

    Raises:
      InputError: `n_components` is out of range, or `x` is not a finite matrix.

    >>> exact_pca(np.array([[1.0, 5.0], [3.0, 5.0]]), 1).vectors.tolist()
    [[1.0, 0.0]]
    """
    x = np.asarray(x)
    if x.ndim != 2 or check_count("n_components", n_components) > min(x.shape):
        raise InputError(
            f"{n_components} components need (rows, features) of at least that many "
            f"each; got {x.shape}"
        )
    if not np.isfinite(x).all():
        raise InputError("the rows have values that are not finite")
    mean = x.mean(0, dtype=float)
    if span is not None and n_components > len(span):
        span = None
    rows = x - mean if span is None else _coordinates(x, mean, span)
    wide = rows.shape[1] > len(rows)
    values, vectors = np.linalg.eigh(
        (rows @ rows.T if wide else rows.T @ rows) / len(x)
    )
    values, vectors = values[::-1].clip(0), vectors[:, ::-1][:, :n_components]
    if wide:
        vectors = np.linalg.qr(rows.T @ vectors)[0]
    model = Components(
        mean=jnp.asarray(mean),
        vectors=jnp.asarray(vectors.T if span is None else vectors.T @ span),
        eigenvalues=jnp.asarray(values[:n_components]),
        total_variance=jnp.asarray(values.sum()),
    )
    return ordered(jax.device_get(model))


def _coordinates(x: np.ndarray, mean: np.ndarray, span: np.ndarray) -> np.ndarray:
    blocks = np.array_split(x, -(-len(x) // _BLOCK_ROWS))
    centre = mean.astype(np.result_type(x, span))
    return np.concatenate([(block - centre) @ span.T for block in blocks], dtype=float)


def spectrum(cells: np.ndarray, ink: np.ndarray) -> np.ndarray:
    """The non-zero eigenvalues of noise-free displays, from arrangements and tiles."""
    parts = ink.reshape(len(ink), -1) @ tile_basis(ink).T
    rows = parts[cells].reshape(-1, cells.shape[-1] * parts.shape[1])
    values = np.linalg.eigvalsh(np.atleast_2d(np.cov(rows.T, bias=True)))[::-1]
    return values[values > 1e-10 * np.sum(parts**2)]
