"""Default TVQ on classes that overlap, and the race that chooses how to train."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxmargin
from jaxmargin import InputError, fitting, io, tangent
from jaxmargin.errors import DivergedError
from jaxmargin.experiments.benchmarks.measure import compilations
from jaxmargin.learners import LEARNERS
from jaxmargin.learners.tvq.judging import Judged
from jaxmargin.learners.tvq.trials import race


def noisy(seed, n=1000):
    """An eighth of the rows are positive, and two of ten features hint at which."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 10))
    return x, (0.6 * (x[:, 0] + x[:, 1]) + rng.logistic(size=n) > 2.2).astype(int)


def table(x, y):
    schema = io.Schema(n_features=x.shape[1])
    return io.Dataset(train=io.Rows(x=x, y=y), schema=schema)


def fit(x, y, **settings):
    return jaxmargin.fit("tvq", table(x, y), **settings)


def test_noise_is_not_fitted_and_probabilities_match_the_frequencies(tmp_path):
    (x, y), (new, truth) = noisy(0), noisy(1, 8192)
    with compilations() as compiled:
        fitted = fit(x, y)
    assert fitted.plan.choices["max_replicas"] <= 3
    assert compiled.count("jit(begin)") <= 1 and compiled.count("jit(_epochs)") <= 1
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


def test_classes_that_lie_apart_get_one_run_of_plain_reweighting():
    x, y = noisy(0)
    fitted = fit(x + 2 * y[:, None], y, calibrate=False)
    assert fitted.plan.notes.held is None
    assert (fitted.details["loss"], fitted.details["max_replicas"]) == ("margin", None)
    assert np.asarray(fitted.state.replicas.counts).max() > 3


def signals():
    y, rng = np.arange(60) % 2, np.random.default_rng(0)
    return np.sin(np.outer(1 + y, np.arange(32) / 4)) + rng.normal(0, 2, (60, 32)), y


@pytest.mark.parametrize(
    ("rows", "given", "chosen"),
    [
        (noisy(0), {}, "focus"),
        (noisy(0), {"preset": "accurate"}, "models_per_class"),
        (signals(), {"invariance": "signal"}, "warps"),
    ],
)
def test_settled_settings_give_the_same_plan_and_model_with_no_race(
    rows, given, chosen
):
    x, y = rows
    y = np.r_[2, y[1:]]  # A class of one row would refuse such sizes from a user.
    first = fit(x, y, epochs=8, **given)
    assert chosen in first.plan.choices and first.plan.notes.held is not None
    again = fit(x, y, **vars(first.plan.settings))
    assert again.plan.notes.held is None and not again.plan.choices
    assert again.plan.config == first.plan.config
    hypers = (jax.device_get(jax.tree.leaves(f.plan.hyper)) for f in (first, again))
    np.testing.assert_equal(*hypers)
    chances = (each.predictor.predict_proba(x) for each in (first, again))
    np.testing.assert_allclose(*chances, atol=1e-5)


def test_a_winner_that_gives_up_margins_has_not_diverged():
    def with_a_perfect_start(**settings):
        plan = fitting.plan("tvq", table(*noisy(0)), calibrate=False, **settings)
        state = fitting.begin(LEARNERS["tvq"].init, plan)
        first = dataclasses.replace(state.first, loss=0 * state.first.loss)
        plan = plan.starting_from(dataclasses.replace(state, first=first))
        return fitting.deliver(fitting.train(plan), plan)

    fitted = with_a_perfect_start()
    assert fitted.details["status"] == "ok"
    with pytest.raises(DivergedError):
        with_a_perfect_start(**{**fitted.plan.choices, "learning_rate": 0.04})


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"models_per_class": 2000, "max_models": 2}, "models of a class"),
        ({"max_tangents": 10}, "tangents of a model"),
        ({"focus": 2, "loss": "theta"}, "changes the margin loss"),
        ({"focus": -1}, "focus"),
        ({"trial_epochs": -1}, "trial_epochs"),
    ],
)
def test_a_setting_that_cannot_hold_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        fitting.plan("tvq", table(*noisy(0)), **given)


def test_a_given_cap_is_kept_and_checked():
    x, y = noisy(0)
    given = {"models_per_class": 1, "n_tangents": 0, "start": "mean", "epochs": 6}
    fitted = fit(x, y, max_replicas=2.5, calibrate=False, **given)
    assert not fitted.plan.choices
    assert np.asarray(fitted.state.replicas.counts).max() == 2.5
    for cap in (0.5, np.nan):
        with pytest.raises(InputError, match="max_replicas"):
            tangent.configure(jaxmargin.make_batch(x, y), max_replicas=cap)


def test_a_race_drops_the_worse_half_and_what_diverges(rng):
    judged = []

    def judge(noise, fold):
        judged.append(noise)
        if noise is None:
            raise DivergedError("it blew up")
        y = rng.integers(2, size=400)
        z = 50 - np.eye(2)[y] + noise * rng.normal(size=(400, 2))
        return Judged(z=z, y=y, weight=np.ones(400))

    folds = [np.arange(1200) % 3 == i for i in range(3)]
    winner, held = race([4.0, None, 0.3, 1.0, 2.0], folds, judge)
    assert (winner, len(held.y), len(judged)) == (0.3, 1200, 5 + 2 + 2)
    with pytest.raises(DivergedError):
        race([None], folds[:1], judge)


def test_a_resumed_run_keeps_its_choice_and_runs_no_race(tmp_path, interrupt):
    x, y = noisy(0)

    def run(name):
        return fit(x, y, epochs=4, checkpoint=io.Checkpoint(tmp_path / name, seconds=0))

    with interrupt(2), pytest.raises(KeyboardInterrupt):
        run("cut.npz")
    whole, resumed = run("whole.npz"), run("cut.npz")
    assert whole.plan.notes.held is not None and resumed.plan.notes.held is None
    assert resumed.plan.choices == whole.plan.choices
    np.testing.assert_array_equal(
        *(f.predictor.predict_proba(x) for f in (whole, resumed))
    )
