"""Default TVQ on classes that overlap, and the race that chooses how to train."""

import dataclasses
import types

import numpy as np
import pytest

import jaxmargin
from jaxmargin import InputError, io, tangent
from jaxmargin.errors import DivergedError
from jaxmargin.experiments.benchmarks.measure import compilations
from jaxmargin.fitting import Trainer
from jaxmargin.learners import LEARNERS, tvq
from jaxmargin.learners.tvq import recipe
from jaxmargin.learners.tvq.judging import Judged, race


def noisy(seed, n=1000):
    """An eighth of the rows are positive, and two of ten features hint at which."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 10))
    return x, (0.6 * (x[:, 0] + x[:, 1]) + rng.logistic(size=n) > 2.2).astype(int)


def fit(x, y, **settings):
    data = io.Dataset(train=io.Rows(x=x, y=y), schema=io.Schema(n_features=10))
    return jaxmargin.fit("tvq", data, **settings)


@pytest.fixture
def runs(monkeypatch):
    """The `Hyper` of each model that is trained."""
    seen, call = [], Trainer.__call__

    def noted(self, data, **given):
        seen.append(given["configured"][1])
        return call(self, data, **given)

    monkeypatch.setattr(Trainer, "__call__", noted)
    return seen


def test_noise_is_not_fitted_and_probabilities_match_the_frequencies(runs, tmp_path):
    (x, y), (new, truth) = noisy(0), noisy(1, 8192)
    with compilations() as compiled:
        fitted = fit(x, y)
    assert len({(h.focus, h.max_replicas) for h in runs}) == 4
    assert compiled.count("jit(init)") <= 1 and compiled.count("jit(run)") <= 1
    labels, chances = fitted.predictor.predict(new), fitted.predictor.predict_proba(new)
    assert np.mean(labels != truth) < truth.mean() + 0.005
    assert chances[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)
    np.testing.assert_array_equal(chances.argmax(1), labels)

    size = 2 * fitted.config.models_per_class, 1 + fitted.config.n_tangents, 10
    assert fitted.predictor.model.vectors.shape == size
    padded = dataclasses.replace(fitted.predictor, model=fitted.state.model)
    np.testing.assert_array_equal(padded.predict(new), labels)
    jaxmargin.save(tmp_path / "model.npz", fitted.predictor)
    loaded = jaxmargin.load(tmp_path / "model.npz")
    assert loaded.model.bias is not None
    np.testing.assert_array_equal(loaded.predict_proba(new), chances)
    with pytest.raises(InputError, match="bias"):
        dataclasses.replace(loaded.model, bias=np.zeros(1)).validate()


def test_classes_that_lie_apart_get_one_run_of_plain_reweighting(runs):
    x, y = noisy(0)
    fitted = fit(x + 2 * y[:, None], y, calibrate=False)
    assert len(runs) == 1
    assert (fitted.details["loss"], fitted.details["max_replicas"]) == ("margin", None)
    assert np.asarray(fitted.state.replicas.counts).max() > 3


def test_a_winner_that_gives_up_margins_has_not_diverged(monkeypatch):
    init = tvq.LEARNER.init

    def with_a_perfect_start(*arguments):
        state = init(*arguments)
        first = dataclasses.replace(state.first, loss=0 * state.first.loss)
        return dataclasses.replace(state, first=first)

    learner = dataclasses.replace(tvq.LEARNER, init=with_a_perfect_start)
    monkeypatch.setitem(LEARNERS, "tvq", learner)
    monkeypatch.setattr(recipe, "_ENOUGH_HELD_OUT", 1)
    assert fit(*noisy(0)).details["status"] == "ok"
    with pytest.raises(DivergedError):
        fit(*noisy(0), learning_rate=0.02)


def test_a_given_cap_is_kept_and_checked(runs):
    x, y = noisy(0)
    given = {"models_per_class": 1, "n_tangents": 0, "start": "mean", "epochs": 6}
    fitted = fit(x, y, max_replicas=2.5, calibrate=False, **given)
    assert len(runs) == 1
    assert np.asarray(fitted.state.replicas.counts).max() == 2.5
    for cap in (0.5, np.nan):
        with pytest.raises(InputError, match="max_replicas"):
            tangent.configure(jaxmargin.make_batch(x, y), max_replicas=cap)


@pytest.mark.parametrize(
    ("full_search", "fits"), [(False, 5 + 2 + 2), (True, 5 + 4 + 4)]
)
def test_a_race_drops_the_worse_half_and_what_diverges(full_search, fits, rng):
    judged = []

    def judge(noise, fold):
        judged.append(noise)
        if noise is None:
            raise DivergedError("it blew up")
        y = rng.integers(2, size=400)
        z = 50 - np.eye(2)[y] + noise * rng.normal(size=(400, 2))
        return Judged(z=z, y=y, weight=np.ones(400))

    settings = types.SimpleNamespace(full_search=full_search, class_biases=True)
    winner, held = race([4.0, None, 0.3, 1.0, 2.0], [0, 1, 2], judge, settings)
    assert (winner, len(held.y), len(judged)) == (0.3, 1200, fits)
    with pytest.raises(DivergedError):
        race([None], [0], judge, settings)


def test_a_resumed_run_keeps_its_choice_if_the_trials_end_otherwise(
    rng, tmp_path, interrupt, monkeypatch
):
    rows = io.Rows(x=rng.normal(size=(200, 2)), y=np.arange(200) % 2)
    data = io.Dataset(train=rows, schema=io.Schema(n_features=2))

    def fit(name):
        checkpoint = io.Checkpoint(tmp_path / name, seconds=0)
        return jaxmargin.fit("tvq", data, epochs=4, checkpoint=checkpoint)

    whole, race = fit("whole.npz"), recipe.race
    with interrupt(2), pytest.raises(KeyboardInterrupt):
        fit("cut.npz")

    def upset(trials, *rest):
        winner = race(trials, *rest)[0]
        return race([t for t in trials if t is not winner] or trials, *rest)

    monkeypatch.setattr(recipe, "race", upset)
    assert fit("other.npz").hyper != whole.hyper
    resumed = fit("cut.npz").predictor.predict_proba(rows.x)
    np.testing.assert_array_equal(resumed, whole.predictor.predict_proba(rows.x))
