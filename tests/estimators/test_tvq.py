import pickle

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score

import jaxmargin
from jaxmargin.estimators import TVQClassifier


@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e8)])
def test_units_do_not_matter_before_or_after_saving(scale, offset, iris, tmp_path):
    x, y = iris
    plain = TVQClassifier().fit(x, y).score(x, y)
    moved = x * scale + offset
    model = TVQClassifier().fit(moved, y)
    jaxmargin.save(tmp_path / "model.npz", model.classifier_)
    assert model.score(moved, y) == plain > 0.97
    assert np.mean(jaxmargin.load(tmp_path / "model.npz").predict(moved) == y) == plain


@pytest.mark.parametrize(
    "labels",
    [[3, 7], [-1, 1], ["no", "yes"], [False, True], np.array(["a", "b"], object)],
)
def test_labels_come_back_as_given(labels, iris, tmp_path):
    x, y = iris[0], np.asarray(labels)[np.minimum(iris[1], 1)]
    model = TVQClassifier().fit(x, y)
    jaxmargin.save(tmp_path / "model.npz", model.classifier_)
    for found in (model.predict(x), jaxmargin.load(tmp_path / "model.npz").predict(x)):
        assert found.tolist() == y.tolist()
        assert type(found.tolist()[0]) is type(y.tolist()[0])


def test_numpy_integers_are_counts(iris):
    two = np.int64(2)
    model = TVQClassifier(
        two, two, epochs=10 * two, batch_size=8 * two, random_state=two
    )
    assert model.fit(*iris).classifier_.model.vectors.shape == (6, 3, 4)


def test_a_second_fit_leaves_the_first_alone(iris):
    x, y = iris
    first = TVQClassifier().fit(x, y)
    before = first.predict(x)
    second = TVQClassifier().fit(x, 2 - y)
    np.testing.assert_array_equal(first.predict(x), before)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(first)).predict(x), before)
    assert second.score(x, 2 - y) > 0.97


def test_a_class_of_no_weight_is_never_predicted(iris):
    x, y = iris
    model = TVQClassifier().fit(x, y, sample_weight=y != 1)
    assert model.classes_.tolist() == [0, 1, 2]
    assert set(model.predict(x)) == {0, 2}


def test_class_weights_move_the_boundary(rng):
    y = np.repeat([0, 1], [900, 100])
    x = rng.normal(size=(1000, 2)) + 2 * y[:, None]
    plain, balanced = (
        TVQClassifier(1, class_weight=weight).fit(x, y).predict(x)[y == 1].mean()
        for weight in (None, "balanced")
    )
    assert balanced > plain + 0.1


def test_cross_validation(iris):
    assert cross_val_score(TVQClassifier(), *iris, cv=3).mean() > 0.93
