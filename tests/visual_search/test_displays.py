import jax
import numpy as np
import pytest
from matplotlib.path import Path
from scipy import stats

from jaxmargin import InputError
from jaxmargin.visual_search import CONDITIONS, Stimulus, displays, draw, make_condition

KEY = jax.random.key(0)


@pytest.mark.parametrize("angle", [0.0, 20.0, -40.0, 80.0, 90.0])
def test_a_bar_is_the_area_of_a_rectangle_turned_clockwise(angle):
    tilt = np.exp(-1j * np.radians(angle))
    corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
    corners = (corners.real * 2.65 + 1j * corners.imag * 17.7) / 2 * tilt
    up, right = np.mgrid[15.98:-16:-0.04, -12.48:12.5:0.04]
    outline = Path(np.column_stack([corners.real, corners.imag]))
    inside = outline.contains_points(np.column_stack([right.ravel(), up.ravel()]))
    ink = jax.jit(displays.bar)(angle, Stimulus())
    np.testing.assert_allclose(
        ink, inside.reshape(32, 25, 25, 25).mean((1, 3)), 0, 0.03
    )
    assert ink.sum() == pytest.approx(17.7 * 2.65, rel=1e-3)


def test_items_fall_uniformly_and_a_target_replaces_a_distractor():
    sizes = np.array([1, 8, 16])
    cells = np.asarray(displays.arrange_groups(KEY, np.int32(8), sizes, 1000))
    assert (sizes == (cells != displays.EMPTY).sum(3).T).all()
    assert ((cells == displays.TARGET).sum(3) == [[0], [1]]).all()
    places = (cells[1] != displays.EMPTY).sum((0, 1))
    targets = (cells == displays.TARGET).sum((0, 1, 2))
    kinds = np.bincount(cells.ravel())[displays.FIRST_DISTRACTOR :]
    pairs = np.unique(cells[2, 0, :, :2], axis=0, return_counts=True)[1]
    assert (len(kinds), len(pairs)) == (8, 64)
    for counts in (places, targets, kinds, pairs):
        assert stats.chisquare(counts).pvalue > 0.001


def test_each_cell_shows_its_own_tile(rng):
    ink, cells = rng.random((4, 32, 25), np.float32), rng.integers(4, size=16)
    image = displays.render(cells, ink)
    np.testing.assert_array_equal(
        image, 1 - np.block([[ink[c] for c in row] for row in cells.reshape(4, 4)])
    )
    np.testing.assert_array_equal(
        displays.by_cell(image.ravel()), 1 - ink[cells].reshape(16, -1)
    )


def test_geometry_and_noise_can_be_swept():
    condition, sizes = make_condition(20, [0]), [4, 8, 12]
    clean = draw(KEY, condition, Stimulus(length=10.0), sizes, 2)
    ink = np.sum(1 - np.asarray(clean), (3, 4))
    np.testing.assert_allclose(ink.T / sizes, 10 * 2.65, rtol=1e-3)
    noisy = jax.vmap(
        lambda noise: draw(KEY, condition, Stimulus(length=10.0, noise=noise), sizes, 2)
    )(np.array([0.0, 0.3]))
    np.testing.assert_allclose(noisy[0], clean, atol=1e-6)
    assert np.std(noisy[1] - clean) == pytest.approx(0.3, rel=0.01)


@pytest.mark.parametrize(
    ("stimulus", "sizes", "message"),
    [
        (Stimulus(), [17], "16 cells"),
        (Stimulus(), [0], "a set size"),
        (Stimulus(), 4, "list of counts"),
        (Stimulus(length=40), [4], "length"),
        (Stimulus(width=np.nan), [4], "width"),
        (Stimulus(noise=-1), [4], "noise"),
    ],
)
def test_a_display_that_cannot_be_drawn_is_refused(stimulus, sizes, message):
    with pytest.raises(InputError, match=message):
        draw(KEY, CONDITIONS["A"], stimulus, sizes, 2)


@pytest.mark.parametrize("distractors", [[], [np.nan]])
def test_a_condition_needs_distractor_angles(distractors):
    with pytest.raises(InputError, match="angle"):
        make_condition(0, distractors)
