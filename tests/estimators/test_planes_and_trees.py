import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.svm import SVC

import jaxmargin
from jaxmargin import InputError
from jaxmargin.estimators import MarginTreeClassifier, MaxMarginClassifier

TREES = [MarginTreeClassifier(preset) for preset in ("accurate", "oc1", "fat")]
every = pytest.mark.parametrize("model", [*TREES, MaxMarginClassifier()], ids=str)


@every
@pytest.mark.parametrize(("factor", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e8)])
def test_units_make_no_difference(model, factor, shift, iris, tmp_path):
    x, y = iris
    plain = clone(model).fit(x, y).score(x, y)
    moved = x * factor + shift
    jaxmargin.save(tmp_path / "model.npz", clone(model).fit(moved, y).classifier_)
    assert np.mean(jaxmargin.load(tmp_path / "model.npz").predict(moved) == y) == plain
    assert plain > 0.95


@every
@pytest.mark.parametrize("labels", [(3, 7), (-1, 1), ("b", "a"), (True, False)])
def test_labels_come_back_as_given(model, labels, iris):
    x, y = iris[0][:100], np.array(labels)[iris[1][:100]]
    found = pickle.loads(pickle.dumps(clone(model).fit(x, y))).predict(x)
    assert (found.tolist(), found.dtype) == (y.tolist(), y.dtype)


@pytest.mark.parametrize("model", TREES, ids=str)
def test_each_class_has_a_column_and_the_largest_wins(model, iris, rng):
    x, y = iris[0], np.append(iris[1][:-1], 3)
    model = clone(model).fit(x, y, sample_weight=y != 0)
    probes = rng.normal(4, 3, (150, 4))
    shares = model.predict_proba(probes)
    assert shares.shape == (150, 4)
    np.testing.assert_allclose(shares[:, 1:].sum(1), 1)
    np.testing.assert_array_equal(shares.argmax(1), model.predict(probes))


@every
def test_missing_values_get_the_training_mean(model, iris):
    x, y = iris
    holed = x.copy()
    holed[120, 2] = np.nan
    for rows in (x, holed):
        fitted = clone(model).fit(rows, y)
        filled = np.nan_to_num(holed, nan=np.nanmean(rows[:, 2]))
        np.testing.assert_array_equal(fitted.predict(holed), fitted.predict(filled))


def test_the_tree_describes_itself(iris):
    model = MarginTreeClassifier("fat", scaling="none").fit(*iris)
    assert len(model.margins_) == model.get_n_leaves() - 1 == model.rules().count("if ")
    assert model.get_depth() == 2
    assert model.certified_radius(iris[0]).min() == pytest.approx(model.margins_.min())


def test_one_against_one_agrees_with_libsvm(iris, rng):
    x, y = iris
    weight = rng.uniform(0.5, 2, 150)
    ours = MaxMarginClassifier(2.0, scaling="none").fit(x, y, weight)
    peer = SVC(kernel="linear", C=2.0, tol=1e-8).fit(x, y, weight)
    np.testing.assert_allclose(
        ours.coef_ / ours.margin_[:, None], -peer.coef_, atol=1e-3
    )
    probes = rng.normal(x.mean(0), 1.5, (150, 4))
    labels = ours.predict(probes)
    np.testing.assert_array_equal(labels, peer.predict(probes))
    np.testing.assert_array_equal(ours.decision_function(probes).argmax(1), labels)
    radius = ours.certified_radius(probes)[:, None]
    for normal in (*ours.coef_, *-ours.coef_):
        np.testing.assert_array_equal(
            ours.predict(probes + 0.9999 * radius * normal), labels
        )


def test_two_classes_have_a_plane_in_the_users_units(iris):
    x, y = iris[0][:100] * [1, 10, 100, 1000], iris[1][:100]
    model = MaxMarginClassifier(np.inf).fit(x, y)
    value = x @ model.coef_[0] + model.intercept_[0]
    np.testing.assert_allclose(model.decision_function(x), value)
    np.testing.assert_allclose(
        model.certified_radius(x), abs(value) / np.linalg.norm(model.coef_)
    )
    assert abs(value).min() == pytest.approx(model.margin_[0])


def test_a_hard_margin_names_the_classes_that_overlap(iris):
    with pytest.raises(InputError, match="'1' and '2' are not separable"):
        MaxMarginClassifier(np.inf).fit(*iris)
    with pytest.raises(InputError, match="only one class"):
        MaxMarginClassifier().fit(iris[0], np.zeros(150))
