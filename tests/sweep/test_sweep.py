import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.svm import SVC

import jaxmargin
from jaxmargin import InputError, Learner, io, sweep
from jaxmargin._base.containers import container
from jaxmargin.experiments.benchmarks.measure import compilations
from jaxmargin.fitting import feeds
from jaxmargin.fitting.holdout import Holdout
from jaxmargin.sweep import ledger

X, Y = load_iris(return_X_y=True)
FOLDS = io.make_folds(X, Y, n_folds=2)


@dataclasses.dataclass(frozen=True)
class Config:
    epochs: int
    batch_size: int | None


@container
class State:
    w: jax.Array
    key: jax.Array


@container
class Settings:
    rate: float
    epochs: int = 18
    batch_size: int | None = None


def configure(train, *, rate, epochs, batch_size):
    return Config(epochs, batch_size), rate


def init(key, train, config, rate):
    return State(w=jnp.zeros(train.x.shape[1]), key=key)


def loss(w, rows):
    return rows.weight @ (rows.x @ w + 1 - rows.y) ** 2 / rows.weight.sum()


def step(state, batch, config, rate):
    w = state.w - rate * jax.grad(loss)(state.w, batch)
    return dataclasses.replace(state, w=w), {}


def score(state, rows, config, rate):
    return {"loss": loss(state.w, rows)}


OWN = Learner(settings=Settings, configure=configure, init=init, step=step, score=score)
RATES = np.geomspace(1e-3, 0.2, 9).tolist()


def descend(train, rate, epochs):
    x, y, w = np.asarray(train.x), np.asarray(train.y), np.zeros(4)
    for _ in range(epochs):
        w = w - rate * 2 * x.T @ (x @ w + 1 - y) / len(x)
    return w


def test_a_users_learner_agrees_with_numpy_in_every_lane():
    settings = sweep.grid(rate=RATES, epochs=[3, 5])
    results = sweep.run(OWN, FOLDS, settings, seeds=[0, 4], keep_states=True)
    assert len(results.states) == len(results.table()) == 18 * 2 * 2
    for (i, seed, fold), state in results.states.items():
        w = descend(FOLDS[fold][0], **settings[i])
        np.testing.assert_allclose(state.w, w, atol=1e-6)
        held = FOLDS[fold][1]
        expected = np.mean((np.asarray(held.x) @ w + 1 - np.asarray(held.y)) ** 2)
        found = results.validation["loss"][i, seed, fold]
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    assert results.best == {"rate": 0.2, "epochs": 5}


def test_each_group_compiles_once():
    settings = sweep.grid(rate=RATES, batch_size=[7, 11])
    with compilations() as programs:
        sweep.run(OWN, FOLDS, settings, seeds=range(3), halving=3)
    assert (
        sum("side_by_side" in name for name in programs) == 2 * 2
    )  # Start and epochs.


def test_a_lane_that_diverges_is_marked_and_harms_no_other():
    sound = sweep.run(OWN, FOLDS, sweep.grid(rate=[0.1, 0.01, 0.05]))
    mixed = sweep.run(OWN, FOLDS, sweep.grid(rate=[0.1, 1e5, 0.05]))
    assert mixed.diverged.all((1, 2)).tolist() == [False, True, False]
    np.testing.assert_array_equal(
        mixed.validation["loss"][::2], sound.validation["loss"][::2]
    )
    assert [row["status"] for row in mixed.table()] == ["ok"] * 4 + ["diverged"] * 2
    with pytest.raises(jaxmargin.DivergedError, match="every setting"):
        _ = sweep.run(OWN, FOLDS, sweep.grid(rate=[1e5, 1e6, 1e7])).best


@pytest.mark.parametrize("room", [2**27, 0])
def test_halving_stops_the_worst_and_leaves_the_winner_as_it_was(room, monkeypatch):
    monkeypatch.setattr(ledger, "_WAITING_BYTES", room)
    settings = sweep.grid(rate=RATES, batch_size=16)
    whole = sweep.run(OWN, FOLDS, settings)
    halved = sweep.run(OWN, FOLDS, settings, halving=3)
    assert sorted(halved.epochs[:, 0, 0]) == [2] * 6 + [6] * 2 + [18]
    first = halved.ranking[0]
    assert halved.stopped.sum() == 8 and not halved.stopped[first]
    assert whole.ranking.tolist().index(first) < 3
    # A lane in another place of a vector, or in another program, may round otherwise.
    np.testing.assert_allclose(
        halved.validation["loss"][first], whole.validation["loss"][first], rtol=1e-5
    )


@pytest.mark.parametrize("stop_after", [1, 3, 9, 14])
def test_a_resumed_sweep_equals_an_unbroken_one(stop_after, tmp_path, monkeypatch):
    monkeypatch.setattr(feeds, "_CELLS_A_CALL", 3 * FOLDS[0][0].x.size)
    arguments = OWN, FOLDS, sweep.grid(rate=RATES, batch_size=16)
    whole, calls, path = sweep.run(*arguments, halving=3), [], tmp_path / "c.npz"

    def interrupt(*counts):
        calls.append(counts)
        if len(calls) > stop_after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), io.Checkpoint(path) as checkpoint:
        sweep.run(*arguments, halving=3, checkpoint=checkpoint, progress=interrupt)
    with pytest.raises(InputError, match="halving was 3 and is now 2"):
        sweep.run(*arguments, halving=2, checkpoint=io.Checkpoint(path))
    seen = []
    resumed = sweep.run(
        *arguments,
        halving=3,
        checkpoint=io.Checkpoint(path),
        progress=lambda *counts: seen.append(counts),
    )
    assert seen[0] == calls[-1]
    np.testing.assert_equal(resumed.table(), whole.table())


def test_a_resumed_sweep_gives_every_state(tmp_path):
    def run():
        with io.Checkpoint(tmp_path / "c.npz", seconds=0) as checkpoint:
            given = {"checkpoint": checkpoint, "keep_states": True}
            return sweep.run({"own": OWN}, FOLDS, sweep.grid(rate=RATES[:2]), **given)

    first, again = run(), run()
    for lane, state in first.states.items():
        np.testing.assert_array_equal(again.states[lane].w, state.w)


def test_a_lane_that_diverges_early_is_not_said_to_be_stopped():
    settings = sweep.grid(learning_rate=[1e6, 0.03], epochs=6)
    results = sweep.run("lvq", FOLDS[:1], settings, halving=2)
    assert results.summary().verdict.tolist() == ["best", "diverged"]
    assert results.epochs.ravel().tolist() == [3, 6]


def test_batches_of_ones_own_are_taken_as_they_are():
    train, held = (jaxmargin.make_batch(X[i::2] / 8, Y[i::2] - 0.5) for i in (0, 1))
    results = sweep.run(OWN, [(train, held)], [{"rate": 0.1}], keep_states=True)
    w = descend(train, 0.1, 18)
    np.testing.assert_allclose(results.states[0, 0, 0].w, w, atol=1e-5)
    expected = np.mean((X[1::2] / 8 @ w + 1.5 - Y[1::2]) ** 2)
    assert results.validation["loss"].item() == pytest.approx(expected, rel=1e-4)


def test_the_soft_margin_agrees_with_libsvm():
    folds = io.make_folds(X[50:], Y[50:], n_folds=2, dtype=float)
    results = sweep.run("qp", folds, sweep.grid(C=[0.03, 3.0]), keep_states=True)
    for (i, _, fold), planes in results.states.items():
        train = jax.device_get(folds[fold][0])
        svc = SVC(kernel="linear", tol=1e-9, **results.settings[i])
        w = svc.fit(train.x, train.y).coef_
        np.testing.assert_allclose(planes.w, w / np.linalg.norm(w), atol=1e-4)


def test_a_lane_that_fails_says_why_and_harms_no_other():
    results = sweep.run("qp", FOLDS, sweep.grid(C=[np.inf, 1.0]))
    assert results.failed[0].any() and not results.diverged.any()
    assert results.best == {"C": 1.0}
    assert results.summary().verdict.tolist() == ["best", "failed"]
    assert any("separa" in row["notes"] for row in results.table())


@pytest.mark.parametrize("learner", ["tvq", "lvq", "gha", "tree"])
def test_held_out_rows_influence_nothing_that_is_learned(learner, rng):
    x = X.copy()
    x[::7, 1] = np.nan
    [(_, held)] = Holdout(y=Y).folds(Y >= 0, 1, 0.3, np.random.default_rng(0))
    other = np.where(held[:, None], 50 * rng.normal(size=x.shape), x)
    states, setting = [], {} if learner == "tree" else {"epochs": 3}
    for rows in (x, other):
        folds = io.make_folds(rows, Y, fraction=0.3, class_weight="balanced")
        states.append(sweep.run(learner, folds, [setting], keep_states=True).states)
    first, second = (getattr(s[0, 0, 0], "model", s[0, 0, 0]) for s in states)
    jax.tree.map(np.testing.assert_array_equal, first, second)


def test_samples_keep_to_their_ranges():
    drawn = sweep.sample(
        400, seed=1, a=sweep.Range(1e-4, 1.0, log=True), b=sweep.Range(2, 4), c="x"
    )
    a = np.log10([setting["a"] for setting in drawn])
    assert a.min() >= -4 and a.max() <= 0 and a.mean() == pytest.approx(-2, abs=0.2)
    assert {(s["b"], s["c"]) for s in drawn} == {(2, "x"), (3, "x"), (4, "x")}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"learner": "svm"}, "learner must be one of"),
        ({"settings": []}, "at least one setting"),
        ({"settings": [{"thta": 1}]}, "got 'thta'"),
        ({"folds": FOLDS[0]}, "list of \\(training, held-out\\)"),
        ({"settings": sweep.grid(invariance=["none", "image"])}, "needs images"),
        ({"settings": sweep.grid(theta=[0.1, 7])}, "theta must be"),
        ({"settings": [{"train_rows": 76}]}, "from 6 to 75"),
        ({"learner": "tree", "settings": sweep.grid(rounds=[1, -1])}, "rounds must be"),
        ({"learner": [SVC(), "qp"], "settings": [{"C": -1}]}, "learner=SVC: The 'C'"),
        ({"learner": "sklearn.cluster:KMeans"}, "not a classifier"),
        ({"learner": ["gha", "tvq"]}, "gha takes no labels"),
        ({"metric": "f1"}, "metric must be one of"),
        ({"metric": "sklearn.metrics:f1_score"}, "predictor, x, y"),
        ({"metric": "auc"}, "needs two classes"),
        ({"metric": "certified"}, "needs one `radius`"),
        ({"outer_folds": 3}, "needs a Dataset"),
        ({"n_folds": 3}, "part a Dataset"),
        ({"settings": {"theta": [0.1, 0.2]}}, "sweep.grid"),
        ({"learner": "sklearn.svm.SVC"}, "try sklearn.svm:SVC"),
        ({"seeds": 3}, "seeds is a list"),
        ({"halving": 1}, "halving must be"),
        ({"learner": "qp", "halving": 2}, "trains in steps"),
        ({"learner": "detector"}, "two classes"),
    ],
)
def test_mistakes_are_named_before_any_training(arguments, message, monkeypatch):
    monkeypatch.delattr(sweep.lanes, "advance")
    with pytest.raises(InputError, match=message):
        sweep.run(**{"learner": "tvq", "folds": FOLDS, "settings": [{}]} | arguments)
