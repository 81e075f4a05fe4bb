"""Default settings, from the data's shape and locality. This is host code."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmargin._base.derivatives import untraced
from jaxmargin._base.draws import draw
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.prototypes.encoding import Encoding
from jaxmargin.prototypes.learner import Config, Hyper
from jaxmargin.prototypes.ramps import fit_encoding
from jaxmargin.training import Batch, class_sizes, steps_per_epoch

MEMBERS = 8

_SAMPLE_ROWS = 2**14
_SAMPLE_CELLS = 2**22
_LEAST_OF_A_CLASS = 16
_PROBES = 1536
_VOTERS = 15
_BLOCK_ROWS = 256
_LEAST_STEPS = 100


class Measures(NamedTuple):
    """What `configure` finds out about the rows, which takes most of its time."""

    encoding: Encoding
    variance: float
    locality: float | None


def measure(data: Batch, ramps: int | None, with_locality: bool) -> Measures:
    """Fits the encoding, and measures the ranks that it gives."""
    n = int(class_sizes(data).sum())
    x, y, weight = (np.asarray(a) for a in (data.x, data.y, data.weight))
    groups, d = np.array(data.groups or range(x.shape[1])), x.shape[1]
    if len(groups) != d:
        raise InputError(f"there are {len(groups)} groups for {d} features")
    whole = x if n == len(x) else x[weight > 0]
    if np.isinf(whole).any():
        raise InputError("features must be finite, or NaN where they are missing")
    rows = sample_rows(data)
    ramps = _count("ramps", ramps, min(max(4096 // d, 2), 16))
    encoding = fit_encoding(x[rows], y[rows], groups, ramps, whole=whole)
    ranks = _ranks(encoding, x[rows])
    lots = None if data.lot is None else np.asarray(data.lot)[rows]
    locality = measure_locality(ranks, y[rows], lots) if with_locality else None
    return Measures(encoding, float(ranks.var(0).sum()), locality)


@untraced
def configure(
    data: Batch,
    *,
    members: int = MEMBERS,
    prototypes_per_class: int | None = None,
    dimensions: int | None = None,
    ramps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    penalty: float | None = None,
    locality: float | None = None,
    smoothing: float = 0.0,
    measures: Measures | None = None,
) -> tuple[Config, Hyper]:
    """Fits the encoding, and picks each setting that is None. It runs on the host.

    Args:
      data: The training rows, scaled, with class numbers. NaN is a missing value.
        Without `groups`, each feature is a column of its own.
      members: The models in the ensemble.
      prototypes_per_class: In each member. By default from 2 to 64: more where a class
        has many rows and many rivals.
      dimensions: Of a member's space. By default 16, or 32 for more than 4 classes.
      ramps: The most ramps between a number's quantiles. By default 16, and fewer for
        more than 256 features.
      epochs: By default from 30 to 100, by `locality`. Small tables get at least 100
        steps, and large ones fewer epochs.
      batch_size: By default 128, and up to 512 on large tables.
      learning_rate: Adam's highest rate. By default 0.04 for batches of 128, and up to
        0.08 for larger ones.
      penalty: By default from 12 down to 3, by `locality`; training then eases it
        if the model does not overfit. One that is given stays as it is.
      locality: From 0 for noisy classes to 1 for fine detail. By default it is measured
        by how well a row's nearest neighbour predicts it, beside a vote of 15.
      smoothing: The share of each label that is spread over the classes, which makes
        wrong labels do less harm.
      measures: What has been measured of these rows already. A sweep passes it.

    Returns:
      The arguments of `init` and `step`.
    """
    counts, weight = class_sizes(data), np.asarray(data.weight, float)
    n, n_classes = int(counts.sum()), int(np.count_nonzero(counts))
    measures = measures or measure(data, ramps, locality is None)
    locality = measures.locality if locality is None else locality
    locality = check_number("locality", locality, 0, 1)
    if easing := penalty is None:
        penalty = 12 * 0.25**locality

    large = largeness(n)
    usual = _prototypes_per_class(n, n_classes)
    batch_size = _count(
        "batch_size", batch_size, min(128 * 2 ** int(math.log2(large)), 512)
    )
    steps = steps_per_epoch(data.n_rows, batch_size)
    if learning_rate is None:
        learning_rate = 0.04 * math.sqrt(np.clip(batch_size / 128, 1, 4))
    passes = (30 + 10 * round(7 * locality**1.5)) / large
    config = Config(
        n_classes=len(counts),
        n_columns=int(max(data.groups or range(data.x.shape[1]))) + 1,
        members=check_count("members", members),
        prototypes_per_class=_count(
            "prototypes_per_class", prototypes_per_class, usual
        ),
        dimensions=_count("dimensions", dimensions, 16 if n_classes <= 4 else 32),
        epochs=_count(
            "epochs", epochs, math.ceil(max(passes, _LEAST_STEPS / steps)), 0
        ),
        batch_size=batch_size,
    )
    shares = weight / weight.sum()
    return config, Hyper(
        encoding=measures.encoding,
        learning_rate=check_number("learning_rate", learning_rate),
        penalty=check_number("penalty", penalty),
        locality=locality,
        noise=max(0.55 - 0.25 * locality, 0.4),
        steps=float(max(1, steps * config.epochs)),
        step_weight=float(weight.sum() / steps),
        n_rows=float(1 / (shares @ shares)),
        variance=measures.variance,
        easing=float(easing),
        smoothing=check_number("smoothing", smoothing, 0, 1),
    )


def largeness(n_rows: int) -> float:
    """By how much a large table's epochs are fewer, and its batches larger."""
    return math.sqrt(max(n_rows / _SAMPLE_ROWS, 1))


def _prototypes_per_class(n_rows: int, n_classes: int) -> int:
    """A member has at least 64 in all. A class with many rivals has many boundaries,
    and gets more; but each needs a few rows, and their time limits them to 640."""

    def power_of_2(most: float) -> int:
        return 2 ** int(math.log2(max(most, 2)))

    rows, in_all = n_rows / n_classes, 64 if n_rows <= _SAMPLE_ROWS // 2 else 128
    least = min(max(8, in_all // n_classes), power_of_2(rows / 2))
    return max(least, power_of_2(min(12 * n_classes, 640 / n_classes, rows / 4)))


def _count(name: str, given: Any, usual: int, least: int = 1) -> int:
    return check_count(name, usual if given is None else given, least)


def sample_rows(data: Batch) -> np.ndarray:
    """The rows that have weight; of a large table, a fixed draw with every class."""
    size = min(_SAMPLE_ROWS, max(_PROBES, _SAMPLE_CELLS // data.x.shape[1]))
    y, used = np.asarray(data.y), np.asarray(data.weight) > 0
    y = (
        np.zeros(len(y), int) if y.dtype.kind == "f" else y
    )  # A quantity has no classes.
    return draw(y, used, size, _LEAST_OF_A_CLASS, np.random.default_rng(0))


def _ranks(encoding: Encoding, x: np.ndarray) -> np.ndarray:
    """Each feature's centred rank, (rows, features)."""
    found, e = np.zeros(x.shape, np.float32), jax.device_get(encoding)
    for j in np.unique(e.feature[e.rank != 0]):
        # These ramps lie end to end, so their sum is one piecewise-linear curve.
        own = np.flatnonzero((e.feature == j) & (e.rank != 0))
        knots = np.r_[e.low[own[0]], e.high[own]]
        heights = np.r_[0, e.rank[own].cumsum()]
        found[:, j] = np.interp(x[:, j], knots, heights) - e.rank[own] @ e.mean[own]
    return np.nan_to_num(found, copy=False)


def measure_locality(
    x: np.ndarray, y: np.ndarray, lots: np.ndarray | None = None
) -> float:
    """How much of a row's class shows only in its very nearest neighbour, from 0 to 1.

    Where classes overlap, a vote of 15 neighbours errs less than the nearest alone.
    Where the boundary is intricate, or rows are repeated, it errs more. A new row has
    no neighbours from its own lot, so those do not count.
    """
    n, n_classes = len(y), int(y.max()) + 1
    voters, halves = min(_VOTERS, max(1, n // 4)), (x * x).sum(1) / 2
    probes = np.linspace(0, n - 1, min(n, _PROBES)).astype(int)
    errors = np.full(2, 10)  # A few errors either way are no evidence.
    for rows in np.array_split(probes, -(-len(probes) // _BLOCK_ROWS)):
        far, own = halves - x[rows] @ x.T, np.arange(len(rows))
        far[own, rows] = np.inf
        if lots is not None:
            far[(lots[rows, None] == lots) & (lots >= 0)] = np.inf
        near = np.argpartition(far, voters - 1, axis=1)[:, :voters]
        nearest = near[own, far[own[:, None], near].argmin(1)]
        votes = np.zeros((len(rows), n_classes))
        np.add.at(votes, (own[:, None], y[near]), 1)
        errors += [(guess != y[rows]).sum() for guess in (votes.argmax(1), y[nearest])]
    # Steps of a tenth keep another machine's rounding from changing the settings.
    return round(float(np.clip((errors[0] / errors[1] - 0.85) / 0.4, 0, 1)), 1)
