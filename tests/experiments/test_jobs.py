"""Real processes: on several devices, in pairs on loopback, and killed."""

import contextlib
import ipaddress
import json
import os
import pathlib
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from jaxmargin.fitting import feeds, splits

X, Y = load_iris(return_X_y=True)
# 149 rows, and batches of 10, divide among neither 2 nor 4 devices.
DATA = "--data=x.npy", "--label=y.npy"
TVQ = "tvq", *DATA, "--nocalibrate", "--batch_size=10", "--theta=0.3"
GHA = "gha", *DATA, "--n_components=2", "--batch_size=10"
SWEEP = (
    "sweep",
    *DATA,
    "--learner=lvq",
    "--folds=2",
    "--window=0.1:0.5:5",
    "--models_per_class=1",
)
PROGRAM = """
import gc, signal, sys
gc.disable()
signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
from jaxmargin.experiments import launcher
from jaxmargin.fitting import feeds, splits
feeds.CHUNK_ROWS, splits.SAMPLE_ROWS = 50, 200
for command in " ".join(sys.argv[1:]).split(" && "):
    if status := launcher.main([*command.split(), "--nofigures"]):
        sys.exit(status)
"""


@pytest.fixture
def start(command, monkeypatch, no_figures):
    """Starts `jaxmargin ...` as a process, with the small chunks that this one has."""
    monkeypatch.setattr(feeds, "CHUNK_ROWS", 50)
    monkeypatch.setattr(splits, "SAMPLE_ROWS", 200)
    np.save("x.npy", X[:149].astype(np.float32))
    np.save("y.npy", Y[:149])
    with contextlib.ExitStack() as stack:

        def begin(*arguments, devices=1):
            settings = {
                "JAX_PLATFORMS": "cpu",
                "JAX_NUM_CPU_DEVICES": str(devices),
                "JAX_ENABLE_COMPILATION_CACHE": "0",
                "OPENBLAS_NUM_THREADS": "1",
            }
            process = subprocess.Popen(
                [sys.executable, "-c", PROGRAM, *arguments],
                env=os.environ | settings,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield begin


@pytest.fixture
def pair(start):
    """Starts one command as two processes."""
    try:  # Gloo listens at the address of the host's name.
        found = socket.getaddrinfo(socket.gethostname(), None)
    except OSError:
        found = []
    if not found or not all(ipaddress.ip_address(a[4][0]).is_loopback for a in found):
        pytest.skip("this host's name does not resolve to loopback")

    def begin(*arguments):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        flags = *arguments, f"--coordinator={address}", f"--bind_address={address}"
        flags = *flags, "--processes=2", "--process_timeout=10"
        return [start(*flags, f"--process_id={i}") for i in range(2)]

    return begin


def finish(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    return out


def wait_for(path, process):
    deadline = time.monotonic() + 300
    while not pathlib.Path(path).exists():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_same(first, second, tolerance=0.0):
    with np.load(f"{first}/model.npz") as a, np.load(f"{second}/model.npz") as b:
        numbers = [name for name in a if a[name].dtype.kind == "f"]
        assert numbers
        for name in numbers:
            np.testing.assert_allclose(a[name], b[name], rtol=0, atol=tolerance)
    if pathlib.Path(first, "sweep.csv").exists():
        lanes = (pd.read_csv(f"{folder}/sweep.csv") for folder in (first, second))
        pd.testing.assert_frame_equal(*lanes, rtol=0, atol=tolerance)


def test_four_devices_agree_with_one(start, command):
    jobs = [
        (*TVQ, "--epochs=2"),
        ("tvq", *DATA, "--nocalibrate", "--preset=paper", "--epochs=2"),
        (*GHA, "--epochs=9"),
        (*SWEEP, "--epochs=4", "--halving=2"),
        ("train", *DATA, "--learner=hss", "--models_per_class=2", "--epochs=2"),
        ("train", *DATA, "--members=2", "--batch_size=30", "--epochs=2"),
    ]
    text = " && ".join(f"{' '.join(job)} --out=many{i}" for i, job in enumerate(jobs))
    process = start(*text.split(), devices=4)
    for i, job in enumerate(jobs):
        assert command(*job, f"--out=one{i}")[0] == 0
    assert process.communicate(timeout=300)[1].count("Using 4 devices") == len(jobs)
    for i in range(len(jobs)):
        assert_same(f"one{i}", f"many{i}", 1e-4)


@pytest.mark.parametrize(
    "job",
    [
        (*TVQ, "--epochs=2", "--stream"),
        (*GHA, "--epochs=9"),
        (*SWEEP, "--epochs=4", "--halving=2"),
    ],
    ids=["tvq", "gha", "sweep"],
)
def test_two_processes_agree_with_one(job, pair, command):
    processes = pair(*job, "--out=two")
    assert command(*job, "--out=one")[0] == 0
    first, second = map(finish, processes)
    assert "Model:" in first and "Model:" not in second
    assert_same("one", "two", 1e-4)


def test_no_process_repeats_anothers_trees(pair):
    pathlib.Path("lab.py").write_text(
        "import os, jax\n"
        "def noted(predictor, x, y):\n"
        "    with open(f'{os.getpid()}.log', 'a') as file:\n"
        "        print(jax.process_index(), file=file)\n"
        "    return 0.0\n"
    )
    flags = "--learner=tree", "--rounds=0,1", "--metric=error,lab:noted", "--out=two"
    for process in pair("sweep", *DATA, *flags):
        finish(process)
    scored = "".join(path.read_text() for path in pathlib.Path().glob("*.log")).split()
    assert len(scored) == 6 + 1  # The winner is tested too.
    assert min(map(scored.count, "01")) >= 2
    assert pd.read_csv("two/sweep.csv").validation_error.max() < 0.2


@pytest.mark.parametrize("victim", [0, 1])
def test_when_one_process_dies_the_other_fails_soon(victim, pair):
    processes = pair(*GHA, "--epochs=1000000", "--checkpoint_seconds=0", "--out=two")
    wait_for("two/checkpoint.npz", processes[0])
    processes[victim].kill()
    processes[1 - victim].communicate(timeout=40)
    assert processes[1 - victim].returncode != 0
    assert not pathlib.Path("two/model.npz").exists()


@pytest.mark.parametrize(
    ("job", "how"),
    [
        ((*TVQ, "--epochs=150", "--stream", "--validation_fraction=0.2"), "SIGKILL"),
        ((*GHA, "--epochs=200"), "SIGINT"),
        ((*SWEEP, "--epochs=8", "--seeds=40", "--halving=2"), "SIGTERM"),
    ],
    ids=["tvq", "gha", "sweep"],
)
def test_a_killed_run_resumes_to_the_same_result(job, how, start, command, refused):
    process = start(*job, "--checkpoint_seconds=0", "--out=cut")
    wait_for("cut/checkpoint.npz", process)
    time.sleep(0.05)
    process.send_signal(getattr(signal, how))
    err = process.communicate(timeout=60)[1]
    assert process.returncode != 0 and not pathlib.Path("cut/model.npz").exists()
    assert how == "SIGKILL" or "--resume --out=cut" in err

    assert "pass --resume" in refused(*job, "--out=cut")
    again = *job, "--out=cut", "--resume"
    assert "--seed was 0 and is now 1" in refused(*again, "--seed=1")
    np.save("other.npy", X[:149].astype(np.float32) + np.eye(149, 4, dtype=np.float32))
    assert "training data.x has other values" in refused(*again, "--data=other.npy")
    status, _, err = command(*again)
    assert status == 0 and "Resuming from" in err
    assert command(*job, "--out=whole")[0] == 0
    assert_same("whole", "cut")
    assert sorted(os.listdir("whole")) == sorted(os.listdir("cut"))  # noqa: PTH208
    metrics = (
        pathlib.Path(out, "metrics.json").read_text() for out in ("whole", "cut")
    )
    whole, cut = (
        {k: v for k, v in json.loads(text).items() if "seconds" not in k}
        for text in metrics
    )
    assert whole == cut
