"""The default tree on rare classes, on noise, and on rows that come in groups."""

import dataclasses
from unittest import mock

import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from jaxmargin import InputError, make_batch, trees
from jaxmargin.estimators import MarginTreeClassifier
from jaxmargin.learners import tree as record
from jaxmargin.trees import odds, pruning


@pytest.mark.parametrize(("n", "share"), [(1500, 0.1), (3000, 0.03)])
@pytest.mark.parametrize("seed", range(2))
def test_a_rare_class_is_ranked_nearly_as_by_the_true_model(n, share, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n + 5000, 6))
    risk = 0.7 * x[:, :3].sum(1) + rng.logistic(size=len(x))
    y = risk > np.quantile(risk, 1 - share)
    tree = MarginTreeClassifier().fit(x[:n], y[:n])
    peer = LogisticRegression().fit(x[:n], y[:n])
    ours, best = (model.predict_proba(x[n:])[:, 1] for model in (tree, peer))
    assert roc_auc_score(y[n:], ours) > roc_auc_score(y[n:], best) - 0.1
    assert log_loss(y[n:], ours) < 0.95 * log_loss(y[n:], np.full(5000, share))
    assert tree.score(x[n:], y[n:]) > 1 - y[n:].mean() - 0.01


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_noise_gives_a_tiny_tree(share, rng):
    x, labels = rng.normal(size=(600, 8)), rng.random((4, 600)) < share
    leaves = [trees.accurate(x, y, seed=0).n_leaves for y in labels]
    assert np.median(leaves) == 1


def test_the_gain_is_a_fall_in_log_loss(monkeypatch):
    monkeypatch.setattr(odds, "_TRUST", 1.0)
    fitted, held = 1e9 * np.array([[9, 1], [6, 4]]), np.array([[7, 2], [1, 3]])
    y, weight = [0, 1, 0, 1], held.ravel()
    before, after = (
        log_loss(y, p, sample_weight=weight, normalize=False)
        for p in ([0.25] * 4, [0.1, 0.1, 0.4, 0.4])
    )
    assert odds._gain(fitted, held) == pytest.approx(before - after)


@pytest.mark.parametrize("rare", [0, 1])
def test_planes_that_fit_a_few_wide_rows_by_chance_change_no_label(rare, rng):
    y = np.where(np.arange(200) < 24, rare, 1 - rare)
    x = rng.normal(size=(200, 30)) + 0.3 * (y == rare)[:, None]
    tree = trees.accurate(x, y, seed=0)
    assert tree.n_leaves > 1
    assert (tree.predict(x) != rare).all()


def visits(rng, patients, each=8):
    """Near copies of each patient's row, with a coin flip for the patient's label."""
    who = rng.permutation(np.arange(patients).repeat(each))
    x = rng.normal(size=(patients, 6))[who] + 0.01 * rng.normal(size=(len(who), 6))
    return x, rng.permutation(np.arange(patients) % 2)[who], 7 * who


def test_coin_flips_of_patients_teach_nothing_once_their_visits_stay_together(rng):
    x, y, who = visits(rng, 150)
    assert trees.fit(x, y, seed=0).tree.n_leaves > 10
    with jax.enable_x64(True):
        rows = make_batch(x, y)
    rows = dataclasses.replace(rows, lot=who)
    tree = record.fit(jax.random.key(0), rows, record.TreeSettings(), None)
    assert tree.n_leaves <= 2
    assert np.abs(tree.probabilities(rng.normal(size=(200, 6))) - 0.5).max() < 0.15


@pytest.mark.parametrize("preset", ["accurate", "oc1"])
@pytest.mark.parametrize("patients", [1, 2, 3, 5, 17])
def test_no_group_is_parted_however_few_there_are(preset, patients, rng):
    x, _, who = visits(rng, patients, 60)
    x[:, 0], who = rng.normal(size=len(x)), who - 7 * (patients == 3)
    y, weight = x[:, 0] > 0, np.arange(len(x)) % 9 > 0
    settings = {"restarts": 0} if preset == "oc1" else {}
    with mock.patch.object(
        pruning, "held_out_errors", wraps=pruning.held_out_errors
    ) as scored:
        found = trees.fit(x, y, weight, seed=0, preset=preset, groups=who, **settings)
    assert np.mean(found.tree.predict(x) == y) > 0.9
    assert scored.called == (patients > 1)
    for (_, rest, held, *_), _ in scored.call_args_list:
        assert len(rest) and len(held) and not {*rest.groups} & {*held.groups}
        assert held.groups.min() >= 0


def test_large_groups_of_independent_rows_hide_no_signal(rng):
    x = rng.normal(size=(900, 4))
    y = x[:, 0] + rng.logistic(size=900) > 2.5
    tree = trees.accurate(x, y, seed=0, groups=np.arange(900) % 3)
    assert roc_auc_score(y, tree.probabilities(x)[:, 1]) > 0.65


@pytest.mark.parametrize("groups", [[0, 1], [0.5, 1, 2], ["a", "b", "c"]])
def test_faulty_groups_are_refused(groups):
    with pytest.raises(InputError, match="groups must be a whole number for each of 3"):
        trees.fit(np.eye(3), [0, 1, 1], seed=0, groups=groups)
