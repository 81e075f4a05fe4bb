import dataclasses
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import jaxmargin
from jaxmargin import plots
from jaxmargin.experiments import tree
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.experiments.reports import guarantees
from jaxmargin.fitting import split_for

THREAT = "--radius=0.5", "--norm=inf", "--bounds=a:-50:50", "--scale=b:1000"
DATA = "--data=train.csv", "--test_data=test.csv"


@pytest.fixture
def test_rows(tmp_path):
    x, y = make_blobs(700, 3, centers=3, cluster_std=4, random_state=3)
    frame = pd.DataFrame(x * [1, 1000, 1], columns=["a", "b", "$c_$"])
    frame["label"] = np.array(["=x", "y", "z"])[y]
    frame[:600].to_csv(tmp_path / "train.csv", index=False)
    frame[600:].to_csv(tmp_path / "test.csv", index=False)
    return pd.read_csv(tmp_path / "test.csv")


def test_from_training_to_prediction(command, refused, test_rows):
    promise = "--target_error=0.15", "--guarantee=0.9"
    status, out, err = command(
        "train", "--learner=qp", *DATA, *THREAT, *promise, "--out=r"
    )
    assert status == 0 and "150 rows set aside" in err
    found = json.loads(Path("r/metrics.json").read_text(encoding="utf-8"))
    model, x, y = jaxmargin.load("r/model.npz"), test_rows.iloc[:, :3], test_rows.label
    threat = np.inf, {"a": (-50, 50)}, {"b": 1000}
    right, radius = model.predict(x) == y, model.certified_radius(x, *threat)
    anywhere = {"a": (-50, 50), "b": (None, None), "$c_$": (None, None)}
    moved = model.counterfactual(x, bounds=anywhere)
    reach = ((moved - x).abs() / [1, 1000, 1]).max(axis=1)
    assert (
        found["certified_accuracy"] == np.mean(right & (radius >= 0.5)) < right.mean()
    )
    assert found["attacked_accuracy"] == np.mean(right & (reach > 0.5))
    assert found["test_rejected"] == model.rejected(x).mean()
    line = f"Attacked accuracy at radius 0.5: {found['attacked_accuracy']:.2%}"
    assert line in out and Path("r/counterfactuals.png").exists()

    predict = "predict", "--model=r", "--data=test.csv"
    assert line in command(*predict, *THREAT, "--coverage=0.95", "--out=p.csv")[1]
    written = pd.read_csv("p.csv", keep_default_na=False)
    np.testing.assert_allclose(written.certified_radius, np.minimum(radius, 0.5))
    assert written.certified.tolist() == (radius >= 0.5).tolist()
    assert written.attacked.tolist() == (reach <= 0.5).tolist()
    sets = [" | ".join(model.classes[row]) for row in model.predict_set(x, 0.95)]
    assert written.set.tolist() == ["'" * s.startswith("=") + s for s in sets]
    assert "line 2, column 'a'" in refused(*predict, "--bounds=a:99:100")


def test_typicality_is_written(command, test_rows):
    command("train", "--learner=lvq", *DATA, "--guarantee=0.9", "--epochs=1", "--out=r")
    command("predict", "--model=r", "--data=test.csv", "--out=p.csv")
    expected = jaxmargin.load("r/model.npz").typicality(test_rows.iloc[:, :3])
    np.testing.assert_allclose(pd.read_csv("p.csv").typicality, expected)


def test_flags_are_checked_before_training(refused, test_rows, monkeypatch):
    monkeypatch.setattr(tree.jaxmargin, "fit", None)
    assert "outside the --bounds" in refused("tree", *DATA, "--bounds=0,1")
    assert "names 'd'" in refused("tvq", *DATA, "--fixed=d")
    assert "norm must be 2 or inf" in refused("train", *DATA, "--norm=1")
    assert "classifies" in refused("train", "--learner=gha", *DATA, "--radius=1")
    assert "may have shaped" in refused("tree", *DATA, "--tree=a.dt", "--guarantee=0.9")


def test_the_figure_shows_old_and_new_values(test_rows):
    x = test_rows.iloc[:, :3]
    model = jaxmargin.estimators.MaxMarginClassifier().fit(x, test_rows.label)
    moved = model.counterfactual(x[:2], fixed=["a", "b"])
    ax = plots.plot_counterfactuals(model.classifier_, x[:2], moved)
    texts = [text.get_text() for text in ax.texts]
    assert f"{x.iloc[0, 2]:.5g}\n→ {moved.iloc[0, 2]:.5g}" in texts
    assert f"{x.a[0]:.5g}" in texts


@pytest.mark.parametrize(
    "script", ["train --learner=qp", "tree", "tvq --epochs=1 --nocalibrate"]
)
def test_a_script_stores_its_terms_for_predict(command, test_rows, script, no_figures):
    assert command(*script.split(), *DATA, *THREAT, "--fixed=a", "--out=r")[0] == 0
    model, x = jaxmargin.load("r/model.npz"), test_rows.iloc[:, :3]
    plain = dataclasses.replace(model, terms=None)
    terms = {"bounds": {"a": (-50, 50)}, "scale": {"b": 1000}, "fixed": "a"}
    for flags, given in {
        "--tight": {"norm": np.inf} | terms,
        "--norm=2": terms,
        "--norm=2 --bounds=none --scale=none --fixed=": {},
    }.items():
        found = predicted(command, "test.csv", *flags.split())[0].certified_radius
        np.testing.assert_allclose(
            found.astype(float), plain.certified_radius(x, **given)
        )


def predicted(command, data, *flags):
    status, out, err = command("predict", "--model=r", f"--data={data}", *flags)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False), err


@pytest.mark.parametrize("flags", [(), ("--tight",), ("--radius=0.5",)])
def test_no_column_depends_on_the_other_rows(command, test_rows, flags):
    data = jaxmargin.io.load_data("train.csv")
    fitted = jaxmargin.fit("qp", data, guarantee=0.9, bounds={"a": (-50, 50)})
    Path("r").mkdir()
    jaxmargin.save("r/model.npz", fitted.predictor)
    rows = pd.read_csv("train.csv")
    rows.loc[[1, 599], "a"] = 99
    rows[::-1].to_csv("many.csv", index=False)
    rows[[True, False, True] + [False] * 597].to_csv("few.csv", index=False)
    many, err = predicted(command, "many.csv", "--probabilities", *flags)
    few = predicted(command, "few.csv", "--probabilities", *flags)[0]
    for name, cells in many.iloc[[-1, -3]].items():
        if name.startswith(("p_", "conf")) or (flags and "radius" in name):
            np.testing.assert_allclose(cells.astype(float), few[name].astype(float))
        else:
            assert cells.tolist() == few[name].tolist()
    assert err.count("warning: 2 row(s) lie outside the bounds") == 1
    assert (many.label != "").all() and ("see --tight" in err) == (not flags)
    for name in many.filter(regex="certified|attacked"):
        empty = np.flatnonzero(many[name] == "").tolist()
        assert empty == ([0, 598] if flags else [*range(600)])


def test_a_runs_figure_has_possible_rows_by_their_place_in_the_file(command, rng):
    frame = pd.DataFrame({"pay": rng.normal(size=120), "kids": rng.integers(0, 5, 120)})
    frame["owns"] = rng.random(120) < 0.5
    label = np.where(frame.sum(axis=1) > 2.5, "p", "q")
    frame.assign(label=np.where(np.arange(120) % 3, label, "")).to_csv("t.csv", index=0)
    run = "tree", "--data=t.csv", "--radius=0.2", "--nofigures"
    assert "of the training rows" in command(*run, "--test_fraction=0", "--out=a")[1]
    assert "of the training rows" not in command(*run, "--out=b")[1]
    split = split_for(
        "tree",
        jaxmargin.io.load_data("t.csv", drop_unlabelled=True),
        test_fraction=0.25,
    )
    model = jaxmargin.load("b/model.npz")
    drawn = guarantees.measure(model, split, GuaranteeFlags(radius=0.2)).drawn
    np.testing.assert_allclose(frame.to_numpy(float)[drawn["numbers"]], drawn["x"])
    moved = drawn["counterfactuals"]
    assert np.isin(moved[:, 1], range(5)).all() and np.isin(moved[:, 2], [0, 1]).all()
