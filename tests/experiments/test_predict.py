import csv
import io
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import jaxmargin
from jaxmargin.experiments import predict

TRAIN = "w,h,label\n" + "".join(
    f"{4 * (i % 2) + i / 50},{i % 3},{'pq'[i % 2]}\n" for i in range(20)
)


@pytest.fixture
def answers(command, read):
    """What `predict` writes for a file, with a small tree."""
    jaxmargin.save("model.npz", jaxmargin.fit("tree", read(TRAIN)).predictor)

    def run(text, *flags):
        Path("new.csv").write_text(text, encoding="utf-8")
        status, out, err = command(
            "predict", "--model=model.npz", "--data=new.csv", *flags
        )
        assert status == 0, err
        return list(csv.DictReader(io.StringIO(out))), err

    return run


def test_a_row_with_nothing_to_go_on_gets_an_empty_label(answers):
    rows, err = answers("id,w,h\n007,NA,NA\n=x2,0,0\n,,\nx3,4,0\n", "--keep=id")
    found = [(row["id"], row["label"]) for row in rows]
    assert found == [("007", ""), ("'=x2", "p"), ("", ""), ("x3", "q")]
    assert "lines 2, 4: no values, so no answer" in err


def test_kept_columns_and_probabilities(answers):
    rows, _ = answers("label,h,w\nq,0,0\nq,0,4\n", "--keep=label,w", "--probabilities")
    assert [*rows[0]][:3] == ["label_given", "w", "label"]
    assert [(row["label_given"], row["w"]) for row in rows] == [("q", "0"), ("q", "4")]
    found = [[float(row["p_p"]), float(row["p_q"])] for row in rows]
    expected = jaxmargin.load("model.npz").predict_proba([[0, 0], [4, 0]])
    np.testing.assert_allclose(found, expected)


def test_a_column_to_keep_must_be_there(answers, refused):
    answers("w,h\n0,0\n")
    error = refused("predict", "--model=model.npz", "--data=new.csv", "--keep=id")
    assert "--keep" in error
    assert "no column 'id'" in error


def test_scripts_leave_out_rows_without_a_label_and_say_so(command):
    Path("t.csv").write_text(TRAIN + "1,1,\n2,2,?\n", encoding="utf-8")
    status, _, err = command("train", "--learner=hss", "--epochs=0", "--data=t.csv")
    assert status == 0
    assert "left out 2 row(s) that have no label: lines 22, 23" in err


def test_memory_does_not_grow_with_rows_times_classes(tmp_path, rng):
    classes, peaks = 200, []
    x, y = rng.normal(size=(2 * classes, 2)), np.arange(2 * classes) % classes
    dataset = jaxmargin.io.Dataset(
        train=jaxmargin.io.Rows(x=x, y=y), schema=jaxmargin.io.Schema(n_features=2)
    )
    model, data = tmp_path / "model.npz", tmp_path / "x.npy"
    with pytest.warns(jaxmargin.TrainingWarning, match="200 different numbers"):
        jaxmargin.save(model, jaxmargin.fit("neighbours", dataset).predictor)
    options = predict.Options(
        model=str(model), data=str(data), out=str(tmp_path / "out.csv"), overwrite=True
    )
    for n in (8192, 8192, 65536):  # The first run compiles.
        np.save(data, rng.normal(size=(n, 2)))
        tracemalloc.start()
        assert len(predict.run(options)) == n
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 65536 * classes / 4
