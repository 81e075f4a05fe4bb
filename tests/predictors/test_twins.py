"""A twin gives what the model's own method does, and compiles less."""

import dataclasses

import jax
import numpy as np
import pytest
from handmade import X, planes, prototype_model, tangent, tree

from jaxmargin import gha
from jaxmargin.experiments.benchmarks.measure import compilations
from jaxmargin.predictors import twins
from jaxmargin.tangent import SignalFeatures, make_model


def calibrated(model):
    numbers = {"sharpness": 4, "floor": 0.5, "bias": [0.3, 0, -0.2]}
    return dataclasses.replace(model, **{n: np.float32(v) for n, v in numbers.items()})


def activity():
    weights = np.arange(8, dtype="f").reshape(2, 4)
    return SignalFeatures(gain=np.float32(2), weights=weights, shape=(2, 3), windows=2)


def axes():
    return gha.Components(mean=X[0], vectors=X[1:7], eigenvalues=X[7], total_variance=1)


@pytest.mark.parametrize(
    "make",
    [lambda: calibrated(tangent()), tree, planes, prototype_model, activity, axes],
)
def test_every_twin_agrees_with_its_method(make):
    model = make()
    for name, twin in vars(twins.of(model)).items():
        given = (X[:20], np.arange(1.0, 7)) if name == "certified_radius" else (X[:20],)
        found, wanted = map(
            jax.tree.leaves, (twin(*given), getattr(model, name)(*given))
        )
        for pair in zip(found, wanted, strict=True):
            np.testing.assert_allclose(*pair, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize("k", [0, 2])
def test_a_small_job_compiles_nothing_and_agrees_with_a_large_one(k, rng):
    centroids, ways = rng.normal(100, 1, (4, 6)), rng.normal(size=(4, k, 6))
    model = make_model(centroids, ways, np.array([2, 0, -1, 2]))
    x = rng.normal(100, 1, (70_000, 6)).astype("f")
    x[3, 0], x[4, 1] = np.nan, 1e30
    with compilations() as compiled:
        small = twins.class_distances(model, x[:9])
        assert not compiled and np.isnan(small[3:5]).all()
        large = twins.class_distances(model, x)
    assert len(compiled) == 1
    np.testing.assert_allclose(small, large[:9], rtol=1e-4)
