"""The speed of one warm training step."""

import functools
from collections.abc import Callable
from unittest import mock

import jax

import jaxmargin
from jaxmargin import tangent
from jaxmargin.experiments.benchmarks.measure import Figures, race
from jaxmargin.io import load_data, prepare
from jaxmargin.tangent import gradients, tvq

_BATCH_SIZE = 512
_STEPS = 20


def step_speed(repeats: int) -> Figures:
    """A TVQ step on MNIST at 4 x 12, beside the same with the dense backward pass."""
    train = prepare(load_data("mnist")).train
    data = jaxmargin.make_batch(
        *(rows[: _STEPS * _BATCH_SIZE] for rows in (train.x, train.y))
    )
    config, hyper = tangent.configure(
        data, models_per_class=4, n_tangents=12, batch_size=_BATCH_SIZE
    )
    state = tvq.init(jax.random.key(0), data, config, hyper)

    def compiled_epoch() -> Callable[[], object]:
        jax.clear_caches()  # Or the second program would reuse the first one's trace.
        lowered = jaxmargin.run.lower(tvq.step, state, data, config, hyper, 1)
        return functools.partial(lowered.compile(), state, data, hyper)

    with mock.patch.object(gradients, "tile_size", return_value=0):
        dense = compiled_epoch()
    warm = race({"tiled": compiled_epoch(), "dense": dense}, repeats)[1]
    return {
        "milliseconds": 1000 * warm["tiled"] / _STEPS,
        "dense_milliseconds": 1000 * warm["dense"] / _STEPS,
        "times_dense": warm["dense"] / warm["tiled"],
    }
