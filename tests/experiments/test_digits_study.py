import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import jaxmargin
from jaxmargin.experiments import digits_study
from jaxmargin.experiments.reports import digits as digits_report
from jaxmargin.experiments.studies import digits_methods

X, Y = load_digits(n_class=4, return_X_y=True)
CHIEF = "tvq_1x15_theta_0.3"


def test_a_study_is_interrupted_and_goes_on(command, refused, monkeypatch, rng):
    x = (X + rng.normal(0, 6, X.shape) * (X > 0)).reshape(-1, 8, 8)
    np.savez("d.npz", x_train=x[:300], y_train=Y[:300], x_test=x[300:], y_test=Y[300:])
    study = f"digits_study --data=d.npz --only=nn,svm_rbf,{CHIEF} --epochs=10 --out=run"
    trial, done = digits_study._trial, []

    def stop_once(method, *arguments):
        done.append(method.name)
        if len(done) == 3:
            raise KeyboardInterrupt
        trial(method, *arguments)

    monkeypatch.setattr(digits_study, "_trial", stop_once)
    assert "interrupted" in refused(*study.split(), "--seeds=2")
    assert "other data or flags" in refused(*study.split(), "--thetas=0.3")
    status, out, _ = command(*study.split(), "--seeds=2")
    assert status == 0
    assert done == ["nn"] * 2 + ["svm_rbf"] * 3 + [CHIEF] * 2

    found = json.loads(Path("run/metrics.json").read_bytes())["methods"]
    rows = x.reshape(len(x), -1)
    score = KNeighborsClassifier(1).fit(rows[:300], Y[:300]).score(rows[300:], Y[300:])
    assert found["nn"]["by_seed"] == pytest.approx([1 - score] * 2)
    assert f"| Euclidean 1-NN | {100 * (1 - score):.2f} |" in out
    errors = {
        str(t["setting"]): t["validation_error"] for t in found["svm_rbf"]["tuning"]
    }
    assert errors[str(found["svm_rbf"]["setting"])] == min(errors.values())
    assert found[CHIEF]["stored_vectors"] == 4 * 16
    drawn = {path.name for path in Path("run").glob("*.png")}
    assert drawn == {*digits_report.FIGURES} - {"hss_tangents.png"}

    command("predict", "--model=run/models/nn.npz", "--data=d.npz", "--out=labels.csv")
    written = pd.read_csv("labels.csv")
    assert np.mean(written.label == Y[300:]) == score
    assert written.drop(columns="label").isna().all(axis=None)


def test_the_shared_kernel_gives_scikit_learns_one_against_all():
    kernel = {"degree": 3, "gamma": 1e-3, "coef0": 1}
    centre = X[:300].mean(0)
    theirs = OneVsRestClassifier(SVC(C=3, kernel="poly", **kernel)).fit(
        X[:300] - centre, Y[:300]
    )
    data = jaxmargin.make_batch(X[:300], Y[:300])
    ours = digits_methods.SupportVectors(data, 3, metric="poly", **kernel)
    expected = theirs.decision_function(X[300:] - centre)
    np.testing.assert_allclose(ours.outputs(X[300:]), expected, atol=0.01)
    support = set().union(*(machine.support_ for machine in theirs.estimators_))
    assert ours.n_vectors == pytest.approx(len(support), abs=2)


@pytest.mark.parametrize(
    ("errors", "n", "expected"), [(0, 20, [0, 0.1611]), (81, 263, [0.2553, 0.3662])]
)
def test_wilsons_interval_solves_the_score_equation(errors, n, expected):
    found = digits_report.wilson_interval(errors / n, n)
    assert found == pytest.approx(expected, abs=1e-4)
    for p in found:
        assert n * (errors / n - p) ** 2 == pytest.approx(1.96**2 * p * (1 - p), 1e-4)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--scaling=per_feature", "needs images"),
        ("--test_fraction=0", "needs test rows"),
        ("--train_rows=5", "from 20 to"),
        ("--thetas=0.3,high", "thetas are numbers"),
        ("--only=cnn", "only must be one of"),
    ],
)
def test_a_mistaken_flag_is_named(flag, cause, refused):
    assert cause in refused("digits_study", flag)
    assert not list(Path().glob("runs/*"))
