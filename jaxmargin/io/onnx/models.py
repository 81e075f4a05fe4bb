"""Each type of model as ONNX operations, from scaled rows to its answers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxmargin import prototypes
from jaxmargin.io.onnx.graph import Tensor
from jaxmargin.prototypes.encoding import _TINY
from jaxmargin.prototypes.model import Space
from jaxmargin.qp.pairwise import Planes
from jaxmargin.regression.model import Regression
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.tangent.td_neuron import Neurons
from jaxmargin.trees.tree import Tree


class Answer(NamedTuple):
    """What a model makes of the rows.

    Attributes:
      number: The class numbers, (rows, 1).
      probabilities: (rows, the model's classes), or None if it has none.
      scores: (rows, any). A row is too far out to classify unless all are finite.
    """

    number: Tensor
    probabilities: Tensor | None
    scores: Tensor


def _just_above(values: Tensor, roundings: int, width: int) -> Tensor:
    """Breaks ties, from (rows, 1) to (rows, width).

    The constants are vectors, since onnxruntime drops a sum or a product with a scalar
    that is 0 or 1 in float32.
    """
    info = np.finfo(values.graph.dtype.name)
    return values * np.full(width, 1 + roundings * info.eps) + np.full(width, info.tiny)


def _distances(x: Tensor, vectors: np.ndarray | Array) -> Tensor:
    """As `tangent.distance.project`, but not yet clamped at 0: (rows, models)."""
    origin = vectors[:, 0].mean(0)
    centroids, tangents = vectors[:, 0].astype(float) - origin, vectors[:, 1:]
    x = x - origin
    z = (x * x).sum(1) + (x @ (-2 * centroids.T) + np.square(centroids).sum(1))
    if not tangents.size:
        return z
    offsets = np.einsum("mkd,md->mk", tangents, centroids).ravel()
    along = x @ tangents.reshape(len(offsets), -1).T - offsets
    along = along.split_rows(*tangents.shape[:2])
    return z - (along * along).sum(2, keepdims=False)


def _tangent_model(x: Tensor, model: TangentModel) -> Answer:
    used = model.labels != UNUSED
    labels, unclamped = model.labels[used], _distances(x, model.vectors[used])
    z = unclamped.op("Max", 0.0)
    number = z.op("ArgMin", axis=1).pick(labels)
    if model.sharpness is None:
        return Answer(number, None, unclamped)

    # Each class lists its models, with repeats to make the lists equally long.
    classes, sizes = np.arange(model.n_classes), np.bincount(labels)
    lists = [np.resize(np.flatnonzero(labels == c), sizes.max()) for c in classes]
    nearest = z.op("Gather", lists, axis=1).reduce("Min", 2, keepdims=False)
    least, eps = z.reduce("Min", 1), np.finfo(model.dtype).eps
    further = nearest.op("Max", _just_above(least, 2, len(classes)))
    floor = 0.0 if model.floor is None else float(model.floor)
    logits = (least - further) / (further + least + floor) * float(model.sharpness)
    if model.bias is not None:
        bias = model.bias[classes].astype(float)
        logits = logits + bias - number.pick(bias)
    odds = logits.op("Exp").op("Min", 1 - 4 * eps) * (sizes > 0).astype(float)
    odds = number.op("Equal", classes).where(1.0, odds)
    return Answer(number, odds / odds.sum(1), unclamped)


def _neurons(x: Tensor, model: Neurons) -> Answer:
    subspaces = model.subspaces
    used = subspaces.labels != UNUSED
    z = _distances(x, subspaces.vectors[used])
    far = z.op("Max", 0.0) * model.steepness[used]
    winner = (far if model.bias is None else far - model.bias[used]).op(
        "ArgMin", axis=1
    )
    return Answer(winner.pick(subspaces.labels[used]), None, z)


def _tree(x: Tensor, tree: Tree) -> Answer:
    """Moves every row down one level at a time, so it meets only its own planes."""
    graph, nodes = x.graph, np.arange(len(tree.b))
    moves = np.where(tree.inner[:, None], tree.children, nodes[:, None])  # Leaves stay.
    w, b, left, right = map(graph.constant, (tree.w, tree.b, *moves.T))
    node, value = graph.constant([0]), graph.constant(0.0)
    for _ in range(max(tree.depth, 1)):
        # This is 0, or NaN after an overflow. Were it summed apart from the walk, a
        # runtime could leave that for last, and hold every level's values until then.
        overflow = value - value
        value = (x * node.pick(w)).sum(1, keepdims=False) + node.pick(b) + overflow
        node = value.op("Less", 0.0).where(node.pick(left), node.pick(right))
    shares = (tree.counts if tree.shares is None else tree.shares).astype(float)
    total = shares.sum(1, keepdims=True)
    return Answer(
        node.pick(tree.counts.argmax(1)[:, None]),
        node.pick(shares / np.where(total == 0, 1, total)),
        value.split_rows(1),
    )


def _planes(x: Tensor, planes: Planes) -> Answer:
    classes = np.arange(planes.n_classes)
    first, second = (planes.pairs.T[..., None] == classes).astype(float)
    value = x @ planes.w.T + planes.b
    votes = value.op("Less", 0.0).cast() @ (first - second) + second.sum(0)
    number = votes.op("ArgMax", axis=1)
    if planes.slope is None:
        return Answer(number, None, value)

    odds = (value * planes.slope).op("Max", -60.0).op("Min", 60.0)
    against = odds.op("Exp") @ first + odds.op("Neg").op("Exp") @ second
    present = (first + second).any(0).astype(float)
    score = x.graph.constant(present) / (against + 1.0)
    winner = number.op("Equal", classes)
    lead = winner.where(0.0, score).reduce("Max", 1)
    score = winner.where(score.op("Max", _just_above(lead, 8, len(classes))), score)
    return Answer(number, score / score.sum(1), value)


def _points(x: Tensor, model: Space) -> list[Tensor]:
    """Each member's z, (rows, dimensions)."""
    encoding = model.encoding
    values = x.op("Gather", encoding.feature, axis=1)
    low, high, missing = encoding.low, encoding.high, values.is_nan()
    ramps = (values.op("Max", low).op("Min", high) - low) / np.maximum(
        high - low, _TINY
    )
    # A gap mark is 1 for a missing value, and a ramp is then at its mean.
    if_missing = np.where(encoding.marks_gap, 1, encoding.mean)
    if_present = ramps * (~encoding.marks_gap).astype(float)
    units = missing.where(if_missing, if_present) - encoding.mean
    projection = model.members.projection(encoding)
    return [units @ projection[:, member] for member in range(projection.shape[1])]


def regression(x: Tensor, model: Regression) -> Tensor:
    """The standardised predictions, (rows, 1)."""
    own, found = model.members, []
    each = own.prototypes[0], np.asarray(own.values), np.asarray(own.tangents)
    for z, c, values, tangents in zip(_points(x, model), *each, strict=True):
        weights = (z @ c.T - np.square(c).sum(1) / 2).op("Softmax", axis=1)
        said = z @ tangents.T + (values - (tangents * c).sum(1))
        found.append((weights * said).sum(1))
    return x.graph.op("Concat", *found, axis=1).reduce("Mean", 1)


def _prototypes(x: Tensor, model: prototypes.Model) -> Answer:
    centres, evidence = model.members.prototypes, []
    n_classes, _, n_each, width = centres.shape
    for member, z in enumerate(_points(x, model)):
        flat = centres[:, member].reshape(-1, width)
        near = z @ flat.T - np.square(flat).sum(1) / 2
        near = near.split_rows(n_classes, n_each)
        top = near.reduce("Max", 2)
        evidence.append(top + (near - top).op("Exp").sum(2).op("Log"))
    mean = x.graph.op("Concat", *evidence, axis=2).reduce("Mean", 2, keepdims=False)
    logits = (mean * float(model.sharpness) + model.log_prior) * float(model.steepness)
    chances = logits.op("Softmax", axis=1)
    return Answer(chances.op("ArgMax", axis=1), chances, chances)


# By exact type, since a subclass may predict in its own way. Arrays are NumPy's.
WRITERS: dict[type, Callable[[Tensor, Any], Answer]] = {
    prototypes.Model: _prototypes,
    TangentModel: _tangent_model,
    Neurons: _neurons,
    Tree: _tree,
    Planes: _planes,
}
