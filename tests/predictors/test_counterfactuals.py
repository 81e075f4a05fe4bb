"""Counterfactuals are possible rows, and near ones; radii allow for rounding."""

import dataclasses
import itertools
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from handmade import X, planes, prototype_model, tangent, tree, wrap

import jaxmargin
from jaxmargin import io
from jaxmargin.data.dataset import Rows
from jaxmargin.estimators import MarginTreeClassifier, MaxMarginClassifier
from jaxmargin.fitting import split_for
from jaxmargin.predictors.counterfactuals import attack
from jaxmargin.predictors.threats import threat_for


@dataclasses.dataclass
class Smooth:
    """It has no search of its own."""

    def predict(self, x):
        return np.asarray(self.probabilities(x)).argmax(1)

    def probabilities(self, x):
        return jax.nn.softmax(x @ X[:6, :3])


jax.tree_util.register_dataclass(Smooth)
MODELS = {
    "tangent": tangent,
    "tree": tree,
    "planes": planes,
    "prototypes": prototype_model,
    "gradients": Smooth,
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("norm", "complete"), [(2, True), (np.inf, False)])
def test_against_every_possible_row(kind, norm, complete, rng):
    """Two whole numbers, a truth value, and three dummies."""
    name = "one of set 0" if complete else "at most one of set 0"
    schema = io.Schema(
        n_features=6,
        kinds=("whole", "whole", "truth", None, None, None),
        dummies=(None, None, None, name, name, name),
    )
    sets = np.eye(4 - complete, 3)
    each = itertools.product(range(-3, 4), range(-20, 21), (0, 1), sets)
    grid = np.array([[*own, *dummies] for *own, dummies in each])
    model = wrap(
        MODELS[kind](),
        gain=np.array([0.8, 0.1, 1, 1, 1, 1]),
        schema=schema,
        training_range=np.array([grid.min(0), grid.max(0)]),
    )
    labels, rows = model.predict(grid), rng.choice(len(grid), 40)
    scale = np.array([1, 6, 1, 1, 1, 1])
    moved = model.counterfactual(grid[rows], norm, scale=scale)
    places = {tuple(row): i for i, row in enumerate(grid)}
    assert (labels[[places[tuple(row)] for row in moved]] != labels[rows]).all()

    def lengths(new, old):
        return np.linalg.norm((new - old) / scale, norm, axis=1)

    nearest = [lengths(grid[labels != labels[i]], grid[i]).min() for i in rows]
    ratio = lengths(moved, grid[rows]) / nearest
    # A random prototype model is far more wavy than a trained one.
    share, slack = (0.6, 1.2) if kind == "prototypes" else (0.85, 1.05)
    assert np.mean(ratio < 1.001) >= share and ratio.mean() < slack


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(2), 300
    frame = pd.DataFrame(
        {
            "pay": rng.normal(50, 10, n).astype(np.float32),
            "children": rng.integers(0, 5, n),
            "floor": rng.integers(0, 9, n).astype(np.uint8),
            "smoker": rng.random(n) < 0.4,
            "owns": (rng.random(n) < 0.5).astype(object),
            "joined": pd.Timestamp("2020")
            + pd.to_timedelta(rng.integers(0, 9, n), "D"),
            "seen": pd.to_datetime(rng.integers(0, 9e4, n), unit="s").as_unit("s"),
            "plan": pd.Categorical(rng.choice([10, 20, 30], n)),
            "job": rng.choice([*"abc"], n),
        }
    )
    score = (
        frame.pay / 9 - frame.children / 2 + frame.floor / 4 + 2 * (frame.job == "a")
    )
    score += 2 * frame.owns.astype(int) - 2 * frame.smoker + frame.joined.dt.day / 4
    score += frame.seen.dt.hour / 9 + (frame.plan == 20)
    return pd.get_dummies(frame, columns=["job"]), score > score.median()


@pytest.mark.parametrize("make", [MaxMarginClassifier, MarginTreeClassifier])
def test_a_frame_gets_rows_that_could_be_in_it(people, make):
    frame, y = people
    model, rows = make().fit(frame, y), frame[:40]
    scales = (
        None,
        {"pay": 20, "joined": 9, "floor": 9},
        {"owns": 9, "plan": 9, "children": 9},
    )
    found = [model.counterfactual(rows, scale=scale) for scale in scales]
    for moved in found:
        pd.testing.assert_series_equal(moved.dtypes, frame.dtypes)
        assert (model.predict(moved) != model.predict(rows)).all()
        assert (moved.filter(like="job").sum(axis=1) == 1).all()
        assert {type(cell) for cell in moved.owns} == {bool}
        assert (moved.joined == moved.joined.dt.normalize()).all()
        for name in ("pay", "children", "floor", "joined", "seen"):
            assert moved[name].between(frame[name].min(), frame[name].max()).all()
    changed = pd.concat([moved != rows for moved in found]).any()
    assert changed.all() or make is MarginTreeClassifier

    jobs = model.counterfactual(rows, fixed=[c for c in frame if "job" not in c])
    assert 0 < (lost := jobs.pay.isna()).sum() < 40 and jobs[lost].isna().all(axis=None)
    assert (jobs.filter(like="job")[~lost].sum(axis=1) == 1).all()
    assert (jobs.children.dtype, jobs.floor.dtype) == ("Int64", "UInt8")


def test_days_in_a_time_zone_stay_whole_as_the_clocks_change():
    frame = pd.DataFrame({"day": pd.date_range("2020-03-20", "2020-04-09", tz="CET")})
    model = MaxMarginClassifier(C=np.inf).fit(frame, np.arange(21) > 11)
    moved = model.counterfactual(frame)
    assert moved.day.tolist() == [frame.day[12]] * 12 + [frame.day[11]] * 9


def test_numbers_that_were_text_come_back_as_numbers():
    frame = pd.DataFrame({"share": ["1,5%", "2,5%", "7,5%", "8,5%"]})
    model = MaxMarginClassifier(C=np.inf).fit(frame, [0, 0, 1, 1])
    moved = model.counterfactual(frame)
    assert moved.share.tolist() == pytest.approx([5] * 4, abs=0.01)
    assert model.predict(moved).tolist() == [1, 1, 0, 0]


def test_a_category_has_its_columns_type_whatever_the_other_rows():
    frame = pd.DataFrame({"plan": pd.Categorical([10, 20] * 10)})
    model = MaxMarginClassifier().fit(frame, frame.plan)
    moved = model.counterfactual(pd.DataFrame({"plan": [10]}))
    assert moved.plan.dtype == int and moved.plan.tolist() == [20]


def test_the_range_is_that_of_the_training_part_unless_there_are_bounds(rng):
    x = rng.normal(size=(60, 2))
    y, weight = x.sum(1) > 0, np.arange(60) % 6 > 0
    x[~weight] *= 9
    data = io.Dataset(
        train=io.Rows(x=x, y=y, weight=weight), schema=io.Schema(n_features=2)
    )
    split = split_for("qp", data, test_fraction=0.5)
    model, own = (
        jaxmargin.fit("qp", split).predictor,
        x[split.parts["train"][1] & weight],
    )
    np.testing.assert_array_equal(model.training_range, [own.min(0), own.max(0)])
    far = np.array([[-9.0, 0.0]])
    assert np.isnan(model.counterfactual(far, fixed=[0])).all()
    assert np.isnan(model.counterfactual(far, bounds={0: (-9, 9)}, fixed=[0])).all()
    assert model.counterfactual(far, bounds=(-99, 99), fixed=[0])[0, 1] > 5
    assert -9 < model.counterfactual(far)[0, 0] < own[:, 0].min() + 1
    assert np.isfinite(model.certified_radius(far, fixed=[0])).all()
    old = dataclasses.replace(model, training_range=None)
    assert old.counterfactual(far, fixed=[0])[0, 1] > 5


def test_a_radius_and_its_attack_still_move_whole_numbers_by_fractions():
    frame = pd.DataFrame({"children": [0, 3] * 5})
    model = MaxMarginClassifier(C=np.inf).fit(frame, frame.children).classifier_
    assert model.certified_radius(frame[:1]) == pytest.approx([1.5])
    assert model.counterfactual(frame[:1]).children.tolist() == [2]
    own = model, Rows(x=np.zeros((1, 1))), model.schema, threat_for(model.schema)
    assert 1.5 < attack(*own, 1.6)[0, 0] < 1.6 and np.isnan(attack(*own, 1.4)).all()


def test_an_old_model_still_flips_a_frames_truth_values():
    frame = pd.DataFrame({"smoker": [True, False] * 5})
    model = MaxMarginClassifier().fit(frame, frame.smoker).classifier_
    schema = dataclasses.replace(model.schema, kinds=None)
    old = dataclasses.replace(model, schema=schema, training_range=None)
    assert old.certified_radius(frame) == pytest.approx(np.ones(10))
    assert old.counterfactual(frame).equals(~frame)


def test_an_array_keeps_the_columns_that_training_left_out(rng):
    frame = pd.DataFrame({"n": np.arange(100), "x": rng.normal(size=100)})
    with pytest.warns(UserWarning, match="counts the rows"):
        model = MaxMarginClassifier().fit(frame, frame.x > 0)
    with pytest.warns(UserWarning, match="feature names"):
        moved = model.counterfactual(frame.to_numpy())
    assert (moved[:, 0] == frame.n).all() and (abs(moved[:, 1]) < 0.2).all()


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 3e4), ("f8", 1.7e13)])
def test_rounding_in_the_users_units(rng, dtype, offset):
    x = (offset + rng.normal(size=(200, 2))).astype(dtype)
    model = MaxMarginClassifier().fit(x, x[:, 0] > x[:, 1])
    label, radius = model.predict(x), model.certified_radius(x)
    way = model.coef_ / np.linalg.norm(model.coef_) * np.where(label, -1, 1)[:, None]
    assert (model.predict((x + radius[:, None] * way).astype(dtype)) == label).all()
    moved = model.counterfactual(x)
    assert moved.dtype == dtype and (model.predict(moved) != label).all()
    assert np.median(np.linalg.norm(moved - x, axis=1) / radius) < 1.1
    checked = model.certified_radius(x, up_to=0.5)
    np.testing.assert_allclose(checked, np.minimum(radius, 0.5), rtol=1e-6)


def test_a_time_stamp_that_cannot_move_by_so_little_costs_no_radius(rng):
    x = np.c_[rng.normal(size=50), 1.7e18 + 1e15 * rng.normal(size=50)]
    model = MaxMarginClassifier().fit(x, x[:, 0] > 0)
    np.testing.assert_allclose(
        model.certified_radius(x), model.certified_radius(x, fixed=[1]), rtol=1e-6
    )


def test_memory_grows_with_the_categories_and_not_their_square(rng):
    d = 4000
    schema = io.Schema(
        n_features=d,
        positions=tuple(j // 1000 for j in range(d)),
        levels=tuple(map(str, range(d))),
    )
    w = rng.normal(size=(1, d))
    model = dataclasses.replace(planes([(0, 1)]), w=w)
    classifier, row = wrap(model, 0, 1, d=d, schema=schema), np.zeros((1, d))
    row[0, ::1000] = 1
    tracemalloc.start()
    radius, moved = classifier.certified_radius(row), classifier.counterfactual(row)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert radius[0] <= np.linalg.norm(moved - row) < np.inf and peak < 4 * d * d
