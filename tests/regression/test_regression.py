"""Prototypes for a quantity, from the formula to the scripts."""

import csv
import dataclasses
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

import jaxmargin as jm
from jaxmargin import InputError, io
from jaxmargin.data.quantities import as_numbers
from jaxmargin.estimators import LearnerClassifier, LearnerRegressor, PrototypeRegressor

QUICK = {"members": 2, "prototypes": 8, "dimensions": 4, "epochs": 60}


def houses(n, seed=0):
    """Rows, their prices, and those without noise. Larger houses vary more."""
    rng = np.random.default_rng(seed)
    size, town = rng.uniform(40, 200, n), rng.choice(["hill", "port", "vale"], n)
    days, garden = rng.integers(0, 3000, n), rng.uniform(0, 1, n)
    frame = pd.DataFrame(
        {"size": size.round(1), "town": town, "noise": garden.round(3)}
    )
    frame["built"] = pd.Timestamp(2010, 1, 1) + pd.to_timedelta(days, "D")
    frame.loc[garden < 0.1, "noise"] = np.nan
    true = 1000 * size * np.where(town == "port", 2, 1) + 10 * days
    return frame, true + 0.6 * size**2 * rng.normal(size=n), true


X, Y, _ = houses(1500)
NEW, NEW_Y, TRUE = houses(2000, 1)


@pytest.fixture(scope="module")
def model():
    return PrototypeRegressor(**QUICK, calibration_fraction=0.4).fit(X, Y)


def test_it_learns_an_interaction_that_a_line_cannot(model):
    def plain(frame):
        return pd.get_dummies(frame[["size", "town"]]).assign(built=frame.built.dt.year)

    line = LinearRegression().fit(plain(X), Y).predict(plain(NEW))
    assert metrics.r2_score(TRUE, model.predict(NEW)) > 0.99
    assert metrics.r2_score(TRUE, line) < 0.96
    assert model.feature_importances_[2] < 0.05 < model.feature_importances_[:2].min()


def test_the_prediction_follows_the_formula(model):
    own = model.regressor_
    x = np.random.default_rng(0).normal(size=(20, own.schema.n_features)).astype("f")
    members, z = own.model.members, np.asarray(own.model.embed(x), float)
    away = z[:, :, None] - np.asarray(members.prototypes[0])
    said = np.asarray(members.values) + (away * np.asarray(members.tangents)).sum(3)
    expected = (softmax(-(away**2).sum(3) / 2, 2) * said).sum(2).mean(1)
    np.testing.assert_allclose(own.model.predict(x), expected, atol=1e-4)


def test_explanations_are_in_the_labels_units(model):
    why = model.explain(NEW[:300])
    np.testing.assert_allclose(why.predictions, model.predict(NEW[:300]), 1e-5)
    assert (
        np.ptp(why.baselines) < 1e-4 * Y.std()
    )  # So the columns explain all the rest.
    added = why.to_frame()
    assert np.corrcoef(added["size"], NEW["size"][:300])[0, 1] > 0.9
    assert added["town"][NEW.town[:300] == "port"].min() > 0
    towns = model.effects(NEW, "town").to_frame().set_index("value").prediction
    assert towns["port"] - towns["hill"] == pytest.approx(120_000, rel=0.1)
    listed = model.prototypes_.to_frame()
    usual = 1000 * listed["size"] * np.where(listed.town == "port", 2, 1) + 15_000
    assert metrics.r2_score(listed.label, usual) > 0.9
    assert listed.group_rows.min() >= 10


def test_intervals_cover_and_follow_the_noise(model):
    low, high = model.predict_interval(NEW, coverage=0.8).T
    assert np.mean((low <= NEW_Y) & (high >= NEW_Y)) == pytest.approx(0.8, abs=0.04)
    width = high - low
    assert width[NEW["size"] > 160].mean() > 2 * width[NEW["size"] < 80].mean()
    with pytest.warns(jm.TrainingWarning, match="every interval is infinite"):
        assert np.isinf(model.predict_interval(NEW[:2], 0.9999)).all()
    bare = dataclasses.replace(model.regressor_, set_aside=None)
    with pytest.raises(InputError, match="calibration_fraction"):
        bare.predict_interval(NEW)


def test_files_give_the_same_answers(model, tmp_path):
    jm.save(tmp_path / "model.npz", model.regressor_)
    loaded = jm.load(tmp_path / "model.npz")
    shuffled = NEW[NEW.columns[::-1]]
    np.testing.assert_array_equal(
        loaded.predict_interval(shuffled), model.predict_interval(NEW)
    )
    io.export_onnx(tmp_path / "model.onnx", loaded)
    given = NEW.assign(built=(NEW.built - pd.Timestamp(0)).dt.days.astype(float))
    feed = {name: given[[name]].to_numpy() for name in given}
    [found] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(found, loaded.predict(NEW), atol=1e-4 * Y.std())


@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (1e-3, 1e12)])
def test_labels_may_have_any_size(model, unit, offset):
    other = PrototypeRegressor(**model.get_params()).fit(X, Y * unit + offset)
    found = (other.predict(NEW) - offset) / unit
    assert metrics.r2_score(model.predict(NEW), found) > 0.999


def test_weights_count_and_rows_of_none_do_not():
    y, weight = np.where(np.arange(900) % 3, Y[:900], -1e9), np.arange(900) % 3
    found = PrototypeRegressor(**QUICK).fit(X[:900], y, weight).predict(NEW)
    assert metrics.r2_score(TRUE, found) > 0.98


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        ([1.0] * 6, "every training label is 1"),
        ([1, 2, np.nan, 4, 5, 6], "row 2.*missing"),
        ([1, 2, 3, np.inf, 5, 6], "row 3.*infinite"),
        (["1", "2", "3", "4", "much", "6"], "row 4.*'much' is not a number"),
    ],
)
def test_bad_labels_are_named(y, cause):
    with pytest.raises(InputError, match=cause):
        jm.fit("regression", np.arange(12.0).reshape(6, 2), np.array(y))


def test_it_passes_scikit_learns_checks():
    repeats = "Weights do not draw the batches and the quantiles that repeats would."
    kinds = "dense", "sparse"
    known = {f"check_sample_weight_equivalence_on_{k}_data": repeats for k in kinds}
    quick = PrototypeRegressor(
        members=1, prototypes=2, dimensions=2, ramps=1, epochs=30
    )
    results = check_estimator(quick, expected_failed_checks=known, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@jm.stored("tests.Line")
@jm.container
class Line:
    w: np.ndarray

    def predict(self, x):
        return x @ self.w


def least_squares(key, train, config, hyper):
    return Line(w=np.linalg.lstsq(np.asarray(train.x), np.asarray(train.y))[0])


LINE = jm.Learner(
    name="line", needs=lambda _: {"quantity": True}, fit=least_squares, traced=False
)


def test_a_learner_of_ones_own_and_a_peer_can_be_regressors(rng):
    x = rng.normal(size=(120, 3))
    y = 50 + x @ [3, -2, 0] + rng.normal(size=120)
    found = LearnerRegressor(LINE).fit(x, y).predict(x)
    np.testing.assert_allclose(found, LinearRegression().fit(x, y).predict(x), 1e-5)
    with pytest.raises(InputError, match="no classifier"):
        LearnerClassifier(LINE).fit(x, y > 50)
    folds = io.make_folds(x, y, n_folds=2)
    results = jm.sweep.run(Ridge, folds, [{"alpha": 1e-9}, {"alpha": 300.0}])
    assert results.metric == "mse" and results.best == {"alpha": 1e-9}
    held = folds[0].fold.held
    line = LinearRegression().fit(x[~held], y[~held])
    expected = metrics.mean_squared_error(y[held], line.predict(x[held]))
    assert results.validation["mse"][0, 0, 0] == pytest.approx(expected)
    with pytest.raises(InputError, match="predicts a quantity, so it has no error"):
        jm.sweep.run(Ridge, folds, [{}], metric="error")


def test_the_scripts_serve_a_quantity(command):
    prices = [f"€{price:.2f}".replace(".", ",") for price in Y]
    X.assign(price=["", *prices[1:]]).to_csv(
        "sold.csv", index=False, sep=";", decimal=","
    )
    flags = [f"--{name}={value}" for name, value in QUICK.items()]
    flags += ["--data=sold.csv", "--label=price", "--calibration_fraction=0.2"]
    status, out, err = command("train", *flags, "--out=run")
    assert (
        status == 0 and "taken as a quantity" in err and "1 row(s) that have no" in err
    )
    scores = json.loads(Path("run/metrics.json").read_bytes())
    assert scores["test_r2"] > 0.95 and f"{scores['test_r2']:.3f}" in out
    assert scores["test_mean_mae"] == pytest.approx(np.abs(Y - Y.mean()).mean(), 0.05)
    page = Path("run/report.html").read_text("utf-8")
    assert "The truth against the prediction" in page and "The residuals" in page

    NEW.assign(price=NEW_Y).to_csv("new.csv", index=False)
    _, out, err = command("predict", "--model=run", "--data=new.csv", "--explain=why")
    lines = pd.DataFrame(csv.DictReader(out.splitlines())).astype(float)
    expected = jm.load("run/model.npz").predict_interval(NEW)
    np.testing.assert_allclose(lines[["low", "high"]], expected, atol=0.1)
    assert f"{metrics.r2_score(NEW_Y, lines.prediction):.3f}" in err
    why = pd.read_csv("why/explanations.csv")
    total = why.baseline + why.filter(like="adds_").sum(axis=1)
    np.testing.assert_allclose(total, lines.prediction, 1e-5)
    NEW.assign(price="TBD").to_csv("unsold.csv", index=False)
    status, out, err = command("predict", "--model=run", "--data=unsold.csv")
    assert status == 0 and out.count("\n") == 2001 and "'TBD' is not a number" in err
    assert "prediction: float64" in command("export", "--model=run", "--out=m.onnx")[1]
    tried = "--learner=regression", "--penalty=8,1e5", "--folds=2", "--nofigures"
    status, out, _ = command("sweep", *flags[:-1], *tried, "--out=swept")
    assert status == 0 and "Validation mse" in out and "Test R²" in out
    assert "--penalty=8.0" in Path("swept/best_flags.txt").read_text()


@pytest.mark.parametrize(
    ("labels", "task", "expected"),
    [
        (np.arange(300) % 10, None, False),
        (np.arange(300) % 10, "regression", True),
        (np.arange(300) % 50, None, False),
        (np.arange(300) ** 2, None, True),
        (18 + np.arange(300) % 60, None, True),
        (1000 * (np.arange(300) % 50), None, True),
        (np.random.default_rng(0).geometric(0.1, 300), None, True),
        (np.arange(300) / 7, None, True),
        (np.arange(300) / 7, "classification", False),
    ],
)
def test_train_tells_a_quantity_from_classes(labels, task, expected, read):
    from jaxmargin.experiments.common.learner_flags import is_quantity

    frame = pd.DataFrame({"a": np.sin(np.arange(300)), "label": labels})
    assert is_quantity(read(frame.to_csv(index=False)), task) == expected


def table_of(labels):
    return "a;y\n" + "".join(f"{i % 7};{label}\n" for i, label in enumerate(labels))


@pytest.mark.parametrize(
    ("spell", "options"),
    [
        (lambda v: f"${v:,}", {}),
        (lambda v: f"{v:,}", {"decimal": "."}),
        (lambda v: f"{v:,}".replace(",", "."), {}),
        (lambda v: f"{v:,} €".replace(",", "."), {}),
        (lambda v: f"{v} kg", {}),
    ],
)
def test_new_labels_are_read_as_the_training_ones_were(spell, options, read):
    values = 37_000 * np.arange(1, 41)
    data = read(table_of([*map(spell, values), "N/A"]), label="y", **options)
    np.testing.assert_array_equal(
        as_numbers(data.train, data.schema), [*values, np.nan]
    )
    new = read(table_of(map(spell, values[:9])), like=data.schema)
    for schema in (data.schema, new.schema):
        np.testing.assert_array_equal(as_numbers(new.train, schema), values[:9])


@pytest.mark.parametrize(
    ("odd", "fault"), [("<5", "is not a number"), ("5 lbs", "is not in 'kg'")]
)
def test_a_bad_label_is_blamed_on_its_own_line(odd, fault, read):
    labels = [f"{i}.5 kg" for i in range(30)]
    data = read(table_of([*labels[:9], odd, *labels[9:]]))
    with pytest.raises(InputError, match=f"line 11: the label '{odd}' {fault}"):
        as_numbers(data.train, data.schema)
    new = read(table_of(["5 g", "6 g"]), like=data.schema)
    with pytest.raises(InputError, match="'5 g' is not in 'kg'"):
        as_numbers(new.train, new.schema)


def test_a_wild_label_is_named():
    wild = np.where(np.arange(len(Y)) == 7, 1e12, Y)
    [warning] = jm.fitting.split_for("regression", (X, wild)).warnings
    assert "1e+12" in warning and "row 7" in warning
    assert not jm.fitting.split_for("regression", (X, Y)).warnings
