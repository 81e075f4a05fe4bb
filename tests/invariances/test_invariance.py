import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

import jaxmargin
from jaxmargin import InputError, tangent
from jaxmargin._base import programs
from jaxmargin.experiments.benchmarks.measure import compilations
from jaxmargin.tangent import hss

T = np.linspace(-1, 1, 12)
ROWS = np.random.default_rng(0).normal(size=(8, 12)).astype(np.float32)


def tilt_and_scale(row, amounts):
    return jnp.exp(amounts[0]) * row + amounts[1] * T


def test_tangents_are_the_derivatives_and_warps_have_the_asked_spread():
    found = tangent.make_invariance(tilt_and_scale, ROWS)
    assert found.n_amounts == 2
    np.testing.assert_allclose(
        jax.jit(found.tangents)(ROWS[0]), [ROWS[0], T], atol=1e-5
    )
    warped = jax.jit(found.warp)(jax.random.key(0), np.zeros((2000, 12), "f"), 0.5)
    assert np.std(warped[:, -1]) == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize(
    ("transform", "n"),
    [
        (lambda row, a: row + a @ np.eye(3, 12), 3),
        (lambda row, a: row + a[4], 5),
        (lambda row, a: row + a, 1),
        (lambda row, a: (row.reshape(-1, 2) + a).ravel(), 2),
        (lambda row, a: (row.reshape(-1, 2) * (1 + a[0]) + a[1:]).ravel(), 3),
    ],
)
def test_the_number_of_amounts_is_found(transform, n):
    assert tangent.make_invariance(transform, ROWS).n_amounts == n


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda row, a: row + 1 + a[0], "the row itself"),
        (lambda row, a: row, "does not change"),
        (lambda row, a: row[1:] + a[0], "flat row of 12"),
        (lambda row: row, "must take"),
        (lambda row, a: np.asarray(row) + a[0], "jax.numpy"),
        (lambda row, a: row + a.sum(), "say how many"),
        (lambda row, a: row + jnp.sqrt(a[0]), "not finite"),
        (tangent.Invariance(transform=tilt_and_scale, n_amounts=1), "out of bounds"),
    ],
)
def test_a_faulty_transform_is_refused_with_its_cause(transform, cause):
    with pytest.raises(InputError, match=cause):
        tangent.make_invariance(transform, ROWS)


def test_a_transform_that_reads_a_changed_value_is_compiled_again(monkeypatch):
    monkeypatch.setattr(programs, "_KEPT", {})  # Other tests keep their programs.
    users, start = jax.jit(lambda x: x + 1), ROWS[0] * 0

    def along(row, amounts):
        return row + amounts[0] * way

    users(start)
    for place, is_new in ((5, True), (5, False), (7, True)):
        way = np.eye(12, dtype="f")[place]
        with compilations() as compiled:
            found = tangent.make_invariance(along, ROWS)
        assert bool(compiled) == is_new
        data = jaxmargin.make_batch(ROWS[:2], np.arange(2))
        config = hss.Config(n_classes=2, n_tangents=1, epochs=1)
        hyper = hss.Hyper(invariance=found)
        model = hss.fit(jax.random.key(0), data, config, hyper).model
        np.testing.assert_allclose(np.abs(model.tangents[0, 0]), way, atol=1e-3)
    with compilations() as compiled:
        users(start)
    assert not compiled


def test_two_sided_distance_is_a_least_squares_fit():
    found = tangent.make_invariance(tilt_and_scale, ROWS)
    a, b = ROWS[:2].astype(float)
    ways = np.array([a, T, b])
    residual = np.linalg.lstsq(ways.T, a - b + np.sin(5 * T))[1][0]
    fixed = tangent.Invariance(transform=lambda r, c: r + c @ ways, n_amounts=3)
    distance = jax.jit(lambda a, b, i: tangent.two_sided_distance(a, b, invariance=i))
    assert distance(a + np.sin(5 * T), b, fixed) == pytest.approx(residual, rel=1e-3)
    assert distance(a, 3 * a + 2 * T, found) < 0.01 * np.sum((2 * a + 2 * T) ** 2)


def test_one_row_a_class_gives_hss_the_rows_own_tangents():
    hyper = hss.Hyper(invariance=tangent.make_invariance(tilt_and_scale, ROWS))
    config = hss.Config(n_classes=2, n_tangents=2, epochs=1)
    data = jaxmargin.make_batch(ROWS[:2], np.arange(2))
    model = hss.fit(jax.random.key(0), data, config, hyper).model
    z = tangent.distances(model, 2 * ROWS[:2] + T)
    assert np.abs(np.diag(z)).max() < 1e-3 < 1 < z[0, 1]


def test_a_signal_shifts_as_scipy_shifts_it_and_noise_keeps_its_size(rng):
    warp = jax.jit(tangent.signal_invariance((2, 100)))
    smooth = np.sin(np.arange(200).reshape(2, 100) / 15)
    moved = warp(smooth.ravel(), np.array([1.25, 0, 0, 0, 0, 2])).reshape(2, 100)
    expected = np.exp(0.1) * ndimage.shift(smooth, (0, -2.5), order=1, mode="nearest")
    np.testing.assert_allclose(moved, expected, atol=2e-3)
    noise = rng.normal(size=200)
    assert np.std(warp(noise, np.eye(6)[0] / 4)) > 0.9 * noise.std()


def test_activity_forgives_a_shift_and_gives_the_signal_back():
    weights = jnp.ones((1, 16))
    steps = tangent.SignalFeatures(gain=jnp.array(2.0), weights=weights, shape=(1, 64))
    x = np.exp(
        -(((np.arange(64) - np.array([[26], [38], [32]])) / [[2], [2], [6]]) ** 2)
    )
    mapped = np.asarray(steps.apply(x.astype("f")))
    np.testing.assert_allclose(jax.jit(steps.apply)(x), mapped, atol=1e-5)
    np.testing.assert_allclose(steps.undo(mapped), x, atol=1e-6)
    shifted, widened = np.linalg.norm(mapped[1:, 64:] - mapped[0, 64:], axis=1)
    assert shifted < widened / 5


def test_colour_changes_in_lighting_and_has_no_frame(rng):
    warp = jax.jit(tangent.image_invariance((6, 6, 3)))
    row, last = rng.random(108), np.eye(34)[-2:]
    lighter = row + 0.2 * np.sqrt(np.mean(row**2))
    np.testing.assert_allclose(warp(row, last[0]), lighter, atol=1e-5)
    starker = row.mean() + np.exp(0.18) * (row - row.mean())
    np.testing.assert_allclose(warp(row, last[1]), starker, atol=1e-5)
    plain = np.tile([0.9, 0.5, 0.1], 36)
    moved = warp(plain, np.r_[rng.normal(0, 3, 32), 0, 0])
    np.testing.assert_allclose(moved, plain, atol=1e-5)
