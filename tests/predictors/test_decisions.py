"""Costs, counterfactuals with a target or few changes, and sets for each class."""

import csv
import dataclasses
import itertools

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from handmade import LABELS, X, planes, prototype_model, tangent, tree, wrap
from sklearn.base import clone

import jaxmargin
from jaxmargin import InputError, io
from jaxmargin.estimators import LearnerClassifier, MaxMarginClassifier
from jaxmargin.predictors.costs import read_costs

COSTS = {"a": 6, "ç": 0.5}
EACH = np.array([6, 1, 0.5, 1])
MODELS = {
    "prototypes": prototype_model,
    "tangent": tangent,
    "tree": lambda: tree(shrunk=True),
    "planes": lambda: planes(slope=0.1),
    "plane": lambda: planes([(0, 1)]),
}


@pytest.fixture(params=MODELS)
def plain(request):
    return wrap(MODELS[request.param](), training_range=np.outer([-3.0, 3], np.ones(6)))


def test_the_label_has_the_least_expected_cost_also_in_files(plain, tmp_path):
    chances, costed = plain.predict_proba(X), plain.with_costs(COSTS)
    missed = (chances * EACH) @ (1 - np.eye(4))
    labels = LABELS[missed.argmin(1)]
    assert (labels != plain.predict(X)).any()
    jaxmargin.save(tmp_path / "model.npz", costed)
    io.export_onnx(tmp_path / "model.onnx", costed)
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"X": X})
    loaded = jaxmargin.load(tmp_path / "model.npz")
    for found in (costed.predict(X), loaded.predict(X), exported[0]):
        assert found.tolist() == labels.tolist()
    np.testing.assert_array_equal(loaded.predict_proba(X), chances)
    doubtful = dataclasses.replace(costed, min_confidence=0.45).rejected(X)
    np.testing.assert_array_equal(
        doubtful, chances[range(200), missed.argmin(1)] < 0.45
    )
    assert loaded.with_costs(None).predict(X).tolist() == plain.predict(X).tolist()


def test_radii_and_counterfactuals_are_those_of_the_label_by_costs(plain, rng):
    costed, x = plain.with_costs(COSTS), X[:24].astype(float)
    labels, radii = costed.predict(x), costed.certified_radius(x)
    moved, known = costed.counterfactual(x), ~np.isnan(radii)
    found = ~np.isnan(moved).any(1)
    assert found.mean() > 0.9 and (radii > 0).any()
    assert (costed.predict(moved[found]) != labels[found]).all()
    assert not (np.linalg.norm(moved - x, axis=1) < radii).any()
    ways = rng.normal(size=(200, known.sum(), 6))
    ways *= (radii[known] / np.linalg.norm(ways, axis=2))[..., None]
    after = costed.predict((x[known] + ways).reshape(-1, 6)).reshape(200, -1)
    assert (after == labels[known]).all()


@pytest.mark.parametrize("kind", ["prototypes", "tangent", "tree"])
def test_an_explanation_is_of_the_label_by_costs(kind):
    costed = wrap(MODELS[kind]()).with_costs(COSTS)
    why, labels = costed.explain(X), costed.predict(X)
    assert why.labels.reshape(200, -1)[:, 0].tolist() == labels.tolist()
    if kind == "prototypes":
        best = np.sort(costed.predict_proba(X) * EACH, axis=1)
        np.testing.assert_allclose(
            why.margins, np.log(best[:, -1] / best[:, -2]), 0, 1e-3
        )
    if kind == "tangent":
        assert (LABELS[costed.model.labels[why.models]] == why.labels).all()
    if kind == "tree":
        leaves = [
            line.split()[0] for line in io.to_rules(costed).splitlines() if "(" in line
        ]
        assert leaves[0] == labels[why.leaves == 1][0]


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        ({"z": 2}, "names 'z'"),
        ({"a": 0}, "above 0"),
        ("a=3", "a list"),
        ([2], "a dict"),
    ],
)
def test_bad_costs_are_named(costs, cause):
    with pytest.raises(InputError, match=cause):
        wrap(tree()).with_costs(costs)


def test_costs_need_probabilities_and_leave_no_stale_rejection():
    with pytest.raises(InputError, match="need probabilities"):
        wrap(planes(slope=None)).with_costs(COSTS)
    with pytest.raises(InputError, match="train it again"):
        wrap(tree(), min_confidence=0.6).with_costs(COSTS)


def test_a_target_is_reached_by_few_changes_wherever_a_grid_can(plain):
    x, target = X[:16].astype(float).clip(-3, 3), "a"
    grid = np.repeat(x[:, None, None, None], 15, 1).repeat(9, 2).repeat(9, 3)
    for k, (i, j) in enumerate(itertools.combinations(range(6), 2)):
        grid[:, k, :, :, i], grid[:, k, :, :, j] = np.mgrid[-3:3:9j, -3:3:9j]
    hits = plain.predict(grid.reshape(-1, 6)).reshape(16, -1) == target
    lengths = np.linalg.norm(grid.reshape(16, -1, 6) - x[:, None], axis=2)
    nearest, has_it = np.where(hits, lengths, np.inf).min(1), plain.predict(x) == target
    for most in (2, None):
        moved = plain.counterfactual(x, target=target, most_changes=most)
        found = ~np.isnan(moved).any(1)
        assert found[hits.any(1)].mean() > 0.8
        assert (plain.predict(moved[found].astype(np.float32)) == target).all()
        assert (moved[has_it] == x[has_it]).all()
        assert (moved != x)[found].sum(1).max() <= (most or 6)
        due = ~has_it & hits.any(1)
        assert (
            np.nanmedian(np.linalg.norm(moved - x, axis=1)[due] / nearest[due]) < 1.05
        )


def test_a_row_outside_the_bounds_is_brought_inside():
    classifier, x = wrap(planes([(0, 1)])), X[:20].astype(float)
    moved = classifier.counterfactual(x, bounds={0: (5, 9)})
    assert ((moved[:, 0] >= 5) & (moved[:, 0] <= 9)).all()
    assert (classifier.predict(moved) != classifier.predict(x)).all()
    assert np.isnan(classifier.counterfactual(x, bounds={0: (5, 9)}, fixed=[0])).all()
    with pytest.raises(InputError, match="outside the `bounds`"):
        classifier.certified_radius(x, bounds={0: (5, 9)})


def test_sets_hold_the_label_and_can_cover_a_rare_class(rng):
    y = (rng.random(9000) < 0.05).astype(int)
    x = rng.normal(size=(9000, 2)) + y[:, None] * 0.5
    model = LearnerClassifier("tree", calibration_fraction=0.8).fit(x[:5000], y[:5000])
    x, y = x[5000:], y[5000:]
    usual, each = model.predict_set(x), model.predict_set(x, by_class=True)
    assert usual[y == 1, 1].mean() < 0.3
    assert min(each[y == c, c].mean() for c in (0, 1)) > 0.85
    assert model.predict_set(x, 0.3)[range(4000), model.predict(x)].all()
    far = MaxMarginClassifier(calibration_fraction=0.5).fit(x + 6 * y[:, None], y)
    assert not far.predict_set(x + 6 * y[:, None], allow_empty=True).any(1).all()
    assert far.predict_set(x + 6 * y[:, None]).any(1).all()


def test_an_estimator_keeps_its_costs_and_its_scores_agree(iris):
    x, y = iris[0][50:, :2], iris[1][50:]
    model = clone(MaxMarginClassifier(costs={2: 4}, target_error=0.3)).fit(x, y)
    assert ((model.decision_function(x) > 0) == (model.predict(x) == 2)).all()
    assert ((model.predict_proba(x)[:, 1] > 0.2) == (model.predict(x) == 2)).all()
    assert LearnerClassifier("qp", costs={2: 4}).fit(x, y).classifier_.costs[1] == 4


@pytest.mark.parametrize("kind", ["prototypes", "tangent"])
def test_a_float32_export_has_no_float64(kind, tmp_path):
    model = wrap(MODELS[kind](), offset=1000.0001, classes=np.arange(4.0))
    io.export_onnx(path := tmp_path / "model.onnx", model, dtype="float32")
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = {v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    types |= {constant.data_type for constant in graph.initializer}
    assert onnx.TensorProto.FLOAT in types and onnx.TensorProto.DOUBLE not in types
    chances = onnxruntime.InferenceSession(path).run(None, {"X": X + 1000})[1]
    np.testing.assert_allclose(chances, model.predict_proba(X + 1000), atol=2e-5)


def test_a_run_reports_costs_and_its_counterfactuals_read_back(
    command, no_figures, rng
):
    home, income = rng.choice(["own", "=rent", "-"], 400), rng.normal(50, 9, 400)
    days = rng.integers(0, 900, 400)
    worth = income + 9 * (home == "own") + days / 90 + rng.normal(0, 4, 400)
    frame = pd.DataFrame({"home": home, "income": [f"{v:.2f}%" for v in income]})
    frame["since"] = (pd.Timestamp(2020, 1, 1) + pd.to_timedelta(days, "D")).strftime(
        "%d/%m/%Y"
    )
    frame["risk"] = np.where(worth > 54, "good", "bad")
    frame.to_csv("loans.csv", index=False)
    flags = "--data=loans.csv", "--costs=bad:5", "--guarantee=0.9", "--out=run"
    status, out, _ = command("train", "--learner=qp", *flags)
    assert status == 0 and "mean cost" in out and "For each class, that is" in out
    predict = "predict", "--model=run"
    asked = "--counterfactuals=new.csv", "--target=good", "--most_changes=2"
    _, out, err = command(*predict, "--data=loans.csv", *asked)
    labels = np.array([row["label"] for row in csv.DictReader(out.splitlines())])
    cost = np.mean((labels != frame.risk) * np.where(frame.risk == "bad", 5, 1))
    assert float(err.split("mean cost")[1].split()[0]) == pytest.approx(cost, abs=6e-4)
    new = pd.read_csv("new.csv")
    assert (new.risk == "good").all() and new.changes.str.count(":").max() == 2
    assert (new.changes.isna() == (labels == "good")).all()
    digits = new.income.str.rstrip("%").str.partition(".")[2].str.len()
    assert digits.max() <= 5
    assert not new.home.str.startswith("=").any()
    again = command(*predict, "--data=new.csv")[1]
    assert {row["label"] for row in csv.DictReader(again.splitlines())} == {"good"}


@pytest.mark.parametrize(
    ("text", "classes", "expected"),
    [
        ("so, so:3,no:0.5", ["no", "so, so", "yes"], [0.5, 3, 1]),
        ("true:5", [False, True], [1, 5]),
        ("1:5, 0:2", [0.0, 1.0], [2, 5]),
    ],
)
def test_a_flag_may_spell_a_class_in_any_way(text, classes, expected):
    assert read_costs(text, np.array(classes)).tolist() == expected
