"""TVQ's ideas beyond one fit, on USPS: new classes, networks and other classifiers."""

import collections
import copy
import functools
import itertools
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

import jaxmargin
from jaxmargin.experiments.benchmarks.measure import Figures, timed
from jaxmargin.io import load_data, prepare
from jaxmargin.tangent import head

_WIDTHS = 256, 128, 32
_RATES = 0.001, 0.003, 0.01
_EPOCHS = 30


def learning_on(repeats: int) -> Figures:
    """USPS without each digit in turn, and then `partial_fit` on that digit alone."""
    from jaxmargin.estimators import TVQClassifier

    usps = load_data("usps")
    assert usps.test is not None
    x, y, new, truth = usps.train.x, np.asarray(usps.train.y), usps.test.x, usps.test.y
    found: dict[str, Any] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for digit, seed in itertools.product(range(10), range(repeats)):
        first = TVQClassifier(image_shape=(16, 16), random_state=seed)
        before = first.fit(x[y != digit], y[y != digit]).predict(new) == truth
        own = np.random.default_rng(seed).permutation(np.flatnonzero(y == digit))
        for name, rows in (("all_its_rows", own), ("five_rows", own[:5])):
            model = copy.deepcopy(first)
            seconds, _ = timed(functools.partial(model.partial_fit, x[rows], y[rows]))
            after = model.predict(new) == truth
            seen = np.union1d(np.flatnonzero(y != digit), rows)
            means = _nearest_mean(x[seen], y[seen], new) == truth
            for key, value in {
                "on_the_digit": after[truth == digit].mean(),
                "class_means_on_the_digit": means[truth == digit].mean(),
                "lost_on_the_others": (1.0 * before - after)[truth != digit].mean(),
                "seconds": seconds,
            }.items():
                found[name][key].append(value)
    return {
        name: {key: float(np.mean(values)) for key, values in runs.items()}
        | {
            f"{key}_by_digit": np.reshape(runs[key], (10, -1)).mean(1).tolist()
            for key in ("on_the_digit", "lost_on_the_others")
        }
        for name, runs in found.items()
    }


def _nearest_mean(x: np.ndarray, y: np.ndarray, new: np.ndarray) -> np.ndarray:
    means = np.stack([x[y == digit].mean(0) for digit in range(10)])
    return np.sum((new[:, None] - means) ** 2, axis=2).argmin(1)


@jaxmargin.container
class Network:
    """Two layers of rectified units, under a linear or a tangent head."""

    layers: list[tuple[Array, Array]]
    top: head.Params | tuple[Array, Array]

    def logits(self, x: Array) -> Array:
        """A score for each class."""
        for weights, bias in self.layers:
            x = jax.nn.relu(x @ weights + bias)
        if isinstance(self.top, head.Params):
            return head.apply(self.top, x).logits
        return x @ self.top[0] + self.top[1]


@functools.partial(jax.jit, static_argnames="tangent")
def _train(key: Array, rows: jaxmargin.Batch, rate: float, tangent: bool) -> Network:
    def layer(i: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
        weights = jax.nn.initializers.he_normal()(jax.random.fold_in(key, i), shape)
        return weights, jax.numpy.zeros(shape[1])

    *layers, top = map(layer, range(3), itertools.pairwise((*_WIDTHS, 10)))
    net = Network(
        layers=layers, top=head.init(key, _WIDTHS[-1], 10) if tangent else top
    )
    config = _Steps()
    steps = _EPOCHS * -(-len(rows.x) // config.batch_size)
    optimizer = optax.adam(optax.cosine_decay_schedule(rate, steps))

    def loss(net: Network, batch: jaxmargin.Batch) -> Array:
        each = optax.softmax_cross_entropy_with_integer_labels(
            net.logits(batch.x), batch.y
        )
        return (batch.weight * each).mean()

    def step(state: Any, batch: jaxmargin.Batch, *_: Any) -> tuple[Any, Array]:
        value, gradient = jax.value_and_grad(loss)(state.model, batch)
        change, opt_state = optimizer.update(gradient, state.opt_state)
        net = optax.apply_updates(state.model, change)
        return jaxmargin.State(model=net, key=state.key, opt_state=opt_state), value

    state = jaxmargin.State(model=net, key=key, opt_state=optimizer.init(net))
    return jaxmargin.run(step, state, rows, config, None, _EPOCHS)[0].model


@jax.tree_util.register_static
class _Steps:
    batch_size = 128


def network_head(repeats: int) -> Figures:
    """A 256-128-32 network on USPS under each head. Validation rows pick the rates."""
    usps = load_data("usps")
    whole, parted = prepare(usps), prepare(usps, validation_fraction=0.2)

    def error(data: Any, rows: Any, tangent: bool, rate: float, seed: int = 0) -> float:
        net = _train(jax.random.key(seed), data.train, rate, tangent)
        return float(np.mean(net.logits(rows.x).argmax(1) != rows.y))

    figures = {}
    for name, tangent in (("linear", False), ("tangent", True)):
        rate = min(
            _RATES, key=functools.partial(error, parted, parted.validation, tangent)
        )
        test = functools.partial(error, whole, whole.test, tangent, rate)
        seconds, errors = zip(
            *(timed(functools.partial(test, seed)) for seed in range(repeats)),
            strict=True,
        )
        figures[name] = {
            "test_error": float(np.mean(errors)),
            "by_seed": list(errors),
            "rate": rate,
            "seconds_by_seed": list(seconds),
        }
    return figures


def reweighted(repeats: int) -> Figures:
    """Four of scikit-learn's classifiers on USPS, plain and re-weighted."""
    from sklearn import base, linear_model, naive_bayes, tree

    from jaxmargin.estimators import ReweightedClassifier

    data = prepare(load_data("usps"))
    assert data.test is not None
    x, y, new, truth = jax.device_get(
        (data.train.x, data.train.y, data.test.x, data.test.y)
    )
    figures = {}
    for name, plain in {
        "naive_bayes": naive_bayes.GaussianNB(),
        "ridge": linear_model.RidgeClassifier(),
        "logistic": linear_model.LogisticRegression(max_iter=1000),
        "tree_of_depth_6": tree.DecisionTreeClassifier(max_depth=6, random_state=0),
    }.items():
        models = {"plain": base.clone(plain), "reweighted": ReweightedClassifier(plain)}
        figures[name] = {
            k: 1 - m.fit(x, y).score(new, truth) for k, m in models.items()
        }
        loss = models["reweighted"].loss_
        figures[name]["share_of_theta_loss_left"] = float(loss.min() / loss[0])
    return figures
