"""A fit is a few programs, and runs of other sizes share them."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import jaxmargin as jm
from jaxmargin import estimators
from jaxmargin._base import programs
from jaxmargin._base.buckets import row_bucket
from jaxmargin.experiments.benchmarks.measure import compilations
from jaxmargin.fitting.programs import with_counts
from jaxmargin.learners import LEARNERS
from jaxmargin.tangent import tvq

# No other test has 23 features, so none has compiled these programs.
Y = np.arange(408) % 2
X = np.random.default_rng(0).normal(size=(408, 23)) + Y[:, None] / 2
ROWS = jm.io.prepare(
    jm.io.Dataset(train=jm.io.Rows(x=X, y=Y), schema=jm.io.Schema(n_features=23))
)

FIXED = {"tvq": {"max_replicas": 2}}


@pytest.fixture(autouse=True)
def _once_for_any_fit():
    """In float64 the key takes a program of its own, which the counts allow for."""
    programs.random_key(0)


@pytest.mark.parametrize(
    ("estimator", "most"),
    [
        (estimators.TVQClassifier(epochs=6), 4),
        (estimators.PrototypeClassifier(epochs=6, members=2), 2),
        (estimators.HebbianPCA(epochs=100), 5),
        (estimators.MaxMarginClassifier(), 2),
        (estimators.MarginTreeClassifier(rounds=0), 1),
        (estimators.LearnerClassifier("lvq", epochs=6), 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_fit_is_a_few_programs_and_more_rows_and_epochs_need_none(estimator, most):
    with compilations() as first:
        estimator.fit(X[:400], Y[:400])
    assert (most > 1) <= len(first) <= most, first
    given = estimator.get_params()
    others = {name: given[name] + 1 for name in {"epochs", "random_state"} & {*given}}
    with compilations() as later:
        estimator.set_params(**others).fit(X, Y)
    assert not later


def test_the_scripts_compile_only_what_their_output_needs(command):
    np.save("x.npy", X[:, :19])
    np.save("y.npy", Y)
    with compilations() as training:
        assert command("tvq", "--data=x.npy", "--label=y.npy", "--out=run")[0] == 0
    assert 0 < len(training) <= 7, training
    np.save("new.npy", X[:40, :19])
    with compilations() as predicting:
        assert command("predict", "--model=run", "--data=new.npy")[0] == 0
    assert predicting == []


def test_the_errors_are_printed_before_any_figure_is_drawn(command, monkeypatch):
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda *_, **__: print("drawn")
    )
    flags = "tvq", "--data=iris", "--epochs=0", "--nocalibrate"
    out = command(*flags)[1]
    assert out.index("Test error") < out.index("drawn")
    assert "drawn" not in command(*flags, "--nofigures")[1]


@pytest.mark.parametrize("batch_size", [32, 408])
def test_padding_and_traced_counts_change_no_result(batch_size):
    settings = {"epochs": 3, "batch_size": batch_size, "calibrate": False}
    fitted = jm.fit("tvq", ROWS, seed=5, max_replicas=np.inf, **settings)
    assert len(fitted.progress.state.replicas.counts) == 512
    assert len(fitted.state.replicas.counts) == 408
    exact = tvq.fit(jax.random.key(5), ROWS.train, fitted.config, fitted.hyper)
    np.testing.assert_allclose(
        fitted.state.model.vectors, exact.model.vectors, atol=1e-4
    )
    losses = fitted.progress.history["info.loss"][1:]
    np.testing.assert_allclose(losses, exact.history.loss, 1e-4)


def test_many_epochs_in_a_call_equal_one_at_a_time():
    def singly(training):
        progress = jm.fitting.start(training)
        for _ in range(training.epochs):
            progress = jm.fitting.advance(training, progress)
        return progress

    one, many = (jm.fit("lvq", ROWS, epochs=40, loop=loop) for loop in (singly, None))
    np.testing.assert_array_equal(one.state.model.vectors, many.state.model.vectors)
    np.testing.assert_equal(one.progress.history, many.progress.history)


def test_a_step_gets_exact_rows_and_plain_numbers_unless_it_is_padded():
    seen, lvq = [], LEARNERS["lvq"]

    def step(state, batch, config, hyper):
        seen.append((batch.n_rows, int(config.n_rows), int(config.epochs)))
        return lvq.step(state, batch, config, hyper)

    copy = dataclasses.replace(lvq, step=step)
    jm.fit(dataclasses.replace(copy, padded=False), ROWS, epochs=2, batch_size=500)
    assert set(seen) == {(408, 408, 2)}
    with pytest.raises(TypeError, match="set padded=False"):
        jm.fit(copy, ROWS, epochs=2, batch_size=500)


@pytest.mark.parametrize("name", [n for n, each in LEARNERS.items() if each.step])
def test_a_users_function_may_pass_a_traced_config_to_the_librarys(name):
    own, plan = LEARNERS[name], jm.fitting.plan(name, ROWS, **FIXED.get(name, {}))
    first = with_counts(plan.config, ("epochs",))
    key, rest = jax.random.key(0), (with_counts(plan.config), plan.hyper)
    state = jax.eval_shape(own.init, key, ROWS.train, first, plan.hyper)
    later = jax.eval_shape(own.step, state, ROWS.train, *rest)[0]
    assert own.padded and jax.tree.structure(later) == jax.tree.structure(state)


def test_a_copy_of_a_learner_gets_all_that_the_original_gets():
    """Its functions are a user's, which call the library's."""
    own = LEARNERS["tvq"]

    def wrapped(f):
        @functools.wraps(f, assigned=())
        def call(*arguments, **named):
            return f(*arguments, **named)

        return call

    functions = "needs", "configure", "plan", "init", "step", "score", "deliver"
    copy = dataclasses.replace(
        own,
        name="copy",
        settings=dataclasses.make_dataclass(
            "Mine", [], bases=(own.settings,), frozen=True
        ),
        **{name: wrapped(getattr(own, name)) for name in functions},
    )
    given = {"epochs": 6, "norm": np.inf, "target_error": 0.1}
    theirs, mine = (jm.fit(learner, ROWS, **given) for learner in (own, copy))
    assert mine.plan.choices == theirs.plan.choices != {}
    assert mine.predictor.terms.norm == np.inf
    assert mine.predictor.min_confidence > 0.5
    chances = (each.predictor.predict_proba(X) for each in (mine, theirs))
    np.testing.assert_allclose(*chances, atol=1e-4)
    fewer = jm.io.Dataset(train=jm.io.Rows(x=X[:400], y=Y[:400]), schema=ROWS.schema)
    with compilations() as later:
        jm.fit(copy, fewer, **given | {"epochs": 7})
    assert not later


def test_a_learner_of_ones_own_can_share_its_programs(mylab):
    padded = dataclasses.replace(mylab.LINEAR, padded=True)
    exact, first = (jm.fit(each, ROWS, epochs=3) for each in (mylab.LINEAR, padded))
    np.testing.assert_allclose(
        first.state.model.bias, exact.state.model.bias, atol=1e-5
    )
    fewer = jm.io.Dataset(train=jm.io.Rows(x=X[:390], y=Y[:390]), schema=ROWS.schema)
    with compilations() as later:
        jm.fit(padded, fewer, epochs=5)
    assert not later


@given(st.integers(1, 10**6), st.integers(1, 5000))
def test_a_bucket_holds_its_rows_and_makes_no_cliff(n, width):
    size = row_bucket(n, width)
    assert 0 <= size - n <= max(2**16 / width, n / 8)
    assert row_bucket(size, width) == size
    assert row_bucket(n + 1, width) >= size or n * width > 2**22


def test_a_program_works_within_jit_even_on_constants():
    double = programs.program(lambda x: 2 * x)
    assert jax.jit(lambda: double(np.float32(3)))() == 6
    assert jax.grad(double)(1.0) == 2
    assert jax.vmap(lambda a: a + double(1.0))(jnp.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_options_that_the_compiler_does_not_know_are_left_out(backend, monkeypatch):
    monkeypatch.setattr(programs, "_OLDER_EMITTERS", {"xla_since_removed": False})
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(programs, "_known_options", programs._known_options.__wrapped__)
    known = [programs._PASSES, programs._LEVEL]
    assert list(programs._options(1)) == known * (backend == "cpu")
    assert programs.program(lambda x: x + 1)(1) == 2


@pytest.mark.parametrize("seed", [0, 7, 2**31 + 3, 2**40 + 1])
def test_a_seed_gives_jaxs_own_key(seed):
    assert programs.random_key(seed) == jax.random.key(seed)


def test_the_digits_are_scikit_learns():
    rows = jm.io.load_data("digits").train
    np.testing.assert_equal((rows.x, rows.y), load_digits(return_X_y=True))


@pytest.mark.parametrize("batch_size", [300, 500])
def test_a_step_can_be_debugged_with_real_values(batch_size):
    totals = []

    def step(state, batch, config, hyper):
        totals.append(float(batch.weight.sum()))
        return state, {"rows": totals[-1]}

    plan = jm.fitting.plan("lvq", ROWS, batch_size=batch_size, epochs=2)
    state = jm.fitting.begin(plan.learner.init, plan)
    with jax.disable_jit():
        jm.run(step, state, ROWS.train, plan.config, plan.hyper, 2)
        jm.fitting.epoch(step, state, plan)
    assert sum(totals) == 3 * 408
