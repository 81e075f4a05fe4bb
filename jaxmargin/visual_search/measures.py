"""Measures of how hard a search is.

Projections `y` have the shape (set sizes, 2, displays, axes), absent before present.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide, matmul
from jaxmargin._base.derivatives import root
from jaxmargin.gha import Components
from jaxmargin.tangent.distance import tangent_distance
from jaxmargin.tangent.subspaces import orthonormalize
from jaxmargin.visual_search import displays
from jaxmargin.visual_search.displays import Condition
from jaxmargin.visual_search.items import Stimulus


@jax.jit
def deviations(y: ArrayLike) -> tuple[Array, Array]:
    """Measures, on each axis, how far apart displays with and without a target lie.

    The two deviations are the roots of a one-way ANOVA's mean squares, averaged over
    set sizes. The paper's measure of difficulty, Q, is the first over the second. For
    one set size, Q = 1/√F, so it shrinks as the groups grow.

    Args:
      y: The displays' coordinates, (set sizes, 2, displays, axes). Along the second
        axis, those without a target come first.

    Returns:
      The within-group deviations and the between-group deviations, each (axes,).
    """
    y = as_float(y)
    within = y.var(2, ddof=1).mean((0, 1))
    between = y.shape[2] * y.mean(2).var(1, ddof=1).mean(0)
    return root(within), root(between)


def q_ratio(y: ArrayLike) -> np.ndarray:
    """Q on each axis; NaN on one where nothing varies."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(*np.array(deviations(y)))


def rank_axes(y: ArrayLike) -> np.ndarray:
    """The axes' positions, from the one that best separates the groups."""
    return np.argsort(q_ratio(y), kind="stable")


@jax.jit
def d_prime(y: ArrayLike, axes: Components, noise: ArrayLike) -> Array:
    """Measures how well a linear detector could tell that a target is present.

    Fisher's d′ is the distance between the means of the displays with and without a
    target, in standard deviations along the direction that best separates them.

    Args:
      y: The displays' coordinates, (set sizes, 2, displays, axes). Along the second
        axis, those without a target come first.
      axes: The axes that gave those coordinates.
      noise: The standard deviation of further pixel noise, where white to black is 1.
        Its exact covariance on the axes is added, so none has to be drawn.

    Returns:
      d′ averaged over the set sizes, a scalar. A larger one means an easier search.
    """
    added = jnp.square(noise) * matmul(axes.vectors, axes.vectors.T)

    def at_one_size(groups: Array) -> Array:
        means = groups.mean(1)
        spread = (groups - means[:, None]).reshape(-1, groups.shape[-1])
        covariance = matmul(spread.T, spread) / (len(spread) - 2) + added
        shift = means[1] - means[0]
        return root(matmul(shift, jnp.linalg.solve(covariance, shift)))

    return jax.vmap(at_one_size)(as_float(y)).mean()


def affine_margin(condition: Condition, stimulus: Stimulus) -> Array:
    """Measures how unlike the target is to every mixture of the distractors.

    It is the distance from the target's pixels to the affine hull of the distractors,
    over the target's norm. For one target, it is 0 just when no linear count of the
    items can tell that the target is there. For several, it is their mean.

    Args:
      condition: The task, from `make_condition`.
      stimulus: The size of the items. Its noise is ignored.

    Returns:
      A scalar with no unit. A larger one means an easier search.

    >>> condition = displays.make_condition(0, [-20, 20])
    >>> round(float(affine_margin(condition, Stimulus())), 1)
    0.8
    """
    return _affine_margin(*displays.by_role(condition, stimulus))


@jax.jit
def _affine_margin(targets: Array, distractors: Array) -> Array:
    first = distractors[0]
    hull = orthonormalize(distractors - first)
    squared = jax.vmap(tangent_distance, (0, None, None))(targets, first, hull)
    return root(divide(squared, jnp.sum(targets**2, axis=1))).mean()


def distractor_count(condition: Condition, stimulus: Stimulus) -> int:
    """How many of the distractors look different from one another."""
    ink = displays.by_role(condition, stimulus)[1]
    alike = np.abs(ink[:, None] - ink).max(2) < 1e-4
    return len(np.unique(alike.argmax(1)))


@functools.partial(jax.jit, static_argnames="n")
def difficulty(
    key: Array,
    conditions: Condition,
    axes: Components,
    stimulus: Stimulus,
    set_sizes: ArrayLike,
    n: int,
    noise: ArrayLike,
) -> tuple[Array, Array]:
    """The d′ on `axes`, and the affine margin, of each of many stacked conditions.

    Projection is linear, so it sums the axes' responses to each bar in each cell, and
    draws no displays. `n` and `noise` are as in `draw` and `d_prime`.
    """
    weights = displays.by_cell(axes.vectors, stimulus)
    noise = jnp.hypot(noise, stimulus.noise)

    def measure(condition: Condition) -> tuple[Array, Array]:
        ink = displays.tiles(condition, stimulus)
        responses = matmul(weights, ink.reshape(len(ink), -1).T).transpose(1, 2, 0)
        cells = displays.arrange_groups(key, condition, stimulus.n_cells, set_sizes, n)
        y = responses[jnp.arange(stimulus.n_cells), cells].sum(-2)
        return d_prime(y, axes, noise), affine_margin(condition, stimulus)

    return lax.map(measure, conditions)


def rank_correlation(a: ArrayLike, b: ArrayLike) -> float:
    """Spearman's ρ, in which ties share a rank. It is NaN if either side is constant.

    >>> round(rank_correlation([1, 1, 2, 2, 8], [1.2, 1.8, 4.8, 17.5, 19.7]), 2)
    0.95
    """
    pair = np.array([a, b], float)
    with np.errstate(invalid="ignore"):
        first, second = np.sign(pair[:, :, None] - pair[:, None]).sum(2)  # Centred.
        return float(first @ second / np.sqrt((first @ first) * (second @ second)))
