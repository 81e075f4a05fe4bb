import dataclasses

import jax
import numpy as np
import pytest
from scipy import ndimage
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier

import jaxmargin
from jaxmargin import InputError, tangent
from jaxmargin.tangent import hss, lvq, neighbours, td_neuron

KEY = jax.random.key(0)
SHAPE = 8, 8
X, Y = load_digits(n_class=3, return_X_y=True)
X = (X / 16).astype(np.float32)
TEST = X[-64:], Y[-64:]
TANGENTS = jax.jit(jax.vmap(lambda row: tangent.image_tangents(row, SHAPE)))

HSS = hss.Config(n_classes=3, models_per_class=2, n_tangents=2, epochs=4)
LVQ = lvq.Config(n_rows=192, n_classes=3, models_per_class=2, epochs=4, batch_size=1)
NEURON = td_neuron.Config(n_rows=192, n_classes=3, n_tangents=2, epochs=30)


@pytest.fixture(scope="module")
def data():
    """128 rows, then 64 with no weight: the test rows, wrongly labelled."""
    x, y = np.vstack([X[:128], TEST[0]]), np.r_[Y[:128], (TEST[1] + 1) % 3]
    return jaxmargin.make_batch(x, y, np.arange(192) < 128)


@pytest.fixture(scope="module")
def fits(data):
    two_sided = dataclasses.replace(HSS, image_shape=SHAPE)
    return {
        "hss": hss.fit(KEY, data, HSS, hss.Hyper()),
        "two_sided": hss.fit(KEY, data, two_sided, hss.Hyper()),
        "lvq": lvq.fit(KEY, data, LVQ, lvq.Hyper()),
        "td_neuron": td_neuron.fit(KEY, data, NEURON, td_neuron.Hyper()),
    }


@pytest.fixture(scope="module")
def models(data, fits):
    return {name: fit.model for name, fit in fits.items()} | {
        "nn": neighbours.fit(data),
        "nn_two_sided": neighbours.fit(data, SHAPE, candidates=192),
    }


def smooth(row):
    image = row.reshape(SHAPE).astype(float)
    return ndimage.gaussian_filter(image, 0.75, mode="constant", truncate=8).ravel()


def least_squares(delta, stiff, free=()):
    """min |δ + Σ aᵢ stiffᵢ + Σ bⱼ freeⱼ|² + 1e-4 |a|², with the stiff at length 1."""
    stiff = stiff / np.linalg.norm(stiff, axis=1, keepdims=True)
    columns = np.vstack([stiff, *free]).T
    system = np.vstack([columns, 0.01 * np.eye(len(stiff), columns.shape[1])])
    return np.linalg.lstsq(system, np.r_[delta, np.zeros(len(stiff))])[1][0]


@pytest.mark.parametrize(
    "name", ["hss", "two_sided", "lvq", "td_neuron", "nn", "nn_two_sided"]
)
def test_each_learns_from_the_weighted_rows_and_survives_a_file(name, models, tmp_path):
    x = TEST[0].copy()
    x[0, 5] = np.nan
    labels = np.asarray(models[name].predict(x))
    assert labels[0] == -1
    assert np.mean(labels == TEST[1]) > 0.85
    jaxmargin.save(tmp_path / "model.npz", models[name])
    loaded = jaxmargin.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.predict(x), labels)


def test_euclidean_neighbours_agree_with_scikit_learn(models, rng):
    x = rng.random((64, 64), np.float32)
    expected = KNeighborsClassifier(1).fit(X[:128], Y[:128]).predict(x)
    np.testing.assert_array_equal(models["nn"].predict(x), expected)


def test_two_sided_neighbours_agree_with_least_squares(models, rng):
    x = rng.random((64, 64), np.float32)  # Noise, so that the calls are close.
    own, theirs = (
        np.asarray(TANGENTS(x)),
        np.vstack([TANGENTS(X[:64]), TANGENTS(X[64:128])]),
    )
    stored = [smooth(row) for row in X[:128]]
    z = np.array(
        [
            [
                least_squares(smooth(x[i]) - stored[j], np.vstack([own[i], theirs[j]]))
                for j in range(128)
            ]
            for i in range(12)
        ]
    )
    labels = models["nn_two_sided"].predict(x)[:12]
    np.testing.assert_array_equal(labels, Y[z.argmin(1)])
    distance = jax.jit(lambda a, b: tangent.two_sided_distance(a, b, SHAPE))
    assert distance(x[0], X[0]) == pytest.approx(z[0, 0], rel=5e-3)
    assert distance(X[0], x[0]) == pytest.approx(z[0, 0], rel=5e-3)
    assert distance(0 * x[0], 0 * x[0]) == 0


def test_the_distance_to_a_two_sided_model_agrees_with_least_squares(models):
    model, x = models["two_sided"], TEST[0]
    expected = [
        [
            least_squares(smooth(row) - v[0], own, v[1:])
            for v in np.asarray(model.subspaces.vectors)
        ]
        for row, own in zip(x[:5], np.asarray(TANGENTS(x)), strict=False)
    ]
    np.testing.assert_allclose(model.distances(x)[:5], expected, rtol=1e-3)


def test_an_hss_round_is_the_pca_of_each_models_rows(data, fits):
    state = fits["hss"].state
    z = np.asarray(tangent.distances(state.model, X[:128]))
    owner = np.where(Y[:128, None] == state.model.labels, z, np.inf).argmin(1)
    after, _ = hss.step(state, data, HSS, hss.Hyper())
    for m, vectors in enumerate(np.asarray(after.model.vectors)):
        rows = X[:128][owner == m]
        axes = np.linalg.svd(rows - rows.mean(0))[2][:2]
        np.testing.assert_allclose(vectors[0], rows.mean(0), atol=1e-5)
        np.testing.assert_allclose(np.abs(vectors[1:] @ axes.T), np.eye(2), atol=1e-3)


def test_the_hss_residual_falls_each_round(fits):
    assert (np.diff(fits["hss"].history.loss) <= 1e-6).all()
    assert (np.diff(fits["two_sided"].history.loss) < 0).all()
    assert not any(fit.diverged for fit in fits.values())


def test_lvq_follows_kohonens_rule(data, fits):
    state = dataclasses.replace(fits["lvq"].state, step=np.int32(0))
    hyper = lvq.Hyper(learning_rate=0.1, window=0.3)
    codebook, labels = np.array(state.model.centroids), np.asarray(state.model.labels)
    moves, rows = 0, jax.tree.map(np.asarray, data)
    for t, (x, y) in enumerate(zip(X[:128], Y[:128], strict=True)):
        state, _ = lvq.step(
            state, jax.tree.map(lambda a, t=t: a[[t]], rows), LVQ, hyper
        )
        d = np.linalg.norm(codebook - x, axis=1)
        pair = d.argsort()[:2]
        if sum(labels[pair] == y) == 1 and d[pair[0]] / d[pair[1]] > 0.7 / 1.3:
            sign = np.where(labels[pair] == y, 1, -1)[:, None]
            codebook[pair] += sign * 0.1 * (1 - t / (4 * 192)) * (x - codebook[pair])
            moves += 1
    assert 3 < moves < 64
    np.testing.assert_allclose(state.model.centroids, codebook, atol=1e-5)


def test_a_wild_rate_is_reported_as_diverged(data):
    assert lvq.fit(KEY, data, LVQ, lvq.Hyper(learning_rate=3e4, window=0.9)).diverged
    assert td_neuron.fit(KEY, data, NEURON, td_neuron.Hyper(learning_rate=1e4)).diverged


def test_a_sigmoid_neuron_follows_its_formula_and_ranks_far_rows(data, tmp_path):
    config = dataclasses.replace(NEURON, output="sigmoid")
    jaxmargin.save(
        tmp_path / "m", td_neuron.fit(KEY, data, config, td_neuron.Hyper()).model
    )
    model = jaxmargin.load(tmp_path / "m")
    rows = np.vstack([TEST[0], 100 * TEST[0]])
    logits = model.bias - model.steepness * tangent.distances(model.subspaces, rows)
    np.testing.assert_allclose(model.outputs(rows), expit(logits), atol=1e-5)
    np.testing.assert_array_equal(model.predict(rows), logits.argmax(1))
    assert np.mean(model.predict(TEST[0]) == TEST[1]) > 0.85 and np.ptp(model.bias) > 0


def test_the_td_neuron_trains_and_freezes_one_vector_at_a_time(data, fits):
    hyper, final = td_neuron.Hyper(), fits["td_neuron"]
    state = dataclasses.replace(
        final.state, step=np.int32(20)
    )  # The first tangent's turn.
    before = np.asarray(state.model.subspaces.vectors)
    after, _ = td_neuron.step(state, data, NEURON, hyper)
    change = np.abs(after.model.subspaces.vectors - before).max((0, 2))
    assert (change > 0).tolist() == [False, True, False]
    np.testing.assert_allclose(
        before[:, 1:] @ before[:, 1:].mT, [np.eye(2)] * 3, atol=1e-5
    )

    delta = X[:128, None] - before[:, 0]
    z = np.sum(delta**2, 2) - np.sum(
        np.einsum("nmd,mkd->nmk", delta, before[:, 1:]) ** 2, 2
    )
    outputs = 1 / (1 + np.asarray(final.model.steepness) * z)
    loss = np.sum((outputs - np.eye(3)[Y[:128]]) ** 2, axis=1).mean()
    assert final.history.loss[-1] == pytest.approx(loss, rel=0.01)
    assert loss < 0.7 * final.history.loss[0]


@pytest.mark.parametrize(
    ("learner", "config", "change", "cause"),
    [
        (hss, HSS, {"n_tangents": 64}, "the limit is 63"),
        (hss, HSS, {"image_shape": (7, 8)}, "not images of"),
        (lvq, LVQ, {"models_per_class": 0}, "models_per_class"),
        (lvq, LVQ, {"batch_size": 0}, "batch_size"),
        (td_neuron, NEURON, {"epochs": 1}, "one for each of the 3 vectors"),
    ],
)
def test_impossible_sizes_are_named(learner, config, change, cause, data):
    with pytest.raises(InputError, match=cause):
        learner.fit(KEY, data, dataclasses.replace(config, **change), learner.Hyper())
