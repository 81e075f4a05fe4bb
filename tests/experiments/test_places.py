"""A row has one number everywhere, and no script writes over what it reads."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxmargin
from jaxmargin.estimators import MaxMarginClassifier

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(96, 3)).round(3), columns=["a", "b", "c"])
FRAME["label"] = np.where(FRAME.a + RNG.normal(size=96) > 0.7, "up", "down")
TVQ = "tvq", "--epochs=2", "--nocalibrate", "--max_replicas=3", "--out=run"


@pytest.fixture
def figures(monkeypatch):
    """The axes of each figure that is saved, by its name. None is drawn."""
    saved = {}

    def save(figure, path):
        saved[path.stem] = figure.axes[0]

    monkeypatch.setattr("jaxmargin.plots.axes.save_figure", save)
    return saved


def with_holes(frame, name):
    """Writes a file whose first rows are blank or have no label."""
    frame = frame.copy()
    frame.iloc[[1, 2]] = None
    frame.iloc[3:8, -1] = None
    frame.to_csv(name, index=False)


def assert_is_the_files_row(ax, name):
    row, line = map(int, re.search(r"row (\d+), line (\d+)", ax.get_xlabel()).groups())
    shown = dict(label.get_text().split(" = ") for label in ax.get_yticklabels())
    assert float(shown["b"]) == pytest.approx(pd.read_csv(name).b[row], abs=1e-4)
    written = Path(name).read_text().splitlines()[line - 1].split(",")[1]
    assert float(shown["b"]) == pytest.approx(float(written), abs=1e-4)


@pytest.mark.parametrize("flag", ["--seed=0", "--test_fraction=0", "--test_data=u.csv"])
def test_a_figure_names_the_files_own_row(flag, command, figures):
    with_holes(FRAME, "t.csv")
    with_holes(FRAME[::-2], "u.csv")
    assert command(*TVQ, "--data=t.csv", flag)[0] == 0
    assert_is_the_files_row(
        figures["explanations"], "u.csv" if "u.csv" in flag else "t.csv"
    )
    assert command("predict", "--model=run", "--data=u.csv", "--explain=why")[0] == 0
    assert_is_the_files_row(figures["explanations"], "u.csv")


def test_a_streamed_run_names_the_arrays_own_row(command, figures, monkeypatch):
    monkeypatch.setattr("jaxmargin.fitting.splits.SAMPLE_ROWS", 16)
    x = FRAME.iloc[:, :3].to_numpy()
    np.save("x.npy", x)
    np.save("y.npy", (FRAME.label == "up").to_numpy(int))
    assert command(*TVQ, "--data=x.npy", "--label=y.npy", "--stream")[0] == 0
    ax = figures["explanations"]
    shown = dict(label.get_text().split(" = ") for label in ax.get_yticklabels())
    row = int(re.search(r"row (\d+)", ax.get_xlabel())[1])
    assert float(shown["x[1]"]) == pytest.approx(x[row, 1], abs=1e-4)


def test_like_names_in_the_metrics_have_one_value(command, figures):
    FRAME.to_csv("t.csv", index=False)
    flags = "--data=t.csv", "--members=2", "--class_weight=balanced", "--out=run"
    assert command("train", *flags)[0] == 0
    found = json.loads(Path("run/metrics.json").read_bytes())
    assert {"train.error_in_training", "test.error"} <= found["history"].keys()
    for part in "train", "test":
        for name in "error", "log_loss":
            final = found[f"{part}_{name}"]
            assert found["scores"][part][name] == final
            curve = found["history"].get(f"{part}.{name}", [final])
            assert curve[-1] == pytest.approx(final, abs=1e-4)


@pytest.mark.parametrize(
    "line",
    [
        "predict --data=t.csv --out=t.csv",
        "predict --data=t.csv --out=run/../run/model.npz",
        "predict --data=link.csv --out=t.csv",
        "predict --data=t.csv --out=hard.csv",
        "predict --data=t.csv --out=there/model.npz",
        "predict --data=run/explanations.csv --explain=there",
        "predict --data=t.csv --explain=run --out=there/explanations.csv",
        "predict --data=x.npy --label=y.npy --out=y.npy",
        "predict --data=pictures --out=pictures/cat/1.png",
        "export --out=there/model.npz",
    ],
)
def test_overwrite_spares_the_inputs(line, refused):
    model = MaxMarginClassifier().fit(FRAME.iloc[:, :3], FRAME.label)
    jaxmargin.save("run/model.npz", model.classifier_)
    Path("pictures/cat").mkdir(parents=True)
    for name in "t.csv", "run/explanations.csv", "x.npy", "y.npy", "pictures/cat/1.png":
        FRAME.to_csv(name, index=False)
    Path("link.csv").symlink_to("t.csv")
    Path("hard.csv").hardlink_to("t.csv")
    Path("there").symlink_to("run")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    cause = refused(*line.split(), "--model=run", "--overwrite")
    assert re.search("would replace|writes .* too|the model itself", cause)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before
