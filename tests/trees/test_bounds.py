import math

import numpy as np
import pytest
from scipy import stats

from jaxmargin import InputError, trees


@pytest.mark.parametrize(
    ("m", "n", "margins", "worked", "status"),
    [
        (249, 9, [0.1], 3.55641, "vacuous"),
        (100_000, 4, [0.5, 0.25], 0.0394528, "holds"),
        (10**7, 5000, [0.5], 0.0903767, "holds"),
    ],
)
def test_the_tree_bound_has_its_worked_values(m, n, margins, worked, status):
    bound = trees.tree_bound(margins, m, n, radius=1)
    assert (bound.value, bound.status) == (pytest.approx(worked, rel=1e-5), status)


def test_the_plane_bound_has_its_worked_value():
    # k = 4, m = 2¹⁵ and δ = 1/4 make the logarithms 16 + log e, 20 and 20.
    worked = 2 / 2**15 * (4 * (16 + math.log2(math.e)) * 20 + 20)
    assert trees.plane_bound(0.1, 2**15, 2, 1, 0.25).value == pytest.approx(worked)


def test_the_margin_counts_only_above_575_features():
    assert [trees.fat_shattering(1 / 8, 1, n) for n in (574, 575, 576)] == [
        576,
        577,
        577,
    ]


def test_bounds_say_why_they_do_not_apply():
    assert "exceeds the rows" in str(trees.tree_bound([0.1], 5, 9, 1))
    assert trees.plane_bound(0.0, 100, 2, 1).status == "does not apply"
    with pytest.raises(InputError, match="delta"):
        trees.holdout_bound(1, 10, delta=1)
    with pytest.raises(InputError, match="11 errors in 10 rows"):
        trees.holdout_bound(11, 10)


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (3, 50), (49, 50), (900, 20_000)])
def test_the_holdout_bound_is_a_beta_quantile(errors, n):
    expected = stats.beta.ppf(0.95, errors + 1, n - errors)
    assert trees.holdout_bound(errors, n).value == pytest.approx(expected)


def test_the_holdout_bound_covers_every_rate_and_no_more_than_it_must():
    bounds = np.array([trees.holdout_bound(k, 40, 0.1).value for k in range(41)])
    rates = np.linspace(0.001, 0.999, 999)[:, None]
    misses = np.sum(
        stats.binom.pmf(np.arange(41), 40, rates) * (bounds < rates), axis=1
    )
    assert 0.095 < misses.max() <= 0.1


def test_the_compression_bound_has_its_worked_value():
    x = np.column_stack([np.arange(100.0), np.zeros(100)])
    result = trees.fat(trees.oc1(x, x[:, 0] >= 50, seed=0), x)
    wrong = np.isin(np.arange(100), [3, 49])  # Row 49 is a support vector.
    # One plane, one shape, two leaves; two vectors of 100; the node's two, with sides.
    messages = (2 * 3) * 1 * 2**2 * (3 * 4) * math.comb(100, 2) * (2 * 1 * 2**2)
    expected = stats.beta.isf(0.05 / messages, 1 + 1, 98 - 1)
    assert trees.compression_bound(result, wrong).value == pytest.approx(expected)
    unsolved = trees.fat(result.tree, x[:10])
    assert trees.compression_bound(unsolved, wrong[:10]).status == "does not apply"


def test_simulated_coverage():
    from jaxmargin.experiments.benchmarks.bounds import simulate

    draws = [simulate(seed, 250, 100, 5000) for seed in range(20)]
    for name, most_misses in {"holdout": 3, "compression": 0}.items():
        assert sum(draw[name] < draw["true_error"] for draw in draws) <= most_misses
        assert np.median([draw[name] for draw in draws]) < 0.6
