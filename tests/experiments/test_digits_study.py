import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import ttest_rel
from sklearn.datasets import load_digits
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import jaxmargin
from jaxmargin.experiments import digits_study
from jaxmargin.experiments.reports import digits as digits_report
from jaxmargin.experiments.studies.support_vectors import SupportVectors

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
    status, out, err = command(*study.split(), "--seeds=2")
    assert status == 0 and "from the 2 finished trial(s)" in err
    assert "medians include compiling" in out
    assert done == ["nn"] * 2 + ["svm_rbf"] * 3 + [CHIEF] * 2

    found = json.loads(Path("run/metrics.json").read_bytes())["methods"]
    rows = x.reshape(len(x), -1)
    score = KNeighborsClassifier(1).fit(rows[:300], Y[:300]).score(rows[300:], Y[300:])
    assert found["nn"]["by_seed"] == pytest.approx([1 - score] * 2)
    assert f"| Euclidean 1-NN | {100 * (1 - score):.2f} |" in " ".join(out.split())
    errors = {
        str(t["setting"]): t["validation_error"] for t in found["svm_rbf"]["tuning"]
    }
    assert errors[str(found["svm_rbf"]["setting"])] == min(errors.values())
    assert found[CHIEF]["stored_vectors"] == 4 * 16
    drawn = {path.name for path in Path("run").glob("*.png")}
    assert drawn == {*digits_report.FIGURES} - {
        "hss_tangents.png",
        "starts.png",
        "reweighting.png",
    }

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
    ours = SupportVectors(data, 3, metric="poly", **kernel)
    expected = theirs.decision_function(X[300:] - centre)
    np.testing.assert_allclose(ours.outputs(X[300:]), expected, atol=0.01)
    support = set().union(*(machine.support_ for machine in theirs.estimators_))
    assert ours.n_vectors == pytest.approx(len(support), abs=2)


def test_the_quick_study_compares_starts_losses_and_rejection(command, rng):
    x = (X + rng.normal(0, 8, X.shape) * (X > 0)).reshape(-1, 8, 8)
    np.savez("d.npz", x_train=x[:300], y_train=Y[:300], x_test=x[300:], y_test=Y[300:])
    only = "tvq_start_hss,tvq_start_random,tvq_paper_on,tvq_paper_off,nn"
    flags = f"--data=d.npz --only={only} --epochs=3 --seeds=1 --out=run"
    assert command("digits_study", *flags.split())[0] == 0
    found = json.loads(Path("run/metrics.json").read_bytes())["methods"]
    assert [len(found[f"tvq_paper_{arm}"]["tuning"]) for arm in ("on", "off")] == [6, 6]
    hss, random = found["tvq_start_hss"], found["tvq_start_random"]
    more = random["test_error"] - hss["test_error"]
    assert more > 0 and random["more_errors"][0] == pytest.approx(more)
    trials = json.loads(Path("run/trials.json").read_bytes())["methods"]
    assert trials["tvq_start_random"]["curves"]["iterations"][-1] == 30
    assert {"starts.png", "reweighting.png", "rejection.png"} < {
        path.name for path in Path("run").iterdir()
    }

    z = cdist(x[300:].reshape(-1, 64), x[:300].reshape(-1, 64), "sqeuclidean")
    z = np.stack([z[:, Y[:300] == label].min(1) for label in range(4)], axis=1)
    by_gap = (z.argmin(1) != Y[300:])[np.argsort(np.diff(np.sort(z))[:, 0])]
    expected = by_gap[int(0.02 * len(by_gap)) :].mean()
    assert expected > 0
    assert found["nn"]["error_after_rejection"][1] == pytest.approx(expected, rel=1e-4)


def test_a_paired_difference_has_the_t_tests_standard_error():
    ours, theirs = [0, 1, 2, 3, 4, 50], [3, 4, 70]
    a, b = (1.0 * np.isin(np.arange(100), wrong) for wrong in (ours, theirs))
    more, half = digits_report.paired_difference([ours], [theirs], 100)
    assert more == pytest.approx(0.03)
    assert more + half == pytest.approx(ttest_rel(a, b).confidence_interval().high)


def test_nist3_is_the_part_of_mnist_that_qmnist_says(data_folder):
    nist3, mnist = (jaxmargin.io.load_data(name) for name in ("nist3", "mnist"))
    assert (len(nist3.train.y), len(nist3.test.y)) == (30_950, 4_999)
    with gzip.open(data_folder / "qmnist/qmnist-test-labels-idx2-int.gz") as file:
        labels = np.frombuffer(file.read(), ">i4", offset=12).reshape(-1, 8)[:10_000]
    np.testing.assert_array_equal(nist3.test.y, labels[labels[:, 1] == 0, 0])
    np.testing.assert_array_equal(nist3.test.x, mnist.test.x[labels[:, 1] == 0])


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
