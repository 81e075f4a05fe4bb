"""A run's scores are those of new rows, or the run says why they may not be."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxmargin

pytestmark = pytest.mark.usefixtures("no_figures")


def visits(rng, name, n=150):
    """Near copies of each patient's row, whose label is a coin flip."""
    who = np.repeat(np.arange(n), 8)
    x = rng.normal(size=(n, 5))[who] + rng.normal(0, 0.01, (len(who), 5))
    frame = pd.DataFrame(x).add_prefix("f").assign(**{name: who})
    return frame.assign(label=rng.integers(2, size=n)[who])


def train(command, frame, *flags):
    frame.to_csv("data.csv", index=False)
    flags = "--data=data.csv", "--out=run", "--overwrite", *flags
    status, _, err = command("train", "--learner=neighbours", *flags)
    assert status == 0, err
    return json.loads(Path("run/metrics.json").read_bytes())["test_error"], err


def test_a_model_that_knows_patients_by_heart_gets_no_credit(command, rng):
    error, err = train(command, visits(rng, "patient_id"))
    assert error > 0.3 and "(38 whole groups by 'patient_id')" in err
    assert train(command, visits(rng, "who"), "--group=who")[0] > 0.3
    assert jaxmargin.load("run/model.npz").schema.names == tuple(
        f"f{j}" for j in range(5)
    )
    assert train(command, visits(rng, "patient_id"), "--group=none")[0] == 0
    error, err = train(command, visits(rng, "day"), "--time=day")
    assert error > 0.3 and "304 test rows (the latest)" in err


def test_nor_does_one_that_knows_copies(command, rng):
    frame = visits(rng, "who", 400).drop(columns="who")[::8]
    error, err = train(command, pd.concat([frame] * 3))
    assert error > 0.35 and "800 rows are copies" in err


def test_a_guarantee_by_time_says_what_it_assumes(command, rng):
    flags = "--learner=qp", "--time=day", "--guarantee=0.9"
    assert "assumes no drift" in train(command, visits(rng, "day"), *flags)[1]


def test_test_rows_that_training_saw_are_counted(command, rng):
    frame = visits(rng, "patient_id")
    frame[1140:].to_csv("test.csv", index=False)
    _, err = train(command, frame[:1150], "--test_data=test.csv")
    assert "10 of the 60 test rows are also training rows" in err
    assert "12 of the 60 test rows share their 'patient_id'" in err


def test_a_column_that_gives_the_label_away_is_named(command, rng):
    y = np.sort(rng.integers(3, size=400))
    frame = pd.DataFrame({"refund": rng.random(400) + y, "flat": 1.0})
    frame["code"] = [f"c{n}" for n in 3 * rng.integers(20, size=400) + y]
    frame["useful"], frame["label"] = rng.normal(2 * y), y
    _, err = train(command, frame)
    named = [line.split("'")[1] for line in err.splitlines() if "by itself" in line]
    assert named == ["refund", "code"]


def test_a_sweeps_winner_rejects_new_patients_and_train_repeats_it(command, rng):
    visits(rng, "who", 60).to_csv("data.csv", index=False)
    flags = "--data=data.csv --group=who --target_error=0.1 --theta=0.1 --epochs=20"
    assert command("sweep", *flags.split(), "--out=run")[0] == 0
    assert command("tvq", "--flagfile=run/best_flags.txt", "--out=again")[0] == 0
    new = visits(rng, "who", 300)[::8]
    models = [jaxmargin.load(f"{out}/model.npz") for out in ("run", "again")]
    assert json.loads(Path("run/metrics.json").read_bytes())["test_rejected"] > 0.5
    assert models[0].rejected(new).mean() > 0.7
    np.testing.assert_array_equal(*(model.predict_proba(new) for model in models))


def test_a_trees_bounds_count_groups(command, rng):
    frame = visits(rng, "patient_id")
    frame["label"] = frame.f0 > 0
    frame.assign(f0=frame.f0 + 9 * frame.label).to_csv("data.csv", index=False)
    assert command("tree", "--data=data.csv", "--out=run")[0] == 0
    bounds = json.loads(Path("run/metrics.json").read_bytes())["bounds"]
    assert bounds["holdout"]["value"] == pytest.approx(1 - 0.05 ** (1 / 38))
    assert bounds["plane"]["reason"] == "it needs independent rows"


def test_the_training_error_is_that_of_the_rows_as_they_were_read(command, rng):
    y = np.arange(200) % 2
    frame = pd.DataFrame({"a": rng.random(200) + y, "b": 1e-3 * rng.random(200) + y})
    frame.loc[0, "a"] = 9999
    flags = "--learner=qp", "--C=inf", "--test_fraction=0"
    assert "limits 1 wild" in train(command, frame.assign(y=y), *flags)[1]
    wrong = jaxmargin.load("run/model.npz").predict(frame) != y
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    assert metrics["train_error"] == wrong.mean()
