import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import linprog, minimize
from sklearn.datasets import load_breast_cancer
from sklearn.svm import SVC

from jaxmargin import InputError, TrainingWarning, qp
from jaxmargin.qp.accelerated import project

ROWS, FEATURES = 40, 3


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def padded(x, y, weights=None):
    """The same problem in one shape, with rubbish in the padding rows."""
    x, n = np.asarray(x, float), len(y)
    full = np.full((ROWS, FEATURES), np.nan)
    full[:n] = np.pad(x, ((0, 0), (0, FEATURES - x.shape[1])))
    weights = np.ones(n) if weights is None else weights
    return (
        full,
        np.pad(np.asarray(y, float), (0, ROWS - n)),
        np.pad(weights, (0, ROWS - n)),
    )


def solve(x, y, weights=None, solver=qp.max_margin, **settings):
    x, y, weights = padded(x, y, weights)
    return jax.device_get(solver(x, y, weights=weights, **settings))


def separable(seed, n=ROWS, noise=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, FEATURES))
    along = x @ rng.normal(size=FEATURES) + noise * rng.normal(size=n)
    return x, np.where(along > np.median(along), 1.0, -1.0)


def primal_margin(x, y):
    """The oracle: SciPy on min |w|² subject to y (w·x + b) ≥ 1."""
    rows = y[:, None] * np.column_stack([x, np.ones(len(x))])
    start = linprog(
        np.zeros(rows.shape[1]), -rows, -np.ones(len(x)), bounds=(None, None)
    )
    scale = np.sum(start.x[:-1] ** 2)
    found = minimize(
        lambda v: v[:-1] @ v[:-1] / scale,
        start.x,
        jac=lambda v: np.append(2 * v[:-1], 0) / scale,
        constraints={
            "type": "ineq",
            "fun": lambda v: rows @ v - 1,
            "jac": lambda v: rows,
        },
        options={"ftol": 1e-14, "maxiter": 500},
    )
    return 1 / np.linalg.norm(found.x[:-1])


def test_three_points():
    plane = solve([[1.5, 2.5], [2.5, 1.5], [2.5, 2.5]], [-1, -1, 1])
    np.testing.assert_allclose(plane.w[:2] / plane.w[0], [1, 1])
    assert -plane.b / plane.w[0] == pytest.approx(4.5)
    assert plane.margin == pytest.approx(0.353553, abs=1e-6)
    assert plane.support.tolist() == [True] * 3 + [False] * (ROWS - 3)


def test_far_from_the_origin():
    plane = solve(np.array([[0], [1], [3], [4]]) + 1e6, [-1, -1, 1, 1])
    assert (-plane.b, plane.margin) == (1e6 + 2, 1)


@pytest.mark.parametrize(
    ("x", "y"),
    [([[0, 0], [1, 1], [0, 1], [1, 0]], [-1, -1, 1, 1]), ([[2.0], [2.0]], [-1, 1])],
)
def test_not_separable(x, y):
    plane = solve(x, y, C=np.inf)
    assert plane.status == qp.Status.NOT_SEPARABLE
    assert plane.steps < 50
    with pytest.raises(InputError, match="not separable"):
        qp.check(plane)


def test_breast_cancer_standardised_and_raw():
    x, y = load_breast_cancer(return_X_y=True)
    for rows, margin in [((x - x.mean(0)) / x.std(0), 0.00139985), (x, 4.13714e-5)]:
        plane = qp.max_margin(rows, 2.0 * y - 1)
        assert plane.status == qp.Status.SOLVED
        assert plane.margin == pytest.approx(margin, rel=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_the_hard_margin_agrees_with_scipy_and_its_gap_can_be_checked(seed):
    x, y = separable(seed, n=4 + 3 * seed)
    plane = solve(x, y)
    alpha = plane.alpha[: len(y)]
    assert plane.margin == pytest.approx(primal_margin(x, y), rel=1e-6)
    assert plane.margin == pytest.approx(np.min(y * (x @ plane.w + plane.b)))
    assert np.linalg.norm(plane.w) == pytest.approx(1)
    assert alpha.min() >= 0
    np.testing.assert_allclose([alpha[y > 0].sum(), alpha[y < 0].sum()], 1)
    upper = np.linalg.norm((alpha * y) @ x) / 2
    assert 1 - plane.margin / upper == pytest.approx(plane.gap, abs=1e-12)
    assert plane.gap < 1e-10


def test_ties_and_repeats_on_a_grid_agree_with_a_linear_program(rng):
    statuses = set()
    for _ in range(60):
        x = rng.integers(3, size=(rng.integers(3, 12), FEATURES)).astype(float)
        y = np.resize([-1.0, 1.0], len(x))
        rows = y[:, None] * np.column_stack([x, np.ones(len(x))])
        lp = linprog(np.zeros(4), -rows, -np.ones(len(x)), bounds=(None, None))
        plane = solve(x, y)
        assert plane.status == (
            qp.Status.SOLVED if lp.success else qp.Status.NOT_SEPARABLE
        )
        statuses.add(int(plane.status))
    assert len(statuses) == 2


@pytest.mark.parametrize("C", [0.003, 1.0, 300.0])
def test_the_soft_margin_agrees_with_libsvm(C, rng):
    x, y = separable(1, noise=1.0)
    weights = rng.uniform(0.5, 2, ROWS)
    plane = solve(x, y, weights, C=C)
    peer = SVC(kernel="linear", C=C, tol=1e-9).fit(x, y, weights)
    np.testing.assert_allclose(plane.w / plane.margin, peer.coef_[0], atol=1e-3)
    assert plane.b / plane.margin == pytest.approx(peer.intercept_[0], abs=1e-3)
    assert np.flatnonzero(plane.support).tolist() == sorted(peer.support_)
    assert plane.gap < 1e-9


@pytest.mark.parametrize("C", [np.inf, 1.0])
def test_projected_gradient_alone(C):
    x, y = separable(2)
    exact, alone = solve(x, y, C=C), solve(x, y, solver=qp.projected_gradient, C=C)
    assert alone.status == qp.Status.SOLVED
    np.testing.assert_allclose(alone.w, exact.w, atol=2e-3)
    stopped = solve(x, y, solver=qp.projected_gradient, C=C, max_steps=3)
    assert (stopped.status, stopped.steps) == (qp.Status.STEP_LIMIT, 3)
    with pytest.warns(TrainingWarning, match="step limit"):
        qp.check(stopped)


def test_the_precision_limit_is_reported():
    plane = solve(*separable(0, noise=1.0), C=1e30)
    assert plane.status == qp.Status.PRECISION_LIMIT
    with pytest.warns(TrainingWarning, match="precision limit"):
        qp.check(plane)


def test_vmap_over_problems_of_different_sizes_and_a_traced_c():
    problems = [separable(3, 9), separable(4, 40), separable(5, 22, noise=2.0)]
    prices = [np.inf, 0.5, np.inf]
    stacked = map(np.stack, zip(*(padded(*p) for p in problems), strict=True))
    each = jax.jit(jax.vmap(lambda x, y, w, C: qp.max_margin(x, y, weights=w, C=C)))
    planes = each(*stacked, np.array(prices))
    assert planes.status.tolist() == [0, 0, qp.Status.NOT_SEPARABLE]
    for lane in (0, 1):
        alone = solve(*problems[lane], C=prices[lane])
        np.testing.assert_allclose(planes.w[lane], alone.w, atol=1e-8)


@pytest.mark.parametrize(("C", "noise"), [(np.inf, 0.0), (0.7, 1.0)])
def test_derivatives_agree_with_finite_differences(C, noise, rng):
    x, y, weights = padded(*separable(6, 30, noise))
    mix = rng.normal(size=FEATURES + 2)

    def summary(x, weights):
        plane = qp.max_margin(x, y, weights=weights, C=C)
        return mix @ jnp.hstack([plane.w, plane.b, plane.margin])

    by_x, by_weight = jax.grad(summary, (0, 1))(x, weights)
    dx, dw = 1e-6 * rng.normal(size=x.shape), 1e-6 * weights * rng.normal(size=ROWS)
    change = float(summary(x + dx, weights + dw) - summary(x - dx, weights - dw)) / 2
    assert np.sum(by_x * dx) + by_weight @ dw == pytest.approx(change, rel=1e-4, abs=0)


@pytest.mark.parametrize(
    ("x", "y"),
    [([[0], [1]], [0, 1]), ([[0], [1]], [1, 1]), ([[0], [np.nan]], [-1, 1])],
)
def test_invalid_input_is_a_status(x, y):
    with pytest.raises(InputError, match="finite rows, labels of both"):
        qp.check(solve(x, y))


def test_a_bad_c_is_refused():
    with pytest.raises(InputError, match="C must be positive"):
        qp.max_margin([[0.0], [1.0]], [-1, 1], C=0)


def test_cutting_float64_warns():
    x = np.array([[0.0], [1.0], [3.0], [4.0]])
    with jax.enable_x64(False), pytest.warns(TrainingWarning, match="cut to float32"):
        plane = qp.max_margin(x, jnp.array([-1, -1, 1, 1]))
    assert (plane.margin, plane.w.dtype) == (1, np.float32)


def test_projection_on_a_simplex_agrees_with_sorting(rng):
    projection = jax.jit(project)
    for scale in (0.01, 1, 100):
        v = scale * rng.normal(size=30)
        levels = (np.cumsum(np.sort(v)[::-1]) - 1) / np.arange(1, 31)
        found = projection(v, np.zeros(30), np.ones(30), 1.0)
        np.testing.assert_allclose(found, np.maximum(v - levels.max(), 0), atol=1e-12)


def test_a_gram_matrix_gives_libsvms_kernel_machine(rng):
    x = rng.normal(size=(70, 3))
    x[-5:] = x[:5]
    y = np.where((x**2).sum(1) + rng.normal(size=70) > 2.5, 1, -1)
    gram = np.exp(-0.4 * ((x[:, None] - x) ** 2).sum(2))
    peer = SVC(C=2.0, kernel="precomputed", tol=1e-9).fit(gram[10:, 10:], y[10:])
    with jax.enable_x64(True):
        plane = jax.device_get(qp.kernel_margin(gram[10:, 10:], y[10:], C=2.0))
        indefinite = qp.kernel_margin(gram[10:, 10:] - np.eye(60), y[10:], C=2.0)
    found = (gram[:, 10:] @ plane.w + plane.b) / plane.margin
    np.testing.assert_allclose(found, peer.decision_function(gram[:, 10:]), atol=1e-4)
    assert indefinite.status == qp.Status.INVALID
    with pytest.raises(InputError, match="a row and a column for each label"):
        qp.kernel_margin(x, y)


def test_with_no_row_on_the_margin_the_offset_is_libsvms(rng):
    y = np.arange(60) % 2 * 2 - 1
    x = rng.normal(size=(60, 2)) + y[:, None] / 2
    peer = SVC(C=0.002, kernel="linear", tol=1e-10).fit(x, y)
    assert np.allclose(np.abs(peer.dual_coef_), 0.002)
    with jax.enable_x64(True):
        plane = jax.device_get(qp.max_margin(x, y, C=0.002))
    assert plane.b / plane.margin == pytest.approx(peer.intercept_[0], abs=1e-6)
    assert "status='SOLVED'" in repr(plane)


def test_derivatives_in_float32_are_those_in_float64():
    x, y = load_breast_cancer(return_X_y=True)
    x, y = ((x - x.mean(0)) / x.std(0))[2::6], 2 * y[2::6] - 1
    slope = jax.jit(jax.grad(lambda x: qp.max_margin(x, y, C=1.0).w[0]))
    rough = np.asarray(slope(x.astype(np.float32)))
    with jax.enable_x64(True):
        np.testing.assert_allclose(rough, slope(x), atol=1e-3)
