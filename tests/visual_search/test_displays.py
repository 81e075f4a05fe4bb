import pickle

import jax
import numpy as np
import pytest
from matplotlib.path import Path
from scipy import stats

from jaxmargin import InputError
from jaxmargin.visual_search import (
    CONDITIONS,
    Stimulus,
    displays,
    draw,
    items,
    make_condition,
    make_items,
)

KEY = jax.random.key(0)


@pytest.mark.parametrize("angle", [0.0, 20.0, -40.0, 80.0, 90.0])
def test_a_bar_is_the_area_of_a_rectangle_turned_clockwise(angle):
    tilt = np.exp(-1j * np.radians(angle))
    corners = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
    corners = (corners.real * 2.65 + 1j * corners.imag * 17.7) / 2 * tilt
    up, right = np.mgrid[15.98:-16:-0.04, -12.48:12.5:0.04]
    outline = Path(np.column_stack([corners.real, corners.imag]))
    inside = outline.contains_points(np.column_stack([right.ravel(), up.ravel()]))
    ink = items.tile(items.bar, angle, Stimulus())
    np.testing.assert_allclose(
        ink, inside.reshape(32, 25, 25, 25).mean((1, 3)), 0, 0.03
    )
    assert ink.sum() == pytest.approx(17.7 * 2.65, rel=1e-3)


def test_items_fall_uniformly_and_a_target_replaces_a_distractor():
    sizes = np.array([1, 8, 16])
    cells = np.asarray(displays.arrange_groups(KEY, CONDITIONS["C"], 16, sizes, 1000))
    assert (sizes == (cells != displays.EMPTY).sum(3).T).all()
    assert ((cells == displays.TARGET).sum(3) == [[0], [1]]).all()
    places = (cells[1] != displays.EMPTY).sum((0, 1))
    targets = (cells == displays.TARGET).sum((0, 1, 2))
    kinds = np.bincount(cells.ravel())[displays.TARGET + 1 :]
    pairs = np.unique(cells[2, 0, :, :2], axis=0, return_counts=True)[1]
    assert (len(kinds), len(pairs)) == (8, 64)
    for counts in (places, targets, kinds, pairs):
        assert stats.chisquare(counts).pvalue > 0.001


def test_each_cell_shows_its_own_tile(rng):
    stimulus = Stimulus(grid=[2, 3], cell=(5, 4))
    ink, cells = rng.random((4, 5, 4), np.float32), rng.integers(4, size=6)
    image = displays.render(cells, ink, stimulus.grid)
    np.testing.assert_array_equal(
        image, 1 - np.block([[ink[c] for c in row] for row in cells.reshape(2, 3)])
    )
    np.testing.assert_array_equal(
        displays.by_cell(image.ravel(), stimulus), 1 - ink[cells].reshape(6, -1)
    )


@pytest.mark.parametrize(
    ("name", "picture"),
    [
        ("T", ["##########"] * 2 + ["....##...."] * 8),
        ("L", ["##........"] * 8 + ["##########"] * 2),
    ],
)
def test_a_letter_its_image_and_their_quarter_turns_agree(name, picture):
    ink = np.array([[c == "#" for c in row] for row in picture])
    stimulus = Stimulus(length=10.0, width=2.0, cell=(12, 12))
    for shape in (
        name,
        ~ink,
        np.where(ink, 0, 255).astype(np.uint8).repeat(3, 0).repeat(3, 1),
    ):
        for turns, item in enumerate(make_items(shape, [0, 90, 180, 270])):
            expected = np.pad(np.rot90(ink, -turns), 1)
            np.testing.assert_allclose(items.tile(*item, stimulus), expected, 0, 1e-4)


def test_a_noncross_is_a_cross_with_its_right_arm_lowered():
    stimulus = Stimulus(length=20.0, width=2.0, cell=(20, 20))
    for name, row in (("cross", 6), ("noncross", 12)):
        expected = np.zeros((20, 20))
        expected[:, 9:11] = expected[6:8, :10] = expected[row : row + 2, 10:] = 1
        ink = items.tile(items.SHAPES[name], 0.0, stimulus)
        np.testing.assert_allclose(ink, expected, 0, 1e-4)


def test_a_curve_is_an_arc_with_a_bars_ink():
    ink = items.tile(items.SHAPES["curve"], 0.0, Stimulus())
    assert ink.sum() == pytest.approx(17.7 * 2.65, rel=0.01)
    radius = 17.7 / 1.3
    down, right = np.argwhere(ink > 0.99).T - [[15.5], [12]]
    from_centre = np.hypot(down, right + radius * (1 + np.cos(0.65)) / 2)
    assert np.abs(from_centre - radius).max() < 2.65 / 2
    assert np.ptp(down) >= 14


def test_each_display_draws_one_of_its_targets_on_any_grid():
    def dot(x, y, stimulus):  # NumPy's function cannot be traced.
        return np.hypot(x, y) < 2

    condition = make_condition(make_items("T", [0, 180]), [*make_items(dot), 90])
    stimulus = Stimulus(grid=(2, 5))
    images = np.asarray(draw(KEY, condition, stimulus, [10], 100))
    assert images.shape == (1, 2, 100, 64, 125)
    cells = 1 - displays.by_cell(images.reshape(2, 100, -1), stimulus)
    kinds = np.concatenate(displays.by_role(condition, stimulus))
    assert kinds[2].sum() == pytest.approx(4 * np.pi, rel=0.05)
    counts = (np.abs(cells[..., None, :] - kinds).max(-1) < 1e-6).sum(2)
    assert (counts.sum(2) == 10).all()
    assert (counts[..., :2].sum(2) == [[0], [1]]).all()
    assert stats.chisquare(counts[1, :, :2].sum(0)).pvalue > 0.001


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("star", "one of bar, T, L"),
        (np.ones((4, 4, 3)), "grey pixels"),
        ([[0, 1], [1]], "rows of different lengths"),
        (lambda x, y: x < y, r"must take \(x, y, stimulus\)"),
        (np.full((4, 4), 200), "from 200 to 200"),
        (np.ones((4, 4)), "some must fall in its cell"),
        (lambda x, y, s: x, "from 0 to 1"),
        (lambda x, y, s: 1.0, "at each of its"),
    ],
)
def test_an_item_that_cannot_be_drawn_is_refused(shape, message):
    with pytest.raises(InputError, match=message):
        displays.tiles(make_condition(make_items(shape), [0]), Stimulus())


@pytest.mark.parametrize("target", ["T", np.eye(3), [[*make_items("T"), 20]]])
def test_a_shape_must_go_through_make_items(target):
    with pytest.raises(InputError, match="through make_items"):
        make_condition(target, [0])


def test_a_condition_of_images_can_be_pickled():
    condition = pickle.loads(pickle.dumps(make_condition(make_items(np.eye(4)), [0])))
    target = displays.by_role(condition, Stimulus(length=4.0, cell=(4, 4)))[0]
    np.testing.assert_array_equal(target.reshape(4, 4), 1 - np.eye(4))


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
