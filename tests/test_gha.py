import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from sklearn.datasets import load_breast_cancer

import jaxmargin
from jaxmargin import gha

KEY = jax.random.key(0)
SHAPE = (569, 30)  # No multiple of the batch size, so the last batch is short.
CONFIG, HYPER = gha.configure(SHAPE, n_components=5)

_rng = np.random.default_rng(0)
NOISE = _rng.normal(size=SHAPE)
TURN = np.linalg.qr(_rng.normal(size=(30, 30)))[0]
FALLING = NOISE / np.arange(1, 31) @ TURN + 3
CANCER = load_breast_cancer().data


def fit(x, weight=None, config=CONFIG, hyper=HYPER):
    weight = np.ones(len(x)) if weight is None else weight
    return gha.fit(KEY, jaxmargin.make_batch(x, weight=weight), config, hyper)


def exact(x, weight=None):
    values, vectors = np.linalg.eigh(np.cov(x.T, aweights=weight, bias=True))
    return values[::-1], vectors.T[::-1]


def assert_orthonormal(vectors, tolerance=1e-5):
    products = vectors @ vectors.T
    np.testing.assert_allclose(products, np.eye(len(vectors)), atol=tolerance)


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(CANCER, id="raw table"),
        pytest.param(CANCER * 1e-8, id="tiny"),
        pytest.param(CANCER * 1e8, id="huge"),
        pytest.param(FALLING + 1e3, id="far from 0"),
        pytest.param(NOISE, id="flat"),
        pytest.param(NOISE * 3.0 ** -np.arange(30) @ TURN, id="steep"),
        pytest.param(_rng.standard_t(2, SHAPE), id="heavy tails"),
        pytest.param(np.vstack([NOISE[:1] * 1e3, FALLING[1:]]), id="one outlier"),
        pytest.param(FALLING[np.argsort(FALLING[:, 0])], id="sorted"),
    ],
)
def test_the_defaults_match_exact_pca_at_any_scale_and_spectrum(x):
    result = fit(x)
    model, values = result.model, exact(x)[0]
    assert result.status == gha.Status.OK
    assert_orthonormal(model.vectors)
    along = np.var(x @ np.asarray(model.vectors, float).T, axis=0)
    np.testing.assert_allclose(along, values[:5], rtol=0.01)
    np.testing.assert_allclose(model.eigenvalues, along, rtol=1e-3)
    np.testing.assert_allclose(model.total_variance, values.sum(), rtol=1e-4)
    np.testing.assert_allclose(model.mean, x.mean(0), rtol=1e-5, atol=1e-4 * x.std())


def test_projection_and_reconstruction_are_those_of_exact_pca():
    model, (values, vectors) = fit(FALLING).model, exact(FALLING)
    vectors = vectors[:5]
    vectors *= np.sign(vectors[range(5), np.abs(vectors).argmax(1)])[:, None]
    y = model.project(FALLING)
    np.testing.assert_allclose(y, (FALLING - FALLING.mean(0)) @ vectors.T, atol=0.01)
    lost = np.mean(np.sum((model.reconstruct(y) - FALLING) ** 2, 1))
    assert lost == pytest.approx(values[5:].sum(), rel=1e-3)


@pytest.mark.parametrize("rows", [1, 4])
def test_a_step_of_sangers_rule_is_the_papers_sum(rows):
    config = gha.Config(
        n_components=3, n_rows=100, epochs=1, batch_size=rows, rule="sanger"
    )
    x, w = NOISE[:rows], NOISE[-3:] / 5
    batch = jaxmargin.make_batch(x + 2)
    state = gha.init(KEY, batch, config, HYPER)
    model = dataclasses.replace(state.model, mean=jnp.full(30, 2.0), vectors=w)
    state, info = gha.step(
        dataclasses.replace(state, model=model), batch, config, HYPER
    )

    change = np.zeros_like(w)
    for row in x:
        y = w @ row
        for i in range(3):
            change[i] += y[i] * (row - sum(y[j] * w[j] for j in range(i + 1))) / rows
    eta = HYPER.learning_rate / np.mean(np.sum(x**2, 1))
    np.testing.assert_allclose(state.model.vectors, w + eta * change, atol=1e-6)
    assert info.captured == pytest.approx(np.sum((x @ w.T) ** 2) / rows, rel=1e-5)


def test_sangers_rule_finds_the_axes_without_being_orthonormalised():
    config = dataclasses.replace(CONFIG, rule="sanger")
    # One rate serves all the axes, so the weak ones need it to be high.
    model = fit(FALLING, config=config, hyper=gha.Hyper(learning_rate=0.8)).model
    values, vectors = exact(FALLING)
    assert_orthonormal(model.vectors, 1e-2)
    np.testing.assert_allclose(model.eigenvalues, values[:5], rtol=0.02)
    assert np.abs(np.sum(model.vectors * vectors[:5], 1)).min() > 0.99

    result = fit(FALLING, config=config, hyper=gha.Hyper(learning_rate=2.5e5))
    with pytest.raises(jaxmargin.DivergedError, match="lower the learning rate"):
        gha.check(result)


def test_weights_count_and_padding_does_not(rng):
    weight = rng.integers(4, size=len(FALLING)).astype(float)
    model = fit(np.where(weight[:, None] > 0, FALLING, 1e6), weight).model
    values, vectors = exact(FALLING, weight)
    np.testing.assert_allclose(model.eigenvalues, values[:5], rtol=1e-3)
    np.testing.assert_allclose(model.mean, np.average(FALLING, 0, weight), rtol=1e-4)
    assert subspace_angles(np.asarray(model.vectors).T, vectors[:5].T).max() < 0.02


@pytest.mark.parametrize("rank", [0, 2])
def test_constant_columns_and_more_axes_than_rank(rank):
    x = np.where(np.arange(30) < rank, FALLING, 1234.5678)
    result = fit(x)
    assert result.status == gha.Status.OK
    assert_orthonormal(result.model.vectors)
    np.testing.assert_allclose(result.model.eigenvalues, exact(x)[0][:5], atol=1e-6)
    np.testing.assert_allclose(result.model.vectors[:rank, rank:], 0, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_gives_no_model(value):
    x = FALLING.copy()
    x[300, 7] = value
    with pytest.raises(jaxmargin.DivergedError, match="data is finite"):
        gha.check(fit(x))


def test_a_sweep_tells_its_lanes_apart():
    rates = gha.Hyper(learning_rate=jnp.array([0.0, 0.25, 2.5e5]))
    results = jax.vmap(lambda hyper: fit(NOISE, hyper=hyper))(rates)
    status = gha.Status
    assert results.status.tolist() == [status.UNSETTLED, status.OK, status.DIVERGED]
    np.testing.assert_allclose(
        results.model.eigenvalues[1], exact(NOISE)[0][:5], rtol=1e-3
    )
    with pytest.warns(jaxmargin.TrainingWarning, match="more epochs"):
        gha.check(jax.tree.map(lambda a: a[0], results))


def test_an_endless_stream_converges_and_compiles_once(rng):
    config, hyper = gha.configure((None, 30), n_components=3)
    rows = rng.normal(size=(600, 32, 30)) / np.arange(1, 31) @ TURN + 50
    state = gha.init(KEY, jaxmargin.make_batch(rows[0]), config, hyper)
    compiled = gha.step._cache_size()
    for x in rows:
        state, _ = gha.step(state, jaxmargin.make_batch(x), config, hyper)
    assert gha.step._cache_size() == compiled + 1
    np.testing.assert_allclose(state.model.mean, rows.mean((0, 1)), atol=1e-3)
    np.testing.assert_allclose(state.model.eigenvalues, [1, 1 / 4, 1 / 9], rtol=0.1)
    assert np.abs(np.sum(state.model.vectors * TURN[:3], 1)).min() > 0.99


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((3, 30), {"n_components": 4}, "the data has 3 row"),
        ((30, 3), {"n_components": 4}, "the data has 3 feature"),
        ((None, 3), {"n_components": 0}, "n_components must be"),
        ((0, 3), {}, "number of rows"),
        (SHAPE, {"rule": "oja"}, "adaptive, sanger"),
        (SHAPE, {"epochs": 0}, "epochs"),
        (SHAPE, {"batch_size": 2.5}, "batch_size"),
        (SHAPE, {"learning_rate": np.nan}, "learning_rate"),
    ],
)
def test_impossible_settings_name_the_limit(shape, settings, message):
    with pytest.raises(jaxmargin.InputError, match=message):
        gha.configure(shape, **settings)


def test_defaults_shrink_to_fit_the_data():
    config, _ = gha.configure((3, 30), batch_size=np.int64(100))
    assert (config.n_components, config.batch_size) == (3, 3)
