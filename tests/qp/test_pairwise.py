"""The planes of several classes: their scores, and the padding of their rows."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from jaxmargin import make_batch
from jaxmargin.estimators import MaxMarginClassifier
from jaxmargin.qp import pairwise


def test_scores_rank_rows_as_well_as_libsvms_and_give_the_prediction(rng):
    x, y = make_blobs(400, centers=4, cluster_std=4, random_state=2)
    ours, theirs = MaxMarginClassifier(scaling="none"), SVC(kernel="linear")
    scores = [model.fit(x, y).decision_function(x) for model in (ours, theirs)]
    found, expected = (roc_auc_score(np.eye(4)[y], score) for score in scores)
    assert found == pytest.approx(expected, abs=0.003)

    probes = rng.normal(x.mean(0), 10, (20_000, 2))
    graded = ours.decision_function(probes)
    second = probes @ ours.coef_.T + ours.intercept_ >= 0
    votes = np.eye(4)[np.where(second, *np.triu_indices(4, 1)[::-1])].sum(1)
    assert ((votes == votes.max(1, keepdims=True)).sum(1) > 1).any()  # Some tie.
    np.testing.assert_array_equal(graded.argmax(1), ours.predict(probes))
    np.testing.assert_array_equal(graded.round(), votes)


@pytest.mark.parametrize(
    ("n", "d", "most"),
    [(1025, 2000, 1100), (4097, 500, 5200), (65, 4, 256)],
)
def test_padding_adds_little_to_a_large_problem(n, d, most, monkeypatch):
    def stop(x, *_):
        raise LookupError(len(x))

    monkeypatch.setattr(pairwise, "solve_pair", stop)
    with pytest.raises(LookupError) as caught:
        pairwise.one_against_one(
            make_batch(np.zeros((n, d), np.float32), np.arange(n) % 2)
        )
    assert n <= caught.value.args[0] <= most
