"""The model's second stage: detectors for every condition and seed, under `vmap`."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmargin._base.printing import brief
from jaxmargin.errors import DivergedError
from jaxmargin.training import Batch, make_batch, run
from jaxmargin.visual_search import detector
from jaxmargin.visual_search.design import Design
from jaxmargin.visual_search.detector import Detector
from jaxmargin.visual_search.encoding import EVERY_AXIS, OWN, POOLS, Encoding

EACH = "each"


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Trial:
    """One way to train the model, and how well it then does on each condition.

    Attributes:
      axes: Which axes the detector sees; a key of `Encoding.train`.
      trained_on: "each" for a detector a condition, or the group that one trains on.
      kind: "network" or "perceptron".
      train: Accuracy on the training displays, (seeds, conditions). It is NaN for a
        condition that the detector did not train on.
      epochs: The epochs at which the detectors were tested.
      curve: Accuracy on fresh displays, (seeds, conditions, epochs).
      detectors: With leading axes of seeds and, for "each", conditions.
    """

    axes: str
    trained_on: str
    kind: str
    train: np.ndarray
    epochs: np.ndarray
    curve: np.ndarray
    detectors: Detector

    @property
    def test(self) -> np.ndarray:
        """The final accuracy on fresh displays, (seeds, conditions)."""
        return self.curve[..., -1]


def plan(design: Design) -> list[tuple[str, str, str]]:
    """The axes, training set and kind of each trial whose groups have members."""
    pairs = [
        *((axes, EACH) for axes in (OWN, *POOLS, EVERY_AXIS)),
        (design.reference, design.reference),  # The shared detector,
        (design.reference, "control"),  # and its control.
        ("serial", "serial"),  # Transfer from serial tasks, end to end,
        ("all", "serial"),  # and for the detector alone.
        (design.reference, "all"),  # One detector for every condition,
        ("all", "all"),  # also on axes that have seen them all.
    ]
    empty = {group for group in (*POOLS, "control") if not design.members(group)}
    return [
        (*pair, kind)
        for kind in ("network", "perceptron")
        for pair in dict.fromkeys(pairs)
        if empty.isdisjoint(pair)
    ]


def run_trial(
    key: Array,
    encodings: Sequence[Encoding],
    design: Design,
    axes: str,
    trained_on: str,
    kind: str,
) -> Trial:
    """Trains and tests one trial's detectors, for all the seeds at once."""
    seen = np.stack([e.train[axes] for e in encodings])
    fresh = np.stack([e.fresh[axes] for e in encodings])[..., : design.test_displays, :]
    config = detector.Config(n_hidden=design.n_hidden if kind == "network" else 0)
    hyper = detector.Hyper(learning_rate=float(design.learning_rate))
    epochs = np.unique(np.geomspace(1, design.epochs, 30).round().astype(np.int32))
    used = np.ones(1, bool) if trained_on == EACH else design.mask(trained_on)

    # A lane is one detector. It has one seed, and one condition or all of them.
    lanes = seen.shape[: 2 if trained_on == EACH else 1]
    by_lane = (y.reshape(-1, len(used), *y.shape[2:]) for y in (seen, fresh))
    found = jax.device_get(_train(key, *by_lane, used, epochs, config, hyper))
    models, train, curve, diverged = found
    if diverged.any():
        raise DivergedError(f"a {kind} diverged; lower the learning rate")
    return Trial(
        axes=axes,
        trained_on=trained_on,
        kind=kind,
        train=np.where(used, train, np.nan).reshape(seen.shape[:2]),
        epochs=epochs,
        curve=curve.reshape(*seen.shape[:2], -1),
        detectors=jax.tree.map(lambda a: a.reshape(*lanes, *a.shape[1:]), models),
    )


def _rows(y: Array, weight: Any = 1.0) -> Batch:
    """Coordinates (..., 2, displays, axes) as labelled rows."""
    present, weight = (
        jnp.broadcast_to(a, y.shape[:-1]).ravel()
        for a in (jnp.arange(2)[:, None], weight)
    )
    return make_batch(y.reshape(-1, y.shape[-1]), present, weight)


@functools.partial(jax.jit, static_argnames="config")
def _train(
    key: Array,
    seen: Array,
    fresh: Array,
    used: Array,
    epochs: Array,
    config: detector.Config,
    hyper: detector.Hyper,
) -> tuple[Detector, Array, Array, Array]:
    """Each lane's detector, training accuracy, test curve, and whether it diverged."""

    def accuracy(model: Detector, y: Array) -> Array:
        return 1 - jax.vmap(lambda own: detector.evaluate(model, _rows(own)).error)(y)

    def lane(key: Array, seen: Array, fresh: Array) -> Any:
        data = _rows(seen, used[:, None, None, None])

        def epoch(_: Array, state: detector.State) -> detector.State:
            return run(detector.step, state, data, config, hyper, 1)[0]

        def stretch(state: detector.State, n: Array) -> tuple[detector.State, Array]:
            state = lax.fori_loop(0, n, epoch, state)
            return state, accuracy(state.model, fresh)

        state = detector.init(key, data, config, hyper)
        state, curve = lax.scan(stretch, state, jnp.diff(epochs, prepend=0))
        model = state.model
        return model, accuracy(model, seen), curve.T, detector.has_diverged(model, data)

    return jax.vmap(lane)(jax.random.split(key, len(seen)), seen, fresh)
