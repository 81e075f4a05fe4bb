import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA

import jaxmargin
from jaxmargin.experiments import gha
from jaxmargin.fitting import feeds

X = load_iris().data
QUICK = "--n_components=2", "--epochs=50"


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text(encoding="utf-8"))


def eigenvalues(x, weight=None):
    return np.linalg.eigvalsh(np.cov(x.T, aweights=weight, bias=True))[:-3:-1]


def test_a_table_with_a_label_and_test_rows(command):
    frame = pd.DataFrame(X, columns=list("abcd"))
    frame[:9].to_csv("new.csv", index=False)
    frame.insert(0, "kind", np.repeat(["setosa", "$x", "_y"], 50))
    frame.to_csv("t.csv", index=False)
    status, out, err = command(
        "gha", "--data=t.csv", "--test_data=new.csv", *QUICK, "--out=run"
    )
    assert status == 0
    assert "column kind is a label" in err
    assert "97.77%" in out
    assert {path.name for path in Path("run").iterdir()} == set(gha.FILES) - {
        "held_out.csv"
    }
    y = np.load("run/projections.npy")
    np.testing.assert_allclose(y, PCA(2).fit_transform(X), atol=0.01)
    np.testing.assert_allclose(np.load("run/test_projections.npy"), y[:9])
    np.testing.assert_allclose(jaxmargin.load("run/model.npz").transform(X), y)
    kept = np.sum(y[:9] ** 2) / np.sum((X[:9] - X.mean(0)) ** 2)
    assert metrics("run")["test_captured_variance"] == pytest.approx(kept)


def test_a_file_streams_with_a_short_last_chunk_and_repeats(
    command, monkeypatch, no_figures
):
    monkeypatch.setattr(feeds, "CHUNK_ROWS", 64)
    np.save("x.npy", X)
    assert command("gha", "--data=x.npy", *QUICK, "--out=run")[0] == 0
    assert command("gha", "--flagfile=run/flags.txt", "--out=again")[0] == 0
    np.testing.assert_allclose(metrics("run")["eigenvalues"], eigenvalues(X), 1e-3)
    assert metrics("again")["eigenvalues"] == metrics("run")["eigenvalues"]


def test_weights_standardising_and_a_missing_value(command, rng, no_figures):
    x, weight = X.copy(), rng.integers(1, 4, len(X))
    x[3, 1] = np.nan
    np.savez("d.npz", x=x, y=np.zeros(len(x)), w=weight)
    flags = "--data=d.npz", "--weight=w", "--standardize", "--out=run"
    assert "training mean" in command("gha", *flags, *QUICK)[2]
    repeated = x.repeat(weight, 0)
    z = np.nan_to_num((x - np.nanmean(repeated, 0)) / np.nanstd(repeated, 0))
    found = metrics("run")["eigenvalues"]
    np.testing.assert_allclose(found, eigenvalues(z, weight), rtol=1e-3)


@pytest.mark.parametrize(
    ("x", "flags", "message"),
    [
        (X[:3], ["--n_components=4"], "the data has 3 row"),
        (X * [1, np.inf, 1, 1], QUICK, "row 0, column 1: the value is infinite"),
        (X * 0 + 5, QUICK, "every feature is constant"),
        (X, [*QUICK, "--preset=paper", "--learning_rate=2.5e5"], "diverged"),
        (X, ["--preset=fast"], "default, paper"),
        (X, ["--image_shape=3x3"], "4 features"),
    ],
)
def test_a_failed_run_says_why_and_leaves_no_model(x, flags, message, refused):
    np.save("x.npy", x)
    assert message in refused("gha", "--data=x.npy", "--out=run", *flags)
    assert not list(Path().rglob("model.npz"))
