"""The library's learners, as a sweep sees them."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmargin import gha, qp, trees
from jaxmargin._arrays import divide, map_blocks, weighted_mean
from jaxmargin._containers import container
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.fitting.record import DIVERGED, Learner
from jaxmargin.tangent import configure, lvq, td_neuron, tvq
from jaxmargin.tangent.outcome import check_sizes, has_diverged
from jaxmargin.training import Batch
from jaxmargin.visual_search import detector

Scores = dict[str, Any]


def _error(model: Any, rows: Batch) -> Array:
    return weighted_mean(model.predict(rows.x) != rows.y, rows.weight)


def _class_sizes(train: Batch) -> np.ndarray:
    y = np.asarray(train.y)
    if y.dtype.kind not in "iu" or y.min() < 0:
        raise InputError("labels must be class numbers from 0")
    sizes = np.bincount(y[np.asarray(train.weight) > 0], minlength=y.max() + 1)
    if np.count_nonzero(sizes) < 2:
        raise InputError("a classifier needs rows of two classes, but has only one")
    return sizes


def _by_fields(module: Any, setting: dict[str, Any], **fixed: Any) -> tuple[Any, Any]:
    """Puts each setting in the module's `Config` or `Hyper`, by the field's name."""
    sizes = {field.name for field in dataclasses.fields(module.Config)} - fixed.keys()
    numbers = {field.name for field in dataclasses.fields(module.Hyper)}
    hyper = {}
    for name, value in setting.items():
        check_choice("each setting", name, sorted(sizes | numbers))
        if value is None:
            continue
        if name in numbers:
            hyper[name] = check_number(
                name, value, 0, 1 if name == "window" else np.inf
            )
        elif name == "optimizer":
            fixed[name] = value
        else:
            least = 0 if name in ("n_tangents", "n_hidden") else 1
            fixed[name] = check_count(name, value, least)
    return module.Config(**fixed), module.Hyper(**hyper)


@container
class TvqState(tvq.State):
    """With the first model's score, which divergence is judged against."""

    first: tvq.Score


def _init_tvq(key: Array, train: Batch, config: Any, hyper: Any) -> TvqState:
    state = tvq.init(key, train, config, hyper)
    return TvqState(**vars(state), first=tvq.evaluate(state, train))


def _score_tvq(state: TvqState, rows: Batch, *_: Any) -> Scores:
    last = tvq.evaluate(state, rows)
    result = tvq.Result(
        model=state.model, epoch=state.step, state=state, first=state.first, last=last
    )
    # The θ-loss would not do to break ties: each θ has its own.
    return {"error": last.error, DIVERGED: result.status == tvq.Status.DIVERGED}


def _configure_lvq(train: Batch, **setting: Any) -> tuple[Any, Any]:
    n_classes = len(_class_sizes(train))
    return _by_fields(lvq, setting, n_rows=train.n_rows, n_classes=n_classes)


def _score_lvq(state: lvq.State, rows: Batch, *_: Any) -> Scores:
    model = state.model
    return {"error": _error(model, rows), DIVERGED: has_diverged(model, rows)}


def _configure_neurons(train: Batch, **setting: Any) -> tuple[Any, Any]:
    (n, d), n_classes = train.x.shape, len(_class_sizes(train))
    if setting.get("n_tangents") is None:
        setting["n_tangents"] = min(td_neuron.Config.n_tangents, d // 4)
    config, hyper = _by_fields(td_neuron, setting, n_rows=n, n_classes=n_classes)
    check_sizes(config, d)
    return config, hyper


def _score_neurons(state: td_neuron.State, rows: Batch, *_: Any) -> Scores:
    model = state.model
    diverged = has_diverged(model.subspaces, rows)
    diverged |= ~jnp.isfinite(jnp.log(model.steepness)).all()
    return {"error": _error(model, rows), DIVERGED: diverged}


def _configure_gha(
    train: Batch,
    *,
    n_components: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    rule: str = "adaptive",
) -> tuple[Any, Any]:
    return gha.configure(
        train.x.shape,
        n_components=n_components,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        rule=rule,
    )


def _score_gha(state: gha.State, rows: Batch, config: Any, hyper: Any) -> Scores:
    """The share of the rows' variance that is lost in reconstructing them."""
    model = state.model

    def squares(x: Array) -> Array:
        both = x - model.reconstruct(model.project(x)), x - model.mean
        return jnp.stack([jnp.sum(part * part, 1) for part in both], 1)

    lost, total = weighted_mean(map_blocks(squares, rows.x), rows.weight)
    status = gha.finish(state, gha.measure(state, rows), config, hyper).status
    return {"unexplained": divide(lost, total), DIVERGED: status == gha.Status.DIVERGED}


def _configure_detector(train: Batch, **setting: Any) -> tuple[Any, Any]:
    if (n_classes := len(_class_sizes(train))) != 2:
        raise InputError(
            f"the detector takes two classes, and the data has {n_classes}"
        )
    return _by_fields(detector, setting)


def _score_detector(state: detector.State, rows: Batch, *_: Any) -> Scores:
    info = detector.evaluate(state.model, rows)
    diverged = detector.has_diverged(state.model, rows)
    return {"error": info.error, "loss": info.loss, DIVERGED: diverged}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Pairs:
    """The pairs of classes that have rows, and room for the rows of any one of them."""

    pairs: tuple[tuple[int, int], ...]
    n_classes: int
    n_rows: int


def _configure_qp(train: Batch, *, C: float = 1.0) -> tuple[_Pairs, float]:
    if not check_number("C", C):
        raise InputError("C must be above 0")
    sizes = _class_sizes(train)
    most = int(np.sort(sizes)[-2:].sum())
    unit = max(16, 2 ** (most.bit_length() - 3))  # Lets folds share a program.
    return _Pairs(
        pairs=tuple(itertools.combinations(np.flatnonzero(sizes).tolist(), 2)),
        n_classes=len(sizes),
        n_rows=min(train.n_rows, -(-most // unit) * unit),
    ), float(C)


def _fit_qp(key: Array, train: Batch, config: _Pairs, C: Array) -> qp.Planes:
    """`qp.one_against_one`, in a form that can be traced."""

    def solve(pair: Array) -> tuple[Array, ...]:
        own = jnp.isin(train.y, pair) & (train.weight > 0)
        rows = jnp.flatnonzero(own, size=config.n_rows, fill_value=own.argmax())
        weight = train.weight[rows] * (jnp.arange(config.n_rows) < own.sum())
        sides = jnp.where(train.y[rows] == pair[0], -1, 1)
        plane = qp.max_margin(train.x[rows], sides, weights=weight, C=C)
        return plane.w, plane.b, plane.margin, plane.gap

    pairs = jnp.array(config.pairs, jnp.int32)
    w, b, margin, gap = lax.map(solve, pairs)
    return qp.Planes(
        w=w, b=b, margin=margin, gap=gap, pairs=pairs, n_classes=config.n_classes
    )


def _score_qp(planes: qp.Planes, rows: Batch, *_: Any) -> Scores:
    return {"error": _error(planes, rows), DIVERGED: ~jnp.isfinite(planes.gap).all()}


def _fit_tree(key: Array, train: Batch, setting: Any, _: None) -> trees.Tree:
    x, y, weight = map(np.asarray, (train.x, train.y, train.weight))
    seed, used = int(jax.random.key_data(key)[-1]), weight > 0
    return trees.fit(x[used], y[used], weight[used], seed=seed, **setting).tree


def _score_tree(tree: trees.Tree, rows: Batch, *_: Any) -> Scores:
    return {"error": _error(tree, rows), "leaves": tree.n_leaves}


def _in_steps(module: Any, configure: Callable[..., Any], score: Any) -> Learner:
    return Learner(configure=configure, init=module.init, step=module.step, score=score)


LEARNERS = {
    "tvq": Learner(
        configure=configure, init=_init_tvq, step=tvq.step, score=_score_tvq
    ),
    "lvq": _in_steps(lvq, _configure_lvq, _score_lvq),
    "td_neuron": _in_steps(td_neuron, _configure_neurons, _score_neurons),
    "gha": _in_steps(gha, _configure_gha, _score_gha),
    "detector": _in_steps(detector, _configure_detector, _score_detector),
    "qp": Learner(configure=_configure_qp, fit=_fit_qp, score=_score_qp),
    "tree": Learner(
        configure=lambda train, **setting: (setting, None),
        fit=_fit_tree,
        score=_score_tree,
        traced=False,
    ),
}
