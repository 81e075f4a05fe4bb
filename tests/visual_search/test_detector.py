import jax
import numpy as np
import optax
import pytest

import jaxmargin
from jaxmargin.visual_search import detector

KEY = jax.random.key(0)


def test_a_step_is_back_propagation(rng):
    x, y = rng.normal(size=(20, 3)) * [1, 50, 0.1] + 7, rng.choice([-1, 1], 20)
    weight = rng.integers(3, size=20)
    data = jaxmargin.make_batch(x, y, weight)
    config = detector.Config(n_hidden=4, optimizer=optax.sgd)
    hyper = detector.Hyper(learning_rate=0.5)
    state = detector.init(KEY, data, config, hyper)
    after, info = detector.step(state, data, config, hyper)

    x, y = x.repeat(weight, 0), y.repeat(weight)
    first, last = (np.asarray(layer, float) for layer in state.model.layers)
    inputs = np.column_stack([(x - x.mean(0)) / x.std(0), np.ones(len(x))])
    hidden = np.column_stack([np.tanh(inputs @ first.T), np.ones(len(x))])
    output = np.tanh(hidden @ last[0])
    delta = (output - y) / len(x)
    back = (np.outer(delta, last) * (1 - hidden**2))[:, :-1]
    expected = first - 0.5 * back.T @ inputs, last - 0.5 * delta @ hidden
    for found, layer in zip(after.model.layers, expected, strict=True):
        np.testing.assert_allclose(found, layer, atol=1e-4)
    assert info.error == pytest.approx(np.mean(output * y <= 0))


@pytest.mark.parametrize(("n_hidden", "solves_xor"), [(12, True), (0, False)])
def test_only_the_network_solves_xor(n_hidden, solves_xor):
    x = np.array([[0, 0, 5], [0, 1, 5], [1, 0, 5], [1, 1, 5]])
    config = detector.Config(n_hidden=n_hidden, epochs=300)

    def fit(y, rate=0.01):
        data = jaxmargin.make_batch(x, np.array(y))
        result = detector.fit(KEY, data, config, detector.Hyper(learning_rate=rate))
        return bool(detector.evaluate(result.model, data).error == 0), result.diverged

    assert fit([0, 0, 0, 1]) == (True, False)
    assert fit([0, 1, 1, 0]) == (solves_xor, False)
    assert fit([0, 1, 1, 0], np.inf) == (False, True)
