import collections
import json
import os
import subprocess
import sys
import types

import numpy as np
import pytest

from jaxmargin.sweep.design import Lane
from jaxmargin.sweep.schedule import Group, Scheduler

DESIGN = types.SimpleNamespace(seeds=[0], rows_key=lambda lane: lane.fold)


def group(size=1):
    return Group(epochs=27, cells=10**6, state_bytes=1000 * size, on_host=False)


def loads(groups, settings, on_cpu, devices=8):
    """The lanes of each device, padding included."""
    scheduler = Scheduler(
        design=DESIGN,
        groups=groups,
        lanes=None,
        on_cpu=on_cpu,
        n_devices=devices,
        n_workers=devices,
    )
    lanes = [Lane(i, 0, fold) for i in settings for fold in range(3)]
    chunks, found = scheduler.chunks(lanes), collections.Counter()
    assert sorted(lane for chunk in chunks for lane in chunk.lanes) == lanes
    for chunk in chunks:
        found[chunk.device] += chunk.width
    return found


@pytest.mark.parametrize("on_cpu", [True, False])
@pytest.mark.parametrize("groups", [[group()] * 64, [*map(group, range(1, 9))]])
def test_seven_of_eight_devices_are_busy(groups, on_cpu):
    assert (
        3 * len(groups) / max(loads(groups, range(len(groups)), on_cpu).values()) >= 7
    )


@pytest.mark.parametrize(("on_cpu", "devices"), [(True, 8), (False, 8), (False, 1)])
def test_halving_narrows_the_chunks(on_cpu, devices):
    rounds = [
        max(loads([group()] * 64, range(n), on_cpu, devices).values())
        for n in (64, 22, 8)
    ]
    assert 27 * rounds[0] / np.dot(rounds, [3, 6, 18]) >= 2.5


def test_each_lane_has_one_process():
    scheduler = Scheduler(
        design=DESIGN,
        groups=[group()] * 10,
        lanes=None,
        on_cpu=True,
        n_devices=1,
        n_workers=1,
    )
    lanes = [Lane(i, 0, fold) for i in range(10) for fold in range(3)]
    shares = [scheduler.share_of(lanes, process, 4) for process in range(4)]
    assert sorted(lane for share in shares for lane in share) == lanes
    assert {*map(len, shares)} == {7, 8}


PROGRAM = """
import json
from jaxmargin import io, sweep
from jaxmargin.experiments.benchmarks.sweep_work import counting
settings = sweep.grid(window=[0.1, 0.2, 0.3, 0.4], epochs=8, models_per_class=1)
with counting(4) as (epochs, rows):
    sweep.run("lvq", io.load_data("iris"), settings, fraction=0.2, halving=2)
print(json.dumps([epochs, rows]))
"""


def test_real_devices_share_the_work_and_get_a_fold_once():
    env = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=env)
    epochs, rows = json.loads(printed)
    assert epochs == {"0": 2 * 2 + 2 + 4, "1": 2 * 2 + 2}
    assert rows == {"0": 150, "1": 150}
