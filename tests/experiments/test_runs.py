import pytest

from jaxmargin import InputError
from jaxmargin.experiments.common.runs import run_folder

FILES = ("a", "b")


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_overwriting_replaces_results_and_nothing_else(tmp_path):
    for name in ("a", "b", "notes"):
        (tmp_path / name).write_text("old")
    with run_folder(str(tmp_path), "job", FILES, overwrite=True) as (scratch, _):
        (scratch / "a").write_text("new")
    assert contents(tmp_path) == {"a": "new", "notes": "old"}


def test_a_failed_run_loses_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with (
        pytest.raises(KeyboardInterrupt),
        run_folder(str(tmp_path), "job", FILES, overwrite=True) as (scratch, _),
    ):
        (scratch / "a").write_text("new")
        raise KeyboardInterrupt
    assert contents(tmp_path) == {"a": "old"}


def test_two_runs_at_once_both_keep_their_results(tmp_path):
    with (
        pytest.raises(InputError, match="another run"),
        run_folder(str(tmp_path), "job", FILES, overwrite=False) as (slow, _),
    ):
        (slow / "a").write_text("slow")
        with run_folder(str(tmp_path), "job", FILES, overwrite=False) as (fast, _):
            (fast / "a").write_text("fast")
    assert (tmp_path / "a").read_text() == "fast"
    assert contents(slow) == {"a": "slow"}


def test_default_folders_never_clash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(3):
        with run_folder(None, "job", FILES, overwrite=False) as (scratch, _):
            (scratch / "a").write_text("")
    assert len(list(tmp_path.glob("runs/job-*/a"))) == 3
