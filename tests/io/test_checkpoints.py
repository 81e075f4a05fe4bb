import errno
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxmargin import InputError, io
from jaxmargin.io import checkpoints


def state(value, optimizer=optax.adam):
    moments = optimizer(0.1).init(jnp.zeros(3))
    moments = jax.tree.map(lambda a: a + value, moments)
    return {"key": jax.random.key(value), "opt_state": moments, "epoch": value}


@pytest.fixture
def path(tmp_path):
    checkpoint = io.Checkpoint(tmp_path / "c.npz", seconds=0)
    checkpoint.restore(state(0), x=np.arange(4.0), rate=0.1)
    checkpoint.save(state(7))
    return checkpoint.path


def restore(path, like=None, **inputs):
    inputs = {"x": np.arange(4.0), "rate": 0.1} | inputs
    return io.Checkpoint(path).restore(like or state(0), **inputs)


def test_a_state_comes_back_however_optax_nests_it(path):
    def wrapped(rate):
        return optax.chain(optax.identity(), optax.chain(optax.adam(rate)))

    found = restore(path, state(0, wrapped))
    assert found["epoch"] == 7 and found["key"] == jax.random.key(7)
    assert optax.tree.get(found["opt_state"], "mu").tolist() == [7, 7, 7]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"rate": 0.2}, "rate was 0.1 and is now 0.2"),
        ({"x": np.array([0.0, 1, 2, 4])}, "x has other values"),
        ({"x": np.arange(5.0)}, r"x was float64\[4\] and is now float64\[5\]"),
        ({"more": 1}, "more was unset and is now 1"),
    ],
)
def test_other_inputs_are_refused_by_name(path, inputs, message):
    with pytest.raises(InputError, match=message):
        restore(path, **inputs)


def test_a_full_disk_leaves_the_last_checkpoint_whole(path, monkeypatch):
    def fill(file, **_):
        file.write(b"PK half of it")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoints.np, "savez", fill)
    with pytest.raises(OSError, match="No space left.*the one before it is whole"):
        io.Checkpoint(path, seconds=0).save(state(8))
    assert restore(path)["epoch"] == 7
    assert list(path.parent.iterdir()) == [path]


def test_damaged_and_newer_files_are_refused(path):
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        restore(path)
    np.savez(path, header=json.dumps({"format": checkpoints.FORMAT, "version": 99}))
    with pytest.raises(InputError, match="upgrade jaxmargin"):
        restore(path)
