import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

from jaxmargin import InputError
from jaxmargin.experiments.common import runs
from jaxmargin.experiments.common.cli import OutputFlags
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.io import Checkpoint
from jaxmargin.io.files import write_atomically

FILES = ("a", "b")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_overwriting_replaces_results_and_nothing_else(tmp_path):
    for name in ("a", "b", "notes"):
        (tmp_path / name).write_text("old")
    with run_folder(OutputFlags(out=str(tmp_path), overwrite=True), "job", FILES) as (
        scratch,
        _,
    ):
        (scratch / "a").write_text("new")
    assert contents(tmp_path) == {"a": "new", "notes": "old"}


def test_a_failed_run_loses_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with (
        pytest.raises(KeyboardInterrupt),
        run_folder(OutputFlags(out=str(tmp_path), overwrite=True), "job", FILES) as (
            scratch,
            _,
        ),
    ):
        (scratch / "a").write_text("new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": "old"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_second_run_is_refused_and_the_first_goes_on(tmp_path, overwrite):
    with run_folder(OutputFlags(out=str(tmp_path)), "job", FILES) as (
        first,
        _,
    ):
        for _ in range(2):
            with (
                pytest.raises(InputError, match="another run is using"),
                run_folder(
                    OutputFlags(out=str(tmp_path), overwrite=overwrite), "job", FILES
                ),
            ):
                pass
        (first / "a").write_text("first")
    assert contents(tmp_path) == {"a": "first"}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with (
        pytest.raises(InputError, match="a appeared"),
        run_folder(OutputFlags(out=str(tmp_path)), "job", FILES) as (
            scratch,
            _,
        ),
    ):
        (scratch / "a").write_text("run")
        (tmp_path / "a").write_text("user")
    assert (tmp_path / "a").read_text() == "user"
    write(tmp_path, "b")
    assert contents(*tmp_path.glob("finished-*")) == {"a": "run"}


def test_an_earlier_releases_scratch_folder_goes_too(tmp_path):
    for name in ("unfinished-k_3x9qa1/a", "unfinished-20240101/notes"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    write(tmp_path, "a")
    assert [path.name for path in tmp_path.glob("un*")] == ["unfinished-20240101"]


HOLDER = """
import sys
from jaxmargin.experiments.common.cli import OutputFlags
from jaxmargin.experiments.common.runs import run_folder
with run_folder(OutputFlags(out=sys.argv[1]), "job", ["a"]) as (scratch, _):
    (scratch / "a").write_text("rows")
    print("running", flush=True)
    sys.stdin.read()
"""


def test_the_lock_dies_with_its_process(tmp_path, command, refused):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, "run"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as holder:
        assert holder.stdout.readline().strip() == b"running"
        held = sorted((tmp_path / "run").iterdir())
        assert "another run is using run" in refused("gha", "--out=run", "--resume")
        assert sorted((tmp_path / "run").iterdir()) == held
        holder.kill()
    write(tmp_path / "run", "a")
    assert contents(tmp_path / "run") == {"a": ""}


def test_a_killed_runs_default_folder_goes_and_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with run_folder(OutputFlags(out=None), "job", FILES) as (
        live,
        folder,
    ):
        (live / "a").write_text("rows")
        # A kill leaves the files as they are now, and no one holding the lock.
        killed, resumable = (
            shutil.copytree(folder, Path(f"runs/gha-20200101-00000{i}")) for i in (0, 1)
        )
        (resumable / "checkpoint.npz").touch()
        (resumable / "unfinished-thoughts").mkdir()
        (resumable / "unfinished-thoughts/notes").touch()
        with run_folder(OutputFlags(out=None), "job", FILES):
            assert contents(live) == {"a": "rows"}
    assert not killed.exists()
    left = sorted(path.name for path in resumable.iterdir())
    assert left == ["checkpoint.npz", "unfinished-thoughts"]


@pytest.mark.parametrize(
    "flags",
    [
        "gha --data=run/model.npz",
        "gha --data=run/checkpoint.npz",
        "tvq --data=iris --test_data=link.npz",
        "sweep --theta=0.1,0.2 --data=run/../run/model.npz",
        "tree --data=run/model.npz",
        "tree --data=iris --tree=run/tree.dt",
    ],
)
def test_a_run_never_writes_over_what_it_reads(flags, refused, tmp_path, iris):
    Path("run").mkdir()
    for name in ("model.npz", "checkpoint.npz", "tree.dt"):
        with Path("run", name).open("wb") as file:
            np.savez(file, x=iris[0], y=iris[1])
    Path("link.npz").symlink_to("run/model.npz")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert "would replace what --" in refused(
        *flags.split(), "--out=run", "--overwrite"
    )
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_an_input_that_an_earlier_run_wrote_is_not_removed(tmp_path):
    write(tmp_path, "flags.txt", "rows.csv", "other.csv")
    write(tmp_path, "flags.txt", data=["iris", f"{tmp_path}/rows.csv"])
    assert contents(tmp_path).keys() == {"flags.txt", "rows.csv"}


def test_sigterm_leaves_nothing(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    with (
        pytest.raises(KeyboardInterrupt),
        run_folder(OutputFlags(out=str(tmp_path / "run")), "job", FILES) as (own, _),
    ):
        (own / "a").write_text("")
        signal.raise_signal(signal.SIGTERM)
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == before


def write(folder, *names, text="", data=None, **more):
    options = types.SimpleNamespace(out=str(folder), overwrite=True, data=data)
    with run_folder(options, "job", names, **more) as (scratch, _):
        for name in names:
            (scratch / name).write_text(text)


def test_overwriting_removes_only_what_the_earlier_run_wrote(tmp_path):
    (tmp_path / "trials.json").write_text("")
    write(tmp_path, "flags.txt", "rules.txt", "rows.npy", in_place=["trials.json"])
    (tmp_path / "tree.png").write_text("the user's, under a name that a script uses")
    Checkpoint(tmp_path / "checkpoint.npz", seconds=0).save(np.ones(1))
    write(tmp_path, "explanations.png")  # With no flags, it replaces no run.
    assert (tmp_path / "rules.txt").exists()

    write(tmp_path, "flags.txt", "b", text=f"--data={tmp_path / 'rows.npy'}\n")
    assert {path.name for path in tmp_path.iterdir()} == {
        *("flags.txt", "b", "rows.npy"),
        *("tree.png", "checkpoint.npz", "explanations.png"),
    }


def test_a_users_file_is_kept_although_the_script_could_write_its_name(tmp_path):
    write(tmp_path, "flags.txt")
    (tmp_path / "a").write_text("user")
    with run_folder(OutputFlags(out=str(tmp_path), overwrite=True), "job", FILES) as (
        scratch,
        _,
    ):
        (scratch / "flags.txt").write_text("")
    assert (tmp_path / "a").read_text() == "user"


def test_overwriting_removes_a_scripts_checkpoint(tmp_path):
    path = tmp_path / "checkpoint.npz"
    Checkpoint(path, seconds=0, inputs={"--seed": 0}).save(np.ones(1))
    write(tmp_path, "flags.txt")
    assert not path.exists()


def test_a_list_of_results_reaches_nothing_outside_its_folder(tmp_path):
    (tmp_path / "mine").write_text("")
    write(tmp_path / "run", "flags.txt", "a")
    flags = tmp_path / "run/flags.txt"
    flags.write_text(flags.read_text().replace('"a"', '"../mine"'))
    write(tmp_path / "run", "flags.txt")
    assert (tmp_path / "mine").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs resource limits")
@pytest.mark.parametrize("atomic", [False, True])
def test_a_file_that_is_too_large_is_named(tmp_path, atomic):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with (
        pytest.raises(OSError) as caught,
        run_folder(OutputFlags(out=str(tmp_path)), "job", FILES) as (
            scratch,
            _,
        ),
    ):
        (scratch / "a").write_text("")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            path = scratch / "b"
            with write_atomically(path) if atomic else path.open("wb") as file:
                file.write(bytes(200))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert str(caught.value).endswith(f"File too large: '{tmp_path / 'b'}'")
    assert not list(tmp_path.iterdir())


def test_default_folders_never_clash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(3):
        with run_folder(OutputFlags(out=None), "job", FILES) as (
            scratch,
            _,
        ):
            (scratch / "a").write_text("")
    assert len(list(tmp_path.glob("runs/job-*/a"))) == 3


def test_without_locks_a_lease_refuses_a_live_run_and_outlasts_a_dead_one(
    tmp_path, monkeypatch
):
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(runs, "_LEASE_SECONDS", 0.6)
    folder, lease = tmp_path / "run", tmp_path / "run" / runs._LEASE
    with run_folder(OutputFlags(out=str(folder)), "job", FILES):
        held = lease.read_text()
        with pytest.raises(InputError, match="another run is using"):
            write(folder, "a")
    assert socket.gethostname() in held
    lease.write_text(held.replace(socket.gethostname(), "another-node"))
    write(folder, "a")
    assert contents(folder) == {"a": ""}
