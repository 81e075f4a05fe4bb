import jax
import numpy as np
import pytest
from scipy.spatial.distance import pdist

import jaxmargin
from jaxmargin.tangent.local_pca import cluster, local_pca
from jaxmargin.tangent.starts import STARTS, initial_model

KEY = jax.random.key(0)


def test_local_pca_matches_numpy(rng):
    x = rng.normal(size=(900, 40)) * 0.85 ** np.arange(40) + 100
    weight = rng.uniform(size=900) * (rng.uniform(size=900) < 0.7)
    data = jaxmargin.make_batch(x, weight=weight)
    found = local_pca(KEY, data.x, data.weight, 5)
    axes = np.linalg.eigh(np.cov(x.T, aweights=weight))[1].T[::-1][:5]
    np.testing.assert_allclose(found[0], np.average(x, 0, weight), rtol=1e-6)
    np.testing.assert_allclose(np.abs(found[1:] @ axes.T), np.eye(5), atol=1e-3)


@pytest.mark.parametrize("rows", [1, 3])
def test_axes_past_the_rank_are_zero(rows, rng):
    data = jaxmargin.make_batch(rng.normal(size=(20, 9)), weight=np.arange(20) < rows)
    lengths = np.linalg.norm(local_pca(KEY, data.x, data.weight, 4)[1:], axis=1)
    np.testing.assert_allclose(lengths, np.arange(4) < rows - 1, atol=1e-5)


def test_a_start_can_leave_models_and_tangents_unused(rng):
    centres = np.repeat([[0, 0, 0], [50, 0, 0], [0, 50, 0], [0, 0, 50]], 50, axis=0)
    x = centres + rng.normal(size=(200, 3)) * [3, 1, 0.3]
    data = jaxmargin.make_batch(x, np.arange(200) // 100)
    model = initial_model(KEY, data, 2, 3, 2, "kmeans", 2, 1)
    assert model.labels.tolist() == [0, 0, -1, 1, 1, -1]
    used, means = np.asarray(model.vectors)[[0, 1, 3, 4]], x.reshape(4, 50, 3).mean(1)
    np.testing.assert_allclose(np.sort(used[:, 0], 0), np.sort(means, 0), atol=1e-4)
    assert (np.abs(used[:, 1, 0]) > 0.95).all() and not used[:, 2].any()


def test_clusters_find_blobs_and_ignore_rows_of_no_weight(rng):
    blob = np.repeat(np.arange(4), 30)
    x = np.array([[0, 0], [9, 0], [0, 9], [900, 900]])[blob] + rng.normal(size=(120, 2))
    data = jaxmargin.make_batch(x, weight=blob < 3)
    groups = np.asarray(cluster(KEY, data.x, data.weight, 3, 3))[:90].reshape(3, 30)
    assert (groups == groups[:, :1]).all()
    assert sorted(groups[:, 0]) == [0, 1, 2]


@pytest.mark.parametrize("start", STARTS)
def test_models_are_orthonormal_and_distinct_and_absent_classes_unused(start, iris):
    x, y = iris
    model = initial_model(KEY, jaxmargin.make_batch(x, y, y != 1), 3, 2, 2, start)
    assert model.labels.tolist() == [0, 0, -1, -1, 2, 2]
    assert model.n_vectors == 4 * 3
    used = np.asarray(model.vectors)[[0, 1, 4, 5]]
    np.testing.assert_allclose(used[:, 1:] @ used[:, 1:].mT, [np.eye(2)] * 4, atol=1e-5)
    assert pdist(used[:, 0]).min() > 1e-3
    if start == "mean":
        np.testing.assert_allclose(used[0, 0], x[y == 0].mean(0), atol=0.05)
