"""What commit 88d596b released still works: its names, flags, seeds, runs and pickles.

The files in 88d596b/ were written by running this file as a script with that commit
installed. Never write them again; a later release gets a folder of its own.
"""

import contextlib
import dataclasses
import importlib
import inspect
import json
import pickle
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA

import jaxmargin
from jaxmargin import estimators, io, sweep
from jaxmargin.experiments import launcher
from jaxmargin.io.migrations import EARLIER_SETTINGS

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
# The changelog lists these.
NEW_DEFAULTS = {("jaxmargin.estimators.HebbianPCA", "rule")}
# Between them, these hold out rows to calibrate and to prune.
ESTIMATORS = {
    "tvq": lambda: estimators.TVQClassifier(epochs=3, random_state=5),
    "tree": lambda: estimators.MarginTreeClassifier(random_state=5),
    "oc1": lambda: estimators.MarginTreeClassifier("fat", 5, restarts=0),
    "planes": estimators.MaxMarginClassifier,
    "pca": lambda: estimators.HebbianPCA(2, epochs=30, random_state=5),
}


def public_signatures():
    found, due = {}, ["jaxmargin", "jaxmargin.estimators", "jaxmargin.plots"]
    while due:
        module = importlib.import_module(due.pop())
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.ismodule(value):
                due.append(path)
                continue
            found[path] = arguments(value)
            for member in dir(value) if type(value) is type else ():
                if not member.startswith("_") and callable(
                    inner := getattr(value, member, None)
                ):
                    found[f"{path}.{member}"] = arguments(inner)
    return found


def arguments(value):
    """Each argument's place, if it may be given by place, and any plain default."""
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        p.name: [
            i if p.kind <= p.POSITIONAL_OR_KEYWORD else None,
            "required" if p.default is p.empty else plain(p.default),
        ]
        for i, p in enumerate(parameters)
    }


def plain(default):
    simple = default is None or isinstance(default, int | float | str | tuple)
    return repr(default) if simple else "an object"


def script_flags(script):
    options = importlib.import_module(f"jaxmargin.experiments.{script}").Options
    return {field.name: plain(field.default) for field in dataclasses.fields(options)}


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


def fitted(name):
    return ESTIMATORS[name]().fit(X if name == "pca" else FRAME, Y)


def python_sweep(checkpoint=None):
    """With settings that only `tangent.configure` has."""
    settings = sweep.grid(replicas=[0, 1], forget=[False, True], epochs=4)
    folds = io.make_folds(X, Y, n_folds=2)
    learner = sweep.LEARNERS["tvq"]
    return sweep.run(
        learner, folds, settings, halving=2, checkpoint=checkpoint, keep_states=True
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


def test_public_names_keep_their_arguments():
    now = public_signatures()
    for path, before in released("signatures").items():
        for name, (place, default) in before.items():
            assert place in (None, now[path][name][0]), (path, name)
            if (path, name) not in NEW_DEFAULTS:
                assert default in ("required", now[path][name][1]), (path, name)
        for name in now[path].keys() - before.keys():
            assert now[path][name][1] != "required", (path, name)


def test_scripts_keep_their_flags_and_defaults():
    for script, before in released("flags").items():
        assert before.items() <= script_flags(script).items(), script


def test_a_seed_picks_the_same_rows():
    assert picked_rows() == released("rows")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickled_estimator_answers_and_fits_as_it_did(name):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    assert estimator.get_params() == ESTIMATORS[name]().get_params()
    earlier = EARLIER_SETTINGS.get(getattr(estimator, "_learner", None), {})
    again = clone(estimator).set_params(**earlier).fit(X if name == "pca" else FRAME, Y)
    expected = np.array(released(name))
    tolerance = np.full(expected.shape, 2e-3)
    if (
        name == "pca"
    ):  # That release's partial_fit gave the latest rows too much weight.
        expected[:, 2:] = PCA(2).fit(np.vstack([X, X[::3]])).transform(X[::10])
        tolerance[:, 2:] = 5e-3  # Of the first rows, it knows only two axes.
    # The default tree has since learnt to divide its leaves for their probabilities.
    for each in (estimator,) if name == "tree" else (estimator, again):
        found = answers(each)
        if name != "pca":  # A radius may tighten, and never shrinks.
            from handmade import quick_radius  # The release runs this file too.

            assert (found[:, -1] > expected[:, -1] - tolerance[:, -1]).all()
            found[:, -1] = quick_radius(each.classifier_, FRAME[::10])
        np.testing.assert_array_less(abs(found - expected), tolerance)
    if name == "tree":
        assert np.mean(again.predict(FRAME) == estimator.predict(FRAME)) > 0.97


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_run_ends_as_it_would_have(name, command, refused, monkeypatch):
    monkeypatch.setattr(
        f"jaxmargin.experiments.{name.split('_')[0]}._draw", mock.Mock()
    )
    save_arrays()
    Path("run").mkdir()
    shutil.copy(FOLDER / f"{name}.checkpoint.npz", "run/checkpoint.npz")
    again = *RUNS[name].split(), "--out=run", "--resume", "--checkpoint_seconds=0"
    assert "--seed was 0 and is now 1" in refused(*again, "--seed=1")
    if name == "tvq":  # Today's format must remember where the run began.
        with counting_saves(1):
            assert command(*again)[0] == 130
    with counting_saves() as saves:
        assert command(*again)[0] == 0
    if not name.startswith("sweep"):  # A sweep's saves depend on the number of cores.
        assert len(saves) == released(f"{name} metrics")["epochs"] - 3 - (name == "tvq")

    ends = jaxmargin.load("run/model.npz"), jaxmargin.load(FOLDER / f"{name}.npz")
    for found, expected in zip(*(jax.tree.leaves(e.model) for e in ends), strict=True):
        np.testing.assert_allclose(found, expected, rtol=2e-3, atol=2e-3)
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    for entry, expected in released(f"{name} metrics").items():
        if "seconds" not in entry and entry not in ("best_script", "residual"):
            leaves = jax.tree.leaves(metrics[entry]), jax.tree.leaves(expected)
            assert leaves[0] == pytest.approx(leaves[1], abs=2e-3), entry


def test_an_interrupted_sweep_from_python_ends_as_it_would_have(tmp_path):
    path = shutil.copy(FOLDER / "python_sweep.checkpoint.npz", tmp_path)
    found = centroids(python_sweep(io.Checkpoint(path)))
    np.testing.assert_allclose(found, released("python sweep"), atol=2e-3)


@contextlib.contextmanager
def counting_saves(most=None):
    saves, save = [], io.Checkpoint.save

    def counted(checkpoint, state):
        saves.append(save(checkpoint, state))
        if len(saves) == most:
            raise KeyboardInterrupt

    with mock.patch.object(io.Checkpoint, "save", counted):
        yield saves


def write_fixtures():
    FOLDER.mkdir()
    found = {
        "signatures": public_signatures(),
        "flags": {script: script_flags(script) for script in launcher.SCRIPTS},
        "rows": picked_rows(),
        "python sweep": centroids(python_sweep()).round(5).tolist(),
    }
    for name in ESTIMATORS:
        estimator = fitted(name)
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        found[name] = answers(estimator).round(5).tolist()
    checkpoint = io.Checkpoint(FOLDER / "python_sweep.checkpoint.npz")
    with contextlib.suppress(KeyboardInterrupt), counting_saves(3), checkpoint:
        python_sweep(checkpoint)
    save_arrays()
    for name, line in RUNS.items():
        assert launcher.main([*line.split(), f"--out={name}"]) == 0
        shutil.copy(f"{name}/model.npz", FOLDER / f"{name}.npz")
        found[f"{name} metrics"] = json.loads(Path(name, "metrics.json").read_bytes())
        with counting_saves(3):
            assert launcher.main([*line.split(), f"--out=cut-{name}"]) == 130
        shutil.copy(f"cut-{name}/checkpoint.npz", FOLDER / f"{name}.checkpoint.npz")
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_fixtures()
