"""The accurate tree's short cuts: sparse categories, and the work that it skips."""

from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier

from jaxmargin import trees
from jaxmargin.estimators import MarginTreeClassifier
from jaxmargin.io import from_sklearn
from jaxmargin.trees import hinge, margin_splits, refinement, tao
from jaxmargin.trees.impurities import gini
from jaxmargin.trees.splits import axis_split
from jaxmargin.trees.structure import Draft, Sample, Sparse, make_sample


def table(rng, n=300, numbers=2):
    """Standardised numbers between two columns of categories; some rows have none."""
    first, second = rng.integers(61, size=(2, n))
    marks = np.eye(61, 60)
    return scale(np.c_[marks[first], rng.normal(size=(n, numbers)), marks[second]])


@pytest.mark.parametrize("numbers", [0, 2])
def test_sparse_rows_multiply_as_the_matrix_does(numbers, rng):
    x = table(rng, numbers=numbers)
    rows, origin = refinement._compact(x)
    assert rows.values.shape == (300, numbers + 2)
    w, factors = rng.normal(size=x.shape[1]), rng.normal(size=len(x))
    np.testing.assert_allclose(rows @ w, (x - origin) @ w)
    np.testing.assert_allclose(factors @ rows, factors @ (x - origin), atol=1e-12)


def test_other_wide_rows_stay_dense(rng):
    for x in (
        rng.normal(size=(50, 120)),
        1e9 + table(rng),
        rng.random((50, 120)) < 0.4,
    ):
        assert not isinstance(refinement._compact(x * 1.0)[0], Sparse)


def test_sparse_regressions_agree_with_scikit_learn(rng, monkeypatch):
    monkeypatch.setattr(hinge, "_SPARSE_TOLERANCE", 1e-8)
    monkeypatch.setattr(hinge, "_CONJUGATE_STEPS", 200)
    x, t, weight = table(rng), rng.choice([-1, 1], 300), rng.uniform(0.5, 2, 300)
    (rows, origin), root = refinement._compact(x), np.sqrt(weight)
    lifted = hinge.lift(rows, np.zeros(122), root)
    start, cuts = rng.normal(size=(3, 123)), np.array([0, 20, 20, 300])
    found = hinge.regress(lifted, root * t, cuts, start, 5.0)
    np.testing.assert_array_equal(found[1], start[1])
    for plane, own in ((found[0], slice(20)), (found[2], slice(20, None))):
        peer = Ridge(5.0).fit(x[own] - origin, t[own], weight[own])
        np.testing.assert_allclose(plane, [*peer.coef_, peer.intercept_], atol=1e-5)


@pytest.mark.parametrize("feature", [7, 60, 100])
def test_the_sparse_axis_split_is_as_good_as_a_cart_stump(feature, rng):
    x, weight = table(rng), rng.uniform(0.5, 2, 300)
    y = np.where(x[:, feature] > 1, 2, rng.random(300) < 0.05)
    rows, origin = refinement._compact(x)
    split = axis_split(Sample(rows, y, weight, 3), gini)
    stump = DecisionTreeClassifier(max_depth=1).fit(x, y, weight).tree_
    expected = np.average(stump.impurity[1:], weights=stump.weighted_n_node_samples[1:])
    assert split.impurity == pytest.approx(expected)
    assert split.w.argmax() == stump.feature[0] == feature
    assert origin[feature] - split.b == pytest.approx(stump.threshold[0], abs=1e-5)


def test_a_tree_learns_the_effects_of_many_categories(rng):
    words, number = rng.integers(120, size=900), rng.normal(size=900)
    x, y = np.c_[number, np.eye(120)[words] - 1 / 120], words % 5
    first, second = (trees.accurate(x[:700], y[:700], seed=0) for _ in range(2))
    jax.tree.map(np.testing.assert_array_equal, first, second)
    assert np.mean(np.asarray(first.predict(x[700:])) == y[700:]) > 0.95


@pytest.mark.parametrize("numbers", [0, 2])
def test_an_unpruned_tree_tells_all_sparse_rows_apart(numbers, rng):
    x = np.unique(table(rng, 120, numbers), axis=0)
    y = rng.integers(6, size=len(x))
    tree = trees.accurate(x, y, seed=0, prune=False)
    np.testing.assert_array_equal(tree.predict(x), y)


def test_groupings_are_two_sided_and_different(rng):
    y, root = rng.integers(6, size=90), np.ones(90)
    x = rng.normal(size=(90, 3))
    x = hinge.lift(x, x.mean(0), root)
    groups = margin_splits._groupings(x, root, np.eye(6)[y].T, rng)
    both = np.r_[groups, ~groups]
    assert both.any(1).all()
    assert len(np.unique(both, axis=0)) == len(both) > 6


@pytest.mark.parametrize("tabled", [0, 256])
def test_a_pass_of_tao_agrees_with_one_node_at_a_time(tabled, rng, monkeypatch):
    monkeypatch.setattr(tao, "_MOST_TABLED_PLANES", tabled)
    x, weight = rng.normal(size=(300, 3)), rng.uniform(0.5, 2, 300)
    y = (x @ rng.normal(size=(3, 6))).argmax(1)
    draft = Draft.of(from_sklearn(DecisionTreeClassifier(max_depth=4).fit(x, y)).model)
    draft.w[draft.inner] += 0.01  # A split on one feature has a rule of its own.
    sample, w, b = make_sample(x, y, weight), draft.w.copy(), draft.b.copy()
    labels = draft.count(sample).argmax(1)

    def label(node, row):
        while draft.inner[node]:
            node = draft.children[node, int(w[node] @ row + b[node] >= 0)]
        return labels[node]

    def refit(node, rows):
        if not draft.inner[node]:
            return
        left, right = draft.children[node]
        t = np.array(
            [
                (label(right, x[i]) == y[i]) * 1 - (label(left, x[i]) == y[i])
                for i in rows
            ]
        )
        for _ in range(tao._NEWTON_STEPS if {-1, 1} <= set(t) else 0):
            short = (t != 0) & (t * (x[rows] @ w[node] + b[node]) < 1)
            peer = Ridge(0.5).fit(x[rows[short]], t[short], weight[rows[short]])
            w[node], b[node] = peer.coef_, peer.intercept_
        goes_right = x[rows] @ w[node] + b[node] >= 0
        refit(left, rows[~goes_right])
        refit(right, rows[goes_right])

    refit(0, np.arange(300))
    expected = Draft(w, b, draft.children)
    expected = expected.without_dead_ends(expected.count(sample).sum(1) > 0)
    found = tao.alternate(draft, sample, 1, 0.5)
    np.testing.assert_allclose(found.w, expected.w, atol=1e-6)
    np.testing.assert_allclose(found.b, expected.b, atol=1e-6)


def test_many_categories_stay_sparse_with_gaps_and_fit_every_row(rng):
    word = rng.integers(200, size=600)
    y = np.where(rng.random(600) < 0.1, rng.integers(3, size=600), word % 3)
    frame = pd.DataFrame({"word": [f"w{i}x" for i in word], "z": rng.normal(size=600)})
    frame.loc[::7, "word"] = None
    with mock.patch.object(refinement, "_refine", wraps=refinement._refine) as refine:
        tree = MarginTreeClassifier(prune=False).fit(frame, y)
    assert refine.call_args[0][0].x.values.shape[1] <= 3
    assert tree.score(frame, y) == 1
    assert tree.classifier_.model.counts.sum(1).min() > 0
