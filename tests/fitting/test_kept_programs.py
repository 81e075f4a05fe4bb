"""The library keeps a bounded number of its own programs, and no one else's."""

import concurrent.futures
import gc
import traceback

import jax
import jax.extend
import numpy as np
import pytest

from jaxmargin import estimators, io, make_batch, sweep
from jaxmargin._base import programs
from jaxmargin.experiments.benchmarks.measure import compilations


@pytest.fixture
def double(monkeypatch):
    """A program, in a library that keeps three."""
    monkeypatch.setattr(programs, "_KEPT", {})
    monkeypatch.setattr(programs, "_MOST_PROGRAMS", 3)
    return programs.program(lambda x: 2 * x)


def alive():
    return len(jax.extend.backend.get_backend().live_executables())


def test_old_programs_are_freed_and_those_in_use_stay(double):
    users = jax.jit(lambda x: x + 1)
    users(np.ones(2))
    double(np.ones(1))
    gc.collect()
    before = alive()
    with compilations() as compiled:
        for n in range(2, 12):
            assert double(np.ones(n)).tolist() == [2] * n
            double(np.ones(1))
            users(np.ones(2))
    assert len(compiled) == 10
    assert alive() <= before + 2


@pytest.mark.skipif(not programs.memory_maps(), reason="needs /proc")
def test_a_process_that_is_short_of_maps_keeps_fewer(double, monkeypatch):
    monkeypatch.setattr(programs, "_MOST_MAPS", 1)
    monkeypatch.setattr(programs, "_FEWEST_PROGRAMS", 2)
    for n in range(1, 5):
        double(np.ones(n))
    assert len(programs._KEPT) == 2


def test_threads_share_a_program_and_survive_its_loss(double):
    def total(n):
        return int(np.sum(jax.device_get(double(np.ones(n)))))

    sizes = [1, 2, 3, 4, 5] * 4
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        with compilations() as compiled:
            assert list(pool.map(total, [9] * 8)) == [18] * 8
        assert list(pool.map(total, sizes)) == [2 * n for n in sizes]
    assert len(compiled) == 1


def test_estimators_and_sweeps_compile_nothing_outside_the_bound(rng):
    strays = []

    def note(event, duration_secs, **_):
        if event.endswith("backend_compile_duration"):
            frames = [f for f in traceback.extract_stack() if "/jax/" not in f.filename]
            if frames[-2].filename != programs.__file__:
                strays.append(frames[-2])

    def tree_sweep(x):
        sweep.run("tree", io.make_folds(x, y[: len(x)], n_folds=2), [{"rounds": 0}])

    y = np.arange(118) % 2  # No other test has these sizes.
    x = rng.normal(size=(118, 27)) + y[:, None]
    tree_sweep(x[:40])  # A few operations on single numbers serve every shape.
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        tvq = estimators.TVQClassifier(epochs=1, calibrate=False)
        tvq.fit(x, y).partial_fit(x, y).predict(x)
        estimators.HebbianPCA(2, epochs=1).partial_fit(x).partial_fit(x).transform(x)
        estimators.LearnerClassifier("neighbours").fit(x, y).predict(x)
        folds = io.make_folds(x, y, n_folds=2)
        sweep.run("lvq", folds, [{"epochs": 1}], keep_states=True)
        tree_sweep(x)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert strays == []


def test_a_batch_compiles_nothing_and_keeps_its_own_copy():
    room = np.zeros(500, np.float32)
    x = room[-room.ctypes.data % 64 // 4 :][:371].reshape(53, 7)  # JAX could share it.
    with compilations() as compiled:
        batch = jax.block_until_ready(make_batch(x))
    x[:] = 1
    assert not compiled and not np.asarray(batch.x).any()
