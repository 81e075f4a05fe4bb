"""Rejection, sets and typicality keep their promises."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import make_blobs

import jaxmargin
from jaxmargin import InputError, estimators, io
from jaxmargin.errors import TrainingWarning
from jaxmargin.fitting import split_for
from jaxmargin.predictors.conformal import SetAside, guaranteed_level

X, Y = make_blobs(4600, 4, centers=3, cluster_std=4.5, random_state=3)
TRAIN, NEW = slice(600), slice(600, None)


@pytest.mark.filterwarnings("ignore:1500 rows set aside cannot")
def test_guaranteed_rejection_misses_no_more_often_than_promised(rng):
    """With confidence c uniform from 0.6 to 1 and an error of 1 - c, the rows above a
    level l have an error of (1 - l) / 2."""
    levels = []
    for _ in range(400):
        confidence = rng.uniform(0.6, 1, 1500)
        correct = rng.random(1500) < confidence
        levels.append(guaranteed_level(confidence, correct, 0.1, 0.8))
    misses = np.sum((1 - np.array(levels)) / 2 > 0.1)
    assert stats.binomtest(misses, 400, 0.2, "greater").pvalue > 0.5
    assert np.median(levels) < 0.86  # The best level is 0.8.


def test_one_level_is_the_clopper_pearson_bound():
    correct, confidence = np.arange(30) >= 1, np.ones(30)
    bound = stats.binomtest(1, 30, alternative="less").proportion_ci(0.9).high
    assert guaranteed_level(confidence, correct, bound + 1e-3, 0.9) == 0
    with pytest.warns(TrainingWarning, match=r"About \d+ such rows would be needed"):
        assert guaranteed_level(confidence, correct, bound - 1e-3, 0.9) > 1


def test_a_hopeless_target_is_called_so(rng):
    with pytest.warns(TrainingWarning, match="More rows are unlikely to help"):
        guaranteed_level(rng.random(500), rng.random(500) < 0.5, 0.1, 0.9)


def test_sets_and_p_values_by_hand():
    scores = np.arange(1, 10) / 10
    aside = SetAside(n_rows=9, truth=scores, remoteness=scores)
    assert aside.least_probability(0.8) == pytest.approx(0.2, rel=1e-5)
    assert aside.least_probability(0.85) == pytest.approx(0.1, rel=1e-5)
    assert aside.p_values(np.array([0, 0.5, 0.55, 7])).tolist() == [1, 0.6, 0.5, 0.1]
    with pytest.warns(TrainingWarning, match="needs 19 rows"):
        assert aside.least_probability(0.95) == 0


@pytest.mark.parametrize(
    "model",
    [
        estimators.TVQClassifier(epochs=3, n_tangents=0, loss="margin"),
        estimators.MarginTreeClassifier(),
        estimators.MaxMarginClassifier(),
        estimators.PrototypeClassifier(epochs=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_keeps_its_promises_through_a_file(model, tmp_path):
    model.set_params(target_error=0.15, guarantee=0.9, calibration_fraction=0.5)
    model.fit(X[TRAIN], Y[TRAIN])
    x, y = X[NEW], Y[NEW]
    kept, wrong = ~model.rejected(x), model.predict(x) != y
    assert wrong[kept].mean() < 0.15 and 0.2 < kept.mean() < 1
    sets = model.predict_set(x, 0.95)
    assert sets.dtype == bool and sets.sum(1).mean() < 2.5
    assert sets[np.arange(len(y)), y].mean() > 0.92

    jaxmargin.save(tmp_path / "model", model.classifier_)
    loaded = jaxmargin.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_set(x, 0.95), sets)
    np.testing.assert_array_equal(loaded.rejected(x), ~kept)
    if hasattr(loaded.model, "remoteness"):
        assert stats.kstest(loaded.typicality(x), "uniform").statistic < 0.12
        assert np.median(loaded.typicality(30 * x)) < 0.01
    else:
        with pytest.raises(InputError, match="typicality needs distances"):
            model.typicality(x)


def test_the_rows_aside_shape_neither_the_model_nor_its_scaling():
    def fit(x):
        data = io.Dataset(
            train=io.Rows(x=x, y=Y[TRAIN]), schema=io.Schema(n_features=4)
        )
        split = split_for("qp", data, calibration_fraction=0.25)
        return jaxmargin.fit("qp", split).predictor, split.aside

    first, aside = fit(X[TRAIN])
    second, _ = fit(np.where(aside[:, None], 5 * X[TRAIN], X[TRAIN]))
    assert aside.sum() == first.set_aside.n_rows == 150
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    truth = first.predict_proba(X[TRAIN][aside])[np.arange(150), Y[TRAIN][aside]]
    np.testing.assert_allclose(first.set_aside.truth, np.sort(truth))


def test_what_is_missing_is_named():
    with pytest.raises(InputError, match="predict_set needs rows that training set"):
        estimators.MaxMarginClassifier().fit(X[TRAIN], Y[TRAIN]).predict_set(X[:1])
    with pytest.raises(InputError, match="guarantee must be above 0 and below 1"):
        estimators.MaxMarginClassifier(guarantee=1).fit(X[TRAIN], Y[TRAIN])
    bare = estimators.LearnerClassifier("neighbours", target_error=0.1)
    with pytest.raises(InputError, match="need probabilities, and this .* gives none"):
        bare.fit(X[TRAIN], Y[TRAIN])
