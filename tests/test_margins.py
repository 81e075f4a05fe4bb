import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmargin import margins

distance = st.floats(2.0**-40, 2.0**40, width=32) | st.just(0.0)


@given(distance, distance)
def test_relative_margin_is_bounded_and_signed(z_p, z_n):
    mu = float(margins.relative_margin(z_p, z_n))
    assert -1 <= mu <= 1
    assert np.sign(mu) == np.sign(z_n - z_p)


@pytest.mark.parametrize(
    ("z_p", "z_n", "expected"),
    [(0.0, 0.0, 0), (0.0, 2.0, 1), (1.0, np.inf, 1), (np.inf, 1.0, -1)],
)
def test_relative_margin_at_the_edges(z_p, z_n, expected):
    mu, slopes = jax.value_and_grad(margins.relative_margin, (0, 1))(z_p, z_n)
    assert mu == expected
    assert np.isfinite(slopes).all()


def test_relative_margin_has_the_papers_derivatives():
    z_p, z_n = 2.0, 5.0
    expected = np.array([-2 * z_n, 2 * z_p]) / (z_n + z_p) ** 2
    slopes = jax.grad(margins.relative_margin, (0, 1))(z_p, z_n)
    np.testing.assert_allclose(slopes, expected, rtol=1e-6)


def test_nearest_model_margin_matches_a_loop(rng):
    z, y = rng.uniform(size=(20, 6)), rng.integers(3, size=20)
    labels = np.array([0, 1, 2, 0, -1, 2])
    expected = []
    for row, label in zip(z, y, strict=True):
        z_p = row[labels == label].min()
        z_n = row[(labels != label) & (labels >= 0)].min()
        expected.append((z_n - z_p) / (z_n + z_p))
    one_by_one = jax.jit(jax.vmap(margins.nearest_model_margin, (0, None, 0)))
    for f in (margins.nearest_model_margin, one_by_one):
        np.testing.assert_allclose(f(z, labels, y), expected, atol=1e-6)


def test_theta_loss_and_its_gradient():
    mu, weight = jnp.array([-0.5, 0.1, 0.9]), jnp.array([2.0, 1.0, 5.0])
    loss, slopes = jax.value_and_grad(margins.theta_loss)(mu, 0.3, weight)
    assert loss == pytest.approx(2 * 0.8 + 0.2)
    assert slopes.tolist() == [-2, -1, 0]
    swept = jax.vmap(margins.theta_loss, (None, 0))(mu, jnp.array([0.0, 1.0]))
    np.testing.assert_allclose(swept, [0.5, 2.5], rtol=1e-6)


def test_linear_margin_ignores_the_planes_scale():
    w, x = jnp.array([3.0, 4.0]), jnp.array([[1.0, 1.0], [0.0, 0.0]])
    for scale in (1, 100):
        mu = margins.linear_margin(scale * w, scale * -2.0, x, jnp.array([1, 1]))
        np.testing.assert_allclose(mu, np.tanh([1, -0.4]), rtol=1e-5)
    assert np.isfinite(jax.grad(margins.linear_margin)(0 * w, 0.0, x[0], 1)).all()


def test_cumulative_margins_match_numpy(rng):
    mu = rng.integers(-4, 5, size=50) / 4
    weight, levels = rng.uniform(size=50), np.arange(-5, 6) / 4
    expected = [np.average(mu <= level, weights=weight) for level in levels]
    found = jax.jit(margins.cumulative_margins)(mu, levels, weight)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_rejection_curve_matches_numpy_with_ties(rng):
    confidence, correct = rng.integers(8, size=40), rng.uniform(size=40) < 0.7
    weight = rng.uniform(size=40)
    curve = jax.jit(margins.rejection_curve)(confidence, correct, weight)
    np.testing.assert_array_equal(curve.threshold, np.sort(confidence))
    for i, level in enumerate(np.sort(confidence)):
        kept = confidence >= level
        rejected = np.average(~kept, weights=weight)
        error = np.average(~correct[kept], weights=weight[kept])
        assert curve.rejected[i] == pytest.approx(rejected, abs=1e-6)
        assert curve.error[i] == pytest.approx(error, abs=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_rejection_curve_sums_narrow_weights_exactly(dtype):
    rows = np.arange(200_000)
    weight = np.full(len(rows), 0.1, dtype)
    curve = margins.rejection_curve(rows, rows % 10 > 0, weight)
    found = curve.error[0], curve.rejected[len(rows) // 2]
    np.testing.assert_allclose(found, [0.1, 0.5], 1e-6)
    met = np.arange(10.0), np.arange(10) >= 7, np.float32(0.7), weight[:10]
    assert margins.rejection_threshold(*met) == -np.inf


def test_rejection_takes_the_columns_of_a_frame():
    sure, right = pd.Series([4.0, 2.0, 3.0, 1.0]), pd.Series([True, False, True, True])
    assert margins.rejection_threshold(sure, right, 0.1) == 3
