"""Fixtures, and settings that keep the tests off the network and the user's cache."""

import contextlib
import ctypes
import gc
import importlib
import mmap
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import threadpoolctl
from hypothesis import settings
from sklearn.datasets import load_iris

from jaxmargin._base import programs
from jaxmargin.experiments import launcher
from jaxmargin.io import Checkpoint, downloads, load_data

# The tests compile hundreds of small programs, and run each briefly.
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # For the processes that they start.
# Tests share many programs, and those take few memory maps with the flags below.
programs._MOST_PROGRAMS, programs._MOST_MAPS = 2000, 55_000
gc.set_threshold(100_000, 50, 100)  # Tracing makes many objects, and few cycles.
threadpoolctl.threadpool_limits(1)  # Each core has a worker of its own.
if jax.__version__.startswith("0.10."):  # XLA aborts on a flag that it does not know.
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
    )

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")


def pytest_configure(config):
    """The workers, and the processes that tests start, share one cache of programs."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    folder = os.environ["JAX_COMPILATION_CACHE_DIR"]
    jax.config.update("jax_compilation_cache_dir", folder)
    # An entry that another worker is still writing is simply compiled again.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent")


@pytest.fixture(autouse=True, scope="session")
def _isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MPLBACKEND", "agg")
        # A URL without a scheme is refused before any connection is made.
        patch.setattr(downloads, "HOMES", dict.fromkeys(downloads.HOMES, "nowhere/"))
        yield


@pytest.fixture(autouse=True)
def _room_for_programs():
    """Tests share their programs, of some 6 MB each, until those take too much room."""
    statm = Path("/proc/self/statm")
    pages = int(statm.read_text().split()[1]) if statm.exists() else 0
    if pages * mmap.PAGESIZE > 2e9 or len(programs._KEPT) > 400:
        programs._KEPT.clear()
        jax.clear_caches()
        gc.collect()
        if statm.exists():  # glibc would keep what has been freed.
            getattr(ctypes.CDLL(None), "malloc_trim", int)(0)


@pytest.fixture
def optimised():
    """Turns XLA's optimisations on, for a test that runs longer than it compiles."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def data_folder():
    if not os.environ.get("JAXMARGIN_DATA"):
        pytest.skip("needs real data: set JAXMARGIN_DATA to a folder that holds it")
    return Path(os.environ["JAXMARGIN_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def iris():
    return load_iris(return_X_y=True)


@pytest.fixture
def no_figures():
    """Makes `command` give --nofigures to the scripts that train."""


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, request):
    """Runs `jaxmargin ...` in an empty folder; returns status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        trains = arguments and arguments[0] in ("tvq", "gha", "tree", "train", "sweep")
        if trains and "no_figures" in request.fixturenames:
            arguments = *arguments, "--nofigures"
        status = launcher.main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def _mylab(tmp_path_factory):
    page = Path(__file__).parent.parent / "docs/learners.md"
    code = re.search(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S)[1]
    path = tmp_path_factory.mktemp("lab") / "mylab.py"
    path.write_text(code, encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(path.parent)
        return importlib.import_module("mylab")


@pytest.fixture
def mylab(_mylab, monkeypatch):
    """The manual's example of a user's module, imported."""
    monkeypatch.setattr(sys, "path", [*sys.path])  # The scripts add their folder to it.
    return _mylab


@pytest.fixture
def interrupt():
    """A context in which a run gets Ctrl-C at its nth save. It yields the saves."""

    @contextlib.contextmanager
    def at(n):
        saves, save = [], Checkpoint.save

        def counted(checkpoint, state):
            saves.append(save(checkpoint, state))
            if len(saves) == n:
                raise KeyboardInterrupt

        with mock.patch.object(Checkpoint, "save", counted):
            yield saves

    return at


@pytest.fixture
def refused(command):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*arguments):
        status, out, err = command(*arguments)
        assert status != 0
        assert out == ""
        assert "Traceback" not in err
        assert err.splitlines()[-1].startswith("error: ")
        return err.splitlines()[-1]

    return run


@pytest.fixture
def read(tmp_path):
    """`load_data` for a file that holds some text or bytes."""

    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_data(path, **options)

    return read
