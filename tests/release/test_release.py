"""What commit 88d596b stored still opens, and a seed still picks the same rows.

The files in 88d596b/ were written with that commit installed, by a script that this
file's history holds. Never write them again; a later release gets a folder of its own.
"""

import json
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from handmade import quick_radius
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA

import jaxmargin
from jaxmargin import estimators, io, sweep

FOLDER = Path(__file__).resolve().parent / "88d596b"
X, Y = load_iris(return_X_y=True)
FRAME = pd.DataFrame(X).add_prefix("f").assign(soil=list("uvw") * 50)

# Each is cut off at its third checkpoint.
RUNS = {
    "tvq": "tvq --data=iris --epochs=6 --validation_fraction=0.2 --schedule=sqrt",
    "tvq_streamed": "tvq --data=x.npy --label=y.npy --stream --epochs=5 --nocalibrate",
    "gha": "gha --data=iris --epochs=8 --n_components=2 --standardize",
    "sweep": "sweep --data=iris --theta=0.1,0.3 --learning_rate=0.02,0.001 --epochs=4 "
    "--schedule=harmonic --folds=2 --halving=2",
    "sweep_lvq": "sweep --learner=lvq --data=iris --window=0.1:0.5 --samples=4 "
    "--learning_rate=0.01:0.1 --models_per_class=2 --epochs=4 --folds=2 --halving=2",
}
LATER = "best_script", "residual", "test_calibration_error"
# Between them, these hold out rows to calibrate and to prune.
ESTIMATORS = {
    "tvq": lambda: estimators.TVQClassifier(epochs=3, random_state=5),
    "tree": lambda: estimators.MarginTreeClassifier(random_state=5),
    "oc1": lambda: estimators.MarginTreeClassifier("fat", 5, restarts=0),
    "planes": estimators.MaxMarginClassifier,
    "pca": lambda: estimators.HebbianPCA(2, epochs=30, random_state=5),
}


def picked_rows():
    """The rows of each split, found from a feature that is the row's number."""
    x, y, groups = np.arange(40.0)[:, None], np.arange(40) % 7 % 3, np.arange(40) // 4
    dataset = io.Dataset(train=io.Rows(x=x, y=y), schema=io.Schema(n_features=1))
    data = io.prepare(dataset, test_fraction=0.25, validation_fraction=0.2, seed=3)
    found = {
        part: data.scaling.undo(np.asarray(getattr(data, part).x)).round().ravel()
        for part in ("train", "validation", "test")
    }
    for name, settings in {
        "folds": {"n_folds": 3},
        "fraction": {"fraction": 0.3},
        "grouped folds": {"n_folds": 3, "groups": groups},
        "grouped fraction": {"fraction": 0.3, "groups": groups},
    }.items():
        folds = io.make_folds(x, y, weight=1 + x[:, 0], seed=3, dtype=float, **settings)
        for i, (_, held) in enumerate(folds):
            found[f"{name} {i}"] = np.asarray(held.weight) - 1
    return {name: rows.astype(int).tolist() for name, rows in found.items()}


def answers(estimator):
    if isinstance(estimator, estimators.HebbianPCA):
        before = estimator.transform(X[::10])
        return np.c_[before, estimator.partial_fit(X[::3]).transform(X[::10])]
    rows = FRAME[::10]
    return np.c_[estimator.predict_proba(rows), estimator.certified_radius(rows)]


def python_sweep(checkpoint=None):
    """That release had `forget=[False, True]`."""
    settings = sweep.grid(replicas=[0, 1], reweighting=["counts", "forget"], epochs=4)
    folds = io.make_folds(X, Y, n_folds=2)
    return sweep.run(
        "tvq", folds, settings, halving=2, checkpoint=checkpoint, keep_states=True
    )


def centroids(results):
    return np.array([state.model.centroids for state in results.states.values()])


def save_arrays():
    """Enough rows that a streamed run starts from a sample of them."""
    row = np.arange(22_000)
    noise = (row[:, None] * [7, 11, 13, 17] % 101 - 50) / 128
    np.save("x.npy", (X[row % 150] + noise).astype(np.float32))
    np.save("y.npy", Y[row % 150])


def released(name):
    return json.loads((FOLDER / "answers.json").read_bytes())[name]


def test_a_seed_picks_the_same_rows():
    assert picked_rows() == released("rows")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_answers_and_fits_as_it_did(name):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    assert estimator.get_params() == ESTIMATORS[name]().get_params()
    earlier = {"shrinkage": 0.0} if name == "oc1" else {}
    again = clone(estimator).set_params(**earlier).fit(X if name == "pca" else FRAME, Y)
    expected = np.array(released(name))
    tolerance = np.full(expected.shape, 2e-3)
    if (
        name == "pca"
    ):  # That release's partial_fit gave the latest rows too much weight.
        expected[:, 2:] = PCA(2).fit(np.vstack([X, X[::3]])).transform(X[::10])
        tolerance[:, 2:] = 5e-3  # Of the first rows, it knows only two axes.
    # The default tree and TVQ have since changed how they find their probabilities.
    for each in (estimator,) if name in ("tree", "tvq") else (estimator, again):
        found = answers(each)
        if name != "pca":  # A radius may tighten, and never shrinks.
            assert (found[:, -1] > expected[:, -1] - tolerance[:, -1]).all()
            found[:, -1] = quick_radius(each.classifier_, FRAME[::10])
        np.testing.assert_array_less(abs(found - expected), tolerance)
    if name in ("tree", "tvq"):
        assert np.mean(again.predict(FRAME) == estimator.predict(FRAME)) > 0.97


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_run_ends_as_it_would_have(
    name, command, refused, interrupt, no_figures
):
    save_arrays()
    Path("run").mkdir()
    shutil.copy(FOLDER / f"{name}.checkpoint.npz", "run/checkpoint.npz")
    again = *RUNS[name].split(), "--out=run", "--resume", "--checkpoint_seconds=0"
    assert "--seed was 0 and is now 1" in refused(*again, "--seed=1")
    if name == "tvq":  # Today's format must remember where the run began.
        with interrupt(1):
            assert command(*again)[0] == 130
    with interrupt(None) as saves:
        assert command(*again)[0] == 0
    if not name.startswith("sweep"):  # A sweep's saves depend on the number of cores.
        assert len(saves) == released(f"{name} metrics")["epochs"] - 3 - (name == "tvq")

    ends = jaxmargin.load("run/model.npz"), jaxmargin.load(FOLDER / f"{name}.npz")
    # Calibration comes after the last epoch, and follows today's code.
    leaves = (jax.tree.leaves(getattr(e.model, "vectors", e.model)) for e in ends)
    for found, expected in zip(*leaves, strict=True):
        if (
            name == "sweep"
        ):  # Its lanes start again, and a tangent may point either way.
            found = np.array(found)
            found[:, 1:] *= np.sign(np.sum(found * expected, 2, keepdims=True))[:, 1:]
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    for entry, expected in released(f"{name} metrics").items():
        if "seconds" not in entry and entry not in LATER:
            leaves = jax.tree.leaves(metrics[entry]), jax.tree.leaves(expected)
            assert leaves[0] == pytest.approx(leaves[1], abs=2e-3), entry


def test_an_interrupted_sweep_from_python_ends_as_it_would_have(tmp_path):
    path = shutil.copy(FOLDER / "python_sweep.checkpoint.npz", tmp_path)
    with pytest.warns(jaxmargin.TrainingWarning, match="all trained again"):
        found = centroids(python_sweep(io.Checkpoint(path)))
    np.testing.assert_allclose(found, released("python sweep"), atol=2e-3)
