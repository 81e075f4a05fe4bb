"""A lane is the model that `fit` delivers on the same fold, scored row by row."""

import dataclasses
import threading
import time
from unittest import mock

import numpy as np
import pytest
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmargin
from jaxmargin import fitting, io, sweep
from jaxmargin.fitting import batched, preprocess, programs
from jaxmargin.learners import LEARNERS
from jaxmargin.learners.tvq import space
from jaxmargin.sweep import schedule, workers


def dataset(x, y, **schema):
    rows = io.Rows(x=x, y=y, weight=1.0 + np.arange(len(y)) % 3)
    return io.Dataset(train=rows, schema=io.Schema(n_features=x.shape[1], **schema))


def overlapping():
    rng = np.random.default_rng(0)
    y = (np.arange(160) % 4 == 0).astype(int)
    x = rng.normal(size=(160, 4)) + y[:, None] * [1.5, 1, 0, 0]
    return dataset(x * [1, 10, 100, 1], np.array(["no", "yes"])[y])


TABLE = overlapping()
IMAGES = dataset(
    *(a[:150] for a in load_digits(n_class=3, return_X_y=True)), image_shape=(8, 8)
)
CASES = {
    "prototypes": (TABLE, {"penalty": [3.0, 30.0], "epochs": 10, "members": 2}),
    "regression": (
        dataset(TABLE.train.x[:, 1:], TABLE.train.x[:, 0]),
        {"penalty": [3.0, 30.0], "epochs": 10, "members": 2},
    ),
    "tvq": (TABLE, {"theta": [0.05, 0.2], "epochs": 4}),
    "tvq presets": (TABLE, {"preset": ["paper", "accurate"], "epochs": 2}),
    "tvq images": (IMAGES, {"invariance": ["none", "image"], "epochs": 2}),
    "lvq": (TABLE, {"window": [0.1, 0.4], "epochs": 4, "models_per_class": 1}),
    "td_neuron": (TABLE, {"learning_rate": [0.01, 0.1], "epochs": 4}),
    "gha": (TABLE, {"standardize": [False, True], "epochs": 40, "n_components": 1}),
    "detector": (TABLE, {"learning_rate": [0.01, 0.1], "epochs": 20}),
    "qp": (TABLE, {"C": [0.01, 2.0]}),
    "tree": (TABLE, {"preset": "fat", "search": ["fast", "published"], "restarts": 1}),
    "hss": (IMAGES, {"two_sided": [False, True], "epochs": 1, "n_tangents": 2}),
    "neighbours": (IMAGES, {"two_sided": [False, True], "candidates": 2}),
}


def parts(data, results, fold=0):
    held = np.isin(
        np.arange(len(data.train.x)), results.provenance["data"][0]["folds"][fold]
    )
    return dataclasses.replace(data, train=data.train.take(~held)), data.train.take(
        held
    )


def answers(predictor, x, y):
    """A metric that gives away all that the model says of the rows."""
    if isinstance(predictor, jaxmargin.Projector):
        found = predictor.transform(x)
    elif isinstance(predictor, jaxmargin.Regressor):
        found = predictor.predict(x)
    elif jaxmargin.predictors.inference.gives_probabilities(predictor):
        found = predictor.predict_proba(x)[:, 0]
    else:
        found = predictor.predict(x) == y
    return dict(zip(map(str, range(len(x))), found.ravel(), strict=True))


def test_no_record_is_left_out():
    assert LEARNERS.keys() <= CASES.keys()


@pytest.mark.filterwarnings("ignore::jaxmargin.TrainingWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_lane_is_what_fit_delivers(case, monkeypatch):
    monkeypatch.setattr(schedule.Scheduler, "_dealt", lambda _, cut, n: (len(cut), cut))
    (data, axes), name = CASES[case], case.split()[0]
    settings = sweep.grid(**axes)
    results = sweep.run(name, data, settings, seeds=[3], fraction=0.3, metric=answers)
    train, held = parts(data, results)
    seen = []
    for i, setting in enumerate(settings):
        fitted = jaxmargin.fit(name, train, seed=3, **setting)
        expected = answers(fitted.predictor, held.x, held.y)
        seen.append([results.validation[row][i].item() for row in expected])
        np.testing.assert_allclose(seen[-1], [*expected.values()], atol=2e-3, rtol=2e-3)
        assert results.choices[i, 0, 0] == fitted.plan.choices
    assert "images" in case or name in ("hss", "neighbours") or seen[0] != seen[1]


@pytest.mark.parametrize("metric", ["error", "log_loss"])
@pytest.mark.parametrize("halving", [None, 2])
def test_the_scores_count_every_row_once(metric, halving):
    split = fitting.split_for("tvq", TABLE, class_weight="balanced")
    settings = sweep.grid(theta=[0.05, 0.2], epochs=4)
    results = sweep.run(
        "tvq", split, settings, fraction=0.3, metric=metric, halving=halving
    )
    train, held = parts(TABLE, results)
    split = fitting.split_for("tvq", train, class_weight="balanced")
    model = jaxmargin.fit("tvq", split, **results.best).predictor
    for found, rows in ((results.validation, held), (results.train, train.train)):
        labels, chances = model.predict(rows.x), model.predict_proba(rows.x)[:, 1]
        expected = {
            "error": 1 - metrics.accuracy_score(rows.y, labels),
            "balanced_error": 1 - metrics.balanced_accuracy_score(rows.y, labels),
        }
        if metric == "log_loss":
            expected["log_loss"] = metrics.log_loss(rows.y, chances)
            expected["brier"] = metrics.brier_score_loss(rows.y == "yes", chances)
            expected["auc"] = metrics.roc_auc_score(rows.y, chances)
        own = {name: values[results.winner].item() for name, values in found.items()}
        assert own == pytest.approx(expected, abs=2e-3)


def test_the_certified_accuracy_ranks_from_the_highest():
    results = sweep.run(
        "qp", TABLE, sweep.grid(C=[1e-3, 1.0], radius=0.4), metric="certified"
    )
    for i, C in enumerate([1e-3, 1.0]):
        train, held = parts(TABLE, results)
        model = jaxmargin.fit("qp", train, C=C).predictor
        safe = (model.predict(held.x) == held.y) & (
            model.certified_radius(held.x) >= 0.4
        )
        assert results.validation["certified"][i, 0, 0] == pytest.approx(safe.mean())
    means = results.validation["certified"].mean((1, 2))
    assert means[results.winner] == means.max() > means.min()


def test_trials_are_batched_and_what_no_axis_changes_is_done_once(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    widths, many, chosen = [], batched._many, []

    def counted(calls):
        widths.append(len({id(call) for call in calls}))
        return many(calls)

    def best(data, rng):
        chosen.append(data)
        return preprocess.preprocess_best(data, rng)

    monkeypatch.setattr(batched, "_many", counted)
    monkeypatch.setattr(space, "preprocess_best", best)
    monkeypatch.setattr(programs, "_train", None)
    results = sweep.run(
        "tvq", TABLE, sweep.grid(theta=[0.05, 0.2], epochs=4), fraction=0.3
    )
    assert "trial_epochs" in results.choices[0, 0, 0]
    assert len(widths) > 4 * 5 and np.mean(widths) > 1.7  # Their races may part ways.
    settings = sweep.grid(
        theta=[0.05, 0.2], preset="accurate", warps=0, epochs=1, n_tangents=0
    )
    sweep.run("tvq", IMAGES, settings, fraction=0.3)
    assert len(chosen) == 1


@pytest.mark.parametrize("in_helpers", [False, True])
def test_a_peer_is_scikit_learns_own_fit_on_the_same_features(in_helpers, monkeypatch):
    if in_helpers:  # This process takes one lane, and then waits for the others.
        monkeypatch.setattr("joblib.cpu_count", lambda: 2)
        monkeypatch.setattr(workers, "_SECONDS_ALONE", 0)
        advance, here, helped = sweep.lanes.advance, [], workers.threading.Event()

        def slowly(*arguments):
            here.append(helped.wait(120))
            return advance(*arguments)

        monkeypatch.setattr(sweep.lanes, "advance", slowly)
    data = dataclasses.replace(
        TABLE, train=dataclasses.replace(TABLE.train, weight=None)
    )
    results = sweep.run(
        RandomForestClassifier(5),
        data,
        seeds=[7],
        metric="brier",
        progress=lambda done, total: in_helpers and done == total - 1 and helped.set(),
    )
    assert not in_helpers or here == [True]
    for fold in range(3):
        train, held = parts(data, results, fold)
        own = make_pipeline(StandardScaler(), RandomForestClassifier(5, random_state=7))
        chances = own.fit(train.train.x, train.train.y).predict_proba(held.x)[:, 1]
        expected = metrics.brier_score_loss(held.y == "yes", chances)
        assert results.validation["brier"][0, 0, fold] == pytest.approx(expected)


def test_in_a_comparison_each_learner_takes_its_own_axes():
    learners = {"planes": "qp", "codebook": "lvq"}
    results = sweep.run(learners, TABLE, sweep.grid(C=[0.1, 1.0]), metric="log_loss")
    assert results.settings == [
        {"learner": "planes", "C": 0.1},
        {"learner": "planes", "C": 1.0},
        {"learner": "codebook"},
    ]
    assert not results.diverged.any() and np.isfinite(results.validation["error"]).all()
    assert results.summary().verdict.tolist() == ["best", "unclear", "unscored"]


def test_a_learning_curve_trains_on_so_many_rows_and_scores_the_same_ones():
    def rows(predictor, x, y):
        return {"trained": len(predictor.model.labels), "held": x.sum()}

    settings = sweep.grid(train_rows=[20, 60, None])
    results = sweep.run(
        "neighbours", {"t": TABLE}, settings, n_folds=2, metric=["error", rows]
    )
    assert results.validation["trained"][:, 0].tolist() == [
        [20] * 2,
        [60] * 2,
        [80] * 2,
    ]
    assert not np.ptp(results.validation["held"], axis=0).any()
    assert results.summary().verdict.tolist() == ["best"] * 3
    assert results.best == {"data": "t", "train_rows": None}


def test_the_nested_estimate_is_that_of_a_search_within_each_outer_fold():
    settings = sweep.grid(C=[1e-3, 0.03, 10.0])
    results = sweep.run("qp", TABLE, settings, n_folds=2, outer_folds=3, metric="brier")
    for k, rows in enumerate(results.provenance["data"][0]["outer_folds"]):
        held = np.isin(np.arange(160), rows)
        rest = dataclasses.replace(TABLE, train=TABLE.train.take(~held))
        best = sweep.run("qp", rest, settings, n_folds=2, metric="brier").best
        chances = jaxmargin.fit("qp", rest, **best).predictor.predict_proba(
            TABLE.train.x[held]
        )
        expected = metrics.brier_score_loss(TABLE.train.y[held] == "yes", chances[:, 1])
        assert results.nested.choices[0, 0, k] == best
        assert results.nested.validation["brier"][0, 0, k] == pytest.approx(expected)


def test_outer_folds_in_which_every_lane_fails_do_not_lose_the_main_search():
    def fit(key, train, config, hyper):
        if train.n_rows < 70:  # The main search has 80 rows, and the inner ones 40.
            raise jaxmargin.InputError("too few rows")
        return jaxmargin.qp.one_against_one(train, 1.0)

    picky = jaxmargin.Learner(fit=fit, traced=False)
    results = sweep.run(picky, TABLE, n_folds=2, outer_folds=2)
    assert results.validation["error"].max() < 0.3 and not results.failed.any()
    assert results.nested.validation["error"].shape == (1, 1, 2)
    assert "best_score=0." in repr(results) and len(results.to_frame()) == 2


def test_a_run_in_principal_axes_is_scored_on_the_whole_images():
    x = IMAGES.train.x.reshape(-1, 8, 8).repeat(2, 1).repeat(2, 2).reshape(-1, 256)
    data = dataset(x, IMAGES.train.y, image_shape=(16, 16))
    setting = {"preset": "robust", "epochs": 1, "warps": 0, "calibrate": False}
    results = sweep.run("tvq", data, [setting], fraction=0.3)
    train, held = parts(data, results)
    wrong = jaxmargin.fit("tvq", train, **setting).predictor.predict(held.x) != held.y
    assert results.validation["error"].item() == wrong.mean()


def test_a_learners_own_scores_keep_their_meaning():
    def score(planes, rows, config, C):
        return {"auc": 5 * C, "diverged": C < 0.05}

    learner = dataclasses.replace(LEARNERS["qp"], score=score)
    results = sweep.run(learner, TABLE, sweep.grid(C=[0.01, 2.0, 1.0]), n_folds=2)
    assert results.summary().verdict.tolist() == ["best", "worse", "diverged"]
    assert results.summary().high[0] == 5


def test_the_first_score_of_the_first_metric_ranks():
    def planes(predictor, x, y):
        return {"margin": predictor.model.margin.item(), "rows": len(x)}

    results = sweep.run(
        "qp", TABLE, sweep.grid(C=[1e-3, 1.0]), metric=[planes, "error"]
    )
    assert (results.metric, results.best) == ("margin", {"C": 1.0})


def test_a_rare_class_keeps_the_balanced_error_unsure():
    y = (np.arange(120) < 6).astype(int)
    data = dataset(np.c_[y, np.arange(120)] * 1.0, y)
    [row] = sweep.run("qp", data, metric="balanced_error").summary().to_dict("records")
    assert row["validation_balanced_error"] == 0 and row["high"] > 0.1


def test_a_metric_cannot_take_the_name_of_another():
    with pytest.raises(jaxmargin.InputError, match="name is taken: error"):
        sweep.run("qp", TABLE, metric=lambda *_: {"mine": 1, "error": 0}, fraction=0.3)


def test_an_interrupt_ends_a_lane_of_host_code():
    began, ended = threading.Event(), []

    def fit(*_):
        began.set()
        try:
            while True:
                time.sleep(0.01)
        finally:
            ended.append(True)

    def interrupt(**_):
        began.wait(60)
        raise KeyboardInterrupt

    endless = jaxmargin.Learner(fit=fit, traced=False)
    with (
        mock.patch.object(workers, "queue") as news,
        pytest.raises(KeyboardInterrupt),
    ):
        news.SimpleQueue.__getitem__.return_value().get = interrupt
        news.Empty = Exception
        sweep.run(endless, TABLE, fraction=0.3)
    assert ended
