import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmargin
from jaxmargin._base.arrays import BLOCK_ROWS, scan_blocks
from jaxmargin._base.containers import container
from jaxmargin.training import scan, shuffled_grid


@container
class Tally:
    key: jax.Array
    visits: jax.Array
    trail: jax.Array


@dataclasses.dataclass(frozen=True)
class Config:
    batch_size: int | None


def count(state, batch, config, hyper):
    """A learner that records which rows it saw, and in what order."""
    visits = state.visits.at[batch.index].add(batch.weight)
    trail = state.trail / 2 + batch.weight @ batch.x[:, 0]
    mean = batch.weight @ batch.x[:, 0] / batch.weight.sum()
    return dataclasses.replace(state, visits=visits, trail=trail), mean


def start(n):
    return Tally(key=jax.random.key(0), visits=jnp.zeros(n), trail=jnp.zeros(()))


@pytest.mark.parametrize("batch_size", [1, 10, 100, 101, 500, None])
def test_an_epoch_visits_every_row_once(batch_size, rng):
    x, weight = rng.normal(size=(101, 1)), rng.uniform(1, 2, size=101)
    data = jaxmargin.make_batch(x, weight=weight)
    state, means = jaxmargin.run(count, start(101), data, Config(batch_size), None, 2)
    np.testing.assert_allclose(state.visits, 2 * weight, rtol=1e-6)
    np.testing.assert_allclose(means, [np.average(x[:, 0], 0, weight)] * 2, atol=1e-6)


def test_a_run_can_be_continued(rng):
    data, config = jaxmargin.make_batch(rng.normal(size=(50, 1))), Config(8)
    whole, _ = jaxmargin.run(count, start(50), data, config, None, 4)
    half, _ = jaxmargin.run(count, start(50), data, config, None, 2)
    rest, _ = jaxmargin.run(count, half, data, config, None, 2)
    assert whole.key == rest.key and (whole.visits == rest.visits).all()
    assert abs(whole.trail - rest.trail) < 1e-5  # They are two programs.
    assert abs(half.trail - whole.trail) > 1e-3


def test_shuffles_are_permutations_that_mix_evenly():
    keys = jax.random.split(jax.random.key(0), 4000)
    grids = np.asarray(jax.vmap(lambda key: shuffled_grid(key, 5, 16))(keys))
    flat = grids.reshape(4000, -1)
    assert (np.sort(flat) == np.arange(80)).all()
    batch_of = np.argsort(flat) // 16
    together = (batch_of[:, :1] == batch_of[:, 1:]).mean(0)
    np.testing.assert_allclose(together, 15 / 79, atol=0.03)


@pytest.mark.parametrize("n", [1, BLOCK_ROWS, BLOCK_ROWS + 1, 3 * BLOCK_ROWS - 7])
def test_blocks_cover_every_row_once(n):
    def add(total, block, fresh):
        return total + jnp.sum(block * fresh), 2 * block

    total, doubled = scan_blocks(add, 0, jnp.arange(n))
    assert total == n * (n - 1) // 2
    np.testing.assert_array_equal(doubled, 2 * np.arange(n))


@pytest.mark.parametrize("times", [0, 5, 36, 37, 101])
def test_a_loop_in_stretches_is_a_plain_scan(times):
    last, found = scan(lambda total, i: (total + i, total), 0, times)
    totals = np.r_[0, np.arange(times).cumsum()]
    assert last == totals[-1] and found.tolist() == totals[:-1].tolist()
