"""OC1's published search, against a plain NumPy version of the algorithm."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

from jaxmargin import trees
from jaxmargin.estimators import MarginTreeClassifier
from jaxmargin.trees import oblique
from jaxmargin.trees.impurities import twoing
from jaxmargin.trees.splits import split_at
from jaxmargin.trees.structure import make_sample


def twoing_value(left, y):
    """Breiman's value as a fraction, so that ties are exact. Higher is better."""
    n_left, n_right = int(left.sum()), int((~left).sum())
    if not n_left or not n_right:
        return -1
    sides = (np.bincount(y[side], minlength=2).tolist() for side in (left, ~left))
    contrast = sum(abs(a * n_right - b * n_left) for a, b in zip(*sides, strict=True))
    return Fraction(contrast**2, n_left * n_right)


def midpoints(values):
    values = np.unique(values)
    return (values[1:] + values[:-1]) / 2


def plain_oc1(x, y, restarts, rng):
    """A node's plane, by trying every step. It draws the library's random numbers."""
    x = np.column_stack([x, np.ones(len(x))])
    d, axes = x.shape[1], np.eye(x.shape[1])
    starts = rng.uniform(-1, 1, (restarts, d))
    jumps, chance = rng.uniform(-1, 1, (61, d)), rng.random(251)
    clock = itertools.count()

    def value(plane):
        return twoing_value(x @ plane < 0, y)

    def climb(plane):
        failures = ties = 0
        for count in itertools.count():
            if failures == d + 5:
                return plane
            now, jumping = next(clock), failures >= d
            way = jumps[now % 61] if jumping else axes[count % d]
            steps = midpoints(-(x @ plane) / (x @ way))
            best = max((plane + step * way for step in steps), key=value)
            failures += 1
            if value(best) > value(plane):
                plane, failures, ties = best, 0, 0
            elif not jumping and chance[now % 251] < 1 - ties / 10:
                plane, ties = best, ties + 1

    cuts = (axes[m] - t * axes[-1] for m in range(d - 1) for t in midpoints(x[:, m]))
    starts[0] = max(cuts, key=value)
    plane = max([starts[0], *map(climb, starts)], key=value)
    return plane / np.linalg.norm(plane[:-1])


def table(seed):
    """Noisy classes, with features that are far from standardised."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 2, (40, 2))
    return x * [1, 30], (x[:, 0] - x[:, 1] > 0.2 * rng.normal(size=40)) * 1


@pytest.mark.parametrize("seed", range(6))
def test_it_reaches_the_plane_that_the_plain_algorithm_does(seed):
    x, y = table(seed)
    split = oblique.oblique_split(
        make_sample(x, y),
        np.random.default_rng(seed),
        impurity=twoing,
        restarts=3,
        jumps=5,
        search=oblique.SEARCHES["published"],
        n_classes=2,
    )
    expected = plain_oc1(x, y, 3, np.random.default_rng(seed))
    np.testing.assert_allclose(np.append(split.w, split.b), expected, rtol=1e-6)


@pytest.mark.parametrize("switch", ["shift", "scale", "cross", "centre", "stratify"])
def test_each_refinement_changes_the_tree(switch):
    def root(search):
        tree = trees.oc1(*table(0), seed=0, search=search, prune_fraction=0.2)
        return np.append(tree.w[0], tree.b[0])

    refined = oblique.SEARCHES["published"]._replace(**{switch: True})
    assert not np.allclose(root(refined), root("published"))


@pytest.mark.parametrize(("search", "axis"), [("published", 0), ("exact", 1)])
def test_of_tied_axes_it_takes_the_first_and_not_the_widest(search, axis):
    x, y = [[0, 0], [4, 1], [5, 8], [9, 9]], [0, 0, 1, 1]
    assert trees.oc1(x, y, seed=0, search=search).w[0].argmax() == axis


def test_a_plane_through_a_row_or_beside_all_rows_is_no_split():
    sample, w = make_sample([[0, 1], [1, 2], [2, 3]], [0, 1, 1]), np.ones(2)
    assert split_at(sample, w, -2, twoing).impurity == pytest.approx(-8 / 9)
    assert split_at(sample, w, -3, twoing) is None
    assert split_at(sample, w, 1, twoing) is None


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_it_fits_its_rows_in_any_unit(unit):
    x, y = table(1)
    tree = trees.oc1(x * unit, y, seed=0, search="published", prune=False)
    np.testing.assert_array_equal(tree.predict(x * unit), y)


def test_the_estimator_grows_it_on_rows_that_are_not_centred():
    x, y = table(2)
    settings = {"search": "published", "prune": False}
    fitted = MarginTreeClassifier("oc1", scaling="none", **settings).fit(x, y)
    expected = trees.oc1(x, y, seed=0, **settings)
    np.testing.assert_allclose(fitted.classifier_.model.w, expected.w)
    np.testing.assert_allclose(fitted.margins_, expected.margin[expected.inner])
    np.testing.assert_array_equal(fitted.predict(x), y)
