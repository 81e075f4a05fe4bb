import json
import pathlib
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import jaxmargin
from jaxmargin.experiments.common import sweep_axes
from jaxmargin.learners import LEARNERS
from jaxmargin.sweep import peers

X, Y = load_iris(return_X_y=True)


@pytest.fixture
def table(command):
    frame = pd.DataFrame(X[50:], columns=list("abcd"))
    frame.insert(1, "patient", [f"p{i % 20}" for i in range(100)])
    frame.assign(species=np.array(["", "ver", "vir"])[Y[50:]]).to_csv(
        "t.csv", index=False
    )
    frame.drop(columns="patient").assign(y=Y[50:]).to_csv("plain.csv", index=False)


@pytest.mark.parametrize(
    "flags",
    [
        "--theta=0.1,0.3 --learning_rate=0.02,3e4 --epochs=12 --reweighting=counts",
        "--learner=lvq --window=0.1:0.4 --samples=4 --epochs=8 --halving=2 --seeds=2",
        "--learner=td_neuron --learning_rate=0.01,0.03 --folds=1",
        "--learner=gha --n_components=1,2 --epochs=20 --label=y",
        "--learner=qp --C=0.01:1:2:log",
        "--learner=detector --n_hidden=0 --epochs=99 --learning_rate=0.1,0.03",
        "--learner=tree --prune=true,false",
    ],
)
def test_each_learner_is_ranked_refitted_and_repeated(flags, table, command):
    status, out, _ = command("sweep", "--data=plain.csv", "--out=s", *flags.split())
    assert status == 0
    metrics = json.loads(pathlib.Path("s/metrics.json").read_text())
    lanes = pd.read_csv("s/sweep.csv")
    assert len(lanes) == metrics["lanes"]
    assert (lanes.status == "diverged").sum() == 6 * ("3e4" in flags)
    score = next(name for name in lanes if name.startswith("validation_"))
    means = lanes[lanes.status == "ok"].groupby("rank")[score].mean()
    assert means[1] == pytest.approx(metrics[score]) == pytest.approx(means.min())
    assert metrics[score] < 0.15
    assert pathlib.Path("s/curves.png").exists()
    assert pathlib.Path("s/heatmap.png").exists() == ("3e4" in flags)
    assert not pathlib.Path("s/checkpoint.npz").exists()

    assert command(*out.split("Repeat:  jaxmargin ")[1].split(), "--out=again")[0] == 0
    with np.load("s/model.npz") as best, np.load("again/model.npz") as again:
        for name in best:
            np.testing.assert_array_equal(best[name], again[name])
    model = jaxmargin.load("s/model.npz")
    if isinstance(model, jaxmargin.Classifier):
        assert np.mean(model.predict(X[50:]) == Y[50:]) > 0.85


def test_a_target_error_reaches_the_refit(table, command, no_figures):
    flags = "--data=plain.csv --target_error=0.001 --epochs=2 --folds=1 --out=s"
    status, out, _ = command("sweep", *flags.split())
    assert status == 0 and "interval" not in out
    assert jaxmargin.load("s/model.npz").min_confidence > 0


def test_a_group_stays_on_one_side_of_every_split(table, command, no_figures):
    flags = "--data=t.csv --group=patient --learner=qp --C=1 --outer_folds=2 --out=s"
    assert command("sweep", *flags.split())[0] == 0
    held = pd.read_csv("s/held_out.csv")
    assert set(held.groupby(["part", held.row % 20]).size()) == {5}
    for kind in ("fold", "outer_fold"):
        own = held[held.part.str.startswith(kind) | (held.part == "test")]
        assert sorted(own.row) == list(range(100))


def test_learners_are_compared_on_several_data_sets(table, command):
    pathlib.Path("=a.csv").write_bytes(pathlib.Path("plain.csv").read_bytes())
    peer = "sklearn.neighbors:KNeighborsClassifier"
    flags = (
        f"--learner=qp,{peer} --n_neighbors=1,45 --data==a.csv,iris --label=y --out=s"
    )
    status, out, err = command("sweep", *flags.split(), "--metric=log_loss")
    assert status == 0, err
    summary = pd.read_csv("s/summary.csv")
    assert summary.data.tolist() == ["'=a"] * 3 + ["iris"] * 3
    assert summary.learner.tolist() == ["qp", peer, peer] * 2
    assert summary.n_neighbors.isna().sum() == 2
    lanes = pd.read_csv("s/sweep.csv").groupby("setting", sort=False)
    np.testing.assert_allclose(
        lanes.validation_log_loss.mean(), summary.validation_log_loss
    )
    assert f"{summary.low[0]:.4g} to {summary.high[0]:.4g}" in out
    assert command("train", "--flagfile=s/best_flags-=a.txt", "--out=again")[0] == 0
    ends = map(jaxmargin.load, ("s/model-=a.npz", "again/model.npz"))
    np.testing.assert_array_equal(*(end.model.w for end in ends))
    status, _, err = command(
        "sweep", "--flagfile=s/flags.txt", "--out=t", "--nofigures"
    )
    assert status == 0 and "warning" not in err
    assert pd.read_csv("t/summary.csv").equals(summary)


def test_a_peer_that_wins_is_tested_and_not_saved(table, command, no_figures):
    flags = (
        "--data=plain.csv --learner=sklearn.svm:SVC --C=0.1:10:3:log --gamma=scale,1"
    )
    status, out, _ = command("sweep", *flags.split(), "--out=s")
    assert status == 0 and "Test error" in out and "cannot hold a SVC" in out
    assert len(pd.read_csv("s/summary.csv")) == 6
    assert not list(pathlib.Path("s").glob("*.npz"))


def test_the_lanes_are_kept_if_the_refit_fails(table, command, no_figures, monkeypatch):
    def fit(*_, **__):
        raise jaxmargin.DivergedError("too fast")

    monkeypatch.setattr(jaxmargin, "fit", fit)
    status, _, err = command("sweep", "--data=plain.csv", "--learner=qp", "--out=s")
    assert status == 1 and "no refitted model: too fast" in err
    assert len(pd.read_csv("s/summary.csv")) == 5


def test_ranges_become_the_values_that_they_name():
    given = {"n_tangents": ["0:10:3"], "theta": ["0.01:1:3:log", "0.5"]}
    settings = sweep_axes.settings(given, LEARNERS["tvq"], None, 0)
    assert [s["theta"] for s in settings[::3]] == [0.01, 0.1, 1, 0.5]
    assert [s["n_tangents"] for s in settings[:3]] == [0, 5, 10]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learner=svm", "learner must be one of"),
        ("--C=1", "flag 'C'"),
        ("--theta=0.1:0.2", "pass --samples"),
        ("--n_tangents=1.5", "takes whole numbers"),
        ("--theta=2", "theta must be"),
        ("--preset=quick", "preset must be one of default, paper"),
        ("--invariance=none,image", "needs images"),
        ("--learner=lvq --metric=brier --epochs=1", "give no probabilities"),
        ("--train_rows=10,1000", "--train_rows must be from 4 to 50"),
        ("--group=ward", "ward"),
        ("--group=patient --folds=19", "group(s) are too few"),
        ("--resume", "--resume needs the --out"),
        ("--processes=2 --out=s", "need --process_id"),
        ("--devices=64", "devices is 64, but JAX sees"),
    ],
)
def test_a_mistake_gets_one_line(flags, message, table, refused):
    data = "t.csv" if "patient" in flags else "plain.csv"
    assert message in refused("sweep", f"--data={data}", *flags.split())


def test_a_comparison_is_resumed(table, command, interrupt, no_figures):
    flags = "--learner=detector,lvq --learning_rate=0.01,0.03 --epochs=2,3 --folds=1"
    job = "sweep", "--data=plain.csv", *flags.split(), "--checkpoint_seconds=0"
    with interrupt(4):
        assert command(*job, "--out=cut")[0] == 130
    assert command(*job, "--out=cut", "--resume")[0] == command(*job, "--out=s")[0] == 0
    assert pd.read_csv("cut/sweep.csv").equals(pd.read_csv("s/sweep.csv"))


def test_a_peers_values_keep_their_types():
    given = {"l1_ratio": ["0:1:3"], "max_iter": ["10:30:2"], "C": ["1", "1.0", "none"]}
    tried = sweep_axes.settings(
        given, peers.find("sklearn.linear_model:LogisticRegression"), None, 0
    )
    found = {name: [*dict.fromkeys(repr(s[name]) for s in tried)] for name in given}
    assert found == {
        "l1_ratio": ["0.0", "0.5", "1.0"],
        "max_iter": ["10", "30"],
        "C": ["1", "1.0", "None"],
    }


def test_the_winner_is_tested_by_a_metric_of_ones_own(
    table, command, no_figures, monkeypatch
):
    monkeypatch.setattr("sys.path", [*sys.path])
    pathlib.Path("costlab.py").write_text(
        "def cost(model, x, y):\n    return 5 * (model.predict(x) != y).mean() + 1\n"
    )
    flags = "--data=plain.csv --learner=qp --C=1,none --metric=costlab:cost --out=s"
    assert "with C=none: C must be" in command("sweep", *flags.split())[2]
    status, out, _ = command("sweep", *flags.split(), "--C=0.01")
    found = json.loads(pathlib.Path("s/metrics.json").read_bytes())
    assert status == 0 and f"Test cost {found['test_cost']:.4g}" in out
    assert found["test_cost"] == pytest.approx(5 * found["test_error"] + 1)
