"""`fit` and the record, with learners that a user might write."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import StackingClassifier
from sklearn.model_selection import GridSearchCV

import jaxmargin as jm
from jaxmargin import InputError, fitting, io, sweep
from jaxmargin.estimators import LearnerClassifier
from jaxmargin.tangent import tvq

X, Y = load_iris(return_X_y=True)
IRIS = io.Dataset(train=io.Rows(x=X, y=Y), schema=io.Schema(n_features=4))


@jm.stored("tests.Means")
@jm.container
class Means:
    parts: dict[str, Any]

    def predict(self, x):
        return ((x[:, None] - self.parts["means"]) ** 2).sum(2).argmin(1)


def class_means(key, train, config, hyper):
    member = jax.nn.one_hot(train.y, config.n_classes).T * train.weight
    return Means(parts={"means": member @ train.x / member.sum(1, keepdims=True)})


MEANS = jm.Learner(name="means", fit=class_means)


@jm.container
class Counting:
    epochs: int = jm.setting(5, "Epochs.")
    start: float = jm.setting(0.0, "The first count.", hyper=True)
    way: Literal["up", "down"] = jm.setting("up", "The direction.")
    change: Any = jm.setting(None, "A function of the count, for Python only.")


def _count(state, batch, config, hyper):
    change = config.change or (lambda n: n + (1 if config.way == "up" else -1))
    return dataclasses.replace(state, opt_state=change(state.opt_state)), {}


COUNTER = jm.Learner(
    name="counter",
    settings=Counting,
    init=lambda key, train, config, hyper: jm.State(
        model=class_means(key, train, config, hyper), key=key, opt_state=hyper.start
    ),
    step=_count,
)


def test_a_learner_without_steps_or_settings_agrees_with_numpy(tmp_path):
    jm.save(tmp_path / "m", jm.fit(MEANS, IRIS).predictor)
    z = (X - X.mean(0)) / X.std(0)
    means = np.stack([z[c == Y].mean(0) for c in range(3)])
    expected = ((z[:, None] - means) ** 2).sum(2).argmin(1)
    loaded = jm.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict(X), expected)
    assert np.isnan(loaded.certified_radius(X[:2])).all()
    for value, fault in ((np.nan, "missing"), (np.inf, "infinite"), (1e300, "too far")):
        with pytest.raises(InputError, match=f"row 0, column 1: .*{fault}"):
            loaded.predict([[1, value, 1, 1]])


def test_needs_sets_the_type_and_the_scaling():
    learner = dataclasses.replace(
        MEANS, needs=lambda _: {"dtype": float, "scaling": "none"}
    )
    predictor = jm.fit(learner, IRIS).predictor
    expected = np.stack([X[c == Y].mean(0) for c in range(3)]) - X.mean(0)
    np.testing.assert_allclose(predictor.model.parts["means"], expected, atol=1e-12)
    assert np.mean(predictor.predict(X) == Y) > 0.9


def test_a_learner_without_labels_gives_a_projector(tmp_path):
    @jm.stored("tests.Pick")
    @jm.container
    class Pick:
        column: jax.Array

        def project(self, x):
            return x[:, self.column]

    learner = jm.Learner(
        fit=lambda key, train, *_: Pick(column=train.x.var(0).argmax()),
        needs=lambda _: jm.Needs(labelled=False, scaling="shared"),
    )
    jm.save(tmp_path / "m", jm.fit(learner, IRIS).predictor)
    found = jm.load(tmp_path / "m").transform(X)
    expected = (X[:, 2:3] - X[:, 2].mean()) / X[:, 2].std()
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(InputError, match="needs a score"):
        sweep.run(learner, io.make_folds(X, n_folds=2), [{}])


@pytest.mark.parametrize(
    ("scores", "kept"),
    [
        (lambda n: {"b": abs(n - 2), "a": -n}, 2),
        (lambda n: {"b": 0 * n, "a": abs(n - 3)}, 3),
        (lambda n: {"b": 0 * n, "tie_break": abs(n - 1)}, 1),
        (lambda n: {"b": 0 * n}, 5),
        (lambda n: {"b": jnp.where(n == 0, jnp.nan, n)}, 1),
    ],
)
def test_the_best_epoch_goes_by_the_scores_in_their_order(scores, kept):
    learner = dataclasses.replace(COUNTER, score=lambda s, *_: scores(s.opt_state))
    fitted = jm.fit(learner, fitting.split_for(learner, IRIS, validation_fraction=0.2))
    assert fitted.progress.kept_epoch == fitted.state.opt_state == kept
    assert fitted.progress.state.opt_state == 5


def test_tvq_keeps_the_epoch_that_its_jitted_fit_keeps():
    data = io.prepare(IRIS, validation_fraction=0.3)
    fitted = jm.fit("tvq", data, epochs=12, calibrate=False, seed=2)
    key, settings = jax.random.key(2), (fitted.config, fitted.hyper)
    alone = tvq.fit(key, data.train, *settings, data.validation)
    assert fitted.progress.kept_epoch == alone.epoch
    history = fitted.progress.history["info.loss"][1:]
    np.testing.assert_allclose(history, alone.history.loss, atol=1e-4)


def test_a_resumed_run_keeps_what_its_trials_chose(tmp_path, interrupt, capsys):
    def plan(learner, data, settings, seed):
        if not settings.start:
            brief = fitting.default_plan(learner, data, settings, seed, epochs=2)
            print("trial")
            count = fitting.train(brief).state.opt_state
            settings = dataclasses.replace(settings, start=float(count))
        return fitting.default_plan(learner, data, settings, seed)

    def deliver(progress, plan):
        fitted = fitting.default_deliver(progress, plan)
        return dataclasses.replace(fitted, details={"count": progress.kept.opt_state})

    learner = dataclasses.replace(COUNTER, plan=plan, deliver=deliver)
    with interrupt(3), pytest.raises(KeyboardInterrupt):
        jm.fit(learner, IRIS, checkpoint=io.Checkpoint(tmp_path / "c"))
    with interrupt(None) as saves:
        fitted = jm.fit(learner, IRIS, checkpoint=io.Checkpoint(tmp_path / "c"))
    assert (fitted.details, fitted.plan.choices) == ({"count": 7}, {"start": 2.0})
    assert (len(saves), capsys.readouterr().out.count("trial")) == (2, 1)


def test_a_loop_over_init_and_step_ends_where_fit_does():
    split = fitting.split_for("tvq", IRIS, validation_fraction=0.3)
    plan = fitting.plan("tvq", split, epochs=12, seed=2)
    progress = fitting.resume(fitting.begin(tvq.init, plan), plan)
    with pytest.raises(InputError, match="needs their scores"):
        progress.after(*fitting.epoch(tvq.step, progress.state, plan))
    while progress.epoch < plan.config.epochs:
        state, info = fitting.epoch(tvq.step, progress.state, plan)
        progress = progress.after(state, info, plan.scores(state))
    ends = fitting.deliver(progress, plan), jm.fit("tvq", split, epochs=12, seed=2)
    np.testing.assert_array_equal(*(end.predictor.predict_proba(X) for end in ends))
    assert len(repr(plan).splitlines()) <= 12 and "epochs=12" in repr(plan)
    with pytest.raises(InputError, match="12 epochs are all done"):
        progress.after(state, info)


def test_a_plans_start_serves_no_other_init_and_no_changed_plan():
    plan = fitting.plan(COUNTER, IRIS).starting_from(np.float32(4))
    assert fitting.begin(COUNTER.init, plan) == 4
    changed = dataclasses.replace(
        plan, hyper=dataclasses.replace(plan.hyper, start=6.0)
    )
    assert fitting.begin(COUNTER.init, changed).opt_state == 6

    def init(*arguments):
        return dataclasses.replace(COUNTER.init(*arguments), opt_state=9)

    assert fitting.begin(init, plan).opt_state == 9


def test_a_checkpoint_refuses_another_split_seed_or_learner(tmp_path):
    def fit(learner=COUNTER, seed=0, **split):
        data = fitting.split_for(learner, IRIS, **{"test_fraction": 0.2} | split)
        jm.fit(learner, data, seed=seed, checkpoint=io.Checkpoint(tmp_path / "c"))

    fit()
    for change, message in (
        ({"test_fraction": 0.3}, "split.train has other values"),
        ({"class_weight": {1: 2}}, "split.class_weight"),
        ({"seed": 1}, "seed was 0"),
        (
            {"learner": dataclasses.replace(COUNTER, name="b")},
            "was counter and is now b",
        ),
        ({"learner": dataclasses.replace(COUNTER, step=times)}, "step was _count"),
    ):
        with pytest.raises(InputError, match=message):
            fit(**change)


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, n):
        return self.factor * n


def times(factor):
    return lambda n: factor * n


@pytest.mark.parametrize(
    ("make", "other"),
    [
        (lambda: lambda n: n + 1, lambda n: n + 2),
        (lambda: lambda n: n + 1, lambda n: n - 1),
        (lambda: lambda n: jnp.sin(n), lambda n: jnp.cos(n)),
        (lambda: times(2), times(3)),
        (lambda: jax.jit(times(2)), jax.jit(times(3))),
        (lambda: Scale(2), Scale(3)),
        (lambda: Scale(2).__call__, Scale(3).__call__),
        (lambda: optax.linear_schedule(1, 0, 5), optax.linear_schedule(1, 0, 6)),
    ],
)
def test_a_checkpoint_tells_functions_of_one_name_apart(make, other, tmp_path):
    first = io.Checkpoint(tmp_path / "c", seconds=0, inputs={"f": make()})
    first.save(7)
    assert io.Checkpoint(first.path).restore(0, f=make()) == 7
    with pytest.raises(InputError, match="another run: f was"):
        io.Checkpoint(first.path).restore(0, f=other)


def test_a_model_that_blows_up_raises_in_fit_and_is_marked_in_a_sweep(mylab):
    with pytest.raises(jm.DivergedError, match="by epoch 1;"):
        jm.fit(mylab.LINEAR, IRIS, learning_rate=float("inf"))
    settings = sweep.grid(learning_rate=[0.1, float("inf")], epochs=2)
    results = sweep.run(mylab.LINEAR, io.make_folds(X, Y, n_folds=2), settings)
    assert results.diverged.all((1, 2)).tolist() == [False, True]


def test_a_grid_search_reaches_the_learners_settings(mylab):
    estimator = LearnerClassifier("mylab:LINEAR", epochs=3)
    assert estimator.get_params()["learning_rate"] == 0.05
    assert clone(estimator).epochs == 3
    search = GridSearchCV(estimator, {"learning_rate": [-0.1, 0.1]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"learning_rate": 0.1}
    np.testing.assert_allclose(search.predict_proba(X).sum(1), 1, rtol=1e-5)
    with pytest.raises(InputError, match="got 'rate'"):
        estimator.set_params(rate=1)


@dataclasses.dataclass(frozen=True)
class Plain:
    epochs: int = 3
    n_classes: int = 3
    way: str = "up"
    change: None = None


def changed(**fields):
    return jm.fit(dataclasses.replace(COUNTER, **fields), IRIS)


def test_a_config_without_a_batch_size_takes_one_step_an_epoch():
    def configure(train, *, start):
        return Plain(), Counting(start=start, way=None)

    assert changed(configure=configure).state.opt_state == 3


def test_a_split_is_made_again_for_settings_that_need_another():
    early = fitting.split_for("gha", IRIS)
    fitted = jm.fit("gha", early, standardize=True, n_components=1, epochs=20)
    expected = np.linalg.eigvalsh(np.corrcoef(X.T))[-1] / 4
    assert fitted.predictor.shares[0] == pytest.approx(expected, abs=0.01)
    held = fitting.split_for("tree", IRIS, validation_fraction=0.2, seed=5)
    data = jm.fit(COUNTER, held).data
    assert data.train.x.dtype == np.float32
    np.testing.assert_array_equal(data.validation.y, Y[held.parts["validation"][1]])


def test_a_sweep_fills_in_a_librarys_settings_for_the_default_configure():
    def init(key, train, config, hyper):
        model = class_means(key, train, config, hyper)
        return jm.State(model=model, key=key, opt_state=hyper.learning_rate)

    settings = jm.learners.LEARNERS["lvq"].settings
    learner = jm.Learner(settings=settings, init=init, step=lambda s, *_: (s, {}))
    results = sweep.run(learner, io.make_folds(X, Y, n_folds=2), [{"epochs": 1}])
    assert results.validation["error"].max() < 0.25


def test_a_stack_takes_a_learners_probabilities(mylab):
    stack = StackingClassifier([("a", LearnerClassifier(mylab.LINEAR, epochs=2))], cv=2)
    assert stack.fit(X, Y).stack_method_ == ["predict_proba"]
    assert not hasattr(LearnerClassifier(MEANS).fit(X, Y), "predict_proba")


SCORED = dataclasses.replace(COUNTER, score=lambda s, *_: {"gap": 7 - s.opt_state})


def test_train_reports_a_learners_own_score(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "lab", sys.modules[__name__])
    monkeypatch.setattr(sys, "path", [*sys.path])
    shown = command("train", "--learner=lab:SCORED", "--data=iris", "--out=run")[1]
    assert "gap 2" in shown and "errors.png" in shown


@jm.container
class Seeded:
    seed: int = 0


@jm.container
class Unmarked:
    def predict(self, x):
        return x[:, 0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: jm.fit("svm", IRIS), "learner must be one of prototypes, regression"),
        (lambda: jm.fit("absent_lab:A", IRIS), "no module 'absent_lab'"),
        (lambda: jm.fit("json:loads", IRIS), "no jaxmargin.Learner called loads"),
        (lambda: jm.fit("tvq", X), "needs labels"),
        (lambda: jm.fit(COUNTER, IRIS, epoch=1), "got 'epoch'"),
        (lambda: jm.fit(COUNTER, IRIS, epochs=-1), "epochs must be"),
        (lambda: jm.fit(COUNTER, IRIS, start="1"), "must be a number"),
        (lambda: jm.fit(MEANS, IRIS, speed=1), "no settings"),
        (lambda: jm.fit(COUNTER, IRIS, start=[1, 2]), "sweep.grid"),
        (lambda: jm.fit(COUNTER, IRIS, validation_fraction=0.2), "split_for"),
        (lambda: jm.fit(COUNTER, IRIS, checkpoint="c.npz"), "io.Checkpoint"),
        (
            lambda: changed(plan=lambda *given: fitting.default_plan(*given, strat=1)),
            "'strat'",
        ),
        (lambda: changed(plan=lambda *_: None), "must return a fitting.Plan"),
        (
            lambda: jm.fit(
                dataclasses.replace(fitting.find("tvq"), plan=None), IRIS, epochs=0
            ),
            "own plan",
        ),
        (lambda: changed(deliver=lambda *_: None), "must return a Fitted"),
        (lambda: dataclasses.replace(MEANS, padded=True), "has steps"),
        (lambda: changed(step=lambda state, *_: state), r"\(state, info\)"),
        (lambda: changed(configure=lambda train: Plain()), r"\(config, hyper\)"),
        (lambda: changed(configure=lambda train: ({"epochs": 1}, 0)), "hashable"),
        (
            lambda: jm.fit(COUNTER, IRIS, loop=lambda _: None),
            "a Progress, such as a loop must return",
        ),
        (lambda: jm.fit("hss", IRIS, two_sided=True), "needs images"),
        (lambda: jm.fit(jm.Learner(init=class_means, step=_count), IRIS), "epochs"),
        (lambda: jm.fit(dataclasses.replace(COUNTER, init=class_means), IRIS), "a key"),
        (lambda: jm.fit(jm.Learner(fit=lambda *_: 1), IRIS), "needs predict"),
        (
            lambda: jm.fit(
                jm.Learner(fit=lambda *_: Unmarked()), IRIS
            ).predictor.predict(X),
            "must give a class number",
        ),
        (lambda: jm.Learner(fit=class_means, settings=Scale), "must be a dataclass"),
        (lambda: jm.Learner(fit=class_means, settings=Seeded), "seed is an argument"),
        (lambda: jm.stored("Tree")(Unmarked), "a type of the library's"),
        (lambda: jm.save("m", Means(parts={"a": Unmarked()})), "model.parts.a, a Unm"),
        (lambda: jm.save("m", Means(parts={"a": jnp.ones(1, "bfloat16")})), "bfloat16"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_a_settings_type_makes_its_flag(command, refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "lab", sys.modules[__name__])
    monkeypatch.setattr(sys, "path", [*sys.path])
    train = "train", "--learner=lab:COUNTER", "--data=iris"
    shown = command(*train, "--help")[1]
    assert "The direction. Default: up." in shown and "--change" not in shown
    assert command(*train, "--way=down", "--start=2.5", "--out=run")[0] == 0
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    assert (metrics["config"]["way"], metrics["hyper"]) == ("down", {"start": 2.5})
    assert (
        len(metrics["history"]["test.error"]) == 6 and Path("run/errors.png").exists()
    )
    assert "theta" in refused(*train, "--theta=1")


def test_the_command_finds_a_module_in_its_folder_and_predict_asks_for_it(
    mylab, tmp_path
):
    (tmp_path / "mylab.py").write_bytes(Path(mylab.__file__).read_bytes())
    jm.save(tmp_path / "m.npz", jm.fit(mylab.LINEAR, IRIS, epochs=0).predictor)
    code = (
        "from jaxmargin.experiments.launcher import main; import sys; a = sys.argv[1:]"
    )
    code += "; main(a); sys.exit(main([*a, '--learner=mylab:LINEAR']))"
    done = subprocess.run(
        [sys.executable, "-P", "-c", code, "predict", "--model=m.npz", "--data=iris"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and len(done.stdout.splitlines()) == 151
    assert "holds a 'mylab.Softmax'" in done.stderr and "damaged" not in done.stderr
