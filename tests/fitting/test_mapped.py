import numpy as np
import pytest

from jaxmargin import InputError, io
from jaxmargin.data.dataset import mapping_of
from jaxmargin.fitting import feeds, splits
from jaxmargin.fitting.prepare import load_parts
from jaxmargin.io.readers import arrays

X = np.random.default_rng(0).normal(3, 2, (203, 5)).astype(np.float32)
Y = np.repeat([4, 7, 9], [150, 50, 3])


@pytest.fixture(autouse=True)
def _small(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(arrays, "MAPPED_BYTES", 0)
    monkeypatch.setattr(feeds, "CHUNK_ROWS", 40)
    monkeypatch.setattr(splits, "SAMPLE_ROWS", 48)


@pytest.mark.parametrize("form", ["npz", "fortran", "labels", "first", "last"])
def test_labelled_rows_stay_in_their_file(form):
    np.save("y.npy", Y)
    np.savez("x.npz", y=Y, X=np.asfortranarray(X) if form == "fortran" else X)
    table = {"first": np.c_[Y, X], "last": np.c_[X, Y]}
    np.save("x.npy", table.get(form, X))
    label = {"labels": "y.npy", "first": 0, "last": -1}.get(form)
    dataset = io.load_data("x.npz" if label is None else "x.npy", label=label)
    assert mapping_of(dataset.train.x) is not None
    np.testing.assert_array_equal(dataset.train.x, X)
    assert dataset.train.y.tolist() == Y.tolist() and dataset.train.y.dtype.kind == "i"
    again = io.load_data("x.npy", like=dataset.schema).train
    np.testing.assert_array_equal(again.x, X)


def test_a_mapped_archive_is_still_checked(tmp_path):
    np.savez("x.npz", x=X, y=Y)
    content = bytearray((tmp_path / "x.npz").read_bytes())
    content[1000] ^= 1
    (tmp_path / "x.npz").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        io.load_data("x.npz")
    np.savez("x.npz", x=X.astype(object), y=Y)
    with pytest.raises(InputError, match="pickled"):
        io.load_data("x.npz")


@pytest.mark.parametrize(
    ("label", "message"),
    [(2, "0 or -1"), ("none.npy", "no file of labels"), ("y.npy", "each of the 203")],
)
def test_wrong_labels_are_named(label, message):
    np.save("x.npy", X)
    np.save("y.npy", Y[:-1])
    with pytest.raises(InputError, match=message):
        io.load_data("x.npy", label=label)


def test_an_epoch_of_chunks_is_the_training_rows_of_prepare():
    np.savez("x.npz", x=X, y=Y)
    dataset = io.load_data("x.npz")
    settings = {"test_fraction": 0.2, "validation_fraction": 0.1, "seed": 3}
    whole = io.prepare(dataset, class_weight="balanced", **settings).train
    decided = splits.split_for(
        "tvq", dataset, class_weight="balanced", stream=True, **settings
    )
    found = load_parts(decided)
    sample = found.train
    totals = np.bincount(sample.y, sample.weight)
    assert len(sample.y) < 60 and np.ptp(totals) < 1e-5 * totals[0]

    feed = feeds.Feed(rows=sample, file=found.file)
    chunks = list(feed.chunks(8, seed=1))
    assert len(chunks) > 4
    assert sum(chunk.n_rows for chunk in chunks) == feed.padded_rows(8)
    x, y, weight, index = (
        np.concatenate([getattr(chunk, name) for chunk in chunks])
        for name in ("x", "y", "weight", "index")
    )
    order = np.flatnonzero(weight)[np.argsort(index[weight > 0])]
    np.testing.assert_array_equal(x[order], whole.x)
    np.testing.assert_array_equal(y[order], whole.y)
    np.testing.assert_allclose(weight[order], whole.weight, rtol=1e-6)
