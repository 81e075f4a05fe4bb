"""The presets, probabilities, rejection and explanations, from data to a classifier."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import jaxmargin
from jaxmargin import InputError, TrainingWarning, io, tangent
from jaxmargin.estimators import TVQClassifier
from jaxmargin.fitting.preprocess import preprocess_best

X, Y = load_digits(n_class=3, return_X_y=True)


def prepared(x, y, image_shape=None):
    schema = io.Schema(n_features=x.shape[1], image_shape=image_shape)
    return io.prepare(io.Dataset(train=io.Rows(x=x, y=y), schema=schema))


def overlapping(seed, n=3000):
    """Two Gaussians, whose log odds are twice the first feature."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    return rng.normal(size=(n, 2)) + np.outer(2 * y - 1, [1, 0]), y


def doubtful(x, y, target_error=0.05, **settings):
    estimator = TVQClassifier(1, 0, epochs=0, target_error=target_error)
    return estimator.fit(x, y, **settings)


def test_probabilities_and_rejection_hold_on_new_rows():
    estimator, (x, y) = doubtful(*overlapping(0)), overlapping(1)
    found, rejected = estimator.predict_proba(x), estimator.rejected(x)
    wrong = estimator.predict(x) != y
    assert np.abs(found[:, 1] - expit(2 * x[:, 0])).mean() < 0.02
    assert 1 - found.max(1).mean() == pytest.approx(wrong.mean(), abs=0.025)
    assert wrong.mean() > 0.13
    assert wrong[~rejected].mean() == pytest.approx(0.05, abs=0.025)
    assert rejected.mean() < 0.6


def test_a_target_out_of_reach_rejects_everything_and_says_so(rng):
    x, y = np.repeat(np.eye(2), 1500, axis=0), rng.integers(2, size=3000)
    with pytest.warns(TrainingWarning, match="every row is rejected"):
        assert doubtful(x, y).rejected(x).all()


def test_classes_of_one_row_or_no_weight_keep_their_columns():
    x, y = overlapping(0)
    y[0], y[1:9] = 2, 3
    estimator = doubtful(x, y, None, sample_weight=y != 3)
    found = estimator.predict_proba(x)
    assert found.shape == (3000, 4)
    assert not found[:, 3].any()
    np.testing.assert_allclose(found.sum(1), 1, atol=1e-6)
    np.testing.assert_array_equal(found.argmax(1), estimator.predict(x))


@pytest.mark.parametrize("n", [3000, 40_000])
def test_calibration_never_sees_a_row_that_its_model_trained_on(n):
    given = {"models_per_class": 1, "n_tangents": 0, "epochs": 0}
    fitted = jaxmargin.fit("tvq", prepared(*overlapping(0, n)), **given)
    plan, trials = fitted.plan, fitted.plan.notes
    assert fitted.details["calibration_rows"] == np.sum(trials.folds) >= 1000
    runs = [plan]  # Of many rows, the final model can spare a fold.
    if n == 3000:
        twin = dataclasses.replace(plan.settings, trial_epochs=0)
        runs = [trials.trial(twin, fold) for fold in trials.folds]
        assert np.asarray(plan.data.train.weight).all()
    for run, fold in zip(runs, trials.folds, strict=True):
        counts = jaxmargin.fitting.train(run).state.replicas.counts
        np.testing.assert_array_equal(np.asarray(counts)[:n] == 0, fold)


def test_the_accurate_preset_takes_the_size_that_does_best_on_held_out_rows(rng):
    x, y = overlapping(0)
    x[:, 0] = (x[:, 0] + 2 * y - 1) * (flip := rng.choice([-1, 1], 3000))
    x[:, 1] += 3 * flip  # XOR, which one prototype a class cannot do.
    given = {"epochs": 0, "preset": "accurate", "n_tangents": 0}
    fitted = jaxmargin.fit("tvq", prepared(x, y), **given)
    assert fitted.plan.choices["models_per_class"] > 1
    assert np.mean(fitted.predictor.predict(x) == y) > 0.9


def test_preprocessing_is_picked_by_what_tells_the_classes_apart(rng):
    y, pixels = rng.integers(2, size=200), np.indices((20, 20))
    checks = (pixels.sum(0) + y[:, None, None]) % 2 + rng.normal(size=(200, 20, 20))
    found = preprocess_best(prepared(checks.reshape(200, -1), y, (20, 20)), rng)
    assert (found.preprocessing.size, found.preprocessing.blur) == ((20, 20), 0)

    down, across = pixels[:, None] - rng.uniform(4, 15, (2, 200, 1, 1))
    tall = 1 + y[:, None, None] / 2
    spots = np.exp(-((down / tall) ** 2) - across**2)
    found = preprocess_best(prepared(spots.reshape(200, -1), y, (20, 20)), rng)
    assert found.preprocessing.align == "deskew"


def test_a_radius_goes_back_through_linear_preprocessing_only(rng):
    data = io.preprocess(prepared(200 - 9 * X, Y, (8, 8)), (4, 4), blur=0.5)
    x = np.asarray(data.train.x)
    assert np.abs(x[:, 0]).mean() < x.std()  # The white background has become 0.
    means = np.stack([x[c == Y].mean(0, keepdims=True) for c in (0, 1)])
    classifier = data.classifier(
        tangent.TangentModel(vectors=means, labels=np.arange(2))
    )
    rows = 200 - 9 * X[:64]

    def lead(rows):  # Linear in the user's pixels, and 0 on the boundary.
        seen = data.preprocessing.apply(data.scaling.apply(rows))
        return (np.asarray(seen) - means.mean((0, 1))) @ (means[1, 0] - means[0, 0])

    slope = (lead(rows[0] + 100 * np.eye(64)) - lead(rows)[0]) / 100
    exact, found = (
        np.abs(lead(rows)) / np.linalg.norm(slope),
        classifier.certified_radius(rows),
    )
    assert ((exact / 4 < found) & (found < exact)).all()
    deskewed = dataclasses.replace(data.preprocessing, align="deskew")
    classifier = dataclasses.replace(classifier, preprocessing=deskewed)
    assert np.isnan(classifier.certified_radius(rows)).all()


def test_the_robust_preset_from_training_to_explanation(command):
    wide = np.pad(X.reshape(-1, 8, 8), ((0, 0), (2, 2), (2, 2)))  # Over 128 pixels.
    np.savez(
        "d.npz", x_train=wide[:409], y_train=Y[:409], x_test=wide[409:], y_test=Y[409:]
    )
    flags = "--models_per_class=1 --n_tangents=2 --epochs=20 --target_error=0.01"
    status, out, _ = command(
        "tvq",
        "--data=d.npz",
        "--preset=robust",
        "--radius=14",
        "--out=run",
        *flags.split(),
    )
    assert status == 0
    predict = "predict --model=run --data=d.npz --explain=why --min_confidence=0.999"
    assert command(*predict.split(), "--out=labels.csv")[0] == 0
    found, written = (
        json.loads(Path("run/metrics.json").read_bytes()),
        pd.read_csv("labels.csv"),
    )
    certified = np.mean((written.label == Y[409:]) & (written.certified_radius >= 14))
    assert found["certified_accuracy"] == certified > 0.6
    assert f"{certified:.2%}" in out
    assert written.rejected.equals(written.confidence < 0.999)
    assert Path("run/certified.png").exists() and Path("why/explanations.png").exists()

    classifier, why = (
        jaxmargin.load("run/model.npz"),
        dict(np.load("why/explanations.npz")),
    )
    x = classifier.scaling.apply(wide[409:].reshape(128, -1), float)
    blank = np.asarray(classifier.preprocessing.blank)
    x -= blank
    vectors = np.asarray(classifier.model.vectors)[why["models"]]
    tangents, centroids = vectors[:, :, 1:], vectors[:, :, 0]
    nearest = centroids + np.einsum(
        "nmd,nmkd,nmke->nme", x[:, None] - centroids, tangents, tangents
    )
    expected = classifier.scaling.undo(nearest + blank).reshape(128, 2, 12, 12)
    np.testing.assert_allclose(why["reconstructions"], expected, atol=1e-3)
    np.testing.assert_allclose(why["input"], wide[409:], atol=1e-3)
    assert (why["labels"] == written.label.to_numpy()[:, None]).mean(0).tolist() == [
        1,
        0,
    ]
    assert (np.diff(why["distances"]) > 0).all()


def test_the_accurate_preset_on_images_survives_a_file(tmp_path):
    estimator = TVQClassifier(1, 2, epochs=3, image_shape=(8, 8), preset="accurate")
    estimator.set_params(calibrate=False).fit(X[:409], Y[:409])
    jaxmargin.save(tmp_path / "model.npz", estimator.classifier_)
    loaded = jaxmargin.load(tmp_path / "model.npz")
    assert estimator.score(X[409:], Y[409:]) > 0.95
    np.testing.assert_array_equal(loaded.predict(X[409:]), estimator.predict(X[409:]))
    with pytest.raises(InputError, match="row 0, column 63"):
        loaded.predict(np.where(np.arange(64) == 63, np.inf, X[409:]))
    with pytest.raises(InputError, match="no probabilities"):
        loaded.predict_proba(X[409:])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--radius=-1", "radius must"),
        ("--preset=robust --radius=1 --theta=0.2", "one or the other"),
        ("--target_error=5", "from 0 to 1"),
        ("--target_error=0.1 --nocalibrate", "needs calibration"),
        ("--warps=1 --scaling=per_feature", "warps need images"),
        ("--loss=hinge", "loss must be"),
    ],
)
def test_a_mistaken_flag_is_named(flags, cause, refused):
    assert cause in refused("tvq", *flags.split())


def test_a_brief_twin_calibrates_about_as_a_full_one_does():
    x, y = load_digits(return_X_y=True)
    brief = TVQClassifier(image_shape=(8, 8), epochs=70)
    full = TVQClassifier(image_shape=(8, 8), epochs=70, trial_epochs=70)
    chances = [m.fit(x[::2], y[::2]).predict_proba(x[1::2]) for m in (brief, full)]
    assert not np.array_equal(*chances)
    losses = [log_loss(y[1::2], each) for each in chances]
    assert losses[0] == pytest.approx(losses[1], rel=0.25)
