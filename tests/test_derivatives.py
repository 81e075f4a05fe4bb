"""The manual's table of derivatives, against finite differences in float64."""

import functools
import inspect
import re
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import jaxmargin
from jaxmargin import (
    InputError,
    certify,
    gha,
    margins,
    prototypes,
    qp,
    regression,
    reweighting,
    tangent,
    trees,
)
from jaxmargin.tangent import head, hss, lvq, neighbours, td_neuron, tvq
from jaxmargin.tangent.attacker import Attacker
from jaxmargin.visual_search import detector

PAGE = (Path(__file__).parent.parent / "docs/derivatives.md").read_text("utf-8")
ROWS = [
    [re.findall(r"`([\w.]+)`", cell) for cell in line.split("|")[1:-1]]
    for line in PAGE.splitlines()
    if line.startswith("| `")
]
TABLE = {name: row[1:] for row in ROWS if len(row) == 3 for name in row[0]}
HOST = [name for row in ROWS if len(row) == 1 for name in row[0]]
MODULES = jaxmargin, certify, gha, margins, prototypes, qp, reweighting, tangent, trees
MODULES += regression, head, hss, lvq, neighbours, td_neuron, tvq, detector
MODULES = {module.__name__.rpartition(".")[2]: module for module in MODULES}

N, D, CONSTANT = 36, 9, 1
Y = np.arange(N) % 3
SIDES = np.where(Y == 0, 1, -1)
X = np.random.default_rng(0).normal(size=(N, D)) + np.eye(3, D, 2)[Y] * 1.5
X[:, CONSTANT], X[-6:] = 0.7, X[:6]
GAPS = np.where(np.arange(N * D).reshape(N, D) % 23 == 0, np.nan, 0)
STEP = 1e-6


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def named(name):
    return getattr(MODULES[name.partition(".")[0]], name.partition(".")[2])


def batch(x=X, weight=None, learner=None):
    y = Y + X[:, 0] / 2 if learner == "regression" else Y
    return jaxmargin.make_batch(x, y, weight)


def settings(learner, **changes):
    sizes = {"n_classes": 3, "epochs": 3}
    each = sizes | {"n_rows": N, "batch_size": 20}
    if learner == "tvq":
        hyper = tvq.Hyper(learning_rate=0.02, theta=0.3, max_replicas=2.5, focus=1.0)
        found = tvq.Config(**each, models_per_class=2, n_tangents=2), hyper
    elif learner == "prototypes":
        small = {"members": 2, "dimensions": 2, "ramps": 2, "locality": 0.4}
        small |= {"smoothing": 0.1}
        found = prototypes.configure(batch(X + GAPS), **small, epochs=2, batch_size=20)
    elif learner == "regression":
        small = {
            "members": 2,
            "dimensions": 2,
            "ramps": 2,
            "prototypes": 3,
            "epochs": 2,
        }
        found = regression.configure(batch(learner=learner), **small, batch_size=20)
    else:
        found = {
            "hss": lambda: (hss.Config(**sizes, n_tangents=2), hss.Hyper()),
            "lvq": lambda: (lvq.Config(**each, models_per_class=2), lvq.Hyper()),
            "td_neuron": lambda: (
                td_neuron.Config(**each, n_tangents=1),
                td_neuron.Hyper(),
            ),
            "gha": lambda: gha.configure(X.shape, n_components=3, epochs=5),
            "detector": lambda: (detector.Config(epochs=3), detector.Hyper()),
        }[learner]()
    return tuple(
        replace(own, **{n: v for n, v in changes.items() if hasattr(own, n)})
        for own in found
    )


@functools.cache
def started(learner):
    """A state after an epoch, so that re-weighting and the optimiser have a past."""
    module, (config, hyper) = MODULES[learner], settings(learner)
    state = module.init(
        jax.random.key(0), rows := batch(learner=learner), config, hyper
    )
    state = jaxmargin.run(module.step, state, rows, config, hyper, 1)[0]
    return replace(state, step=state.step * 0 + 1)


def training(name, **changes):
    learner, _, kind = name.replace("jaxmargin", "tvq").partition(".")
    module, (config, hyper) = MODULES[learner], settings(learner, **changes)
    if learner == "tvq" and kind != "fit":  # At the cap, `replicas` has no effect.
        hyper = replace(hyper, max_replicas=hyper.max_replicas * 4)
    state = None if kind in ("init", "fit") else started(learner)
    if state and "optimizer" in changes:
        state = replace(state, opt_state=config.optimizer(1).init(state.model.vectors))

    def f(x=X, weight=None, model=None, **traced):
        data = batch(x + GAPS if learner == "prototypes" else x, weight, learner)
        given = data, config, replace(hyper, **traced)
        if state is None:
            found = named(name)(jax.random.key(0), *given)
            return found.model, getattr(found, "history", None)
        own = state if model is None else replace(state, model=model)
        if kind == "run":
            return jaxmargin.run(module.step, own, *given, 2)[0].model
        own = module.step(own, *given)[0]
        return own.model, getattr(own, "replicas", None)

    return f, vars(hyper) | {"model": state and state.model}


def model_of(kind):
    if kind == "Model":
        return started("prototypes").model
    if kind == "Regression":
        return regression.calibrate(
            started("regression").model, batch(learner="regression")
        )
    if kind == "TangentModel":
        numbers = {"sharpness": 3.0, "floor": 0.5, "bias": jnp.arange(3.0) / 9}
        return replace(started("tvq").model, **numbers)
    if kind == "Tree":
        return trees.oc1(X, Y, seed=0)
    return {
        "Neurons": lambda: started("td_neuron").model,
        "Neighbours": lambda: neighbours.fit(batch(X * 1.1)),
        "Components": lambda: started("gha").model,
        "Planes": lambda: qp.one_against_one(batch(), 1.0),
        "TwoSidedModel": lambda: tangent.TwoSidedModel(
            subspaces=started("tvq").model, shape=(3, 3)
        ),
    }[kind]()


def method(name):
    kind, _, own = name.partition(".")
    model = model_of(kind)

    def f(x, model=model):
        x = x + GAPS if kind == "Model" else x[:, :3] if own == "reconstruct" else x
        return getattr(model, own)(x)

    return f, {"model": model}


def of_tangent_models(f):
    return lambda name: (
        functools.partial(f, named(name)),
        {"model": started("tvq").model},
    )


def plain(f, **values):
    return lambda name: (f, values)


def plane(name, hard=False):
    def f(x, weight, C):
        x = x + 3 * SIDES[:, None] * hard
        x = jnp.exp(-jnp.sum((x - x[:, None]) ** 2, 2) / 30) if "kernel" in name else x
        exact = {"tolerance": 1e-14} if "gradient" in name else {}
        found = named(name)(x, SIDES, weights=weight, C=np.inf if hard else C, **exact)

        # A repeated row's α is not unique, though the sum over its copies is.
        def summed(a):
            return a[:-6].at[:6].add(a[-6:])

        w = summed(found.w) if "kernel" in name else found.w
        return w, found.b, found.margin, summed(found.alpha)

    return f, {"C": 3.0 if "kernel" in name else 0.3}


def replicas(x, weight, theta):
    own = reweighting.add_replicas(
        reweighting.init(weight), batch(x, weight), x[:, 0], theta, max_replicas=np.inf
    )
    return reweighting.distribution(reweighting.end_round(own))


def reweighted(x, weight, theta):
    found = reweighting.reweight(
        lambda model, rows: tangent.ascend(model, rows, 0.5),
        lambda model, rows: tangent.margins(model, rows.x, rows.y),
        started("tvq").model,
        batch(x, weight),
        theta=theta,
        rounds=3,
    )
    return found.hypothesis, found.loss


def edges(x):
    steps = {"shape": (3, 3), "size": (3, 3), "align": "deskew", "edges": True}
    return tangent.Preprocessing(blank=jnp.zeros(D), **steps).apply(x)


CASES = {
    "tangent.tangent_distance": plain(
        lambda x: tangent.tangent_distance(x[0], x[1], tangent.orthonormalize(x[2:4]))
    ),
    "tangent.two_sided_distance": plain(
        lambda x: (
            tangent.two_sided_distance(x[0], x[1], (3, 3))
            + tangent.two_sided_distance(x[0], 0 * x[1], (3, 3))
        )
    ),
    "tangent.orthonormalize": plain(
        lambda x: tangent.orthonormalize(x[np.array([0, 1, 30, 2])])
    ),
    "tangent.make_model": plain(
        lambda x: tangent.make_model(x[:3], x[3:9].reshape(3, 2, D), Y[:3])
    ),
    "tangent.image_tangents": plain(lambda x: tangent.image_tangents(x[0], (3, 3))),
    "Preprocessing.apply": plain(edges),
    "SignalFeatures.apply": plain(
        lambda x: tangent.SignalFeatures(
            shape=(1, D), gain=1.0, weights=jnp.ones((1, 4))
        ).apply(x)
    ),
    "Warps.apply": plain(
        lambda x: tangent.Warps(shape=(3, 3)).apply(jax.random.key(0), x)
    ),
    "neighbours.fit": plain(lambda x, weight: neighbours.fit(batch(x, weight))),
    "tvq.evaluate": of_tangent_models(
        lambda f, model, x, weight: f(
            replace(started("tvq"), model=model), batch(x, weight)
        )
    ),
    "detector.evaluate": lambda name: (
        lambda model, x, weight: detector.evaluate(model, batch(x, weight)),
        {"model": started("detector").model},
    ),
    "tangent.margin_gradient": of_tangent_models(
        lambda f, model, x, weight: f(model, batch(x, weight))
    ),
    "tangent.ascend": of_tangent_models(
        lambda f, model, x, weight: f(model, batch(x, weight), 0.1)
    ),
    "tangent.distances": of_tangent_models(lambda f, model, x: f(model, x)),
    "tangent.classify": of_tangent_models(lambda f, model, x: f(model, x)),
    "tangent.certified_radius": of_tangent_models(lambda f, model, x: f(model, x)),
    "tangent.margins": of_tangent_models(lambda f, model, x: f(model, x, Y)),
    "head.apply": lambda name: (
        lambda model, x: head.apply(model, x),
        {"model": head.init(jax.random.key(0), D, 3, 2, 2, float)},
    ),
    "margins.relative_margin": plain(
        lambda x: margins.relative_margin(x[0] ** 2, x[1] ** 2)
    ),
    "margins.nearest_model_margin": plain(
        lambda x: margins.nearest_model_margin(x**2, np.arange(D) % 4 - 1, Y)
    ),
    "margins.linear_margin": plain(lambda x: margins.linear_margin(x[0], 1, x, SIDES)),
    "margins.theta_loss": plain(
        lambda x, weight, theta: margins.theta_loss(x[:, 0], theta, weight), theta=0.3
    ),
    "margins.rejection_curve": plain(
        lambda x, weight: margins.rejection_curve(x[:, 0], Y > 0, weight)
    ),
    "margins.cumulative_margins": plain(
        lambda x, weight: margins.cumulative_margins(x[:, 0], jnp.zeros(1), weight)
    ),
    "margins.rejection_threshold": plain(
        lambda x, weight: margins.rejection_threshold(x[:, 2], Y == 0, 0.41, weight)
    ),
    "reweighting.reweight": plain(reweighted, theta=0.3),
    **{
        f"reweighting.{name}": plain(replicas, theta=0.3)
        for name in ("init", "add_replicas", "end_round", "distribution")
    },
}


def case(name):
    if name in CASES:
        return CASES[name](name)
    if name.startswith("qp."):
        return plane(name)
    return method(name) if name[0].isupper() else training(name)


def is_float(leaf):
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def check(f, values, smooth, flat=(), moves_constant=False):
    """Each input moves in a random direction, and the outputs are mixed at random."""
    rng, values = np.random.default_rng(1), values | {"x": X, "weight": np.ones(N)}
    given = {name: values[name] for name in (*smooth, *flat)}

    def direction(name, path, leaf):
        # Knots lie at the rows' own values, so there is a kink as they part.
        if not is_float(leaf) or "encoding" in jax.tree_util.keystr(path):
            return 0
        way = rng.normal(size=np.shape(leaf))
        if name in ("x", "weight"):
            way[-6:] = way[:6]  # The repeats stay repeats.
        if way.shape[-1:] == (D,) and not moves_constant:
            way[..., CONSTANT] = 0
        return way * (np.asarray(leaf) != 0)

    ways = {
        name: jax.tree.map_with_path(functools.partial(direction, name), value)
        for name, value in given.items()
    }

    def mixed(inputs):
        outputs = [a for a in jax.tree.leaves(f(**inputs)) if is_float(a)]
        outputs = ravel_pytree(outputs)[0]
        mix = np.random.default_rng(2).normal(size=len(outputs))
        return jnp.sum(jnp.where(jnp.isinf(outputs), 0, outputs) * mix)

    def moved(amounts):
        return {
            name: jax.tree.map(
                lambda a, way, by=by: a + by * way if is_float(a) else a,
                given[name],
                ways[name],
            )
            for name, by in zip(given, amounts, strict=True)
        }

    steps = STEP * np.concatenate([np.eye(len(given)), -np.eye(len(given))])
    ends = jax.jit(jax.vmap(lambda amounts: mixed(moved(amounts))))(steps)
    slopes = jax.jit(jax.grad(mixed, allow_int=True))(given)
    for i, name in enumerate(given):
        pairs = zip(*map(jax.tree.leaves, (slopes[name], ways[name])), strict=True)
        found = sum(float(np.sum(a * way)) for a, way in pairs if is_float(a))
        expected = float(ends[i] - ends[i + len(given)]) / (2 * STEP)
        assert found == pytest.approx(expected, rel=1e-4, abs=3e-7), name
        assert (abs(expected) > 1e-6) == (name in smooth), name


@pytest.mark.parametrize("name", TABLE)
def test_the_table_of_derivatives(name):
    uses_adam = re.match(r"(tvq|td_neuron|detector)\.(fit|step)|jaxmargin", name)
    check(*case(name), *TABLE[name], moves_constant=not uses_adam)


BY_ROWS = "x", "weight", "learning_rate"
ALL_ROWS = {"focus": None, "max_replicas": np.inf}


@pytest.mark.parametrize(
    ("name", "changes", "smooth", "flat"),
    [
        ("jaxmargin.run", {"loss": "sigmoid", "replicas": 0}, (*BY_ROWS, "theta"), ()),
        ("jaxmargin.run", {"loss": "theta"}, BY_ROWS, ("theta",)),
        ("jaxmargin.run", ALL_ROWS | {"forget": True}, BY_ROWS, ("theta",)),
        ("jaxmargin.run", {"optimizer": "rmsprop", "margin": "radius"}, BY_ROWS, ()),
        ("tvq.fit", {"theta": None, "start": "mean", "n_tangents": 8}, BY_ROWS, ()),
        (
            "tvq.init",
            {"start": "hss", "n_classes": 4, "n_tangents": 8},
            BY_ROWS[:2],
            (),
        ),
        ("hss.fit", {"image_shape": (3, 3)}, ("x", "weight", "stiffness"), ()),
        ("gha.fit", {"rule": "sanger"}, BY_ROWS, ()),
        ("gha.fit", {"n_components": D}, BY_ROWS[:2], ()),
    ],
    ids=str,
)
def test_other_ways_to_train(name, changes, smooth, flat):
    check(*training(name, **changes), smooth, flat)


def test_plain_gradient_steps_have_a_derivative_by_a_constant_column():
    check(*training("tvq.fit", optimizer="sgd"), ["x"], moves_constant=True)


@pytest.mark.parametrize("norm", [2, np.inf])
def test_training_against_an_attacker_within_bounds(norm):
    low, high = jnp.full(D, -jnp.inf), jnp.ones(D)
    attacker = Attacker(reach=0.5, gain=jnp.ones(D), low=low, high=high, norm=norm)
    check(*training("tvq.step", margin="radius", attacker=attacker), BY_ROWS)


@pytest.mark.parametrize("name", ["qp.max_margin", "qp.kernel_margin"])
def test_a_hard_margin(name):
    check(*plane(name, hard=True), ["x"], ["weight", "C"], moves_constant=True)


def test_the_radius_has_second_derivatives_and_takes_unequal_gains():
    model = started("tvq").model
    gain = np.linspace(0.2, 1, D)
    check(lambda x: model.certified_radius(x, gain), {}, ["x"])
    slope = jax.grad(lambda x: model.certified_radius(x).sum())
    check(lambda x: slope(x), {}, ["x"])


def test_forward_mode():
    f, _ = training("tvq.fit", loss="theta")

    @jax.jit
    def size(rate):
        return jnp.sum(f(x=X * (1 + rate), learning_rate=rate)[0].vectors ** 3)

    expected = (size(0.02 + STEP) - size(0.02 - STEP)) / (2 * STEP)
    assert float(jax.jacfwd(size)(0.02)) == pytest.approx(float(expected), rel=1e-4)


def test_the_table_has_every_public_function():
    # These make settings or first parameters, and take no rows.
    others = {"gha.configure", "head.init", "head.to_model", "reweighting.constant"}
    others |= {"tangent.predict", "tangent.make_invariance"}
    others |= {"tangent.image_invariance", "tangent.signal_invariance"}
    public = {
        f"{short}.{name}"
        for short, module in MODULES.items()
        for name in module.__all__
        if short not in ("jaxmargin", "trees")
        and inspect.isfunction(inspect.unwrap(getattr(module, name)))
    }
    assert public - others <= {*TABLE, *HOST} and len(public) > 50


@pytest.mark.parametrize("name", HOST)
def test_host_code_names_itself_under_a_transformation(name):
    with pytest.raises(InputError, match=f"^{name.partition('.')[2]} reads the values"):
        jax.grad(lambda x: named(name)(batch(x)))(X)


def test_what_has_no_derivative_says_so():
    config, hyper = settings("tvq", optimizer=optax.lbfgs)
    state = tvq.init(jax.random.key(0), batch(), config, hyper)
    with pytest.raises(InputError, match="line search"):
        jax.grad(
            lambda x: tvq.step(state, batch(x), config, hyper)[0].model.vectors.sum()
        )(X)
    with pytest.raises(InputError, match="kernel_margin.*float64"):
        jax.grad(lambda k: qp.kernel_margin(k, SIDES).b)(np.eye(N, dtype=np.float32))
    with pytest.raises(InputError, match="tangent.calibrate"):
        jax.grad(lambda x: state.model.probabilities(x).sum())(X)


@pytest.mark.parametrize("batch_size", [None, 1])
def test_reverse_mode_keeps_about_the_root_of_the_steps(batch_size):
    def memory(steps):
        rows, epochs = (N, steps) if batch_size is None else (steps, 1)
        data = jaxmargin.make_batch(np.resize(X, (rows, D)), np.resize(Y, rows))
        config = lvq.Config(n_rows=rows, n_classes=3, batch_size=batch_size)
        model = tangent.make_model(np.resize(X, (600, D)), None, np.arange(600) % 3)
        state = replace(started("lvq"), model=model)

        def size(rate):
            hyper = lvq.Hyper(learning_rate=rate)
            last = jaxmargin.run(lvq.step, state, data, config, hyper, epochs)[0]
            return jnp.sum(last.model.vectors**2)

        compiled = jax.jit(jax.grad(size)).lower(0.1).compile()
        return compiled.memory_analysis().temp_size_in_bytes / model.vectors.nbytes

    assert memory(2503) < 250  # In states. 2503 is a prime, so a stretch is cut short.


@pytest.mark.parametrize("name", ["tvq.fit", "td_neuron.init", "gha.step"])
def test_padding_has_no_derivative(name):
    f = training(name)[0]

    def size(weight):
        model = f(weight=weight)[0]
        return sum(jnp.sum(a**3) for a in jax.tree.leaves(model) if is_float(a))

    weight = 1.0 * (np.arange(N) % 4 > 0)
    np.testing.assert_array_equal(jax.jit(jax.grad(size))(weight) != 0, weight > 0)
