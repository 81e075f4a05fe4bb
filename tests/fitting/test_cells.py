"""Wild cells, spreads that are only rounding, and labels that are no classes."""

import dataclasses

import numpy as np
import pytest

import jaxmargin
from jaxmargin import InputError, TrainingWarning, io
from jaxmargin.estimators import HebbianPCA, MaxMarginClassifier, TVQClassifier
from jaxmargin.fitting import split_for
from jaxmargin.fitting.prepare import load_parts


def dataset(x, y, **schema):
    return io.Dataset(
        train=io.Rows(x=x, y=y), schema=io.Schema(n_features=x.shape[1], **schema)
    )


def blobs(rng, n=250):
    y = np.arange(n) % 2
    return rng.normal(size=(n, 4)) + np.outer(y, [4, 0, 0, 0]), y


@pytest.mark.parametrize("learner", ["tvq", "qp", "lvq"])
@pytest.mark.parametrize("wild", [[9999], [-999] * 15, [1e3, 1e6, -1e30]])
def test_wild_cells_cost_no_accuracy(learner, wild, rng):
    (x, y), (new, truth) = blobs(rng), blobs(rng, 2000)
    clean = jaxmargin.fit(learner, dataset(x, y)).predictor.predict(new) == truth
    x[5 : 5 + len(wild), 0] = wild
    told = f"limits {len(wild)} wild.*row 5, column 0 has {wild[0]:g}"
    with pytest.warns(TrainingWarning, match=told):
        model = jaxmargin.fit(learner, dataset(x, y)).predictor
    assert np.mean(model.predict(new) == truth) > max(clean.mean() - 0.025, 0.93)
    assert np.isclose(x[5, 0], wild[0])  # The caller's array is not touched.


@pytest.mark.parametrize("size", [1, 100])
def test_a_wild_cell_in_a_later_call_is_limited_too(size, rng):
    (x, y), (new, truth) = blobs(rng), blobs(rng, 2000)
    model, x[150, 0] = TVQClassifier().partial_fit(x[:150], y[:150]), 9999
    with pytest.warns(TrainingWarning, match="row 0, column 0 has 9999"):
        model.partial_fit(x[150 : 150 + size], y[150 : 150 + size])
    assert model.score(new, truth) > 0.94
    assert model.partial_fit([[0, 500, 0, 0]], [2]).predict([[0, 490, 0, 0]]) == 2


def test_a_counterfactual_stays_within_the_tame_values(rng):
    x, y = blobs(rng)
    x[:2, 1] = 9999, -9999
    with pytest.warns(TrainingWarning, match="wild"):
        found = MaxMarginClassifier().fit(x, y).classifier_.training_range
    assert found[:, 1].tolist() == [x[2:, 1].min(), x[2:, 1].max()]


def test_only_training_rows_are_limited_and_the_map_stays_affine(rng):
    x, y = blobs(rng)
    split = split_for("qp", dataset(x, y), test_fraction=0.25)
    trained, tested = (split.parts[part][1].argmax() for part in ("train", "test"))
    x[[trained, tested], 0] = 9999
    split = split_for("qp", dataset(x, y), test_fraction=0.25)
    with pytest.warns(TrainingWarning, match="limits 1 wild"):
        data = load_parts(split)
    tame = x[split.parts["train"][1], 0][1:]
    column = np.r_[tame.max() + np.ptp(tame) / 4, tame]
    np.testing.assert_allclose(
        data.train.x[:, 0], (column - column.mean()) / column.std()
    )
    np.testing.assert_allclose(data.test.x[0, 0], (9999 - column.mean()) / column.std())


def test_streamed_rows_and_folds_are_limited_too(rng):
    x, y = blobs(rng)
    x[7, 0] = 9999
    with pytest.warns(TrainingWarning, match="wild"):
        data = load_parts(split_for("tvq", dataset(x, y), stream=True))
    assert 1.5 < data.file.read(np.arange(250)).x[:, 0].max() < 9
    folds = io.make_folds(x, y)
    assert max(np.max(train.x) for train, _ in folds) < 9
    assert max(np.max(held.x) for _, held in folds) > 1000


def test_a_wild_pixel_is_judged_against_all_the_pixels(rng):
    x = rng.integers(17, size=(200, 16)) * 1.0
    x[:, 0] = np.r_[
        16, np.full(9, 0.1), np.zeros(190)
    ]  # A corner that is seldom inked.
    images = dataset(x, np.arange(200) % 2, image_shape=(4, 4))
    assert split_for("tvq", images).limits is None
    x[3, 5] = 9999
    assert set(split_for("tvq", images).limits.high) == {16}


TAME = {
    "a long tail": lambda rng, y: rng.lognormal(0, 1.2, len(y)),
    "a rare mark": lambda rng, y: 500.0 * (np.arange(len(y)) == 7),
    "mostly zeros": lambda rng, y: (
        (rng.random(len(y)) < 0.04) * rng.uniform(9, 99, len(y))
    ),
    "two clusters": lambda rng, y: rng.normal(size=len(y)) + 1e4 * (y == 1),
    "a far class": lambda rng, y: rng.normal(size=len(y)) + 1e4 * (y == 2),
    "gaps": lambda rng, y: np.where(y == 1, np.nan, 1e300 * rng.normal(size=len(y))),
}


@pytest.mark.parametrize("kind", TAME)
def test_real_values_are_not_wild(kind, rng):
    y = np.r_[np.arange(490) % 2, [2] * 10]
    assert split_for("qp", dataset(TAME[kind](rng, y)[:, None], y)).limits is None


def test_literal_rows_and_the_papers_methods_keep_their_wild_cells(rng):
    x, y = blobs(rng)
    x[7, 0] = 9999
    literal = dataclasses.replace(dataset(x, y), literal=True)
    for split in (
        split_for("qp", literal),
        split_for("tvq", dataset(x, y), {"preset": "paper"}),
        split_for("tree", dataset(x, y), {"preset": "oc1"}),
        split_for("gha", dataset(x, y), {"standardize": True}),
    ):
        np.testing.assert_allclose(split.scaling.gain, 1 / x.std(0))


def shares(rng, dtype):
    parts = rng.random((250, 3)).astype(dtype)
    return (parts / parts.sum(1, keepdims=True)).sum(1)


ROUNDED = {
    "shares": lambda rng: shares(rng, float),
    "float32": lambda rng: shares(rng, np.float32),
    "a difference": lambda rng: shares(rng, float) - 1,
    "tenths": lambda rng: rng.choice([0.1 + 0.2, 0.3], 250) * -1e9,
}


@pytest.mark.parametrize("kind", ROUNDED)
def test_a_spread_of_rounding_is_constant(kind, rng):
    (x, y), column = blobs(rng), ROUNDED[kind](rng)
    assert np.ptp(column) > 0
    model = MaxMarginClassifier().fit(np.c_[x, column], y)
    plain, new = MaxMarginClassifier().fit(x, y), np.c_[x, column * 1.000001 + 1e-6]
    np.testing.assert_array_equal(model.predict(new), plain.predict(x))
    radii = model.certified_radius(new[:9]), plain.certified_radius(x[:9])
    np.testing.assert_allclose(*radii, rtol=1e-3)
    axes = HebbianPCA(2, standardize=True).partial_fit(np.c_[x, column])
    assert axes.projector_.scaling.gain[-1] == 0


@pytest.mark.parametrize(
    ("size", "step"), [(1, 1e-13), (0, 1e-200), (2e15, 1), (1e7, 1)]
)
def test_a_real_spread_is_used_however_small(size, step, rng):
    y = np.arange(100) % 2
    x = np.c_[size + step * y, rng.normal(size=100)]
    assert MaxMarginClassifier().fit(x, y).score(x, y) == 1


@pytest.mark.parametrize("form", ["{:.1f}", '"{:.1f} kg"', '"${:.2f}"'])
def test_a_quantity_is_refused_as_a_label(form, read, rng):
    lines = [
        f"{rng.normal()},{form.format(p)}" for p in rng.normal(20, 2, 400).round(1)
    ]
    text = "\n".join(["size,price", *lines])
    with pytest.raises(InputError, match="'price' are .* from 1.* That is a quantity"):
        jaxmargin.fit("prototypes", read(text))
    assert len(split_for("qp", read(text, categorical=["price"])).classes) > 50


def test_an_array_of_fractions_is_refused_but_half_stars_are_classes(rng):
    x = rng.normal(size=(400, 2))
    with pytest.raises(InputError, match="quantity"):
        jaxmargin.fit("tree", dataset(x, x[:, 0].round(1)))
    assert not split_for("tree", dataset(x, rng.integers(1, 11, 400) / 2)).warnings


def test_many_whole_numbers_are_classes_with_a_warning(rng):
    x = rng.normal(size=(400, 2))
    with pytest.warns(TrainingWarning, match="40 different numbers from 18 to 57"):
        assert len(io.prepare(dataset(x, 18 + np.arange(400) % 40)).classes) == 40
    assert len(io.prepare(dataset(x, np.arange(400) % 26)).classes) == 26
