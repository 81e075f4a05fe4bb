import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.datasets import load_digits, load_iris

import jaxmargin
from jaxmargin import DivergedError, InputError, TrainingWarning, reweighting, tangent
from jaxmargin.io import load_data, prepare
from jaxmargin.tangent import configure, tvq

KEY = jax.random.key(0)
replace = dataclasses.replace


@pytest.fixture(scope="module")
def flowers():
    return jaxmargin.make_batch(*load_iris(return_X_y=True))


@pytest.fixture(scope="module")
def digits():
    x, y = load_digits(return_X_y=True)
    return jaxmargin.make_batch(x[::2], y[::2]), jaxmargin.make_batch(x[1::2], y[1::2])


def error(model, data):
    return float(jnp.mean(tangent.predict(model, data.x) != data.y))


@pytest.mark.parametrize("start", ["kmeans", "hss", "mean", "random"])
def test_the_papers_algorithm_learns_from_each_start(start, digits):
    train, test = digits
    config, hyper = configure(train, preset="paper", start=start, n_tangents=6)
    result = tvq.fit(KEY, train, config, hyper)
    assert result.status == tvq.Status.OK
    assert result.last.loss < result.first.loss / 4
    assert error(result.model, test) < 0.04
    tangents = np.asarray(result.model.tangents)
    np.testing.assert_allclose(tangents @ tangents.mT, [np.eye(6)] * 10, atol=1e-5)


def test_the_papers_step_is_reweighting_around_gradient_ascent(flowers):
    centred = flowers.x - flowers.x.mean(0)
    data = replace(flowers, x=centred / jnp.sqrt((centred**2).sum(1).mean()))
    config, hyper = configure(data, preset="paper", theta=0.5, learning_rate=0.01)
    state = tvq.init(KEY, data, config, hyper)
    last, _ = jaxmargin.run(tvq.step, state, data, config, hyper, 20)
    # TVQ finds its θ-mistakes in the same pass as its gradient, before the update.
    wrapped = reweighting.reweight(
        lambda pair, rows: (pair[1], tangent.ascend(pair[1], rows, 0.01)),
        lambda pair, rows: tangent.margins(pair[0], rows.x, rows.y),
        (state.model, state.model),
        data,
        theta=0.5,
        rounds=20,
    )
    assert np.abs(last.model.vectors - state.model.vectors).max() > 0.01
    chex.assert_trees_all_close(last.model, wrapped.hypothesis[1], atol=1e-5)
    gamma = reweighting.distribution(last.replicas)
    np.testing.assert_allclose(gamma, wrapped.distribution, rtol=1e-5)


def test_weight_gathers_on_the_theta_mistakes(digits):
    train, _ = digits
    config, hyper = configure(train, preset="paper", n_tangents=0, epochs=3000)
    on = tvq.fit(KEY, train, config, hyper)
    off = tvq.fit(KEY, train, config, replace(hyper, replicas=0.0))
    assert on.last.loss < off.last.loss / 2
    assert (off.state.replicas.counts == 1).all()
    over = tangent.margins(on.model, train.x, train.y) - on.state.theta
    gamma = reweighting.distribution(on.state.replicas)
    assert gamma[over > 0.03].sum() < 0.02
    np.testing.assert_allclose(gamma[over < -0.03], gamma.max(), rtol=0.03)


def test_theta_is_half_the_median_initial_margin(flowers):
    config, hyper = configure(flowers)
    state = tvq.init(KEY, flowers, config, hyper)
    mu = tangent.margins(state.model, flowers.x, flowers.y)
    assert state.theta == pytest.approx(np.median(np.abs(mu)) / 2, rel=0.01)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_core_ignores_scale_and_offset(preset, flowers):
    config, hyper = configure(flowers, preset=preset, epochs=5)
    plain = tvq.fit(KEY, flowers, config, hyper)
    for scale, offset in [(1e-8, 0), (1e8, 0), (1, 1000)]:
        moved = tvq.fit(
            KEY, replace(flowers, x=flowers.x * scale + offset), config, hyper
        )
        centroids = (moved.model.centroids - offset) / scale
        np.testing.assert_allclose(centroids, plain.model.centroids, atol=0.02)


def test_a_weight_of_two_is_a_repeated_row(flowers):
    times = np.arange(150) % 3
    weighted = replace(flowers, weight=jnp.asarray(times, jnp.float32))
    repeated = jaxmargin.make_batch(flowers.x.repeat(times, 0), flowers.y.repeat(times))
    first, second = (
        tvq.fit(KEY, data, *configure(data, preset="paper", epochs=10)).model
        for data in (weighted, repeated)
    )
    z = [tangent.distances(model, flowers.x) for model in (first, second)]
    np.testing.assert_allclose(*z, atol=1e-3)


def test_rows_of_no_weight_have_no_influence(flowers):
    held = np.arange(150) % 4 == 0
    data = replace(flowers, weight=jnp.asarray(~held, jnp.float32))
    other = replace(data, x=data.x.at[held].mul(-7), y=data.y.at[held].set(0))
    config, hyper = configure(data, models_per_class=2, epochs=3)
    first, second = (tvq.fit(KEY, rows, config, hyper) for rows in (data, other))
    chex.assert_trees_all_equal(first.model, second.model)
    assert not first.state.replicas.counts[held].any()


@pytest.mark.parametrize(
    ("optimizer", "rate"),
    [
        (optax.adamw, None),
        (optax.adafactor, None),
        (optax.lion, 0.003),
        (optax.polyak_sgd, 0.05),
        (functools.partial(optax.sgd, momentum=0.9), 0.01),
    ],
)
def test_any_optax_optimiser_trains(optimizer, rate, flowers):
    settings = {"optimizer": optimizer, "learning_rate": rate, "start": "mean"}
    config, hyper = configure(flowers, epochs=100, **settings)
    result = tvq.fit(KEY, flowers, config, hyper)
    assert result.last.loss < result.first.loss / 2


def test_an_optimiser_with_a_line_search_raises_the_mean_margin(flowers):
    # L-BFGS needs one fixed objective: the whole set, and no re-weighting.
    settings = {"optimizer": optax.lbfgs, "learning_rate": 1.0, "replicas": 0}
    config, hyper = configure(flowers, preset="paper", epochs=10, **settings)
    first = tvq.init(KEY, flowers, config, hyper)
    last, _ = jaxmargin.run(tvq.step, first, flowers, config, hyper, 10)
    mu = [tangent.margins(s.model, flowers.x, flowers.y).mean() for s in (first, last)]
    assert mu[1] > mu[0] + 0.02


def test_a_sweep_is_one_vmap_and_a_diverged_lane_harms_no_other(flowers):
    config, hyper = configure(flowers, epochs=3, theta=0.3)
    rates = hyper.learning_rate * jnp.array([1, 1e6])
    lanes = jax.vmap(
        lambda rate: tvq.fit(KEY, flowers, config, replace(hyper, learning_rate=rate))
    )(rates)
    alone = tvq.fit(KEY, flowers, config, hyper)
    assert lanes.status.tolist() == [alone.status, tvq.Status.DIVERGED]
    np.testing.assert_allclose(lanes.model.vectors[0], alone.model.vectors, atol=1e-3)


def test_training_is_differentiable(flowers):
    with jax.enable_x64(True):
        data = jaxmargin.make_batch(np.asarray(flowers.x, float), flowers.y)
        config, hyper = configure(data, preset="paper")
        state = tvq.init(KEY, data, config, hyper)

        def loss(rate):
            tuned = replace(hyper, learning_rate=rate)
            return jaxmargin.run(tvq.step, state, data, config, tuned, 3)[1].loss[-1]

        numeric = (loss(0.01 + 1e-7) - loss(0.01 - 1e-7)) / 2e-7
        assert abs(numeric) > 1e-3
        assert jax.grad(loss)(0.01) == pytest.approx(float(numeric), rel=1e-4)


def test_new_numbers_do_not_compile_again(flowers):
    traces = []

    def optimizer(rate):
        traces.append(rate)
        return optax.adam(rate)

    def fit(**numbers):
        settings = configure(flowers, epochs=2, optimizer=optimizer, **numbers)
        tvq.fit(KEY, flowers, *settings)
        return len(traces)

    assert fit(theta=0.1) == fit(theta=1, learning_rate=np.float32(0.1), replicas=0)


def test_validation_keeps_the_best_epoch(digits):
    train, validation = digits
    config, hyper = configure(train, epochs=8, n_tangents=2, learning_rate=0.1)
    config = replace(config, decay=False)
    result = tvq.fit(KEY, train, config, hyper, validation)
    state = tvq.init(KEY, train, config, hyper)
    errors = [error(state.model, validation)]
    for _ in range(8):
        state, _ = jaxmargin.run(tvq.step, state, train, config, hyper, 1)
        errors.append(error(state.model, validation))
    assert min(errors) < errors[-1]
    assert errors[result.epoch] == min(errors) == error(result.model, validation)
    assert result.history.loss.shape == (8,)


def test_one_epoch_with_validation_has_a_history(flowers):
    result = tvq.fit(KEY, flowers, *configure(flowers, epochs=1), flowers)
    assert result.history.error.shape == (1,)


@pytest.mark.parametrize("k", [0, 1])
@pytest.mark.parametrize(
    ("preset", "start"), [("default", "kmeans"), ("paper", "hss"), ("paper", "random")]
)
def test_a_rate_a_million_times_too_large_diverges(preset, start, k, flowers):
    config, hyper = configure(
        flowers, preset=preset, start=start, n_tangents=k, epochs=9
    )
    wild = replace(hyper, learning_rate=1e6 * hyper.learning_rate)
    with pytest.raises(DivergedError, match="diverged.*lower the learning rate"):
        tvq.check(tvq.fit(KEY, flowers, config, wild))


def test_ending_worse_warns(digits):
    train, _ = digits
    config, hyper = configure(train, epochs=5, replicas=0, learning_rate=0.02)
    with pytest.warns(TrainingWarning, match="worse than it began"):
        tvq.check(tvq.fit(KEY, train, config, hyper))


@pytest.mark.parametrize(
    ("rows", "d"), [(1, 1), (2, 3), (10, 100), (400, 2), (400, 16)]
)
def test_default_sizes_fit_the_data(rows, d, rng):
    y = np.repeat([0, 1], rows)
    data = jaxmargin.make_batch(rng.normal(size=(2 * rows, d)) + 9 * y[:, None], y)
    config, hyper = configure(data)
    assert config.n_tangents <= min(d / 2, rows - 1)
    result = tvq.fit(KEY, data, config, hyper)
    assert result.status == tvq.Status.OK
    assert error(result.model, data) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_tangents": 20}, "class '1' has 10 training rows: the limit is 9"),
        ({"models_per_class": 11}, "the limit is 10"),
        ({"models_per_class": 0}, "models_per_class must be a whole number, 1 or more"),
        ({"n_tangents": 1.5}, "whole number"),
        ({"epochs": -1}, "epochs must"),
        ({"batch_size": 0}, "batch_size must"),
        ({"theta": 2}, "theta must be a finite number, from 0 to 1"),
        ({"learning_rate": np.nan}, "learning_rate must"),
        ({"preset": "best"}, "one of default, paper"),
        ({"start": "pca"}, "one of kmeans, hss, mean, random"),
    ],
)
def test_impossible_settings_name_the_limit(settings, message):
    data = jaxmargin.make_batch(np.zeros((60, 30)), np.repeat([0, 1], [50, 10]))
    with pytest.raises(InputError, match=message):
        configure(data, **settings)


def test_tangents_near_the_dimension(flowers):
    with pytest.raises(InputError, match="4 features: the limit is 3"):
        configure(flowers, n_tangents=4)
    with pytest.warns(TrainingWarning, match="2 or fewer"):
        configure(flowers, n_tangents=3)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_usps_beats_its_hss_start(preset, data_folder, optimised):
    data = prepare(load_data("usps"))
    config, hyper = configure(data.train, preset=preset, models_per_class=1)
    start = tvq.init(KEY, data.train, config, hyper).model
    assert 0.05 < error(start, data.test) < 0.057
    assert error(tvq.fit(KEY, data.train, config, hyper).model, data.test) < 0.05
