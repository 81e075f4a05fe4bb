import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxmargin
from jaxmargin import tangent
from jaxmargin.tangent.subspaces import retract


def random_model(rng, n_models=4, k=2, d=6):
    centroids, tangents = (
        rng.normal(size=(n_models, d)),
        rng.normal(size=(n_models, k, d)),
    )
    return tangent.make_model(centroids, tangents, np.arange(n_models) % 3)


def least_squares_distances(model, x):
    columns = []
    for centroid, *tangents in np.asarray(model.vectors, float):
        basis = np.reshape(tangents, (-1, len(centroid))).T
        delta = (x - centroid).T
        columns.append(((delta - basis @ np.linalg.lstsq(basis, delta)[0]) ** 2).sum(0))
    return np.stack(columns, axis=1)


@pytest.mark.parametrize(("k", "n"), [(0, 9), (2, 9), (2, 4500)])
def test_distances_match_least_squares(k, n, rng):
    model, x = random_model(rng, k=k), rng.normal(size=(n, 6))
    expected = least_squares_distances(model, x)
    np.testing.assert_allclose(tangent.distances(model, x), expected, atol=2e-5)
    plain = jax.vmap(jax.vmap(tangent.tangent_distance, (None, 0, 0)), (0, None, None))
    found = plain(x, model.centroids, model.tangents)
    np.testing.assert_allclose(found, expected, atol=2e-5)


def test_classify_finds_the_winner_and_a_rival_of_another_class(rng):
    model, x = random_model(rng, n_models=7), rng.normal(size=(30, 6))
    model = dataclasses.replace(model, labels=model.labels.at[4].set(-1))
    labels, z = np.asarray(model.labels), least_squares_distances(model, x)
    z[:, 4] = np.inf
    others = np.where(labels == labels[z.argmin(1), None], np.inf, z)
    found = tangent.classify(model, x)
    np.testing.assert_array_equal(found.winner, z.argmin(1))
    np.testing.assert_array_equal(found.label, labels[z.argmin(1)])
    np.testing.assert_array_equal(found.rival, others.argmin(1))
    np.testing.assert_allclose(found.gap, others.min(1) - z.min(1), atol=2e-5)


@pytest.mark.parametrize(
    ("centroid", "x", "dtype", "expected"),
    [(10000, 10001, np.float32, 1), (255, 0, np.uint8, 255**2), (1, 0, np.uint8, 1)],
)
def test_no_cancellation_and_no_wrap_around(centroid, x, dtype, expected):
    centroid, x = np.array([[centroid]], dtype), np.array([[x]], dtype)
    assert tangent.tangent_distance(x[0], centroid[0], np.zeros((0, 1))) == expected
    assert tangent.distances(tangent.make_model(centroid, None, [0]), x) == expected


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_has_no_class(value, rng):
    x = rng.normal(size=(2, 6))
    x[1, 3] = value
    first, second = tangent.predict(random_model(rng), x)
    assert first >= 0
    assert second == -1


def test_working_memory_of_prediction_is_flat(rng):
    model = random_model(rng, n_models=30, k=10, d=64)

    def temporaries(n):
        x = jax.ShapeDtypeStruct((n, 64), jnp.float32)
        return (
            tangent.predict.lower(model, x)
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    per_extra_row = (temporaries(204_800) - temporaries(20_480)) / 184_320
    assert per_extra_row <= 16  # A row's products with the vectors take 1,320 bytes.


def papers_gradient(model, x, y, gamma):
    """The paper's formulas, a row at a time, with ∂z/∂T projected off the subspace."""
    vectors, labels = np.asarray(model.vectors), np.asarray(model.labels)
    gradient = np.zeros_like(vectors)
    for row, label, weight in zip(x, y, gamma, strict=True):
        delta = row - vectors[:, 0]
        alpha = np.einsum("mkd,md->mk", vectors[:, 1:], delta)
        z = (delta**2).sum(1) - (alpha**2).sum(1)
        p = np.where(labels == label, z, np.inf).argmin()
        n = np.where(labels != label, z, np.inf).argmin()
        for m, numerator in ((p, -2 * z[n]), (n, 2 * z[p])):
            slope, tangents = weight * numerator / (z[n] + z[p]) ** 2, vectors[m, 1:]
            gradient[m, 0] += slope * -2 * (delta[m] - alpha[m] @ tangents)
            raw = -2 * np.outer(alpha[m], delta[m])
            gradient[m, 1:] += slope * (raw - raw @ tangents.T @ tangents)
    return gradient


@pytest.mark.parametrize(
    ("n_models", "k", "n"),
    [(3, 0, 20), (6, 2, 20), (30, 2, 20), (30, 0, 20), (3, 2, 2051)],
)
def test_gradient_matches_the_paper_and_autodiff(n_models, k, n, rng):
    x, y, gamma = rng.normal(size=(n, 6)), rng.integers(3, size=n), rng.uniform(size=n)
    with jax.enable_x64(True):
        model = random_model(rng, n_models, k)

        def objective(vectors):
            moved = tangent.make_model(vectors[:, 0], vectors[:, 1:], model.labels)
            return gamma @ tangent.margins(moved, x, y)

        gradient, mu = tangent.margin_gradient(model, jaxmargin.make_batch(x, y, gamma))
        assert gradient.dtype == np.float64
        expected = papers_gradient(model, x, y, gamma)
        np.testing.assert_allclose(gradient, expected, atol=1e-10)
        np.testing.assert_allclose(
            jax.grad(objective)(model.vectors), expected, atol=1e-10
        )
        np.testing.assert_allclose(mu, tangent.margins(model, x, y), atol=1e-12)


def test_zero_rows_and_rows_on_a_centroid_have_finite_gradients():
    centroids = np.array([[0.0, 0, 0], [0, 0, 0], [1, 2, 3]])
    model = tangent.make_model(centroids, np.tile([[1.0, 0, 0]], (3, 1, 1)), [0, 1, 2])
    batch = jaxmargin.make_batch(centroids, np.array([0, 1, 2]))
    gradient, mu = tangent.margin_gradient(model, batch)
    np.testing.assert_allclose(mu, [0, 0, 1], atol=1e-6)
    by_x = jax.grad(lambda x: tangent.margins(model, x, batch.y).sum())(batch.x)
    assert np.isfinite(gradient).all()
    assert np.isfinite(by_x).all()


def test_orthonormalize_matches_qr_and_zeroes_dependent_rows(rng):
    rows = rng.normal(size=(3, 5))
    q, r = np.linalg.qr(rows.T)
    expected = (q * np.sign(r.diagonal())).T
    padded = np.stack([rows[0], 0 * rows[0], rows[1], rows[0] - 2 * rows[1], rows[2]])
    found = np.asarray(tangent.orthonormalize(padded))
    np.testing.assert_allclose(found[::2], expected, atol=1e-6)
    assert not found[1::2].any()


def test_retract_is_gram_schmidt_on_the_tangents_alone(rng):
    vectors = jnp.asarray(rng.normal(size=(2, 4, 9))).at[1, 2].set(0)
    found = retract(vectors)
    np.testing.assert_array_equal(found[:, 0], vectors[:, 0])
    expected = jax.vmap(tangent.orthonormalize)(vectors[:, 1:])
    np.testing.assert_allclose(found[:, 1:], expected, atol=1e-5)


def test_a_row_that_is_not_finite_has_no_class_among_many_rows(rng):
    x = rng.normal(size=(30_000, 6)).astype("f")
    x[3, 0], x[4, 1] = np.nan, 1e30
    labels = tangent.predict(random_model(rng, 4, 2), x)
    assert np.flatnonzero(np.asarray(labels) < 0).tolist() == [3, 4]


def test_a_calibrated_model_takes_lists_and_frames_and_may_gain_a_class():
    two = tangent.make_model(np.eye(3)[:2], None, np.arange(2))
    two = dataclasses.replace(two, sharpness=np.float32(3))
    vectors, labels = jnp.eye(3)[:, None], jnp.arange(3)
    three = dataclasses.replace(two, vectors=vectors, labels=labels)
    for rows in (np.eye(3).tolist(), pd.DataFrame(np.eye(3))):
        assert three.probabilities(rows).argmax(1).tolist() == [0, 1, 2]
        assert three.predict(rows).tolist() == [0, 1, 2]
