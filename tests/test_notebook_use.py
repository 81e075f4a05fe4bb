"""What a notebook's user meets: short printouts, tables, and data given in memory."""

import dataclasses
import importlib

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.neighbors import NearestNeighbors

import jaxmargin as jm
from jaxmargin._base import printing
from jaxmargin.estimators import MaxMarginClassifier, TVQClassifier
from jaxmargin.tangent import neighbours, td_neuron, tvq

QUICK = {"epochs": 2, "models_per_class": 2}


@pytest.fixture(scope="module")
def table():
    x, y = load_iris(return_X_y=True)
    frame = pd.DataFrame(x, columns=["a", "b", "c", "label"])
    frame["soil"] = np.array(["clay", "sand", "loam"])[y]
    return frame, np.array(["x", "y", "z"])[y]


@pytest.fixture(scope="module")
def fitted(table):
    return jm.fit("prototypes", table, epochs=5, members=2)


def test_results_print_a_few_lines_with_their_shapes_and_figures(fitted, table):
    own = fitted.predictor
    parts = fitted, own, own.model, own.prototypes(), own.explain(table[0])
    for each in (*parts, fitted.progress, fitted.data, fitted.state):
        lines = repr(each).splitlines()
        assert len(lines) <= 9 and max(map(len, lines)) <= 88, lines
    last = fitted.progress.history["info.loss"][-1]
    assert f"info.loss: {last:.4g}" in repr(fitted) and "train: 150" in repr(fitted)
    assert "classes=['x', 'y', 'z']" in repr(own)
    assert "contributions=float64[150,5]" in repr(parts[-1])


def test_every_public_class_that_holds_arrays_prints_briefly():
    due, checked = [jm, importlib.import_module("jaxmargin.io")], 0
    while due:
        module = due.pop()
        for value in (getattr(module, name) for name in module.__all__):
            if type(value) is type(jm):
                due.append(value)
            elif dataclasses.is_dataclass(value) and any(
                "rray" in str(field.type) and "Callable" not in str(field.type)
                for field in dataclasses.fields(value)
            ):
                assert value.__repr__ is printing._in_lines, value
                checked += 1
    assert checked > 60


def test_a_container_prints_tracers_and_placeholders_and_may_print_itself():
    @jm.container
    class Pair:
        big: jax.Array
        small: float

    @jm.container
    class Own:
        def __repr__(self):
            return "mine"

    pair, seen = Pair(big=np.zeros((9, 9)), small=np.float32(0.5)), []
    assert repr(pair) == "Pair(big=float64[9,9], small=0.5)" and repr(Own()) == "mine"
    jax.eval_shape(lambda p: seen.append(repr(p)), pair)
    assert seen == ["Pair(big=float32[9,9], small=float32[])"]
    assert repr(jax.tree.map(lambda _: 0, pair)) == "Pair(big=0, small=0)"


def test_tables_become_frames_in_which_the_users_columns_keep_their_names(
    fitted, table
):
    own, frame = fitted.predictor, table[0]
    parts = own.explain(frame).to_frame()
    assert (parts["label_"] == own.predict(frame)).all()
    total = parts["baseline"] + parts[[*frame.columns]].sum(axis=1)
    np.testing.assert_allclose(total, parts["margin"], atol=1e-5)
    typical = own.prototypes().to_frame()
    assert (own.predict(typical) == typical["label_"]).all()
    assert set(typical["soil"]) == {"clay", "sand", "loam"}
    curve = fitted.to_frame()["info.loss"]
    assert (
        curve.index.tolist() == [*range(6)] and curve.isna().tolist().count(True) == 1
    )


def test_a_history_from_vmap_has_a_row_for_each_lane_and_epoch():
    loss = np.arange(6.0).reshape(2, 3)
    frame = jm.to_frame(tvq.Info(loss=loss, error=-loss, below_theta=loss))
    assert frame.loc[(1, 2)].tolist() == [5, -5, 5] and len(frame) == 6
    wide = jm.to_frame({"a": loss[:, 0], "b": loss})
    assert wide.loc[1].to_dict() == {"a": 3, "b[0]": 3, "b[1]": 4, "b[2]": 5}
    with pytest.raises(jm.InputError, match="do not share a leading axis"):
        jm.to_frame({"a": loss, "b": loss.T})


def test_fit_gives_one_model_for_every_form_of_the_same_rows(iris):
    x, y = iris
    weight = np.linspace(1, 2, 150)
    rows = jm.io.Rows(x=x, y=y, weight=weight)
    dataset = jm.io.Dataset(train=rows, schema=jm.io.Schema(n_features=4))
    expected = jm.fit("lvq", dataset, **QUICK).predictor.model.vectors
    frame = pd.DataFrame(x, columns=[*"abcd"])
    forms = (x, y, weight), (frame, pd.Series(y), weight), jm.make_batch(x, y, weight)
    for data in forms:
        found = jm.fit("lvq", data, **QUICK).predictor.model.vectors
        np.testing.assert_allclose(found, expected, atol=1e-5)
    plain = jm.fit("lvq", x, y, **QUICK).predictor
    assert not np.allclose(plain.model.vectors, expected, atol=1e-5)
    assert np.mean(plain.predict(x) == y) > 0.8
    split = jm.fitting.split_for("lvq", (x, y), validation_fraction=0.2)
    assert split.sizes == {"train": 120, "validation": 30}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.eye(3), r"give the data as \(x, y\)"),
        ("iris", "got a str"),
        ((pd.DataFrame({"y": [0, 1]}), "y"), r"frame\['y'\]"),
        ((np.eye(3), [0, 1]), "one for each of the 3 rows"),
    ],
)
def test_fit_says_what_is_wrong_with_its_data(data, message):
    with pytest.raises(jm.InputError, match=message):
        jm.fit("lvq", data)


def test_remoteness_needs_no_rows_set_aside_and_follows_further_learning(iris):
    x, y = iris
    own = jm.fit("neighbours", x[::2], y[::2]).predictor
    scaled = own.scaling.apply(x, float)
    nearest = NearestNeighbors(n_neighbors=1).fit(scaled[::2]).kneighbors(scaled)[0]
    np.testing.assert_allclose(own.remoteness(x), nearest[:, 0] ** 2, atol=1e-5)

    learner = TVQClassifier(calibrate=False, max_replicas=1, epochs=2)
    before = learner.fit(x[y > 0], y[y > 0]).remoteness(x)
    after = learner.partial_fit(x[y == 0], y[y == 0]).remoteness(x)
    assert before[y == 0].min() > before[y > 0].max()
    assert after[y == 0].mean() < before[y == 0].mean() / 10
    with pytest.raises(jm.InputError, match="needs distances, and this Planes"):
        MaxMarginClassifier().fit(x, y).remoteness(x)


@pytest.fixture(scope="module")
def flowers():
    return jm.make_batch(*load_iris(return_X_y=True))


def test_settings_have_one_spelling_and_a_wrong_one_is_explained(flowers):
    config, hyper = jm.tangent.configure(flowers, optimizer="sgd", reweighting="off")
    assert config.optimizer is optax.sgd and hyper.replicas == 0
    assert jm.tangent.configure(flowers, reweighting="forget")[0].forget
    with pytest.raises(jm.InputError, match="reweighting.*counts.*off"):
        jm.tangent.configure(flowers, reweighting=False)
    with pytest.raises(jm.InputError, match="ready-made.*lambda rate"):
        jm.tangent.configure(flowers, optimizer=optax.chain(optax.adam(0.1)))
    with pytest.raises(jm.InputError, match="loss.*sigmoid"):
        dataclasses.replace(config, loss="sigmod")


def test_check_names_the_lane_that_diverged(flowers):
    config, hyper = jm.tangent.configure(flowers, **QUICK, optimizer="sgd")

    def fit(rate):
        tried = dataclasses.replace(hyper, learning_rate=rate)
        return tvq.fit(jax.random.key(0), flowers, config, tried)

    results = jax.vmap(fit)(np.array([0.01, 1e6, 0.02]))
    with pytest.raises(jm.DivergedError, match=r"1 of 3 lanes, the first at \[1\]"):
        tvq.check(results)
    tvq.check(jax.tree.map(lambda a: a[::2], results))


def test_a_stack_of_models_says_how_to_pick_one(flowers, fitted):
    points = jm.tangent.make_model(flowers.x[::50], None, [0, 1, 2])
    models = [
        points,
        fitted.predictor.model,
        jm.tangent.TwoSidedModel(subspaces=points, shape=(2, 2)),
        td_neuron.Neurons(subspaces=points, steepness=np.ones(3)),
        neighbours.fit(flowers),
        jm.qp.Planes(
            w=np.eye(1, 4), b=np.ones(1), margin=None, gap=None, pairs=np.c_[0, 1]
        ),
    ]
    for model in models:
        stack = jax.tree.map(lambda a: np.stack([a, a]), model)
        with pytest.raises(jm.InputError, match=r"stack.*jax.tree.map"):
            stack.predict(flowers.x)


def test_calibrate_gives_probabilities_near_the_true_ones(rng):
    y = np.arange(4000) % 2
    x = rng.normal(size=(len(y), 8)) + np.eye(8)[0] * 2 * y[:, None]
    model = jm.tangent.make_model(np.outer([0, 2], np.eye(8)[0]), None, [0, 1])
    assert np.isnan(model.probabilities(x)).all()
    found = jm.tangent.calibrate(model, jm.make_batch(x[:2000], y[:2000]))
    truth = 1 / (1 + np.exp(2 - 2 * x[2000:, 0]))
    assert np.abs(found.probabilities(x[2000:])[:, 1] - truth).mean() < 0.03
    np.testing.assert_array_equal(found.predict(x), model.predict(x))


def test_slips_with_fit_and_its_predictor_are_named(flowers):
    padding = np.arange(150) % 10 == 0
    padded = jm.make_batch(flowers.x, np.where(padding, -1, flowers.y), ~padding)
    classifier = jm.fit("lvq", padded, epochs=1).predictor
    assert classifier.classes.tolist() == [0, 1, 2]
    with pytest.raises(jm.InputError, match="holds its own labels"):
        jm.fit("lvq", flowers, flowers.y)
    with pytest.raises(jm.InputError):
        jm.fit("lvq", [flowers.x, flowers.y])
    estimator = TVQClassifier(**QUICK).fit(flowers.x, flowers.y)
    for each in (classifier, estimator):
        with pytest.raises(jm.InputError, match="does not work under jit"):
            jax.jit(each.predict)(flowers.x)
