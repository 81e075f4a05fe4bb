import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.datasets import load_digits

import jaxmargin
from jaxmargin.experiments import launcher, tvq

FLOWERS = "--data=flowers.csv"


@pytest.fixture
def flowers(tmp_path, iris):
    frame = pd.DataFrame(iris[0], columns=list("abcd"))
    frame.insert(1, "kind", np.array(["setosa", "=1+1", "vir, ginica"])[iris[1]])
    frame[[*"abcd", "kind"]].to_csv(tmp_path / "flowers.csv", index=False)
    return frame


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text(encoding="utf-8"))


def test_the_main_job(command):
    status, out, err = command("tvq")
    (folder,) = Path("runs").iterdir()
    found = metrics(folder)
    assert status == 0
    assert found["test_error"] < 0.03
    assert f"{found['test_error']:.2%}" in out
    assert str(folder / "model.npz") in out
    assert "stratified split" in err
    assert "100%" in err
    written = {path.name for path in folder.iterdir()}
    drawn = {"centroids.png", "precision.png", "reliability.png", *tvq.FIGURES}
    assert written == {*tvq.scores.FILES, "report.html", *drawn} <= {*tvq.FILES}

    assert command("tvq", f"--flagfile={folder}/flags.txt", "--out=again")[0] == 0
    first, second = (jaxmargin.load(Path(f, "model.npz")) for f in (folder, "again"))
    np.testing.assert_array_equal(first.model.vectors, second.model.vectors)


def test_scores_agree_with_predict_and_scikit_learn(command, no_figures):
    x, y = load_digits(return_X_y=True)
    x = x.reshape(-1, 8, 8).astype(np.uint8)
    np.savez("d.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:], y_test=y[300:])
    command("tvq", "--data=d.npz", "--epochs=3", "--n_tangents=0", "--out=run")
    command("predict", "--model=run/model.npz", "--data=d.npz", "--out=labels.csv")
    labels, found = pd.read_csv("labels.csv")["label"], metrics("run")
    assert found["test_error"] == pytest.approx(1 - sk.accuracy_score(y[300:], labels))
    balanced = sk.balanced_accuracy_score(y[300:], labels)
    assert found["test_balanced_accuracy"] == pytest.approx(balanced)
    assert found["confusion_matrix"] == sk.confusion_matrix(y[300:], labels).tolist()
    for split, rows in (("train", 300), ("all", 1797)):
        out = command("predict", "--model=run", "--data=d.npz", f"--split={split}")[1]
        assert len(out.splitlines()) == 1 + rows


def test_a_table_from_training_to_prediction(command, refused, flowers):
    flowers.to_csv("mixed.csv", index=False)
    status, _, err = command("tvq", "--data=mixed.csv", "--label=kind", "--out=run")
    assert status == 0
    assert "4 features; 3 classes (=1+1, setosa, vir, ginica) in column 'kind'" in err

    new = flowers.loc[[0, 60, 140], list("dcba")]
    new.to_csv("new.csv", index=False)
    predict = "predict", "--model=run", "--data=new.csv", "--out=labels.csv"
    assert command(*predict, "--tight")[0] == 0
    written, classifier = pd.read_csv("labels.csv"), jaxmargin.load("run/model.npz")
    assert list(written) == ["label", "confidence", "certified_radius", "rejected"]
    assert written.label.tolist() == ["setosa", "'=1+1", "vir, ginica"]
    np.testing.assert_allclose(written.confidence, classifier.predict_proba(new).max(1))
    np.testing.assert_allclose(
        written.certified_radius, classifier.certified_radius(new)
    )
    assert not written.rejected.any()
    assert "--overwrite" in refused(*predict)

    new.loc[60, "c"] = np.nan
    new.to_csv("new.csv", index=False)
    assert "new.csv, line 3, column 'c'" in refused(*predict, "--overwrite")
    assert len(pd.read_csv("labels.csv")) == 3


@pytest.mark.parametrize(
    "flags",
    [
        "--preset=paper --start=random --reweighting=forget --scaling=shared",
        "--preset=paper --start=mean --schedule=sqrt --image_shape=2x2",
        "--start=hss --models_per_class=2 --schedule=harmonic --optimizer=rmsprop",
        "--reweighting=off --n_tangents=0 --class_weight=balanced --batch_size=999",
        "--validation_fraction=0.2 --class_weight=setosa:2 --weight=a --theta=0.2",
        "--test_data=flowers.csv --ignore=a,1 --header --decimal=.",
        "--test_fraction=0 --epochs=0 --start=kmeans --scaling=per_feature",
    ],
)
def test_every_option_value_works(flags, command, flowers, no_figures):
    assert command("tvq", FLOWERS, "--out=run", *flags.split())[0] == 0
    found = metrics("run")
    assert found["train_error"] < 0.1
    assert (found["test_error"] is None) == ("--test_fraction=0" in flags)
    repeated = Path("run/flags.txt").read_text()
    assert command("tvq", "--flagfile=run/flags.txt", "--out=again")[0] == 0
    assert Path("again/flags.txt").read_text() == repeated
    assert metrics("again")["errors_by_epoch"] == found["errors_by_epoch"]


def test_results_are_not_overwritten_silently(command, refused, flowers, no_figures):
    command("tvq", FLOWERS, "--out=run", "--seed=1")
    before = Path("run/model.npz").read_bytes()
    assert "--overwrite" in refused("tvq", FLOWERS, "--out=run")
    wild = "--learning_rate=25000", "--overwrite"
    assert "diverged" in refused("tvq", FLOWERS, "--out=run", *wild)
    assert Path("run/model.npz").read_bytes() == before
    assert command("tvq", FLOWERS, "--out=run", "--overwrite")[0] == 0
    assert Path("run/model.npz").read_bytes() != before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit", "no script 'fit'"),
        ("tvq usps", "'usps' is not a flag"),
        ("tvq --epoch=3", "Did you mean: epochs"),
        ("tvq --epochs=many", "--epochs=many"),
        ("tvq --flagfile=absent", "absent"),
        ("tvq --data=upss", "named data set (digits, usps, mnist"),
        ("tvq --label=3", "for tables"),
        ("tvq --seed=-1", "seed must"),
        ("tvq --optimizer=chain", "not an optax optimiser"),
        ("tvq --image_shape=9x9", "64 features"),
        ("tvq --class_weight=heavy", "class_weight takes"),
        ("tvq --n_tangents=64", "the limit is 63"),
        ("tvq --out=flowers.csv", "is a file"),
        (f"tvq {FLOWERS} --weight=kind", "column 'kind': 'setosa' is not a number"),
        (f"tvq {FLOWERS} --learning_rate=25000 --validation_fraction=0.2", "diverged"),
        ("predict --data=digits", "needs --model"),
        ("predict --model=absent.npz --data=digits", "no model file"),
        ("predict --model=flowers.csv --data=digits", "not a model file"),
        ("bench --only=speed", "must be one of"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_results(
    arguments, cause, refused, flowers
):
    assert cause in refused(*arguments.split())
    assert not list(Path().glob("runs/*"))


def test_help(command):
    listing = command()[1]
    for name in launcher.SCRIPTS:
        assert f"  {name}" in listing
        status, out, _ = command(name, "--help")
        assert status == 0
        assert f"jaxmargin {name}" in out
        assert ("--n_tangents" in out) == (name in ("tvq", "train", "sweep"))


def test_a_script_runs_as_a_file(tmp_path):
    done = subprocess.run(
        [sys.executable, tvq.__file__, "--data=absent"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1


def test_a_console_without_greek_letters():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    help_text = subprocess.check_output(
        [sys.executable, tvq.__file__, "--help"], env=environment
    )
    assert b"--theta" in help_text


def test_bench_writes_its_figures(command, data_folder, optimised):
    flags = "--only=tvq_full_batch", "--repeats=1", "--out=run"
    assert command("bench", *flags)[0] == 0
    found = metrics("run")["tvq_full_batch"]
    work = found["gigaflops"]["step"] * 1e9 * found["warm_step_seconds"]
    assert work == pytest.approx(4 * 7291 * 256 * 160)
