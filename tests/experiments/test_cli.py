"""What every script shares: flag files, errors, the cache, progress and connecting."""

import dataclasses
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

from jaxmargin import InputError, parallel
from jaxmargin.experiments import gha
from jaxmargin.experiments.common import cli, compile_cache, jobs


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    ignore: Sequence[str] = cli.flag((), "")
    label: str | None = cli.flag(None, "")


def main(run, *argv):
    return cli.main(run, Options, "", argv, cache_compilations=False)


@pytest.mark.parametrize(
    "name",
    ["weight, kg", '"a" 5"', "größe", "o\u0308", "two\nlines", "a\u2028b", "\udcf6"],
)
def test_a_flag_file_repeats_any_name(name, tmp_path):
    given, found = Options(ignore=[name, "id"], label=f"{name} "), []
    (tmp_path / "flags.txt").write_text(
        cli.flag_lines(cli.repeated_flags(given)), encoding="utf-8"
    )
    assert main(found.append, f"--flagfile={tmp_path / 'flags.txt'}") == 0
    assert found == [given]


def test_flag_files_nest_and_may_come_from_windows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a").write_text("# A remark\r\n--label=ö\r\n--flagfile=b", encoding="utf-16")
    Path("b").write_text("\n--ignore=x\n--flagfile=a\n")
    found = []
    assert main(found.append, "--ignore=y", "--flagfile", "a") == 0
    assert found == [Options(ignore=["x"], label="ö")]
    assert main(found.append, "--flagfile=c") == 2
    assert capsys.readouterr().err.startswith("error: cannot read the flags in c")


def test_a_flag_file_is_utf8_in_any_locale(tmp_path):
    (tmp_path / "flags.txt").write_text("--label=größe\n", encoding="utf-8")
    program = (
        "from jaxmargin.experiments import gha"
        "\nrun = lambda options: print(ascii(options.label))"
        "\ngha.cli.main(run, gha.Options, '', ['--flagfile=flags.txt'])"
    )
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=os.environ | plain, text=True
    )
    assert out.strip() == ascii("größe")


@pytest.mark.parametrize(
    ("allocate", "size"),
    [
        (lambda: np.empty(2**58), "2.00 EiB"),
        (lambda: jax.numpy.ones(2**48).block_until_ready(), str(2**50)),
    ],
)
def test_running_out_of_memory_is_one_line_with_the_size(allocate, size, capsys):
    assert main(lambda _: allocate()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory") and size in line


def test_the_cache_keeps_the_entries_that_were_used_last(tmp_path):
    for name, used in (("a-cache", 3), ("b-cache", 1), ("c-cache", 2), ("mine", 0)):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (used, 0))
    compile_cache.trim(tmp_path, 25)
    assert {path.name for path in tmp_path.iterdir()} == {"a-cache", "c-cache", "mine"}


CUT_CACHE = """
import sys, jax
from jaxmargin.experiments import gha
from jaxmargin.io.downloads import cache_folder

def run(options):
    for cut in (True, False, False):
        jax.clear_caches()
        jax.jit(jax.lax.sin)(1.0)
        entries = list(cache_folder().glob("compiled/*-cache"))
        print("entries:", len(entries), file=sys.stderr)
        for path in entries * cut:
            path.write_bytes(path.read_bytes()[:50])

gha.cli.main(run, gha.Options, "", [])
"""


def test_a_damaged_cache_is_mended_at_once(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    done = subprocess.run(
        [sys.executable, "-W", "always::UserWarning", "-c", CUT_CACHE],
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    first, warning, *later = done.stderr.splitlines()
    assert [first, *later] == ["entries: 1"] * 3
    assert warning.startswith("warning: emptied") and "compiled" in warning


def test_a_tree_shows_progress_and_leaves_nothing_to_its_successor(command, no_figures):
    status, _, err = command("tree", "--fat", "--out=run")
    assert status == 0 and "Planes widened: 100%" in err and "step/s" not in err
    Path("run/notes.txt").write_text("")
    assert command("gha", "--data=iris", "--out=run", "--overwrite")[0] == 0
    left = {path.name for path in Path("run").iterdir()}
    assert left - set(gha.FILES) == {"notes.txt"}


@pytest.fixture
def initialize(monkeypatch):
    """Stands in for JAX's own, so that nothing listens or connects."""
    monkeypatch.setattr(jax.config, "update", mock.Mock())
    monkeypatch.setattr(jax.distributed, "initialize", stand_in := mock.Mock())
    return stand_in


@pytest.mark.parametrize(
    ("coordinator", "bound"),
    [
        ("127.0.0.1:29500", "127.0.0.1:29500"),
        ("[::1]:29500", "[::1]:29500"),
        ("localhost:29500", "localhost:29500"),
        ("node.invalid:29500", None),
    ],
)
def test_process_0_does_not_bind_to_its_host_name(coordinator, bound, initialize):
    parallel.connect(coordinator, 2, 0)
    given = initialize.call_args.kwargs
    assert given["coordinator_bind_address"] == bound
    assert given["cluster_detection_method"] == "deactivate"


def test_the_flags_give_a_bind_address_and_local_devices(initialize):
    options = gha.Options(
        out="run",
        processes=2,
        process_id=1,
        coordinator="node.invalid:29500",
        bind_address="127.0.0.1:29500",
        local_device_ids=["2", "3"],
    )
    jobs._connect(options)
    given = initialize.call_args.kwargs
    assert given["coordinator_bind_address"] == "127.0.0.1:29500"
    assert given["local_device_ids"] == [2, 3]
    for name, value in (("bind_address", "127.0.0.1"), ("local_device_ids", ["gpu"])):
        with pytest.raises(InputError, match=name):
            jobs._connect(dataclasses.replace(options, **{name: value}))
