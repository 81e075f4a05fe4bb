import jax
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA

from jaxmargin import InputError
from jaxmargin import visual_search as search
from jaxmargin.visual_search import CONDITIONS, Stimulus, displays, exact, measures

KEY, SIZES = jax.random.key(0), np.array([4, 8, 12])


def test_q_is_one_over_the_root_of_anovas_f(rng):
    y = rng.normal(size=(1, 2, 85, 3)) + np.array([[[0, 0, 0]], [[0.5, 3, 0]]])
    f = stats.f_oneway(*y[0]).statistic
    np.testing.assert_allclose(measures.q_ratio(y), f**-0.5, rtol=1e-4)
    assert measures.rank_axes(y).tolist() == [1, 0, 2]


def test_d_prime_is_the_mahalanobis_distance_under_drawn_noise(rng):
    x = rng.normal(size=(1, 2, 20000, 3)) * [0.1, 1, 2]
    x[:, 1] += [1, 1, 0]
    axes = search.exact_pca(x.reshape(-1, 3), 3)
    noisy = axes.project(x + 0.5 * rng.normal(size=x.shape))
    expected = np.sqrt(1 / (0.1**2 + 0.5**2) + 1 / (1 + 0.5**2))
    assert search.d_prime(axes.project(x), axes, 0.5) == pytest.approx(expected, 0.02)
    assert search.d_prime(noisy, axes, 0.0) == pytest.approx(expected, 0.02)


@pytest.mark.parametrize("name", [*CONDITIONS, "hidden"])
def test_the_affine_margin_is_a_least_squares_residual(name):
    condition = CONDITIONS.get(name) or search.make_condition(20, [0, 200])
    padded = displays.stack([condition, CONDITIONS["C"]])
    padded = jax.tree.map(lambda a: a[0], padded)
    ink = displays.tiles(padded, Stimulus()).astype(float)
    _, target, first, *others = ink.reshape(len(ink), -1)
    hull = (np.array(others) - first).T
    residual = target - first - hull @ np.linalg.lstsq(hull, target - first, 1e-6)[0]
    assert search.affine_margin(padded, Stimulus()) == pytest.approx(
        np.linalg.norm(residual) / np.linalg.norm(target), abs=1e-4
    )


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=3))
def test_rank_correlation_is_spearmans(pairs):
    a, b = zip(*pairs, strict=True)
    assume(len(set(a)) > 1 and len(set(b)) > 1)
    expected = stats.spearmanr(a, b).statistic
    assert measures.rank_correlation(a, b) == pytest.approx(expected)


def test_the_shortcuts_through_the_bars_agree_with_the_pixels():
    condition = CONDITIONS["G"]
    ink = displays.tiles(condition, Stimulus())
    cells = np.asarray(displays.arrange_groups(KEY, condition, 16, SIZES, 20))
    x = displays.render(cells, ink, (4, 4)).reshape(3, 2, 20, -1)
    rows = x.reshape(120, -1)
    oracle = PCA(svd_solver="full").fit(rows.astype(float))
    values = oracle.explained_variance_ * 119 / 120
    np.testing.assert_allclose(exact.spectrum(cells, ink), values[values > 1e-8], 1e-4)
    for span in (None, exact.display_basis(ink, (4, 4))):
        axes = search.exact_pca(rows, 3, span)
        np.testing.assert_allclose(axes.eigenvalues, values[:3], rtol=1e-5)
        np.testing.assert_allclose(axes.vectors, oracle.components_[:3], atol=1e-5)

    stacked = displays.stack([condition])
    found, _ = measures.difficulty(KEY, stacked, axes, Stimulus(), SIZES, 20, 0.1)
    np.testing.assert_allclose(
        found[0], search.d_prime(axes.project(x), axes, 0.1), 1e-3
    )


@pytest.mark.parametrize(
    ("x", "message"), [(np.eye(2), r"got \(2, 2\)"), (np.eye(3) * np.nan, "not finite")]
)
def test_exact_pca_refuses_what_it_cannot_do(x, message):
    with pytest.raises(InputError, match=message):
        search.exact_pca(x, 3)
