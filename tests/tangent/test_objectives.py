import dataclasses
import pickle

import jax
import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

import jaxmargin
from jaxmargin import InputError, tangent
from jaxmargin.predictors import twins
from jaxmargin.tangent import calibration, objectives

THETA, UNIT = 0.3, 2.0


def margins(vectors, labels, x, y, margin):
    """The definition, in float64, for tangents that need not be orthonormal."""
    planes = np.linalg.qr(vectors[:, 1:].mT)[0]
    delta = x[:, None] - vectors[:, 0]
    r = delta - np.einsum("nmd,mde->nme", delta, planes @ planes.mT)
    z, own, rows = np.sum(r * r, axis=2), labels == y[:, None], np.arange(len(x))
    p, n = (np.where(mask, z, np.inf).argmin(1) for mask in (own, ~own))
    f, g = z[rows, n] - z[rows, p], np.linalg.norm(r[rows, n] - r[rows, p], axis=1)
    if margin == "relative":
        return f / (z[rows, n] + z[rows, p])
    return np.tanh(f / (g + np.sqrt(g * g + 0.3 * np.abs(f))) / UNIT)


@pytest.mark.parametrize(
    ("loss", "margin", "gain"),
    [
        ("theta", "relative", lambda mu: np.minimum(mu - THETA, 0)),
        ("sigmoid", "relative", lambda mu: expit(mu / THETA)),
        ("theta", "radius", lambda mu: np.minimum(mu - THETA, 0)),
    ],
)
def test_gradients_agree_with_finite_differences(loss, margin, gain, rng):
    labels, x = np.arange(27) % 3, rng.normal(size=(70, 6))
    vectors = rng.normal(size=(27, 3, 6))
    vectors[:, 1:] = np.linalg.qr(vectors[:, 1:].mT)[0].mT
    y, weight = rng.integers(3, size=70), rng.integers(3, size=70)
    gradient, mu = jax.jit(objectives.gradient, static_argnums=(2, 3))(
        tangent.TangentModel(vectors=vectors, labels=labels),
        jaxmargin.make_batch(x, y, weight),
        *(loss, margin, THETA, UNIT),
    )
    np.testing.assert_allclose(mu, margins(vectors, labels, x, y, margin), atol=1e-4)
    for way in rng.normal(size=(5, *vectors.shape)):
        ahead, back = (
            weight @ gain(margins(vectors + step * way, labels, x, y, margin))
            for step in (1e-7, -1e-7)
        )
        slope = np.sum(np.asarray(gradient) * way)
        assert slope == pytest.approx((ahead - back) / 2e-7, rel=1e-3)


@pytest.mark.parametrize("floor", [0, 1.5])
def test_calibration_recovers_the_law_of_the_labels(floor, rng):
    z = rng.exponential(size=(4000, 1)) * (1 + rng.exponential(size=(4000, 4)))
    least, rows = z.min(1, keepdims=True), np.arange(4000)
    gaps = (z - least) / (z + least + floor * least.mean())
    y, weight = (rng.gumbel(size=z.shape) - 12 * gaps).argmax(1), rng.random(4000)
    best = minimize_scalar(
        lambda s: -weight @ np.log(softmax(-s * gaps, axis=1)[rows, y]), bounds=(1, 100)
    )
    assert best.x == pytest.approx(12, rel=0.1)
    found = np.array(calibration.fit(z, y, weight, biased=False)[:2])
    np.testing.assert_allclose(found, [best.x, floor * least.mean()], rtol=0.02)


def test_biases_agree_with_logistic_regression(rng):
    lead = rng.normal(size=5000)
    z, y = 1000 + np.c_[lead, -lead], rng.random(5000) < expit(lead - 1.5)
    found = calibration.fit(z, y.astype(int), np.ones(5000))
    peer = LogisticRegression().fit(lead[:, None], y, np.full(5000, 1e3))
    slope = 2 * found.sharpness / (2000 + found.floor)
    assert slope == pytest.approx(peer.coef_.item(), rel=0.01)
    assert np.diff(found.bias) == pytest.approx(peer.intercept_, rel=0.01)
    # Here the nearer class is often the less likely, and must stay the most probable.
    found = calibration.match(found, z, y.astype(int), np.ones(5000))
    chances = calibration.probabilities(z, *found)
    np.testing.assert_array_equal(chances.argmax(1), z.argmin(1))


def test_matching_makes_up_for_never_passing_the_winner(rng):
    z = rng.exponential(size=(3000, 4)) + np.array([0, 1, 1, np.inf])
    y = rng.choice(3, 3000, p=[0.5, 0.35, 0.15])
    found = calibration.match(calibration.Calibration(1, 0), z, y, np.ones(3000))
    chances = calibration.probabilities(z, *found)
    np.testing.assert_allclose(
        chances.mean(0), np.bincount(y, None, 4) / 3000, atol=2e-3
    )
    np.testing.assert_array_equal(chances.argmax(1), z.argmin(1))


def test_a_focus_turns_the_margin_loss_into_a_sigmoid():
    mu = np.linspace(-1, 1, 9, dtype=np.float32)
    slope = jax.jit(jax.grad(lambda *a: objectives.gain("margin", *a).sum()))
    sigmoid = expit(3 * mu / THETA)
    np.testing.assert_allclose(
        slope(mu, THETA, 3.0), 4 * sigmoid * (1 - sigmoid), atol=1e-5
    )
    np.testing.assert_array_equal(slope(mu, THETA, 0.0), 1)


def test_rows_without_an_error_do_not_promise_certainty():
    z = np.tile([1, 3, np.inf], (8, 1))
    fitted = calibration.fit(z, np.zeros(8, int), np.ones(8))
    found = calibration.probabilities(z, *fitted)
    np.testing.assert_allclose(found[0], [0.9, 0.1, 0], atol=1e-4)


@pytest.mark.parametrize("sharpness", [1e-3, 1e5])
def test_the_likeliest_class_is_the_predicted_one_even_on_a_boundary(sharpness, rng):
    centroids = rng.normal(size=(3, 1, 9)).astype(np.float32)
    model = tangent.TangentModel(
        vectors=centroids, labels=np.array([2, 0, -1]), sharpness=np.float32(sharpness)
    )
    across, x = centroids[0, 0] - centroids[1, 0], rng.normal(size=(512, 9))
    x += centroids[:2, 0].mean(0) - np.outer(x @ across, across) / (across @ across)
    both = jax.jit(lambda x: (model.probabilities(x), model.predict(x)))
    twin = twins.of(model)
    for found, labels in (
        jax.device_get(both(x)),
        (twin.probabilities(x), twin.predict(x)),
    ):
        assert set(labels) == {0, 2}
        np.testing.assert_array_equal(found.argmax(1), labels)
        np.testing.assert_allclose(found.sum(1), 1, atol=1e-6)
        assert not found[:, 1].any()


def test_probabilities_and_radii_trace_with_the_model_as_an_argument(rng):
    x, tangents = rng.normal(size=(9, 3)), rng.normal(size=(4, 1, 3))
    plain = tangent.make_model(x[:4], tangents, np.array([0, 2, 2, -1]))
    model = dataclasses.replace(plain, sharpness=np.float32(3))
    old = pickle.loads(pickle.dumps(model).replace(b"n_columns", b"forgotten"))
    for each in (model, old):
        found = jax.jit(lambda m: m.probabilities(x))(each)
        np.testing.assert_allclose(found, model.probabilities(x), atol=1e-6)
    gain = np.array([1.0, 2.0, 4.0])
    for f in (
        lambda m, g: m.certified_radius(x, g),
        lambda m, _: m.certified_radius(x, gain),
    ):
        np.testing.assert_allclose(
            jax.jit(f)(model, gain), model.certified_radius(x, gain), atol=1e-4
        )
    assert np.isnan(jax.jit(lambda m: m.probabilities(x))(plain)).all()
    with pytest.raises(InputError, match="needs n_columns"):
        jax.jit(lambda m: dataclasses.replace(m, sharpness=1.0))(plain)
    more = dataclasses.replace(model, labels=np.array([0, 3, 3, -1]))
    assert more.probabilities(x[:3]).argmax(1).tolist() == [0, 3, 3]
