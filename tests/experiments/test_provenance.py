import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmargin


@pytest.fixture
def frame(command, iris, no_figures):
    frame = (
        pd.DataFrame(iris[0]).add_prefix("f").assign(label=np.array([*"abc"])[iris[1]])
    )
    frame.loc[3, "label"] = None
    frame.to_csv("t.csv", index=False)
    return frame


def test_a_run_lists_the_rows_that_it_held_out(frame, command):
    flags = (
        "--learner=qp --data=t.csv --validation_fraction=0.2 --guarantee=0.8 --out=r"
    )
    assert command("train", *flags.split())[0] == 0
    about = json.loads(Path("r/run.json").read_bytes())
    assert (about["versions"]["jax"], about["device"]) == (
        jax.__version__,
        jax.devices()[0].device_kind,
    )
    held = pd.read_csv("r/held_out.csv")
    assert dict(held.part.value_counts()) == about["data"][0]["held_out"]
    assert set(held.part) == {"test", "validation", "set_aside"}
    trained = frame.drop(index=[3, *held.row]).drop(columns="label")
    np.testing.assert_allclose(
        jaxmargin.load("r/model.npz").scaling.offset, trained.mean()
    )


@pytest.mark.parametrize(
    "script", ["tree", "gha --epochs=30", "sweep --learner=qp --C=1"]
)
def test_a_run_that_is_repeated_on_changed_data_says_so(script, frame, command):
    assert command(*script.split(), "--data=t.csv", "--label=label", "--out=r")[0] == 0
    again = script.split()[0], "--flagfile=r/flags.txt"
    frame.to_csv("t.csv", index=False, sep=";")
    assert "is not the data" not in command(*again)[2]
    frame.loc[7, "f1"] += 0.1
    frame.to_csv("t.csv", index=False)
    status, _, err = command(*again)
    assert status == 0 and "t.csv is not the data" in err
