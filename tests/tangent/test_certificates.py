import dataclasses

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.optimize import minimize

from jaxmargin import tangent

LABELS = np.array([0, 0, 1, 1, 2, 2])
ROWS = 40  # More than are tightened at once.


def case(seed, d, k, spread=1.0):
    """Models whose tangents differ by about `spread`, and rows among them."""
    rng = np.random.default_rng(seed)
    tangents = rng.normal(size=(k, d)) + spread * rng.normal(size=(6, k, d))
    vectors = np.concatenate(
        [rng.normal(size=(6, 1, d)), np.linalg.qr(tangents.mT)[0].mT], axis=1
    )
    model = tangent.TangentModel(vectors=vectors.astype(np.float32), labels=LABELS)
    return model, rng.normal(size=(ROWS, d)).astype(np.float32)


def residuals(model, x):
    vectors = np.asarray(model.vectors, float)
    delta, tangents = x[..., None, :] - vectors[:, 0], vectors[:, 1:]
    return delta - np.einsum("...md,mkd,mke->...me", delta, tangents, tangents)


def squared(model, x):
    return np.sum(residuals(model, x) ** 2, axis=-1)


def nearest_crossing(model, x):
    """In the plane: the least root of zₙ - zₚ along each of many rays."""
    angles = np.linspace(0, 2 * np.pi, 4000)
    rays = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    p = squared(model, x).argmin()
    back, f, ahead = (squared(model, x + s * rays) for s in (-1, 0, 1))
    back, f, ahead = ((z - z[:, [p]])[:, LABELS[p] != LABELS] for z in (back, f, ahead))
    a, b = (ahead + back) / 2 - f, (ahead - back) / 2
    inverses = (np.sqrt(b * b - 4 * a * f + 0j) - b) / (2 * f)
    return 1 / inverses.real[inverses.imag == 0].max()


@pytest.mark.parametrize("k", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_the_radius_is_exact_in_two_dimensions(seed, k):
    model, x = case(seed, 2, k)
    exact = np.array([nearest_crossing(model, row) for row in x])
    found = model.certified_radius(x)
    assert (found <= exact).all()
    np.testing.assert_allclose(found, exact, rtol=5e-3, atol=5e-3)


@pytest.mark.parametrize("spread", [0, 1e-3, 0.1, 10])
def test_an_optimiser_finds_the_boundary_just_past_the_radius(spread):
    model, x = case(0, 8, 3, spread)
    for row, radius in zip(x[:4], model.certified_radius(x), strict=False):
        p, moves = squared(model, row).argmin(), []
        for n in np.flatnonzero(LABELS[p] != LABELS):

            def crossed(u, row=row, p=p, n=n):
                return -np.diff(squared(model, row + u)[[p, n]])

            rule = {"type": "ineq", "fun": crossed}
            u = minimize(lambda u: u @ u, np.zeros(8), constraints=rule, tol=1e-10).x
            moves += [np.linalg.norm(u)] * bool(crossed(u) > -1e-7)
        assert radius <= min(moves) < radius + 2e-3


@pytest.mark.parametrize("seed", range(4))
def test_the_radius_beats_both_closed_forms(seed):
    model, x = case(seed, 8, 3, 10.0 ** (seed - 2))
    planes = np.asarray(model.tangents, float).mT
    sines = np.sin([[subspace_angles(a, b).max() for a in planes] for b in planes])
    r, z = residuals(model, x), squared(model, x)
    p, rows = z.argmin(1), np.arange(ROWS)
    z_p, rival = z[rows, p, None], LABELS[p, None] != LABELS
    f, g = z - z_p, np.linalg.norm(r - r[rows, p, None], axis=2) + ~rival
    bounds = np.maximum(
        f / (g + np.sqrt(g * g + sines[p] * f)), (z**0.5 - z_p**0.5) / 2
    )
    assert (
        model.certified_radius(x) > bounds.min(1, where=rival, initial=9) - 1e-3
    ).all()


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("gain", [[1e-3, 1e-3], [0.2, 5]])
@pytest.mark.parametrize("k", [0, 1])
def test_no_move_in_the_users_units_changes_the_label(k, gain, offset, rng):
    model, x = case(1, 2, k)
    model.vectors[:, 0] += offset
    x += offset
    radius = np.asarray(model.certified_radius(x, np.array(gain)))
    rays = rng.normal(size=(2000, 1, 2))
    moves = rays / np.linalg.norm(rays, axis=2, keepdims=True) * radius[:, None] * gain
    labels = np.asarray(model.predict(x))
    assert (LABELS[squared(model, x + moves).argmin(2)] == labels).all()
    assert (LABELS[squared(model, x + 2 * moves).argmin(2)] != labels).any(
        0
    ).mean() > 0.5


def test_unused_models_zero_tangents_and_rows_that_are_not_finite():
    model, x = case(0, 2, 1)
    vectors = np.zeros_like(model.vectors)
    vectors[:3, 0] = [0, 0], [0, 4], [0, 1]
    vectors[1, 1] = 1, 0  # The line y = 4, against a point: a parabola's tip at y = 2.
    model = dataclasses.replace(
        model, vectors=vectors, labels=np.array([0, 1, -1, -1, -1, -1])
    )
    x[:4] = [0, 0], [0, 2], [np.nan, 0], [0, np.inf]
    found = model.certified_radius(x)[:4]
    np.testing.assert_allclose(found, [2, 0, np.nan, np.nan], atol=1e-3)
    alone = dataclasses.replace(model, labels=np.zeros(6, int))
    assert alone.certified_radius(x)[0] == np.inf
