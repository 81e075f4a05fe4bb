import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from jaxmargin import InputError, trees
from jaxmargin.io import fatten, from_sklearn
from jaxmargin.trees.structure import Draft


@given(
    seed=st.integers(0, 2**32 - 1),
    rows=st.integers(2, 60),
    source=st.sampled_from(["oc1", "accurate", "sklearn"]),
    on_a_grid=st.booleans(),
    stretch=st.sampled_from([1, 1e4]),
    offset=st.sampled_from([0, 1e3]),
)
def test_rows_keep_their_leaves_and_no_margin_shrinks(
    seed, rows, source, on_a_grid, stretch, offset
):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(rows, 2)), np.arange(rows) % 2
    x = (x.round() if on_a_grid else x) * [1, stretch] + offset
    if source == "sklearn":
        tree = from_sklearn(DecisionTreeClassifier(random_state=0).fit(x, y)).model
    else:
        tree = trees.fit(x, y, seed=seed, preset=source, prune=False).tree
    result = trees.fat(tree, x)
    draft = Draft.of(tree)
    np.testing.assert_array_equal(Draft.of(result.tree).descend(x), draft.descend(x))
    for node, own in enumerate(draft.members(draft.descend(x))):
        if tree.inner[node]:
            old, new = (
                np.abs(x[own] @ t.w[node] + t.b[node]).min() / np.linalg.norm(t.w[node])
                for t in (tree, result.tree)
            )
            assert new >= old * (1 - 1e-12)
            assert (result.old_margin[node], result.tree.margin[node]) == pytest.approx(
                (old, new)
            )
            assert result.gap[node] <= 1e-6


def test_each_node_agrees_with_libsvm_and_is_fixed_by_its_support(rng):
    x = rng.normal(size=(900, 2))  # More rows than the solver sees at once.
    x = x[(np.abs(x) > 0.15).all(1)] @ [[0.8, 0.6], [-0.6, 0.8]]
    y = np.prod(x @ [[0.8, -0.6], [0.6, 0.8]], axis=1) > 0
    result = trees.fat(trees.oc1(x, y, seed=0, prune=False), x)
    tree, draft = result.tree, Draft.of(result.tree)
    members = draft.members(draft.descend(x))
    wide = np.flatnonzero(tree.margin > 0.02)
    assert max(len(members[node]) for node in wide) > 128
    for node in wide:
        support = result.support[node]
        for rows in (members[node], support[support >= 0]):
            sides = x[rows] @ tree.w[node] + tree.b[node] > 0
            peer = SVC(kernel="linear", C=1e8, tol=1e-8).fit(x[rows], sides)
            found = tree.w[node] / tree.margin[node]
            np.testing.assert_allclose(found, peer.coef_[0], rtol=2e-3, atol=1e-3)


def test_a_scikit_learn_tree_is_the_same_function_at_its_thresholds(rng):
    x, y = rng.normal(size=(80, 2)), rng.choice(["a", "b", "c"], 80)
    cart = DecisionTreeClassifier(max_leaf_nodes=12, random_state=0).fit(x, y)
    inner = cart.tree_.feature >= 0
    probes = [x]
    for feature, at in zip(
        cart.tree_.feature[inner], cart.tree_.threshold[inner], strict=True
    ):
        for nudge in (0, 1e-16, -1e-16, 2e-8, -2e-8, 1e-7, -1e-7):
            probes.append(np.where(np.arange(2) == feature, at * (1 + nudge), x))
    probes = np.concatenate(probes)
    ours = from_sklearn(cart)
    np.testing.assert_array_equal(ours.predict(probes), cart.predict(probes))
    np.testing.assert_allclose(ours.predict_proba(probes), cart.predict_proba(probes))


@pytest.mark.parametrize("scaling", ["per_feature", "shared", "none"])
def test_fatten_keeps_training_predictions_and_widens_radii(scaling, rng):
    x, y = rng.normal(size=(60, 2)) * [1, 3] + 7, rng.choice([3, 7], 60)
    cart = DecisionTreeClassifier(max_depth=3, random_state=0).fit(x, y)
    wide = fatten(cart, x, scaling=scaling)
    np.testing.assert_allclose(wide.predict_proba(x), cart.predict_proba(x))
    assert wide.certified_radius(x).min() > from_sklearn(cart).certified_radius(x).min()


def test_a_node_whose_rows_go_one_way_keeps_its_plane():
    tree = trees.oc1([[0, 0], [4, 0]], [0, 1], seed=0)
    result = trees.fat(tree, [[0, 0], [1, 0]])
    np.testing.assert_array_equal(result.tree.w, tree.w)
    assert (result.gap[0], result.tree.margin[0]) == (np.inf, 1)


def test_other_things_are_refused():
    for wrong in (DecisionTreeClassifier(), DecisionTreeRegressor().fit([[0]], [1])):
        with pytest.raises(InputError, match="fitted scikit-learn classification tree"):
            fatten(wrong, [[0.0]])
    with pytest.raises(InputError, match="x has 2 features, and the tree 1"):
        trees.fat(trees.oc1([[0], [1]], [0, 1], seed=0), [[0, 1]])
