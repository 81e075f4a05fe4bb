"""Series of different lengths, with time stamps, or in another layout."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy.interpolate import make_interp_spline

import jaxmargin
from jaxmargin import InputError, io
from jaxmargin.data.frames import read_frame, rows_like
from jaxmargin.estimators import LearnerClassifier, MarginTreeClassifier

HEAD = "@problemName t\n@dimensions 2\n@classLabel true a b\n@data\n"
STAMPED = "@problemName t\n@timeStamps true\n@classLabel true a b\n@data\n"


def stretched(values, steps):
    line = make_interp_spline(np.linspace(0, 1, values.shape[-1]), values, 1, axis=-1)
    return line(np.linspace(0, 1, steps))


@pytest.fixture
def waves(rng):
    """Series of 2 channels and 28 to 31 steps, which rise or fall."""
    y = np.arange(24) % 2
    lines = [np.linspace(-1, 1, 28 + i // 2 % 4) * (2 * y[i] - 1) for i in range(24)]
    return [line + rng.normal(0, 0.2, (2, len(line))) for line in lines], y


def test_a_files_series_are_resampled_and_so_are_new_ones(waves, read):
    def text(rows):
        lines = (":".join(",".join(map(str, own)) for own in row) for row in rows)
        return HEAD + "".join(f"{line}:a\n" for line in lines)

    dataset = read(text(waves[0]))
    expected = [stretched(row, 31).ravel() for row in waves[0]]
    np.testing.assert_allclose(dataset.train.x, expected, atol=1e-12)
    assert "resampled series of 28 to 31 steps to 31" in dataset.notes
    later = read(text(waves[0][:1]), like=dataset.schema)
    np.testing.assert_array_equal(later.train.x, dataset.train.x[:1])
    with pytest.raises(InputError, match=r"1 channel\(s\), but the model takes 2"):
        read("@problemName t\n@data\n1,2,3\n", like=dataset.schema)


def test_one_long_series_does_not_set_the_length(read):
    text = "@problemName t\n@data\n" + "1,2,3\n" * 5 + "1," * 999 + "1\n"
    assert read(text).schema.signal_shape == (1, 6)


@pytest.mark.parametrize("channels", [0, slice(2)])
def test_a_list_of_arrays_is_resampled_by_the_model_too(channels, waves, tmp_path):
    x, y = [row[channels] for row in waves[0]], waves[1]
    with pytest.warns(UserWarning, match="resampled series of 28 to 31 steps"):
        estimator = MarginTreeClassifier().fit(x, y)
    jaxmargin.save(tmp_path / "m", estimator.classifier_)
    model, longer = jaxmargin.load(tmp_path / "m"), [stretched(row, 50) for row in x]
    for own in (estimator, model):
        for new in (x, longer, np.array(longer)):
            assert own.predict(new).tolist() == y.tolist()
        assert own.predict(own.counterfactual(x[:4])).tolist() == [1, 0, 1, 0]
    io.export_onnx(tmp_path / "m.onnx", model, dtype="float64")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"X": np.reshape(longer, (24, -1))})[0].tolist() == [*y]


def test_the_exported_file_resamples_as_the_library_does(waves, tmp_path):
    with pytest.warns(UserWarning, match="resampled"):
        model = jaxmargin.fit("qp", waves).predictor
    io.export_onnx(tmp_path / "m.onnx", model, dtype="float64")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for row in (waves[0][0], waves[0][6], stretched(waves[0][1], 77)):
        found = session.run(None, {"X": row.reshape(1, -1)})[1]
        np.testing.assert_allclose(found, model.predict_proba([row]), rtol=1e-6)


def test_a_list_of_lists_is_of_series_if_the_invariance_says_so(waves):
    x, y = [row.tolist() for row in waves[0]], waves[1]
    model = LearnerClassifier("neighbours", invariance="signal")
    with pytest.warns(UserWarning, match="resampled series of 28 to 31 steps"):
        assert model.fit(x, y).score(x, y) == 1
    with pytest.raises(InputError, match="a series must hold numbers"):
        model.predict([[[1, 2, 3], [1, 2]]])


def test_a_short_row_of_a_table_is_no_series():
    with pytest.raises(ValueError, match="inhomogeneous"):
        MarginTreeClassifier().fit([[1, 2], [3]], [0, 1])


@pytest.mark.parametrize(
    ("line", "values"),
    [
        (
            "(2007-01-01 00:00:00,5),(2007-01-01 00:01:00,1),(2007-01-01 00:02:00,3)",
            [5, 1, 3],
        ),
        ("(2007-01-01,5),(2007-02-01,1),(2007-03-01,3)", [5, 1, 3]),
        ("(2,3), (0,5), (1,?)", [5, np.nan, 3]),
        ("(0,0),(1,1),(4,7)", [0, 3, 7]),
    ],
)
def test_time_stamps_place_the_values(line, values, read):
    rows = read(f"{STAMPED}{line}:{line}:b\n").train
    np.testing.assert_array_equal(rows.x, [values * 2])
    assert rows.y.tolist() == ["b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "1,2,3:4,5,6\n", "line 5.*2 channel.* and a label"),
        (HEAD + "1:2:a\n1:2:c\n", "line 6.*'c' is not a class"),
        (HEAD.replace("@dimensions 2\n", "") + "1,2:4,5\n", "line 4.*'4,5' is not a"),
        (STAMPED + "1,2:a\n", r"line 5.*\(time,value\)"),
        (STAMPED + "(soon,1):a\n", "line 5.*'soon' is not a time stamp"),
    ],
)
def test_rows_that_belie_the_header_are_named(text, message, read):
    with pytest.raises(InputError, match=message):
        read(text)


def test_unlabelled_lines_may_end_in_a_colon(read):
    rows = read("@problemName t\n@classLabel false\n@data\n1,2:3,4:\n5,6:7,8:\n").train
    assert rows.x.tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]] and rows.y is None


@pytest.mark.parametrize(("full", "digits"), [(3, 3), (25, 3), (3, 0)])
def test_the_last_step_of_padded_series_is_no_label(full, digits, read, rng):
    x = rng.normal(0, 9, (40, 12)).round(digits)
    x[full:, 9:] = np.nan
    text = "".join(
        f"{i % 2}\t" + "\t".join(map(str, row)) + "\n" for i, row in enumerate(x)
    )
    with pytest.raises(InputError, match="`label=0`"):
        read(text)
    np.testing.assert_array_equal(read(text, label=0).train.x, x)


def test_steps_before_channels_are_refused_until_confirmed(rng):
    x, y = rng.normal(size=(8, 32, 2)), np.arange(8) % 2
    make = lambda **more: LearnerClassifier("neighbours", invariance="signal", **more)  # noqa: E731
    with pytest.raises(InputError, match=r"\(rows, steps, channels\).*`image_shape`"):
        make().fit(x, y)
    assert make(image_shape=(32, 2)).fit(x, y).classifier_.schema.signal_shape == (
        32,
        2,
    )
    with pytest.raises(InputError, match=r"transpose any that are \(steps, channels\)"):
        make().fit([row[i:] for i, row in enumerate(x)], y)


def test_sktimes_frame_is_resampled_and_its_channels_are_found_by_name(waves):
    x, y = waves
    frame = pd.DataFrame([[*map(pd.Series, row)] for row in x], columns=["u", "v"])
    with pytest.warns(UserWarning, match="resampled series of 28 to 31 steps"):
        estimator = MarginTreeClassifier().fit(frame, y)
        schema = read_frame(frame, "X").schema
    assert schema.signal_shape == (2, 31)
    expected = [stretched(row, 31).ravel() for row in x]
    for new in (frame, frame[["v", "u"]], frame[:1], x):
        found = rows_like(new, schema)[0].x
        np.testing.assert_allclose(found, expected[: len(new)], atol=1e-12)
        assert estimator.predict(new).tolist() == y[: len(new)].tolist()
    moved = estimator.counterfactual(frame[["v", "u"]][2:6])
    assert [*moved.columns] == ["v", "u"] and [*moved.index] == [2, 3, 4, 5]
    assert estimator.predict(moved).tolist() == [1, 0, 1, 0]
    with pytest.raises(InputError, match="lacks the columns v"):
        estimator.predict(frame[["u"]])


def test_the_channels_of_sktimes_frame_may_differ_in_length_or_be_missing():
    long, short = pd.Series([1.0, 2, 3]), pd.Series([4.0, 6])
    frame = pd.DataFrame({"u": [long, long], "v": [short, None]})
    with pytest.warns(UserWarning, match="resampled"):
        x = read_frame(frame, "X").train.x
    np.testing.assert_array_equal(x, [[1, 2, 3, 4, 5, 6], [1, 2, 3] + [np.nan] * 3])
