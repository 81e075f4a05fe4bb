"""Every run's scores, against scikit-learn's."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import jaxmargin
from jaxmargin.predictors.tally import Tally, label_numbers

WARNING = "warning: the model does no better than the majority class"


def write_table(name, rng, signal):
    y = rng.random(200) < 0.25
    frame = pd.DataFrame(rng.normal(size=(200, 3)) + signal * y[:, None]).add_prefix(
        "f"
    )
    frame["label"] = np.where(y, "yes", "no")
    frame.to_csv(name, index=False)
    return frame.drop(columns="label"), y


pytestmark = pytest.mark.usefixtures("no_figures")


def test_training_and_predict_agree_with_scikit_learn(command, rng):
    write_table("old.csv", rng, 1.5)
    x, y = write_table("new.csv", rng, 1.5)
    _, out, err = command("tree", "--data=old.csv", "--test_data=new.csv", "--out=run")
    found = json.loads(Path("run/metrics.json").read_bytes())
    chances = jaxmargin.load("run/model.npz").predict_proba(x)
    loss, auc = sk.log_loss(y, chances), sk.roc_auc_score(y, chances[:, 1])
    scores = [found[f"test_{name}"] for name in ("majority_error", "log_loss", "auc")]
    assert scores == pytest.approx([y.mean(), loss, auc])

    predict = "predict", "--model=run", "--data=new.csv"
    _, csv, beside_csv = command(*predict)
    assert len(csv.splitlines()) == 201
    for text in (out, beside_csv, command(*predict, "--out=labels.csv")[1]):
        assert f"majority-class error {y.mean():.2%}" in text
        assert f"log loss {loss:.3f}   AUC {auc:.3f}" in text
    assert WARNING not in err + beside_csv
    x.to_csv("new.csv", index=False)
    assert "majority" not in "".join(command(*predict)[1:])


def test_a_model_that_learns_nothing_gets_a_warning(command, rng):
    write_table("noise.csv", rng, 0)
    assert WARNING in command("tree", "--data=noise.csv", "--out=run")[2]
    write_table("noise.csv", rng, 0)
    assert WARNING in command("predict", "--model=run", "--data=noise.csv")[2]


def test_blocks_add_up_with_labels_that_the_model_lacks(rng):
    y, chances = rng.integers(4, size=90), rng.dirichlet(np.ones(3), 90)
    whole, bare = Tally(3, 4), Tally(3, 4)
    for block in np.split(np.arange(90), [7, 7, 50]):
        whole.add(y[block], chances[block].argmax(1), chances[block])
        bare.add(y[block], chances[block].argmax(1), np.nan * chances[block])
    found = whole.scores(majority=1)
    assert found["log_loss"] == pytest.approx(sk.log_loss(y, np.c_[chances, 0 * y]))
    assert (found["majority_error"], found["auc"]) == (np.mean(y != 1), None)
    assert bare.scores(majority=1) == found | {"log_loss": None, "brier": None}
    assert found["brier"] == pytest.approx(
        sk.brier_score_loss(y, np.c_[chances, 0 * y])
    )


@pytest.mark.parametrize("labels", [["7", "", "3", "x"], [7.0, np.nan, 3.0, 5.0]])
def test_labels_are_matched_however_they_were_read(labels):
    assert label_numbers(np.array(labels), np.array([3, 7])).tolist() == [1, -1, 0, 2]
