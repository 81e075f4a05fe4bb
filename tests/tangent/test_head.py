import dataclasses

import jax
import numpy as np
import optax
import pytest
from scipy.special import softmax

from jaxmargin import InputError
from jaxmargin.tangent import head

PARAMS = head.init(jax.random.key(0), 6, 3, models_per_class=2, n_tangents=2)
APPLY = jax.jit(head.apply)


def least_squares(params, x):
    """(rows, classes), whatever the tangents' lengths and angles."""
    z = np.zeros((len(x), 3, 2))
    for c, m in np.ndindex(3, 2):
        ways, delta = (
            np.array(params.tangents[c, m], float).T,
            (x - params.centroids[c, m]).T,
        )
        z[:, c, m] = np.sum((delta - ways @ np.linalg.lstsq(ways, delta)[0]) ** 2, 0)
    return z.min(2)


@jax.jit
def gradient(params, x, y):
    def loss(params):
        logits = head.apply(params, x).logits
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    return jax.grad(loss)(params)


@pytest.mark.parametrize("optimizer", [optax.sgd(3.0), optax.adamw(0.5)])
def test_distances_stay_true_under_large_steps(optimizer, rng):
    x, y = rng.normal(size=(30, 6)).astype("f"), np.arange(30) % 3
    params, state, update = PARAMS, optimizer.init(PARAMS), jax.jit(optimizer.update)
    for _ in range(20):
        change, state = update(gradient(params, x, y), state, params)
        params = optax.apply_updates(params, change)
    found, z = APPLY(params, x), least_squares(params, x)
    np.testing.assert_allclose(found.distances, z, rtol=1e-3)
    rival = z[:, 1:].min(1)
    margin = (rival - z[:, 0]) / (rival + z[:, 0])
    np.testing.assert_allclose(found.margins[:, 0], margin, atol=1e-3)
    model = head.to_model(params)
    model.validate()
    np.testing.assert_allclose(
        model.probabilities(x), softmax(found.logits, 1), atol=1e-4
    )
    np.testing.assert_allclose(model.decision_function(x), found.margins, atol=1e-4)


def test_gradients_are_finite_at_zero_or_equal_tangents_and_on_a_centroid():
    tangents = PARAMS.tangents.at[0].set(0).at[1, :, 1].set(PARAMS.tangents[1, :, 0])
    params = dataclasses.replace(PARAMS, tangents=tangents)
    x = np.resize(params.centroids, (30, 6))
    found = gradient(params, x, np.arange(30) % 3)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))
    np.testing.assert_allclose(
        APPLY(params, x + 1).distances, least_squares(params, x + 1), 1e-3
    )


def test_wrong_sizes_are_named():
    with pytest.raises(InputError, match="the limit is 5"):
        head.init(jax.random.key(0), 6, 3, n_tangents=6)
    with pytest.raises(InputError, match="takes 6 features"):
        head.apply(PARAMS, np.ones((2, 5)))
