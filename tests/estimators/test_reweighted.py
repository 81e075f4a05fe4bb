import numpy as np
import pytest
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from jaxmargin import InputError
from jaxmargin.estimators import ReweightedClassifier


def test_the_rounds_are_the_papers(iris, rng):
    (x, y), given = iris, rng.uniform(0.5, 2, 150)
    counts, losses = given.copy(), []
    for _ in range(6):
        weight = counts * given.sum() / counts.sum()
        p = GaussianNB().fit(x, y, weight).predict_proba(x)
        own = np.eye(3, dtype=bool)[y]
        margins = p[own] - np.where(own, 0, p).max(1)
        losses.append(np.average(np.maximum(0.5 - margins, 0), weights=given))
        counts += given * (margins < 0.5)
    model = ReweightedClassifier(GaussianNB(), theta=0.5, rounds=6).fit(x, y, given)
    np.testing.assert_allclose(model.loss_, losses, rtol=1e-4)
    assert np.argmin(losses) > 0
    kept = GaussianNB().fit(x, y, model.sample_weight_).predict_proba(x)
    np.testing.assert_allclose(model.predict_proba(x), kept)
    assert not np.allclose(model.sample_weight_, given)


def test_a_pipeline_without_probabilities_gains_on_text_labels(iris):
    x, y = iris[0], np.array(["a", "b", "c"])[iris[1]]
    plain = make_pipeline(StandardScaler(), RidgeClassifier())
    model = ReweightedClassifier(plain).fit(x, y)
    assert model.score(x, y) > plain.fit(x, y).score(x, y) + 0.05
    assert not hasattr(model, "predict_proba")


def test_a_wrapper_passes_the_weights_on(iris):
    voting = VotingClassifier([("only", GaussianNB())], voting="soft")
    inner, outer = (ReweightedClassifier(m).fit(*iris) for m in (GaussianNB(), voting))
    np.testing.assert_allclose(outer.loss_, inner.loss_, rtol=1e-5)


def test_a_classifier_without_weights_is_refused(iris):
    with pytest.raises(InputError, match="KNeighborsClassifier is not one"):
        ReweightedClassifier(KNeighborsClassifier()).fit(*iris)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learns_estimator_checks():
    model = ReweightedClassifier(LogisticRegression(), rounds=2)
    results = check_estimator(model, on_skip=None, on_fail=None)
    assert not {
        r["check_name"]: r["exception"] for r in results if r["status"] == "failed"
    }
