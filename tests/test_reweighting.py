import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

import jaxmargin
from jaxmargin import reweighting
from jaxmargin.margins import linear_margin, theta_loss
from jaxmargin.training import take


def with_fixed_margins(mu, weight=None, **settings):
    data = jaxmargin.make_batch(np.asarray(mu)[:, None], weight=weight)
    return reweighting.reweight(
        lambda h, _: h, lambda _, d: d.x[:, 0], 0.0, data, theta=0.5, **settings
    )


def test_counts_follow_the_rule():
    mu, s = [0.1, 0.9, 0.2, 0.1, 0.5], np.array([1, 1, 2, 0, 1.0])
    result = with_fixed_margins(mu, s, rounds=3, schedule=lambda t: 1 / (t + 1))
    counts = s + s * (1 + 1 / 2 + 1 / 3) * (np.array(mu) < 0.5)
    np.testing.assert_allclose(result.distribution, counts / counts.sum(), rtol=1e-6)
    np.testing.assert_allclose(result.loss, [0.4 + 2 * 0.3] * 3, rtol=1e-6)


@pytest.mark.parametrize(("cap", "most"), [(1, 1), (2.5, 2.5), (np.inf, 6)])
def test_a_cap_is_a_multiple_of_the_sample_weight(cap, most):
    result = with_fixed_margins([0, 0, 1, 0], [1, 2, 1, 0], rounds=5, max_replicas=cap)
    counts = np.array([most, 2 * most, 1, 0])
    np.testing.assert_allclose(result.distribution, counts / counts.sum(), rtol=1e-6)


def test_forgetting_renormalises_in_place():
    gamma = np.full(4, 1 / 4)
    for _ in range(5):
        gamma += np.array([1, 0, 0, 0]) / 4
        gamma /= gamma.sum()
    result = with_fixed_margins([0.0, 1, 1, 1], rounds=5, forget=True)
    np.testing.assert_allclose(result.distribution, gamma, rtol=1e-5)


@pytest.mark.parametrize("schedule", [reweighting.constant, lambda t: (t + 1) ** -0.5])
def test_a_divergent_schedule_tends_to_uniform_on_the_mistakes(schedule):
    result = with_fixed_margins([0.1, 0.9, -0.3, 0.7], rounds=50_000, schedule=schedule)
    np.testing.assert_allclose(result.distribution, [0.5, 0, 0.5, 0], atol=2e-3)


def test_a_summable_schedule_does_not():
    result = with_fixed_margins([0.1, 0.9], rounds=1000, schedule=lambda t: 0.5**t)
    np.testing.assert_allclose(result.distribution, [3 / 4, 1 / 4], rtol=1e-5)


def test_weights_stay_finite_over_many_rounds(optimised):
    mu = np.where(np.arange(60_000) % 1000 == 0, 1.0, 0.0)
    gamma = np.asarray(with_fixed_margins(mu, rounds=36_000).distribution, float)
    assert gamma.sum() == pytest.approx(1, abs=1e-5)
    assert gamma[1] / gamma[0] == pytest.approx(36_001)


@pytest.mark.parametrize("forget", [False, True])
def test_a_round_in_batches_equals_a_round_at_once(forget, rng):
    data = jaxmargin.make_batch(rng.normal(size=(10, 1)), weight=rng.uniform(size=10))
    whole = pieces = reweighting.init(data.weight)
    for _ in range(3):
        gamma = reweighting.distribution(whole)
        whole = reweighting.add_replicas(whole, data, data.x[:, 0], 0.2, forget=forget)
        for rows in jnp.arange(12).reshape(3, 4):  # The last two are padding.
            batch = take(data, rows)
            own = reweighting.distribution(pieces, batch)
            np.testing.assert_allclose(own, np.append(gamma, [0, 0])[rows], rtol=1e-5)
            mu = batch.x[:, 0]
            pieces = reweighting.add_replicas(pieces, batch, mu, 0.2, forget=forget)
        whole, pieces = reweighting.end_round(whole), reweighting.end_round(pieces)
    np.testing.assert_allclose(pieces.counts, whole.counts, rtol=1e-5)


@pytest.fixture
def lopsided(rng):
    """Two overlapping classes, one with a far cluster that drags the mean margin."""
    centres = np.repeat([[0.5, 0], [1.0, 3], [-0.5, 0]], [40, 40, 80], axis=0)
    x = centres + rng.normal(size=(160, 2)) * [0.3, 0.6]
    return jaxmargin.make_batch(x, np.repeat([1, -1], 80))


def plane_margins(plane, data):
    return linear_margin(plane[:2], plane[2], data.x, data.y)


def test_a_linear_classifier_converges_to_the_least_theta_loss(lopsided):
    def improve(plane, data):
        return plane + 0.2 * jax.grad(lambda p: data.weight @ plane_margins(p, data))(
            plane
        )

    def train(amount):
        return reweighting.reweight(
            improve,
            plane_margins,
            jnp.array([1.0, 1.0, 0.0]),
            lopsided,
            theta=0.2,
            rounds=20_000,
            schedule=lambda t: amount,
        )

    both = jax.jit(jax.vmap(train))(jnp.array([1.0, 0.0]))
    on, off = both.loss[:, -1]
    x, y = np.asarray(lopsided.x, float), np.asarray(lopsided.y)

    def loss(p):
        mu = np.tanh(y * (x @ [np.cos(p[0]), np.sin(p[0])] + p[1]))
        return np.maximum(0.2 - mu, 0).sum()

    assert on == pytest.approx(
        minimize(loss, [0.1, 0.1], method="Powell").fun, rel=0.01
    )
    assert off > 1.2 * on
    # Rows on the threshold go in and out of the mistakes, and so get a part share.
    mu, gamma = plane_margins(both.hypothesis[0], lopsided), both.distribution[0]
    np.testing.assert_allclose(gamma[mu < 0.17], gamma.max(), rtol=0.02)
    assert gamma[mu > 0.23].sum() < 0.01


def test_it_wraps_a_learner_that_jax_cannot_trace(lopsided):
    def refit(_, data):
        model = LogisticRegression().fit(data.x, data.y, 10 * np.asarray(data.weight))
        return np.append(model.coef_[0], model.intercept_)

    with jax.disable_jit():
        result = reweighting.reweight(
            refit, plane_margins, None, lopsided, theta=0.2, rounds=30
        )
    assert result.loss[-1] < 0.8 * result.loss[0]
    last = theta_loss(plane_margins(result.hypothesis, lopsided), 0.2)
    assert result.loss[-1] == pytest.approx(float(last))
