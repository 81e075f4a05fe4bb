"""A schema records whole numbers, truth values and dummies, from files and frames."""

import numpy as np
import pandas as pd
import pytest

from jaxmargin.data.domains import dummy_sets
from jaxmargin.data.frames import read_frame
from jaxmargin.estimators import MaxMarginClassifier
from jaxmargin.predictors.spelling import spell_row


def kinds(schema):
    return dict(zip(schema.names, schema.kinds or [None] * 99, strict=False))


def sets(frame):
    schema = read_frame(frame, "X").schema
    return {
        " ".join(schema.names[j] for j in own): complete
        for own, complete in dummy_sets(schema)
    }


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ("3 -1 7 7", "whole"),
        ("3 ? 7 7", "whole"),
        ("3.0 1.0 7.0 7.0", None),
        ("3.0 ? 7.0 7.0", "whole"),  # As pandas writes integers with gaps.
        ("3 1 7.5 7", None),
        ("3% 1% 7% 7%", "whole"),
        ("3.0% 1.0% 7.0% 7.0%", None),
        ("$3.00 $1.00 $7.00 $7.00", None),
        ("true False TRUE ?", "truth"),
        ("0 1 1 0", "whole"),
        ("2020-01-01 2020-03-01 2020-01-01 2021-01-01", "whole"),
        ("13.01.2020 01.03.2020 13.01.2020 01.01.2021", "whole"),
        ("2020-01-01T09:30 2020-03-01 2020-01-01 2021-01-01", None),
    ],
)
def test_a_files_column_goes_by_how_it_is_written(read, cells, kind):
    lines = (f"{cell},0.{i},{'ab'[i % 2]}\n" for i, cell in enumerate(cells.split()))
    assert kinds(read("c,x,label\n" + "".join(lines)).schema) == {"c": kind, "x": None}


def test_a_late_fraction_counts(read):
    text = "c,label\n" + "1,a\n2,b\n" * 200 + "2.5,a\n"
    assert read(text).schema.kinds is None


def test_a_frames_column_goes_by_its_type():
    columns = {
        "int": (np.int8([3, 1, 7, 7]), "whole"),
        "nullable": (pd.array([3, None, 7, 7], "Int64"), "whole"),
        "objects": (np.array([3, None, 7, 7], object), "whole"),
        "float": ([3.0, 1.0, 7.0, 7.0], None),
        "gappy": ([3.0, np.nan, 7.0, 7.0], None),
        "bool": ([True, False, True, True], "truth"),
        "truths": (np.array([True, np.nan, False, True], object), "truth"),
        "days": (pd.to_datetime([3, 1, 7, 7], unit="D"), "whole"),
        "hours": (pd.to_timedelta([3, 1, 7, 7], unit="h"), None),
    }
    frame = pd.DataFrame({name: values for name, (values, _) in columns.items()})
    expected = {name: kind for name, (_, kind) in columns.items()}
    assert kinds(read_frame(frame, "X").schema) == expected
    plain = frame[["int", "float", "bool"]]
    schema = MaxMarginClassifier().fit(plain, [0, 1, 0, 1]).classifier_.schema
    assert schema.kinds == ("whole", None, "truth")
    assert spell_row(np.array([3.0, 1.0, 1.0]), schema) == ["3", "1", "True"]
    assert spell_row(np.array([0.0, 0.0, 0.0]), schema) == ["0", "0", "False"]


@pytest.mark.parametrize("dtype", [bool, int, float])
@pytest.mark.parametrize("drop", [False, True])
def test_dummies_are_found_among_other_flags(rng, dtype, drop):
    frame = pd.DataFrame(
        {
            "has_car": rng.random(300) < 0.5,
            "has_dog": rng.random(300) < 0.5,
            "job": rng.choice([*"abc"], 300),
            "job_type": rng.choice([*"xyz"], 300),
        }
    )
    frame = pd.get_dummies(frame, dtype=dtype, drop_first=drop)
    jobs, types = "job_a job_b job_c", "job_type_x job_type_y job_type_z"
    expected = {" ".join(own.split()[drop:]): not drop for own in (jobs, types)}
    assert sets(frame) == expected
    assert len(sets(frame.iloc[:, rng.permutation(frame.shape[1])])) == 2


def test_dummies_need_no_prefix_but_rare_flags_are_no_set(rng):
    jobs = pd.Series(rng.choice(["cook", "nurse", "pilot"], 300))
    frame = pd.get_dummies(jobs, drop_first=True)
    frame = frame.assign(x=0.5, blind=np.arange(300) < 9, twin=np.arange(300) > 290)
    assert sets(frame) == {"nurse pilot": False}
