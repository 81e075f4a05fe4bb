"""What commit 38dcf50 stored still opens: model files, pickles and interrupted runs.

The files in 38dcf50/ were written by running this file as a script with that commit
installed. Never write them again; a later release gets a folder of its own.
"""

import contextlib
import dataclasses
import json
import pickle
import re
import shutil
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.naive_bayes import GaussianNB

import jaxmargin
from jaxmargin import estimators, io
from jaxmargin.estimators import LearnerClassifier, PrototypeClassifier, TVQClassifier
from jaxmargin.experiments import launcher

FOLDER = Path(__file__).resolve().parent / "38dcf50"


def noise(*shape):
    """Numbers from -1 to 1 that depend on no random generator."""
    return np.sin(np.arange(1.0, 1 + np.prod(shape)) ** 2).reshape(shape).round(3)


ROW = np.arange(240)
Y = ROW // 4 % 3
X = noise(240, 4) + np.outer(Y, [1.5, 0, -0.5, 0])
FRAME = pd.DataFrame(X).add_prefix("f").assign(soil=list("uvw") * 80, kids=ROW % 5)
IMAGES = (noise(240, 36) + 2 * (np.arange(36) % 3 == Y[:, None])).clip(0)
SIGNALS = noise(240, 2, 16) / 2 + np.sin(np.outer(1 + Y, np.arange(16) / 3))[:, None]


@jaxmargin.stored("release.shift")
def shift(row, amounts):
    return row + amounts[0]


QUICK = {"epochs": 3, "models_per_class": 1, "n_tangents": 1}
FEW = {"members": 2, "epochs": 20, "prototypes_per_class": 2, "dimensions": 4}
SURE = {"guarantee": 0.8, "target_error": 0.2}
AS_IMAGES = {"image_shape": (6, 6)}

# Each estimator, and the rows that it takes. Between them they hold every stored type
# but those in `bare_models`.
ESTIMATORS = {
    "tvq": (lambda: TVQClassifier(**QUICK), FRAME),
    "tvq_further": (lambda: TVQClassifier(**QUICK), X),
    "tvq_means": (lambda: TVQClassifier(**QUICK), X),
    "tvq_guarantee": (lambda: TVQClassifier(**QUICK, **SURE), X),
    "tvq_robust": (
        lambda: TVQClassifier(
            **QUICK, preset="robust", radius=0.1, norm=np.inf, bounds=(-9, 9), scale=2
        ),
        X,
    ),
    "tvq_images": (
        lambda: TVQClassifier(**QUICK, **AS_IMAGES, preset="accurate"),
        IMAGES,
    ),
    "tvq_signals": (lambda: TVQClassifier(**QUICK, invariance="signal"), SIGNALS),
    "prototypes": (lambda: PrototypeClassifier(**FEW), FRAME),
    "prototypes_bare": (lambda: PrototypeClassifier(**FEW, examples=0), FRAME),
    "prototypes_guarantee": (lambda: PrototypeClassifier(**FEW, **SURE), FRAME),
    "tree": (estimators.MarginTreeClassifier, FRAME),
    "planes": (lambda: estimators.MaxMarginClassifier(**SURE), FRAME),
    "lvq": (lambda: LearnerClassifier("lvq", epochs=3), X),
    "td_neuron": (lambda: LearnerClassifier("td_neuron", epochs=3, n_tangents=1), X),
    "neighbours": (lambda: LearnerClassifier("neighbours"), X),
    "two_sided_images": (
        lambda: LearnerClassifier(
            "hss",
            **AS_IMAGES,
            epochs=0,
            n_tangents=1,
            two_sided=True,
            invariance="image",
        ),
        IMAGES,
    ),
    "two_sided_signals": (
        lambda: LearnerClassifier(
            "hss", epochs=0, n_tangents=1, two_sided=True, invariance="signal"
        ),
        SIGNALS[:, 0],
    ),
    "two_sided_own": (
        lambda: LearnerClassifier(
            "hss", epochs=0, n_tangents=1, two_sided=True, invariance=shift
        ),
        X,
    ),
    "reweighted": (lambda: estimators.ReweightedClassifier(GaussianNB(), rounds=3), X),
    "pca": (lambda: estimators.HebbianPCA(2, epochs=10), X),
    "pca_further": (lambda: estimators.HebbianPCA(2, epochs=10), X),
    "pca_paper": (lambda: estimators.HebbianPCA(2, epochs=10, preset="paper"), X),
}
LEARNS_ON = "tvq", "tvq_further", "tvq_means", "pca", "pca_further", "pca_paper"

# Each is cut off at its third checkpoint. visits.csv has all that changes a split or a
# scaling today: an identifier, a row counter, copies, a wild cell and rounding noise.
RUNS = {
    "tvq": "tvq --data=visits.csv --epochs=6 --validation_fraction=0.2",
    "tvq_guarantee": "tvq --data=visits.csv --epochs=6 --guarantee=0.8",
    "gha": "gha --data=visits.csv --epochs=8 --n_components=2 --standardize",
    "gha_paper": "gha --data=iris --epochs=8 --n_components=2 --preset=paper",
    "train": "train --data=visits.csv --epochs=8 --members=2 --dimensions=4",
    "train_copies": "train --data=visits.csv --ignore=patient_id,n --learner=lvq "
    "--epochs=6",
    "sweep": "sweep --data=visits.csv --theta=0.1,0.3 --learning_rate=0.02,0.001 "
    "--epochs=4 --folds=2 --halving=2",
    "sweep_groups": "sweep --data=visits.csv --group=patient_id --learner=lvq "
    "--window=0.1,0.5 --learning_rate=0.01,0.1 --epochs=4 --folds=2 --halving=2",
}

TREE_SWEEP = "sweep --learner=tree --data=iris --rounds=0,1,2 --folds=2"


def save_visits():
    table = FRAME.iloc[ROW // 2 * 2].assign(total=np.where(ROW % 4 < 2, 0.3, 0.1 + 0.2))
    table = table.assign(patient_id=7000 + ROW // 4, n=ROW + 1, label=Y)
    table.iloc[10:12, 1] = 9999
    table.to_csv("visits.csv", index=False)


def fitted(name):
    make, rows = ESTIMATORS[name]
    if name == "tvq_means":
        return make().partial_fit(rows[:12], Y[:12])
    if name.endswith("further"):
        return make().partial_fit(rows[Y < 2], Y[Y < 2]).partial_fit(rows, Y)
    return make().fit(rows, Y)


def bare_models():
    """The types that no estimator holds."""
    data = io.Dataset(train=io.Rows(x=X, y=Y % 2), schema=io.Schema(n_features=4))
    axes = jaxmargin.fit("gha", data, n_components=4, epochs=3).predictor.model
    detector = jaxmargin.fit("detector", data, epochs=3).predictor.model
    return {
        "search": jaxmargin.visual_search.SearchModel(axes=axes, detector=detector),
        "head": jaxmargin.tangent.head.init(jax.random.key(0), 4, 3, n_tangents=1),
    }


def predictor_of(estimator):
    return getattr(estimator, "classifier_", getattr(estimator, "projector_", None))


def answers(model, rows):
    """What each method says of a few rows, for those methods that the model serves."""
    rows, found = rows[::24], {}
    if isinstance(model, jaxmargin.tangent.head.Params):
        return {"logits": jaxmargin.tangent.head.apply(model, rows).logits.tolist()}
    methods = "predict predict_proba transform rejected predict_set typicality"
    for method in [*methods.split(), "certified_radius"]:
        with contextlib.suppress(jaxmargin.InputError):
            if hasattr(model, method):
                found[method] = np.array(getattr(model, method)(rows), float).tolist()
    return found


def released(name):
    return json.loads((FOLDER / "answers.json").read_bytes())[name]


def assert_answers(model, rows, expected):
    found = answers(model, rows)
    assert expected
    for method, values in expected.items():
        np.testing.assert_allclose(found[method], values, 2e-3, 2e-3, err_msg=method)


def unpickled(name):
    with (
        mock.patch("__main__.shift", shift, create=True),
        warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning),
    ):
        return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_pickle_and_its_model_file_answer_as_they_did(name, tmp_path):
    estimator, rows = unpickled(name), ESTIMATORS[name][1]
    assert_answers(estimator, rows, released(name))
    if predictor_of(estimator) is not None:
        jaxmargin.save(tmp_path / "again.npz", jaxmargin.load(FOLDER / f"{name}.npz"))
        assert_answers(jaxmargin.load(tmp_path / "again.npz"), rows, released(name))


@pytest.mark.parametrize("name", ["search", "head"])
def test_a_bare_model_answers_as_it_did(name):
    assert_answers(jaxmargin.load(FOLDER / f"{name}.npz"), X, released(name))


@pytest.mark.parametrize("name", LEARNS_ON)
def test_a_pickle_learns_on(name):
    rows, expected = ESTIMATORS[name][1], released(f"{name} further")
    further = unpickled(name).partial_fit(rows[::3], Y[::3])
    method = "transform" if name.startswith("pca") else "predict"
    assert_answers(further, rows, {method: expected[method]})


def test_an_old_prototype_model_keeps_its_rows():
    for model in jaxmargin.load(FOLDER / "prototypes.npz"), unpickled("prototypes"):
        found = getattr(model, "classifier_", model).prototypes()
        np.testing.assert_array_equal(found.row_numbers, released("prototype rows"))


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_run_ends_as_it_would_have(name, command, interrupt, no_figures):
    save_visits()
    Path("run").mkdir()
    shutil.copy(FOLDER / f"run_{name}.checkpoint.npz", "run/checkpoint.npz")
    again = *RUNS[name].split(), "--out=run", "--resume", "--checkpoint_seconds=0"
    if name == "train":  # Saved again, it must remember where it began.
        with interrupt(1):
            assert command(*again)[0] == 130
    status, _, err = command(*again)
    assert status == 0, err

    ends = [jaxmargin.load(p) for p in ("run/model.npz", FOLDER / f"run_{name}.npz")]
    assert ends[0].schema.names == ends[1].schema.names
    # A sweep trains its lanes again by today's rules, so another setting may win.
    same_model = not name.startswith("sweep")
    assert same_model or "they are all trained again" in err
    found, expected = (
        [end.scaling.offset, end.scaling.gain]
        + jax.tree.leaves(trained(end.model)) * same_model
        for end in ends
    )
    for own, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, theirs, rtol=2e-3, atol=2e-3)
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    for entry, value in released(f"run {name}").items():
        if same_model or entry.endswith("rows"):
            assert metrics[entry] == pytest.approx(value, abs=2e-3), entry


def test_a_flag_that_has_gone_is_passed_over_only_at_its_default(command, refused):
    Path("flags.txt").write_text(
        "--class_biases=True\n--full_search=False\n--epochs=0\n"
    )
    quick = "tvq", "--data=iris", "--nofigures"
    assert command(*quick, "--flagfile=flags.txt")[0] == 0
    assert "--full_search has gone" in refused(*quick, "--full_search=True")


def as_pickled(name, **fields):
    """A copy of a record, with fields that a pickle of that release names."""
    own = vars(jaxmargin.learners.LEARNERS[name]).copy()
    own = {n: v for n, v in own.items() if n not in ("plan", "deliver", "padded")}
    found = {n: pickle.loads(f"c{path}\n.".encode()) for n, path in fields.items()}
    (record := object.__new__(jaxmargin.Learner)).__setstate__(own | found)
    return record


def test_a_pickled_copy_of_a_record_trains_as_the_record_does():
    module = "jaxmargin.learners.tvq"
    names = {n: f"{module}\n{n}" for n in ("init", "finish", "configure")}
    copy = as_pickled("tvq", recipe=f"{module}_recipe\nrecipe", **names)
    ends = (LearnerClassifier(each, **QUICK).fit(X, Y) for each in (copy, "tvq"))
    np.testing.assert_allclose(*(end.predict_proba(X) for end in ends), atol=1e-3)
    hss = as_pickled("hss", recipe="jaxmargin.learners._shared\ntwo_sided_recipe")
    assert hss.plan is jaxmargin.learners.LEARNERS["hss"].plan
    with pytest.raises(jaxmargin.InputError, match="pickled with a recipe"):
        LearnerClassifier(as_pickled("lvq", recipe="json\nloads")).fit(X, Y)


def test_a_pickled_wrapper_loses_the_settings_that_have_gone():
    old = LearnerClassifier("tvq", epochs=3, full_search=True)
    assert pickle.loads(pickle.dumps(old))._settings == {"epochs": 3}


def test_a_pickled_rule_becomes_its_preset():
    state = vars(unpickled("pca")) | {"rule": "sanger"}
    (again := estimators.HebbianPCA()).__setstate__(state)
    assert (again.preset, unpickled("pca").preset) == ("paper", "default")
    assert unpickled("pca_paper").preset == "paper"


def test_a_users_own_checkpoint_of_a_tvq_state_gets_its_first_score(tmp_path):
    data = jaxmargin.make_batch(X.astype(np.float32), Y)
    config, hyper = jaxmargin.tangent.configure(data, **QUICK)
    state = jaxmargin.tangent.tvq.init(jax.random.key(0), data, config, hyper)
    path, later = tmp_path / "c.npz", dataclasses.replace(state, step=state.step + 9)
    io.Checkpoint(path, seconds=0).save(dataclasses.replace(later, first=None))
    header = {"format": "jaxmargin checkpoint", "version": 2, "inputs": {}}
    np.savez(path, **dict(np.load(path)) | {"header": json.dumps(header)})
    found = io.Checkpoint(path).restore(state)
    assert (found.step, found.first.loss) == (9, state.first.loss)


def python_run(checkpoint=None):
    """With copies, a wild cell and rounding noise."""
    save_visits()
    dataset = io.load_data("visits.csv", ignore=["patient_id", "n"])
    split = jaxmargin.fitting.split_for("lvq", dataset, validation_fraction=0.2)
    return jaxmargin.fit("lvq", split, epochs=6, checkpoint=checkpoint).predictor


def test_an_interrupted_fit_from_python_ends_as_it_would_have(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = shutil.copy(FOLDER / "python_run.checkpoint.npz", tmp_path)
    ends = python_run(io.Checkpoint(path)), jaxmargin.load(FOLDER / "python_run.npz")
    np.testing.assert_allclose(*(end.scaling.gain for end in ends))
    np.testing.assert_allclose(*(end.model.vectors for end in ends), 2e-3, 2e-3)


def test_a_sweep_of_trees_trains_its_lanes_again(command, no_figures):
    Path("run").mkdir()
    shutil.copy(FOLDER / "tree_sweep.checkpoint.npz", "run/checkpoint.npz")
    status, _, err = command(*TREE_SWEEP.split(), "--out=run", "--resume")
    assert command(*TREE_SWEEP.split(), "--out=afresh")[0] == status == 0
    assert "they are all trained again" in err
    assert Path("run/sweep.csv").read_bytes() == Path("afresh/sweep.csv").read_bytes()


def trained(model):
    """Without what is worked out after the last epoch."""
    has_summary = hasattr(model, "summary")
    return dataclasses.replace(model, summary=None) if has_summary else model


def cut_short():
    """A context in which a run gets Ctrl-C at its third checkpoint."""
    saves, save = [], io.Checkpoint.save

    def counted(checkpoint, state):
        saves.append(save(checkpoint, state))
        if len(saves) == 3:
            raise KeyboardInterrupt

    return mock.patch.object(io.Checkpoint, "save", counted)


def write_other_runs():
    jaxmargin.save(FOLDER / "python_run.npz", python_run())
    with contextlib.suppress(KeyboardInterrupt), cut_short():
        python_run(io.Checkpoint(FOLDER / "python_run.checkpoint.npz"))
    with cut_short():
        assert launcher.main([*TREE_SWEEP.split(), "--out=trees"]) == 130
    shutil.copy("trees/checkpoint.npz", FOLDER / "tree_sweep.checkpoint.npz")


def write_fixtures():
    FOLDER.mkdir()
    found, models = {}, bare_models()
    for name, (_, rows) in ESTIMATORS.items():
        estimator = fitted(name)
        (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        found[name] = answers(estimator, rows)
        if predictor_of(estimator) is not None:
            jaxmargin.save(FOLDER / f"{name}.npz", predictor_of(estimator))
        if name in LEARNS_ON:
            further = estimator.partial_fit(rows[::3], Y[::3])
            found[f"{name} further"] = answers(further, rows)
    found["prototype rows"] = unpickled("prototypes").prototypes_.row_numbers.tolist()
    for name, model in models.items():
        jaxmargin.save(FOLDER / f"{name}.npz", model)
        found[name] = answers(model, X)
    headers = "".join(str(np.load(path)["header"]) for path in FOLDER.glob("*.npz"))
    types = set(re.findall(r'"type": "([^"]+)"', headers))
    assert types == jaxmargin._base.containers.STORED.keys(), types

    save_visits()
    for name, line in RUNS.items():
        assert launcher.main([*line.split(), f"--out={name}"]) == 0
        shutil.copy(f"{name}/model.npz", FOLDER / f"run_{name}.npz")
        metrics = json.loads(Path(name, "metrics.json").read_bytes())
        entries = r"(train|validation|test)_(rows|error)|captured_variance"
        found[f"run {name}"] = {
            entry: value
            for entry, value in metrics.items()
            if re.fullmatch(entries, entry)
        }
        with cut_short():
            assert launcher.main([*line.split(), f"--out=cut-{name}"]) == 130
        shutil.copy(f"cut-{name}/checkpoint.npz", FOLDER / f"run_{name}.checkpoint.npz")
    found = json.loads(
        json.dumps(found), parse_float=lambda text: round(float(text), 5)
    )
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in found.items())
    (FOLDER / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_fixtures()
        write_other_runs()
