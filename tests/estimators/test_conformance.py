"""What every classifier owes: scikit-learn's protocol, and sound probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from jaxmargin import InputError, load, save
from jaxmargin.estimators import (
    HebbianPCA,
    LearnerClassifier,
    MarginTreeClassifier,
    MaxMarginClassifier,
    PrototypeClassifier,
    TVQClassifier,
)
from jaxmargin.learners import LEARNERS

X, Y = load_iris(return_X_y=True)
RANDOM = "its random batches or folds differ between a weight of 2 and two copies"
CLASSIFIERS = [
    # Trials are most of a fit's work, and short ones still compare and calibrate.
    TVQClassifier(epochs=100, trial_epochs=3),
    MarginTreeClassifier(),
    MaxMarginClassifier(),
    PrototypeClassifier(members=1, epochs=30),
]
each = pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda m: type(m).__name__)


@pytest.mark.parametrize(
    ("estimator", "learner"),
    [
        (PrototypeClassifier, "prototypes"),
        (TVQClassifier, "tvq"),
        (MarginTreeClassifier, "tree"),
        (MaxMarginClassifier, "qp"),
        (HebbianPCA, "gha"),
    ],
)
def test_an_estimator_spells_out_its_learners_settings(estimator, learner):
    of_the_data = {"class_weight", "scaling", "validation_fraction", "image_shape"}
    found = estimator().get_params()
    found = {n: found[n] for n in found.keys() - of_the_data - {"random_state"}}
    expected = vars(LEARNERS[learner].settings())
    if learner == "tree":
        expected["prune"] = True  # This is what None stands for.
    if learner != "gha":
        unasked = {"target_error": None, "guarantee": None, "calibration_fraction": 0}
        expected = unasked | {"costs": None} | expected
    found.pop("fixed", None)  # The model keeps it, and training does not use it.
    assert found == expected


@pytest.mark.parametrize(
    "model",
    [*CLASSIFIERS, LearnerClassifier("qp")],
    ids=lambda m: type(m).__name__,
)
@pytest.mark.filterwarnings("ignore::jaxmargin.TrainingWarning")
def test_scikit_learns_estimator_checks(model):
    expected = {}
    if not isinstance(model, MaxMarginClassifier | LearnerClassifier):
        expected = {
            f"check_sample_weight_equivalence_on_{kind}_data": RANDOM
            for kind in ("dense", "sparse")
        }
    results = check_estimator(
        model, expected_failed_checks=expected, on_skip=None, on_fail=None
    )
    failed = {
        r["check_name"]: r["exception"] for r in results if r["status"] == "failed"
    }
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 45


@each
def test_a_frame_with_categories_gaps_and_weights(model, rng):
    frame = pd.DataFrame(X[:, 2:], columns=["length", "width"]).astype("Float64")
    frame["soil"] = pd.Categorical(rng.choice(["clay", "sand"], 150))
    frame.iloc[::17, 0] = None
    y = pd.Series(np.array(["a", "b", "c"])[Y])
    fitted = clone(model).fit(frame, y, sample_weight=pd.Series(rng.uniform(1, 2, 150)))
    copy = pickle.loads(pickle.dumps(fitted))
    assert copy.score(frame, y) > 0.9
    assert copy.feature_names_in_.tolist() == ["length", "width", "soil"]
    np.testing.assert_array_equal(
        copy.predict_proba(frame), fitted.predict_proba(frame)
    )
    assert (copy.certified_radius(frame[:20]) >= 0).all()
    with pytest.warns(UserWarning, match=r"did not see \(peat\)"):
        copy.predict(frame.assign(soil="peat"))


@each
def test_a_pipeline_in_a_grid_search(model):
    pipeline = make_pipeline(HebbianPCA(3), clone(model))
    search = GridSearchCV(
        pipeline,
        {"hebbianpca__epochs": [20, 30]},  # A size would compile every program again.
        cv=2,
        error_score="raise",
        refit=False,
    )
    assert search.fit(X, Y.astype(str)).best_score_ > 0.88


@each
def test_rare_and_weightless_classes_get_a_column_and_the_largest_wins(model, rng):
    y, weight = Y.copy(), np.ones(150)
    y[0], y[-3:], weight[-3:] = 3, 4, 0
    fitted = clone(model).fit(X, y, sample_weight=weight)
    rows = np.concatenate([X, rng.normal(4, 3, (200, 4)), 1e6 * X[:5]])
    probabilities = fitted.predict_proba(rows)
    assert probabilities.shape == (355, 5) and not probabilities[:, 4].any()
    np.testing.assert_allclose(probabilities.sum(1), 1, rtol=1e-5)
    np.testing.assert_array_equal(probabilities.argmax(1), fitted.predict(rows))
    rows[7, 2] = np.inf
    with pytest.raises(InputError, match="row 7, column 2"):
        fitted.predict(rows)


@each
@pytest.mark.parametrize("labels", [[3, 7], [-1, 1], ["no", "yes"], [False, True]])
def test_labels_come_back_as_given_from_a_file(model, labels, tmp_path):
    y = np.array(labels)[Y[:100]]
    save(tmp_path / "model", clone(model).fit(X[:100], y).classifier_)
    found = load(tmp_path / "model").predict(X[:100])
    assert found.dtype == y.dtype and found.tolist() == y.tolist()


def test_a_planes_probabilities_are_close_to_logistic_regressions(rng):
    y = np.arange(1000) % 2
    x = rng.normal(size=(1000, 2)) + y[:, None]
    ours = MaxMarginClassifier().fit(x, y).predict_proba(x)
    assert np.abs(ours - LogisticRegression().fit(x, y).predict_proba(x)).mean() < 0.02
