"""Growing, pruning and following trees."""

import dataclasses

import jax
import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

import jaxmargin
from jaxmargin import InputError, trees
from jaxmargin.experiments.benchmarks.measure import compilations
from jaxmargin.io import from_sklearn
from jaxmargin.trees import pruning, tao
from jaxmargin.trees.impurities import IMPURITIES
from jaxmargin.trees.structure import Draft, make_sample

presets = pytest.mark.parametrize("preset", ["accurate", "oc1", "fat"])


def grown(x, y, preset, weight=None, **settings):
    return trees.fit(x, y, weight, seed=0, preset=preset, **settings).tree


def wedge(rng, n=60):
    """Two classes that no split on one feature comes near to separating."""
    x = rng.uniform(-1, 1, (n, 2))
    return x, (x[:, 0] + 0.8 * x[:, 1] > 0.1) * 1


def by_hand(tree, row):
    node, radius = 0, np.inf
    while tree.children[node, 0]:
        value = tree.w[node] @ row + tree.b[node]
        radius = min(radius, abs(value) / np.linalg.norm(tree.w[node]))
        node = tree.children[node, int(value >= 0)]
    return node, radius


@presets
@pytest.mark.parametrize(
    "x",
    [
        [[0], [1e-7]],
        np.array([[3e38], [3.3e38]], np.float32),
        [[0], [1e-200]],
        [[-1e300], [1e300]],
    ],
)
def test_close_and_huge_values_are_split(x, preset):
    assert grown(x, [0, 1], preset).predict(x).tolist() == [0, 1]


@presets
def test_unpruned_xor(preset):
    x, y = np.array([[0, 0], [1, 1], [0, 1], [1, 0]]), [0, 0, 1, 1]
    assert grown(x, y, preset, prune=False).predict(x).tolist() == y


@presets
def test_a_long_line_of_alternating_labels(preset, tmp_path):
    x, y = np.arange(1500.0)[:, None], np.arange(1500) % 2
    jaxmargin.save(tmp_path / "tree.npz", grown(x, y, preset, prune=False))
    tree = jaxmargin.load(tmp_path / "tree.npz")
    np.testing.assert_array_equal(tree.predict(x), y)
    assert tree.n_leaves == 1500


@presets
@pytest.mark.parametrize(
    ("x", "y", "shares"),
    [
        (np.ones((40, 2)), np.arange(40) < 10, [0.75, 0.25]),
        ([[1, 2]] * 3, [0, 1, 1], [1 / 3, 2 / 3]),
        ([[1, 2], [3, 4]], [1, 1], [0, 1]),
    ],
)
def test_what_cannot_be_split_is_a_leaf_of_frequencies(x, y, shares, preset):
    tree = grown(x, y, preset)
    assert (tree.n_leaves, tree.depth) == (1, 0)
    np.testing.assert_allclose(tree.probabilities(np.zeros((1, 2))), [shares])


@presets
def test_a_seed_fixes_the_tree_despite_tied_columns(preset, rng):
    x, y = rng.integers(6, size=(60, 1)).repeat(2, axis=1), rng.integers(2, size=60)
    first, second = (grown(x, y, preset, prune=False) for _ in range(2))
    assert first.n_leaves > 3
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.parametrize(
    "settings",
    [{"impurity": name} for name in IMPURITIES]
    + [{"search": "exact"}, {"search": "published"}, {"jumps": 0}],
    ids=str,
)
def test_oc1_finds_an_oblique_plane(settings, rng):
    x, y = wedge(rng)
    tree = trees.oc1(x, y, seed=0, prune=False, **settings)
    np.testing.assert_array_equal(tree.predict(x), y)
    assert tree.n_leaves == 2
    assert trees.oc1(x, y, seed=0, prune=False, restarts=0).n_leaves > 4


def test_a_fit_compiles_one_search_for_each_size_of_node(rng):
    x = rng.normal(size=(1500, 2))
    with compilations() as compiled:
        tree = trees.oc1(x, np.hypot(*x.T) > 1, seed=0, restarts=2, prune=False)
    assert tree.n_leaves > 10
    assert compiled.count("jit(climb)") == 3


@presets
def test_weights_decide_leaves_and_weight_0_is_absence(preset, rng):
    tied = grown([[0, 0]] * 3, [0, 0, 1], preset, [1, 1, 6])
    np.testing.assert_allclose(tied.probabilities(np.zeros((1, 2))), [[0.25, 0.75]])
    x, y = wedge(rng)
    weight = np.arange(60) >= 10
    x[:10] = np.nan
    without = grown(x[10:], y[10:], preset)
    jax.tree.map(np.testing.assert_array_equal, grown(x, y, preset, weight), without)


@pytest.mark.parametrize("preset", ["accurate", "oc1"])
def test_pruning_drops_noise(preset, rng):
    x, y = wedge(rng, 250)
    noisy = y ^ (rng.random(250) < 0.15)
    pruned, full = (grown(x, noisy, preset, prune=prune) for prune in (True, False))
    np.testing.assert_array_equal(full.predict(x), noisy)
    assert pruned.n_leaves < full.n_leaves / 3
    assert np.mean(np.asarray(pruned.predict(x)) == y) > 0.9


def test_pruning_agrees_with_dynamic_programming(rng):
    x, y = rng.normal(size=(150, 2)), rng.integers(3, size=150)
    sample = make_sample(x, y, rng.integers(1, 4, 150))
    draft = Draft.of(trees.oc1(x, y, seed=0, restarts=0, prune=False))
    counts = draft.count(sample)

    def best(node, price):
        """The least cost below a node, and the fewest leaves that reach it."""
        leaf = counts[node].sum() - counts[node].max() + price, 1
        if not draft.inner[node]:
            return leaf
        return min(leaf, tuple(np.add(*(best(c, price) for c in draft.children[node]))))

    held = make_sample(rng.normal(size=(90, 2)), np.arange(90) % 3)
    prices = np.array([0, 0.5, 1, 1.25, 2, 3.5, 50])
    errors = pruning.held_out_errors(draft, sample, held, prices)[1]
    for price, claimed in zip(prices, errors, strict=True):
        tree = pruning.prune_at(draft, sample, price).measured(sample)
        assert tree.n_leaves == best(0, price)[1]
        assert np.sum(np.asarray(tree.predict(held.x)) != held.y) == claimed


def test_tao_turns_axis_splits_into_better_planes(rng):
    x, y = wedge(rng, 400)
    cart = DecisionTreeClassifier(max_depth=1).fit(x, y)
    sample = make_sample(x, y)
    tree = tao.alternate(Draft.of(from_sklearn(cart).model), sample, 3, 0.01).measured(
        sample
    )
    assert cart.score(x, y) < 0.85
    assert np.mean(np.asarray(tree.predict(x)) == y) > 0.98


@pytest.fixture(scope="module")
def rings():
    x = np.random.default_rng(1).normal(size=(400, 2))
    return x, trees.accurate(x, np.digitize(np.hypot(*x.T), [0.8, 1.5]), seed=0)


def test_jitted_paths_and_radii_agree_with_a_walk_by_hand(rings):
    x, tree = rings
    leaves, radii = zip(*(by_hand(tree, row) for row in x), strict=True)
    assert tree.n_leaves > 6
    np.testing.assert_array_equal(tree.apply(x), leaves)
    np.testing.assert_allclose(tree.certified_radius(x), radii, atol=1e-12)
    assert np.nanmin(tree.margin) == pytest.approx(min(radii))
    with jax.enable_x64(True):
        twice = jax.tree.map(lambda a: np.stack([a, a]), tree)
        mapped = jax.jit(jax.vmap(lambda tree: tree.apply(x)))(twice)
    np.testing.assert_array_equal(mapped, [leaves, leaves])


def test_a_row_that_is_not_finite_gets_no_class(rings):
    x, tree = rings
    bad = x.copy()
    bad[0, 0], bad[1, 1] = np.nan, np.inf
    assert np.flatnonzero(np.asarray(tree.predict(bad)) == -1).tolist() == [0, 1]


def test_damaged_trees_are_refused(rings):
    tree = rings[1]
    damage = {"children": tree.children[:, ::-1], "b": tree.b[1:], "w": tree.w + np.nan}
    for name, value in damage.items():
        with pytest.raises(InputError, match="the tree's"):
            dataclasses.replace(tree, **{name: value}).validate()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [[0], [np.nan]]}, "row 1, column 0"),
        ({"y": ["a", "b"]}, "class numbers"),
        ({"weight": [1, -1]}, "weights must be"),
        ({"preset": "best"}, "preset must be one of"),
        ({"impurity": "gini"}, "impurity is not a setting of the accurate preset"),
        ({"preset": "oc1", "search": "paper"}, "one of fast, exact, published"),
        ({"preset": "oc1", "restarts": -1}, "restarts must be"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        trees.fit(**{"x": [[0], [1]], "y": [0, 1], "seed": 0} | change)
