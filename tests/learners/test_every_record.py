"""Every record, and a user's own, through every use that follows from a record."""

import dataclasses
import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

import jaxmargin
from jaxmargin import InputError, fitting, io
from jaxmargin.estimators import LearnerClassifier
from jaxmargin.learners import LEARNERS

X, Y = (a[:100] for a in load_iris(return_X_y=True))
LABELS = np.array(["setosa", "versicolor"])[Y]
# Enough to learn these rows, and no more.
QUICK = {
    "prototypes": {"epochs": 20, "members": 2},
    "tvq": {"epochs": 4, "calibrate": False},
    "lvq": {"epochs": 4, "models_per_class": 1},
    "td_neuron": {"epochs": 4},
    "gha": {"epochs": 40, "n_components": 1},
    "detector": {"epochs": 20, "learning_rate": 0.1},
    "qp": {"C": 2.0},
    "tree": {"fat": True},
    "hss": {"epochs": 4},
    "neighbours": {"candidates": 2},
    "mylab:LINEAR": {"epochs": 4},
}


def test_no_record_is_left_out():
    assert LEARNERS.keys() - {"regression"} < QUICK.keys()  # It has tests of its own.


@dataclasses.dataclass
class Case:
    name: str
    learner: jaxmargin.Learner
    settings: dict
    flags: list
    split: fitting.Split

    @property
    def labelled(self):
        return len(self.split.classes) > 0

    def fit(self, **more):
        return jaxmargin.fit(self.learner, self.split, **self.settings | more)


@pytest.fixture(params=QUICK)
def case(request, command, mylab, no_figures):
    name, settings = request.param, QUICK[request.param]
    pd.DataFrame(X).add_prefix("f").assign(label=LABELS).to_csv("t.csv", index=False)
    flags = [f"--{n}={v}" for n, v in {"learner": name, **settings}.items()]
    split = fitting.split_for(name, io.load_data("t.csv"), settings, test_fraction=0.25)
    return Case(name, fitting.find(name), settings, [*flags, "--data=t.csv"], split)


def assert_same(first, second):
    leaves = (jax.tree.leaves(predictor.model) for predictor in (first, second))
    for a, b in zip(*leaves, strict=True):
        np.testing.assert_array_equal(a, b)


def test_the_script_saves_what_fit_gives_and_predict_uses_it(case, command):
    assert command("train", *case.flags, "--out=run")[0] == 0
    predictor = case.fit().predictor
    assert_same(jaxmargin.load("run/model.npz"), predictor)
    assert command("train", "--flagfile=run/flags.txt", "--out=again")[0] == 0
    assert_same(jaxmargin.load("again/model.npz"), predictor)

    flags = f"--learner={case.name}", "--model=run", "--data=t.csv", "--out=p.csv"
    assert command("predict", *flags)[0] == 0
    written = pd.read_csv("p.csv")
    if case.labelled:
        assert written.label.tolist() == LABELS.tolist()
        assert json.loads(Path("run/metrics.json").read_bytes())["test_error"] == 0
    else:
        axis = np.linalg.svd(X - X.mean(0))[2][0]
        expected = np.abs((X - X.mean(0)) @ axis)
        np.testing.assert_allclose(written.component_1.abs(), expected, atol=0.01)
    with pytest.raises(InputError, match="row 1, column .*missing"):
        method = predictor.predict if case.labelled else predictor.transform
        method([X[0], [1, 2, np.nan, 4]])


def test_an_interrupted_run_resumes_to_the_same_model(case, command, interrupt):
    whole, epochs = case.fit().predictor, case.settings.get("epochs", 0)
    with interrupt(2):  # A learner without steps saves nothing, and so ends.
        assert command("train", *case.flags, "--out=cut")[0] == 130 * bool(epochs)
        if not epochs:
            assert_same(case.fit(checkpoint=io.Checkpoint("c.npz")).predictor, whole)
            return
    with interrupt(2), pytest.raises(KeyboardInterrupt):
        case.fit(checkpoint=io.Checkpoint("c.npz"))
    with np.load("c.npz") as file:
        header = json.loads(str(file["header"]))
    inputs = header["inputs"]
    assert header["version"] == 3 and inputs["learner"] == case.learner.name
    assert inputs["settings.epochs"] == inputs["config.epochs"] == epochs
    assert "sha256" in inputs["split.train"]
    assert not [v for v in inputs.values() if str(v).startswith(("_", "<"))]

    with pytest.raises(InputError, match=f"epochs was {epochs} and is now 99"):
        case.fit(checkpoint=io.Checkpoint("c.npz"), epochs=99)
    with interrupt(None) as saves:
        assert_same(case.fit(checkpoint=io.Checkpoint("c.npz")).predictor, whole)
        assert command("train", *case.flags, "--out=cut", "--resume")[0] == 0
    assert len(saves) == 2 * (epochs - 2)
    assert_same(jaxmargin.load("cut/model.npz"), whole)


def test_a_sweep_scores_it_and_refits_what_fit_gives(case, command):
    assert command("sweep", *case.flags, "--folds=2", "--out=run")[0] == 0
    assert_same(jaxmargin.load("run/model.npz"), case.fit().predictor)
    lanes = pd.read_csv("run/sweep.csv")
    scores = lanes.filter(like="validation_").iloc[:, 0]
    assert (
        len(lanes) == 2
        and scores.max() < 0.15
        and "tie_break" not in str(lanes.columns)
    )


def test_it_cross_validates_in_scikit_learn(case):
    estimator = LearnerClassifier(case.learner, **case.settings)
    if not case.labelled:
        with pytest.raises(InputError, match="takes no labels"):
            estimator.fit(X, LABELS)
        return
    assert (
        cross_val_score(estimator, X, LABELS, cv=4, error_score="raise").mean() > 0.95
    )
    copy = pickle.loads(pickle.dumps(estimator.fit(X[13:88], LABELS[13:88])))
    assert copy.learner == case.learner and copy.score(X, LABELS) > 0.95
    assert hasattr(copy, "predict_proba") == (
        case.name in ("prototypes", "qp", "tree", "mylab:LINEAR")
    )
