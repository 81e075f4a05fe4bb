import dataclasses

import numpy as np
import pytest
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

import jaxmargin
from jaxmargin import InputError, io, trees
from jaxmargin.estimators import MarginTreeClassifier
from jaxmargin.predictors.foreign_trees import from_sklearn


def overlapping(rng, n=120):
    y = rng.integers(2, size=n)
    return rng.normal(size=(n, 20)) + 0.4 * y[:, None], y


@pytest.mark.parametrize("strength", [3, 300])
def test_shares_are_the_telescoping_sum_and_keep_the_winner(strength, rng):
    x, y = rng.normal(size=(200, 2)), rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    cart = DecisionTreeClassifier(min_samples_leaf=4, random_state=0).fit(x, y)
    found = np.asarray(
        trees.shrink(from_sklearn(cart).model, strength).probabilities(x)
    )
    np.testing.assert_array_equal(found.argmax(1), cart.predict(x))
    np.testing.assert_allclose(found.sum(1), 1)
    paths, raised = cart.decision_path(x).toarray(), 0
    for path, label, shares in zip(paths, cart.predict(x), found, strict=True):
        own, rows = cart.tree_.value[path > 0, 0], cart.tree_.n_node_samples[path > 0]
        expected = own[0] + (1 / (1 + strength / rows[:-1])) @ np.diff(own, axis=0)
        raised += expected[label] < expected.max()
        expected[label] = expected.max()
        np.testing.assert_allclose(shares, expected / expected.sum(), atol=1e-5)
    assert raised


def test_the_default_lowers_the_log_loss_and_changes_no_label(rng, tmp_path):
    (x, y), (new, truth) = overlapping(rng), overlapping(rng, 1000)
    raw, shrunk = (MarginTreeClassifier(shrinkage=s).fit(x, y) for s in (0, None))
    chances = shrunk.predict_proba(new)
    np.testing.assert_array_equal(shrunk.predict(new), raw.predict(new))
    assert log_loss(truth, chances) < 0.6 < log_loss(truth, raw.predict_proba(new))

    heavy = MarginTreeClassifier().fit(x, y, sample_weight=np.full(120, 1024))
    np.testing.assert_allclose(heavy.predict_proba(new), chances)
    np.testing.assert_allclose(
        io.fatten(shrunk, x).predict_proba(x), shrunk.predict_proba(x)
    )
    for estimator in (raw, shrunk):
        jaxmargin.save(tmp_path / "model.npz", estimator.classifier_)
        loaded = jaxmargin.load(tmp_path / "model.npz")
        assert (loaded.predict_proba(new) == estimator.predict_proba(new)).all()
        assert (loaded.model.shares is not None) == (estimator is shrunk)
    with pytest.raises(InputError, match="shares"):
        dataclasses.replace(loaded.model, shares=-loaded.model.shares).validate()
    with pytest.raises(InputError, match="shrinkage"):
        MarginTreeClassifier(shrinkage=-1).fit(x, y)
