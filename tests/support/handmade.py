"""Random models of each kind, which take no time to train."""

import functools

import numpy as np

from jaxmargin import Classifier, io, prototypes
from jaxmargin.data.frames import rows_like
from jaxmargin.predictors.inference import map_rows
from jaxmargin.prototypes.model import Members
from jaxmargin.prototypes.ramps import fit_encoding
from jaxmargin.qp.planes import Planes
from jaxmargin.tangent import TangentModel
from jaxmargin.trees import Tree

X = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32)
LABELS = np.array(["a", "b", "ç", "d"])


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def tangent(k=2, d=6, dtype=np.float32, **fields):
    """Class 1 has no model, class 0 has three, and one model is unused."""
    vectors = normal(6, 1 + k, d, dtype=dtype)
    vectors[:, 1:] = np.linalg.qr(vectors[:, 1:].mT)[0].mT
    fields = {"sharpness": 6, "floor": 0.7, "bias": [0.5, 0, -1]} | fields
    return TangentModel(
        vectors=vectors,
        labels=np.array([2, 0, -1, 0, 2, 0], np.int32),
        **{name: np.array(v, dtype) for name, v in fields.items() if v is not None},
    )


def tree(depth=5, shrunk=False):
    """Each plane has a leaf on its left, which a few of the rows reach."""
    n, inner = 2 * depth + 1, np.arange(0, 2 * depth, 2)
    w, b, children = np.zeros((n, 6)), np.zeros(n), np.zeros((n, 2), np.int32)
    w[inner], b[inner] = normal(depth, 6), np.log1p(depth) * 1.5
    children[inner] = inner[:, None] + [1, 2]
    return Tree(
        w=w,
        b=b,
        children=children,
        counts=np.abs(normal(n, 3, dtype=float)),
        margin=np.full(n, np.nan),
        shares=np.abs(np.sin(np.arange(3.0 * n) + 1)).reshape(n, 3) if shrunk else None,
    )


def planes(pairs=((0, 1), (0, 3), (1, 3)), slope=2.0):
    n = len(pairs)
    return Planes(
        w=normal(n, 6, dtype=float),
        b=normal(n, dtype=float),
        margin=np.ones(n),
        gap=np.zeros(n),
        pairs=np.array(pairs),
        n_classes=int(np.max(pairs)) + 1,
        slope=slope and slope * np.arange(1.0, n + 1) ** 3,
    )


def prototype_model():
    x = np.where(normal(200, 6) > 1, np.nan, X) * 0.7
    encoding = fit_encoding(x, (X[:, 0] > 0).astype(int), np.arange(6), 3)
    return prototypes.Model(
        encoding=encoding,
        members=Members(
            ranks=normal(6, 2, 3),
            units=normal(len(encoding.low), 2, 3),
            scales=normal(6, 2),
            prototypes=normal(3, 2, 4, 3),
        ),
        log_prior=np.log(np.float32([0.2, 0.3, 0.5])),
        sharpness=np.array(0.6, np.float32),
        steepness=np.array(1.3, np.float32),
    )


def wrap(model, offset=0.1, gain=0.9, impute=False, d=6, **fields):
    scaling = io.Scaling(
        offset=np.zeros(d) + offset,
        gain=np.zeros(d) + gain,
        impute=impute,
        keeps_gaps=isinstance(model, prototypes.Model),
    )
    fields = {"classes": LABELS, "schema": io.Schema(n_features=d)} | fields
    return Classifier(model=model, scaling=scaling, **fields)


def quick_radius(classifier, rows):
    """The radius that needs no search. The first release gave no other."""
    quick = functools.partial(
        classifier.model.certified_radius, gain=classifier.scaling.gain
    )
    return map_rows(classifier, *rows_like(rows, classifier.schema), quick)[1]
