import jax
import numpy as np
import pytest
from scipy import ndimage

from jaxmargin import InputError, tangent
from jaxmargin.invariances import images


def blob(y, x):
    """A smooth, lopsided image, as a function of the offsets from the centre."""
    return np.exp(-((y - 1) ** 2) / 30 - (x + 0.4 * y) ** 2 / 18)


GRID = np.indices((33, 33)) - 16.0


def preprocessing(shape, size, **settings):
    blank = np.zeros(np.prod(shape), np.float32)
    return tangent.Preprocessing(blank=blank, shape=shape, size=size, **settings)


def test_sampling_and_smoothing_agree_with_scipy(rng):
    image, offsets = rng.random((7, 9)), rng.uniform(-7, 7, (2, 200))
    places = offsets + np.array([[3], [4]])
    expected = ndimage.map_coordinates(image, places, order=1, mode="grid-constant")
    found = jax.jit(images.sample)(image[..., None], offsets)[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    expected = ndimage.gaussian_filter(image, 0.8, mode="constant", truncate=8)
    found = preprocessing((7, 9), (7, 9), blur=0.8).apply(image.reshape(1, -1))
    np.testing.assert_allclose(found[0], expected.ravel(), atol=1e-5)


def test_the_tangents_are_the_derivatives_of_the_distortions():
    y, x = GRID
    fields = (0, 1), (1, 0), (0, x), (y, 0), (-x, y), (x, y)
    expected = [
        (blob(y + 1e-6 * down, x + 1e-6 * across) - blob(y, x)) / 1e-6
        for down, across in fields
    ]
    expected.append(expected[0] ** 2 + expected[1] ** 2)
    tangents = jax.jit(tangent.image_tangents, static_argnums=(1, 2))
    found = tangents(blob(y, x).ravel(), (33, 33), 0)
    for mine, theirs in zip(found, expected, strict=True):
        assert np.linalg.norm(mine - theirs.ravel()) < 0.08 * np.linalg.norm(theirs)


def test_cropping_counts_the_ink_inside_the_borders(rng):
    ink = rng.uniform(0.5, 1, (4, 4))
    x = np.zeros((5, 9, 9))
    x[0, :4, 5:], x[1, 3:7, 1:5], x[2, 2:6, 4], x[4, 0, 0] = ink, ink, 1, np.nan
    found = preprocessing((9, 9), (2, 2), align="crop").apply(x.reshape(5, -1))
    blocks = ink.reshape(2, 2, 2, 2).mean((1, 3)).ravel()
    expected = [blocks, blocks, [0.25] * 4, [0] * 4, [np.nan] * 4]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_deskewing_undoes_a_shift_and_a_slant():
    y, x = GRID
    rows = np.stack([blob(y, x).ravel(), 0 * y.ravel()])
    found = preprocessing((33, 33), (33, 33), align="deskew").apply(rows)
    upright = np.exp(-(y**2) / 30 - x**2 / 18).ravel()
    np.testing.assert_allclose(found, [upright, 0 * upright], atol=0.02)


def test_the_edge_directions_add_up_to_sobels_gradient(rng):
    image = rng.random((6, 5))
    found = np.asarray(jax.jit(images.edge_directions)(image[..., None]))
    ways = np.array(
        [[0, 1], [0, -1], [1, 0], [-1, 0], [1, 1], [-1, 1], [1, -1], [-1, -1]]
    )
    gradient = found @ (ways / np.linalg.norm(ways, axis=1, keepdims=True))
    expected = [ndimage.sobel(image, axis, mode="constant") / 8 for axis in (0, 1)]
    np.testing.assert_allclose(gradient, np.stack(expected, axis=-1), atol=1e-6)
    assert np.count_nonzero(found, axis=-1).max() == 2


def test_stretch_is_the_operator_norm_or_absent():
    linear = preprocessing((7, 5, 2), (3, 4), blur=0.5)
    assert linear.stretch == pytest.approx(np.linalg.norm(linear.apply(np.eye(70)), 2))
    for settings in ({"align": "deskew"}, {"align": "crop"}, {"edges": True}):
        assert np.isnan(preprocessing((7, 5), (3, 4), **settings).stretch)


def test_warps_move_ink_by_their_stated_amounts():
    y, x = GRID
    rows = np.tile(np.exp(-(y**2 + x**2) / 2).ravel(), (400, 1))
    warp = jax.jit(lambda s: tangent.Warps(strength=s, shape=(33, 33)).apply(key, rows))
    key = jax.random.key(0)
    np.testing.assert_allclose(warp(0.0), rows, atol=1e-6)
    ink = np.asarray(warp(1.0))
    centres = ink @ GRID.reshape(2, -1).T / ink.sum(1, keepdims=True)
    # A shift and a bend, each with a deviation of about 2% of 33 pixels.
    np.testing.assert_allclose(centres.std(0), 0.66 * 2**0.5, rtol=0.2)
    np.testing.assert_allclose(centres.mean(0), 0, atol=0.15)


@pytest.mark.parametrize(
    ("size", "settings", "cause"),
    [
        ((2, 0), {}, "side"),
        ((2,), {}, "cannot map"),
        ((2, 2), {"align": "rotate"}, "align"),
        ((2, 2), {"blur": -1}, "blur"),
    ],
)
def test_impossible_preprocessing_is_named(size, settings, cause):
    with pytest.raises(InputError, match=cause):
        preprocessing((4, 4), size, **settings).validate()
