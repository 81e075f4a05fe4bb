"""A signal stops a script, whatever becomes of the exception that it raises."""

import contextlib
import dataclasses
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jaxmargin import InputError
from jaxmargin.experiments import launcher
from jaxmargin.experiments.common import cli, jobs
from jaxmargin.experiments.common.cli import OutputFlags
from jaxmargin.experiments.common.runs import run_folder


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(jobs.JobFlags, cli.OutputFlags):
    pass


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def send(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(request.param)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def converted(send, kind=ValueError):
    try:
        send()
    except KeyboardInterrupt:
        raise kind("metadata fields") from None


def taken_for_bad_input(send):
    converted(send, InputError)


def swallowed_at_the_end(send):
    with contextlib.suppress(KeyboardInterrupt):
        send()


def lost_in_a_destructor(send):
    type("Doomed", (), {"__del__": lambda _: send()})()
    for _ in range(3000):
        time.sleep(0.01)


def repeated_while_cleaning_up(send):
    try:
        send()
    finally:
        send()
        time.sleep(0.15)
        print("cleaned", file=sys.stderr)


@pytest.mark.parametrize(
    "fate",
    [
        converted,
        taken_for_bad_input,
        swallowed_at_the_end,
        lost_in_a_destructor,
        repeated_while_cleaning_up,
    ],
)
def test_a_job_saves_and_stops(fate, send, tmp_path, capsys):
    def run(options):
        with jobs.launch(options, "job", ["a"]) as job:
            (job.scratch / "a").touch()
            job.checkpoint.save(np.arange(3))
            fate(send)

    began = time.monotonic()
    argv = [f"--out={tmp_path}", "--checkpoint_seconds=99"]
    assert cli.main(run, Options, "", argv, cache_compilations=False) == 130
    assert time.monotonic() - began < 10
    assert capsys.readouterr().err.splitlines() == [
        *["cleaned"] * (fate is repeated_while_cleaning_up),
        f"To go on, repeat the command with --resume --out={tmp_path}",
        "error: interrupted",
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.npz"]
    with np.load(tmp_path / "checkpoint.npz") as arrays:
        assert arrays["state"].tolist() == [0, 1, 2]


def test_results_move_all_or_none(send, tmp_path, monkeypatch):
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (send(), replace(*paths)))
    with (
        pytest.raises(KeyboardInterrupt),
        run_folder(OutputFlags(out=str(tmp_path)), "job", "ab") as (
            scratch,
            _,
        ),
    ):
        for name in "ab":
            (scratch / name).touch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_a_signal_while_a_script_is_imported(send, command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            launcher.importlib, "import_module", lambda _: converted(send, ImportError)
        )
        assert command("gha") == (130, "", "error: interrupted\n")
