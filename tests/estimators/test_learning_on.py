import copy
import dataclasses
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from jaxmargin import InputError, load, make_batch, run, save
from jaxmargin.estimators import TVQClassifier
from jaxmargin.learners.tvq import rehearsal
from jaxmargin.tangent import configure, distances, tvq

X, Y = load_digits(n_class=4, return_X_y=True)
NAMES = np.array(["d", "b", "a", "c"])[Y]
TRAIN = np.arange(len(Y)) % 3 > 0


@pytest.fixture(scope="module")
def without_a():
    old = TRAIN & (NAMES != "a")
    return TVQClassifier(image_shape=(8, 8), epochs=10).fit(X[old], NAMES[old])


def test_a_new_class_takes_its_sorted_place_and_the_old_ones_stay(without_a, tmp_path):
    new = TRAIN & (NAMES == "a")
    model = pickle.loads(pickle.dumps(without_a)).partial_fit(X[new], NAMES[new])
    assert model.classes_.tolist() == ["a", "b", "c", "d"]
    labels, truth = model.predict(X[~TRAIN]), NAMES[~TRAIN]
    assert min(np.mean(labels[truth == name] == name) for name in "abcd") > 0.95
    for scores in (model.predict_proba(X[~TRAIN]), model.decision_function(X[~TRAIN])):
        np.testing.assert_array_equal(model.classes_[scores.argmax(1)], labels)
    save(tmp_path / "m", model.classifier_)
    np.testing.assert_array_equal(load(tmp_path / "m").predict(X[~TRAIN]), labels)


@pytest.mark.parametrize("loss", ["margin", "theta"])
def test_settled_models_act_as_if_they_were_trained_at_no_pace(loss):
    data = make_batch((X / 16).astype(np.float32), Y)
    config, hyper = configure(
        data, loss=loss, theta=0.5, epochs=2, models_per_class=1, optimizer="sgd"
    )
    first = tvq.init(jax.random.key(0), data, config, hyper)
    paced = dataclasses.replace(hyper, pace=np.float32([1, 1, 0, 0]))
    whole = run(tvq.step, first, data, config, paced, 2)[0].model.vectors

    z = np.array(distances(first.model, data.x))[:, 2:]
    own = Y[:, None] == [2, 3]
    settled = np.c_[np.where(own, z, np.inf).min(1), np.where(own, np.inf, z).min(1)]
    config = dataclasses.replace(config, n_classes=2)
    hyper = dataclasses.replace(hyper, settled=settled)
    first = tvq.init(jax.random.key(0), data, config, hyper)
    part = run(tvq.step, first, data, config, hyper, 2)[0].model.vectors
    assert np.abs(part - first.model.vectors).max() > 0.02
    np.testing.assert_allclose(part, whole[:2], atol=1e-4)


def test_classes_without_new_rows_keep_their_models_to_the_bit(without_a):
    new = TRAIN & np.isin(NAMES, ["a", "c"])
    old = without_a.classifier_.model
    model = copy.deepcopy(without_a).partial_fit(X[new], NAMES[new]).classifier_.model
    same = [
        np.array_equal(
            old.vectors[old.labels == i], model.vectors[model.labels == i + 1]
        )
        for i in range(3)
    ]
    assert same == [True, False, True]


def test_three_rows_of_a_new_class_claim_most_of_it(without_a):
    new = np.flatnonzero(TRAIN & (NAMES == "a"))[::40]
    model = copy.deepcopy(without_a).partial_fit(X[new], NAMES[new])
    right = model.predict(X[~TRAIN]) == NAMES[~TRAIN]
    own = NAMES[~TRAIN] == "a"
    assert right[own].mean() > 0.7 and right[~own].mean() > 0.95


def test_up_to_five_rows_a_class_give_the_class_means_in_any_order(rng):
    rows = rng.permutation(
        np.concatenate([np.flatnonzero(c == Y)[: c + 2] for c in range(4)])
    )
    weight, model = rng.uniform(1, 3, len(rows)), TVQClassifier()
    for part in np.split(np.arange(len(rows)), [1, 2, 7]):
        model.partial_fit(X[rows[part]], Y[rows[part]], sample_weight=weight[part])
    means = [np.average(X[rows], 0, weight * (Y[rows] == c)) for c in range(4)]
    np.testing.assert_array_equal(model.predict(X), cdist(X, means).argmin(1))


def test_the_scaling_follows_the_rows_until_a_model_is_trained(rng):
    y = np.arange(400) % 2
    x = rng.normal(size=(400, 3)) * [1e3, 1, 1] + 6 * y[:, None] * [0, 1, 0]
    model = (
        TVQClassifier(epochs=10).partial_fit(x[:1], y[:1]).partial_fit(x[1:2], y[1:2])
    )
    np.testing.assert_array_equal(model.predict(x), cdist(x, x[:2]).argmin(1))
    assert model.partial_fit(x[2:60], y[2:60]).score(x[60:], y[60:]) > 0.97
    np.testing.assert_allclose(model.classifier_.scaling.gain, 1 / x[:60].std(0), 1e-3)

    x, lift = np.c_[x[:, 1:], np.zeros(400)], np.array([0, 0, 5])
    model = TVQClassifier(epochs=10, max_replicas=3, calibrate=False).fit(
        x[:60], y[:60]
    )
    model.partial_fit(x[60:90] + lift, [2] * 30)
    assert model.score(np.r_[x[90:], x[90:] + lift], np.r_[y[90:], [2] * 310]) > 0.95


def test_features_that_the_first_classes_hardly_use_do_not_drown_the_rest(rng):
    y = np.arange(1200) % 4
    x = rng.normal(size=(1200, 12)) + 6 * np.c_[y % 2, y // 2, 0 * y].repeat(4, axis=1)
    x[y < 2, 8:] *= 1e-3
    model, seen = TVQClassifier(random_state=0), np.arange(1200) < 600
    for part in (y < 2, y >= 2):
        model.partial_fit(x[seen & part], y[seen & part])
    right = model.predict(x[~seen]) == y[~seen]
    assert min(right[y[~seen] == label].mean() for label in range(4)) > 0.97
    gain = model.classifier_.scaling.gain
    np.testing.assert_allclose(gain, 1 / x[seen].std(0), 0.05)


@pytest.mark.parametrize("n_rows", [1, 300])
def test_a_distant_class_does_not_shrink_what_tells_the_others_apart(rng, n_rows):
    y = np.arange(1200) % 2
    x = rng.normal(size=(1200, 12)) + np.outer(5 * y, np.eye(12)[0])
    model = TVQClassifier(random_state=0).fit(x[:600], y[:600])
    far = x[:n_rows] + 400 * np.eye(12)[0]
    model.partial_fit(far, [2] * n_rows)
    assert model.score(x[600:], y[600:]) > 0.95
    assert model.predict(far).tolist() == [2] * n_rows


@pytest.mark.filterwarnings("ignore:training limits")
def test_the_heavy_tails_of_a_known_class_do_not_cost_the_models(data_folder):
    table = pd.read_csv(data_folder / "tables" / "spam.csv.gz")
    y, x = pd.factorize(table.pop("label"))[0], table.to_numpy(float)
    first, later, test = np.array_split(np.random.default_rng(7).permutation(len(y)), 3)
    model = TVQClassifier(random_state=7).fit(x[first], y[first])
    gain, later = model.classifier_.scaling.gain, later[y[later] == 0]
    model.partial_fit(x[later], y[later])
    np.testing.assert_array_equal(model.classifier_.scaling.gain, gain)
    assert model.score(x[test], y[test]) > 0.8  # Starting afresh would leave 0.68.


def test_the_size_that_trials_chose_stands_until_the_rows_are_far_more(rng):
    y = np.arange(3000) % 2
    x = rng.normal(size=(3000, 12)) + np.outer(2 * y, np.eye(12)[0])
    model = TVQClassifier(random_state=0).fit(x[:600], y[:600])
    assert model.classifier_.model.vectors.shape[:2] == (2, 1)
    model.partial_fit(x[600:1200], y[600:1200])
    assert model.classifier_.model.vectors.shape[:2] == (2, 1)
    assert model.score(x[1200:], y[1200:]) > 0.8  # The best possible is 0.84.
    model.partial_fit(x[1200:], y[1200:])
    assert model.classifier_.model.vectors.shape[1] > 1


def test_a_declared_class_has_a_column_and_frames_keep_their_words():
    frame = pd.DataFrame({"size": [1.0, 2, 8, 9], "soil": ["clay", "sand"] * 2})
    model = TVQClassifier().partial_fit(frame[:2], ["low"] * 2, ["high", "low", "odd"])
    model.partial_fit(frame[2:], ["high"] * 2)
    assert model.predict(frame).tolist() == ["low", "low", "high", "high"]
    assert not model.predict_proba(frame)[:, 2].any()


def test_bad_input_is_named_and_changes_nothing(without_a):
    model, before = copy.deepcopy(without_a), without_a.predict_proba(X)
    with pytest.raises(InputError, match="all numbers or all text"):
        model.partial_fit(X[:2], [1, 2])
    with pytest.raises(ValueError, match="63 features"):
        model.partial_fit(X[:2, 1:], ["a", "b"])
    with pytest.raises(InputError, match="loss must be"):
        TVQClassifier(loss="nope").partial_fit(X[:2], [1, 2])
    with pytest.raises(InputError, match="cannot keep a target_error"):
        model.set_params(target_error=0.1).partial_fit(X[:2], ["a", "b"])
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_stand_ins_have_their_rows_mean_and_covariance(without_a, rng):
    x = rng.normal(size=(200, 64)) * (np.arange(64) < 5) @ rng.normal(size=(64, 64)) + 3
    rows, sizes = (x, np.zeros(200, int), np.ones(200)), (np.array([200.0]),) * 2
    [cloud] = rehearsal.remember(without_a.classifier_.model, rows, sizes, rng)
    drawn = cloud.draw(500, rng)
    np.testing.assert_allclose(drawn.mean(0), x.mean(0), atol=1e-6)
    np.testing.assert_allclose(np.cov(drawn.T, ddof=0), np.cov(x.T, ddof=0), atol=1e-5)
