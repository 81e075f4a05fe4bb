"""No training row can be read from what a default fit leaves behind."""

import dataclasses
import io
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import jaxmargin
from jaxmargin import estimators
from jaxmargin.estimators import LearnerClassifier, PrototypeClassifier, TVQClassifier
from jaxmargin.learners.tvq import rehearsal
from jaxmargin.tangent import make_model

RNG = np.random.default_rng(0)
Y = np.arange(128) % 2
X = (RNG.normal(size=(128, 6)) + 1.2 * Y[:, None]).round(3)
X[:4] += 8 * np.eye(6)[:4]  # Clustering gives each of these a cluster of its own.
FEW = {"members": 2, "epochs": 40}
OLD_MODEL = Path(__file__).resolve().parent / "release/38dcf50/prototypes.npz"


def arrays_in(value):
    """Every array that pickling comes across."""
    found = []

    class Spy(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, np.ndarray | jax.Array):
                found.append(np.asarray(item))

    Spy(io.BytesIO()).dump(value)
    return found


def rows_in(model, x):
    """The positions of the rows of `x` that the model holds, raw or scaled."""
    own = getattr(model, "classifier_", None) or model.projector_
    held = [
        a.reshape(-1, x.shape[1])
        for a in arrays_in(model)
        if a.dtype.kind == "f" and a.shape[-1:] == x.shape[1:]
    ]
    gaps = [cdist(rows, np.vstack(held)) for rows in (x, own.scaling.apply(x))]
    return np.flatnonzero((np.hstack(gaps) < 0.01).any(1))


@pytest.mark.parametrize(
    "model",
    [
        PrototypeClassifier(**FEW),
        TVQClassifier(4, 0, epochs=0, calibrate=False, max_replicas=3),
        LearnerClassifier("lvq", epochs=1),
        estimators.MaxMarginClassifier(),
        estimators.HebbianPCA(2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_pickle_holds_no_row(model):
    assert not rows_in(model.fit(X, Y), X).size


def test_examples_are_kept_on_request_and_have_their_class():
    model = PrototypeClassifier(**FEW, examples=2).fit(X, Y)
    found = model.prototypes_
    np.testing.assert_array_equal(rows_in(model, X), np.unique(found.row_numbers))
    np.testing.assert_allclose(found.rows, X[found.row_numbers])
    np.testing.assert_array_equal(model.predict(found.rows[:, 0]), found.labels)


def test_copies_count_once_and_a_tiny_class_is_not_described():
    # Class 1 is 12 rows, one of them written 50 times. Class 2 is copies of two rows.
    x = np.r_[X[Y == 0], X[Y == 1][[*range(12), *[5] * 50]] + 3, [X[9] - 6, X[11] - 6]]
    y = np.repeat([0, 1, 2], [64, 62, 2])
    model = PrototypeClassifier(**FEW).fit(x, y)
    found = model.prototypes_
    assert not rows_in(model, x).size
    assert set(found.counts[found.labels == 1]) == {12}
    np.testing.assert_array_equal(found.described, found.labels < 2)
    middle = np.median(x[64:76], axis=0)
    np.testing.assert_allclose(found.typical[found.labels == 1], [middle] * 2)


def test_a_median_that_is_a_real_row_is_not_shown():
    # In class 1, most rows have the value 9 in each column, and one row has it in all.
    x = np.r_[X[Y == 0], 9 + np.vstack([np.eye(6) * k for k in range(1, 11)]) / 7]
    x, y = (
        np.r_[x, np.full((1, 6), 9), X[Y == 0][:3] - 1],
        np.repeat([0, 1, 0], [64, 61, 3]),
    )
    model = PrototypeClassifier(**FEW).fit(x, y)
    found = model.prototypes_
    assert cdist(found.typical[found.described], x).min() > 0.01


def test_a_group_covers_ten_owners():
    model = PrototypeClassifier(**FEW)
    assert len(model.fit(X, Y).prototypes_.counts) > 4
    groups = model.fit(X, Y, groups=np.arange(128) // 8).prototypes_
    assert len(groups.counts) == 4  # 16 owners make one group a class and member.
    assert 10 <= groups.counts.min() <= groups.counts.max() <= 16


def test_a_cloud_does_not_give_its_rows_away(rng):
    sizes = [1, 2, 5, 30, 40]
    y = np.repeat(range(5), sizes)
    x = rng.normal(size=(len(y), 50))
    x[-25:] = x[-25]
    centroids = np.r_[
        np.zeros((5, 50)), x[[10, -1]]
    ]  # Two are the nearest to few rows.
    model = make_model(centroids, np.zeros((7, 0, 50)), [0, 1, 2, 3, 4, 3, 4])
    totals = (np.array(sizes, float),) * 2
    clouds = rehearsal.remember(model, (x, y, np.ones(len(y))), totals, rng)
    assert [cloud.count for cloud in clouds] == sizes
    for cloud in clouds:
        away = (x - cloud.mean).T
        span = np.linalg.qr(cloud.axes.T)[0]
        assert np.linalg.norm(away - span @ (span.T @ away), axis=0).min() > 1
        assert not np.isclose(cloud.mean + cloud.noise, x, 0, 1e-6).any()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("train --learner=neighbours", "the model holds 96 of its training rows"),
        ("tree --label=rare", "class '2': only one training row"),
        ("tree", None),
    ],
)
def test_a_run_says_when_the_model_is_its_rows(flags, said, command, no_figures):
    labels = {"rare": np.r_[2, Y[1:]]} if "rare" in flags else {"label": Y}
    pd.DataFrame(X).add_prefix("f").assign(**labels).to_csv("t.csv", index=False)
    status, _, err = command(*flags.split(), "--data=t.csv")
    assert status == 0 and (said in err if said else "warning" not in err)


def test_predict_writes_an_old_models_rows_only_on_request(
    command, refused, monkeypatch
):
    monkeypatch.setattr(
        "jaxmargin.plots.axes.save_figure", lambda _, path: path.touch()
    )
    old = jaxmargin.load(shutil.copy(OLD_MODEL, "old.npz"))
    found = old.prototypes()
    assert found.cells(0) == found.cells(0, 0) and all(found.cells(0))
    Path("new.csv").write_text("f0,f1,f2,f3,soil,kids\n0,0,0,0,u,1\n")
    flags = "predict", "--model=old.npz", "--data=new.csv"
    assert command(*flags, "--explain=plain")[0] == 0
    written = pd.read_csv("plain/prototypes.csv")
    assert written.f0.isna().all() and set(written.training_row) == {-1}
    assert not Path("plain/prototypes.png").exists()

    assert command(*flags, "--explain=asked", "--examples=2")[0] == 0
    written = pd.read_csv("asked/prototypes.csv")
    np.testing.assert_allclose(written.f0, found.rows[:, :2, 0].ravel())
    assert "needs --explain" in refused(*flags, "--examples=2")


def test_damaged_groups_are_refused():
    model = PrototypeClassifier(**FEW).fit(X, Y).classifier_.model
    groups = model.summary.groups
    for damage in {"leaders": groups.leaders + 2}, {"typical": groups.typical[1:]}:
        summary = dataclasses.replace(
            model.summary, groups=dataclasses.replace(groups, **damage)
        )
        with pytest.raises(jaxmargin.InputError, match="prototype model"):
            dataclasses.replace(model, summary=summary).validate()
