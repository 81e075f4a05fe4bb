"""Quicker stand-ins for the methods of the library's models, for use outside `jit`.

A model's own methods are plain JAX, so each new shape costs a full compilation. A
*twin* gives the same answers with less: NumPy does a small job, and other jobs share a
few cheaply compiled programs.
"""

import math
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxmargin._base.arrays import call_in_precision
from jaxmargin._base.buckets import bucket
from jaxmargin._base.programs import program
from jaxmargin.certify.moves import Floats, Ints
from jaxmargin.certify.tangents import Centred
from jaxmargin.gha import Components
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.invariances.signals import SignalFeatures
from jaxmargin.margins import class_margins
from jaxmargin.prototypes import model as prototypes
from jaxmargin.qp import planes
from jaxmargin.regression.model import Regression
from jaxmargin.tangent import certificates, classes
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.neighbours import Neighbours
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.tangent.td_neuron import Neurons
from jaxmargin.tangent.two_sided import TwoSidedModel
from jaxmargin.trees.tree import Path, Tree, follow

_SMALL_JOB = 2**23  # Multiplications.
_FEW_CELLS = 2**21  # Rows, times a prototype model's units and prototypes.
_CELLS_IN_CACHE = 2**17
_NARROW = 32  # Fewer features save no time.

_class_distances = program(classes.distances, static=(3,), hot=True, large=64)
_tangent_radius = program(certificates.certified_radius)
_follow = program(follow)
_classify = program(prototypes.classify, hot=True)


def of(model: object) -> Any:
    """Something with the model's twins as its methods; or else the model itself."""
    if (twins := _TWINS.get(type(model))) is None:
        return model
    return types.SimpleNamespace(**{n: partial(f, model) for n, f in twins.items()})


def is_small_job(model: object, n_rows: int) -> bool:
    """Whether NumPy labels so many rows, in less time than XLA takes to wake up."""
    if type(model) is not TangentModel:
        return False
    n_models, size, d = model.vectors.shape
    return 0 < n_rows * n_models * size * max(d, _NARROW) <= _SMALL_JOB


def class_distances(model: TangentModel, x: ArrayLike, n_classes: int = 0) -> Floats:
    """`classes.distances`. Labels and probabilities follow, and so round alike."""
    n_classes = n_classes or model.n_classes
    if not is_small_job(model, np.shape(x)[0]):
        return np.asarray(_class_distances(model.vectors, model.labels, x, n_classes))
    return distances_in_numpy(model, x, n_classes)


@np.errstate(over="ignore", invalid="ignore")
def distances_in_numpy(model: TangentModel, x: ArrayLike, n_classes: int) -> Floats:
    """`classes.distances`, for which nothing is compiled."""
    own, x = Centred(model), np.asarray(x)
    dtype = jax.dtypes.canonicalize_dtype(jnp.result_type(model.dtype, x, np.float32))
    z = np.maximum(own.project(x - own.origin)[0].T, 0).astype(dtype, order="C")
    nearest = np.full((n_classes, len(x)), np.inf, dtype)
    for label in {*own.labels.tolist()} - {UNUSED}:
        nearest[label] = z[own.labels == label].min(0)
    return classes.untie(z, nearest, own.labels)


def _nearest_class(model: TangentModel, x: ArrayLike) -> Ints:
    z = class_distances(model, x)
    return np.where(np.isnan(z[:, 0]), -1, z.argmin(1))


def _chances(model: TangentModel, x: ArrayLike) -> Floats:
    if model.sharpness is None:
        return np.full((np.shape(x)[0], model.n_classes), np.nan)
    numbers = jax.device_get((model.sharpness, model.floor, model.bias))
    return classes.probabilities(class_distances(model, x), *numbers)


def _margins(model: TangentModel, x: ArrayLike) -> Floats:
    return class_margins(class_distances(model, x), jax.device_get(model.floor) or 0.0)


def _radius(model: TangentModel, x: ArrayLike, gain: Floats) -> Floats:
    """The largest gain is taken out in float64, so that one of any size fits."""
    largest = np.abs(gain).max()
    return np.asarray(_tangent_radius(model, x, gain / largest), float) / largest


def _path(tree: Tree, x: ArrayLike) -> Path:
    """Trees of about one size share a program, once their nodes are padded."""
    extra = bucket(len(tree.b) + 1, factor=4) - len(tree.b)

    def padded(a: Floats) -> Floats:
        return np.concatenate([a, np.zeros((extra, *a.shape[1:]), a.dtype)])

    return call_in_precision(tree.dtype, _follow, jax.tree.map(padded, tree), x, None)


@np.errstate(over="ignore", invalid="ignore")  # The caller finds those.
def _activity(features: SignalFeatures, x: Floats) -> Floats:
    def scan(
        f: Callable[..., Any], carry: Floats, items: Ints
    ) -> tuple[Floats, Floats]:
        found = []
        for item in items:
            carry, own = f(carry, item)
            found.append(own)
        return carry, np.stack(found)

    return features._extend(np.asarray(x), scan)


def _project(axes: Components, x: Floats) -> Floats:
    vectors = np.asarray(axes.vectors).T
    return x @ vectors - np.asarray(axes.mean) @ vectors


def _reconstruct(axes: Components, y: Floats) -> Floats:
    return np.asarray(axes.mean) + y @ np.asarray(axes.vectors)


@np.errstate(over="ignore", invalid="ignore")
def _prototype_chances(model: prototypes.Model, x: ArrayLike) -> Floats:
    own = prototypes.bare(model)
    cells = len(own.members.units) + math.prod(own.members.prototypes.shape[:3])
    if not 0 < np.shape(x)[0] * cells <= _FEW_CELLS:
        return np.asarray(_classify(own, x)[1])
    # In float32, BLAS's rounding would depend on a row's place among the others.
    own = jax.device_get(own)
    projection = own.members.projection(own.encoding).astype(float)

    def of_tile(x: Floats) -> Floats:
        z = prototypes.points(projection, own.encoding.apply(x, np).astype(float))
        return np.asarray(prototypes.evidence(own, z, np)[0].T)

    x = np.asarray(x, own.dtype)
    tiles = np.array_split(x, min(len(x), 1 + len(x) * cells // _CELLS_IN_CACHE))
    logits = np.concatenate([*map(of_tile, tiles)])
    chances = np.exp(logits - logits.max(1, keepdims=True), order="C")
    return (chances / chances.sum(1, keepdims=True)).astype(own.dtype)


def _of_prototypes(f: Callable[..., Any]) -> Callable[..., Any]:
    compiled = program(f)
    return lambda model, x: compiled(prototypes.bare(model), x)


_TWINS: dict[type, dict[str, Callable[..., Any]]] = {
    TangentModel: {
        "predict": _nearest_class,
        "probabilities": _chances,
        "decision_function": _margins,
        "remoteness": lambda model, x: class_distances(model, x).min(1),
        "nearest_points": program(TangentModel.nearest_points),
        "certified_radius": _radius,
    },
    Tree: {
        "apply": lambda tree, x: _path(tree, x).leaf,
        "predict": lambda tree, x: _path(tree, x).label,
        "probabilities": lambda tree, x: _path(tree, x).shares,
    },
    planes.Planes: {
        "predict": program(lambda model, x: planes.vote(model, x, None)[0]),
        "probabilities": program(planes.couple),
        "scores": program(planes.grade),
    },
    prototypes.Model: {
        "predict": lambda model, x: _prototype_chances(model, x).argmax(1),
        "probabilities": _prototype_chances,
        "contributions": _of_prototypes(prototypes.Model.contributions),
        "embed": _of_prototypes(prototypes.Model.embed),
        "remoteness": _of_prototypes(prototypes.Model.remoteness),
    },
    Regression: {
        name: _of_prototypes(getattr(Regression, name))
        for name in ("predict", "spread", "contributions", "embed", "remoteness")
    },
    **{
        kind: {
            "predict": program(kind.predict, thrifty=False),
            "remoteness": program(kind.remoteness, thrifty=False),
        }
        for kind in (Neighbours, Neurons, TwoSidedModel)
    },
    Preprocessing: {"apply": program(Preprocessing.apply, thrifty=False)},
    SignalFeatures: {"apply": _activity},
    Components: {"project": _project, "reconstruct": _reconstruct},
}
