"""Each form of the backward pass, against a sum over the (row, model) pairs."""

import jax
import numpy as np
import pytest

from jaxmargin.tangent import gradients
from jaxmargin.tangent.distance import Projection

MODELS, ROWS = 5, 21

# The cases include both extremes of how many tiles the pairs need.
NEAREST = np.array(
    [
        np.random.default_rng(0).integers(MODELS, size=(2, ROWS)),
        np.full((2, ROWS), MODELS - 1),
        np.repeat(np.arange(MODELS), [1, 9, 9, 9, 14]).reshape(2, ROWS),
    ]
)


def pair_by_pair(seen, nearest, slopes):
    total = np.zeros_like(seen.vectors)
    for (i, row), model in np.ndenumerate(nearest):
        a = seen.coordinates[model, :, row]
        r = seen.x[row] - a @ seen.vectors[model]
        total[model] += slopes[i, row] * -2 * np.outer(a, r)
    return total


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("tile", [0, 1, 8, 32])
def test_every_tile_size_gives_the_sum_over_the_pairs(tile, size, rng, monkeypatch):
    monkeypatch.setattr(gradients, "tile_size", lambda *shape: tile)
    seen = Projection(
        x=rng.normal(size=(ROWS, 6)),
        vectors=rng.normal(size=(MODELS, size, 6)),
        coordinates=rng.normal(size=(MODELS, size, ROWS)),
        z=np.zeros((MODELS, ROWS)),
    )
    slopes = rng.normal(size=NEAREST.shape)
    with jax.enable_x64(True):
        mapped = jax.jit(jax.vmap(gradients.pull_back, (None, 0, 0)))
        found = np.asarray(mapped(seen, NEAREST, slopes))
    expected = [pair_by_pair(seen, *case) for case in zip(NEAREST, slopes, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="tiles are for the CPU")
def test_tiles_serve_large_models_on_one_device():
    mnist, usps, letter = (512, 40, 13, 784), (128, 10, 16, 256), (256, 208, 5, 16)
    assert gradients.tile_size(*mnist) > 1
    assert gradients.tile_size(*usps) == 0
    assert gradients.tile_size(*letter) == 1
    mesh = jax.sharding.AbstractMesh((4,), ("devices",), (jax.sharding.AxisType.Auto,))
    with jax.sharding.use_abstract_mesh(mesh):
        assert gradients.tile_size(*mnist) <= 1
        assert gradients.tile_size(60_000, *letter[1:]) == 0
