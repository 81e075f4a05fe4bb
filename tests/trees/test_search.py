"""Impurities, thresholds and line searches, against brute force."""

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.tree import DecisionTreeClassifier

from jaxmargin.trees import hinge
from jaxmargin.trees.impurities import IMPURITIES, gini, twoing
from jaxmargin.trees.line_search import exact_search, histogram_search
from jaxmargin.trees.splits import axis_split
from jaxmargin.trees.structure import make_sample


@pytest.mark.parametrize(
    ("name", "worked"),
    [
        ("twoing", -(4 / 10) * (6 / 10) * (7 / 12 + 1 / 12 + 1 / 2) ** 2),
        ("information_gain", 0.4 * 0.8112781 + 0.6 * 1.4591479),
        ("gini", 0.4 * 6 / 16 + 0.6 * 22 / 36),
        ("max_minority", 3),
        ("sum_minority", 4),
        ("sum_of_variances", 4 * np.var([0, 0, 0, 1]) + 6 * np.var([0, 1, 1, 2, 2, 2])),
    ],
)
def test_impurities_have_their_worked_values(name, worked):
    left, right = np.array([3.0, 1, 0]), np.array([1.0, 2, 3])
    assert IMPURITIES[name](left, right) == pytest.approx(worked)
    assert jax.jit(IMPURITIES[name])(left, right) == pytest.approx(worked, rel=1e-5)


def test_the_axis_split_is_as_good_as_a_cart_stump(rng):
    for _ in range(20):
        x, y = rng.integers(8, size=(60, 4)), rng.integers(3, size=60)
        weight = rng.uniform(0.1, 2, 60)
        stump = DecisionTreeClassifier(max_depth=1).fit(x, y, weight).tree_
        remains = stump.impurity[1:] @ stump.weighted_n_node_samples[1:] / weight.sum()
        assert axis_split(make_sample(x, y, weight), gini).impurity == pytest.approx(
            remains
        )


def line(rng):
    value, u = rng.normal(size=(2, 50)).astype(np.float32)
    u[:4] = 0
    y = (value + 0.8 * u + 0.3 * rng.normal(size=50) > 0) + (rng.random(50) < 0.2) * 1
    return value, u, y.astype(np.int32), rng.integers(3, size=50).astype(np.float32)


def sides(value, u, y, weight, step):
    left = value + step * u < 0
    return np.bincount(y, weight * left, 3), np.bincount(y, weight * ~left, 3)


@pytest.mark.parametrize("search", [exact_search, histogram_search])
def test_each_step_has_the_sides_that_it_claims(search, rng):
    for _ in range(10):
        problem = line(rng)
        found = jax.jit(search, static_argnums=4)(*problem, 3, np.float32(1.3))
        steps, left, right = jax.device_get(found)
        assert np.isfinite(steps).sum() > 20
        for i in np.flatnonzero(np.isfinite(steps)):
            claimed = left[:, i], right[:, i]
            np.testing.assert_allclose(claimed, sides(*problem, steps[i]), atol=1e-4)


def test_the_exact_search_is_the_best_and_the_fast_one_is_near(rng):
    shares = []
    for _ in range(20):
        value, u, *_ = problem = line(rng)
        crossings = np.sort(-value[4:] / u[4:])
        tried = (crossings[1:] + crossings[:-1]) / 2
        best = min(twoing(*sides(*problem, step)) for step in tried)
        lowest = []
        for search in (exact_search, histogram_search):
            found = jax.jit(search, static_argnums=4)(*problem, 3, np.float32(1.3))
            steps, left, right = jax.device_get(found)
            lowest.append(twoing(left, right)[np.isfinite(steps)].min())
        assert lowest[0] <= best + 1e-5
        assert lowest[0] <= lowest[1] + 1e-5
        shares.append(lowest[1] / lowest[0])
    assert np.mean(shares) > 0.9


@pytest.mark.parametrize("width", [4, 120])
def test_newton_minimises_the_squared_hinge(width, rng):
    x = np.column_stack([rng.normal(size=(80, width)), np.ones(80)])
    t, weight = np.sign(x[:, 0] + rng.normal(size=80)), rng.uniform(0.5, 2, 80)

    def loss(plane):
        slack = np.maximum(1 - t * (x @ plane), 0)
        slope = -2 * (weight * slack * t) @ x + np.append(60 * plane[:-1], 0)
        return weight @ slack**2 + 30 * plane[:-1] @ plane[:-1], slope

    root = np.sqrt(weight)
    rows, goals = x * root[:, None], np.array([t * root, -t * root])
    fit = hinge.take_steps(rows, goals, hinge.first_step(rows, goals, 30.0), 30.0, 20)
    least = minimize(loss, np.zeros(width + 1), jac=True).fun
    assert loss(fit.planes[0])[0] == pytest.approx(least, rel=1e-6)
    assert loss(-fit.planes[1])[0] == pytest.approx(least, rel=1e-6)
