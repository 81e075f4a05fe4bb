import numpy as np
import pytest

from jaxmargin import InputError
from jaxmargin.fitting import feeds, split_for
from jaxmargin.fitting.prepare import load_parts
from jaxmargin.io import Dataset, Rows, Schema, load_data
from jaxmargin.io.readers import arrays


def opened(x, weight=None, *, impute=False, **settings):
    rows, schema = Rows(x=x, weight=weight), Schema(n_features=x.shape[1])
    dataset = Dataset(train=rows, schema=schema)
    return load_parts(split_for("gha", dataset, settings, impute=impute))


@pytest.fixture
def mapped(tmp_path):
    def save(x, mode="r"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, x)
        return np.load(path, mmap_mode=mode)

    return save


@pytest.mark.parametrize("n", [101, 160, 1001])
@pytest.mark.parametrize("order", "CF")
def test_chunks_have_one_bounded_shape_and_cover_each_row_once(
    n, order, mapped, monkeypatch, rng
):
    monkeypatch.setattr(feeds, "CHUNK_ROWS", 40)
    x = np.asarray(rng.normal(size=(n, 3)), np.float32, order=order)
    stream = opened(mapped(x))
    chunks = list(feeds.Feed(rows=stream.train, file=stream.file).chunks(10, seed=1))
    ((length, _),) = {chunk.x.shape for chunk in chunks}
    assert length in (30, 40)
    found, index, weight = (
        np.concatenate([getattr(chunk, name) for chunk in chunks])
        for name in ("x", "index", "weight")
    )
    found, index = found[weight > 0], index[weight > 0]
    assert sorted(index) == list(range(n))
    np.testing.assert_allclose(found * stream.unit, x[index] - x.mean(0), atol=1e-5)
    assert np.ptp(chunks[0].index) > n / 2  # A sorted file still gives mixed chunks.


def test_moments_are_weighted_and_leave_out_missing_values(rng):
    x, weight = rng.normal(size=(50, 3)) * [1, 1e-3, 0] + 1e8, rng.integers(3, size=50)
    x[weight == 0], x[np.argmax(weight), 0] = 1e30, np.nan
    scaling = opened(x, weight, standardize=True, impute=True).scaling
    repeated = x.repeat(weight, 0) - 1e8
    np.testing.assert_allclose(scaling.offset - 1e8, np.nanmean(repeated, 0), atol=1e-7)
    np.testing.assert_allclose(scaling.gain, [*1 / np.nanstd(repeated, 0)[:2], 0])
    assert scaling.impute


@pytest.mark.parametrize(
    ("value", "impute", "message"),
    [
        (np.nan, False, "row 2500, column 9: the value is missing"),
        (np.inf, True, "row 2500, column 9: the value is infinite"),
        (1e200, False, "column 9: the variance overflows"),
    ],
)
def test_a_bad_value_is_named_wherever_it_lies(value, impute, message):
    x = np.zeros((3000, 512))
    x[2500, 9] = value
    with pytest.raises(InputError, match=message):
        opened(x, impute=impute)


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_reading_a_mapped_array_keeps_changes_made_to_it(mode, mapped):
    x = mapped(np.zeros((2000, 4)), mode)
    x[:] = 7
    arrays.copy_rows(x, slice(0, 10))
    assert (x == 7).all()


@pytest.mark.parametrize(
    ("text", "features", "labels"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]], None),
        ("a,b\n1,2\n3,4\n", [[1, 2], [3, 4]], None),
        ("a,class,b\n1,0,2\n3,1,4\n", [[1, 2], [3, 4]], [0, 1]),
        ("kind;a;b\ncat;1,5;2\ndog;3;4\n", [[1.5, 2], [3, 4]], ["cat", "dog"]),
    ],
)
def test_a_table_need_not_have_a_label(text, features, labels, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    dataset = load_data(tmp_path / "t.csv", labelled=False)
    assert dataset.train.x.tolist() == features
    assert labels == (None if dataset.train.y is None else dataset.train.y.tolist())
    again = load_data(tmp_path / "t.csv", like=dataset.schema)
    assert again.train.x.tolist() == features


def test_a_typing_error_does_not_turn_a_feature_into_the_label(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,4\n5,6o\n")
    with pytest.raises(InputError, match="line 4"):
        load_data(tmp_path / "t.csv", labelled=False)
