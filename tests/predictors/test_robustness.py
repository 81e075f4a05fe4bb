"""Radii are sound and tight, and counterfactuals are real, for every kind of model."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pytest
from handmade import (
    X,
    normal,
    planes,
    prototype_model,
    quick_radius,
    tangent,
    tree,
    wrap,
)
from scipy.optimize import linprog, minimize

import jaxmargin
from jaxmargin import InputError, certify, io
from jaxmargin.estimators import MaxMarginClassifier
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.predictors.threats import threat_for
from jaxmargin.qp import Planes

GAIN = np.array([1, 0.03, 2, 0.5, 8, 1])
ROWS = X[:24].astype(float) / GAIN
BOX = ROWS.min(0), ROWS.max(0)
MODELS = {
    "tangent": tangent,
    "points": lambda: tangent(0),
    "tree": tree,
    "planes": planes,
    "prototypes": prototype_model,
}
# A random prototype model is far more wavy than a trained one.
SLACK = dict.fromkeys(MODELS, 1.2) | {"prototypes": 5}
norms = pytest.mark.parametrize("norm", [2, np.inf])
kinds = pytest.mark.parametrize("kind", MODELS)


def lengths(moved, x, norm, scale=1):
    return np.linalg.norm((moved - x) / scale, norm, axis=-1)


@kinds
@norms
@pytest.mark.parametrize("bounds", [None, BOX], ids=["free", "bounded"])
def test_no_move_inside_the_radius_changes_the_label(kind, norm, bounds, rng):
    classifier, scale = wrap(MODELS[kind](), gain=GAIN), np.array([1, 9, 1, 2, 0.3, 1])
    label = classifier.predict(ROWS)
    radius = classifier.certified_radius(ROWS, norm, bounds, scale)
    moved = classifier.counterfactual(ROWS, norm, bounds, scale)
    found = ~np.isnan(moved).all(1)
    distance = lengths(moved, ROWS, norm, scale)[found]
    assert found.mean() > 0.9
    assert (classifier.predict(moved[found]) != label[found]).all()
    assert (distance >= radius[found]).all()
    assert np.quantile(distance / radius[found], 0.3) < SLACK[kind]

    # The search is thickest around the way to the counterfactual.
    low, high = bounds or (-np.inf, np.inf)
    assert ((moved[found] >= low) & (moved[found] <= high)).all()
    toward = np.nan_to_num(moved - ROWS) / scale
    toward /= np.linalg.norm(toward, axis=1, keepdims=True) + 1e-30
    spread = np.geomspace(1e-3, 10, 160)[:, None, None]
    v = toward + spread * rng.normal(size=(160, *ROWS.shape))
    v = v if norm == 2 else np.clip(v / np.abs(v).max(2, keepdims=True) * 3, -1, 1)
    v *= (np.minimum(radius, 1e3) / np.linalg.norm(v, norm, axis=2))[..., None]
    tried = np.clip(ROWS + v * scale, low, high).reshape(-1, 6)
    assert (classifier.predict(tried).reshape(160, -1) == label).all()


@kinds
@norms
def test_brute_force_in_two_dimensions(kind, norm):
    classifier, free = wrap(MODELS[kind](), gain=GAIN), [0, 3]
    threat = {"norm": norm, "bounds": BOX, "fixed": [1, 2, 4, 5]}
    rows = ROWS[:8]
    radius = classifier.certified_radius(rows, **threat)
    moved = classifier.counterfactual(rows, **threat)
    axes = [np.linspace(BOX[0][j], BOX[1][j], 64) for j in free]
    cell = sum(axis[1] - axis[0] for axis in axes)
    ratios = []
    for x, own, r, near in zip(
        rows, classifier.predict(rows), radius, moved, strict=True
    ):
        grid = np.tile(x, (64 * 64, 1))
        grid[:, free] = list(itertools.product(*axes))
        flips = classifier.predict(grid) != own
        true = lengths(grid[flips], x, norm).min(initial=np.inf)
        assert r <= true
        if flips.any():
            ratios.append((true - cell) / r)
        if not np.isnan(near).all():
            np.testing.assert_array_equal(np.delete(near, free), np.delete(x, free))
            assert r <= lengths(near, x, norm)
    assert len(ratios) > 2 and np.median(ratios) < SLACK[kind]


@norms
def test_one_planes_radius_is_what_scipy_finds(norm):
    model = planes([(0, 1)])
    classifier = wrap(model, offset=0, gain=GAIN)
    radius = classifier.certified_radius(ROWS[:6], norm, BOX)
    for x, r in zip(ROWS, radius, strict=False):
        side = (x * GAIN) @ model.w[0] + model.b[0]
        w, room = np.sign(side) * model.w[0] * GAIN, np.c_[BOX[0] - x, BOX[1] - x]
        if norm == 2:
            cross = {"type": "ineq", "fun": lambda v, w=w, s=side: -abs(s) - w @ v}
            best = (
                minimize(
                    lambda v: v @ v,
                    np.zeros(6),
                    bounds=room,
                    constraints=cross,
                    tol=1e-12,
                ).fun
                ** 0.5
            )
        else:
            a = np.c_[np.r_[np.eye(6), -np.eye(6), [w]], [-1] * 12 + [0]]
            b = [0] * 12 + [-abs(side)]
            best = linprog(np.eye(7)[6], a, b, bounds=[*room, (0, None)]).fun
        assert r == pytest.approx(best, rel=1e-3)


@pytest.mark.parametrize("kind", ["tangent", "tree", "planes"])
def test_the_default_radius_is_at_least_the_quick_one(kind):
    classifier = wrap(MODELS[kind](), gain=GAIN)
    quick, radius = quick_radius(classifier, ROWS), classifier.certified_radius(ROWS)
    assert (radius >= quick * (1 - 1e-6)).all() and (radius > 1.01 * quick).any()


@kinds
def test_a_check_at_one_radius_agrees_with_the_whole_search(kind):
    classifier = wrap(MODELS[kind](), gain=GAIN)
    radius = classifier.certified_radius(ROWS, np.inf, BOX)
    level = float(np.median(radius))
    checked = classifier.certified_radius(ROWS, np.inf, BOX, up_to=level)
    np.testing.assert_allclose(checked, np.minimum(radius, level), rtol=0.02)


@kinds
def test_a_bare_model_is_searched_in_its_own_units(kind):
    model, x, terms = MODELS[kind](), X[:6], {"norm": np.inf, "bounds": (-4, 4)}
    radius = certify.certified_radius(model, x, **terms)
    whole = wrap(model, offset=0, gain=np.ones(6)).certified_radius(x, **terms)
    np.testing.assert_allclose(radius, whole, rtol=1e-3)
    moved = certify.counterfactual(model, x, **terms)
    assert (model.predict(moved.astype(model.dtype)) != model.predict(x)).all()
    assert (lengths(moved, x, np.inf) >= radius).all()
    with pytest.raises(InputError, match="no search for a Classifier"):
        certify.certified_radius(wrap(model), x)


def test_a_subclass_is_searched_unless_it_has_methods_of_its_own():
    class Plain(Planes):
        pass

    class Own(Planes):
        def certified_radius(self, x, gain):
            return np.full(len(x), 0.25)

        def counterfactual(self, x, gain, *, norm, bounds):
            return np.full(x.shape, np.nan)

    model = planes()
    usual, plain, own = (
        wrap(jaxmargin.container(kind)(**vars(model)) if kind else model)
        for kind in (None, Plain, Own)
    )
    for method in ("certified_radius", "counterfactual"):
        found = (getattr(each, method)(X[:4], np.inf) for each in (usual, plain))
        np.testing.assert_array_equal(*found)
    assert own.certified_radius(X[:4]) == pytest.approx([0.25] * 4, rel=1e-4)
    assert np.isnan(own.counterfactual(X[:4])).all()


def test_a_label_that_nothing_changes():
    classifier = wrap(tree(0))
    assert np.isinf(classifier.certified_radius(X[:2])).all()
    assert np.isnan(classifier.counterfactual(X[:2])).all()


@pytest.mark.parametrize("steps", [{"blur": 0.7}, {"align": "deskew"}])
def test_preprocessed_images_are_attacked_by_gradients(steps):
    steps = Preprocessing(blank=np.zeros(16, "f"), shape=(4, 4), size=(4, 4), **steps)
    schema = io.Schema(n_features=16, image_shape=(4, 4))
    classifier = wrap(tangent(d=16), 0, 1, d=16, schema=schema, preprocessing=steps)
    images = np.abs(normal(8, 4, 4, dtype=float)).clip(0, 2)
    moved = classifier.counterfactual(images, np.inf, (0, 2))
    found = ~np.isnan(moved).all((1, 2))
    assert moved.shape == images.shape and found.sum() >= 6
    some = classifier.counterfactual(images[:3:-1], np.inf, (0, 2))
    np.testing.assert_allclose(some, moved[:3:-1], atol=1e-5)
    assert (classifier.predict(moved[found]) != classifier.predict(images[found])).all()
    radius = classifier.certified_radius(images, np.inf, (0, 2))
    distance = np.abs(moved - images).max((1, 2))
    assert (
        np.isnan(radius).all()
        if steps.align != "none"
        else not (distance < radius).any()
    )


def test_a_model_with_only_predict_says_what_it_lacks():
    @dataclasses.dataclass
    class Sign:
        def predict(self, x):
            return (x[:, 0] > 0).astype(int)

    classifier = wrap(Sign())
    assert np.isnan(classifier.certified_radius(X[:2], np.inf)).all()
    with pytest.raises(InputError, match="a Sign gives no counterfactuals"):
        classifier.counterfactual(X[:2])


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "income": rng.normal(50_000, 10_000, 200),
            "age": rng.uniform(20, 70, 200),
            "home": rng.choice(["own", "rent"], 200),
            "since": pd.Timestamp("2020")
            + pd.to_timedelta(rng.integers(0, 99, 200), "D"),
        },
        index=np.arange(200) + 1000,
    )
    y = frame.income + 20_000 * (frame.home == "own") + 100 * frame.age > 65_000
    frame.loc[1000, "age"] = np.nan
    return MaxMarginClassifier().fit(frame, y), frame[:30]


def test_a_frame_keeps_its_gaps_categories_and_fixed_columns(loans):
    model, frame = loans
    scale = {"income": 10_000, "age": 5}
    moved = model.counterfactual(frame, scale=scale, fixed=["since"])
    assert moved.index.equals(frame.index) and moved.since.equals(frame.since)
    assert (model.predict(moved) != model.predict(frame)).all()
    assert np.isnan(moved.age.iloc[0]) and {*moved.home} == {"own", "rent"}
    switched = moved.home != frame.home
    assert 0 < switched.sum() < 30
    squares = sum(((moved[n] - frame[n]).fillna(0) / s) ** 2 for n, s in scale.items())
    distance = np.sqrt(squares + 2 * switched)
    radius = model.certified_radius(frame, scale=scale, fixed=["since"])
    assert (radius <= distance + 1e-9).all() and np.median(distance / radius) < 1.05


def test_dates_move_by_days(loans):
    model, frame = loans
    fixed = ["income", "age", "home"]
    moved = model.counterfactual(frame[:5], bounds=(None, None), fixed=fixed)
    days = (moved.since - frame.since[:5]).abs() / pd.Timedelta(days=1)
    radius = model.certified_radius(frame[:5], fixed=fixed)
    np.testing.assert_allclose(days, np.ceil(radius))


@pytest.mark.parametrize(
    "threat",
    [
        {
            "bounds": {"since": (pd.Timestamp("2020"), None)},
            "scale": {"since": pd.Timedelta(hours=48)},
        },
        {
            "bounds": {"since": (np.datetime64("2020", "ns"), None)},
            "scale": [1, 1, 1, np.timedelta64(48, "h")],
        },
        {"bounds": "since:2020-01-01:", "scale": "since:2"},
    ],
)
def test_dates_and_durations_are_bounds_and_scales(loans, threat):
    schema = loans[0].classifier_.schema
    found = threat_for(schema, **threat)
    assert (found.low[-1], found.high[-1], found.scale[-1]) == (18262, np.inf, 2)


def test_a_frames_summaries_serve_as_bounds_and_scale(loans):
    model, frame = loans
    spread = frame.drop(columns="home").assign(left_out=1.0).std()
    moved = model.counterfactual(frame, 2, (frame.min(), frame.max()), spread).dropna()
    assert len(moved) > 20
    for name in ("income", "age", "since"):
        assert moved[name].between(frame[name].min(), frame[name].max()).all()


@pytest.mark.parametrize(
    "dtype", [bool, "boolean", "string", pd.CategoricalDtype(["b", "c", "a"], True)]
)
def test_a_switch_is_not_certified_at_its_own_length_and_keeps_its_type(dtype):
    y = np.arange(40) % 2 == 0
    column = y if dtype in (bool, "boolean") else np.where(y, "a", "b")
    frame = pd.DataFrame(
        {"x": np.arange(40) % 5.0, "c": pd.Series(column).astype(dtype)}
    )
    model = MaxMarginClassifier().fit(frame, y)
    radius = model.certified_radius(frame, np.inf, fixed="x", up_to=1)
    assert ((radius > 0.999) & (radius < 1)).all()
    moved = model.counterfactual(frame, np.inf, fixed="x")
    assert moved.c.dtype == frame.c.dtype
    assert moved.c.tolist() == np.roll(frame.c, 1).tolist()


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_frame_without_names_is_taken_in_order_as_by_predict():
    named = pd.DataFrame([[0.0, 0.0], [4.0, 0.0]], columns=["a", "b"])
    model = MaxMarginClassifier(C=np.inf).fit(named, [0, 1])
    row = pd.DataFrame([[0.5, 3.0]])
    assert model.certified_radius(row) == pytest.approx([1.5], abs=1e-2)
    moved = model.counterfactual(row)
    assert moved.columns.equals(row.columns)
    np.testing.assert_allclose(moved, [[2, 3]], atol=1e-2)


def test_a_value_that_meets_a_bound_is_exactly_that_bound():
    x = np.array([[0.1, 0.1], [0.7, 9.0]])
    model = MaxMarginClassifier(C=np.inf).fit(pd.DataFrame(x), [0, 1])
    moved = model.counterfactual(pd.DataFrame([[0.6, 8.0]]), bounds=([0.55, 0], None))
    assert moved.iloc[0, 0] == 0.55


def test_flags_texts_mean_what_the_values_do(loans):
    model, frame = loans
    given = {"bounds": {"age": (18, 70), "income": (0, None)}, "scale": {"income": 1e3}}
    texts = {"bounds": "age:18:70,income:0:", "scale": "income:1000"}
    np.testing.assert_array_equal(
        model.certified_radius(frame, "inf", **texts, fixed="home,since"),
        model.certified_radius(frame, np.inf, **given, fixed=["home", "since"]),
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"norm": 1}, "norm must be 2 or inf"),
        ({"bounds": 3}, "must be .low, high."),
        ({"bounds": (1, 0)}, "a low and a high number"),
        ({"bounds": {"age": (0, 30)}}, "column 'age': .* is outside the `bounds`"),
        ({"bounds": "0-255"}, "looks like 0,255"),
        ({"scale": [1, 2]}, "has 2 numbers; give one, or one for each of the 4"),
        ({"scale": -1}, "0 or more"),
        ({"scale": "a"}, "looks like 255"),
        ({"fixed": ["agee"]}, "names 'agee', which is none of the model's columns"),
        ({"fixed": [["age"], "home"]}, "none of the model's columns"),
        ({"scale": pd.Series({"incme": 9.0})}, "names 'incme'"),
        ({"scale": {"age": pd.Timedelta(days=1)}}, "must hold numbers.*Timedelta"),
        ({"bounds": {"since": ("soon", None)}}, "must hold numbers.*soon"),
        ({"up_to": -1}, "up_to"),
    ],
)
def test_bad_arguments_are_named(loans, arguments, message):
    with pytest.raises(InputError, match=message):
        loans[0].certified_radius(loans[1], **arguments)
